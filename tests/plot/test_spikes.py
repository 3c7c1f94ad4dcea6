import numpy as np
import pytest
from matplotlib.figure import Figure

import cortexbp as cb

NAME = r"cost in $\bad{ $"
CIRCUIT = cb.wire(cb.FactorGraph({NAME: ["_low", "$high"], "b": 10}, [([NAME, "b"], np.arange(1, 21).reshape(2, 10))]))
FIGURES = ["raster", "psth", "potentials", "fano"]


@pytest.fixture(scope="module")
def run():
    return cb.simulate(CIRCUIT, [{}, {}], neurons=cb.LIF(pool=10, potentials=NAME), duration=0.5, seed=0)


@pytest.mark.parametrize("name", FIGURES)
def test_figures_draw_users_names_on_their_own_or_given_axes(run, name, tmp_path):
    draw, figure = getattr(cb.plot, name), Figure()
    cb.plot.save(draw(run), tmp_path / "figure.png")
    assert draw(run, NAME, ax=figure.subplots()) is figure
    assert figure.axes[0].lines


@pytest.mark.parametrize("name", FIGURES)
def test_figures_say_once_why_the_run_is_approximate(run, name, monkeypatch):
    monkeypatch.setattr(type(run), "approximate", "spikes are noisy")
    shown = [text.get_text() for ax in getattr(cb.plot, name)(run).axes for text in ax.texts]
    assert shown.count("approximate: spikes are noisy") == 1


def test_the_raster_has_a_dot_for_each_spike(run):
    dots = [line for line in cb.plot.raster(run, NAME, trial=1).axes[0].lines if line.get_marker() == "."]
    for state, line in zip(("_low", "$high"), dots, strict=True):
        assert np.array_equal(line.get_xdata(), np.concatenate(run.spike_times(NAME, state, trial=1)))


def test_the_psth_averages_trials(run):
    line = cb.plot.psth(run, NAME, every=0.5).axes[0].lines[-1]
    spikes = sum(len(times) for trial in (0, 1) for times in run.spike_times(NAME, "$high", trial))
    assert np.asarray(line.get_ydata()) == pytest.approx(spikes / 20 / 0.5)


def test_bad_requests_are_named(run):
    for words, draw in {
        "needs a spiking run": lambda: cb.plot.raster(cb.exact(CIRCUIT.model)),
        "no trial 2": lambda: cb.plot.raster(run, trial=2),
        "between": lambda: cb.plot.raster(run, between=(0.3, 0.1)),
        "not recorded": lambda: cb.plot.potentials(run, "b"),
    }.items():
        with pytest.raises(cb.CortexBPError, match=words):
            draw()
