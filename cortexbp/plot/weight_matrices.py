"""Weight matrices."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cortexbp._util import checks
from cortexbp.circuit import Circuit, Projection
from cortexbp.circuit.selection import Selection, as_messages, select
from cortexbp.errors import CortexBPError
from cortexbp.plot.style import WEIGHTS, Where, expect, finished, label, name_ticks, panels, title
from cortexbp.results import Run

_MOST_WRITTEN = (16, 8)  # Rows and columns up to which each cell shows names number.


def weights(
    source: Circuit | Run | Projection,
    where: Selection = None,
    *,
    most: int = 9,
    seed: int = 0,
    time: float = 0.0,
    ax: Where = None,
) -> Figure:
    """The weights onto chosen messages: a row for each joint state of the sources, a column for each target unit.

    source  a circuit, a run, or one projection
    where   a selection of messages; a belief stands for those that reach it
    most    matrices to draw
    seed    decides random perturbations of a circuit; a run has its own
    time    in seconds; perturbed weights are shown as they are then
    ax      a list of axes, or one subplot to divide; by default, a new figure's

    >>> import cortexbp as cb
    >>> figure = cb.plot.weights(cb.wire(cb.examples.sprinkler()), "R->C")
    """
    expect(source, (Circuit, Run, Projection), "a circuit, a run or a projection")
    if isinstance(source, Projection):
        count, shown = 1, [source]
    else:
        circuit, seed = (source.circuit, source.seed) if isinstance(source, Run) else (source, seed)
        # One name at a time, so that the panels come in the order asked.
        names = where if isinstance(where, list | tuple | np.ndarray) and len(where) else [where]
        found = [as_messages(circuit.wiring, select(circuit.naming, name, ("message",))) for name in names]
        edges = np.concatenate(found)
        edges = edges[np.sort(np.unique(edges, return_index=True)[1])]
        if not (count := len(edges)):
            raise CortexBPError("there are no weights to draw: no factor joins these populations to others")
        parts = circuit.realised(seed, time) if circuit.perturbations else circuit.projections
        edges = edges[: checks.whole_number("most", most, least=1)]
        shown = [parts[circuit.naming.population(edge)] for edge in edges.tolist()]
    columns = math.ceil(math.sqrt(len(shown)))
    rows = math.ceil(len(shown) / columns)
    height = np.clip(1.8 + 0.2 * max(math.prod(one.shape[1:]) for one in shown), 2.4, 4.6 if rows == 1 else 3.6)
    figure, axes = panels(ax, rows, columns, (max(4.6 * columns, 5.6), height * rows))
    for position, (each, projection) in enumerate(zip(axes, shown, strict=False)):
        left_out = f"first {len(shown)} of {count:,} projections" if count > len(shown) and not position else ""
        _matrix(each, projection, left_out)
    for each in axes[len(shown) :]:
        each.set_axis_off()
    return finished(figure)


def _matrix(ax: Axes, projection: Projection, note: str) -> None:
    target, sources = projection.target, projection.sources
    matrix = projection.weights.reshape(target.size, -1).T
    image = ax.imshow(matrix, cmap=WEIGHTS, vmin=0, aspect="auto")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1))).ax.tick_params(labelsize=8)
    states: Sequence[Sequence[str]] = [source.states for source in sources]

    def joint(row: int) -> str:
        positions = np.unravel_index(row, projection.shape[1:])
        return label(", ".join(names[int(at)] for names, at in zip(states, positions, strict=True)), 24)

    name_ticks(ax.yaxis, len(matrix), joint, most=16)
    name_ticks(ax.xaxis, target.size, lambda column: label(target.states[column], 14), most=10)
    ax.set_xlabel(label("&".join(target.variables), 36), fontsize=9)
    ax.set_ylabel(label(", ".join("&".join(source.variables) for source in sources), 30), fontsize=9)
    title(ax, label(projection.name, 42), "; ".join(filter(None, [target.label, note])), size=9.5)
    if np.less_equal(matrix.shape, _MOST_WRITTEN).all():
        for (row, column), weight in np.ndenumerate(matrix):
            colour = "white" if weight > 0.55 * matrix.max() else "black"
            ax.text(column, row, f"{weight:.3g}", color=colour, fontsize=7, ha="center", va="center")
