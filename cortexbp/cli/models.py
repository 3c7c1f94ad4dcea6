"""The commands on models: `info` and `convert`."""

import math
from dataclasses import asdict

import cortexbp as cb
from cortexbp.cli import options as o
from cortexbp.cli.arguments import check_targets, load_model
from cortexbp.cli.printing import counted, finite, printable, show, show_json, table
from cortexbp.errors import listing
from cortexbp.exact import Cost, estimate
from cortexbp.io.formats.models import FORMATS
from cortexbp.io.formats.source import suffix_of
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
    title = (
        f"{model.name or source}: a {_kind(model)} with {', '.join(counted(n, key[:-1]) for key, n in counts.items())}"
    )
    bound = sizes.cluster_weights_at_most
    unknown = ["-", "-", f"at most {bound:.3g}" if math.isfinite(bound) else "too many"]
    rows = [[f"{count:,}" for count in size] if size else unknown for size in (sizes.plain, sizes.clusters)]
    circuits = table(
        {"circuit": ["plain", "clusters"]}, dict(zip(sizes.plain._fields, zip(*rows, strict=True), strict=True))
    )
    verdict = "may err, since the model has loops" if loops else "is exact, since the model has no loops"
    show(
        [printable(title), "", *_variables(model, everything), *circuits, f"The plain circuit {verdict}.", _cost(cost)]
    )


def _kind(model: FactorGraph) -> str:
    if isinstance(model, BayesNet):
        return "Bayesian network"
    return "Markov random field" if isinstance(model, MarkovNet) else "factor graph"


def _variables(model: FactorGraph, everything: bool) -> list[str]:
    count = len(model.variables)
    names = model.variables.names[: count if everything or count <= _MOST_VARIABLES else _EXCERPT]

    def joined(items: tuple[str, ...]) -> str:
        return ", ".join(items) if everything else listing(items, len(items))

    columns = {"variable": names, "states": [joined(model.variables[name]) for name in names]}
    if isinstance(model, BayesNet):
        columns["parents"] = [joined(tuple(model.parents(name))) for name in names]
    rest = [f"Of {count:,} variables, these are the first {len(names)}; --all lists every one.", ""]
    return table(columns) + rest * (len(names) < count)


def _cost(cost: Cost) -> str:
    if cost.at_least:
        return (
            f"Exact inference without evidence is out of reach: a table has at least {cost.largest_table:.3g} entries."
        )
    return (
        f"Exact inference without evidence takes about {_rough(cost.seconds)} s and {_rough(cost.bytes / 1e6)} MB. "
        f"Its largest table has {cost.largest_table:,.0f} entries."
    )


def _rough(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.15g}"


def convert(source: o.Model, target: o.Target) -> None:
    """Write a model in another format."""
    suffix = suffix_of(target, FORMATS, "a model")
    check_targets([target], [source])
    model = load_model(source)
    cb.write(model, target)
    lines = [printable(f"Wrote {target}: {counted(len(model.variables), 'variable')}")]
    show(lines + [f"A {suffix} file has no names: variables and states are numbered in order."] * (suffix in _NAMELESS))
