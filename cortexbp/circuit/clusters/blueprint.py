"""The factors and nodes of a cluster circuit and their sizes, before any branch or weight is made."""

import math
from collections import defaultdict
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from cortexbp._util.arrays import Floats, Ints
from cortexbp.circuit.clusters.feasible import Axes, States
from cortexbp.circuit.clusters.forest import Forest
from cortexbp.circuit.clusters.pooling import POOLING_GAIN, Shape, pooled
from cortexbp.circuit.clusters.ragged import numbered, segments
from cortexbp.circuit.clusters.supports import Supports
from cortexbp.circuit.wiring import Size
from cortexbp.errors import TooLarge
from cortexbp.exact.elimination import followed

# Weights that span more than e to this power may not fit a float, and are kept as logarithms in a node's bias.
MOST_LOG_RANGE = 600.0


class Contradiction(Exception):
    """The model's zeros leave no joint state."""


class Blueprint:
    """Raises `Contradiction` if a cluster has no feasible state, and `TooLarge` if all have over `most_branches`.

    shapes, shape_of          the distinct ways to build a cluster, and each cluster's
    port_nodes, port_offsets  the nodes that each cluster leads to
    shared                    the conjunctions among those nodes, in order: a cluster, its axes, and their states
    log_nodes                 the node whose bias holds each cluster's weights if floats can't, or else -1
    """

    def __init__(self, supports: Supports, forest: Forest, most_branches: float = math.inf) -> None:
        self.model, self.tables, self.forest, self.algebra = supports.model, supports.tables, forest, supports.algebra
        self._up = segments(forest.axes[forest.sent], forest.sent_offsets)
        self._down = segments(forest.axes[forest.above], forest.sent_offsets)
        self._states, self._links = self._feasible(supports)
        counts = _counts(self._states)
        if (branches := counts[np.diff(forest.offsets) > 1].sum()) > most_branches:
            raise TooLarge(f"the clusters have {branches:.3g} states")
        wide = np.flatnonzero(np.bincount(forest.homes, supports.log_ranges, len(forest)) > MOST_LOG_RANGE)
        axes, ports = self._connect(self._attachments(counts, _counts(self._links)), wide)
        kinds, self.shape_of = numbered(zip(self._states, segments(ports, self.port_offsets), strict=True))
        self.shapes = [self._shape(states, tuple([axes[port] for port in own])) for states, own in kinds]

    @cached_property
    def table_axes(self) -> list[Axes]:
        """Of each table's variables, in its cluster."""
        forest, tables = self.forest, self.tables
        return segments(forest.axes[forest.places(forest.homes.repeat(tables.arities), tables.scopes)], tables.offsets)

    def _unconstrained(self, variables: Ints, offsets: Ints) -> list[States]:
        shapes, shape_of = numbered(segments(self.model.variables.cardinalities[variables], offsets))
        return list(map([self.algebra.joined(shape, ()) for shape in shapes].__getitem__, shape_of.tolist()))

    def _constraints(self, supports: Supports) -> defaultdict[int, list[tuple[States, Axes]]]:
        forest, homes, constraints = self.forest, self.forest.homes.tolist(), defaultdict(list)
        for table, states in supports.zeros.items():
            constraints[homes[table]].append((states, self.table_axes[table]))
        narrowed = np.isin(forest.members, list(supports.domains))
        for cluster, axis, variable in np.array([forest.owners, forest.axes, forest.members])[:, narrowed].T.tolist():
            constraints[cluster].append((supports.domains[variable], (axis,)))
        return constraints

    def _feasible(self, supports: Supports) -> tuple[list[States], list[States]]:
        """The states of each cluster and of its separator, by semi-joins up each tree and then down it."""
        forest, algebra, constraints = self.forest, self.algebra, self._constraints(supports)
        found = self._unconstrained(forest.members, forest.offsets)
        links = self._unconstrained(forest.members[forest.sent], forest.sent_offsets)
        parents = forest.parents.tolist() if constraints else []
        for cluster, parent in enumerate(parents):
            if cluster in constraints:
                found[cluster] = algebra.joined(found[cluster].shape, constraints.pop(cluster))
                if not found[cluster].count:
                    raise Contradiction
                if parent >= 0:
                    links[cluster] = algebra.projected(found[cluster], self._up[cluster])
                    if links[cluster].bound:
                        constraints[parent].append((links[cluster], self._down[cluster]))
        for cluster in reversed(range(len(parents))):
            if parents[cluster] >= 0 and (above := found[parents[cluster]]).bound:
                link = algebra.projected(above, self._down[cluster])
                if link.count < links[cluster].count:
                    shape, links[cluster] = found[cluster].shape, link
                    both = (found[cluster], tuple(range(len(shape)))), (link, self._up[cluster])
                    found[cluster] = algebra.joined(shape, both)
        return found, links

    def _attachments(self, counts: Floats, link_counts: Floats) -> Ints:
        """The places at which clusters lead to a variable's own node.

        Separators of several variables join a variable's clusters into parts. Each part gets one port, where it
        adds the fewest weights: on a cluster's own factor, or on one that pools it with a separator.
        """
        forest = self.forest
        joint = (np.diff(forest.sent_offsets) > 1)[forest.owners[forest.sent]]
        below, above = np.flatnonzero(forest.sent)[joint], forest.above[joint]
        costs, link, upward = counts[forest.owners], link_counts[forest.owners[below]], np.arange(len(forest.members))
        for ends in (below, above):
            pays = POOLING_GAIN * link <= counts[forest.owners[ends]]
            np.minimum.at(costs, ends[pays], 2 * link[pays])
        upward[below] = above
        parts = followed(upward)
        order = np.lexsort((costs, parts))
        return np.asarray(order[np.diff(parts[order], prepend=-1) > 0])

    def _connect(self, attached: Ints, wide: Ints) -> tuple[list[Axes], Ints]:
        """Give the clusters their nodes. Returns the distinct axes of ports, and which of them each port has."""
        forest, linked = self.forest, np.flatnonzero(np.diff(self.forest.sent_offsets) > 1)
        children, wholes = linked.tolist(), [self._states[cluster] for cluster in wide.tolist()]
        # Ports are wanted at both ends of each link, over all of each wide cluster, and at each attachment.
        clusters = np.concatenate([linked, forest.parents[linked], wide, forest.owners[attached]])
        wanted = [*map(self._up.__getitem__, children), *map(self._down.__getitem__, children)]
        wanted += [*(tuple(range(len(whole.shape))) for whole in wholes), *zip(forest.axes[attached].tolist())]
        states = 2 * list(map(self._links.__getitem__, children)) + wholes
        axes, kinds = numbered(wanted, first=sorted(set(wanted)))
        keys, ports = np.unique(clusters * len(axes) + kinds, return_inverse=True)
        # A cluster's equal ports are one, and so are the nodes at the two ends of a link.
        lower, upper, whole, single = np.split(ports, [len(linked), 2 * len(linked), len(states)])
        upward, nodes = np.arange(len(keys)), np.empty_like(keys)
        upward[lower] = upper
        tops = followed(upward)
        conjunctions, firsts = np.unique(tops[ports[: len(states)]], return_index=True)
        nodes[conjunctions] = len(self.model.variables) + np.arange(len(conjunctions))
        nodes[single] = forest.members[attached]
        self.port_nodes, self.port_offsets = nodes[tops], keys.searchsorted(np.arange(len(forest) + 1) * len(axes))
        self.shared = clusters[firsts], [wanted[i] for i in firsts.tolist()], [states[i] for i in firsts.tolist()]
        self.log_nodes = np.full(len(forest), -1)
        self.log_nodes[wide] = self.port_nodes[whole]
        return axes, keys % len(axes)

    def _shape(self, states: States, ports: tuple[Axes, ...]) -> Shape:
        make = partial(pooled, self.algebra, states, ports)
        return self.algebra.remembered(("shape", states, ports), make, states) if len(states.shape) > 1 else Shape()

    @cached_property
    def size(self) -> Size:
        populations = len(self.model.variables) + len(self.shared[2])
        units, weights = self.model.variables.units + sum(map(attrgetter("count"), self.shared[2])), 0
        for shape, uses in zip(self.shapes, np.bincount(self.shape_of).tolist(), strict=True):
            populations += uses * (2 * len(shape.slots) + len(shape.inner))
            for piece in shape.pieces:
                units += uses * 2 * sum(piece.units)
                weights += uses * piece.states.count * len(piece.units)
            for _, states in shape.inner:
                units += uses * states.count
        return Size(populations, units, weights)


def _counts(states: list[States]) -> Floats:
    return np.fromiter(map(attrgetter("count"), states), float, len(states))
