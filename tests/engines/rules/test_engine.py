from dataclasses import dataclass

import numpy as np
import pytest

import cortexbp as cb
from tests.support import random_polytree

ASIA = cb.wire(cb.examples.asia())
PAIR = cb.wire(cb.FactorGraph({"a": 2, "b": 2}, [(["a", "b"], [[1, 50], [50, 1]])]))
NEVER = {"either": "yes", "lung": "no", "tub": "no"}
shipped = pytest.mark.parametrize("rule", [cb.MeanField(), cb.Besom()], ids=["mean field", "besom"])


class AllAtOnce(cb.Rule):
    def step(self, net, state, evidence):
        heard = net.total(link.weighted(state["belief"], np.log(link.tables)) for link in net.links)
        return {"belief": evidence * net.softmax(net.log_prior + heard)}


class Senses(cb.Rule):
    def step(self, net, state, evidence):
        return {"belief": evidence}


@dataclass(frozen=True)
class Returning(cb.Rule):
    make: object

    def step(self, net, state, evidence):
        return self.make(state)


@shipped
def test_a_trial_does_not_depend_on_its_batch(rule, monkeypatch):
    monkeypatch.setattr("cortexbp.engines.rules.engine._ENTRIES_AT_ONCE", 200)
    trials = [{"xray": "yes"}, NEVER, {}, {"dysp": [0.2, 0.7]}, {"smoke": "no", "dysp": "yes"}]
    batch = cb.simulate(ASIA, trials, rule=rule, record="beliefs")
    assert batch.statuses == ("converged", "impossible", "converged", "converged", "converged")
    assert not batch.beliefs.flat[1].any()
    assert batch.traces.beliefs[1].isnull().all()
    for at in (0, 2, 3, 4):
        alone = cb.simulate(ASIA, trials[at], rule=rule)
        np.testing.assert_allclose(batch.beliefs.flat[at], alone.beliefs.flat[0], rtol=1e-12)
        assert batch.sweeps[at] == alone.sweeps
    assert len(batch.to_frame()) == 5


@shipped
def test_impossible_evidence_is_named(rule):
    with pytest.raises(cb.ImpossibleEvidence, match="either=yes"):
        cb.simulate(ASIA, NEVER, rule=rule)
    with pytest.raises(cb.ImpossibleEvidence, match=r"from 0\.3 s"):
        cb.simulate(ASIA, cb.Stimulus(NEVER, start=0.3), rule=rule)
    assert cb.simulate(ASIA, [NEVER, {"asia": [0, 0]}], rule=rule).status == "impossible"


@shipped
def test_thousands_of_opposed_children_cancel(rule):
    scopes = np.column_stack([np.zeros(2000, dtype=int), np.arange(1, 2001)])
    model = cb.BayesNet.from_arrays([2] * 2001, [([[0]], [0.5, 0.5]), (scopes, [[0.9, 0.1], [0.1, 0.9]])])
    run = cb.simulate(cb.wire(model), {child: int(child > 1000) for child in range(1, 2001)}, rule=rule, max_sweeps=1)
    assert run.beliefs["0"]["0"] == pytest.approx(0.5)


@shipped
def test_odd_models_get_ordinary_answers(rule):
    lone = cb.BayesNet({"a": 2, "b": 1}, [cb.CPT("a", [], [0.9, 0.1]), cb.CPT("b", [], [1])])
    run = cb.simulate(cb.wire(lone), {"a": [1, 3]}, rule=rule, record="all")
    np.testing.assert_allclose(run.beliefs.flat[0], [0.75, 0.25, 1])
    for seed in range(8):
        run = cb.simulate(cb.wire(random_polytree(seed, zeros=0.4)), rule=rule, max_sweeps=30)
        np.testing.assert_allclose(run.beliefs.to_numpy().sum(axis=1), 1)


def test_an_oscillation_is_reported_and_damping_ends_it():
    seen = {"a": [0.7, 0.3], "b": [0.75, 0.25]}
    run = cb.simulate(PAIR, seen, rule=AllAtOnce(), max_sweeps=60)
    assert (run.status, run.period, run.sweeps) == ("oscillating", 0.02, 60)
    assert cb.simulate(PAIR, seen, rule=AllAtOnce(damping=0.5)).status == "converged"
    assert cb.simulate(PAIR, seen, rule=AllAtOnce(damping=0.9), max_sweeps=5).status == "unsettled"


@pytest.mark.parametrize(("code", "expected"), [("probability", [0.5, 0.7, 0.8]), ("log", [0.5, 0.75, 0.8386])])
def test_damping_follows_the_code_and_a_stimulus_starts_on_time(code, expected):
    stimulus = cb.Stimulus({"a": [0.9, 0.1]}, start=0.02)
    run = cb.simulate(PAIR, stimulus, rule=Senses(damping=0.5), code=code, duration=0.04, record="a")
    np.testing.assert_allclose(run.trace("a").time, [0, 0.01, 0.02, 0.03, 0.04])
    np.testing.assert_allclose(run.trace("a")[2:, 0], expected, atol=1e-4)
    assert (run.status, run.time) == ("unsettled", 0.04)


@pytest.mark.parametrize("code", ["probability", "log"])
def test_a_run_waits_for_the_last_change_and_sees_small_entries(code):
    protocol = cb.Protocol(cb.Stimulus({"a": 0}, stop=2.0), cb.Stimulus({"a": [1e-30, 1]}, start=2.0))
    run = cb.simulate(PAIR, protocol, rule=Senses(damping=0.5), code=code)
    assert run.status == "converged"
    assert run.beliefs["a"]["0"] == pytest.approx(1e-30, rel=1e-9, abs=0)


def test_limits_and_frames():
    assert cb.simulate(PAIR, rule=Senses(), tol=0, max_sweeps=7).sweeps == 7
    assert cb.simulate(PAIR, rule=Senses(), max_sweeps=0).status == "unsettled"
    run = cb.simulate(ASIA, {"xray": "yes"}, rule=cb.Besom(), duration=0.06, record="all")
    sparse = cb.simulate(ASIA, {"xray": "yes"}, rule=cb.Besom(), duration=0.06, record=cb.Record("tub", every=0.025))
    np.testing.assert_allclose(sparse.trace("tub").time, [0, 0.025, 0.05, 0.06])
    np.testing.assert_array_equal(sparse.trace("tub"), run.trace("tub")[[0, 2, 5, 6]])
    assert run.history["Z"].shape == (7, 8)
    np.testing.assert_array_equal(run.history["rho"][-1], run.state["rho"])


def test_ctrl_c_keeps_the_sweeps_that_were_done():
    calls = []

    def step(state):
        if len(calls) == 3:
            raise KeyboardInterrupt
        calls.append(1)
        return {"belief": state["belief"] * [2, 1, 1, 1]}

    with pytest.raises(cb.Interrupted) as stop:
        cb.simulate(PAIR, rule=Returning(step), record="beliefs")
    run = stop.value.run
    assert run.summary.startswith("interrupted; unsettled after 3 sweeps;")
    assert run.trace("a")[-1, 0] == run.beliefs["a"]["0"] == pytest.approx(8 / 9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda state: state["belief"], "must return a dict"),
        (lambda state: {"belief": state["belief"][0]}, r"needs \(1, 4\)"),
        (lambda state: {"belief": state["belief"] * [1, 1, np.nan, 1]}, "gave 'b'"),
        (lambda state: {"belief": state["belief"] * [0, 0, 1, 1]}, "gave 'a'"),
        (lambda state: {"belief": state["belief"] * [3, -1, 1, 1]}, "gave 'a'"),
        (lambda state: state | {"extra": state["belief"]}, "which start did not"),
    ],
)
def test_a_faulty_rule_is_told_what_it_did(make, message):
    with pytest.raises(cb.CortexBPError, match=message):
        cb.simulate(PAIR, rule=Returning(make))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": cb.MeanField}, "must be an object"),
        ({"mode": "max"}, "no max mode"),
        ({"perturb": cb.Echo(1)}, "leaves no message out"),
        ({"perturb": cb.Lesion("a->b", "silent", start=1)}, "must sum to 1"),
        ({"record": "messages"}, "no messages"),
        ({"record": cb.Record(sends=True)}, "no messages or sends"),
        ({"initial": np.ones(3)}, "initial beliefs need shape"),
        ({"duration": 0.001}, "less than one sweep_time"),
        ({"duration": 1e12, "record": "beliefs"}, "recording"),
    ],
)
def test_what_a_rule_cannot_do_is_refused_before_any_sweep(options, message):
    with pytest.raises(cb.CortexBPError, match=message):
        cb.simulate(PAIR, **{"rule": Returning(lambda _: pytest.fail("it ran")), **options})


@shipped
def test_a_run_survives_a_file(rule, tmp_path):
    run = cb.simulate(ASIA, {"xray": "yes"}, rule=rule, record="beliefs")
    run.save(tmp_path / "run.nc")
    loaded = cb.load(tmp_path / "run.nc")
    assert loaded.experiment.rule == rule
    np.testing.assert_array_equal(cb.rerun(loaded).beliefs.flat, run.beliefs.flat)
