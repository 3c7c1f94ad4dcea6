"""A block's recording: buffers that the kernel fills, and more of them as it goes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cortexbp._util.arrays import AppendOnly, Floats, Ints, offsets_of
from cortexbp.engines.rate.kernels.state import SPAN, FrameArrays
from cortexbp.engines.rate.layout import Layout
from cortexbp.engines.rate.number_types import TRIAL_LANES, NumberType
from cortexbp.errors import TooLarge
from cortexbp.run.recording import require_room

_FIRST_CAPACITY = 32


class FrameMap(NamedTuple):
    """Where the recorded populations go in a frame, which has `lanes` stretches of `stride` floats."""

    spans: NDArray[np.void]
    places: Ints
    units: int
    stride: int
    lanes: int


def frame_map(layout: Layout, numbers: NumberType, populations: Ints) -> FrameMap:
    wiring = layout.wiring
    sizes = wiring.sizes_of(populations)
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
    return FrameMap(spans, places.astype(np.int32).reshape(-1, *numbers.lanes), units, stride, numbers.most_trials)


class FrameBuffer:
    """`frames` is the part that the kernel writes into now."""

    def __init__(self, places: FrameMap, numbers: NumberType, every: float, all_trials: int) -> None:
        self._map, self._numbers, self._every, self._all_trials = places, numbers, every, all_trials
        self._full: AppendOnly[FrameArrays] = AppendOnly()
        self._frames_full, self.frames = 0, self._blank(0)

    def _blank(self, capacity: int) -> FrameArrays:
        spans, places, _, stride, lanes = self._map
        return FrameArrays(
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

    def grow(self, filled: int, room: int | None) -> None:
        """Put aside the `filled` frames in use, which a copy of this buffer may share, and make `room` for more.

        With no room given, each new buffer is half as large again as the last.
        """
        taken = self._frames_full + filled
        capacity = max(_FIRST_CAPACITY, filled + filled // 2) if room is None else room
        require_room(self._all_trials, taken + capacity, self._map.units)
        full = self._full.plus(self.frames._replace(capacity=filled)) if filled else self._full
        self._full, self._frames_full, self.frames = full, taken, self._blank(capacity)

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
