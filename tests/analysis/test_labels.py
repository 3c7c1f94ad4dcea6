"""Results say when they are approximate, and hold no numbers for an impossible trial."""

import numpy as np
import pandas as pd
import pytest

import cortexbp as cb
from tests.analysis.cases import IMPOSSIBLE

ASIA = cb.examples.asia()
TRIALS = [IMPOSSIBLE, {"dysp": "yes"}]
WORLD = [{"bronc": "no"}, {"bronc": "yes"}]
PRINTOUTS = {
    "latency": lambda run: cb.latency(run, "bronc", "yes").to_csv(),
    "decisions": lambda run: cb.decisions(run, "bronc", 0.8).to_csv(),
    "settling": lambda run: cb.settling(run).to_csv(),
    "average": lambda run: cb.trial_average(run, "bronc")["mean"],
    "energy": cb.free_energy,
    "errors": lambda run: cb.compare(run).over_time,
    "errors by trial": lambda run: cb.compare(run).per_trial.attrs,
    "calibration": lambda run: cb.calibration(run, WORLD),
    "tuning": lambda run: cb.tuning_curve(run.circuit, "dysp", "bronc"),
    "contrast": lambda run: cb.contrast_curve(run.circuit, TRIALS[1], "bronc")["response"],
    "fixed points": lambda run: cb.fixed_points(run.circuit, starts=2),
    "table of fixed points": lambda run: cb.fixed_points(run.circuit, starts=2).table.to_csv(),
    "schedules": lambda run: cb.compare_schedules(run.circuit, seeds=1),
    "runs of schedules": lambda run: cb.compare_schedules(run.circuit, seeds=1).runs.to_csv(),
}


@pytest.fixture(scope="module")
def run():
    return cb.simulate(cb.wire(ASIA), TRIALS, record="all")


@pytest.mark.parametrize("name", PRINTOUTS)
def test_results_say_why_they_are_approximate(name, run):
    loopy, exact = (str(PRINTOUTS[name](one)) for one in (run, cb.simulate(cb.wire(ASIA, True), TRIALS, record="all")))
    assert ("approximate" in loopy, "loops" in loopy, "approximate" in exact) == (True, True, False)


def test_an_impossible_stimulus_has_no_response():
    curve = cb.tuning_curve(cb.wire(ASIA), dict(enumerate(TRIALS)), "bronc", repeats=2, ideal=True)
    for name in ("response", "low", "high", "ideal"):
        assert curve[name].mean("stimulus").values == pytest.approx([0.834, 0.166], abs=0.02)
    assert not curve["ideal"].attrs


def test_a_stimulus_that_only_the_exact_engine_finds_impossible():
    odd_ring = cb.wire(cb.MarkovNet.from_arrays([3] * 3, [([[0, 1], [1, 2], [0, 2]], 1 - np.eye(3))]))
    curve = cb.tuning_curve(odd_ring, {"two colours": dict.fromkeys("012", (1, 1, 0))}, "0", ideal=True)
    assert (curve["status"].item(), bool(curve["ideal"].isnull().all())) == ("impossible", True)


@pytest.mark.parametrize("start", [0, 0.02])
def test_the_reference_has_no_posterior_while_the_evidence_is_impossible(start):
    run = cb.simulate(cb.wire(ASIA), cb.Stimulus(TRIALS, start), duration=0.05, record="beliefs")
    smoking = cb.reference(run).traces["beliefs"].sel(variable="smoke", state="yes")
    assert np.array_equal(smoking.isnull(), smoking["impossible"])
    assert float(smoking[:, -1].mean()) == pytest.approx(0.634, abs=1e-3)


def test_an_impossible_trial_has_no_error_against_any_truth(run):
    prior, alone = cb.exact(ASIA), cb.simulate(run.circuit, TRIALS[1])
    found, expected = cb.compare(run, prior), cb.compare(alone, prior)
    assert (found.max_error, found.mean_error) == pytest.approx((expected.max_error, expected.mean_error))
    assert float(found.over_time["mean_error"][:, -1].mean()) == pytest.approx(expected.mean_error)
    assert np.isnan(cb.compare(run).split().parts["total"][0]).all()


def test_an_impossible_trial_has_no_amplitude_or_choice(run):
    assert cb.latency(run, "bronc", "yes")["amplitude"][0] is pd.NA
    assert cb.decisions(run, "bronc", 0.8)[["decided", "impossible"]].values.tolist() == [[False, True], [True, False]]


def test_curves_of_schedules_do_not_follow_later_changes_to_the_start():
    circuit = cb.wire(cb.examples.sprinkler())
    initial = np.ones(circuit.wiring.message_units)
    changed, kept = (cb.compare_schedules(circuit, None, "sync", seeds=1, initial=x) for x in (initial, initial.copy()))
    initial[::2] = 9
    assert changed.curves.equals(kept.curves)


def test_tables_of_trials_carry_the_labels():
    frame = pd.DataFrame({"trial": [7, 3], "subject": ["s1", "s2"], "choice": ["a", "b"], "dysp": "yes"})
    run = cb.simulate(cb.wire(ASIA), frame, record="all")
    decisions, errors = cb.decisions(run, "bronc", 0.8), cb.compare(run)
    for table in (
        decisions,
        cb.latency(run, "bronc", "yes"),
        cb.settling(run),
        errors.per_trial,
        errors.split().per_trial,
    ):
        assert table["subject"].to_dict() == {7: "s1", 3: "s2"}
    assert decisions[["choice.1", "choice"]].values.tolist() == [["a", "yes"], ["b", "yes"]]
