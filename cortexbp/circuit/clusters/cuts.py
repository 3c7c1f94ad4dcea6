"""Which cuts to make before a variable is eliminated, compiled."""

import math
from typing import Any

from cortexbp.circuit.clusters.elimination_state import NONE, EliminationState, strongest_coupling
from cortexbp.exact.compiled import called, inlined

HUB_TERMS = 32  # A variable in more terms waits its turn without being looked at.
_MOST_BITS = 60
_KEPT = -1.0  # below any ratio


@called
def gather(state: EliminationState, variable: int) -> int:
    """Start on a variable's bucket and list its other variables. Returns the most that one term brings."""
    totals, widest = state.totals[0], 0
    for place in range(totals.others):
        state.variables[state.others[place]].holders = 0
    totals.others, totals.cuts, totals.loss, totals.apart = 0, 0, 0.0, 0.0
    own = state.variables[variable].first
    while own != NONE:
        term = state.terms[state.slots[own].term]
        term.tried_ruled_out, term.tried_whole = term.ruled_out, term.whole
        term.others, term.released = term.uncut - 1, len(state.cuts)
        widest = term.others if term.others > widest else widest
        for at in range(term.start, term.start + term.width):
            slot = state.slots[at]
            slot.held = not slot.cut and at != own
            if slot.held:
                other = state.variables[slot.variable]
                if not other.holders:
                    state.others[totals.others], other.first_held = slot.variable, NONE
                    totals.others += 1
                slot.next_held, other.first_held = other.first_held, at
                other.holders += 1
        own = state.slots[own].following
    return widest


@inlined
def _set_losses(state: EliminationState, term: Any) -> None:
    """The strength of the loop that cutting each slot leaves: through the term, and out at both ends."""
    for at in range(term.start, term.start + term.width):
        slot = state.slots[at]
        if not slot.cut:
            variable = state.variables[slot.variable]
            strongest, far, link = (1.0, 1.0, NONE) if variable.degree > HUB_TERMS else (0.0, 0.0, variable.first)
            while link != NONE:
                elsewhere = state.slots[link]
                if link != at and elsewhere.strongest > strongest:
                    strongest, far = elsewhere.strongest, elsewhere.far_strongest
                link = elsewhere.following
            slot.loss, slot.far_outside = variable.importance * strongest, far
    for at in range(term.start, term.start + term.width):
        state.slots[at].loss *= strongest_coupling(state, at)


@inlined
def _record_cut(state: EliminationState, at: int) -> None:
    """Add a slot to the cuts that are being tried."""
    totals, term = state.totals[0], state.terms[state.slots[at].term]
    totals.loss += state.slots[at].loss
    totals.apart += term.tried_whole
    term.tried_whole, state.cuts[totals.cuts] = 0.0, at
    totals.cuts += 1


@called
def _drop(state: EliminationState, other: Any) -> None:
    """Cut another variable out of every term of the bucket."""
    at, other.holders = other.first_held, 0
    while at != NONE:
        slot = state.slots[at]
        if slot.held:
            term, slot.held = state.terms[slot.term], False
            term.tried_ruled_out -= other.bits if other.bits < term.tried_ruled_out else term.tried_ruled_out
            term.others -= 1
            _record_cut(state, at)
        at = slot.next_held


@inlined
def _release(state: EliminationState, own: int) -> None:
    """Cut the bucket's own variable out of a term, which so leaves the bucket."""
    term = state.terms[state.slots[own].term]
    term.others, term.released = 0, state.totals[0].cuts
    for at in range(term.start, term.start + term.width):
        slot = state.slots[at]
        state.variables[slot.variable].holders -= slot.held
        slot.held = False
    _record_cut(state, own)


@called
def _cheapest_drop(state: EliminationState) -> tuple[int, float]:
    """Set each other variable's `ratio`. Returns the one with the least, and the bits of them all."""
    weakest, least, bits = NONE, math.inf, 0.0
    for place in range(state.totals[0].others):
        index = state.others[place]
        other = state.variables[index]
        if other.holders:
            loss, saved, at = 0.0, other.bits, other.first_held
            while at != NONE:
                slot = state.slots[at]
                if slot.held:
                    term = state.terms[slot.term]
                    loss += slot.loss + state.totals[0].price * term.tried_whole
                    saved -= other.bits if other.bits < term.tried_ruled_out else term.tried_ruled_out
                at = slot.next_held
            other.ratio = loss / (saved if saved > 0.1 else 0.1)
            bits += other.bits
            if other.ratio < least or (other.ratio == least and index < weakest):
                weakest, least = index, other.ratio
    return weakest, bits


@inlined
def _cheapest_release(state: EliminationState, variable: int, least: float) -> tuple[int, float]:
    """The variable's own slot that loses least for each bit, if less than `least`; and the bits that zeros rule out."""
    weakest, ruled_out, own = NONE, 0.0, state.variables[variable].first
    while own != NONE:
        term = state.terms[state.slots[own].term]
        if term.others:
            saved = 0.0
            for at in range(term.start, term.start + term.width):
                other = state.variables[state.slots[at].variable]
                if state.slots[at].held and other.holders == 1:
                    saved += other.bits
            saved -= term.tried_ruled_out
            ruled_out += term.tried_ruled_out
            ratio = (state.slots[own].loss + state.totals[0].price * term.tried_whole) / saved
            if saved > 0 and (ratio < least or (ratio == least and weakest != NONE)):
                weakest, least = own, ratio
        own = state.slots[own].following
    return weakest, ruled_out


@inlined
def _keep_strongest(state: EliminationState) -> None:
    """Drop a hub's weaker neighbours all at once."""
    _cheapest_drop(state)
    for _ in range(_MOST_BITS):
        strongest = state.variables[state.others[0]]
        for place in range(state.totals[0].others):
            if state.variables[state.others[place]].ratio > strongest.ratio:
                strongest = state.variables[state.others[place]]
        strongest.ratio = _KEPT
    for place in range(state.totals[0].others):
        if state.variables[state.others[place]].ratio != _KEPT:
            _drop(state, state.variables[state.others[place]])


@called
def choose_cuts(state: EliminationState, variable: int) -> tuple[float, float, int]:
    """Cut what loses least for each bit that it saves, again and again, and keep the best place to stop.

    Returns the cost (states, plus the loss at its price), the loss, and how many of `state.cuts` to make.
    """
    totals = state.totals[0]
    if gather(state, variable) == totals.others:
        return 0.0, 0.0, 0  # It needs no new cluster.
    own = state.variables[variable].first
    while own != NONE:
        _set_losses(state, state.terms[state.slots[own].term])
        own = state.slots[own].following
    if totals.others > _MOST_BITS:
        _keep_strongest(state)
    best, loss, made = math.inf, 0.0, 0
    while True:
        spent = totals.apart + totals.loss / totals.price
        if spent >= best:
            break
        other, bits = _cheapest_drop(state)
        own, ruled_out = _cheapest_release(state, variable, 0.0 if other == NONE else state.variables[other].ratio)
        bits += state.variables[variable].bits
        cost = 2.0 ** (bits - ruled_out) + spent
        if bits <= _MOST_BITS and cost < best:
            best, loss, made = cost, totals.loss, totals.cuts
        if other == NONE:
            break
        if own == NONE:
            _drop(state, state.variables[other])
        else:
            _release(state, own)
    return best, loss, made
