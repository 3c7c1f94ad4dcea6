"""The figure of a model."""

from matplotlib.figure import Figure

from cortexbp._util import checks
from cortexbp.model import Evidence, FactorGraph
from cortexbp.model.evidence import EvidenceLike
from cortexbp.model.variables import Name
from cortexbp.plot.network import MOST_NAMED, Drawing, Network
from cortexbp.plot.style import Where, expect, finished, label, panels, title, unit_label


def model(
    model: FactorGraph, evidence: EvidenceLike = None, *, around: Name | None = None, most: int = 25, ax: Where = None
) -> Figure:
    """The model's graph, with observed variables shaded: arrows for a Bayesian network, squares for wide factors.

    `around` draws only the `most` nodes nearest to one variable. Past 130 variables, the nodes have no names.
    """
    expect(model, FactorGraph, "a model")
    network, seen = Network.of_model(model), Evidence.of(model.variables, evidence).as_dict()
    detail = f"{len(model.variables):,} variables, {len(model.factors):,} factors"
    if around is not None:
        network, _ = network.part(
            network.near(model.variables.index(around), checks.whole_number("most", most, least=1))
        )
        detail = f"{len(network.names):,} of {len(model.variables):,} variables, around {label(around)}"
    named = len(network.names) <= MOST_NAMED
    labels = [
        unit_label(name, state) if isinstance(state := seen.get(name), str) else label(name, 20)
        for name in (network.names if named else ())
    ]
    drawing = Drawing.of(network, labels)
    figure, (axes,) = panels(ax, size=drawing.page)
    drawing.draw(axes, [name in seen for name in network.names], arrows=network.directed)
    title(axes, label(model.name or "Model", 40), detail)
    return finished(figure)
