"""Measures of a recorded population's time course. Times are those of recorded frames."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Floats
from cortexbp.analysis.common import last_change, mean_and_interval, recorded_beliefs, require_run, trial_table
from cortexbp.circuit import Noise, PoissonNoise
from cortexbp.errors import CortexBPError, unknown_name
from cortexbp.model.variables import Name
from cortexbp.results import Run
from cortexbp.run.status import CONVERGED
from cortexbp.run.timeline import INSTANT

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_ROUNDING = 1e-9
_NOISE_SPREADS = 5 * 1.4826  # Five standard deviations, in median absolute deviations.


def _course(run: Run, population: Name, states: Sequence[Name] | None = None) -> tuple[Floats, Floats, list[str]]:
    """The times (T,), the rates (trials, T, states), and the states' names."""
    trace = run.trace(population)
    valid = trace["state"].values.tolist()
    names = valid if states is None else [str(state) for state in states]
    if not names:
        raise CortexBPError("states names no state")
    for name in names:
        if name not in valid:
            raise unknown_name("state", name, valid, owner=repr(str(population)))
    values = trace.values.reshape(-1, *trace.shape[-2:])
    return trace["time"].values, values[..., [valid.index(name) for name in names]], names


def _frame_at(times: Floats, onset: float) -> int:
    """The last frame that nothing after `onset` can have touched."""
    return int(times.searchsorted(checks.number("onset", onset, least=0, below=times[-1]) + INSTANT)) - 1


def _noise_level(run: Run, rates: Floats) -> Floats:
    """(trials,): the least change that stands out from the scatter in the last quarter of `rates` (trials, T)."""
    noisy = any(isinstance(one, Noise | PoissonNoise) for one in run.circuit.perturbations)
    tail = rates[:, 3 * rates.shape[1] // 4 :]
    scatter = np.median(np.abs(tail - np.median(tail, axis=1, keepdims=True)), axis=1)
    return np.asarray(_ROUNDING + _NOISE_SPREADS * scatter * (noisy or run.experiment.neurons is not None))


def latency(
    run: Run, population: Name, state: Name, *, onset: float = 0.0, fraction: float = 0.5, least: float | None = None
) -> "pd.DataFrame":
    """Seconds from `onset` until one unit has made `fraction` of its largest later change, up or down.

    A row for each trial: `latency`, that largest change as `amplitude`, and `responded`, which needs a change of
    `least`: by default any change in a noiseless run, and otherwise five standard deviations of the late scatter.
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
    return trial_table(run.evidence, {"latency": seconds}, ~responded, amplitude=amplitude[:, 0], responded=responded)


def decisions(
    run: Run, population: Name, threshold: float = 0.9, *, onset: float = 0.0, states: Sequence[Name] | None = None
) -> "pd.DataFrame":
    """The first of a population's `states` (by default, all) to reach `threshold` from `onset` on.

    A row for each trial: `choice`, `reaction_time` in seconds since `onset`, and `decided`. States that pass the
    threshold in one frame are told apart by their rates, and an exact tie decides nothing yet.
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
    return trial_table(run.evidence, columns, ~decided, decided=decided)


def trial_average(run: Run, population: Name, *, by: Sequence[Any] | None = None, level: float = 0.95) -> "xr.Dataset":
    """`mean`, and the ends `low` and `high` of its Student interval, over the possible trials: (time, state).

    `by` gives each trial a condition, which becomes the first dimension. One trial alone has the interval (0, 1).
    """
    import pandas as pd
    import xarray as xr

    require_run(run, "trial_average")
    times, rates, names = _course(run, population)
    labels = pd.Series([0] * len(rates) if by is None else list(by) if np.iterable(by) else [by], dtype=object)
    if len(labels) != len(rates):
        raise CortexBPError(f"by needs a condition for each of the {len(rates):,} trials, not {len(labels):,}")
    # Trials with no condition, such as undecided ones, belong to no average.
    codes, conditions = labels.mask(run.impossible).factorize()
    if not len(conditions):
        raise CortexBPError("there is no trial to average: each is impossible or has no condition")
    groups = np.array([mean_and_interval(rates[codes == code], level) for code in range(len(conditions))])
    dims = ("condition", "time", "state")
    data: dict[str, Any] = {name: (dims, groups[:, at]) for at, name in enumerate(("mean", "low", "high"))}
    data["trials"] = ("condition", np.bincount(codes[codes >= 0]))
    coords = {
        "condition": pd.Index(list(conditions), tupleize_cols=False),
        "time": ("time", times, {"units": "s"}),
        "state": names,
    }
    average = xr.Dataset(data, coords, {"level": level})
    return average.isel(condition=0, drop=True) if by is None else average


def settling(run: Run, within: float = 1e-3) -> "pd.DataFrame":
    """How long after the last change of evidence or perturbation the recorded beliefs took to settle.

    They have settled once they stay `within` so much of their final values, in a run that converged. A row for
    each trial: `time` in seconds, `updates` (not with spikes), `settled`, `status`, and the `period` or 0.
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
    return trial_table(run.evidence, columns, ~settled, settled=settled, status=statuses, period=period)
