"""Running a rule: what is refused, when the sweeps stop, and what is recorded."""

import math
from dataclasses import replace

import numpy as np

from cortexbp._util.progress import Progress
from cortexbp.engines.rules.result import RuleRun
from cortexbp.engines.rules.rule import Rule
from cortexbp.engines.rules.sweeping import Moment, Sweeper
from cortexbp.engines.rules.tape import Tape
from cortexbp.errors import CortexBPError, ImpossibleEvidence
from cortexbp.results import Interrupted
from cortexbp.run.experiment import Experiment
from cortexbp.run.timeline import INSTANT


def run_rule(experiment: Experiment) -> RuleRun:
    _refuse_unsupported(experiment)
    sweeper, timeline, limit = Sweeper(experiment), experiment.timeline, _most_sweeps(experiment)
    tol = experiment.tol if experiment.duration is None else 0.0
    trials, evidence = len(timeline.first), timeline.first
    impossible = sweeper.impossible(evidence.likelihoods)
    if impossible[0] and not evidence.batch:
        raise evidence.impossible()
    state = sweeper.start(evidence.likelihoods, impossible)
    now = Moment(state, evidence, impossible, np.zeros(trials, dtype=np.int64), np.ones(trials))
    tape = Tape(experiment, now, 0 if tol and experiment.max_sweeps is None else limit)
    epoch = 0
    try:
        with Progress("settling", limit, experiment.progress) as progress:
            for sweep in range(1, limit + 1):
                if epoch < (reached := int(timeline.epochs(np.asarray(sweep * sweeper.rule.sweep_time)))):
                    now, epoch = _shown(sweeper, now, reached), reached
                settled = (now.residual < tol) & (epoch == len(timeline.times))
                if not len(moving := np.flatnonzero(~(settled | now.impossible))):
                    break
                sweeps, residual = now.sweeps.copy(), now.residual.copy()
                state, residual[moving] = sweeper.sweep(now.state, now.evidence.likelihoods, moving)
                sweeps[moving] = sweep
                # One assignment, so that Ctrl-C finds a whole sweep or none of it.
                now = replace(now, state=state, sweeps=sweeps, residual=residual)
                tape.add(now)
                progress.advance()
    except KeyboardInterrupt:
        if not now.sweeps.any():
            raise
        raise Interrupted(RuleRun(sweeper, now, tape, interrupted=True)) from None
    return RuleRun(sweeper, now, tape)


def _shown(sweeper: Sweeper, now: Moment, epoch: int) -> Moment:
    """The moment at which the evidence changes."""
    timeline = sweeper.experiment.timeline
    evidence, impossible = timeline.in_epoch(epoch), now.impossible
    if ((evidence.likelihoods == 0) & (now.evidence.likelihoods > 0)).any():
        impossible = impossible | sweeper.impossible(evidence.likelihoods)
    if impossible[0] and not evidence.batch:
        raise ImpossibleEvidence(f"from {timeline.times[epoch - 1]:g} s, {evidence.impossible()}")
    return replace(now, evidence=evidence, impossible=impossible, residual=np.ones(len(evidence)))


def _refuse_unsupported(experiment: Experiment) -> None:
    rule, circuit = experiment.rule, experiment.circuit
    if not isinstance(rule, Rule):
        raise CortexBPError(f"rule must be an object such as cb.MeanField(), or of your own cb.Rule, not {rule!r:.80}")
    name = type(rule).__name__
    if experiment.mode not in rule.modes:
        raise CortexBPError(f"{name} has no {experiment.mode} mode; it runs in {' and '.join(rule.modes)} mode")
    if circuit.clusters:
        raise CortexBPError(f"{name} runs on the plain circuit: use cb.wire(model) without clusters or a budget")
    if circuit.perturbations:
        raise CortexBPError(f"perturbations act on the messages of belief propagation, and {name} has none of those")
    if isinstance(experiment.initial, np.ndarray):
        raise CortexBPError(f'{name} has no messages to start from; initial may be None or "random"')


def _most_sweeps(experiment: Experiment) -> int:
    rule: Rule = experiment.rule
    duration, most = experiment.duration, experiment.max_sweeps
    if duration is not None:
        if not (sweeps := int((duration + INSTANT) / rule.sweep_time)):
            raise CortexBPError(f"a duration of {duration:g} s is less than one sweep_time, {rule.sweep_time:g} s")
        return sweeps if most is None else min(sweeps, most)
    if most is not None:
        return most
    crossing = (1000 + 2 * min(experiment.circuit.wiring.factors, 2000)) / (1 - rule.damping)
    return math.ceil(crossing + float(experiment.timeline.times.max(initial=0)) / rule.sweep_time)
