"""Seeded runs whose traces `seeded-0.1.0.npz` holds, as release 0.1.0 made them."""

import numpy as np

import cortexbp as cb

SCHEDULES = [cb.TwoPass(0.2), cb.Sync(0.5), cb.RandomOrder(), cb.Poisson(), cb.Residual(), cb.Continuous(0.02, 0.005)]
ASIA, GRID = cb.wire(cb.examples.asia()), cb.wire(cb.generators.ising_grid(9, coupling=0.6, seed=1))
TRIALS = [{name: state} for name in ASIA.model.variables for state in ("yes", "no")] + [{}]
PROTOCOL = [cb.Stimulus({"xray": "yes"}, 0.02, 0.12, ramp=0.03), cb.Stimulus({"dysp": "no"}, 0.07)]
WINDOWS = [
    cb.Noise(0.02, stop=0.1),
    cb.Lesion("smoke", "frozen", start=0.03, stop=0.15),
    cb.WeightNoise(0.3, start=0.05),
    cb.Gain(1.2, start=0.07, stop=0.125),
    cb.Echo(0.2, start=0.1),
]


def traced(circuit, evidence=None, **options):
    return cb.simulate(circuit, evidence, **{"seed": 3, "record": ["lung", "xray->either"], **options})


CASES = {}
for _schedule in [*SCHEDULES, cb.DoubleLoop()]:
    _name = type(_schedule).__name__
    CASES[f"{_name} settles"] = lambda s=_schedule: traced(ASIA, {"dysp": "yes"}, schedule=s, initial="random")
    CASES[f"{_name} perturbed"] = lambda s=_schedule: traced(ASIA, PROTOCOL, schedule=s, perturb=WINDOWS, duration=0.2)
    CASES[f"{_name} resumed"] = lambda s=_schedule: traced(ASIA, schedule=s).resume({"xray": "yes"}, max_sweeps=5)
for _schedule in SCHEDULES[1:4]:
    _name = type(_schedule).__name__
    CASES[f"{_name} batch"] = lambda s=_schedule: traced(ASIA, TRIALS, schedule=s, mode="max", tol=1e-3)
for _schedule in SCHEDULES[1::2]:
    _name = type(_schedule).__name__
    CASES[f"{_name} delayed"] = lambda s=_schedule: traced(
        ASIA, PROTOCOL, schedule=s, perturb=cb.Delay((0.01, 0.04)), code="log", duration=0.2
    )
CASES["packed"] = lambda: traced(GRID, {"0": 1}, schedule=cb.Sync(0.5), record="4?", max_sweeps=20)


def arrays(run):
    traces = {name: run.traces[name].values for name in ("time", "updates", *run.traces.data_vars)}
    return traces | {"final": run.beliefs.flat, "sweeps": np.asarray(run.sweeps), "statuses": np.array(run.statuses)}
