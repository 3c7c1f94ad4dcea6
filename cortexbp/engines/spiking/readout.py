"""The final beliefs of a trial, how uncertain they are, and whether they have settled."""

from dataclasses import dataclass

import numpy as np

from cortexbp._util.arrays import Floats
from cortexbp.circuit import Delay
from cortexbp.engines.spiking.decoding import Decoder
from cortexbp.run.status import CONVERGED, OSCILLATING, UNSETTLED

_PARTS = 8
_SHORTEST_PART = 2.0  # synaptic time constants: over less, the parts' noise is not independent
_LARGEST_ERROR = 0.02  # A standard error above this is not an answer.
_AGREEMENT, _SLACK = 4.0, 0.002  # The halves may differ by so many standard errors, plus this.
_SWING, _REPEATS = 0.1, 0.5  # An oscillation has this standard deviation, and this autocorrelation a period on.
_FRAME = 0.02  # seconds


@dataclass(frozen=True, eq=False)
class Readout:
    probabilities: Floats  # (recorded pools,)
    errors: Floats  # (recorded pools,): standard errors
    status: str
    period: float
    start: int  # the first step that was counted


def read_out(decoder: Decoder) -> list[Readout]:
    """One for each trial."""
    circuit, timeline = decoder.experiment.circuit, decoder.experiment.timeline
    changes = np.rint(np.append(circuit.change_times, timeline.times) / decoder.neurons.dt)
    delay = max((np.max(one.seconds) for one in circuit.perturbations if isinstance(one, Delay)), default=0.0)
    return [
        _read_trial(decoder, trial, int(changes[changes < steps].max(initial=0)), delay)
        for trial, steps in enumerate(decoder.spikes.steps)
    ]


def _read_trial(decoder: Decoder, trial: int, last_change: int, longest_delay: float) -> Readout:
    """Count spikes over the read-out window. Its parts give the standard error, by the method of batch means."""
    neurons, stop = decoder.neurons, int(decoder.spikes.steps[trial])
    length = neurons.steps(neurons.readout or max((stop - last_change) * neurons.dt / 2, _FRAME))
    start = max(stop - length, 0)
    edges = np.linspace(start, stop, _PARTS + 1).round().astype(np.int64)
    estimates = decoder.probabilities(trial, np.append(start, edges[:-1]), np.append(stop, edges[1:]))
    whole, parts = estimates[0], estimates[1:]
    # With no part to compare, a probability is only known to lie between 0 and 1.
    errors = parts.std(axis=0, ddof=1) / np.sqrt(_PARTS) if stop - start >= _PARTS else np.full(len(whole), 0.5)
    beliefs = slice(decoder.experiment.circuit.model.variables.units)
    seconds = (stop - start) * neurons.dt
    faint = decoder.spikes.faint[trial]
    watched = start > last_change and seconds >= _PARTS * _SHORTEST_PART * neurons.synapse + longest_delay
    period = _period(decoder, trial, start, stop, beliefs) if watched and not faint else 0.0
    precise = errors[beliefs].max() <= _LARGEST_ERROR and not faint
    settled = watched and precise and _halves_agree(parts[:, beliefs])
    return Readout(whole, errors, OSCILLATING if period else CONVERGED if settled else UNSETTLED, period, start)


def _halves_agree(parts: Floats) -> bool:
    """The noise is judged from successive differences, which a drift hardly inflates."""
    first, second = parts.reshape(2, _PARTS // 2, -1).mean(axis=1)
    variance = (np.diff(parts, axis=0) ** 2).mean(axis=0) / 2
    # Eight parts give a rough variance, and among many units some would be far too small by chance.
    variance = np.maximum(variance, variance.mean())
    return bool((np.abs(first - second) <= _AGREEMENT * np.sqrt(4 * variance / _PARTS) + _SLACK).all())


def _period(decoder: Decoder, trial: int, start: int, stop: int, beliefs: slice) -> float:
    """Seconds, or 0. Averaging would otherwise pass off a quick oscillation as a steady belief."""
    frame = decoder.neurons.steps(_FRAME)
    starts = np.arange(start, stop - 2 * frame + 1, frame)
    if len(starts) < _PARTS:
        return 0.0
    frames = decoder.probabilities(trial, starts, starts + 2 * frame)[:, beliefs]
    widest = frames[:, frames.std(axis=0).argmax()]
    if widest.std() < _SWING:
        return 0.0
    centred = (widest - widest.mean()) / widest.std()
    correlation = np.correlate(centred, centred, "full")[len(centred) - 1 :] / len(centred)
    correlation[: np.argmax(correlation < 0) or len(correlation)] = 0
    return float(correlation.argmax() * frame * decoder.neurons.dt) if correlation.max() > _REPEATS else 0.0
