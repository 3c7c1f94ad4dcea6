import numpy as np
import pandas as pd
import pytest

import cortexbp as cb
from tests.support import enumerate_model

MODEL = cb.examples.sprinkler()
CIRCUIT = cb.wire(MODEL)


def rain(protocol, duration=0.1):
    """P(R = yes) at 10 ms steps. Two passes settle a tree within each."""
    return cb.simulate(CIRCUIT, protocol, duration=duration, record="R").trace("R").sel(state="yes").to_numpy()


def given_wet(*likelihoods):
    return [enumerate_model(MODEL, {"W": likelihood}).beliefs[1, 1] for likelihood in likelihoods]


def test_a_stimulus_switches_on_and_off():
    np.testing.assert_allclose(
        rain(cb.Stimulus({"W": "yes"}, 0.03, 0.07))[1:], [0.02] * 3 + [0.05822] * 4 + [0.02] * 3, atol=5e-6
    )


def test_ramps_functions_and_arrays_of_strength():
    expected = given_wet(*([1 - strength, 1] for strength in (0, 0.25, 0.5, 0.75)))
    for options in ({"ramp": 0.04}, {"strength": lambda t: t / 0.04}, {"strength": [0, 0.25, 0.5, 0.75], "stop": 0.05}):
        protocol = cb.Protocol(cb.Stimulus({"W": "yes"}, 0.01, **options), resolution=0.01)
        np.testing.assert_allclose(rain(protocol, 0.05)[2:], expected)


def test_evidence_follows_an_array_or_a_function():
    frames = np.array([[1, 2], [3, 1], [0, 1]])
    for evidence in (
        cb.Frames({"W": frames}, 0.01),
        cb.Frames([{"W": f} for f in frames], 0.01),
        lambda t: {"W": frames[int(t * 100 + 1e-6)]},
    ):
        np.testing.assert_allclose(rain(cb.Stimulus(evidence), 0.03)[1:], given_wet(*frames))


@pytest.mark.parametrize("trials", [2, 20])
def test_a_cue_sets_the_prior_for_a_batch_of_stimuli(trials):
    protocol = cb.Protocol(
        cb.Prior({"R": [0.5, 0.5]}, 0.02), cb.Stimulus([{"C": "yes"}, {"C": "no"}] * (trials // 2), 0.05)
    )
    np.testing.assert_allclose(
        rain(protocol)[-2:, [2, 5, 10]], [[0.02, 0.5, 0.995 / 1.295], [0.02, 0.5, 0.005 / 0.705]]
    )


def test_without_a_duration_the_run_settles_after_the_last_change():
    run = cb.simulate(CIRCUIT, cb.Stimulus({"W": "yes"}, 50))
    assert (run.status, run.time, run.evidence.as_dict()) == ("converged", pytest.approx(50.01), {"W": "yes"})


def test_a_run_resumes_with_new_evidence():
    run = cb.simulate(CIRCUIT, {"W": "yes"}, record="R").resume({"W": "yes", "S": "yes"})
    np.testing.assert_allclose(run.trace("R").sel(state="yes"), [0.02, 0.05822, 0.02174], atol=5e-6)


def test_a_contradiction_that_passes_is_still_reported():
    protocol = [cb.Stimulus({"lung": "yes"}), cb.Stimulus({"either": "no"}, 0.1, 0.2)]
    with pytest.raises(cb.ImpossibleEvidence, match=r"from 0\.1 s, .*lung=yes, either=no"):
        cb.simulate(cb.wire(cb.examples.asia()), protocol, duration=0.3)


def test_traces_are_labelled():
    run = cb.simulate(CIRCUIT, [{"W": "yes"}, {}], record=cb.Record(["R", "S", "W->R"], every=0.005), duration=0.02)
    assert run.traces["beliefs"].dims == ("trial", "time", "variable", "state")
    assert list(run.traces["variable"]) == ["R", "S"]
    assert float(run.rates().sel(trial=0, variable="R", state="yes")[-1]) == pytest.approx(5.822, abs=1e-3)
    np.testing.assert_allclose(
        run.traces["messages"].sel(trial=0, population="P(W|S,R)->R")[-1], np.array([0.276, 0.836]) / 1.112
    )
    assert list(run.traces["sweep"]) == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: cb.Prior({"W": [0.5, 0.5]}), "has parents"),
        (lambda: cb.Prior({"R": [0.5, 0.2]}), "must sum to 1"),
        (lambda: cb.Stimulus({"W": "yes"}, strength=2), "from 0 to 1"),
        (lambda: cb.Stimulus(lambda t: {}), "give a duration or stop"),
        (lambda: [cb.Stimulus([{}] * 2), cb.Stimulus([{}] * 3)], "same number of trials"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(cb.CortexBPError, match=words):
        cb.simulate(CIRCUIT, make())


def test_trials_labelled_by_a_multi_index_are_recorded_and_saved(tmp_path):
    index = pd.MultiIndex.from_tuples([("s1", 1), ("s2", 1)], names=["subject", "trial"])
    run = cb.simulate(CIRCUIT, pd.DataFrame({"W": ["yes", "no"]}, index), record="beliefs")
    assert list(run.traces["trial"].values) == list(run.trace("R")["trial"].values) == list(index)
    run.save(tmp_path / "run.nc")
    assert float(cb.load(tmp_path / "run.nc").trace("R")[0, -1, 1]) == pytest.approx(0.05822, abs=5e-6)
