"""The commands that describe and write models: `info`, `convert` and `learn`."""

import csv
import math
from dataclasses import asdict
from typing import Any

import typer

import cortexbp as cb
from cortexbp.cli import options as o
from cortexbp.cli.arguments import check_targets, load_evidence, load_model, variable_positions
from cortexbp.cli.printing import INTERRUPTED, counted, finite, label_lines, printable, show, show_json, table
from cortexbp.errors import CortexBPError, listing
from cortexbp.exact import Cost, estimate
from cortexbp.io.formats.builder import BlankTables
from cortexbp.io.formats.models import FORMATS
from cortexbp.io.formats.source import known_suffix
from cortexbp.learning import Hebbian, LearningInterrupted
from cortexbp.model import BayesNet, FactorGraph, MarkovNet

_MOST_VARIABLES, _EXCERPT = 250, 20
_NAMELESS = (".uai", ".fg")


def info(source: o.Model, everything: o.Everything = False, as_json: o.Json = False) -> None:
    """Describe a model: its variables, the sizes of its circuits, and the cost of exact inference."""
    from cortexbp.circuit.clusters import circuit_sizes, loop_count

    model = load_model(source)
    sizes, cost, loops = circuit_sizes(model), estimate(model), loop_count(cb.wire(model).wiring)
    counts = {"variables": len(model.variables), "factors": len(model.factors), "loops": loops}
    if as_json:
        facts = {
            "plain": sizes.plain._asdict(),
            "clusters": sizes.clusters and sizes.clusters._asdict(),
            "cluster_weights_at_most": finite(sizes.cluster_weights_at_most),
            "exact": {key: finite(value) for key, value in asdict(cost).items()},
        }
        return show_json({"name": model.name, "kind": _kind(model), **counts, **facts, "states": dict(model.variables)})
    contents = ", ".join(counted(count, key.removesuffix("s")) for key, count in counts.items())
    title = printable(f"{model.name or source}: a {_kind(model)} with {contents}")
    bound = sizes.cluster_weights_at_most
    unknown = ["-", "-", f"at most {bound:.3g}" if math.isfinite(bound) else "too many"]
    rows = [[f"{count:,}" for count in size] if size else unknown for size in (sizes.plain, sizes.clusters)]
    columns = dict(zip(sizes.plain._fields, zip(*rows, strict=True), strict=True))
    circuits = table({"circuit": ["plain", "clusters"]}, columns)
    verdict = "may err, since the model has loops" if loops else "is exact, since the model has no loops"
    show([title, "", *_variables(model, everything), *circuits, f"The plain circuit {verdict}.", _cost(cost)])


def _kind(model: FactorGraph) -> str:
    if isinstance(model, BayesNet):
        return "Bayesian network"
    return "Markov random field" if isinstance(model, MarkovNet) else "factor graph"


def _variables(model: FactorGraph, everything: bool) -> list[str]:
    count = len(model.variables)
    names = model.variables.names[: count if everything or count <= _MOST_VARIABLES else _EXCERPT]
    joined = ", ".join if everything else lambda items: listing(items, len(items))
    columns = {"variable": names, "states": [joined(model.variables[name]) for name in names]}
    if isinstance(model, BayesNet):
        columns["parents"] = [joined(model.parents(name)) for name in names]
    rest = [f"Of {count:,} variables, these are the first {len(names)}; --all lists every one.", ""]
    return table(columns) + rest * (len(names) < count)


def _cost(cost: Cost) -> str:
    subject = "Exact inference without evidence"
    if cost.at_least:
        return f"{subject} is out of reach: a table has at least {cost.largest_table:.3g} entries."
    seconds, megabytes = (f"{float(f'{value:.2g}'):,.15g}" for value in (cost.seconds, cost.bytes / 1e6))
    largest = f"Its largest table has {cost.largest_table:,.0f} entries."
    return f"{subject} takes about {seconds} s and {megabytes} MB. {largest}"


def convert(source: o.Model, target: o.Target) -> None:
    """Write a model in another format."""
    suffix = known_suffix(target, FORMATS, "a model")
    check_targets([target], [source])
    model = load_model(source)
    cb.write(model, target)
    lines = [printable(f"Wrote {target}: {counted(len(model.variables), 'variable')}")]
    show(lines + [f"A {suffix} file has no names: variables and states are numbered in order."] * (suffix in _NAMELESS))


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
    writer = FORMATS[known_suffix(target, FORMATS, "a model")]
    rule = Hebbian(rate) if online or rate is not None else None
    check_targets([target], [source, data], plot)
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
