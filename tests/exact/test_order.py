import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortexbp as cb
from cortexbp.exact import estimate
from cortexbp.exact.elimination import Scopes
from cortexbp.exact.order import best_buckets, junction_tree


def grid_edges(side):
    index = np.arange(side * side).reshape(side, side)
    return np.r_[np.c_[index[:, :-1].ravel(), index[:, 1:].ravel()], np.c_[index[:-1].ravel(), index[1:].ravel()]]


def grid(side):
    return cb.FactorGraph.from_arrays(np.full(side * side, 2), [(grid_edges(side), [[2, 1], [1, 3]])])


def random_graph(seed, count):
    rng = np.random.default_rng(seed)
    scopes = [np.array([rng.choice(count, arity, replace=False) for _ in range(count // 2)]) for arity in (2, 3)]
    return rng.integers(1, 5, count), scopes


@given(seed=st.integers(0, 10**6), count=st.integers(3, 45))
def test_a_junction_tree_is_one(seed, count):
    sizes, scopes = random_graph(seed, count)
    tree = junction_tree(sizes, scopes)
    cliques = [set(tree.clique(index)) for index in range(len(tree))]
    for group in scopes:
        assert all(set(scope) <= cliques[holder] for scope, holder in zip(group, tree.holders(group), strict=True))
    for index, parent in enumerate(tree.parents):
        assert parent > index or parent == -1
        assert set(tree.separator(index)) == (cliques[index] & cliques[parent] if parent >= 0 else set())
        assert tree.entries[index] == math.prod(sizes[tree.clique(index)])
        assert sum(cliques[index] <= other for other in cliques) == 1
    # Each variable stops going up in one clique alone, so its cliques are connected.
    ends = [(v, index) for index in range(len(tree)) for v in cliques[index] - set(tree.separator(index))]
    assert sorted(ends) == list(enumerate(tree.homes))


def test_a_tree_of_variables_gets_no_larger_clique():
    rng = np.random.default_rng(0)
    edges = rng.permutation(700)[np.c_[np.arange(1, 700), rng.integers(np.arange(1, 700))]]
    assert np.diff(junction_tree(np.full(700, 3), [edges]).offsets).tolist() == [2] * 699


def test_a_grid_gets_its_treewidth():
    assert estimate(grid(20)).largest_table == 2**21


def test_a_longer_search_finds_a_cheaper_order_and_repeats():
    sizes, scopes = random_graph(1, 120)
    quick, longer, again = (best_buckets(sizes, Scopes.of(scopes), 10**6, seconds) for seconds in (0, 0.1, 0.1))
    assert longer.total < quick.total
    assert (longer.order == again.order).all()


@pytest.mark.parametrize(("side", "size"), [(40, r"about 2.2e\+12"), (1000, "at least")])
def test_wide_grids_are_refused_with_the_estimate(side, size):
    with pytest.raises(cb.TooLarge, match=rf"table has {size}.*CORTEXBP_MEMORY_GB or memory_limit"):
        cb.exact(grid(side))


def test_a_wide_junction_tree_is_refused():
    with pytest.raises(cb.TooLarge, match=r"1\.02e"):
        junction_tree(np.full(10, 2), [np.arange(10)[None]], largest=1000)


def test_a_dense_graph_is_refused():
    model = cb.FactorGraph.from_arrays([2] * 600, [(np.transpose(np.triu_indices(600, 1)), [[2, 1], [1, 2]])])
    assert estimate(model).at_least


def test_the_limit_is_the_estimate(monkeypatch):
    model = grid(9)
    gigabytes = estimate(model).bytes / 1e9
    monkeypatch.setenv("CORTEXBP_MEMORY_GB", str(gigabytes / 2))
    with pytest.raises(cb.TooLarge):
        cb.exact(model)
    assert cb.exact(model, memory_limit=1.01 * gigabytes).log_evidence > 0


def test_evidence_cuts_the_graph_for_each_trial_of_a_batch():
    model, rng = grid(60), np.random.default_rng(0)
    states = np.where(rng.random((30, 3600)) < 0.6, rng.integers(2, size=(30, 3600)), -1)
    batch = cb.Evidence.from_states(model.variables, states)
    found, alone = cb.exact(model, batch), cb.exact(model, batch.trial(29))
    np.testing.assert_allclose(found.beliefs.to_numpy()[29], alone.beliefs.to_numpy(), atol=1e-13)
    assert not estimate(model, batch).at_least


def test_zeros_carry_evidence_through_the_graph():
    copies = cb.FactorGraph.from_arrays(np.full(1600, 2), [(grid_edges(40), np.eye(2))])
    assert estimate(copies, {0: 1}).largest_table == 1
    assert cb.exact(copies, {0: 1}).beliefs["1599"]["1"] == 1
