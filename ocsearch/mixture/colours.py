"""How much likelier each star's colour is among the members than in the field, at its magnitude.

The members' sequence is learnt from the members themselves, so it needs no isochrone and follows binaries, giants and
differential reddening. A star never votes for itself.
"""

import itertools

import numpy as np
from scipy import ndimage

from ocsearch.kernels import kernel
from ocsearch.mixture.fit import Fit, fit_cone
from ocsearch.mixture.sample import Sample
from ocsearch.mixture.student import density
from ocsearch.stars import Floats

#: The kernels that are blended: length in G, width in colour, and slope of colour against G.
KERNELS = np.array(
    [
        *itertools.product([0.35], [0.02, 0.06], [0.0, 0.12, 0.27]),
        *itertools.product([1.0], [0.04, 0.12], [0.05, 0.13, 0.23]),
        (0.5, 0.25, 0.0),
    ]
)
MOST_VOTERS = 500
#: A voter this near in G has half a vote, and the star itself none: a pair of twins is not a sequence.
NEAREST_MAG = 0.1
#: The field's own vote, which decides where there are no voters.
FIELD_VOTES = 0.3
#: Members that follow no sequence: blends, blue stragglers, white dwarfs, bad photometry.
LEAST_STRAY_SHARE = 0.03

_G_STEP, _COLOUR_STEP, _BLUEST, _SHAPE = 0.25, 0.025, -1.0, (92, 280)


def with_colours(fit: Fit, sample: Sample, rounds: int) -> Fit:
    """The fit again, with each star's colour in its odds and in the evidence."""
    cone, model = fit.cone, fit.model
    judged = np.flatnonzero(np.isfinite(sample.colour[cone.stars]) & (fit.odds > 0.002 * fit.colour_ratio))
    if len(judged) < 5:
        return fit
    # Colour goes with distance, so the field that counts is the one that moves roughly like the cluster.
    near = np.flatnonzero(np.isfinite(sample.colour[cone.stars]))
    place, g_mag, colour = near.searchsorted(judged), cone.g_mag[near], sample.colour[cone.stars[near]]
    roughly = model.spread() + np.array([0.3, 0.3, 0, 0, 0, 0]) ** 2
    alike = density(cone.values, cone.errors, model.mean, roughly)[1][near] ** 0.5
    ratio = np.ones(len(cone.stars)) * fit.colour_ratio
    for _ in range(rounds):
        probability, weights = fit.probability[judged], alike * cone.free[near]
        weights[place] *= 1 - probability
        field = field_colours(g_mag, colour, weights)[place]
        ratio[judged] = colour_ratios(g_mag[place], colour[place], field, (fit.odds / ratio)[judged], probability)
        fit = fit_cone(fit.model, cone, 4, ratio)
    return fit


def colour_error(g_mag: Floats) -> Floats:
    """The usual error of BP - RP (Riello et al. 2021, figure 14)."""
    return 0.003 + 0.1 * 10 ** (0.37 * (np.minimum(g_mag, 21) - 20))


def field_colours(g_mag: Floats, colour: Floats, weights: Floats) -> Floats:
    """The density of each star's colour at its G, among the other stars under these weights."""
    i = (g_mag / _G_STEP).astype(int).clip(0, _SHAPE[0] - 1)
    j = ((colour - _BLUEST) / _COLOUR_STEP).astype(int).clip(0, _SHAPE[1] - 1)
    counts = np.bincount(i * _SHAPE[1] + j, weights, _SHAPE[0] * _SHAPE[1]).reshape(_SHAPE)
    # From broad to fine, each estimate serves as the prior of the next.
    result = 0.6 / (1 + ((colour - 1.3) / 0.7) ** 2) ** 1.5
    for widths, prior_stars in (((4.0, 8.0), 3.0), ((1.6, 2.5), 25.0)):
        along = ndimage.gaussian_filter1d(counts, widths[0], axis=0, mode="constant") * np.sqrt(2 * np.pi) * widths[0]
        near = ndimage.gaussian_filter1d(along, widths[1], axis=1, mode="constant")[i, j]
        near = np.maximum(near - weights / (np.sqrt(2 * np.pi) * widths[1]), 0) / _COLOUR_STEP
        result = (near + prior_stars * result) / (np.maximum(along.sum(axis=1)[i] - weights, 0) + prior_stars)
    return result


def colour_ratios(g_mag: Floats, colour: Floats, field: Floats, odds: Floats, probability: Floats) -> Floats:
    """Cluster over field density of each colour.

    ``odds`` is each star's odds on membership before its colour is known; ``probability`` is its vote.
    """
    voters = np.flatnonzero(probability > 0.08)
    votes = probability[voters] ** 2  # doubtful stars would draw the field's own sequence
    if len(voters) > MOST_VOTERS:
        # Thin only where the sequence is crowded: the few giants and turn-off stars all keep their vote.
        order = np.argsort(g_mag[voters], kind="stable")
        rest = order[MOST_VOTERS // 3 :]
        rest = rest[np.argsort(-votes[rest], kind="stable")[: 3 * MOST_VOTERS]]
        keep = np.append(order[: MOST_VOTERS // 3], np.sort(rest)[:: len(rest) // MOST_VOTERS + 1])
        voters, votes = voters[keep], votes[keep]
    parts = _sequence(g_mag, colour, colour_error(g_mag), field, g_mag[voters], colour[voters], votes, KERNELS)
    parts = np.vstack([parts / field, np.ones(len(field))])
    # The blend is the one that best predicts the stars left out, apart for the bright and the faint members.
    middle = np.average(g_mag, weights=probability + 1e-12)
    faint = 1 / (1 + np.exp(-2 * (g_mag - middle)))
    sides = np.array([1 - faint, faint])
    blend = np.full((2, len(parts)), 1 / len(parts))
    for _ in range(25):
        ratio = (blend @ parts * sides).sum(axis=0)
        blend = blend * ((sides * odds / (1 + odds * ratio)) @ parts.T) + 0.3
        blend /= blend.sum(axis=1, keepdims=True)
    return (1 - LEAST_STRAY_SHARE) * (blend @ parts * sides).sum(axis=0) + LEAST_STRAY_SHARE


@kernel
def _sequence(
    g_mag: Floats,
    colour: Floats,
    error: Floats,
    field: Floats,
    voter_g: Floats,
    voter_colour: Floats,
    votes: Floats,
    kernels: Floats,
) -> Floats:
    """Each kernel's density of each star's colour at its G."""
    result = np.empty((len(kernels), len(g_mag)))
    for k in range(len(kernels)):
        for i in range(len(g_mag)):
            width = np.sqrt(kernels[k, 1] ** 2 + error[i] ** 2)
            per_length, per_width, slope = 1 / (7 * kernels[k, 0] ** 2), 1 / (7 * width**2), kernels[k, 2]
            total = near = 0.0
            for j in range(len(votes)):
                # Both kernels are Student t with 7 degrees of freedom, which needs no exponential.
                dg = g_mag[i] - voter_g[j]
                a = 1 / (1 + dg * dg * per_length)
                b = 1 / (1 + (colour[i] - voter_colour[j] - slope * dg) ** 2 * per_width)
                vote = votes[j] * (a * a) * (a * a) * (dg * dg) / (dg * dg + NEAREST_MAG**2)
                total += vote
                near += vote * (b * b) * (b * b)
            result[k, i] = (0.385 * near / width + FIELD_VOTES * field[i]) / (total + FIELD_VOTES)
    return result
