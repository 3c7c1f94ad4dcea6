"""Forward sampling from a Bayesian network."""

import numpy as np

from cortexbp._util import checks, memory
from cortexbp._util.arrays import Ints, offsets_of, ranges
from cortexbp._util.lazy import pd
from cortexbp.errors import CortexBPError
from cortexbp.model.bayes import BayesNet

_DRAWS_AT_ONCE = 2**20  # Bounds the scratch memory, and the wait for Ctrl-C.


def sample(model: BayesNet, count: int, *, seed: int | None = None, missing: float = 0.0) -> "pd.DataFrame":
    """Independent draws from the joint distribution: a row for each, and a column for each variable.

    Cells hold state names. Each is left out (None) with probability `missing`. With one seed, a larger
    `count` only adds rows, and a larger `missing` only adds gaps.

    >>> import cortexbp as cb
    >>> draws = cb.sample(cb.examples.sprinkler(), 100, seed=1, missing=0.2)
    >>> draws.shape, list(draws.columns)
    ((100, 4), ['S', 'R', 'W', 'C'])
    """
    if not isinstance(model, BayesNet):
        raise CortexBPError(f"forward sampling needs a Bayesian network, not {model!r:.80}")
    count, variables = checks.whole_number("count", count), model.variables
    missing = checks.number("missing", missing, least=0, most=1)
    seed = None if seed is None else checks.whole_number("seed", seed)
    memory.require(24.0 * count * len(variables), f"a table of {count:,} samples", "Draw fewer at a time")
    state_rng, gap_rng = np.random.default_rng(seed).spawn(2)
    units = _states(model, count, state_rng)
    units += variables.offsets[:-1]
    cells = np.array([state for states in variables.values() for state in states], dtype=object)[units]
    if missing:
        cells[gap_rng.random(cells.shape) < missing] = None
    return pd.DataFrame(cells, pd.RangeIndex(count, name="trial"), variables.names, dtype=object, copy=False)


def _states(model: BayesNet, count: int, rng: np.random.Generator) -> Ints:
    """State positions (count, variables)."""
    from cortexbp.model.sampling_kernel import draw

    net = model.tabulated()
    size = len(net.variables)
    table_starts, arities = np.empty((2, size), dtype=np.int64)
    block_starts = offsets_of([block.tables.size for block in net.blocks])
    for block, start in zip(net.blocks, block_starts, strict=False):
        table_starts[block.ids] = start + np.arange(len(block.tables)) * block.tables[0].size
        arities[block.ids] = block.arity
    scope_offsets = offsets_of(arities)
    scopes = np.empty(scope_offsets[-1], dtype=np.int64)
    for block in net.blocks:
        scopes[ranges(scope_offsets[block.ids], arities[block.ids])] = block.scopes.ravel()
    cumulative = np.concatenate([block.tables.cumsum(axis=-1).ravel() for block in net.blocks])
    layout = np.array(net.order), net.variables.cardinalities, scopes, scope_offsets, table_starts

    states = np.empty((count, len(model.variables)), dtype=np.int64)
    step = max(1, _DRAWS_AT_ONCE // size)
    for first in range(0, count, step):
        chances = rng.random((min(step, count - first), size))
        drawn = np.empty(chances.shape, dtype=np.int64)
        draw(*layout, cumulative, chances, drawn)
        states[first : first + step] = drawn[:, : states.shape[1]]
    return states
