"""Variable elimination that cuts weak couplings, where keeping them would cost too many states.

Eliminating a variable joins the terms that hold it into a cluster, which sends on a new term. A *cut* first takes
one variable out of one term. The two sides then meet only at that variable's own node, which leaves a loop.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Floats, Ints, offsets_of, ranges
from cortexbp.circuit.clusters.cluster_graph import Forest
from cortexbp.circuit.clusters.couplings import Couplings
from cortexbp.circuit.clusters.cuts import HUB_TERMS, choose_cuts, gather
from cortexbp.circuit.clusters.elimination_state import (
    NONE,
    SLOT,
    TERM,
    TOTALS,
    VARIABLE,
    EliminationState,
    enter,
    leave,
)
from cortexbp.exact.compiled import called, entry, inlined

_OUT_OF_ROOM = -1.0
_HUB_COST = 1e200  # for each term; more than any other variable costs
_USUAL_WIDTH = 8


class Strategy(NamedTuple):
    zero_share: float  # The zeros of joined tables overlap, so only this share of what they rule out is counted on.
    order: Ints | None = None  # by default, always the variable that is cheapest now


class BoundedElimination:
    """One elimination, which gives up `price` of `loss`, the summed strength of the loops left, to save a state."""

    def __init__(self, couplings: Couplings, price: float, strategy: Strategy) -> None:
        self._couplings, count, width = couplings, len(couplings.bits), _USUAL_WIDTH
        order = np.array(() if strategy.order is None else strategy.order, dtype=np.int64)
        while True:
            self._state = state = _initial_state(couplings, price, strategy.zero_share, width)
            costs, winners = np.full(count, math.inf), np.tile(np.arange(count), 2)
            self.loss = _eliminate_all(state, order, costs, winners, np.empty_like(state.others))
            if self.loss != _OUT_OF_ROOM:
                break
            width *= 2
        self._terms = state.terms[: state.totals["terms"][0]]
        self._into, self._widest = np.arange(len(self._terms)), np.arange(len(self._terms))
        _merge(self._terms, self._into, self._widest)

    def forest(self) -> Forest:
        terms, slots = self._terms, self._state.slots
        kept, numbers = np.unique(self._into, return_inverse=True)
        parents, widest = np.append(numbers, -1)[terms["parent"][kept]], terms[self._widest[kept]]
        members = slots["variable"][ranges(widest["start"], widest["width"])]
        widths = terms["width"][kept] * (parents >= 0)
        sent = slots[ranges(terms["start"][kept], widths)]
        separators = np.arange(len(kept)).repeat(widths)[~sent["cut"]], sent["variable"][~sent["cut"]]
        return Forest(members, offsets_of(widest["width"]), parents, separators, numbers[: len(self._couplings.tables)])


def _initial_state(couplings: Couplings, price: float, zero_share: float, width: int) -> EliminationState:
    """The tables as terms, and room for each variable to make a cluster of `width` variables."""
    count, tables, arities = len(couplings.bits), len(couplings.tables), couplings.tables.arities
    variables, terms, totals = np.zeros(count, VARIABLE), np.zeros(tables + count, TERM), np.zeros(1, TOTALS)
    variables["bits"], variables["importance"], variables["first"] = couplings.bits, couplings.importances, NONE
    given, slots = terms[:tables], np.zeros(len(couplings.tables.scopes) + width * count, SLOT)
    given["start"], given["matrix"] = couplings.tables.offsets[:-1], offsets_of(arities**2)[:-1]
    given["width"] = given["uncut"] = arities
    given["ruled_out"], given["whole"], terms["parent"] = zero_share * couplings.ruled_out, couplings.feasible, NONE
    filled = slots[: len(couplings.tables.scopes)]
    filled["variable"], filled["term"] = couplings.tables.scopes, np.arange(tables).repeat(arities)
    totals["price"], totals["terms"], totals["slots"], totals["strengths"] = (
        price,
        tables,
        len(filled),
        len(couplings.strengths),
    )
    strengths = np.zeros(len(couplings.strengths) + width * width * count)
    strengths[: len(couplings.strengths)] = couplings.strengths
    return EliminationState(
        variables, terms, slots, strengths, np.empty(count, np.int64), np.empty(len(slots), np.int64), totals
    )


@entry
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
    totals.terms, totals.slots, totals.strengths = (
        totals.terms + 1,
        totals.slots + width,
        totals.strengths + width * width,
    )
    _cut(state, joined.start + last)
    return True


@entry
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
