import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cortexbp as cb

VARIABLES = {"a": ["x", "y"], "0": ["u", "v"]}


def test_pandas_tables_are_read_by_their_labels():
    frame = pd.DataFrame([[4, 3], [2, 1]], index=["y", "x"], columns=["v", "u"])
    model = cb.FactorGraph(VARIABLES, [(["a", "0"], frame), (np.int64(0), pd.Series({"v": 6, "u": 5}))])
    assert [factor.table.tolist() for factor in model.factors] == [[[1, 2], [3, 4]], [5, 6]]


@pytest.mark.parametrize("scope", [{"a", "0"}, None])
def test_a_scope_needs_an_order(scope):
    with pytest.raises(cb.CortexBPError, match="as a list"):
        cb.FactorGraph(VARIABLES, [(scope, np.ones((2, 2)))])


@pytest.mark.parametrize("states", [[0], [0, -1], [0, 2], [0.0, 1.0]])
def test_a_score_needs_one_valid_position_for_each_variable(states):
    with pytest.raises(cb.CortexBPError, match="one state for each"):
        cb.FactorGraph(VARIABLES).log_score(np.array(states))


def test_axes_that_are_named_after_the_variables_may_come_in_any_order():
    table, states = np.arange(1.0, 9).reshape(2, 2, 2), dict.fromkeys("abc", 2)
    labelled = xr.DataArray(table, dims=list("abc")).transpose(*"cab")
    for given in labelled, labelled.to_series(), labelled.to_series().unstack():
        assert cb.FactorGraph(states, [cb.Factor(list("abc"), given)]).table(0).tolist() == table.tolist()


def test_a_factors_axes_are_those_that_its_key_lists():
    net = cb.examples.sprinkler()  # S, R, W, C
    assert net.factor_axes(["W", "S", "R"]) == (2, 0, 1)
    assert net.factor_axes("W") == net.factor_axes(2) == (0, 1, 2)
