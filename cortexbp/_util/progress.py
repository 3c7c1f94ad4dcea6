"""A progress bar on stderr that appears only once work has proved long."""

import sys
import time
from threading import Lock
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

_PATIENCE_SECONDS = 1.0


class Progress:
    """A context manager. `shown=None` shows the bar in a terminal or a notebook, and not in a pipe."""

    def __init__(self, description: str, total: float, shown: bool | None = None) -> None:
        self._description, self._total, self._shown = description, total, shown
        self._done = 0.0
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._bar: rich.progress.Progress | None = None
        self._lock = Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, amount: float = 1) -> None:
        """Safe to call from several threads."""
        with self._lock:
            self._done += amount
            if self._bar is None and time.monotonic() > self._due and self._should_show():
                self._bar = self._start()
            if self._bar:
                self._bar.update(self._bar.task_ids[0], completed=self._done)

    def _should_show(self) -> bool:
        if self._shown is not None:
            return self._shown
        from multiprocessing import parent_process

        # A worker would draw over the bar of the process that started it.
        return parent_process() is None and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def _start(self) -> "rich.progress.Progress":
        from rich import console, markup, progress

        bar = progress.Progress(console=console.Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(markup.escape(self._description), total=self._total)
        bar.start()
        return bar
