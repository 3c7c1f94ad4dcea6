"""Eigenvalues of the sparse matrices that say how a change in one message moves the others."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import memory
from cortexbp._util.arrays import Bools, Floats, Ints, per_segment, positions_by_value
from cortexbp.circuit.wiring import Wiring
from cortexbp.errors import CortexBPError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Complexes = NDArray[np.complex128]
MOST_DENSE = 1500
_WANTED, _BASIS, _RESTARTS = 6, 60, 2000


def edges_on_loops(wiring: Wiring) -> Bools:
    """(E,): the edges left once the trees are peeled away. No message on another can come back to itself."""
    from cortexbp.engines.rate.kernels.double_loop import loop_degrees

    if not wiring.edges:
        return np.zeros(0, dtype=bool)
    arrays = wiring.first_edge, wiring.edge_factor, wiring.edge_node, *wiring.incidence
    kept = (loop_degrees(*(array.astype(np.int64) for array in arrays)) > 0)[wiring.edge_node]
    return np.asarray(kept & (per_segment(np.add, kept.astype(np.int64), wiring.first_edge) > 1)[wiring.edge_factor])


def sparse(values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> "csr_array":
    """Entries at the same place add up."""
    from scipy.sparse import csr_array

    return csr_array((values, (rows, columns)), shape=shape)


def sharing(labels: Ints) -> "csr_array":
    """The square matrix with a 1 wherever two items have the same label, on the diagonal too."""
    entries = float((np.bincount(labels).astype(float) ** 2).sum())
    memory.require(50 * entries, "the matrix of how messages move each other", "Use a model with smaller hubs")
    members = sparse(np.ones(len(labels)), np.arange(len(labels)), labels, (len(labels), labels.max(initial=0) + 1))
    pairs: csr_array = (members @ members.T).tocsr()
    return pairs


def blocks(matrix: "csr_array") -> Iterator[tuple[Ints, "csr_array"]]:
    """The strongly connected parts and their rows. Whatever lies outside them adds only eigenvalues of zero.

    Solving each alone matters: a chain of n messages would turn rounding into eigenvalues of size 1e-16^(1/n).
    """
    from scipy.sparse.csgraph import connected_components

    if matrix.nnz:
        labels = connected_components(matrix, connection="strong")[1]
        cyclic = np.flatnonzero((np.bincount(labels)[labels] > 1) | (matrix.diagonal() != 0))
        for positions in positions_by_value(labels[cyclic]) if len(cyclic) else ():
            yield cyclic[positions], matrix[cyclic[positions]][:, cyclic[positions]]


def all_eigenvalues(block: "csr_array") -> Complexes | None:
    """Those of a strongly connected block, or None if it is too large."""
    size = block.shape[0]
    if block.nnz == size:  # One ring: the n-th roots of the product round it.
        angle = np.pi * ((block.data < 0).sum() % 2)
        return np.asarray(np.exp(np.log(np.abs(block.data)).mean() + 1j * (angle + 2 * np.pi * np.arange(size)) / size))
    return np.linalg.eigvals(block.toarray()).astype(complex) if size <= MOST_DENSE else None


def outer_eigenvalues(apply: Callable[[Any], Any], size: int, rightmost: bool = False) -> Complexes:
    """A few eigenvalues of a linear map: those of largest modulus, or of largest real part."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

    if size <= 4 * _BASIS:
        return np.linalg.eigvals(apply(np.eye(size))).astype(complex)
    operator, start = LinearOperator((size, size), apply, dtype=float), np.random.default_rng(0).random(size)
    options: dict[str, Any] = {"which": "LR" if rightmost else "LM", "ncv": _BASIS, "maxiter": _RESTARTS, "tol": 1e-10}
    try:
        return np.asarray(eigs(operator, _WANTED, v0=start, return_eigenvectors=False, **options))
    except ArpackError:
        raise CortexBPError(f"the leading eigenvalues of {size:,} coupled rates lie too close to be found") from None
