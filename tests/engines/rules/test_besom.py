import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortexbp as cb
from cortexbp.engines.rules.besom import arc_weights
from tests.support import random_polytree


def besom(model, evidence=None, **options):
    return cb.simulate(cb.wire(model), evidence, rule=cb.Besom(), **options)


def by_the_equations(model, seen, pool, sweeps):
    """The paper's equations, one variable at a time."""
    names = list(model.variables)
    weights = {
        (parent, child): w[0].T
        for child in names
        if model.parents(child)
        for parent, w in zip(model.parents(child), arc_weights(np.moveaxis(model.cpt(child), -1, 0)[None]), strict=True)
    }
    e = {x: np.array([x not in seen or s == seen[x] for s in model.variables[x]], dtype=float) for x in names}
    lam, rho, bel = dict(e), dict(e), {x: e[x] / pool(e[x]) for x in names}
    for _ in range(sweeps):
        up, pi = dict(e), {x: 0 if model.parents(x) else model.cpt(x) for x in names}
        for (u, x), w in weights.items():
            up[u] = up[u] * pool(rho[x] + lam[x] * w, axis=1)
            pi[x] = pi[x] + pool(w * bel[u][:, None], axis=0)
        lam = {x: up[x] / up[x].max() for x in names}
        rho = {x: lam[x] * pi[x] for x in names}
        bel = {x: rho[x] / pool(rho[x]) for x in names}
    return np.concatenate([bel[x] / bel[x].sum() for x in names])


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("seed", range(4))
def test_it_settles_where_the_equations_do(seed, mode):
    model, seen = random_polytree(seed), {"v7": "0", "v3": "0"}
    run = besom(model, seen, mode=mode)
    assert run.status == "converged"
    np.testing.assert_allclose(run.beliefs.flat[0], by_the_equations(model, seen, getattr(np, mode), 150), atol=1e-8)


def test_it_is_not_exact_even_for_one_arc():
    model = cb.generators.chain(2, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]])
    run = besom(model, {"1": 0})
    # With Z = 0.1 + 0.8 b, the fixed point b = (Z + 0.9) / (2 Z + 1) solves 1.6 b^2 + 0.4 b - 1 = 0.
    assert run.beliefs["0"]["0"] == pytest.approx((-0.4 + np.sqrt(0.16 + 6.4)) / 3.2)
    assert set(run.state) == {"lambda_Y", "lambda", "kappa_U", "pi", "rho", "Z", "belief"}
    assert run.log_evidence is None
    assert besom(model, {"1": 0}, mode="max").assignment == {"0": "0", "1": "0"}


def mean_of(weights):
    axes = range(2, 2 + len(weights))
    return sum(np.expand_dims(w, tuple(set(axes) - {a})) for w, a in zip(weights, axes, strict=True)) / len(weights)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 4), min_size=2, max_size=4), st.sampled_from([0.02, 1.0]))
def test_an_additive_table_is_kept_and_any_other_stays_a_distribution(seed, sizes, evenness):
    rng = np.random.default_rng(seed)
    additive = mean_of([rng.dirichlet([evenness] * 3, (2, size)).swapaxes(1, 2) for size in sizes])
    np.testing.assert_allclose(mean_of(arc_weights(additive)), additive, atol=1e-12)
    other = np.moveaxis(rng.dirichlet([evenness] * 3, (2, *sizes)), -1, 1)
    for weights in arc_weights(other):
        assert weights.min() >= 0
        np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert mean_of(arc_weights(other))[other > 1e-200].min() > 0


def test_an_exclusive_or_has_no_additive_part():
    table = np.array([[[1.0, 0], [0, 1]], [[0, 1], [1, 0]]])
    np.testing.assert_allclose(arc_weights(table[None]), 0.5)


def test_a_stale_prediction_does_not_silence_a_variable():
    model = cb.generators.chain(3, initial=[0.5, 0.5], transition=np.eye(2))
    flip = cb.Protocol(cb.Stimulus({"0": 0}, stop=0.1), cb.Stimulus({"0": 1, "2": 1}, start=0.1))
    assert besom(model, flip).beliefs["1"]["1"] == 1


def test_it_needs_a_bayesian_network():
    with pytest.raises(cb.CortexBPError, match="Bayesian networks only"):
        besom(cb.generators.ising_grid(2))


def test_the_arcs_are_ordered_by_child_and_then_by_parent():
    rows = np.random.default_rng(0).dirichlet([1, 1], (3, 2))
    cpts = [cb.CPT("a", [], [0.3, 0.7]), cb.CPT("b", [], [0.2, 0.3, 0.5]), cb.CPT("c", ["b", "a"], rows)]
    model = cb.BayesNet({"a": 2, "b": 3, "c": 2, "d": 2}, [*cpts, cb.CPT("d", ["a"], [[0.9, 0.1], [0.2, 0.8]])])
    state = besom(model, {"c": 0, "d": 1}).state
    c_to_a, c_to_b, d_to_a = np.split(state["lambda_Y"], [2, 5])
    a_to_c, b_to_c, a_to_d = np.split(state["kappa_U"], 3)
    support = [c_to_a * d_to_a / max(c_to_a * d_to_a), c_to_b / max(c_to_b)]
    np.testing.assert_allclose(state["lambda"][:5], np.concatenate(support))
    np.testing.assert_allclose(state["pi"][5:], np.concatenate([a_to_c + b_to_c, a_to_d]))
