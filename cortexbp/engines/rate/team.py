"""Threads: how many to use, and sharing the sweeps of one large circuit among them."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cortexbp._util.compiling import within_range
from cortexbp.engines.rate.kernels.board import DISMISSED
from cortexbp.engines.rate.kernels.state import Arrays
from cortexbp.engines.rate.kernels.together import assist
from cortexbp.engines.rate.layout import aligned


def thread_count() -> int:
    """The cores that this process may use, or OMP_NUM_THREADS, which process pools set, if that is fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(setting))) if setting.isdigit() else cores


def with_helpers(call: Callable[[], object], arrays: Arrays, helpers: int) -> tuple[bool, bool]:
    """Make a call of `advance` with threads that share its sweeps.

    Returns whether every float stayed in range, and whether the helpers kept up.
    """
    board, net = arrays.plan.board, arrays.net
    board[DISMISSED] = 0
    with ThreadPoolExecutor(helpers) as pool:
        try:
            nets = [
                net._replace(scratch=aligned(net.scratch.shape, net.scratch.dtype.type), thread=1 + k)
                for k in range(helpers)
            ]
            futures = [pool.submit(within_range, partial(assist, arrays._replace(net=own))) for own in nets]
            in_range, kept_up = within_range(call), not board[DISMISSED]
        finally:
            board[DISMISSED] = 1
    return in_range and all(future.result() for future in futures), kept_up
