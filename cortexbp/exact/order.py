"""The structure of a junction tree, from cardinalities and scopes alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cortexbp._util.arrays import Floats, Ints, offsets_of
from cortexbp.exact.elimination import Scopes, chain_ends
from cortexbp.exact.order_search import TooWide, best_buckets


@dataclass(frozen=True, eq=False)
class JunctionTree:
    """A forest of maximal cliques, each listed before its parent. Every variable is in some clique."""

    order: Ints  # (variables,) in order of elimination
    members: Ints  # each clique's variables in turn, in order of elimination
    offsets: Ints  # (cliques + 1,) into members
    eliminated: Ints  # (cliques,) how many leading members the parent lacks; the rest are the separator
    parents: Ints  # (cliques,) -1 for a root
    homes: Ints  # (variables,) the clique that eliminates each
    entries: Floats  # (cliques,) the number of joint states

    def __len__(self) -> int:
        return len(self.parents)

    def clique(self, index: int) -> Ints:
        return self.members[self.offsets[index] : self.offsets[index + 1]]

    def separator(self, index: int) -> Ints:
        return self.clique(index)[self.eliminated[index] :]

    def holders(self, scopes: Ints) -> Ints:
        """A clique that holds each scope: (F, arity) to (F,). The arity is at least 1."""
        return np.asarray(self.homes[scopes].min(axis=1))


def junction_tree(cardinalities: Ints, scopes: Sequence[Ints], largest: float = 2.0**40) -> JunctionTree:
    """`scopes` holds arrays of shape (F, arity). Raises `TooLarge` if a clique passes `largest` entries."""
    # A tree that is built is used for many queries, which makes a longer search worthwhile.
    buckets = best_buckets(cardinalities, Scopes.of(scopes), uses=100, most_seconds=0.5)
    if buckets.entries.max() > largest:
        raise TooWide(buckets.entries.max())
    separators, parents = buckets.sorted_separators(), buckets.parents
    # A bucket that is all of a child's separator adds nothing to that child's clique.
    covering = np.flatnonzero((parents >= 0) & (separators.lengths == separators.lengths[parents] + 1))
    covered, first = np.unique(parents[covering], return_index=True)
    upward, downward = np.arange(len(parents)), np.arange(len(parents))
    upward[covering[first]], downward[covered] = covered, covering[first]
    tops, cliques = np.unique(chain_ends(upward), return_inverse=True)
    bottoms = chain_ends(downward)[tops]
    rest = separators.take(bottoms)
    return JunctionTree(
        order=buckets.order,
        members=np.insert(rest.members, rest.offsets[:-1], buckets.order[bottoms]),
        offsets=offsets_of(rest.lengths + 1),
        eliminated=np.bincount(cliques),
        parents=np.where(parents[tops] < 0, -1, cliques[parents[tops]]),
        homes=cliques[buckets.ranks],
        entries=buckets.entries[bottoms],
    )
