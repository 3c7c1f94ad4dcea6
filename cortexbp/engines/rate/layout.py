"""A wiring laid out for the kernels, one factor at a time."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Floats, Ints, offsets_of, read_only
from cortexbp.circuit.wiring import Group, Wiring
from cortexbp.engines.rate.kernels.lanes import LANES
from cortexbp.engines.rate.kernels.state import EDGE, FACTOR, NODE, Graph, Shaping
from cortexbp.errors import TooLarge

HUB_DEGREE = 24  # Above this, a cavity comes from a tree of partial products.
_MOST_INDEX = 2**31 - 1


def aligned(shape: tuple[int, ...], dtype: type = np.float64) -> NDArray[Any]:
    """An uninitialised array. Rows of lanes start on a cache line, which doubles the speed of vector loads."""
    if len(shape) == 1:
        return np.empty(shape, dtype)
    size = math.prod(shape)
    room = np.empty(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size].reshape(shape)


@dataclass(frozen=True, eq=False)
class Layout:
    """Rows are the wiring's units, in its own order, and an *address* is a row."""

    wiring: Wiring
    graph: Graph
    node_rows: int
    rows: int  # of `Net.cells`

    width = 1  # addresses in a row

    @cached_property
    def flat_rates(self) -> Floats:
        """What each message row starts at; one value if they are all the same."""
        sizes = self.graph.edges["size"]
        return np.repeat(1 / sizes, sizes) if (sizes != sizes[:1]).any() else 1 / sizes[:1]

    def first_addresses(self, populations: Ints) -> Ints:
        return self.wiring.offsets[populations] if len(populations) else populations

    @property
    def message_addresses(self) -> Ints | slice:
        """Of every message unit; those of the cavities are the same, counted from the first cavity."""
        return slice(self.graph.cavity_row)

    def node_units(self, rows: Ints | slice) -> Ints | slice:
        """The node unit at each address of these rows of the evidence."""
        return rows

    @property
    def belief_addresses(self) -> Ints | slice:
        """Of every node unit, counted from the first belief."""
        return slice(self.node_rows)

    def arranged(self, shaping: Shaping) -> Shaping:
        return shaping


def port_rows_of(wiring: Wiring, group: Group) -> Ints:
    """(arity + 1,): where each port's rows start within a factor."""
    first = wiring.first_edge[group.factors[0]]
    return offsets_of(wiring.node_sizes[wiring.edge_node[first : first + group.arity]])


def branch_code(group: Group, port_rows: Ints) -> Ints:
    """The branches in runs, as `kernels.state.FACTOR` describes."""
    branches, arity = group.branches, group.arity
    opens = np.ones(len(branches), dtype=bool)
    (branches[1:, :-1] != branches[:-1, :-1]).any(axis=1, out=opens[1:])
    starts = np.flatnonzero(opens)
    code = np.empty(len(branches) + arity * len(starts), dtype=np.int32)
    heads = starts + arity * np.arange(len(starts))
    code[heads[:-1]], code[heads[-1]] = starts[1:] - starts[:-1], len(branches) - starts[-1]
    for port in range(arity - 1):
        code[heads + 1 + port] = branches[starts, port] + port_rows[port]
    code[np.arange(len(branches)) + arity * opens.cumsum()] = branches[:, -1] + port_rows[-2]
    return code


def weight_starts(weights_shape: tuple[int, ...]) -> Ints:
    """(F or 1, arity or 1): where each list of weights starts in a C-order (ports, factors, branches) array."""
    ports, factors, branches = weights_shape[:3]
    return np.asarray((np.arange(ports) * factors + np.arange(factors)[:, None]) * branches)


def records_of(dtype: np.dtype[np.void], count: int, **columns: Any) -> NDArray[np.void]:
    records = np.zeros(count, dtype)
    for name, values in columns.items():
        records[name] = values
    return records


def graph_of(factors: Any, edges: Any, nodes: Any, incoming: Ints, codes: list[Ints], weights: Floats) -> Graph:
    code = np.concatenate([np.empty(0, dtype=np.int32), *codes])
    if max(len(code), len(weights)) > _MOST_INDEX:
        raise TooLarge(f"the circuit has {len(weights):,} weights, and the limit is {_MOST_INDEX:,}")
    message_rows, factor_room = int(factors["rows"].sum()), int(factors["rows"].max(initial=0))
    node_room = max(int((nodes["size"] * (2 * nodes["degree"].astype(np.int64) + 1)).max()), factor_room)
    counts = len(factors), len(edges), len(nodes)
    return Graph(factors, edges, nodes, incoming, code, weights, *counts, message_rows, factor_room, node_room)


def listed_weights(wiring: Wiring) -> Floats:
    lists = [group.weights.ravel() for group in wiring.groups]
    return read_only(lists[0] if len(lists) == 1 else np.concatenate([np.empty(0), *lists]))


def plain_layout(wiring: Wiring) -> Layout:
    first, node_edges = wiring.incidence
    degrees, factor_rows = np.diff(first), wiring.edge_offsets[wiring.first_edge]
    factors = records_of(
        FACTOR,
        wiring.factors,
        edge=wiring.first_edge[:-1],
        arity=np.diff(wiring.first_edge),
        row=factor_rows[:-1],
        rows=np.diff(factor_rows),
        lanes=LANES,
    )
    edges = records_of(
        EDGE,
        wiring.edges,
        row=wiring.edge_offsets[:-1],
        size=wiring.edge_sizes,
        factor=wiring.edge_factor,
        node=wiring.edge_node,
    )
    edges["slot"][node_edges] = np.arange(wiring.edges, dtype=np.int32) - np.repeat(
        first[:-1].astype(np.int32), degrees
    )
    codes, code_at, weights_at = [], 0, 0
    for group in wiring.groups:
        codes.append(branch_code(group, port_rows_of(wiring, group)))
        factors["code"][group.factors], factors["code_end"][group.factors] = code_at, code_at + len(codes[-1])
        edges["weights"][wiring.edges_of(group)] = weights_at + weight_starts(group.weights.shape)
        code_at, weights_at = code_at + len(codes[-1]), weights_at + group.weights.size
    hubs = degrees > HUB_DEGREE
    trees = wiring.units + offsets_of(hubs * degrees * wiring.node_sizes)
    nodes = records_of(
        NODE,
        wiring.nodes,
        row=wiring.node_offsets[:-1],
        size=wiring.node_sizes,
        first=first[:-1],
        degree=degrees,
        tree=hubs * trees[:-1],
    )
    weights = listed_weights(wiring)
    graph = graph_of(factors, edges, nodes, edges["row"][node_edges], codes, weights)
    return Layout(wiring, graph, int(wiring.node_offsets[-1]), int(trees[-1]))
