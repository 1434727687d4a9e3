"""Fit a cluster against the field, and weigh the evidence for it.

The stars are a Poisson process with three parts, in bins of G:

- the cluster: its profile over the real footprint, times its kinematics;
- the field: the background's kinematics, at a surface density that may change from zone to zone, as dust makes it;
- a twin of the cluster, with its kinematics and the field's place on the sky. It takes up the background's misfit,
  which the cluster would otherwise count as members.

The evidence is ln of the likelihood ratio, priors included, against the better of two rivals: field and twin alone,
and a stream, which is the cluster's own stars spread evenly over the sky.
"""

from dataclasses import dataclass, replace
from math import exp

import numpy as np

from ocsearch.mixture.background import Background
from ocsearch.mixture.cone import RING_RADII, RINGS_A_ZONE, ZONES, Cone
from ocsearch.mixture.model import DISPERSION_KM_S, Model, profile
from ocsearch.mixture.sample import BINS, G_CENTRES, Sample
from ocsearch.mixture.student import density, derivatives
from ocsearch.sky.scales import angle_deg, motion_mas_yr
from ocsearch.stars import Floats

#: The profiles tried: every slope at every half-member radius (in units of the cone's), with a prior on the slope.
_SLOPE, _R50 = (grid.ravel() for grid in np.meshgrid([1.5, 2.0, 3.0, 6.0], 2 ** np.arange(-6.5, 0.1, 0.125)))
_SLOPE_PRIOR = np.tile([-1.5, -0.3, 0.0, -0.3], len(_SLOPE) // 4)
_PROFILES = profile((RING_RADII / _R50[:, None]) ** 2, _SLOPE[:, None])
_LOG_PROFILES = np.log(_PROFILES)

#: Gamma priors, as their shape: a zone's density is the mean to 20%, a bin's members the trend to 40%.
ZONE_SHAPE, BIN_SHAPE = 25.0, 6.0
#: The mean of the twin's exponential prior, in units of the field's density at the cluster's kinematics.
TWIN_SCALE = 1.0
#: The same for a window, at its centre.
WINDOW_SCALE = 0.5
#: The strengths of a window that are tried, in those units.
_WINDOWS = np.array([0, 0.4, 1, 2, 4])
#: A stream's mean surface density, and ln of the odds that stars with one motion are a stream and not a cluster.
STREAM_PER_PC2, STREAM_LOG_ODDS = 0.025, 6.5
#: A cluster's counts rise more slowly with G than the field's.
_TILT = np.exp(-0.3 * (G_CENTRES - 18))
#: The trend of the members' counts is smoothed over 1.5 mag, and a little over all bins, so that none is ruled out.
_SMOOTH = np.exp(-0.5 * ((G_CENTRES[:, None] - G_CENTRES) / 1.5) ** 2) + 0.02


#: A first guess holds this many members, or this share of the stars that move like it: too few would die at once.
GUESSED_MEMBERS, GUESSED_SHARE = 15.0, 0.02
#: A fit has settled when a new cone changes its size by less than this in ln, and its evidence by less than the sum
#: of a step that is within the noise of the Laplace approximation and a share that only matters to rich clusters.
SETTLED_SIZE, SETTLED_EVIDENCE, SETTLED_SHARE = 0.25, 1.5, 0.05
#: Fewer stars than this fix no centre, size and motion.
FEWEST_MEMBERS = 3


@dataclass(frozen=True)
class Fit:
    model: Model
    cone: Cone
    #: Of each of the cone's stars: the odds on membership.
    odds: Floats
    evidence: float
    #: The part of the odds that is due to colour.
    colour_ratio: Floats | float

    @property
    def probability(self) -> Floats:
        return self.odds / (1 + self.odds)


class _Field:
    """The field's and the twin's densities in a cone, refined step by step."""

    def __init__(self, cone: Cone, likeness: Floats, ratio: Floats, twin: float) -> None:
        self.cone, self.zone = cone, cone.ring // RINGS_A_ZONE
        self.areas = cone.ring_areas.reshape(ZONES, RINGS_A_ZONE).sum(axis=1)
        # The share of the field's stars that lie under the cluster's kinematics: the twin's unit.
        under = np.bincount(cone.g_bin, likeness**2 * cone.free / ratio, BINS)
        self.under = np.minimum(under / (np.bincount(cone.g_bin, likeness, BINS) + 1e-30), 1)
        self.twin, self.zones = twin, np.ones(ZONES)
        self.count(np.zeros(len(ratio)))

    def count(self, probability: Floats) -> None:
        """Set the surface densities from the stars that the cluster leaves."""
        members = np.bincount(self.cone.g_bin * ZONES + self.zone, probability * self.cone.free, BINS * ZONES)
        left = self.cone.counts - members.reshape(BINS, ZONES)
        self.in_bin = left.sum(axis=1) + 0.5 * (self.cone.counts.any(axis=1)) + 1e-9
        self.zones = (left.sum(axis=0) + ZONE_SHAPE) / (
            self.in_bin.sum() * self.areas / (self.zones @ self.areas) + ZONE_SHAPE
        )

    def surface(self) -> Floats:
        """Stars a square degree at each of the cone's stars, the twin's left out."""
        per_area = self.in_bin / ((self.zones @ self.areas) * (1 + self.twin * self.under))
        return per_area[self.cone.g_bin] * self.zones[self.zone]

    def step_twin(self, slopes: Floats) -> None:
        """One Newton step, given each star's d ln(density) / d twin."""
        expected = self.in_bin @ (self.under / (1 + self.twin * self.under))
        step = (slopes.sum() - expected - 1 / TWIN_SCALE) / (slopes @ slopes + 1e-9)
        self.twin = max(self.twin + step, self.twin / 4, 1e-6)

    def log_likelihood(self, excess: Floats) -> float:
        """ln L but for the cluster's expected count, given each star's density over the field's, less one."""
        counts, covered = self.cone.counts, self.zones @ self.areas
        per_area = self.in_bin / (covered * (1 + self.twin * self.under))
        counted = counts.sum(axis=1) @ np.log(per_area) + counts.sum(axis=0) @ np.log(self.zones) - self.in_bin.sum()
        prior = ZONE_SHAPE * (np.log(self.zones) - self.zones + 1).sum() - self.twin / TWIN_SCALE
        return float(counted + prior + np.log1p(excess).sum())


def fit_cone(model: Model, cone: Cone, steps: int, colour_ratio: Floats | float = 1.0) -> Fit:
    """Refine a model on the stars of one cone, by expectation-maximisation.

    ``colour_ratio`` is how much likelier each star's colour is in the cluster than in the field.
    """
    own, likeness = density(cone.values, cone.errors, model.mean, model.spread())
    field = _Field(cone, likeness, own / cone.field_density, model.twin)
    log_totals = np.log(_PROFILES @ cone.ring_areas)
    shape_prior = model.size_prior(_R50 * cone.radius_deg) + _SLOPE_PRIOR
    trend = field.in_bin * _TILT
    in_bin = usual = trend * max(GUESSED_MEMBERS, GUESSED_SHARE * likeness.sum()) / trend.sum()
    is_guess = model.counts is None
    if model.counts is not None:
        in_bin = np.where(cone.counts.any(axis=1), np.maximum(model.counts, 0.02 * in_bin), in_bin)
    for step in range(steps + 1):
        ratio = density(cone.values, cone.errors, model.mean, model.spread())[0] / cone.field_density
        offsets = cone.offsets - np.array([[model.x - cone.x], [model.y - cone.y]])
        squared = (offsets[0] ** 2 + offsets[1] ** 2) / model.r50_deg**2
        rings = profile((RING_RADII * cone.radius_deg / model.r50_deg) ** 2, model.slope) * cone.ring_areas
        on_sky = profile(squared, model.slope)
        cluster = ratio * colour_ratio * on_sky * (in_bin / rings.sum())[cone.g_bin] / field.surface()
        twin_unit = ratio * field.under[cone.g_bin]
        excess = cluster + field.twin * twin_unit
        if step == steps:
            break
        probability = cluster / (1 + excess)
        field.count(probability)
        # A first guess is off centre, and the twin would take its stars before it had moved.
        if not is_guess or step > 2:
            field.step_twin(twin_unit / (1 + excess))
            field.twin = min(field.twin, model.most_twin)
        found = np.bincount(cone.g_bin, probability, BINS)
        usual = trend * (_SMOOTH @ found + 1e-3) / (_SMOOTH @ trend)
        in_bin = (found + BIN_SHAPE) / (1 + BIN_SHAPE / usual)
        if model.is_held:
            continue
        by_ring = np.bincount(cone.ring, probability, len(RING_RADII))
        best = np.argmax(_LOG_PROFILES @ by_ring - by_ring.sum() * log_totals + shape_prior)
        x, y = _step_centre(model, cone, offsets, probability * on_sky ** (1 / model.slope), rings, found.sum())
        mean, dispersion = step_kinematics(model, cone.values, cone.errors, probability)
        r50_deg = _R50[best] * cone.radius_deg
        model = replace(model, x=x, y=y, r50_deg=r50_deg, slope=_SLOPE[best], mean=mean, dispersion_mas_yr=dispersion)

    odds, twin = cluster / (1 + field.twin * twin_unit), field.twin
    probability = odds / (1 + odds)
    prior = model.size_prior(model.r50_deg) - 0.5 * model.warmth() ** 2
    prior += BIN_SHAPE * (np.log(in_bin / usual) - in_bin / usual + 1).sum()
    clustered = field.log_likelihood(excess)
    spread_out = cluster / on_sky * (rings.sum() / cone.ring_areas.sum()) + twin * twin_unit
    against_stream = clustered - field.log_likelihood(spread_out) + _stream_cost(model, cone, probability)
    against_field = clustered - in_bin.sum() - _without_cluster(field, twin_unit, on_sky, rings)
    against_field += _occam(model, cone, probability)
    return Fit(
        replace(model, counts=in_bin, twin=twin),
        cone,
        odds,
        float(min(against_stream, against_field) + prior),
        colour_ratio,
    )


def _stream_cost(model: Model, cone: Cone, probability: Floats) -> float:
    """ln of the odds against a stream as dense as the members, were they spread over the whole cone.

    This is all the evidence for a cluster that fills its field. Stars of one magnitude count once, so that a table's
    near-repeats make no cluster.
    """
    magnitudes = np.minimum(np.bincount((cone.g_mag.clip(0) / 0.2).astype(int), probability**2), 1).sum()
    area_pc2 = cone.ring_areas.sum() / angle_deg(1, model.mean[2]) ** 2
    return magnitudes * np.log1p(1 / (STREAM_PER_PC2 * area_pc2)) - STREAM_LOG_ODDS


def _occam(model: Model, cone: Cone, probability: Floats) -> float:
    """ln of the share of the prior that the fitted centre and kinematics occupy (Laplace's approximation).

    The prior is one cluster a square degree, moving like the field. Chance makes many more sharp clumps than broad
    ones, and this is what puts them on one scale.
    """
    certain = probability**2 + 1e-12
    information = derivatives(cone.values, cone.errors, model.mean, model.spread(), certain).information
    field_density = np.log(cone.field_density * cone.free) @ certain / certain.sum() if len(certain) else 0.0
    kinematics = field_density - 0.5 * np.linalg.slogdet((information + np.eye(3)) / (2 * np.pi))[1]
    return min(kinematics, 0) + np.log(np.pi * model.r50_deg**2 / (certain.sum() + 1))


def _without_cluster(field: _Field, twin_unit: Floats, on_sky: Floats, rings: Floats) -> float:
    """The best ln L of field and twin alone, perhaps seen through a window in the dust.

    A window shows more of the stars at some distances than at others, so it is a weak twin with the cluster's profile.
    """
    for _ in range(3):
        field.count(np.zeros(len(twin_unit)))
    for _ in range(30):
        before = field.twin
        field.step_twin(twin_unit / (1 + before * twin_unit))
        if abs(field.twin - before) < 0.01 * before + 1e-3:
            break
    share = rings.reshape(ZONES, -1).sum(axis=1) @ field.zones / (field.areas @ field.zones)
    expected = share * field.in_bin @ (field.under / (1 + field.twin * field.under))
    gains = np.log1p(_WINDOWS[:, None] * (on_sky * twin_unit / (1 + field.twin * twin_unit))).sum(axis=1)
    window = (gains - _WINDOWS * (expected + 1 / WINDOW_SCALE)).max()
    return field.log_likelihood(field.twin * twin_unit) + window


def _step_centre(
    model: Model, cone: Cone, offsets: Floats, pull: Floats, rings: Floats, members: float
) -> tuple[float, float]:
    """The members' mean position, less the part of it that an edge of the footprint explains."""
    inner = profile((RING_RADII * cone.radius_deg / model.r50_deg) ** 2, model.slope) ** (1 / model.slope)
    by_edge = members * cone.ring_offsets @ (rings * inner) / rings.sum()
    dx, dy = (offsets @ pull - 0.8 * by_edge) / (pull.sum() + 0.1)
    return model.x + dx, model.y + dy


def step_kinematics(model: Model, values: Floats, errors: Floats, probability: Floats) -> tuple[Floats, float]:
    """One scoring step in the mean, and one in ln of the dispersion under its prior."""
    sums = derivatives(values, errors, model.mean, model.spread(), probability)
    mean = model.mean + np.linalg.solve(sums.information + 1e-6 * np.eye(3), sums.gradient)
    variance, width = model.dispersion_mas_yr**2, DISPERSION_KM_S[1]
    gradient = variance * np.trace(sums.spread_gradient[:2, :2]) - model.warmth() / width
    step = gradient / (2 * variance**2 * sums.motion_information + 1 / width**2)
    return mean, model.dispersion_mas_yr * exp(min(max(step, -0.5), 0.5))


def with_perspective(fit: Fit) -> Model:
    """The model, with the speed along the line of sight that its members' motions show (prior: 40 km/s)."""
    model, cone = fit.model, fit.cone
    if not model.has_perspective():
        return model
    lever = model.perspective(model.x + cone.offsets[0], model.y + cone.offsets[1])[1]
    # Depth moves a star's motion and parallax together, so the parallax says how much of its motion to discount.
    spread = model.spread()
    residual = cone.values - model.mean[:, None]
    gain = spread[4:6, None] / (cone.errors[2] + spread[2])
    weights = fit.probability / (cone.errors[:2] + spread[:2, None] - gain * spread[4:6, None])
    lever = lever - (weights * lever).sum(axis=1, keepdims=True) / (weights.sum(axis=1, keepdims=True) + 1e-30)
    prior = motion_mas_yr(40, model.mean[2]) ** -2
    gradient = (weights * lever * (residual[:2] - gain * residual[2])).sum() - prior * model.receding_mas_yr
    return replace(model, receding_mas_yr=model.receding_mas_yr + gradient / ((weights * lever**2).sum() + prior))


def fit_cluster(
    model: Model, sample: Sample, background: Background, most_stars: int, give_up_below: float = -np.inf
) -> Fit:
    """Fit from a first guess, gathering the cone again as the model moves and grows.

    A fit whose evidence is under ``give_up_below`` after the first few steps is returned as it stands.
    """
    fit = fit_cone(model, Cone.around(model, sample, background, most_stars), steps=5)
    for _ in range(6):
        if fit.evidence < give_up_below or (fit.probability.sum() < FEWEST_MEMBERS and give_up_below > -np.inf):
            break
        model, before = with_perspective(fit), fit.evidence
        fit = fit_cone(model, Cone.around(model, sample, background, most_stars), steps=6)
        grown = abs(np.log(fit.model.r50_deg / model.r50_deg)) > SETTLED_SIZE
        if not grown and (fit.evidence < before + SETTLED_EVIDENCE + SETTLED_SHARE * before):
            break
    return fit
