"""One sweep of a rule over a batch: checked, damped and measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from cortexbp._util import memory
from cortexbp._util.arrays import Bools, Floats, Ints, normalised, per_segment
from cortexbp.engines.rules.network import RuleNetwork
from cortexbp.engines.rules.rule import Rule, State
from cortexbp.errors import CortexBPError
from cortexbp.exact.plan import Factors
from cortexbp.model import Evidence
from cortexbp.run.experiment import Experiment

_ENTRIES_AT_ONCE = 2**21  # Trials go through a rule in groups, so that its temporaries stay about this small.
_NEGLIGIBLE = 1e-290  # Below this, floats lose the digits that a relative change needs.


@dataclass(frozen=True, eq=False)
class Moment:
    """A batch between two sweeps. Its arrays are never changed in place."""

    state: State
    evidence: Evidence
    impossible: Bools  # (trials,)
    sweeps: Ints  # (trials,)
    residual: Floats  # (trials,)


class Sweeper:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, circuit = experiment, experiment.circuit
        self.rule: Rule = experiment.rule
        self.variables = circuit.model.variables
        self._net = RuleNetwork.of(circuit.model, experiment.mode)
        entries = self.variables.units + sum(len(link.target) * link.tables[0].size for link in self._net.links)
        self._group = max(1, _ENTRIES_AT_ONCE // entries)
        trials = len(experiment.timeline.first)
        need = 24.0 * (entries + trials * circuit.wiring.units)
        memory.require(need, f"a run of {trials:,} trials", "Run fewer trials at a time, or a smaller model")
        self.prepared = self.rule.prepare(self._net)

    def groups(self, trials: Ints) -> Iterator[Ints]:
        return (trials[start : start + self._group] for start in range(0, len(trials), self._group))

    def impossible(self, evidence: Floats) -> Bools:
        """(trials,): where zeros leave some variable no state. An approximate rule's own rates cannot show this."""
        circuit = self.experiment.circuit
        allowed = np.tile(np.isfinite(circuit.wiring.log_bias), (len(evidence), 1))
        allowed[:, : self.variables.units] &= evidence > 0
        if not all(link.tables.all() for link in self._net.links):
            factors = Factors(circuit.naming.model)
            for states in allowed:
                while not np.array_equal(states, left := factors.consistent(states)):
                    states[:] = left
        return np.asarray(~per_segment(np.logical_or, allowed, circuit.wiring.node_offsets).all(axis=1))

    def start(self, evidence: Floats, impossible: Bools) -> State:
        drive = np.where(impossible[:, None] | np.isneginf(self._net.log_prior), 0, evidence)
        drive[impossible] = 1  # These trials are never stepped, but their rows must be valid.
        if self.experiment.initial is not None:
            drive *= 1 - np.random.default_rng(self.experiment.seed).random(self.variables.units)
        beliefs = normalised(drive, self.variables.offsets)
        parts = [
            self._checked("start", self.rule.start(self.prepared, beliefs[rows]), {"belief": beliefs[rows]})
            for rows in self.groups(np.arange(len(beliefs)))
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def sweep(self, state: State, evidence: Floats, trials: Ints) -> tuple[State, Floats]:
        """A new state in which `trials` have moved on, and their largest undamped relative changes."""
        after, changes = {name: values.copy() for name, values in state.items()}, [np.empty(0)]
        for rows in self.groups(trials):
            old = {name: values[rows] for name, values in state.items()}
            given = {name: values.copy() for name, values in old.items()}
            new = self._checked("step", self.rule.step(self.prepared, given, evidence[rows]), old)
            changes.append(np.max([_relative_change(old[name], new[name]) for name in old], axis=0))
            if self.rule.damping:
                new = {name: self._damped(old[name], new[name]) for name in old}
                new["belief"] = normalised(new["belief"], self.variables.offsets)
            for name in old:
                after[name][rows] = new[name]
        return after, np.concatenate(changes)

    def _damped(self, old: Floats, new: Floats) -> Floats:
        """A rate that should be zero is so at once. In logs, so is a zero left behind, which no leak could do."""
        keep = self.rule.damping
        if self.experiment.code == "log":
            return np.where((old > 0) & (new > 0), np.abs(old) ** keep * np.abs(new) ** (1 - keep), new)
        return np.where(new == 0, 0, keep * old + (1 - keep) * new)

    def _checked(self, method: str, state: object, like: State) -> State:
        """What a rule returned, which must have the arrays of `like` in their shapes, with its beliefs normalised."""
        source = f"{type(self.rule).__name__}.{method}"
        if not isinstance(state, Mapping) or not like.keys() <= state.keys():
            raise CortexBPError(f"{source} must return a dict with the arrays {list(like)}, not {state!r:.80}")
        if method == "step" and (extra := state.keys() - like.keys()):
            raise CortexBPError(f"{source} returned {extra.pop()!r}, which start did not; give it a first value there")
        arrays = {name: np.asarray(values, dtype=float) for name, values in state.items()}
        for name, values in arrays.items():
            shape = like[name].shape if name in like else (len(like["belief"]), *values.shape[1:])
            if values.shape != shape:
                raise CortexBPError(f"{source} returned {name!r} with shape {values.shape}, but it needs {shape}")
            if name != "belief" and not np.isfinite(values).all():
                raise CortexBPError(f"{source} returned {name!r} with entries that are not finite")
        beliefs, offsets = arrays["belief"], self.variables.offsets
        totals = per_segment(np.add, np.where(beliefs >= 0, beliefs, np.nan), offsets)
        if not (valid := (totals > 0) & (totals < np.inf)).all():
            trial, variable = np.argwhere(~valid)[0]
            raise CortexBPError(
                f"{source} gave {self.variables.names[variable]!r} the belief "
                f"{beliefs[trial, self.variables.span(variable)]}; rates must be finite, not negative and not all zero"
            )
        return arrays | {"belief": normalised(beliefs, offsets)}


def _relative_change(old: Floats, new: Floats) -> Floats:
    change = np.abs(new - old) / np.maximum(np.maximum(np.abs(old), np.abs(new)), _NEGLIGIBLE)
    return np.asarray(change.reshape(len(old), -1).max(axis=1, initial=0))
