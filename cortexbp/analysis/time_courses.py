"""Measures of a recording: latencies, decisions, averages, settling and free energy.

Times are those of recorded frames.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Floats, log, positions_by_value, ranges
from cortexbp._util.lazy import pd, xr
from cortexbp.analysis.common import frame_coordinates, last_change, marked, recorded_beliefs, require_run, trial_table
from cortexbp.circuit import Noise, PoissonNoise, bethe
from cortexbp.errors import CortexBPError, unknown_name
from cortexbp.model.variables import Name
from cortexbp.results import Run
from cortexbp.run.status import CONVERGED
from cortexbp.run.timeline import INSTANT

_ROUNDING = 1e-9
_NUMBERS_AT_ONCE = 2**21
_NOISE_SPREADS = 5 * 1.4826  # Five standard deviations, in median absolute deviations.


def _course(run: Run, population: Name, states: Sequence[Name] | None = None) -> tuple[Floats, Floats, list[str]]:
    """The times (T,), the rates (trials, T, states), and the states' names. Impossible trials are silent."""
    trace = run.trace(population)
    valid = trace["state"].values.tolist()
    names = valid if states is None else [str(state) for state in states]
    if not names:
        raise CortexBPError("states names no state")
    for name in names:
        if name not in valid:
            raise unknown_name("state", name, valid, owner=repr(str(population)))
    values = np.where(run.impossible[:, None, None], 0, trace.values.reshape(-1, *trace.shape[-2:]))
    return trace["time"].values, values[..., [valid.index(name) for name in names]], names


def _with_reasons(table: "pd.DataFrame", run: Run) -> "pd.DataFrame":
    """Add the columns `impossible` and `approximate`, each if it has anything to say."""
    if run.impossible.any():
        table["impossible"] = run.impossible
    if run.approximate:
        table["approximate"] = run.approximate
    return table


def _frame_at(times: Floats, onset: float) -> int:
    """The last frame that nothing after `onset` can have touched."""
    return int(times.searchsorted(checks.number("onset", onset, least=0, below=times[-1]) + INSTANT)) - 1


def _noise_level(run: Run, rates: Floats) -> Floats:
    """(trials,): the least change that stands out from the scatter in the last quarter of `rates` (trials, T)."""
    noisy = any(isinstance(one, Noise | PoissonNoise) for one in run.circuit.perturbations)
    tail = rates[:, 3 * rates.shape[1] // 4 :]
    scatter = np.median(np.abs(tail - np.median(tail, axis=1, keepdims=True)), axis=1)
    return np.asarray(_ROUNDING + _NOISE_SPREADS * scatter * (noisy or run.experiment.supports.stochastic))


def latency(
    run: Run, population: Name, state: Name, *, onset: float = 0.0, fraction: float = 0.5, least: float | None = None
) -> "pd.DataFrame":
    """Seconds from `onset` until one unit has made `fraction` of its largest later change, up or down.

    run         a run that recorded the population
    population  a variable or a message, whose unit for `state` is measured
    onset       in seconds
    least       the change in probability that counts as a response: by default any in a noiseless run, and
                otherwise five standard deviations of the scatter in the trace's last quarter

    It gives a row for each trial: `latency`, that largest change as `amplitude`, and `responded`.

    >>> import cortexbp as cb
    >>> sprinkler = cb.wire(cb.examples.sprinkler())
    >>> wet = cb.Stimulus({"W": "yes"}, start=0.05)
    >>> run = cb.simulate(sprinkler, wet, schedule=cb.Continuous(), duration=0.5, record="beliefs")
    >>> cb.latency(run, "S", "yes", onset=0.05)[["latency", "amplitude"]].round(2).values.tolist()
    [[0.01, 0.43]]
    """
    require_run(run, "latency")
    times, rates, _ = _course(run, population, [state])
    fraction, first = checks.number("fraction", fraction, above=0, most=1), _frame_at(times, onset)
    change = rates[:, first:, 0] - rates[:, [first], 0]
    amplitude = np.take_along_axis(change, np.abs(change).argmax(axis=1)[:, None], axis=1)
    needed = _noise_level(run, rates[..., 0]) if least is None else checks.number("least", least, above=0)
    responded = np.abs(amplitude[:, 0]) >= needed
    reached = change * np.sign(amplitude) >= fraction * np.abs(amplitude)
    seconds = (times[first + reached.argmax(axis=1)] - onset).round(12)
    table = trial_table(run, {"latency": seconds}, ~responded, amplitude=amplitude[:, 0], responded=responded)
    if run.impossible.any():
        table["amplitude"] = table["amplitude"].astype("Float64").mask(run.impossible)
    return _with_reasons(table, run)


def decisions(
    run: Run, population: Name, threshold: float = 0.9, *, onset: float = 0.0, states: Sequence[Name] | None = None
) -> "pd.DataFrame":
    """The first of a population's states to reach a threshold.

    run         a run that recorded the population
    population  a variable or a message
    threshold   a probability
    onset       when the trial starts, in seconds
    states      those that can be chosen; by default, all

    It gives a row for each trial: `choice`, `reaction_time` in seconds since `onset`, and `decided`. States that
    pass the threshold in one frame are told apart by their rates, and an exact tie decides nothing yet.

    >>> import cortexbp as cb
    >>> sprinkler = cb.wire(cb.examples.sprinkler())
    >>> wet = cb.Stimulus({"W": "yes"}, start=0.05)
    >>> run = cb.simulate(sprinkler, wet, schedule=cb.Continuous(), duration=0.5, record="beliefs")
    >>> cb.decisions(run, "S", 0.6, onset=0.05, states=["yes"])["choice"].tolist()
    ['yes']
    """
    require_run(run, "decisions")
    times, rates, names = _course(run, population, [states] if isinstance(states, str | int) else states)
    threshold, first = checks.number("threshold", threshold, above=0, most=1), _frame_at(times, onset)
    rates = rates[:, first:]
    peaks = rates.max(axis=-1, initial=0)
    crossed = (peaks >= threshold) & ((rates == peaks[..., None]).sum(axis=-1) == 1)
    frames, decided = crossed.argmax(axis=1), crossed.any(axis=1)
    choices = np.array(names)[rates[np.arange(len(rates)), frames].argmax(axis=-1)]
    columns = {"choice": choices, "reaction_time": np.maximum(times[first + frames] - onset, 0).round(12)}
    return _with_reasons(trial_table(run, columns, ~decided, decided=decided), run)


def mean_and_interval(rates: Floats, level: float = 0.95) -> tuple[Floats, Floats, Floats]:
    """The mean of probabilities over their first axis, and the ends of its Student interval, kept within (0, 1)."""
    from scipy.special import stdtrit

    level, count, mean = checks.number("level", level, above=0, below=1), len(rates), rates.mean(axis=0)
    reach = stdtrit(count - 1, (1 + level) / 2) * rates.std(axis=0, ddof=1) / count**0.5 if count > 1 else 1.0
    return mean, np.maximum(mean - reach, 0), np.minimum(mean + reach, 1)


def trial_average(run: Run, population: Name, *, by: Sequence[Any] | None = None, level: float = 0.95) -> "xr.Dataset":
    """A recorded population's `mean`, and the ends `low` and `high` of its Student interval: (time, state).

    run         a batch; its impossible trials are left out
    population  a variable or a message
    by          a condition for each trial, in order; the conditions become the first dimension
    level       of the interval; one trial alone has the interval (0, 1)

    >>> import cortexbp as cb
    >>> sprinkler = cb.wire(cb.examples.sprinkler())
    >>> run = cb.simulate(sprinkler, [{"W": "yes"}, {"S": "yes"}, {"W": "no"}], record="beliefs")
    >>> cb.trial_average(run, "R", by=["wet", "wet", "dry"])["mean"].dims
    ('condition', 'time', 'state')
    """
    require_run(run, "trial_average")
    times, rates, names = _course(run, population)
    labels = pd.Series([0] * len(rates) if by is None else list(by) if np.iterable(by) else [by], dtype=object)
    if len(labels) != len(rates):
        raise CortexBPError(f"by needs a condition for each of the {len(rates):,} trials, not {len(labels):,}")
    # Trials with no condition, such as undecided ones, belong to no average.
    codes, conditions = labels.mask(run.impossible).factorize()
    if not len(conditions):
        raise CortexBPError("there is no trial to average: each is impossible or has no condition")
    groups = np.array([mean_and_interval(rates[at], level) for at in positions_by_value(codes)[-len(conditions) :]])
    dims = ("condition", "time", "state")
    data: dict[str, Any] = {name: (dims, groups[:, at]) for at, name in enumerate(("mean", "low", "high"))}
    data["trials"] = ("condition", np.bincount(codes[codes >= 0]))
    index = pd.Index(list(conditions), tupleize_cols=False)
    coords = {"condition": index, "time": ("time", times, {"units": "s"}), "state": names}
    average = marked(xr.Dataset(data, coords, {"level": level}), run.approximate)
    return average.isel(condition=0, drop=True) if by is None else average


def settling(run: Run, within: float = 1e-3) -> "pd.DataFrame":
    """How long after the last change of evidence or perturbation the recorded beliefs took to settle.

    They have settled once they stay `within` so much probability of their final values, in a run that converged.
    It gives a row for each trial: `time` in seconds, `updates` (not with spikes), `settled`, `status`, and the
    `period` of an oscillation in seconds, or 0.

    >>> import cortexbp as cb
    >>> sprinkler = cb.wire(cb.examples.sprinkler())
    >>> wet = cb.Stimulus({"W": "yes"}, start=0.05)
    >>> run = cb.simulate(sprinkler, wet, schedule=cb.Continuous(), duration=0.5, record="beliefs")
    >>> cb.settling(run, within=0.01)["time"].round(2).tolist()
    [0.04]
    """
    require_run(run, "settling")
    (_, units, beliefs), recording = recorded_beliefs(run), run.recorded()
    onset = last_change(run)
    first = int(recording.times.searchsorted(onset + INSTANT)) - 1
    distances = np.abs(beliefs[:, first:] - run.beliefs.flat[:, None, units]).max(axis=-1)
    staying = np.logical_and.accumulate(distances[:, ::-1] <= checks.number("within", within, above=0), axis=1)
    frames, statuses = first + staying[:, ::-1].argmax(axis=1), np.array(run.statuses)
    columns = {"time": np.maximum(recording.times[frames] - onset, 0).round(12)}
    if recording.updates is not None:
        columns["updates"] = recording.updates[frames] - recording.updates[first]
    settled = staying[:, 0] & (statuses == CONVERGED)
    period = run.per_trial("period")
    return _with_reasons(trial_table(run, columns, ~settled, settled=settled, status=statuses, period=period), run)


def free_energy(run: Run) -> "xr.DataArray":
    """The model's Bethe free energy at each recorded frame, in nats: ([trial,] time). It needs `record="all"`.

        F = sum over factors a of b_a ln(b_a / f_a)  -  sum over variables i of (d_i - 1) b_i ln b_i

    Here d_i counts the factors of i, with its evidence as one. At a fixed point F is minus `run.log_evidence`.
    Before that the factors' and variables' beliefs disagree, and it need not fall. It is infinite in an impossible
    trial, and while a belief holds a state that the evidence excludes.

    >>> import cortexbp as cb
    >>> sprinkler = cb.wire(cb.examples.sprinkler())
    >>> run = cb.simulate(sprinkler, {"W": "yes"}, record="all")
    >>> round(float(cb.free_energy(run)[-1]), 4)  # -ln P(W = yes)
    1.2476
    """
    require_run(run, "free_energy")
    if run.mode != "sum" or "messages" not in run.experiment.supports:
        raise CortexBPError("the Bethe free energy is that of belief propagation in sum mode")
    wiring, timeline, recording = run.circuit.wiring, run.experiment.timeline, run.recording
    needed = np.arange(wiring.edges, 2 * wiring.edges + wiring.nodes)
    if recording is None or not np.isin(needed, recording.populations).all():
        raise CortexBPError('the free energy needs every cavity and belief; call simulate(..., record="all")')
    places = np.argsort(recording.populations)[-len(needed) :]
    columns = ranges(recording.offsets[places], np.diff(recording.offsets)[places])
    (trials, frames, width), split = recording.values.shape, wiring.message_units
    energies, step = np.empty((trials, frames)), max(1, _NUMBERS_AT_ONCE // (trials * width))
    for start in range(0, frames, step):
        part = slice(start, start + step)
        rates = np.nan_to_num(recording.values[:, part].take(columns, axis=-1), copy=False).reshape(-1, len(columns))
        likelihoods = np.stack([timeline.at(time).likelihoods for time in recording.times[part]], axis=1)
        found = bethe.free_energy(wiring, log(rates[:, :split]), rates[:, split:], likelihoods.reshape(len(rates), -1))
        energies[:, part] = found.reshape(trials, -1)
    energies[run.impossible] = np.inf
    array = xr.DataArray(energies, frame_coordinates(run), ("trial", "time"), "free_energy", {"units": "nats"})
    return marked(array if run.evidence.batch else array.isel(trial=0, drop=True), run.approximate)
