"""Which variables and tables each cluster holds, and how the clusters are linked."""

import numpy as np

from cortexbp._util.arrays import Bools, Ints, offsets_of
from cortexbp.circuit.clusters.ragged import owners
from cortexbp.circuit.clusters.supports import Tables
from cortexbp.exact.order import JunctionTree


class Forest:
    """Trees of clusters, each cluster listed before its parent.

    In a junction tree, the clusters that hold a variable are joined by separators that hold it. Here they may
    fall into several parts, which then meet at the variable's own node and so close loops.

    A *place* is one variable of one cluster. `members` (places,) gives its variable, rising within each cluster, and
    `sent` whether it is in the separator, which is what the cluster tells its parent.
    """

    def __init__(self, members: Ints, offsets: Ints, parents: Ints, separators: tuple[Ints, Ints], homes: Ints) -> None:
        """A root's parent is -1. `separators` pairs clusters with variables. `homes` is the cluster of each table."""
        self.offsets, self.parents, self.homes, self.owners = offsets, parents, homes, owners(offsets)
        self._keys = np.sort(self.owners << 32 | members)
        self.members, self.axes = self._keys & 0xFFFFFFFF, np.arange(len(members)) - offsets[self.owners]
        self.sent: Bools = np.zeros(len(members), dtype=bool)
        self.sent[self.places(*separators)] = True
        self.sent_offsets = offsets_of(self.sent)[offsets]
        self.above = self.places(parents[self.owners[self.sent]], self.members[self.sent])  # where each sent one goes

    def __len__(self) -> int:
        return len(self.parents)

    def places(self, clusters: Ints, variables: Ints) -> Ints:
        return self._keys.searchsorted(clusters.astype(np.int64) << 32 | variables)


def junction_forest(tables: Tables, tree: JunctionTree) -> Forest:
    cliques = owners(tree.offsets)
    sent = np.arange(len(cliques)) >= (tree.offsets[:-1] + tree.eliminated)[cliques]
    homes = np.minimum.reduceat(tree.homes[tables.scopes], tables.offsets[:-1])
    return Forest(tree.members, tree.offsets, tree.parents, (cliques[sent], tree.members[sent]), homes)
