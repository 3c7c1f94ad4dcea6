"""A job's recording: buffers that the kernel fills, and that grow as it goes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import Floats, Ints, offsets_of
from cortexbp.engines.rate.kernels.state import SPAN, Frames
from cortexbp.engines.rate.layout import Layout
from cortexbp.engines.rate.numbers import TRIAL_LANES, Numbers
from cortexbp.errors import TooLarge
from cortexbp.run.recording import require_room

_FIRST_CAPACITY = 32


class Map(NamedTuple):
    """Where the recorded populations go in a frame, which has `lanes` stretches of `stride` floats."""

    spans: NDArray[np.void]
    places: Ints
    units: int
    stride: int
    lanes: int


def frame_map(layout: Layout, numbers: Numbers, populations: Ints) -> Map:
    wiring = layout.wiring
    sizes = wiring.node_sizes[wiring.population_node[populations]] if len(populations) else populations
    starts, (rows, lanes) = offsets_of(sizes), np.divmod(layout.first_addresses(populations), layout.width)
    distinct, first, span_of = np.unique(rows, return_index=True, return_inverse=True)
    spans = np.zeros(len(distinct), SPAN)
    spans["row"], spans["size"] = distinct, sizes[first]
    # Lanes of a pack that are not recorded write past the recorded units.
    units = int(starts[-1])
    stride = units + (int(sizes.max(initial=0)) if layout.width > 1 else 0)
    places = np.full((len(spans), layout.width), units)
    places[span_of, lanes] = starts[:-1]
    if numbers is TRIAL_LANES:
        places = places + stride * np.arange(numbers.most_trials)
    if stride * numbers.most_trials >= 2**31:
        raise TooLarge(f"a frame of {units:,} units is too wide to record; choose fewer populations")
    return Map(spans, places.astype(np.int32).reshape(-1, *numbers.lanes), units, stride, numbers.most_trials)


class Tape:
    def __init__(self, places: Map, numbers: Numbers, every: float, all_trials: int) -> None:
        self._map, self._numbers, self._every, self._all_trials = places, numbers, every, all_trials
        self._full: tuple[Frames, ...] = ()
        self.frames = self._blank(0)

    def _blank(self, capacity: int) -> Frames:
        spans, places, _, stride, lanes = self._map
        return Frames(
            spans=spans,
            places=places,
            values=np.empty(capacity * lanes * stride),
            change=self._numbers.reals(capacity),
            updates=np.empty(capacity, dtype=np.int64),
            populations=len(spans),
            width=lanes * stride,
            capacity=capacity,
            every=self._every,
        )

    def turn(self, filled: int, expected: int) -> None:
        """Put aside the `filled` frames in use, which a copy of this tape may share, and start a new buffer.

        There will be `expected` frames in all, if the run's length is known.
        """
        taken = filled + sum(part.capacity for part in self._full)
        capacity = expected - taken if expected > taken else max(_FIRST_CAPACITY, taken // 2)
        require_room(self._all_trials, taken + capacity, self._map.units)
        self._full += (self.frames._replace(capacity=filled),) if filled else ()
        self.frames = self._blank(capacity)

    def read(self, filled: int, trials: int) -> tuple[list[Floats], Floats, Ints]:
        """Stretches of rates (trials, frames, units); the last sweep's change (trials, frames); and the updates.

        The final rates come as one more frame.
        """
        _, _, units, stride, lanes = self._map
        parts = (*self._full, self.frames._replace(capacity=filled + 1))
        rates = [
            part.values[: part.capacity * part.width].reshape(part.capacity, lanes, stride)[:, :trials, :units]
            for part in parts
        ]
        change = np.concatenate([part.change[: part.capacity] for part in parts])
        updates = np.concatenate([part.updates[: part.capacity] for part in parts])
        return [part.swapaxes(0, 1) for part in rates], self._numbers.per_trial(change, trials), updates
