"""Following a copy of a job onward, with its evidence and perturbations held as they ended."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from cortexbp._util.arrays import Bools, Floats, Ints, offsets_of, per_segment, ranges
from cortexbp.engines.rate.job import Job
from cortexbp.engines.rate.kernels.state import ACTIVE
from cortexbp.run.oscillation import FIRST_LOOK, periods, search_length

_AT_REST = 1e-6  # the residual at which a copy has plainly come to a fixed point
_WATCHED = 32  # messages
_MOST_RATES = 2**22  # recorded at a time


def stays_settled(job: Job, tol: float) -> bool:
    """Whether the residual stays below `tol` until every drive that is under way has arrived."""
    recipe, now = job.setup.recipe, float(job.clock["time"])
    if not job.net.tally[ACTIVE].any():  # It stopped by itself, which it does only then.
        return True
    probe = job.copy(recording=False)
    with suppress(FloatingPointError):
        probe.coast(now + recipe.memory + 2 * recipe.sweep_time, tol)
    return bool(probe.clock["unsettled_at"] <= now)


def job_periods(job: Job, wanted: Bools) -> Floats:
    """(trials,) seconds, or 0."""
    probe, recipe = job.copy(recording=False), job.setup.recipe
    length = search_length(int(job.clock["sweeps"]), recipe.slowness)
    with suppress(FloatingPointError):  # Rates that leave the range of floats are drifting.
        if (shaping := probe.shaping) is not None and job.setup.windows[job.window].noisy:
            # Noise would come back by chance. Without it, the copy first needs time to reach its cycle.
            probe.shaping = shaping._replace(noise=0 * shaping.noise, count_noise=0 * shaping.count_noise)
            if _comes_to_rest(probe, length):
                return np.zeros(len(wanted))
        before = probe.messages().copy()
        if not _comes_to_rest(probe, 2 if recipe.own_clock else 1):
            movers = _movers(probe, np.abs(probe.messages() - before))
            found = periods(np.empty(movers.shape), _onward(probe, movers, length), wanted)
            return np.where(probe.tallies()[:, ACTIVE] > 0, found, 0.0)
    return np.zeros(len(wanted))


def _comes_to_rest(probe: Job, sweeps: int) -> bool:
    probe.coast(float(probe.clock["time"]) + sweeps * probe.setup.recipe.sweep_time, _AT_REST)
    return not probe.net.tally[ACTIVE].any()


def _movers(probe: Job, moved: Floats) -> Ints:
    """(trials, watched): the messages that have moved most. A trial's own alone decide its status, in any batch."""
    by_edge = per_segment(np.add, moved, probe.setup.wiring.edge_offsets)
    count = min(_WATCHED, by_edge.shape[1])
    return np.sort(np.argpartition(-by_edge, count - 1, axis=1)[:, :count])


def _onward(probe: Job, movers: Ints, length: int) -> Iterator[tuple[float, Floats]]:
    """Ever longer stretches (trials, sweeps, watched), in which a fixed mixture of its units stands for a message."""
    edges, columns = np.unique(movers, return_inverse=True)
    sizes, every = probe.setup.wiring.edge_sizes[edges], probe.setup.recipe.sweep_time
    mixture, offsets = np.cos(2.4 * ranges(0 * sizes, sizes)), offsets_of(sizes)
    seen, most = 0, max(1, _MOST_RATES // (len(mixture) * probe.numbers.most_trials))
    while seen < length and probe.net.tally[ACTIVE].any():
        count = min(max(FIRST_LOOK, seen), most, length - seen)
        rates = probe.watch(edges, count, _AT_REST)
        seen += rates.shape[1]
        yield (
            seen * every,
            np.take_along_axis(
                per_segment(np.add, rates * mixture, offsets), columns.reshape(len(movers), 1, -1), axis=2
            ),
        )
