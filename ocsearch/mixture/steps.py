"""The kernels of `fit`: expectation-maximisation of one cluster, its twin and the field, on the stars of a cone."""

import math
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.mixture.cone import RING_RADII, RINGS, RINGS_A_ZONE, ZONES
from ocsearch.mixture.model import DISPERSION_KM_S, profile, spread_of, width_of
from ocsearch.mixture.sample import BINS, G_CENTRES
from ocsearch.mixture.student import density, invert, sums
from ocsearch.stars import Floats, Integers

#: The profiles tried: every slope at every half-member radius (in units of the cone's), with a prior on the slope.
SLOPES, RADII = (grid.ravel() for grid in np.meshgrid([1.5, 2.0, 3.0, 6.0], 2 ** np.arange(-6.5, 0.1, 0.125)))
SLOPE_PRIOR = np.tile([-1.5, -0.3, 0.0, -0.3], len(SLOPES) // 4)
PROFILES = profile((RING_RADII / RADII[:, None]) ** 2, SLOPES[:, None])
_LOG_PROFILES = np.log(PROFILES.T.copy())

#: Gamma priors, as their shape: a zone's density is the mean to 20%, a bin's members the trend to 40%.
ZONE_SHAPE, BIN_SHAPE = 25.0, 6.0
#: The mean of the twin's exponential prior, in units of the field's density at the cluster's kinematics.
TWIN_SCALE = 1.0
#: The same for a window, at its centre, and the strengths of a window that are tried.
WINDOW_SCALE, WINDOWS = 0.5, (0.4, 1.0, 2.0, 4.0)
#: The trend of the members' counts is smoothed over 1.5 mag, and a little over all bins, so that none is ruled out.
_SMOOTH = np.exp(-0.5 * ((G_CENTRES[:, None] - G_CENTRES) / 1.5) ** 2) + 0.02
#: A cluster's counts rise more slowly with G than the field's.
_TILT = np.exp(-0.3 * (G_CENTRES - 18))
#: A first guess holds this many members, or this share of the stars that move like it: too few would die at once.
GUESSED_MEMBERS, GUESSED_SHARE = 15.0, 0.02


class Gathered(NamedTuple):
    """A `Cone`'s arrays, and how much likelier each star's colour is in the cluster than in the field."""

    offsets: Floats
    values: Floats
    errors: Floats
    field_density: Floats
    free: Floats
    g_bin: Integers
    ring: Integers
    counts: Floats
    ring_areas: Floats
    ring_offsets: Floats
    radius_deg: float
    colour_ratio: Floats


class Shape(NamedTuple):
    """What a step changes of a `Model`. The centre is an offset from the cone's."""

    x: float
    y: float
    r50_deg: float
    slope: float
    mean: Floats
    dispersion_mas_yr: float
    twin: float


class Tallies(NamedTuple):
    """The counts of field and cluster, which the kernels refine in place."""

    #: Of each zone: its area, and its density over the mean.
    areas: Floats
    zones: Floats
    #: Of each bin of G: the field's stars, and the share of them under the cluster's kinematics (the twin's unit).
    field: Floats
    under: Floats
    #: Of each bin of G: the members, their prior's shape, and its mean.
    members: Floats
    trend: Floats
    usual: Floats


class Rules(NamedTuple):
    steps: int
    #: A first guess is off centre, and the twin would take its stars before it had moved; so that waits some steps.
    twin_from: int
    most_twin: float
    is_held: bool
    #: The median of the dispersion's prior.
    usual_mas_yr: float
    #: Of each of `PROFILES`: ln of its prior, and of its integral over the cone.
    prior: Floats
    log_totals: Floats


class Densities(NamedTuple):
    """At each star, over the field's density: the cluster's, and that of a twin of strength 1."""

    cluster: Floats
    twin_unit: Floats
    #: The profile there, and its 1 / (1 + r²/a²), which is the star's pull on the centre.
    on_sky: Floats
    pull: Floats
    #: The profile's integral over each ring, and that ring's pull.
    rings: Floats
    ring_pull: Floats


@kernel
def first_tallies(stars: Gathered, shape: Shape, counts: Floats) -> Tallies:
    """The field as if there were no cluster, and the members that the last fit found or, if they are NaN, a guess."""
    spread = spread_of(shape.r50_deg, shape.mean, shape.dispersion_mas_yr)
    own, likeness = density(stars.values, stars.errors, shape.mean, spread)
    by_bin, like = np.zeros((5, BINS)), np.zeros(BINS)
    tallies = Tallies(np.zeros(ZONES), np.ones(ZONES), by_bin[0], by_bin[1], by_bin[2], by_bin[3], by_bin[4])
    for i, b in enumerate(stars.g_bin):
        tallies.under[b] += likeness[i] ** 2 * stars.free[i] * stars.field_density[i] / own[i]
        like[b] += likeness[i]
    for k in range(RINGS):
        tallies.areas[k // RINGS_A_ZONE] += stars.ring_areas[k]
    count_field(stars, tallies, np.zeros(0))
    guessed = max(GUESSED_MEMBERS, GUESSED_SHARE * like.sum()) / _dot(tallies.field, _TILT)
    for b in range(BINS):
        tallies.under[b] = min(tallies.under[b] / (like[b] + 1e-30), 1.0)
        tallies.trend[b] = tallies.field[b] * _TILT[b]
        tallies.members[b] = tallies.usual[b] = guessed * tallies.trend[b]
        if counts[b] >= 0 and stars.counts[b].sum() > 0:
            tallies.members[b] = max(counts[b], 0.02 * tallies.usual[b])
    return tallies


@kernel
def refine(stars: Gathered, shape: Shape, tallies: Tallies, rules: Rules) -> tuple[Shape, Densities]:
    """The shape and its densities after some steps, each from p = cluster / (1 + cluster + twin x twin_unit)."""
    n = len(stars.free)
    probability, slopes = np.empty(n), np.empty(n)
    ratio = density(
        stars.values, stars.errors, shape.mean, spread_of(shape.r50_deg, shape.mean, shape.dispersion_mas_yr)
    )[0]
    parts = _densities(stars, shape, tallies, ratio)
    for step in range(rules.steps):
        for i in range(n):
            share = 1 / (1 + parts.cluster[i] + shape.twin * parts.twin_unit[i])
            probability[i], slopes[i] = parts.cluster[i] * share, parts.twin_unit[i] * share
        count_field(stars, tallies, probability)
        twin = min(_step_twin(tallies, shape.twin, slopes), rules.most_twin) if step >= rules.twin_from else shape.twin
        _count_members(stars, tallies, probability)
        x, y, r50_deg, slope, mean, dispersion, _ = shape
        if not rules.is_held:
            x, y = _step_centre(stars, shape, parts, probability)
            mean, dispersion = step_kinematics(shape, rules.usual_mas_yr, stars.values, stars.errors, probability)
            r50_deg, slope = _best_profile(stars, rules, probability)
            ratio = density(stars.values, stars.errors, mean, spread_of(r50_deg, mean, dispersion))[0]
        shape = Shape(x, y, r50_deg, slope, mean, dispersion, twin)
        parts = _densities(stars, shape, tallies, ratio)
    return shape, parts


@kernel
def _densities(stars: Gathered, shape: Shape, tallies: Tallies, kinematics: Floats) -> Densities:
    """The cluster's is members profile / its integral x kinematics x colour_ratio, over the field's equivalent."""
    n, width = len(kinematics), width_of(shape.slope) / shape.r50_deg**2
    pull, ring_pull = np.empty(n), np.empty(RINGS)
    for i in range(n):
        pull[i] = 1 / (1 + width * ((stars.offsets[0, i] - shape.x) ** 2 + (stars.offsets[1, i] - shape.y) ** 2))
    for k in range(RINGS):
        ring_pull[k] = 1 / (1 + width * (RING_RADII[k] * stars.radius_deg) ** 2)
    on_sky, rings = power(pull, shape.slope), power(ring_pull, shape.slope) * stars.ring_areas
    scale, contrast = _dot(tallies.zones, tallies.areas) / rings.sum(), np.empty((BINS, ZONES))
    for b in range(BINS):
        for z in range(ZONES):
            field = tallies.field[b] * tallies.zones[z] / (1 + shape.twin * tallies.under[b])
            contrast[b, z] = scale * tallies.members[b] / field
    cluster, twin_unit = np.empty(n), np.empty(n)
    for i in range(n):
        ratio, b = kinematics[i] / stars.field_density[i], stars.g_bin[i]
        cluster[i] = ratio * stars.colour_ratio[i] * on_sky[i] * contrast[b, stars.ring[i] // RINGS_A_ZONE]
        twin_unit[i] = ratio * tallies.under[b]
    return Densities(cluster, twin_unit, on_sky, pull, rings, ring_pull)


@kernel
def power(values: Floats, exponent: float) -> Floats:
    """values ** exponent for the nearest multiple of a half, as all slopes are. It is ten times as fast as pow."""
    halves, result = round(2 * exponent), np.empty(len(values))
    for i in range(len(values)):
        result[i] = math.sqrt(values[i]) if halves % 2 else 1.0
    for _ in range(halves // 2):
        for i in range(len(values)):
            result[i] *= values[i]
    return result


@kernel
def _dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for i in range(len(one)):
        total += one[i] * other[i]
    return total


@kernel
def count_field(stars: Gathered, tallies: Tallies, probability: Floats) -> None:
    """Count the stars that the cluster leaves. A zone's density is (left + `ZONE_SHAPE`) / (even + `ZONE_SHAPE`)."""
    left, in_zone = stars.counts.copy(), np.zeros(ZONES)
    for i in range(len(probability)):
        left[stars.g_bin[i], stars.ring[i] // RINGS_A_ZONE] -= probability[i] * stars.free[i]
    for b in range(BINS):
        tallies.field[b] = left[b].sum() + 0.5 * (stars.counts[b].sum() > 0) + 1e-9
        for z in range(ZONES):
            in_zone[z] += left[b, z]
    per_area = tallies.field.sum() / _dot(tallies.zones, tallies.areas)
    for z in range(ZONES):
        tallies.zones[z] = (in_zone[z] + ZONE_SHAPE) / (per_area * tallies.areas[z] + ZONE_SHAPE)


@kernel
def _count_members(stars: Gathered, tallies: Tallies, probability: Floats) -> None:
    """Set each bin to (sum(p) + `BIN_SHAPE`) / (1 + `BIN_SHAPE` / usual); usual is a smooth multiple of the trend."""
    found = np.zeros(BINS)
    for i in range(len(probability)):
        found[stars.g_bin[i]] += probability[i]
    for b in range(BINS):
        tallies.usual[b] = tallies.trend[b] * (_dot(_SMOOTH[b], found) + 1e-3) / _dot(_SMOOTH[b], tallies.trend)
        tallies.members[b] = (found[b] + BIN_SHAPE) / (1 + BIN_SHAPE / tallies.usual[b])


@kernel
def _per_twin(tallies: Tallies, twin: float) -> float:
    """How many more stars the twin holds for a unit more of strength: sum(field under / (1 + twin under))."""
    total = 0.0
    for b in range(BINS):
        total += tallies.field[b] * tallies.under[b] / (1 + twin * tallies.under[b])
    return total


@kernel
def _step_twin(tallies: Tallies, twin: float, slopes: Floats) -> float:
    """A Newton step, (sum(s) - `_per_twin` - 1 / `TWIN_SCALE`) / sum(s²), from each s = d ln(density) / d twin."""
    step = (slopes.sum() - _per_twin(tallies, twin) - 1 / TWIN_SCALE) / (_dot(slopes, slopes) + 1e-9)
    return max(twin + step, twin / 4, 1e-6)


@kernel
def _best_profile(stars: Gathered, rules: Rules, probability: Floats) -> tuple[float, float]:
    """The half-member radius and the slope that maximise sum(p ln(profile / its integral)) + ln(prior)."""
    by_ring = np.zeros(RINGS)
    for i in range(len(probability)):
        by_ring[stars.ring[i]] += probability[i]
    heights = rules.prior - by_ring.sum() * rules.log_totals
    for ring in range(RINGS):
        for k in range(len(RADII)):
            heights[k] += by_ring[ring] * _LOG_PROFILES[ring, k]
    best = heights.argmax()
    return RADII[best] * stars.radius_deg, SLOPES[best]


@kernel
def _step_centre(stars: Gathered, shape: Shape, parts: Densities, probability: Floats) -> tuple[float, float]:
    """The mean position, sum(p pull x) / sum(p pull), less the part that an edge of the footprint explains."""
    pull = probability * parts.pull
    by_edge = parts.rings * parts.ring_pull * (0.8 * probability.sum() / parts.rings.sum())
    x = _dot(stars.offsets[0], pull) - _dot(stars.ring_offsets[0], by_edge) + 0.1 * shape.x
    y = _dot(stars.offsets[1], pull) - _dot(stars.ring_offsets[1], by_edge) + 0.1 * shape.y
    return x / (pull.sum() + 0.1), y / (pull.sum() + 0.1)


@kernel
def step_kinematics(
    shape: Shape, usual_mas_yr: float, values: Floats, errors: Floats, probability: Floats
) -> tuple[Floats, float]:
    """One scoring step in the mean, and one in ln of the dispersion under its prior."""
    dispersion, width = shape.dispersion_mas_yr, DISPERSION_KM_S[1]
    spread = spread_of(shape.r50_deg, shape.mean, dispersion)
    g, h, by_spread, shared = sums(values, errors, shape.mean, spread, probability)
    a, b, c, d, e, f, _ = invert(h[0] + 1e-6, h[1] + 1e-6, h[2] + 1e-6, h[3], h[4], h[5])
    move = np.array((a * g[0] + d * g[1] + e * g[2], d * g[0] + b * g[1] + f * g[2], e * g[0] + f * g[1] + c * g[2]))
    gradient = dispersion**2 * (by_spread[0] + by_spread[1]) - math.log(dispersion / usual_mas_yr) / width**2
    step = gradient / (2 * dispersion**4 * shared + 1 / width**2)
    return shape.mean + move, dispersion * math.exp(min(max(step, -0.5), 0.5))


@kernel
def weigh(stars: Gathered, twin: float, tallies: Tallies, parts: Densities) -> tuple[float, float]:
    """ln of the likelihood ratio of the cluster against a stream of its own stars, and against the field.

    The field is fitted again, with its twin, and perhaps seen through a window in the dust. A window shows more of the
    stars at some distances than at others, so it is a weak twin with the cluster's profile.
    """
    cluster, unit, on_sky, n = parts.cluster, parts.twin_unit, parts.on_sky, len(parts.cluster)
    with_cluster = sum_log1p(1.0, cluster + twin * unit)
    as_stream = sum_log1p(1.0, cluster / on_sky * (parts.rings.sum() / stars.ring_areas.sum()) + twin * unit)
    clustered = with_cluster + _log_counts(stars, tallies, twin) - tallies.members.sum()
    for _ in range(3):
        count_field(stars, tallies, np.zeros(0))
    slopes = np.empty(n)
    for _ in range(30):
        for i in range(n):
            slopes[i] = unit[i] / (1 + twin * unit[i])
        before, twin = twin, _step_twin(tallies, twin, slopes)
        if abs(twin - before) < 0.01 * before + 1e-3:
            break
    share = window = 0.0
    for k in range(RINGS):
        share += parts.rings[k] * tallies.zones[k // RINGS_A_ZONE] / _dot(tallies.areas, tallies.zones)
    for i in range(n):
        slopes[i] = on_sky[i] * unit[i] / (1 + twin * unit[i])
    for strength in WINDOWS:
        window = max(
            window, sum_log1p(strength, slopes) - strength * (share * _per_twin(tallies, twin) + 1 / WINDOW_SCALE)
        )
    return with_cluster - as_stream, clustered - sum_log1p(twin, unit) - _log_counts(stars, tallies, twin) - window


@kernel
def _log_counts(stars: Gathered, tallies: Tallies, twin: float) -> float:
    """ln L of the field's counts, sum(n ln(density)) - their expected total, with the priors on zones and twin."""
    covered, total = _dot(tallies.zones, tallies.areas), -twin / TWIN_SCALE
    for b in range(BINS):
        per_area = tallies.field[b] / (covered * (1 + twin * tallies.under[b]))
        total += stars.counts[b].sum() * math.log(per_area) - tallies.field[b]
    for z in range(ZONES):
        zone = tallies.zones[z]
        total += (stars.counts[:, z].sum() + ZONE_SHAPE) * math.log(zone) + ZONE_SHAPE * (1 - zone)
    return total


@kernel
def sum_log1p(scale: float, values: Floats) -> float:
    """sum(ln(1 + scale values)), with one logarithm for many values."""
    total, product = 0.0, 1.0
    for value in values:
        product *= 1 + scale * value
        if product > 1e200:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)
