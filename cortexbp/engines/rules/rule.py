"""The base class of update rules."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cortexbp._util import checks
from cortexbp._util.arrays import Floats
from cortexbp.engines.rules.engine import RuleEngine
from cortexbp.engines.rules.network import RuleNetwork
from cortexbp.run.experiment import Dynamics, Experiment
from cortexbp.run.support import Support

State = dict[str, Floats]

_FEATURES = frozenset({"max_sweeps", "tol", "code", "initial", "weights", "gain", "stimulation", "noise", "delay"})
_FEATURES |= {"holding", "freezing", "holding and adding"}
_REASONS = {
    "clusters": "it runs on the plain circuit, so use cb.wire(model) without clusters or a budget",
    "messages": 'a rule has no messages to record; record beliefs, or "all" of its state',
    "sends": "a rule has no messages or sends to record",
    "echo": "a rule leaves no message out, so it has none to let back in",
    "silence": 'its beliefs must sum to 1; use a "flat" or "frozen" lesion',
}


@dataclass(frozen=True, kw_only=True)
class Rule(Dynamics):
    """An update rule in place of belief propagation. Subclass this, write `step`, and pass it as `rule=`.

    A rule's state is a dict of arrays of rates, each with a first axis of trials. "belief" is (trials, units),
    with each variable's states side by side, and is normalised for you. Any other arrays are the rule's own.
    `damping` is the share of the old state kept in each sweep, and `sweep_time` a sweep's length in seconds.

    >>> import cortexbp as cb
    >>> class Accumulate(cb.Rule):
    ...     def step(self, net, state, evidence):
    ...         return {"belief": state["belief"] * evidence}
    >>> circuit = cb.wire(cb.FactorGraph({"side": 2}))
    >>> run = cb.simulate(circuit, {"side": [1, 2]}, rule=Accumulate(), duration=0.02)
    >>> round(run.beliefs["side"][1], 3)
    0.8
    """

    damping: float = 0.0
    sweep_time: float = field(default=0.01, repr=False)
    modes: ClassVar[tuple[str, ...]] = ("sum",)
    starts_from_evidence: ClassVar[bool] = False  # whether the first beliefs are the likelihoods, in place of flat

    def __post_init__(self) -> None:
        checks.number("damping", self.damping, least=0, below=1)
        checks.number("sweep_time", self.sweep_time, least=1e-8)

    def prepare(self, net: RuleNetwork) -> Any:
        """Called once for each set of weights, to refuse a model or to derive weights of its own.

        The other methods get the result as `net`.
        """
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

    @property
    def is_deterministic(self) -> bool:
        """Whether `step` is known to draw no random numbers. Other rules are tested for that before they converge."""
        return type(self).__module__.startswith("cortexbp.")

    @property
    def supports(self) -> Support:
        name, modes = type(self).__name__, f"it runs in {' and '.join(self.modes)} mode"
        reasons = _REASONS | {mode: f"it has no {mode} mode; {modes}" for mode in ("sum", "max")}
        approximate = f"the rule {name} is not belief propagation"
        return Support(name, _FEATURES | set(self.modes), reasons, approximate, extras=("state", "history"))

    def engine(self, experiment: Experiment) -> RuleEngine:
        return RuleEngine(experiment)
