"""The messages of tables, and of any kind of factor that has no kernel of its own.

A kind's kernel is a named tuple with a `drives` method. `encode` gives it, with the integers that describe a group
of that kind. To give another kind a kernel, write the tuple, and register a function for its group with `encode`.
"""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from cortexbp._util.arrays import Floats, Ints
from cortexbp.circuit.factor_kinds import FactorGroup
from cortexbp.engines.rate.kernels.arithmetic import larger
from cortexbp.engines.rate.kernels.decorators import Number, Pointer, inline
from cortexbp.engines.rate.kernels.state import Workspace


class Encoding(NamedTuple):
    """A group of factors as a kernel reads it."""

    kernel: Any
    code: Ints  # int32, shared by the group. A factor finds it from `graph.code + factor.code`.


def kernel_weights(group: FactorGroup) -> Floats:
    """(arity or 1, F or 1, n): what `drives` gets as `weights`. For a kind with a kernel, its own parameters."""
    return group.weights if encode.dispatch(type(group)) is encode.dispatch(object) else group.parameters


@singledispatch
def encode(group: FactorGroup, port_rows: Ints) -> Encoding:
    """`port_rows` (arity + 1,) is where each port's rows start within a factor.

    A table's code lists its branches in runs that differ only at the last port. Each run is its length, the row of
    the unit at every other port, and then the rows of the last port's units.
    """
    branches, arity = group.branches, group.arity
    opens = np.ones(len(branches), dtype=bool)
    (branches[1:, :-1] != branches[:-1, :-1]).any(axis=1, out=opens[1:])
    starts = np.flatnonzero(opens)
    code = np.empty(len(branches) + arity * len(starts), dtype=np.int32)
    heads = starts + arity * np.arange(len(starts))
    code[heads[:-1]], code[heads[-1]] = starts[1:] - starts[:-1], len(branches) - starts[-1]
    for port in range(arity - 1):
        code[heads + 1 + port] = branches[starts, port] + port_rows[port]
    code[np.arange(len(branches)) + arity * opens.cumsum()] = branches[:, -1] + port_rows[-2]
    return Encoding(TableKernel(), code)


class TableKernel(NamedTuple):
    @inline
    def drives(self, work: Workspace, factor: Any, weights: Pointer, cavities: Pointer) -> None:
        """Write every port's message, not normalised, into the first `factor.rows` rows of `work.scratch`.

        `cavities` has the same rows. Scratch is free from row 2 * `graph.factor_room` on.
        """
        graph, drives = work.graph, work.scratch
        before = work.scratch + 2 * graph.factor_room
        code, length = graph.code + factor.code, factor.code_end - factor.code
        for row in range(factor.rows):
            drives[row] = 0.0
        # Constant arguments let LLVM make a tight copy for the commonest cases.
        if work.maximise:
            _sum_branches(code, length, factor.arity - 1, weights, cavities, drives, before, True)
        elif factor.arity == 2:
            _sum_branches(code, length, 1, weights, cavities, drives, before, False)
        else:
            _sum_branches(code, length, factor.arity - 1, weights, cavities, drives, before, False)


@inline
def _pool(a: Number, b: Number, maximise: bool) -> Number:
    return larger(a, b) if maximise else a + b


@inline
def _sum_branches(
    code: Pointer,
    length: int,
    leads: int,
    weights: Pointer,
    cavities: Pointer,
    drives: Pointer,
    before: Pointer,
    maximise: bool,
) -> None:
    """All ports at once. Products from the left and from the right leave each port out without dividing."""
    at = 0
    while at < length:
        count, lead = code[at], code + (at + 1)
        last = lead + leads
        product = cavities[lead[0]]
        for port in range(1, leads):
            before[port] = product
            product *= cavities[lead[port]]
        total = weights[0] * cavities[last[0]]
        drives[last[0]] = _pool(drives[last[0]], weights[0] * product, maximise)
        for branch in range(1, count):
            unit, weight = last[branch], weights[branch]
            total = _pool(total, weight * cavities[unit], maximise)
            drives[unit] = _pool(drives[unit], weight * product, maximise)
        for port in range(leads - 1, 0, -1):
            unit = lead[port]
            drives[unit] = _pool(drives[unit], before[port] * total, maximise)
            total *= cavities[unit]
        drives[lead[0]] = _pool(drives[lead[0]], total, maximise)
        weights += count
        at += 1 + leads + count
