"""A status must describe what the circuit goes on to do."""

import numpy as np
import pytest

import cortexbp as cb

ASIA = cb.wire(cb.examples.asia())


def frustrated():
    pairs = [[a, b] for a in range(4) for b in range(a)]
    blocks = [(pairs, np.exp([[-0.7, 0.7], [0.7, -0.7]])), (np.arange(4)[:, None], np.exp([-0.05, 0.05]))]
    return cb.wire(cb.FactorGraph.from_arrays([2] * 4, blocks))


def test_ringing_that_dies_away_is_no_oscillation():
    for seed in range(8):
        circuit = cb.wire(cb.generators.ising_grid(7, coupling=1, seed=seed))
        short, long = (cb.simulate(circuit, schedule=cb.Sync(), max_sweeps=sweeps) for sweeps in (15, 3000))
        assert short.status == {"converged": "unsettled", "oscillating": "oscillating"}[long.status]


@pytest.mark.parametrize("options", [{"evidence": [{}] * 5}, {"perturb": cb.Noise(0.01)}])
def test_a_cycle_is_found_in_a_batch_and_under_noise(options):
    run = cb.simulate(frustrated(), schedule=cb.Sync(), seed=1, **options)
    assert set(run.statuses) == {"oscillating"}
    np.testing.assert_allclose(run.period, 0.02)


@pytest.mark.parametrize("delay", [0.0383, 0.375, 2])
def test_the_period_is_that_of_the_trace(delay):
    run = cb.simulate(frustrated(), schedule=cb.Continuous(), perturb=cb.Delay(delay), duration=60 * delay, record="0")
    late = run.trace("0").sel(state="0", time=slice(30 * delay, None))
    rises = late["time"].to_numpy()[1:][np.diff((late > late.mean()).to_numpy().astype(int)) > 0]
    assert run.period == pytest.approx(np.diff(rises).mean(), rel=0.02)


@pytest.mark.parametrize("schedule", [cb.Continuous(), cb.Poisson()])
def test_a_pulse_that_is_still_under_way_has_not_converged(schedule):
    pulse, options = cb.Stimulus({"xray": "yes"}, 20, 20.1), {"perturb": cb.Delay(0.3), "seed": 1}
    run = cb.simulate(ASIA, pulse, schedule=schedule, duration=20.2, **options)
    assert run.residual < 1e-6
    assert (run.status, run.resume(duration=20).status) == ("unsettled", "converged")


def test_a_run_cut_off_before_its_stimulus_has_not_converged():
    run = cb.simulate(ASIA, cb.Stimulus({"xray": "yes"}, start=5), max_sweeps=100)
    assert (run.status, run.resume().status) == ("unsettled", "converged")


def test_time_constants_far_apart_do_not_hold_up_the_status():
    schedule = cb.Continuous(tau={"smoke": 1e-7, "tub": 1e7})
    assert cb.simulate(ASIA, {"dysp": "yes"}, schedule=schedule, duration=1e-6).status == "unsettled"


@pytest.mark.parametrize("schedule", [cb.Sync(0.5), cb.Poisson()])
def test_a_trial_has_the_same_status_in_any_batch(schedule):
    circuit = cb.wire(cb.generators.ising_grid(10, coupling=1.5, seed=1))
    trials, options = [{k: 0} for k in range(12)], {"schedule": schedule, "mode": "max", "max_sweeps": 60, "seed": 1}
    alone = [cb.simulate(circuit, trial, **options).period for trial in trials]
    np.testing.assert_allclose(cb.simulate(circuit, trials, **options).period, alone)
