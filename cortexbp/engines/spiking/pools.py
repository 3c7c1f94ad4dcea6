"""The code by which a pool's rate stands for a probability, and what a model of its neurons must provide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cortexbp._util import checks, memory
from cortexbp._util.arrays import Floats
from cortexbp.engines.spiking.brian import TARGETS
from cortexbp.errors import CortexBPError
from cortexbp.run.recording import PEAK_RATE

# Interneurons act with a lag, so a population's total can overshoot. Its rates then saturate at this many gains.
HEADROOM = 1.75


@dataclass(frozen=True, kw_only=True)
class Pools(ABC):
    """Each unit is a pool whose mean rate, in Hz, is  baseline + gain * p^exponent.  `LIF` describes the fields."""

    pool: int
    baseline: float
    gain: float = PEAK_RATE
    exponent: float
    spread: float
    synapse: float = 0.01
    interneurons: bool = False
    readout: float | None = None
    dt: float = 0.001
    target: str = "auto"

    fires_regularly: ClassVar[bool]  # If so, intervals between spikes measure a rate far better than counts do.
    drive_unit: ClassVar[str]  # Brian2's unit for the input that a pool's neurons share,
    drive_code: ClassVar[str]  # and the statement that sets that `pool_drive` from the pool's `rate`

    def __post_init__(self) -> None:
        checks.whole_number("pool", self.pool, least=1)
        checks.number("baseline", self.baseline, least=0)
        checks.number("gain", self.gain, above=0)
        checks.number("exponent", self.exponent, least=0.01, most=1)
        checks.number("spread", self.spread, least=0, below=1)
        checks.number("dt", self.dt, least=1e-6)
        checks.number("synapse", self.synapse, least=self.dt)
        checks.one_of("target", self.target, TARGETS)
        if not isinstance(self.interneurons, bool):
            raise CortexBPError(f"interneurons must be True or False, not {self.interneurons!r}")
        if self.readout is not None:
            checks.number("readout", self.readout, least=self.dt)
        self._check()
        memory.require(32.0 * self.pool, f"a pool of {self.pool:,} neurons", "Use smaller pools")
        rates = self.scales * (self.baseline + self.gain * self.ceiling)
        if (loads := rates * self.shortest_intervals).max() >= 1:
            raise CortexBPError(
                f"some neurons would fire at {rates[loads.argmax()]:.0f} Hz, but their spikes are at least "
                f"{self.shortest_intervals[loads.argmax()]:g} s apart; lower the gain, or shorten dt or refractory"
            )

    def _check(self) -> None:  # noqa: B027
        """Refuse wrong values of a model's own fields."""

    @abstractmethod
    def group(self, brian: Any, rates: Floats, uniform: Floats, **options: Any) -> Any:
        """The `brian2.NeuronGroup` of some pools, one after another, with a variable `drive`.

        `rates` (neurons,) is each pool's first rate in Hz, and `uniform` (2, neurons) are random numbers from 0 to 1.
        """

    def constants(self, brian: Any) -> dict[str, Any]:
        """Those that the model's code names."""
        return {}

    @property
    def shortest_intervals(self) -> Floats:
        """(pool,): the seconds from each neuron's spike to the first step in which it can spike again."""
        return np.full(self.pool, self.dt)

    @property
    def probed_names(self) -> tuple[str, ...]:
        """The populations whose membrane potentials are recorded."""
        return ()

    @property
    def probed_cells(self) -> Sequence[int]:
        """The neurons of each of their pools."""
        return []

    @property
    def ceiling(self) -> float:
        """The largest value of p^exponent that a pool can code."""
        return HEADROOM if self.interneurons else 1.0

    @property
    def scales(self) -> Floats:
        """(pool,): each neuron's rate over its pool's. Unequal rates keep a pool from locking in step."""
        return np.asarray(1 + self.spread * (2 * np.arange(self.pool) + 1 - self.pool) / self.pool)

    def steps(self, seconds: float) -> int:
        """The time steps that cover so many seconds."""
        return math.ceil(seconds / self.dt - 1e-6)

    def count(self, units: int, populations: int) -> int:
        """The neurons in a circuit of so many units and populations."""
        return self.pool * (units + self.interneurons * populations)
