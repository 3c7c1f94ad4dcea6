"""Features in combination: each random draw takes one choice on every axis, and is checked by enumeration."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cortexbp as cb
from tests.support import enumerate_model, random_loopy, random_polytree

DRAWS = 25  # for each schedule
SCHEDULES = [
    cb.TwoPass(),
    cb.Sync(0.4),
    cb.RandomOrder(0.5),
    cb.Poisson(damping=0.2),
    cb.Residual(),
    cb.Continuous(tau={"v1": 0.02}),
    cb.DoubleLoop(),
]
every_schedule = pytest.mark.parametrize("schedule", SCHEDULES, ids=lambda schedule: type(schedule).__name__)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def gated(seed):
    rng, parents = np.random.default_rng(seed), [f"v{k}" for k in range(1, 9)]
    priors = [cb.CPT(name, [], rng.dirichlet([3, 3])) for name in parents]
    gate = cb.NoisyOr("v0", dict(zip(parents, rng.uniform(0.1, 0.9, 8), strict=True)), 0.05)
    return cb.BayesNet(dict.fromkeys(["v0", *parents], 2), [gate, *priors])


def exact_circuit(rng):
    """One with no loop error."""
    seed, zeros, kind = int(rng.integers(10**6)), pick(rng, 0, 0.4), rng.integers(4)
    if kind == 0:
        return cb.wire(gated(seed))
    if kind == 1:
        return cb.wire(random_loopy(seed, zeros=zeros), clusters=True)
    model = random_polytree(seed, zeros=zeros)
    return cb.wire(model, budget=pick(rng, None, 2))


def random_evidence(rng, model):
    seen = {}
    for name in rng.permutation(list(model.variables))[: rng.integers(4)].tolist():
        size = len(model.variables[name])
        seen[name] = pick(rng, str(rng.integers(size)), rng.uniform(0.1, 1, size))
    return seen


def any_perturbation(rng, **window):
    return pick(
        rng,
        cb.Lesion("v2", **window),
        cb.Lesion("v3", "frozen", **window),
        cb.Gain(0.7, **window),
        cb.Stimulate("v2", 0, add=0.3, **window),
        cb.Echo(0.2, **window),
        cb.Noise(0.05, **window),
        cb.PoissonNoise(50, **window),
        cb.WeightNoise(0.3, **window),
        cb.Quantise(3, **window),
        cb.SynapseLoss(0.2, **window),
    )


def takes_delays(schedule):
    return isinstance(schedule, cb.Sync | cb.Poisson | cb.Continuous)


def assert_enumerated(run, model, trials, mode):
    beliefs = np.ma.getdata(run.beliefs.to_numpy())
    for trial in {0, len(trials) // 2, len(trials) - 1}:
        truth = enumerate_model(model, trials[trial], mode)
        assert run.statuses[trial] == ("converged" if truth.joint.any() else "impossible")
        if truth.joint.any():
            np.testing.assert_allclose(beliefs[trial], truth.beliefs, atol=1e-8)
            if mode == "max":
                states = [model.variables[name].index(state) for name, state in run.assignment[trial].items()]
                assert truth.joint[tuple(states)] == pytest.approx(truth.joint.max())
            elif run.log_evidence is not None:
                assert run.log_evidence[trial] == pytest.approx(truth.log_evidence, abs=1e-7)


@every_schedule
@pytest.mark.parametrize("draw", range(DRAWS))
def test_whatever_came_before_a_run_ends_at_the_posterior(schedule, draw):
    rng = np.random.default_rng([draw, SCHEDULES.index(schedule)])
    circuit, mode = exact_circuit(rng), pick(rng, "sum", "max")
    trials = [random_evidence(rng, circuit.model) for _ in range(pick(rng, 1, 3, 33, 70))]
    delays = [cb.Delay((0.01, 0.04))] * (takes_delays(schedule) and rng.random() < 0.3)
    options = {
        "schedule": schedule,
        "mode": mode,
        "code": pick(rng, "probability", "log"),
        "perturb": [any_perturbation(rng, start=0.02, stop=0.08) for _ in range(rng.integers(3))] + delays,
        "record": pick(rng, None, "beliefs", cb.Record("all", every=0.013, sends=True)),
        "initial": pick(rng, None, "random"),
        "seed": draw,
    }
    earlier, history = {"v0": "0"}, rng.integers(4)
    if history == 0:
        run = cb.simulate(circuit, trials, **options)
    elif history == 1:
        run = cb.simulate(circuit, [cb.Stimulus(earlier, 0, 0.1), cb.Stimulus(trials, 0.1, ramp=0.02)], **options)
    elif history == 2:
        run = cb.simulate(circuit, trials, max_sweeps=3, **options).resume()
    else:
        run = cb.simulate(circuit, [earlier] * len(trials), duration=0.1, **options)
        run = pickle.loads(pickle.dumps(run)).resume(trials)
    assert_enumerated(run, circuit.model, trials, mode)
    if run.traces is not None:
        last, final = run.traces["beliefs"].to_numpy()[:, -1], np.asarray(run.beliefs.to_numpy())
        np.testing.assert_allclose(last, final, atol=1e-12)


@every_schedule
@pytest.mark.parametrize("draw", range(DRAWS // 2))
def test_a_clamp_is_evidence_and_a_stimulation_a_likelihood(schedule, draw):
    rng = np.random.default_rng([draw, SCHEDULES.index(schedule), 1])
    model, mode = random_polytree(draw), pick(rng, "sum", "max")
    likelihoods = [rng.uniform(0.1, 1, len(model.variables["v7"])) for _ in range(pick(rng, 1, 5, 33))]
    perturb = [cb.Clamp("v2", np.int64(0)), cb.Stimulate("v4", "0", times=3, start=0.05)]
    options = {"schedule": schedule, "mode": mode, "code": pick(rng, "probability", "log"), "seed": draw}
    run = cb.simulate(cb.wire(model), [{"v7": its} for its in likelihoods], perturb=perturb, **options)
    boost = [3] + [1] * (len(model.variables["v4"]) - 1)
    assert_enumerated(run, model, [{"v7": its, "v2": "0", "v4": boost} for its in likelihoods], mode)


@every_schedule
@pytest.mark.parametrize("draw", range(DRAWS // 2))
def test_on_loops_batches_and_breaks_change_nothing(schedule, draw):
    rng = np.random.default_rng([draw, SCHEDULES.index(schedule), 2])
    circuit = cb.wire(random_loopy(draw, factors=14), budget=pick(rng, None, 1.5))
    trials = [random_evidence(rng, circuit.model) for _ in range(pick(rng, 3, 33))]
    perturb = [any_perturbation(rng), any_perturbation(rng, start=0.05, stop=0.11)]
    perturb += [cb.Delay(0.02)] * (takes_delays(schedule) and rng.random() < 0.3)
    options = {"schedule": schedule, "code": pick(rng, "probability", "log"), "perturb": perturb, "seed": draw}

    def run(evidence, duration):
        return cb.simulate(circuit, cb.Stimulus(evidence, 0.03, ramp=0.04), duration=duration, record=True, **options)

    whole, cut = run(trials, 0.15), pick(rng, 0.03, 0.05, 0.064, 0.11)
    assert np.isfinite(whole.beliefs.flat).all()
    part = run(trials, cut)
    _ = part.status, part.traces
    resumed = copy.deepcopy(part).resume(duration=0.15 - cut)
    np.testing.assert_allclose(resumed.traces["beliefs"], whole.traces["beliefs"], atol=1e-12)
    np.testing.assert_allclose(run(trials[0], 0.15).traces["beliefs"], whole.traces["beliefs"][0], atol=1e-12)


@pytest.mark.parametrize("code", ["probability", "log"])
def test_one_extreme_trial_among_perturbed_ones(code):
    model = cb.FactorGraph.from_arrays([2] * 3, [([[0, 1], [1, 2]], np.eye(2))])
    trials = [{0: [1, 3]}] * 34 + [{0: [1e-200, 1], 1: [1e-200, 1], 2: [1, 0]}]
    options = {"perturb": cb.Stimulate("1", 0, times=3), "code": code, "record": True}
    run = cb.simulate(cb.wire(model), trials, max_sweeps=0, **options)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(run)).resume().beliefs["2"]["0"], [0.5] * 34 + [1])


def test_threads_may_share_a_circuit():
    circuit, names = cb.wire(random_loopy(1)), [f"v{k % 7}" for k in range(60)]

    def trace(name):
        return cb.simulate(circuit, {"v0": "1"}, schedule=cb.Sync(0.4), record=name).traces

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(trace, names))
    assert all(its.identical(trace(name)) for its, name in zip(together, names, strict=True))


@every_schedule
def test_silence_passes_through_messages_that_have_a_gain(schedule):
    model = cb.FactorGraph(dict.fromkeys(["v0", "v1", "v2"], 2), [(["v1", f"v{k}"], [[2, 1], [1, 3]]) for k in (0, 2)])
    run = cb.simulate(cb.wire(model), schedule=schedule, perturb=[cb.Gain(2), cb.Lesion("v0->v1", "silent")], seed=1)
    assert run.status == "converged"
    assert not run.beliefs["v2"].to_numpy().any()
