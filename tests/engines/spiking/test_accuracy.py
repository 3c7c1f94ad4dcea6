"""Beliefs decoded from spikes, against enumeration and the rate circuit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortexbp as cb
from tests.support import enumerate_model, random_loopy, random_polytree

COPY = np.eye(2)
ASIA_CASES = [{}, {"asia": "yes", "xray": "yes"}, {"dysp": "yes", "smoke": "no", "either": [0.9, 0.1]}]


def error(model, evidence, circuit=None, mode="sum", neurons=None, duration=1.5, seed=0):
    circuit, neurons = circuit or cb.wire(model), neurons or cb.LIF()
    run = cb.simulate(circuit, evidence, neurons=neurons, mode=mode, duration=duration, seed=seed)
    return np.abs(run.beliefs.to_numpy() - enumerate_model(model, evidence, mode).beliefs).max(), run


def rare_cause(prior):
    """The posterior of a is 0.2, from a prior and a likelihood that are both tiny."""
    cpts = [
        cb.CPT("a", [], [1 - prior, prior]),
        cb.CPT("b", ["a"], COPY),
        cb.CPT("c", ["b"], [[1 - 4 * prior, 4 * prior], [0, 1]]),
        cb.CPT("d", ["b"], [[0.9, 0.1], [0.05, 0.95]]),
    ]
    return cb.BayesNet(dict.fromkeys("abcd", 2), cpts)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from(["sum", "max"]))
def test_polytrees_with_zeros_match_enumeration(seed, mode):
    model = random_polytree(seed, size=6, zeros=0.3)
    soft = np.random.default_rng(seed).uniform(0.05, 1, len(model.variables["v5"]))
    assert error(model, {"v5": soft}, mode=mode, seed=seed)[0] < 0.02


@pytest.mark.parametrize(
    ("neurons", "bound"),
    [
        (cb.LIF(), 0.01),
        (cb.LIF(interneurons=True), 0.02),
        (cb.LIF(gain=60, baseline=40, membrane=0.01, refractory=0.0013, synapse=0.015, dt=0.0005, pool=30), 0.02),
        (cb.PoissonNeurons(), 0.04),
        (cb.PoissonNeurons(interneurons=True, pool=200), 0.06),
    ],
)
def test_each_kind_of_neuron_follows_the_rate_circuit(neurons, bound):
    circuit = cb.wire(cb.examples.asia())
    run = cb.simulate(circuit, ASIA_CASES, neurons=neurons, duration=1.5, seed=1)
    assert np.abs(run.beliefs.flat - cb.simulate(circuit, ASIA_CASES).beliefs.flat).max() < bound


def test_clusters_remove_the_loop_error():
    model = random_loopy(3, size=5, factors=9, zeros=0.3)
    assert error(model, {}, cb.wire(model, clusters=True))[0] < 0.01
    a_plus_b = np.eye(3)[[[0, 1], [1, 2]]]
    cpts = [cb.CPT("c", [], [0.5, 0.5]), cb.CPT("a", ["c"], COPY), cb.CPT("b", ["c"], COPY)]
    model = cb.BayesNet({"c": 2, "a": 2, "b": 2, "s": 3}, [*cpts, cb.CPT("s", ["a", "b"], a_plus_b)])
    assert error(model, {}, cb.wire(model, clusters=True))[0] < 0.02
    assert error(model, {})[0] == pytest.approx(0.5, abs=0.02)


def test_rare_evidence_is_resolved():
    found, run = error(rare_cause(1e-9), {"c": 1})
    assert found < 0.02
    assert run.status == "converged"


def test_evidence_too_rare_for_the_code_is_not_called_converged():
    run = cb.simulate(cb.wire(rare_cause(1e-30)), {"c": 1}, neurons=cb.LIF(), duration=1, seed=0)
    assert run.status == "unsettled"


def test_a_hub_weighs_opposing_children():
    children = [cb.CPT(f"c{k}", ["h"], [[0.9, 0.1], [0.1, 0.9]]) for k in range(60)]
    model = cb.BayesNet({"h": 2, **{f"c{k}": 2 for k in range(60)}}, [cb.CPT("h", [], [0.7, 0.3]), *children])
    run = cb.simulate(cb.wire(model), {f"c{k}": k % 2 for k in range(60)}, neurons=cb.LIF(), duration=1.5, seed=0)
    assert run.beliefs["h"]["0"] == pytest.approx(0.7, abs=0.02)


def test_many_states_leave_no_share_to_the_empty_ones():
    table = np.random.default_rng(0).dirichlet(np.full(80, 0.05), 2)
    model = cb.BayesNet({"a": 2, "b": 80}, [cb.CPT("a", [], [0.5, 0.5]), cb.CPT("b", ["a"], table)])
    assert error(model, {"b": int(table.sum(axis=0).argmax())}, duration=1)[0] < 0.01


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scale_of_a_table_does_not_matter(scale):
    table = scale * np.array([[2.0, 1], [1, 2]])
    model = cb.FactorGraph({"a": 2, "b": 2}, [(["a"], [0, scale]), (["a", "b"], table)])
    run = cb.simulate(cb.wire(model), neurons=cb.LIF(), duration=1, seed=0)
    assert run.beliefs.to_numpy() == pytest.approx(np.array([[0, 1], [1 / 3, 2 / 3]]), abs=0.01)


@pytest.mark.parametrize("neurons", [cb.LIF(), cb.LIF(interneurons=True)])
def test_a_model_without_messages(neurons):
    model = cb.FactorGraph({"a": 2, "lone": 3, "one": 1}, [(["a"], [1, 3])])
    assert error(model, {}, neurons=neurons, duration=0.6)[0] < 0.01


def test_max_mode_breaks_a_tie_consistently():
    model = cb.FactorGraph({"a": 2, "b": 2}, [(["a", "b"], [[1, 5], [5, 1]])])
    run = cb.simulate(cb.wire(model), [{}] * 8, neurons=cb.LIF(), mode="max", duration=0.4, seed=0)
    assert all(states["a"] != states["b"] for states in run.assignment)
    assert "messages" not in run.traces


def test_max_mode_finds_the_most_probable_explanation():
    model, seen = cb.examples.asia(), {"xray": "yes", "dysp": "yes"}
    run = cb.simulate(cb.wire(model, clusters=True), seen, neurons=cb.LIF(), mode="max", duration=1, seed=0)
    assert run.assignment == cb.exact(model, seen, mode="max").assignment


@pytest.mark.parametrize("name", ["hepar2.bif", "water.bif.gz"])
def test_public_networks(shared, name):
    model = cb.read(shared / "bn" / name)
    seen = {name: states[-1] for name, states in list(model.variables.items())[-4:]} if "hepar" in name else {}
    circuit = cb.wire(model)
    run = cb.simulate(circuit, seen, neurons=cb.LIF(), duration=1.5, seed=0)
    assert np.abs(run.beliefs.flat - cb.simulate(circuit, seen).beliefs.flat).max() < 0.02


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("centre", [-30, 12])
def test_a_quantity_is_decoded_without_bias(centre, seed):
    place = cb.Quantity("place", -40, 40, 121)
    model = cb.BayesNet({"place": place.states}, [place.cpt(lambda x: 1 + 0 * x)])
    seen = {"place": place.likelihood(lambda x: np.exp(-((x - centre) ** 2) / 18))}
    run = cb.simulate(cb.wire(model), seen, neurons=cb.LIF(), duration=1, seed=seed)
    assert place.variance(run.beliefs) == pytest.approx(9, rel=0.05)
    assert place.mean(run.trace("place").values[30:]).mean() == pytest.approx(centre, abs=0.1)


COPIES = cb.FactorGraph.from_arrays([2] * 3, [([[0, 1], [1, 2], [0, 2]], np.eye(2))])
TIES = cb.FactorGraph.from_arrays([3] * 6, [(np.c_[range(5), range(1, 6)], [[1, 1, 1], [0, 1, 0], [0, 0, 1]])])
OPPOSED = cb.FactorGraph({"a": 2, "b": 2}, [(["a", "b"], np.eye(2))])
BIASED = {
    "a loop of copies": (COPIES, None, {}),
    "a gain that lifts a zero": (OPPOSED, {"a": 0}, {"perturb": cb.Gain(0.05)}),
    "a maximum of noise": (cb.examples.asia(), None, {"mode": "max", "neurons": cb.PoissonNeurons()}),
    "ties": (TIES, None, {"mode": "max"}),
}


@pytest.mark.parametrize("case", BIASED)
def test_steady_spikes_that_are_biased_are_not_converged(case):
    model, seen, options = BIASED[case]
    run = cb.simulate(cb.wire(model), [seen or {}] * 4, **{"neurons": cb.LIF(), "seed": 0, **options})
    errors = np.abs(run.beliefs.flat - cb.rerun(run, schedule=cb.Sync(0.5), duration=None).beliefs.flat).max(axis=1)
    assert errors.max() > 0.02
    assert (np.array(run.statuses)[errors > 0.02] != "converged").all()


def test_spikes_that_break_a_symmetry_have_converged():
    circuit = cb.wire(cb.FactorGraph.from_arrays([2] * 4, [(np.argwhere(np.tri(4, k=-1)), [[9, 1], [1, 9]])]))
    run = cb.simulate(circuit, cb.Stimulus({"0": 1}, stop=0.2), neurons=cb.LIF(), duration=1.2, seed=0)
    assert (run.status, run.beliefs["3"][1] > 0.9) == ("converged", True)


def test_an_assignment_follows_the_weights_in_force_at_the_end():
    flip = cb.SetWeights(cb.Select(kind="message"), 1 - np.eye(2), start=0.1)
    run = cb.simulate(cb.wire(OPPOSED), {"a": [3, 1]}, mode="max", perturb=flip, neurons=cb.LIF(), duration=0.6, seed=1)
    assert run.assignment == {"a": "0", "b": "1"}


@pytest.mark.parametrize("seed", range(3))
def test_a_low_wide_tail_is_kept_or_the_run_is_unsettled(seed):
    place = cb.Quantity("x", -10, 10, 81)
    model = cb.BayesNet({"x": place.states}, [place.cpt(lambda x: np.exp(-((x - 4) ** 2) / 2) + 0.01)])
    true = place.variance(cb.exact(model).beliefs)
    run = cb.simulate(cb.wire(model), neurons=cb.LIF(pool=10), duration=1, seed=seed)
    assert place.variance(run.trace("x").values[30:]).mean() == pytest.approx(true, rel=0.1)
    run = cb.rerun(run, neurons=cb.PoissonNeurons(baseline=5))
    assert run.status == "unsettled" or place.variance(run.beliefs) == pytest.approx(true, rel=0.35)


def test_evidence_that_is_listed_again_is_no_change():
    circuit = cb.wire(cb.examples.sprinkler())
    run = cb.simulate(circuit, cb.Frames([{"W": "yes"}] * 10, 0.1), neurons=cb.LIF(), duration=1, seed=1)
    assert (run.readout, run.status) == ((0.5, 1), "converged")
