"""What was asked for is what is done, a run says what it is, and long runs cost in proportion."""

import pickle
import tracemalloc
from collections import UserDict

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortexbp as cb
from cortexbp.run.windows import Windows
from tests.engines.toy import Deaf
from tests.support import enumerate_model, random_polytree

SPRINKLER, ASIA, WET = cb.wire(cb.examples.sprinkler()), cb.wire(cb.examples.asia()), {"W": "yes"}


def rain(run):
    return run.beliefs["R"]["yes"]


@pytest.mark.parametrize(
    ("circuit", "reason"),
    [
        (SPRINKLER, ""),
        (SPRINKLER.perturbed(cb.Delay(0.01)), ""),
        (cb.wire(ASIA.model, clusters=True), ""),
        (cb.wire(ASIA.model, budget=100), ""),
        (ASIA, "the circuit has loops"),
        (cb.wire(cb.generators.ising_grid(8), budget=1.5), "the budget leaves loops in the circuit"),
        (ASIA.perturbed(cb.Gain(0.9)), "the circuit has loops and the circuit is perturbed"),
    ],
)
def test_a_run_and_all_that_is_read_from_it_say_why_it_is_approximate(circuit, reason):
    run = cb.simulate(circuit, [{}, {}], schedule=cb.Sync(), record=True)
    name = next(iter(run.model.variables))
    assert run.approximate == run.beliefs.trial(1).approximate == reason
    assert set(run.to_frame().get("approximate", [""])) == {reason}
    for table in (run.traces, run.trace(name), run.rates(), run.beliefs.to_frame()):
        assert table.attrs.get("approximate", "") == reason


def test_a_run_with_no_possible_assignment_says_so():
    complete = [(first, second) for first in range(4) for second in range(first)]
    run = cb.simulate(cb.wire(cb.FactorGraph.from_arrays([3] * 4, [(complete, 1 - np.eye(3))])), mode="max")
    assert run.assignment is None
    assert "no assignment" in run.summary


@given(seed=st.integers(0, 1000))
def test_a_factors_axes_follow_the_order_asked(seed):
    model = random_polytree(seed)
    run, joint = cb.simulate(cb.wire(model), [{}, {}]), enumerate_model(model).joint
    asked = np.random.default_rng(seed).permutation(model.scope(7)).tolist()
    np.testing.assert_allclose(run.factor_belief([f"v{k}" for k in asked])[1], np.einsum(joint, range(8), asked))


def test_rerun_replaces_what_it_is_given_and_keeps_the_rest():
    run, other = cb.simulate(SPRINKLER, WET, perturb=cb.Lesion("W->R")), cb.wire(SPRINKLER.model)
    assert rain(cb.rerun(run, perturb=None)) == rain(cb.rerun(run, circuit=run.circuit.intact)) > 0.05
    assert cb.rerun(run, perturb=cb.Gain(2)).circuit.perturbations == (cb.Gain(2),)
    for circuit in (other, SPRINKLER, run.circuit):
        assert cb.rerun(run, circuit=circuit).circuit.perturbations == run.circuit.perturbations
    assert cb.rerun(run, rule=cb.MeanField()).circuit.perturbations == run.circuit.perturbations


@pytest.mark.parametrize("duration", [0.08, 0.2, 0.3])
def test_rerun_keeps_the_past_and_goes_on_with_the_last_protocol(duration, tmp_path):
    first = cb.simulate(SPRINKLER, cb.Stimulus(WET), duration=0.1, record="W")
    run = first.resume(cb.Stimulus({"W": "no"}, stop=0.25), duration=0.1)
    run.save(tmp_path / "run.nc")
    expected = np.repeat([1, 0, 0.2872], [11, 15, 5])[1 : round(100 * duration) + 1]
    for one in (run, cb.load(tmp_path / "run.nc")):
        assert cb.rerun(one, duration=duration).trace("W").values[1:, 1] == pytest.approx(expected)


def test_a_prior_replaces_the_prior_in_force():
    def prior(share, *window, **options):
        return cb.Prior({"R": [1 - share, share]}, *window, **options)

    protocol = [prior(0.9, 0.2, 0.3, strength=0.5), prior(0.5, 0.1, 0.4), cb.Stimulus({"R": [1, 4]}, 0.35, 0.4)]
    run = cb.simulate(SPRINKLER, protocol, duration=0.5, record="R")
    assert run.trace("R").values[[5, 15, 25, 33, 38, 45], 1] == pytest.approx([0.02, 0.5, 0.7, 0.5, 0.8, 0.02])
    batch = [prior(0.5), cb.Prior([{"R": [0.1, 0.9]}, {"S": [0.5, 0.5]}], 0.1)]
    assert rain(cb.simulate(SPRINKLER, batch)) == pytest.approx([0.9, 0.5])


def test_a_prior_is_the_same_prior_in_another_model():
    def coin(heads):
        return cb.wire(cb.BayesNet({"R": ["no", "yes"]}, [cb.CPT("R", [], [1 - heads, heads])]))

    run = cb.simulate(coin(0.1), duration=0.1, record="R").resume(cb.Prior({"R": [0.4, 0.6]}), duration=0.1)
    assert cb.rerun(run, circuit=coin(0.8)).trace("R").values[[5, 15], 1] == pytest.approx([0.8, 0.6])


def test_options_keep_what_they_were_handed():
    likelihood, names, weights, taus = np.array([1.0, 3]), ["W->R"], [[1.0, 2], [3, 4]], {"*->R": 0.02}
    table, rows, rates = pd.DataFrame({"W": ["yes"]}), [UserDict(W="yes")], {"yes": 0.3}

    def options():
        stimuli = [cb.Stimulus({"C": likelihood}), cb.Stimulus(table), cb.Stimulus(cb.Frames(rows, 1))]
        perturb = [cb.Lesion(names), cb.SetWeights("C->R", weights), cb.Clamp("S", rates)]
        return {"evidence": stimuli, "perturb": perturb, "schedule": cb.Continuous(taus), "record": cb.Record(names)}

    made, expected = options(), cb.simulate(SPRINKLER, duration=0.05, **options())
    likelihood[0], names[0], weights[0][0], taus["*->R"] = 9, "W->S", 9, 0.05
    table.iloc[0, 0], rows[0]["W"], rates["yes"] = "no", "no", 0.9
    run = cb.simulate(SPRINKLER, duration=0.05, **made)
    np.testing.assert_array_equal(run.beliefs.flat, expected.beliefs.flat)
    assert run.traces.identical(expected.traces)


@pytest.mark.parametrize(
    "perturbation", [cb.Noise(0.1), cb.Gain(2), cb.Echo(1), cb.Lesion(None), cb.Quantise(2), cb.Echo(1, "a")], ids=str
)
def test_a_perturbation_that_reaches_nothing_is_refused(perturbation):
    with pytest.raises(cb.CortexBPError, match="acts on messages"):
        cb.simulate(cb.wire(cb.FactorGraph({"a": 2})), perturb=perturbation)


@pytest.mark.parametrize("stop", [0.005, None], ids=["pulses", "a staircase"])
def test_each_perturbation_is_applied_once_however_many_windows_there_are(stop):
    applied = []

    class Counted(cb.Gain):
        def apply(self, *arguments):
            applied.append(self)
            super().apply(*arguments)

    steps = [Counted(1.001, start=0.01 * k, stop=stop and 0.01 * k + stop) for k in range(200)]
    run = cb.simulate(SPRINKLER, [WET] * 40, perturb=steps, duration=2.1)
    assert applied == steps
    assert rain(run) == pytest.approx(rain(cb.simulate(SPRINKLER, WET, perturb=cb.Gain(1 if stop else 1.001**200))))


def test_windows_that_are_not_kept_are_worked_out_again(monkeypatch):
    perturb = [cb.WeightNoise(0.3, start=0.02), cb.Gain(2, start=0.01, stop=0.04), cb.Lesion("W->S", start=0.03)]
    expected = cb.simulate(SPRINKLER, [WET] * 40, perturb=perturb, record=True, seed=1).traces
    monkeypatch.setattr("cortexbp.run.windows._BYTES_KEPT", 0)
    assert cb.simulate(SPRINKLER, [WET] * 40, perturb=perturb, record=True, seed=1).traces.identical(expected)


@pytest.mark.parametrize("dynamics", [{"schedule": cb.RandomOrder()}, {"rule": Deaf()}], ids=["rates", "stepped"])
@pytest.mark.parametrize("closed_loop", [True, False])
def test_a_resumption_costs_the_same_however_long_the_past(dynamics, closed_loop):
    calls = []

    def flicker(time):
        calls.append(time)
        return {"R": [1, 1 + time % 1]}

    def peak_of_resuming(run, times):
        """The least of the last five, since a list may just then be growing, or another thread allocating."""
        peaks = []
        for step in range(times):
            if step >= times - 5:
                tracemalloc.start()
            run = run.resume({"R": ["no", "yes"][step % 2]} if closed_loop else None, duration=0.01)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        return run, min(peaks[-5:])

    run = cb.simulate(
        SPRINKLER, cb.Protocol(cb.Stimulus(flicker), resolution=0.01), duration=0.01, record=True, **dynamics
    )
    run, early = peak_of_resuming(run, 20)
    run, late = peak_of_resuming(run, 1180)
    assert 0 < late < 1.5 * early
    assert len(calls) < 3 * 1200
    assert pickle.loads(cloudpickle.dumps(run)).traces.sizes["time"] == 1202


@pytest.mark.parametrize("dynamics", [{"schedule": cb.Sync()}, {"schedule": cb.Poisson()}, {"rule": cb.MeanField()}])
@pytest.mark.parametrize("limit", [{}, {"max_sweeps": 5}])
def test_a_run_that_was_resumed_after_a_duration_keeps_its_clock(dynamics, limit, tmp_path):
    run = cb.simulate(SPRINKLER, WET, duration=1, record="R", seed=1, **dynamics).resume(**limit)
    run.save(tmp_path / "run.nc")
    later = cb.Stimulus({"W": "no"}, start=1.1)
    for same in (cb.rerun(run), cb.load(tmp_path / "run.nc")):
        assert same.time == run.time >= 1
        assert same.resume(later, duration=0.2).trace("R").equals(run.resume(later, duration=0.2).trace("R"))


def test_a_saved_prior_that_cannot_be_sampled_again_is_not_put_on_another_model(tmp_path):
    prior = cb.Prior({"R": [0.5, 0.5]}, strength=lambda _: 1)
    cb.simulate(SPRINKLER, prior, duration=0.05).save(tmp_path / "run.nc")
    with pytest.raises(cb.CortexBPError, match="evidence="):
        cb.rerun(cb.load(tmp_path / "run.nc"), circuit=cb.wire(SPRINKLER.model))


@given(seed=st.integers(0, 1000))
def test_a_window_has_the_effects_of_its_perturbations_in_their_order(seed):
    rng = np.random.default_rng(seed)
    windows = [
        {"start": start, "stop": [None, start + rng.integers(1, 5)][rng.integers(2)]} for start in rng.integers(0, 6, 9)
    ]
    circuit = SPRINKLER.perturbed(
        [
            cb.Clamp("R", {"yes": rng.random()}, **one) if rng.random() < 0.5 else cb.Gain(rng.random(), **one)
            for one in windows
        ]
    )
    found = Windows(circuit, 0)
    for position, start in enumerate(found.starts):
        for name in ("held", "gain"):
            assert np.array_equal(getattr(found[position].effects, name), getattr(circuit.effects(0, start), name))


def test_a_labs_table_gives_frames_and_labels_the_traces():
    table = pd.DataFrame({"subject": ["s1", "s2"], "rt": [0.4, 0.5], "W": ["yes", "no"]})
    run = cb.simulate(SPRINKLER, cb.Frames(table, 0.1), record=cb.Record("W", every=0.1), duration=0.2)
    assert run.trace("W").values[1:, 1].tolist() == [1, 0]
    assert cb.simulate(SPRINKLER, table, record=True).traces["subject"].values.tolist() == ["s1", "s2"]


def test_a_stimulus_keeps_the_cells_of_a_table_and_the_likelihoods_of_evidence():
    table, evidence = pd.DataFrame({"R": [[1, 49]]}), cb.Evidence.of(SPRINKLER.model.variables, {"R": [1, 49]})
    stimuli = cb.Stimulus(table), cb.Stimulus(evidence)
    table.iloc[0, 0][1], evidence.likelihoods[:] = 1, 1
    assert [np.ravel(rain(cb.simulate(SPRINKLER, one)))[0] for one in stimuli] == pytest.approx([0.5, 0.5])


def test_a_file_with_no_room_to_say_approximate_comes_with_a_warning(tmp_path):
    with pytest.warns(RuntimeWarning, match="loops"):
        cb.write_results(cb.simulate(ASIA), tmp_path / "asia.MAR")
