"""Greedy graph colouring, compiled."""

import numpy as np
from scipy.sparse import csr_array

from cortexbp._util.arrays import Ints
from cortexbp._util.compiling import kernel


def colours(count: int, pairs: Ints) -> Ints:
    """(count,): for each node in turn, the lowest colour that no neighbour has. `pairs` (2, n) has both directions."""
    graph = csr_array((np.ones(pairs.shape[1], dtype=bool), (pairs[0], pairs[1])), shape=(count, count))
    colour = np.full(count, count)
    _greedy(graph.indptr.astype(np.int64), graph.indices.astype(np.int64), colour, np.full(count + 1, -1))
    return colour


@kernel
def _greedy(first: Ints, neighbours: Ints, colour: Ints, barred_for: Ints) -> None:
    for node in range(len(colour)):
        for at in range(first[node], first[node + 1]):
            barred_for[colour[neighbours[at]]] = node
        colour[node] = 0
        while barred_for[colour[node]] == node:
            colour[node] += 1
