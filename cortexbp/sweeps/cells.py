"""Running a batch of cells and storing them, in this process or in a worker."""

import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cortexbp.sweeps.fingerprints import Fingerprint
from cortexbp.sweeps.grid import Grid
from cortexbp.sweeps.inputs import Input, InputTracker
from cortexbp.sweeps.records import Failure, Record, record_of
from cortexbp.sweeps.store import Store

# A batch is handed back unfinished after this long, so that slow cells do not wait behind each other.
LONGEST_BATCH_SECONDS = 0.25


@dataclass(frozen=True)
class BatchResult:
    """What became of a batch. Cells with no outcome were not started."""

    cells: Sequence[int]
    outcomes: dict[int, Record | Failure]
    seconds: float
    inputs: list[Input] = field(default_factory=list)  # that the worker could not store itself


@dataclass(eq=False)
class CellRunner:
    """The function, its grid and its store. Each worker gets a copy."""

    function: Callable[..., Any]
    grid: Grid
    store: Store | None
    fingerprint: Fingerprint | None = None  # of the function, if the cells run in the calling process
    _tracker: InputTracker | None = None

    def run(self, cells: Sequence[int]) -> BatchResult:
        if self.store and not self._tracker:
            self._tracker = InputTracker(self.function, self.store.folder.parent, self.fingerprint)
        # A worker on another machine may not see the store. Then the calling process writes for it.
        store = self.store if self.store and self.store.folder.is_dir() else None
        start, outcomes = time.monotonic(), {}
        for cell in cells:
            outcomes[cell] = self._outcome(cell, store)
            if time.monotonic() - start > LONGEST_BATCH_SECONDS:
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
        if self.store and not self.store.has(key := self.grid.key(cell)):
            self.store.put(key, self.grid.describe(cell), record)
