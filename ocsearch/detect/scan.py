"""Propose clusters: places where more stars share one star's motion and parallax than the field explains.

Each well-measured star is a seed. Its neighbours are weighted by how much likelier their kinematics are beside the
seed's than in the field, with both stars' errors, and the weights are set against the count of *all* stars in the
same aperture, which cancels dust, edges and holes. Apertures hold a fixed number of stars, so the cost of a seed
does not grow with the density: passes over fewer, better or nearer stars supply the wide apertures.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage

from ocsearch.core.kernels import kernel
from ocsearch.mixture.background import Background
from ocsearch.mixture.colours import MAIN_SEQUENCE_SLOPE, field_colours
from ocsearch.mixture.model import angle_deg, nearness_mas
from ocsearch.mixture.sample import Sample
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Integers, Mask

#: Each pass: the largest error in motion (mas/yr) of a seed and of a neighbour, the least parallax of a seed (mas),
#: and the stars in the widest aperture.
PASSES = (
    (0.22, 0.45, -np.inf, 250),
    (0.10, 0.20, -np.inf, 700),
    (0.06, 0.09, -np.inf, 1200),
    (0.10, 0.20, 0.55, 1200),
    (0.20, 0.45, 1.3, 1500),
    (0.40, 1.00, 4.0, 1500),
)
#: Each seed tries three apertures, each this much smaller in area than the last, and three numbers of members.
SHRINK = 5.0
MEMBERS = (4.0, 12.0, 50.0)
#: The field's colours are taken in cells of this many stars.
STARS_A_CELL = 5000
WIDEST_PC = 12.0
SPREAD_KM_S = 0.7
LARGEST_CHI2 = 11.0
#: No one neighbour multiplies the odds by more, since wide binaries are common.
MOST_ODDS = 30.0
LOG_MOST_ODDS = math.log(MOST_ODDS)
#: A lower score is not worth keeping.
NOISE = 1.5


@dataclass(frozen=True)
class Peaks:
    """Seeds in falling order of score, which is ln of the likelihood ratio of a clump around the seed."""

    stars: Integers
    radius_deg: Floats
    #: x, y, both motions and parallax of the clump, of shape (5, seeds).
    centres: Floats


def motion_error(sample: Sample) -> Floats:
    return np.sqrt((sample.errors[0] + sample.errors[1]) / 2)


def is_seed(sample: Sample) -> Mask:
    """The stars measured well enough to be seeds at any distance."""
    return motion_error(sample) < PASSES[0][0]


def scan(
    sample: Sample, background: Background, least_score: float, parallaxes: tuple[float, float], allowed: Mask
) -> Peaks:
    """The ``allowed`` seeds within a range of parallax that score over ``least_score``, or else the best of them."""
    error = motion_error(sample)
    wanted = allowed & (sample.values[2] > parallaxes[0]) & (sample.values[2] < parallaxes[1]) & (background.free > 0.5)
    best = np.full((7, len(sample)), -np.inf)
    usual = _usual_colours(sample, background)
    table = np.array(
        [sample.x, sample.y, *sample.values, *sample.errors[:3], background.density, sample.g_mag, sample.colour, usual]
    )
    for seed_error, neighbour_error, least_parallax, stars_in_aperture in PASSES:
        seeding = wanted & (error < seed_error) & (sample.values[2] > least_parallax)
        if not seeding.any():
            continue
        measured = np.flatnonzero((error < neighbour_error) & (background.free > 0.5))
        stars = measured[sample.values[2, measured] > 0.75 * least_parallax]
        widest = min(
            math.sqrt(stars_in_aperture * sample.footprint.area_deg2 / (math.pi * len(stars))),
            angle_deg(WIDEST_PC, float(np.quantile(sample.values[2, seeding], 0.99))),
        )
        seeds, found = _pass(sample, table, measured, stars, seeding, widest)
        better = found[0] > np.maximum(best[0, seeds], 0)
        best[:, seeds[better]] = found[:, better]
    peaks = np.flatnonzero((best[0] > least_score) | (best[0] == max(best[0].max(), 0)))
    peaks = peaks[np.lexsort((sample.rows[peaks], -best[0, peaks]))]
    return Peaks(peaks, best[1, peaks], best[2:, peaks])


def _usual_colours(sample: Sample, background: Background) -> Floats:
    """The field's density of each star's colour, cell by cell: under one cloud, all stars would share a sequence."""
    usual, stars = np.ones(len(sample)), np.flatnonzero(np.isfinite(sample.colour))
    side = sample.radius_holding(STARS_A_CELL) * math.sqrt(math.pi)
    column, row = (np.round(each[stars] / side) for each in (sample.x, sample.y))
    for cell in pd.Series(stars).groupby([column, row]).indices.values():
        own = stars[cell]
        usual[own] = field_colours(sample.g_mag[own], sample.colour[own], background.free[own])
    return usual


def _pass(
    sample: Sample, table: Floats, measured: Integers, stars: Integers, seeding: Mask, widest: float
) -> tuple[Integers, Floats]:
    """The seeds among ``stars``, and for each its best score, the radius that gave it and the clump's centre."""
    i = ((sample.x[stars] - sample.x.min()) / widest).astype(int) + 1
    j = ((sample.y[stars] - sample.y[0]) / widest).astype(int) + 1
    columns = int(i.max()) + 2
    cell = j * columns + i
    order = np.lexsort((sample.values[0, stars], cell))
    stars, cell = stars[order], cell[order]
    starts = cell.searchsorted(np.arange((j.max() + 2) * columns + 1))
    seeds = np.flatnonzero(seeding[stars])

    table = table.take(stars, 1)
    values = table[2:5]
    nearness = nearness_mas(values[2, seeds])
    radius = np.minimum(widest, np.degrees(WIDEST_PC * nearness / 1000))
    # A nearby cluster's depth and perspective (about 25 km/s along the line of sight) spread its motions too.
    depth = np.minimum(np.radians(radius) / 2, 3 * nearness / 1000)
    speed = np.hypot(np.hypot(*values[:2, seeds]), 25 * nearness / KM_S_PER_AU_YR)
    motion = (SPREAD_KM_S * nearness / KM_S_PER_AU_YR) ** 2 + (0.7 * depth * speed) ** 2
    spread = np.array([motion, (depth * nearness) ** 2]) + 0.015**2
    totals = _counts_near(sample, measured, stars[seeds], widest) * (radius / widest) ** 2
    return stars[seeds], _score(table, starts, cell, columns, seeds, radius, spread, totals, table[5].max())


def _counts_near(sample: Sample, stars: Integers, seeds: Integers, radius_deg: float) -> Floats:
    """About how many of ``stars`` lie within a radius of each seed."""
    cell = radius_deg * math.sqrt(math.pi) / 5
    i, j = ((sample.x - sample.x.min()) / cell).astype(int), ((sample.y - sample.y[0]) / cell).astype(int)
    shape = i.max() + 1, j.max() + 1
    counts = np.bincount(i[stars] * shape[1] + j[stars], minlength=shape[0] * shape[1]).reshape(shape)
    return 25 * ndimage.uniform_filter(counts.astype(float), 5, mode="constant")[i[seeds], j[seeds]]


@kernel
def _on_sequence(fainter: float, redder: float, usual: float) -> float:
    """How much likelier a neighbour's colour is if it shares a main sequence with the seed than in the field.

    Either may be a giant. A star of the seed's own magnitude says nothing, since a twin is no sequence.
    """
    if math.isnan(redder) or abs(fainter) < 0.15:
        return 1.0
    variance = 0.1**2 + (0.06 * fainter) ** 2
    near = 1 / (1 + (redder - MAIN_SEQUENCE_SLOPE * fainter) ** 2 / (7 * variance))
    return 0.3 + 0.7 * 0.385 * (near * near) * (near * near) / (math.sqrt(variance) * usual)


@kernel
def _score(
    table: Floats,
    starts: Integers,
    cell: Integers,
    columns: int,
    seeds: Integers,
    radius: Floats,
    spread: Floats,
    totals: Floats,
    worst_variance: float,
) -> Floats:
    """The best of sum(ln(1 + n w / total)) - n over apertures and n, where w is a neighbour's likelihood ratio.

    ``table`` holds x, y, the three values, their variances, the field's density, G, the colour and the field's
    density of it, sorted by cell and then by the first motion, so that only a slice of each of nine cells is read.
    """
    x, y, u, v, p = table[0], table[1], table[2], table[3], table[4]
    var_u, var_v, var_p, field = table[5], table[6], table[7], table[8]
    g_mag, colour, usual = table[9], table[10], table[11]
    result = np.zeros((7, len(seeds)))
    weights, squared, alike = np.empty(len(x)), np.empty(len(x)), np.empty(len(x), np.int64)
    for s in range(len(seeds)):
        i = seeds[s]
        own_u, own_v, own_p = var_u[i] + spread[0, s], var_v[i] + spread[0, s], var_p[i] + spread[1, s]
        window, reach, found = 2.5 * math.sqrt(own_u + min(worst_variance, 0.16)), radius[s] ** 2, 0
        for near in range(9):
            there = cell[i] + (near // 3 - 1) * columns + near % 3 - 1
            first, end = starts[there], starts[there + 1]
            last = end
            while first < last:
                middle = (first + last) // 2
                if u[middle] < u[i] - window:
                    first = middle + 1
                else:
                    last = middle
            for k in range(first, end):
                if u[k] > u[i] + window:
                    break
                r2, dv2, b = (x[k] - x[i]) ** 2 + (y[k] - y[i]) ** 2, (v[k] - v[i]) ** 2, own_v + var_v[k]
                if (r2 < reach) & (dv2 < LARGEST_CHI2 * b) & (k != i):
                    a, c = own_u + var_u[k], own_p + var_p[k]
                    chi2 = (u[k] - u[i]) ** 2 / a + dv2 / b + (p[k] - p[i]) ** 2 / c
                    if chi2 < LARGEST_CHI2:
                        weights[found] = math.exp(-chi2 / 2) / (math.sqrt((2 * math.pi) ** 3 * a * b * c) * field[k])
                        weights[found] *= _on_sequence(g_mag[k] - g_mag[i], colour[k] - colour[i], usual[k])
                        squared[found], alike[found] = r2, k
                        found += 1
        total, best_share = totals[s], 0.0
        for _ in range(3):
            improved = False
            for members in MEMBERS:
                share, product = members / (total + members), 1.0
                score = -share * (total + 0.5 * members)
                if score + found * LOG_MOST_ODDS < NOISE:
                    continue
                for k in range(found):
                    product *= min(1 + share * weights[k], MOST_ODDS)
                    if product > 1e200:
                        score, product = score + math.log(product), 1.0
                score += math.log(product)
                if score > max(result[0, s], NOISE):
                    result[0, s], result[1, s], best_share, improved = score, math.sqrt(reach), share, True
            for axis in range(5 * improved):
                # The seed is only one noisy star: its likely fellows say better where the clump is.
                norm = 1.0 if axis < 2 else 1 / (table[axis + 3, i] + spread[axis // 4, s])
                mean = norm * table[axis, i]
                for k in range(found):
                    weight = (1 - 1 / (1 + best_share * weights[k])) ** 2
                    weight /= 1.0 if axis < 2 else table[axis + 3, alike[k]] + spread[axis // 4, s]
                    mean, norm = mean + weight * table[axis, alike[k]], norm + weight
                result[2 + axis, s] = mean / norm
            reach, total, kept = reach / SHRINK, total / SHRINK, 0
            for k in range(found):
                weights[kept], squared[kept], alike[kept] = weights[k], squared[k], alike[k]
                kept += squared[k] < reach
            found = kept
    return result
