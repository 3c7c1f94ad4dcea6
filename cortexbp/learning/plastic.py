"""A circuit that is wired once, and whose weights then follow the tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from cortexbp._util.arrays import Bools, Floats, Ints, log, offsets_of
from cortexbp.circuit import Circuit
from cortexbp.circuit.bethe import branch_beliefs
from cortexbp.circuit.clusters import cluster_wiring, exact_wiring, loop_count
from cortexbp.circuit.naming import Naming
from cortexbp.circuit.plain import plain_wiring
from cortexbp.circuit.wiring import Wiring
from cortexbp.learning.cpts import FlatCPTs
from cortexbp.model import BayesNet, Evidence
from cortexbp.simulation import simulate

if TYPE_CHECKING:
    from cortexbp.engines.rate.result import RateRun

# Clusters are cheap if they cost no more than the many sweeps that a plain circuit needs, or little in all.
_CHEAP_RATIO = 40
_CHEAP_WEIGHTS_TIMES_ROWS = 2e8
_CHEAP_WEIGHTS = 5e6
_FALLBACK_BUDGET = 4
_MOST_FACTORS_FOR_A_BUDGET = 10_000
_MOST_LOOPY_SWEEPS = 200


class CircuitChoice(NamedTuple):
    """The arguments of `fit` that choose the circuit."""

    clusters: bool | None = None
    budget: float | None = None


class Response(NamedTuple):
    """What the circuit makes of some rows of data."""

    counts: Floats  # (sums, entries)
    log_likelihoods: Floats  # (rows,)
    settled: Bools  # (rows,)


class PlasticCircuit:
    """A *synapse* is a branch of a factor, or the bias of a node's unit. Its weight is a product of table entries."""

    def __init__(self, tables: FlatCPTs, reach: Floats, choice: CircuitChoice, observed: Bools, rows: int) -> None:
        """`reach` is zero only at entries that will stay so. `observed` marks the variables that all `rows` give."""
        from scipy.sparse import csr_array

        self._net = net = tables.net_with(reach)
        plain = plain_wiring(net)
        # Loops that are open in every row do no harm.
        self.exact = not loop_count(plain, observed)
        self.wiring = wiring = plain if self.exact or choice.clusters is False else _clustered(net, plain, choice, rows)
        self.exact = self.exact or not loop_count(wiring)
        self._firsts = offsets_of([len(group.factors) * len(group.branches) for group in wiring.groups])
        # Each of these yields pairs (synapses, the entry that is a factor of each one's weight).
        pairs = [
            *self._biases(tables),
            *(self._plain_branches(tables) if wiring is plain else self._cluster_branches(tables)),
        ]
        synapses, entries = (np.concatenate([part.ravel() for part in side]) for side in zip(*pairs, strict=True))
        shape = int(self._firsts[-1]) + net.variables.units, len(tables)
        self._entries = csr_array((np.ones(len(synapses)), (synapses, entries)), shape)

    def _biases(self, tables: FlatCPTs) -> Iterator[tuple[Ints, Ints]]:
        for block in self._net.blocks:
            if block.arity == 1:
                units = self._net.variables.offsets[block.scopes] + np.arange(block.tables.shape[1])
                yield self._firsts[-1] + units, tables.cells(block)

    def _plain_branches(self, tables: FlatCPTs) -> Iterator[tuple[Ints, Ints]]:
        children = self.wiring.edge_node[self.wiring.first_edge[1:] - 1]
        for group, first in zip(self.wiring.groups, self._firsts, strict=False):
            owners = children[group.factors]
            cells = np.ravel_multi_index(tuple(group.branches.T), self._net.table(owners[0]).shape)
            yield first + np.arange(len(owners) * len(cells)), tables.starts[owners][:, None] + cells

    def _cluster_branches(self, tables: FlatCPTs) -> Iterator[tuple[Ints, Ints]]:
        wiring = self.wiring
        firsts = np.empty(wiring.factors, dtype=np.int64)
        for group, first in zip(wiring.groups, self._firsts, strict=False):
            firsts[group.factors] = first + len(group.branches) * np.arange(len(group.factors))
        for child in np.flatnonzero(wiring.homes >= 0).tolist():
            states = wiring.branch_states(home := wiring.homes[child])
            cells = np.ravel_multi_index([states[i] for i in self._net.scope(child)], self._net.table(child).shape)
            yield firsts[home] + np.arange(len(cells)), tables.starts[child] + cells

    def with_tables(self, vector: Floats) -> Circuit:
        """The circuit whose weights come from these tables."""
        *weights, biases = np.split(self._entries @ log(vector), self._firsts[1:])
        groups = tuple(
            replace(group, weights=np.exp(logs).reshape(1, len(group.factors), -1))
            for group, logs in zip(self.wiring.groups, weights, strict=True)
        )
        log_bias = np.pad(biases, (0, len(self.wiring.log_bias) - len(biases)))
        wiring = replace(self.wiring, groups=groups, log_bias=log_bias, log_constant=0.0)
        return Circuit(self._net, Naming(self._net, wiring, clustered=True))

    def respond(self, circuit: Circuit, likelihoods: Floats, mix: Floats) -> Response:
        """Settle on each row of `likelihoods`. `mix` (sums, rows) weighs the rows' factor beliefs in each sum."""
        variables, wiring = self._net.variables, circuit.wiring
        padded = np.pad(likelihoods, ((0, 0), (0, variables.units - likelihoods.shape[1])), constant_values=1)
        sweeps = None if self.exact else _MOST_LOOPY_SWEEPS
        evidence = Evidence(variables, padded, batch=True)
        run = cast("RateRun", simulate(circuit, evidence, max_sweeps=sweeps, seed=0, progress=False))
        activity = []
        for group in wiring.groups:
            summed = np.zeros((len(mix), len(group.factors), len(group.branches)))
            for trials, factors, beliefs, _ in branch_beliefs(wiring, group, run.log_cavities):
                summed[:, factors] += np.tensordot(mix[:, trials], beliefs, 1)
            activity.append(summed.reshape(len(mix), -1))
        counts = np.concatenate([*activity, mix @ run.beliefs.flat], axis=1) @ self._entries
        return Response(counts, np.asarray(run.per_trial("log_evidence")), np.asarray(run.per_trial("converged")))


def _clustered(net: BayesNet, plain: Wiring, choice: CircuitChoice, rows: int) -> Wiring:
    """The circuit for a network with loops: exact clusters if asked for or cheap, or else an approximation."""
    if choice.clusters or choice.budget is not None:
        return cluster_wiring(net, choice.budget)
    cheap = max(_CHEAP_RATIO * plain.weight_count, min(_CHEAP_WEIGHTS, _CHEAP_WEIGHTS_TIMES_ROWS / rows))
    if (wiring := exact_wiring(net, cheap)) is not None:
        return wiring
    return cluster_wiring(net, _FALLBACK_BUDGET) if plain.factors <= _MOST_FACTORS_FOR_A_BUDGET else plain
