"""The online rule, in which each synapse learns from the rates on its two sides."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Floats
from cortexbp.learning.counting import Counter, Step
from cortexbp.learning.data import in_chunks


@dataclass(frozen=True)
class Hebbian:
    """After each row, in the order given:  w(x | u) += rate * (b(u, x) - b(u) * w(x | u)).

    b(u, x) is the activity of the synapse's own branch, and b(u) that of its presynaptic pattern. With no `rate`
    it is 1 / n(u), where n(u) is all the activity of that pattern so far, which makes w the running frequency.
    A fixed rate forgets, and so follows a changing world.

    The circuit settles on `batch` rows at once, with the weights that it had before the first of them. That
    changes nothing for complete rows. `batch=1` is strictly online, and slower.
    """

    rate: float | None = None
    batch: int = 16

    def __post_init__(self) -> None:
        if self.rate is not None:
            checks.number("rate", self.rate, above=0, below=1)
        checks.whole_number("batch", self.batch, least=1)


def passes(rule: Hebbian, counter: Counter, vector: Floats, pseudocount: float) -> Iterator[Step]:
    """The tables after each pass through the data."""
    tables, sequence = counter.tables, counter.data.sequence
    # Where beliefs depend on the weights, the first row must not wipe them out: they count as one row.
    seen = pseudocount * tables.open + (0 if counter.direct.all() else vector)
    while True:
        online = np.empty(len(sequence))
        for first in range(0, len(sequence), rule.batch):
            for places in in_chunks(np.arange(first, min(first + rule.batch, len(sequence))), len(tables)):
                mix = np.ones((1, len(places))) if rule.rate is None else np.eye(len(places))
                activity, online[places], _ = counter.respond(vector, sequence[places], mix)
                if rule.rate is None:
                    # With a rate of 1 / n, the steps add up to this ratio.
                    seen = seen + activity[0]
                    vector = np.where(tables.totals(seen) > 0, tables.normalised(seen), vector)
                else:
                    activity *= rule.rate / tables.copies
                    weights = vector
                    for both, presynaptic in zip(activity, tables.totals(activity), strict=True):
                        weights = weights + both - presynaptic * weights
                    vector = tables.floored(tables.normalised(weights), vector)
                counter.report(len(places) / len(sequence))
        yield counter.step(vector)._replace(online=online)
