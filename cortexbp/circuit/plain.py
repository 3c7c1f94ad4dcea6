"""The plain wiring: a node for each variable and a factor for each table."""

from collections.abc import Iterable, Iterator

import numpy as np

from cortexbp._util import memory
from cortexbp._util.arrays import Floats, Ints, log, offsets_of, positions_by_value
from cortexbp.circuit.factor_kinds import TableGroup
from cortexbp.circuit.wiring import INDEX, Wiring
from cortexbp.model.factors import Block
from cortexbp.model.graph import FactorGraph

# Beyond this, factors of one shape share the union of their patterns of zeros, to bound the Python work.
_MOST_PATTERNS = 2048


def plain_wiring(model: FactorGraph) -> Wiring:
    """`model` has no gates. Zeros in its tables get no branch."""
    arities = np.zeros(len(model.factors), dtype=np.int8)
    for block in model.blocks:
        arities[block.ids] = block.arity
    joining = arities > 1
    homes = np.where(joining, np.cumsum(joining, dtype=INDEX) - 1, -1)
    first_edge = offsets_of(arities[joining])
    edge_node = np.empty(first_edge[-1], dtype=INDEX)
    groups: list[TableGroup] = []
    for block in model.blocks:
        if block.arity > 1:
            factors = homes[block.ids]
            first = first_edge[factors]
            for port, nodes in enumerate(block.scopes.T):
                edge_node[first + port] = nodes
            groups += groups_of(factors, block.tables)
    log_bias, log_constant = fold_small_factors(model.variables.offsets, model.blocks)
    return Wiring(model.variables.offsets, log_bias, log_constant, first_edge, edge_node, tuple(groups), homes)


def block_rows(wiring: Wiring, model: FactorGraph) -> tuple[Ints, Ints]:
    """For each factor of a model's plain wiring, its block in the model and its row there."""
    block_of, row_of = np.empty((2, wiring.factors), dtype=np.int64)
    for position, block in enumerate(model.blocks):
        if block.arity > 1:
            block_of[wiring.homes[block.ids]], row_of[wiring.homes[block.ids]] = position, np.arange(len(block.ids))
    return block_of, row_of


def fold_small_factors(node_offsets: Ints, blocks: Iterable[Block]) -> tuple[Floats, float]:
    """The sum of the logs of the unary factors for each node's units, and of the factors with no variable."""
    memory.require(8.0 * node_offsets[-1], f"a circuit of {node_offsets[-1]:,} units", "Use fewer states")
    log_bias, log_constant = np.zeros(node_offsets[-1]), 0.0
    for block in blocks:
        if block.arity == 0:
            log_constant += float(np.broadcast_to(log(block.tables), block.ids.shape).sum())
        elif block.arity == 1:
            units = node_offsets[block.scopes] + np.arange(block.tables.shape[1])
            np.add.at(log_bias, units.ravel(), np.broadcast_to(log(block.tables), units.shape).ravel())
    return log_bias, log_constant


def groups_of(factors: Ints, tables: Floats) -> Iterator[TableGroup]:
    """Split tables (F or 1, *port sizes) by their patterns of zeros."""
    shape, flat = tables.shape[1:], tables.reshape(len(tables), -1)
    present = flat > 0
    branches = np.count_nonzero(present.any(axis=0))
    memory.require(16.0 * len(shape) * branches, f"wiring a table of {branches:,} entries", "Use smaller tables")
    if present.all():
        yield TableGroup(factors, flat[None], np.argwhere(present[0].reshape(shape)))
        return
    packed = np.packbits(present, axis=1)
    _, pattern_of = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)
    if pattern_of.max() >= _MOST_PATTERNS:
        pattern_of[:] = 0
    for rows in positions_by_value(pattern_of):
        used = present[rows].any(axis=0)
        members = factors[rows] if len(tables) > 1 else factors
        yield TableGroup(members, flat[rows][:, used][None], np.argwhere(used.reshape(shape)))
