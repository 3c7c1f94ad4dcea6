"""A circuit as arrays: the one description that the kernels, the spiking back end and the public parts read.

A *node* is a belief population. It codes one variable, or a conjunction of several. A *factor* joins two or
more nodes, one at each of its ports, and an *edge* is one port. Each edge carries two populations, with a unit
for each unit of its node: the *message* from factor to node, and the *cavity* from node to factor.

A factor is a list of *branches*, each with one unit at every port and a weight. Its message to port p is

    m_p(x) ~ sum over the branches b with unit x at p of  weight[p, b] * product over q != p of cavity_q(unit[b, q])

Populations are numbered messages (E), cavities (E), then nodes (N), and their units in the same order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cortexbp._util.arrays import Floats, Ints, offsets_of, read_only
from cortexbp.errors import TooLarge

INDEX = np.int32  # for arrays with an entry for each edge, which are most of a large circuit
MOST_UNITS = 2**29


@dataclass(frozen=True, eq=False)
class Group:
    """F factors with the same port sizes and the same B branches."""

    factors: Ints  # (F,)
    branches: Ints  # (B, arity): the unit at each port. Fastest when sorted by row, as a C-order table is.
    weights: Floats  # (arity or 1, F or 1, B): an axis of 1 is shared by all ports, or all factors

    def __post_init__(self) -> None:
        for array in (self.factors, self.branches, self.weights):
            read_only(array)

    @property
    def arity(self) -> int:
        return int(self.branches.shape[1])

    @property
    def all_weights(self) -> Floats:
        """(arity, F, B), without copying."""
        return np.broadcast_to(self.weights, (self.arity, len(self.factors), len(self.branches)))


@dataclass(frozen=True, eq=False)
class Conjunction:
    """A node with one unit for each listed joint state of several variables."""

    variables: tuple[int, ...]
    states: Ints  # (units, variables)


@dataclass(frozen=True, eq=False)
class Wiring:
    """Nodes are the variables of the tabulated model, in order, then the conjunctions."""

    node_offsets: Ints  # (N + 1,)
    log_bias: Floats  # (node units,): each node's unary factors, such as a root's prior
    log_constant: float  # ln of whatever scale was taken out of the weights
    first_edge: Ints  # (factors + 1,): the edges of a factor are consecutive, in port order
    edge_node: Ints  # (E,)
    groups: tuple[Group, ...]
    homes: Ints  # (tabulated model's factors,): the factor that holds each; -1 if it is a bias or a constant
    conjunctions: Sequence[Conjunction] = ()

    def __post_init__(self) -> None:
        if self.units > MOST_UNITS:
            raise TooLarge(f"the circuit has {self.units:,} units, and the limit is {MOST_UNITS:,}")

    @property
    def nodes(self) -> int:
        return len(self.node_offsets) - 1

    @property
    def factors(self) -> int:
        return len(self.first_edge) - 1

    @property
    def edges(self) -> int:
        return len(self.edge_node)

    @property
    def populations(self) -> int:
        return 2 * self.edges + self.nodes

    @cached_property
    def message_units(self) -> int:
        return int(self.node_sizes[self.edge_node].sum())

    @cached_property
    def units(self) -> int:
        return 2 * self.message_units + int(self.node_offsets[-1])

    @cached_property
    def weight_count(self) -> int:
        """Synaptic weights: one for each branch in each message's projection."""
        return sum(group.branches.size * len(group.factors) for group in self.groups)

    @cached_property
    def node_sizes(self) -> Ints:
        return np.diff(self.node_offsets)

    @cached_property
    def edge_sizes(self) -> Ints:
        return self.node_sizes.astype(INDEX)[self.edge_node]

    @cached_property
    def edge_offsets(self) -> Ints:
        return offsets_of(self.edge_sizes).astype(INDEX)

    @cached_property
    def edge_factor(self) -> Ints:
        return np.repeat(np.arange(self.factors, dtype=INDEX), np.diff(self.first_edge))

    @cached_property
    def offsets(self) -> Ints:
        """(2E + N + 1,): the first unit of every population."""
        starts, units = self.edge_offsets[:-1], self.message_units
        return np.concatenate([starts, starts + units, self.node_offsets + 2 * units])

    @cached_property
    def population_node(self) -> Ints:
        """(2E + N,): the node whose states each population codes."""
        return np.concatenate([self.edge_node, self.edge_node, np.arange(self.nodes)])

    @cached_property
    def incidence(self) -> tuple[Ints, Ints]:
        """`(first, edges)`: node i has the edges `edges[first[i]:first[i + 1]]`, in rising order."""
        from scipy.sparse import csr_array

        # Transposing is a counting sort, several times faster than argsort.
        entries = (
            np.ones(self.edges, dtype=bool),
            self.edge_node.astype(INDEX, copy=False),
            np.arange(self.edges + 1, dtype=INDEX),
        )
        by_node = csr_array(entries, shape=(self.edges, self.nodes)).tocsc()
        return by_node.indptr, by_node.indices

    @cached_property
    def _places(self) -> Ints:
        places = np.empty((self.factors, 2), dtype=np.int64)
        for position, group in enumerate(self.groups):
            places[group.factors, 0], places[group.factors, 1] = position, np.arange(len(group.factors))
        return places

    def locate(self, factor: int) -> tuple[Group, int]:
        """A factor's group, and its row there."""
        position, row = self._places[factor]
        return self.groups[position], int(row)

    def edges_of(self, group: Group) -> Ints:
        """(F, arity)."""
        return self.first_edge[group.factors][:, None] + np.arange(group.arity)

    def factor_edges(self, factor: int) -> range:
        return range(self.first_edge[factor], self.first_edge[factor + 1])

    def node_edges(self, node: int) -> Ints:
        first, edges = self.incidence
        return edges[first[node] : first[node + 1]]

    def coded(self, node: int) -> Conjunction:
        """What a node codes. A variable's own node is a conjunction of one."""
        if node >= (first := self.nodes - len(self.conjunctions)):
            return self.conjunctions[node - first]
        return Conjunction((int(node),), np.arange(self.node_sizes[node])[:, None])

    def branch_states(self, factor: int) -> dict[int, Ints]:
        """For each variable that a factor touches, its state in each branch: (B,)."""
        group, _ = self.locate(factor)
        return {
            variable: conjunction.states[units, column]
            for edge, units in zip(self.factor_edges(factor), group.branches.T, strict=True)
            for conjunction in [self.coded(self.edge_node[edge])]
            for column, variable in enumerate(conjunction.variables)
        }
