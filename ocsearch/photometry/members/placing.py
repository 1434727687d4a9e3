"""Each star's posterior over a cluster's `Systems`.

Real sequences stray from the models by more than a companion's light, and most are narrower than the fit assumes. So
the sequence's offset and width, as smooth curves in G, and the share of binaries are first learnt from the members.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.photometry.members.systems import RATIO_EDGES, RATIOS, Systems, ratio_shares
from ocsearch.photometry.models.synthetic import USUAL_BINARY_FRACTION
from ocsearch.stars import Floats

#: A companion counts from this mass ratio on. A lighter one moves a star by less than a sequence is wide.
LEAST_RATIO = 0.6
#: The share of members that follow no isochrone, and the range of colour over which they lie.
STRAY_SHARE, STRAY_COLOURS = 0.04, 1.0
#: The curves are straight between knots this many magnitudes apart.
KNOT_MAG = 0.75
#: The offset's prior is smooth over this many magnitudes.
OFFSET_LENGTH = 1.5
#: The width in colour that is first tried, and the least that is believed.
FIRST_WIDTH, LEAST_WIDTH = 0.03, 0.006
#: Where binaries do not stand apart they would take up every fault of the models, so their share has a limit.
MOST_BINARIES = 0.6
ROUNDS, MOST_TEACHERS = 12, 600
#: Student's t with 10 degrees of freedom is followed to this many sigma in G.
_REACH = 4.5
_FIRST_BINARY = int(np.searchsorted(RATIO_EDGES, LEAST_RATIO - 1e-6))
#: The rows of what the kernel sums for each star.
_DENSITY, _IN_G, _MASS, _MASS2, _BINARY, _RATIO, _RATIO2, _EVOLVED, _PULL, _PULL2, _WEIGHT = range(11)


class Observed(NamedTuple):
    """Stars at the cluster's distance, with what is known to scatter them: the variances, and their covariance."""

    g_mag: Floats
    colour: Floats
    gg: Floats
    cc: Floats
    gc: Floats
    #: How far the models' colours may be off at each star.
    model_error: Floats
    probability: Floats

    def take(self, rows: np.ndarray) -> "Observed":
        return Observed(*(values[rows] for values in self))


@dataclass(frozen=True)
class Placed:
    """For each star. One that follows no isochrone, or has no colour, has the mass of its G alone."""

    mass: Floats
    mass_error: Floats
    binary_probability: Floats
    mass_ratio: Floats
    mass_ratio_error: Floats
    evolved_probability: Floats
    stray_probability: Floats
    #: The systems' number for each square magnitude at its place.
    density: Floats
    #: Its colour less the sequence's offset.
    colour: Floats


def place(stars: Observed, systems: Systems) -> Placed:
    """Learn the sequence by expectation-maximisation, then place all the stars."""
    knots = np.arange(stars.g_mag.min(), stars.g_mag.max() + KNOT_MAG * 1.01, KNOT_MAG)
    basis = np.maximum(1 - np.abs(stars.g_mag[:, None] - knots) / KNOT_MAG, 0)
    coloured = np.flatnonzero(np.isfinite(stars.colour))
    rows = coloured[np.argsort(stars.g_mag[coloured], kind="stable")]
    rows = np.append(rows[: MOST_TEACHERS // 4], rows[MOST_TEACHERS // 4 :: len(rows) // MOST_TEACHERS + 1])
    offsets, variances, fraction = _learnt(stars.take(rows), basis[rows], knots, systems)

    colour = stars.colour - basis @ offsets
    stars = stars._replace(colour=np.nan_to_num(colour), cc=stars.cc + basis @ variances)
    sums = _summed(stars, systems, fraction)
    density = sums[_DENSITY] / (2 * np.pi * np.sqrt(stars.gg * stars.cc - stars.gc**2))
    stray = np.where(np.isnan(colour), np.nan, _stray_probability(sums))
    off = np.flatnonzero(~(stray < 0.5))
    blind = stars.take(off)
    blind = blind._replace(colour=np.ones(len(off)), cc=np.full(len(off), 1e3), gg=blind.gg + 0.15**2)
    sums[:, off] = _summed(blind, systems, fraction)
    sums[_BINARY, off] = np.nan
    with np.errstate(invalid="ignore", divide="ignore"):
        mass, mass2, binary, evolved = sums[[_MASS, _MASS2, _BINARY, _EVOLVED]] / sums[_DENSITY]
        ratio, ratio2 = np.where(binary > 0.5, sums[[_RATIO, _RATIO2]] / sums[_BINARY], np.nan)
    mass_error, ratio_error = np.sqrt(np.abs([mass2 - mass**2, ratio2 - ratio**2 + 0.05**2 / 12]))
    return Placed(mass, mass_error, binary, ratio, ratio_error, evolved, stray, density, colour)


def _learnt(stars: Observed, basis: Floats, knots: Floats, systems: Systems) -> tuple[Floats, Floats, float]:
    """At each knot, the sequence's offset in colour and the variance that the errors leave; and the binary fraction."""
    offsets, variances, fraction = np.zeros(len(knots)), np.full(len(knots), FIRST_WIDTH**2), USUAL_BINARY_FRACTION
    if not len(basis):
        return offsets, variances, fraction
    slack, apart = np.interp(knots, stars.g_mag, stars.model_error), (knots[:, None] - knots) / OFFSET_LENGTH
    near = np.exp(-(apart**2) / 2)
    stiffness = np.linalg.inv(np.outer(slack, slack) * (near + 0.03 * np.eye(len(knots))))
    variances = variances + slack**2
    for _ in range(ROUNDS):
        shifted = stars._replace(colour=stars.colour - basis @ offsets, cc=stars.cc + basis @ variances)
        sums = _summed(shifted, systems, fraction)
        shares = stars.probability * (1 - _stray_probability(sums))
        pull, pull2, weight, binary = shares * sums[[_PULL, _PULL2, _WEIGHT, _BINARY]] / (sums[_DENSITY] + 1e-300)
        # Each star's precision in colour at its G. A companion or a patch of dust explains about half of any offset.
        precision = 1 / (shifted.cc - stars.gc**2 / stars.gg)
        curvature = 0.6 * (basis.T * weight * precision) @ basis + stiffness
        offsets = offsets + np.linalg.solve(curvature, basis.T @ pull - stiffness @ offsets)
        # Three stars of prior keep a bare stretch of the sequence at the first width.
        added, around = basis @ variances, near @ basis.T
        seen, expected = around @ (added * pull2), around @ (added * shares * precision)
        growth = (seen + 0.3 * FIRST_WIDTH**2 / variances) / (expected + 0.3)
        variances = np.clip(variances * growth.clip(0.3, 3) ** 1.5, LEAST_WIDTH**2, 0.3**2)
        counted = ratio_shares(1.0)[_FIRST_BINARY:].sum()
        fraction = float(
            np.clip((binary.sum() / counted + 30 * USUAL_BINARY_FRACTION) / (shares.sum() + 30), 0.05, MOST_BINARIES)
        )
    return offsets, variances, fraction


def _stray_probability(sums: Floats) -> Floats:
    stray = STRAY_SHARE * sums[_IN_G] / STRAY_COLOURS + 1e-300
    return stray / (stray + (1 - STRAY_SHARE) * sums[_DENSITY])


def _summed(stars: Observed, systems: Systems, binary_fraction: float) -> Floats:
    ratios = np.where(systems.ratio_bin >= _FIRST_BINARY, RATIOS[systems.ratio_bin], 0)
    number = systems.number * ratio_shares(binary_fraction)[systems.ratio_bin]
    points = systems.g_mag, systems.colour, number, systems.mass, ratios, 1.0 * systems.is_giant
    return _sums(np.array(stars[:5]), points)


@kernel
def _sums(stars: Floats, points: tuple) -> Floats:
    """Each star's density, and its moments, under a Student's t about every point."""
    g_mag, colour, number, mass, ratio, evolved = points
    sums = np.zeros((_WEIGHT + 1, stars.shape[1]))
    for i in range(stars.shape[1]):
        gg, slope = stars[2, i], stars[4, i] / stars[2, i]
        cc, reach = stars[3, i] - slope * stars[4, i], _REACH * np.sqrt(gg)
        low, high = np.searchsorted(g_mag, stars[0, i] - reach), np.searchsorted(g_mag, stars[0, i] + reach)
        g, c, per_gg, per_cc = stars[0, i], stars[1, i], 0.1 / gg, 0.1 / cc
        density = in_g = m1 = m2 = binary = q1 = q2 = late = pull = pull2 = weight = 0.0
        for k in range(np.uint64(low), np.uint64(high)):
            dg = g - g_mag[k]
            dc = c - colour[k] - slope * dg
            along = 1 / (1 + dg * dg * per_gg)
            u = 1 / (1 + dg * dg * per_gg + dc * dc * per_cc)
            w = number[k] * (u * u * u) ** 2
            density += w
            in_g += number[k] * (along * along * along) ** 2
            m1 += w * mass[k]
            m2 += w * mass[k] * mass[k]
            binary += w * (ratio[k] > 0)
            q1 += w * ratio[k]
            q2 += w * ratio[k] * ratio[k]
            late += w * evolved[k]
            weight += 1.2 * w * u
            pull += 1.2 * w * u * dc
            pull2 += 1.2 * w * u * dc * dc
        sums[:_PULL, i] = density, in_g * np.sqrt(2 * np.pi * cc), m1, m2, binary, q1, q2, late
        sums[_PULL:, i] = pull / cc, pull2 / cc**2, weight
    return sums
