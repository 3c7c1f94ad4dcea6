"""Variable elimination that cuts weak ties, where keeping them would cost too many states.

Eliminating a variable joins the terms that hold it into a cluster, which sends on a new term. A *cut* first takes
one variable out of one term. The two sides then meet only at that variable's own node, which leaves a loop.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Floats, Ints, offsets_of, ranges
from cortexbp.circuit.clusters.bucket import HUB_TERMS, gather, plan
from cortexbp.circuit.clusters.couplings import Couplings
from cortexbp.circuit.clusters.forest import Forest
from cortexbp.circuit.clusters.terms import NONE, SLOT, TALLY, TERM, VARIABLE, Work, enter, leave
from cortexbp.exact.compiled import called, entry, inlined

_OUT_OF_ROOM = -1.0
_HUB_COST = 1e200  # for each term; more than any plan costs
_USUAL_WIDTH = 8


class Style(NamedTuple):
    trust: float  # The zeros of joined tables overlap, so only this share of what they rule out is counted on.
    order: Ints | None = None  # by default, always the variable that is cheapest now


class Thinning:
    """One elimination, which gives up `price` of `loss`, the summed strength of the loops left, to save a state."""

    def __init__(self, couplings: Couplings, price: float, style: Style) -> None:
        self._couplings, count, width = couplings, len(couplings.bits), _USUAL_WIDTH
        order = np.array(() if style.order is None else style.order, dtype=np.int64)
        while True:
            self._work = work = _started(couplings, price, style.trust, width)
            costs, winners = np.full(count, math.inf), np.tile(np.arange(count), 2)
            self.loss = _eliminate_all(work, order, costs, winners, np.empty_like(work.others))
            if self.loss != _OUT_OF_ROOM:
                break
            width *= 2
        self._terms = work.terms[: work.tally["terms"][0]]
        self._into, self._widest = np.arange(len(self._terms)), np.arange(len(self._terms))
        _merge(self._terms, self._into, self._widest)

    def forest(self) -> Forest:
        terms, slots = self._terms, self._work.slots
        kept, numbers = np.unique(self._into, return_inverse=True)
        parents, widest = np.append(numbers, -1)[terms["parent"][kept]], terms[self._widest[kept]]
        members = slots["variable"][ranges(widest["start"], widest["width"])]
        widths = terms["width"][kept] * (parents >= 0)
        sent = slots[ranges(terms["start"][kept], widths)]
        separators = np.arange(len(kept)).repeat(widths)[~sent["cut"]], sent["variable"][~sent["cut"]]
        return Forest(members, offsets_of(widest["width"]), parents, separators, numbers[: len(self._couplings.tables)])


def _started(couplings: Couplings, price: float, trust: float, width: int) -> Work:
    """The tables as terms, and room for each variable to make a cluster of `width` variables."""
    count, tables, arities = len(couplings.bits), len(couplings.tables), couplings.tables.arities
    variables, terms, tally = np.zeros(count, VARIABLE), np.zeros(tables + count, TERM), np.zeros(1, TALLY)
    variables["bits"], variables["stake"], variables["first"] = couplings.bits, couplings.stakes, NONE
    given, slots = terms[:tables], np.zeros(len(couplings.tables.scopes) + width * count, SLOT)
    given["start"], given["matrix"] = couplings.tables.offsets[:-1], offsets_of(arities**2)[:-1]
    given["width"] = given["uncut"] = arities
    given["ruled_out"], given["whole"], terms["parent"] = trust * couplings.ruled_out, couplings.feasible, NONE
    filled = slots[: len(couplings.tables.scopes)]
    filled["variable"], filled["term"] = couplings.tables.scopes, np.arange(tables).repeat(arities)
    tally["price"], tally["terms"], tally["slots"], tally["ties"] = price, tables, len(filled), len(couplings.ties)
    ties = np.zeros(len(couplings.ties) + width * width * count)
    ties[: len(couplings.ties)] = couplings.ties
    return Work(variables, terms, slots, ties, np.empty(count, np.int64), np.empty(len(slots), np.int64), tally)


@entry
def _eliminate_all(work: Work, order: Ints, costs: Floats, winners: Ints, near: Ints) -> float:
    """Returns the loss. Without an `order`, `winners` (2 variables,) is a tournament for the least of `costs`."""
    count, total = len(costs), 0.0
    for term in range(work.tally[0].terms):
        enter(work, work.terms[term])
    for variable in range(0 if len(order) else count):
        near[variable] = variable
    stale = 0 if len(order) else count
    for step in range(count):
        for place in range(stale):
            degree = work.variables[near[place]].degree
            costs[near[place]] = _HUB_COST * degree if degree > HUB_TERMS else plan(work, near[place])[0]
            _replay(costs, winners, near[place])
        variable = order[step] if len(order) else winners[1]
        _, loss, made = plan(work, variable)
        total += loss
        if not len(order):
            costs[variable], stale = math.inf, work.tally[0].others
            _replay(costs, winners, variable)
            for place in range(stale):
                near[place] = work.others[place]
        for place in range(made):
            slot = work.slots[work.cuts[place]]
            # A term that leaves the bucket keeps the rest.
            if slot.variable == variable or work.terms[slot.term].released >= made:
                leave(work, work.terms[slot.term])
                _cut(work, work.cuts[place])
        if work.variables[variable].degree and not _join(work, variable):
            return _OUT_OF_ROOM
    return total


@called
def _replay(costs: Floats, winners: Ints, variable: int) -> None:
    match = (len(costs) + variable) >> 1
    while match:
        a, b = winners[2 * match], winners[2 * match + 1]
        winners[match] = a if costs[a] < costs[b] or (costs[a] == costs[b] and a < b) else b
        match >>= 1


@called
def _cut(work: Work, at: int) -> None:
    """Take a slot out of a term that is not listed, and list what remains."""
    slot = work.slots[at]
    term, bits = work.terms[slot.term], work.variables[slot.variable].bits
    slot.cut, term.whole, term.ruled_out = True, 0.0, term.ruled_out - bits if term.ruled_out > bits else 0.0
    term.uncut -= 1
    enter(work, term)


@inlined
def _strengthen(ties: Floats, at: int, more: float) -> None:
    """Paths side by side add in their squares, as independent errors do, and never pass 1."""
    square = ties[at] * ties[at]
    ties[at] = math.sqrt(square + more * more * (1 - square))


@called
def _join(work: Work, variable: int) -> bool:
    """Make a cluster of the variable's terms, with the variable last, and send on the rest. False if out of room."""
    gather(work, variable)
    tally, ties = work.tally[0], work.ties
    joined, last, width = work.terms[tally.terms], tally.others, tally.others + 1
    if tally.slots + width > len(work.slots) or tally.ties + width * width > len(ties):
        return False
    joined.start, joined.width, joined.uncut, joined.matrix = tally.slots, width, width, tally.ties
    for place in range(width):
        slot = work.slots[joined.start + place]
        slot.variable, slot.term = variable if place == last else work.others[place], tally.terms
        work.variables[slot.variable].place = place
    while work.variables[variable].first != NONE:
        term = work.terms[work.slots[work.variables[variable].first].term]
        leave(work, term)
        term.parent = tally.terms
        joined.ruled_out += term.ruled_out
        for a in range(term.width):
            for b in range(term.width):
                one, two = work.slots[term.start + a], work.slots[term.start + b]
                if not (one.cut or two.cut):
                    pair = work.variables[one.variable].place * width + work.variables[two.variable].place
                    _strengthen(ties, joined.matrix + pair, ties[term.matrix + a * term.width + b])
    through = joined.matrix + last * width
    for a in range(last):
        for b in range(last):
            if a != b:
                _strengthen(ties, joined.matrix + a * width + b, ties[through + a] * ties[through + b])
    tally.terms, tally.slots, tally.ties = tally.terms + 1, tally.slots + width, tally.ties + width * width
    _cut(work, joined.start + last)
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
