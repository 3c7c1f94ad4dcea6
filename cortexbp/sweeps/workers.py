"""Worker processes: how the function reaches them, and how they start and run it."""

import hashlib
import io
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from typing import Any

import cloudpickle
import psutil

from cortexbp.errors import CortexBPError
from cortexbp.sweeps.cells import BatchResult, CellRunner
from cortexbp.sweeps.fingerprints import MEMOISED, UserCode

_WATCH_SECONDS = 0.2
_modules_checked_at = psutil.Process().create_time() - 1  # It is known only to the second.


def run_batch(token: str, serialised: Any, cells: Sequence[int], caller: int, modules: Collection[str]) -> BatchResult:
    """Run a batch of the sweep that `token` stands for. Each thread loads a sweep's runner once, and keeps it."""
    runners, thread = _runners(token), threading.get_ident()
    if thread not in runners:
        if not runners and os.getpid() != caller:
            _forget_edited_modules(modules)
        try:
            runners[thread] = pickle.loads(serialised)
        except Exception as error:
            raise CortexBPError(f"a worker could not load the function and the grid: {error!r}") from error
    return runners[thread].run(cells)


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


def environment_digest(modules: Collection[str]) -> str:
    """A digest of what a worker takes over when it starts. Idle workers are reused only while it holds."""
    files = sorted(filter(None, (getattr(sys.modules.get(name), "__file__", None) for name in modules)))
    edits = [os.stat(file).st_mtime_ns for file in files if os.path.exists(file)]
    return hashlib.sha256(ascii((os.getcwd(), sys.path, sorted(os.environ.items()), edits)).encode()).hexdigest()


def start_local_worker(caller: int, _environment_digest: str) -> None:
    """A local worker leaves Ctrl-C to the calling process, and does not outlive it."""

    def watch() -> None:
        while os.getppid() == parent and psutil.pid_exists(caller):
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def serialise(runner: CellRunner, modules: Collection[str]) -> bytes:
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
