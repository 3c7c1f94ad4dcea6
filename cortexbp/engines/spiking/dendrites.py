"""A circuit's connections as lists of synapses, for one trial.

    pool --spikes--> trace --contact--> branch --synapse--> unit

A trace holds ln of what a pool codes, so a branch multiplies by adding. A branch serves all the ports of its
factor, and each synapse takes the trace of its own port out again. The product of the messages at a node is a
branch too, which serves the belief and every cavity. This gives the drive that a private dendrite for each unit
would, at a cost that is linear in arity and in degree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cortexbp._util.arrays import Floats, Ints, log
from cortexbp.circuit.factor_kinds import FactorGroup
from cortexbp.circuit.wiring import Wiring

NEVER = -1e7  # Stands for ln 0: compiled code assumes that there are no infinities.


@dataclass(frozen=True, eq=False)
class Dendrites:
    """The first traces are those of the message and cavity units, and the first branches those of the node units."""

    trace_unit: Ints  # (traces,)
    trace_delay: Floats  # (traces,) seconds
    branches: int
    contact_trace: Ints  # (contacts,)
    contact_branch: Ints
    synapse_branch: Ints  # (synapses,): those of cavities, of beliefs, then of messages
    synapse_unit: Ints
    own_trace: Ints  # the trace that a synapse takes out of its branch's product
    own_share: Floats  # how much of it, before any echo
    log_weight: Floats
    version: Ints  # which of the run's sets of weights a synapse belongs to; -1 for all


def versions_of(by_window: Sequence[Wiring]) -> tuple[list[Wiring], list[int]]:
    """The distinct sets of weights in a run, and which is in force in each window."""
    known: dict[tuple[bytes, ...], int] = {}
    wirings: list[Wiring] = []
    versions = []
    for wiring in by_window:
        groups = wiring.groups if len(by_window) > 1 else ()
        key = tuple(array.tobytes() for group in groups for array in (group.factors, group.branches, group.weights))
        if key not in known:
            known[key] = len(wirings)
            wirings.append(wiring)
        versions.append(known[key])
    return wirings, versions


def dendrites_of(wirings: Sequence[Wiring], delay: Floats) -> Dendrites:
    """`wirings` differ only in their weights, and `delay` (E,) is that of each message's inputs."""
    builder = _Builder(wirings[0])
    for version, wiring in enumerate(wirings):
        for group in wiring.groups:
            builder.add_factors(group, delay, version)
    return builder.finished()


class _Builder:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._traces: list[list[np.ndarray]] = []
        self._contacts: list[list[np.ndarray]] = []
        self._synapses: list[list[np.ndarray]] = []
        self._trace_count, self._branch_count = 0, 0
        count, coded = wiring.message_units, wiring.unit_states
        messages, states = np.arange(count), self._new_branches(int(wiring.node_offsets[-1]))
        self._new_traces(np.arange(2 * count), 0.0)
        _add(self._contacts, messages, coded[:count])
        _add(self._synapses, coded[:count], count + messages, messages, 1.0, 0.0, -1)
        _add(self._synapses, states, 2 * count + states, 0, 0.0, 0.0, -1)

    def _new_branches(self, count: int) -> Ints:
        self._branch_count += count
        return np.arange(self._branch_count - count, self._branch_count)

    def _new_traces(self, units: Ints, delay: float | Floats) -> Ints:
        _add(self._traces, units, delay)
        self._trace_count += len(units)
        return np.arange(self._trace_count - len(units), self._trace_count)

    def add_factors(self, group: FactorGroup, delay: Floats, version: int) -> None:
        edges, count = self._wiring.edges_of(group), self._wiring.message_units
        messages = self._wiring.edge_offsets[edges].T[:, :, None] + group.branches.T[:, None, :]  # (arity, F, B)
        cavities, shape = messages + count, messages.shape[1:]
        # Each projection's scale cancels in the normalisation.
        peaks = np.maximum(group.all_weights.max(axis=2, keepdims=True, initial=0), np.finfo(float).tiny)
        log_weights = np.maximum(log(group.all_weights / peaks), NEVER)
        if not delay[edges].any():
            branches = self._new_branches(messages[0].size).reshape(shape)
            _add(self._contacts, cavities, branches)
            _add(self._synapses, branches, messages, cavities, 1.0, log_weights, version)
            return
        # Ports that hear the same cavity at different times cannot share its trace.
        for port in range(group.arity):
            sources = np.delete(cavities, port, axis=0)
            units, first, inverse = np.unique(sources.ravel(), return_index=True, return_inverse=True)
            delays = np.broadcast_to(delay[edges[:, port], None], sources.shape).ravel()[first]
            branches = self._new_branches(messages[0].size).reshape(shape)
            _add(self._contacts, self._new_traces(units, delays)[inverse].reshape(sources.shape), branches)
            _add(self._synapses, branches, messages[port], 0, 0.0, log_weights[port], version)

    def finished(self) -> Dendrites:
        traces, contacts, synapses = (
            [np.concatenate(column) for column in zip(*rows, strict=True)]
            for rows in (self._traces, self._contacts, self._synapses)
        )
        return Dendrites(traces[0], traces[1], self._branch_count, contacts[0], contacts[1], *synapses)


def _add(rows: list[list[np.ndarray]], *columns: np.ndarray | float) -> None:
    rows.append([column.ravel() for column in np.broadcast_arrays(*columns)])
