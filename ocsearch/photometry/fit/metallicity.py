"""A cluster's own [M/H], from that of the isochrone that fits it.

The two differ, since the fit takes up faults of the models' colours in its metallicity. That error is larger than
clusters' true scatter about the disc's gradient. So the photometry moves [M/H] from the gradient by only a part of what
it moves the isochrone's, unless it moves that far.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from ocsearch.photometry.fit.default_priors import AGE, METALS, metal_log_prior
from ocsearch.photometry.fit.newton import maximise
from ocsearch.photometry.fit.posterior import Posterior
from ocsearch.photometry.fit.sampling import EVEN_SIGMAS, ranks, uniform_variates
from ocsearch.photometry.parameters import Parameters
from ocsearch.stars import Floats

#: The models' error in dex, and the scale of clusters' true scatter over that of the isochrone's prior. Of the pairs
#: tried, these agree best with the spectra of 84 clusters.
MODEL_ERROR, TRUE_SCALE = 0.14, 1.3
#: Judgement: the true scatter is Student's t of so many degrees of freedom, as a few clusters were born far away.
TRUE_FREEDOM = 2.0
#: Judgement: what the photometry prefers is sought under a prior this many dex wide, in so many iterations.
LOOSE_SCATTER, LOOSE_ITERATIONS = 0.25, 6
#: The models' errors that are tried, in units of their scatter: finer than the true scatter.
_ERRORS = np.linspace(-3.5, 3.5, 57)


def true_metallicities(posterior: Posterior, vectors: Floats, weights: Floats) -> tuple[Floats, Floats, str]:
    """For each sample, a draw of [M/H] and the isochrone's less that; and what mainly determined it.

    That is the photometry if the gradient's value lies outside the posterior's 16th to 84th percentile.
    """
    fitted, scatter = posterior.physical(vectors)[METALS], posterior.metallicity_scatter
    usual, fitted = fitted - scatter * vectors[:, METALS], np.clip(fitted, *posterior.tracks.metallicities[[0, -1]])
    if _is_assumed(posterior):
        return fitted, 0 * fitted, "prior"
    tried, scale = fitted[:, None] - MODEL_ERROR * _ERRORS, TRUE_SCALE * scatter
    log_prior = metal_log_prior((tried - usual[:, None]) / scale, tried, vectors[:, AGE, None], scale, TRUE_FREEDOM)
    below = softmax(log_prior - _ERRORS**2 / 2, axis=1).cumsum(axis=1)
    # Inverse transform sampling, with the distribution function straight between the errors tried.
    levels = uniform_variates(len(vectors))[:, None]
    places = np.clip((levels - below[:, :-1]) / (np.diff(below) + 1e-300), 0, 1).sum(axis=1) + 0.5
    offset = MODEL_ERROR * (_ERRORS[0] + places * (_ERRORS[1] - _ERRORS[0]))
    is_moved = not 0.16 < weights @ (fitted - offset > usual) < 0.84
    return fitted - offset, offset, "photometry" if is_moved else "prior"


def preferred_metallicity(posterior: Posterior, best: Floats) -> float:
    """The [M/H] that the photometry prefers under a loose prior; NaN if the fit is not free to choose."""
    if _is_assumed(posterior):
        return np.nan
    loose, start = replace(posterior, metallicity_scatter=LOOSE_SCATTER), best.copy()
    start[METALS] *= posterior.metallicity_scatter / LOOSE_SCATTER
    fitted = loose.physical(maximise(loose, start[None], LOOSE_ITERATIONS)[0])[METALS, 0]
    return float(np.clip(fitted, *posterior.tracks.metallicities[[0, -1]]))


def _is_assumed(posterior: Posterior) -> bool:
    has_choice = posterior.metallicity_scatter and len(posterior.tracks.metallicities) > 1
    return bool(posterior.sightline.priors["metallicity"] or not has_choice)


def with_measured_metallicity(found: Parameters, value: float, error: float, isochrone: float) -> Parameters:
    """A fit whose [M/H] was fixed at ``isochrone``, with the ``value`` that spectra give and its ``error``."""
    samples = dict(found.total_samples)
    if samples:
        order = ranks(uniform_variates(len(EVEN_SIGMAS)))
        samples["metallicity"] = value + error * EVEN_SIGMAS[order]
        samples["metallicity_offset"] = isochrone - samples["metallicity"]
    return replace(
        found,
        metallicity=value,
        metallicity_error=error,
        metallicity_stat_error=error,
        metallicity_p16=value - error,
        metallicity_p84=value + error,
        metallicity_offset=isochrone - value,
        metallicity_source="spectra",
        total_samples=samples,
    )
