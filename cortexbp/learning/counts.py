"""Expected counts: how often each entry of each table is at work in the data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cortexbp._util.arrays import Floats, Ints, log
from cortexbp.circuit import Circuit
from cortexbp.circuit.clusters.feasible import strides_of
from cortexbp.errors import ImpossibleEvidence
from cortexbp.learning.cpts import FlatCPTs
from cortexbp.learning.data import Data, in_chunks
from cortexbp.learning.plastic import CircuitChoice, PlasticCircuit, Response

_WIRING_SHARE = 1e-3  # The circuit is wired from tables this far toward flat, so that no branch is lost to underflow.


class Estimate(NamedTuple):
    """Some tables, and how the data fares under them."""

    vector: Floats
    counts: Floats
    log_likelihood: float  # the mean over rows
    unsettled: int  # rows on which the circuit did not converge
    online: Floats | None = None  # (rows,): in the pass that led here, each one's ln P as it arrived


class EStep:
    """The E step. A row that gives every variable is `direct`: it is counted as it stands. The rest need the circuit.

    `smooth` says that the zeros of `start` may rise. `report` is told the share of the data in each piece of work.
    """

    def __init__(
        self,
        tables: FlatCPTs,
        data: Data,
        start: Floats,
        smooth: bool,
        choice: CircuitChoice,
        report: Callable[[float], None],
    ) -> None:
        self.tables, self.data, self.report = tables, data, report
        hidden = len(tables.net.variables) - len(data.variables)
        self.direct = data.complete & (not hidden)
        self._inferred, self._plastic = np.flatnonzero(~self.direct), None
        self._direct_counts = np.zeros(len(tables))
        for rows in in_chunks(np.flatnonzero(self.direct), len(data.variables)):
            weights = data.weights[rows].repeat(len(data.variables))
            self._direct_counts += np.bincount(self._cells(rows).ravel(), weights, len(tables))
        if len(self._inferred):
            reach = tables.blended(start, ((start > 0) | (tables.free & smooth)).astype(float), _WIRING_SHARE)
            observed = np.pad((data.states[self._inferred] >= 0).all(axis=0), (0, hidden))
            self._plastic = PlasticCircuit(tables, reach, choice, observed, len(self._inferred))

    @property
    def exact(self) -> bool:
        return self._plastic is None or self._plastic.exact

    def _cells(self, rows: Ints) -> Ints:
        """(rows, variables): the entry of each table that each complete row uses."""
        states = self.data.states[rows]
        cells = np.empty(states.shape, dtype=np.int64)
        for block in self.tables.net.blocks:
            cells[:, block.ids] = states[:, block.scopes] @ np.array(strides_of(block.tables.shape[1:]))
        return cells + self.tables.starts

    def respond(self, vector: Floats, rows: Ints, mix: Floats, circuit: Circuit | None = None) -> Response:
        """To some distinct rows, with `mix` as for `PlasticCircuit.respond`."""
        from scipy.sparse import csr_array

        direct, counts = self.direct[rows], np.zeros((len(mix), len(vector)))
        logs, settled = np.empty(len(rows)), np.ones(len(rows), dtype=bool)
        if direct.any():
            cells = self._cells(rows[direct])
            used = np.ones(cells.size), cells.ravel(), np.arange(len(cells) + 1) * cells.shape[1]
            counts += mix[:, direct] @ csr_array(used, (len(cells), len(vector)))
            logs[direct] = log(vector[cells]).sum(axis=1)
        if self._plastic is not None and not direct.all():
            circuit = circuit or self._plastic.with_tables(vector)
            for chunk in in_chunks(np.flatnonzero(~direct), self._plastic.wiring.units):
                more, logs[chunk], settled[chunk] = self._plastic.respond(
                    circuit, self.data.likelihoods(rows[chunk]), mix[:, chunk]
                )
                counts += more
        return Response(counts, logs, settled)

    def evaluate(self, vector: Floats) -> Estimate:
        """Over all the data. Raises `ImpossibleEvidence` if a row has probability zero."""
        data, counts, unsettled = self.data, self._direct_counts.copy(), 0
        total = float(counts[counts > 0] @ log(vector[counts > 0]))
        if total == -np.inf:
            for rows in in_chunks(np.flatnonzero(self.direct), len(data.variables)):
                self._require_possible(rows, log(vector[self._cells(rows)]).sum(axis=1))
        if self._plastic is not None:
            circuit = self._plastic.with_tables(vector)
            for rows in in_chunks(self._inferred, self._plastic.wiring.units):
                response = self.respond(vector, rows, data.weights[rows][None], circuit)
                self._require_possible(rows, response.log_likelihoods)
                counts += response.counts[0]
                total += float(data.weights[rows] @ response.log_likelihoods)
                unsettled += int(data.weights[rows] @ ~response.settled)
                self.report(len(rows) / len(self._inferred))
        return Estimate(vector, counts, total / len(data), unsettled)

    def _require_possible(self, rows: Ints, logs: Floats) -> None:
        if (impossible := logs == -np.inf).any():
            raise ImpossibleEvidence(
                f"{self.data.describe_first(rows[impossible])} of the data has probability zero whatever is "
                "learned: frozen tables, gates or its own likelihoods rule it out"
            )
