"""The run of a rule."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Bools, Floats, Ints, first_peaks
from cortexbp.engines.rules.rule import State
from cortexbp.engines.rules.sweeping import Moment, Sweeper
from cortexbp.engines.rules.tape import Tape
from cortexbp.errors import CortexBPError
from cortexbp.model import Beliefs
from cortexbp.results import Run
from cortexbp.run.oscillation import periods, search_length
from cortexbp.run.recording import Recording
from cortexbp.run.status import CONVERGED, OSCILLATING, UNSETTLED


class RuleRun(Run):
    """`residual` is the largest relative change, before damping, that the last sweep made to the rule's state."""

    def __init__(self, sweeper: Sweeper, end: Moment, tape: Tape, interrupted: bool = False) -> None:
        self._sweeper, self._end, self._tape = sweeper, end, tape
        flat = np.where(end.impossible[:, None], 0, end.state["belief"])
        super().__init__(sweeper.experiment, Beliefs(end.evidence, flat, end.impossible), interrupted)

    @property
    def state(self) -> State:
        """The rule's arrays at the end: ([trials,] ...)."""
        return {name: self.beliefs.presented(values.copy()) for name, values in self._end.state.items()}

    @property
    def history(self) -> State:
        """The rule's arrays at each of `traces.time`: ([trials,] time, ...)."""
        if not self._tape.whole_state:
            raise CortexBPError('the rule\'s state was not recorded; call simulate(..., record="all")')
        return {name: self.beliefs.presented(values) for name, values in self._tape.read(self._end)[1].items()}

    @cached_property
    def recording(self) -> Recording | None:
        return self._tape.read(self._end)[0] if self._tape.on else None

    def per_trial(self, name: str) -> NDArray[Any] | None:
        end = self._end
        counted = {
            "sweeps": end.sweeps,
            "updates": end.sweeps * self.circuit.wiring.edges,
            "time": end.sweeps * self._sweeper.rule.sweep_time,
            "residual": end.residual,
        }
        values: NDArray[Any] | None = counted[name] if name in counted else getattr(self, f"_{name}")
        return values

    @cached_property
    def _converged(self) -> Bools:
        tol = self.experiment.tol
        fixed_length = self.experiment.duration is not None or not tol
        return np.asarray(self._end.residual < (self.experiment.fixed_length_tol if fixed_length else tol))

    @cached_property
    def _period(self) -> Floats:
        moving = ~(self._converged | self.impossible)
        if self.interrupted or not moving.any():
            return np.zeros(len(moving))
        return periods(self._end.state["belief"], self._onward(np.flatnonzero(moving)), moving)

    def _onward(self, trials: Ints) -> Iterator[tuple[float, Floats]]:
        """Further sweeps under the last evidence, for at most as long again as the run was."""
        rule, state = self._sweeper.rule, self._end.state
        length = search_length(int(self._end.sweeps.max()), 1 / (1 - rule.damping))
        for sweep in range(1, int(length) + 2):
            state, _ = self._sweeper.sweep(state, self.evidence.likelihoods, trials)
            yield sweep * rule.sweep_time, state["belief"]

    @cached_property
    def _status(self) -> NDArray[np.str_]:
        return np.where(self._converged, CONVERGED, np.where(self._period > 0, OSCILLATING, UNSETTLED))

    @cached_property
    def _log_evidence(self) -> Floats | None:
        sweeper, estimates = self._sweeper, np.full(len(self.evidence), -np.inf)
        for rows in sweeper.groups(np.flatnonzero(~self.impossible)):
            state = {name: values[rows] for name, values in self._end.state.items()}
            if (part := sweeper.rule.log_evidence(sweeper.prepared, state, self.evidence.likelihoods[rows])) is None:
                return None
            estimates[rows] = part
        return estimates

    @cached_property
    def _assignment(self) -> Ints | None:
        return first_peaks(self.beliefs.flat, self.model.variables.offsets) if self.mode == "max" else None
