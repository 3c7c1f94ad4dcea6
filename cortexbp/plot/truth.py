"""What a figure holds a run against. The checks and the errors are those of `compare`."""

from dataclasses import dataclass

import numpy as np

from cortexbp._util.arrays import Floats
from cortexbp.analysis import Reference, compare
from cortexbp.analysis.common import recorded_beliefs
from cortexbp.analysis.comparison import Truth
from cortexbp.analysis.truth import is_answer_to
from cortexbp.exact import Posterior
from cortexbp.plot.traces import Traces


def truth_name(against: Truth) -> str:
    """Only the exact engine's answers are called exact."""
    return "exact" if isinstance(against, Posterior | Reference) else "reference"


@dataclass(frozen=True)
class TrueCourse:
    """NaN, which leaves a gap in a line, stands for messages and for moments when the evidence is impossible."""

    values: Floats  # (frames, recorded units), in the trial shown
    errors: Floats  # (trials, frames): the largest over the recorded beliefs
    final_error: float  # Of the run's answer, in the trial shown
    from_loops: bool  # Whether nothing but the model's loops can have caused the final error

    @classmethod
    def of(cls, traces: Traces, against: Truth) -> "TrueCourse":
        comparison = compare(traces.run, against)
        (truth, impossible), (variables, units, _) = comparison.truth_over_time, recorded_beliefs(traces.run)
        values = np.full(traces.values.shape, np.nan)
        values[:, : len(units)] = truth[traces.trial][:, units]
        values[impossible[traces.trial]] = np.nan
        if comparison.impossible[traces.trial]:
            raise comparison.truth.evidence.impossible(traces.trial % len(comparison.truth.flat))
        errors = np.where(impossible, np.nan, comparison.errors_over_time.max(axis=-1))
        final = float(comparison.errors[traces.trial, variables].max())
        return cls(values, errors, final, final > 1e-5 and bool(_at_fixed_point_of(against, traces)))


def _at_fixed_point_of(against: Truth, traces: Traces) -> bool:
    """Whether intact belief propagation has settled on the very question that `against` answers exactly."""
    run, answer = traces.run, against.final if isinstance(against, Reference) else against
    return (
        isinstance(answer, Posterior)
        and is_answer_to(answer, run)
        and run.experiment.schedule is not None
        and not run.circuit.perturbations
        and np.ravel(run.residual)[traces.trial] < 1e-9
    )
