"""The compiled loop of forward sampling, apart so that importing the package does not load numba."""

from cortexbp._util.arrays import Floats, Ints
from cortexbp._util.compiling import kernel


@kernel
def draw(
    order: Ints,
    sizes: Ints,
    scopes: Ints,
    scope_offsets: Ints,
    table_starts: Ints,
    cumulative: Floats,
    chances: Floats,
    states: Ints,
) -> None:
    """Fill `states` (trials, variables) by inverting each CPT row's running sum at `chances` in [0, 1)."""
    for trial in range(len(states)):
        for child in order:
            row = 0
            for at in range(scope_offsets[child], scope_offsets[child + 1] - 1):
                row = row * sizes[scopes[at]] + states[trial, scopes[at]]
            start, last = table_starts[child] + row * sizes[child], sizes[child] - 1
            # Scaled by the row's own total, so that rounding never selects a state of probability zero.
            threshold = chances[trial, child] * cumulative[start + last]
            state = 0
            for below in range(last):
                state += cumulative[start + below] <= threshold
            states[trial, child] = state
