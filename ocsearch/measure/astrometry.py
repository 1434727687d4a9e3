"""A cluster's mean position, proper motion and parallax, and its dispersions, from its members."""

from dataclasses import dataclass, replace
from math import hypot, nan, sqrt

import numpy as np

from ocsearch.core.measures import measure
from ocsearch.core.quantiles import median, weighted_quantile
from ocsearch.gaia.release import DR3, Release
from ocsearch.gaia.zero_point import Correction, corrected_parallax
from ocsearch.measure.scatter import Scatter, fit_scatter
from ocsearch.sky.frames import Plane, east_north, mean_position, separation_deg, to_galactic
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Mask, Stars, column, columns

#: Judgement: the inverse of a parallax with fewer standard errors than this is too skewed to be a distance.
MIN_PARALLAX_OVER_ERROR = 3.0
#: Judgement: with fewer members, fitting the velocity's three components leaves nothing to measure a dispersion by.
MIN_ASTROMETRY_MEMBERS = 3
#: Judgement: perspective is fitted under a prior on the radial velocity as wide as the disc's range, so that noise
#: cannot pass for it. The prior's width in mas/yr takes no smaller a parallax than this, which is that of 100 kpc.
RADIAL_VELOCITY_KM_S, MIN_PERSPECTIVE_PARALLAX = 60.0, 0.01
#: Chi-square in proper motion and parallax that 97% of members stay under.
COMOVING_CHI2 = 9.0
#: Judgement: the steps in which the centre settles, and the cap that keeps each star's covariance invertible.
CENTRE_STEPS, MAX_CORRELATION = 12, 0.99
#: Judgement: a few faint stars outside the zero point's recipe are no cause for a flag; this much of the weight is.
ZERO_POINT_FLAG_WEIGHT = 0.25
#: Judgement: the mean parallax is that of the members within this angle of the centre, or of this nearest fraction of
#: them if that is more. The angle is the tidal radius of the nearest cluster, the Hyades (9 pc at 47 pc); stars beyond
#: it lie in tails, at other distances.
CENTRAL_DEG, MIN_CENTRAL_FRACTION = 11.0, 0.25

_ON_SKY = "1-sigma uncertainty of the centre along {}, as an angle on the sky"
_WITH_FLOOR = "1-sigma uncertainty of {}, with Gaia's angular covariance"


@dataclass(frozen=True)
class Astrometry:
    """Where a cluster is and how it moves."""

    ra: float = measure("deg", "Right ascension of the centre (ICRS)")
    ra_error: float = measure("deg", _ON_SKY.format("ra"))
    dec: float = measure("deg", "Declination of the centre (ICRS)")
    dec_error: float = measure("deg", _ON_SKY.format("dec"))
    l: float = measure("deg", "Galactic longitude of the centre")  # noqa: E741
    l_error: float = measure("deg", _ON_SKY.format("l"))
    b: float = measure("deg", "Galactic latitude of the centre")
    b_error: float = measure("deg", _ON_SKY.format("b"))
    pmra: float = measure("mas/yr", "Mean proper motion in right ascension, times cos(dec), at the centre")
    pmra_error: float = measure("mas/yr", _WITH_FLOOR.format("pmra"))
    pmdec: float = measure("mas/yr", "Mean proper motion in declination, at the centre")
    pmdec_error: float = measure("mas/yr", _WITH_FLOOR.format("pmdec"))
    parallax: float = measure("mas", "Weighted mean parallax on Gaia's own scale, allowing for any cut")
    parallax_error: float = measure("mas", "1-sigma uncertainty of parallax, with Gaia's systematic floor")
    parallax_corrected: float = measure("mas", "Weighted mean parallax less the zero point")
    parallax_corrected_error: float = measure("mas", "The same of parallax_corrected, with that of the zero point")
    distance_parallax_pc: float = measure("pc", "Inverse of parallax_corrected; empty where that is under 3 sigma")
    distance_parallax_pc_error: float = measure("pc", "1-sigma uncertainty of distance_parallax_pc")
    pm_dispersion: float = measure("mas/yr", "Dispersion of motion on one axis, less errors, perspective and depth")
    pm_dispersion_error: float = measure("mas/yr", "1-sigma uncertainty of pm_dispersion, with that of pm_error_scale")
    pm_error_scale: float = measure("", "True over quoted errors of the members' motions, fitted with pm_dispersion")
    parallax_dispersion: float = measure("mas", "Dispersion of the parallaxes, less their errors")
    parallax_dispersion_error: float = measure("mas", "1-sigma uncertainty of parallax_dispersion")
    pmra_std: float = measure("mas/yr", "Standard deviation of the members' pmra, errors included")
    pmdec_std: float = measure("mas/yr", "Standard deviation of the members' pmdec, errors included")
    parallax_std: float = measure("mas", "Standard deviation of the members' parallaxes, errors included")
    r50_deg: float = measure("deg", "Radius that holds half of the members")
    n_members: int = measure("", "Number of members", 0)
    n_members_g19: int = measure("", "Number of members with G of 19 or fainter", 0)
    flags: tuple[str, ...] = ()
    #: The speed along the line of sight over the distance, in mas/yr, as perspective shows it.
    radial_motion: float = 0.0
    #: The members' spread along the line of sight, as a fraction of the distance.
    depth: float = 0.0

    def with_parallax_moved(self, shift: float = 0.0, error: float = 0.0) -> "Astrometry":
        """With an uncertain shift of the mean parallax, and with the distance that then follows."""
        corrected, total = self.parallax_corrected + shift, hypot(self.parallax_corrected_error, error)
        has_distance = corrected >= MIN_PARALLAX_OVER_ERROR * total
        return replace(
            self,
            parallax=self.parallax + shift,
            parallax_error=hypot(self.parallax_error, error),
            parallax_corrected=corrected,
            parallax_corrected_error=total,
            distance_parallax_pc=1000 / corrected if has_distance else nan,
            distance_parallax_pc_error=1000 * total / corrected**2 if has_distance else nan,
            flags=tuple(dict.fromkeys(self.flags + ("parallax_near_zero",) * (not has_distance))),
        )


def measure_astrometry(
    members: Stars, weights: Floats | None = None, release: Release = DR3, centre: tuple[Plane, float] | None = None
) -> Astrometry:
    """Measure a cluster from its members, whose parallaxes are corrected if they have the columns of `ZeroPoint`.

    ``weights`` are membership probabilities, but every row counts in ``n_members``. ``centre`` is the plane about the
    centre and its error in degrees, where they are better known than from the members' mean.
    """
    weights = np.ones(len(members)) if weights is None else np.asarray(weights, float)
    n_members, n_faint = len(members), int((column(members, "phot_g_mean_mag") >= 19).sum())
    if np.count_nonzero(weights) < MIN_ASTROMETRY_MEMBERS:
        return Astrometry(n_members=n_members, n_members_g19=n_faint, flags=("too_few_members",))
    weights = weights / weights.max()
    plane, centre_error = centre or _centre(members, weights)
    radius = separation_deg(plane.ra, plane.dec, members["ra"], members["dec"])
    lon, lat = to_galactic(plane.ra, plane.dec)

    given, corrected = column(members, "parallax"), corrected_parallax(members)
    variance = column(members, "parallax_error")[:, None] ** 2
    reach = weighted_quantile(radius, weights, MIN_CENTRAL_FRACTION)
    central = weights * (radius <= np.maximum(CENTRAL_DEG, reach))
    along = fit_scatter(corrected[:, None], variance, np.ones((n_members, 1, 1)), central, np.zeros(1), release)
    parallax, parallax_error = float(along.coefficients[0]), hypot(along.errors[0], release.cluster_parallax_floor)
    corrected_error = hypot(parallax_error, along.weights @ column(members, "zero_point_error", 0.0))
    has_distance = parallax >= MIN_PARALLAX_OVER_ERROR * corrected_error

    # Far away, the parallaxes' scatter is noise: no cluster is much deeper than it is wide.
    depth = min(along.dispersion / parallax, 2 * np.radians(median(radius))) if has_distance else 0.0
    across = _fit_motion(members, weights, plane, parallax, depth, release)
    pmra, pmdec, radial_motion = across.coefficients.tolist()
    # In a nearby cluster the motion belongs to the centre and to the mean parallax, and shares their errors.
    motion_variance = release.pm_covariance + (radial_motion * np.radians(centre_error)) ** 2
    scale_variance = depth**2 * (along.weights @ along.weights)
    pmra_std, pmdec_std, parallax_std = np.sqrt(
        np.cov([*plane.proper_motions(members).T, given], aweights=weights).diagonal()
    )
    return Astrometry(
        ra=plane.ra,
        ra_error=centre_error,
        dec=plane.dec,
        dec_error=centre_error,
        l=float(lon),
        l_error=centre_error,
        b=float(lat),
        b_error=centre_error,
        pmra=pmra,
        pmra_error=sqrt(across.errors[0] ** 2 + motion_variance + scale_variance * pmra**2),
        pmdec=pmdec,
        pmdec_error=sqrt(across.errors[1] ** 2 + motion_variance + scale_variance * pmdec**2),
        parallax=parallax + float(along.weights @ (given - corrected)),
        parallax_error=parallax_error,
        parallax_corrected=parallax,
        parallax_corrected_error=corrected_error,
        pm_dispersion=across.dispersion,
        pm_dispersion_error=across.dispersion_error,
        pm_error_scale=sqrt(across.inflation),
        parallax_dispersion=along.dispersion,
        parallax_dispersion_error=along.dispersion_error,
        pmra_std=float(pmra_std),
        pmdec_std=float(pmdec_std),
        parallax_std=float(parallax_std),
        r50_deg=float(median(radius)),
        n_members=n_members,
        n_members_g19=n_faint,
        flags=_zero_point_flags(members, along.weights),
        radial_motion=radial_motion,
        depth=float(depth),
    ).with_parallax_moved()


def comoving(stars: Stars, cluster: Astrometry, release: Release = DR3) -> Mask:
    """Which stars could share the cluster's proper motion and parallax, wherever they lie on the sky."""
    if np.isnan(cluster.ra):
        return np.zeros(len(stars), bool)
    plane, velocity = Plane(cluster.ra, cluster.dec), np.array([cluster.pmra, cluster.pmdec, cluster.radial_motion])
    motion, covariance, design = _motion_model(
        stars, plane, cluster.parallax_corrected, cluster.depth, velocity, release
    )
    inflation, spread = release.error_inflation**2, cluster.pm_dispersion**2 + release.pm_covariance
    covariance = covariance * np.fmax(cluster.pm_error_scale**2, inflation)
    (east, north), (in_east, in_north, cross) = motion - velocity @ design, covariance
    in_east, in_north = in_east + spread, in_north + spread
    chi2 = (east**2 * in_north + north**2 * in_east - 2 * east * north * cross) / (in_east * in_north - cross**2)
    variance = column(stars, "parallax_error") ** 2
    variance = cluster.parallax_dispersion**2 + release.parallax_covariance + inflation * variance
    return chi2 + (corrected_parallax(stars) - cluster.parallax_corrected) ** 2 / variance < COMOVING_CHI2


def _centre(members: Stars, weights: Floats) -> tuple[Plane, float]:
    """The plane about the centre, and the centre's error in degrees. Far members, the noisiest, get Cauchy weights."""
    plane = Plane(*mean_position(members["ra"], members["dec"], weights))
    (x, y), centre = plane.project(members["ra"], members["dec"]), (0.0, 0.0)
    for _ in range(CENTRE_STEPS):
        squared = (x - centre[0]) ** 2 + (y - centre[1]) ** 2
        closeness = 1 / (1 + squared / (median(squared) + 1e-18))
        total = (pull := weights * closeness).sum()
        centre = pull @ x / total, pull @ y / total
    error = sqrt(pull**2 @ squared / 2) / (weights @ closeness**2)
    return Plane(*map(float, plane.deproject(*centre))), float(error)


def _fit_motion(
    members: Stars, weights: Floats, plane: Plane, parallax: float, depth: float, release: Release
) -> Scatter:
    """One space velocity for all members, as (east, north, radial) in mas/yr at the centre, and the scatter."""
    prior = np.array([0, 0, (KM_S_PER_AU_YR / (RADIAL_VELOCITY_KM_S * max(parallax, MIN_PERSPECTIVE_PARALLAX))) ** 2])
    rough = np.array([*median(plane.proper_motions(members).T), 0.0])
    motion, (east, north, cross), design = _motion_model(members, plane, parallax, depth, rough, release)
    # The fit wants independent errors, so each star is taken along the axes of its error ellipse.
    angle, half_gap = np.arctan2(2 * cross, east - north) / 2, np.hypot((east - north) / 2, cross)
    rotation = np.stack([np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle)], axis=1).reshape(-1, 2, 2)
    variances = (east + north)[:, None] / 2 + half_gap[:, None] * (1, -1)
    rotated = np.einsum("nij,jn->ni", rotation, motion), variances, rotation @ design.transpose(2, 0, 1)
    return fit_scatter(*rotated, weights, prior, release)


def _motion_model(
    stars: Stars, plane: Plane, parallax: float, depth: float, velocity: Floats, release: Release
) -> tuple[Floats, Floats, Floats]:
    """The proper motions east and north, their variances and covariance, and their response to the cluster's velocity.

    A star on the near side moves faster. Its parallax tells how near it is, and what that leaves open adds to its
    error along the motion, for which a rough ``velocity`` is enough. Stars run along the last axis.
    """
    design = np.array([plane.axes @ each.T for each in east_north(stars["ra"], stars["dec"])])
    parallax_variance = (release.error_inflation * column(stars, "parallax_error")) ** 2
    gain = depth**2 / ((depth * parallax) ** 2 + parallax_variance)
    relative_parallax = 1 + gain * parallax * (corrected_parallax(stars) - parallax)
    blur_east, blur_north = velocity @ design * np.sqrt(gain * parallax_variance)
    east, north = columns(stars, ("pmra_error", "pmdec_error")).T
    cross = column(stars, "pmra_pmdec_corr", 0.0).clip(-MAX_CORRELATION, MAX_CORRELATION) * east * north
    covariance = np.array([east**2 + blur_east**2, north**2 + blur_north**2, cross + blur_east * blur_north])
    return columns(stars, ("pmra", "pmdec")).T, covariance, design * relative_parallax


def _zero_point_flags(members: Stars, weights: Floats) -> tuple[str, ...]:
    method = column(members, "zero_point_method", Correction.NONE_KNOWN)
    named = {Correction.GLOBAL: "zero_point_global", Correction.NONE_KNOWN: "zero_point_not_applied"}
    return tuple(flag for value, flag in named.items() if weights @ (method == value) > ZERO_POINT_FLAG_WEIGHT)
