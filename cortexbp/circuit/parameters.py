"""From a model's tables to the parameters of a wiring that was made for tables of the same shapes."""

from collections.abc import Iterator

import numpy as np

from cortexbp._util.arrays import Floats, Ints, log, offsets_of
from cortexbp._util.lazy import sparse
from cortexbp.circuit.plain import block_rows, fold_small_factors
from cortexbp.circuit.wiring import Parameters, Wiring
from cortexbp.model import FactorGraph

_WIDEST_RANGE = 700.0  # ln of the largest ratio between two weights of one factor that floats can hold


def same_structure(old: FactorGraph, new: FactorGraph) -> bool:
    """Whether two models without gates differ only in the entries of their tables."""
    return (
        old.variables == new.variables
        and isinstance(new, type(old))
        and len(old.blocks) == len(new.blocks)
        and all(
            np.array_equal(first.ids, second.ids) and np.array_equal(first.scopes, second.scopes)
            for first, second in zip(old.blocks, new.blocks, strict=True)
        )
    )


def needs_new_synapses(old: FactorGraph, new: FactorGraph) -> bool:
    """Whether an entry that is zero in `old`, and so may have no synapse, is positive in `new`."""
    pairs = zip(old.blocks, new.blocks, strict=True)
    return any(not first.tables.all() and ((first.tables == 0) & (second.tables > 0)).any() for first, second in pairs)


def plain_parameters(wiring: Wiring, model: FactorGraph) -> Parameters:
    """For a plain wiring, whose weights are the entries themselves. A shared table stays shared."""
    block_of, row_of = block_rows(wiring, model)
    weights = []
    for group in wiring.groups:
        tables = model.blocks[block_of[group.factors[0]]].tables
        entries = tables.reshape(len(tables), -1)
        if len(tables) > len(group.factors):
            entries = entries[row_of[group.factors]]
        if len(group.branches) < entries.shape[1]:
            entries = entries.take(np.ravel_multi_index(tuple(group.branches.T), tables.shape[1:]), axis=1)
        weights.append(entries[None])
    return Parameters(tuple(weights), *fold_small_factors(wiring.node_offsets, model.blocks))


class WeightMap:
    """Which table entries multiply to give each weight of any wiring, plain or clustered.

    The entries of all tables form one vector, in which factor k's table starts at `first_entry[k]`. `matrix` has a
    column for each entry, and a row for each branch of each factor (group by group), then for each variable's units.
    So ln weights = matrix @ ln entries, and what the branches do adds up to counts of entries through its transpose.
    """

    def __init__(self, wiring: Wiring, model: FactorGraph, first_entry: Ints, entries: int) -> None:
        self.wiring, self._first_entry = wiring, first_entry
        self._first_row = offsets_of([len(group.factors) * len(group.branches) for group in wiring.groups])
        pairs = [(np.arange(0), np.arange(0)), *self._biases(model), *self._branches(model)]
        rows, columns = (np.concatenate([part.ravel() for part in side]) for side in zip(*pairs, strict=True))
        shape = int(self._first_row[-1]) + model.variables.units, entries
        self.matrix = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)

    def _biases(self, model: FactorGraph) -> Iterator[tuple[Ints, Ints]]:
        for block in model.blocks:
            if block.arity == 1:
                states = np.arange(block.tables.shape[1])
                units = model.variables.offsets[block.scopes] + states
                yield self._first_row[-1] + units, self._first_entry[block.ids][:, None] + states

    def _branches(self, model: FactorGraph) -> Iterator[tuple[Ints, Ints]]:
        wiring = self.wiring
        first_row = np.empty(wiring.factors, dtype=np.int64)
        for group, first in zip(wiring.groups, self._first_row, strict=False):
            first_row[group.factors] = first + len(group.branches) * np.arange(len(group.factors))
        for factor in np.flatnonzero(wiring.homes >= 0).tolist():
            home, scope = wiring.homes[factor], list(model.scope(factor))
            states = wiring.branch_states(home)
            cells = np.ravel_multi_index([states[i] for i in scope], model.variables.cardinalities[scope].tolist())
            yield first_row[home] + np.arange(len(cells)), self._first_entry[factor] + cells

    def parameters(self, entries: Floats, log_constant: float = 0.0) -> tuple[Parameters, bool]:
        """The parameters for a vector of entries, and whether floats can hold every one of them."""
        *parts, biases = np.split(self.matrix @ log(entries), self._first_row[1:])
        weights, in_range = [], True
        for group, part in zip(self.wiring.groups, parts, strict=True):
            logs = part.reshape(1, len(group.factors), -1)
            peaks = logs.max(axis=2, keepdims=True)
            peaks[np.isneginf(peaks)] = 0
            logs, log_constant = logs - peaks, log_constant + float(peaks.sum())
            in_range = in_range and logs.min(where=np.isfinite(logs), initial=0) > -_WIDEST_RANGE
            weights.append(np.exp(logs))
        log_bias = np.pad(biases, (0, len(self.wiring.log_bias) - len(biases)))
        return Parameters(tuple(weights), log_bias, log_constant), bool(in_range)


def weight_map(wiring: Wiring, model: FactorGraph) -> WeightMap:
    """The map for the vector that `cluster_parameters` makes of a model: block by block, with a row for each factor."""
    first_entry, count = np.empty(len(model.factors), dtype=np.int64), 0
    for block in model.blocks:
        first_entry[block.ids] = count + block.tables[0].size * np.arange(len(block.ids))
        count += block.tables[0].size * len(block.ids)
    return WeightMap(wiring, model, first_entry, count)


def cluster_parameters(weights: WeightMap, model: FactorGraph) -> Parameters | None:
    """For a cluster wiring, whose weights are products of entries. None if floats cannot hold them."""
    tables = [np.broadcast_to(block.tables, (len(block.ids), *block.tables.shape[1:])) for block in model.blocks]
    log_constant = fold_small_factors(model.variables.offsets, model.blocks)[1]
    parameters, in_range = weights.parameters(np.concatenate([np.empty(0), *map(np.ravel, tables)]), log_constant)
    return parameters if in_range else None
