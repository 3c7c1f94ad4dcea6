"""Where batches of cells run: in this process, on joblib's workers, or on a Dask cluster.

`run_cells` cuts the cells into batches that are worth sending, and sends again those that a dead worker took with it.
"""

import os
import queue
import secrets
import time
import warnings
from collections import deque
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, Protocol

import numpy as np

from cortexbp.errors import CortexBPError
from cortexbp.sweeps.cells import LONGEST_BATCH_SECONDS, BatchResult, CellRunner
from cortexbp.sweeps.records import Failure

Batches = Iterator[Sequence[int]]
Results = Generator[BatchResult, None, None]
_POLL_SECONDS = 1.0
_LARGEST_BATCH = 2000
_DIED = Failure("its worker died each time; it may have run out of memory, or crashed in compiled code")


class Executor(Protocol):
    """A place to run batches, with its present number of workers."""

    workers: int

    def run(self, batches: Batches) -> Results:
        """Take batches as workers come free. One that gets no result was lost with a worker that died."""


def run_cells(executor: Executor, cells: Sequence[int]) -> Results:
    """Results that between them give every cell one outcome.

    A death loses innocent cells too. So a cell that is lost twice is run alone, and fails only if it dies then.
    """
    waiting, lost_once = deque(cells), set[int]()
    sent: set[int] = set()
    size = 1

    def batches() -> Batches:  # joblib runs this in a thread of its own.
        while waiting:
            count = max(1, min(size, len(waiting) // (2 * executor.workers)))
            batch = [waiting.popleft() for _ in range(count)]
            sent.update(batch)
            yield batch

    while waiting:
        with closing(executor.run(batches())) as arriving:
            for result in arriving:
                sent.difference_update(result.cells)
                waiting.extend(cell for cell in result.cells if cell not in result.outcomes)
                seconds_per_cell = max(result.seconds / len(result.outcomes), 1e-9)
                size = min(int(LONGEST_BATCH_SECONDS / 2 / seconds_per_cell), _LARGEST_BATCH)
                yield result
        waiting.extendleft(sorted(sent - lost_once, reverse=True))
        for cell in sorted(sent & lost_once):
            yield from _alone(executor, cell)
        lost_once |= sent
        sent.clear()


def _alone(executor: Executor, cell: int) -> Iterator[BatchResult]:
    """Run one cell with no other beside it, so that a death is its own."""
    yield from list(executor.run(iter([[cell]]))) or [BatchResult([cell], {cell: _DIED}, 0.0)]


class InProcess:
    """Runs batches one after another, in the calling process."""

    workers = 1

    def __init__(self, runner: CellRunner) -> None:
        self._runner = runner

    def run(self, batches: Batches) -> Results:
        yield from map(self._runner.run, batches)


class LocalWorkers:
    """Runs batches on joblib's processes, which share this machine's cores."""

    def __init__(self, runner: CellRunner, modules: Collection[str], workers: int) -> None:
        from cortexbp.sweeps.workers import environment_digest, serialise  # Only workers need cloudpickle.

        self.workers, self._token, self._environment = workers, secrets.token_hex(), environment_digest(modules)
        self._modules = modules
        # As an array, a large runner reaches the workers once, through joblib's shared memory.
        self._serialised = np.frombuffer(serialise(runner, modules), dtype=np.uint8)

    def run(self, batches: Batches) -> Results:
        import joblib
        from joblib.externals.loky import BrokenProcessPool

        from cortexbp.sweeps.workers import run_batch, start_local_worker

        threads = max(1, joblib.cpu_count() // self.workers)
        if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            threads = max(1, min(threads, int(setting)))
        start = {"initializer": start_local_worker, "initargs": (os.getpid(), self._environment)}
        with joblib.parallel_config("loky", inner_max_num_threads=threads, **start):
            parallel = joblib.Parallel(self.workers, batch_size=1, return_as="generator_unordered")
        with suppress(BrokenProcessPool):
            task = joblib.delayed(run_batch)
            results = parallel(
                task(self._token, self._serialised, cells, os.getpid(), self._modules) for cells in batches
            )
            try:
                for result in results:  # noqa: UP028 (`yield from` would close it before the warning is off)
                    yield result
            finally:
                with warnings.catch_warnings(action="ignore"):  # joblib warns of the batches that Ctrl-C cancels.
                    results.close()


class DaskWorkers:
    """Runs batches on a Dask cluster, with two in hand for each of its threads."""

    def __init__(self, runner: CellRunner, modules: Collection[str], client: Any) -> None:
        from cortexbp.sweeps.workers import serialise

        self.workers, self._token, self._client, self._modules = 1, secrets.token_hex(), client, modules
        # A task, unlike scattered data, is made again if the worker that holds it dies.
        self._serialised = client.submit(bytes, serialise(runner, modules), key=f"sweep-{self._token}")

    def run(self, batches: Batches) -> Results:
        from distributed import KilledWorker

        from cortexbp.sweeps.workers import run_batch

        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        running: set[Any] = set()
        next_poll = 0.0
        try:
            while True:
                if time.monotonic() > next_poll:  # Workers come and go.
                    self.workers = max(1, sum(self._client.nthreads().values()))
                    next_poll = time.monotonic() + _POLL_SECONDS
                while len(running) < 2 * self.workers and (cells := next(batches, None)):
                    arguments = self._token, self._serialised, cells, os.getpid(), self._modules
                    future = self._client.submit(run_batch, *arguments, pure=False)
                    running.add(future)
                    future.add_done_callback(finished.put)
                if not running:
                    return
                with suppress(queue.Empty, KilledWorker):
                    running.remove(future := finished.get(timeout=_POLL_SECONDS))
                    yield future.result()
        finally:
            if running and self._client.status == "running":
                self._client.cancel(list(running))


def dask_client(client: Any, cleanup: ExitStack) -> Any:
    """A Dask client, from a client, a cluster or a scheduler's address. `cleanup` closes one that is made here."""
    try:
        from distributed import Client
    except ImportError:
        raise CortexBPError("a sweep on Dask needs the cluster extra: pip install 'cortexbp[cluster]'") from None
    if isinstance(client, Client):
        return client
    if not (isinstance(client, str) and client) and not hasattr(client, "scheduler_address"):
        raise CortexBPError(f"client must be a Dask client, a cluster or a scheduler's address, not {client!r:.80}")
    try:
        return cleanup.enter_context(closing(Client(client, set_as_default=False)))
    except (OSError, ValueError) as error:
        raise CortexBPError(f"cannot reach a Dask scheduler at {client}: {error}") from error
