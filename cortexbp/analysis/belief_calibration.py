"""Calibration: whether a belief of p comes true a share p of the time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cortexbp._util import checks
from cortexbp._util.arrays import Bools, per_segment, per_unit
from cortexbp._util.lazy import pd
from cortexbp.analysis.common import marked, remark
from cortexbp.errors import CortexBPError
from cortexbp.exact import Posterior
from cortexbp.model import Beliefs, Evidence
from cortexbp.model.evidence import EvidenceLike
from cortexbp.model.variables import Name
from cortexbp.results import Run


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `calibration` returns."""

    error: float  # the expected calibration error: |belief - frequency| over the bins, weighted by their counts
    brier: float  # the squared distance of a variable's belief from its true state, averaged
    table: "pd.DataFrame"  # for each bin that is not empty: low, high, belief, frequency, count
    approximate: str  # as for the run

    def __repr__(self) -> str:
        return f"<Calibration: error {self.error:.3g}, Brier score {self.brier:.3g}{remark(self.approximate)}>"


def _is_known(evidence: Evidence) -> Bools:
    """(trials, variables): whether the evidence leaves one state."""
    return np.asarray(per_segment(np.add, (evidence.likelihoods > 0).astype(int), evidence.variables.offsets) == 1)


def calibration(
    run: Run | Posterior, true_states: EvidenceLike, *, variables: Iterable[Name] | None = None, bins: int = 10
) -> Calibration:
    """Bin every state's belief, and count how often that state was the true one.

    run          a batch from `simulate` or `exact`
    true_states  a row for each trial, in order, as `sample` gives
    variables    those to score; by default, all
    bins         how many equal bins cover the beliefs from 0 to 1

    Variables that a trial observed, or whose true state is missing, are left out, as are impossible trials.
    The result has a `table` of the bins, the expected calibration `error`, and the `brier` score.

    >>> import cortexbp as cb
    >>> sprinkler = cb.wire(cb.examples.sprinkler())
    >>> world = cb.sample(sprinkler.model, 2000, seed=1)
    >>> cb.calibration(cb.simulate(sprinkler, world[["W"]]), world).error < 0.02
    True
    """
    if not isinstance(beliefs := getattr(run, "beliefs", None), Beliefs):
        raise CortexBPError(f"calibration takes a result of cb.simulate or cb.exact, not {run!r:.80}")
    named, bins = beliefs.variables, checks.whole_number("bins", bins, least=1)
    truth = Evidence.of(named, true_states)
    if len(truth) != len(beliefs.flat):
        raise CortexBPError(f"the true states cover {len(truth):,} trials, and the run has {len(beliefs.flat):,}")
    scored = _is_known(truth) & ~_is_known(beliefs.evidence) & ~beliefs.impossible[:, None]
    if variables is not None:
        chosen = [variables] if isinstance(variables, str | int) else variables
        scored &= np.isin(np.arange(len(named)), [named.index(name) for name in chosen])
    if not scored.any():
        raise CortexBPError("there is nothing to score: no unobserved variable has a true state")
    units = per_unit(scored, named.offsets)
    stated, happened = beliefs.flat[units], truth.likelihoods[units] > 0
    used, which, counts = np.unique(np.minimum(stated * bins, bins - 1) // 1, return_inverse=True, return_counts=True)
    belief, frequency = np.bincount(which, stated) / counts, np.bincount(which, happened) / counts
    columns = {"low": used / bins, "high": (used + 1) / bins, "belief": belief, "frequency": frequency, "count": counts}
    error = float(np.average(np.abs(belief - frequency), weights=counts))
    brier, approximate = float(((stated - happened) ** 2).sum() / scored.sum()), getattr(run, "approximate", "")
    return Calibration(error, brier, marked(pd.DataFrame(columns), approximate), approximate)
