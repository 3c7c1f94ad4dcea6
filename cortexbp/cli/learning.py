"""The command `learn`."""

import csv
from typing import Any

import typer

import cortexbp as cb
from cortexbp.cli import options as o
from cortexbp.cli.arguments import check_figure_format, check_targets, load_evidence, load_model, variable_positions
from cortexbp.cli.printing import INTERRUPTED, finite, label_lines, printable, show, show_json
from cortexbp.errors import CortexBPError, listing
from cortexbp.io.formats.builder import BlankTables
from cortexbp.io.formats.models import FORMATS
from cortexbp.io.formats.source import suffix_of
from cortexbp.learning import Hebbian, LearningInterrupted
from cortexbp.model import BayesNet


def learn(
    source: o.Model,
    data: o.Data,
    target: o.Target,
    id_column: o.IdColumn = None,
    labels: o.Labels = None,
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
    """Learn a Bayesian network's tables from data, starting from its own, or from uniform ones if it has none."""
    writer, rule = FORMATS[suffix_of(target, FORMATS, "a model")], Hebbian(rate) if online or rate is not None else None
    check_targets([target, plot], [source, data])
    check_figure_format(plot)
    try:
        model, blank = load_model(source), []
    except BlankTables as structure:
        model, blank = structure.uniform, structure.children
    if not isinstance(model, BayesNet):
        raise CortexBPError(f"learning needs a Bayesian network, and {source} is not one")
    for _ in writer.write(model):  # A format that cannot hold this model's names is refused now, not after the work.
        pass
    if empty := [name for name in _names(model, frozen) if name in blank]:
        raise CortexBPError(f"--frozen {empty[0]} would keep a table whose numbers {source} leaves out")
    rows, stopped = load_evidence(model, None, data, id_column, labels, sheet), False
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
    started = f"the file leaves out numbers for {listing(blank, len(blank))}, which started uniform"
    notes = [started] * bool(blank) + list(fit.notes)
    if as_json:
        curve = list(map(finite, fit.curve.tolist()))
        facts = {name: getattr(fit, name) for name in ("status", "iterations", "rows", "exact", "approximate", "seed")}
        facts |= {"notes": notes} | ({"labels": list(rows.labels)} if rows.labels else {})
        show_json({**facts, "log_likelihood": curve[-1], "curve": curve, "interrupted": stopped})
    else:
        status = f"Status: {'interrupted; ' * stopped}{fit.summary}{f'; seed {fit.seed}' * bool(restarts)}"
        show(map(printable, [*label_lines(rows), status, *notes, f"Wrote {target}"]))
    if stopped:
        raise typer.Exit(INTERRUPTED)


def _names(model: BayesNet, typed: list[str] | None) -> list[str]:
    return [model.variables.names[index] for index in variable_positions(model, typed)]
