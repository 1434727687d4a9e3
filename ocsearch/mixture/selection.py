"""The null hypothesis that a fit's stars are field stars which the table's selection favours there.

A window in the dust, or a deeper download joined to a shallow one, raises the chance S(position, G, distance) that a
star is in the table. The stars that this adds move as the field does, by 6 km/s or more. So the field's intensity at a
star of bin b, in zone z, is

    zone_z base_b f(v)  +  profile(r) excess_b sum_c(h_c f_c(v))

The profile is the cluster's own, so that position cannot favour the cluster. The f_c are the background's components,
and one more that has the cluster's mean and the narrowest spread that the field may have. Since h and the excess in
each bin are free, S may depend on G and on distance in any way.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, kl_div

from ocsearch.core.kernels import kernel
from ocsearch.mixture.background import Background
from ocsearch.mixture.components import min_variances
from ocsearch.mixture.cone import RING_RADII, RINGS_PER_ZONE, ZONES, ring_of
from ocsearch.mixture.fit import Fit, fit_cone
from ocsearch.mixture.model import Model, dot, profile
from ocsearch.mixture.sample import BINS, STRATA, Sample
from ocsearch.mixture.steps import ZONE_SHAPE
from ocsearch.mixture.student import density
from ocsearch.sky.frames import length
from ocsearch.stars import Floats, Integers

#: ln of the odds against such an excess. Judgement: the Occam factor of its centre and size, about 25 as the
#: cluster's, and what its 35 other parameters gain from noise. docs/search.md gives the measured effect.
EXCESS_LOG_ODDS = 45.0
#: Judgement, for speed: so many of the cone's stars stand for those that are unlikely to be members, which have odds
#: under the second number; and the fits take so many steps.
MAX_OTHER_STARS, MIN_OWN_ODDS, STEPS = 8000, 0.05, 24
#: Judgement: the field's selection is fitted in turn with the cluster, at most so many times, until it moves the odds
#: of the likely members by less than this in ln, on average.
MAX_ROUNDS, TOLERANCE = 12, 0.02
#: ln of the odds against a step in it between two zones. Judgement: chance then makes one in a hundred cones.
STEP_LOG_ODDS = 8.0


class _Process(NamedTuple):
    """The stars of the Poisson process: each one's bin of G, its zone, and how many it stands for."""

    g_bin: Integers
    zone: Integers
    weights: Floats
    #: Of each zone.
    areas: Floats
    #: Of each component (rows): its density over f(v) at each star, and its integral in each bin.
    parts: Floats
    totals: Floats


class _Intensities(NamedTuple):
    """The parameters of the module's formula, and the factor on the cluster, as an array of one."""

    base: Floats
    zones: Floats
    excess: Floats
    h: Floats
    amplitude: Floats


def with_field_selection(fit: Fit) -> Fit:
    """The fit again, against a field whose counts in G may change from zone to zone, as where two downloads meet.

    Else the faint field stars that only the deeper one holds would pass for members. This serves the probabilities
    alone: the evidence has `against_selection`.
    """
    cells = fit.cone.g_bin, fit.cone.ring // RINGS_PER_ZONE
    areas = fit.cone.ring_areas.reshape(ZONES, -1).sum(axis=1)
    for _ in range(MAX_ROUNDS):
        left = fit.cone.counts.copy()
        np.subtract.at(left, cells, fit.probability * fit.cone.free)
        selection = _field_selection(left, areas)
        moved = abs(np.log(selection / fit.cone.field_selection))[cells]
        if moved @ fit.probability <= TOLERANCE * fit.probability.sum():
            break
        fit = fit_cone(fit.model, fit.cone._replace(field_selection=selection), is_tested=False)
    return fit


def _field_selection(counts: Floats, areas: Floats) -> Floats:
    """The field's density by bin and zone, over what the fit expects.

    From the outside in, each zone either keeps the last one's value, or has a step to what its own count says.
    """
    mean, in_bins = counts.sum() / areas.sum() + 1e-9, counts.sum(axis=1) + 0.5
    zones = (counts.sum(axis=0) + ZONE_SHAPE) / (mean * areas + ZONE_SHAPE)
    expected = np.outer(in_bins, zones * areas) / (zones @ areas)
    selection, last = np.empty(counts.shape), np.ones(BINS)
    for zone in reversed(range(ZONES)):
        seen, predicted = counts[:, zone].clip(0), expected[:, zone]
        has_step = expit(kl_div(seen, last * predicted) - STEP_LOG_ODDS)
        selection[:, zone] = last = last + has_step * ((seen + 0.5) / (predicted + 0.5) - last)
    return selection


def against_selection(fit: Fit, sample: Sample, background: Background) -> float:
    """ln of the likelihood ratio, priors included, of the cluster over an excess of field stars in its place.

    The cluster may lie in such an excess itself, and so is also fitted together with one.
    """
    cone, model = fit.cone, fit.model
    assert model.counts is not None and model.selection is not None
    own = np.flatnonzero(fit.odds > MIN_OWN_ODDS)
    others, is_other = sample.within(cone.x, cone.y, cone.radius_deg), np.ones(len(sample), bool)
    is_other[cone.stars[own]] = False
    others = others[is_other[others] & (sample.g_bin[others] < cone.bins)]
    stride = len(others) // MAX_OTHER_STARS + 1
    stars = np.append(cone.stars[own], others[sample.rows[others] % stride == 0])
    weights = background.free[stars] * np.where(np.arange(len(stars)) < len(own), 1, stride)
    x, y, g_bin = sample.x[stars], sample.y[stars], sample.g_bin[stars]
    zone = ring_of(length(x - cone.x, y - cone.y) / cone.radius_deg) // RINGS_PER_ZONE

    # The cluster's distribution on the sky in each bin of G, and its integral.
    rings = profile((RING_RADII * cone.radius_deg / model.r50_deg) ** 2, model.slope) * cone.ring_areas
    on_sky = profile(((x - model.x) ** 2 + (y - model.y) ** 2) / model.r50_deg**2, model.slope)
    on_sky *= model.selection[g_bin, zone] / rings.sum()
    seen = model.selection @ rings.reshape(ZONES, -1).sum(axis=1) / rings.sum()

    shares, parts = _field_components(model, stars, sample, background)
    field = parts[:-1].sum(axis=0) + 1e-300
    in_strata = np.bincount(sample.stratum[stars], weights, STRATA).reshape(2, BINS)
    mean_shares = (shares.reshape(-1, 2, BINS) * in_strata).sum(axis=1) / (in_strata.sum(axis=0) + 1e-9)

    kinematics = density(cone.values.take(own, 1), cone.errors.take(own, 1), model.mean, model.spread())[0]
    kinematics *= background.density[cone.stars[own]] / cone.field_density[own]  # Within the table's truncation.
    # If the members are field stars, their colours are part of the field's, in proportion to their number at that G.
    extra_ratio = np.broadcast_to(fit.extra_ratio, fit.odds.shape)[own]
    share = np.minimum(model.counts * seen / (cone.counts.sum(axis=1) + 1e-9), 1)[cone.g_bin[own]]
    cluster = np.zeros(len(stars))
    cluster[: len(own)] = kinematics * extra_ratio / (1 - share + share * extra_ratio)
    cluster, members = cluster * model.counts[g_bin] * on_sky / field, float(model.counts @ seen)

    parts *= on_sky / field
    areas = cone.ring_areas.reshape(ZONES, -1).sum(axis=1)
    given = _Process(g_bin, zone, weights, areas, parts, mean_shares * seen)
    excess = _log_likelihood(given, 0 * cluster, 0.0, True)
    ratio = _log_likelihood(given, cluster, members, False) + EXCESS_LOG_ODDS - excess
    if ratio + fit.log_prior < fit.against_field:
        ratio = max(ratio, _log_likelihood(given, cluster, members, True) - excess)
    return ratio + fit.log_prior


def _field_components(model: Model, stars: Integers, sample: Sample, background: Background) -> tuple[Floats, Floats]:
    """The background's components (rows), then the narrowest one at the cluster.

    Returns their shares of each stratum, and at each star its share times its density.
    """
    values, errors = sample.values.take(stars, 1), sample.errors.take(stars, 1)
    shares, means, spreads = background.components
    shares = np.vstack([shares, np.full(STRATA, 1 / len(means))])
    narrowest = model.spread() + np.array([*min_variances(model.mean[2]), 0, 0, 0])
    parts = shares.take(sample.stratum[stars], 1)
    for part, mean, spread in zip(parts, [*means, model.mean], [*spreads, narrowest], strict=True):
        part *= density(values, errors, mean, spread)[0] / sample.truncation.share(mean, spread, errors)
    return shares, parts


def _log_likelihood(stars: _Process, cluster: Floats, members: float, has_excess: bool) -> float:
    """The highest ln L of the Poisson process, by expectation-maximisation, with the prior on the zones.

    ``cluster`` is its density over f(v), and ``members`` the integral of that. Only its amplitude is fitted.
    """
    base = np.bincount(stars.g_bin, stars.weights, BINS) / stars.areas.sum() + 1e-9
    excess, h = 0.1 * has_excess * base * stars.areas.sum(), np.ones(len(stars.parts) * has_excess)
    fit, work = _Intensities(base, np.ones(ZONES), excess, h, np.ones(1)), np.empty((2, len(cluster)))
    _refine(stars, cluster, members, fit, (STEPS if has_excess else STEPS // 4) - 1, work, np.empty((3, BINS)))
    intensity = fit.zones[stars.zone] * base[stars.g_bin] + fit.amplitude * cluster + 1e-300
    expected = base.sum() * (fit.zones @ stars.areas) + fit.amplitude[0] * members
    if has_excess:
        intensity += excess[stars.g_bin] * (h @ stars.parts)
        expected += h @ stars.totals @ excess
    return float(stars.weights @ np.log(intensity) - expected + ZONE_SHAPE * (np.log(fit.zones) + 1 - fit.zones).sum())


@kernel
def _refine(
    stars: _Process, cluster: Floats, members: float, fit: _Intensities, steps: int, work: Floats, sums: Floats
) -> None:
    """Each step sets a parameter to the stars that its term holds, over that term's integral without it."""
    (base, zones, excess, h, amplitude), mix, by_excess = fit, work[0], work[1]
    for _ in range(steps):
        mix[:], sums[:], found = 0.0, 0.0, 0.0
        for c in range(len(h)):
            part, strength = stars.parts[c], h[c]
            for i in range(len(mix)):
                mix[i] += strength * part[i]
        for i in range(len(mix)):
            b, z = np.uint64(stars.g_bin[i]), np.uint64(stars.zone[i])
            field, own = zones[z] * base[b], amplitude[0] * cluster[i]
            share = stars.weights[i] / (field + excess[b] * mix[i] + own + 1e-300)
            by_excess[i], found = share * excess[b], found + share * own
            sums[0, b] += share * field
            sums[1, b] += by_excess[i] * mix[i]
            sums[2, z] += share * field
        covered, everywhere = dot(zones, stars.areas), 0.0
        for k in range(BINS):
            base[k], in_bin = sums[0, k] / covered + 1e-300, 1e-300
            for c in range(len(h)):
                in_bin += h[c] * stars.totals[c, k]
            excess[k], everywhere = sums[1, k] / in_bin, everywhere + base[k]
        for k in range(ZONES):
            zones[k] = (sums[2, k] + ZONE_SHAPE) / (everywhere * stars.areas[k] + ZONE_SHAPE)
        amplitude[0] = found / (members + 1e-300)
        for c in range(len(h)):
            h[c] *= dot(by_excess, stars.parts[c]) / (dot(excess, stars.totals[c]) + 1e-300)
