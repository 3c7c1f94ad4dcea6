import math

import numpy as np
import pytest

import cortexbp as cb
from tests.support import enumerate_model

VARIABLES = {"a": ["x", "y"], "b": ["p", "q", "r"]}
TABLE = [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        {"y": [4, 5, 6], "x": {"r": 3, "p": 1, "q": 2}},
        {("y", "r"): 6, ("y", "q"): 5, ("y", "p"): 4, "x": [1, 2, 3]},
    ],
)
def test_every_form_of_table(table):
    model = cb.FactorGraph(VARIABLES, [(["a", "b"], table)])
    assert model.table(0).tolist() == TABLE
    assert model.log_score({"b": "q", "a": "y"}) == pytest.approx(math.log(5))


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        ((["b", "a"], TABLE), r"shape \(2, 3\), but \(b, a\) need \(3, 2\)"),
        ((["a", "b"], [[1, 2, 3], [4, 5]]), "rectangular"),
        ((["a"], [1j, 1]), "real numbers"),
        ((["a"], [1, -2]), r"-2.0 at \(y\)"),
        ((["a"], [np.nan, 1]), r"nan at \(x\)"),
        ((["a"], [np.inf, 1]), r"inf at \(x\)"),
        ((["a"], [0, 0]), "zero everywhere"),
        ((["a", "a"], np.eye(2)), "'a' twice"),
        ((["A"], [1, 1]), "Did you mean 'a'"),
        ((["a", "b"], {"x": [1, 2, 3]}), r"no entry for \(y, p\)"),
        ((["a", "b"], {"x": [1, 2, 3], ("x", "p"): 1}), "twice"),
        ((["a"], {("x", "p"): 1}), "only 1 variables"),
        ((["a"], {0: 1, 1: 1}), "no state '0'"),
    ],
)
def test_bad_factors_are_refused_with_their_place(factor, message):
    with pytest.raises(cb.CortexBPError, match=f"^m.uai:4: .*{message}"):
        cb.FactorGraph(VARIABLES, [cb.Factor(*factor, where="m.uai:4")])


def test_a_model_keeps_its_own_copy():
    table = np.array([1.0, 2.0])
    models = cb.FactorGraph(VARIABLES, [("a", table)]), cb.FactorGraph.from_arrays([2], [([[0]], table)])
    table[0] = 9
    for model in models:
        assert model.table(0).tolist() == [1, 2]
        assert not model.table(0).flags.writeable


def test_a_shared_table_is_stored_once_and_counts_each_time():
    table = np.array([1.0, 3.0])
    for model in (cb.FactorGraph({"0": 2}, [("0", table)] * 3), cb.FactorGraph.from_arrays([2], [([[0]] * 3, table)])):
        assert sum(block.tables.size for block in model.blocks) == 2
        assert enumerate_model(model).joint.tolist() == [1, 27]
        assert model.log_score({0: 1}) == pytest.approx(math.log(27))


def test_factors_keep_their_order_across_blocks():
    model = cb.FactorGraph(VARIABLES, [("a", [1, 2]), (["a", "b"], TABLE), ("a", [3, 4]), ([], 7.0)])
    assert [factor.scope for factor in model.factors] == [("a",), ("a", "b"), ("a",), ()]
    assert model.factors[-2].table.tolist() == [3, 4]
    assert model.factor_index(["b", "a"]) == 1
    assert model.log_score({"a": "y", "b": "r"}) == pytest.approx(math.log(2 * 6 * 4 * 7))
    with pytest.raises(cb.CortexBPError, match="2 factors"):
        model.factor_index(["a"])
    with pytest.raises(cb.CortexBPError, match="leaves out 'b'"):
        model.log_score({"a": "x"})


@pytest.mark.parametrize(
    ("sizes", "block", "message"),
    [
        ([2, 0], ([[0]], [1, 1]), "each at least 1"),
        ([2, 2], ([[0, 2]], np.eye(2)), "variable 2, but they run from 0 to 1"),
        ([2, 2], ([[0, -1]], np.eye(2)), "variable -1"),
        ([2, 2], ([[0.5, 1]], np.eye(2)), "must be integers"),
        ([2, 2], ([0, 1], np.eye(2)), r"shape \(factors, arity\)"),
        ([2, 2], ([[0, 1]], np.ones((3, 2, 2))), "one table for each scope"),
        ([2, 3], ([[0, 1]], np.eye(2)), r"needs \(2, 3\)"),
        ([2, 2], ([[0, 1]],), "must be a pair"),
    ],
)
def test_bad_arrays(sizes, block, message):
    with pytest.raises(cb.CortexBPError, match=message):
        cb.FactorGraph.from_arrays(sizes, [block])


def test_an_oversized_table_is_refused_before_it_is_made():
    with pytest.raises(cb.TooLarge, match="40 variables"):
        cb.FactorGraph(dict.fromkeys(range(40), 2), [(range(40), {})])


def test_names_stay_text_in_html():
    assert "&lt;b&gt;" in cb.FactorGraph({"<b>": 2})._repr_html_()


@pytest.mark.parametrize(
    "build",
    [
        lambda: cb.FactorGraph({"a": 2}, None),
        lambda: cb.BayesNet({"a": 2}, cb.CPT("a", [], [0.5, 0.5])),
        lambda: cb.FactorGraph.from_arrays([2], None),
        lambda: cb.FactorGraph.from_arrays([[2], [2, 3]], []),
    ],
)
def test_what_is_no_list_is_refused(build):
    with pytest.raises(cb.CortexBPError, match="must be a list"):
        build()
