"""What learning returns."""

from dataclasses import dataclass

from cortexbp._util.arrays import Floats
from cortexbp.model import BayesNet


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Log-likelihoods are natural logarithms, and means over the rows of the data."""

    model: BayesNet
    curves: tuple[Floats, ...]  # for each start, the log-likelihood at first and after each iteration
    best: int  # the start that gave `model`
    status: str  # "converged" or "unsettled"
    exact: bool  # whether the expected counts and log-likelihoods are exact
    rows: int
    seed: int
    notes: tuple[str, ...]  # what a user should know about this result
    online: Floats | None = None  # (rows,) for a Hebbian rule: ln P of each row as it arrived, in the last pass

    @property
    def curve(self) -> Floats:
        return self.curves[self.best]

    @property
    def log_likelihood(self) -> float:
        return float(self.curve[-1])

    @property
    def iterations(self) -> int:
        return len(self.curve) - 1

    @property
    def summary(self) -> str:
        count = f"{self.iterations:,} iteration{'s' * (self.iterations != 1)}"
        starts = f", best of {len(self.curves)} starts" if len(self.curves) > 1 else ""
        return (
            f"{self.status} after {count} on {self.rows:,} row{'s' * (self.rows != 1)}{starts}; "
            f"{'' if self.exact else 'approximate '}log-likelihood {self.log_likelihood:.6g} per row"
        )

    def __repr__(self) -> str:
        return "\n  ".join([f"Fit, {self.summary}", *self.notes])


class LearningInterrupted(KeyboardInterrupt):
    """Ctrl-C stopped learning. It still ends a script, and `fit` holds the best tables found by then."""

    def __init__(self, fit: Fit) -> None:
        super().__init__("what was learned so far is this exception's .fit; in a notebook, sys.last_value.fit")
        self.fit = fit

    def __reduce__(self) -> tuple[type, tuple[Fit]]:
        return type(self), (self.fit,)
