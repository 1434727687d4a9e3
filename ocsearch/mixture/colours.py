"""How much likelier each star's colour is among the members than in the field, at its magnitude.

The members' sequence is learnt from the members themselves, so it needs no isochrone and follows binaries, giants and
differential reddening. A star never votes for itself.
"""

import itertools
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import toeplitz

from ocsearch.core.kernels import kernel
from ocsearch.gaia.instrument import colour_error
from ocsearch.mixture.background import Background
from ocsearch.mixture.fit import Fit, fit_cone
from ocsearch.mixture.model import Model, profile
from ocsearch.mixture.sample import Sample
from ocsearch.mixture.strays import stray_colours
from ocsearch.mixture.student import density
from ocsearch.sky.scales import motion_mas_yr
from ocsearch.stars import Floats, Integers

#: The kernels that are blended: length in G, width in colour, and slope of colour against G.
KERNELS = np.array(
    [
        *itertools.product([0.35], [0.02, 0.06], [0.0, 0.12, 0.27]),
        *itertools.product([1.0], [0.04, 0.12], [0.05, 0.13, 0.23]),
        (0.5, 0.25, 0.0),
    ]
)
#: Each star is compared with each voter, and this many draw a sequence to well within its width.
MOST_VOTERS = 500
#: A voter this near in G has half a vote, and the star itself none: a pair of twins is not a sequence.
NEAREST_MAG = 0.1
#: The field's own vote, which decides where there are no voters.
FIELD_VOTES = 0.3
#: Members that follow no sequence: blends, triples, bad photometry.
LEAST_STRAY_SHARE = 0.03

#: How much redder a main sequence usually grows for each magnitude; the field is smoothed along it.
MAIN_SEQUENCE_SLOPE = 0.14
#: More than this many witnesses leave the field's smoothed colours as they are.
MOST_FIELD_STARS = 12_000
#: Colour changes odds by a factor of 30 at most, so a star with lower odds than this stays a field star unjudged.
LEAST_JUDGED_ODDS = 0.002
#: Votes go as the square of the probability, so under this one they are less than a hundredth.
LEAST_VOTER = 0.08
#: The blend of the kernels has all but settled after this many steps.
BLEND_STEPS = 25
_G_STEP, _COLOUR_STEP = 1 / 3, 0.04


def with_colours(fit: Fit, sample: Sample, background: Background, rounds: int, keeps_strays: bool = False) -> Fit:
    """The fit again, with each star's colour in its odds and in the evidence.

    ``keeps_strays`` makes room for blue stragglers and white dwarfs, which matter as members but prove no cluster.
    """
    cone = fit.cone
    judged = np.flatnonzero(np.isfinite(sample.colour[cone.stars]) & (fit.odds > LEAST_JUDGED_ODDS * fit.colour_ratio))
    if len(judged) < 5:
        return fit
    near, (anywhere, beside, closely) = _witnesses(fit.model, cone.stars[judged], sample, background)
    place, g_mag, colour = near.searchsorted(cone.stars[judged]), sample.g_mag[near], sample.colour[near]
    cells = Cells.of(g_mag, colour)
    for _ in range(rounds):
        probability, left = fit.probability[judged], np.ones(len(near))
        left[place] = 1 - probability
        field = field_colours(cells, left * anywhere)
        field = _refined(field, cells, left * beside, (3.0, 2.0), prior_stars=8.0)
        field = _refined(field, cells, left * closely, (3.0, 1.3), prior_stars=8.0)
        ratio, odds = np.ones(len(cone.stars)), (fit.odds / fit.colour_ratio)[judged]
        ratio[judged] = colour_ratios(g_mag[place], colour[place], field[place], odds, probability)
        if keeps_strays:
            share, strays = stray_colours(g_mag[place], colour[place], probability, fit.model.mean[2])
            ratio[judged] = (1 - share) * ratio[judged] + strays / field[place]
        # Neighbours that compete for a star were mostly born with the cluster, and its colour does not part them.
        fit = fit_cone(fit.model, cone, 4, ratio / (cone.free + (1 - cone.free) * ratio))
    return fit


def _witnesses(model: Model, judged: Integers, sample: Sample, background: Background) -> tuple[Integers, Floats]:
    """The stars that show the field's colours, ``judged`` among them, and three ever narrower sets of weights.

    Colour goes with distance and with dust, so the field that counts moves like the cluster and lies where it does.
    Otherwise a window in the dust would make a fine blue sequence.
    """
    near = sample.within(model.x, model.y, max(3 * model.r50_deg, sample.radius_holding(1500)))
    is_witness = np.zeros(len(sample), bool)
    is_witness[near] = np.isfinite(sample.colour[near]) & (sample.rows[near] % (len(near) // MOST_FIELD_STARS + 1) == 0)
    near = np.sort(np.append(near[is_witness[near]], judged[~is_witness[judged]]), kind="stable")
    values, errors = sample.values.take(near, 1), sample.errors.take(near, 1)
    roughly, closely = (
        density(values, errors, model.mean, model.spread() + np.array([1, 1, 0, 0, 0, 0]) * mas_yr**2)[1] ** 0.65
        for mas_yr in (1 + motion_mas_yr(10, model.mean[2]), 0.25)
    )
    squared = ((sample.x[near] - model.x) ** 2 + (sample.y[near] - model.y) ** 2) / model.r50_deg**2
    beside = np.minimum(3 * profile(squared, 3.0), 1)
    weights = (roughly + 0.003) * background.free[near] * is_witness[near]
    return near, np.array([weights, weights * beside, weights * closely * np.sqrt(beside)])


class Cells(NamedTuple):
    """Stars on a grid of G (rows) and of colour off the usual main sequence."""

    row: Integers
    cell: Integers
    shape: tuple[int, int]
    #: The density of each star's colour anywhere on the sky.
    anywhere: Floats

    @classmethod
    def of(cls, g_mag: Floats, colour: Floats) -> Self:
        i = (g_mag.clip(5, 22) / _G_STEP).astype(int)
        j = ((colour.clip(-1, 6) - MAIN_SEQUENCE_SLOPE * g_mag + 5) / _COLOUR_STEP).astype(int)
        i, j, wide = i - i.min(), j - j.min(), 1 + ((colour - 1.3) / 0.7) ** 2
        return cls(i, i * (j.max() + 1) + j, (int(i.max()) + 1, int(j.max()) + 1), 0.6 / (wide * np.sqrt(wide)))


def field_colours(cells: Cells, weights: Floats) -> Floats:
    """The density of each star's colour at its G, among the other stars under these weights."""
    broad = _refined(cells.anywhere, cells, weights, (3.0, 5.0), prior_stars=3.0)
    return _refined(broad, cells, weights, (1.2, 1.6), prior_stars=25.0)


def _refined(prior: Floats, cells: Cells, weights: Floats, widths: tuple[float, float], prior_stars: float) -> Floats:
    """A density of colours smoothed over ``widths`` cells, which leans on ``prior`` where the stars are few."""
    rows, columns = cells.shape
    along = _gaussians(rows, widths[0]) @ np.bincount(cells.cell, weights, rows * columns).reshape(cells.shape)
    smoothed = along @ _gaussians(columns, widths[1])
    return _leaning(
        prior, cells, weights, smoothed, np.sqrt(2 * np.pi) * widths[1] * _COLOUR_STEP, along.sum(axis=1), prior_stars
    )


@kernel
def _leaning(
    prior: Floats, cells: Cells, weights: Floats, smoothed: Floats, width: float, in_row: Floats, prior_stars: float
) -> Floats:
    """Each star's own weight is left out."""
    found, near = np.empty(len(prior)), smoothed.ravel()
    for i in range(len(prior)):
        own = max(near[cells.cell[i]] - weights[i], 0.0) / width
        found[i] = (own + prior_stars * prior[i]) / (max(in_row[cells.row[i]] - weights[i], 0.0) + prior_stars)
    return found


@cache
def _gaussians(cells: int, width: float) -> Floats:
    return toeplitz(np.exp(-0.5 * np.minimum(np.arange(cells) / width, 12) ** 2))


def colour_ratios(g_mag: Floats, colour: Floats, field: Floats, odds: Floats, probability: Floats) -> Floats:
    """Cluster over field density of each colour.

    ``odds`` is each star's odds on membership before its colour is known; ``probability`` is its vote.
    """
    voters = np.flatnonzero(probability > LEAST_VOTER)
    votes = probability[voters] ** 2  # doubtful stars would draw the field's own sequence
    if len(voters) > MOST_VOTERS:
        # Thin only where the sequence is crowded: the few giants and turn-off stars all keep their vote.
        order = np.argsort(g_mag[voters], kind="stable")
        rest = order[MOST_VOTERS // 3 :]
        rest = rest[np.argsort(-votes[rest], kind="stable")[: 3 * MOST_VOTERS]]
        keep = np.append(order[: MOST_VOTERS // 3], np.sort(rest)[:: len(rest) // MOST_VOTERS + 1])
        voters, votes = voters[keep], votes[keep]
    parts = _sequence(
        Judged(g_mag, colour, colour_error(g_mag, colour), field), Voters(g_mag[voters], colour[voters], votes)
    )
    parts = np.vstack([parts / field, np.ones(len(field))])
    # The blend is the one that best predicts the stars left out, apart for the bright and the faint members.
    middle = np.average(g_mag, weights=probability + 1e-12)
    faint = 1 / (1 + np.exp(-2 * (g_mag - middle)))
    return (1 - LEAST_STRAY_SHARE) * _blended(parts, faint, odds) + LEAST_STRAY_SHARE


@kernel
def _blended(parts: Floats, faint: Floats, odds: Floats) -> Floats:
    """The mix of ``parts`` (rows) that maximises sum(ln(1 + odds mix)), with shares that slide from bright to faint."""
    blend, ratio = np.ones((2, len(parts))), np.zeros(len(odds))
    for _ in range(BLEND_STEPS + 1):
        totals, ratio[:] = (blend[0].sum(), blend[1].sum()), 0.0
        for k in range(len(parts)):
            blend[0, k], blend[1, k] = if_bright, if_faint = blend[0, k] / totals[0], blend[1, k] / totals[1]
            for i in range(len(odds)):
                ratio[i] += parts[k, i] * (if_bright + (if_faint - if_bright) * faint[i])
        pull = odds / (1 + odds * ratio)
        for k in range(len(parts)):
            both = of_faint = 0.0
            for i in range(len(odds)):
                both, of_faint = both + parts[k, i] * pull[i], of_faint + parts[k, i] * pull[i] * faint[i]
            blend[0, k], blend[1, k] = blend[0, k] * (both - of_faint) + 0.3, blend[1, k] * of_faint + 0.3
    return ratio


class Judged(NamedTuple):
    g_mag: Floats
    colour: Floats
    error: Floats
    #: The field's density of the colour.
    field: Floats


class Voters(NamedTuple):
    g_mag: Floats
    colour: Floats
    votes: Floats


@kernel
def _sequence(stars: Judged, voters: Voters) -> Floats:
    """The density of each star's colour at its G, under each of `KERNELS`.

    It is (sum(v t(dc - slope dg; width)) + `FIELD_VOTES` field) / (sum(v) + `FIELD_VOTES`), over voters dg and dc away
    in G and colour, where v = votes t(dg; length) / t(0; length) dg² / (dg² + `NEAREST_MAG`²).
    """
    g_mag, colour, error, field = stars
    voter_g, voter_colour, votes = voters
    kernels = KERNELS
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
