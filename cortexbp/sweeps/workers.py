"""Workers, under joblib or Dask: how the function and its batches reach them, and how they start and run it."""

import io
import os
import pickle
import queue
import secrets
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from typing import Any

import cloudpickle
import numpy as np
import psutil

from cortexbp.errors import CortexBPError
from cortexbp.sweeps.cells import Batches, BatchResult, CellRunner, Results
from cortexbp.sweeps.fingerprints import MEMOISED, UserCode, hashed

_POLL_SECONDS = 1.0  # between counts of Dask's workers
_WATCH_SECONDS = 0.2  # between a local worker's checks that its caller is alive
_modules_checked_at = psutil.Process().create_time() - 1  # It is known only to the second.


class LocalWorkers:
    """Runs batches on joblib's processes, which share this machine's cores."""

    def __init__(self, runner: CellRunner, modules: Collection[str], workers: int) -> None:
        self.workers, self._environment = workers, _environment_digest(modules)
        # As an array, a large runner reaches the workers once, through joblib's shared memory.
        serialised = np.frombuffer(_serialise(runner, modules), dtype=np.uint8)
        self._sweep = secrets.token_hex(), serialised, os.getpid(), modules

    def run(self, batches: Batches) -> Results:
        import joblib
        from joblib.externals.loky import BrokenProcessPool

        threads = max(1, joblib.cpu_count() // self.workers)
        if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            threads = max(1, min(threads, int(setting)))
        start = {"initializer": _start_local_worker, "initargs": (os.getpid(), self._environment)}
        with joblib.parallel_config("loky", inner_max_num_threads=threads, **start):
            parallel = joblib.Parallel(self.workers, batch_size=1, return_as="generator_unordered")
        with suppress(BrokenProcessPool):
            results = parallel(joblib.delayed(run_batch)(*self._sweep, cells) for cells in batches)
            try:
                for result in results:  # noqa: UP028 (`yield from` would close it before the warning is off)
                    yield result
            finally:
                with warnings.catch_warnings(action="ignore"):  # joblib warns of the batches that Ctrl-C cancels.
                    results.close()


class DaskWorkers:
    """Runs batches on a Dask cluster, with two in hand for each of its threads."""

    def __init__(self, runner: CellRunner, modules: Collection[str], client: Any) -> None:
        self.workers, self._client, token = 1, client, secrets.token_hex()
        # A task, unlike scattered data, is made again if the worker that holds it dies.
        serialised = client.submit(bytes, _serialise(runner, modules), key=f"sweep-{token}")
        self._sweep = token, serialised, os.getpid(), modules

    def run(self, batches: Batches) -> Results:
        from distributed import KilledWorker

        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        running: set[Any] = set()
        next_poll = 0.0
        try:
            while True:
                if time.monotonic() > next_poll:  # Workers come and go.
                    self.workers = max(1, sum(self._client.nthreads().values()))
                    next_poll = time.monotonic() + _POLL_SECONDS
                while len(running) < 2 * self.workers and (cells := next(batches, None)):
                    future = self._client.submit(run_batch, *self._sweep, cells, pure=False)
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


def run_batch(token: str, serialised: Any, caller: int, modules: Collection[str], cells: Sequence[int]) -> BatchResult:
    """Run a batch of the sweep that `token` stands for. Each thread loads a sweep's runner once, and keeps it."""
    runners, thread = _runners(token), threading.get_ident()
    if thread not in runners:
        if not runners and os.getpid() != caller:
            _forget_edited_modules(modules)
        try:
            runners[thread] = pickle.loads(serialised)
        except Exception as error:
            raise CortexBPError(f"a worker could not load the function and the grid: {error!r}") from error
    return runners[thread].run_batch(cells)


@lru_cache(maxsize=1)
def _runners(token: str) -> dict[int, CellRunner]:
    return {}


def _forget_edited_modules(modules: Collection[str]) -> None:
    """A worker may outlive an edit. Then it imports the edited packages, and those of `modules`, again."""
    global _modules_checked_at
    since, _modules_checked_at = _modules_checked_at, time.time()
    files = UserCode(run_batch).loaded_files()
    edited = [name for name, file in files.items() if not os.path.exists(file) or os.stat(file).st_ctime > since]
    packages = {name.partition(".")[0] for name in (*edited, *modules)} if edited else set()
    for name in files:
        if name.partition(".")[0] in packages:
            sys.modules.pop(name, None)


def _environment_digest(modules: Collection[str]) -> str:
    """A digest of what a worker takes over when it starts. Idle workers are reused only while it holds."""
    files = sorted(filter(None, (getattr(sys.modules.get(name), "__file__", None) for name in modules)))
    edits = [os.stat(file).st_mtime_ns for file in files if os.path.exists(file)]
    return hashed(ascii((os.getcwd(), sys.path, sorted(os.environ.items()), edits)))


def _start_local_worker(caller: int, _environment_digest: str) -> None:
    """A local worker leaves Ctrl-C to the calling process, and does not outlive it."""

    def watch() -> None:
        """End this worker once its parent or the caller has gone."""
        while os.getppid() == parent and psutil.pid_exists(caller):
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _serialise(runner: CellRunner, modules: Collection[str]) -> bytes:
    """The user's `modules` travel as they are in this process, and not as they are on disk."""
    with ExitStack() as registered, suppress(Exception):
        for name in (sys.modules.keys() & modules) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return _Pickler({*modules, "__main__"}).bytes_of(runner)
    try:  # Some module holds a lock or the like, so the workers must import it.
        return _Pickler({"__main__"}).bytes_of(runner)
    except Exception as error:
        raise CortexBPError(
            f"the function and the grid can't be sent to workers: {error}. Make that object inside the function"
        ) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also sends the user's memoised functions by value, and cached numba functions by name."""

    def __init__(self, modules: Collection[str]) -> None:
        self._buffer, self._modules = io.BytesIO(), modules
        super().__init__(self._buffer)

    def bytes_of(self, runner: CellRunner) -> bytes:
        self.dump(runner)
        return self._buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is MEMOISED and value.__module__ in self._modules:
            return _memoised, (value.__wrapped__, value.cache_parameters())
        if _is_cached_kernel(value):  # A copy would lose its disk cache, and compile again.
            return value.__name__
        return super().reducer_override(value)


def _memoised(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)  # type: ignore[no-any-return]


def _is_cached_kernel(value: Any) -> bool:
    if type(value).__name__ != "CPUDispatcher" or not value.stats.cache_path or value.__module__ == "__main__":
        return False
    return getattr(sys.modules.get(value.__module__), value.__name__, None) is value
