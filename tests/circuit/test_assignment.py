"""A decoded joint state is always possible, and is a most probable one where max-product is exact."""

import _thread
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortexbp as cb
from cortexbp.circuit import assignment
from cortexbp.circuit.assignment import joint_states, search
from cortexbp.model.generators import grid_edges
from tests.support import enumerate_model, random_loopy, random_polytree

SEEDS = st.integers(0, 10**6)


def decoded(run):
    wiring = run.circuit.wiring
    beliefs = run.log_rates()[:, 2 * wiring.message_units :]
    return joint_states(wiring, run.evidence.likelihoods, beliefs, run.log_cavities)[:, : len(run.model.variables)]


def from_noise(model, seed=0):
    """One trial without evidence, decoded from random beliefs."""
    shape = (1, model.variables.units)
    return joint_states(cb.wire(model).wiring, np.ones(shape), np.random.default_rng(seed).random(shape))[0]


def colouring(edges, colours):
    return cb.FactorGraph.from_arrays([colours] * (np.max(edges) + 1), [(edges, 1 - np.eye(colours))])


def clique(size):
    return np.argwhere(np.triu(np.ones((size, size)), 1))


def planted_clauses(size, count, seed):
    """Random 3-SAT, each of whose clauses both a hidden state and its complement satisfy."""
    rng = np.random.default_rng(seed)
    hidden, scopes = rng.integers(2, size=size), rng.random((count, size)).argsort(axis=1)[:, :3]
    forbidden = hidden[scopes] ^ (rng.integers(1, 7, (count, 1)) >> np.arange(3) & 1)
    tables = np.ones((count, 2, 2, 2))
    tables[(np.arange(count), *forbidden.T)] = 0
    return cb.FactorGraph.from_arrays([2] * size, [(scopes, tables)])


def with_ties(model):
    return cb.FactorGraph(model.variables, [(factor.scope, np.ceil(2 * factor.table)) for factor in model.factors])


@given(SEEDS, st.booleans())
def test_an_exact_circuit_gives_a_most_probable_state_despite_ties(seed, loops):
    model = with_ties((random_loopy if loops else random_polytree)(seed, zeros=0.3))
    run = cb.simulate(cb.wire(model, clusters=loops), mode="max")
    assert model.log_score(decoded(run)[0]) == pytest.approx(enumerate_model(model).best_log_score)


@settings(max_examples=150)
@given(SEEDS, st.booleans())
def test_a_state_is_found_exactly_when_one_is_possible_whatever_the_rates(seed, with_cavities):
    rng = np.random.default_rng(seed)
    sizes, factors = rng.integers(2, 5, 8), []
    for _ in range(rng.integers(20)):
        scope = rng.permutation(8)[: rng.choice([1, 2, 3, 4], p=[0.05, 0.35, 0.4, 0.2])]
        table = rng.random(sizes[scope]) * (rng.random(sizes[scope]) > 0.3)
        table.flat[rng.integers(table.size)] = 1
        factors.append((scope.tolist(), table))
    model = cb.FactorGraph({str(name): int(size) for name, size in enumerate(sizes)}, factors)
    wiring, offsets, possible = cb.wire(model).wiring, model.variables.offsets, enumerate_model(model).joint > 0
    likelihoods = 1.0 * (rng.random((6, offsets[-1])) > 0.1)
    beliefs, cavities = (
        rng.choice([-np.inf, np.nan, np.inf, -3, 0, 1e300], (6, width)) for width in (offsets[-1], wiring.message_units)
    )
    found = joint_states(wiring, likelihoods, beliefs, cavities if with_cavities else None)
    for states, row in zip(found, likelihoods, strict=True):
        allowed = np.split(row > 0, offsets[1:-1])
        if possible[np.ix_(*allowed)].any():
            assert states.min() >= 0
            assert possible[tuple(states)]
            assert row[offsets[:-1] + states].all()
        else:
            assert (states == -1).all()


def test_a_triangle_gets_three_colours():
    assert sorted(decoded(cb.simulate(cb.wire(colouring(clique(3), 3)), mode="max"))[0]) == [0, 1, 2]


def test_without_cavities_possible_modes_are_kept_and_weights_break_ties():
    model = cb.FactorGraph({"a": 2, "b": 2, "alone": 3}, [(["a", "b"], [[1, 2], [100, 1]])])
    beliefs = np.log([[0.6, 0.4, 0.6, 0.4, 0.2, 0.3, 0.5], [0.5, 0.5, 0.5, 0.5, 0.2, 0.5, 0.3]])
    assert joint_states(cb.wire(model).wiring, np.ones((2, 7)), beliefs).tolist() == [[0, 0, 2], [1, 0, 1]]


def test_the_weights_of_the_last_port_count():
    wiring = cb.wire(cb.FactorGraph({"a": 2, "b": 2}, [(["a", "b"], np.ones((2, 2)))])).wiring
    group = replace(wiring.groups[0], parameters=np.array([[[1.0, 0, 0, 0]], [[0, 0, 1.0, 0]]]))
    assert joint_states(replace(wiring, groups=(group,)), np.ones((1, 4)), np.zeros((1, 4))).tolist() == [[1, 0]]


@pytest.mark.parametrize("room", [2**20, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_hard_satisfiable_clauses_are_solved_even_if_nogoods_are_forgotten(monkeypatch, room, seed):
    monkeypatch.setattr(search, "_NOGOOD_ROOM", room)
    model = planted_clauses(150, 660, seed)
    assert model.log_score(from_noise(model)) == 0


@pytest.mark.parametrize("kind", ["grid", "many small traps"])
def test_large_circuits_are_solved_in_steps_proportional_to_their_size(monkeypatch, kind):
    monkeypatch.setattr(assignment, "_LEAST_STEPS", 0)
    trap = np.array([[0, 1], [0, 2], [2, 3], [2, 4], [3, 4], [1, 3], [1, 4]])  # 1 and 2 must be alike.
    edges = grid_edges(150) if kind == "grid" else (trap + 5 * np.arange(5000)[:, None, None]).reshape(-1, 2)
    states = from_noise(colouring(edges, 3))
    assert (states[edges[:, 0]] != states[edges[:, 1]]).all()


def test_a_hopeless_search_ends(monkeypatch):
    monkeypatch.setattr(assignment, "_LEAST_STEPS", 10**6)
    assert (from_noise(colouring(clique(20), 19)) == -1).all()


def test_a_search_answers_ctrl_c(monkeypatch):
    from_noise(colouring(clique(4), 3))  # Compile first.
    monkeypatch.setattr(assignment, "_LEAST_STEPS", 10**15)
    model = colouring(clique(20), 19)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        from_noise(model)


@pytest.mark.parametrize("name", ["bn/pigs.bif", "bn/link.bif.gz", "uai/Pedigree_11.uai", "uai/linkage_16.uai"])
def test_pedigrees_get_possible_states(shared, name):
    model = cb.read(shared / name)
    if name.startswith("bn"):
        evidence = cb.sample(model, 8, seed=3, missing=0.8)
    else:
        evidence = cb.read_evidence(shared / f"{name}.evid", model)
    run = cb.simulate(cb.wire(model), evidence, mode="max", max_sweeps=20)
    states = decoded(run)
    assert all(np.isfinite(model.log_score(row)) for row in states)
    assert np.take_along_axis(run.evidence.likelihoods, states + model.variables.offsets[:-1], axis=1).all()
