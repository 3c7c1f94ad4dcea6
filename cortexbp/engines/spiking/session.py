"""Some trials of a plan, running in one Brian2 network."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cortexbp._util.arrays import Bools, Ints
from cortexbp.engines.spiking.brian import using_brian2
from cortexbp.engines.spiking.dendrites import node_units, unit_populations
from cortexbp.engines.spiking.groups import Groups
from cortexbp.engines.spiking.plan import Plan, units_of
from cortexbp.engines.spiking.spikes import Spikes

_FAINT_JITTERS = 7.0  # A trace within so many standard deviations of the baseline is not resolved.
_FAINT_BELIEF = 0.1


class Session:
    def __init__(self, plan: Plan, trials: Ints) -> None:
        self.plan = plan
        # Building runs a few lines of generated code once, which are not worth compiling.
        with using_brian2(target="numpy") as brian:
            self.network = brian.Network()
            named: dict[str, Any] = {}
            try:
                self.groups = Groups(brian, plan, trials, named)
            finally:
                self.network.add(*named.values())
                # Brian2 otherwise warns of each object if the network is dropped before it has run.
                for each in named.values():
                    each._network = self.network.id
            self.groups.enter(0)
        self._window = 0

    @property
    def step(self) -> int:
        """How many steps are complete."""
        return int(self.groups.named["neurons"].clock.timestep[:])

    def run(self, until: int, target: str, advance: Callable[[float], None]) -> None:
        """Go on to step `until`. `advance` is told of the steps as they are done."""
        plan, done = self.plan, self.step

        def report(*_: Any) -> None:
            nonlocal done
            advance(self.step - done)
            done = self.step

        # The seed is for objects that users add; the circuit's own neurons draw nothing from Brian2.
        with using_brian2(plan.experiment.seed + self.step, target) as brian:
            while self.step < until:
                window = int(np.searchsorted(plan.starts, self.step, side="right")) - 1
                if window != self._window:
                    self.groups.enter(window)
                    self._window = window
                seconds = (min([until, *plan.starts[window + 1 :]]) - self.step) * plan.neurons.dt
                self.network.run(seconds * brian.second, report, 0.1 * brian.second, namespace={})

    def spikes(self) -> Spikes:
        plan, named, trials, steps = self.plan, self.groups.named, len(self.groups.trials), self.step
        cells, times = (named["spikes"].variables[name].get_value() for name in ("i", "t"))
        step = np.rint(times[: len(cells)] / plan.neurons.dt).astype(np.int32)
        # Ctrl-C can leave the last step half written.
        whole = int(np.append((step < steps) & (step == np.maximum.accumulate(step)), False).argmin())
        neuron, step, counts = cells[:whole].astype(np.int32), step[:whole], np.array([whole])
        if trials > 1:
            trial, neuron = np.divmod(neuron, len(units_of(plan.wiring, plan.recorded)) * plan.neurons.pool)
            order = np.argsort(trial, kind="stable")
            neuron, step, counts = neuron[order], step[order], np.bincount(trial, minlength=trials)
        potentials = np.zeros((trials, steps, 0))
        if (monitor := named.get("potentials")) is not None:
            volts = monitor.variables["v"].get_value()[:steps]
            potentials = 1e3 * volts.reshape(steps, trials, len(monitor.record) // trials).swapaxes(0, 1)
        return Spikes(
            plan.recorded,
            counts,
            neuron,
            step,
            np.full(trials, steps),
            np.zeros(trials, dtype=bool),
            self._faint(),
            plan.probed,
            potentials,
        )

    def _faint(self) -> Bools:
        """(trials,): whether a state that is believed has a message or cavity that is lost in the noise."""
        wiring, neurons, trials = self.plan.wiring, self.plan.neurons, len(self.groups.trials)
        count, named = 2 * wiring.message_units, self.groups.named
        coded = np.exp(neurons.exponent * named["traces"].signal[:]).reshape(trials, -1)[:, :count]
        beliefs = count + node_units(wiring)[:count]
        believed = named["units"].probability[:].reshape(trials, -1)[:, beliefs] > _FAINT_BELIEF
        plain = ~self.plan.windows[self._window].shaped[unit_populations(wiring)]
        lost = coded < _FAINT_JITTERS * neurons.jitter / neurons.gain
        return np.asarray((lost & believed & plain[:count] & plain[beliefs]).any(axis=1))
