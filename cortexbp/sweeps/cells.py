"""Running cells in batches and storing them.

`run_cells` cuts the cells into batches that are worth sending, and sends again those that a dead worker took with it.
An `Executor` runs the batches: `CellRunner` itself in this process, or one from workers.py.
"""

import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Protocol

from cortexbp.sweeps.fingerprints import Fingerprint
from cortexbp.sweeps.grid import Grid
from cortexbp.sweeps.inputs import Input, InputTracker
from cortexbp.sweeps.records import Failure, Record, record_of
from cortexbp.sweeps.store import Store

# A batch is handed back unfinished after this long, so that slow cells do not wait behind each other.
_LONGEST_BATCH_SECONDS = 0.25
_LARGEST_BATCH = 2000
_DIED = Failure("its worker died each time; it may have run out of memory, or crashed in compiled code")


@dataclass(frozen=True)
class BatchResult:
    """What became of a batch. Cells with no outcome were not started."""

    cells: Sequence[int]
    outcomes: dict[int, Record | Failure]
    seconds: float
    inputs: list[Input] = field(default_factory=list)  # that the worker could not store itself


Batches = Iterator[Sequence[int]]
Results = Generator[BatchResult, None, None]


@dataclass(eq=False)
class CellRunner:
    """The function, its grid and its store. Each worker gets a copy."""

    function: Callable[..., Any]
    grid: Grid
    store: Store | None
    fingerprint: Fingerprint | None = None  # of the function, if the cells run in the calling process
    _tracker: InputTracker | None = None
    workers = 1  # when it serves as the `Executor` of the calling process

    def run(self, batches: Batches) -> Results:
        yield from map(self.run_batch, batches)

    def run_batch(self, cells: Sequence[int]) -> BatchResult:
        """Run and store cells until they are done or the batch's time is up."""
        if self.store and not self._tracker:
            self._tracker = InputTracker(self.function, self.store.folder.parent, self.fingerprint)
        # A worker on another machine may not see the store. Then the calling process writes for it.
        store = self.store if self.store and self.store.folder.is_dir() else None
        start, outcomes = time.monotonic(), {}
        for cell in cells:
            outcomes[cell] = self._outcome(cell, store)
            if time.monotonic() - start > _LONGEST_BATCH_SECONDS:
                break
        return BatchResult(cells, outcomes, time.monotonic() - start, self._take_inputs())

    def _outcome(self, cell: int, store: Store | None) -> Record | Failure:
        key = self.grid.key(cell) if store else ""
        # A worker that died may have finished this cell first.
        if store and (record := store.get(key)) is not None:
            return record
        arguments, tracker = self.grid.arguments(cell), self._tracker
        try:
            returned = tracker.run(arguments, self.grid.fingerprints(cell)) if tracker else self.function(**arguments)
            record = record_of(returned, arguments)
        except (Exception, SystemExit) as error:
            return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
        finally:
            if store:
                store.add_inputs(self._take_inputs())
        if store:
            store.put(key, self.grid.describe(cell), record)
        return record

    def _take_inputs(self) -> list[Input]:
        return self._tracker.take_new() if self._tracker else []

    def keep(self, cell: int, record: Record) -> None:
        """Store a cell, unless its worker has."""
        if self.store and not self.store.path(key := self.grid.key(cell)).exists():
            self.store.put(key, self.grid.describe(cell), record)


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

    def batches() -> Batches:
        """Deal out the waiting cells, in smaller batches towards the end. joblib runs this in a thread of its own."""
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
                size = min(int(_LONGEST_BATCH_SECONDS / 2 / seconds_per_cell), _LARGEST_BATCH)
                yield result
        waiting.extendleft(sorted(sent - lost_once, reverse=True))
        for cell in sorted(sent & lost_once):
            yield from list(executor.run(iter([[cell]]))) or [BatchResult([cell], {cell: _DIED}, 0.0)]
        lost_once |= sent
        sent.clear()
