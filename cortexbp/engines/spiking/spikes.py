"""What a spiking run leaves behind, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Bools, Floats, Ints, offsets_of


@dataclass(frozen=True, eq=False)
class Spikes:
    """With its experiment, this is the whole of a run: `SpikingRun(experiment, spikes)`.

    Recorded neurons are numbered by population (in the order of `populations`), by unit, then within the pool.
    A spike in step n is at time n * dt.
    """

    populations: Ints  # (P,): the numbers of those recorded, with the beliefs first
    counts: Ints  # (trials,): how many of the spikes belong to each trial in turn
    neuron: NDArray[np.int32]  # (spikes,)
    step: NDArray[np.int32]  # (spikes,): rising within each trial
    steps: Ints  # (trials,): the steps simulated; 0 if the trial is impossible, or Ctrl-C came before it
    impossible: Bools  # (trials,)
    faint: Bools  # (trials,): whether a belief rests on messages too small for the pools to resolve
    probed: Ints  # (Q,): the populations whose membrane potentials were recorded
    potentials: Floats  # (trials, most steps, their units * probes) in mV, and 0 beyond a trial's steps

    def of_trial(self, trial: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """`neuron` and `step` in one trial."""
        start = int(self.counts[:trial].sum())
        span = slice(start, start + self.counts[trial])
        return self.neuron[span], self.step[span]

    def trains(self, trial: int, first: int, stop: int, dt: float) -> list[Floats]:
        """The spike times, in seconds, of each recorded neuron from `first` up to `stop`."""
        neuron, step = self.of_trial(trial)
        chosen = (neuron >= first) & (neuron < stop)
        times = step[chosen][np.argsort(neuron[chosen], kind="stable")] * dt
        return np.split(times, offsets_of(np.bincount(neuron[chosen] - first, minlength=stop - first))[1:-1])


def gathered(blank: Spikes, parts: Sequence[tuple[Ints, Spikes]]) -> Spikes:
    """`blank`, which has no spikes, with each part filled in at its trials. These rise from part to part."""
    counts, steps, faint = blank.counts.copy(), blank.steps.copy(), blank.faint.copy()
    longest = max((part.potentials.shape[1] for _, part in parts), default=0)
    potentials = np.zeros((len(counts), longest, blank.potentials.shape[2]))
    for trials, part in parts:
        counts[trials], steps[trials], faint[trials] = part.counts, part.steps, part.faint
        potentials[trials, : part.potentials.shape[1]] = part.potentials
    neuron = np.concatenate([blank.neuron, *(part.neuron for _, part in parts)])
    step = np.concatenate([blank.step, *(part.step for _, part in parts)])
    return Spikes(blank.populations, counts, neuron, step, steps, blank.impossible, faint, blank.probed, potentials)
