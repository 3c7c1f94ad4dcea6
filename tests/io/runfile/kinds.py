"""Every kind of run, through the public names alone, and all that can be read from one.

`format-1.zip` holds each kind as release 0.1.0 saved it, beside what `readings` gave there.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

import cortexbp as cb

SPRINKLER, ASIA = cb.wire(cb.examples.sprinkler()), cb.wire(cb.examples.asia())
SEEN, WET = {"xray": "yes", "dysp": "yes"}, {"W": "yes"}
PROTOCOL = cb.Protocol(cb.Stimulus(WET, 0.02, 0.08, ramp=0.02), cb.Prior({"R": [0.5, 0.5]}, 0.05))
TRIALS = pd.DataFrame({"either": ["yes", "yes"], "lung": ["no", "yes"], "tub": ["no", None]}, index=["a", "b"])
PERTURBED = [
    cb.Lesion(cb.Select(direction="down"), "frozen", start=0.02, stop=0.04),
    cb.Noise(0.01),
    cb.PoissonNoise(200, "W->S"),
    cb.WeightNoise(0.1, ["W->R", "W->S"]),
    cb.Quantise(6),
    cb.SynapseLoss(0.1, "W->S"),
    cb.Gain(1.1),
    cb.Echo(0.1),
    cb.Stimulate("S", "yes", add=0.1, times=2),
    cb.Clamp("C", {"yes": 0.25}),
    cb.SetWeights("C->R", np.array([[0.5, 0.5], [0.1, 0.9]])),
]


@dataclass(frozen=True)
class Sharpen(cb.Perturbation):
    power: float

    def apply(self, effects, naming, rng):
        effects.gain[:] *= self.power


class Mine(cb.MeanField):
    pass


class Stopping(cb.Rule):
    def step(self, net, state, evidence):
        if state["belief"][0, 0] > 0.85:
            raise KeyboardInterrupt
        return {"belief": state["belief"] * np.r_[2, np.ones(7)]}


def gated():
    causes = [f"cause {n}" for n in range(8)]
    cpts = [cb.CPT(name, [], [0.9, 0.1]) for name in causes] + [cb.NoisyOr("effect", dict.fromkeys(causes, 0.7), 0.01)]
    return cb.wire(cb.BayesNet(dict.fromkeys([*causes, "effect"], ("no", "yes")), cpts))


def run(circuit, evidence=None, seed=1, **options):
    return cb.simulate(circuit, evidence, seed=seed, **options)


def interrupted():
    try:
        run(SPRINKLER, rule=Stopping(), record="beliefs")
    except cb.Interrupted as stop:
        return stop.run


def frustrated():
    pairs = [(["a", "b"], [[1, 9], [9, 1]]), (["a", "b"], [[9, 1], [1, 9]])]
    return cb.wire(cb.MarkovNet({"a": 2, "b": 2}, [(["a"], [1, 2]), *pairs]))


RATES = {
    "plain": lambda: run(ASIA, SEEN),
    "max": lambda: run(ASIA, SEEN, mode="max", record="all", schedule=cb.Residual(0.1)),
    "some recorded": lambda: run(ASIA, SEEN, record=cb.Record(["lung", "tub", "xray->either"], every=0.02)),
    "random start": lambda: run(ASIA, SEEN, schedule=cb.RandomOrder(0.3), initial="random", max_sweeps=3),
    "warm start": lambda: run(ASIA, initial=run(ASIA, SEEN), max_sweeps=1, seed=2**70),
    "batch": lambda: run(ASIA, TRIALS, record="beliefs"),
    "dated trials": lambda: run(ASIA, TRIALS.set_axis([(datetime(2020, 1, day), "s1") for day in (1, 2)]), mode="max"),
    "protocol": lambda: run(SPRINKLER, PROTOCOL, perturb=PERTURBED, duration=0.1, record="beliefs"),
    "frames": lambda: run(SPRINKLER, cb.Frames({"W": np.array([[1, 3], [2, 1]]), "S": ["yes", "no"]}, 0.02)),
    "table in a protocol": lambda: run(ASIA, cb.Stimulus(TRIALS, 0.02, 0.06, strength=[0.5, 0.9]), duration=0.05),
    "evidence in a protocol": lambda: run(ASIA, cb.Stimulus(run(ASIA, TRIALS).evidence, 0.02), duration=0.05),
    "function": lambda: run(SPRINKLER, cb.Stimulus(lambda t: {"W": [1, 1 + t]}), duration=0.03),
    "resumed": lambda: run(ASIA, duration=0.03, record="beliefs").resume(SEEN, duration=0.05),
    "gate": lambda: run(gated(), {"effect": "yes"}, record="beliefs"),
    "gate in max mode": lambda: run(gated(), {"effect": "yes"}, mode="max"),
    "clusters": lambda: run(cb.wire(cb.examples.asia(), clusters=True), SEEN, record="all"),
    "budget": lambda: run(cb.wire(cb.generators.ising_grid(4), budget=2), record="all"),
    "no messages": lambda: run(cb.wire(cb.FactorGraph({"a": 3}, [((), 2.0)])), record="all"),
    "sends": lambda: run(SPRINKLER, WET, schedule=cb.Poisson({"*->R": 50}), record=cb.Record(sends=True)),
    "delays": lambda: run(SPRINKLER, WET, schedule=cb.Continuous(), perturb=cb.Delay((0.01, 0.02)), code="log"),
    "double loop": lambda: run(ASIA, SEEN, schedule=cb.DoubleLoop(inner=5), tol=1e-6),
    "order": lambda: run(SPRINKLER, WET, schedule=cb.Order(["W->R", "R->C"], repeat=False)),
    "inward": lambda: run(SPRINKLER, WET, schedule=cb.Inward("C")),
    "oscillating": lambda: run(frustrated(), schedule=cb.Sync(), perturb=cb.Gain(3), max_sweeps=50),
}
OTHERS = {
    "own perturbation": lambda: run(SPRINKLER, WET, perturb=Sharpen(2, stop=1), duration=0.05, record="beliefs"),
    "mean field": lambda: run(SPRINKLER, WET, rule=cb.MeanField(damping=0.2), record="all"),
    "mean field with a gate": lambda: run(gated(), {"effect": "yes"}, rule=cb.MeanField(), record="beliefs"),
    "besom": lambda: run(ASIA, TRIALS, rule=cb.Besom(), mode="max", record="all", max_sweeps=5),
    "own rule": lambda: run(SPRINKLER, WET, rule=Mine(), record="all"),
    "interrupted": interrupted,
    "lif": lambda: run(SPRINKLER, WET, neurons=cb.LIF(pool=4, potentials="R"), duration=0.2, record="all"),
    "lif batch": lambda: run(ASIA, TRIALS, neurons=cb.LIF(pool=3, interneurons=True), duration=0.1, mode="max"),
    "poisson neurons": lambda: run(SPRINKLER, PROTOCOL, neurons=cb.PoissonNeurons(pool=5), duration=0.1),
}
RUNS = RATES | OTHERS


def readings(run):
    """Arrays by name. What a kind of run does not have is left out."""
    first, last = next(iter(run.model.variables)), len(run.evidence) - 1
    readers = {
        "beliefs": lambda: run.beliefs.flat,
        "likelihoods": lambda: run.evidence.likelihoods,
        "ids": lambda: repr(run.evidence.ids),
        "tables": lambda: np.concatenate([factor.table.ravel() for factor in run.model.factors]),
        "populations": lambda: list(run.circuit.populations),
        "settings": lambda: repr([run.seed, run.mode, run.experiment.schedule, run.experiment.rule]),
        "perturbations": lambda: [(type(one).__name__ == "Lesion", one.start) for one in run.circuit.perturbations],
        "assignment": lambda: repr(run.assignment),
        "messages": lambda: np.concatenate([np.zeros(0), *(rates.ravel() for rates in run.messages.values())]),
        "uncertainty": lambda: run.uncertainty.flat,
        "readout": lambda: run.readout,
        "neurons": lambda: repr(run.neurons),
        "spikes": lambda: np.concatenate(run.spike_times(first, trial=last)),
        "potentials": lambda: run.potentials("R").values,
        "state": lambda: np.concatenate([np.ma.filled(values, 0).ravel() for values in run.state.values()]),
        "history": lambda: np.concatenate([np.ma.filled(values, 0).ravel() for values in run.history.values()]),
    }
    for name in ("statuses", "sweeps", "updates", "time", "residual", "period", "log_evidence", "interrupted"):
        readers[name] = lambda name=name: getattr(run, name)
    for name in () if run.traces is None else ("time", "updates", *run.traces.data_vars):
        readers[f"traced {name}"] = lambda name=name: run.traces[name].fillna(0).values
    found = {}
    for name, read in readers.items():
        with suppress(cb.CortexBPError, AttributeError, KeyError):
            if (value := read()) is not None:
                found[name] = np.asarray(value)
    return found
