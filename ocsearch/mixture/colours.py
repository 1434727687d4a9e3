"""The likelihood ratio of each star's colour, members over field, at its magnitude.

Both are leave-one-out kernel density estimates (KDEs). The members' sequence thus needs no isochrone, and follows
binaries, giants and differential reddening.
"""

from functools import cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import toeplitz

from ocsearch.core.kernels import kernel
from ocsearch.gaia.instrument import colour_error
from ocsearch.mixture.background import Background
from ocsearch.mixture.fit import Fit, fit_cone
from ocsearch.mixture.model import Model, profile
from ocsearch.mixture.off_sequence import off_sequence_colours
from ocsearch.mixture.sample import Sample
from ocsearch.mixture.student import COLOUR_PEAK, colour_kernel, density
from ocsearch.sky.scales import pm_mas_yr
from ocsearch.stars import Floats, Integers

#: The members' kernels: length in G, width in colour, and slope of colour against G. Judgement: they span thin and
#: reddened sequences from the turn-off to the M dwarfs, and the data choose among them.
KERNELS = np.array(
    [*product([0.35], [0.02, 0.06], [0, 0.12, 0.27]), *product([1], [0.04, 0.12], [0.05, 0.13, 0.23]), (0.5, 0.25, 0)]
)
#: Their weights (judgement): all but settled after so many steps; each with a prior of so many stars, so that none
#: vanishes; and changing from the bright members' to the faint ones' over a logistic curve of this scale in G.
WEIGHT_STEPS, WEIGHT_PRIOR_STARS, TRANSITION_MAG = 25, 0.3, 0.5
#: Judgement, for speed: this many points draw a sequence to well within its width; and a point's weight is the square
#: of its probability, so under this probability it is less than a hundredth.
MAX_KDE_POINTS, MIN_KDE_PROBABILITY = 500, 0.08
#: Judgement: a point this near in G has half its weight, and the star itself none, as two like stars are no sequence.
#: Where there are no points the field's density decides, with the weight of so many stars.
HALF_WEIGHT_MAG, FIELD_PRIOR_STARS = 0.1, 0.3
#: Judgement: the members that follow no sequence (blends, triples, bad photometry). Colour divides odds by 33 at most.
OUTLIER_SHARE = 0.03
#: Judgement: colour seldom raises lower odds than these to a half, and fewer such stars show no sequence. It moves a
#: fit little, so a few steps follow each round.
MIN_COLOUR_ODDS, MIN_COLOUR_STARS, STEPS_PER_ROUND = 0.002, 5, 4

#: Judgement: a round figure for how much redder a main sequence grows per magnitude. The field is smoothed along it.
MAIN_SEQUENCE_SLOPE = 0.14
#: The field's grid (judgement): steps in G and in colour, finer than its features, and limits that hold Gaia's stars.
G_STEP, COLOUR_STEP, G_RANGE, COLOUR_RANGE = 1 / 3, 0.04, (5, 22), (-1, 6)
#: Judgement: with no stars to go by, BP - RP has a heavy-tailed prior of this centre, scale and peak.
PRIOR_COLOUR, PRIOR_SCALE, PRIOR_PEAK = 1.3, 0.7, 0.6
#: The field's KDEs, each the prior of the next: Gaussian widths in steps of G and of colour, and the prior's weight in
#: stars. Judgement: a finer estimate takes over only where it has the stars to.
BROAD, FINE, NEARBY, COMOVING = (3.0, 5.0, 3.0), (1.2, 1.6, 25.0), (3.0, 2.0, 8.0), (3.0, 1.3, 8.0)
#: Judgement: the control sample spans so many half-member radii and the first number of stars, so that a window in the
#: dust lies within it. More than the second leave the smoothed colours as they are.
CONTROL_RADII, MIN_CONTROL_STARS, MAX_CONTROL_STARS = 3, 1500, 12_000
#: Its weights (judgement) are the cluster's Student t, widened roughly to the disc's dispersion or closely to a few
#: errors, and raised to a power that widens its tails. The floor lets any star count where none moves alike.
ROUGH_KM_S, ROUGH_MAS_YR, CLOSE_MAS_YR, CONTROL_POWER, CONTROL_FLOOR = 10, 1, 0.25, 0.65, 0.003
#: Judgement: on the sky they are this multiple of a profile of this slope, capped at 1, so flat out to about r50.
CONTROL_PEAK, CONTROL_SLOPE = 3, 3.0


def with_colours(fit: Fit, sample: Sample, background: Background, rounds: int, off_sequence: bool = False) -> Fit:
    """The fit again, with each star's colour in its odds and in the evidence.

    ``off_sequence`` makes room for blue stragglers and white dwarfs, which matter as members but prove no cluster.
    """
    cone = fit.cone
    judged = np.flatnonzero(np.isfinite(sample.colour[cone.stars]) & (fit.odds > MIN_COLOUR_ODDS * fit.extra_ratio))
    if len(judged) < MIN_COLOUR_STARS:
        return fit
    control, (anywhere, nearby, comoving) = _control_sample(fit.model, cone.stars[judged], sample, background)
    place, g_mag, colour = control.searchsorted(cone.stars[judged]), sample.g_mag[control], sample.colour[control]
    cells = Cells.of(g_mag, colour)
    for done in range(1, rounds + 1):
        probability, left = fit.probability[judged], np.ones(len(control))
        left[place] = 1 - probability
        field = _field_kde(field_colours(cells, left * anywhere), cells, left * nearby, *NEARBY)
        field = _field_kde(field, cells, left * comoving, *COMOVING)
        ratio, odds = np.ones(len(cone.stars)), (fit.odds / fit.extra_ratio)[judged]
        ratio[judged] = colour_ratios(g_mag[place], colour[place], field[place], odds, probability)
        if off_sequence:
            share, their_density = off_sequence_colours(g_mag[place], colour[place], probability, fit.model.mean[2])
            ratio[judged] = (1 - share) * ratio[judged] + their_density / field[place]
        # Neighbours that compete for a star were mostly born with the cluster, so colour does not tell them from it.
        fit = fit_cone(fit.model, cone, STEPS_PER_ROUND, ratio / (cone.free + (1 - cone.free) * ratio), done == rounds)
    return fit


def _control_sample(model: Model, judged: Integers, sample: Sample, background: Background) -> tuple[Integers, Floats]:
    """The stars that show the field's colours, ``judged`` among them, and three ever narrower sets of weights.

    Colour goes with distance and with dust, so the field that counts moves like the cluster and lies where it does.
    Otherwise a window in the dust would make a fine blue sequence.
    """
    near = sample.within(model.x, model.y, max(CONTROL_RADII * model.r50_deg, sample.radius_holding(MIN_CONTROL_STARS)))
    is_control, stride = np.zeros(len(sample), bool), len(near) // MAX_CONTROL_STARS + 1
    is_control[near] = np.isfinite(sample.colour[near]) & (sample.rows[near] % stride == 0)
    near = np.sort(np.append(near[is_control[near]], judged[~is_control[judged]]), kind="stable")
    roughly, closely = likeness(model, sample, near)
    squared = ((sample.x[near] - model.x) ** 2 + (sample.y[near] - model.y) ** 2) / model.r50_deg**2
    on_sky = np.minimum(CONTROL_PEAK * profile(squared, CONTROL_SLOPE), 1)
    weights = (roughly + CONTROL_FLOOR) * background.free[near] * is_control[near]
    return near, np.array([weights, weights * on_sky, weights * closely * np.sqrt(on_sky)])


def likeness(model: Model, sample: Sample, stars: Integers) -> list[Floats]:
    """How nearly stars share the cluster's parallax and its proper motion, roughly and then closely: 1 at best."""
    values, errors = sample.values.take(stars, 1), sample.errors.take(stars, 1)
    widths = ROUGH_MAS_YR + pm_mas_yr(ROUGH_KM_S, model.mean[2]), CLOSE_MAS_YR
    spreads = model.spread() + np.outer(np.square(widths), (1, 1, 0, 0, 0, 0))
    return [density(values, errors, model.mean, spread)[1] ** CONTROL_POWER for spread in spreads]


class Cells(NamedTuple):
    """Stars on a grid of G (rows) and of colour off the usual main sequence, with the prior density of each colour."""

    row: Integers
    cell: Integers
    shape: tuple[int, int]
    prior: Floats

    @classmethod
    def of(cls, g_mag: Floats, colour: Floats) -> Self:
        i = (g_mag.clip(*G_RANGE) / G_STEP).astype(int)
        j = np.floor((colour.clip(*COLOUR_RANGE) - MAIN_SEQUENCE_SLOPE * g_mag) / COLOUR_STEP).astype(int)
        i, j, base = i - i.min(), j - j.min(), 1 + ((colour - PRIOR_COLOUR) / PRIOR_SCALE) ** 2
        shape = int(i.max()) + 1, int(j.max()) + 1
        return cls(i, i * shape[1] + j, shape, PRIOR_PEAK / (base * np.sqrt(base)))


def field_colours(cells: Cells, weights: Floats) -> Floats:
    """The density of each star's colour at its G, among the other stars under these weights."""
    return _field_kde(_field_kde(cells.prior, cells, weights, *BROAD), cells, weights, *FINE)


def _field_kde(prior: Floats, cells: Cells, weights: Floats, length: float, width: float, prior_stars: float) -> Floats:
    """A Gaussian KDE of colour at given G without the star's own weight. It tends to ``prior`` where stars are few."""
    rows, columns = cells.shape
    along = _gaussians(rows, length) @ np.bincount(cells.cell, weights, rows * columns).reshape(cells.shape)
    near = np.maximum((along @ _gaussians(columns, width)).take(cells.cell) - weights, 0)
    total = np.maximum(along.sum(axis=1).take(cells.row) - weights, 0)
    return (near / (np.sqrt(2 * np.pi) * width * COLOUR_STEP) + prior_stars * prior) / (total + prior_stars)


@cache
def _gaussians(cells: int, width: float) -> Floats:
    return toeplitz(np.exp(-0.5 * np.minimum(np.arange(cells) / width, 12) ** 2))  # The cap avoids underflow.


def colour_ratios(g_mag: Floats, colour: Floats, field: Floats, odds: Floats, probability: Floats) -> Floats:
    """Cluster over field density of each colour. ``odds`` are those on membership before the colour is known."""
    points = np.flatnonzero(probability > MIN_KDE_PROBABILITY)
    weights = probability[points] ** 2  # Unsquared, the many unlikely stars would draw the field's own sequence.
    if len(points) > MAX_KDE_POINTS:
        # Thin only where the sequence is crowded: the brightest third of the points, with the giants, all stay.
        bright, rest = np.split(np.argsort(g_mag[points], kind="stable"), [MAX_KDE_POINTS // 3])
        rest = rest[np.argsort(-weights[rest], kind="stable")[: 3 * MAX_KDE_POINTS]]
        keep = np.append(bright, np.sort(rest)[:: len(rest) // MAX_KDE_POINTS + 1])
        points, weights = points[keep], weights[keep]
    parts = _member_kdes(g_mag, colour, colour_error(g_mag, colour), field, points, weights)
    middle = (probability + 1e-12) @ g_mag / (probability + 1e-12).sum()
    faint = 1 / (1 + np.exp((middle - g_mag) / TRANSITION_MAG))
    return (1 - OUTLIER_SHARE) * _blended(np.vstack([parts / field, np.ones(len(field))]), faint, odds) + OUTLIER_SHARE


@kernel
def _blended(parts: Floats, faint: Floats, odds: Floats) -> Floats:
    """The mix of ``parts`` (rows) that maximises sum(ln(1 + odds mix)), by expectation-maximisation.

    At star i, mix = sum_k(parts[k, i] ((1 - faint_i) b_k + faint_i f_k)), where the weights b and f each add up to 1.
    """
    blend, ratio = np.ones((2, len(parts))), np.zeros(len(odds))
    for _ in range(WEIGHT_STEPS + 1):
        totals, ratio[:] = (blend[0].sum(), blend[1].sum()), 0.0
        for k in range(len(parts)):
            blend[0, k], blend[1, k] = if_bright, if_faint = blend[0, k] / totals[0], blend[1, k] / totals[1]
            for i in range(len(odds)):
                ratio[i] += parts[k, i] * (if_bright + (if_faint - if_bright) * faint[i])
        gradient = odds / (1 + odds * ratio)
        for k in range(len(parts)):
            both = of_faint = 0.0
            for i in range(len(odds)):
                both, of_faint = both + parts[k, i] * gradient[i], of_faint + parts[k, i] * gradient[i] * faint[i]
            blend[0, k] = blend[0, k] * (both - of_faint) + WEIGHT_PRIOR_STARS
            blend[1, k] = blend[1, k] * of_faint + WEIGHT_PRIOR_STARS
    return ratio


@kernel
def _member_kdes(
    g_mag: Floats, colour: Floats, error: Floats, field: Floats, points: Integers, weights: Floats
) -> Floats:
    """The density of each star's colour at its G under each of `KERNELS`, with t the `colour_kernel`'s Student t:

        (sum(v t(dc - slope dg; hypot(width, error))) + `FIELD_PRIOR_STARS` field) / (sum(v) + `FIELD_PRIOR_STARS`)
        v = weight t(dg; length) / t(0; length) dg² / (dg² + `HALF_WEIGHT_MAG`²)

    The sums are over the ``points``, which lie dg and dc away in G and in colour.
    """
    point_g, point_colour, result = g_mag[points], colour[points], np.empty((len(KERNELS), len(g_mag)))
    v = np.empty(len(points))
    for i in range(len(g_mag)):
        length = total = 0.0
        for k in range(len(KERNELS)):
            width, slope, near = np.sqrt(KERNELS[k, 1] ** 2 + error[i] ** 2), KERNELS[k, 2], 0.0
            if KERNELS[k, 0] != length:  # Those of one length follow each other, and share their v.
                length, total = KERNELS[k, 0], 0.0
                for j in range(len(points)):
                    dg = g_mag[i] - point_g[j]
                    v[j] = weights[j] * colour_kernel(dg, length**2) * (dg * dg) / (dg * dg + HALF_WEIGHT_MAG**2)
                    total += v[j]
            own_g, own_colour = g_mag[i], colour[i]
            for j in range(len(points)):
                near += v[j] * colour_kernel(own_colour - point_colour[j] - slope * (own_g - point_g[j]), width**2)
            result[k, i] = (COLOUR_PEAK * near / width + FIELD_PRIOR_STARS * field[i]) / (total + FIELD_PRIOR_STARS)
    return result
