"""Recorded rates: as lines, and as a heat map."""

import numpy as np
from matplotlib.figure import Figure

from cortexbp._util import checks
from cortexbp._util.arrays import offsets_of
from cortexbp.circuit.selection import Selection
from cortexbp.plot.style import HEAT, Where, finished, label, name_ticks, panels, title
from cortexbp.plot.traces import Traces, conditions, heading, make_room, name_ends
from cortexbp.results import Run
from cortexbp.run.recording import PEAK_RATE

_MOST_ROWS, _MOST_LABELS = 600, 40


def _scale(peak: float | None) -> tuple[float, str]:
    return (1.0, "probability") if peak is None else (checks.number("peak", peak, above=0), "rate (Hz)")


def rates(
    run: Run,
    populations: Selection = None,
    *,
    trial: int | None = None,
    peak: float | None = PEAK_RATE,
    ax: Where = None,
) -> Figure:
    """Units' rates over time, as lines.

    run          a run with a recording
    populations  a selection; by default the beliefs that move most are named, and the others are grey
    trial        a position in a batch; by default, the first possible trial
    peak         the rate in Hz at probability 1; None for probabilities
    ax           the matplotlib axes to draw in; by default, a new figure's

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.sprinkler()), {"W": "yes"}, schedule=cb.Sync(0.5), record="beliefs")
    >>> figure = cb.plot.rates(run, ["R", "S"])
    """
    traces, (scale, unit) = Traces.of(run, trial), _scale(peak)
    named, faint = traces.units_to_draw(populations)
    figure, (axes,) = panels(ax, size=(7.6, 3.9))
    colours = traces.draw(axes, named, faint, scale)
    axes.set(ylabel=unit, ylim=(-0.02 * scale, None))
    traces.time_axis(axes)
    name_ends(axes, scale * traces.values[-1, named], traces.names(named), colours)
    title(axes, heading(run, traces.trial), conditions(run, traces.trial), approximate=run.approximate)
    finished(figure)
    make_room([axes])
    return figure


def heatmap(
    run: Run,
    populations: Selection = None,
    *,
    trial: int | None = None,
    peak: float | None = PEAK_RATE,
    ax: Where = None,
) -> Figure:
    """A row for each unit, and a column for each frame.

    Past 600 units, evenly spaced populations are shown, sorted by the final rate of their last unit.

    run          a run with a recording
    populations  a selection; by default, the beliefs
    trial        a position in a batch; by default, the first possible trial
    peak         the rate in Hz at probability 1; None for probabilities
    ax           the matplotlib axes to draw in; by default, a new figure's

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.sprinkler()), {"W": "yes"}, schedule=cb.Sync(0.5), record="beliefs")
    >>> figure = cb.plot.heatmap(run)
    """
    traces, (scale, unit) = Traces.of(run, trial), _scale(peak)
    places = traces.places(populations)
    units, detail = traces.units(places), conditions(run, traces.trial)
    if len(units) > _MOST_ROWS and len(places) > _MOST_ROWS / 8:
        last = traces.recording.offsets[places + 1] - 1
        units = last[np.argsort(-traces.values[-1, last], kind="stable")][:: -(-len(last) // _MOST_ROWS)]
        detail = f"the last unit of {len(units):,} of {len(places):,} populations, sorted by final rate"
    figure, (axes,) = panels(ax, size=(7.6, float(np.clip(1.4 + 0.16 * len(units), 2.6, 7.5))))
    clock = traces.clock
    borders = np.concatenate([clock[:1], (clock[1:] + clock[:-1]) / 2, clock[-1:] + (len(clock) == 1)])
    values = scale * traces.values[:, units].T
    mesh = axes.pcolormesh(borders, np.arange(len(units) + 1) - 0.5, values, cmap=HEAT, vmin=0, rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label=unit, aspect=30, pad=0.02)
    if len(places) == 1:
        axes.set_ylabel(label(run.circuit.naming.population(traces.recording.populations[places[0]])))
        states = run.circuit.naming.states(traces.recording.nodes[places[0]])
        name_ticks(axes.yaxis, len(units), lambda row: label(states[row]))
    elif len(places) <= _MOST_LABELS < len(units):
        starts = offsets_of(np.diff(traces.recording.offsets)[places]) - 0.5
        names = [label(run.circuit.naming.population(number), 34) for number in traces.recording.populations[places]]
        axes.set_yticks((starts[1:] + starts[:-1]) / 2, names, fontsize=8)
        axes.hlines(starts[1:-1], borders[0], borders[-1], color="white", linewidth=1)
    else:
        name_ticks(axes.yaxis, len(units), lambda row: traces.names(units[[row]])[0], most=_MOST_LABELS)
    axes.yaxis.set_inverted(len(places) > 1)
    traces.time_axis(axes)
    axes.set_xlim(borders[0], borders[-1])
    title(axes, heading(run, traces.trial), detail, approximate=run.approximate)
    return finished(figure)
