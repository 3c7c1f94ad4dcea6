"""An experiment, checked for spikes and laid out as arrays. Nothing here needs Brian2."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cortexbp._util import memory
from cortexbp._util.arrays import Bools, Floats, Ints, log, log_normalised, per_segment, ranges
from cortexbp.circuit.effects import FREE, Effects
from cortexbp.circuit.selection import select
from cortexbp.circuit.wiring import Wiring
from cortexbp.engines.spiking.dendrites import NEVER, Dendrites, dendrites_of, versions_of
from cortexbp.engines.spiking.neurons import Neurons
from cortexbp.engines.spiking.possible import contradicted
from cortexbp.errors import CortexBPError, ImpossibleEvidence
from cortexbp.run import Record
from cortexbp.run.experiment import Experiment
from cortexbp.run.timeline import INSTANT

_USUAL_SECONDS = 2.0
_BYTES_PER_NEURON, _BYTES_PER_SYNAPSE, _BYTES_PER_SPIKE = 300.0, 300.0, 48.0


@dataclass(frozen=True, eq=False)
class Plan:
    experiment: Experiment  # with a duration
    starts: list[int]  # the step at which each window of perturbations begins
    windows: list[Effects]
    versions: list[int]  # of the weights, in each window
    dendrites: Dendrites
    recorded: Ints  # the populations whose spikes are kept: the beliefs first
    probed: Ints  # those whose membrane potentials are kept

    @property
    def wiring(self) -> Wiring:
        return self.experiment.circuit.wiring

    @property
    def neurons(self) -> Neurons:
        neurons: Neurons = self.experiment.neurons
        return neurons

    @property
    def steps(self) -> int:
        return self.neurons.steps(self.experiment.duration or 0)

    @property
    def neuron_count(self) -> int:
        """In one trial."""
        return neuron_count(self.wiring, self.neurons)

    @cached_property
    def impossible(self) -> Bools:
        """(trials,): whether the evidence at any time has probability zero."""
        timeline, starts = self.experiment.timeline, np.array(self.starts) * self.neurons.dt
        impossible, checked = np.zeros(len(timeline.first), dtype=bool), set()
        times = np.union1d(timeline.times, starts)
        for time, epoch in zip(times, timeline.epochs(times + 2 * INSTANT).tolist(), strict=True):
            window = int(np.searchsorted(starts, time, side="right")) - 1
            if (zeros := (window, (timeline.values[epoch - 1] == 0).tobytes() if epoch else None)) in checked:
                continue
            checked.add(zeros)
            evidence = timeline.in_epoch(epoch)
            impossible |= contradicted(self.windows[window], self.log_inputs(evidence.likelihoods) > NEVER)
            if impossible.any() and not evidence.batch:
                perturbed = " (in the circuit as perturbed)" * bool(self.experiment.circuit.perturbations)
                raise ImpossibleEvidence(f"{f'from {time:g} s, ' * bool(time)}{evidence.impossible()}{perturbed}")
        return impossible

    def log_inputs(self, likelihoods: Floats) -> Floats:
        """(trials, node units): ln of the evidence times the unary factors."""
        logs = np.tile(self.wiring.log_bias, (len(likelihoods), 1))
        logs[:, : likelihoods.shape[1]] += log(likelihoods)
        return np.maximum(log_normalised(logs, self.wiring.node_offsets), NEVER)

    def require_room(self, trials_at_once: int, steps: int) -> None:
        neurons, trials = self.neurons, len(self.experiment.timeline.first)
        cells = len(units_of(self.wiring, self.recorded)) * neurons.pool
        spikes = trials * cells * steps * neurons.dt * (neurons.baseline + neurons.gain / 2)
        samples = trials * steps * len(units_of(self.wiring, self.probed)) * getattr(neurons, "probes", 0)
        memory.require(
            trials_at_once * _network_bytes(self.wiring, neurons) + _BYTES_PER_SPIKE * spikes + 32.0 * samples,
            f"simulating {self.neuron_count:,} neurons and keeping about {spikes:,.0f} spikes",
            "Shorten the run, or use smaller pools, fewer trials or fewer recorded populations",
        )


def units_of(wiring: Wiring, populations: Ints) -> Ints:
    return ranges(wiring.offsets[populations], np.diff(wiring.offsets)[populations])


def requested(experiment: Experiment) -> Ints:
    """The populations whose traces a run shows: the beliefs, then any others in its `record`."""
    return _distinct(Record().numbers(experiment.circuit), (experiment.record or Record()).numbers(experiment.circuit))


def _distinct(*lists: Ints) -> Ints:
    joined = np.concatenate(lists)
    return joined[np.sort(np.unique(joined, return_index=True)[1])]


def neuron_count(wiring: Wiring, neurons: Neurons) -> int:
    return neurons.pool * (wiring.units + neurons.interneurons * (len(wiring.offsets) - 1))


def _network_bytes(wiring: Wiring, neurons: Neurons) -> float:
    return _BYTES_PER_NEURON * neuron_count(wiring, neurons) + _BYTES_PER_SYNAPSE * wiring.weight_count


def _require_network(wiring: Wiring, neurons: Neurons, copies: int = 1) -> None:
    memory.require(
        _network_bytes(wiring, neurons) + (copies - 1) * _BYTES_PER_SYNAPSE * wiring.weight_count,
        f"a network of {neuron_count(wiring, neurons):,} neurons",
        "Use smaller pools, or a smaller circuit, such as cb.wire(model, budget=...) gives",
    )


def plan_of(experiment: Experiment) -> Plan:
    """Refuses what spikes cannot do, and fills in the duration."""
    circuit, neurons = experiment.circuit, experiment.neurons
    _check_options(experiment)
    _require_network(circuit.wiring, neurons)
    times = [time for time in circuit.change_times if experiment.duration is None or time < experiment.duration]
    windows = [circuit.effects(experiment.seed, time) for time in times]
    for effects in windows:
        _check_effects(experiment, effects)
    if experiment.duration is None:
        settling = _depth(circuit.wiring) * (2 * neurons.synapse + windows[0].delay.max(initial=0) / 2)
        steady = max(_USUAL_SECONDS, 2 * settling, settling + (neurons.readout or 0))
        last_change = max(times[-1], experiment.timeline.times.max(initial=0))
        experiment = replace(experiment, duration=round(float(last_change + steady), 6))
    if (neurons.readout or neurons.dt) > experiment.duration:
        what = f"readout={neurons.readout:g}" if neurons.readout else f"one step of {neurons.dt:g} s"
        raise CortexBPError(f"the run's duration of {experiment.duration:g} s is shorter than {what}")
    wirings, versions = versions_of(windows)
    # Brian2 keeps a queue as long as the longest delay, and spikes that arrive after the end make no difference.
    delay = np.minimum(windows[0].delay, experiment.duration + neurons.dt)
    ports = max(group.arity for group in circuit.wiring.groups) if delay.any() else 1
    _require_network(circuit.wiring, neurons, len(wirings) * ports)
    names = getattr(neurons, "potentials", ())
    probed = select(circuit.naming, names) if names else np.arange(0)
    # The joint assignment is decoded from the cavities.
    cavities = Record("cavities" if experiment.mode == "max" else None).numbers(circuit)
    recorded = _distinct(requested(experiment), probed, cavities)
    starts = [neurons.steps(time) for time in times]
    return Plan(experiment, starts, windows, versions, dendrites_of(wirings, delay), recorded, probed)


def _check_options(experiment: Experiment) -> None:
    record = experiment.record or Record()
    refused = {
        "max_sweeps: spikes make no sweeps, so give a duration in seconds": experiment.max_sweeps is not None,
        "tol: a spiking run lasts for its duration, and spike noise sets its precision": (
            experiment.tol not in (Experiment.tol, 0)
        ),
        "code: the neurons' exponent sets how rates code probabilities": experiment.code != Experiment.code,
        "initial: pools start flat, with random phases": experiment.initial is not None,
        "Record(sends=True): pools send all the time, and the run keeps their spikes": record.sends,
        "Record(every=...) below the neurons' dt": (record.every or np.inf) < experiment.neurons.dt,
    }
    for reason, given in refused.items():
        if given:
            raise CortexBPError(f"a spiking run does not take {reason}")


def _check_effects(experiment: Experiment, effects: Effects) -> None:
    if effects.noise.any() or effects.count_noise.any():
        raise CortexBPError("Noise and PoissonNoise are for rate units; for noisier spikes, use smaller pools")
    offsets, free = effects.wiring.offsets, effects.held == FREE
    refused = {
        'silence all of {}: normalisation would amplify its noise. Use a "flat" or "frozen" lesion': (
            per_segment(np.logical_and, effects.held == 0, offsets)
        ),
        "hold some units of {} while adding to others": (
            per_segment(np.logical_or, ~free, offsets) & per_segment(np.logical_or, free & (effects.bias > 0), offsets)
        ),
    }
    for reason, populations in refused.items():
        if populations.any():
            name = experiment.circuit.naming.population(int(populations.argmax()))
            raise CortexBPError(f"a spiking run cannot {reason.format(name)}")


def _depth(wiring: Wiring) -> int:
    """About the most populations on a shortest path: the eccentricity of a peripheral node."""
    from scipy.sparse import csgraph, csr_array

    size = wiring.nodes + wiring.factors
    links = (wiring.edge_node.astype(np.int32), (wiring.nodes + wiring.edge_factor).astype(np.int32))
    graph = csr_array((np.ones(wiring.edges), links), shape=(size, size))
    component = csgraph.connected_components(graph, directed=False)[1]
    distances = np.zeros(size)
    for _ in range(2):
        order = np.argsort(-distances, kind="stable")
        farthest = order[np.unique(component[order], return_index=True)[1]]
        distances = csgraph.dijkstra(graph, directed=False, indices=farthest, min_only=True)
    return int(distances.max())
