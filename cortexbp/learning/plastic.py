"""A circuit that is wired once, and whose weights then follow the tables."""

from typing import NamedTuple

import numpy as np

from cortexbp._util.arrays import Bools, Floats
from cortexbp.circuit import Circuit
from cortexbp.circuit.bethe import branch_beliefs
from cortexbp.circuit.clusters import cluster_wiring, exact_wiring, loop_count
from cortexbp.circuit.naming import Naming
from cortexbp.circuit.parameters import WeightMap
from cortexbp.circuit.plain import plain_wiring
from cortexbp.circuit.wiring import Wiring
from cortexbp.learning.cpts import FlatCPTs
from cortexbp.model import BayesNet, Evidence
from cortexbp.simulation import simulate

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
    """Each weight is a product of table entries, so the activity of its branch counts toward each of them."""

    def __init__(self, tables: FlatCPTs, reach: Floats, choice: CircuitChoice, observed: Bools, rows: int) -> None:
        """`reach` is zero only at entries that will stay so. `observed` marks the variables that all `rows` give."""
        self._net = net = tables.net_with(reach)
        plain = plain_wiring(net)
        # Loops that are open in every row do no harm.
        self.exact = not loop_count(plain, observed)
        self.wiring = wiring = plain if self.exact or choice.clusters is False else _clustered(net, plain, choice, rows)
        self.exact = self.exact or not loop_count(wiring)
        self._weights = WeightMap(wiring, net, tables.starts, len(tables))
        self._circuit = Circuit(net, Naming(net, wiring, clustered=True))

    def with_tables(self, vector: Floats) -> Circuit:
        """The circuit whose weights come from these tables."""
        return self._circuit.with_parameters(self._weights.parameters(vector)[0])

    def respond(self, circuit: Circuit, likelihoods: Floats, mix: Floats) -> Response:
        """Settle on each row of `likelihoods`. `mix` (sums, rows) weighs the rows' factor beliefs in each sum."""
        variables, wiring = self._net.variables, circuit.wiring
        padded = np.pad(likelihoods, ((0, 0), (0, variables.units - likelihoods.shape[1])), constant_values=1)
        sweeps = None if self.exact else _MOST_LOOPY_SWEEPS
        evidence = Evidence(variables, padded, batch=True)
        run = simulate(circuit, evidence, max_sweeps=sweeps, seed=0, progress=False)
        activity = []
        for group in wiring.groups:
            summed = np.zeros((len(mix), len(group.factors), len(group.branches)))
            for trials, factors, beliefs, _ in branch_beliefs(wiring, group, run.log_cavities):
                summed[:, factors] += np.tensordot(mix[:, trials], beliefs, 1)
            activity.append(summed.reshape(len(mix), -1))
        counts = np.concatenate([*activity, mix @ run.beliefs.flat], axis=1) @ self._weights.matrix
        return Response(counts, np.asarray(run.per_trial("log_evidence")), np.asarray(run.per_trial("converged")))


def _clustered(net: BayesNet, plain: Wiring, choice: CircuitChoice, rows: int) -> Wiring:
    """The circuit for a network with loops: exact clusters if asked for or cheap, or else an approximation."""
    if choice.clusters or choice.budget is not None:
        return cluster_wiring(net, choice.budget)
    cheap = max(_CHEAP_RATIO * plain.weight_count, min(_CHEAP_WEIGHTS, _CHEAP_WEIGHTS_TIMES_ROWS / rows))
    if (wiring := exact_wiring(net, cheap)) is not None:
        return wiring
    return cluster_wiring(net, _FALLBACK_BUDGET) if plain.factors <= _MOST_FACTORS_FOR_A_BUDGET else plain
