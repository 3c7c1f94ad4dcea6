"""Everything that decides a run, checked and with its defaults filled in."""

from dataclasses import dataclass
from typing import Any

from cortexbp.circuit import Circuit
from cortexbp.run.recording import Record
from cortexbp.run.timeline import Timeline

DEFAULT_TOL = 1e-11
_FIXED_LENGTH_TOL = 1e-6


@dataclass(frozen=True, eq=False)
class Experiment:
    """One of `schedule`, `neurons` and `rule` is set, and says which back end runs it. See `simulate`."""

    circuit: Circuit  # with its perturbations
    timeline: Timeline
    seed: int
    mode: str = "sum"
    code: str = "probability"
    schedule: Any = None
    neurons: Any = None
    rule: Any = None
    max_sweeps: int | None = None
    tol: float = DEFAULT_TOL
    duration: float | None = None
    record: Record | None = None
    initial: Any = None  # None for flat messages, "random", or rates of shape (trials or 1, message units)
    progress: bool | None = None
    protocol: Any = None  # what the timeline was sampled from, so that a resumed run can sample more

    @property
    def fixed_length_tol(self) -> float:
        """The residual below which a run that does not stop by itself has converged: `tol`, if one was chosen."""
        return _FIXED_LENGTH_TOL if self.tol in (0, DEFAULT_TOL) else self.tol
