import gzip
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cortexbp as cb
from tests.support import enumerate_model, random_loopy, random_polytree

NAMED = [".bif", ".xmlbif", ".net", ".xdsl"]
NUMBERED = [".uai", ".fg"]


def round_trip(model, suffix):
    with tempfile.TemporaryDirectory() as folder:
        cb.write(model, path := Path(folder) / f"model{suffix}")
        return cb.read(path)


def contents(model):
    return [(model.scope(index), model.table(index).tolist()) for index in range(len(model.factors))]


@pytest.mark.parametrize("suffix", NAMED + NUMBERED)
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_networks_keep_every_digit(suffix, seed):
    model = random_polytree(seed, zeros=0.2)
    again = round_trip(model, suffix)
    assert contents(again) == contents(model)
    assert isinstance(again, cb.BayesNet) == (suffix != ".fg")


@pytest.mark.parametrize("suffix", NAMED)
def test_names_and_their_order_are_kept(lopsided, suffix):
    again = round_trip(lopsided, f"{suffix}.gz")
    assert (again.name, again.variables, contents(again)) == ("lopsided", lopsided.variables, contents(lopsided))


@pytest.mark.parametrize("suffix", NUMBERED)
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1, 1e-300, 1e300]))
def test_factor_graphs_keep_every_digit(suffix, seed, scale):
    loopy = random_loopy(seed, zeros=0.2)
    model = cb.FactorGraph(loopy.variables, [(factor.scope, factor.table * scale) for factor in loopy.factors])
    assert contents(round_trip(model, suffix))[: len(model.factors)] == contents(model)


@pytest.mark.parametrize("suffix", NUMBERED)
def test_lone_variables_and_constants_survive(suffix):
    model = cb.FactorGraph({"lone": 3, "b": 2}, [(["b"], [1, 3]), ([], 5.0)])
    found = enumerate_model(round_trip(model, suffix))
    np.testing.assert_allclose(found.beliefs, [[1 / 3] * 3, [0.25, 0.75, 0]])
    assert found.log_evidence == pytest.approx(np.log(60))


def test_libdai_labels_are_kept():
    model = cb.FactorGraph({"4": 2, "17": 2}, [(["17", "4"], [[1, 2], [3, 4]])])
    assert round_trip(model, ".fg").variables == model.variables


def pair(parent, states):
    rows = np.eye(len(states))[::-1]
    cpts = [cb.CPT(parent, [], rows[0]), cb.CPT("child", [parent], rows)]
    return cb.BayesNet({parent: states, "child": states}, cpts, name=states[0])


@pytest.mark.parametrize("suffix", NAMED)
def test_awkward_states_are_kept(suffix):
    states = ["a b", " pad ", "<5", "a,b", "(1;2]", "{x}", "50%", "a//b", "/*", "&amp;", "é中", "a|b", "a\\", "'", "="]
    assert round_trip(pair("property", states), suffix).variables["child"] == tuple(states)


NAMES = st.text(' \t\n\r"\\%/*{}(),;|=<>&#na\0\x85\xa0\u2028é', max_size=4) | st.sampled_from(["a", "table", "node"])


@pytest.mark.parametrize("suffix", NAMED)
@settings(max_examples=100)
@given(name=st.just("x") | NAMES, states=st.lists(NAMES, min_size=1, max_size=2, unique=True))
def test_any_name_is_kept_or_refused_on_writing(suffix, name, states):
    model = pair(name, states)
    with tempfile.TemporaryDirectory() as folder:
        try:
            cb.write(model, path := Path(folder) / f"model{suffix}")
        except cb.CortexBPError:
            assert not list(Path(folder).iterdir())
        else:
            again = cb.read(path)
            assert (again.variables, contents(again)) == (model.variables, contents(model))


@pytest.mark.parametrize("suffix", NAMED)
def test_a_refusal_leaves_the_old_file(tmp_path, suffix):
    (path := tmp_path / f"a{suffix}").write_text("old")
    with pytest.raises(cb.CortexBPError, match="only Bayesian networks"):
        cb.write(random_loopy(0), path)
    with pytest.raises(cb.CortexBPError, match="cannot hold the variable name"):
        cb.write(pair('a"\0', ["x"]), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def noisy_or(parents, child_states):
    causes = [f"cause{index}" for index in range(parents)]
    gate = cb.NoisyOr("effect", {cause: 0.9 / (1 + index) for index, cause in enumerate(causes)}, leak=0.01)
    variables = {**{cause: ["no", "yes"] for cause in causes}, "effect": child_states}
    return cb.BayesNet(variables, [*(cb.CPT(cause, [], [0.7, 0.3]) for cause in causes), gate])


@pytest.mark.parametrize("suffix", NAMED + NUMBERED)
@pytest.mark.parametrize("states", [["yes", "no"], ["no", "yes"]])
def test_small_gates_go_into_every_format(suffix, states):
    assert contents(round_trip(noisy_or(3, states), suffix)) == contents(noisy_or(3, states))


def test_only_xdsl_holds_a_large_gate():
    model = noisy_or(40, ["yes", "no"])
    (gate,) = round_trip(model, ".xdsl").gates
    np.testing.assert_array_equal(gate.effects, model.gates[0].effects)
    np.testing.assert_array_equal(gate.leak, model.gates[0].leak)
    for suffix in (".bif", ".xmlbif", ".net", *NUMBERED):
        with pytest.raises(cb.TooLarge, match="'effect'"):
            round_trip(model, suffix)


def test_xdsl_lists_parents_first_and_gz_is_gzip(lopsided, tmp_path):
    cb.write(lopsided, tmp_path / "a.xdsl.gz")
    text = gzip.decompress((tmp_path / "a.xdsl.gz").read_bytes()).decode()
    assert sorted("abcd", key=lambda name: text.index(f'<cpt id="{name}"')) == list("abcd")
