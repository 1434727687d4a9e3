"""How elongated a cluster is on the sky, and whether its heavy stars lie nearer its centre than the others."""

from dataclasses import dataclass, replace
from math import nan, sqrt

import numpy as np

from ocsearch.candidates import Field
from ocsearch.core.measures import measure
from ocsearch.core.quantiles import median, weighted_quantile
from ocsearch.measure.eff import N_CIRCULAR, EffPosterior
from ocsearch.sky.frames import Plane
from ocsearch.stars import Floats, Mask

#: Judgement: fewer members cannot show an elongation or a segregation of the size that clusters have.
MIN_SHAPE_MEMBERS = 20
#: Judgement: the profile is fitted within this many half-member radii, beyond which few stars have a probability, to
#: the stars above this probability, and only if this many of the integral's nodes are covered.
SHAPE_RADII, MIN_SHAPE_PROBABILITY, MIN_NODES = 5.0, 0.01, 100
#: Judgement: the priors only keep a poor cluster's fit from running away. It stops within 0.05 sigma, or at 25 steps.
SHAPE_PRIOR_WIDTHS, SHAPE_CONVERGENCE = np.array([1e3, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]), (0.003, 25)
#: Noise alone gives a round cluster an elongation. With this many variances taken from its square, a round cluster
#: passes 2 sigma in 6% of cases or fewer; `scripts/measure/validate_paper.py simulated` measures the rate.
NOISE_VARIANCES = 1.5
#: Judgement: this fraction of the members count as heavy. Those fainter than this G are lost in a crowded centre, which
#: would pass for segregation. Radii are softened by this fraction of their median, so that no central star decides.
HEAVY_FRACTION, SEGREGATION_G, SOFTENING = 0.25, 19.0, 0.05

#: The integral's nodes, a Fibonacci spiral on the unit disc that is denser towards its middle, and their areas.
_RADII = (np.arange(2500) + 0.5) / 2500
_ANGLES = np.pi * (3 - sqrt(5)) * np.arange(len(_RADII))
_NODES, _AREAS = _RADII * np.array([np.cos(_ANGLES), np.sin(_ANGLES)]), 2 * np.pi * _RADII / len(_RADII)


@dataclass(frozen=True)
class Shape:
    """The elongation of a cluster's isodensity contours."""

    ellipticity: float = measure("", "1 less the short axis over the long one, with the part that noise adds removed")
    ellipticity_error: float = measure("", "1-sigma uncertainty of ellipticity")
    position_angle: float = measure("deg", "Of the long axis, east of north; empty where ellipticity is under 1 sigma")
    position_angle_error: float = measure("deg", "1-sigma uncertainty of position_angle")


@dataclass(frozen=True)
class Segregation:
    """Mass segregation."""

    segregation_ratio: float = measure(
        "", "Geometric mean radius of the lighter members over that of the heaviest quarter; 1 without segregation"
    )
    segregation_ratio_error: float = measure("", "1-sigma uncertainty of segregation_ratio")


def measure_shape(field: Field, probability: Floats, centre: tuple[float, float], r50_deg: float) -> Shape:
    """Fit the elliptical EFF profile over the field's footprint.

    The probabilities were given under a circular profile, and so are rounder than the cluster. That profile is fitted
    first, and each star's odds then give the background at its place for the elliptical fit.
    """
    if not (r50_deg > 0 and probability.sum() >= MIN_SHAPE_MEMBERS):
        return Shape()
    plane, likely = Plane(*centre), probability > MIN_SHAPE_PROBABILITY
    points = np.array(plane.project(field.stars["ra"][likely], field.stars["dec"][likely])) / r50_deg
    radius = np.hypot(*points)
    reach = min(SHAPE_RADII, radius.max())
    points, probability = points[:, radius <= reach], probability[likely][radius <= reach]
    covered = field.footprint.contains(*field.plane.project(*plane.deproject(*reach * _NODES * r50_deg)))
    if covered.sum() < MIN_NODES or probability.sum() < MIN_SHAPE_MEMBERS:
        return Shape()
    sky = reach * _NODES[:, covered], reach**2 * _AREAS[covered]
    posterior = EffPosterior(points, probability, *sky, SHAPE_PRIOR_WIDTHS[:N_CIRCULAR])
    circular, _ = posterior.maximise(*SHAPE_CONVERGENCE)
    background = posterior.density(circular, points)[0] * (1 - probability) / probability
    posterior = replace(posterior, weights=np.ones_like(probability), prior_widths=SHAPE_PRIOR_WIDTHS)
    best, covariance = replace(posterior, background=background).maximise(*SHAPE_CONVERGENCE, circular)

    ln_axis_ratio, variance = np.hypot(*best[N_CIRCULAR:]), covariance.diagonal()[N_CIRCULAR:].mean()
    debiased = sqrt(max(ln_axis_ratio**2 - NOISE_VARIANCES * variance, 0))
    angle = (90 - np.degrees(np.arctan2(best[-1], best[-2])) / 2) % 180
    angle_error = np.degrees(sqrt(variance) / ln_axis_ratio) / 2
    direction = (float(angle), float(angle_error)) if debiased**2 > variance else (nan, nan)
    # To first order the error would shrink with the axis ratio, and make a chance elongation look more significant.
    return Shape(float(-np.expm1(-debiased)), float(np.exp(-debiased / 2)) * sqrt(variance), *direction)


def heavy_and_light(g_mag: Floats, probability: Floats) -> tuple[Mask, Mask]:
    """The two groups that are compared. In one cluster the brighter system is the heavier, so no fit is needed."""
    middle = weighted_quantile(g_mag, probability, 0.5)
    counted = g_mag <= max(float(middle), SEGREGATION_G)
    heavy = g_mag <= weighted_quantile(g_mag, probability * counted, HEAVY_FRACTION)
    return heavy, counted & ~heavy


def measure_segregation(radius: Floats, g_mag: Floats, probability: Floats) -> Segregation:
    """Compare the stars' distances from the centre. Both groups share the footprint, so its edges cause no bias.

    Low-probability stars must be among them: faint stars pass for members only near the centre.
    """
    if not (probability.sum() >= MIN_SHAPE_MEMBERS and median(radius) > 1e-6):
        return Segregation()
    groups = heavy_and_light(g_mag, probability)
    if min(probability[group].sum() for group in groups) < MIN_SHAPE_MEMBERS * HEAVY_FRACTION / 2:
        return Segregation()
    both = groups[0] | groups[1]
    ln_radius = np.log(np.hypot(radius, SOFTENING * median(radius[both])))
    heavy, light = (probability * group / (probability @ group) for group in groups)
    spread = np.cov(ln_radius[both], aweights=probability[both] ** 2)
    ratio = float(np.exp((light - heavy) @ ln_radius))
    # To first order the error scales with the ratio. Its root is used, so that the error also serves a test against 1.
    return Segregation(ratio, sqrt(ratio * spread * (heavy @ heavy + light @ light)))
