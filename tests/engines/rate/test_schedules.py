"""What sets each schedule apart."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortexbp as cb
from tests.support import answer_cases, enumerate_model, random_loopy, random_polytree

SPRINKLER = cb.wire(cb.examples.sprinkler())
SENDS = cb.Record(sends=True)
seeds = st.integers(0, 10_000)


@given(seed=seeds)
def test_two_passes_send_each_message_once_and_are_exact(seed):
    model = random_polytree(seed)
    run = cb.simulate(cb.wire(model), {"v5": 0}, max_sweeps=1, record=SENDS)
    assert run.status == "converged"
    assert sorted(run.sends()["message"]) == sorted(
        n for n, p in run.circuit.populations.items() if p.kind == "message"
    )
    np.testing.assert_allclose(run.beliefs.to_numpy(), enumerate_model(model, {"v5": 0}).beliefs, atol=1e-12)


@given(seed=seeds, target=st.integers(0, 7))
def test_an_inward_pass_is_exact_for_its_target(seed, target):
    model = random_polytree(seed)
    run = cb.simulate(cb.wire(model), {"v5": 0}, schedule=cb.Inward(f"v{target}"))
    assert run.updates <= run.circuit.wiring.factors
    np.testing.assert_allclose(run.beliefs.to_numpy()[target], enumerate_model(model, {"v5": 0}).beliefs[target])


def test_an_inward_pass_does_not_claim_the_other_beliefs():
    assert cb.simulate(SPRINKLER, {"W": "yes"}, schedule=cb.Inward("R")).status == "unsettled"


def test_an_order_is_followed():
    names = ["P(C|R)->R", "P(W|S,R)->S", "P(C|R)->R"]
    once = cb.simulate(SPRINKLER, {"C": "yes"}, schedule=cb.Order(["C->R", *names[1:]], repeat=False), record=SENDS)
    again = cb.simulate(SPRINKLER, {"C": "yes"}, schedule=cb.Order(names), max_sweeps=2, record=SENDS)
    assert list(once.sends()["message"]) == names
    assert list(again.sends()["message"]) == (names * 4)[:10]
    assert again.status == "unsettled"


def test_random_order_is_a_fresh_uniform_permutation():
    sends = cb.simulate(SPRINKLER, schedule=cb.RandomOrder(), tol=0, max_sweeps=3000, record=SENDS, seed=0).sends()
    orders = sends["message"].cat.codes.to_numpy().reshape(-1, 5)
    assert (np.sort(orders, axis=1) == np.arange(5)).all()
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 120
    assert ((counts - 25) ** 2 / 25).sum() < 170  # chi-squared with 119 degrees of freedom


@given(seed=seeds)
def test_residual_sends_the_largest_change_first(seed):
    circuit = cb.wire(random_loopy(seed))
    names = [name for name, part in circuit.populations.items() if part.kind == "message"]
    sent = list(cb.simulate(circuit, schedule=cb.Residual(), max_sweeps=1, record=SENDS).sends()["message"])
    for count in range(1, min(len(sent), 6)):
        state = cb.simulate(circuit, schedule=cb.Order(sent[:count], repeat=False))
        targets = cb.simulate(circuit, schedule=cb.Sync(), max_sweeps=1, initial=state).messages
        changes = {
            n: (abs(targets[n] - state.messages[n]) / np.maximum(targets[n], state.messages[n])).max() for n in names
        }
        assert changes[sent[count]] == pytest.approx(max(changes.values()))


def test_poisson_clocks_have_their_rates_and_exponential_intervals():
    sends = cb.simulate(SPRINKLER, schedule=cb.Poisson({"R->C": 400}), duration=20, record=SENDS, seed=0).sends()
    for name, times in sends.groupby("message")["time"]:
        intervals = np.diff(times)
        assert intervals.mean() == pytest.approx(1 / (400 if name == "P(C|R)->C" else 100), rel=0.08)
        assert intervals.std() == pytest.approx(intervals.mean(), rel=0.08)


@pytest.mark.parametrize("dt", [None, 0.0005])
@pytest.mark.parametrize(("tau", "delay"), [(0.02, 0), ({"R->C": 0.02}, 0), (0.02, 0.014)])
def test_leaky_units_follow_the_exponential(dt, tau, delay):
    options = {"perturb": cb.Delay(delay) if delay else None, "record": cb.Record("C", every=0.002)}
    trace = cb.simulate(SPRINKLER, {"R": "yes"}, schedule=cb.Continuous(tau, dt), duration=0.1, **options).trace("C")
    expected = 0.995 + (0.5 - 0.995) * np.exp(-np.maximum(trace.time - delay, 0) / 0.02)
    np.testing.assert_allclose(trace.sel(state="yes"), expected, atol=1e-12)


def test_log_units_leak_in_log_odds():
    run = cb.simulate(SPRINKLER, {"R": "yes"}, schedule=cb.Continuous(0.02), code="log", duration=0.1, record="C")
    rates = run.trace("C")
    np.testing.assert_allclose(np.log(rates[:, 1] / rates[:, 0]), np.log(199) * (1 - np.exp(-rates.time / 0.02)))


def test_a_poisson_message_arrives_one_delay_after_it_is_sent():
    record = cb.Record("C", every=1e-4, sends=True)
    run = cb.simulate(SPRINKLER, {"R": "yes"}, schedule=cb.Poisson(), perturb=cb.Delay(0.05), record=record, seed=2)
    first = run.sends().query("message == 'P(C|R)->C'")["time"].iloc[0]
    trace = run.trace("C").sel(state="yes")
    assert float(trace.time[trace > 0.9][0]) == pytest.approx(first + 0.05, abs=1e-4)


@pytest.mark.parametrize("schedule", [cb.Poisson(), cb.Continuous(), cb.Sync()], ids=repr)
def test_delays_do_not_end_a_run_early(schedule):
    evidence = {"C": "yes", "W": "yes"}
    run = cb.simulate(SPRINKLER, evidence, schedule=schedule, perturb=cb.Delay((0.05, 0.3)), seed=1)
    assert run.status == "converged"
    np.testing.assert_allclose(run.beliefs.to_numpy(), enumerate_model(run.model, evidence).beliefs, atol=1e-10)


def test_sync_oscillates_where_one_at_a_time_settles():
    pairs = [[i, j] for i in range(4) for j in range(i)]
    field, repel = np.exp([-0.1, 0.1]), np.exp([[-0.7, 0.7], [0.7, -0.7]])
    circuit = cb.wire(cb.FactorGraph.from_arrays([2] * 4, [(np.arange(4)[:, None], field), (pairs, repel)]))
    run = cb.simulate(circuit, schedule=cb.Sync())
    assert (run.status, run.period) == ("oscillating", pytest.approx(0.02))
    assert "oscillating" in repr(run)
    assert cb.simulate(circuit, schedule=cb.Sync(0.99), max_sweeps=200).status == "unsettled"
    assert cb.simulate(circuit, schedule=cb.RandomOrder(), seed=0).status == "converged"


@pytest.mark.parametrize("case", answer_cases("bn/", having="loopy_marginals"))
@pytest.mark.parametrize("schedule", [cb.TwoPass(), cb.Sync(0.5), cb.Residual()], ids=repr)
def test_real_networks_reach_the_fixed_point_of_other_tools(shared, case, schedule):
    run = cb.simulate(cb.wire(cb.read(shared / case["file"])), case["evidence"], schedule=schedule)
    assert run.status == "converged"
    for name, expected in case["loopy_marginals"].items():
        assert dict(run.beliefs[name]) == pytest.approx(expected, abs=1e-5)
