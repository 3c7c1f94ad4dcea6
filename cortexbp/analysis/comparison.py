"""A run's beliefs against the truth, and their error split by cause."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Bools, Floats, Ints, log, normalised, offsets_of, per_segment
from cortexbp._util.lazy import pd, xr
from cortexbp.analysis.common import (
    distinct_rows,
    frame_coordinates,
    marked,
    recorded_beliefs,
    require_run,
    trial_table,
)
from cortexbp.analysis.exact_reference import Reference, broadcast_truth, is_answer_to
from cortexbp.analysis.fixed_point_search import APART, search, search_from
from cortexbp.errors import CortexBPError, ImpossibleEvidence
from cortexbp.exact import Posterior
from cortexbp.model import Beliefs
from cortexbp.results.run import Run, finished
from cortexbp.run import driver
from cortexbp.run.outcome import Simulated

Truth = Posterior | Reference | Run | Beliefs | None


def largest_differences(one: Floats, other: Floats, offsets: Ints) -> Floats:
    """(..., units) to (..., variables)."""
    return per_segment(np.maximum, np.abs(one - other), offsets)


def divergences(truth: Floats, beliefs: Floats, offsets: Ints, floor: float) -> Floats:
    """KL(truth || belief) in nats, (..., units) to (..., variables). Infinite where a possible state has belief 0."""
    beliefs = normalised(np.maximum(beliefs, floor), offsets) if floor else beliefs
    ratios = log(np.where(truth > 0, truth, 1)) - log(np.where(truth > 0, beliefs, 1))
    return np.asarray(np.maximum(per_segment(np.add, truth * ratios, offsets), 0))


class Comparison:
    """What `compare` returns: errors in probability, and KL(truth || belief) in nats.

    `run` and `truth` are what was compared. Trials that either marks as `impossible` (trials,) count in no figure.

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.asia()), {"dysp": "yes"})
    >>> error = cb.compare(run)
    >>> error.worst, error.per_variable.shape
    ('lung', (8, 2))
    """

    def __init__(self, run: Run, truth: Reference | Beliefs, floor: float) -> None:
        self.run, self.floor, self._truth = run, floor, truth
        self.truth: Beliefs = truth.beliefs if isinstance(truth, Reference) else truth
        self.impossible: Bools = self.truth.impossible | run.impossible
        self._offsets = run.model.variables.offsets

    @cached_property
    def errors(self) -> Floats:
        """(trials, variables): the largest absolute difference over each variable's states; 0 if impossible."""
        return largest_differences(self.run.beliefs.flat, self.truth.flat, self._offsets) * ~self.impossible[:, None]

    @cached_property
    def divergences(self) -> Floats:
        """(trials, variables): KL(truth || belief) in nats; 0 if impossible."""
        values = divergences(self.truth.flat, self.run.beliefs.flat, self._offsets, self.floor)
        return np.where(self.impossible[:, None], 0, values)

    @property
    def possible(self) -> Bools:
        """(trials,). Raises if there is none, since no error can then be stated."""
        if self.impossible.all():
            evidence = (self.truth if self.truth.impossible[0] else self.run).evidence
            raise ImpossibleEvidence(f"no trial is possible; in the first, {evidence.impossible()}")
        return ~self.impossible

    @property
    def max_error(self) -> float:
        """The largest absolute difference in any state, variable and trial."""
        return float(self.errors[self.possible].max())

    @property
    def mean_error(self) -> float:
        """Each variable's largest difference, averaged over variables and trials."""
        return float(self.errors[self.possible].mean())

    @property
    def kl(self) -> float:
        """KL(truth || belief) in nats, averaged over variables and trials."""
        return float(self.divergences[self.possible].mean())

    @property
    def worst(self) -> str:
        """The variable that has `max_error`."""
        return self.run.model.variables.names[int(self.errors[self.possible].max(axis=0).argmax())]

    @cached_property
    def per_variable(self) -> "pd.DataFrame":
        """A row for each variable: `max_error` over trials, and mean `kl`."""
        columns = {"max_error": self.errors[self.possible].max(0), "kl": self.divergences[self.possible].mean(0)}
        index = pd.Index(self.run.model.variables.names, name="variable")
        return marked(pd.DataFrame(columns, index), self.run.approximate)

    @cached_property
    def per_trial(self) -> "pd.DataFrame":
        """A row for each trial: `max_error`, `mean_error` and `kl`, which are pd.NA if it is `impossible`."""
        columns = {"max_error": self.errors.max(1), "mean_error": self.errors.mean(1), "kl": self.divergences.mean(1)}
        return trial_table(self.run, columns, self.impossible, impossible=self.impossible)

    @cached_property
    def truth_over_time(self) -> tuple[Floats, Bools]:
        """At the recording's times: the truth (trials, T, the model's units), and where either is impossible."""
        times, truth = self.run.recorded().times, self._truth
        found = truth.at(times) if isinstance(truth, Reference) else (truth.flat[:, None], truth.impossible[:, None])
        values, impossible = broadcast_truth(*found, len(self.impossible), len(times))
        return values, impossible | self.run.impossible[:, None]

    def _over_time(self) -> tuple[Floats, Floats, Ints]:
        """The truth and the beliefs of the recorded variables, and their offsets."""
        chosen, units, beliefs = recorded_beliefs(self.run)
        truth = self.truth_over_time[0]
        whole = np.array_equal(units, np.arange(truth.shape[-1]))
        return truth if whole else truth[..., units], beliefs, offsets_of(np.diff(self._offsets)[chosen])

    @cached_property
    def errors_over_time(self) -> Floats:
        """(trials, T, recorded variables); NaN where impossible."""
        return np.where(self.truth_over_time[1][..., None], np.nan, largest_differences(*self._over_time()))

    @cached_property
    def over_time(self) -> "xr.Dataset":
        """`max_error`, `mean_error`, `kl` ([trial,] time), and `variable_error`, `variable_kl` (..., variable).

        They cover the recorded variables. Where the coordinate `impossible` is true they are missing.
        """
        run, errors, kl = self.run, self.errors_over_time, divergences(*self._over_time(), self.floor)
        kl[self.truth_over_time[1]] = np.nan
        frames, names = ("trial", "time"), run.model.variables.names
        data = {
            "max_error": (frames, errors.max(-1)),
            "mean_error": (frames, errors.mean(-1)),
            "kl": (frames, kl.mean(-1), {"units": "nats"}),
            "variable_error": ((*frames, "variable"), errors),
            "variable_kl": ((*frames, "variable"), kl, {"units": "nats"}),
        }
        coords = frame_coordinates(run) | {
            "variable": [names[index] for index in recorded_beliefs(run)[0].tolist()],
            "impossible": (frames, np.array(self.truth_over_time[1])),
        }
        dataset = marked(xr.Dataset(data, coords), run.approximate)
        return dataset if run.evidence.batch else dataset.isel(trial=0, drop=True)

    def split(self, starts: int = 8) -> "ErrorSplit":
        """The error by cause: loops, unfinished settling, and what a perturbation, spikes or another rule add.

        It takes further runs, among them `starts` from random messages for each trial, to look for other fixed points.
        """
        run, truth, possible = self.run, self.truth.flat, self.possible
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
        beliefs, intact = (
            run.beliefs.flat,
            unperturbed.beliefs.flat if run.experiment.supports.is_exact_on_trees else fixed,
        )
        parts = {"total": beliefs - truth, "loop": fixed - truth, "settling": intact - fixed, "added": beliefs - intact}
        parts = {name: np.where(possible[:, None], part, np.nan) for name, part in parts.items()}
        return ErrorSplit(run, parts, possible, reached, several)

    def __repr__(self) -> str:
        if self.impossible.all():
            return "<Comparison: no trial is possible>"
        figures = f"max error {self.max_error:.3g} (at {self.worst}), mean {self.mean_error:.3g}, KL {self.kl:.3g}"
        left_out = f"; {self.impossible.sum():,} impossible, left out" * bool(self.impossible.any())
        return f"<Comparison: {figures}; {self.run.summary}{left_out}>"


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
        figures = {
            name: pd.arrays.FloatingArray(np.abs(part).max(axis=1), ~self._known(name))
            for name, part in self.parts.items()
        }
        return trial_table(self.run, {}, ~self.possible, **figures, reached=self.reached, several=self.several)

    def __repr__(self) -> str:
        values = {name: self._largest(name) for name in self.parts}
        text = ", ".join(f"{name} {'unknown' if value is None else f'{value:.3g}'}" for name, value in values.items())
        remarks = {"no fixed point reached": self.possible & ~self.reached, "several fixed points": self.several}
        for remark, trials in remarks.items():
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


def compare(run: Run, truth: Truth = None, *, floor: float = 0.0) -> Comparison:
    """How far a run's beliefs are from the truth.

    run    one trial or a batch
    truth  by default the exact posterior, which follows the run's protocol; or another run, or any beliefs,
           with one trial or as many as the run has
    floor  for KL alone, beliefs below this are raised to it, which keeps KL finite where a pool of neurons was silent

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.asia()), {"dysp": "yes"})
    >>> round(cb.compare(run).max_error, 3)
    0.013
    """
    require_run(run, "compare")
    floor = checks.number("floor", floor, least=0, below=1)
    if truth is None:
        return Comparison(run, Reference(run), floor)
    beliefs = truth if isinstance(truth, Beliefs) else getattr(truth, "beliefs", None)
    if not isinstance(beliefs, Beliefs):
        raise CortexBPError(f"the truth must be a result of cb.exact, cb.reference or cb.simulate, not {truth!r:.80}")
    if beliefs.variables != run.model.variables:
        raise CortexBPError("the truth is for a model with other variables or states than the run's")
    if len(beliefs.flat) not in (1, len(run.evidence)):
        raise CortexBPError(f"the truth has {len(beliefs.flat):,} trials, and the run {len(run.evidence):,}")
    if getattr(truth, "mode", run.mode) != run.mode:
        raise CortexBPError(f'the run is in {run.mode} mode and the truth is not; give both mode="{run.mode}"')
    if isinstance(truth, Posterior) and is_answer_to(truth, run):
        truth = Reference(run, truth)
    return Comparison(run, truth if isinstance(truth, Reference) else beliefs, floor)
