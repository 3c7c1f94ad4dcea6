"""One elimination of a graph's variables, and the tree of buckets that it leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cortexbp._util.arrays import Bools, Floats, Ints, offsets_of, ranges
from cortexbp.exact.interruptible import run_interruptibly

MOST_BITS = 64  # No order is followed past a table of 2^64 entries.
# Effort is counted, never timed, so that the order is the same on every run and machine.
_SECONDS_PER_STEP = 8e-9
_SECONDS_PER_CALL = 4e-5


@dataclass(frozen=True, eq=False)
class Scopes:
    """Lists of variables, end to end."""

    members: Ints
    offsets: Ints  # (lists + 1,)

    @classmethod
    def of(cls, groups: Sequence[Ints]) -> Self:
        """From arrays of shape (F, arity)."""
        members = np.concatenate([np.arange(0), *(group.ravel() for group in groups)], dtype=np.int64)
        counts, arities = np.array([group.shape for group in groups], dtype=np.int64).reshape(-1, 2).T
        return cls(members, offsets_of(arities.repeat(counts)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __add__(self, other: "Scopes") -> "Scopes":
        offsets = np.concatenate([self.offsets, other.offsets[1:] + len(self.members)])
        return Scopes(np.concatenate([self.members, other.members]), offsets)

    @cached_property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> Ints:
        """The list that each member is in."""
        return np.arange(len(self)).repeat(self.lengths)

    def take(self, lists: Ints) -> "Scopes":
        lengths = self.lengths[lists]
        return Scopes(self.members[ranges(self.offsets[lists], lengths)], offsets_of(lengths))

    def among(self, kept: Bools) -> "Scopes":
        """With only the variables that `kept` (variables,) marks."""
        stays = kept[self.members]
        return Scopes(self.members[stays], offsets_of(stays)[self.offsets])

    def renumbered(self, variables: Ints, count: int) -> "Scopes":
        """With `variables[i]`, of `count` in all, called i. They must include every member."""
        numbers = np.empty(count, dtype=np.int64)
        numbers[variables] = np.arange(len(variables))
        return Scopes(numbers[self.members], self.offsets)

    def least(self, values: Ints, empty: int) -> Ints:
        """The least of `values` (variables,) in each list, or `empty` if that is less."""
        result = np.full(len(self), empty)
        np.minimum.at(result, self.owners, values[self.members])
        return result


@dataclass(frozen=True, eq=False)
class Buckets:
    """Bucket b eliminates `order[b]`, and sends its parent a message over `separators[b]`."""

    sizes: Ints  # (variables,) numbers of states
    order: Ints
    separators: Scopes

    @cached_property
    def ranks(self) -> Ints:
        """(variables,) each variable's bucket."""
        ranks = np.empty_like(self.order)
        ranks[self.order] = np.arange(len(ranks))
        return ranks

    @cached_property
    def parents(self) -> Ints:
        """(buckets,) -1 for a root."""
        parents = self.separators.least(self.ranks, len(self.order))
        return np.where(parents < len(self.order), parents, -1)

    @cached_property
    def message_entries(self) -> Floats:
        entries = np.ones(len(self.order))
        np.multiply.at(entries, self.separators.owners, self.sizes[self.separators.members].astype(float))
        return entries

    @cached_property
    def entries(self) -> Floats:
        return self.message_entries * self.sizes[self.order]

    @cached_property
    def total(self) -> float:
        return float(self.entries.sum())

    def sorted_separators(self) -> Scopes:
        """With each one's variables in order of elimination."""
        starts = self.separators.owners * len(self.order)
        ranks = np.sort(starts + self.ranks[self.separators.members]) - starts
        return Scopes(self.order[ranks], self.separators.offsets)


def chain_ends(pointers: Ints) -> Ints:
    """Where each chain of pointers ends. An end points to itself."""
    while ((further := pointers[pointers]) != pointers).any():
        pointers = further
    return pointers


class Eliminator:
    """Runs greedy eliminations on one graph, and counts their cost in `seconds`."""

    def __init__(self, sizes: Ints, scopes: Scopes) -> None:
        self.sizes, self.scopes, self.seconds = np.array(sizes, dtype=np.int64), scopes, 0.0
        self.bits = np.log2(self.sizes)
        self._room = len(scopes.members) + min(8 * len(sizes), 2**13)

    def run(self, weights: Ints, coefficients: Floats, most_bits: float = MOST_BITS) -> Buckets | None:
        """Eliminate the first `len(coefficients)` variables as `eliminate` does. None if it gives up."""
        from cortexbp.exact.greedy_order import OUT_OF_ROOM, STEPS, EliminationGraph, eliminate

        n, count, room = len(self.sizes), len(coefficients), self._room
        graph = EliminationGraph(
            weights=weights,
            bits=self.bits,
            vertices=np.zeros((n, 7), dtype=np.int64),
            clique_bits=self.bits.copy(),
            links=np.empty((2 * room + 1, 2), dtype=np.int64),
            edges=np.zeros(2 << room.bit_length(), dtype=np.int64),
            pending=np.empty(n, dtype=np.int64),
            counts=np.zeros(3, dtype=np.int64),
        )
        order, members, offsets = (np.zeros(size, dtype=np.int64) for size in (count, room, count + 1))
        given = graph, self.scopes.members, self.scopes.offsets, coefficients, float(most_bits)
        written = np.arange(count), np.full(count, np.inf), order, members, offsets
        done = run_interruptibly(lambda signals: eliminate(*given, *written, signals), room * 3e-7)
        self.seconds += _SECONDS_PER_CALL + _SECONDS_PER_STEP * int(graph.counts[STEPS])
        # Each edge ends up in one separator, so with more edges than this some separator is too long.
        if done == OUT_OF_ROOM and room < MOST_BITS * n:
            self._room *= 4
            return self.run(weights, coefficients, most_bits)
        return Buckets(self.sizes, order, Scopes(members[: offsets[-1]], offsets)) if done == count else None

    def in_order(self, order: Ints, most_bits: float = MOST_BITS, simplicial_first: bool = False) -> Buckets | None:
        """Follow a given order. Taking first any variable that adds no edge never makes a table larger."""
        coefficients = np.zeros((len(order), 4))
        coefficients[order, 2] = np.arange(len(order))
        coefficients[:, 3] = -len(order) * simplicial_first
        return self.run(np.ones_like(self.sizes), coefficients, most_bits)
