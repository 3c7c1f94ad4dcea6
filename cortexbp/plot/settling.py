"""The convergence figure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cortexbp.analysis.comparison import Truth
from cortexbp.circuit.selection import Selection
from cortexbp.plot.style import BLACK, PALE, PURPLE, Where, finished, panels, title
from cortexbp.plot.traces import Traces, conditions, heading, make_room, name_ends
from cortexbp.plot.truth import TrueCourse, truth_name
from cortexbp.results import Run
from cortexbp.run.recording import PEAK_RATE

_FLOOR = 1e-16  # Zero has no place on a log scale, and below this all is rounding.
_MOST_TRIALS = 60
_DASHES = (0, (4, 2.5))


def convergence(
    run: Run, against: Truth = None, *, populations: Selection = None, trial: int | None = None, ax: Where = None
) -> Figure:
    """Rates over time with the true posterior dashed, above the largest error and the residual on a log scale.

    `against` is `cb.exact(...)`, `cb.reference(run)`, which follows a protocol, or another run. Without `populations`,
    the beliefs that move most are named, with the one that ends furthest from the truth. The error covers
    every recorded belief. A batch shows one `trial`, with the others' errors in grey.
    """
    traces = Traces.of(run, trial)
    course = None if against is None else TrueCourse.of(traces, against)
    truth = None if course is None else course.values
    misses = None if truth is None else np.nan_to_num(abs(traces.values[-1] - truth[-1]))
    named, faint = traces.telling(populations, misses)
    two = course is not None or traces.recording.residual is not None
    figure, axes = panels(ax, 1 + two, 1, (8.2, 3.9 + 1.7 * two), height_ratios=[2.1, 1][: 1 + two])
    top = axes[0]
    colours = traces.draw(top, named, faint)
    ends, names = traces.values[-1, named], traces.names(named)
    names = [f"{name}:  {_digits(final)}" for name, final in zip(names, traces.finals[named], strict=True)]
    keys = [Line2D([], [], color=BLACK, lw=1.7, label="circuit")]
    if truth is not None:
        word = truth_name(against)
        keys.append(Line2D([], [], color=BLACK, lw=1, linestyle=_DASHES, label=word))
        for at, unit in enumerate(named):
            if not np.isnan(truth[-1, unit]):  # A message has no true value.
                top.plot(traces.clock, truth[:, unit], color=colours[at], lw=1, ls=_DASHES, drawstyle="steps-pre")
                names[at] += f"  ({word} {_digits(truth[-1, unit])})"
    if len(faint):
        keys.append(Line2D([], [], color=PALE, lw=1, label="others"))
    top.set(ylabel=f"belief  (rate / {PEAK_RATE:g} Hz)", ylim=(-0.02 * top.get_ylim()[1], None))
    if len(keys) > 1:
        tight = {"columnspacing": 1, "handletextpad": 0.5, "borderpad": 0.1, "fontsize": 8.5}
        axes[-1].legend(handles=keys, loc="upper left", bbox_to_anchor=(1.03, -0.06), ncols=3, frameon=False, **tight)
    name_ends(top, ends, names, colours)
    title(top, heading(run, traces.trial), conditions(run, traces.trial), size=12)
    traces.time_axis(top)
    if two:
        _distances(axes[1], traces, course)
        axes[1].set_xlim(top.get_xlim())
        top.set_xlabel("")
        top.tick_params(labelbottom=False)
        figure.align_ylabels(axes)
    finished(figure)
    make_room(axes)
    return figure


def _digits(probability: float) -> str:
    return f"{probability:.2g}" if 0 < probability < 0.01 else f"{probability:.3f}"


def _distances(ax: Axes, traces: Traces, course: TrueCourse | None) -> None:
    ax.set_yscale("log")
    curves = [
        ("largest error", None if course is None else course.errors, BLACK),
        ("residual", traces.recording.residual, PURPLE),
    ]
    shown = [(name, values, colour) for name, values, colour in curves if values is not None]
    others = [trial for trial in np.flatnonzero(~traces.run.impossible)[:_MOST_TRIALS] if trial != traces.trial]
    if others:
        ax.plot(traces.clock, np.maximum(shown[0][1][others], _FLOOR).T, color=PALE, lw=0.6)
    for name, values, colour in shown:
        curve = np.maximum(values[traces.trial], _FLOOR)
        ax.plot(traces.clock, curve, color=colour, lw=1.5, marker=traces.marker, ms=3.2, label=name)
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, 10 ** np.floor(np.log10(low))), max(high, 1.0))
    ax.set_ylabel(", ".join(name.split()[-1] for name, _, _ in shown))
    ax.grid(axis="y", color="#EEEEEE", linewidth=0.7)
    ax.tick_params(axis="y", which="minor", left=False, labelleft=False)
    ax.set_axisbelow(True)
    traces.time_axis(ax)
    ends = np.array([values[traces.trial, -1] for _, values, _ in shown])
    names = [f"{name}:  {end:.2g}" for (name, _, _), end in zip(shown, ends, strict=True)]
    if course is not None:
        meaning = "largest error" if traces.run.experiment.neurons is None else "error of the read-out"
        names[0] = f"{meaning}:  {course.final_error:.2g}{'  (from loops)' * course.from_loops}"
    name_ends(ax, np.maximum(ends, _FLOOR), names, [colour for *_, colour in shown])
