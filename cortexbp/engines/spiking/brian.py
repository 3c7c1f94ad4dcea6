"""Brian2, without its changes to the rest of the process."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from cortexbp._util import checks
from cortexbp.errors import CortexBPError

TARGETS = ("auto", "numpy", "cython")
# Brian2's preferences, device and running flag belong to the process, so threads take turns.
_TURN = threading.RLock()


def _imported() -> Any:
    """The import takes over uncaught exceptions, warnings and Ctrl-C, which then ends a run as if it were whole."""
    if "brian2" in sys.modules:
        return sys.modules["brian2"]
    if threading.current_thread() is not threading.main_thread():
        raise CortexBPError("Brian2 must first be loaded in the main thread: run `with cb.using_brian2(): pass` there")
    hook, handler, show = sys.excepthook, signal.getsignal(signal.SIGINT), warnings.showwarning
    try:
        return import_module("brian2")
    finally:
        sys.excepthook = hook
        signal.signal(signal.SIGINT, handler)
        if warnings.showwarning is not show:
            logging.captureWarnings(False)


@contextmanager
def remembering_ctrl_c() -> Iterator[Callable[[], None]]:
    """Give a function that raises `KeyboardInterrupt` if Ctrl-C has been pressed.

    Brian2 collects garbage before each run, and Python drops an interrupt that arrives inside a finaliser.
    """
    pressed = False

    def handler(*_: Any) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    def check() -> None:
        if pressed:
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield check
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield check
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def using_brian2(seed: int | None = None, target: str = "numpy") -> Iterator[Any]:
    """Give the `brian2` module, for a `with` block that builds and runs a network.

    Ctrl-C raises `KeyboardInterrupt`. Brian2's random numbers follow `seed`, and NumPy's global generator is
    afterwards as it was. `target` is "numpy" (no compiler), "cython", or "auto" (Cython if there is a compiler).
    """
    checks.one_of("target", target, TARGETS)
    seed = None if seed is None else checks.whole_number("seed", seed) % 2**32
    with _TURN:
        brian = _imported()
        device, prefs = brian.get_device(), brian.prefs
        if not hasattr(device, "rand_buffer"):
            raise CortexBPError('cortexbp runs Brian2 in its runtime mode; call brian2.set_device("runtime") first')
        if target != "numpy":
            compiles = brian.CythonCodeObject.is_available()
            if target == "cython" and not compiles:
                raise CortexBPError('target="cython" needs a C++ compiler, and none works here; "numpy" needs none')
            target = "cython" if compiles else "numpy"
        wanted = {"codegen.target": target, "core.stop_on_keyboard_interrupt": False}
        before, random_state = {name: prefs[name] for name in wanted}, device.get_random_state()
        try:
            prefs.update(wanted)
            device.seed(seed)
            yield brian
        finally:
            prefs.update(before)
            device.set_random_state(random_state)
