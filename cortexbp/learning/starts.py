"""The tables that learning starts from."""

import numpy as np

from cortexbp._util.arrays import Bools, Floats, per_segment, per_unit
from cortexbp.learning.tables import Tables

_LIFT = 0.01
_AS_GOOD_AS_ZERO = 1e-100  # A few such entries in one cluster underflow.
_SHAKE = 0.5  # A smaller nudge leaves so flat a plateau that learning would seem to have converged.


def lifted(tables: Tables, vector: Floats) -> Floats:
    """With no zero that could be learned away. Rows that have none are unchanged."""
    blocked = tables.totals((tables.open & (vector < _AS_GOOD_AS_ZERO)).astype(float)) > 0
    return tables.blended(vector, tables.open.astype(float), np.where(blocked, _LIFT, 0))


def shaken(tables: Tables, vector: Floats, rng: np.random.Generator, share: Floats | float = 1.0) -> Floats:
    """Toward rows drawn from the flat Dirichlet distribution. Zeros stay."""
    return tables.blended(vector, rng.exponential(size=len(vector)) * (vector > 0), share)


def symmetry_broken(tables: Tables, vector: Floats, alike: Bools, rng: np.random.Generator) -> Floats:
    """Shake the tables of the children of the variables that `alike` marks."""
    children = np.zeros_like(alike)
    for block in tables.net.blocks:
        children[block.ids] = alike[block.scopes[:, :-1]].any(axis=1)
    return shaken(tables, vector, rng, np.where(tables.entries_of(children), _SHAKE, 0))


def with_alike_states(tables: Tables, hidden: Bools) -> Bools:
    """Which of the `hidden` variables have children, and two states that none of those tells apart.

    Such states get the same counts, and so would stay alike for ever.
    """
    variables, rng = tables.net.variables, np.random.default_rng(0)
    prints, parent = np.zeros(variables.units), np.zeros(len(variables), dtype=bool)
    for block in tables.net.blocks:
        values = tables.given[tables.cells(block)].reshape(-1, *block.tables.shape[1:])
        for axis, parents in enumerate(block.scopes.T[:-1], 1):
            slices = np.moveaxis(values, axis, 1).reshape(len(values), values.shape[axis], -1)
            units = variables.offsets[parents, None] + np.arange(values.shape[axis])
            np.add.at(prints, units, (slices * rng.random((len(slices), 1, slices.shape[2]))).sum(axis=2))
            parent[parents] = True
    owners = per_unit(np.arange(len(variables)), variables.offsets)
    ordered = prints[np.lexsort((prints, owners))]
    repeats = np.append(np.isclose(ordered[1:], ordered[:-1], rtol=1e-12, atol=0) & (np.diff(owners) == 0), False)
    return np.asarray(hidden & parent & per_segment(np.logical_or, repeats, variables.offsets))
