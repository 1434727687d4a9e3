"""Each star's posterior over a cluster's `Systems`.

Real sequences depart from the models by more than a companion's light, and most are narrower than the fit assumes. So
the sequence's offset and width, as smooth curves in G, and the share of binaries are first learnt from the members.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel, unsigned
from ocsearch.photometry.members.systems import RATIO_EDGES, RATIO_SHARES, RATIOS, Systems
from ocsearch.photometry.models.dust import DELTA, SKEW_MEDIAN, SKEW_VARIANCE, mills_ratio, skew
from ocsearch.photometry.models.synthetic import USUAL_BINARY_FRACTION, binary_share, relative_binary_odds
from ocsearch.stars import Floats, Integers, Mask

# The numbers here are judgements, for the reasons given.
#: A companion counts from this mass ratio on. A lighter one moves a star by less than a sequence is wide.
MIN_BINARY_RATIO = 0.6
#: Binaries are told apart where an equal pair, which is this much brighter than a single star, lies so many widths of
#: the sequence from it. The sequence's slope is taken over this many magnitudes to each side.
EQUAL_PAIR_MAG, MIN_SEPARATION, SLOPE_MAG = 0.75, 2.0, 0.4
#: The share of members that follow no isochrone, and the range of colour over which they lie. They are placed by G
#: alone, with this much more error in it.
OFF_ISOCHRONE_SHARE, OUTLIER_COLOURS, OUTLIER_G_ERROR = 0.04, 1.0, 0.15
#: The curves are straight between knots this many magnitudes apart. The offset's prior is a Gaussian process of this
#: length in magnitudes, and this share of its variance is independent from knot to knot.
KNOT_MAG, OFFSET_LENGTH, OFFSET_NUGGET = 0.75, 1.5, 0.03
#: The width in colour has this prior, which counts as this many stars, and is held to this range.
PRIOR_WIDTH, WIDTH_PRIOR_STARS, MIN_WIDTH, MAX_WIDTH = 0.03, 0.3, 0.006, 0.3
#: The binary fraction's prior counts as this many stars. It is bounded, since where binaries do not stand apart they
#: would take up every fault of the models.
BINARY_PRIOR_STARS, BINARY_RANGE = 30, (0.05, 0.6)
#: The iterations, and the size of the training sample, which bound the time.
ITERATIONS, MAX_TRAINING_STARS = 12, 600
#: To converge sooner, the offset's curvature is multiplied by this share, since a companion or dust explains the rest;
#: and a variance's growth is held to a range and raised to a power.
CURVATURE_SHARE, GROWTH_RANGE, GROWTH_POWER = 0.6, (0.3, 3), 1.5
#: The Student-t kernel is followed to this many sigmas in G.
_REACH = 4.5
_FIRST_BINARY = int(np.searchsorted(RATIO_EDGES, MIN_BINARY_RATIO - 1e-6))
#: The rows of what the kernel sums for each star.
_DENSITY, _IN_G, _MASS, _MASS2, _BINARY, _RATIO, _RATIO2, _EVOLVED, _DUST, _DUST2, _SCORE, _SCORE2, _WEIGHT = range(13)


class Observed(NamedTuple):
    """Stars at the cluster's distance, with what is known to scatter them: the variances, and their covariance."""

    g_mag: Floats
    colour: Floats
    gg: Floats
    cc: Floats
    gc: Floats
    #: The shift in G and in colour by one unit of the scale of A_V, which the variances include.
    dust_g: Floats
    dust_c: Floats
    #: How far the models' colours may be off at each star.
    model_error: Floats
    probability: Floats

    def take(self, rows: np.ndarray) -> "Observed":
        return Observed(*(values[rows] for values in self))


@dataclass(frozen=True)
class StarPosteriors:
    """For each star. One that follows no isochrone, or has no colour, has the mass of its G alone."""

    mass: Floats
    mass_error: Floats
    binary_probability: Floats
    mass_ratio: Floats
    mass_ratio_error: Floats
    evolved_probability: Floats
    outlier_probability: Floats
    #: Its A_V less the members' median, in units of their distribution's scale.
    dust: Floats
    dust_error: Floats
    #: The systems' number for each square magnitude at its place.
    density: Floats
    #: Its colour less the sequence's offset.
    colour: Floats


def star_posteriors(stars: Observed, systems: Systems) -> StarPosteriors:
    """Learn the sequence by expectation-maximisation, then give each star's posterior."""
    knots = np.arange(stars.g_mag.min(), stars.g_mag.max() + KNOT_MAG * 1.01, KNOT_MAG)
    basis = np.maximum(1 - np.abs(stars.g_mag[:, None] - knots) / KNOT_MAG, 0)
    coloured = np.flatnonzero(np.isfinite(stars.colour))
    rows = coloured[np.argsort(stars.g_mag[coloured], kind="stable")]
    bright = MAX_TRAINING_STARS // 4  # These are all kept, and the rest thinned.
    rows = np.append(rows[:bright], rows[bright :: len(rows) // MAX_TRAINING_STARS + 1])
    offsets, variances, fraction = _fit_sequence(stars.take(rows), basis[rows], knots, systems)

    colour = stars.colour - basis @ offsets
    stars = stars._replace(colour=np.nan_to_num(colour), cc=stars.cc + basis @ variances)
    sums = _summed(stars, systems, fraction)
    density = sums[_DENSITY] / (2 * np.pi * np.sqrt(stars.gg * stars.cc - stars.gc**2))
    outlier = np.where(np.isnan(colour), np.nan, _outlier_probability(sums))
    off = np.flatnonzero(~(outlier < 0.5))
    by_g = stars.take(off)
    by_g = by_g._replace(colour=np.ones(len(off)), cc=np.full(len(off), 1e3), gg=by_g.gg + OUTLIER_G_ERROR**2)
    sums[:, off] = _summed(by_g, systems, fraction)
    sums[[_BINARY, _DUST], off[:, None]] = np.nan
    sums[_BINARY, ~_shows_binaries(stars, systems)] = np.nan
    with np.errstate(invalid="ignore", divide="ignore"):
        mass, mass2, binary, evolved, dust, dust2 = (
            sums[[_MASS, _MASS2, _BINARY, _EVOLVED, _DUST, _DUST2]] / sums[_DENSITY]
        )
        ratio, ratio2 = np.where(binary > 0.5, sums[[_RATIO, _RATIO2]] / sums[_BINARY], np.nan)
    within_bin = (RATIO_EDGES[-1] - RATIO_EDGES[-2]) ** 2 / 12
    mass_error, ratio_error, dust_error = np.sqrt(
        np.abs([mass2 - mass**2, ratio2 - ratio**2 + within_bin, dust2 - dust**2])
    )
    return StarPosteriors(
        mass, mass_error, binary, ratio, ratio_error, evolved, outlier, dust, dust_error, density, colour
    )


def _shows_binaries(stars: Observed, systems: Systems) -> Mask:
    """Where a companion moves a star out of the main sequence's width. Elsewhere dust and noise pass for one."""
    g_mag, colour = systems.g_mag[systems.dwarfs], systems.colour[systems.dwarfs]
    slope = np.subtract(*(np.interp(stars.g_mag + each, g_mag, colour) for each in (SLOPE_MAG, -SLOPE_MAG))) / (
        2 * SLOPE_MAG
    )
    by_dust = (stars.dust_c - slope * stars.dust_g) ** 2
    variance = stars.cc - 2 * slope * stars.gc + slope**2 * stars.gg - (1 - SKEW_VARIANCE) * by_dust
    return EQUAL_PAIR_MAG * slope > MIN_SEPARATION * np.sqrt(variance)


def _fit_sequence(stars: Observed, basis: Floats, knots: Floats, systems: Systems) -> tuple[Floats, Floats, float]:
    """At each knot, the sequence's offset in colour and the variance that the errors leave; and the binary fraction."""
    offsets, variances, fraction = np.zeros(len(knots)), np.full(len(knots), PRIOR_WIDTH**2), USUAL_BINARY_FRACTION
    if not len(basis):
        return offsets, variances, fraction
    prior_width, apart = np.interp(knots, stars.g_mag, stars.model_error), (knots[:, None] - knots) / OFFSET_LENGTH
    near = np.exp(-(apart**2) / 2)
    prior_precision = np.linalg.inv(np.outer(prior_width, prior_width) * (near + OFFSET_NUGGET * np.eye(len(knots))))
    variances, odds = variances + prior_width**2, relative_binary_odds(systems.dwarf_mass(stars.g_mag))
    for _ in range(ITERATIONS):
        shifted = stars._replace(colour=stars.colour - basis @ offsets, cc=stars.cc + basis @ variances)
        sums = _summed(shifted, systems, fraction)
        shares = stars.probability * (1 - _outlier_probability(sums))
        score, score2, weight, binary = shares * sums[[_SCORE, _SCORE2, _WEIGHT, _BINARY]] / (sums[_DENSITY] + 1e-300)
        # Each star's precision in colour at its G.
        precision = 1 / (shifted.cc - stars.gc**2 / stars.gg)
        curvature = CURVATURE_SHARE * (basis.T * weight * precision) @ basis + prior_precision
        offsets = offsets + np.linalg.solve(curvature, basis.T @ score - prior_precision @ offsets)
        added, around = basis @ variances, near @ basis.T
        seen, expected = around @ (added * score2), around @ (added * shares * precision)
        growth = (seen + WIDTH_PRIOR_STARS * PRIOR_WIDTH**2 / variances) / (expected + WIDTH_PRIOR_STARS)
        variances = np.clip(variances * growth.clip(*GROWTH_RANGE) ** GROWTH_POWER, MIN_WIDTH**2, MAX_WIDTH**2)
        binaries = binary.sum() / RATIO_SHARES[_FIRST_BINARY:].sum() + BINARY_PRIOR_STARS * USUAL_BINARY_FRACTION
        sun_like = shares @ binary_share(fraction, odds) / fraction
        fraction = float(np.clip(binaries / (sun_like + BINARY_PRIOR_STARS), *BINARY_RANGE))
    return offsets, variances, fraction


def _outlier_probability(sums: Floats) -> Floats:
    outlier = OFF_ISOCHRONE_SHARE * sums[_IN_G] / OUTLIER_COLOURS + 1e-300
    return outlier / (outlier + (1 - OFF_ISOCHRONE_SHARE) * sums[_DENSITY])


def _summed(stars: Observed, systems: Systems, binary_fraction: float) -> Floats:
    points = systems.g_mag, systems.colour, systems.numbers(binary_fraction), systems.mass, *_kinds(systems)
    middle, reach = stars.g_mag + SKEW_MEDIAN * stars.dust_g, _REACH * np.sqrt(stars.gg)
    sums = np.empty((_WEIGHT + 1, len(middle)))
    _sums(np.array(stars[:7]), systems.g_mag.searchsorted([middle - reach, middle + reach]), points, sums)
    return sums


@lru_cache(maxsize=1)
def _kinds(systems: Systems) -> tuple[Floats, Floats]:
    """Of each point: its mass ratio if that makes it a binary, else 0; and 1 for a giant."""
    return np.where(systems.ratio_bin >= _FIRST_BINARY, RATIOS[systems.ratio_bin], 0), 1.0 * systems.is_giant


@kernel
def _sums(stars: Floats, spans: Integers, points: tuple, sums: Floats) -> None:
    """Each star's density, and its moments, under a Student-t kernel (1 + chi² / 10)⁻⁶ about each point of its span.

    The kernel is skewed along the reddening, as in `fit.student_kernels`. The mean of the dust at each point, and the
    skew's part in the derivatives by colour, are those of a skew-normal distribution.
    """
    g_mag, colour, number, mass, ratio, evolved = points
    for i in range(stars.shape[1]):
        gg, slope = stars[2, i], stars[4, i] / stars[2, i]
        cc = stars[3, i] - slope * stars[4, i]
        g, c = stars[0, i] + SKEW_MEDIAN * stars[5, i], stars[1, i] + SKEW_MEDIAN * stars[6, i]
        per_gg, per_cc = 0.1 / gg, 0.1 / cc
        by_g, by_c = stars[5, i] / gg, (stars[6, i] - slope * stars[5, i]) / cc
        unexplained = 1 - by_g**2 * gg - by_c**2 * cc
        alpha, dust, dust2 = DELTA / np.sqrt(1 - DELTA**2 * (1 - unexplained)), 0.0, 0.0
        density = in_g = m1 = m2 = binary = q1 = q2 = late = score = score2 = weight = 0.0
        for k in unsigned(spans[0, i], spans[1, i]):
            dg = g - g_mag[k]
            dc = c - colour[k] - slope * dg
            along = 1 / (1 + dg * dg * per_gg)
            u = 1 / (1 + dg * dg * per_gg + dc * dc * per_cc)
            z = alpha * (by_g * dg + by_c * dc)
            w, mills = number[k] * (u * u * u) ** 2 * skew(z), mills_ratio(z)
            own, pull = z / alpha + unexplained * alpha * mills - SKEW_MEDIAN, alpha * by_c * cc
            dust += w * own
            dust2 += w * own * own
            density += w
            in_g += number[k] * (along * along * along) ** 2
            m1 += w * mass[k]
            m2 += w * mass[k] * mass[k]
            binary += w * (ratio[k] > 0)
            q1 += w * ratio[k]
            q2 += w * ratio[k] * ratio[k]
            late += w * evolved[k]
            weight += 1.2 * w * u
            score += w * (1.2 * u * dc - pull * mills)
            score2 += w * (1.2 * u * dc * dc - pull * mills * (2 * dc + pull * z))
        dust2 += density * unexplained * (1 - (1 - SKEW_VARIANCE) * unexplained)
        moments = density, in_g * np.sqrt(2 * np.pi * cc), m1, m2, binary, q1, q2, late, dust, dust2
        for row, value in enumerate((*moments, score / cc, score2 / cc**2, weight)):
            sums[row, i] = value
