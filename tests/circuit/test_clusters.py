import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortexbp as cb
from cortexbp.circuit.clusters import circuit_sizes, loop_count
from tests.support import SHARED, answer_cases, enumerate_model, random_loopy

SEEDS, ZEROS = st.integers(0, 10**6), st.sampled_from([0.0, 0.3, 0.6])
TRIANGLE = [("a", "b"), ("b", "c"), ("a", "c")]
BINARY = dict.fromkeys("abc", 2)


def error(circuit, evidence=None):
    beliefs = cb.simulate(circuit, evidence, max_sweeps=100).beliefs.to_numpy()
    return np.abs(beliefs - cb.exact(circuit.model, evidence).beliefs.to_numpy()).max()


@settings(max_examples=80)
@given(SEEDS, ZEROS, st.integers(4, 20))
def test_matches_enumeration(seed, zeros, factors):
    model = random_loopy(seed, size=9, factors=factors, zeros=zeros)
    evidence = {"v0": 0, "v3": np.linspace(1, 0.2, len(model.variables["v3"]))}
    circuit, truth = cb.wire(model, clusters=True), enumerate_model(model, evidence)
    run = cb.simulate(circuit, evidence)
    assert loop_count(circuit.wiring) == 0
    assert circuit_sizes(model) == (cb.wire(model).size, circuit.size, circuit.size.weights)
    assert run.beliefs.to_numpy() == pytest.approx(truth.beliefs, abs=1e-12)
    assert run.log_evidence == pytest.approx(truth.log_evidence, abs=1e-10)
    for factor in range(factors):
        table = np.einsum(truth.joint, range(9), model.scope(factor))
        assert run.factor_belief(factor) == pytest.approx(table / table.sum(), abs=1e-12)
    best, truth = cb.simulate(circuit, {"v0": 0}, mode="max"), enumerate_model(model, {"v0": 0}, "max")
    assert best.beliefs.to_numpy() == pytest.approx(truth.beliefs, abs=1e-12)
    assert model.log_score(best.assignment) == pytest.approx(truth.best_log_score)


@pytest.mark.parametrize("schedule", [cb.Sync(), cb.RandomOrder(damping=0.3), cb.Continuous(), cb.Poisson()], ids=repr)
def test_every_schedule_is_exact(schedule):
    model = random_loopy(3, size=9, factors=18, zeros=0.3)
    run = cb.simulate(cb.wire(model, clusters=True), {"v1": 0}, schedule=schedule, seed=1)
    assert run.status == "converged"
    assert run.beliefs.to_numpy() == pytest.approx(enumerate_model(model, {"v1": 0}).beliefs, abs=1e-8)


# The circuits of these have tens of millions of weights, and `studies.loops` checks them.
LARGEST = ("bn/link", "bn/munin1", "bn/munin.", "bn/diabetes")


@pytest.mark.parametrize("case", [c for c in answer_cases("bn/") if not (c.id or "").startswith(LARGEST)])
def test_public_networks(case):
    run = cb.simulate(cb.wire(cb.read(SHARED / case["file"]), clusters=True), case["evidence"])
    for name, marginal in case["marginals"].items():
        expected = list(marginal.values()) if isinstance(marginal, dict) else marginal
        assert list(run.beliefs[name].values()) == pytest.approx(expected, abs=1e-8)


def test_the_sum_of_two_copies_of_a_coin():
    adder = [[np.eye(3)[a + b] for b in (0, 1)] for a in (0, 1)]
    copies = [cb.CPT(name, ["coin"], np.eye(2)) for name in "ab"]
    cpts = [cb.CPT("coin", [], [0.5, 0.5]), *copies, cb.CPT("s", ["a", "b"], adder)]
    circuit = cb.wire(cb.BayesNet({"coin": 2, "a": 2, "b": 2, "s": 3}, cpts), clusters=True)
    assert cb.simulate(circuit).beliefs.to_numpy()[3].tolist() == [0.5, 0, 0.5]
    assert {len(group.branches) for group in circuit.wiring.groups} == {2}  # Only the feasible states are wired.
    batch = cb.simulate(circuit, [{"s": 1}, {"s": 2}])
    assert batch.impossible.tolist() == [True, False]
    assert batch.beliefs["coin"]["1"][1] == 1


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scaled_tables(scale):
    model = random_loopy(1, factors=14)
    scaled = cb.FactorGraph(model.variables, [(factor.scope, factor.table * scale) for factor in model.factors])
    run, truth = cb.simulate(cb.wire(scaled, clusters=True)), enumerate_model(model)
    assert run.beliefs.to_numpy() == pytest.approx(truth.beliefs, abs=1e-11)
    assert run.log_evidence == pytest.approx(truth.log_evidence + 14 * math.log(scale))


def test_evidence_can_pick_a_state_whose_weight_no_float_holds():
    table = [[1, 1e-200], [1e-200, 1]]
    model = cb.FactorGraph(BINARY, [*((scope, table) for scope in TRIANGLE), (["c"], [1, 3])])
    run = cb.simulate(cb.wire(model, clusters=True), {"a": 0, "b": 1})
    assert run.beliefs["c"]["1"] == pytest.approx(0.75)
    assert run.log_evidence == pytest.approx(math.log(4) + 2 * math.log(1e-200))


def test_thousands_of_tables_on_one_pair_cancel():
    table = np.array([[0.9, 0.1], [0.1, 0.9]])
    model = cb.FactorGraph.from_arrays([2, 2], [([[0, 1]] * 1000, table), ([[0, 1]] * 1000, 1 - table)])
    run = cb.simulate(cb.wire(model, clusters=True), {"0": 1})
    assert run.beliefs["1"]["0"] == pytest.approx(0.5)
    assert run.log_evidence == pytest.approx(math.log(2) + 1000 * math.log(0.09))


@pytest.mark.parametrize("budget", [None, 10])
def test_a_contradiction_that_only_the_loop_shows(budget):
    model = cb.FactorGraph(BINARY, [(scope, 1 - np.eye(2)) for scope in TRIANGLE])
    with pytest.raises(cb.ImpossibleEvidence, match="contradict"):
        cb.simulate(cb.wire(model, clusters=True, budget=budget))


def test_ties_in_max_mode_give_one_best_state():
    edges = cb.generators.grid_edges(4)
    model = cb.FactorGraph.from_arrays([2] * 16, [(edges, [[1, 5], [5, 1]])])
    run = cb.simulate(cb.wire(model, clusters=True), mode="max")
    assert model.log_score(run.assignment) == pytest.approx(24 * math.log(5))


def test_lone_variables_single_states_and_constants():
    factors = [*((scope, [[2, 1], [1, 3]]) for scope in TRIANGLE), (("a", "one", "c"), np.ones((2, 1, 2))), ((), 7.0)]
    model = cb.FactorGraph({**BINARY, "one": 1, "lone": 3}, factors)
    run, truth = cb.simulate(cb.wire(model, clusters=True)), enumerate_model(model)
    assert run.beliefs.to_numpy() == pytest.approx(truth.beliefs)
    assert run.log_evidence == pytest.approx(truth.log_evidence)


def test_gates():
    model = cb.generators.diagnostic(9, 4, 8, prior=0.3)
    seen = {name: model.variables[name][1] for name in model.variables.names[9:]}
    run = cb.simulate(cb.wire(model, clusters=True), seen)
    assert run.beliefs.to_numpy() == pytest.approx(enumerate_model(model, seen).beliefs, abs=1e-12)


def test_a_clamp_acts_as_evidence_on_the_others():
    model = random_loopy(5, factors=14)
    run = cb.simulate(cb.wire(model, clusters=True), perturb=cb.Clamp("v2", "1"))
    assert run.beliefs.to_numpy() == pytest.approx(enumerate_model(model, {"v2": 1}).beliefs, abs=1e-10)


def test_a_tree_costs_what_the_plain_circuit_does():
    model = cb.generators.hmm(100_000)
    assert cb.wire(model, clusters=True).size == cb.wire(model).size


def test_a_long_ladder_has_few_kinds_of_cluster():
    circuit = cb.wire(cb.generators.ising_grid(2, 2000), clusters=True)
    assert len(circuit.wiring.groups) < 50
    assert error(circuit) < 1e-10


def test_a_wide_web_of_copies_stays_small():
    model = cb.FactorGraph.from_arrays([2] * 40, [(list(itertools.combinations(range(40), 2)), np.eye(2))])
    circuit = cb.wire(model, clusters=True)
    assert circuit.size.weights == 2 * 40
    assert cb.simulate(circuit, {"7": [1, 3]}).beliefs["39"]["1"] == pytest.approx(0.75)


@pytest.mark.parametrize("side", [30, 70])
def test_a_wide_grid_is_refused(side):
    model = cb.generators.ising_grid(side)
    with pytest.raises(cb.TooLarge, match="budget="):
        cb.wire(model, clusters=True)
    assert circuit_sizes(model).cluster_weights_at_most > 2**side


def test_the_bound_on_weights_holds(monkeypatch):
    monkeypatch.setattr("cortexbp.circuit.clusters._QUICK_CLUSTERS", 0)
    model = cb.generators.ising_grid(8)
    sizes = circuit_sizes(model)
    assert sizes.clusters is None
    assert cb.wire(model, clusters=True).size.weights <= sizes.cluster_weights_at_most


@pytest.mark.parametrize("budget", [0.5, 0, -1, math.nan, math.inf, "10"])
def test_bad_budgets(budget):
    with pytest.raises(cb.CortexBPError, match="budget must be"):
        cb.wire(cb.generators.chain(3), budget=budget)


@settings(max_examples=40)
@given(SEEDS, ZEROS, st.floats(1, 4))
def test_a_budget_is_kept_and_the_model_is_unchanged(seed, zeros, budget):
    model = random_loopy(seed, size=14, factors=40, zeros=zeros / 3)
    circuit, most = cb.wire(model, budget=budget), budget * cb.wire(model).size.weights
    assert circuit.size.weights <= most
    assert (loop_count(circuit.wiring) == 0) >= (circuit_sizes(model).clusters.weights <= most)
    # With every variable given, any wiring of the same distribution gives that state's weight exactly.
    best = cb.exact(model, mode="max")
    assert cb.simulate(circuit, best.assignment).log_evidence == pytest.approx(best.log_score)


@given(SEEDS)
def test_each_variable_keeps_a_tree_under_a_budget(seed):
    wiring = cb.wire(random_loopy(seed, size=14, factors=40), budget=2).wiring
    for variable in range(14):
        others = np.array([variable not in wiring.coded(node).variables for node in range(wiring.nodes)])
        edges = np.flatnonzero(~others[wiring.edge_node])
        assert loop_count(wiring, others) == 0
        assert len(edges) == (~others).sum() + len(set(wiring.edge_factor[edges].tolist())) - 1


def test_a_budget_goes_to_the_strong_loops():
    edges = cb.generators.grid_edges(12)
    strong = (edges % 12 // 3 == edges[:, :1] % 12 // 3).all(axis=1)  # within strips three columns wide
    couplings = np.where(strong, np.random.default_rng(0).choice([-1, 1], len(edges)), 1e-4)
    tables = np.exp(couplings[:, None, None] * np.array([[1, -1], [-1, 1]]))
    model = cb.FactorGraph.from_arrays([2] * 144, [(edges, tables), (np.arange(144)[:, None], [1, 1.5])])
    assert error(cb.wire(model)) > 0.05
    assert error(cb.wire(model, budget=4)) < 1e-5


def test_a_budget_helps_a_spin_glass_and_is_repeatable():
    model = cb.generators.ising_grid(12, field=0.3, seed=2)
    first, again = (cb.wire(model, budget=10) for _ in range(2))
    assert np.array_equal(first.wiring.edge_node, again.wiring.edge_node)
    assert error(first) < error(cb.wire(model)) / 3


def test_a_budget_works_where_no_junction_tree_is_found():
    model = cb.generators.random_graph(90, 60, coupling=0.05)
    plain, circuit = cb.wire(model), cb.wire(model, budget=2)
    assert circuit.size.weights <= 2 * plain.size.weights
    assert loop_count(circuit.wiring) < loop_count(plain.wiring)


@pytest.mark.parametrize(("hubs", "budget"), [(6, 2), (40, 3)])
def test_hubs_keep_their_strong_loop(hubs, budget):
    """The last three variables form a strong triangle, and every other tie is too weak to matter."""
    count, ring = hubs + 100, np.arange(hubs, hubs + 100)
    spokes = [(hub, rim) for hub in range(hubs) for rim in ring]
    weak = [*spokes, *zip(ring[:97], np.roll(ring[:97], 1), strict=True)]
    strong = [(list(itertools.combinations(ring[97:], 2)), [[1, 9], [9, 1]]), (ring[97:, None], [1, 3])]
    model = cb.FactorGraph.from_arrays([2] * count, [(weak, [[1 + 1e-7, 1], [1, 1 + 1e-7]]), *strong])
    plain, circuit = cb.wire(model), cb.wire(model, budget=budget)
    # With k of the three on, the weight is 3^k, times 81 unless they all agree.
    expected = (81 * 3 + 2 * 81 * 9 + 27) / (1 + 3 * 81 * 3 + 3 * 81 * 9 + 27)
    assert circuit.size.weights <= budget * plain.size.weights
    assert loop_count(circuit.wiring) > 0
    assert cb.simulate(circuit).beliefs.to_numpy()[-1, 1] == pytest.approx(expected, abs=1e-6)
    assert cb.simulate(plain).beliefs.to_numpy()[-1, 1] != pytest.approx(expected, abs=1e-3)


def test_running_out_of_room_changes_nothing(monkeypatch):
    model = cb.generators.ising_grid(10)
    roomy = cb.wire(model, budget=3).wiring
    monkeypatch.setattr("cortexbp.circuit.clusters.bounded_elimination._USUAL_WIDTH", 1)
    assert loop_count(roomy) > 0
    assert np.array_equal(cb.wire(model, budget=3).wiring.edge_node, roomy.edge_node)
