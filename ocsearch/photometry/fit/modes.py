"""Finding the modes of an isochrone fit's posterior."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.core.linear import invert_in_place
from ocsearch.core.quantiles import quantile
from ocsearch.photometry.fit.default_priors import A_V, AGE, DIFFERENTIAL, METALS, MODULUS, N_PARAMETERS
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.posterior import Posterior
from ocsearch.photometry.models.corrections import clip
from ocsearch.photometry.models.extinction import MAX_A_V, extinction
from ocsearch.stars import Floats, Integers

# The numbers of this search are judgements that trade time against the chance of missing a mode. The values that are
# published come from sampling the posterior around the modes.
#: The widest that a mode is taken to be, in age, modulus, A_V and any other parameter; and as a share of its range.
WIDEST, WIDEST_SHARE = (0.3, 0.7, 1.0, 3.0), 0.4
#: The multiples of Newton's step that are tried, and the minimum gain.
STRIDES, MIN_STEP_GAIN = (0.15, 0.5, 1.2, 3.0), 0.05
#: The step of the numerical derivatives, a thousand times the rounding of a magnitude in single precision; and the
#: width of a parameter that is held still.
STEP, NARROWEST = 1e-3, 1e-5
#: A start is stuck if it gains under this share of a promised gain of at least so much. The damping then starts at the
#: third number, and grows by the fourth.
STUCK_SHARE, MIN_PROMISE, FIRST_DAMPING, DAMPING_STEP = 0.15, 1.0, 0.1, 10.0
#: A start is given up if, at its present gain, it would still end this far under the highest log posterior.
MAX_LAG = 10
#: The rough search takes so many stars, multiplies the floors of the errors, and adds this differential A_V.
ROUGH_STARS, ROUGH_ERROR_SCALE, ROUGH_DIFFERENTIAL = 100, 2.5, 0.17
#: It covers the distances within so many errors of the parallax.
SCAN_SIGMAS = 4
#: Its grid has so many ages, and at most so many distances and extinctions. Each pair of ages gives one start, as does
#: each pair of these [M/H] at a globular cluster's age.
GRID_AGES, MAX_GRID_SIDE, GLOBULAR_LOG_AGE, GLOBULAR_METALLICITIES = 28, 20, 10.07, (-0.6, -1.0, -1.4, -1.9)
#: Rough and final modes are kept if this far apart in log age, or twice as far in modulus or A_V, and this near the
#: highest in log posterior.
ROUGH_DISTINCT, DISTINCT = (0.12, 15), (0.03, 9)
#: So many rough modes are refined, in so many iterations, and then searched from this far to each side in log age.
REFINED_MODES, NEWTON_ITERATIONS, RIDGE_STEP = 6, 10, 0.07
#: `age_spread` tries these offsets in log age, for so many iterations, divides the log likelihood by this, and sums it
#: over so many ages.
AGE_OFFSETS, PROFILE_ITERATIONS, TEMPERING, SPREAD_AGES = (-0.7, -0.4, -0.2, 0.0, 0.2, 0.4, 0.7), 5, 6, 141
#: The grid's A_V leave this quantile of the colours, of all stars or of so many bright ones, in this intrinsic range.
#: The reddening is that of a star of the last colour.
BLUE_QUANTILE, BLUE_STARS, INTRINSIC_COLOURS, BLUE_COLOUR = 0.15, 15, (-0.4, 1.6), 0.5


class Effort(NamedTuple):
    """The steps of a rough search's grid, in modulus and A_V; its number of starts, and of iterations."""

    modulus_step: float
    a_v_step: float
    starts: int
    iterations: int


#: The first seeks every secondary mode; the second, only a mode that is far higher than the others.
THOROUGH, QUICK = Effort(0.4, 0.3, 16, 6), Effort(1.0, 0.6, 7, 4)


def find_modes(posterior: Posterior, coarse_tracks: Tracks) -> tuple[Floats, Floats, Floats]:
    """The distinct modes, as `maximise` gives them."""
    starts = rough_modes(posterior, coarse_tracks)[:REFINED_MODES]
    first = points, log_posts, covariances = maximise(posterior, starts, NEWTON_ITERATIONS)
    # Age, metallicity, distance and dust trade against each other along ridges with several modes.
    best, moves = np.argmax(log_posts), {METALS: 1, AGE: RIDGE_STEP}
    strides = np.array([covariances[best, i] / covariances[best, i, i] * by for i, by in moves.items()])
    second = maximise(posterior, points[best] + np.vstack([strides, -strides]), NEWTON_ITERATIONS)
    points, log_posts, covariances = map(np.concatenate, zip(first, second, strict=True))
    keep = _distinct(points, log_posts, *DISTINCT)
    return points[keep], log_posts[keep], covariances[keep]


def rough_modes(posterior: Posterior, coarse_tracks: Tracks, effort: Effort = THOROUGH) -> Floats:
    """The modes of a blurred model of a few of the stars, highest first."""
    few = posterior.sample.thinned(ROUGH_STARS)
    coarse = replace(posterior, tracks=coarse_tracks, sample=few, error_scale=ROUGH_ERROR_SCALE)
    points, log_posts, _ = maximise(coarse, _scan(coarse, effort), effort.iterations)
    return points[_distinct(points, log_posts, *ROUGH_DISTINCT)]


def age_spread(posterior: Posterior, best: Floats) -> float:
    """The root mean square distance in log age from ``best``, under the tempered profile likelihood.

    The models' errors are shared by neighbouring stars, so an age that loses by a few in ln L is not ruled out.
    """
    starts = best + np.outer(AGE_OFFSETS, np.eye(len(best))[AGE])
    points, log_posts, _ = maximise(posterior, starts, PROFILE_ITERATIONS, fixed_age=True)
    # The root of the drop is nearly straight, where the drop itself is a parabola.
    roots = np.sqrt(log_posts.max() - log_posts) * np.sign(np.arange(len(log_posts)) - log_posts.argmax())
    ages = np.linspace(points[0, AGE], points[-1, AGE], SPREAD_AGES)
    weights = np.exp(-(np.interp(ages, points[:, AGE], roots) ** 2) / TEMPERING)
    return float(np.sqrt(weights @ (ages - best[AGE]) ** 2 / weights.sum()))


def _scan(posterior: Posterior, effort: Effort) -> Floats:
    """The best distance and extinction on a grid, for each pair of ages and for a globular cluster."""
    low, high = posterior.bounds
    near, far = np.clip(posterior.sightline.modulus_range(SCAN_SIGMAS), low[MODULUS], high[MODULUS])
    moduli = np.linspace(near, far, 2 * min(int((far - near) / effort.modulus_step + 1), MAX_GRID_SIDE) + 1)[1::2]
    globular = np.array(GLOBULAR_METALLICITIES)
    ages = np.r_[np.linspace(low[AGE], high[AGE], GRID_AGES), np.full(len(globular), GLOBULAR_LOG_AGE)]
    grid = np.stack(np.meshgrid(ages, moduli, _extinctions(posterior, effort.a_v_step), indexing="ij"), axis=-1)
    vectors = np.zeros((len(ages), grid[0].size // 3, N_PARAMETERS))
    vectors[..., [AGE, MODULUS, A_V]] = grid.reshape(len(vectors), -1, 3)
    if posterior.metallicity_scatter and not posterior.sightline.priors["metallicity"]:
        disc = posterior.physical(vectors[-1])[METALS]
        vectors[GRID_AGES:, :, METALS] = (globular[:, None] - disc) / posterior.metallicity_scatter
    vectors = np.clip(vectors, low, high).reshape(len(ages) // 2, -1, N_PARAMETERS)
    # Extra differential reddening, free of its prior, bridges the grid's steps.
    spread = posterior.spread_prior(np.concatenate(vectors))
    vectors[..., DIFFERENTIAL] = spread.unit(spread.usual + ROUGH_DIFFERENTIAL).reshape(len(vectors), -1)
    values = posterior(np.concatenate(vectors)).reshape(len(vectors), -1) + vectors[..., DIFFERENTIAL] ** 2 / 2
    ages = np.sort(np.argsort(-values.max(axis=1), kind="stable")[: effort.starts])
    return vectors[ages, values.argmax(axis=1)[ages]]


def _extinctions(posterior: Posterior, step: float) -> Floats:
    """The values of A_V that leave the bluer stars with a colour that stars can have. Faint ones may be too blue."""
    diagram, colour, a_v = posterior.tracks.diagram, posterior.sample.colour, np.linspace(0, MAX_A_V, 100)
    reddening = extinction(diagram.blue, BLUE_COLOUR, a_v) - extinction(diagram.red, BLUE_COLOUR, a_v)
    blue, bright_blue = quantile(colour, BLUE_QUANTILE), quantile(colour[:BLUE_STARS], BLUE_QUANTILE)
    low, high = np.interp([blue - INTRINSIC_COLOURS[1], max(blue, bright_blue) - INTRINSIC_COLOURS[0]], reddening, a_v)
    return np.linspace(low, high, min(int((high - low) / step) + 2, MAX_GRID_SIDE))


def _distinct(points: Floats, log_posts: Floats, apart: float, depth: float) -> list[int]:
    """The points within ``depth`` of the highest, without those that repeat a higher one."""
    kept: list[int] = []
    places = points[:, [AGE, MODULUS, A_V]] / (apart * np.array([1, 2, 2]))
    for index in np.argsort(-log_posts, kind="stable"):
        if log_posts[index] > log_posts.max() - depth and (np.abs(places[kept] - places[index]).max(axis=1) > 1).all():
            kept.append(int(index))
    return kept


def maximise(
    posterior: Posterior, starts: Floats, iterations: int, fixed_age: bool = False
) -> tuple[Floats, Floats, Floats]:
    """The mode nearest each start, or with ``fixed_age`` the best of its age: its place, log posterior and covariance.

    Newton's method, with the curvature taken from the products of the stars' own gradients (Berndt, Hall, Hall &
    Hausman 1974), which needs no second derivatives and is never negative.
    """
    bounds = np.ascontiguousarray(posterior.bounds)
    (count, size), free = starts.shape, np.flatnonzero(bounds[1] > bounds[0])
    points, moving = np.array(starts.clip(*bounds), order="C"), np.arange(count)
    state = _State(points, np.full(count, -np.inf), np.empty((count, size, size)), *np.zeros((2, count)))
    for _ in range(iterations):
        steps = np.where((here := points[moving]) + STEP > bounds[1], -STEP, STEP)
        around = here[:, None] + steps[:, None] * _along(size, tuple(free))
        stars, residuals, _ = (one.reshape(*around.shape[:2], -1) for one in posterior.terms(around.reshape(-1, size)))
        state.log_posts[moving], gradient, state.curvatures[moving] = _derivatives(
            stars, residuals, free, steps, bounds[1] - bounds[0]
        )
        tries = np.empty((len(moving) * len(STRIDES), size))
        _propose(state, moving, gradient, bounds, fixed_age, np.empty((size, size)), tries)
        moving = moving[: _advance(state, moving, tries, posterior(tries), fixed_age)]
        if not moving.size:
            break
    return points, state.log_posts, np.linalg.inv(state.curvatures)


class _State(NamedTuple):
    """Of each start of `maximise`. ``promised`` is the gain that its next step is expected to bring."""

    points: Floats
    log_posts: Floats
    curvatures: Floats
    damping: Floats
    promised: Floats


@cache
def _along(size: int, free: tuple[int, ...]) -> Floats:
    """A row of zeros, and then a unit vector along each free parameter."""
    return np.vstack([np.zeros(size), np.eye(size)[list(free)]])


@kernel
def _propose(
    state: _State, moving: Integers, gradient: Floats, bounds: Floats, fixed_age: bool, work: Floats, tries: Floats
) -> None:
    """Fill ``tries`` with the `STRIDES` of Newton's step from each moving point. What a bound holds back stays."""
    for m, p in enumerate(moving):
        for i in range(len(work)):
            for j in range(len(work)):
                work[i, j] = state.curvatures[p, i, j]
            here, slope = state.points[p, i], gradient[m, i]
            is_held = ((here <= bounds[0, i]) & (slope < 0)) | ((here >= bounds[1, i]) & (slope > 0))
            work[i, i] += state.damping[p] * work[i, i] + 1e9 * (is_held | (fixed_age & (i == AGE)))
        invert_in_place(work)
        state.promised[p] = 0.0
        for i in range(len(work)):
            step = 0.0
            for j in range(len(work)):
                step += work[i, j] * gradient[m, j]
            state.promised[p] += gradient[m, i] * step / 2
            for k, stride in enumerate(STRIDES):
                tries[m * len(STRIDES) + k, i] = clip(state.points[p, i] + stride * step, bounds[0, i], bounds[1, i])


@kernel
def _advance(state: _State, moving: Integers, tries: Floats, values: Floats, fixed_age: bool) -> int:
    """Move each point to its best try if that is higher. Keep in ``moving`` those that go on, and count them."""
    highest = -np.inf
    for m, p in enumerate(moving):
        best = m * len(STRIDES)
        for k in range(best, best + len(STRIDES)):
            best = k if values[k] > values[best] else best
        gain, promised = values[best] - state.log_posts[p], state.promised[p]
        if gain > 0:
            state.log_posts[p] = values[best]
            for i in range(tries.shape[1]):
                state.points[p, i] = tries[best, i]
        # A step that gains little of what it promised has met a bend, and is tried again with Marquardt's damping.
        is_stuck = (gain < STUCK_SHARE * promised) & (promised > MIN_PROMISE)
        damping = state.damping[p]
        state.damping[p] = DAMPING_STEP * damping + FIRST_DAMPING if is_stuck else damping / DAMPING_STEP
        state.promised[p] = STUCK_SHARE * promised if is_stuck else gain
    for each in state.log_posts:
        highest = max(highest, each)
    kept = 0
    for p in moving:
        may_catch_up = state.log_posts[p] + NEWTON_ITERATIONS * state.promised[p] > highest - MAX_LAG
        moving[kept] = p
        kept += (state.promised[p] > MIN_STEP_GAIN) & (fixed_age | may_catch_up)
    return kept


@kernel
def _derivatives(
    stars: Floats, residuals: Floats, free: Integers, steps: Floats, ranges: Floats
) -> tuple[Floats, Floats, Floats]:
    """From the terms at each point, and then at a step along each free parameter."""
    (count, size), n = steps.shape, stars.shape[2]
    log_posts, gradient, curvature = np.empty(count), np.zeros((count, size)), np.zeros((count, size, size))
    slopes = np.empty((len(free), n + residuals.shape[2]))
    for p in range(count):
        total = stars[p, 0].sum()
        log_posts[p] = total - np.dot(residuals[p, 0], residuals[p, 0]) / 2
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
            curvature[p, k, k] += min(max(WIDEST_SHARE * ranges[k], NARROWEST), WIDEST[min(k, len(WIDEST) - 1)]) ** -2
    return log_posts, gradient, curvature
