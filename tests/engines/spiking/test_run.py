"""What a spiking run reports."""

import pickle

import numpy as np
import pytest

import cortexbp as cb
from cortexbp.engines.spiking.decoding import without_noise_floor

CIRCUIT = cb.wire(cb.examples.sprinkler())
WET = {"W": "yes"}


@pytest.fixture(scope="module")
def run():
    neurons = cb.LIF(potentials=["S", "W"], probes=2)
    return cb.simulate(CIRCUIT, WET, neurons=neurons, record=["W->R"], seed=1)


def test_beliefs_are_the_spike_counts(run):
    assert (run.time, run.readout, run.status) == (2, (1, 2), "converged")
    for state in ("no", "yes"):
        rate = np.mean([(times >= 1).sum() for times in run.spike_times("R", state)])
        assert run.beliefs["R"][state] == pytest.approx((rate - 30) / 100, abs=0.002)


def test_the_printout_says_where_beliefs_come_from(run):
    for text in (repr(run), run._repr_html_()):
        assert "spikes of 1,400 LIF neurons" in text
        assert "standard error" in text


def test_each_neuron_fires_at_its_share_of_the_pools_rate(run):
    intervals = np.array([(times[-1] - times[5]) / (len(times) - 6) for times in run.spike_times("W", "yes")])
    assert 1 / intervals == pytest.approx(130 * np.linspace(0.51, 1.49, 50), rel=0.002)


def test_potentials_charge_as_a_leaky_membrane_does(run):
    volts = run.potentials("W").sel(state="no", cell=12).to_numpy()
    spike = round(run.spike_times("W", "no")[12][3] / 0.001)
    assert volts[spike + 1] < -63 < -51 < volts[spike] < -50
    rises = np.diff(volts[spike + 6 : spike + 20])
    assert rises[1:] / rises[:-1] == pytest.approx(np.exp(-0.001 / (0.02 / 0.75)))


def test_recorded_messages_decode_to_the_rate_circuits(run):
    assert run.population("W->R") == pytest.approx(cb.simulate(CIRCUIT, WET).population("W->R"), abs=0.01)
    assert list(run.traces.population) == [CIRCUIT.populations["W->R"].name]
    for unrecorded in (lambda: run.spike_times("W->S"), lambda: run.messages, lambda: run.potentials("R")):
        with pytest.raises(cb.CortexBPError, match="record"):
            unrecorded()


def test_all_messages():
    run = cb.simulate(CIRCUIT, WET, neurons=cb.LIF(), record="all", duration=1, seed=1)
    for name, rates in cb.simulate(CIRCUIT, WET).messages.items():
        assert run.messages[name] == pytest.approx(rates, abs=0.02)


def test_psth_and_traces_follow_the_spikes(run):
    psth = run.psth("R", 0.25).sel(state="yes")
    counts, _ = np.histogram(np.concatenate(run.spike_times("R", "yes")) + 1e-6, np.arange(0, 2.1, 0.25))
    assert psth.to_numpy() == pytest.approx(counts / 50 / 0.25)
    assert run.traces.beliefs.sum("state").to_numpy() == pytest.approx(1)
    assert run.decoded(every=1, window=1).values[0, -1, :8] == pytest.approx(run.beliefs.flat[0])


def test_neo_trains(run):
    pytest.importorskip("neo")
    trains = run.spike_trains(["C", "R"])
    assert len(trains) == 200
    assert trains[153].annotations == {"population": "R", "state": "yes", "cell": 3}
    assert np.array_equal(trains[153].rescale("s").magnitude, run.spike_times("R", "yes")[3])
    assert float(trains[0].t_stop) == 2


def test_a_run_survives_pickling(run):
    assert repr(pickle.loads(pickle.dumps(run))) == repr(run)


def test_poisson_counts_and_their_uncertainty():
    neurons = cb.PoissonNeurons(pool=100)
    run = cb.simulate(CIRCUIT, [WET] * 24, neurons=neurons, duration=1.2, seed=0)
    assert run.fano_factors("W")[1].mean() == pytest.approx(1, abs=0.05)
    assert run.fano_factors("W")[0].mask.all()
    assert run.psth("W")[:, 5:, 1].mean() == pytest.approx(100, rel=0.01)
    # The standard error that one trial reports is the spread that repeats show.
    reported = np.sqrt((run.uncertainty["C"]["yes"] ** 2).mean())
    assert reported == pytest.approx(run.beliefs["C"]["yes"].std(ddof=1), rel=0.4)


def test_regular_neurons_have_small_fano_factors(run):
    assert run.fano_factors("W").max() < 0.3
    with pytest.raises(cb.CortexBPError, match="too short"):
        run.fano_factors("W", window=0.9)


@pytest.mark.parametrize(("neurons", "duration"), [(cb.LIF(), 0.05), (cb.PoissonNeurons(pool=3), 1)])
def test_too_few_spikes_are_not_converged(neurons, duration):
    assert cb.simulate(CIRCUIT, WET, neurons=neurons, duration=duration, seed=0).status != "converged"


def test_a_resumed_run_equals_an_unbroken_one():
    options = {"neurons": cb.LIF(pool=10), "seed": 4}
    resumed = cb.simulate(CIRCUIT, WET, duration=0.2, **options).resume({"S": "yes"}, duration=0.2)
    whole = cb.simulate(CIRCUIT, [cb.Stimulus(WET, stop=0.2), cb.Stimulus({"S": "yes"}, 0.2)], duration=0.4, **options)
    assert np.array_equal(resumed.spikes.neuron, whole.spikes.neuron)


def test_a_changed_network_is_never_resumed_as_if_it_were_plain():
    network = cb.SpikingNetwork(CIRCUIT, WET, duration=0.2, seed=1)
    network.groups["axons"].active = False
    first = network.run(0.1)
    with pytest.raises(cb.CortexBPError, match="not at hand"):
        pickle.loads(pickle.dumps(first)).resume(duration=0.1)
    assert first.resume(duration=0.3).beliefs["R"]["yes"] == pytest.approx(0.02, abs=0.005)  # Its prior: it is cut off.
    with pytest.raises(cb.CortexBPError, match="has gone on since"):
        first.resume(duration=0.1)


def test_values_within_the_noise_become_zero():
    values = np.array([0.9, 0.1, -0.02, 0.025, 0.04, 0.001, 0.999, -0.3, 0.2])
    kept = without_noise_floor(values, np.array([0, 5, 7, 9]))
    assert kept.tolist() == [0.9, 0.1, 0, 0, 0.04, 0.001, 0.999, 0, 0.2]
    pooled = without_noise_floor(np.array([1, 0.02, 0.02, 0.02, -0.02, 0.01, 0, 0.01]), np.array([0, 8]))
    assert pooled == pytest.approx([1, 0.02, 0.02, 0.02, 0, 0, 0, 0])  # Three small values stand out together.


@pytest.mark.parametrize(("last", "cut", "impossible"), [(0, False, False), (1, False, True), (1, True, False)])
def test_zeros_travel_down_a_chain_of_copies_unless_it_is_cut(last, cut, impossible):
    model = cb.FactorGraph.from_arrays([2] * 300, [(np.column_stack([range(299), range(1, 300)]), np.eye(2))])
    circuit = cb.wire(model).perturbed([cb.Lesion(["150->151", "151->150"])] * cut)
    run = cb.simulate(circuit, [{0: 0, 299: last}], neurons=cb.LIF(pool=1), duration=0.001)
    assert run.impossible.tolist() == [impossible]
