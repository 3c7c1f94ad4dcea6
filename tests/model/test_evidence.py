import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st

import cortexbp as cb

VARIABLES = cb.Variables({"a": ["no", "yes"], "7": ["2", "1", "0"]})
# Long frames are read by column, and short ones by cell.
short_and_long = pytest.mark.parametrize("copies", [1, 300])


def read(given, variables=VARIABLES):
    return cb.Evidence.of(variables, given).likelihoods.tolist()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, [1, 1, 1, 1, 1]),
        ({"a": "yes"}, [0, 1, 1, 1, 1]),
        ({7: 0, np.str_("a"): np.str_("no")}, [1, 0, 0, 0, 1]),
        ({"7": np.array(2)}, [1, 1, 1, 0, 0]),
        ({"7": 2.0}, [1, 1, 1, 0, 0]),
        ({"a": [0.5, 3]}, [0.5, 3, 1, 1, 1]),
        ({"a": np.array([0, 1])}, [0, 1, 1, 1, 1]),
        ({"a": {"yes": 3, "no": 0.5}}, [0.5, 3, 1, 1, 1]),
        ({"a": pd.Series({"yes": 3, "no": 0.5})}, [0.5, 3, 1, 1, 1]),
        ({"a": None, "7": np.nan}, [1, 1, 1, 1, 1]),
        ({"a": pd.NA, "7": np.float32("nan")}, [1, 1, 1, 1, 1]),
        (pd.Series({"7": 1, "a": "no"}), [1, 0, 0, 1, 0]),
    ],
)
def test_one_trial(given, expected):
    assert read(given) == [expected]
    assert not cb.Evidence.of(VARIABLES, given).batch


BATCH = [[0, 1, 0, 0, 1], [1, 1, 1, 0, 0], [1, 0, 1, 1, 1]]


def test_batches_from_dicts_and_arrays():
    assert read([{"a": "yes", 7: 0}, {"7": "2"}, {"a": "no"}]) == BATCH
    assert read(cb.Evidence.from_states(VARIABLES, [[1, 2], [-1, 0], [0, -1]])) == BATCH
    padded = [[[*row[:2], 0], row[2:]] for row in BATCH]
    assert read(cb.Evidence.from_likelihoods(VARIABLES, padded)) == BATCH
    assert cb.Evidence.of(VARIABLES, [{}]).batch


@short_and_long
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.Series(["yes", None, "no"]), pd.Series([0, 2, np.nan])),
        (pd.Series(["yes", "", "no"], dtype=object), pd.Series([0, 2, None], dtype="Int64")),
        (pd.Series(["yes", None, "no"], dtype="category"), pd.Series(["0", 2, None], dtype=object)),
        (pd.Series([[0, 1], None, {"no": 1, "yes": 0}]), pd.Series([0, 2, None], dtype=object)),
    ],
)
def test_frames_of_any_column_type(first, second, copies):
    frame = pd.concat([pd.DataFrame({7: second, "a": first})] * copies)
    assert read(frame) == BATCH * copies


@short_and_long
def test_awkward_state_names_stay_names(copies):
    states = ["NA", "None", "TRUE", "0", "1.0", "1", "nan"]
    variables = cb.Variables({"v": states})
    assert read(pd.DataFrame({"v": states * copies}), variables) == np.eye(7).tolist() * copies
    typed = pd.DataFrame({"v": pd.Series([True, 0, 1.0, 1] * copies, dtype=object)})
    assert read(typed, variables) == np.eye(7)[2:6].tolist() * copies


@short_and_long
def test_an_error_names_the_trial(copies):
    frame = pd.DataFrame({"a": ["no"] * copies + ["yess"]}, index=[*range(copies), "last"])
    with pytest.raises(cb.CortexBPError, match=r"trial last: .*Did you mean 'yes'"):
        read(frame)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"b": "no"}, "unknown variable 'b'.*Valid names: a, 7"),
        ({"b": None}, "unknown variable 'b'"),
        ({"a": 1}, "no state '1'.*no, yes"),
        ({7: 0, "7": 1}, "variable '7' twice"),
        ({"a": [1, 1, 1]}, r"shape \(3,\)"),
        ({"a": [1, -1]}, "not negative"),
        ({"a": [1, np.nan]}, "finite"),
        ({"a": {"yes": 1}}, r"no entry for \(no\)"),
        ([{}, {"a": "maybe"}], "^trial 1: "),
        ([], "no trials"),
        ("a=yes", "must be a dict"),
        (pd.DataFrame({"a": []}), "no trials"),
        (pd.DataFrame({"b": [""]}), "unknown variable 'b'"),
        (pd.DataFrame([[0, 1]], columns=[7, "7"]), "column '7' twice"),
        (cb.Evidence.of(cb.Variables({"a": 5}), None), "other variables"),
    ],
)
def test_bad_evidence(given, message):
    with pytest.raises(cb.CortexBPError, match=message):
        read(given)


@pytest.mark.parametrize("states", [[0, 3], [-2, 0], [0.0, 1.0], [0]])
def test_bad_positions(states):
    with pytest.raises(cb.CortexBPError, match="-1 or a position"):
        cb.Evidence.from_states(VARIABLES, states)


def test_evidence_describes_itself():
    evidence = cb.Evidence.of(VARIABLES, [{}, {"a": "yes", 7: [0, 2, 0]}])
    assert evidence.as_dict(1) == {"a": "yes", "7": [0, 2, 0]}
    assert "a=yes" in str(evidence.impossible(1))


def test_soft_evidence_is_a_likelihood():
    model = cb.BayesNet({"a": 2}, [cb.CPT("a", [], [0.9, 0.1])])
    assert cb.exact(model, {"a": [0.5, 0.5]}).beliefs["a"].to_numpy() == pytest.approx([0.9, 0.1])


def test_a_batch_beyond_memory_is_refused(monkeypatch):
    monkeypatch.setenv("CORTEXBP_MEMORY_GB", "0.00001")
    with pytest.raises(cb.TooLarge, match="1,000 trials"):
        read([{}] * 1000)


def test_a_masked_value_is_unobserved_and_a_missing_trial_is_refused():
    evidence = cb.Evidence.of(cb.examples.sprinkler().variables, [{"W": np.ma.masked, "S": "no"}])
    assert evidence.trial(-1).as_dict() == {"S": "no"}
    for trial in (1, 0.5, "a"):
        with pytest.raises(cb.CortexBPError, match="there is no trial"):
            evidence.trial(trial)


def by_every_route(cell, states, folder):
    """The state that a cell names, or None, from a dict, short and long frames, CSV and JSON."""
    model = cb.FactorGraph({"v": states})
    (folder / "a.csv").write_text(f'id,v\n1,"{cell}"\n', "utf-8")
    (folder / "a.json").write_text(json.dumps({"v": cell}))
    given = [{"v": cell}, pd.DataFrame({"v": [cell]}), pd.DataFrame({"v": [cell] * 300})]
    given += [cb.read_evidence(folder / name, model) for name in ("a.csv", "a.json")]
    return {cb.Evidence.of(model.variables, one).as_dict().get("v") for one in given}


@pytest.mark.parametrize(
    ("cell", "states", "expected"),
    [
        (" YES ", ["no", "yes"], "yes"),
        (2, ["1.0", "2.0"], "2.0"),
        (0.5, ["0.25", "0.50"], "0.50"),
        ("0,5", ["0.5", "1"], "0.5"),
        (True, ["false", "true"], "true"),
        ("(0, 10]", ["(0,10]", "(10,40]"], "(0,10]"),
        ("NA", ["K", "Na"], None),
        ("na", ["K", "Na"], "Na"),
        ("NA", ["EU", "NA"], "NA"),
        ("?", ["!", "?"], "?"),
        *[(gap, ["no", "yes"], None) for gap in ("", " ", "?", "*", "#N/A", "NA", "n/a", "<NA>", "NULL")],
    ],
)
def test_cells_match_alike_by_every_route(tmp_path, cell, states, expected):
    assert by_every_route(cell, states, tmp_path) == {expected}


@for_all(st.lists(st.integers(-99, 99), min_size=2, unique=True), st.sampled_from(["{}", "{}.0", "{:+.2f}"]))
def test_a_number_is_its_value_and_never_a_position(tmp_path_factory, numbers, spelling):
    states = list(map(spelling.format, numbers))
    for cell in (numbers[-1], float(numbers[-1])):
        assert by_every_route(cell, states, tmp_path_factory.mktemp("routes")) == {states[-1]}


@pytest.mark.parametrize(
    "cell", ["12-May", "05-Dec", "May-12", "5/12/2024", "12. Mai", 45424, pd.Timestamp(2024, 5, 12)]
)
def test_a_date_that_excel_made_is_named(cell):
    with pytest.raises(cb.CortexBPError, match=r"Excel .* date .*'0-4'"):
        read({"age": cell}, cb.Variables({"age": ["0-4", "5-12"]}))


@short_and_long
def test_other_columns_of_a_frame_are_labels(copies):
    frame = pd.DataFrame({"A": "yes", "trial": [5, 6], "rt": [0.4, np.nan], "who": ["x", "y"]}, index=[3, 9])
    evidence = cb.Evidence.of(VARIABLES, pd.concat([frame] * copies))
    assert (evidence.ids, evidence.as_dict(1)) == ((5, 6) * copies, {"a": "yes"})
    assert evidence.labels == {"rt": (0.4, None) * copies, "who": ("x", "y") * copies, "row": (3, 9) * copies}
    assert evidence.trial(1).labels == {"rt": (None,), "who": ("y",), "row": (9,)}
    assert "labels: rt, who, row" in repr(evidence)


def test_row_names_that_pandas_read_back_are_ids():
    evidence = cb.Evidence.of(VARIABLES, pd.read_csv(io.StringIO(",a,,\n0,no,,\n1,yes,,\n")))
    assert (evidence.ids, evidence.labels) == ((0, 1), None)


@pytest.mark.parametrize(
    ("heading", "cells", "reason"),
    [
        ("smoek", [0, 1], "Did you mean 'smoke'"),
        ("dyspnoea", [None, None], "Did you mean 'dysp'"),
        ("xray.1", ["no", "no"], "Did you mean 'xray'"),
        ("travel", ["YES", None], "cells are states of 'asia'"),
        ("travel", [[1, 2], [2, 1]], "cells are states of 'asia'"),
    ],
)
def test_a_column_that_could_be_a_variable_is_refused_until_it_is_declared(heading, cells, reason):
    variables, frame = cb.examples.asia().variables, pd.DataFrame({"xray": ["yes", "no"], heading: cells})
    with pytest.raises(cb.CortexBPError, match=rf"{reason}.*labels=\['{heading}'\]"):
        cb.Evidence.of(variables, frame)
    assert list(cb.Evidence.of(variables, frame, labels=[heading]).labels) == [heading]


def test_a_dict_has_no_labels():
    with pytest.raises(cb.CortexBPError, match="unknown variable 'subject'"):
        read({"a": "yes", "subject": "s1"})


def test_gaps_that_pandas_may_have_made_of_a_state_are_refused():
    variables, text = cb.Variables({"flow": ["left", "None"]}), "id,flow\n1,left\n2,None\n3,\n"
    lossy = pd.read_csv(io.StringIO(text))
    for given in (lossy, lossy.astype({"flow": "category"}), lossy.iloc[1]):
        with pytest.raises(cb.CortexBPError, match=r"'flow' has gaps .*keep_default_na=False"):
            read(given, variables)
    assert read(pd.read_csv(io.StringIO(text), keep_default_na=False), variables) == [[1, 0], [0, 1], [1, 1]]
    listed = lossy.astype({"flow": pd.CategoricalDtype(["left", "None"])})
    for given in (listed, lossy.fillna(""), pd.DataFrame({"flow": ["left", None, None]}, dtype=object)):
        assert read(given, variables) == [[1, 0], [1, 1], [1, 1]]


def test_learning_judges_a_frames_columns_whole_and_not_by_chunk(monkeypatch):
    monkeypatch.setattr("cortexbp.learning.data._ENTRIES_AT_ONCE", 4)
    model = cb.BayesNet({"flow": ["left", "None"]}, [cb.CPT("flow", [], [0.25, 0.75])])
    frame = pd.DataFrame({"Flow": [np.nan, "left", "None", "None"], "subject": list("aabb")})
    assert cb.log_likelihood(model, frame) == pytest.approx(np.log(0.25 * 0.75**2) / 4)


@short_and_long
@pytest.mark.parametrize("index", ["a", ["a", 7], [7, "subject"], ["subject", "a", "rt"]])
@pytest.mark.parametrize("drop", [True, False])
def test_a_variable_in_the_index_is_evidence(index, drop, copies):
    frame = pd.DataFrame({"subject": ["s1", "s2"], "a": ["yes", "no"], 7: [0, 1], "rt": [0.4, 0.5]})
    frame = pd.concat([frame] * copies).set_index(index, drop=drop)
    assert read(frame) == [[0, 1, 0, 0, 1], [1, 0, 0, 1, 0]] * copies


def test_the_rest_of_the_index_names_the_trials_unless_it_could_be_a_variable():
    frame = pd.DataFrame({"subject": ["s1", "s2"], "A": ["yes", "no"], "7": [0, 1]}).set_index(["subject", "A"])
    evidence = cb.Evidence.of(VARIABLES, frame)
    assert (evidence.id_name, evidence.ids, evidence.as_dict(1)["a"]) == ("subject", ("s1", "s2"), "no")
    with pytest.raises(cb.CortexBPError, match="unknown variable 'answer'"):
        read(misnamed := frame.rename_axis(["subject", "answer"]))
    assert cb.Evidence.of(VARIABLES, misnamed, labels=["answer"]).labels == {"answer": ("yes", "no")}


def test_the_row_numbers_of_a_sample_are_no_variable():
    model = cb.BayesNet({"trial": ["go", "stop"]}, [cb.CPT("trial", [], [1, 0])])
    assert read(cb.sample(model, 3, seed=0).iloc[1:], model.variables) == [[1, 0]] * 2


@pytest.mark.parametrize(("state", "cell"), [("none", "None"), ("NONE", "None"), ("Null", "NULL"), ("NA", "NA")])
def test_gaps_from_pandas_are_refused_in_any_letter_case_and_in_dicts(state, cell):
    variables, lossy = cb.Variables({"flow": ["left", state]}), pd.read_csv(io.StringIO(f"flow\nleft\n{cell}"))
    for given in (lossy, records := lossy.to_dict("records"), records[1]):
        with pytest.raises(cb.CortexBPError, match="keep_default_na=False"):
            read(given, variables)
    assert read([*records, {"flow": state}], variables) == [[1, 0], [1, 1], [0, 1]]
    assert read({"flow": None}, variables) == [[1, 1]]


@pytest.mark.parametrize(
    ("states", "cells", "is_refused"),
    [
        (["no", "yes"], ["yes"] * 20 + ["unsure"], True),
        (["0", "1"], [0, 1] * 10 + [9], True),
        (["5-12", "13-19"], ["12-May", "12-May", "13-19"], True),
        (["5-12", "13-19"], ["2024-05-12", "2024-05-13"], False),
        (["no", "yes"], ["late", "tired", "no"], False),
        (["0", "1", "2"], [1, 2, 3] * 10, False),
        (list(map(str, range(20))), list(range(1, 21)), False),
        (["0.5", "1"], [0.5, 0.43, 0.61, 1.0], False),
    ],
)
def test_odd_cells_do_not_hide_a_misnamed_variable(states, cells, is_refused):
    variables, frame = cb.Variables({"seen": 2, "age": states}), pd.DataFrame({"seen": 0, "other": cells})
    if is_refused:
        with pytest.raises(cb.CortexBPError, match="states of 'age'"):
            read(frame, variables)
    else:
        assert cb.Evidence.of(variables, frame).labels == {"other": tuple(cells)}


@short_and_long
def test_float32_cells_and_missing_times(copies):
    frame = pd.DataFrame({"dose": np.float32([0.1, 0.2] * copies), "a": [pd.NaT, "no"] * copies})
    variables = cb.Variables({"dose": ["0.1", "0.2"], "a": ["no", "yes"]})
    for given in (frame, frame.to_dict("records")):
        assert read(given, variables) == [[1, 0, 1, 1], [0, 1, 1, 0]] * copies
