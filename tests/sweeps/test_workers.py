import importlib
import os
import sys
import threading
import time
from functools import cache, partial

import joblib
import numpy as np
import pytest
import xarray as xr

import cortexbp as cb


@cache
def grid_model(coupling):
    return cb.generators.ising_grid(3, coupling=coupling)


def noisy(coupling, option, seed):
    noise = np.random.default_rng(seed).normal(size=1 + seed % 3)
    weight = grid_model(coupling).log_score(np.zeros(9, dtype=int))
    return {"weight": weight * option.damping, "noise": noise, "kind": type(option).__name__}


GRID = {"coupling": [0.5, 1], "option": [cb.Sync(0.5), cb.TwoPass(0.25)], "seed": range(25)}


def test_results_are_the_same_on_all_workers(workers, tmp_path):
    alone = cb.sweep(noisy, GRID)
    xr.testing.assert_identical(cb.sweep(noisy, GRID, store=tmp_path, **workers), alone)
    assert len(list(tmp_path.glob("*/*.json"))) == 100
    xr.testing.assert_identical(cb.sweep(noisy, GRID, store=tmp_path), alone)


def test_a_scheduler_address_stands_for_a_client(client):
    result = cb.sweep(lambda n: {"pid": os.getpid()}, {"n": [1]}, client=client.scheduler.address)
    assert result.pid.item() in client.run(os.getpid).values()
    with pytest.raises(cb.CortexBPError, match="must be a Dask client"):
        cb.sweep(lambda: {}, {}, client=2)


def test_cells_run_side_by_side_within_the_cores(workers, tmp_path, monkeypatch):
    def meet(n):
        (tmp_path / str(n)).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return {"pid": os.getpid(), "threads": int(os.environ["OMP_NUM_THREADS"])}

    monkeypatch.setenv("OMP_NUM_THREADS", "999")
    result = cb.sweep(meet, {"n": range(2)}, **workers)
    assert len({os.getpid(), *result.pid.values}) == 3
    assert result.threads.sum() <= max(2, joblib.cpu_count())


def test_slow_cells_after_quick_ones_are_all_run_once(workers, tmp_path):
    def cell(n):
        (tmp_path / str(n)).touch(exist_ok=False)
        time.sleep(0.15 * (60 <= n < 68))
        return {"square": n * n}

    assert cb.sweep(cell, {"n": range(100)}, **workers).square.values.tolist() == [n * n for n in range(100)]


def test_failures_come_back_from_workers(workers):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} {second}")
            self.lock = threading.Lock()

    def cell(n):
        if n == 1:
            raise Odd("cannot be", "pickled")
        return sys.exit(3) if n == 2 else {"y": n}

    with pytest.raises(cb.SweepFailed, match="n=1: Odd: cannot be pickled\n  n=2: SystemExit: 3") as caught:
        cb.sweep(cell, {"n": range(4)}, **workers)
    np.testing.assert_array_equal(caught.value.result.y, [0, np.nan, np.nan, 3])


def test_workers_run_the_code_that_the_caller_holds(workers, tmp_path, monkeypatch):
    (tmp_path / "lab_tools.py").write_text("GAIN = 1\ndef cell(n): return {'y': GAIN * n}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "lab_tools", None)
    del sys.modules["lab_tools"]
    tools = importlib.import_module("lab_tools")
    for tools.GAIN in (2, 3):
        assert cb.sweep(tools.cell, {"n": [1]}, **workers).y.item() == tools.GAIN


def test_large_arguments_reach_workers(workers):
    result = cb.sweep(partial(lambda data, at: {"y": data[at]}, np.arange(500_000)), {"at": [5, 499_999]}, **workers)
    assert result.y.values.tolist() == [5, 499_999]


def test_what_cannot_be_sent_is_named(workers):
    lock = threading.Lock()
    with pytest.raises(cb.CortexBPError, match=r"can't be sent to workers.*lock"):
        cb.sweep(lambda n: {"held": lock.locked()}, {"n": [1]}, **workers)


def test_the_caller_writes_for_workers_that_cannot_see_the_store(dask, tmp_path):
    def hide_the_store():
        from cortexbp.sweeps.store import Store

        Store.put, Store.real_put = lambda *_: None, Store.put

    def show_the_store():
        from cortexbp.sweeps.store import Store

        Store.put = Store.real_put

    dask["client"].run(hide_the_store)
    try:
        cb.sweep(lambda n: {"y": n}, {"n": range(5)}, store=tmp_path, **dask)
    finally:
        dask["client"].run(show_the_store)
    assert len(list(tmp_path.glob("*/*.json"))) == 5


COMPILES = """
    import cortexbp as cb

    def cell(seed):
        return {"first": cb.sample(cb.examples.asia(), 1, seed=seed).iloc[0, 0]}

    cb.sweep(cell, {"seed": range(4)}, jobs=2)
"""


def test_a_kernel_is_compiled_once_among_all_workers(two_jobs, run, tmp_path):
    log = run(COMPILES, NUMBA_CACHE_DIR=str(tmp_path / "cache"), NUMBA_DEBUG_CACHE="1", PYTHONUNBUFFERED="1")
    assert log.count("data saved") == 1
