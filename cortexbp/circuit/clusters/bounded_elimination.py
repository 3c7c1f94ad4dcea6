"""Variable elimination that cuts weak couplings, where keeping them would cost too many states.

Eliminating a variable joins the terms that hold it into a cluster, which sends on a new term. A *cut* first takes
one variable out of one term. The two sides then meet only at that variable's own node, which leaves a loop.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Floats, Ints, offsets_of, ranges
from cortexbp._util.compiling import bare_kernel
from cortexbp.circuit.clusters.cluster_graph import Forest
from cortexbp.circuit.clusters.couplings import Couplings
from cortexbp.circuit.clusters.cuts import HUB_TERMS, choose_cuts, gather
from cortexbp.circuit.clusters.elimination_state import NONE, EliminationState, enter, initial_state, leave
from cortexbp.exact.compiled import called, inlined

_OUT_OF_ROOM = -1.0
_HUB_COST = 1e200  # for each term; more than any other variable costs
_USUAL_WIDTH = 8


class Strategy(NamedTuple):
    zero_share: float  # The zeros of joined tables overlap, so only this share of what they rule out is counted on.
    order: Ints | None = None  # by default, always the variable that is cheapest now


def eliminate_with_cuts(couplings: Couplings, price: float, strategy: Strategy) -> tuple[float, Forest]:
    """The *loss*, the summed strength of the loops left, and the clusters. It gives up `price` to save a state."""
    count, width = len(couplings.bits), _USUAL_WIDTH
    order = np.array(() if strategy.order is None else strategy.order, dtype=np.int64)
    while True:
        state = initial_state(couplings, price, strategy.zero_share, width)
        costs, winners = np.full(count, math.inf), np.tile(np.arange(count), 2)
        loss = _eliminate_all(state, order, costs, winners, np.empty_like(state.others))
        if loss != _OUT_OF_ROOM:
            return loss, _forest(state, len(couplings.tables))
        width *= 2


def _forest(state: EliminationState, tables: int) -> Forest:
    terms, slots = state.terms[: state.totals["terms"][0]], state.slots
    into, widest_of = np.arange(len(terms)), np.arange(len(terms))
    _merge(terms, into, widest_of)
    kept, numbers = np.unique(into, return_inverse=True)
    parents, widest = np.append(numbers, -1)[terms["parent"][kept]], terms[widest_of[kept]]
    members = slots["variable"][ranges(widest["start"], widest["width"])]
    widths = terms["width"][kept] * (parents >= 0)
    sent = slots[ranges(terms["start"][kept], widths)]
    separators = np.arange(len(kept)).repeat(widths)[~sent["cut"]], sent["variable"][~sent["cut"]]
    return Forest(members, offsets_of(widest["width"]), parents, separators, numbers[:tables])


@bare_kernel
def _eliminate_all(state: EliminationState, order: Ints, costs: Floats, winners: Ints, near: Ints) -> float:
    """Returns the loss. Without an `order`, `winners` (2 variables,) is a tournament for the least of `costs`."""
    count, total = len(costs), 0.0
    for term in range(state.totals[0].terms):
        enter(state, state.terms[term])
    for variable in range(0 if len(order) else count):
        near[variable] = variable
    stale = 0 if len(order) else count
    for step in range(count):
        for place in range(stale):
            degree = state.variables[near[place]].degree
            costs[near[place]] = _HUB_COST * degree if degree > HUB_TERMS else choose_cuts(state, near[place])[0]
            _update_tournament(costs, winners, near[place])
        variable = order[step] if len(order) else winners[1]
        _, loss, made = choose_cuts(state, variable)
        total += loss
        if not len(order):
            costs[variable], stale = math.inf, state.totals[0].others
            _update_tournament(costs, winners, variable)
            for place in range(stale):
                near[place] = state.others[place]
        for place in range(made):
            slot = state.slots[state.cuts[place]]
            # A term that leaves the bucket keeps the rest.
            if slot.variable == variable or state.terms[slot.term].released >= made:
                leave(state, state.terms[slot.term])
                _cut(state, state.cuts[place])
        if state.variables[variable].degree and not _join(state, variable):
            return _OUT_OF_ROOM
    return total


@called
def _update_tournament(costs: Floats, winners: Ints, variable: int) -> None:
    match = (len(costs) + variable) >> 1
    while match:
        a, b = winners[2 * match], winners[2 * match + 1]
        winners[match] = a if costs[a] < costs[b] or (costs[a] == costs[b] and a < b) else b
        match >>= 1


@called
def _cut(state: EliminationState, at: int) -> None:
    """Take a slot out of a term that is not listed, and list what remains."""
    slot = state.slots[at]
    term, bits = state.terms[slot.term], state.variables[slot.variable].bits
    slot.cut, term.whole, term.ruled_out = True, 0.0, term.ruled_out - bits if term.ruled_out > bits else 0.0
    term.uncut -= 1
    enter(state, term)


@inlined
def _strengthen(strengths: Floats, at: int, more: float) -> None:
    """Paths side by side add in their squares, as independent errors do, and never pass 1."""
    square = strengths[at] * strengths[at]
    strengths[at] = math.sqrt(square + more * more * (1 - square))


@called
def _join(state: EliminationState, variable: int) -> bool:
    """Make a cluster of the variable's terms, with the variable last, and send on the rest. False if out of room."""
    gather(state, variable)
    totals, strengths = state.totals[0], state.strengths
    joined, last, width = state.terms[totals.terms], totals.others, totals.others + 1
    if totals.slots + width > len(state.slots) or totals.strengths + width * width > len(strengths):
        return False
    joined.start, joined.width, joined.uncut, joined.matrix = totals.slots, width, width, totals.strengths
    for place in range(width):
        slot = state.slots[joined.start + place]
        slot.variable, slot.term = variable if place == last else state.others[place], totals.terms
        state.variables[slot.variable].place = place
    while state.variables[variable].first != NONE:
        term = state.terms[state.slots[state.variables[variable].first].term]
        leave(state, term)
        term.parent = totals.terms
        joined.ruled_out += term.ruled_out
        for a in range(term.width):
            for b in range(term.width):
                one, two = state.slots[term.start + a], state.slots[term.start + b]
                if not (one.cut or two.cut):
                    pair = state.variables[one.variable].place * width + state.variables[two.variable].place
                    _strengthen(strengths, joined.matrix + pair, strengths[term.matrix + a * term.width + b])
    through = joined.matrix + last * width
    for a in range(last):
        for b in range(last):
            if a != b:
                _strengthen(strengths, joined.matrix + a * width + b, strengths[through + a] * strengths[through + b])
    totals.terms += 1
    totals.slots += width
    totals.strengths += width * width
    _cut(state, joined.start + last)
    return True


@bare_kernel
def _merge(terms: NDArray[Any], into: Ints, widest: Ints) -> None:
    """A cluster that lies within its parent or child goes `into` one with it, on the variables of the `widest`."""
    for cluster in range(len(terms)):
        parent = terms[cluster].parent
        if parent != NONE:
            below, above = terms[widest[cluster]].width, terms[widest[parent]].width
            if terms[cluster].uncut == below or terms[cluster].uncut == above:
                into[cluster], widest[parent] = parent, widest[cluster if below > above else parent]
    for cluster in range(len(terms) - 1, -1, -1):
        into[cluster] = into[into[cluster]]
