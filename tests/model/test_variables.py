import numpy as np
import pytest

import cortexbp as cb


def test_states_are_listed_or_counted():
    variables = cb.Variables({"a": ["x", "y", "z"], "b": 2, 7: [0.5, 1]})
    assert dict(variables) == {"a": ("x", "y", "z"), "b": ("0", "1"), "7": ("0.5", "1")}
    assert variables.offsets.tolist() == [0, 3, 5, 7]
    assert (variables.index(7), variables.span(1), variables.units) == (2, slice(3, 5), 7)
    assert (variables.get("b"), variables.get("c", "none")) == (("0", "1"), "none")


def test_equality_follows_names_and_order():
    numbered = cb.Variables.numbered([2, 3])
    assert numbered == cb.Variables({"0": 2, "1": 3}) == cb.Variables.numbered([2, 3]) == numbered
    assert numbered != cb.Variables({"1": 3, "0": 2})
    assert numbered != cb.Variables.numbered([3, 2])
    assert numbered != cb.Variables({"0": ["1", "0"], "1": 3})


@pytest.mark.parametrize(
    ("states", "given", "position"),
    [
        (["1", "0"], 1, 0),
        (["1", "0"], np.int8(0), 1),
        (["1", "0"], 0.0, 1),
        (["1", "1.0"], 1.0, 1),
        (["0.50", "1.0"], 1, 1),
        (["TRUE", "FALSE"], False, 1),
        (["TRUE", "FALSE"], np.True_, 0),
    ],
)
def test_states_match_by_name(states, given, position):
    assert cb.Variables({"v": states}).state_index(0, given) == position


@pytest.mark.parametrize("given", [0, 1, True, "YES"])
def test_states_never_match_by_position(given):
    with pytest.raises(cb.CortexBPError, match=r"variable 'v' has no state .*Valid names: no, yes"):
        cb.Variables({"v": ["no", "yes"]}).state_index(0, given)


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ({}, "at least one variable"),
        (["a"], "must be a dict"),
        ({"a": 0}, "'a' has no states"),
        ({"a": []}, "'a' has no states"),
        ({"a": "xy"}, "list of names or a count"),
        ({"a": True}, "list of names or a count"),
        ({"a": 2.0}, "list of names or a count"),
        ({"a": frozenset("xy")}, "list of names or a count"),
        ({"a": [1, "1"]}, "the state '1' twice"),
        ({1: 2, "1": 2}, "the variable '1' twice"),
    ],
)
def test_bad_variables(states, message):
    with pytest.raises(cb.CortexBPError, match=message):
        cb.Variables(states)


def test_size_limits():
    with pytest.raises(cb.TooLarge):
        cb.Variables({"a": 10**12})
    with pytest.raises(cb.TooLarge):
        cb.Variables.numbered([2**24] * 17)
