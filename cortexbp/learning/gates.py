"""Noisy gates as small tables that can be learned: one hidden *proposal* for each parent and one for the leak."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from cortexbp._util.arrays import Floats
from cortexbp.model import BayesNet, Variables
from cortexbp.model.factors import blocks_of
from cortexbp.model.gates import Gate


def opened(model: BayesNet, frozen: Iterable[int]) -> tuple[BayesNet, dict[int, range]]:
    """An equal network without gates, and the proposals of each gate that is learned, by its child.

    The network's first variables are the model's.
    """
    if not model.gates:
        return model, {}
    sizes, fixed = model.variables.cardinalities.tolist(), set(frozen)
    tables: list[tuple[int, tuple[int, ...], Floats]] = []
    gates, proposals = [], {}
    for gate in model.gates:
        *parents, child = gate.scope
        if child not in fixed and not gate.deterministic:
            new = proposals[child] = range(len(sizes), len(sizes) + len(gate.scope))
            sizes += [sizes[child]] * len(new)
            tables += [(i, (parent, i), effect) for i, parent, effect in zip(new, parents, gate.effects, strict=False)]
            tables.append((new[-1], (new[-1],), gate.leak))
            copy = np.eye(sizes[child])
            gate = Gate((*new, child), (copy,) * len(new), copy[-1 if gate.descending else 0], gate.descending)
        gates.append(gate)
    blocks = [*model.blocks, *blocks_of(tables)]
    return BayesNet.from_blocks(Variables.numbered(sizes), blocks, gates=gates).tabulated(), proposals


def closed(gate: Gate, proposals: range | None, table: Callable[[int], Floats]) -> Gate:
    """The gate with its proposals' tables."""
    if proposals is None:
        return gate
    return replace(gate, effects=tuple(map(table, proposals[:-1])), leak=table(proposals[-1]))
