"""Schedules: when each message is updated. These are plain options; `plans` turns them into kernel state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cortexbp._util import checks
from cortexbp._util.options import Options
from cortexbp.circuit.selection import Selection
from cortexbp.errors import CortexBPError

ByPopulation = float | Mapping[Any, float]  # One value, or {selection: value}; later entries override earlier.
DEFAULT_TAU = 0.01
DEFAULT_RATE = 100.0


@dataclass(frozen=True)
class Schedule(Options):
    """The base of all schedules."""


def _check_by_population(name: str, values: ByPopulation) -> None:
    for value in values.values() if isinstance(values, Mapping) else [values]:
        checks.number(name, value, least=1e-7, most=1e7)


@dataclass(frozen=True)
class _Stepped(Schedule):
    """`sweep_time` gives each sweep a length in seconds, so that protocols and durations apply."""

    sweep_time: float = field(default=0.01, kw_only=True, repr=False)

    def _check(self) -> None:
        checks.number("sweep_time", self.sweep_time, least=1e-8, most=1e7)
        checks.number("damping", getattr(self, "damping", 0), least=0, below=1)


@dataclass(frozen=True)
class Sync(_Stepped):
    """Every message at once, from the last sweep's rates. `damping` is the share of the old value kept."""

    damping: float = 0.0


@dataclass(frozen=True)
class TwoPass(_Stepped):
    """One message at a time: inward to a root, then outward. One sweep is exact on a tree."""

    damping: float = 0.0


@dataclass(frozen=True)
class RandomOrder(_Stepped):
    """One message at a time, each once a sweep, in a fresh random order."""

    damping: float = 0.0


@dataclass(frozen=True)
class Residual(_Stepped):
    """The message that would change most goes next."""

    damping: float = 0.0


@dataclass(frozen=True)
class Order(_Stepped):
    """The messages named, one at a time and in that order: over and over, or once if `repeat` is false."""

    messages: Selection
    damping: float = 0.0
    repeat: bool = True
    _listed = ("messages",)

    def _check(self) -> None:
        super()._check()
        if self.messages in (None, "", [], ()):
            raise CortexBPError("an Order needs at least one message")


@dataclass(frozen=True)
class Inward(_Stepped):
    """One pass toward `target` alone. On a tree its belief is then exact, and the others are unsettled."""

    target: str | int


@dataclass(frozen=True)
class DoubleLoop(_Stepped):
    """A fast loop under a slowly adapting one, which descends the Bethe free energy to a fixed point of BP.

    The slow loop steps once the fast one's change has fallen to `settled` times its first, or after `inner` sweeps.
    """

    inner: int = 20
    settled: float = 0.3

    def _check(self) -> None:
        super()._check()
        checks.number("inner", checks.whole_number("inner", self.inner, least=1), most=1e12)
        checks.number("settled", self.settled, least=0, most=1)


@dataclass(frozen=True)
class Poisson(Schedule):
    """Each message population fires on its own Poisson clock, at `rate` Hz, with no global step."""

    rate: ByPopulation = DEFAULT_RATE
    damping: float = 0.0

    def _check(self) -> None:
        _check_by_population("rate", self.rate)
        checks.number("damping", self.damping, least=0, below=1)


@dataclass(frozen=True)
class Continuous(Schedule):
    """Leaky message units, tau dr/dt = -r + input, in seconds. `dt` defaults to a tenth of the shortest tau."""

    tau: ByPopulation = DEFAULT_TAU
    dt: float | None = None

    def _check(self) -> None:
        _check_by_population("tau", self.tau)
        if self.dt is not None:
            checks.number("dt", self.dt, least=1e-8, most=1e7)


BY_NAME: dict[str, type[Schedule]] = {
    "two-pass": TwoPass,
    "sync": Sync,
    "random": RandomOrder,
    "poisson": Poisson,
    "residual": Residual,
    "continuous": Continuous,
    "double-loop": DoubleLoop,
}
