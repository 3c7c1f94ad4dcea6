"""The arrays that kernels work on. `rate.layout`, `rate.packing` and `rate.job` fill them.

A *row* holds one number, which may have lanes. Where lanes are factors, a factor, edge or node below stands
for LANES alike ones.
"""

from typing import Any, NamedTuple

import numpy as np

from cortexbp.engines.rate.kernels.parts import Pointer


def _int32s(names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int32) for name in names.split()], align=True)


# `code` to `code_end` lists a factor's branches in runs that differ only at the last port. Each run is: its
# length, the unit at every other port, then the last port's units. Units count from the factor's first row.
FACTOR = _int32s("edge arity row rows code code_end lanes")
# `slot` is the edge's place among those of its node, and `weights` the position of its first weight.
EDGE = _int32s("row size weights factor node slot")
# A hub keeps a binary tree of partial products from row `tree`; other nodes have 0 there.
NODE = _int32s("row size first degree tree")
SPAN = _int32s("row size")
CLOCK = np.dtype(
    [
        (name, np.int64)
        for name in ("sweeps", "updates", "changes", "frames", "buffered", "sends", "cursor", "last_live_epoch")
    ]
    + [(name, np.float64) for name in ("time", "unsettled_at")],
    align=True,
)

# The rows of `Net.tally`.
ACTIVE = 0  # 1 until the trial stops
DEAD = 1  # 1 once its evidence has proved impossible
LAST_CHANGE = 2
RESIDUAL = 3
UPDATES = 4
TIME = 5
CHANGE = 6  # the largest relative change so far in this sweep, with a row for each thread
MOST_THREADS = 4  # on one sweep; beyond a few, memory is the limit
TALLIES = CHANGE + MOST_THREADS


class Graph(NamedTuple):
    factors: Pointer
    edges: Pointer
    nodes: Pointer
    incoming: Pointer  # the first row of each message into each node
    code: Pointer
    weights: Pointer
    factor_count: int
    edge_count: int
    node_count: int
    cavity_row: int  # `cells` holds messages, then cavities from here, beliefs from twice this, then hubs' trees
    factor_room: int  # the most rows of any factor
    node_room: int  # the most that any node or factor needs for its running products


class Net(NamedTuple):
    graph: Graph
    cells: Pointer
    evidence: Pointer  # likelihood times bias, for each node's rows
    inputs: Pointer  # what multiplies the cavities: the same array, except in a double loop
    flight: Pointer  # drives that are under way on delayed projections
    scratch: Pointer
    tally: Pointer
    clock: Pointer
    sent: Pointer  # which edge was sent,
    sent_at: Pointer  # and when
    flight_rows: int
    send_room: int  # 0 unless sends are recorded
    sweep_updates: int
    keep: float  # the share of the old rate that an update keeps
    maximise: bool
    log_code: bool
    watch: bool  # whether to tally CHANGE
    thread: int = 0


class Shaping(NamedTuple):
    """`circuit.effects.Effects`, with what else varies by population. Kernels take None in its place if they can."""

    shaped: Pointer
    gain: Pointer
    scale: Pointer
    bias: Pointer
    held: Pointer
    echo: Pointer
    noise: Pointer
    count_noise: Pointer
    keep: Pointer  # (E,), in place of `Net.keep`
    lag: Pointer  # (E,) delays in sweeps
    lag_row: Pointer  # (E,): where each edge's ring starts in `Net.flight`
    silences: bool
    key: int = 0  # of this trial's noise


class Changes(NamedTuple):
    """From `times[k]` on, evidence row `rows[j]` is `values[k * width + j]`."""

    times: Pointer  # ends with infinity
    rows: Pointer
    values: Pointer
    width: int


class Frames(NamedTuple):
    """Room for `capacity` frames of `width` floats: the normalised rates of the recorded populations."""

    spans: Pointer  # where each population is in `Net.cells`,
    places: Pointer  # and where it goes in a frame: an integer, or an address for each lane
    values: Pointer
    change: Pointer
    updates: Pointer
    populations: int
    width: int
    capacity: int
    every: float  # seconds; 0 if nothing is recorded


class Arrays(NamedTuple):
    plan: Any
    net: Net
    shaping: Shaping | None
    changes: Changes
    frames: Frames


class Limits(NamedTuple):
    until: float = 0.0
    sweeps: int = 0
    tol: float = 0.0  # 0 never stops early
    sweep_time: float = 0.0  # 0 where the schedule keeps its own time
    memory: float = 0.0  # seconds for which the residual must stay low, since drives may be under way
    steps: int = 1  # how much to do before returning to Python
    begin: bool = True  # whether this call opens a window of perturbations
