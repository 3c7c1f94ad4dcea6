"""Learning from one start after another, until each converges."""

import secrets
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Floats, log, per_segment
from cortexbp._util.progress import Progress
from cortexbp.errors import CortexBPError, ImpossibleEvidence, listing
from cortexbp.learning import starts
from cortexbp.learning.counting import Counter, Step
from cortexbp.learning.data import MISSING, Data, DataLike
from cortexbp.learning.hebbian import Hebbian, passes
from cortexbp.learning.plastic import Choice
from cortexbp.learning.result import Fit, LearningInterrupted
from cortexbp.learning.tables import Names, Shared, Tables
from cortexbp.model import BayesNet
from cortexbp.run.status import CONVERGED, UNSETTLED

_USUAL_ITERATIONS = 1000
_APPROXIMATE = "the circuit has loops, so the expected counts are approximate; clusters=True makes them exact"


def learn(model: BayesNet, data: DataLike, **options: Any) -> BayesNet:
    """A network of the same structure, with tables learned from the data. The options are those of `fit`.

    It warns if the result is approximate or has not converged. `fit` also returns the learning curve.
    """
    result = fit(model, data, **options)
    if not result.exact:
        warnings.warn(_APPROXIMATE, stacklevel=2)
    if result.status != CONVERGED and all(options.get(name) is None for name in ("rule", "max_iterations")):
        warnings.warn(f"learning is {result.summary}; raise max_iterations", stacklevel=2)
    return result.model


def fit(
    model: BayesNet,
    data: DataLike,
    *,
    pseudocount: float = 0.0,
    frozen: Names = (),
    shared: Shared = False,
    rule: Hebbian | None = None,
    restarts: int = 0,
    seed: int | None = None,
    max_iterations: int | None = None,
    tol: float = 1e-6,
    clusters: bool | None = None,
    budget: float | None = None,
    progress: bool | None = None,
) -> Fit:
    """Learn a network's tables, starting from its own, and report how that went.

    data            a DataFrame, a list of dicts, or a file that `read_evidence` reads; cells and columns may be missing
    pseudocount     added to the count of every entry
    frozen          the variables whose tables stay as they are
    shared          lists of variables that learn one table; True for those to which the model gives the same array
    rule            `Hebbian()` to learn online; by default, expectation-maximisation
    restarts        how many random starts to try as well; the best result is kept
    seed            decides everything random; one is drawn and kept in `.seed` if none is given
    max_iterations  passes through the data from each start: by default 1,000, or one for a Hebbian rule
    tol             the change in log-likelihood per row below which learning has converged; 0 runs every iteration
    clusters        True for exact expectations at any cost, False for the plain circuit; by default exact where cheap
    budget          as for `wire`
    progress        whether long work shows a bar; by default it does in a terminal or notebook
    """
    if not isinstance(model, BayesNet):
        kind = type(model).__name__
        raise CortexBPError(f"learning needs a Bayesian network, whose tables are CPTs, and then data; not this {kind}")
    if not isinstance(clusters, bool | np.bool_ | None):
        raise CortexBPError(f"clusters must be True, False or None, not {clusters!r:.80}")
    if rule is not None and not isinstance(rule, Hebbian):
        raise CortexBPError(f"rule must be cb.Hebbian(), or None for expectation-maximisation, not {rule!r:.80}")
    if max_iterations is None:
        max_iterations = _USUAL_ITERATIONS if rule is None else 1
    options = _Options(
        checks.number("pseudocount", pseudocount, least=0, most=1e100),
        rule,
        checks.whole_number("restarts", restarts),
        secrets.randbits(32) if seed is None else checks.whole_number("seed", seed),
        checks.whole_number("max_iterations", max_iterations, least=1),
        checks.number("tol", tol, least=0),
        Choice(
            None if clusters is None else bool(clusters),
            None if budget is None else checks.number("budget", budget, least=1),
        ),
    )
    if pseudocount and rule is not None and rule.rate is not None:
        raise CortexBPError("a fixed rate forgets any pseudocount; give one or the other")
    if budget is not None and options.choice.clusters is False:
        raise CortexBPError("a budget is for a cluster circuit; leave out clusters=False")
    learning = _Learning(Tables(model, frozen, shared), Data(model, data), options)
    with Progress("learning", 1 + options.restarts, progress) as bar:
        try:
            learning.run(bar.advance)
        except KeyboardInterrupt:
            if not learning.attempts:
                raise
            raise LearningInterrupted(learning.result()) from None
    return learning.result()


@dataclass(frozen=True)
class _Options:
    pseudocount: float
    rule: Hebbian | None
    restarts: int
    seed: int
    max_iterations: int
    tol: float
    choice: Choice


@dataclass(frozen=True)
class _Attempt:
    last: Step
    objective: float  # what EM raises: the log-likelihood, plus the pseudocounts' own
    curve: tuple[float, ...]
    converged: bool


class _Learning:
    def __init__(self, tables: Tables, data: Data, options: _Options) -> None:
        self._tables, self._data, self._options = tables, data, options
        self.attempts: list[_Attempt] = []
        self._notes: list[str] = []
        self._shown = self._pace = 0.0

    def run(self, advance: Callable[[float], None]) -> None:
        self._advance, tables, options = advance, self._tables, self._options
        start = self._asymmetric_start()
        try:
            first = self._wire(start)
        except ImpossibleEvidence:
            self._notes.append("some rows were impossible under the starting tables, so their zeros were let go")
            first = self._wire(start := starts.lifted(tables, start))
        self._climb(first)
        # Counting has one answer, whatever the start.
        for restart in range(0 if self._counter.direct.all() else options.restarts):
            rng = np.random.default_rng([options.seed, 1 + restart])
            self._climb(self._counter.step(starts.shaken(tables, start, rng)))

    def _asymmetric_start(self) -> Floats:
        tables, never = self._tables, (self._data.states == MISSING).all(axis=0)
        hidden = np.pad(never, (0, len(tables.net.variables) - len(never)))
        if not hidden.any() or not (alike := starts.with_alike_states(tables, hidden)).any():
            return tables.given
        start = starts.symmetry_broken(tables, tables.given, alike, np.random.default_rng([self._options.seed, 0]))
        if not np.array_equal(start, tables.given):
            names = listing((tables.model.variables.names[index] for index in np.flatnonzero(alike)), int(alike.sum()))
            self._notes.append(f"hidden states started alike, and were set apart at random, in {names}")
        return start

    def _wire(self, start: Floats) -> Step:
        options = self._options
        self._counter = Counter(self._tables, self._data, start, options.pseudocount > 0, options.choice, self._report)
        return self._counter.step(start)

    def _report(self, passes: float) -> None:
        self._show(min(self._shown + passes * self._pace, len(self.attempts)))

    def _show(self, done: float) -> None:
        self._advance(max(done - self._shown, 0))
        self._shown = max(done, self._shown)

    def _steps(self, step: Step) -> Iterator[Step]:
        rule, pseudocount = self._options.rule, self._options.pseudocount
        if rule is not None:
            yield from passes(rule, self._counter, step.vector, pseudocount)
        while True:
            vector = self._tables.normalised(step.counts + pseudocount * self._tables.open)
            if not pseudocount and not self._counter.direct.all():
                # What the data rules out, and so has no count at all, is zero as it would be in complete data.
                vector = self._tables.floored(vector, step.vector * (vector > 0))
            yield (step := self._counter.step(vector))

    def _objective(self, step: Step) -> float:
        if not (pseudocount := self._options.pseudocount):
            return step.log_likelihood
        return step.log_likelihood + pseudocount * float(log(step.vector[self._tables.open]).sum()) / len(self._data)

    def _climb(self, first: Step) -> None:
        options, done, largest = self._options, len(self.attempts), 0.0
        self.attempts.append(_Attempt(first, self._objective(first), (first.log_likelihood,), False))
        self._pace = 1 / options.max_iterations / (1 if options.rule is None else 2)
        counted = self._counter.direct.all() and (options.rule is None or options.rule.rate is None)
        for _, step in zip(range(options.max_iterations), self._steps(first), strict=False):
            before, objective = self.attempts[-1], self._objective(step)
            change = abs(objective - before.objective)
            converged = bool(counted or change < options.tol)
            self.attempts[-1] = _Attempt(step, objective, (*before.curve, step.log_likelihood), converged)
            if converged:
                break
            # The change falls about geometrically, so its logarithm says how much of the way is done.
            if options.tol and np.isfinite(change) and (largest := max(largest, change)) > options.tol:
                self._show(done + float(np.log(largest / change) / np.log(largest / options.tol)))
        self._show(done + 1)

    def result(self) -> Fit:
        tables, notes = self._tables, list(self._notes)
        best = int(np.argmax([attempt.objective for attempt in self.attempts]))
        attempt, step = self.attempts[best], self.attempts[best].last
        unseen = int((tables.plastic[tables.rows[:-1]] & (per_segment(np.add, step.counts, tables.rows) == 0)).sum())
        if unseen and not self._options.pseudocount:
            notes.append(f"the data never reaches {unseen:,} of the tables' rows, which keep their starting values")
        if not self._counter.exact:
            notes.append(_APPROXIMATE)
        if step.unsettled:
            notes.append(f"the circuit did not settle on {step.unsettled:,} of the rows")
        return Fit(
            model=tables.model_with(step.vector),
            curves=tuple(np.array(attempt.curve) for attempt in self.attempts),
            best=best,
            status=CONVERGED if attempt.converged else UNSETTLED,
            exact=self._counter.exact,
            rows=len(self._data),
            seed=self._options.seed,
            notes=tuple(notes),
            online=step.online,
        )
