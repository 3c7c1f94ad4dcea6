"""Expected values are worked by hand on A -> B, with P(A) = (.8, .2) and P(B | A) = CHANNEL."""

import numpy as np
import pytest

import cortexbp as cb

PRIOR, CHANNEL = np.array([0.8, 0.2]), np.array([[0.9, 0.1], [0.3, 0.7]])
PREDICTED = PRIOR @ CHANNEL
PAIR = cb.wire(cb.BayesNet({"A": 2, "B": 2}, [cb.CPT("A", [], PRIOR), cb.CPT("B", ["A"], CHANNEL)]))
SCHEDULES = [cb.TwoPass(), cb.Sync(0.5), cb.Poisson(), cb.Residual(), cb.DoubleLoop()]


def unit(values):
    return np.asarray(values) / np.sum(values)


def belief(name, *perturbations, evidence=None, **options):
    return cb.simulate(PAIR, evidence, perturb=perturbations, seed=0, **options).beliefs[name].to_numpy()


@pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)
@pytest.mark.parametrize(
    ("perturbations", "expected"),
    [
        ([cb.Lesion("A->B")], [0.5, 0.5]),
        ([cb.Lesion(cb.Select(direction="up"))], PREDICTED),
        ([cb.Lesion("A")], unit(CHANNEL.sum(axis=0))),
        ([cb.Lesion("A", state=0)], CHANNEL[1]),
        ([cb.Lesion("A->B", "silent")], [0, 0]),
        ([cb.Gain(2, "A->B")], unit(PREDICTED**2)),
        ([cb.Gain(2, "A")], unit(PRIOR**2) @ CHANNEL),
        ([cb.Gain(2, "A->B"), cb.Gain(0.25, "A->B")], unit(PREDICTED**0.5)),
        ([cb.Stimulate("A", 1, add=1)], unit(PRIOR + np.array([0, 1])) @ CHANNEL),
        ([cb.Stimulate("A->B", 1, times=3)], unit(PREDICTED * [1, 3])),
        ([cb.Clamp("A", 1)], CHANNEL[1]),
        ([cb.Clamp("A", [0.5, 0.5])], [0.6, 0.4]),
        ([cb.Clamp("B", {0: 0.1})], [0.1, 0.9]),
        ([cb.SetWeights("A->B", [[0, 1], [1, 0]])], PRIOR[::-1]),
        ([cb.Quantise(1)], PRIOR),
        ([cb.SynapseLoss(1)], [0.5, 0.5]),
    ],
    ids=lambda value: str(value)[:60],
)
def test_by_hand(schedule, perturbations, expected):
    np.testing.assert_allclose(belief("B", *perturbations, schedule=schedule), expected, atol=1e-9)


def test_setting_a_weight_changes_one_projection_of_one_factor():
    edges = [[0, 1], [1, 2], [2, 3]]
    chain = cb.wire(cb.FactorGraph.from_arrays([2] * 4, [(edges, np.eye(2))]))
    flipped = chain.perturbed(cb.SetWeights("1->2", [[0, 1], [1, 0]]))
    assert cb.simulate(flipped, {0: [3, 1]}).beliefs.to_numpy()[:, 0].tolist() == [0.75, 0.75, 0.25, 0.25]
    assert cb.simulate(flipped, {3: [3, 1]}).beliefs.to_numpy()[:, 0].tolist() == [0.75] * 4
    assert cb.simulate(chain, {0: [3, 1]}).beliefs.to_numpy()[:, 0].tolist() == [0.75] * 4


def test_windows_and_frozen_lesions():
    protocol, options = cb.Stimulus({"A": 1}, 0.1), {"schedule": cb.Sync(), "duration": 0.3, "record": "B"}
    for goes, during in (("frozen", PREDICTED), ("flat", [0.5, 0.5]), ("silent", [0, 0])):
        trace = cb.simulate(PAIR, protocol, perturb=cb.Lesion("A->B", goes, start=0.05, stop=0.2), **options).trace("B")
        np.testing.assert_allclose(trace[[5, 6, 20, 21]], [PREDICTED, during, during, CHANNEL[1]], atol=1e-11)


def test_a_belief_frozen_from_the_start_keeps_its_first_rates():
    np.testing.assert_allclose(belief("A", cb.Lesion("A", "frozen"), evidence={"B": 1}), PRIOR)


def test_a_run_outlasts_its_last_window():
    np.testing.assert_allclose(belief("B", cb.Clamp("A", 1, stop=30)), PREDICTED)


def test_perturbations_do_not_hide_impossible_evidence():
    with pytest.raises(cb.ImpossibleEvidence):
        cb.simulate(cb.wire(cb.examples.asia()), {"either": "yes", "lung": "no", "tub": "no"}, perturb=cb.Gain(2))


@pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)
@pytest.mark.parametrize("echo", [0.3, 1])
def test_echo_follows_the_equations_of_circular_inference(schedule, echo):
    weight, external, to_b, to_a = 0.7, 0.5, 0.0, 0.0
    for _ in range(500):
        inputs = external + echo * to_a, echo * to_b
        to_b, to_a = (2 * np.arctanh((2 * weight - 1) * np.tanh(x / 2)) for x in inputs)
    model = cb.FactorGraph({"a": 2, "b": 2}, [(["a", "b"], [[weight, 1 - weight], [1 - weight, weight]])])
    run = cb.simulate(cb.wire(model), {"a": [1, np.exp(external)]}, perturb=cb.Echo(echo), schedule=schedule)
    np.testing.assert_allclose(run.beliefs.to_numpy()[:, 1], 1 / (1 + np.exp([-external - to_a, -to_b])))
    assert run.log_evidence is None


@pytest.mark.parametrize("schedule", [cb.Sync(), cb.Continuous(), cb.Continuous(dt=0.00025)], ids=repr)
@pytest.mark.parametrize(
    ("noise", "code", "sd"),
    [
        # Normalising two noisy rates r and q leaves the variance q^2 var(r) + r^2 var(q).
        (cb.Noise(0.01, "A->B"), "probability", 0.01 * np.hypot(*PREDICTED)),
        (cb.PoissonNoise(2000, "A->B"), "probability", np.sqrt(PREDICTED.prod() / 2000)),
        (cb.Noise(0.05, "A->B"), "log", 0.05 * np.sqrt(2) * PREDICTED.prod()),
    ],
)
def test_the_size_of_noise_does_not_depend_on_the_step(schedule, noise, code, sd):
    record = cb.Record("B", every=0.03)
    run = cb.simulate(PAIR, perturb=noise, schedule=schedule, code=code, duration=60, record=record, seed=1)
    rates = run.trace("B").sel(state="0")[10:]
    assert float(rates.mean()) == pytest.approx(PREDICTED[0], abs=0.002)
    assert float(rates.std()) == pytest.approx(sd, rel=0.06)
    assert run.status == "unsettled"


def test_one_seed_reproduces_everything_and_trials_differ():
    circuit = cb.wire(cb.examples.asia()).perturbed(cb.Noise(0.01), cb.WeightNoise(0.1), cb.Delay((0, 0.02)))
    first = cb.simulate(circuit, [{}] * 3, schedule=cb.Poisson(), duration=0.2)
    again, other = (
        cb.simulate(circuit, [{}] * 2, schedule=cb.Poisson(), duration=0.2, seed=first.seed + k) for k in (0, 1)
    )
    assert np.array_equal(first.beliefs.flat[:2], again.beliefs.flat)
    assert not np.allclose(again.beliefs.flat[0], again.beliefs.flat[1])
    assert not np.allclose(again.beliefs.flat, other.beliefs.flat)


def test_weight_noise_is_what_the_run_uses_and_differs_by_projection():
    noisy = PAIR.perturbed(cb.WeightNoise(0.5))
    down, up = (noisy.realised(seed=4)[name].weights for name in ("A->B", "B->A"))
    np.testing.assert_allclose(cb.simulate(noisy, seed=4).beliefs["B"].to_numpy(), unit(down @ PRIOR))
    assert not np.allclose(down, up.T)
    assert np.array_equal(noisy.projections["B->A"].weights, CHANNEL)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: cb.Lesion("A", "gone"), "flat, frozen, silent"),
        (lambda: cb.Gain(-1), "at least 0"),
        (lambda: cb.Noise(0.1, start=2, stop=1), "stop must be"),
        (lambda: cb.Stimulate("A"), "add= or times="),
        (lambda: cb.Stimulate("A", "maybe", add=1), "'A' has no state 'maybe'"),
        (lambda: cb.Clamp("A", [0.5, 0.2]), "total of 1"),
        (lambda: cb.Lesion("Z"), "unknown population 'Z'"),
        (lambda: cb.SetWeights("A->B", [1, 2]), r"shape \(2, 2\)"),
        (lambda: cb.Delay(0.01), "TwoPass does not take Delay"),
        (lambda: "A", "expected a perturbation"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(cb.CortexBPError, match=words):
        cb.simulate(PAIR, perturb=make())
