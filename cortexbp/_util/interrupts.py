"""Holding Ctrl-C back until a piece of work can stop without losing anything."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_interrupt(on_press: Callable[[], object] = lambda: None) -> Iterator[Callable[[], bool]]:
    """Hold Ctrl-C back inside the block, and raise ``KeyboardInterrupt`` on leaving it.

    Yields a function that says whether Ctrl-C has been pressed, so that long work can stop
    early at a safe place. A second Ctrl-C raises at once. Nested blocks share the outermost
    one, which is the one that raises. Outside the main thread, which gets no signals, and under
    a handler of the user's own, nothing changes and the function always returns False.
    `on_press` is called at the first Ctrl-C.
    """
    previous = signal.getsignal(signal.SIGINT)
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and isinstance(previous, _Handler):
        yield previous.was_pressed
        return
    handler = _Handler(on_press)
    if not in_main_thread or previous is not signal.default_int_handler:
        yield handler.was_pressed
        return
    try:
        signal.signal(signal.SIGINT, handler)
        yield handler.was_pressed
    finally:
        signal.signal(signal.SIGINT, previous)
    if handler.was_pressed():
        raise KeyboardInterrupt


class _Handler:
    """A signal handler that notes the first Ctrl-C and raises on any later one."""

    def __init__(self, on_press: Callable[[], object]) -> None:
        self._pressed, self._on_press = False, on_press

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        if self._pressed:
            raise KeyboardInterrupt
        self._pressed = True
        self._on_press()

    def was_pressed(self) -> bool:
        return self._pressed
