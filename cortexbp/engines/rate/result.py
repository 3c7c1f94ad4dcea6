"""The run of a rate circuit. What goes beyond the beliefs is computed when it is first asked for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util import checks
from cortexbp._util.arrays import Bools, Floats, Ints, read_only
from cortexbp.circuit import bethe
from cortexbp.engines.rate.assignment import joint_states
from cortexbp.engines.rate.job import Job, Leg
from cortexbp.engines.rate.kernels.state import DEAD, RESIDUAL, TIME, UPDATES
from cortexbp.engines.rate.probes import job_periods, stays_settled
from cortexbp.engines.rate.setup import layout_of
from cortexbp.errors import CortexBPError, ImpossibleEvidence
from cortexbp.model import Beliefs
from cortexbp.results import Run
from cortexbp.run.experiment import Experiment
from cortexbp.run.protocol import protocol_of, timeline_of
from cortexbp.run.recording import Recording
from cortexbp.run.status import CONVERGED, OSCILLATING, UNSETTLED
from cortexbp.run.timeline import INSTANT

if TYPE_CHECKING:
    import pandas as pd


class RateRun(Run):
    def __init__(
        self, experiment: Experiment, jobs: Sequence[Job], legs: tuple[Leg, ...], interrupted: bool = False
    ) -> None:
        self._jobs, self._legs, self._setup = jobs, legs, jobs[0].setup
        self._tallies = read_only(_joined([job.tallies().copy() for job in jobs]))
        timeline, dead = experiment.timeline, self._tallies[:, DEAD] > 0
        flat = np.concatenate([job.beliefs()[:, : timeline.first.variables.units] for job in jobs])
        evidence = timeline.at(self._tallies[:, TIME].max()) if len(timeline.times) else timeline.first
        super().__init__(experiment, Beliefs(evidence, flat, dead), interrupted)
        if dead.any():
            flat[dead] = 0
            if not evidence.batch:
                raise self._impossibility()

    def _impossibility(self) -> ImpossibleEvidence:
        timeline, error = self.experiment.timeline, self.evidence.impossible()
        if len(timeline.times):
            epoch = int(self._jobs[0].clock["last_live_epoch"])
            since = timeline.times[epoch - 1] if epoch else 0
            error = ImpossibleEvidence(f"from {since:g} s, {timeline.in_epoch(epoch).impossible()}")
        if not self._setup.is_belief_propagation:
            error = ImpossibleEvidence(f"{error} (in the circuit as perturbed)")
        return error

    def per_trial(self, name: str) -> NDArray[Any] | None:
        tallied = {"updates": UPDATES, "time": TIME, "residual": RESIDUAL}
        if name in tallied:
            values = self._tallies[:, tallied[name]]
            return values.astype(np.int64) if name == "updates" else values
        values: NDArray[Any] | None = getattr(self, f"_{name}")  # type: ignore[no-redef]
        return values

    @cached_property
    def _sweeps(self) -> Ints:
        return -(-self._tallies[:, UPDATES].astype(np.int64) // max(self.circuit.wiring.edges, 1))

    @cached_property
    def _converged(self) -> Bools:
        leg = self._legs[-1]
        tol = leg.tol or self.experiment.fixed_length_tol
        below = self._tallies[:, RESIDUAL] < tol
        if leg.until == math.inf and (last_change := self._setup.last_change(leg.timeline)):
            below &= self._tallies[:, TIME] > last_change + INSTANT  # Otherwise it was cut short.
        for job in self._jobs if self._setup.recipe.memory else ():
            below[job.trials] &= below[job.trials].any() and stays_settled(job, tol)
        return np.asarray(below)

    @cached_property
    def _period(self) -> Floats:
        found, moving = np.zeros(len(self._tallies)), ~(self._converged | self.impossible)
        for job in self._jobs:
            if moving[job.trials].any() and not self.interrupted:
                found[job.trials] = job_periods(job, moving[job.trials])
        return found

    @cached_property
    def _status(self) -> NDArray[np.str_]:
        return np.where(self._converged, CONVERGED, np.where(self._period > 0, OSCILLATING, UNSETTLED))

    def log_rates(self) -> Floats:
        return _joined([job.log_rates() for job in self._jobs])

    @cached_property
    def log_cavities(self) -> Floats:
        """(trials, message units), not normalised."""
        return np.ascontiguousarray(_joined([job.log_cavities() for job in self._jobs]))

    @cached_property
    def _node_beliefs(self) -> Floats:
        return _joined([job.beliefs() for job in self._jobs])

    @cached_property
    def _log_evidence(self) -> Floats | None:
        if self.mode == "max" or not self._setup.is_belief_propagation:
            return None
        arrays = self.log_cavities, self._node_beliefs, self.evidence.likelihoods
        return np.where(self.impossible, -np.inf, -bethe.free_energy(self.circuit.wiring, *arrays))

    @cached_property
    def _assignment(self) -> Ints | None:
        if self.mode != "max":
            return None
        layout = self._setup.windows[self._jobs[0].window].layout or layout_of(self.circuit)
        return joint_states(layout, self.log_cavities, self._node_beliefs)[:, : len(self.model.variables)]

    def factor_belief(self, key: Any) -> Floats:
        factor = self.model.factor_index(key)
        scope, wiring = self.model.scope(factor), self._setup.windows[self._jobs[0].window].wiring
        if scope != self.circuit.naming.model.scope(factor):
            raise CortexBPError(f"{self.model.factor_name(factor)} is a large gate, and no table of it is kept")
        if len(scope) < 2:
            table = self.beliefs.flat[:, self.model.variables.span(scope[0])].copy() if scope else 1.0 - self.impossible
        else:
            table = bethe.factor_marginal(wiring, wiring.homes[factor], scope, self.log_cavities, self.mode)
        return self.beliefs.presented(np.asarray(table, dtype=np.float64))

    @cached_property
    def recording(self) -> Recording | None:
        setup, stops = self._setup, self._tallies[:, TIME]
        if not setup.frame_time:
            return None
        times = np.arange(max(job.clock["frames"] for job in self._jobs)) * setup.frame_time
        if stops.max() > times[-1] + INSTANT:
            times = np.append(times, stops.max())
        read = [job.tape.read(job.clock["buffered"], len(job.trials)) for job in self._jobs]
        if len(read) == 1 and len(read[0][0]) == 1:
            values = read[0][0][0][:, : len(times)]
        else:
            values = np.empty((len(stops), len(times), read[0][0][0].shape[-1]))
        residual, updates = np.empty((len(stops), len(times))), np.zeros(len(times), dtype=np.int64)
        for job, (stretches, change, made) in zip(self._jobs, read, strict=True):
            mine, frames = slice(job.trials.start, job.trials.stop), np.minimum(np.arange(len(times)), len(made) - 1)
            _fill(values[mine], stretches, int(np.searchsorted(times, job.clock["time"] - INSTANT)))
            # The residual of a frame is what the next whole sweep changed.
            sweeps = (np.floor if setup.recipe.own_clock else np.ceil)(made / max(setup.wiring.edges, 1))
            following = np.searchsorted(sweeps, sweeps[frames], side="right")
            ended = (times >= stops[mine, None] - INSTANT) | (following == len(made))
            residual[mine] = np.where(ended, self._tallies[mine, RESIDUAL, None], change[:, following % len(made)])
            updates = np.maximum(updates, made[frames])
        values[self.impossible] = 0
        return Recording(self.circuit, setup.recorded, times, values, updates, residual)

    def sends(self, trial: int = 0) -> "pd.DataFrame":
        """Which message was sent when: a row for each update, with its `time`, `sweep` and `message`."""
        import pandas as pd

        if self.experiment.record is None or not self.experiment.record.sends:
            return super().sends(trial)
        checks.number("trial", checks.whole_number("trial", trial, least=-len(self._tallies)), below=len(self._tallies))
        count, edge_count = int(self._tallies[trial, UPDATES]), max(self.circuit.wiring.edges, 1)
        sweeps = np.arange(count) // edge_count + 1
        if self._setup.recipe.together:
            edges, times = np.arange(count) % edge_count, sweeps * self._setup.recipe.sweep_time
        else:
            job = next(job for job in self._jobs if trial % self._setup.trials in job.trials)
            edges, times = (np.concatenate(parts)[:count] for parts in zip(*job.sent(), strict=True))
        names = pd.Index(self.circuit.naming.populations(np.arange(self.circuit.wiring.edges)), dtype=str)
        return pd.DataFrame({"time": times, "sweep": sweeps, "message": names.astype("category").take(edges)})

    def resume(self, evidence: Any = None, *, duration: float | None = None, max_sweeps: int | None = None) -> Run:
        from cortexbp.engines.rate.driver import next_leg, run_legs

        duration = None if duration is None else checks.number("duration", duration, above=0)
        max_sweeps = None if max_sweeps is None else checks.whole_number("max_sweeps", max_sweeps)
        now, sweeps = float(self._tallies[:, TIME].max()), max(int(job.clock["sweeps"]) for job in self._jobs)
        timeline, given = self.experiment.timeline, self.experiment.protocol if evidence is None else evidence
        if given is not None:
            later = timeline_of(self.model, given, None if duration is None else now + duration)
            if len(later.first) not in (1, len(timeline.first)):
                raise CortexBPError(f"the run has {len(timeline.first)} trials, and this evidence {len(later.first)}")
            timeline = timeline.then(now, later)
        leg = next_leg(self._setup, timeline, now, sweeps, duration, max_sweeps)
        leg = leg._replace(wakes=given is not None or not leg.tol)
        experiment = replace(
            self.experiment,
            timeline=timeline,
            protocol=protocol_of(given),
            duration=duration and leg.until,
            max_sweeps=None if max_sweeps is None else leg.sweeps,
        )
        return run_legs(experiment, self._setup, [job.copy() for job in self._jobs], (*self._legs, leg))


def _joined(parts: list[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _fill(values: Floats, stretches: list[Floats], final: int) -> None:
    """Lay the stretches end to end. Their last frame, the final rates, stands from position `final` on."""
    at = 0
    for stretch in stretches:
        count = max(0, min(stretch.shape[1], final - at))
        values[:, at : at + count] = stretch[:, :count]  # NumPy skips this where they are the same memory.
        at += count
    values[:, final:] = stretches[-1][:, -1:]
