"""Finding the peaks of an isochrone fit's posterior."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.photometry.fit.beliefs import A_V, AGE, DIFFERENTIAL, DIMENSIONS, HALO_METALLICITY, METALS, MODULUS
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.posterior import DIFFERENTIAL_SCATTER, Posterior, usual_differential_a_v
from ocsearch.photometry.models.extinction import MAX_A_V, extinction
from ocsearch.stars import Floats, Integers

#: The widest that a peak is taken to be, in age, modulus, A_V and any other coordinate; and as a share of its range.
WIDEST, WIDEST_SHARE = (0.3, 0.7, 1.0, 3.0), 0.4
#: The rival ages that are tried around the best one, in dex.
AGE_OFFSETS = (-0.7, -0.4, -0.2, 0.0, 0.2, 0.4, 0.7)
#: The multiples of Newton's step that are tried.
STRIDES = np.array([[0.15], [0.5], [1.2], [3.0]])
#: Step of the numerical derivatives.
STEP = 1e-5


class Effort(NamedTuple):
    """The steps of a rough search's grid, in modulus and A_V; how many of its ages are climbed, and how far."""

    modulus_step: float
    a_v_step: float
    starts: int
    iterations: int


#: The first seeks every rival of the best solution; the second, only a peak that is far higher than the others.
THOROUGH, QUICK = Effort(0.4, 0.3, 15, 6), Effort(1.0, 0.6, 7, 4)


def find_peaks(posterior: Posterior, coarse_tracks: Tracks) -> tuple[Floats, Floats, Floats]:
    """The distinct peaks, as `climb` gives them."""
    first = points, heights, covariances = climb(posterior, rough_peaks(posterior, coarse_tracks)[:6], 10)
    # Age, metallicity, distance and dust trade against each other along ridges with several summits.
    best = np.argmax(heights)
    strides = np.array([covariances[best, i] / covariances[best, i, i] * by for i, by in ((METALS, 1), (AGE, 0.07))])
    second = climb(posterior, points[best] + np.vstack([strides, -strides]), 10)
    points, heights, covariances = map(np.concatenate, zip(first, second, strict=True))
    keep = _distinct(points, heights, 0.03, 9)
    return points[keep], heights[keep], covariances[keep]


def rough_peaks(posterior: Posterior, coarse_tracks: Tracks, effort: Effort = THOROUGH) -> Floats:
    """The peaks of a blurred model of a few of the stars, highest first."""
    coarse = replace(posterior, tracks=coarse_tracks, sample=posterior.sample.thinned(100), blur=2.5)
    points, heights, _ = climb(coarse, _scan(coarse, effort), effort.iterations)
    return points[_distinct(points, heights, 0.12, 15)]


def age_spread(posterior: Posterior, best: Floats) -> float:
    """The root mean square distance in log age from ``best``, under the likelihood of a sixth of the stars.

    The models' errors are shared by neighbouring stars, so an age that loses by a few in ln L is not ruled out.
    """
    points, heights, _ = climb(posterior, best + np.outer(AGE_OFFSETS, np.eye(len(best))[AGE]), 5, at_age=True)
    # The root of the drop is nearly straight, where the drop itself is a parabola.
    roots = np.sqrt(heights.max() - heights) * np.sign(np.arange(len(heights)) - heights.argmax())
    ages = np.linspace(points[0, AGE], points[-1, AGE], 141)
    weights = np.exp(-(np.interp(ages, points[:, AGE], roots) ** 2) / 6)
    return float(np.sqrt(weights @ (ages - best[AGE]) ** 2 / weights.sum()))


def _scan(posterior: Posterior, effort: Effort) -> Floats:
    """The best distance and extinction on a grid, for each pair of ages and for a globular cluster."""
    low, high = posterior.bounds
    near, far = np.clip(posterior.sightline.modulus_range(3), low[MODULUS], high[MODULUS])
    moduli = np.linspace(near, far, 2 * min(int((far - near) / effort.modulus_step + 1), 20) + 1)[1::2]
    ages = np.r_[np.linspace(low[AGE], high[AGE], 28), np.clip([10.04, 10.1], low[AGE], high[AGE])]
    grid = np.stack(np.meshgrid(ages, moduli, _extinctions(posterior, effort.a_v_step), indexing="ij"), axis=-1)
    trials = np.zeros((len(ages) // 2, 2 * grid[0].size // 3, DIMENSIONS))
    trials[..., [AGE, MODULUS, A_V]] = grid.reshape(len(trials), -1, 3)
    if posterior.metallicity_scatter and not posterior.sightline.priors["metallicity"]:
        offset = HALO_METALLICITY - posterior.metallicity(trials[-1] * (np.arange(DIMENSIONS) == MODULUS))
        trials[-1, :, METALS] = np.maximum(offset / posterior.metallicity_scatter, low[METALS])
    trials = np.clip(trials, low, high)
    # Extra differential reddening, free of its prior, bridges the grid's steps.
    trials[..., DIFFERENTIAL] = np.log1p(0.25 / usual_differential_a_v(trials[..., A_V])) / DIFFERENTIAL_SCATTER - 1
    values = posterior(trials.reshape(-1, DIMENSIONS)).reshape(len(trials), -1) + trials[..., DIFFERENTIAL] ** 2 / 2
    ages = np.sort(np.argsort(-values.max(axis=1), kind="stable")[: effort.starts])
    return trials[ages, values.argmax(axis=1)[ages]]


def _extinctions(posterior: Posterior, step: float) -> Floats:
    """The values of A_V that leave the bluer stars with a colour that stars can have."""
    diagram, colour, a_v = posterior.tracks.diagram, posterior.sample.colour, np.linspace(0, MAX_A_V, 100)
    reddening = extinction(diagram.blue, 0.5, a_v) - extinction(diagram.red, 0.5, a_v)
    blue, bright_blue = np.quantile(colour, 0.15), np.quantile(colour[:15], 0.15)  # faint stars may be too blue
    least, most = np.interp([blue - 1.6, max(blue, bright_blue) + 0.4], reddening, a_v)
    return np.linspace(least, most, min(int((most - least) / step) + 2, 20))


def _distinct(points: Floats, heights: Floats, apart: float, depth: float) -> list[int]:
    """The points within ``depth`` of the highest, without those that repeat a higher one."""
    kept: list[int] = []
    places = points[:, [AGE, MODULUS, A_V]] / (apart * np.array([1, 2, 2]))
    for index in np.argsort(-heights, kind="stable"):
        if heights[index] > heights.max() - depth and (np.abs(places[kept] - places[index]).max(axis=1) > 1).all():
            kept.append(int(index))
    return kept


def climb(posterior: Posterior, starts: Floats, iterations: int, at_age: bool = False) -> tuple[Floats, Floats, Floats]:
    """The peak above each start, or with ``at_age`` the best of its age: its place, log posterior and covariance.

    Newton's method, with the curvature taken from the products of the stars' own gradients (Berndt, Hall, Hall &
    Hausman 1974), which needs no second derivatives and is never negative.
    """
    low, high = posterior.bounds
    points, heights = np.clip(starts, low, high), np.full(len(starts), -np.inf)
    curvatures, moving = np.empty((len(starts), len(low), len(low))), np.arange(len(starts))
    for _ in range(iterations):
        here = points[moving]
        heights[moving], gradient, curvature = _expand(posterior, here)
        curvatures[moving] = curvature
        pinned = ((here <= low) & (gradient < 0)) | ((here >= high) & (gradient > 0))
        pinned[:, AGE] |= at_age
        step = np.linalg.solve(curvature + 1e9 * pinned[:, None] * np.eye(len(low)), gradient[..., None])[..., 0]
        tries = np.clip(here[:, None] + STRIDES * step[:, None], low, high)
        values = posterior(tries.reshape(-1, len(low))).reshape(len(here), -1)
        gain = values.max(axis=1) - heights[moving]
        points[moving] = np.where(gain[:, None] > 0, tries[np.arange(len(here)), values.argmax(axis=1)], here)
        heights[moving] += np.maximum(gain, 0)
        moving = moving[(gain > 0.05) & (at_age | (heights[moving] + 10 * gain > heights.max() - 10))]
        if not moving.size:
            break
    return points, heights, np.linalg.inv(curvatures)


def _expand(posterior: Posterior, points: Floats) -> tuple[Floats, Floats, Floats]:
    """The log posterior at each point, with its gradient and its curvature along the free coordinates."""
    low, high = posterior.bounds
    free = np.flatnonzero(high > low)
    steps, around = np.where(points + STEP > high, -STEP, STEP), points[:, None].repeat(len(free) + 1, axis=1)
    around[:, np.arange(1, len(free) + 1), free] += steps[:, free]
    stars, residuals = (part.reshape(*around.shape[:2], -1) for part in posterior.parts(around.reshape(-1, len(low))))
    return _derivatives(stars, residuals, free, steps, high - low)


@kernel
def _derivatives(
    stars: Floats, residuals: Floats, free: Integers, steps: Floats, ranges: Floats
) -> tuple[Floats, Floats, Floats]:
    """From the parts at each point, and then at a step along each free coordinate."""
    (count, size), n = steps.shape, stars.shape[2]
    heights, gradient, curvature = np.empty(count), np.zeros((count, size)), np.zeros((count, size, size))
    slopes = np.empty((len(free), n + residuals.shape[2]))
    for p in range(count):
        total = stars[p, 0].sum()
        heights[p] = total - np.dot(residuals[p, 0], residuals[p, 0]) / 2
        for a, one in enumerate(free):
            per_step, mean = 1 / steps[p, one], (stars[p, a + 1].sum() - total) / n
            gradient[p, one] = n * mean * per_step
            for i in range(n):
                slopes[a, i] = (stars[p, a + 1, i] - stars[p, 0, i] - mean) * per_step
            for i in range(residuals.shape[2]):
                slopes[a, n + i] = (residuals[p, a + 1, i] - residuals[p, 0, i]) * per_step
                gradient[p, one] -= slopes[a, n + i] * residuals[p, 0, i]
            for b in range(a + 1):
                curvature[p, one, free[b]] = curvature[p, free[b], one] = np.dot(slopes[a], slopes[b])
        for k in range(size):
            curvature[p, k, k] += min(max(WIDEST_SHARE * ranges[k], STEP), WIDEST[min(k, len(WIDEST) - 1)]) ** -2
    return heights, gradient, curvature
