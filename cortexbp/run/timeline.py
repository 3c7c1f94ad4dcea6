"""Evidence over time, as the back ends read it: constant between listed times."""

from dataclasses import dataclass, replace

import numpy as np

from cortexbp._util.arrays import Bools, Floats, Ints, per_segment, per_unit
from cortexbp.model import Evidence

# Times closer than this, in seconds, are the same instant: 3 x 0.1 and 0.3 differ as floats.
INSTANT = 1e-10


@dataclass(frozen=True, eq=False)
class Timeline:
    """From just after `times[k]`, the listed units have the likelihoods `values[k]`.

    Whatever is read at the very time of a change still belongs to the evidence before it.
    """

    first: Evidence  # in force from time 0
    times: Floats  # (changes,), rising and above 0
    units: Ints  # (n,): every unit of each variable whose evidence changes
    values: Floats  # (changes, trials, n)

    @classmethod
    def constant(cls, evidence: Evidence) -> "Timeline":
        return cls(evidence, np.empty(0), np.empty(0, dtype=np.int64), np.empty((0, len(evidence), 0)))

    def epochs(self, times: Floats) -> Ints:
        """How many changes have taken effect at each time."""
        return np.searchsorted(self.times, times - INSTANT)

    def in_epoch(self, epoch: int) -> Evidence:
        if epoch == 0:
            return self.first
        likelihoods = self.first.likelihoods.copy()
        likelihoods[:, self.units] = self.values[epoch - 1]
        return replace(self.first, likelihoods=likelihoods)

    def at(self, time: float) -> Evidence:
        return self.in_epoch(int(self.epochs(np.asarray(time)))) if len(self.times) else self.first

    def then(self, time: float, later: "Timeline") -> "Timeline":
        """This timeline until `time`, and `later` from then on, on the same clock."""
        variables = self.first.variables
        kept, skipped = int(self.epochs(np.asarray(time))), int(later.epochs(np.asarray(time + 2 * INSTANT)))
        moving = (self.first.likelihoods != later.first.likelihoods).any(axis=0)
        moving[self.units] = moving[later.units] = True
        units = whole_variables(variables.offsets, moving)

        def widened(timeline: Timeline) -> Floats:
            values = np.tile(timeline.first.likelihoods[:, units], (len(timeline.times) + 1, 1, 1))
            values[1:, :, np.searchsorted(units, timeline.units)] = timeline.values
            return np.broadcast_to(values, (len(values), len(self.first), len(units)))

        times = np.concatenate([self.times[:kept], [time], later.times[skipped:]])
        values = np.concatenate([widened(self)[1 : kept + 1], widened(later)[skipped:]])
        return Timeline(self.first, times, units, values)


def whole_variables(offsets: Ints, marked: Bools) -> Ints:
    """Every unit of each variable that has a marked unit."""
    return np.flatnonzero(per_unit(per_segment(np.logical_or, marked, offsets), offsets))
