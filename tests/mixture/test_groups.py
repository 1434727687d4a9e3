"""The window's shares and the proposal of knots, against plain twins."""

import numpy as np
import pytest
from scipy import stats

from ocsearch.mixture import groups
from ocsearch.mixture.model import Model
from ocsearch.mixture.student import DEGREES
from ocsearch.mixture.window import Window, inside

WINDOW = Window(np.array([-1.0, 0.0, -90.0]), np.array([0.5, 3.0, 90.0]))
MEAN, VARIANCES = np.array([0.2, 0.4, 0.3]), np.array([0.6, 0.3, 0.1])


def on_each_axis(means, variances):
    return np.transpose(list(map(inside, WINDOW.low, WINDOW.high, means, variances)))


def test_a_windows_share_is_the_student_ts():
    low, high = (stats.t.cdf(edge, DEGREES, MEAN, np.sqrt(VARIANCES)) for edge in (WINDOW.low, WINDOW.high))
    assert on_each_axis(MEAN, VARIANCES)[0] == pytest.approx(high - low, abs=0.015)
    errors = np.r_[VARIANCES / 2, 0, 0, 0]
    assert WINDOW.share(MEAN, errors, errors[:, None]) == pytest.approx(np.prod(high - low), abs=0.015)


def test_a_windows_derivatives_are_finite_differences():
    share, by_mean, by_variance = on_each_axis(MEAN, VARIANCES)
    assert np.log(on_each_axis(MEAN + 1e-6, VARIANCES)[0] / share) / 1e-6 == pytest.approx(by_mean, abs=1e-4)
    assert np.log(on_each_axis(MEAN, VARIANCES + 1e-6)[0] / share) / 5e-7 == pytest.approx(by_variance, abs=1e-4)


def test_promises_are_the_plain_sums():
    rng, n = np.random.default_rng(0), 200
    errors = np.vstack([rng.uniform(0.01, 0.03, (3, n)), np.zeros((3, n))])
    stars = groups.Points(*rng.uniform(0, 1, (2, n)), rng.normal(0, 0.2, (3, n)), errors)
    unexplained, seeds = rng.uniform(0.001, 0.01, n), np.arange(5)
    knot = Model(0.0, 0.0, 0.1, np.zeros(3), 0.1, slope=groups.SLOPE)
    found = groups.promises(stars, unexplained, seeds, knot.r50_deg, knot.spread())
    for seed in seeds:
        x, y = stars.x - stars.x[seed], stars.y - stars.y[seed]
        about = groups.Points(x, y, stars.values - stars.values[:, [seed]], errors + errors[:, [seed]])
        counted = (groups.WIDTH * (x**2 + y**2) / 0.1**2 < groups.FARTHEST - 1) & (np.arange(n) != seed)
        odds = (groups.shape(knot, about) * unexplained)[counted]
        assert found[:, seed] == pytest.approx([np.log1p(count * odds).sum() - count for count in groups.KNOT_STARS])
