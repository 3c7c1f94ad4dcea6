import csv
import math
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

import cortexbp as cb
from cortexbp.io.formats.results import results_frame

# Z = 10, and 3 with b=u. The best joint state is (+y, v).
MODEL = cb.FactorGraph({"@a": ["x", "+y"], "b": ["u", "v", "w"]}, [(["@a", "b"], [[1, 3, 0], [2, 4, 0]])])
BATCH = replace(cb.Evidence.of(MODEL.variables, [{}, {"b": "u"}, {"b": "w"}]), ids=("=1+1", "-5", "é"), id_name="mouse")


def written(result, path):
    cb.write_results(result, path)
    title, *numbers = path.read_text().split()
    return [title, *map(float, numbers)]


def test_the_table_has_a_row_for_each_trial():
    beliefs = cb.exact(MODEL, BATCH).beliefs
    frame = results_frame(beliefs, status=["a", "b", "c"], sweeps=4, absent=None, masked=beliefs["b"]["u"])
    assert list(frame) == ["mouse", "status", "sweeps", "masked", "@a=x", "@a=+y", "b=u", "b=v", "b=w"]
    assert frame.iloc[1].tolist() == pytest.approx(["-5", "b", 4, 1, 1 / 3, 2 / 3, 1, 0, 0])
    assert all(cell is pd.NA for cell in frame.iloc[2, 3:])


def test_csv_keeps_formulas_as_text(tmp_path):
    beliefs = cb.exact(MODEL, BATCH).beliefs
    result = SimpleNamespace(beliefs=beliefs, to_frame=lambda: results_frame(beliefs, score=-1.5))
    cb.write_results(result, path := tmp_path / "a.csv")
    header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    assert header[:4] == ["mouse", "score", "'@a=x", "'@a=+y"]
    assert [row[:2] for row in rows] == [["'=1+1", "-1.5"], ["-5", "-1.5"], ["é", "-1.5"]]
    assert float(rows[1][2]) == beliefs["@a"]["x"][1]
    assert rows[2][2:] == [""] * 5


def test_uai_results(tmp_path):
    posterior = cb.exact(MODEL)
    assert written(posterior, tmp_path / "a.MAR") == pytest.approx(["MAR", 2, 2, 0.4, 0.6, 3, 0.3, 0.7, 0])
    assert written(posterior, tmp_path / "a.PR") == pytest.approx(["PR", 1])
    assert written(cb.exact(MODEL, mode="max"), tmp_path / "a.uai.MAP") == ["MAP", 2, 1, 1]


def test_a_batch_opens_with_its_number_of_trials(tmp_path):
    assert written(cb.exact(MODEL, BATCH), tmp_path / "a.PR") == pytest.approx(["PR", 3, 1, math.log10(3), -math.inf])
    assert written(cb.exact(MODEL, [{}, {"b": "u"}], "max"), tmp_path / "a.MAP") == ["MAP", 2, 2, 1, 1, 2, 1, 0]


@pytest.mark.parametrize(
    ("evidence", "mode", "name", "message"),
    [
        (None, "sum", "a.MAP", "only max mode"),
        (None, "max", "a.MAR", "holds marginals"),
        (BATCH, "sum", "a.MAR", "trial 2 is impossible"),
        (None, "sum", "a.doc", "must end in"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, evidence, mode, name, message):
    with pytest.raises(cb.CortexBPError, match=message):
        cb.write_results(cb.exact(MODEL, evidence, mode), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_labels_follow_the_id_and_displace_no_column(tmp_path):
    table = pd.DataFrame({"status": ["ill", "=well"], "b": ["u", "v"], "rt": [0.5, None]})
    cb.write_results(cb.simulate(cb.wire(MODEL), table), tmp_path / "a.csv")
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header[:4] == ["trial", "status.1", "rt", "status"]
    assert [row[:4] for row in rows] == [["0", "ill", "0.5", "converged"], ["1", "'=well", "", "converged"]]


@pytest.mark.parametrize(("evidence", "assignment"), [({}, None), ([{}, {}], [{"@a": "x", "b": "u"}, None])])
def test_a_trial_with_no_assignment_is_not_written_as_zeros(tmp_path, evidence, assignment):
    result = SimpleNamespace(beliefs=cb.exact(MODEL, evidence, "max").beliefs, mode="max", assignment=assignment)
    for name, message in (("a.MAP", "has no assignment: a bounded search"), ("a.MAR", "holds marginals")):
        with pytest.raises(cb.CortexBPError, match=message):
            cb.write_results(result, tmp_path / name)
