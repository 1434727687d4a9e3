"""One fit of a cluster's velocity field on the sky and of its members' depths, to their motions and parallaxes.

A star's true parallax is its ``nearness`` times the cluster's. Its proper motion is that nearness times the cluster's
space velocity across its line of sight, plus a rotation and a shear. Expansion needs no term of its own: on the sky it
is exactly a motion towards the Sun. Both observables are linear in the nearness, and its prior and the noise are
mixtures of Gaussians, so each star's posterior is a sum in closed form. docs/kinematics.md has the equations.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ocsearch.core.quantiles import weighted_quantile
from ocsearch.gaia.covariance import angular_correlation
from ocsearch.gaia.release import Release
from ocsearch.gaia.zero_point import corrected_parallax
from ocsearch.measure.astrometry import CENTRAL_DEG, MIN_CENTRAL_FRACTION, Astrometry
from ocsearch.sky.frames import Plane, chord_to_deg, sky_axes
from ocsearch.stars import KINEMATIC_ERRORS, KM_S_PER_AU_YR, Floats, Stars, column, columns

#: A gradient of 1 mas/yr for each radian, in km/s/pc.
KM_S_PC = KM_S_PER_AU_YR / 1000
#: The parameters: the velocity east, north and away, in mas/yr; the rotation and two shears, in mas/yr for each radian;
#: the members' mean nearness, less 1, at the centre and for each radian east and north; and the gradient of the
#: parallaxes' zero point, in mas for each radian, which would else pass for a tilt.
VELOCITY, RATES, FIELD, DEPTH, ZERO_POINT = slice(0, 3), [2, 3], slice(3, 6), slice(6, 9), slice(9, 11)
#: Judgement: the widths of Gaussian priors. The shear's, in km/s/pc, is about twice the Galaxy's; the centre lies
#: within this many half-member radii of the mean parallax; and an elongated cluster is tilted by about this slope.
SHEAR_KM_S_PC, CENTRE_RADII, TILT = 0.04, 0.5, 0.4
#: Judgement: binaries, escapers and poor solutions have their variance multiplied by these, with these probabilities.
NOISE_SCALES, NOISE_SHARES = np.array([1.0, 4.0, 25.0]), np.array([0.9, 0.09, 0.01])
#: Judgement: the lowest dispersion in km/s, since one that errors hide is not zero; the scatter of the zero point
#: between stars of different G and colour, in mas; and the cap that keeps each star's covariance invertible.
MIN_DISPERSION_KM_S, ZERO_POINT_SCATTER, CORRELATION_SCALE = 0.2, 0.008, 0.98
#: At a projected radius R, the depth in Plummer's sphere of half-member radius b follows Student's t of 4 degrees of
#: freedom and squared scale (b² + R²) / 4. It is a mixture of Gaussians whose variances are these multiples of that.
DEPTH_SCALES = np.geomspace(0.06, 600, 16)
#: A cluster is deeper than it is wide by one of these factors. Judgement: the prior on its logarithm has this width.
STRETCHES, LN_STRETCH_WIDTH = np.geomspace(0.5, 4, 13), 0.35
_PRECISIONS = STRETCHES[:, None] ** 2 / DEPTH_SCALES
_DEPTH_SHARES = softmax(2 * (np.log(_PRECISIONS) - _PRECISIONS), axis=1)
#: Judgement: the steps of the fit; the stars that the model's own variance counts as, beside the residuals'; and the
#: least share of the information on a rate that uncertain membership and noise may leave.
STEPS, MODEL_STARS, MIN_INFORMATION = 5, 8.0, 0.25
#: Shared errors are summed over this many rings, each of this many sectors.
RINGS, SECTORS = 8, 16
_CORRELATIONS = {(0, 1): "pmra_pmdec_corr", (0, 2): "parallax_pmra_corr", (1, 2): "parallax_pmdec_corr"}


@dataclass(frozen=True)
class VelocityField:
    """The fit's result."""

    #: East and north at the centre, in mas/yr.
    proper_motion: Floats
    #: The apparent rate of expansion, which perspective is still part of, and the rate of rotation; in km/s/pc.
    rates: Floats
    rate_errors: Floats
    #: Each star's posterior mean and its 1-sigma uncertainty, given that it is a member.
    nearness: Floats
    nearness_error: Floats
    #: Of shape (stars, 2, 3): from east, north and away at the centre to east and north at each star.
    projection: Floats
    #: Of shape (stars, 3, 3): the covariance of the measured pmra, pmdec and parallax.
    covariance: Floats


class _Posterior(NamedTuple):
    """What each star's data say of its nearness and its noise."""

    offset: Floats
    offset_variance: Floats
    #: The gradient of its ln likelihood by the model's three values, and their precision.
    score: Floats
    precision: Floats
    #: The relative variance of its weight, which says how much information the uncertain noise takes.
    weight_variance: Floats


def fit_velocity_field(
    stars: Stars, weights: Floats, found: Astrometry, distance_pc: float, release: Release
) -> VelocityField:
    """Fit by expectation-maximisation.

    ``weights`` are 0 and 1, or else probabilities of membership from a model that has perspective, as in ``found``, but
    no other gradient. Those favour stars near the mean motion, so the rates and their errors are corrected for that.
    """
    parallax = found.parallax_corrected if found.distance_parallax_pc > 0 else 1000 / distance_pc
    axes, radius = Plane(found.ra, found.dec).axes, max(np.radians(found.r50_deg), 1e-7)
    own = (sky_axes(stars["ra"], stars["dec"]).reshape(-1, 3) @ axes.T).reshape(-1, 3, 3)
    projection, sight = own[:, :2], own[:, 2]
    east, north, zero = sight[:, 0], sight[:, 1], np.zeros(len(stars))
    field = projection @ np.array([[north, east, north], [-east, -north, east], [zero] * 3]).transpose(2, 0, 1)
    # Each line of sight passes closest to the centre nearer than the centre is.
    closest, plane = 1 / np.maximum(sight[:, 2], 0.5), np.column_stack([zero + 1, east, north])
    chord = np.linalg.norm(sight - (0, 0, 1), axis=1)
    depth_variance = (radius**2 + chord**2) / 4 * closest**4
    # Stars in the tails follow no linear field. They are left out of it, and may differ from it by the shear.
    reach = weighted_quantile(chord_to_deg(chord), weights, MIN_CENTRAL_FRACTION)
    in_tails = chord_to_deg(chord) > np.maximum(reach, CENTRAL_DEG)
    weights = weights * ~in_tails

    covariance = _covariance(stars, found, release)
    dispersion = np.fmax(found.pm_dispersion, MIN_DISPERSION_KM_S * parallax / KM_S_PER_AU_YR)
    scatter = np.hypot(dispersion, in_tails * chord * SHEAR_KM_S_PC / KM_S_PC)
    added = np.column_stack([scatter, scatter, zero + ZERO_POINT_SCATTER])
    inverse = np.linalg.inv(covariance + added[:, None] ** 2 * np.eye(3))
    relative = corrected_parallax(stars) - found.parallax_corrected + parallax
    observed = np.column_stack([columns(stars, ("pmra", "pmdec")), relative])
    # The zero point's usual difference between two sides of the cluster.
    across = release.cluster_parallax_floor * np.sqrt(2 - 2 * angular_correlation(np.degrees([2 * radius]))[0])
    widths = [np.inf] * 4 + [SHEAR_KM_S_PC / KM_S_PC] * 2 + [CENTRE_RADII * radius, TILT, TILT]
    widths += [across / (2 * radius)] * 2
    prior = np.array(widths) ** -2 + 1e-12

    start = np.array([found.pmra, found.pmdec, found.radial_motion, *np.zeros(8)])
    values, design = start, np.zeros((len(stars), 3, len(start)))
    design[:, :2, FIELD], design[:, 2, ZERO_POINT] = field, sight[:, :2]
    fixed = design.copy()
    for _ in range(STEPS):
        response = np.column_stack([projection @ values[VELOCITY], zero + parallax])
        expected = closest + plane @ values[DEPTH]
        residual = observed - expected[:, None] * response - fixed @ values
        each = _posterior(residual, response, inverse, depth_variance, weights)
        design[:, :2, VELOCITY] = (expected + each.offset)[:, None, None] * projection
        design[:, :, DEPTH] = response[:, :, None] * plane[:, None]
        weighted = weights[:, None, None] * each.precision @ design
        uncertainty = np.linalg.inv(np.tensordot(design, weighted, ((0, 1), (0, 1))) + np.diag(prior))
        gradient = np.tensordot(weights[:, None] * each.score, design, 2) - prior * values
        values = values + uncertainty @ gradient

    # How each rate moves with each star's three values.
    lever, influence = design @ uncertainty[:, RATES], weighted @ uncertainty[:, RATES]
    variance, attenuation = _rate_variance(lever, influence, each, weights)
    variance += prior @ uncertainty[:, RATES] ** 2
    on_plane = projection[:, :, :2].transpose(0, 2, 1) @ influence[:, :2]
    variance += _shared_variance(on_plane[weights > 0], sight[weights > 0], release)
    rates = (start[RATES] + (values - start)[RATES] / attenuation) * (-KM_S_PC, KM_S_PC)
    nearness = np.maximum(expected + each.offset, 0.05)
    # The plane's error passes to a star as far as the prior, and not its own data, places it.
    unresolved = 1 / (1 + depth_variance * np.einsum("ni,nij,nj->n", response, inverse, response))
    spread = np.sqrt(each.offset_variance + unresolved**2 * ((plane @ uncertainty[DEPTH, DEPTH]) * plane).sum(axis=1))
    return VelocityField(values[:2], rates, KM_S_PC * np.sqrt(variance), nearness, spread, projection, covariance)


def _covariance(stars: Stars, found: Astrometry, release: Release) -> Floats:
    """The errors are inflated as the release's need, or as the members' motions show if that is more."""
    errors = columns(stars, KINEMATIC_ERRORS) * np.fmax(release.error_inflation, found.pm_error_scale)
    correlation = np.tile(np.eye(3), (len(stars), 1, 1))
    for (one, other), name in _CORRELATIONS.items():
        correlation[:, one, other] = correlation[:, other, one] = CORRELATION_SCALE * column(stars, name, 0.0)
    # Rounded or damaged correlations may be impossible together.
    correlation[np.linalg.det(correlation) < 1e-3] = np.eye(3)
    return correlation * errors[:, :, None] * errors[:, None]


def _posterior(residual: Floats, response: Floats, inverse: Floats, variance: Floats, weights: Floats) -> _Posterior:
    """The posterior of each star's offset in nearness, whose prior has the squared scale ``variance``.

    A unit offset changes the star's values by ``response``, and ``inverse`` is the precision of their noise.
    """
    pull, lever = (np.einsum("nij,nj->ni", inverse, each) for each in (residual, response))
    chi2, along, information = (np.vecdot(*pair) for pair in ((residual, pull), (response, pull), (response, lever)))
    # The axes are the noise's scale, the depth's scale and the star.
    noise, prior = NOISE_SCALES[:, None, None], DEPTH_SCALES[:, None] * variance
    spread = prior / (1 + prior * information / noise)
    offset = spread * along / noise
    log_likelihood = (offset * along - chi2) / (2 * noise) + np.log(spread / (prior * noise**3)) / 2
    joint = NOISE_SHARES[:, None, None] * np.exp(log_likelihood - log_likelihood.max(axis=(0, 1)))

    # A star tells of the stretch only as far as it resolves the depth. Far away, wrong errors would pass for it.
    resolved = weights * variance * information / (1 + variance * information)
    evidence = np.log(_DEPTH_SHARES @ joint.sum(axis=0) + 1e-300) @ resolved
    joint *= (softmax(evidence - (np.log(STRETCHES) / LN_STRETCH_WIDTH) ** 2 / 2) @ _DEPTH_SHARES)[:, None]
    joint /= joint.sum(axis=(0, 1))

    def mean(values: Floats) -> Floats:
        return (joint * values).sum(axis=(0, 1))

    weight, shift = mean(1 / noise), mean(offset)
    score = weight[:, None] * pull - mean(offset / noise)[:, None] * lever
    absorbed = mean(spread / noise**2)[:, None, None] * lever[:, :, None] * lever[:, None]
    precision = weight[:, None, None] * inverse - absorbed
    # The mean width is nearer to half of the central 68% than the standard deviation is, which the tails inflate.
    width = mean(np.sqrt(spread)) ** 2 + mean((offset - shift) ** 2)
    return _Posterior(shift, width, score, precision, mean(noise**-2) / weight**2 - 1)


def _rate_variance(lever: Floats, influence: Floats, each: _Posterior, weights: Floats) -> tuple[Floats, Floats]:
    """The rates' variance from the stars' scatter, and the factor by which uncertain membership flattens them.

    The variance is the sandwich estimate, drawn to the model's own where few stars carry it. Information that is lost
    to each star's uncertain noise and membership follows from Louis's (1982) identity.
    """
    leverage, squared = (lever * influence).sum(axis=1), np.einsum("nik,ni->nk", lever, each.score) ** 2
    modelled = leverage.sum(axis=0)
    after_noise = np.maximum(1 - weights * each.weight_variance @ squared / modelled, MIN_INFORMATION)
    attenuation = np.maximum(1 - weights * (1 - weights) @ squared / (modelled * after_noise), MIN_INFORMATION)
    kept, count = after_noise * attenuation, modelled**2 / (leverage**2).sum(axis=0)
    # The fit absorbs a star's residual in proportion to its leverage.
    empirical = weights**2 @ (squared / np.maximum(1 - leverage / modelled - 1 / weights.sum(), 0.2))
    return (count * empirical + MODEL_STARS * modelled * kept) / (count + MODEL_STARS) / kept**2, attenuation


def _shared_variance(influence: Floats, sight: Floats, release: Release) -> Floats:
    """What the motions' angular covariance adds to the rates' variance. ``influence`` is (stars, 2, rates)."""
    order = np.argsort(-sight[:, 2], kind="stable")
    angle = np.arctan2(sight[order, 0], sight[order, 1])
    sector = ((angle - angle[-1]) / (2 * np.pi) * SECTORS + 0.5) // 1 % SECTORS
    _, cell = np.unique(np.arange(len(order)) * RINGS // len(order) * SECTORS + sector, return_inverse=True)
    in_cell = 1.0 * (cell == np.arange(cell.max() + 1)[:, None])
    centres, summed = in_cell @ sight[order] / in_cell.sum(axis=1)[:, None], np.tensordot(in_cell, influence[order], 1)
    correlation = angular_correlation(chord_to_deg(np.linalg.norm(centres[:, None] - centres, axis=-1)))
    return release.pm_covariance * (summed * np.tensordot(correlation, summed, 1)).sum(axis=(0, 1))
