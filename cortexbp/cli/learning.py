"""The command `learn`."""

import csv
from typing import Any

import typer

import cortexbp as cb
from cortexbp.cli import options as o
from cortexbp.cli.inputs import load_model, variable_positions
from cortexbp.cli.outputs import INTERRUPTED, check_figure_format, check_targets
from cortexbp.cli.tables import finite, printable, show, show_json
from cortexbp.errors import CortexBPError
from cortexbp.io.formats.models import FORMATS
from cortexbp.io.formats.source import suffix_of
from cortexbp.learning import Hebbian, LearningInterrupted
from cortexbp.model import BayesNet


def learn(
    source: o.Model,
    data: o.Data,
    target: o.Target,
    id_column: o.IdColumn = None,
    sheet: o.Sheet = None,
    pseudocount: o.Pseudocount = 0.0,
    frozen: o.Frozen = None,
    shared: o.Shared = None,
    online: o.Online = False,
    rate: o.Rate = None,
    restarts: o.Restarts = 0,
    max_iterations: o.MaxIterations = None,
    tol: o.LearningTol = None,
    clusters: o.ExactCounts = None,
    budget: o.Budget = None,
    seed: o.Seed = None,
    plot: o.Plot = None,
    as_json: o.Json = False,
) -> None:
    """Learn a Bayesian network's tables from data, starting from its own."""
    writer, rule = FORMATS[suffix_of(target, FORMATS, "a model")], Hebbian(rate) if online or rate is not None else None
    check_targets([target, plot], [source, data])
    check_figure_format(plot)
    model = load_model(source)
    if not isinstance(model, BayesNet):
        raise CortexBPError(f"learning needs a Bayesian network, and {source} is not one")
    for _ in writer.write(model):  # A format that cannot hold this model's names is refused now, not after the work.
        pass
    rows, stopped = cb.read_evidence(data, model, id_column=id_column, sheet=sheet), False
    given: dict[str, Any] = {} if tol is None else {"tol": tol}
    try:
        fit = cb.fit(
            model,
            rows,
            pseudocount=pseudocount,
            frozen=_names(model, frozen),
            shared=[_names(model, next(csv.reader([group]))) for group in shared] if shared else False,
            rule=rule,
            restarts=restarts,
            seed=seed,
            max_iterations=max_iterations,
            clusters=clusters,
            budget=budget,
            **given,
        )
    except LearningInterrupted as interruption:
        fit, stopped = interruption.fit, True
    cb.write(fit.model, target)
    if plot is not None:
        cb.plot.save(cb.plot.learning_curve(fit), plot)
    if as_json:
        curve = list(map(finite, fit.curve.tolist()))
        facts = {name: getattr(fit, name) for name in ("status", "iterations", "rows", "exact", "seed", "notes")}
        show_json({**facts, "log_likelihood": curve[-1], "curve": curve, "interrupted": stopped})
    else:
        status = f"Status: {'interrupted; ' * stopped}{fit.summary}{f'; seed {fit.seed}' * bool(restarts)}"
        show(map(printable, [status, *fit.notes, f"Wrote {target}"]))
    if stopped:
        raise typer.Exit(INTERRUPTED)


def _names(model: BayesNet, typed: list[str] | None) -> list[str]:
    return [model.variables.names[index] for index in variable_positions(model, typed)]
