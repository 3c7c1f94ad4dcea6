"""Options as users really have them: NumPy scalars, arrays, sets and tables."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import cortexbp as cb
from cortexbp.engines.rate.kernels.main_loop import advance

ASIA = cb.wire(cb.examples.asia())


def beliefs(evidence=None, **options):
    return cb.simulate(ASIA, evidence, seed=1, **options).beliefs.to_numpy()


@pytest.mark.parametrize("kind", [int, np.uint8, np.float32, Fraction])
def test_any_kind_of_number_gives_the_same_run_from_the_same_kernel(kind):
    def run(kind):
        stimulus = cb.Stimulus({"dysp": "yes"}, kind(100), kind(250), ramp=kind(200))
        perturb = [cb.Noise(kind(16), stop=kind(200)), cb.Gain(kind(2)), cb.Delay(kind(2))]
        schedule = cb.Sync(kind(0), sweep_time=kind(1))
        return beliefs(
            cb.Protocol(stimulus, resolution=kind(1)), schedule=schedule, perturb=perturb, duration=kind(220)
        )

    expected, kernels = run(float), len(advance.signatures)
    assert np.array_equal(run(kind), expected)
    assert len(advance.signatures) == kernels


@pytest.mark.parametrize("kind", [np.array, pd.Index, set, lambda names: dict.fromkeys(names).keys()])
def test_any_collection_is_a_selection(kind):
    names = ["smoke", "tub"]
    run = cb.simulate(ASIA, perturb=cb.Lesion(kind(names)), record=kind(names))
    assert run.traces["variable"].to_numpy().tolist() == names
    assert np.array_equal(run.beliefs.to_numpy(), beliefs(perturb=cb.Lesion(names)))


def test_frames_go_by_position():
    table = pd.DataFrame({"dysp": ["yes", "no"]}, index=[1, 0])
    for frames in (table, dict(table.items())):
        assert cb.simulate(ASIA, cb.Frames(frames, 0.1)).evidence.as_dict() == {"dysp": "no"}


def test_weights_are_set_on_many_projections_at_once():
    circuit, weights = cb.wire(cb.generators.ising_grid(4, seed=1)), np.array([[0, 2], [3, 4]])
    chosen = {part.name for part in circuit.populations.select("1*->*") if part.kind == "message"}
    for name, projection in circuit.perturbed(cb.SetWeights("1*->*", weights)).realised(0).items():
        assert np.array_equal(projection.weights, weights if name in chosen else circuit.projections[name].weights)
        assert projection.branches.weights.all()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: beliefs(schedule=cb.Sync(), perturb=cb.Delay(1e17)), "under way"),
        (lambda: beliefs(schedule=cb.Poisson(), perturb=cb.Delay(1e17)), "under way"),
        (lambda: beliefs(cb.Frames([{}, {"dysp": "maybe"}], 0.1)), "at 0.1 s"),
        (lambda: beliefs(cb.exact(cb.examples.sprinkler()).evidence), "other variables"),
        (lambda: cb.Frames({"dysp": "yes"}, 0.1), "a list"),
        (lambda: cb.Stimulus({}, strength=[]), "at least one"),
        (lambda: beliefs(cb.Stimulus({}, stop=1, strength=lambda _: [1, 1])), "one number"),
        (lambda: cb.simulate(ASIA, record=cb.Record(sends=True)).sends(5), "trial"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(cb.CortexBPError, match=words):
        make()
