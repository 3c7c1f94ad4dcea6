"""Long kernels that still answer Ctrl-C and report their progress."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from cortexbp._util.arrays import Ints

Result = TypeVar("Result")
_POLL_SECONDS = 0.1


def run_interruptibly(
    call: Callable[[Ints], Result], seconds: float, advance: Callable[[float], None] = lambda _: None
) -> Result:
    """Run `call(signals)`, which should take about `seconds`.

    Its kernel must return soon after `signals[0]` is set, and may count its work in `signals[1]`, which is
    passed on to `advance`. Python takes Ctrl-C only between kernels, so a long one gets its own thread.
    """
    signals, reported = np.zeros(2, dtype=np.int64), 0
    if seconds < _POLL_SECONDS:
        result = call(signals)
    else:
        with ThreadPoolExecutor(1) as pool:
            try:
                future = pool.submit(call, signals)
                while not wait([future], _POLL_SECONDS).done:
                    done = int(signals[1])
                    advance(done - reported)
                    reported = done
            finally:
                signals[0] = 1
        result = future.result()
    advance(int(signals[1]) - reported)
    return result
