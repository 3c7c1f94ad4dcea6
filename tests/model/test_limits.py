"""Every way to build a model refuses what is too large, before it allocates."""

import tracemalloc

import numpy as np
import pytest

import cortexbp as cb
from cortexbp import generators


def ones(*shape):
    return np.broadcast_to(1, shape)


def gated(gates, parents):
    causes = [f"c{number}" for number in range(parents)]
    cpts = [cb.CPT(cause, [], [0.5, 0.5]) for cause in causes]
    cpts += [cb.NoisyOr(f"g{number}", dict.fromkeys(causes, 0.5)) for number in range(gates)]
    return cb.BayesNet({cpt.child: 2 for cpt in cpts}, cpts)


def graded(states):
    """A noisy-MAX whose relays have `states` cubed entries."""
    gate = cb.NoisyMax("g", dict.fromkeys("abcd", np.eye(2, states)))
    return cb.BayesNet({**dict.fromkeys("abcd", 2), "g": states}, [*(cb.CPT(c, [], [0.5, 0.5]) for c in "abcd"), gate])


def quantities(units):
    return cb.Quantity("x", 0, 1, units).factor(np.add, cb.Quantity("y", 0, 1, units))


PAST_THE_TABLE_LIMIT = {
    "shared": lambda: cb.MarkovNet.from_arrays([2**14] * 2, [([[0, 1]], ones(2**14, 2**14))]),
    "stacked": lambda: cb.BayesNet.from_arrays([4] * 14, [([range(14)], ones(1, *[4] * 14))]),
    "axes": lambda: cb.FactorGraph.from_arrays([1] * 61, [([range(61)], ones(*[1] * 61))]),
    "factor": lambda: cb.FactorGraph({"a": 2**14, "b": 2**14}, [cb.Factor(["a", "b"], ones(2**14, 2**14))]),
    "lists": lambda: cb.BayesNet({"a": 2**14, "b": 2**14}, [cb.CPT("b", ["a"], [[0] * 2**14] * 2**14)]),
    "chain": lambda: generators.chain(2, 2**14),
    "hmm": lambda: generators.hmm(2, 2, 2**27),
    "tree": lambda: generators.tree(2, 2**14),
    "potts": lambda: generators.potts_grid(2, states=2**14),
    "random": lambda: generators.random_graph(4, states=2**14),
    "quantity": lambda: quantities(2**14),
    "full gates": lambda: gated(1, 30).with_full_gates(),
    "relays": lambda: graded(1000).tabulated(),
}
PAST_100_MB = {
    "tables": lambda: cb.FactorGraph.from_arrays([50, 50], [(ones(10**4, 2).cumsum(1) - 1, ones(10**4, 50, 50))]),
    "scopes": lambda: cb.FactorGraph.from_arrays([2, 2], [(ones(10**8, 1), [1, 1])]),
    "variables": lambda: cb.FactorGraph.from_arrays(ones(10**8), []),
    "lists": lambda: cb.FactorGraph.from_arrays([4000] * 2, [([[0, 1]], [[1] * 4000] * 4000)]),
    "factor": lambda: cb.FactorGraph({"a": 4000, "b": 4000}, [(["a", "b"], ones(4000, 4000))]),
    "transitions": lambda: generators.chain(10**4 + 1, transition=ones(10**4, 50, 50)),
    "emissions": lambda: generators.hmm(10**4, emission=ones(10**4, 50, 50)),
    "fields": lambda: generators.ising_grid(3, field=ones(10**4, 10**4)),
    "quantity": lambda: quantities(4000),
    "one gate": lambda: gated(1, 24).cpt("g0"),
    "full gates": lambda: gated(100, 16).with_full_gates(),
    "max mode": lambda: gated(100, 16).tabulated("max"),
    "relays": lambda: graded(300).tabulated(),
}


def bytes_taken_before_refusal(build):
    tracemalloc.start()
    try:
        with pytest.raises(cb.TooLarge):
            build()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("way", PAST_THE_TABLE_LIMIT)
def test_the_table_limit_holds_however_much_memory_there_is(monkeypatch, way):
    monkeypatch.setenv("CORTEXBP_MEMORY_GB", "1000")
    assert bytes_taken_before_refusal(PAST_THE_TABLE_LIMIT[way]) < 1e7


@pytest.mark.parametrize("way", PAST_100_MB)
def test_the_memory_limit_holds(monkeypatch, way):
    monkeypatch.setenv("CORTEXBP_MEMORY_GB", "0.1")
    assert bytes_taken_before_refusal(PAST_100_MB[way]) < 1e7


def test_the_memory_limit_counts_all_tables_together(monkeypatch):
    monkeypatch.setenv("CORTEXBP_MEMORY_GB", "0.01")
    tables = [ones(100, 100) for _ in range(1000)]
    factors, blocks = [(["a", "b"], table) for table in tables], [([[0, 1]], table) for table in tables]
    assert bytes_taken_before_refusal(lambda: cb.FactorGraph({"a": 100, "b": 100}, factors)) < 1e7
    assert bytes_taken_before_refusal(lambda: cb.FactorGraph.from_arrays([100, 100], blocks)) < 1e7


@pytest.mark.parametrize(
    ("gigabytes", "sizes"),
    [("0.1", ones(10**7)), ("0.1", range(1, 10**7)), ("1000", range(1, 2**29)), ("1000", np.broadcast_to(64, 10**7))],
    ids=["memory, array", "memory, range", "variables", "units"],
)
def test_numbered_variables_are_refused_before_they_are_copied(monkeypatch, gigabytes, sizes):
    monkeypatch.setenv("CORTEXBP_MEMORY_GB", gigabytes)
    assert bytes_taken_before_refusal(lambda: cb.Variables.numbered(sizes)) < 1e7


def test_a_number_of_states_does_not_wrap_round_to_a_negative_one():
    with pytest.raises(cb.TooLarge):
        cb.Variables.numbered(np.array([2, 2**64 - 1], dtype=np.uint64))


@pytest.mark.parametrize(("sizes", "tables"), [([2**20] * 15, []), ([2] * 18, [([range(18)], ones(*[2] * 18))])])
def test_wiring_refuses_what_would_not_fit(sizes, tables, monkeypatch):
    model = cb.FactorGraph.from_arrays(sizes, tables)
    monkeypatch.setenv("CORTEXBP_MEMORY_GB", "0.02")
    with pytest.raises(cb.TooLarge, match="needs about"):
        cb.wire(model)
