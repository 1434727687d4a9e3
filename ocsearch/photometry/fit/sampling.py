"""Drawing weighted trials from a posterior, with no random numbers."""

from functools import cache

import numpy as np
from scipy.special import gammaincinv, ndtri

from ocsearch.photometry.fit.beliefs import DIMENSIONS
from ocsearch.photometry.fit.posterior import Posterior
from ocsearch.stars import Floats

#: Degrees of freedom of the proposals, whose tails must be heavier than the posterior's.
FREEDOM = 10
#: Sampling stops at this effective number of trials, which gives a percentile to about a tenth of the error.
ENOUGH = 250
#: The most rounds of sampling, and the trials in each.
ROUNDS, SIZE = 12, 300


def weigh(posterior: Posterior, centres: Floats, heights: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """Trials and their weights, by adaptive importance sampling from a mixture that starts at the peaks.

    Every round's trials are kept, and weighed against all the proposals together (Cornuet et al. 2012).
    """
    low, high = posterior.bounds
    shares = _shares(heights + np.linalg.slogdet(covariances)[1] / 2, 0.5)
    covariances = 1.3 * covariances
    trials, values, proposals = np.empty((0, DIMENSIONS)), np.empty(0), []
    for unit in _draws():
        owner = np.searchsorted(np.cumsum(shares), (np.arange(SIZE) + 0.5) / SIZE)
        roots = np.linalg.cholesky(covariances)
        proposals.append((centres, roots, np.bincount(owner, minlength=len(shares))))
        new = centres[owner] + (roots[owner] @ unit[..., None])[..., 0]
        new = new[((new >= low) & (new <= high)).all(axis=1)]
        trials, values = np.vstack([trials, new]), np.r_[values, posterior(new)]
        densities = [_densities(trials, *proposal) for proposal in proposals]
        log_weights = values - np.log(sum(density.sum(axis=0) for density in densities))
        weights = np.exp(log_weights - log_weights.max())
        # One lucky trial must neither decide the answer nor collapse the next proposal (Ionides 2008).
        weights = np.minimum(weights, np.sort(weights)[-5:].mean())
        weights /= weights.sum()
        owned = weights * densities[-1] / densities[-1].sum(axis=0)
        centres, covariances = _adapt(trials, owned, 1 / (weights**2).sum(), centres, covariances)
        if len(proposals) >= 3 and 1 / (weights**2).sum() > ENOUGH:
            break
        shares = _shares(np.log(owned.sum(axis=1) + 1e-300), 0.7)
    return trials, weights


def _shares(log_masses: Floats, power: float) -> Floats:
    """Each peak's part of the next round: a power below 1 keeps the lesser ones under watch."""
    masses = np.exp(power * (log_masses - log_masses.max()))
    return masses / masses.sum()


def _densities(trials: Floats, centres: Floats, roots: Floats, sizes: np.ndarray) -> Floats:
    """How densely each component has sampled the place of each trial, up to a constant."""
    chi2 = ((np.linalg.inv(roots) @ (trials.T.copy() - centres[..., None])) ** 2).sum(axis=1)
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
def _draws() -> Floats:
    """Evenly spread points of a unit Student's t, from the multiples of the square roots of primes."""
    uniform = np.outer(np.arange(1, ROUNDS * SIZE + 1), np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31])) % 1
    draws = ndtri(uniform[:, :-1]) / np.sqrt(2 * gammaincinv(FREEDOM / 2, uniform[:, -1:]) / FREEDOM)
    return draws.reshape(ROUNDS, SIZE, DIMENSIONS)
