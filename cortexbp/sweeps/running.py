"""`sweep`: run what the store lacks, and gather every cell into one Dataset."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from cortexbp._util import checks
from cortexbp._util.files import PathLike
from cortexbp._util.lazy import xr
from cortexbp._util.progress import Progress
from cortexbp.errors import CortexBPError
from cortexbp.sweeps.cells import CellRunner, Executor, run_cells
from cortexbp.sweeps.fingerprints import Fingerprint, UserCode
from cortexbp.sweeps.grid import Grid
from cortexbp.sweeps.records import Failure, Record
from cortexbp.sweeps.store import Store

_MOST_FAILURES_SHOWN = 5


class SweepFailed(CortexBPError):
    """Some cells of a sweep failed, after all the others had run.

    `result` is the Dataset, with NaN for the failed cells. `failures` has an (arguments, message, traceback) for each.

    >>> import cortexbp as cb
    >>> try:
    ...     cb.sweep(lambda x: {"inverse": 1 / x}, {"x": [2, 0]})
    ... except cb.SweepFailed as error:
    ...     print(error.result.inverse.values, error.failures[0][0])
    [0.5 nan] {'x': 0}
    """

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

    `grid` maps each argument's name to a list of values, or to a dict from labels to values. Each combination is a
    cell. `function` returns a dict of numbers, texts, arrays, beliefs or runs, and must give the same for the same
    arguments: pass it a seed. Each entry becomes a variable of the Dataset, over the grid's dimensions and then
    its own. Masked values, such as impossible trials, become NaN.

    `jobs` is the number of local processes, at most one for each core; -1 takes all the cores. With `client` (a Dask
    client, cluster or scheduler address) the cells run there instead.

    `store` is a folder that keeps each cell as it finishes, so that another call runs only what is missing. If a
    file that the cells read has changed, they are run again. If the function has changed, the store is refused.

    If cells fail, the others still run, and then `SweepFailed` is raised. With `on_error="mark"` the Dataset is
    returned with a warning, and its coordinate `failure` holds the message of each failed cell. `progress` shows or
    hides the progress bar, which by default appears in a terminal or notebook after one second.

    >>> import cortexbp as cb
    >>> def rain(grass):
    ...     return {"p": cb.exact(cb.examples.sprinkler(), {"W": grass}).beliefs["R"]["yes"]}
    >>> result = cb.sweep(rain, {"grass": ["no", "yes"]})
    >>> round(result.p.sel(grass="yes").item(), 3)
    0.058
    """
    if not callable(function):
        raise CortexBPError(f"a sweep needs a function, not {function!r:.80}")
    checks.one_of("on_error", on_error, ("raise", "mark"))
    jobs = jobs if jobs == -1 else checks.whole_number("jobs, unless it is -1,", jobs, least=1)
    user_code = UserCode(function)
    fingerprint = Fingerprint() if store is None else user_code.fingerprint(function)
    cells = Grid.of(grid, function, partial(user_code.fingerprint, names=fingerprint.names))
    runner = CellRunner(function, cells, None)
    if store is not None:
        _require_readable("the function", [fingerprint])
        _require_readable("the grid", cells.value_fingerprints)
        runner.store = Store.open(store, fingerprint, user_code)
    records, failures = _stored_records(runner), dict[int, Failure]()
    if missing := [cell for cell in range(cells.size) if cell not in records]:
        with ExitStack() as cleanup:
            bar = cleanup.enter_context(Progress("sweep", len(missing), progress))
            if runner.store:
                runner.store.add_grid(cells)
                cleanup.callback(runner.store.accept, function)
            executor = _executor(runner, fingerprint, jobs, client, cleanup)
            for batch in cleanup.enter_context(closing(run_cells(executor, missing))):
                if runner.store:
                    runner.store.add_inputs(batch.inputs)
                for cell, outcome in batch.outcomes.items():
                    if isinstance(outcome, Failure):
                        failures[cell] = outcome
                    else:
                        records[cell] = outcome
                        runner.keep(cell, outcome)
                bar.advance(len(batch.outcomes))
        if runner.store and (changed := runner.store.changed_input(fingerprint, user_code)):
            message = f"{changed} is not as some cells read it, so the next call will run them all again"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _result(cells, records, failures, on_error)


def _require_readable(subject: str, fingerprints: list[Fingerprint]) -> None:
    if kinds := [kind for fingerprint in fingerprints for kind in fingerprint.unreadable]:
        raise CortexBPError(
            f"{subject} holds a {kinds[0]}, whose content can't be read, so a store could not tell "
            "when it changes. Make that object inside the function"
        )


def _stored_records(runner: CellRunner) -> dict[int, Record]:
    if not runner.store or not (stored := runner.store.keys()):
        return {}
    keys = map(runner.grid.key, range(runner.grid.size))
    found = ((cell, runner.store.get(key)) for cell, key in enumerate(keys) if key in stored)
    return {cell: record for cell, record in found if record is not None}


def _executor(runner: CellRunner, fingerprint: Fingerprint, jobs: int, client: Any, cleanup: ExitStack) -> Executor:
    import joblib

    workers = joblib.cpu_count() if jobs == -1 else min(jobs, joblib.cpu_count())
    if client is None and workers == 1:
        return replace(runner, fingerprint=fingerprint)
    from cortexbp.sweeps.workers import DaskWorkers, LocalWorkers, dask_client

    if not runner.store:
        fingerprint = UserCode(runner.function).fingerprint(runner.function)
    modules = sorted(fingerprint.modules.union(*(value.modules for value in runner.grid.value_fingerprints)))
    if client is None:
        return LocalWorkers(runner, modules, workers)
    return DaskWorkers(runner, modules, dask_client(client, cleanup))


def _result(grid: Grid, records: dict[int, Record], failures: dict[int, Failure], on_error: str) -> "xr.Dataset":
    from cortexbp.sweeps.dataset import dataset_of

    result, failures = dataset_of(grid, records, failures)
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
    error.failures = [(grid.arguments(cell), failure.message, failure.traceback) for cell, failure in failures.items()]
    if first := error.failures[0][2]:
        error.add_note(f"\nThe first failure:\n{first.rstrip()}")
    raise error
