"""Finding the modes of an isochrone fit's posterior."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ocsearch.core.quantiles import quantile
from ocsearch.photometry.fit.default_priors import A_V, AGE, DIFFERENTIAL, METALS, MODULUS, N_PARAMETERS
from ocsearch.photometry.fit.density import Tracks
from ocsearch.photometry.fit.newton import NEWTON_ITERATIONS, maximise
from ocsearch.photometry.fit.posterior import Posterior
from ocsearch.photometry.models.extinction import MAX_A_V, extinction
from ocsearch.stars import Floats

# The numbers of this search are judgements that trade time against the chance of missing a mode. The values that are
# published come from sampling the posterior around the modes.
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
#: So many rough modes are refined, and then searched from this far to each side in log age.
REFINED_MODES, RIDGE_STEP = 6, 0.07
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
