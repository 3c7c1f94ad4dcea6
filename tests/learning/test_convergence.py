"""Learning stops only at its fixed point, says so truthfully, and rules no new case out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import cortexbp as cb
from tests.learning.test_learn import ASIA, COIN, distance, enumerated_counts, flat, records, scrambled

RULES = [None, cb.Hebbian(), cb.Hebbian(0.9)]
CHAIN = cb.BayesNet(
    dict.fromkeys("abc", 2),
    [
        cb.CPT("a", [], [0.8, 0.2]),
        cb.CPT("b", ["a"], [[0.9, 0.1], [0.3, 0.7]]),
        cb.CPT("c", ["b"], [[0.8, 0.2], [0.25, 0.75]]),
    ],
)


def repeated(*groups):
    """A DataFrame with each (row, count) so many times."""
    frame = pd.DataFrame([{name: str(state) for name, state in row.items()} for row, _ in groups])
    return frame.loc[frame.index.repeat([count for _, count in groups])].reset_index(drop=True)


def test_a_leaf_seen_five_times_under_a_rare_parent_state():
    seen = [({"a": 0, "b": 0}, 1), ({"a": 0, "b": 1}, 1), ({"a": 1, "b": 0}, 2), ({"a": 1, "b": 1}, 1)]
    fit = cb.fit(COIN, repeated(({"a": 0}, 200_000), ({"a": 1}, 2000), *seen))
    assert (fit.status, fit.iterations < 60) == ("converged", True)
    assert fit.model.cpt("b") == pytest.approx(np.array([[1 / 2, 1 / 2], [2 / 3, 1 / 3]]), abs=1e-3)


@pytest.mark.parametrize("seldom", "ab")
def test_a_seldom_seen_variable_with_children_reaches_the_maximum_likelihood(seldom):
    data = cb.sample(CHAIN, 30_000, seed=2).astype(object)
    whole = data.iloc[:80].astype(int)
    rest = data.iloc[80:].drop(columns=seldom).astype(int)

    def tables(logits):
        rows = special.expit(np.column_stack([-logits, logits]))
        return rows[0], rows[1:3], rows[3:]

    counts = [np.histogramdd(part.to_numpy(), 2, [(0, 1)] * part.shape[1])[0] for part in (whole, rest)]

    def cost(logits):
        joint = np.einsum("a,ab,bc->abc", *tables(logits))
        return -(counts[0] * np.log(joint)).sum() - (counts[1] * np.log(joint.sum("abc".index(seldom)))).sum()

    best = optimize.minimize(cost, [-1, -2, 1, -1, 1], jac="3-point")
    data.loc[data.index[80:], seldom] = None
    fit = cb.fit(flat(CHAIN), data)
    assert fit.status == "converged"
    for name, table in zip("abc", tables(best.x), strict=True):
        assert fit.model.cpt(name) == pytest.approx(table, abs=1e-3)


def test_an_entry_on_its_way_up_from_near_zero_is_followed():
    """With P(b = 1) = 0.5 + 0.2 P(a = 1), a share of 0.52 gives P(a = 1) = 0.1."""
    start = cb.BayesNet(COIN.variables, [cb.CPT("a", [], [1 - 1e-12, 1e-12]), cb.CPT("b", ["a"], COIN.cpt("b"))])
    fit = cb.fit(start, repeated(({"b": 0}, 48), ({"b": 1}, 52)), frozen="b")
    assert (fit.status, fit.model.cpt("a")[1]) == ("converged", pytest.approx(0.1, abs=1e-3))


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.5]))
def test_converged_tables_are_a_fixed_point_of_enumeration(seed, pseudocount):
    rows = records(cb.sample(ASIA, 40, seed=seed, missing=0.3).drop(columns="bronc"))
    fit = cb.fit(scrambled(ASIA, seed), rows, pseudocount=pseudocount)
    assert fit.status == "converged"
    assert pseudocount or np.diff(fit.curve).min() > -1e-12
    for name, counts in enumerated_counts(fit.model, rows)[0].items():
        totals = (counts + pseudocount).sum(axis=-1, keepdims=True)
        assert counts + pseudocount == pytest.approx(totals * fit.model.cpt(name), abs=2e-4)
    assert distance(cb.learn(fit.model, rows, pseudocount=pseudocount, tol=0, max_iterations=20), fit.model) < 5e-3


@pytest.mark.parametrize("rule", RULES)
def test_running_out_of_iterations_is_not_convergence(rule):
    fit = cb.fit(
        COIN,
        repeated(({"a": 0}, 3000), ({"a": 0, "b": 1}, 1)),
        rule=rule and cb.Hebbian(rule.rate, 4000),
        max_iterations=5,
    )
    assert (fit.status, fit.iterations) == ("unsettled", 5)


def test_a_circuit_that_does_not_settle_is_not_convergence(monkeypatch):
    monkeypatch.setattr("cortexbp.learning.counts._MOST_LOOPY_SWEEPS", 1)
    with pytest.warns(UserWarning, match="approximate|did not settle") as caught:
        cb.learn(ASIA, cb.sample(ASIA, 50, seed=0, missing=0.5), clusters=False, tol=1e9)
    assert "learning is unsettled" in str(caught[-1].message)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_the_zeros_learned_are_exactly_those_of_the_model(rule, missing):
    learned = cb.learn(ASIA, cb.sample(ASIA, 15, seed=3, missing=missing), rule=rule, restarts=1, seed=0)
    for name in ASIA.variables:
        assert np.array_equal(learned.cpt(name) == 0, ASIA.cpt(name) == 0)


@pytest.mark.parametrize("rule", RULES[:2])
@pytest.mark.parametrize("states", [2, 12, 3000])
def test_a_long_row_stays_within_a_millionth_of_its_frequencies(rule, states):
    die = cb.BayesNet({"a": states}, [cb.CPT("a", [], np.full(states, 1 / states))])
    table = cb.learn(die, [{"a": 0}] * 3, rule=rule).cpt("a")
    assert (table.min() > 0, table[0] > 1 - 1e-6, table.sum()) == (True, True, pytest.approx(1, abs=1e-12))


def test_complete_data_lifts_only_the_zeros_that_it_contradicts():
    row = dict.fromkeys(ASIA.variables, "no")
    learned = cb.learn(ASIA, [row | {"lung": "yes"}, row])
    assert (learned.cpt("either") == 0).sum() == 3


def test_a_rule_holds_plain_numbers():
    rule = cb.Hebbian(np.float32(0.5), np.uint8(200))
    assert (type(rule.rate), type(rule.batch)) == (float, int)
