import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.sparse import csgraph, csr_array

import cortexbp as cb
from cortexbp.analysis import eigenvalues
from tests.analysis.cases import clique
from tests.support import random_loopy, random_polytree


def differences(run, found, step=1e-6):
    """The Jacobian, by nudging each message unit and running one synchronous sweep."""
    count = run.circuit.wiring.message_units
    nudges = np.exp(step * np.eye(count)[found.units])
    starts = np.exp(run.log_rates()[0, :count]) * np.vstack([nudges, 1 / nudges])
    trials = [run.evidence.as_dict()] * len(starts)
    options = {"schedule": cb.Sync(), "max_sweeps": 1, "mode": run.mode, "seed": run.seed}
    logs = cb.simulate(run.circuit, trials, initial=starts, **options).log_rates()
    up, down = np.split(logs[:, found.units] - logs[:, found.references], 2)
    return (up - down).T / (2 * step)


@given(st.integers(0, 500), st.sampled_from([0, 0.3]), st.sampled_from(["sum", "max"]))
def test_jacobian_matches_finite_differences(seed, zeros, mode):
    run = cb.simulate(cb.wire(random_loopy(seed, factors=12, zeros=zeros)), {"v0": 0}, mode=mode)
    assume(run.status == "converged" and run.log_rates()[np.isfinite(run.log_rates())].min() > -20)
    found = cb.stability(run)
    assume(len(found.units))
    assert found.jacobian.toarray() == pytest.approx(differences(run, found), abs=1e-6)


def test_jacobian_follows_perturbations():
    circuit = cb.wire(random_loopy(3, factors=12))
    cut = circuit.naming.population(2)
    changes = [cb.Echo(0.2), cb.Gain(0.8), cb.WeightNoise(0.3), cb.Lesion(cut)]
    run = cb.simulate(circuit, schedule=cb.Sync(), perturb=changes, seed=2)
    found = cb.stability(run)
    assert found.jacobian.toarray() == pytest.approx(differences(run, found), abs=1e-6)
    with pytest.raises(cb.CortexBPError, match="noise"):
        cb.stability(cb.simulate(circuit, schedule=cb.Sync(), perturb=cb.Noise(0.01), max_sweeps=3))


def test_the_spectrum_of_a_frustrated_clique_by_hand():
    found, slope = cb.stability(cb.simulate(clique(-0.7))), np.tanh(0.7)
    assert (found.radius, found.abscissa) == pytest.approx((2 * slope, slope))
    assert found.least_damping == pytest.approx(1 - 2 / (1 + 2 * slope))
    frequency = np.sqrt(4 * slope**2 - 1)
    assert found.critical_delay(0.01) == pytest.approx(0.01 * (np.pi - np.arctan(frequency)) / frequency)
    assert found.growth(cb.Continuous(0.01), found.critical_delay(0.01)) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "schedule", [cb.Sync(0.5), cb.TwoPass(), cb.TwoPass(0.4), cb.Continuous(), cb.Continuous({"*->5": 0.02}, dt=2e-4)]
)
def test_growth_is_the_measured_rate_of_settling(schedule):
    circuit = cb.wire(cb.generators.ising_grid(4, field=0.1, coupling=0.45, ferromagnetic=True))
    run = cb.simulate(circuit, schedule=schedule, record="beliefs")
    recording = run.recording
    late = recording.residual[0] < 1e-6
    measured = np.polyfit(recording.times[late], np.log(recording.residual[0, late]), 1)[0]
    assert cb.stability(run).growth(schedule) == pytest.approx(measured, rel=0.05)


def test_it_predicts_which_damping_and_delay_oscillate():
    circuit = clique(-0.7, field=0.05)
    swinging = cb.simulate(circuit, schedule=cb.Sync())
    found = cb.stability(swinging)
    assert (swinging.status, swinging.period, found.stays(cb.Sync())) == ("oscillating", 0.02, False)
    for factor, settles in ((0.8, False), (1.2, True)):
        schedule = cb.Sync(factor * found.least_damping)
        assert found.stays(schedule) == (cb.simulate(circuit, schedule=schedule).status == "converged") == settles
    for factor, settles in ((0.7, True), (1.3, False)):
        run = cb.simulate(circuit, schedule=cb.Continuous(), perturb=cb.Delay(factor * found.critical_delay()))
        assert cb.stability(run).stays(cb.Continuous()) == (run.status == "converged") == settles


def test_a_repelling_fixed_point():
    found = cb.stability(cb.simulate(clique(0.7)))
    assert (found.least_damping, found.critical_delay(), found.stays(cb.Continuous())) == (None, 0, False)


def test_circuits_without_loops_have_no_eigenvalue():
    for circuit in (cb.wire(cb.generators.chain(300)), cb.wire(cb.examples.asia(), clusters=True)):
        assert cb.stability(cb.simulate(circuit)).radius == cb.guarantee(circuit).radius == 0


def test_a_loop_that_evidence_never_closes_has_no_eigenvalue():
    assert cb.stability(cb.simulate(cb.wire(cb.examples.asia()), {"smoke": [1, 2]})).radius == 0


def test_the_sparse_solver_agrees_with_the_dense_one(monkeypatch):
    run = cb.simulate(cb.wire(cb.generators.ising_grid(9, field=0.3, coupling=1.3, seed=2)), schedule=cb.TwoPass(0.5))
    dense = cb.stability(run)
    expected = dense.radius, dense.abscissa, dense.least_damping
    monkeypatch.setattr(eigenvalues, "MOST_DENSE", 0)
    found = cb.stability(run)
    assert (found.radius, found.abscissa, found.least_damping) == pytest.approx(expected)
    assert (dense.complete, found.complete) == (True, False)
    with pytest.raises(cb.TooLarge, match="every eigenvalue"):
        found.growth(cb.Continuous(), 0.01)


def test_the_guarantee_on_grids_and_rings():
    def radius(*size, coupling, **options):
        model = cb.generators.ising_grid(*size, coupling=coupling, ferromagnetic=True, **options)
        return cb.guarantee(cb.wire(model)).radius

    assert radius(11, coupling=0.3) == pytest.approx(2.822 * np.tanh(0.3), rel=2e-4)
    assert radius(6, coupling=-0.3, periodic=True) == pytest.approx(3 * np.tanh(0.3))
    assert radius(1, 5000, coupling=2, periodic=True) == pytest.approx(np.tanh(2))


def brute_radius(model):
    """The condition as the paper states it, for tables without zeros."""
    factors = [factor for factor in model.factors if len(factor.scope) > 1]
    edges = [(a, name) for a, factor in enumerate(factors) for name in factor.scope]
    matrix = np.zeros((len(edges), len(edges)))
    for (row, (a, i)), (column, (b, j)) in itertools.product(enumerate(edges), repeat=2):
        if a != b and i != j and j in (scope := factors[a].scope):
            table = np.moveaxis(factors[a].table, [scope.index(i), scope.index(j)], [0, 1])
            crossed = (
                (table[x, y] / table[u, y]).max() * (table[u, v] / table[x, v]).max()
                for x, u in itertools.permutations(range(table.shape[0]), 2)
                for y, v in itertools.permutations(range(table.shape[1]), 2)
            )
            matrix[row, column] = np.tanh(np.log(max(crossed)) / 4)
    return np.abs(np.linalg.eigvals(matrix)).max()


@given(st.integers(0, 500))
def test_the_guarantee_for_general_factors(seed):
    model = random_loopy(seed)
    assert cb.guarantee(cb.wire(model)).radius == pytest.approx(brute_radius(model), abs=1e-6)


@given(st.integers(0, 500), st.sampled_from([0, 0.2]))
def test_the_guarantee_bounds_the_jacobian_and_rules_out_other_fixed_points(seed, zeros):
    circuit = cb.wire(random_loopy(seed, factors=9, zeros=zeros))
    bound = cb.guarantee(circuit, {"v1": 0})
    assume(bound.holds and bound.radius > 0)
    [point] = cb.fixed_points(circuit, {"v1": 0}, starts=4)
    assert cb.stability(point).radius <= bound.radius + 1e-6


def test_zeros_and_evidence_in_the_guarantee():
    copies = cb.wire(cb.MarkovNet.from_arrays([2] * 3, [([[0, 1], [1, 2], [0, 2]], np.eye(2))]))
    assert (cb.guarantee(copies).radius, cb.guarantee(copies).holds) == (1, False)
    assert cb.guarantee(copies, {0: 1}).radius == cb.guarantee(cb.wire(random_polytree(1, zeros=0.3))).radius == 0


def flower(petals, coupling=0.02):
    """Triangles that share spin 0. With t = tanh(coupling), the radius is t (2 petals - 1)^(1/3)."""
    tips = np.arange(1, 2 * petals + 1).reshape(-1, 2)
    pairs = np.concatenate([tips, np.column_stack([np.zeros(2 * petals, dtype=int), tips.ravel()])])
    table = np.exp(coupling * np.array([[1, -1], [-1, 1]]))
    return cb.wire(cb.MarkovNet.from_arrays([2] * (2 * petals + 1), [(pairs, table)]))


@pytest.mark.parametrize("analyse", [cb.guarantee, lambda circuit: cb.stability(cb.simulate(circuit))])
def test_a_hub_takes_memory_in_proportion_to_its_factors(analyse):
    analyse(flower(2))  # Compile and import outside the measurement.
    tracemalloc.start()
    radius = analyse(flower(3000)).radius
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert radius == pytest.approx(np.tanh(0.02) * 5999 ** (1 / 3))
    assert peak < 50e6  # The hub's 6,000^2 entries alone would take 290 MB.


@given(st.integers(0, 10**6))
def test_a_coupling_in_stages_is_its_dense_matrix(seed):
    rng = np.random.default_rng(seed)
    labels, own, echo = rng.integers(5, size=12), rng.permutation(12)[:9], 0.5 * (rng.random(9) < 0.2)
    slopes = np.zeros((9, 12))
    for row in slopes:  # A factor touches each node once.
        cavities = rng.permutation(12)[: rng.integers(3)]
        row[cavities[np.unique(labels[cavities], return_index=True)[1]]] = rng.normal()
    cavities = (labels[:, None] == labels[own]).astype(float)
    cavities[own, np.arange(9)] = echo
    dense, coupling = slopes @ cavities, eigenvalues.Coupling(csr_array(slopes), labels, own, echo)
    assert coupling.matrix.toarray() == pytest.approx(dense)
    assert coupling.dot(np.eye(9)) == pytest.approx(dense)
    assert coupling.entries == np.count_nonzero(dense)
    parts = csgraph.connected_components(dense != 0, connection="strong")[1]
    cyclic = {tuple(np.flatnonzero(parts == part)) for part in parts if dense[parts == part][:, parts == part].any()}
    assert {tuple(rows) for rows, _ in coupling.blocks()} == cyclic
    for rows, block in coupling.blocks():
        assert block.dot(np.eye(len(rows))) == pytest.approx(dense[np.ix_(rows, rows)])
