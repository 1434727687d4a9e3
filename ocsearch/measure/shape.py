"""How elongated a cluster is on the sky, and whether its heavy stars lie nearer its centre than the others."""

from dataclasses import dataclass
from math import nan, sqrt

import numpy as np

from ocsearch.candidates import Field
from ocsearch.core.measures import measure
from ocsearch.sky.frames import Plane
from ocsearch.stars import Floats, Mask

#: Fewer members show neither.
MIN_MEMBERS = 20
#: The profile is fitted within this many half-member radii, beyond which few stars are judged.
REACH = 5.0
#: Noise alone gives a round cluster an elongation. With this many variances taken from its square, a round cluster
#: passes 2 sigma in 6% of cases.
NOISE_VARIANCES = 1.5
#: The share of the members that count as heavy.
HEAVY_SHARE = 0.25
#: Fainter stars are lost in a crowded centre, which would pass for segregation. Half of the members always count.
SEGREGATION_G = 19.0

#: The profile's parameters: ln of its height, the centre, ln of the scale, ln(slope - 1) and two components of the
#: stretch. Their priors' widths only keep a poor cluster's fit from running away.
_WIDTHS = np.array([1e3, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0])
_ROUND = 5
#: A sunflower's seeds on the unit disc, closer towards its middle, and the area that each stands for.
_RANKS = (np.arange(2500) + 0.5) / 2500
_SEEDS = _RANKS * np.exp(1j * np.pi * (3 - sqrt(5)) * np.arange(len(_RANKS)))
_AREAS = 2 * np.pi * _RANKS / len(_RANKS)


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
    """Fit the elliptical profile (1 + r²/a²)^-slope over the field's footprint.

    The probabilities were given under a round profile, and so are rounder than the cluster. That profile is found
    first, and each star's odds are then multiplied by the ratio of the trial profile to it.
    """
    if not (r50_deg > 0 and probability.sum() >= MIN_MEMBERS):
        return Shape()
    plane, stars = Plane(*centre), field.stars[probability > 0.01]
    points, probability = np.array(plane.project(stars["ra"], stars["dec"])) / r50_deg, probability[probability > 0.01]
    radius = np.hypot(*points)
    reach = min(REACH, radius.max())
    points, probability = points[:, radius <= reach], probability[radius <= reach]
    grid = reach * np.array([_SEEDS.real, _SEEDS.imag])
    covered = field.footprint.contains(*field.plane.project(*plane.deproject(*grid * r50_deg)))
    if covered.sum() < 100 or probability.sum() < MIN_MEMBERS:
        return Shape()
    sky = grid[:, covered], _AREAS[covered] * reach**2
    start = np.array([np.log(probability.sum() / np.pi), 0, 0, 0, 0, 0, 0])
    round_one, _ = _fit(start, _ROUND, points, probability, 0.0, *sky)
    doubt = (1 - probability) * np.exp(_profile(round_one, points)[0]) / probability
    best, covariance = _fit(round_one, len(start), points, 1.0, doubt, *sky)

    # The stretch's length is ln of the ratio of the axes.
    length, variance = float(np.hypot(*best[_ROUND:])), float(np.trace(covariance[_ROUND:, _ROUND:]) / 2)
    true = sqrt(max(length**2 - NOISE_VARIANCES * variance, 0))
    angle = (90 - np.degrees(np.arctan2(best[-1], best[-2])) / 2) % 180
    angle_error = np.degrees(sqrt(variance) / length) / 2
    direction = (float(angle), float(angle_error)) if true**2 > variance else (nan, nan)
    # To first order the error would shrink with the ratio of the axes, and make a chance elongation look surer.
    return Shape(float(-np.expm1(-true)), float(np.exp(-true / 2)) * sqrt(variance), *direction)


def _profile(trial: Floats, points: Floats) -> tuple[Floats, Floats]:
    """ln of the density at each point, and its derivatives by the parameters."""
    height, x0, y0, scale, steepness, plus, cross = trial
    x, y, slope, length = points[0] - x0, points[1] - y0, 1 + np.exp(steepness), np.hypot(plus, cross) + 1e-6
    even, odd = np.cosh(length), np.sinh(length) / length
    squared, along, across = x * x + y * y, x * x - y * y, 2 * x * y
    # With a² = scale² slope, a steeper profile keeps its core.
    per_area, stretched = np.exp(-2 * scale) / slope, plus * along + cross * across
    u = per_area * (even * squared - odd * stretched)
    pull, turning = slope * per_area / (1 + u), (even - odd) / length**2 * stretched - odd * squared
    derivatives = [
        np.ones(len(u)),
        2 * pull * (even * x - odd * (plus * x + cross * y)),
        2 * pull * (even * y - odd * (cross * x - plus * y)),
        2 * slope * u / (1 + u),
        (slope - 1) * (u / (1 + u) - np.log1p(u)),
        pull * (odd * along + plus * turning),
        pull * (odd * across + cross * turning),
    ]
    return height - slope * np.log1p(u), np.array(derivatives)


def _fit(
    start: Floats,
    free: int,
    points: Floats,
    weights: Floats | float,
    field: Floats | float,
    grid: Floats,
    areas: Floats,
) -> tuple[Floats, Floats]:
    """Fisher's scoring of the first ``free`` parameters, for weighted stars on a background of density ``field``."""
    trial, prior = start.copy(), _WIDTHS[:free] ** -2.0
    for _ in range(25):
        (ln_density, slopes), (ln_sky, sky_slopes) = _profile(trial, points), _profile(trial, grid)
        slopes, sky_slopes, expected = slopes[:free], sky_slopes[:free], np.exp(ln_sky) * areas
        shares = weights / (1 + field * np.exp(-ln_density))
        whole = (sky_slopes * expected) @ sky_slopes.T + np.diag(prior)
        step = np.linalg.solve(whole, slopes @ shares - sky_slopes @ expected - prior * trial[:free])
        trial[:free] += step / max(1, 2 * np.abs(step).max())
        if step @ whole @ step < 0.003:
            break
    # A doubtful star tells less than a known member.
    known = (slopes * shares**2) @ slopes.T + np.diag(prior)
    return trial, np.linalg.inv(known)


def heavy_and_light(g_mag: Floats, probability: Floats) -> tuple[Mask, Mask]:
    """The two groups that are compared. In one cluster the brighter system is the heavier, so no fit is needed."""
    middle = np.quantile(g_mag, 0.5, weights=probability, method="inverted_cdf")
    counted = g_mag <= max(float(middle), SEGREGATION_G)
    heavy = g_mag <= np.quantile(g_mag, HEAVY_SHARE, weights=probability * counted, method="inverted_cdf")
    return heavy, counted & ~heavy


def measure_segregation(radius: Floats, g_mag: Floats, probability: Floats) -> Segregation:
    """Compare the stars' distances from the centre. Both groups share the footprint, so its edges feign nothing.

    Doubtful stars must be among them: faint stars pass for members only near the centre.
    """
    if not (probability.sum() >= MIN_MEMBERS and np.median(radius) > 1e-6):
        return Segregation()
    groups = heavy_and_light(g_mag, probability)
    if min(probability[group].sum() for group in groups) < MIN_MEMBERS * HEAVY_SHARE / 2:
        return Segregation()
    both = groups[0] | groups[1]
    # The one star that happens to lie on the centre must not decide.
    ln_radius = np.log(np.hypot(radius, 0.05 * np.median(radius[both])))
    heavy, light = (probability * group / (probability @ group) for group in groups)
    spread = np.cov(ln_radius[both], aweights=probability[both] ** 2)
    ratio = float(np.exp((light - heavy) @ ln_radius))
    # The error is the one that tells the ratio from 1 as well as from its true value: the root halves the difference.
    return Segregation(ratio, sqrt(ratio * spread * (heavy @ heavy + light @ light)))
