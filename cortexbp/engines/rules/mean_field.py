"""Mean field, or variational message passing."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Floats, log
from cortexbp.engines.rules.network import RuleNetwork
from cortexbp.engines.rules.rule import Rule, State


@dataclass(frozen=True, kw_only=True)
class MeanField(Rule):
    """ln q_i(x) = ln e_i(x) + the sum over i's factors of E[ln f | x], with the others drawn from their beliefs.

    Variables take turns, so an undamped sweep never lowers the bound that `run.log_evidence` reports.
    A zero in a table over several variables counts as `floor` times that table's least positive entry.
    `damping` and `sweep_time` are as for any `Rule`.

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.sprinkler()), {"W": "yes"}, rule=cb.MeanField())
    >>> run.status, run.log_evidence < cb.exact(run.model, run.evidence).log_evidence
    ('converged', True)
    """

    floor: float = math.exp(-16)
    starts_from_evidence = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("floor", self.floor, above=0, below=1)

    def prepare(self, net: RuleNetwork) -> RuleNetwork:
        """The same network with the logarithms of its tables."""
        return replace(net, links=tuple(replace(link, tables=self._logs(link.tables)) for link in net.links))

    def _logs(self, tables: Floats) -> Floats:
        logs = log(np.ascontiguousarray(tables))
        least = logs.min(axis=tuple(range(1, logs.ndim)), keepdims=True, where=tables > 0, initial=np.inf)
        return np.where(tables > 0, logs, least + math.log(self.floor))

    def step(self, net: RuleNetwork, state: State, evidence: Floats) -> State:
        beliefs = state["belief"]
        for stage in net.stages:
            expected = stage.total(link.weighted(beliefs) for link in stage.links)
            beliefs[:, stage.units] = stage.softmax(log(evidence[:, stage.units]) + stage.log_prior + expected)
        return {"belief": beliefs}

    def log_evidence(self, net: RuleNetwork, state: State, evidence: Floats) -> Floats:
        """E[ln of the factors and likelihoods] + the entropy of the beliefs."""
        beliefs = state["belief"]
        # Each factor reaches every variable of its scope, and must count once.
        joint = net.total(link.weighted(beliefs) / (1 + len(link.sources)) for link in net.links)
        gains = np.where(beliefs > 0, log(evidence) + net.log_prior + joint, 0) - log(np.where(beliefs > 0, beliefs, 1))
        return np.asarray((beliefs * gains).sum(axis=1) + net.log_constant)
