"""Stores open without their function. Those in format1/ were written by cortexbp 0.1.0."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import cortexbp as cb
from cortexbp.sweeps import load_store

FORMAT_1 = Path(__file__).parent / "format1"


def test_format_1_keeps_arrays_labels_and_types():
    result = load_store(FORMAT_1 / "arrays")
    assert (result.gain.values.tolist(), result.steps.values.tolist()) == ([0.5, 2], [2, 3])
    np.testing.assert_array_equal(result.trace.sel(gain=2), [[0, 0.2, np.nan], [0, 0.2, 0.4]])
    assert result.trace.attrs == {"units": "Hz"}
    assert (result.belief.sel(belief_0="yes") == 0.75).all()
    assert (result.status.values.tolist(), result.ok.dtype) == ([["fine"] * 2] * 2, bool)
    assert "failure" not in result.coords


def test_format_1_marks_what_was_never_run():
    result = load_store(FORMAT_1 / "interrupted")
    assert result.text.values.tolist() == [["x", "y"], ["xx", ""]]
    assert (result.failure != "").values.tolist() == [[False, False], [False, True]]


@pytest.mark.parametrize(
    ("store", "labels", "values"),
    [
        ("failed", {"x": [-2, 4]}, [-0.5, 0.25]),
        ("widened", {"b": [5, np.nan], "a": [1, 2.5]}, [[15, 30], [10, np.nan]]),
        ("texts", {"who": ["12", "7"], "span": ["(0, 1"], "n": [3]}, [[["12(0, 1"]], [["7(0, 1"]]]),
        ("single", {}, 1),
        (
            "objects",
            {"option": ["Option(gain=2, note='a, b=c')", f"Option(gain=3, note='{'long ' * 11}l..."], "on": [True]},
            [[2], [3]],
        ),
    ],
)
def test_format_1_grids_are_rebuilt(store, labels, values):
    [result] = load_store(FORMAT_1 / store).values()
    xr.testing.assert_equal(result.reset_coords(drop=True), xr.DataArray(values, labels, list(labels)))


def test_format_1_loses_no_cell_to_a_shared_label():
    assert sorted(load_store(FORMAT_1 / "alike").y.values.ravel()) == [1, 2]


def test_a_sweep_leaves_a_store_of_format_1_alone(tmp_path):
    store = shutil.copytree(FORMAT_1 / "failed", tmp_path / "store")
    with pytest.raises(cb.CortexBPError, match=r"made by cortexbp 0\.1\.0.*cb\.load"):
        cb.sweep(lambda x: {"inverse": 1 / x}, {"x": [4]}, store=store)
    assert load_store(store).inverse.sel(x=4) == 0.25


values = st.one_of(st.integers(-9, 9), st.sampled_from([0.5, None, "a", "1", "b, c=d", (1, 2), cb.Sync(0.5)]))


@given(st.dictionaries(st.sampled_from("abc"), st.lists(values, min_size=1, max_size=3, unique=True)))
def test_a_store_opens_as_its_sweep_returned(tmp_path_factory, grid):
    store = tmp_path_factory.mktemp("store")
    result = cb.sweep(lambda a=1, **rest: {"text": repr((a, rest)), "ones": np.ones(2)}, grid, store=store)
    xr.testing.assert_identical(load_store(store), result)


def test_the_dataset_spans_every_grid_and_marks_the_gaps(tmp_path):
    def cell(a, b=0):
        return {"y": 12 / a + b}

    cb.sweep(cell, {"a": [2, 1]}, store=tmp_path)
    with pytest.raises(cb.SweepFailed):
        cb.sweep(cell, {"a": [0, 2.0, 3], "b": [100]}, store=tmp_path)
    result = load_store(tmp_path)
    assert (result.a.values.tolist(), result.b.values.tolist()) == ([0, 1, 2, 3], [0, 100])
    np.testing.assert_array_equal(result.y, [[np.nan, np.nan], [12, np.nan], [6, 106], [np.nan, 104]])
    np.testing.assert_array_equal(result.failure != "", result.y.isnull())


def test_only_the_cells_of_the_latest_inputs_are_loaded(tmp_path):
    def cell(n):
        return {"y": n * int(data.read_text())}

    (data := tmp_path / "data.txt").write_text("3")
    cb.sweep(cell, {"n": [1, 2]}, store=tmp_path / "store")
    data.write_text("4")
    with pytest.warns(RuntimeWarning, match=r"data\.txt has changed"):
        assert load_store(tmp_path / "store").y.values.tolist() == [3, 6]
    with pytest.warns(RuntimeWarning, match="run again"):
        cb.sweep(cell, {"n": [1]}, store=tmp_path / "store")
    data.unlink()
    assert load_store(tmp_path / "store").y.values.tolist() == [4]


def test_a_damaged_cell_is_marked_and_left(tmp_path):
    cb.sweep(lambda n: {"y": n}, {"n": [1, 2]}, store=tmp_path)
    (cell := next(tmp_path.glob("*/*.json"))).write_text("{")
    assert (load_store(tmp_path).failure != "").sum() == 1
    assert cell.read_text() == "{"


def test_cells_are_laid_out_although_their_grid_is_damaged(tmp_path):
    result = cb.sweep(lambda n: {"y": n}, {"n": [1, 2]}, store=tmp_path)
    next(tmp_path.glob("*/grids/*")).write_text("")
    xr.testing.assert_identical(load_store(tmp_path), result)


def test_what_is_no_store_is_refused(tmp_path):
    for folder, message in (
        (tmp_path, "not the store"),
        (tmp_path / "absent", "cannot read"),
        (FORMAT_1, "other files"),
    ):
        with pytest.raises(cb.CortexBPError, match=message):
            load_store(folder)
