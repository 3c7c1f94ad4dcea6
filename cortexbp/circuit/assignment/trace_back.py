"""The trace back of max-product, compiled: outward from a root, each factor takes its best branch.

    score of branch b = ln weight[b] + sum over the undecided ports p of ln cavity_p(unit[b, p])

A factor only considers branches that agree with the nodes decided so far, so ties cannot be broken against each other.
"""

import math
from typing import NamedTuple

from cortexbp._util.arrays import Bools, Floats, Ints
from cortexbp._util.compiling import bare_kernel
from cortexbp.exact.compiled import called, inlined

_SILENT = -1e9  # stands for the logarithm of a rate of zero, which is the least preferred but is not forbidden
_TIE_BREAK = 1e-9  # Beliefs already include the weights, which then only break ties.


class FlatWiring(NamedTuple):
    """A `Wiring` for kernels, with its groups end to end, and the order of a breadth-first walk."""

    node_offsets: Ints
    first_node_edge: Ints  # with `node_edges`, the wiring's `incidence`
    node_edges: Ints
    first_edge: Ints
    edge_node: Ints
    edge_factor: Ints
    edge_offsets: Ints
    group_of: Ints  # (factors,)
    first_branch: Ints  # (groups + 1,) into `branches`
    branches: Ints  # each group's (B, arity)
    first_weight: Ints  # (factors,) into `log_weights`
    log_weights: Floats
    node_order: Ints
    factor_order: Ints
    entry_edge: Ints  # (nodes,) its edge to the first of its factors in the walk; -1 if it has none


class Choices(NamedTuple):
    """The states that are still open in the current trial."""

    excluded: Bools  # (node units,)
    counts: Ints  # (nodes,) the units that are not excluded
    scores: Floats  # scratch, for the units of one factor's ports


@bare_kernel
def breadth_first(wiring: FlatWiring, node_seen: Bools, factor_seen: Bools) -> None:
    """Fill the wiring's orders and entry edges, starting from the first node of each component."""
    nodes, factors, root = 0, 0, 0
    for step in range(len(node_seen)):
        if step == nodes:
            while node_seen[root]:
                root += 1
            wiring.node_order[nodes], node_seen[root] = root, True
            nodes += 1
        node = wiring.node_order[step]
        for place in range(wiring.first_node_edge[node], wiring.first_node_edge[node + 1]):
            factor = wiring.edge_factor[wiring.node_edges[place]]
            if factor_seen[factor]:
                continue
            wiring.factor_order[factors], factor_seen[factor] = factor, True
            factors += 1
            for edge in range(wiring.first_edge[factor], wiring.first_edge[factor + 1]):
                other = wiring.edge_node[edge]
                if wiring.entry_edge[other] < 0:
                    wiring.entry_edge[other] = edge
                if not node_seen[other]:
                    wiring.node_order[nodes], node_seen[other] = other, True
                    nodes += 1


@inlined
def branches_of(wiring: FlatWiring, factor: int) -> tuple[int, int, int, int]:
    """A factor's first edge, its arity, where its branches start, and how many it has."""
    first, group = wiring.first_edge[factor], wiring.group_of[factor]
    arity, start = wiring.first_edge[factor + 1] - first, wiring.first_branch[group]
    return first, arity, start, (wiring.first_branch[group + 1] - start) // arity


@inlined
def _finite_or(value: float, otherwise: float) -> float:
    return value if abs(value) < 1e300 else otherwise  # so that sums of them are finite too


@called
def start_trial(wiring: FlatWiring, choices: Choices, excluded: Bools) -> bool:
    """Open all the units but `excluded`. False if that leaves some node with none."""
    for node in range(len(choices.counts)):
        choices.counts[node] = 0
        for unit in range(wiring.node_offsets[node], wiring.node_offsets[node + 1]):
            choices.excluded[unit] = excluded[unit]
            choices.counts[node] += not excluded[unit]
        if not choices.counts[node]:
            return False
    return True


@called
def best_branch(wiring: FlatWiring, choices: Choices, beliefs: Floats, cavities: Floats, factor: int) -> int:
    """Where in `wiring.branches` the factor's best open branch starts; -1 if none is open."""
    first, arity, start, count = branches_of(wiring, factor)
    origin = wiring.edge_offsets[first]
    for edge in range(first, first + arity):
        node, row = wiring.edge_node[edge], wiring.edge_offsets[edge]
        for state in range(wiring.edge_offsets[edge + 1] - row):
            unit, score = wiring.node_offsets[node] + state, 0.0
            if choices.excluded[unit]:
                score = -math.inf
            elif choices.counts[node] > 1:
                score = _finite_or(beliefs[unit], _SILENT)
                score = _finite_or(cavities[row + state], _SILENT + score) if len(cavities) else score
            choices.scores[row - origin + state] = score
    best, best_score, scale = -1, -math.inf, 1.0 if len(cavities) else _TIE_BREAK
    for branch in range(count):
        at, score = start + branch * arity, 0.0
        for port in range(arity):
            score += choices.scores[wiring.edge_offsets[first + port] - origin + wiring.branches[at + port]]
            if score == -math.inf:
                break
        score += scale * wiring.log_weights[wiring.first_weight[factor] + branch]
        if score > best_score:
            best, best_score = at, score
    return best


@called
def read_states(wiring: FlatWiring, choices: Choices, beliefs: Floats, states: Ints) -> None:
    """Give each node its open state, or if it has no factor the one that it believes most. Each must have one."""
    for node in range(len(states)):
        best_score = -math.inf
        for unit in range(wiring.node_offsets[node], wiring.node_offsets[node + 1]):
            score = _finite_or(beliefs[unit], _SILENT)
            if not choices.excluded[unit] and score > best_score:
                states[node], best_score = unit - wiring.node_offsets[node], score


@bare_kernel
def trace_trials(
    wiring: FlatWiring,
    choices: Choices,
    excluded: Bools,
    beliefs: Floats,
    cavities: Floats,
    states: Ints,
    signals: Ints,
) -> None:
    """Fill the rows of `states` (trials, nodes), except those of trials that meet a dead end."""
    for trial in range(len(states)):
        if not start_trial(wiring, choices, excluded[trial]):
            continue
        for factor in wiring.factor_order:
            if signals[0]:
                return
            at, first = best_branch(wiring, choices, beliefs[trial], cavities[trial], factor), wiring.first_edge[factor]
            if at < 0:
                break
            for port in range(wiring.first_edge[factor + 1] - first):
                node = wiring.edge_node[first + port]
                if choices.counts[node] > 1:
                    choices.counts[node], origin = 1, wiring.node_offsets[node]
                    for unit in range(origin, wiring.node_offsets[node + 1]):
                        choices.excluded[unit] = unit != origin + wiring.branches[at + port]
        else:
            read_states(wiring, choices, beliefs[trial], states[trial])
