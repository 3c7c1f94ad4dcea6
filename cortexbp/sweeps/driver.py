"""`sweep`: run what the store lacks, and gather every cell into one Dataset."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from cortexbp._util import checks
from cortexbp._util.files import PathLike
from cortexbp._util.progress import Progress
from cortexbp.errors import CortexBPError
from cortexbp.sweeps.batching import reports
from cortexbp.sweeps.engines import Cluster, Engine, InProcess, Local, connected
from cortexbp.sweeps.grid import Grid
from cortexbp.sweeps.identity import Identities
from cortexbp.sweeps.job import Job
from cortexbp.sweeps.records import Failure, Record
from cortexbp.sweeps.store import Store, require_readable

if TYPE_CHECKING:
    import xarray as xr

_MOST_FAILURES_SHOWN = 5


class SweepFailed(CortexBPError):
    """Some cells failed. `result` holds all the others, and `failures` each one's (arguments, message, traceback)."""

    result: "xr.Dataset"
    failures: list[tuple[dict[str, Any], str, str]]


def sweep(
    function: Callable[..., Mapping[Any, Any]],
    grid: Mapping[str, Any],
    *,
    jobs: int = 1,
    store: PathLike | None = None,
    client: Any = None,
    on_error: str = "raise",
    progress: bool | None = None,
) -> "xr.Dataset":
    """Call `function` with every combination of the grid's values, and return its results along their labels.

    `grid` maps each argument's name to a list of values, or to a dict from labels to values. `function` returns a
    dict of numbers, texts or arrays, and must depend on nothing but its arguments: pass it a seed.

    `jobs` is the number of local processes, at most one for each core; -1 takes all the cores. With `client` (a Dask
    client, cluster or scheduler address) the cells run there instead. `store` is a folder that keeps each cell as it
    finishes, so that another call runs only what is missing.

    If cells fail, the others still run, and then `SweepFailed` is raised. With `on_error="mark"` the Dataset is
    returned with a warning, and its coordinate `failure` holds the message of each failed cell.
    """
    if not callable(function):
        raise CortexBPError(f"a sweep needs a function, not {function!r:.80}")
    checks.one_of("on_error", on_error, ("raise", "mark"))
    jobs = jobs if jobs == -1 else checks.whole_number("jobs, unless it is -1,", jobs, least=1)
    identities = Identities(function)
    cells = Grid.of(grid, function, identities)
    if store is not None:
        require_readable(identities, "the grid")
    job = Job(function, cells, None if store is None else Store.open(store, function))
    records, failures = _stored(job), dict[int, Failure]()
    if missing := [cell for cell in range(cells.size) if cell not in records]:
        with ExitStack() as cleanup:
            bar = cleanup.enter_context(Progress("sweep", len(missing), progress))
            if job.store:
                cleanup.callback(job.store.follow, function)
            engine = _engine(job, identities, jobs, client, cleanup)
            for report in cleanup.enter_context(closing(reports(engine, missing))):
                for cell, outcome in report.outcomes.items():
                    if isinstance(outcome, Failure):
                        failures[cell] = outcome
                    else:
                        records[cell] = outcome
                        job.keep(cell, outcome)
                bar.advance(len(report.outcomes))
    return _result(cells, records, failures, on_error)


def _stored(job: Job) -> dict[int, Record]:
    if not job.store or not (kept := job.store.keys()):
        return {}
    keys = map(job.grid.key, range(job.grid.size))
    found = ((cell, job.store.get(key)) for cell, key in enumerate(keys) if key in kept)
    return {cell: record for cell, record in found if record is not None}


def _engine(job: Job, identities: Identities, jobs: int, client: Any, cleanup: ExitStack) -> Engine:
    import joblib

    workers = joblib.cpu_count() if jobs == -1 else min(jobs, joblib.cpu_count())
    if client is None and workers == 1:
        return InProcess(job)
    identities.digest(job.function)  # to find the user's modules
    modules = identities.modules
    return Local(job, modules, workers) if client is None else Cluster(job, modules, connected(client, cleanup))


def _result(grid: Grid, records: dict[int, Record], failures: dict[int, Failure], on_error: str) -> "xr.Dataset":
    from cortexbp.sweeps.dataset import dataset_of, misfits

    failures = dict(sorted((failures | misfits(grid, records)).items()))
    result = dataset_of(grid, {cell: its for cell, its in records.items() if cell not in failures}, failures)
    if not failures:
        return result
    shown = [f"  {grid.describe(cell)}: {failures[cell].message}" for cell in list(failures)[:_MOST_FAILURES_SHOWN]]
    if len(failures) > len(shown):
        shown.append(f"  and {len(failures) - len(shown):,} more")
    message = "\n".join([f"{len(failures):,} of {grid.size:,} cells failed:", *shown])
    if on_error == "mark":
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return result
    error = SweepFailed(f"{message}\nThe other cells are in this error's `result`.")
    error.result = result
    error.failures = [(grid.arguments(cell), its.message, its.traceback) for cell, its in failures.items()]
    if first := error.failures[0][2]:
        error.add_note(f"\nThe first failure:\n{first.rstrip()}")
    raise error
