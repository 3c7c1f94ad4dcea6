"""The frames that a rule's run records."""

import numpy as np

from cortexbp._util.arrays import Floats, ranges
from cortexbp.engines.rules.rule import State
from cortexbp.engines.rules.sweeping import Moment
from cortexbp.errors import CortexBPError
from cortexbp.run.experiment import Experiment
from cortexbp.run.recording import Record, Recording, is_belief, require_room
from cortexbp.run.timeline import INSTANT


class Tape:
    """A frame shows the last sweep that had ended by its time."""

    def __init__(self, experiment: Experiment, first: Moment, planned_sweeps: int) -> None:
        self._circuit, self._sweep_time, record = experiment.circuit, experiment.rule.sweep_time, experiment.record
        self._frames: list[tuple[float, int, State, Floats]] = []
        self.on, self.whole_state = record is not None, record is not None and record.populations == "all"
        if record is None:
            return
        self._populations = (Record() if self.whole_state else record).numbers(self._circuit)
        if record.sends or not is_belief(self._circuit, self._populations).all():
            raise CortexBPError('a rule has no messages or sends to record; record beliefs, or "all" of its state')
        variables, nodes = self._circuit.model.variables, self._populations - 2 * self._circuit.wiring.edges
        self._units = ranges(variables.offsets[nodes], variables.cardinalities[nodes])
        self._every = record.every or self._sweep_time
        self._size = sum(values[0].size for values in self._kept(first).values())
        require_room(len(first.sweeps), 1 + planned_sweeps * self._sweep_time / self._every, self._size)
        self.add(first)

    def _kept(self, moment: Moment) -> State:
        return moment.state if self.whole_state else {"belief": moment.state["belief"][:, self._units]}

    def add(self, moment: Moment) -> None:
        """The frames from the end of this sweep until the end of the next."""
        if not self.on:
            return
        sweep, done = int(moment.sweeps.max()), len(self._frames)
        due = int(np.ceil(((sweep + 1) * self._sweep_time - INSTANT) / self._every))
        if due > done:
            require_room(len(moment.sweeps), due, self._size)
            kept = self._kept(moment)
            self._frames += [(frame * self._every, sweep, kept, moment.residual) for frame in range(done, due)]

    def read(self, last: Moment) -> tuple[Recording, State]:
        """The beliefs, and every array that was kept: (trials, frames, ...). The last frame is the run's end."""
        sweep = int(last.sweeps.max())
        end = sweep * self._sweep_time
        frames = [frame for frame in self._frames if frame[0] < end - INSTANT]
        times, sweeps, states, residuals = zip(*frames, (end, sweep, self._kept(last), last.residual), strict=True)
        arrays = {name: np.stack([state[name] for state in states], axis=1) for name in states[0]}
        for values in arrays.values():
            values[last.impossible] = 0
        updates = np.array(sweeps) * self._circuit.wiring.edges
        residual = np.stack(residuals, axis=1)
        return Recording(self._circuit, self._populations, np.array(times), arrays["belief"], updates, residual), arrays
