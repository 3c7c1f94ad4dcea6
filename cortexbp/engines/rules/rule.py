"""The protocol of an update rule."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cortexbp._util import checks
from cortexbp._util.arrays import Floats
from cortexbp.engines.rules.network import RuleNetwork

State = dict[str, Floats]


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """Subclass this, write `step`, and pass an instance to `simulate(..., rule=)`.

    A rule's state is a dict of arrays of rates, each with a first axis of trials. "belief" is (trials, units),
    with each variable's states side by side; the driver normalises it. Any other arrays are the rule's own.

    `damping` is the share of the old state kept in each sweep, and `sweep_time` a sweep's length in seconds.
    """

    damping: float = 0.0
    sweep_time: float = field(default=0.01, repr=False)
    modes: ClassVar[tuple[str, ...]] = ("sum",)

    def __post_init__(self) -> None:
        checks.number("damping", self.damping, least=0, below=1)
        checks.number("sweep_time", self.sweep_time, least=1e-8)

    def prepare(self, net: RuleNetwork) -> Any:
        """Called once a run, to refuse a model or to work out weights. The other methods get the result as `net`."""
        return net

    def start(self, net: Any, beliefs: Floats) -> State:
        """The first state, given the starting beliefs (trials, units)."""
        return {"belief": beliefs}

    @abstractmethod
    def step(self, net: Any, state: State, evidence: Floats) -> State:
        """The state after one undamped sweep, given the likelihoods (trials, units). The arguments are copies."""

    def log_evidence(self, net: Any, state: State, evidence: Floats) -> Floats | None:
        """The rule's estimate of ln P(evidence), (trials,), if it has one."""
        return None
