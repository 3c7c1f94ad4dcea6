import gc
import subprocess
import sys
import warnings
import weakref
from functools import cache
from itertools import combinations, pairwise
from types import SimpleNamespace

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

import cortexbp as cb
from cortexbp.plot.style import label

SPRINKLER = cb.wire(cb.examples.sprinkler())
WET = {"W": "yes"}
RAIN_GIVEN_WET = 0.02 * 0.836 / 0.2872
AWKWARD = [r"$\bad{$ & <b>", "_hidden\nname", "a very long name " * 20]


def setting(model, evidence=None, clusters=False, truth=True, **options):
    run = cb.simulate(cb.wire(model, clusters), evidence, record="all", seed=0, **options)
    return SimpleNamespace(run=run, truth=cb.reference(run) if truth else None)


def chain_named(names):
    cpts = [cb.CPT(names[0], [], [0.3, 0.7])]
    cpts += [cb.CPT(child, [parent], [[0.9, 0.1], [0.2, 0.8]]) for parent, child in pairwise(names)]
    return cb.BayesNet(dict.fromkeys(names, names[:2]), cpts, name=names[0])


SETTINGS = {
    "awkward names": cache(lambda: setting(chain_named(AWKWARD))),
    "clusters": cache(lambda: setting(cb.examples.asia(), {"xray": "yes"}, clusters=True)),
    "no messages": cache(lambda: setting(cb.FactorGraph({"a": 1, "b": 400}))),
    "grid": cache(lambda: setting(cb.generators.ising_grid(14), truth=False, max_sweeps=3)),
    "batch and protocol": cache(
        lambda: setting(cb.examples.sprinkler(), cb.Stimulus([WET, {}], 0.02, ramp=0.02), duration=0.06)
    ),
}
FIGURES = {
    "model": lambda case, **where: cb.plot.model(case.run.model, **where),
    "circuit": lambda case, **where: cb.plot.circuit(case.run, **where),
    "weights": lambda case, **where: cb.plot.weights(case.run, most=2, **where),
    "rates": lambda case, **where: cb.plot.rates(case.run, **where),
    "heatmap": lambda case, **where: cb.plot.heatmap(case.run, **where),
    "beliefs": lambda case, **where: cb.plot.beliefs(case.run, case.truth, **where),
    "convergence": lambda case, **where: cb.plot.convergence(case.run, case.truth, **where),
}


def texts(figure):
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


def lines(figure):
    return {line.get_label(): line.get_xydata() for ax in figure.axes for line in ax.lines}


def drawn(figure):
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # A missing glyph, or a layout that collapsed.
        figure.draw_without_rendering()
    return figure


@pytest.mark.parametrize("name", FIGURES)
@pytest.mark.parametrize("kind", SETTINGS)
def test_every_figure_fits_its_page(kind, name):
    if (kind, name) == ("no messages", "weights"):
        with pytest.raises(cb.CortexBPError, match="no weights"):
            FIGURES[name](SETTINGS[kind]())
        return
    before = dict(mpl.rcParams)
    figure = drawn(FIGURES[name](SETTINGS[kind]()))
    page, ink = figure.bbox_inches.padded(0.03), figure.get_tightbbox()
    assert page.contains(*ink.min)
    assert page.contains(*ink.max)
    assert dict(mpl.rcParams) == before


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_draws_in_given_axes(name):
    figure = Figure()
    mine, other = figure.subplots(1, 2)
    assert FIGURES[name](SETTINGS["awkward names"](), ax=mine) is figure
    assert mine.has_data()
    assert not other.has_data()
    assert all(ax.get_position().x1 < other.get_position().x0 for ax in figure.axes if ax is not other)


@pytest.mark.parametrize("name", ["circuit", "rates", "heatmap", "beliefs", "convergence", "grid", "animate"])
def test_a_figure_of_a_run_says_why_it_is_approximate(name):
    def says_so(clusters):
        run = cb.simulate(cb.wire(cb.generators.ising_grid(2), clusters), record="all")
        figure = getattr(cb.plot, name)(run)
        figure.figure.draw_without_rendering()
        return any("approximate: " in text.get_text() for text in texts(figure.figure))

    assert (says_so(clusters=False), says_so(clusters=True)) == (True, False)


def test_figures_of_schedules_and_of_learning_say_why_they_are_approximate():
    asia = cb.examples.asia()
    fit = cb.fit(asia, cb.sample(asia, 20, seed=0, missing=0.5), clusters=False, max_iterations=2)
    schedules = cb.compare_schedules(cb.wire(asia), None, "sync", seeds=1)
    for figure in (cb.plot.learning_curve(fit), cb.plot.schedule_comparison(schedules)):
        assert any("approximate: the circuit has loops" in text.get_text() for text in texts(figure))


@pytest.mark.parametrize("name", ["circuit", "rates", "heatmap", "beliefs", "convergence"])
def test_a_long_reason_stays_on_the_page_and_under_the_heading(name, monkeypatch):
    case = SETTINGS["clusters"]()
    monkeypatch.setattr(type(case.run), "approximate", "the circuit has loops, and $ is at stake; " * 4)
    figure = drawn(FIGURES[name](case))
    [reason] = [text for text in texts(figure) if text.get_text().startswith("approximate")]
    box = reason.get_window_extent()
    assert figure.bbox.contains(*box.max)
    assert not any(box.overlaps(text.get_window_extent()) for text in texts(figure) if text is not reason)


def test_weights_come_in_the_order_asked():
    names = [SPRINKLER.naming.population(edge) for edge in (3, 0, 2)]
    assert [ax.get_title("left") for ax in cb.plot.weights(SPRINKLER, names).axes[:3]] == names


def test_names_beside_lines_stay_on_a_plain_figure():
    figure = Figure()
    drawn(FIGURES["convergence"](SETTINGS["clusters"](), ax=figure.subplots()))
    assert figure.get_tightbbox().x1 < figure.get_figwidth()


def test_a_hub_is_drawn_with_whole_factors():
    cpts = [cb.CPT("hub", [], [0.5, 0.5])] + [cb.CPT(f"c{n}", ["hub"], np.eye(2)) for n in range(40)]
    circuit = cb.wire(cb.BayesNet({cpt.child: 2 for cpt in cpts}, cpts))
    (close,) = cb.plot.circuit(circuit, around="hub", most=7).axes
    assert len(close.images) == 3
    assert {"hub", "c0", "c1", "c2"} < {text.get_text() for text in close.texts}


def test_japanese_names_find_a_font():
    if not any("CJK" in name or "Gothic" in name for name in font_manager.get_font_names()):
        pytest.skip("no Japanese font is installed")
    case = setting(chain_named(["雨が降っている", "芝生"]))
    for make in FIGURES.values():
        assert any("芝生" in text.get_text() for text in texts(drawn(make(case))))


def test_labels_keep_both_ends_and_their_dollars():
    assert label("left " + "x" * 99 + " right", 12) == "left …right"
    assert label("雨" * 20, 10) == "雨雨…雨雨"
    assert label("$5 or $6") == r"\$5 or \$6"


def test_convergence_shows_the_rates_the_truth_and_the_error():
    run = cb.simulate(SPRINKLER, WET, record="beliefs")
    figure = cb.plot.convergence(run, against=cb.exact(run.model, WET))
    top, bottom = figure.axes
    assert lines(figure)["R = yes"] == pytest.approx(np.array([[0, 0.02], [1, RAIN_GIVEN_WET]]))
    assert "W = yes" not in lines(figure)
    assert any(line.get_ydata() == pytest.approx([RAIN_GIVEN_WET] * 2) for line in top.lines if line.is_dashed())
    assert lines(figure)["largest error"][:, 1] == pytest.approx([0.2 * 0.9016 / 0.2872 - 0.2, 0], abs=1e-12)
    assert (bottom.get_yscale(), top.get_title("left")) == ("log", "sprinkler: converged after 1 sweep")
    assert {"residual", "largest error"} & set(lines(cb.plot.convergence(run))) == {"residual"}


def test_only_loop_error_is_put_down_to_loops():
    def blames_loops(run, truth):
        return any("from loops" in text.get_text() for text in texts(cb.plot.convergence(run, truth)))

    seen = {"xray": "yes", "dysp": "yes"}
    run = cb.simulate(cb.wire(cb.examples.asia()), seen, record="beliefs")
    assert blames_loops(run, cb.exact(run.model, seen))
    assert not blames_loops(run, cb.exact(run.model))
    assert not blames_loops(cb.rerun(run, max_sweeps=1), cb.reference(run))
    assert not blames_loops(cb.rerun(run, perturb=cb.Quantise(4)), cb.reference(run))


def test_the_truth_follows_a_protocol():
    run = cb.simulate(SPRINKLER, cb.Stimulus(WET, 0.02), duration=0.04, record="beliefs")
    top = cb.plot.convergence(run, cb.reference(run), populations="R").axes[0]
    assert [line.get_ydata() for line in top.lines if line.get_linestyle() == "--"][1] == pytest.approx(
        [0.02] * 3 + [RAIN_GIVEN_WET] * 2
    )


def test_the_worst_belief_is_named_on_alarm(shared):
    model = cb.read(shared / "bn/alarm.bif")
    run = cb.simulate(cb.wire(model), {"BP": "LOW"}, record="beliefs")
    figure = drawn(cb.plot.convergence(run, cb.exact(model, {"BP": "LOW"})))
    assert "EXPCO2 = LOW" in lines(figure)
    for picture in (figure, drawn(cb.plot.model(model))):
        boxes = [text.get_window_extent() for text in picture.axes[0].texts]
        assert len(boxes) >= 7
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_spikes_have_no_residual_and_a_run_is_not_called_exact():
    spikes = cb.simulate(SPRINKLER, WET, neurons=cb.LIF(pool=10), duration=0.2, seed=0)
    figure = drawn(cb.plot.convergence(spikes, against=cb.simulate(SPRINKLER, WET)))
    assert {"residual", "largest error"} & set(lines(figure)) == {"largest error"}
    assert not any("exact" in text.get_text() for text in texts(figure))
    assert len(cb.plot.convergence(spikes).axes) == 1
    assert any(text.get_text().startswith(f"S = yes:  {spikes.beliefs['S']['yes']:.3f}") for text in texts(figure))
    assert drawn(cb.plot.circuit(spikes)).axes[0].images


def test_a_batch_shows_its_first_possible_trial():
    trials = [{"either": "yes", "lung": "no", "tub": "no"}, {"smoke": "yes"}]
    run = cb.simulate(cb.wire(cb.examples.asia()), trials, record="beliefs")
    assert lines(cb.plot.rates(run, "lung"))["lung = yes"][-1, 1] == pytest.approx(10)
    with pytest.raises(cb.ImpossibleEvidence):
        cb.plot.convergence(run, trial=0)


def test_weights_and_beliefs_are_the_models_numbers():
    (matrix,) = cb.plot.weights(SPRINKLER, "R->C").axes[0].images
    assert matrix.get_array().tolist() == [[0.7, 0.3], [0.005, 0.995]]
    (changed,) = cb.plot.weights(SPRINKLER.perturbed(cb.SetWeights("R->C", [[1, 2], [3, 4]])), "R->C").axes[0].images
    assert changed.get_array().tolist() == [[1, 3], [2, 4]]
    run = cb.simulate(SPRINKLER, WET, record="beliefs")
    bars = cb.plot.beliefs(run, variables="R").axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx([1 - RAIN_GIVEN_WET, RAIN_GIVEN_WET])
    mesh = cb.plot.heatmap(run, "R", peak=None).axes[0].collections[0]
    assert mesh.get_array()[1].tolist() == pytest.approx([0.02, RAIN_GIVEN_WET])


def test_a_grid_is_found_and_drawn_row_by_row():
    fields = np.arange(6.0).reshape(2, 3) / 5
    model = cb.generators.ising_grid(2, 3, field=fields, coupling=0)
    (image,) = drawn(cb.plot.grid(cb.exact(model))).axes[0].images
    assert np.asarray(image.get_array()) == pytest.approx(1 / (1 + np.exp(-2 * fields)))


def test_parents_are_above_their_children():
    model = cb.examples.asia()
    heights = {text.get_text(): text.get_position()[1] for text in cb.plot.model(model).axes[0].texts}
    assert all(heights[parent] > heights[name] for name in model.variables for parent in model.parents(name))
    near = {text.get_text() for text in cb.plot.model(model, around="tub", most=3).axes[0].texts}
    assert near & set(model.variables) == {"asia", "tub", "either"}


def test_messages_flow_up_from_the_evidence_and_the_animation_saves(tmp_path):
    run = cb.simulate(cb.wire(chain_named(["a", "b"])), {"b": "a"}, record=cb.Record("all", sends=True))
    flow = cb.plot.animate(run, frames=7)
    dots, heights = flow.figure.axes[0].collections[-1], []
    for frame in flow.new_frame_seq():
        flow._func(frame)
        heights.append(dots.get_offsets()[:, 1].tolist())
    means = [np.mean(frame) for frame in heights[:-1]]
    assert sorted(np.sign(np.diff(means))[[0, 1, 3, 4]]) == [-1, -1, 1, 1]
    assert heights[-1] == []
    cb.plot.save(flow, tmp_path / "flow.gif", dpi=40)
    with Image.open(tmp_path / "flow.gif") as movie:
        assert movie.n_frames == 7
    assert "<script" in flow._repr_html_()


def test_saving(tmp_path):
    figure = cb.plot.model(cb.examples.sprinkler())
    for name, start in {"a.PNG": b"\x89PNG", "a.svg": b"<?xml", "a.pdf": b"%PDF"}.items():
        cb.plot.save(figure, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert figure._repr_png_().startswith(b"\x89PNG")
    figure.text(0, 0, r"$\bad{$")
    with pytest.raises(ValueError, match="bad"):
        cb.plot.save(figure, tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_text().rstrip().endswith("</svg>")
    for name, words in {"a.bmp": r"\.png, \.svg or \.pdf", "none/a.png": "no folder"}.items():
        with pytest.raises(cb.CortexBPError, match=words):
            cb.plot.save(figure, tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 3


def test_figures_are_freed_and_matplotlib_loads_late():
    figure = weakref.ref(cb.plot.model(cb.examples.sprinkler()))
    gc.collect()
    assert figure() is None
    code = "import sys, cortexbp as cb; a = 'matplotlib' in sys.modules; cb.plot.model(cb.examples.asia());"
    code += "assert not a and 'matplotlib.pyplot' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda run: cb.plot.convergence(cb.simulate(SPRINKLER)), "recorded nothing"),
        (lambda run: cb.plot.convergence(run, cb.exact(cb.examples.asia())), "other variables"),
        (lambda run: cb.plot.rates(run, "S"), "S was not recorded"),
        (lambda run: cb.plot.rates(run, trial=1), "no trial 1"),
        (lambda run: cb.plot.rates(run, ax="left"), "ax must be"),
        (lambda run: cb.plot.animate(run), 'record="all"'),
        (lambda run: cb.plot.grid(run), "give shape"),
        (lambda run: cb.plot.circuit(run.model), "a circuit or a run, not BayesNet"),
        (lambda run: cb.plot.model(cb.generators.ising_grid(400)), "around="),
    ],
)
def test_mistakes_are_named(draw, words):
    with pytest.raises(cb.CortexBPError, match=words):
        draw(cb.simulate(SPRINKLER, record="R"))
