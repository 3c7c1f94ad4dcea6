"""What a `Posterior` hands back: the order of its axes, impossible trials, and the cost of reading it."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import cortexbp as cb
from tests.support import enumerate_model

TABLE = np.random.default_rng(0).random((2, 3, 4))
MODEL = cb.FactorGraph({"a": 2, "b": 3, "c": 4}, [(["b", "c", "a"], TABLE.transpose(1, 2, 0))])
IMPOSSIBLE = {"either": "yes", "lung": "no", "tub": "no"}


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("axes", list(permutations(range(3))))
def test_a_factor_belief_has_its_axes_in_the_order_asked(axes, mode):
    names, expected = ["abc"[axis] for axis in axes], (TABLE / TABLE.sum()).transpose(axes)
    assert cb.exact(MODEL, mode=mode).factor_belief(names) == pytest.approx(expected)
    assert cb.exact(MODEL, [{}, {}], mode).factor_belief(names) == pytest.approx(np.stack([expected] * 2))


def test_a_large_gates_belief_has_its_axes_in_the_order_asked():
    strengths = {f"c{number}": 0.1 * (number + 1) for number in range(7)}
    cpts = [*(cb.CPT(cause, [], [0.7, 0.3]) for cause in strengths), cb.NoisyOr("y", strengths)]
    net = cb.BayesNet(dict.fromkeys([*strengths, "y"], 2), cpts)
    assert cb.exact(net).factor_belief(list(net.variables)[::-1]) == pytest.approx(enumerate_model(net).joint.T)


def test_an_impossible_trial_is_never_zero_under_its_mask():
    truth = cb.exact(cb.examples.asia(), [{}, IMPOSSIBLE])
    for values in truth.beliefs["lung"], truth.beliefs.to_numpy(), truth.factor_belief(["smoke", "lung"]):
        assert np.isfinite(np.asarray(values)[0]).all()
        assert np.isnan(np.asarray(values)[1]).all()


@pytest.mark.parametrize("name", ["assignment", "modes", "log_score", "log_evidence"])
def test_answers_for_all_trials_are_made_once(name):
    best = cb.exact(MODEL, [{"a": 0}, {"a": 1}], "max")
    assert getattr(best, name) is getattr(best, name)


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_answers_are_right_where_underflow_cannot_be_detected(monkeypatch, mode):
    from cortexbp.exact import solver

    def never_sure(call):
        call()
        return False

    monkeypatch.setattr(solver, "within_range", never_sure)
    model = cb.FactorGraph({"a": 2}, [(["a"], [1e-200, 2e-200])] * 3)
    truth = cb.exact(model, mode=mode)
    assert truth.beliefs["a"]["1"] == pytest.approx(8 / 9)
    assert truth.log_evidence == pytest.approx(np.log(9) - 600 * np.log(10))


def test_the_printout_lists_the_columns_that_were_labels():
    frame = pd.DataFrame({"W": ["yes", "no"], "subject": ["a", "b"], "rt": [0.4, 0.5]})
    posterior = cb.exact(cb.examples.sprinkler(), frame)
    for text in (repr(posterior), posterior._repr_html_(), repr(posterior.trial(1))):
        assert "; labelled by subject, rt" in text
    assert "labelled" not in repr(cb.exact(cb.examples.sprinkler(), frame[["W"]]))
