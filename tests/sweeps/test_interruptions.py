import os
import signal
import sys
import time
from functools import partial

import numpy as np
import psutil
import pytest

import cortexbp as cb

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these tests send POSIX signals")

SCRIPT = """
    import os, sys, time
    from pathlib import Path
    import cortexbp as cb

    def cell(n):
        while n >= 10 and Path(folder, "hold").exists():
            Path(folder, f"held {os.getpid()}").touch()
            time.sleep(0.01)
        with Path(folder, "log").open("a") as log:
            log.write(f"{n} ")
        return {"square": n * n}

    folder, jobs, client = os.getcwd(), int(sys.argv[1]), sys.argv[2] or None
    print(cb.sweep(cell, {"n": range(40)}, jobs=jobs, client=client, store="store").square.values.tolist())
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("where", ["alone", "two_jobs", "dask"])
@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9"])
def test_after_the_caller_stops_only_what_is_missing_is_run(how, where, request, start, run, tmp_path):
    options = {} if where == "alone" else request.getfixturevalue(where)
    address = options["client"].scheduler.address if where == "dask" else ""
    arguments = SCRIPT, options.get("jobs", 1), address
    (tmp_path / "hold").touch()
    caller = start(*arguments)
    wait_for(lambda: len(list(tmp_path.glob("held *"))) == (2 if options else 1))
    if how == "Ctrl-C":
        os.killpg(caller.pid, signal.SIGINT)  # A terminal signals the workers too.
        assert caller.communicate(timeout=60)[1].rstrip().endswith("KeyboardInterrupt")
    else:
        caller.kill()
        caller.wait()
    finished = (tmp_path / "log").read_text().split()
    assert 0 < len(finished) == len(list(tmp_path.glob("store/*/*.json"))) <= 10
    if where != "dask":
        wait_for(lambda: all(is_gone(int(path.name.split()[1])) for path in tmp_path.glob("held *")))
    (tmp_path / "hold").unlink()
    if where == "dask":  # The cluster outlives the caller, and finishes the cells that it had begun.
        wait_for(lambda: not any(options["client"].run(lambda dask_worker: len(dask_worker.state.executing)).values()))

    assert run(*arguments) == str([n * n for n in range(40)])
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(40))


def fatal(folder, deaths, n):
    if n == 7 and len(list(folder.glob("died *"))) < deaths:
        (folder / f"died {os.getpid()}").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    with (folder / "log").open("a") as log:
        log.write(f"{n} ")
    return {"square": n * n}


def test_a_killed_worker_costs_only_the_cells_in_hand(workers, tmp_path):
    result = cb.sweep(partial(fatal, tmp_path, 1), {"n": range(60)}, store=tmp_path / "store", **workers)
    assert result.square.values.tolist() == [n * n for n in range(60)]
    assert len(list(tmp_path.glob("died *"))) == 1
    # joblib also ends the other worker, which may have been about to store a cell.
    assert 60 <= len((tmp_path / "log").read_text().split()) <= 61


@pytest.mark.filterwarnings("ignore:.*some cells read")  # `fatal` lists the folder that it writes to.
def test_a_cell_that_always_kills_its_worker_fails_alone(workers, tmp_path):
    if client := workers.get("client"):  # Otherwise Dask itself tries each batch four times.
        client.cluster.scheduler.allowed_failures = 0
    sweep = partial(cb.sweep, partial(fatal, tmp_path, 3), {"n": range(20)}, store=tmp_path / "store", **workers)
    with pytest.raises(cb.SweepFailed, match="1 of 20 cells failed:\n  n=7: its worker died") as caught:
        sweep()
    np.testing.assert_array_equal(caught.value.result.square, [np.nan if n == 7 else n * n for n in range(20)])
    (tmp_path / "log").unlink()
    assert sweep().square.sel(n=7) == 49
    assert (tmp_path / "log").read_text() == "7 "
