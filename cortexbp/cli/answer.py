"""What `run` and `exact` found, trial by trial, as plain values. The JSON and the tables are both made from this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cortexbp._util.arrays import Floats, log
from cortexbp.analysis import Comparison, compare
from cortexbp.cli.tables import finite
from cortexbp.engines.rate import Poisson, RandomOrder
from cortexbp.exact import Posterior
from cortexbp.model import Beliefs
from cortexbp.results import Run
from cortexbp.run.status import IMPOSSIBLE


@dataclass(frozen=True, eq=False)
class Answer:
    result: Run | Posterior
    marginal: Run | Posterior | None = None  # the same in sum mode, which gives max mode its MPM
    truth: "Answer | None" = None
    too_costly: bool = False  # why there is no truth, if there is none

    @cached_property
    def comparison(self) -> Comparison | None:
        if self.truth is None or not isinstance(self.result, Run):
            return None
        return compare(self.result, self.truth.result)

    @property
    def seed(self) -> int | None:
        """The run's seed, if it decided anything."""
        run = self.result
        if isinstance(run, Run) and isinstance(run.experiment.schedule, RandomOrder | Poisson | None):
            return run.seed
        return None

    def _listed(self, values: Any) -> list[Any]:
        return list(values) if self.result.evidence.batch else [values]

    @cached_property
    def figures(self) -> dict[str, list[Any]]:
        """Each number or word that applies, with one entry for each trial."""
        result, found = self.result, dict[str, Any]()
        if isinstance(result, Run):
            found["status"] = result.statuses
            for name in ("sweeps", "updates", "time", "residual", "period", "log_evidence"):
                found[name] = result.per_trial(name)
        else:
            found["log_evidence"] = self._listed((self.marginal or result).log_evidence)
        if self.comparison is not None:
            found["max_error"] = self.comparison.errors.max(axis=1)
        if result.mode == "max":
            found["log_score"] = self._scores()
        if isinstance(self.marginal, Run):
            found["mpm_status"] = self.marginal.statuses
        return {name: np.asarray(values).tolist() for name, values in found.items() if values is not None}

    @cached_property
    def assignments(self) -> dict[str, list[Any]]:
        """In max mode, each trial's MAP (`assignment`) and `mpm`, as {variable: state}."""
        found = {"assignment": self.result.assignment, "mpm": self.marginal and self.marginal.modes}
        return {name: self._listed(values) for name, values in found.items() if values is not None}

    def _scores(self) -> Floats:
        """(trials,) ln of each assignment's weight, likelihoods included."""
        result, variables = self.result, self.result.model.variables
        states = variables.positions(self.assignments["assignment"])
        seen = np.take_along_axis(result.evidence.likelihoods, variables.offsets[:-1] + states, axis=1)
        return np.where(result.impossible, -np.inf, result.model.log_scores(states) + log(seen).sum(axis=1))

    def records(self) -> Iterator[dict[str, Any]]:
        """One JSON object for each trial, made on demand."""
        result, ids = self.result, self.result.evidence.ids
        columns: dict[str, Iterable[Any]] = {"beliefs": _nested(result.beliefs), **self.figures, **self.assignments}
        if (uncertainty := getattr(result, "uncertainty", None)) is not None:
            columns["standard_errors"] = _nested(uncertainty)
        if self.truth is not None:
            columns["exact"] = self.truth.records()
        common: dict[str, Any] = {"interrupted": result.interrupted} if isinstance(result, Run) else {}
        common |= {} if self.seed is None else {"seed": self.seed}
        for trial, values in enumerate(zip(*columns.values(), strict=True)):
            label = {} if ids is None else {"id": ids[trial]}
            if result.impossible[trial]:
                yield label | {"beliefs": None, "status": IMPOSSIBLE}
            else:
                yield label | dict(zip(columns, map(finite, values), strict=True)) | common


def _nested(beliefs: Beliefs) -> Iterator[dict[str, dict[str, float]]]:
    variables = list(beliefs.variables.items())
    rows = (iter(row.tolist()) for row in beliefs.flat)
    return ({name: dict(zip(states, row, strict=False)) for name, states in variables} for row in rows)
