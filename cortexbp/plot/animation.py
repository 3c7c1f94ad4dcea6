"""An animation of messages flowing."""

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from scipy.special import entr

from cortexbp._util import checks
from cortexbp._util.arrays import Floats, Ints, per_segment
from cortexbp.circuit.naming import DOWN, UP
from cortexbp.errors import CortexBPError
from cortexbp.plot.network import Drawing, Network
from cortexbp.plot.style import BLUE, VERMILION, Flow, Where, finished, panels
from cortexbp.plot.traces import Traces, run_title
from cortexbp.results import Run
from cortexbp.run.timeline import INSTANT

_FRAMES_PER_SECOND = 12
_MOST_PER_STEP = 12
_VISIBLE_CHANGE = 1e-4
_MOST_DOTS = 4000
_MOST_IN_TURN = 200


def animate(run: Run, *, trial: int | None = None, frames: int = 60, ax: Where = None) -> Flow:
    """Dots run along each link, from variable to factor to variable, with an area that follows the message's change.

    A variable's shade is its certainty: 1 - entropy / most entropy. The run needs `record="all"`, and with
    `cb.Record("all", sends=True)` a serial schedule's messages go one by one, if `frames` has three for each.
    It ends when no rate moves by 0.0001 any more.

    trial   a position in a batch; by default, the first possible trial
    frames  the most frames to draw, at 12 a second
    ax      the matplotlib axes to draw in; by default, a new figure's

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.sprinkler()), {"W": "yes"}, schedule=cb.Sync(0.5), record="all")
    >>> cb.plot.save(cb.plot.animate(run, frames=6), "flow.gif", dpi=40)
    """
    traces, frames = Traces(run, trial), checks.whole_number("frames", frames, least=2)
    wiring, recording = run.circuit.wiring, traces.recording
    if not np.isin(np.arange(wiring.edges), recording.populations).all():
        raise CortexBPError('an animation needs the messages; call simulate(..., record="all")')
    moving = np.flatnonzero(abs(np.diff(traces.values, axis=0)).max(axis=1, initial=0) > _VISIBLE_CHANGE)
    last = int(moving[-1]) + 1 if len(moving) else len(traces.values) - 1
    stops = np.linspace(0, last, max(min(last, frames // 3), 1) + 1).round().astype(int)
    changes, certainty = _activity(traces, stops)
    if (sent := _sent(traces, stops, changes)) is not None and 0 < len(sent[0]) <= frames // 3:
        steps, changes = sent
        stops, certainty = stops[[*steps, -1]], certainty[[*steps, -1]]
    per_step = int(np.clip((frames - 1) // len(changes), 1, _MOST_PER_STEP))

    drawing = Drawing.of(Network.of_circuit(run.circuit))
    figure, (axes,) = panels(ax, size=drawing.page)
    shapes, scale = drawing.draw(axes), drawing.fit(axes)
    caption = run_title(axes, run, traces.trial, " ")
    dots = axes.scatter([], [], linewidths=0, zorder=5)
    directions = run.circuit.naming.directions[: 2 * wiring.edges]
    upward = np.where(directions == 0, np.arange(2 * wiring.edges) >= wiring.edges, directions == UP)
    # Links run down, or where there is no down, from variable to factor.
    forward = np.where(directions == 0, upward, directions == DOWN)
    key = "blue: π, down; red: λ, up" if drawing.network.directed else "blue: to a variable; red: to a factor"

    greys = (0, 0.45) if drawing.labels else (0.25, 1)

    def show(frame: int) -> list[Artist]:
        step, phase = divmod(frame, per_step)
        change = changes[step] if step < len(changes) else np.zeros(2 * wiring.edges)
        active = np.argsort(-change)[: min(np.count_nonzero(change > _VISIBLE_CHANGE), _MOST_DOTS)]
        along = np.where(forward[active], phase + 0.5, per_step - phase - 0.5) / per_step
        dots.set_offsets(drawing.along(active % max(wiring.edges, 1), along))
        dots.set_sizes((12 + 160 * np.sqrt(change[active])) * np.clip(scale, 0.02, 1))
        dots.set_color(np.where(upward[active], VERMILION, BLUE).tolist())
        shapes.set_facecolor(colormaps["Greys"](np.interp(certainty[step], (0, 1), greys)))
        now = traces.clock[stops[step]]
        caption.set_text(f"{f'sweep {now:.4g}' if traces.in_sweeps else f'{now:.4g} s'}; {key}; grey: certainty")
        return []

    show(0)
    finished(figure).draw_without_rendering()
    if ax is None:
        figure.set_layout_engine("none")  # The layout is settled, and would be found again for every frame.
    flow = Flow(figure, show, len(changes) * per_step + 1, interval=1000 / _FRAMES_PER_SECOND)
    flow.figure = figure
    return flow


def _sent(traces: Traces, stops: Ints, changes: Floats) -> tuple[Ints, Floats] | None:
    """For each send that changed its message: the step that it fell in, and its own row of `changes`."""
    run, wiring = traces.run, traces.run.circuit.wiring
    serial = "turns" in run.experiment.supports
    if not (serial and run.experiment.record and run.experiment.record.sends) or wiring.edges > _MOST_IN_TURN:
        return None
    sends = run.sends(traces.trial)
    sends = sends[sends["time"] < traces.recording.times[stops[-1]] + INSTANT]
    steps = np.searchsorted(traces.recording.times[stops], sends["time"].to_numpy() - INSTANT) - 1
    edges = np.array([run.circuit.populations[name].number for name in sends["message"]], dtype=np.int64)
    seen = changes[steps, edges] > _VISIBLE_CHANGE
    rows = np.zeros((seen.sum(), 2 * wiring.edges))
    for row, step, edge in zip(rows, steps[seen], edges[seen], strict=True):
        sources = [wiring.edges + port for port in wiring.factor_edges(wiring.edge_factor[edge]) if port != edge]
        row[[edge, *sources]] = changes[step, edge]
    return steps[seen], rows


def _activity(traces: Traces, stops: Ints) -> tuple[Floats, Floats]:
    """Each message's and cavity's change (steps, 2E), and each node's certainty (steps + 1, N); 0 if not recorded."""
    wiring, recording, values = traces.run.circuit.wiring, traces.recording, traces.values[stops]
    changes, certainty = np.zeros((2, len(stops), 2 * wiring.edges + wiring.nodes))
    changes[1:, recording.populations] = per_segment(np.maximum, abs(np.diff(values, axis=0)), recording.offsets)
    entropy = per_segment(np.add, entr(values), recording.offsets)
    certainty[:, recording.populations] = 1 - entropy / np.log(np.maximum(np.diff(recording.offsets), 2))
    return changes[1:, : 2 * wiring.edges], certainty[:, 2 * wiring.edges :]
