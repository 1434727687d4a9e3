"""The flags of a likelihood fit: reasons not to take its values and errors as they stand."""

from dataclasses import replace

import numpy as np

from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.peaks import climb, rough_peaks
from ocsearch.photometry.fit.posterior import AGE, MODULUS, Posterior
from ocsearch.photometry.fit.sampling import quantiles
from ocsearch.stars import Floats


def doubts(posterior: Posterior, coarse: Tracks, trials: Floats, weights: Floats) -> tuple[str, ...]:
    """The flags that these weighted trials raise."""
    low, high = posterior.bounds
    young, age, old = quantiles(trials[:, AGE], weights, [0.16, 0.5, 0.84])
    near_median = trials[np.argsort(np.abs(trials[:, AGE] - age) / (weights + 1e-12), kind="stable")[:20]]
    typical = near_median[np.argmax(posterior(near_median))]
    fitting = posterior.on_sequence(typical)
    metals = posterior.tracks.metallicities
    _, _, _, metallicity, differential_a_v, *_ = posterior.physical(trials)
    poor, rich = quantiles(metallicity, weights, [0.16, 0.84])
    raised = {
        "no_turnoff": _stars_at_turnoff(posterior, typical, fitting) < 1.5,
        "age_at_grid_edge": young < low[AGE] + 0.1 or old > high[AGE] - 0.05,
        "metallicity_at_grid_edge": len(metals) > 1 and (poor <= metals[0] or rich >= metals[-1]),
        "distance_at_limit": weights @ trials[:, MODULUS] > high[MODULUS] - 0.5,
        "second_solution": _has_gap(trials[:, AGE], weights, 0.15) or _has_gap(trials[:, MODULUS], weights, 0.3),
        "parallax_tension": _parallax_disagrees(posterior, coarse, typical),
        "poor_isochrone_fit": fitting.sum() < 0.7 * posterior.sample.probability.sum(),
        "bright_stars_unfitted": fitting[:5].sum() < 0.3 * posterior.sample.probability[:5].sum(),
        "broad_sequence": weights @ differential_a_v > 0.4,
        "fit_not_converged": 1 / (weights**2).sum() < 30,
    }
    return tuple(flag for flag, holds in raised.items() if holds)


def _stars_at_turnoff(posterior: Posterior, trial: Floats, fitting: Floats) -> float:
    """How many of the stars on the isochrone lie near the end of its main sequence."""
    log_age, modulus, a_v, metallicity, *_ = posterior.physical(trial[None])[:, 0]
    below = posterior.sample.magnitude - posterior.tracks.turnoff(log_age, metallicity, a_v) - modulus
    return float(fitting[(below > -1) & (below < 2)].sum())


def _has_gap(values: Floats, weights: Floats, width: float) -> bool:
    """Whether a nearly empty stretch of this width parts a tenth or more of the posterior from the rest."""
    gaps = np.diff(quantiles(values, weights, np.linspace(0.1, 0.9, 17)))
    return bool(gaps.max() > max(width, 6 * np.median(gaps)))


def _parallax_disagrees(posterior: Posterior, coarse: Tracks, trial: Floats) -> bool:
    """Whether the photometry, with the parallax loosened, much prefers a distance that the parallax rules out."""
    sightline = posterior.sightline
    if not sightline.has_parallax:
        return False
    loose_error = max(2 * sightline.parallax_error, 0.3 * sightline.parallax)
    loose = replace(posterior, sightline=replace(sightline, parallax_error=loose_error))
    points, heights, _ = climb(loose, np.vstack([trial, rough_peaks(loose, coarse, 1.0)[0]]), iterations=8)
    _, (height,), _ = climb(posterior, trial[None], iterations=4)
    near, far = sightline.modulus_range(3)
    return bool(heights.max() - height > 4.5 and not near - 0.2 < points[heights.argmax(), MODULUS] < far + 0.2)
