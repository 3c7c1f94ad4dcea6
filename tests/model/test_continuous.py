from itertools import pairwise

import numpy as np
import pytest
from scipy import special
from scipy.stats import norm

import cortexbp as cb

X = cb.Quantity("x", -1, 1, 5)
ANGLE = cb.Quantity("angle", 0, 360, 4, circular=True)
engines = pytest.mark.parametrize(
    "infer", [cb.exact, lambda model, seen: cb.simulate(cb.wire(model), seen)], ids=["exact", "circuit"]
)


def assert_falls(errors, below):
    assert all(finer < coarser / 2 for coarser, finer in pairwise(errors)), errors
    assert errors[-1] < below


@engines
def test_two_cues_combine_by_their_precisions(infer):
    def error(units):
        place, seen, heard = (cb.Quantity(name, -12, 12, units) for name in ("place", "seen", "heard"))
        cpts = [
            place.cpt(lambda x: norm.pdf(x, 0, 2)),
            seen.cpt(lambda cue, x: norm.pdf(cue, x, 0.6), place),
            heard.cpt(lambda cue, x: norm.pdf(cue, x, 1.2), place),
        ]
        model = cb.BayesNet({each.name: each.states for each in (place, seen, heard)}, cpts)
        beliefs = infer(model, {"seen": seen.nearest(2), "heard": heard.nearest(-2)}).beliefs
        variance = 1 / (1 / 4 + 1 / 0.36 + 1 / 1.44)
        mean = variance * (2 / 0.36 - 2 / 1.44)
        return max(abs(place.mean(beliefs) - mean), abs(place.variance(beliefs["place"]) - variance))

    assert_falls([error(units) for units in (13, 25, 49, 97)], below=1e-9)


@engines
def test_a_linear_gaussian_chain_matches_its_closed_form(infer):
    gain, drift, noise, readings = 0.8, 0.5, 0.7, np.array([0.3, -0.4, 1.1, 0.9, 0.2])
    innovations = (np.eye(5) - gain * np.eye(5, k=-1)) / np.array([1, *[drift] * 4])[:, None]
    covariance = np.linalg.inv(innovations.T @ innovations + np.eye(5) / noise**2)
    expected = np.array([covariance @ readings / noise**2, covariance.diagonal()]).T

    def error(units):
        steps = [cb.Quantity(f"x{step}", -8, 8, units) for step in range(5)]
        cpts = [steps[0].cpt(norm.pdf)]
        cpts += [now.cpt(lambda x, old: norm.pdf(x, gain * old, drift), before) for before, now in pairwise(steps)]
        model = cb.BayesNet({step.name: step.states for step in steps}, cpts)
        seen = {x.name: x.likelihood(norm(y, noise).pdf) for x, y in zip(steps, readings, strict=True)}
        beliefs = infer(model, seen).beliefs
        return np.abs([(step.mean(beliefs), step.variance(beliefs)) for step in steps] - expected).max()

    assert_falls([error(units) for units in (11, 21, 41, 81)], below=1e-9)


@engines
def test_von_mises_cues_add_as_vectors_across_the_seam(infer):
    total = 4 * np.exp(1j * np.radians(340)) + 2 * np.exp(1j * np.radians(25))

    def error(units):
        angle = cb.Quantity("angle", 0, 360, units, circular=True)
        model = cb.FactorGraph(
            {"angle": angle.states}, [angle.factor(lambda a: np.exp(4 * np.cos(np.radians(a - 340))))]
        )
        beliefs = infer(model, {"angle": angle.likelihood(lambda a: 2 * np.cos(np.radians(a - 25)), log=True)}).beliefs
        length = special.i1(abs(total)) / special.i0(abs(total))
        return max(abs(angle.mean(beliefs) - np.angle(total, deg=True) % 360), abs(angle.resultant(beliefs) - length))

    assert_falls([error(units) for units in (4, 8, 16, 32)], below=1e-9)


def test_grids_and_their_names():
    assert X.states == ("-1", "-0.5", "0", "0.5", "1")
    assert ANGLE.values.tolist() == [0, 90, 180, 270]
    assert (X.nearest(0.3), ANGLE.nearest(350), ANGLE.nearest(-80)) == ("0.5", "0", "270")
    for low, high in ((1e-12, 2e-12), (1e6, 1e6 + 1e-3), (-1e9, 1e9)):
        quantity = cb.Quantity("q", low, high, 1000)
        assert np.abs(np.array(quantity.states, dtype=float) - quantity.values).max() < (high - low) * 1e-6


def test_circular_read_out_by_hand():
    assert (ANGLE.mean([1, 0, 0, 1]), ANGLE.variance([1, 0, 0, 1])) == pytest.approx((315, 45**2))
    assert ANGLE.mean([2, 1, 0, 1]) == 0
    assert ANGLE.resultant([1, 0, 0, 1]) == pytest.approx(0.5**0.5)


def test_a_belief_that_points_nowhere_has_no_mean():
    assert ANGLE.mean([[1, 1, 1, 1], [1, 0, 1, 0], [0, 1, 0, 0]]).tolist() == [None, None, 90]
    assert ANGLE.variance([[1, 1, 1, 1], [0, 1, 0, 0]]).tolist() == [None, 0]
    assert ANGLE.resultant([1, 1, 1, 1]) == pytest.approx(0)
    with pytest.raises(cb.CortexBPError, match="no direction"):
        ANGLE.mean([1, 1, 1, 1])


def test_batches_mask_impossible_trials():
    model = cb.FactorGraph({"x": X.states}, [X.factor(lambda x: x >= 0)])
    beliefs = cb.exact(model, [{}, {"x": "-1"}, {"x": X.nearest(1)}]).beliefs
    assert X.mean(beliefs).tolist() == [pytest.approx(0.5), None, 1]
    assert X.variance(beliefs["x"]).tolist() == [pytest.approx(1 / 6), None, 0]


def test_arguments_come_in_the_order_of_the_quantities():
    assert X.factor(lambda x, angle: angle + x + 1, ANGLE).table[0].tolist() == [0, 90, 180, 270]
    cpt = X.cpt(lambda x, angle, other: x == np.where(angle == 90, other, 0), [ANGLE, cb.Quantity("o", -1, 1, 3)])
    assert (cpt.parents, cpt.rows[1].argmax(axis=-1).tolist()) == (["angle", "o"], [0, 2, 4])


def test_logarithms_keep_a_far_tail():
    assert X.cpt(lambda x: norm.logpdf(x, 500), log=True).rows == pytest.approx([0, 0, 0, 0, 1])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: cb.Quantity("q", 1, 1, 5), "high end of 'q'"),
        (lambda: cb.Quantity("q", 0, 1, 1), "units of 'q'"),
        (lambda: X.nearest(1.5), "at most 1"),
        (lambda: X.cpt(lambda x, angle: norm.pdf(x, angle), ANGLE), "zero at every unit where angle=90"),
        (lambda: X.cpt(lambda x, c: 1, ["c"]), "must be a Quantity"),
        (lambda: X.likelihood(lambda x: x), "-1.0 where x=-1"),
        (lambda: X.likelihood(lambda x: np.nan, log=True), "is nan"),
        (lambda: X.likelihood(lambda x: [1, 2]), r"shape \(2,\)"),
        (lambda: X.mean([1, 2]), r"\(..., 5\)"),
        (lambda: X.mean(np.zeros(5)), "all zero"),
        (lambda: X.mean(cb.exact(cb.FactorGraph({"x": 5})).beliefs), "not over the states"),
        (lambda: X.resultant(np.ones(5)), "not circular"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(cb.CortexBPError, match=message):
        action()


def test_a_trial_without_a_mean_does_not_read_as_zero():
    place = cb.Quantity("place", 0, 1, 2)
    for rates in [[1, 3], [0, 0]], [[1, 3], [np.nan, np.nan]]:
        np.testing.assert_equal(np.asarray(place.mean(rates)), [0.75, np.nan])
