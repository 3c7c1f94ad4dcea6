"""Between flat arrays and the tuples by which alike clusters are recognised."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, pairwise, starmap
from typing import TypeVar

import numpy as np

from cortexbp._util.arrays import Ints, offsets_of, ranges

Key = TypeVar("Key", bound=Hashable)


def segments(values: Ints, offsets: Ints) -> list[tuple[int, ...]]:
    return list(map(tuple(values.tolist()).__getitem__, starmap(slice, pairwise(offsets.tolist()))))


def numbered(keys: Iterable[Key], first: Iterable[Key] = ()) -> tuple[list[Key], Ints]:
    """The distinct keys, starting with those given `first`, and which of them each key is."""
    keys = list(keys)
    numbers = {key: number for number, key in enumerate(dict.fromkeys(chain(first, keys)))}
    return list(numbers), np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))


def spread(rows: Sequence[Sequence[int]], chosen: Ints) -> tuple[Ints, Ints]:
    """The chosen rows end to end, and their offsets."""
    sizes, values = np.fromiter(map(len, rows), np.int64), np.fromiter(chain.from_iterable(rows), np.int64)
    return values[ranges(offsets_of(sizes)[chosen], sizes[chosen])], offsets_of(sizes[chosen])


def owners(offsets: Ints) -> Ints:
    """The segment of each entry."""
    return np.arange(len(offsets) - 1).repeat(np.diff(offsets))
