"""Eigenvalues of the sparse matrices that say how a change in one message moves the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import memory
from cortexbp._util.arrays import Bools, Floats, Ints, per_segment, positions_by_value
from cortexbp._util.lazy import csgraph, sparse
from cortexbp.circuit.wiring import Wiring
from cortexbp.errors import CortexBPError

Complexes = NDArray[np.complex128]
MOST_DENSE = 1500
_MOST_WITHOUT_STAGES = 10_000  # entries: for a small matrix, setting up sparse stages costs more than it saves
_BASIS, _RESTARTS = 60, 2000  # for ARPACK


def edges_on_loops(wiring: Wiring) -> Bools:
    """(E,): the edges left once the trees are peeled away. No message on another can come back to itself."""
    from cortexbp.engines.rate.specs import degrees_on_loops

    if not wiring.edges:
        return np.zeros(0, dtype=bool)
    kept = (degrees_on_loops(wiring) > 0)[wiring.edge_node]
    return np.asarray(kept & (per_segment(np.add, kept.astype(np.int64), wiring.first_edge) > 1)[wiring.edge_factor])


def sparse_matrix(values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> "sparse.csr_array":
    """Entries at the same place add up, and zeros are left out."""
    return sparse.csr_array((values[values != 0], (rows[values != 0], columns[values != 0])), shape=shape)


@dataclass(frozen=True, eq=False)
class Coupling:
    """The square matrix by which changes in n messages move each other, in two stages.

    A change in a message goes into every cavity with the same label, and `slopes` takes cavities to messages.
    Multiplied out, a node with d edges would need d^2 entries; in stages it needs d.
    """

    slopes: "sparse.csr_array"  # (n, cavities)
    labels: Ints  # (cavities,): the node, or the node's unit, that each belongs to
    own: Ints  # (n,): the cavity on each message's own edge
    echo: Floats  # (n,): the share of each message that its own cavity takes; 0 in belief propagation

    def __len__(self) -> int:
        return len(self.own)

    @cached_property
    def _stages(self) -> tuple["sparse.csr_array", "sparse.csr_array", "sparse.csr_array"]:
        """Messages to their sum for each label, those sums to messages, and the correction for own cavities."""
        size, cavities, count = len(self), len(self.labels), self.labels.max(initial=0) + 1
        return (
            sparse_matrix(np.ones(size), self.labels[self.own], np.arange(size), (count, size)),
            self.slopes @ sparse_matrix(np.ones(cavities), np.arange(cavities), self.labels, (cavities, count)),
            self.slopes @ sparse_matrix(self.echo - 1, self.own, np.arange(size), (cavities, size)),
        )

    def dot(self, changes: Any) -> Any:
        """The matrix times a vector (n,), or times a matrix (n, k)."""
        if len(self) * len(self.labels) <= _MOST_WITHOUT_STAGES:
            cavities = (self.labels[:, None] == self.labels[self.own]).astype(float)
            cavities[self.own, np.arange(len(self))] = self.echo
            return self.slopes @ (cavities @ changes)
        if self.entries <= 4 * self.slopes.nnz:  # With no hubs, one product is quicker than three.
            return self.matrix @ changes
        to_sums, from_sums, correction = self._stages
        return from_sums @ (to_sums @ changes) + correction @ changes

    @cached_property
    def entries(self) -> int:
        """How many of the matrix's entries are not zero."""
        senders = np.bincount(self.labels[self.own], minlength=self.labels.max(initial=0) + 1)[self.labels]
        senders[self.own] -= self.echo == 0
        return int(senders[self.slopes.indices].sum())

    @cached_property
    def matrix(self) -> "sparse.csr_array":
        """Multiplied out."""
        memory.require(50.0 * self.entries, "the matrix of how messages move each other", "Use smaller hubs")
        to_sums, from_sums, correction = self._stages
        matrix: sparse.csr_array = (from_sums @ to_sums + correction).tocsr()
        matrix.eliminate_zeros()
        return matrix

    def blocks(self) -> Iterator[tuple[Ints, "Coupling"]]:
        """The strongly connected parts and their rows. Whatever lies outside them adds only eigenvalues of zero.

        Solving each alone matters: a chain of n messages would turn rounding into eigenvalues of size 1e-16^(1/n).
        """
        if not self.slopes.nnz:
            return
        parts = csgraph.connected_components(self._dependence_graph(), connection="strong")[1]
        cyclic = np.flatnonzero(np.bincount(parts)[parts[: len(self)]] > 1)
        for positions in positions_by_value(parts[cyclic]) if len(cyclic) else ():
            slopes = self.slopes[rows := cyclic[positions]]
            used, columns = np.unique(np.append(slopes.indices, self.own[rows]), return_inverse=True)
            slopes = sparse.csr_array((slopes.data, columns[: slopes.nnz], slopes.indptr), (len(rows), len(used)))
            labels = np.unique(self.labels[used], return_inverse=True)[1]
            yield rows, Coupling(slopes, labels, columns[slopes.nnz :], self.echo[rows])

    def _dependence_graph(self) -> "sparse.csr_array":
        """A graph of linear size, with a path from one of its first n vertices to another where the matrix has one.

        With messages sorted by label, a cavity reads those before its own and those after. So there is a vertex for
        each message, one for "it and those before it", one for "it and those after it", and one for each cavity.
        """
        size, order = len(self), np.argsort(self.labels[self.own], kind="stable")
        labels, places = self.labels[self.own][order], np.arange(size)
        before, after, cavities = size + places, 2 * size + places, 3 * size + np.arange(len(self.labels))
        first, stop = labels.searchsorted(self.labels), labels.searchsorted(self.labels, side="right")
        gap_start, gap_stop = stop.copy(), stop.copy()  # The messages that each cavity leaves out: its own, or none.
        gap_start[self.own[order]], gap_stop[self.own[order]] = places, places + (self.echo[order] == 0)
        alike, reads = np.flatnonzero(labels[1:] == labels[:-1]), self.slopes.tocoo()
        links = [
            (reads.row, cavities[reads.col]),
            (cavities[gap_start > first], before[gap_start[gap_start > first] - 1]),
            (cavities[gap_stop < stop], after[gap_stop[gap_stop < stop]]),
            (before[alike + 1], before[alike]),
            (after[alike], after[alike + 1]),
            (before, order),
            (after, order),
        ]
        tails, heads = map(np.concatenate, zip(*links, strict=True))
        return sparse_matrix(np.ones(len(tails)), tails, heads, (cavities[-1] + 1, cavities[-1] + 1))


def all_eigenvalues(block: Coupling) -> Complexes | None:
    """Those of a strongly connected block, or None if it is too large."""
    size = len(block)
    if block.entries == size:  # One ring: the n-th roots of the product round it.
        entries = block.dot(np.ones(size))
        angle = np.pi * ((entries < 0).sum() % 2)
        return np.asarray(np.exp(np.log(np.abs(entries)).mean() + 1j * (angle + 2 * np.pi * np.arange(size)) / size))
    return np.linalg.eigvals(block.dot(np.eye(size))).astype(complex) if size <= MOST_DENSE else None


def outer_eigenvalues(apply: Callable[[Any], Any], size: int, rightmost: bool = False, count: int = 6) -> Complexes:
    """At least `count` eigenvalues of a linear map: those of largest modulus, or of largest real part."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

    if size <= 4 * _BASIS:
        return np.linalg.eigvals(apply(np.eye(size))).astype(complex)
    operator, start = LinearOperator((size, size), apply, dtype=float), np.random.default_rng(0).random(size)
    options: dict[str, Any] = {"which": "LR" if rightmost else "LM", "ncv": _BASIS, "maxiter": _RESTARTS, "tol": 1e-10}
    try:
        return np.asarray(eigs(operator, count, v0=start, return_eigenvectors=False, **options))
    except ArpackError:
        raise CortexBPError(f"the leading eigenvalues of {size:,} coupled rates lie too close to be found") from None
