"""Whether the stars along a track crowd around its velocity, and each one's odds on having left the cluster.

The likelihood is that of a star's velocity *given* its place, brightness and colour. Whatever hides stars (the table's
edge, its depth, dust) hides tail and field alike, so none of it need be known, and a mere excess of stars in one place
proves nothing. For such a star the streams outnumber the field by w = sum(a rho), where a is a stream's fitted richness
and rho its density there, times how well the colour suits the cluster. The star's likelihood is
(field + sum(a rho stream)) / (1 + w), in which field and stream are the densities of its velocity.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from ocsearch.core.quantiles import median
from ocsearch.gaia.release import DR3
from ocsearch.gaia.velocities import HOT_COLOUR, HOT_SCATTER_KM_S
from ocsearch.membership.tails.nearby import MOTIONS, WINDOW_KM_S, Progenitor
from ocsearch.membership.tails.track import Track, sight_axes
from ocsearch.mixture.colours import Cells, colour_ratios, field_colours
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Mask, Stars, column, columns

# The streams' wings were chosen on the simulated tails of scripts/measure/validate_tails.py. The rest is judgement.
#: The field has moving groups, and clusters lie in them. A fitted fraction of it, up to the second number, is this
#: close to the tails' velocity. Velocities in a stream follow a Student t with this many degrees of freedom.
GROUP_KM_S, MAX_GROUP_FRACTION, STREAM_DEGREES = 3.0, 0.95, 12.0
#: Gaussian priors in ln: on a stream's richness about its expected one, and on the tails' change with each magnitude.
#: The bounds, on that change, the common richness and each stream's own, lie six widths out or more.
RICHNESS_WIDTH, TILT_WIDTH, BOUNDS = 1.0, 0.3, ((-2, 2), (-8, 8), (-6, 6))
#: Binaries: this fraction of single radial velocities is off by about so much. Then the error of one that has none.
BINARY_FRACTION, BINARY_KM_S, ASSUMED_ERROR_KM_S = 0.15, 10.0, 2.0
#: The field's radial velocities about the tails' are a mixture of Gaussians of these widths, fitted in so many steps.
FIELD_KM_S, FIELD_STEPS = np.array([5.0, 15.0, 45.0]), 15
#: Along the line of sight, the cluster is widened by this many of each star's errors.
DEPTH_SIGMAS = 3.0
#: Colours count if this many members have one, which get these odds, and for the stars where the streams have this
#: fraction of their peak density. The field's are tabulated from G = 5, so G is shifted to begin at the last number.
MIN_COLOURS, MEMBER_ODDS, MIN_RELATIVE_DENSITY, BRIGHTEST_G = 5, 100.0, 1e-3, 6.0


@dataclass(frozen=True)
class Fit:
    #: ln of the likelihood ratio against there being no tails.
    evidence: float
    #: For each star.
    odds: Floats
    along_pc: Floats


class _Streams(NamedTuple):
    """Each of shape (streams, stars): the density at the star's place, then that of its velocity across the sky."""

    place: Floats
    velocity: Floats
    #: The star's radial velocity less the stream's, and the variance of that.
    radial: Floats
    radial_variance: Floats
    #: Where the star would lie along the tails, its parallax being uncertain.
    along_pc: Floats


def fit_tails(cluster: Progenitor, track: Track, stars: Stars) -> Fit:
    """Fit the streams to `nearby` stars that are members of no cluster."""
    axes, motions = sight_axes(column(stars, "ra"), column(stars, "dec")), columns(stars, MOTIONS, 0.0)
    parallax, error = cluster.parallaxes(stars)
    offsets, rotation = track.offsets(axes, parallax, motions)
    shift = offsets - track.offsets(axes, parallax + error, motions)[0]
    noise = (DR3.error_inflation * columns(stars, ("pmra_error", "pmdec_error")).T * KM_S_PER_AU_YR / parallax) ** 2
    hot = HOT_SCATTER_KM_S * (column(stars, "bp_rp") < HOT_COLOUR)
    noise = np.vstack([noise, column(stars, "radial_velocity_error", ASSUMED_ERROR_KM_S) ** 2 + hot**2])
    streams, residuals = _streams(track, offsets, rotation, shift, noise), track.residuals(offsets, rotation)

    deep = (1000 / parallax - 1000 / cluster.parallax * (axes[:, 2] @ cluster.sight)) ** 2
    across, blur = (offsets[:, :3] ** 2).sum(axis=1) - deep, (DEPTH_SIGMAS * 1000 * error / parallax**2) ** 2

    def outside(radius_pc: float) -> Mask:
        return across / radius_pc**2 + deep / (radius_pc**2 + blur) > 1

    fitted = outside(cluster.edge_pc)
    if not fitted.any():
        return Fit(0.0, np.zeros(len(stars)), np.zeros(len(stars)))
    variance = GROUP_KM_S**2 + noise[:2].mean(axis=0) + (shift[:, 3:5] ** 2).mean(axis=1)
    # The moving group's density, a Gaussian cut at the window, over that of a uniform field.
    at_window = WINDOW_KM_S**2 / (2 * variance)
    group = np.exp(-(residuals[:, :2] ** 2).sum(axis=1) / (2 * variance)) / -np.expm1(-at_window) * at_window
    g_mag = column(stars, "phot_g_mean_mag") + 5 * np.log10(parallax / cluster.parallax)
    radial = _radial_ratios(stars, streams, residuals[:, 2], noise[2])
    ratios, group = streams.velocity * np.pi * WINDOW_KM_S**2 * radial[1:], group * radial[0]
    place = streams.place * _colour_ratios(cluster, g_mag, column(stars, "bp_rp"), streams.place.sum(axis=0))
    faintness = g_mag - median(g_mag)
    evidence, richness, tilt, fraction = _maximise(*(each[..., fitted] for each in (place, ratios, group, faintness)))
    parts = richness[:, None] * place * ratios * np.exp(tilt * faintness) + 1e-300
    odds = parts.sum(axis=0) / (1 - fraction + fraction * group) * outside(cluster.jacobi_pc)
    return Fit(evidence, odds, np.average(streams.along_pc, 0, parts))


def _streams(track: Track, offsets: Floats, rotation: Floats, shift: Floats, noise: Floats) -> _Streams:
    """Condition each stream on a star's offsets, one after another. ``shift`` is their change over 1 sigma in parallax.

    A seventh row, which is never observed, holds the true place along the tails.
    """
    # The covariance is D C D', where D turns the velocities to each star's own axes, and leaves the positions.
    turn, sizes = rotation.transpose(1, 2, 0).copy(), (len(track.covariances), len(offsets))
    fixed, along = [0, 1, 2, 6], np.vstack([np.eye(3), track.axis])
    covariance, own = np.empty((7, 7, *sizes)), track.covariances
    covariance[np.ix_(fixed, fixed)] = (along @ own[:, :3, :3] @ along.T).transpose(1, 2, 0)[..., None]
    covariance[fixed, 3:6] = across = (along @ own[:, :3, 3:]).transpose(1, 0, 2)[:, None] @ turn
    covariance[3:6, fixed] = across.swapaxes(0, 1)
    products = (turn[:, None, :, None] * turn[:, None]).reshape(3, 3, 9, len(offsets))
    covariance[3:6, 3:6] = own[:, 3:, 3:].reshape(-1, 9) @ products
    covariance[:6, :6] += (shift.T[:, None] * shift.T)[:, :, None]
    covariance[[3, 4, 5], [3, 4, 5]] += noise[:, None]
    left = np.zeros(covariance.shape[1:])
    left[:6] = offsets.T[:, None]
    for k in range(5):
        gain = covariance[k + 1 :, k] / covariance[k, k]
        left[k + 1 :] -= gain * left[k]
        for j in range(k + 1, 6):  # Only the lower triangle is read.
            covariance[j:, j] -= gain[j - k - 1 :] * covariance[j, k]
    variance = covariance[range(6), range(6)]
    squared = left[:5] ** 2 / variance[:5]
    place = track.fractions[:, None] * np.exp(-squared[:3].sum(axis=0) / 2) / np.sqrt(variance[:3].prod(axis=0))
    student = (1 + squared[3:].sum(axis=0) / STREAM_DEGREES) ** (-1 - STREAM_DEGREES / 2)
    return _Streams(place, student / np.sqrt(variance[3:5].prod(axis=0)) / (2 * np.pi), left[5], variance[5], -left[6])


def _normal(value: Floats, variance: Floats) -> Floats:
    return np.exp(-(value**2) / (2 * variance)) / np.sqrt(2 * np.pi * variance) + 1e-12


def _radial_ratios(stars: Stars, streams: _Streams, residuals: Floats, noise: Floats) -> Floats:
    """The density of each star's radial velocity in the moving group, then in each stream, over that in the field."""
    has = np.isfinite(column(stars, "radial_velocity"))
    parts, weights = _normal(residuals[has], FIELD_KM_S[:, None] ** 2 + noise[has]), np.ones(len(FIELD_KM_S))
    for _ in range(FIELD_STEPS):
        weights = weights * (parts @ (1 / (weights @ parts))) + 1
        weights /= weights.sum()
    radial = np.vstack([residuals, streams.radial])
    variance = np.vstack([GROUP_KM_S**2 + noise, streams.radial_variance])
    single, double = (_normal(radial[:, has], variance[:, has] + km_s**2) for km_s in (0, BINARY_KM_S))
    ratios = np.ones(radial.shape)
    ratios[:, has] = ((1 - BINARY_FRACTION) * single + BINARY_FRACTION * double) / (weights @ parts)
    return ratios


def _colour_ratios(cluster: Progenitor, g_mag: Floats, colour: Floats, density: Floats) -> Floats:
    """Cluster over field density of each colour, at the G that the star would have at the cluster's distance."""
    members, ratios = cluster.members, np.ones(len(g_mag))
    own_g = column(members, "phot_g_mean_mag") + 5 * np.log10(cluster.member_parallaxes() / cluster.parallax)
    is_member = np.arange(len(members) + len(g_mag)) < len(members)
    used = np.append(np.ones(len(members), bool), density > MIN_RELATIVE_DENSITY * density.max())
    g_mag, colour = np.append(own_g, g_mag), np.append(column(members, "bp_rp"), colour)
    has = np.isfinite(colour)
    if (has & is_member).sum() < MIN_COLOURS:
        return ratios
    cells = Cells.of(g_mag[has] + max(0.0, BRIGHTEST_G - g_mag.min()), colour[has])
    field = field_colours(cells, 1.0 * ~is_member[has])[used[has]]
    used &= has
    known = 1.0 * is_member[used]
    found = colour_ratios(g_mag[used], colour[used], field, MEMBER_ODDS * known, known)
    ratios[used[len(members) :]] = found[known == 0]
    return ratios


def _maximise(place: Floats, ratios: Floats, group: Floats, faintness: Floats) -> tuple[float, Floats, float, float]:
    """The evidence, each stream's richness, its slope with magnitude, and the field's fraction in a moving group."""
    scale = 1 / max(float(place.sum(axis=0).max()), 1e-100)
    place = np.ascontiguousarray(place * scale)
    likely = np.ascontiguousarray(place * ratios)

    def loss(values: Floats) -> tuple[float, Floats]:
        fraction, tilt, level, own = values[0], values[1], values[2], values[3:]
        richness, by_mag = np.exp(level + own), np.exp(tilt * faintness)
        of_likely, of_place = richness @ likely, richness @ place
        above, below = 1 - fraction + fraction * group + of_likely * by_mag, 1 + of_place * by_mag
        by_above, by_below = by_mag / above, by_mag / below
        by_stream = richness * (likely @ by_above - place @ by_below)
        by_tilt = (of_likely * by_above - of_place * by_below) @ faintness
        slopes = [((group - 1) / above).sum(), by_tilt - tilt / TILT_WIDTH**2, by_stream.sum()]
        prior = (tilt**2 / TILT_WIDTH**2 + own @ own / RICHNESS_WIDTH**2) / 2
        return prior - np.log(above / below).sum(), -np.append(slopes, by_stream - own / RICHNESS_WIDTH**2)

    allowed = (0, MAX_GROUP_FRACTION)
    null = minimize_scalar(lambda fraction: -np.log1p(fraction * (group - 1)).sum(), bounds=allowed, method="bounded")
    bounds = [allowed, *BOUNDS[:2]] + [BOUNDS[2]] * len(place)
    best = minimize(loss, np.append(null.x / 2, np.zeros(2 + len(place))), jac=True, bounds=bounds, tol=1e-6)
    fraction, tilt, level, *own = best.x
    return max(null.fun - best.fun, 0.0), scale * np.exp(level + np.array(own)), tilt, fraction
