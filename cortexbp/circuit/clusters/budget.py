"""The search for the clusters that leave the weakest loops within a number of weights."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from cortexbp._util import memory
from cortexbp._util.arrays import Ints
from cortexbp._util.progress import Progress
from cortexbp.circuit.clusters.blueprint import Blueprint
from cortexbp.circuit.clusters.couplings import Couplings
from cortexbp.circuit.clusters.forest import Forest
from cortexbp.circuit.clusters.supports import Supports
from cortexbp.errors import TooLarge

if TYPE_CHECKING:
    from cortexbp.circuit.clusters.thinning import Thinning

_MOST_TRIES = 10  # prices for each style
_FULL_ENOUGH = 0.9
_HOPELESS_SHARE = 20  # Branches beyond this share of the weights allowed are not worth laying out.
_MOST_TABLES_FOR_EVERY_STYLE = 3000
_BYTES_PER_TIE = 150.0


def blueprint_within(supports: Supports, forest: Forest, most_weights: float) -> tuple[Blueprint | None, float]:
    """The blueprint if it fits, and its weights as a share of those allowed."""
    try:
        blueprint = Blueprint(supports, forest, _HOPELESS_SHARE * most_weights)
    except TooLarge:
        return None, math.inf
    share = blueprint.size.weights / most_weights
    return blueprint if share <= 1 else None, share


def best_within(supports: Supports, most_weights: float, order: Ints | None) -> Blueprint | None:
    """`order` is that of a full junction tree, if there is one. None if nothing fits."""
    from cortexbp.circuit.clusters.thinning import Style, Thinning

    ties = int((supports.tables.arities**2).sum())
    memory.require(_BYTES_PER_TIE * ties, "choosing clusters within a budget", "Use the plain circuit")
    couplings = Couplings(supports)
    styles = [Style(trust=0.6)]
    if len(supports.tables) <= _MOST_TABLES_FOR_EVERY_STYLE:
        styles += [Style(trust=1.0)] * bool(supports.zeros) + [Style(0.8, order)] * (order is not None)
    best, least, price = None, math.inf, math.log(0.05 * len(supports.tables) / most_weights)
    with Progress("choosing clusters", len(styles) * _MOST_TRIES) as progress:
        for style in styles:
            for loss, blueprint in _tries(supports, partial(Thinning, couplings, style=style), price, most_weights):
                progress.advance()
                if blueprint is not None and loss < least:
                    best, least = blueprint, loss
    return best


def _tries(
    supports: Supports, thinned: Callable[[float], "Thinning"], price: float, most_weights: float
) -> Iterator[tuple[float, Blueprint | None]]:
    """Look for the lowest price of a state at which the circuit fits. Prices are logarithms here."""
    low, high = -math.inf, math.inf
    for attempt in range(_MOST_TRIES):
        thinning = thinned(math.exp(price))
        blueprint, share = blueprint_within(supports, thinning.forest(), most_weights)
        yield thinning.loss, blueprint
        if blueprint is not None and (share > _FULL_ENOUGH or not thinning.loss):
            return
        low, high = (price, high) if blueprint is None else (low, price)
        # The weights go about as the price to the power -0.6, but in steps, so each stride must be longer.
        stride = 1.6 * min(abs(math.log(share / 0.95)), 4) + 0.1 * attempt**2
        price = (low + high) / 2 if high - low < math.inf else price + (stride if blueprint is None else -stride)
