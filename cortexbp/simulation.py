"""One call that runs a circuit on any back end."""

from collections.abc import Iterable
from typing import Any

from cortexbp.circuit import Circuit, Perturbation
from cortexbp.circuit.selection import Selection
from cortexbp.engines.rate import Schedule, TwoPass
from cortexbp.errors import CortexBPError
from cortexbp.model.evidence import EvidenceLike
from cortexbp.results import Run
from cortexbp.run import Protocol, Record, Stimulus
from cortexbp.run.checking import experiment_of
from cortexbp.run.experiment import DEFAULT_TOL


def simulate(
    circuit: Circuit,
    evidence: EvidenceLike | Stimulus | Protocol = None,
    *,
    schedule: Schedule | None = None,
    mode: str = "sum",
    code: str = "probability",
    neurons: Any = None,
    rule: Any = None,
    perturb: Perturbation | Iterable[Perturbation] | None = None,
    max_sweeps: int | None = None,
    tol: float = DEFAULT_TOL,
    duration: float | None = None,
    record: Record | Selection = None,
    initial: Any = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> Run:
    """Run a circuit until it settles, or for a `duration`. Not settling is a result, not an error.

    evidence    a dict of states or likelihoods; a list of dicts or a DataFrame for a batch; or a `Protocol`
    schedule    when each message is updated; `TwoPass()` by default
    mode        "sum" for marginals, or "max" for belief revision
    code        whether units code "probability" or its "log": this sets how they damp and take noise
    neurons     a spiking model, such as `LIF()`, in place of rate units
    rule        another update rule, such as `MeanField()`, in place of belief propagation
    perturb     lesions, noise, delays and so on, as for `circuit.perturbed`
    max_sweeps  by default, at least 1,000, and more for large circuits and slow schedules
    tol         the relative residual below which the run has converged; 0 runs all of `max_sweeps`
    duration    seconds to run, settled or not
    record      "beliefs", "messages", a selection or a `Record`
    initial     the starting messages: flat by default, "random", an earlier run, or an array (message units,)
    seed        decides everything random; one is drawn and kept in `run.seed` if none is given
    progress    whether long work shows a bar; by default it does in a terminal or notebook
    """
    if schedule is not None and not isinstance(schedule, Schedule):
        raise CortexBPError(f"schedule must be an object such as cb.Sync(), not {schedule!r}")
    if sum(option is not None for option in (schedule, neurons, rule)) > 1:
        raise CortexBPError("give only one of schedule, neurons and rule: each sets its own dynamics")
    if neurons is not None and (isinstance(neurons, type) or not hasattr(neurons, "simulate")):
        raise CortexBPError(f"neurons must be an object such as cb.LIF(), not {neurons!r}")
    experiment = experiment_of(
        circuit,
        evidence,
        schedule=schedule or (TwoPass() if neurons is None and rule is None else None),
        mode=mode,
        code=code,
        neurons=neurons,
        rule=rule,
        perturb=perturb,
        max_sweeps=max_sweeps,
        tol=tol,
        duration=duration,
        record=record,
        initial=initial,
        seed=seed,
        progress=progress,
    )
    if neurons is not None:
        run: Run = neurons.simulate(experiment)
    elif rule is not None:
        from cortexbp.engines.rules.driver import run_rule

        run = run_rule(experiment)
    else:
        from cortexbp.engines.rate.driver import run_rates

        run = run_rates(experiment)
    return run
