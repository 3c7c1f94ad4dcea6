"""A run whose beliefs are decoded from spikes."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import checks
from cortexbp._util.arrays import Floats, Ints, log
from cortexbp.circuit import Population
from cortexbp.circuit.selection import Selection
from cortexbp.engines.spiking.decoding import Decoder
from cortexbp.engines.spiking.neurons import Neurons
from cortexbp.engines.spiking.plan import neuron_count, requested, units_of
from cortexbp.engines.spiking.readout import Readout, read_out
from cortexbp.engines.spiking.somata import probed_cells
from cortexbp.engines.spiking.spikes import Spikes
from cortexbp.errors import CortexBPError, unknown_name
from cortexbp.model import Beliefs
from cortexbp.model.variables import Name
from cortexbp.results import Run
from cortexbp.run import Record
from cortexbp.run.experiment import Experiment
from cortexbp.run.protocol import protocol_of, timeline_of
from cortexbp.run.recording import Recording, require_room

if TYPE_CHECKING:
    import xarray as xr

_EVERY, _WINDOW = 0.01, 0.04  # seconds between frames, and of spikes behind each


class SpikingRun(Run):
    """Everything is computed from the experiment and its `spikes`, and needs no Brian2."""

    def __init__(
        self, experiment: Experiment, spikes: Spikes, interrupted: bool = False, readouts: list[Readout] | None = None
    ) -> None:
        """A saved run gives its `readouts`, so that no later decoder changes its answer."""
        self.spikes, self._decoder = spikes, Decoder(experiment, spikes)
        self.readouts = readouts or read_out(self._decoder)
        evidence = experiment.timeline.at(spikes.steps.max() * self.neurons.dt)
        flat = self._final("probabilities")[:, : evidence.variables.units]
        super().__init__(experiment, Beliefs(evidence, flat, spikes.impossible), interrupted)

    def _final(self, name: str) -> Floats:
        return np.where(self.spikes.impossible[:, None], 0.0, [getattr(readout, name) for readout in self.readouts])

    @property
    def neurons(self) -> Neurons:
        return self._decoder.neurons

    @property
    def neuron_count(self) -> int:
        """In one trial."""
        return neuron_count(self.circuit.wiring, self.neurons)

    @cached_property
    def uncertainty(self) -> Beliefs:
        """The standard error of each belief, laid out as `beliefs` is. It covers spike noise, and not loop error."""
        return Beliefs(self.evidence, self._final("errors")[:, : self.evidence.variables.units], self.impossible)

    @property
    def readout(self) -> tuple[float, float]:
        """From when until when, in seconds, spikes were counted for `beliefs`."""
        trial = int(self.spikes.steps.argmax())
        return self.readouts[trial].start * self.neurons.dt, int(self.spikes.steps[trial]) * self.neurons.dt

    def per_trial(self, name: str) -> NDArray[Any] | None:
        if name in ("status", "period"):
            return np.array([getattr(readout, name) for readout in self.readouts])
        if name == "assignment" and self.mode == "max":
            return self._assignment
        return self.spikes.steps * self.neurons.dt if name == "time" else None

    @cached_property
    def _assignment(self) -> Ints:
        from cortexbp.engines.rate.assignment import joint_states
        from cortexbp.engines.rate.setup import layout_of

        logs, count = self._log_rates(), self.circuit.wiring.message_units
        states = joint_states(layout_of(self.circuit), logs[:, count : 2 * count].copy(), np.exp(logs[:, 2 * count :]))
        return states[:, : len(self.model.variables)]

    @cached_property
    def recording(self) -> Recording:
        return self.decoded((self.experiment.record or Record()).every or _EVERY)

    def decoded(self, every: float = _EVERY, window: float | None = None) -> Recording:
        """A frame every so many seconds, each decoded from the `window` before it: by default, at least 0.04 s."""
        neurons, spikes, decoder = self.neurons, self.spikes, self._decoder
        stops = self._edges(every)
        width = neurons.steps(max(every, _WINDOW) if window is None else checks.number("window", window, above=0))
        require_room(len(spikes.steps), len(stops), int(decoder.offsets[-1]))
        ends = np.minimum(stops, spikes.steps[:, None])
        values = np.array([decoder.probabilities(k, np.maximum(end - width, 0), end) for k, end in enumerate(ends)])
        values[self.impossible] = 0
        shown, times = requested(self.experiment), stops.astype(np.float64) * neurons.dt
        return Recording(self.circuit, shown, times, values[..., : decoder.offsets[len(shown)]])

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
        numbers = requested(self.experiment) if populations is None else Record(populations).numbers(self.circuit)
        return [Population(self.circuit.naming, number) for number in numbers.tolist()]

    def population(self, name: str) -> Floats:
        values = self._final("probabilities")[:, self._located(name)[1]]
        return values if self.evidence.batch else values[0]

    def log_rates(self) -> Floats:
        if self._decoder.offsets[-1] < self.circuit.wiring.units:
            raise CortexBPError('this run did not keep the spikes of every population; use record="all"')
        return self._log_rates()

    def _log_rates(self) -> Floats:
        """(trials, units), with zeros for the units that were not recorded."""
        logs = np.zeros((len(self.impossible), self.circuit.wiring.units))
        logs[:, units_of(self.circuit.wiring, self.spikes.populations)] = log(self._final("probabilities"))
        return logs

    def resume(self, evidence: Any = None, *, duration: float | None = None, max_sweeps: int | None = None) -> Run:
        """Go on for `duration` more seconds. The network is not kept, so this repeats the run so far from its seed."""
        if duration is None or max_sweeps is not None:
            raise CortexBPError("a spiking run is resumed for a duration in seconds, and not for sweeps")
        now, before, timeline = self.readout[1], self.spikes, self.experiment.timeline
        until = now + checks.number("duration", duration, above=0)
        if (given := self.experiment.protocol if evidence is None else evidence) is not None:
            later = timeline_of(self.model, given, until)
            if len(later.first) not in (1, len(timeline.first)):
                raise CortexBPError(f"the run has {len(timeline.first)} trials, and this evidence {len(later.first)}")
            timeline = timeline.then(now, later)
        longer = replace(self.experiment, timeline=timeline, protocol=protocol_of(given), duration=until)
        run = self.neurons.simulate(longer)
        repeated = run.spikes.neuron[run.spikes.step < np.repeat(before.steps, run.spikes.counts)]
        if not np.array_equal(repeated, before.neuron[~np.repeat(run.impossible, before.counts)]):
            raise CortexBPError("this run cannot be repeated from its seed; go on with its SpikingNetwork's run()")
        return run

    def spike_times(self, name: Name, state: Name | None = None, trial: int = 0) -> list[Floats]:
        """Seconds: an array for each neuron of a population, state by state, or of its pool for one state."""
        population, pools = self._located(name)
        first, count = pools.start, population.size
        if state is not None:
            first, count = first + position_of(population, state), 1
        trial, size = trial_number(trial, len(self.impossible)), self.neurons.pool
        return self.spikes.trains(trial, first * size, (first + count) * size, self.neurons.dt)

    def spike_trains(self, populations: Selection = None, trial: int = 0) -> list[Any]:
        """A `neo.SpikeTrain` for each neuron, annotated with its population, state and cell."""
        try:
            import neo
        except ImportError:
            raise CortexBPError("spike trains need Neo: pip install 'cortexbp[neo]', or use spike_times") from None
        trial, size, dt = trial_number(trial, len(self.impossible)), self.neurons.pool, self.neurons.dt
        every, stop = self.spikes.trains(trial, 0, self._decoder.offsets[-1] * size, dt), self.spikes.steps[trial] * dt
        trains = []
        for population in self.recorded_populations(populations):
            name, states, pools = population.name, population.states, self._located(population.name)[1]
            for position, times in enumerate(every[pools.start * size : pools.stop * size]):
                unit, cell = divmod(position, size)
                labels = {"population": name, "state": states[unit], "cell": cell}
                trains.append(neo.SpikeTrain(times, stop, "s", name=f"{name}={states[unit]}[{cell}]", **labels))
        return trains

    def _labelled(self, population: Population, values: Floats, times: Floats, units: str) -> "xr.DataArray":
        """From (trials, time, state[, cell])."""
        import xarray as xr

        trials = self.evidence.index()
        coords = {"trial": trials, "time": ("time", times, {"units": "s"}), "state": list(population.states)}
        dims = ("trial", "time", "state", "cell")[: values.ndim]
        array = xr.DataArray(values, coords, dims, population.name, {"units": units})
        return array if self.evidence.batch else array.isel(trial=0, drop=True)

    def psth(self, name: Name, every: float = 0.02) -> "xr.DataArray":
        """([trial,] time, state): the measured rate of each pool's neurons in Hz, baseline included, at bin centres."""
        (population, pools), edges = self._located(name), self._edges(every)
        require_room(len(self.impossible), len(edges), population.size)
        ends = np.minimum(edges, self.spikes.steps[:, None])
        rates = np.array([self._decoder.rates(k, end[:-1], end[1:])[:, pools] for k, end in enumerate(ends)])
        return self._labelled(population, rates, (edges[:-1] + edges[1:]) / 2 * self.neurons.dt, "Hz")

    def potentials(self, name: Name) -> "xr.DataArray":
        """([trial,] time, state, cell): membrane potentials in mV, at the start of each step."""
        population, probed, cells = self.circuit.populations[str(name)], self.spikes.probed, probed_cells(self.neurons)
        if population.number not in probed:
            raise CortexBPError(f"potentials in {population.name} were not recorded; use cb.LIF(potentials=...)")
        first = len(units_of(self.circuit.wiring, probed[: np.argmax(probed == population.number)])) * len(cells)
        values = self.spikes.potentials[..., first : first + population.size * len(cells)]
        values = values.reshape(*values.shape[:2], population.size, len(cells)).copy()
        times = np.arange(values.shape[1]) * self.neurons.dt
        return self._labelled(population, values, times, "mV").assign_coords(cell=list(cells))

    def spike_counts(self, name: Name, window: float = 0.1) -> Ints:
        """(trials, windows, states, pool): counts in the successive whole windows of the read-out."""
        (population, pools), size = self._located(name), self.neurons.pool
        width = self.neurons.steps(checks.number("window", window, above=0))
        start, stop = map(self.neurons.steps, self.readout)
        counts = np.zeros((len(self.impossible), (stop - start) // width, population.size * size), dtype=np.int64)
        for trial, its in enumerate(counts):
            neuron, step = self.spikes.of_trial(trial)
            cell, bin_ = neuron - pools.start * size, (step - start) // width
            inside = (cell >= 0) & (cell < its.shape[1]) & (bin_ >= 0) & (bin_ < len(its))
            np.add.at(its, (bin_[inside], cell[inside]), 1)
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
        start, stop = self.readout
        kind = type(self.neurons).__name__.removesuffix("Neurons")
        text = (
            f"{super().summary}; decoded from the last {stop - start:.3g} s of spikes of {self.neuron_count:,} "
            f"{kind} neurons, standard error up to {self.uncertainty.flat.max():.2g}"
        )
        return text + "; some beliefs rest on messages too small for these pools" * bool(self.spikes.faint.any())


def position_of(population: Population, state: Name) -> int:
    if str(state) not in population.states:
        raise unknown_name("state", state, population.states, owner=repr(population.name))
    return population.states.index(str(state))


def trial_number(trial: int, trials: int) -> int:
    if checks.whole_number("trial", trial) >= trials:
        raise CortexBPError(f"there is no trial {trial}: they are numbered from 0 to {trials - 1}")
    return trial
