"""Rules under perturbations, from other starts, and with random numbers."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortexbp as cb
from tests.engines.test_contract import NoExclusion
from tests.support import random_polytree

PAIR = cb.wire(
    cb.BayesNet({"a": 2, "b": 2}, [cb.CPT("a", [], [0.5, 0.5]), cb.CPT("b", ["a"], [[0.8, 0.2], [0.4, 0.6]])])
)
RULES = [cb.MeanField(), cb.Besom(), NoExclusion()]
every_rule = pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)


@every_rule
@pytest.mark.parametrize(
    ("perturbation", "expected"),
    [
        (cb.Lesion("a->b"), 0.5),
        (cb.Lesion("b->a"), 0.8),
        (cb.Lesion("b", state=0), 0),
        (cb.Gain(2, "a->b"), 0.64 / 0.68),
        (cb.Gain(2, "b"), 0.64 / 0.68),
        (cb.Stimulate("a->b", 1, times=4), 0.5),
        (cb.Stimulate("b", 1, add=1), 0.4),
        (cb.Clamp("a", 1), 0.4),
        (cb.Clamp("a->b", [0.3, 0.7]), 0.3),
        (cb.SetWeights("a->b", [[0.1, 0.5], [0.9, 0.5]]), 0.1),
        (cb.SetWeights("b->a", [[0.1, 0.5], [0.9, 0.5]]), 0.8),
        (cb.Delay(0.05), 0.8),
    ],
    ids=str,
)
def test_a_perturbation_does_to_a_rule_what_it_does_to_belief_propagation(rule, perturbation, expected):
    # With its parent observed, the child's belief is one row of the CPT under every rule.
    for dynamics in ({"rule": rule}, {"schedule": cb.Sync()}):
        run = cb.simulate(PAIR, {"a": 0}, perturb=perturbation, **dynamics)
        assert (run.status, run.beliefs["b"][0]) == ("converged", pytest.approx(expected))


def test_the_gain_of_a_belief_reaches_its_targets_once():
    run = cb.simulate(PAIR, {"a": [3, 1]}, rule=NoExclusion(), perturb=[cb.Gain(2, "a"), cb.Lesion("b->a")])
    assert (run.beliefs["a"][0], run.beliefs["b"][0]) == pytest.approx((0.9, 0.9 * 0.8 + 0.1 * 0.4))


@every_rule
@given(seed=st.integers(0, 1000))
def test_a_perturbation_of_no_size_changes_nothing(rule, seed):
    circuit, nothing = cb.wire(random_polytree(seed)), [cb.Gain(1 + 1e-15), cb.WeightNoise(1e-16)]
    if circuit.wiring.edges:
        plain, perturbed = (
            cb.simulate(circuit, {"v7": 0}, rule=rule, perturb=p, duration=0.05) for p in (None, nothing)
        )
        np.testing.assert_allclose(perturbed.beliefs.flat, plain.beliefs.flat, atol=1e-7)


@every_rule
@pytest.mark.parametrize("where", ["a->b", "a", "b"])
def test_what_is_frozen_keeps_its_last_rates(rule, where):
    protocol = [cb.Stimulus({"a": 0}, stop=0.2), cb.Stimulus({"a": 1}, 0.2)]
    run = cb.simulate(PAIR, protocol, rule=rule, perturb=cb.Lesion(where, "frozen", start=0.2, stop=0.4), record=True)
    assert run.trace("b").values[[20, 39, -1], 0] == pytest.approx([0.8, 0.8, 0.4])


@every_rule
def test_a_delay_holds_news_up_and_the_run_waits_for_it(rule):
    def arrival(*perturb):
        run = cb.simulate(PAIR, cb.Stimulus({"a": 0}, 0.5), rule=rule, perturb=perturb, record=True)
        return float(run.traces.time[np.argmax(run.trace("b").values[:, 0] > 0.79)])

    assert arrival(cb.Delay(0.07, "a->b")) - arrival() == pytest.approx(0.07)


@pytest.mark.parametrize("damping", [0, 0.6])
def test_noise_has_the_size_that_it_has_on_rates(damping):
    options = {"perturb": cb.Noise(0.01, "a->b"), "duration": 20, "record": "b", "seed": 0}
    dynamics = {"rule": cb.MeanField(damping=damping)}, {"schedule": cb.Sync(damping)}
    rule, rates = (cb.simulate(PAIR, {"a": 0}, **options, **one).trace("b")[20:, 0].std() for one in dynamics)
    assert float(rule) == pytest.approx(float(rates), rel=0.15)


def test_a_perturbation_that_a_rule_goes_around_is_refused():
    class Copy(cb.Rule):
        def step(self, net, state, evidence):
            return {"belief": state["belief"][:, [0, 1, 0, 1]]}

    with pytest.raises(cb.CortexBPError, match=r"net\.total, and Copy never calls it"):
        cb.simulate(PAIR, rule=Copy(), perturb=cb.Lesion("a->b"))
    assert cb.simulate(PAIR, rule=Copy(), perturb=cb.Clamp("a", [0.9, 0.1])).beliefs["b"][0] == pytest.approx(0.9)


def test_a_large_gate_is_one_factor_to_a_rule():
    causes = dict.fromkeys("abcdefgh", 0.5)
    cpts = [*(cb.CPT(name, [], [0.9, 0.1]) for name in causes), cb.NoisyOr("y", causes, 0.01)]
    circuit = cb.wire(cb.BayesNet(dict.fromkeys([*causes, "y"], 2), cpts))
    run = cb.simulate(circuit, {"y": 1}, rule=cb.MeanField(), perturb=cb.Lesion("y->a"))
    assert run.beliefs["a"][1] == pytest.approx(0.1)
    assert run.beliefs["b"][1] > 0.1


def test_the_start_chooses_among_fixed_points():
    magnet = cb.wire(cb.FactorGraph({"a": 2, "b": 2}, [(["a", "b"], [[50, 1], [1, 50]])]))
    for state in (0, 1):
        for initial in (cb.simulate(magnet, {"a": state}), np.eye(2)[[state, state]].ravel()):
            assert cb.simulate(magnet, rule=cb.MeanField(), initial=initial).beliefs["b"][state] > 0.9
    scattered = cb.simulate(magnet, [{}] * 20, rule=cb.MeanField(), initial="random", seed=0)
    assert {0, 1} == set(scattered.beliefs["b"][0].round())


def test_a_rule_counts_each_frame_once_and_knows_the_time():
    times = []

    class Accumulate(cb.Rule):
        def step(self, net, state, evidence):
            times.append(net.time)
            return {"belief": state["belief"] * evidence}

    run = cb.simulate(PAIR, cb.Frames({"a": [[1, 2], [1, 3], [5, 1]]}, 0.01), rule=Accumulate(), duration=0.03)
    assert run.beliefs["a"][1] == pytest.approx(6 / 11)
    assert times == pytest.approx([0.01, 0.02, 0.03])


GENERATOR = np.random.default_rng(0)


class Sticky(cb.Rule):
    """A sampler that hardly ever moves."""

    own = np.random.default_rng(0)

    def step(self, net, state, evidence):
        draws = {
            0.1: lambda: net.rng.random(),
            0.2: lambda: self.own.random(),
            0.3: lambda: GENERATOR.random(),
            0.4: lambda: np.random.rand(),  # noqa: NPY002
            0.5: random.random,
        }
        return {"belief": np.array([[0.0, 1, 0, 1] if draws[self.sweep_time]() < 1e-9 else [1.0, 0, 1, 0]])}


@pytest.mark.parametrize("source", [0.1, 0.2, 0.3, 0.4, 0.5])
def test_a_rule_that_draws_random_numbers_is_never_converged(source):
    for options in ({"max_sweeps": 10}, {"duration": 2}):
        assert cb.simulate(PAIR, rule=Sticky(sweep_time=source), **options).status == "unsettled"


def test_a_rules_generator_follows_the_seed():
    class Draw(cb.Rule):
        def step(self, net, state, evidence):
            return {"belief": net.rng.random(evidence.shape)}

    def trace(seed, duration=0.1):
        return cb.simulate(PAIR, rule=Draw(), seed=seed, duration=duration, record=True)

    assert trace(1, 0.04).resume(duration=0.06).trace("a").equals(trace(1).trace("a"))
    assert not trace(2).trace("a").equals(trace(1).trace("a"))
    assert len(np.unique(trace(1).trace("a")[:, 0])) == 11


def test_a_rule_that_reads_the_time_or_makes_a_generator_is_not_stopped_by_a_lull():
    class Late(cb.Rule):
        def step(self, net, state, evidence):
            return {"belief": evidence * ([1, 9, 1, 1] if net.time > 0.5 else 1)}

    class Fresh(cb.Rule):
        def step(self, net, state, evidence):
            return {"belief": evidence * ([1, 9, 1, 1] if np.random.default_rng().random() < 1e-9 else 1)}

    run = cb.simulate(PAIR, rule=Late(), max_sweeps=100)
    assert (run.status, run.beliefs["a"][1]) == ("converged", pytest.approx(0.9))
    assert cb.simulate(PAIR, rule=Fresh(), max_sweeps=10).status == "unsettled"
