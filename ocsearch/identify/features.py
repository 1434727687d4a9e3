"""What the forest is told of a candidate.

Each feature is a physical size, or a ratio to the errors or to the same table's field. None is a magnitude, a parallax
or an error, from which a forest would learn a table's depth, zero point or release.
"""

from dataclasses import dataclass, fields
from math import hypot, nan, radians

import numpy as np

from ocsearch.candidates import Field
from ocsearch.core.measures import measure
from ocsearch.core.quantiles import median, quantile
from ocsearch.gaia.quality import between_sequences, is_suspect
from ocsearch.measure.astrometry import Astrometry, measure_astrometry
from ocsearch.mixture.model import SCATTER_MAS, SCATTER_MAS_YR
from ocsearch.mixture.multiples import MAX_SEPARATION_PC
from ocsearch.sky.frames import Plane, length
from ocsearch.sky.scales import angle_deg, pm_mas_yr
from ocsearch.stars import KINEMATIC_ERRORS, Floats, Integers, Mask, Stars, column, columns

# These numbers are judgements that define the features. Stored models were trained on them, so none may change.
#: Fewer members show no dispersion and no sequence; more than the maximum add nothing but time.
MIN_FEATURE_MEMBERS, MAX_FEATURE_MEMBERS = 5, 400
#: Limits in chi-square of the proper motion: 95% of the cluster, and a shell around it with four times that area.
CORE, SHELL = 6.0, (12.0, 36.0)
#: The depths to which comoving stars are counted, as shares of the members.
DEPTHS = (0.15, 0.3, 0.5, 0.8)
#: In half-member radii: what holds most members, and the outskirts. Those begin by this quantile of the stars' radii.
NEAR_RADII, OUTSKIRT_RADII, OUTSKIRT_QUANTILE = 2, (2.5, 10), 0.8
#: A member's colour is judged at a parallax this many sigmas low, to give it the benefit of the doubt. A mirrored star
#: is so many sigmas below zero, within this share of the parallax, and within this multiple of the members' chi-square.
MISPLACED_SIGMAS, MIRROR_SIGMAS, MIRROR_TOLERANCE, MIRROR_SCATTER = 3, 4, 0.3, 4
#: Stars within this factor of a knot's errors are measured as well; and more sigmas from rest only tell the distance.
KNOT_ERROR_FACTOR, MAX_REST_SIGMAS = 2, 10.0


@dataclass(frozen=True)
class Features:
    """Stored models use these by their place, so none may move or change its meaning; new ones go at the end."""

    feature_evidence: float = measure("", "ln of the likelihood ratio against there being no cluster")
    feature_members: float = measure("", "Number of members")
    feature_r50_pc: float = measure("pc", "Radius that holds half of the members, at the parallax's distance")
    feature_dispersion_km_s: float = measure("km/s", "Dispersion of the members' motions beyond their errors")
    feature_motion_scatter: float = measure("", "Scatter of the members' motions over their errors")
    feature_parallax_scatter: float = measure("", "Scatter of the members' parallaxes over their errors and depth")
    feature_excess: float = measure(
        "", "Comoving stars within r50 beyond what the outskirts predict, in Poisson sigmas"
    )
    feature_concentration: float = measure("", "Comoving stars within r50 over what the outskirts predict")
    feature_motion_contrast: float = measure("", "Density of stars at the cluster's motion over that at motions nearby")
    feature_crowding: float = measure("", "Density of other stars within r50 over that outside; high in a gap in dust")
    feature_sequence_width: float = measure("mag", "Scatter in BP - RP among members of like G")
    feature_sequence_ratio: float = measure("", "That scatter over the one of field stars of like G and parallax")
    feature_colour_offset: float = measure("", "Gap in BP - RP between members and those field stars, in their scatter")
    feature_suspect_share: float = measure("", "Share of the members whose astrometry may be spurious")
    feature_mirror: float = measure("", "Stars like the members but for the sign of their parallax, over the members")
    feature_knot_share: float = measure("", "Largest share of the members within 0.5 pc of one of them")
    feature_outside_knot: float = measure("", "Number of members outside that knot that are measured as well as it is")
    feature_rest_sigmas: float = measure("", "Distance of the mean motion and parallax from a quasar's, in sigmas")


FEATURES = tuple(item.name for item in fields(Features))


def measure_features(field: Field, is_member: Mask, evidence: float) -> Features:
    """Describe the members that any method chose in ``field``. What the table cannot show stays NaN."""
    rows = np.flatnonzero(is_member)
    if len(rows) < MIN_FEATURE_MEMBERS:
        return Features(evidence, float(len(rows)))
    g_mag = column(field.stars, "phot_g_mean_mag")
    sample = rows[np.argsort(g_mag[rows], kind="stable")][:: len(rows) // MAX_FEATURE_MEMBERS + 1]
    cluster = measure_astrometry(field.stars.take(sample), release=field.release)
    x, y = map(float, field.plane.project(cluster.ra, cluster.dec))
    motion, parallax, plain_motion = _chi_squares(field.stars, is_member, cluster)
    radius, motion = length(field.x - x, field.y - y), np.where(parallax < CORE, motion, np.inf)
    inner, outer = _zones(radius, cluster.r50_deg)
    others = (motion > CORE) & ~is_member
    # Scaling by the other stars, and not by area, cancels dust, edges and holes. Counts have Jeffreys' half.
    scale = ((others & inner).sum() + 0.5) / ((others & outer).sum() + 0.5)
    # Faint stars agree with any proper motion, so the count goes only as deep as shows the cluster best.
    depths = (np.where(g_mag <= limit, motion, np.inf) for limit in quantile(g_mag[rows], DEPTHS))
    is_near = radius < NEAR_RADII * cluster.r50_deg
    is_alike = is_near & (plain_motion < MIRROR_SCATTER * median(plain_motion[rows]) + SHELL[0])
    return Features(
        evidence,
        float(len(rows)),
        cluster.r50_deg / angle_deg(1, cluster.parallax),
        cluster.pm_dispersion / pm_mas_yr(1, cluster.parallax),
        # The divisors are the medians of chi-square in two dimensions and in one.
        float(np.sqrt(median(plain_motion[rows]) / 1.386)),
        float(np.sqrt(median(parallax[rows]) / 0.455)),
        *max(_contrasts(chi2, inner, outer, is_near, scale) for chi2 in depths),
        scale * _area_ratio(field, (x, y), cluster.r50_deg, radius[outer]),
        *_sequence(g_mag, column(field.stars, "bp_rp"), is_member, ~is_member & (parallax < SHELL[0])),
        *_spurious(field.stars, rows, cluster, is_alike),
        *_knot(field, sample, len(rows), cluster),
        _rest_sigmas(cluster),
    )


def _chi_squares(stars: Stars, is_member: Mask, cluster: Astrometry) -> tuple[Floats, Floats, Floats]:
    """Each star's chi-square from the cluster: in proper motion, in parallax, and in the first by its errors alone."""
    values = np.array([*Plane(cluster.ra, cluster.dec).proper_motions(stars).T, column(stars, "parallax")]).T
    squares = (values - median(values[is_member].T)) ** 2
    variances = columns(stars, KINEMATIC_ERRORS) ** 2 + np.square([SCATTER_MAS_YR, SCATTER_MAS_YR, SCATTER_MAS])
    # Depth and perspective spread a wide cluster's values in proportion to its width.
    width = radians(cluster.r50_deg)
    own = cluster.pm_dispersion**2 + (width * hypot(cluster.pmra, cluster.pmdec, cluster.radial_motion)) ** 2
    spread = squares / (variances + np.array([own, own, (width * cluster.parallax) ** 2]))
    return spread[:, :2].sum(axis=1), spread[:, 2], (squares / variances)[:, :2].sum(axis=1)


def _spurious(stars: Stars, rows: Integers, cluster: Astrometry, is_alike: Mask) -> tuple[float, float]:
    """The suspect share, and the mirror. Spurious parallaxes are as often negative; true ones never far below zero."""
    members, (parallax, error) = stars.take(rows), columns(stars, ("parallax", "parallax_error")).T
    g_mag, colour = columns(members, ("phot_g_mean_mag", "bp_rp")).T
    is_misplaced = between_sequences(g_mag, colour, cluster.parallax - MISPLACED_SIGMAS * cluster.parallax_error)
    suspect_share = float((is_suspect(members) | is_misplaced).mean())
    if cluster.parallax < MIRROR_SIGMAS * median(error[rows]) or parallax.min() > 0:
        return suspect_share, nan
    is_opposite = abs(parallax + cluster.parallax) < MIRROR_TOLERANCE * cluster.parallax
    return suspect_share, float((is_opposite & (parallax < -MIRROR_SIGMAS * error) & is_alike).sum() / len(rows))


def _knot(field: Field, sample: Integers, members: int, cluster: Astrometry) -> tuple[float, float]:
    """A wide multiple star is one tight knot, to which chance adds a few poorly measured stars."""
    x, y, error = field.x[sample], field.y[sample], column(field.stars, "pmra_error")[sample]
    together = length(x - x[:, None], y - y[:, None]) < angle_deg(MAX_SEPARATION_PC, cluster.parallax)
    knot = together[together.sum(axis=1).argmax()]
    return float(knot.mean()), float(members * (~knot & (error < KNOT_ERROR_FACTOR * median(error[knot]))).mean())


def _rest_sigmas(cluster: Astrometry) -> float:
    sigmas = cluster.pmra / cluster.pmra_error, cluster.pmdec / cluster.pmdec_error
    return min(hypot(*sigmas, cluster.parallax_corrected / cluster.parallax_corrected_error), MAX_REST_SIGMAS)


def _zones(radius: Floats, r50_deg: float) -> tuple[Mask, Mask]:
    """The stars within r50, and those of the outskirts: in a field that the cluster fills, its outermost fifth."""
    start = max(min(OUTSKIRT_RADII[0] * r50_deg, float(quantile(radius, OUTSKIRT_QUANTILE))), r50_deg)
    return radius <= r50_deg, (radius > start) & (radius < OUTSKIRT_RADII[1] * r50_deg)


def _contrasts(chi2: Floats, inner: Mask, outer: Mask, near: Mask, scale: float) -> tuple[float, float, float]:
    """Excess, concentration and contrast in proper motion."""
    comoving, shell = chi2 <= CORE, (chi2 > SHELL[0]) & (chi2 < SHELL[1])
    seen, expected = (comoving & inner).sum() + 0.5, ((comoving & outer).sum() + 0.5) * scale
    excess = np.sign(seen - expected) * np.sqrt(2 * abs(seen * np.log(seen / expected) - seen + expected))
    in_motion = ((comoving & near).sum() + 0.5) / ((shell & near).sum() * CORE / (SHELL[1] - SHELL[0]) + 0.5)
    return float(excess), float(seen / expected), float(in_motion)


def _area_ratio(field: Field, centre: tuple[float, float], r50_deg: float, outer_radii: Floats) -> float:
    """The covered area of the outskirts over that within r50."""
    if not len(outer_radii):
        return nan
    inner = field.footprint.ring_areas(*centre, np.linspace(0, r50_deg, 5)).sum()
    outer = field.footprint.ring_areas(*centre, np.linspace(outer_radii.min(), outer_radii.max(), 16)).sum()
    return float(outer / inner) if inner else nan


def _sequence(g_mag: Floats, colour: Floats, is_member: Mask, is_field: Mask) -> tuple[float, float, float]:
    """The sequence's width, and its width and colour against the five field stars nearest to each member in G."""
    order = np.flatnonzero(np.isfinite(colour) & (is_member | is_field))
    # A table's G has single precision, so this small slope only breaks ties, as a stable but slower sort would.
    order = order[np.argsort(g_mag[order] + order * (1e-7 / len(g_mag)))]
    members, others = order[is_member[order]], order[is_field[order]]
    if len(members) < MIN_FEATURE_MEMBERS:
        return nan, nan, nan
    width = _width(colour[members])
    if len(others) < 2 * MIN_FEATURE_MEMBERS:
        return width, nan, nan
    nearest = g_mag[others].searchsorted(g_mag[members]).clip(2, len(others) - 3)
    controls = colour[others][nearest[:, None] + np.arange(-2, 3)]
    field_width = _width(controls)
    gap = median(np.abs(colour[members] - median(controls)))
    return width, width / field_width, float(gap / field_width)


def _width(colours: Floats) -> float:
    """The robust scatter of colours in order of G. Second differences leave out the sequence's own slope."""
    return max(float(median(np.abs(np.diff(colours, 2)).ravel())) / (0.6745 * 6**0.5), 1e-3)
