"""What a likelihood fit may publish: values, only a limit, or nothing; and the reasons to doubt it."""

from dataclasses import replace
from typing import Any

import numpy as np

from ocsearch.photometry.fit.beliefs import MODULUS
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.errors import emptied
from ocsearch.photometry.fit.peaks import QUICK, climb, rough_peaks
from ocsearch.photometry.fit.posterior import Posterior
from ocsearch.photometry.parameters import MAX_LOG_AGE, MODULUS_RANGE, Parameters, Trials, distance_pc
from ocsearch.stars import Floats

#: No open cluster is known much beyond this. A fit that gets here with no parallax has met a galaxy or the halo.
EDGE_OF_DISC_PC = 16_000.0
#: No star is brighter than this absolute magnitude, in G or in Ks.
BRIGHTEST_STAR = {"phot_g_mean_mag": -10.5, "ks_m": -13.0}
#: From this age on, even a poor cluster shows some giants.
GIANTS_LOG_AGE = 9.4
#: A limit is this quantile of the posterior, two sigmas, and for an age this many dex more.
SURE, AGE_MARGIN = 0.977, 0.1


def judged(found: Parameters, posterior: Posterior, coarse: Tracks, best: Floats, heaviest: Floats) -> Parameters:
    """``found`` without what the data do not show, and with its flags. The last two are trials of ``posterior``."""
    trials, sample, tracks = found.trials, posterior.sample, posterior.tracks
    assert trials is not None
    log_age, modulus, a_v, metallicity, *_ = posterior.physical(best[None])[:, 0]
    turnoffs, reached = tracks.turnoff(metallicity, a_v) + modulus, posterior.reached(best)
    below = sample.magnitude - np.interp(log_age, tracks.log_ages, turnoffs)
    no_turnoff = reached[(below > -1) & (below < 2)].sum() < 1.5
    if nearest := _least_distance(found, posterior, best, no_turnoff):
        return Parameters(distance_pc_lower_limit=nearest, flags=("distance_at_limit",))
    tension = _parallax_disagrees(posterior, coarse, best)
    share = reached.sum() / sample.probability.sum()
    brightest = sample.magnitude[np.argmax(sample.probability >= 0.5)] - modulus - tracks.lost(a_v)
    if share < 0.4 or brightest < BRIGHTEST_STAR[tracks.diagram.magnitude]:
        return Parameters(flags=("fit_failed", *("parallax_tension",) * tension))

    # Every old cluster has giants. Without any, what looks like its turn-off is the end of the list.
    cut = posterior.cases(heaviest)[2].mean() > 0.8 or (log_age > GIANTS_LOG_AGE and reached[below < -0.5].sum() < 0.5)
    limits = _age_limits(trials, posterior, turnoffs, cut)
    poor, rich = trials.quantiles("metallicity", 0.16, 0.84)
    raised = {
        "bright_stars_cut": cut,
        "age_is_a_limit": bool(limits),
        "age_uncertain": not limits and found.log_age_error > 0.25,
        "no_turnoff": no_turnoff,
        "age_at_grid_edge": any(_at_grid_edge(trials, tracks.log_ages[0], min(tracks.log_ages[-1], MAX_LOG_AGE))),
        "metallicity_at_grid_edge": poor < rich
        and (poor <= tracks.metallicities[0] or rich >= tracks.metallicities[-1]),
        "second_solution": not limits and _has_gap(trials, "log_age", 0.15),
        "parallax_tension": tension,
        "poor_isochrone_fit": share < 0.7,
        "bright_stars_unfitted": reached[:5].sum() < 0.5 * sample.probability[:5].sum(),
        "broad_sequence": found.differential_a_v > 0.4,
        "fit_not_converged": 1 / (trials.weights**2).sum() < 30,
    }
    raised["second_solution"] |= _has_gap(trials, "distance_pc", 0.15 * found.distance_pc)
    changes: dict[str, Any] = emptied("log_age") | limits if limits else {}
    return replace(found, **changes, flags=tuple(flag for flag, holds in raised.items() if holds))


def _least_distance(found: Parameters, posterior: Posterior, best: Floats, no_turnoff: bool) -> float:
    """The lower limit of a distance that neither the parallax nor the diagram bounds from above, or else zero.

    Giants alone fit at almost any distance, and a galaxy's pass for the main sequence of a cluster far nearer.
    """
    sightline = posterior.sightline
    if sightline.priors["distance_pc"].range(1)[1] < np.inf or found.trials is None:
        return 0.0
    unbounded = sightline.modulus_range(2)[1] >= MODULUS_RANGE[1]
    strained = sightline.parallax_sigmas(best[[MODULUS]])[0] > 3
    if not (unbounded and (no_turnoff or strained or found.distance_pc > EDGE_OF_DISC_PC)):
        return 0.0
    by_diagram = found.trials.quantiles("distance_pc", 1 - SURE)[0]
    return float(distance_pc(sightline.modulus_range(3)[0])) if sightline.has_parallax else by_diagram


def _age_limits(trials: Trials, posterior: Posterior, turnoffs: Floats, cut: bool) -> dict[str, float]:
    """The limit to publish in place of the age, if any. ``turnoffs`` are the apparent magnitudes at the grid's ages."""
    ages, prior = posterior.tracks.log_ages, posterior.sightline.priors["log_age"]
    youngest, young, old, oldest = trials.quantiles("log_age", 1 - SURE, 0.16, 0.84, SURE)
    if np.isfinite(prior.value) or np.isfinite(prior.max - prior.min):
        return {}
    # Without the turn-off, dusty dwarfs pass for contracting stars, so the posterior's own width is not trusted.
    # The limit is the oldest cluster whose main sequence still reaches the brightest member.
    reaching = float(np.interp(posterior.sample.magnitude[0] + 0.3, np.maximum.accumulate(turnoffs), ages))
    if cut and young < reaching:
        return {"log_age_upper_limit": min(max(reaching, oldest + AGE_MARGIN), MAX_LOG_AGE, prior.max)}
    too_young, too_old = _at_grid_edge(trials, ages[0], ages[-1])
    if too_young or (youngest < 6.7 and old - young > 0.8):
        return {"log_age_upper_limit": min(oldest + AGE_MARGIN, prior.max)}
    return {"log_age_lower_limit": max(youngest - AGE_MARGIN, prior.min)} if too_old else {}


def _at_grid_edge(trials: Trials, first: float, last: float) -> tuple[bool, bool]:
    young, old = trials.quantiles("log_age", 0.16, 0.84)
    return young < first + 0.03, old > last - 0.03


def _has_gap(trials: Trials, name: str, width: float) -> bool:
    """Whether a nearly empty stretch of this width parts a tenth or more of the posterior from the rest."""
    gaps = np.diff(trials.quantiles(name, *np.linspace(0.1, 0.9, 17)))
    return bool(gaps.max() > max(width, 6 * np.median(gaps)))


def _parallax_disagrees(posterior: Posterior, coarse: Tracks, trial: Floats) -> bool:
    """Whether the photometry, with the parallax loosened, much prefers a distance that the parallax rules out."""
    sightline = posterior.sightline
    if not sightline.has_parallax:
        return False
    loose_error = max(2 * sightline.parallax_error, 0.3 * sightline.parallax)
    loose = replace(posterior, sightline=replace(sightline, parallax_error=loose_error))
    points, heights, _ = climb(loose, np.vstack([trial, rough_peaks(loose, coarse, QUICK)[0]]), iterations=8)
    _, (height,), _ = climb(posterior, trial[None], iterations=4)
    near, far = sightline.modulus_range(3)
    return bool(heights.max() - height > 4.5 and not near - 0.2 < points[heights.argmax(), MODULUS] < far + 0.2)
