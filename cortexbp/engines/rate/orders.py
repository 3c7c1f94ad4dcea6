"""Orders of messages that follow the graph."""

import numpy as np

from cortexbp._util.arrays import Ints
from cortexbp._util.lazy import csgraph, sparse
from cortexbp.circuit.wiring import Wiring


def breadth_first_ranks(wiring: Wiring, root: int | None = None) -> tuple[Ints, Ints]:
    """When a search reaches each node, and each factor.

    It starts from the first node of every component, or from `root` alone; what it never reaches has rank -1.
    """
    first, node_edges = wiring.incidence
    count = wiring.nodes + wiring.factors
    starts = np.concatenate([first, wiring.edges + wiring.first_edge[1:]])
    neighbours = np.concatenate([wiring.nodes + wiring.edge_factor[node_edges], wiring.edge_node])

    def graph(starts: Ints, neighbours: Ints) -> "sparse.csr_array[np.float64]":
        arrays = np.ones(len(neighbours)), neighbours.astype(np.int32), starts.astype(np.int32)
        return sparse.csr_array(arrays, shape=(len(starts) - 1,) * 2)

    reached = csgraph.breadth_first_order(graph(starts, neighbours), root or 0, return_predecessors=False)
    if root is None and len(reached) < count:
        _, components = csgraph.connected_components(graph(starts, neighbours), connection="strong")
        roots = np.unique(components, return_index=True)[1]
        joined = graph(np.append(starts, starts[-1] + len(roots)), np.concatenate([neighbours, roots]))
        reached = csgraph.breadth_first_order(joined, count, return_predecessors=False)[1:]
    ranks = np.full(count, -1)
    ranks[reached] = np.arange(len(reached))
    return ranks[: wiring.nodes], ranks[wiring.nodes :]


def inward_and_outward(wiring: Wiring, root: int | None = None) -> tuple[Ints, Ints]:
    """The edges that lead toward the root, farthest first, and those that lead away from it, nearest first."""
    node_ranks, factor_ranks = breadth_first_ranks(wiring, root)
    ranks = factor_ranks[wiring.edge_factor]
    toward = node_ranks[wiring.edge_node] < ranks
    inward, outward = np.flatnonzero(toward), np.flatnonzero(~toward & (ranks >= 0))
    return inward[np.argsort(-ranks[inward], kind="stable")], outward[np.argsort(ranks[outward], kind="stable")]
