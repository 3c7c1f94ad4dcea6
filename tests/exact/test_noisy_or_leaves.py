import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortexbp as cb
from cortexbp.exact import Cost, estimate, noisy_or_leaves
from tests.support import enumerate_model


def layered(rng):
    """Causes that depend on each other, and gates of both directions, one of which has a child."""
    sizes = {f"v{index}": int(rng.integers(1 if index == 0 else 2, 4)) for index in range(9)}

    def rows(*names):
        table = rng.random([sizes[name] for name in names]) ** 2
        table *= (rng.random(table.shape) > 0.15) | (table == table.max(axis=-1, keepdims=True))
        return table / table.sum(axis=-1, keepdims=True)

    cpts = [cb.CPT(name, [], rows(name)) for name in ("v0", "v1", "v2")] + [cb.CPT("v3", ["v1"], rows("v1", "v3"))]
    for index in range(4, 9):
        child, parents = f"v{index}", rng.permutation(min(index, 5))[: rng.integers(5)]
        effects = {f"v{parent}": rows(f"v{parent}", child) for parent in parents}
        cpts.append(cb.NoisyMax(child, effects, rows(child), descending=bool(rng.integers(2))))
    return cb.BayesNet(sizes, cpts)


@pytest.mark.parametrize("mode", ["sum", "max"])
@given(seed=st.integers(0, 10**6))
def test_taking_leaves_out_matches_enumeration(mode, seed):
    rng = np.random.default_rng(seed)
    model = layered(rng)
    batch = [
        {
            name: rng.random(len(states)).tolist() if rng.random() < 0.2 else states[rng.integers(len(states))]
            for name, states in model.variables.items()
            if rng.random() < share
        }
        for share in (0, 0.3, 0.6)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(noisy_or_leaves, "_NEGLIGIBLE_SECONDS", 0)
        patch.setattr(noisy_or_leaves, "_LIKELIHOODS_AT_ONCE", 20)
        patch.setattr(noisy_or_leaves._QueryWithoutLeaves, "cost", Cost(0, 0, 0, seconds=0))
        found = cb.exact(model, batch, mode)
        beliefs = found.beliefs.to_numpy()
    for trial, seen in enumerate(batch):
        truth = enumerate_model(model, seen, mode)
        assert found.impossible[trial] == (not truth.joint.any())
        if truth.joint.any():
            np.testing.assert_allclose(beliefs[trial], truth.beliefs, atol=1e-13)
            assert found.log_evidence[trial] == pytest.approx(truth.log_evidence, abs=1e-11)
            np.testing.assert_allclose(found.factor_belief("v1")[trial], found.beliefs["v1"].to_numpy()[trial])
            if mode == "max":
                at = tuple(states.index(found.assignment[trial][name]) for name, states in model.variables.items())
                assert truth.joint[at] == pytest.approx(truth.joint.max(), rel=1e-12, abs=0)


def test_a_wide_diagnostic_network_matches_inclusion_and_exclusion():
    model = cb.generators.diagnostic(100, 600, parents=8, seed=1)
    spared = np.ones((600, 100))
    for finding, gate in enumerate(model.gates):
        spared[finding, list(gate.scope[:-1])] = [effect[1, 0] for effect in gate.effects]

    def chance(present, absent):
        if present:
            return chance(present[1:], absent) - chance(present[1:], [*absent, present[0]])
        return 0.99 ** len(absent) * (0.95 + 0.05 * spared[absent].prod(axis=0)).prod()

    present, absent = [0, 1, 2, 3, 4], list(range(5, 40))
    seen = {f"f{n}": "present" for n in present} | {f"f{n}": "absent" for n in absent}
    assert estimate(model, seen).seconds < 1
    found, total = cb.exact(model, seen), chance(present, absent)
    assert found.log_evidence == pytest.approx(np.log(total), abs=1e-9)
    for other in range(40, 600, 20):
        assert found.beliefs[f"f{other}"]["absent"] == pytest.approx(
            chance(present, [*absent, other]) / total, abs=1e-9
        )
