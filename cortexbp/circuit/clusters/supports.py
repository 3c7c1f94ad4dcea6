"""What the zeros and the ranges of a model's tables imply, whatever the clusters."""

import math

import numpy as np

from cortexbp._util.arrays import Bools, log, offsets_of, per_segment
from cortexbp.circuit.clusters.feasible import Algebra, States
from cortexbp.circuit.plain import fold_small_factors
from cortexbp.exact.plan import Factors
from cortexbp.model.graph import FactorGraph


class Tables:
    """A model's factors of several variables, numbered block by block, with their `scopes` end to end."""

    def __init__(self, model: FactorGraph) -> None:
        self.blocks = blocks = [block for block in model.blocks if block.arity > 1]
        counts = [len(block.ids) for block in blocks]
        self.starts, self.block_of = offsets_of(counts), np.arange(len(blocks)).repeat(counts)
        self.factors = np.concatenate([block.ids for block in blocks])
        self.scopes = np.concatenate([block.scopes.ravel() for block in blocks])
        self.arities = np.repeat([block.arity for block in blocks], counts)
        self.offsets = offsets_of(self.arities)

    def __len__(self) -> int:
        return len(self.factors)


class Supports:
    """`domains` has the states of each variable that lacks some, and `zeros` those of each table that does."""

    def __init__(self, model: FactorGraph, most_states: float = math.inf) -> None:
        self.model, self.tables, self.algebra = model, Tables(model), Algebra(most_states)
        offsets = model.variables.offsets
        self.alive: Bools = Factors(model).consistent(np.isfinite(fold_small_factors(offsets, model.blocks)[0]))
        self.domains = {
            variable: self.algebra.support(self.alive[model.variables.span(variable)].astype(float))
            for variable in np.flatnonzero(~per_segment(np.logical_and, self.alive, offsets)).tolist()
        }
        self.zeros: dict[int, States] = {}
        self.log_ranges = np.zeros(len(self.tables))
        for start, block in zip(self.tables.starts.tolist(), self.tables.blocks, strict=False):
            flat, stop = block.tables.reshape(len(block.tables), -1), start + len(block.ids)
            self.log_ranges[start:stop] = log(flat.max(axis=1)) - log(flat.min(axis=1, where=flat > 0, initial=np.inf))
            for row in np.flatnonzero(~flat.all(axis=1)).tolist():
                users = range(start + row, stop, len(flat))  # One stored table may serve the whole block.
                self.zeros.update(dict.fromkeys(users, self.algebra.support(block.tables[row])))
