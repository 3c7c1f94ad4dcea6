"""Models of spiking neurons, and the code by which a pool's rate stands for a probability."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cortexbp._util import checks, memory
from cortexbp._util.arrays import Floats
from cortexbp.engines.spiking.brian import TARGETS
from cortexbp.errors import CortexBPError
from cortexbp.run.experiment import Experiment
from cortexbp.run.recording import PEAK_RATE

if TYPE_CHECKING:
    from cortexbp.engines.spiking.run import SpikingRun

# Interneurons act with a lag, so a population's total can overshoot. Its rates then saturate at this many gains.
HEADROOM = 1.75


@dataclass(frozen=True, kw_only=True)
class Neurons(ABC):
    """Each unit is a pool whose mean rate, in Hz, is  baseline + gain * p^exponent.  Beliefs have exponent 1.

    pool          neurons for each unit
    baseline      Hz at probability 0
    gain          Hz added at probability 1
    exponent      of messages and cavities: the smaller it is, the smaller the probabilities that they resolve
    spread        the neurons of a pool fire at from 1 - spread to 1 + spread times its mean rate
    synapse       seconds: the time constant of the alpha-shaped synaptic trace, whose mean lag is twice this
    interneurons  whether an explicit inhibitory pool normalises each population
    readout       beliefs are decoded from the last so many seconds; by default, half the time since the last change
    dt            the time step, in seconds
    target        "numpy", "cython", or "auto", which compiles only for jobs that are long enough to repay it
    """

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

    @property
    def shortest_intervals(self) -> Floats:
        """(pool,): the seconds from each neuron's spike to the first step in which it can spike again."""
        return np.full(self.pool, self.dt)

    @property
    @abstractmethod
    def jitter(self) -> float:
        """About the standard deviation, in Hz, of the synaptic trace of a pool that codes a tiny probability."""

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

    def simulate(self, experiment: Experiment) -> "SpikingRun":
        """What `cb.simulate` calls."""
        from cortexbp.engines.spiking.driver import run_spikes

        return run_spikes(experiment)


@dataclass(frozen=True, kw_only=True)
class LIF(Neurons):
    """Leaky integrate-and-fire neurons. The fields of `Neurons`, and:

    membrane    the membrane time constant, in seconds
    refractory  seconds. A neuron that fires at s times its pool's mean rate has both times divided by s
    potentials  names or patterns of the populations whose membrane potentials are recorded
    probes      how many neurons of each of their pools
    """

    pool: int = 50
    baseline: float = 30.0
    exponent: float = 0.08
    spread: float = 0.5
    membrane: float = 0.02
    refractory: float = 0.002
    potentials: str | tuple[str, ...] = ()
    probes: int = 1

    def _check(self) -> None:
        checks.number("membrane", self.membrane, least=self.dt)
        checks.number("refractory", self.refractory, least=0)
        # Any slower, and the drive is so close to the threshold that its fluctuations decide the rate.
        checks.number("with this membrane, baseline", self.baseline, least=0.1 / self.membrane)
        checks.number("probes", checks.whole_number("probes", self.probes, least=1), most=self.pool)
        names = self.potentials if isinstance(self.potentials, list | tuple) else [self.potentials]
        if not all(isinstance(name, str | int) for name in names):
            raise CortexBPError(f"potentials must be names of populations, not {self.potentials!r}")
        object.__setattr__(self, "potentials", tuple(map(str, names)))

    @property
    def shortest_intervals(self) -> Floats:
        return np.asarray((np.ceil(self.refractory / self.scales / self.dt - 1e-6) + 1) * self.dt)

    @property
    def jitter(self) -> float:
        return 0.12 / (self.synapse * math.sqrt(self.pool))


@dataclass(frozen=True, kw_only=True)
class PoissonNeurons(Neurons):
    """Neurons that fire as inhomogeneous Poisson processes. See `Neurons` for the fields."""

    pool: int = 400
    baseline: float = 0.0
    exponent: float = 0.5
    spread: float = 0.0

    @property
    def jitter(self) -> float:
        spike = 1 / (4 * self.synapse * self.pool)
        return math.sqrt(spike * (self.baseline + spike))
