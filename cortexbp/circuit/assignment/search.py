"""A search for a joint state that no zero forbids, compiled: backtracking that learns from its conflicts.

A *fact* is "unit u is excluded", numbered 2u, or "unit u is its node's state", 2u + 1, so f ^ 1 is the negation of f.

1. Decide: the next undecided node takes its state from the best open branch of one factor, as in the trace back.
   Each decision opens a *level*.
2. Propagate: a unit is excluded once some factor has no open branch with it (arc consistency). Open branches are
   counted for each port and unit, so a search without conflicts is linear in the circuit.
3. On a *conflict*, a fact and its negation, follow the facts' reasons back until one of the current level is left.
   With the earlier ones met on the way it forms a *nogood*, a set of facts that can't all hold. Undo levels,
   assert that fact's negation, and decide the nodes that took part before any others.

This is conflict-driven clause learning, as in SAT solvers, with two watched facts for each nogood.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Bools, Floats, Ints
from cortexbp._util.compiling import bare_kernel
from cortexbp.circuit.assignment.trace_back import (
    Choices,
    FlatWiring,
    best_branch,
    branches_of,
    read_states,
    start_trial,
)
from cortexbp.exact.compiled import called, inlined

_NONE = -1
_NEVER = 2**31 - 1  # the time of a fact that does not hold
# Why a fact holds. Its `source` is then nothing, nothing, the fact that chose a state, an edge, or a nogood.
_GIVEN, _ONLY_STATE_LEFT, _OTHER_STATE_CHOSEN, _NO_OPEN_BRANCH, _NOGOOD = range(5)
# A nogood is stored as its length, the next nogood in the list of each of its two watched facts, then its facts.
_LINKS, _FACTS = 1, 3
_NOGOOD_ROOM = 2**20
_LONGEST_JUMP = 100  # levels. A longer one would redo unrelated parts of a large circuit, so one level is undone.
_FIRST_RESTART = 100  # conflicts
_FACT = np.dtype([(name, "i4") for name in ("time", "level", "reason", "source", "first_watcher", "marked")])
# `time` is the trail's length, and `propagated` how much of it has had its effects. `stored` is the length
# of `nogoods`. The one being learnt has `length` facts of earlier levels, and `unresolved` of this one.
_COUNTERS = ("time", "propagated", "level", "conflict", "conflicts", "stored", "length", "unresolved", "steps")


class Constraints(NamedTuple):
    """The branches that hold unit x at a port are `branches[offsets[i]:offsets[i + 1]]`.

    Here i counts the units of a group's ports end to end, from `first_unit[group]`.
    """

    forbids: Bools  # (factors,) whether it gives some joint state no weight
    first_unit: Ints
    offsets: Ints
    branches: Ints


class SearchState(NamedTuple):
    facts: NDArray[Any]  # The last two are a fact that always holds, which pads a nogood of one, and its negation.
    trail: Ints  # the facts that hold, in order of time
    unit_node: Ints
    open_branches: Ints  # (message units,)
    activities: Floats  # (nodes + 1,) highest for nodes in recent conflicts. The last, -inf, stands for no node.
    queue: Ints  # (2 nodes,) a tournament: entry i is the more active of entries 2i and 2i + 1, so entry 1 is next
    nogoods: Ints
    counters: NDArray[Any]  # (1,)


def new_state(wiring: FlatWiring) -> SearchState:
    nodes, units = len(wiring.node_order), int(wiring.node_offsets[-1])
    return SearchState(
        facts=np.zeros(2 * units + 2, _FACT),
        trail=np.empty(units + 1, np.int32),
        unit_node=np.append(np.arange(nodes).repeat(np.diff(wiring.node_offsets)), nodes),
        open_branches=np.empty(wiring.edge_offsets[-1], np.int32),
        activities=np.full(nodes + 1, -np.inf),
        queue=np.empty(2 * nodes, np.int32),
        nogoods=np.empty(_NOGOOD_ROOM + units + _FACTS + 2, np.int32),
        counters=np.zeros(1, [(name, "i8") for name in _COUNTERS]),
    )


@called
def _assert(state: SearchState, fact: int, reason: int, source: int) -> None:
    """Make a fact hold. If its negation does, note the conflict, after which nothing more is asserted."""
    now, record = state.counters[0], state.facts[fact]
    if record.time == _NEVER and now.conflict == _NONE:
        record.reason, record.source = reason, source
        if state.facts[fact ^ 1].time != _NEVER:
            now.conflict = fact
        else:
            record.time, record.level, state.trail[now.time] = now.time, now.level, fact
            now.time += 1


@inlined
def _unit(wiring: FlatWiring, first_edge: int, branch_start: int, port: int) -> int:
    unit: int = wiring.node_offsets[wiring.edge_node[first_edge + port]] + wiring.branches[branch_start + port]
    return unit


@inlined
def _branches_with(wiring: FlatWiring, constraints: Constraints, edge: int, unit: int) -> tuple[int, int]:
    """The range of `constraints.branches` that has a unit at an edge."""
    factor = wiring.edge_factor[edge]
    row = wiring.edge_offsets[edge] - wiring.edge_offsets[wiring.first_edge[factor]]
    row += constraints.first_unit[wiring.group_of[factor]] + unit - wiring.node_offsets[wiring.edge_node[edge]]
    return constraints.offsets[row], constraints.offsets[row + 1]


@inlined
def _count_branch(
    wiring: FlatWiring, state: SearchState, choices: Choices, factor: int, branch: int, change: int
) -> None:
    """If the branch is open, add `change` to the count of each of its units, and exclude those that reach 0."""
    first = wiring.first_edge[factor]
    arity = wiring.first_edge[factor + 1] - first
    at = wiring.first_branch[wiring.group_of[factor]] + branch * arity
    state.counters[0].steps += arity
    for port in range(arity):
        if choices.excluded[_unit(wiring, first, at, port)]:
            return
    if wiring.log_weights[wiring.first_weight[factor] + branch] > -math.inf:
        for port in range(arity):
            row = wiring.edge_offsets[first + port] + wiring.branches[at + port]
            state.open_branches[row] += change
            if not state.open_branches[row] and state.facts[2 * _unit(wiring, first, at, port)].time == _NEVER:
                _assert(state, 2 * _unit(wiring, first, at, port), _NO_OPEN_BRANCH, first + port)


@called
def _set_excluded(
    wiring: FlatWiring, constraints: Constraints, state: SearchState, choices: Choices, unit: int, excluded: bool
) -> None:
    """Close the branches that hold a unit, or open them again."""
    node, change = state.unit_node[unit], -1 if excluded else 1
    choices.excluded[unit] = False
    for place in range(wiring.first_node_edge[node], wiring.first_node_edge[node + 1]):
        edge = wiring.node_edges[place]
        state.counters[0].steps += 1
        if constraints.forbids[wiring.edge_factor[edge]]:
            start, stop = _branches_with(wiring, constraints, edge, unit)
            for listed in range(start, stop):
                _count_branch(wiring, state, choices, wiring.edge_factor[edge], constraints.branches[listed], change)
    choices.excluded[unit] = excluded
    choices.counts[node] += change


@inlined
def _watch(state: SearchState, nogood: int, side: int) -> None:
    record = state.facts[state.nogoods[nogood + _FACTS + side]]
    state.nogoods[nogood + _LINKS + side], record.first_watcher = record.first_watcher, nogood


@inlined
def _check_nogoods(state: SearchState, fact: int) -> None:
    """Each nogood that watches a new fact moves on to one that does not hold, or else denies its other watched fact."""
    nogoods, facts, following = state.nogoods, state.facts, state.facts[fact].first_watcher
    facts[fact].first_watcher = _NONE
    while following != _NONE:
        nogood, first = following, following + _FACTS
        side = int(nogoods[first + 1] == fact)
        following, denial = nogoods[nogood + _LINKS + side], nogoods[first + 1 - side] ^ 1
        state.counters[0].steps += 4
        if facts[denial].time == _NEVER:
            for at in range(first + 2, first + nogoods[nogood]):
                state.counters[0].steps += 1
                if facts[nogoods[at]].time == _NEVER:
                    nogoods[first + side], nogoods[at] = nogoods[at], fact
                    break
            else:
                _assert(state, denial, _NOGOOD, nogood)
        _watch(state, nogood, side)


@called
def _choose_if_last(wiring: FlatWiring, state: SearchState, choices: Choices, node: int) -> None:
    if choices.counts[node] == 1:
        for unit in range(wiring.node_offsets[node], wiring.node_offsets[node + 1]):
            if not choices.excluded[unit]:
                _assert(state, 2 * unit + 1, _ONLY_STATE_LEFT, _NONE)


@inlined
def _propagate(wiring: FlatWiring, constraints: Constraints, state: SearchState, choices: Choices) -> None:
    """Draw the consequences of the next fact on the trail."""
    now = state.counters[0]
    fact = state.trail[now.propagated]
    node = state.unit_node[fact >> 1]
    now.propagated += 1
    if fact & 1:
        for unit in range(wiring.node_offsets[node], wiring.node_offsets[node + 1]):
            if unit != fact >> 1:
                _assert(state, 2 * unit, _OTHER_STATE_CHOSEN, fact)
        now.steps += wiring.node_offsets[node + 1] - wiring.node_offsets[node]
    else:
        _set_excluded(wiring, constraints, state, choices, fact >> 1, True)
        _choose_if_last(wiring, state, choices, node)
    _check_nogoods(state, fact)


@called
def _set_queued(state: SearchState, node: int, entrant: int) -> None:
    """Put the node itself, or no node, in a node's place in the queue, and replay the matches above it."""
    match = len(state.queue) // 2 + node
    state.queue[match] = entrant
    while match > 1:
        match >>= 1
        left, right = state.queue[2 * match], state.queue[2 * match + 1]
        state.queue[match] = left if state.activities[left] >= state.activities[right] else right
        state.counters[0].steps += 1


@called
def _undo(wiring: FlatWiring, constraints: Constraints, state: SearchState, choices: Choices, level: int) -> None:
    """Take back every fact above a level."""
    now = state.counters[0]
    while now.time and state.facts[state.trail[now.time - 1]].level > level:
        now.time -= 1
        fact = state.trail[now.time]
        state.facts[fact].time, node = _NEVER, state.unit_node[fact >> 1]
        if now.time < now.propagated and not fact & 1:
            _set_excluded(wiring, constraints, state, choices, fact >> 1, False)
        if state.queue[len(choices.counts) + node] != node:
            _set_queued(state, node, node)
    now.level, now.propagated, now.conflict = level, min(now.propagated, now.time), _NONE


@called
def _mark(state: SearchState, fact: int) -> None:
    """Add a fact to the nogood that is being learnt. Those of level 0 always hold, and are left out."""
    now, record = state.counters[0], state.facts[fact]
    now.steps += 1
    if record.level and not record.marked:
        record.marked, node = True, state.unit_node[fact >> 1]
        state.activities[node] = (state.activities[node] + now.conflicts) / 2
        if state.queue[len(state.queue) // 2 + node] == node:
            _set_queued(state, node, node)
        if record.level == now.level:
            now.unresolved += 1
        else:
            now.length += 1
            state.nogoods[now.stored + _FACTS + now.length] = fact


@called
def _mark_causes(wiring: FlatWiring, constraints: Constraints, state: SearchState, fact: int) -> None:
    """Mark earlier facts that together imply this one."""
    facts, record, node = state.facts, state.facts[fact], state.unit_node[fact >> 1]
    if record.reason == _OTHER_STATE_CHOSEN:
        _mark(state, record.source)
    elif record.reason == _ONLY_STATE_LEFT:
        for unit in range(wiring.node_offsets[node], wiring.node_offsets[node + 1]):
            if unit != fact >> 1:
                _mark(state, 2 * unit)
    elif record.reason == _NOGOOD:
        for at in range(record.source + _FACTS, record.source + _FACTS + state.nogoods[record.source]):
            if state.nogoods[at] != fact ^ 1:
                _mark(state, state.nogoods[at])
    else:
        factor = wiring.edge_factor[record.source]
        first, arity, origin, _ = branches_of(wiring, factor)
        start, stop = _branches_with(wiring, constraints, record.source, fact >> 1)
        for listed in range(start, stop):
            branch, earliest = constraints.branches[listed], fact
            if wiring.log_weights[wiring.first_weight[factor] + branch] > -math.inf:
                for port in range(arity):
                    other = 2 * _unit(wiring, first, origin + branch * arity, port)
                    earliest = other if facts[other].time < facts[earliest].time else earliest
                _mark(state, earliest)


@called
def _learn(wiring: FlatWiring, constraints: Constraints, state: SearchState, choices: Choices) -> None:
    """Store the nogood of the conflict, undo levels, and assert what the nogood then implies."""
    now, facts, nogoods = state.counters[0], state.facts, state.nogoods
    nogood, first, fact, time = now.stored, now.stored + _FACTS, now.conflict, now.time
    now.length, now.unresolved, now.conflicts = 0, 0, now.conflicts + 1
    _mark(state, fact ^ 1)
    while True:
        _mark_causes(wiring, constraints, state, fact)
        time -= 1
        while not facts[state.trail[time]].marked:
            time -= 1
        fact = state.trail[time]
        facts[fact].marked = False
        now.unresolved -= 1
        if not now.unresolved:
            break
    if not now.length:
        now.length, nogoods[first + 1] = 1, len(facts) - 2
    nogoods[nogood], nogoods[first] = now.length + 1, fact
    now.stored = first + now.length + 1
    for at in range(first + 1, now.stored):  # The second watched fact is the one that will be undone first.
        facts[nogoods[at]].marked = False
        if facts[nogoods[at]].level > facts[nogoods[first + 1]].level:
            nogoods[first + 1], nogoods[at] = nogoods[at], nogoods[first + 1]
    for side in range(2):
        _watch(state, nogood, side)
    level = facts[nogoods[first + 1]].level
    _undo(wiring, constraints, state, choices, level if now.level - level <= _LONGEST_JUMP else now.level - 1)
    _assert(state, fact ^ 1, _NOGOOD, nogood)


@called
def _forget_nogoods(state: SearchState) -> None:
    state.counters[0].stored = 0
    for fact in range(len(state.facts)):
        state.facts[fact].first_watcher = _NONE


@called
def _start(wiring: FlatWiring, constraints: Constraints, state: SearchState, choices: Choices) -> None:
    """Set up level 0 from the trial's `choices`, and queue the nodes in breadth-first order."""
    now, nodes = state.counters[0], len(choices.counts)
    now.time = now.propagated = now.level = now.conflicts = now.steps = 0
    now.conflict = _NONE
    _forget_nogoods(state)
    for fact in range(len(state.facts)):
        holds = not fact & 1 and (fact >> 1 == len(choices.excluded) or choices.excluded[fact >> 1])
        state.facts[fact].time, state.facts[fact].level = -1 if holds else _NEVER, 0
    for rank in range(nodes):
        state.activities[wiring.node_order[rank]] = -rank / nodes
        state.queue[rank] = state.queue[nodes + rank] = nodes
    for node in range(nodes):
        _set_queued(state, node, node)
        _choose_if_last(wiring, state, choices, node)
    for row in range(len(state.open_branches)):
        state.open_branches[row] = 0
    for factor in range(len(constraints.forbids)):
        if constraints.forbids[factor]:
            first, arity, _, count = branches_of(wiring, factor)
            for branch in range(count):
                _count_branch(wiring, state, choices, factor, branch, 1)
            for edge in range(first, first + arity):
                shift = wiring.node_offsets[wiring.edge_node[edge]] - wiring.edge_offsets[edge]
                for row in range(wiring.edge_offsets[edge], wiring.edge_offsets[edge + 1]):
                    if not state.open_branches[row]:
                        _assert(state, 2 * (row + shift), _NO_OPEN_BRANCH, edge)


@bare_kernel
def search_trials(
    wiring: FlatWiring,
    constraints: Constraints,
    state: SearchState,
    choices: Choices,
    excluded: Bools,
    beliefs: Floats,
    cavities: Floats,
    most_steps: int,
    states: Ints,
    signals: Ints,
) -> None:
    """Fill each row of `states` (trials, nodes) that is still -1, unless it has no state or takes `most_steps`."""
    now, no_node = state.counters[0], len(choices.counts)
    for trial in range(len(states)):
        if states[trial, 0] >= 0 or signals[0] or not start_trial(wiring, choices, excluded[trial]):
            continue
        _start(wiring, constraints, state, choices)
        next_restart = _FIRST_RESTART
        while now.steps < most_steps and not signals[0]:
            node = state.queue[1]
            if now.conflict != _NONE:
                if not now.level:
                    break
                _learn(wiring, constraints, state, choices)
                full = now.stored + _FACTS + len(state.trail) >= len(state.nogoods)
                if full or now.conflicts == next_restart:
                    next_restart = now.conflicts + _FIRST_RESTART + now.conflicts // 10
                    _undo(wiring, constraints, state, choices, 0)
                    if full:
                        _forget_nogoods(state)
            elif now.propagated < now.time:
                _propagate(wiring, constraints, state, choices)
            elif node == no_node:
                read_states(wiring, choices, beliefs[trial], states[trial])
                break
            elif choices.counts[node] == 1 or wiring.entry_edge[node] < 0:
                _set_queued(state, node, no_node)
            else:
                factor = wiring.edge_factor[wiring.entry_edge[node]]
                first, arity, _, count = branches_of(wiring, factor)
                at = best_branch(wiring, choices, beliefs[trial], cavities[trial], factor)
                now.level, now.steps = now.level + 1, now.steps + count * arity
                _assert(state, 2 * _unit(wiring, first, at, wiring.entry_edge[node] - first) + 1, _GIVEN, _NONE)
