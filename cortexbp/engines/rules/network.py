"""A model as a rule sees it: arrays of factors, and the few operations that local rules are made of."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cortexbp._util import memory
from cortexbp._util.arrays import Floats, Ints, log_normalised, offsets_of, positions_by_value, ranges
from cortexbp.circuit.plain import fold_small_factors
from cortexbp.model import BayesNet, FactorGraph
from cortexbp.model.factors import Block, blocks_of


@dataclass(frozen=True, eq=False)
class Link:
    """What F factors of one shape send to the variable at one place in their scopes."""

    tables: Floats  # (F or 1, target's states, *sources' states)
    target: Ints  # (F, states): units
    sources: tuple[Ints, ...]  # (F, states) for each other variable, in the order of the scope
    direction: str | None = None  # in a Bayesian network, "down" to the child or "up" to a parent

    def weighted(self, rates: Floats, tables: Floats | None = None) -> Floats:
        """(trials, F, states): the sum over the sources' states of the table times each source's rate.

        `rates` is (trials, units). `tables` stands in for the link's own, as their logarithms might.
        """
        result = (self.tables if tables is None else tables)[None]
        for units in reversed(self.sources):
            result = np.einsum("tf...s,tfs->tf...", result, rates.take(units, axis=1))
        return result

    def chosen(self, rows: Ints) -> "Link":
        tables = self.tables if len(self.tables) == 1 else self.tables[rows]
        return Link(tables, self.target[rows], tuple(units[rows] for units in self.sources), self.direction)


@dataclass(frozen=True, eq=False, repr=False)
class RuleNetwork:
    """Values over units have the shape (trials, units), with each variable's states side by side."""

    model: FactorGraph
    mode: str
    links: tuple[Link, ...]  # one for each block of factors and place in its scope; unary factors have none
    log_prior: Floats  # (units,): ln of the product of the unary factors, such as a root's prior
    log_constant: float  # ln of the product of the factors that have no variable
    units: Ints  # the model's units that this network updates: all of them, except in a stage
    offsets: Ints  # where each variable starts in `units`, then where the last ends

    @classmethod
    def of(cls, model: FactorGraph, mode: str = "sum") -> "RuleNetwork":
        """Gates become full tables, since an approximate rule would not sum their relays out."""
        entries = sum(math.prod(gate.shape) for gate in model.gates)
        memory.require(32.0 * entries, "writing out the gates as tables, as a rule needs them,", "Use a schedule")
        gates = blocks_of((gate.scope[-1], gate.scope, model.table(gate.scope[-1])) for gate in model.gates)
        blocks, offsets = [*model.blocks, *gates], model.variables.offsets
        directed = isinstance(model, BayesNet)
        links = tuple(link for block in blocks if block.arity > 1 for link in _links(block, offsets, directed))
        return cls(model, mode, links, *fold_small_factors(offsets, blocks), np.arange(offsets[-1]), offsets)

    def total(self, messages: Iterable[Floats]) -> Floats | float:
        """What each unit gets from one array (trials, F, states) for each link, summed. 0 if there are no links."""
        flat = [message.reshape(len(message), -1) for message in messages]
        return np.ascontiguousarray((self._arrivals @ np.concatenate(flat, axis=1).T).T) if flat else 0.0

    def softmax(self, logs: Floats) -> Floats:
        """exp(logs), scaled to sum to 1 over each variable's states."""
        return np.exp(log_normalised(logs, self.offsets))

    @cached_property
    def _arrivals(self) -> Any:
        from scipy.sparse import csc_array

        places = self.units.searchsorted(np.concatenate([link.target.ravel() for link in self.links]))
        entries = np.ones(len(places)), places, np.arange(len(places) + 1)
        return csc_array(entries, shape=(len(self.units), len(places)))

    @cached_property
    def stages(self) -> Sequence["RuleNetwork"]:
        """Parts within which no two variables share a factor. To update them in turn is to update one variable
        at a time. A stage's links read the whole model's rates, and its `total` covers its own `units`."""
        from cortexbp.engines.rules.colouring import colours

        sizes = np.diff(self.offsets)
        variable_of = np.arange(len(sizes)).repeat(sizes)
        pairs = [variable_of[[link.target[:, 0], units[:, 0]]] for link in self.links for units in link.sources]
        colour = colours(len(sizes), np.concatenate([np.empty((2, 0), dtype=np.int64), *pairs], axis=1))
        members = positions_by_value(colour)
        links: list[list[Link]] = [[] for _ in members]
        for link in self.links:
            its_colour = colour[variable_of[link.target[:, 0]]]
            for rows in positions_by_value(its_colour):
                links[its_colour[rows[0]]].append(link.chosen(rows))
        stages = []
        for variables, its_links in zip(members, links, strict=True):
            units = ranges(self.offsets[variables], sizes[variables])
            own = {"units": units, "offsets": offsets_of(sizes[variables]), "log_prior": self.log_prior[units]}
            stages.append(replace(self, links=tuple(its_links), **own))  # type: ignore[arg-type]
        return stages


def _links(block: Block, offsets: Ints, directed: bool) -> Iterable[Link]:
    sizes = block.tables.shape[1:]
    units = [offsets[variables, None] + np.arange(size) for variables, size in zip(block.scopes.T, sizes, strict=True)]
    for port in range(block.arity):
        direction = ("down" if port == block.arity - 1 else "up") if directed else None
        yield Link(np.moveaxis(block.tables, 1 + port, 1), units[port], (*units[:port], *units[port + 1 :]), direction)
