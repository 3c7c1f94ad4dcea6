"""Simple graphs as arrays of edges: (edges, 2), with no loop and no edge twice."""

import numpy as np

from cortexbp._util import checks, memory
from cortexbp._util.arrays import Ints
from cortexbp.errors import CortexBPError


def grid_edges(rows: int, columns: int | None = None, *, periodic: bool = False) -> Ints:
    """The edges of a grid numbered row by row: all that go right, then all that go down.

    If `periodic`, sides of three or more sites wrap round. Shorter ones would repeat an edge.

    `columns` is `rows` by default. The result is (edges, 2), in which site (r, c) is r * columns + c.

    >>> import cortexbp as cb
    >>> cb.generators.grid_edges(2).tolist()
    [[0, 1], [2, 3], [0, 2], [1, 3]]
    """
    rows = checks.whole_number("rows", rows, least=1)
    columns = rows if columns is None else checks.whole_number("columns", columns, least=1)
    memory.require(100.0 * rows * columns, f"a grid of {rows:,} by {columns:,}", "Make it smaller")
    sites = np.arange(rows * columns).reshape(rows, columns)
    right = np.stack([sites, np.roll(sites, -1, axis=1)], axis=-1)
    down = np.stack([sites, np.roll(sites, -1, axis=0)], axis=-1)
    right = right if periodic and columns > 2 else right[:, :-1]
    down = down if periodic and rows > 2 else down[:-1]
    return np.concatenate([right.reshape(-1, 2), down.reshape(-1, 2)])


def random_edges(size: int, degree: float, rng: np.random.Generator) -> Ints:
    """A uniform draw from the graphs that have this mean degree (Erdos-Renyi)."""
    ranks = np.sort(rng.choice(size * (size - 1) // 2, round(size * degree / 2), replace=False))
    pairs_below = np.arange(size) * np.arange(-1, size - 1) // 2
    higher = pairs_below.searchsorted(ranks, side="right") - 1
    return np.column_stack([ranks - pairs_below[higher], higher])


def regular_edges(size: int, degree: float, rng: np.random.Generator) -> Ints:
    """Pair up `degree` stubs of each node at random, and pair again those that made a loop or a repeat."""
    if degree % 1 or size * degree % 2:
        raise CortexBPError(f"a regular graph needs a whole degree and an even size x degree, not {size} x {degree:g}")
    if 2 * degree >= size:  # Pairing seldom finishes a dense graph, so draw the edges that it lacks.
        joined = np.ones((size, size), dtype=bool)
        joined[tuple(regular_edges(size, size - 1 - degree, rng).T)] = False
        return np.argwhere(np.triu(joined, 1))
    stubs, keys = np.arange(size).repeat(int(degree)), np.arange(0)
    while len(stubs):
        pairs = np.sort(rng.permutation(stubs).reshape(-1, 2), axis=1)
        drawn, first = np.unique(pairs[:, 0] * size + pairs[:, 1], return_index=True)
        places = keys.searchsorted(drawn)
        new = (places == keys.searchsorted(drawn, side="right")) & (pairs[first, 0] != pairs[first, 1])
        keys, stubs = np.insert(keys, places[new], drawn[new]), np.delete(pairs, first[new], axis=0).ravel()
        if len(keys) and not new.any():  # The last stubs may not fit each other: free two more.
            freed = rng.integers(len(keys))
            stubs, keys = np.append(stubs, divmod(keys[freed], size)), np.delete(keys, freed)
    return np.column_stack(np.divmod(keys, size))
