"""Reading the spikes of a run."""

from functools import cached_property
from typing import Any

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Floats, Ints
from cortexbp._util.checks import trial_number
from cortexbp._util.lazy import xr
from cortexbp.circuit import Population
from cortexbp.circuit.selection import Selection
from cortexbp.engines.spiking.decoding import Decoder, Spikes
from cortexbp.engines.spiking.engine import FRAME_TIME, FRAME_WINDOW
from cortexbp.engines.spiking.pools import Pools
from cortexbp.errors import CortexBPError
from cortexbp.model.variables import Name
from cortexbp.results.run import Run
from cortexbp.run import Record
from cortexbp.run.recording import Recording, require_room


class SpikingRun(Run):
    """A run of spiking neurons, which also holds their spikes. Reading them needs no Brian2.

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.sprinkler()), {"W": "yes"}, neurons=cb.LIF(), duration=0.2, seed=1)
    >>> len(run.spike_times("R", "yes")), run.psth("R", every=0.05).shape
    (50, (4, 2))
    """

    @cached_property
    def spikes(self) -> Spikes:
        """The raw arrays."""
        return Spikes(**(self.outcome.extra("spikes") or {}))

    @property
    def neurons(self) -> Pools:
        """The model of the neurons, such as `LIF()`."""
        neurons: Pools = self.experiment.neurons
        return neurons

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.neurons, self.circuit.wiring, self.spikes.populations)

    @property
    def neuron_count(self) -> int:
        """In one trial."""
        return self.neurons.count(self.circuit.wiring.units, self.circuit.wiring.populations)

    @property
    def readout(self) -> tuple[float, float]:
        """From when until when, in seconds, spikes were decoded for `beliefs`."""
        trial, dt = int(self.spikes.steps.argmax()), self.neurons.dt
        return int(self.spikes.readout_start[trial]) * dt, int(self.spikes.steps[trial]) * dt

    def decoded(self, every: float = FRAME_TIME, window: float | None = None) -> Recording:
        """A frame every so many seconds, each decoded from the `window` before it: by default, at least 0.04 s."""
        neurons, spikes, decoder, stops = self.neurons, self.spikes, self._decoder, self._edges(every)
        width = neurons.steps(max(every, FRAME_WINDOW) if window is None else checks.number("window", window, above=0))
        require_room(len(spikes.steps), len(stops), int(decoder.offsets[-1]))
        ends = enumerate(np.minimum(stops, spikes.steps[:, None]))
        values = np.array(
            [decoder.probabilities(spikes.of_trial(k), np.maximum(end - width, 0), end) for k, end in ends]
        )
        values[self.impossible] = np.nan
        shown = self._shown
        return Recording(
            self.circuit, shown, stops.astype(float) * neurons.dt, values[..., : decoder.offsets[len(shown)]]
        )

    @property
    def _shown(self) -> Ints:
        """The beliefs and the populations in `record`, which come first among those whose spikes were kept."""
        asked = (record.numbers(self.circuit) for record in (Record(), self.experiment.record or Record()))
        return self.spikes.populations[: len(np.union1d(*asked))]

    def _edges(self, every: float) -> Ints:
        """Steps, so many seconds apart, from 0 to the last."""
        last, stride = int(self.spikes.steps.max()), checks.number("every", every, above=0) / self.neurons.dt
        return np.union1d(np.arange(0, last, max(stride, 1)).round().astype(np.int64), [last])

    def _located(self, name: Name) -> tuple[Population, slice]:
        """A recorded population, and its pools among those recorded."""
        population = self.circuit.populations[str(name)]
        if population.number not in self.spikes.populations:
            raise CortexBPError(f"{population.name} was not recorded; name it in record=")
        first = int(self._decoder.offsets[np.argmax(self.spikes.populations == population.number)])
        return population, slice(first, first + population.size)

    def recorded_populations(self, populations: Selection = None) -> list[Population]:
        """The chosen populations, named as for `Record`; by default, the beliefs and those in `record`."""
        numbers = self._shown if populations is None else Record(populations).numbers(self.circuit)
        return [Population(self.circuit.naming, number) for number in numbers.tolist()]

    def spike_times(self, name: Name, state: Name | None = None, trial: int = 0) -> list[Floats]:
        """Seconds: an array for each neuron of a population, state by state, or of its pool for one state."""
        population, pools = self._located(name)
        first, count = pools.start, population.size
        if state is not None:
            first, count = first + population.position(state), 1
        trial, size = trial_number(trial, len(self.impossible)), self.neurons.pool
        return self.spikes.times(trial, first * size, (first + count) * size, self.neurons.dt)

    def spike_trains(self, populations: Selection = None, trial: int = 0) -> list[Any]:
        """A `neo.SpikeTrain` for each neuron, annotated with its population, state and cell."""
        try:
            import neo
        except ImportError:
            raise CortexBPError("spike trains need Neo: pip install 'cortexbp[neo]', or use spike_times") from None
        trial, size, dt = trial_number(trial, len(self.impossible)), self.neurons.pool, self.neurons.dt
        every, stop = self.spikes.times(trial, 0, self._decoder.offsets[-1] * size, dt), self.spikes.steps[trial] * dt
        trains = []
        for population in self.recorded_populations(populations):
            name, states, pools = population.name, population.states, self._located(population.name)[1]
            for position, times in enumerate(every[pools.start * size : pools.stop * size]):
                unit, cell = divmod(position, size)
                labels = {"population": name, "state": states[unit], "cell": cell}
                trains.append(neo.SpikeTrain(times, stop, "s", name=f"{name}={states[unit]}[{cell}]", **labels))
        return trains

    def psth(self, name: Name, every: float = 0.02) -> "xr.DataArray":
        """([trial,] time, state): the measured rate of each pool's neurons in Hz, baseline included, at bin centres."""
        (population, pools), edges = self._located(name), self._edges(every)
        require_room(len(self.impossible), len(edges), population.size)
        ends = np.minimum(edges, self.spikes.steps[:, None])
        rates = np.array(
            [
                self._decoder.counted_rates(self.spikes.of_trial(k), end[:-1], end[1:])[:, pools]
                for k, end in enumerate(ends)
            ]
        )
        return self._labelled(population, rates, (edges[:-1] + edges[1:]) / 2 * self.neurons.dt, {"units": "Hz"})

    def potentials(self, name: Name) -> "xr.DataArray":
        """([trial,] time, state, cell): membrane potentials in mV, at the start of each step."""
        population, probed, cells = self.circuit.populations[str(name)], self.spikes.probed, self.neurons.probed_cells
        if population.number not in probed:
            raise CortexBPError(f"potentials in {population.name} were not recorded; use cb.LIF(potentials=...)")
        first = len(self.circuit.wiring.units_of(probed[: np.argmax(probed == population.number)])) * len(cells)
        values = self.spikes.potentials[..., first : first + population.size * len(cells)]
        values = values.reshape(*values.shape[:2], population.size, len(cells)).copy()
        times = np.arange(values.shape[1]) * self.neurons.dt
        return self._labelled(population, values, times, {"units": "mV"}).assign_coords(cell=list(cells))

    def spike_counts(self, name: Name, window: float = 0.1) -> Ints:
        """(trials, windows, states, pool): counts in the successive whole windows of the read-out."""
        (population, pools), size = self._located(name), self.neurons.pool
        width = self.neurons.steps(checks.number("window", window, above=0))
        start, stop = map(self.neurons.steps, self.readout)
        counts = np.zeros((len(self.impossible), (stop - start) // width, population.size * size), dtype=np.int64)
        for trial, own in enumerate(counts):
            neuron, step = self.spikes.of_trial(trial)
            cell, bin_ = neuron - pools.start * size, (step - start) // width
            inside = (cell >= 0) & (cell < own.shape[1]) & (bin_ >= 0) & (bin_ < len(own))
            np.add.at(own, (bin_[inside], cell[inside]), 1)
        return counts.reshape(*counts.shape[:2], population.size, size)

    def fano_factors(self, name: Name, window: float = 0.1) -> "np.ma.MaskedArray[Any, Any]":
        """(states, pool): variance over mean of each neuron's `spike_counts`, masked where it never fired.

        The variance is across trials, which should then be repeats, or across windows if there is one trial.
        """
        counts = self.spike_counts(name, window)[self.spikes.steps == self.spikes.steps.max()]
        samples = counts if len(counts) > 1 else counts.swapaxes(0, 1)
        if len(samples) < 2 or not samples.size:
            raise CortexBPError(f"the read-out is too short for Fano factors in windows of {window:g} s")
        variance, mean = samples.var(axis=0, ddof=1).mean(axis=0), samples.mean(axis=(0, 1))
        factors: np.ma.MaskedArray[Any, Any] = np.ma.divide(variance, mean)
        return factors

    @property
    def summary(self) -> str:
        """The status, with where the beliefs come from and how uncertain they are."""
        (start, stop), kind = self.readout, type(self.neurons).__name__.removesuffix("Neurons")
        return (
            f"{super().summary}; read from the last {stop - start:.3g} s of spikes of {self.neuron_count:,} "
            f"{kind} neurons, standard error up to {np.asarray(self.per_trial('uncertainty')).max():.2g}"
        )
