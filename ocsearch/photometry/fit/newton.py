"""Newton's method for the nearest maximum of an isochrone fit's posterior, from many starts at once."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.core.linear import invert_in_place
from ocsearch.photometry.fit.default_priors import AGE
from ocsearch.photometry.fit.posterior import Posterior
from ocsearch.photometry.models.corrections import clip
from ocsearch.stars import Floats, Integers

# The numbers here are judgements that trade time against how closely a mode is found.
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
#: A start is given up if, after so many more steps at its present gain, it would still be this far under the highest.
NEWTON_ITERATIONS, MAX_LAG = 10, 10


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
