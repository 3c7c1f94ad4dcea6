import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortexbp as cb
from tests.analysis.cases import IMPOSSIBLE, coin_sum
from tests.support import enumerate_model, random_loopy


def test_error_and_kl_by_hand():
    found = cb.compare(cb.simulate(cb.wire(coin_sum())))
    assert (found.max_error, found.mean_error, found.kl) == pytest.approx((0.5, 0.125, np.log(2) / 4))
    assert type(found.max_error) is float
    assert found.worst == "s"
    assert found.per_variable.loc["s"].tolist() == pytest.approx([0.5, np.log(2)])


@given(st.integers(0, 1000))
def test_error_is_the_distance_from_enumeration(seed):
    model = random_loopy(seed, zeros=0.2)
    run = cb.simulate(cb.wire(model), {"v0": 0}, max_sweeps=2)
    expected = np.abs(run.beliefs.to_numpy() - enumerate_model(model, {"v0": 0}).beliefs).max()
    assert cb.compare(run).max_error == pytest.approx(expected, abs=1e-12)


def test_impossible_trials_are_marked_and_left_out():
    circuit = cb.wire(cb.examples.asia())
    found = cb.compare(cb.simulate(circuit, [IMPOSSIBLE, {"dysp": "yes"}], record="beliefs"))
    assert found.max_error == pytest.approx(cb.compare(cb.simulate(circuit, {"dysp": "yes"})).max_error)
    assert found.per_trial["max_error"].isna().tolist() == found.per_trial["impossible"].tolist() == [True, False]
    assert all(values[0].isnull().all() and values[1].notnull().all() for values in found.over_time.values())
    with pytest.raises(cb.ImpossibleEvidence, match="no trial is possible"):
        _ = cb.compare(cb.simulate(circuit, [IMPOSSIBLE])).max_error


def test_reference_follows_the_protocol():
    model = cb.examples.sprinkler()
    protocol = cb.Protocol(cb.Stimulus({"W": "yes"}, 0.05), cb.Stimulus([{"S": "yes"}, {"C": "yes"}], 0.1, 0.15))
    run = cb.simulate(cb.wire(model), protocol, duration=0.2, record=["R", "S"])
    rain = cb.reference(run).traces["beliefs"].sel(variable="R", state="yes")
    expected = [[0.02, 0.05822, 0.02174, 0.05822], [0.02, 0.05822, 0.17014, 0.05822]]
    assert rain.sel(time=[0.05, 0.1, 0.15, 0.2], method="nearest").values == pytest.approx(np.array(expected), abs=1e-5)
    # One sweep is exact on a tree, so the circuit keeps up, even if it is given only the final answer.
    for truth in (None, cb.exact(model, run.evidence)):
        assert cb.compare(run, truth).over_time["max_error"][:, 1:].max() < 1e-12


def test_kl_is_infinite_for_a_silenced_state_unless_floored():
    circuit = cb.wire(cb.examples.sprinkler())
    run, prior = cb.simulate(circuit, {"R": "no"}), cb.exact(circuit.model)
    assert cb.compare(run, prior).kl == np.inf
    expected = 0.02 * np.log(0.02 / 1e-6) + 0.98 * np.log(0.98)
    assert cb.compare(run, prior, floor=1e-6).per_variable.loc["R", "kl"] == pytest.approx(expected, abs=1e-5)


def test_a_truth_that_does_not_fit_is_refused():
    model = cb.examples.sprinkler()
    run = cb.simulate(cb.wire(model))
    wrong = {
        "other variables": cb.exact(cb.examples.asia()),
        "2 trials": cb.exact(model, [{}, {}]),
        "sum mode": cb.exact(model, mode="max"),
        "must be a result": {"R": 0.02},
    }
    for message, truth in wrong.items():
        with pytest.raises(cb.CortexBPError, match=message):
            cb.compare(run, truth)
    with pytest.raises(cb.CortexBPError, match="recorded nothing"):
        _ = cb.compare(run).over_time


def test_one_trials_reference_serves_a_batch():
    circuit, flash = cb.wire(cb.examples.sprinkler()), cb.Stimulus({"W": "yes"}, 0.05)
    batch = cb.simulate(circuit, cb.Stimulus([{"W": "yes"}, {}], 0.05), duration=0.1, record="beliefs")
    errors = cb.compare(batch, cb.reference(cb.simulate(circuit, flash, duration=0.1))).over_time["max_error"]
    assert errors.values[:, -1] == pytest.approx([0, 1 - 0.2872])  # P(W = yes) is 0.2872.
