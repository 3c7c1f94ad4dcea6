"""Running experiments as spikes: in one call, or through a network that users can add to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Ints
from cortexbp._util.progress import Progress
from cortexbp.circuit import Circuit, Perturbation
from cortexbp.circuit.selection import Selection
from cortexbp.engines.spiking.brian import remembering_ctrl_c
from cortexbp.engines.spiking.neurons import LIF, Neurons
from cortexbp.engines.spiking.plan import Plan, plan_of, units_of
from cortexbp.engines.spiking.run import SpikingRun, position_of, trial_number
from cortexbp.engines.spiking.session import Session
from cortexbp.engines.spiking.somata import probed_cells
from cortexbp.engines.spiking.spikes import Spikes, gathered
from cortexbp.errors import CortexBPError
from cortexbp.model.variables import Name
from cortexbp.results import Interrupted
from cortexbp.run import Record
from cortexbp.run.checking import experiment_of
from cortexbp.run.experiment import Experiment

# Trials run side by side in networks of about this many neurons, which spreads Brian2's cost of each step.
_NEURONS_AT_ONCE = 100_000
# Updates of a neuron or synapse from which compiling repays itself even on its first use. The choice rests on the
# job alone, and not on what is in the cache, so that the same call always runs the same code.
_WORTH_COMPILING = 2e9
_STEP_OVERHEAD = 10_000  # What NumPy's calls cost in each step, in such updates.


def run_spikes(experiment: Experiment) -> SpikingRun:
    plan = plan_of(experiment)
    at_once = max(1, min(_NEURONS_AT_ONCE // plan.neuron_count, len(experiment.timeline.first)))
    plan.require_room(at_once, plan.steps)
    trials = np.flatnonzero(~plan.impossible)
    return _run(plan, [trials[start : start + at_once] for start in range(0, len(trials), at_once)], plan.steps)


def _run(plan: Plan, batches: Sequence[Ints], until: int, ready: Session | None = None) -> SpikingRun:
    """Simulate each batch of trials up to step `until`: in a network of its own, or the only one in `ready`."""
    trials, steps = sum(map(len, batches)), until - (ready.step if ready else 0)
    updates = steps * (trials * (plan.neuron_count + len(plan.dendrites.version)) + len(batches) * _STEP_OVERHEAD)
    target = "numpy" if plan.neurons.target == "auto" and updates < _WORTH_COMPILING else plan.neurons.target
    title = f"Simulating {plan.neuron_count:,} neurons{f' in {trials:,} trials' * (trials > 1)}"
    parts: list[tuple[Ints, Spikes]] = []
    try:
        with Progress(title, steps * len(batches), plan.experiment.progress) as progress, remembering_ctrl_c() as check:

            def advance(done: float) -> None:
                check()
                progress.advance(done)

            for batch in batches:
                session = ready or Session(plan, batch)
                try:
                    session.run(until, target, advance)
                finally:
                    parts.append((batch, session.spikes()))
    except KeyboardInterrupt:
        raise Interrupted(SpikingRun(plan.experiment, gathered(_blank(plan), parts), interrupted=True)) from None
    return SpikingRun(plan.experiment, gathered(_blank(plan), parts))


def _blank(plan: Plan) -> Spikes:
    zeros, none = np.zeros(len(plan.impossible), dtype=np.int64), np.empty(0, dtype=np.int32)
    potentials = np.zeros((len(zeros), 0, len(units_of(plan.wiring, plan.probed)) * len(probed_cells(plan.neurons))))
    return Spikes(plan.recorded, zeros, none, none, zeros, plan.impossible, zeros > 0, plan.probed, potentials)


class SpikingNetwork:
    """A circuit as Brian2 objects, built and not yet run. The arguments are those of `simulate`.

    Add monitors, neurons and synapses with `add`, then call `run`.
    """

    def __init__(
        self,
        circuit: Circuit,
        evidence: Any = None,
        *,
        neurons: Neurons | None = None,
        mode: str = "sum",
        perturb: Perturbation | Iterable[Perturbation] | None = None,
        duration: float | None = None,
        record: Record | Selection = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(neurons, Neurons | None):
            raise CortexBPError(f"SpikingNetwork takes neurons such as cb.LIF(), not {neurons!r}")
        options: dict[str, Any] = {"neurons": neurons or LIF(), "progress": progress}
        experiment = experiment_of(
            circuit, evidence, mode=mode, perturb=perturb, duration=duration, record=record, seed=seed, **options
        )
        self._plan = plan = plan_of(experiment)
        plan.require_room(len(experiment.timeline.first), plan.steps)
        if plan.impossible.any():
            raise experiment.timeline.first.impossible(int(plan.impossible.argmax()))
        self._session = Session(plan, np.arange(len(plan.impossible)))

    @property
    def network(self) -> Any:
        """The `brian2.Network`."""
        return self._session.network

    @property
    def groups(self) -> Mapping[str, Any]:
        """Its Brian2 objects, by name."""
        return self._session.groups.named

    def add(self, *objects: Any) -> None:
        self.network.add(*objects)

    def pool(self, name: Name, state: Name | None = None, trial: int = 0) -> Any:
        """The neurons of a population, or of its unit for one state, as a `brian2.Subgroup`."""
        wiring, population = self._plan.wiring, self._plan.experiment.circuit.populations[str(name)]
        trial = trial_number(trial, len(self._plan.impossible))
        skipped, units = (0, population.size) if state is None else (position_of(population, state), 1)
        first = int(self._session.groups.first[trial * wiring.units + wiring.offsets[population.number] + skipped])
        return self.groups["neurons"][first : first + units * self._plan.neurons.pool]

    def run(self, duration: float | None = None) -> SpikingRun:
        """Go on for `duration` seconds, or else to the end. The result covers everything from time 0."""
        plan, session = self._plan, self._session
        until = plan.steps
        if duration is not None:
            until = session.step + plan.neurons.steps(checks.number("duration", duration, above=0))
        if until > plan.steps:
            raise CortexBPError(f"this network was built for {plan.experiment.duration:g} s; build it for longer")
        so_far = replace(plan, experiment=replace(plan.experiment, duration=until * plan.neurons.dt))
        return _run(so_far, [session.groups.trials], until, session)

    def __repr__(self) -> str:
        count = self._plan.neuron_count * len(self._plan.impossible)
        return f"<SpikingNetwork of {count:,} neurons, at {self._session.step * self._plan.neurons.dt:g} s>"
