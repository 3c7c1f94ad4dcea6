"""A run's error, split by cause."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Bools, Floats
from cortexbp.analysis.common import distinct_rows, trial_table
from cortexbp.analysis.fixed_point_search import APART, search, search_from
from cortexbp.model import Beliefs
from cortexbp.results.run import Run, finished
from cortexbp.run import driver
from cortexbp.run.outcome import Simulated

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ErrorSplit:
    """belief - truth = (fixed point - truth) + (intact run - fixed point) + (belief - intact run).

    The three are `loop`, `settling` and `added`. Each figure is the largest absolute value of its part, so they can
    sum to more than `total`. A figure that needs a fixed point is None unless every possible trial has one.
    """

    run: Run
    parts: dict[str, Floats]  # total, loop, settling, added: signed, (trials, the model's units); NaN if impossible
    possible: Bools  # (trials,)
    reached: Bools  # (trials,): whether the intact circuit has a fixed point that could be found
    several: Bools  # (trials,): whether random starts found another, so that loop error depends on the start

    def _known(self, name: str) -> Bools:
        """(trials,): whether this part exists."""
        needs_no_fixed_point = name == "total" or (name == "added" and self.run.experiment.supports.is_exact_on_trees)
        return self.possible if needs_no_fixed_point else self.reached

    def _largest(self, name: str) -> float | None:
        known = self._known(name)[self.possible].all()
        return float(np.abs(self.parts[name][self.possible]).max()) if known else None

    @property
    def total(self) -> float | None:
        """The largest |belief - truth|."""
        return self._largest("total")

    @property
    def loop(self) -> float | None:
        """The largest |fixed point - truth|."""
        return self._largest("loop")

    @property
    def settling(self) -> float | None:
        """The largest |intact run - fixed point|."""
        return self._largest("settling")

    @property
    def added(self) -> float | None:
        """The largest |belief - intact run|."""
        return self._largest("added")

    @cached_property
    def per_trial(self) -> "pd.DataFrame":
        """The four figures, with pd.NA where one does not exist, and `reached` and `several`."""
        import pandas as pd

        tables = [
            trial_table(self.run, {name: np.abs(part).max(axis=1)}, ~self._known(name))
            for name, part in self.parts.items()
        ]
        return pd.concat(tables, axis=1).assign(reached=self.reached, several=self.several)

    def __repr__(self) -> str:
        values = {name: self._largest(name) for name in self.parts}
        text = ", ".join(f"{name} {'unknown' if value is None else f'{value:.3g}'}" for name, value in values.items())
        for remark, trials in (
            ("no fixed point reached", self.possible & ~self.reached),
            ("several fixed points", self.several),
        ):
            text += f"; {remark}{f' in {trials.sum():,} trials' * self.run.evidence.batch}" * bool(trials.any())
        return f"<ErrorSplit: {text}>"


def _intact_run(run: Run) -> Run:
    """The same experiment without its perturbations. A run of spikes or of another rule has none but itself."""
    if not run.experiment.supports.is_exact_on_trees or not run.circuit.perturbations:
        return run
    experiment = replace(run.experiment, circuit=run.circuit.intact, record=None)
    if run.interrupted:
        experiment = replace(experiment, duration=float(np.max(run.time)))
    return finished(Run(Simulated(driver.start(experiment))))


def split_error(run: Run, truth: Beliefs, possible: Bools, starts: int) -> ErrorSplit:
    """The work of `Comparison.split`."""
    starts, circuit, unperturbed = checks.whole_number("starts", starts), run.circuit.intact, _intact_run(run)
    found = search_from(unperturbed, circuit, np.arange(len(possible)))
    fixed, reached, several = found.beliefs(circuit), found.reached & possible, np.zeros_like(possible)
    if starts and reached.any() and circuit.has_loops:
        likelihoods = run.evidence.likelihoods[reached]
        first, which = distinct_rows(likelihoods)
        others = search(circuit, likelihoods[first].repeat(starts, axis=0), run.mode, "random", run.seed)
        ends = others.beliefs(circuit).reshape(len(first), starts, -1)[which]
        distances = np.abs(ends - fixed[reached, None]).max(axis=-1)
        several[reached] = (others.reached.reshape(-1, starts)[which] & (distances > APART)).any(axis=1)
    beliefs, intact = run.beliefs.flat, unperturbed.beliefs.flat if run.experiment.supports.is_exact_on_trees else fixed
    parts = {
        "total": beliefs - truth.flat,
        "loop": fixed - truth.flat,
        "settling": intact - fixed,
        "added": beliefs - intact,
    }
    parts = {name: np.where(possible[:, None], part, np.nan) for name, part in parts.items()}
    return ErrorSplit(run, parts, possible, reached, several)
