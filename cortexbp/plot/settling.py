"""The convergence figure."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cortexbp._util.arrays import Floats
from cortexbp.analysis import Reference, compare
from cortexbp.analysis.common import recorded_beliefs
from cortexbp.analysis.comparison import Truth
from cortexbp.analysis.exact_reference import is_answer_to
from cortexbp.circuit.selection import Selection
from cortexbp.exact import Posterior
from cortexbp.plot.style import BLACK, PALE, PURPLE, Where, finished, panels, title
from cortexbp.plot.traces import Traces, conditions, heading, make_room, name_ends, truth_name
from cortexbp.results import Run
from cortexbp.run.recording import PEAK_RATE

_FLOOR = 1e-16  # Zero has no place on a log scale, and below this all is rounding.
_MOST_TRIALS = 60
_DASHES = (0, (4, 2.5))


@dataclass(frozen=True)
class _TruthOverTime:
    """NaN, which leaves a gap in a line, stands for messages and for moments when the evidence is impossible."""

    values: Floats  # (frames, recorded units), in the trial shown
    errors: Floats  # (trials, frames): the largest over the recorded beliefs
    final_error: float  # Of the run's answer, in the trial shown
    from_loops: bool  # Whether nothing but the model's loops can have caused the final error

    @classmethod
    def of(cls, traces: Traces, against: Truth) -> "_TruthOverTime":
        comparison = compare(traces.run, against)
        (truth, impossible), (variables, units, _) = comparison.truth_over_time, recorded_beliefs(traces.run)
        values = np.full(traces.values.shape, np.nan)
        values[:, : len(units)] = truth[traces.trial][:, units]
        values[impossible[traces.trial]] = np.nan
        if comparison.impossible[traces.trial]:
            raise comparison.truth.evidence.impossible(traces.trial % len(comparison.truth.flat))
        errors = np.where(impossible, np.nan, comparison.errors_over_time.max(axis=-1))
        final = float(comparison.errors[traces.trial, variables].max())
        return cls(values, errors, final, final > 1e-5 and bool(_at_fixed_point_of(against, traces)))


def _at_fixed_point_of(against: Truth, traces: Traces) -> bool:
    """Whether intact belief propagation has settled on the very question that `against` answers exactly."""
    run, answer = traces.run, against.final if isinstance(against, Reference) else against
    return (
        isinstance(answer, Posterior)
        and is_answer_to(answer, run)
        and run.experiment.supports.is_exact_on_trees
        and not run.circuit.perturbations
        and np.ravel(run.residual)[traces.trial] < 1e-9
    )


def convergence(
    run: Run, against: Truth = None, *, populations: Selection = None, trial: int | None = None, ax: Where = None
) -> Figure:
    """Rates over time with the true posterior dashed, above the largest error and the residual on a log scale.

    run          a run that recorded beliefs
    against      `cb.exact(...)`, `cb.reference(run)`, which follows a protocol, or another run
    populations  those to name; by default the beliefs that move most, and the one that ends furthest from the truth
    trial        a position in a batch; by default, the first possible trial. The others' errors are grey
    ax           a list of axes, or one subplot to divide; by default, a new figure's

    The error covers every recorded belief.

    >>> import cortexbp as cb
    >>> run = cb.simulate(cb.wire(cb.examples.sprinkler()), {"W": "yes"}, schedule=cb.Sync(0.5), record="beliefs")
    >>> figure = cb.plot.convergence(run, against=cb.reference(run))
    """
    traces = Traces.of(run, trial)
    measured = None if against is None else _TruthOverTime.of(traces, against)
    truth = None if measured is None else measured.values
    final_errors = None if truth is None else np.nan_to_num(abs(traces.values[-1] - truth[-1]))
    named, faint = traces.units_to_draw(populations, final_errors)
    two = measured is not None or traces.recording.residual is not None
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
    title(top, heading(run, traces.trial), conditions(run, traces.trial), size=12, approximate=run.approximate)
    traces.time_axis(top)
    if two:
        _draw_errors(axes[1], traces, measured)
        axes[1].set_xlim(top.get_xlim())
        top.set_xlabel("")
        top.tick_params(labelbottom=False)
        figure.align_ylabels(axes)
    finished(figure)
    make_room(axes)
    return figure


def _digits(probability: float) -> str:
    return f"{probability:.2g}" if 0 < probability < 0.01 else f"{probability:.3f}"


def _draw_errors(ax: Axes, traces: Traces, measured: _TruthOverTime | None) -> None:
    ax.set_yscale("log")
    curves = [
        ("largest error", None if measured is None else measured.errors, BLACK),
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
    if measured is not None:
        meaning = "error of the read-out" if traces.run.experiment.supports.stochastic else "largest error"
        names[0] = f"{meaning}:  {measured.final_error:.2g}{'  (from loops)' * measured.from_loops}"
    name_ends(ax, np.maximum(ends, _FLOOR), names, [colour for *_, colour in shown])
