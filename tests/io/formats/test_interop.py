import sys
from itertools import product

import networkx as nx
import numpy as np
import pytest

import cortexbp as cb
from tests.support import enumerate_model, random_loopy

SEEN = {"d": "d1"}
# Two factors over one pair, a constant and a lone variable: neither library has these.
ODD = cb.FactorGraph(
    {"a": 2, "b": 3, "lone": 2},
    [(["a", "b"], [[1, 2, 3], [4, 5, 6]]), (["b", "a"], [[1, 7], [2, 1], [5, 3]]), ([], 2.0)],
)


@pytest.fixture
def gum():
    return pytest.importorskip("pyagrum")


@pytest.fixture
def pgmpy():
    for module in ("pgmpy.inference", "pgmpy.readwrite"):
        pytest.importorskip(module)
    return sys.modules["pgmpy"]


def assert_marginals(model, evidence, marginal, tolerance=1e-12):
    for (name, states), expected in zip(model.variables.items(), enumerate_model(model, evidence).beliefs, strict=True):
        if name not in evidence:
            found = marginal(name)
            np.testing.assert_allclose(found / found.sum(), expected[: len(states)], atol=tolerance)


def by_pyagrum(engine, evidence):
    engine.setEvidence(evidence)
    return lambda name: engine.posterior(name).toarray()


def by_pgmpy(pgmpy, network, evidence):
    engine = pgmpy.inference.VariableElimination(network)
    return lambda name: engine.query([name], evidence, show_progress=False).values


def test_networks_to_pyagrum_and_back(gum, lopsided):
    network = cb.to_pyagrum(lopsided)
    assert_marginals(lopsided, SEEN, by_pyagrum(gum.LazyPropagation(network), SEEN))
    again = cb.from_pyagrum(network)
    assert (again.variables, again.parents("d")) == (lopsided.variables, lopsided.parents("d"))
    np.testing.assert_array_equal(again.cpt("d"), lopsided.cpt("d"))


def test_networks_to_pgmpy_and_back(pgmpy, lopsided):
    network = cb.to_pgmpy(lopsided)
    assert network.check_model()
    assert_marginals(lopsided, SEEN, by_pgmpy(pgmpy, network, SEEN))
    again = cb.from_pgmpy(network)
    assert (again.variables, again.parents("d")) == (lopsided.variables, lopsided.parents("d"))
    np.testing.assert_array_equal(again.cpt("d"), lopsided.cpt("d"))


@pytest.mark.parametrize("model", [random_loopy(1), ODD])
def test_fields_to_pyagrum_and_back(gum, model):
    field = cb.to_pyagrum(model)
    assert_marginals(model, {}, by_pyagrum(gum.ShaferShenoyMRFInference(field), {}))
    np.testing.assert_allclose(enumerate_model(cb.from_pyagrum(field)).joint, enumerate_model(model).joint)


@pytest.mark.parametrize("model", [random_loopy(1), ODD])
def test_fields_to_pgmpy_and_back(pgmpy, model):
    field, joint = cb.to_pgmpy(model), enumerate_model(model).joint
    assert field.get_partition_function() == pytest.approx(joint.sum())
    assert_marginals(model, {}, by_pgmpy(pgmpy, field, {}))
    np.testing.assert_allclose(enumerate_model(cb.from_pgmpy(field)).joint, joint)


def test_pgmpy_states_are_matched_by_name(pgmpy):
    factor, graph = pgmpy.factors.discrete.DiscreteFactor, pgmpy.models.FactorGraph()
    first, second = factor([7], [2], [1, 2], {7: ["x", "y"]}), factor([7], [2], [5, 3], {7: ["y", "x"]})
    graph.add_edges_from([(7, first), (7, second)])
    graph.add_factors(first, second)
    assert enumerate_model(cb.from_pgmpy(graph)).joint.tolist() == [3, 10]


def test_other_objects_are_refused(gum, pgmpy):
    with pytest.raises(cb.CortexBPError, match="not a InfluenceDiagram"):
        cb.from_pyagrum(gum.InfluenceDiagram())
    with pytest.raises(cb.CortexBPError, match="no table for 'a'"):
        cb.from_pgmpy(pgmpy.models.DiscreteBayesianNetwork([("a", "b")]))


def test_a_missing_package_is_named(monkeypatch, lopsided):
    monkeypatch.setitem(sys.modules, "pyagrum", None)
    with pytest.raises(cb.CortexBPError, match="pip install pyagrum"):
        cb.to_pyagrum(lopsided)


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net"])
def test_pyagrum_reads_our_files_and_we_read_its(gum, lopsided, tmp_path, suffix):
    cb.write(lopsided, path := tmp_path / f"a.{suffix}")
    network = gum.loadBN(str(path))
    assert_marginals(lopsided, SEEN, by_pyagrum(gum.LazyPropagation(network), SEEN), 1e-6)
    gum.saveBN(network, str(path))
    beliefs = cb.exact(cb.read(path), SEEN).beliefs
    assert_marginals(lopsided, SEEN, lambda name: beliefs[name].to_numpy(), 1e-5)


def test_pyagrum_reads_our_xdsl_where_each_node_has_one_parent(gum, lopsided, tmp_path):
    cpts = [cb.CPT(name, lopsided.parents(name), lopsided.cpt(name)) for name in "ab"]
    model = cb.BayesNet({name: lopsided.variables[name] for name in "ba"}, cpts)
    cb.write(model, path := tmp_path / "a.xdsl")
    assert_marginals(model, {}, by_pyagrum(gum.LazyPropagation(gum.loadBN(str(path))), {}), 1e-6)


@pytest.mark.parametrize("suffix", ["uai", "xdsl"])
def test_pyagrums_own_order_of_rows_is_refused(gum, lopsided, tmp_path, suffix):
    gum.saveBN(cb.to_pyagrum(lopsided), str(path := tmp_path / f"a.{suffix}"))
    with pytest.raises(cb.CortexBPError, match="pyAgrum"):
        cb.read(path)


def test_pyagrums_markov_files_are_read_only_where_order_cannot_matter(gum, tmp_path):
    def through_file(table):
        field = cb.to_pyagrum(cb.MarkovNet({"a": 2, "b": 2}, [(["a", "b"], table)]))
        gum.saveMRF(field, str(path := tmp_path / "a.uai"))
        return cb.read(path).table(0).tolist()

    assert through_file([[1, 2], [2, 5]]) == [[1, 2], [2, 5]]
    with pytest.raises(cb.CortexBPError, match="pyAgrum"):
        through_file([[1, 2], [3, 5]])


@pytest.mark.parametrize("kind", ["BIF", "XMLBIF", "NET", "XDSL"])
def test_pgmpy_reads_our_files(pgmpy, lopsided, tmp_path, kind):
    cb.write(lopsided, path := tmp_path / f"a.{kind}")
    network = getattr(pgmpy.readwrite, f"{kind}Reader")(str(path)).get_model()
    assert_marginals(lopsided, SEEN, by_pgmpy(pgmpy, network, SEEN))


def test_pgmpy_reads_our_uai(pgmpy, tmp_path):
    model = cb.MarkovNet({"var_0": 2, "var_1": 3}, [(["var_1", "var_0"], [[1e-7, 2], [3, 4], [5, 9]])])
    cb.write(model, path := tmp_path / "a.uai")
    assert_marginals(model, {}, by_pgmpy(pgmpy, pgmpy.readwrite.UAIReader(str(path)).get_model(), {}))


def test_networkx_graphs(lopsided):
    graph = cb.to_networkx(lopsided)
    assert graph.is_directed()
    assert sorted(map("".join, graph.edges)) == ["ab", "ac", "ad", "bc", "bd", "cd"]
    assert graph.nodes["b"]["states"] == ("b0", "b1")
    assert cb.to_networkx(lopsided, factors=True).number_of_edges() == 1 + 2 + 3 + 4
    bipartite = cb.to_networkx(ODD)
    assert nx.to_dict_of_lists(bipartite) == {"a": [0, 1], "b": [0, 1], "lone": [], 0: ["a", "b"], 1: ["b", "a"], 2: []}
    assert list(cb.to_networkx(cb.MarkovNet(ODD.variables, ODD.factors)).edges) == [("a", "b")]


@pytest.mark.parametrize(
    ("kind", "size", "function"),
    [
        ("OR", 2, any),
        ("AND", 2, all),
        ("MIN", 2, min),
        ("MAX", 2, max),
        ("SUM", 4, sum),
        ("COUNT", 4, sum),
        ("EXISTS", 2, any),
        ("FORALL", 2, all),
        ("MEDIAN", 2, lambda states: sorted(states)[1]),
        ("AMPLITUDE", 2, lambda states: max(states) - min(states)),
    ],
)
def test_pyagrums_aggregators(gum, kind, size, function):
    network = gum.BayesNet()
    getattr(network, f"add{kind}")(gum.RangeVariable("y", "", 0, size - 1))
    for name in "abc":
        network.cpt(network.add(name, 2)).fillWith([0.5, 0.5])
        network.addArc(name, "y")
    expected = [np.eye(size)[int(function(states))] for states in product([0, 1], repeat=3)]
    np.testing.assert_array_equal(cb.from_pyagrum(network).cpt("y").reshape(8, size), expected)


@pytest.mark.parametrize("kind", ["NoisyOR", "NoisyORNet", "NoisyAND", "Logit"])
@pytest.mark.parametrize("parents", ["", "a", "ab"])
def test_pyagrums_noisy_nodes(gum, kind, parents):
    network = gum.BayesNet()
    getattr(network, f"add{kind}")(gum.LabelizedVariable("y", "", 2), 0.1)
    for name, weight in zip(parents, (0.3, 0.8), strict=False):
        network.cpt(network.add(name, 2)).fillWith([weight, 1 - weight])
        network.addWeightedArc(name, "y", weight)
    expected = gum.getPosterior(network, target="y").tolist()
    np.testing.assert_allclose(cb.exact(cb.from_pyagrum(network)).beliefs["y"].to_numpy(), expected)


def test_a_gate_too_wide_for_a_table_is_refused(gum):
    network = gum.BayesNet()
    network.addOR(gum.LabelizedVariable("y", "", 2))
    for number in range(40):
        network.addArc(network.add(f"x{number}", 2), 0)
    with pytest.raises(cb.TooLarge, match="gate 'y'"):
        cb.from_pyagrum(network)
