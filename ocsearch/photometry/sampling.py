"""Finding a posterior's peaks and weighing them, with no random numbers."""

from functools import cache

import numpy as np
from scipy.special import gammaincinv, logsumexp, ndtri

from ocsearch.photometry.posterior import Posterior
from ocsearch.stars import Floats

#: Steps of the numerical derivatives, and the widest that a peak is taken to be, in each coordinate.
STEPS = np.array([0.01, 0.01, 0.01, 0.05, 0.05, 0.05, 0.05])
WIDEST = np.array([0.3, 0.7, 1.0, 3.0, 3.0, 3.0, 3.0])
DIMENSIONS = len(STEPS)
#: Degrees of freedom of the proposals, whose tails must be heavier than the posterior's.
FREEDOM = 6


def climb(posterior: Posterior, starts: Floats, iterations: int) -> tuple[Floats, Floats, Floats]:
    """The peak above each start: its place, its log posterior and its covariance.

    Newton's method, with the curvature taken from the products of the stars' own gradients (Berndt, Hall, Hall &
    Hausman 1974), which needs no second derivatives and is never negative.
    """
    low, high = posterior.bounds
    points, heights = np.clip(starts, low, high), np.full(len(starts), -np.inf)
    covariances, moving = np.empty((len(starts), DIMENSIONS, DIMENSIONS)), np.arange(len(starts))
    for _ in range(iterations):
        here = points[moving]
        heights[moving], gradient, curvature = _expand(posterior, here)
        covariances[moving] = np.linalg.inv(curvature)
        pinned = ((here <= low) & (gradient < 0)) | ((here >= high) & (gradient > 0))
        step = np.linalg.solve(curvature + 1e9 * pinned[:, None] * np.eye(DIMENSIONS), gradient[..., None])[..., 0]
        tries = np.clip(here[:, None] + np.array([0.3, 1.0, 2.5])[:, None] * step[:, None], low, high)
        values = posterior(tries.reshape(-1, DIMENSIONS)).reshape(len(here), -1)
        gain = values.max(axis=1) - heights[moving]
        points[moving] = np.where(gain[:, None] > 0, tries[np.arange(len(here)), values.argmax(axis=1)], here)
        heights[moving] += np.maximum(gain, 0)
        moving = moving[(gain > 0.05) & (heights[moving] + 10 * gain > heights.max() - 10)]
        if not moving.size:
            break
    return points, heights, covariances


def _expand(posterior: Posterior, points: Floats) -> tuple[Floats, Floats, Floats]:
    """The log posterior at each point, with its gradient and curvature."""
    steps = np.where(points + STEPS > posterior.bounds[1], -STEPS, STEPS)[..., None]
    around = np.concatenate([points[:, None], points[:, None] + steps * np.eye(DIMENSIONS)], axis=1)
    stars, residuals = (
        part.reshape(len(points), DIMENSIONS + 1, -1) for part in posterior.parts(around.reshape(-1, DIMENSIONS))
    )
    scores, slopes = ((part[:, 1:] - part[:, :1]) / steps for part in (stars, residuals))
    gradient = scores.sum(axis=2) - (slopes * residuals[:, :1]).sum(axis=2)
    scores -= scores.mean(axis=2, keepdims=True)
    curvature = scores @ scores.mT + slopes @ slopes.mT + np.diag(WIDEST**-2)
    return stars[:, 0].sum(axis=1) - (residuals[:, 0] ** 2).sum(axis=1) / 2, gradient, curvature


def weigh(
    posterior: Posterior, centres: Floats, heights: Floats, covariances: Floats, rounds: int, size: int
) -> tuple[Floats, Floats]:
    """Trials and their weights, by adaptive importance sampling from a mixture that starts at the peaks.

    Every round's trials are kept, and weighed against all the proposals together (Cornuet et al. 2012).
    """
    low, high = posterior.bounds
    shares = _shares(heights + np.linalg.slogdet(covariances)[1] / 2, 0.5)
    covariances = 1.3 * covariances
    draws = _draws(rounds * size).reshape(rounds, size, DIMENSIONS)
    trials, values, proposals = np.empty((0, DIMENSIONS)), np.empty(0), []
    for unit in draws:
        owner = np.searchsorted(np.cumsum(shares), (np.arange(size) + 0.5) / size)
        roots = np.linalg.cholesky(covariances)
        proposals.append((centres, roots, np.bincount(owner, minlength=len(shares))))
        new = centres[owner] + (roots[owner] @ unit[..., None])[..., 0]
        new = new[((new >= low) & (new <= high)).all(axis=1)]
        trials, values = np.vstack([trials, new]), np.r_[values, posterior(new)]
        densities = [_densities(trials, *proposal) for proposal in proposals]
        log_weights = values - np.log(sum(density.sum(axis=0) for density in densities))
        weights = np.exp(log_weights - logsumexp(log_weights))
        # One lucky trial must neither decide the answer nor collapse the next proposal (Ionides 2008).
        weights = np.minimum(weights, np.sort(weights)[-5:].mean())
        weights /= weights.sum()
        owned = weights * densities[-1] / densities[-1].sum(axis=0)
        centres, covariances = _adapt(trials, owned, 1 / (weights**2).sum(), centres, covariances)
        shares = _shares(np.log(owned.sum(axis=1) + 1e-300), 0.7)
    return trials, weights


def _shares(log_masses: Floats, power: float) -> Floats:
    """Each peak's part of the next round: a power below 1 keeps the lesser ones under watch."""
    return np.exp(power * log_masses - logsumexp(power * log_masses))


def _densities(trials: Floats, centres: Floats, roots: Floats, sizes: np.ndarray) -> Floats:
    """How densely each component has sampled the place of each trial, up to a constant."""
    chi2 = (((trials - centres[:, None]) @ np.linalg.inv(roots).mT) ** 2).sum(axis=2)
    return (sizes / np.linalg.det(roots))[:, None] * (1 + chi2 / FREEDOM) ** (-(FREEDOM + DIMENSIONS) / 2)


def _adapt(
    trials: Floats, owned: Floats, effective: float, centres: Floats, covariances: Floats
) -> tuple[Floats, Floats]:
    """Move each component towards the trials that it owns; its old shape counts as a few of them."""
    counts = effective * owned
    total = counts.sum(axis=1)
    centres = (counts @ trials + 2 * centres) / (total + 2)[:, None]
    offsets = trials - centres[:, None]
    scatter = (counts[..., None] * offsets).mT @ offsets
    return centres, (scatter + DIMENSIONS * covariances) / (total + DIMENSIONS)[:, None, None]


@cache
def _draws(n: int) -> Floats:
    """Evenly spread points of a unit Student's t, from the multiples of the square roots of primes."""
    uniform = np.outer(np.arange(1, n + 1), np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])) % 1
    return ndtri(uniform[:, :-1]) / np.sqrt(2 * gammaincinv(FREEDOM / 2, uniform[:, -1:]) / FREEDOM)
