"""From spike counts to rates and probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cortexbp._util.arrays import Floats, Ints, normalised, offsets_of, per_segment, per_unit
from cortexbp.engines.spiking.neurons import Neurons
from cortexbp.engines.spiking.spikes import Spikes
from cortexbp.run.experiment import Experiment


@dataclass(frozen=True, eq=False)
class Decoder:
    """Reads the recorded pools of one run. It uses the spikes and the code, and nothing of the model."""

    experiment: Experiment
    spikes: Spikes

    @property
    def neurons(self) -> Neurons:
        neurons: Neurons = self.experiment.neurons
        return neurons

    @cached_property
    def offsets(self) -> Ints:
        """(P + 1,): each recorded population's first pool."""
        return offsets_of(np.diff(self.experiment.circuit.wiring.offsets)[self.spikes.populations])

    def rates(self, trial: int, starts: Ints, stops: Ints) -> Floats:
        """(windows, pools): the mean rate in Hz of each pool's neurons, from each start to its stop, in steps."""
        neuron, step = self.spikes.of_trial(trial)
        edges, pools = np.union1d(starts, stops), int(self.offsets[-1])
        places = np.searchsorted(edges, np.arange(self.spikes.steps[trial]), side="right") * pools
        counts = np.bincount(places[step] + neuron // self.neurons.pool, minlength=(len(edges) + 1) * pools)
        before = counts.reshape(-1, pools).cumsum(axis=0)
        within = before[np.searchsorted(edges, stops)] - before[np.searchsorted(edges, starts)]
        return np.asarray(within / (np.maximum(stops - starts, 1)[:, None] * self.neurons.dt * self.neurons.pool))

    def probabilities(self, trial: int, starts: Ints, stops: Ints) -> Floats:
        """(windows, pools): the code, inverted. A window without spikes is flat."""
        neurons, offsets = self.neurons, self.offsets
        coded = (self.rates(trial, starts, stops) - neurons.baseline) / neurons.gain
        linear = per_unit(self.spikes.populations >= 2 * self.experiment.circuit.wiring.edges, offsets)
        powers = np.maximum(coded, 0) ** np.where(linear, 1, 1 / neurons.exponent)
        divided = normalised(powers + per_unit(per_segment(np.add, powers, offsets) == 0, offsets), offsets)
        if not neurons.baseline:
            return divided
        if neurons.interneurons:
            coded /= per_unit(np.maximum(per_segment(np.add, coded, offsets), 0.1), offsets)
        return np.where(linear, nearest_distributions(coded, offsets), divided)


def nearest_distributions(values: Floats, offsets: Ints) -> Floats:
    """Project each segment on the simplex: max(values - c, 0), with the c that makes it sum to 1 (Michelot's method).

    Around a baseline the noise has both signs, and clipping it would hand every empty state a share.
    """
    kept = np.ones(values.shape, dtype=bool)
    while True:
        excess = (per_segment(np.add, values * kept, offsets) - 1) / per_segment(np.add, 1.0 * kept, offsets)
        shifted = (values - per_unit(excess, offsets)) * kept
        if (shifted >= 0).all():
            return np.asarray(np.abs(shifted))
        kept &= shifted > 0
