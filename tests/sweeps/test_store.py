import json
import threading
from functools import partial

import numpy as np
import pytest
import xarray as xr

import cortexbp as cb


def logged(log, a, b=0):
    with log.open("a") as file:
        file.write(f"{a} ")
    if (log.parent / f"break {a}").exists():
        raise OSError("the disk is away")
    trace = xr.DataArray([0.1, np.nan], {"state": ["é", "$"]}, attrs={"units": "Hz"})
    return {"b10": 10 * b + 1 / 3, "trace": trace, "text": "NaN", "none": None, "ok": True, "huge": np.inf}


@pytest.fixture
def resume(tmp_path):
    """Sweeps into one store, and gives the result and the values of `a` that had to be run."""

    def resume(grid, **options):
        (log := tmp_path / "log").write_text("")
        result = cb.sweep(partial(logged, log), grid, store=tmp_path / "store", **options)
        return result, log.read_text().split()

    return resume


def test_a_second_call_runs_nothing_and_gives_the_same(resume):
    (first, ran), (second, ran_again) = resume({"a": [1, 2]}), resume({"a": [1, 2]})
    assert (ran, ran_again) == (["1", "2"], [])
    xr.testing.assert_identical(first, second)
    assert first.dtypes == second.dtypes


def test_a_wider_grid_reuses_what_is_there(resume):
    resume({"a": [0, 1]})
    assert resume({"a": np.linspace(1, 0, 3)})[1] == ["0.5"]
    result, ran = resume({"b": [0, 5], "a": [1]})  # b=0 is the default
    assert ran == ["1"]
    assert result.b10.values.tolist() == [[1 / 3], [50 + 1 / 3]]
    assert resume({"a": {"one": 1}, "b": [5]})[1] == []
    assert resume({"a": [True, "1"]})[1] == ["True", "1"]


def test_keys_follow_content_and_not_labels_or_caches(resume):
    def circuit(seed):
        return cb.wire(cb.generators.ising_grid(2, seed=seed))

    used = circuit(1)
    assert len(resume({"a": [used, circuit(2)]})[1]) > 0
    _ = used.populations, used.model.factors[0], used.model.variables.index(0), used.cached("key", list)
    assert resume({"a": [circuit(2), used]})[1] == []
    assert resume({"a": [circuit(3)]})[1] != []
    renamed = [cb.FactorGraph({name: 2}) for name in "xy"]
    resume({"a": renamed[:1]})
    assert resume({"a": renamed[1:]})[1] != []


def test_a_failed_cell_is_not_stored(resume, tmp_path):
    (tmp_path / "break 2").touch()
    with pytest.raises(cb.SweepFailed, match="a=2: OSError"):
        resume({"a": [1, 2, 3]})
    (tmp_path / "break 2").unlink()
    result, ran = resume({"a": [1, 2, 3]})
    assert ran == ["2"]
    assert "failure" not in result.coords


@pytest.mark.parametrize("damage", ["", '{"results": {"b10"', "[]", '{"results": {"x": {"values": "AAAA"}}}'])
def test_a_damaged_cell_is_run_again(resume, tmp_path, damage):
    whole, _ = resume({"a": [1, 2]})
    next(tmp_path.glob("store/*/*.json")).write_text(damage)
    result, ran = resume({"a": [1, 2]})
    assert len(ran) == 1
    xr.testing.assert_identical(result, whole)
    assert resume({"a": [1, 2]})[1] == []


def test_another_function_is_refused_and_nothing_is_touched(resume, tmp_path):
    resume({"a": [1]})
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
    with pytest.raises(cb.CortexBPError, match="another or a changed function"):
        cb.sweep(lambda a: {"b10": 0}, {"a": [1, 2]}, store=tmp_path / "store")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.json")} == before


def test_the_refusal_names_what_changed(tmp_path):
    def scaled(gain, offset):
        return lambda a: {"y": gain * a + offset}

    cb.sweep(scaled(1, 0), {"a": [1]}, store=tmp_path)
    with pytest.raises(cb.CortexBPError, match=r"\(changed: gain\)"):
        cb.sweep(scaled(2, 0), {"a": [1]}, store=tmp_path)


def test_a_store_with_no_cell_yet_takes_the_mended_function(tmp_path):
    with pytest.raises(cb.SweepFailed):
        cb.sweep(lambda a: {"y": a / 0}, {"a": [1]}, store=tmp_path)
    assert cb.sweep(lambda a: {"y": a / 2}, {"a": [1]}, store=tmp_path).y.item() == 0.5


def test_a_function_that_fills_a_memo_is_still_itself(tmp_path):
    memo = {}

    def cell(a):
        return {"y": memo.setdefault(a, a * a)}

    cb.sweep(cell, {"a": [1, 2]}, store=tmp_path)
    assert cb.sweep(cell, {"a": [1, 2, 3]}, store=tmp_path).y.values.tolist() == [1, 4, 9]
    memo[4] = -1
    with pytest.raises(cb.CortexBPError, match="changed: memo"):
        cb.sweep(cell, {"a": [4]}, store=tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "format version 3"),
        ({"cortexbp": "0.0.0"}, "made by cortexbp 0.0.0"),
        ({"Python": "3.0"}, "made by Python 3.0"),
        ({"format": "other"}, "not the record of a sweep"),
        ({"current": "../elsewhere"}, "damaged"),
    ],
)
def test_stores_from_elsewhere(resume, tmp_path, change, message):
    resume({"a": [1]})
    manifest = tmp_path / "store" / "sweep.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(cb.CortexBPError, match=message):
        resume({"a": [1]})


def test_a_store_needs_a_folder_of_its_own(tmp_path):
    (tmp_path / "thesis.tex").touch()
    for path, message in ((tmp_path, "holds other files"), (tmp_path / "thesis.tex", "cannot use")):
        with pytest.raises(cb.CortexBPError, match=message):
            cb.sweep(lambda a: {}, {"a": [1]}, store=path)


def test_what_cannot_be_compared_cannot_be_stored(tmp_path):
    local = threading.local()
    for function, values in ((lambda a: {"y": bool(local)}, [1]), (lambda a: {"y": True}, [local])):
        assert cb.sweep(function, {"a": values}).y.item()
        with pytest.raises(cb.CortexBPError, match="holds a _local"):
            cb.sweep(function, {"a": values}, store=tmp_path)
