"""The records of an elimination with cuts, compiled.

A *term* is a table, or what a cluster sends on, and has a *slot* for each variable of that cluster. The *bucket* is
the terms that hold the variable in hand. Fields marked "tried" belong to the cuts that are being tried on it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Floats, Ints, offsets_of
from cortexbp.circuit.clusters.couplings import Couplings
from cortexbp.exact.compiled import called, inlined

NONE = -1
_FAR_END_POWER = 0.75  # Fitted on the networks and spin glasses of studies/loops.

VARIABLE = np.dtype(
    [
        ("bits", "f8"),  # log2 of its possible states
        ("importance", "f8"),  # how much it has to lose
        ("degree", "i8"),  # the terms that hold it
        ("first", "i8"),  # of a list of its slots in those terms
        ("holders", "i8"),  # tried: the bucket's terms that still hold it
        ("first_held", "i8"),  # tried: of a list of its slots in the bucket
        ("ratio", "f8"),  # tried: the loss for each bit that dropping it saves
        ("place", "i8"),  # in the cluster that is being made
    ]
)
TERM = np.dtype(
    [
        ("start", "i8"),  # of its slots
        ("width", "i8"),  # its slots
        ("uncut", "i8"),
        ("matrix", "i8"),  # where its (width, width) strengths start
        ("parent", "i8"),  # the cluster that it is sent to
        ("ruled_out", "f8"),  # log2 of its joint states over its feasible ones
        ("whole", "f8"),  # A table with no cut needs no cluster of its own. This is the states of that cluster, or 0.
        ("tried_ruled_out", "f8"),
        ("tried_whole", "f8"),
        ("others", "i8"),  # tried: the other variables that it still brings to the bucket
        ("released", "i8"),  # tried: the cut that takes it out of the bucket
    ]
)
SLOT = np.dtype(
    [
        ("variable", "i4"),
        ("term", "i4"),
        ("previous", "i4"),
        ("following", "i4"),
        ("next_held", "i4"),  # tried
        ("held", "?"),  # tried
        ("cut", "?"),
        ("strongest", "f8"),  # its variable's strongest coupling in this term
        ("far_strongest", "f8"),  # what that counts for at the far end of a loop
        ("far_outside", "f8"),  # tried: the strongest `far_strongest` in any other term; 0 if cut
        ("loss", "f8"),  # tried: the strength of the loop that cutting it leaves
    ],
    align=True,
)
TOTALS = np.dtype(
    [
        ("price", "f8"),
        ("terms", "i8"),  # in use, as are the next two
        ("slots", "i8"),
        ("strengths", "i8"),
        ("others", "i8"),  # tried: the bucket's other variables
        ("cuts", "i8"),  # tried
        ("loss", "f8"),  # tried
        ("apart", "f8"),  # tried: the states of tables that now need their own clusters
    ]
)


class EliminationState(NamedTuple):
    variables: NDArray[Any]
    terms: NDArray[Any]  # Each is numbered as the cluster that sends it.
    slots: NDArray[Any]
    strengths: Floats  # the coupling of each pair of a term's variables
    others: Ints  # (variables,) tried
    cuts: Ints  # (slots,) tried, in order
    totals: NDArray[Any]  # (1,)


def initial_state(couplings: Couplings, price: float, zero_share: float, width: int) -> EliminationState:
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
    totals["price"], totals["terms"] = price, tables
    totals["slots"], totals["strengths"] = len(filled), len(couplings.strengths)
    strengths = np.zeros(len(couplings.strengths) + width * width * count)
    strengths[: len(couplings.strengths)] = couplings.strengths
    others, cuts = np.empty(count, np.int64), np.empty(len(slots), np.int64)
    return EliminationState(variables, terms, slots, strengths, others, cuts, totals)


@inlined
def strongest_coupling(state: EliminationState, at: int) -> float:
    """Between a slot and another of its term, each weighed by the `far_outside` of its far end."""
    term, strongest = state.terms[state.slots[at].term], 0.0
    row = term.matrix + (at - term.start) * term.width - term.start
    for other in range(term.start, term.start + term.width):
        strength = state.strengths[row + other] * state.slots[other].far_outside
        strongest = strength if strength > strongest else strongest
    return strongest


@called
def enter(state: EliminationState, term: Any) -> None:
    """List a term with each of its variables, if it still couples any."""
    for at in range(term.start, term.start + term.width):
        state.slots[at].far_outside = 0.0 if state.slots[at].cut else 1.0
    for at in range(term.start, term.start + term.width * (term.uncut > 1)):
        slot = state.slots[at]
        if not slot.cut:
            variable = state.variables[slot.variable]
            slot.strongest = strongest_coupling(state, at)
            slot.far_strongest = slot.strongest**_FAR_END_POWER
            slot.previous, slot.following = NONE, variable.first
            if variable.first != NONE:
                state.slots[variable.first].previous = at
            variable.first = at
            variable.degree += 1


@called
def leave(state: EliminationState, term: Any) -> None:
    """Undo `enter`."""
    for at in range(term.start, term.start + term.width * (term.uncut > 1)):
        slot = state.slots[at]
        if not slot.cut:
            variable = state.variables[slot.variable]
            if slot.previous == NONE:
                variable.first = slot.following
            else:
                state.slots[slot.previous].following = slot.following
            if slot.following != NONE:
                state.slots[slot.following].previous = slot.previous
            variable.degree -= 1
