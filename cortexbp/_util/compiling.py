"""Decorators for numba kernels, with a disk cache that is safe to rely on."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])
_NOTICE = "cortexbp: compiling kernels for this machine; they are kept for later runs"


def kernel(function: Function, **options: Any) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    numba checks only the function's own file for changes, so the cached name also carries a digest of
    every module in its folder. A kernel may call compiled code in that folder alone.
    """
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename).parent)
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # No folder is writable: compile in every process.
        compiled.enable_caching()
        compiled.compile = _one_process_at_a_time(compiled)
    return cast(Function, compiled)


def _one_process_at_a_time(compiled: Any) -> Callable[[Any], Any]:
    """Workers that need the same kernel wait for the first to compile it, and then find it in the cache."""
    compile_or_load, path = compiled.compile, Path(compiled.stats.cache_path) / f"{compiled.py_func.__name__}.lock"

    def locked(signature: Any) -> Any:
        with global_compiler_lock, ExitStack() as held:
            with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
                held.enter_context(FileLock(path))
            return compile_or_load(signature)

    return locked


def helper(function: Function, **options: Any) -> Function:
    """Compile a function that only kernels call."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, error_model="numpy", **wrappers, **options))


def within_range(call: Callable[[], object]) -> bool:
    """Make the call, and say whether no float under- or overflowed in it.

    NumPy reads the processor's flags after any ufunc, so the kernel pays nothing for the check.
    `call` must not use NumPy itself, which would clear them.
    """
    faults: list[str] = []
    with np.errstate(all="ignore", under="call", over="call", call=lambda kind, _: faults.append(kind)):
        np.frompyfunc(lambda _: call(), 1, 1)(0)
    return not faults


@cache
def _digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:12]


@cache
def _give_notice() -> None:
    print(_NOTICE, file=sys.stderr, flush=True)


class _CompileListener(event.Listener):  # type: ignore[misc]
    """numba sends this event only when the cache has missed."""

    def on_start(self, compiling: Any) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith("cortexbp."):
            _give_notice()

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())
