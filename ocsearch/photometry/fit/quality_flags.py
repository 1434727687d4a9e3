"""What a likelihood fit may publish: values, only a limit, or nothing; and its quality flags."""

from dataclasses import replace

import numpy as np

from ocsearch.core.quantiles import median
from ocsearch.photometry.fit.default_priors import MODULUS
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.modes import QUICK, rough_modes
from ocsearch.photometry.fit.newton import maximise
from ocsearch.photometry.fit.nuisance import Binaries
from ocsearch.photometry.fit.posterior import BRIGHTEST_STARS, Posterior
from ocsearch.photometry.models.extinction import extinction
from ocsearch.photometry.parameters import MAX_LOG_AGE, Parameters, PosteriorSamples, distance_pc
from ocsearch.stars import Floats

# Every threshold here is a judgement. They choose among values, limits and flags, and do not move the fit.
#: No open cluster is known much beyond this. A fit that gets here with no parallax has met a galaxy or the halo.
#: So may one whose posterior reaches beyond it, and spans this factor.
EDGE_OF_DISC_PC, FAR_SOLUTION_RATIO = 16_000.0, 2
#: No star is brighter than this absolute magnitude, in G or in Ks.
BRIGHTEST_STAR = {"phot_g_mean_mag": -10.5, "ks_m": -13.0}
#: A star is explained where the model's density is over the first share of the background's. A fit has failed, or is
#: poor, if it explains less than the second or the third share of the members.
MIN_DENSITY_RATIO, FAILED_SHARE, POOR_SHARE = 0.1, 0.4, 0.7
#: A turn-off needs so many explained members from this far above it to this far below, in magnitudes.
MIN_TURNOFF_STARS, ABOVE_TURNOFF, BELOW_TURNOFF = 1.5, 1, 2
#: The members were cut at the bright end if that is this probable, or if a cluster over this log age has no giant this
#: far above its turn-off, as even a poor one would. The brightest member may be this far above it.
MIN_CUT_PROBABILITY, GIANTS_LOG_AGE, GIANT_MAG, CUT_MARGIN = 0.8, 9.4, 0.5, 0.3
#: A limit is this quantile of the posterior, and for an age this many dex more. A parallax bounds the distance from
#: above if, at the same number of sigmas, it puts it within this many pc.
LIMIT_QUANTILE, AGE_MARGIN, BOUNDING_SIGMAS, MAX_BOUNDED_PC = 0.977, 0.1, 2, 40_000.0
#: Binaries are told apart where the data have narrowed the prior on their share to this fraction, and so supply half
#: of the posterior's precision.
MAX_BINARY_WIDTH = 0.7
#: An age is only a limit within this of the grid's end, or if it may be under this and its percentiles span this.
EDGE_DEX, EMBEDDED_LOG_AGE, MAX_AGE_RANGE = 0.03, 6.7, 0.8
#: Flags are raised beyond this error in log age, this differential A_V, and under this effective number of samples.
MAX_AGE_ERROR, MAX_DIFFERENTIAL_A_V, MIN_SAMPLES = 0.25, 0.4, 30
#: A secondary mode lies beyond a gap of this many dex or this fraction of the distance, and so many times the usual.
MODE_GAP, MODE_GAP_RATIO = 0.15, 6
#: The parallax is in tension if, with twice its error or this fraction, the log posterior gains this (three sigmas) at
#: a modulus that is this far outside the parallax's three sigmas. The search for it takes so many iterations.
LOOSE_PARALLAX, TENSION_GAIN, TENSION_MAG, TENSION_ITERATIONS = 0.3, 4.5, 0.2, 8


def with_flags(found: Parameters, posterior: Posterior, coarse: Tracks, best: Floats, likeliest: Floats) -> Parameters:
    """``found`` without what the data do not show, and with its flags. The last two are parameter vectors."""
    samples, stars, tracks, cluster = found.samples, posterior.sample, posterior.tracks, posterior.physical(best[None])
    assert samples is not None
    log_age, modulus, a_v, metallicity, *_ = cluster[:, 0]
    (density,), (counts,) = posterior.expected(best[None], cluster)
    explained = (density > MIN_DENSITY_RATIO * (counts[1:] + 1e-9)[stars.bin] * stars.background) * stars.probability
    turnoffs = tracks.turnoff(metallicity, a_v) + modulus
    below = stars.magnitude - np.interp(log_age, tracks.log_ages, turnoffs)
    no_turnoff = explained[(below > -ABOVE_TURNOFF) & (below < BELOW_TURNOFF)].sum() < MIN_TURNOFF_STARS
    if nearest := _distance_limit(samples, posterior, no_turnoff):
        return Parameters(
            distance_pc_lower_limit=nearest, flags=("distance_at_limit",), total_samples=found.total_samples
        )
    tension, share = _parallax_disagrees(posterior, coarse, best), explained.sum() / stars.probability.sum()
    band = tracks.diagram.magnitude
    brightest = stars.magnitude[np.argmax(stars.probability >= 0.5)] - modulus - extinction(band, 0.0, a_v)
    if share < FAILED_SHARE or brightest < BRIGHTEST_STAR[band]:
        return Parameters(flags=("fit_failed", *("parallax_tension",) * tension))

    lacks_giants = log_age > GIANTS_LOG_AGE and explained[below < -GIANT_MAG].sum() < 0.5
    cut = bool(posterior.terms(likeliest)[2].mean() > MIN_CUT_PROBABILITY or lacks_giants)
    limits = _age_limits(samples, posterior, turnoffs, cut)
    (poor, rich), (poorest, richest) = (
        np.array(samples.quantiles("metallicity", 0.16, 0.84)) + np.nan_to_num(found.metallicity_offset),
        tracks.metallicities[[0, -1]],
    )
    raised = {
        "bright_stars_cut": cut,
        "age_is_a_limit": bool(limits),
        "age_uncertain": not limits and found.log_age_error > MAX_AGE_ERROR,
        "no_turnoff": no_turnoff,
        "age_at_grid_edge": any(_at_grid_edge(samples, tracks.log_ages[0], min(tracks.log_ages[-1], MAX_LOG_AGE))),
        "metallicity_at_grid_edge": poor < rich and (poor <= poorest or rich >= richest),
        "second_solution": not limits and _has_gap(samples, "log_age", MODE_GAP),
        "parallax_tension": tension,
        "poor_isochrone_fit": share < POOR_SHARE,
        "bright_stars_unfitted": explained[:BRIGHTEST_STARS].sum() < stars.probability[:BRIGHTEST_STARS].sum() / 2,
        "broad_sequence": found.differential_a_v > MAX_DIFFERENTIAL_A_V,
        "fit_not_converged": 1 / (samples.weights**2).sum() < MIN_SAMPLES,
    }
    raised["second_solution"] |= _has_gap(samples, "distance_pc", MODE_GAP * found.distance_pc)
    found = found.without("log_age", **limits) if limits else found
    low, high, highest = samples.quantiles("binary_fraction", 0.16, 0.84, LIMIT_QUANTILE)
    if (
        not posterior.sightline.priors["binary_fraction"]
        and np.ptp(Binaries().unit([low, high])) > 2 * MAX_BINARY_WIDTH
    ):
        found = found.without("binary_fraction", binary_fraction_upper_limit=highest)
    return replace(found, flags=tuple(flag for flag, holds in raised.items() if holds), is_cut_at_bright_end=cut)


def _distance_limit(samples: PosteriorSamples, posterior: Posterior, no_turnoff: bool) -> float:
    """The lower limit of a distance that nothing bounds from above, or else zero.

    Giants alone fit at almost any distance, and a galaxy's pass for the main sequence of a cluster far nearer.
    """
    sightline = posterior.sightline
    is_bounded = distance_pc(sightline.modulus_range(BOUNDING_SIGMAS)[1]) < MAX_BOUNDED_PC
    nearest, farthest = samples.quantiles("distance_pc", 1 - LIMIT_QUANTILE, LIMIT_QUANTILE)
    is_open = not is_bounded and (no_turnoff or farthest > EDGE_OF_DISC_PC)
    is_open |= farthest > max(EDGE_OF_DISC_PC, FAR_SOLUTION_RATIO * nearest)
    if not is_open or sightline.priors["distance_pc"].range(1)[1] < np.inf:
        return 0.0
    return (
        min(float(distance_pc(sightline.modulus_range()[0])), nearest if is_bounded else np.inf)
        if sightline.has_parallax
        else nearest
    )


def _age_limits(samples: PosteriorSamples, posterior: Posterior, turnoffs: Floats, cut: bool) -> dict[str, float]:
    """The limit to publish in place of the age, if any. ``turnoffs`` are the apparent magnitudes at the grid's ages."""
    ages, prior = posterior.tracks.log_ages, posterior.sightline.priors["log_age"]
    youngest, young, old, oldest = samples.quantiles("log_age", 1 - LIMIT_QUANTILE, 0.16, 0.84, LIMIT_QUANTILE)
    if np.isfinite(prior.value) or np.isfinite(prior.max - prior.min):
        return {}
    # Without the turn-off, dusty dwarfs pass for pre-main-sequence stars, so the posterior's own width is not trusted.
    # The limit is the oldest cluster whose main sequence still reaches the brightest member.
    reaching = float(np.interp(posterior.sample.magnitude[0] + CUT_MARGIN, np.maximum.accumulate(turnoffs), ages))
    if cut and young < reaching:
        return {"log_age_upper_limit": min(max(reaching, oldest + AGE_MARGIN), MAX_LOG_AGE, prior.max)}
    too_young, too_old = _at_grid_edge(samples, ages[0], ages[-1])
    if too_young or (youngest < EMBEDDED_LOG_AGE and old - young > MAX_AGE_RANGE):
        return {"log_age_upper_limit": min(oldest + AGE_MARGIN, prior.max)}
    return {"log_age_lower_limit": max(youngest - AGE_MARGIN, prior.min)} if too_old else {}


def _at_grid_edge(samples: PosteriorSamples, first: float, last: float) -> tuple[bool, bool]:
    young, old = samples.quantiles("log_age", 0.16, 0.84)
    return young < first + EDGE_DEX, old > last - EDGE_DEX


def _has_gap(samples: PosteriorSamples, name: str, width: float) -> bool:
    """Whether a nearly empty stretch of this width parts a tenth or more of the posterior from the rest."""
    gaps = np.diff(samples.quantiles(name, *np.linspace(0.1, 0.9, 17)))
    return bool(gaps.max() > max(width, MODE_GAP_RATIO * median(gaps)))


def _parallax_disagrees(posterior: Posterior, coarse: Tracks, best: Floats) -> bool:
    """Whether the photometry, with the parallax loosened, much prefers a distance that the parallax rules out."""
    sightline = posterior.sightline
    if not sightline.has_parallax:
        return False
    loose_error = max(2 * sightline.parallax_error, LOOSE_PARALLAX * sightline.parallax)
    loose = replace(posterior, sightline=replace(sightline, parallax_error=loose_error))
    points, log_posts, _ = maximise(loose, np.vstack([best, rough_modes(loose, coarse, QUICK)[0]]), TENSION_ITERATIONS)
    (near, far), modulus = sightline.modulus_range(), points[log_posts.argmax(), MODULUS]
    if near - TENSION_MAG < modulus < far + TENSION_MAG:
        return False
    return bool(log_posts.max() - maximise(posterior, best[None], TENSION_ITERATIONS // 2)[1][0] > TENSION_GAIN)
