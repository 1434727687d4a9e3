"""The scan's kernels: how much likelier a seed's neighbours are if they hold a cluster."""

import math
from typing import Any, NamedTuple

import numpy as np

from ocsearch.core.kernels import for_kernels_too, kernel, unsigned
from ocsearch.mixture.colours import MAIN_SEQUENCE_SLOPE
from ocsearch.stars import Floats, Integers, Mask

#: Each seed tries three apertures, each this much smaller in area than the last, and three numbers of members. The
#: score is broad in both, so coarse steps lose little.
APERTURES, SHRINK = 3, 5.0
MEMBERS = (4.0, 12.0, 50.0)
#: 99% of true pairs lie within this chi², in three dimensions.
LARGEST_CHI2 = 11.0
#: Neighbours are sought within this many sigma of the seed's first motion, for errors up to the second in mas/yr.
WINDOW_SIGMAS, WINDOW_ERROR = 2.5, 0.4
#: No one neighbour multiplies the odds by more, since wide binaries are common.
MOST_ODDS = 30.0
#: Chance gives most seeds about this score, so a lower one is not worth keeping.
NOISE = 1.5
#: The share of a cluster's pairs that share no main sequence, as when either star is a giant or a binary.
OFF_SEQUENCE = 0.3
#: A cell's stars are filed under so many ranges of the first motion; a run of them fills whole vectors of this many.
SLOTS, LANES = 64, 8


class Table(NamedTuple):
    """Stars sorted by cell and then by `slot_of`, so that only a slice of each of nine cells is read.

    `LANES` more follow the last, and are never counted.
    """

    x: Floats
    y: Floats
    #: The motions along x and y, the parallax, and their variances.
    u: Floats
    v: Floats
    parallax: Floats
    u_variance: Floats
    v_variance: Floats
    parallax_variance: Floats
    #: The field's density of those three values.
    field: Floats
    g_mag: Floats
    colour: Floats
    #: The field's density of the colour.
    usual: Floats


class Grid(NamedTuple):
    """Square cells at least as wide as the widest aperture, with an empty one all round."""

    cell: Integers
    #: Where each of the `SLOTS` of each cell begins.
    starts: Integers
    columns: int


class Seeds(NamedTuple):
    star: Integers
    radius: Floats
    #: The variances that a cluster there adds to the errors.
    motion_spread: Floats
    parallax_spread: Floats
    #: How many stars of any motion lie within ``radius``.
    total: Floats


class _Neighbours(NamedTuple):
    star: Integers
    squared_radius: Floats
    #: How much likelier its values and colour are beside the seed's than in the field.
    weight: Floats
    #: Room for each star of a run: (`LARGEST_CHI2` - its chi²) times the product of its three variances.
    margin: Floats
    #: Whether it is a neighbour; and the same bytes `LANES` at a time, most of which hold none.
    is_like: Mask
    any_like: Integers
    #: Room for what a weight is made of, side by side.
    gathered: Floats


@kernel
def score(table: Table, grid: Grid, seeds: Seeds) -> Floats:
    """For each seed (column): its best score, the radius that gave it, and the clump's x, y, u, v and parallax.

    The score of n members among the N stars of an aperture is sum(ln min(1 + s w, `MOST_ODDS`)) - s (N + n / 2), over
    neighbours of weight w, with s = n / (N + n). It is ln of the likelihood ratio, to second order in s.
    """
    result, size = np.zeros((7, len(seeds.star))), len(table.x)
    floats, any_like = np.empty((8, size)), np.empty(size // LANES + 1, np.int64)
    near = _Neighbours(
        np.empty(size, np.int64), floats[0], floats[1], floats[2], any_like.view(np.bool_), any_like, floats[3:]
    )
    worst_variance = min(table.u_variance.max(), WINDOW_ERROR**2)
    for s in range(len(seeds.star)):
        found = _find(table, grid, seeds, s, worst_variance, near)
        total, reach = seeds.total[s], seeds.radius[s] ** 2
        for _ in range(APERTURES):
            best, share = _best_count(near.weight, found, total)
            if best > max(result[0, s], NOISE):
                result[0, s], result[1, s] = best, math.sqrt(reach)
                result[2:, s] = _centre(table, seeds, s, near, found, share)
            reach, total, kept = reach / SHRINK, total / SHRINK, 0
            for k in range(found):
                near.star[kept], near.weight[kept] = near.star[k], near.weight[k]
                near.squared_radius[kept] = near.squared_radius[k]
                kept += near.squared_radius[k] < reach
            found = kept
    return result


@kernel
def _find(table: Table, grid: Grid, seeds: Seeds, s: int, worst_variance: float, near: _Neighbours) -> int:
    """Fill ``near`` with a seed's like neighbours, and count them.

    The weight is N(values - the seed's; both errors + the spread) / field, times `_on_sequence`.
    """
    x, y, u, v, p, var_u, var_v, var_p, field, g_mag, colour, usual = table
    i, reach, found = seeds.star[s], seeds.radius[s] ** 2, 0
    own_u, own_v = var_u[i] + seeds.motion_spread[s], var_v[i] + seeds.motion_spread[s]
    own_p, window = var_p[i] + seeds.parallax_spread[s], WINDOW_SIGMAS * math.sqrt(own_u + worst_variance)
    x0, y0, u0, v0, p0 = x[i], y[i], u[i], v[i], p[i]
    star, squared_radius, weight, margin, is_like, any_like, gathered = near
    low, high = int(slot_of(u0 - window)), int(slot_of(u0 + window)) + 1
    for side in range(9):
        there = grid.cell[i] + (side // 3 - 1) * grid.columns + side % 3 - 1
        first, end = grid.starts[np.uint64(SLOTS * there + low)], grid.starts[np.uint64(SLOTS * there + high)]
        blocks, start = (end - first + LANES - 1) // LANES, np.uint64(first)
        # With no branches, the first loop vectorises.
        for k in unsigned(first, first + blocks * LANES):
            a, b, c = own_u + var_u[k], own_v + var_v[k], own_p + var_p[k]
            left = ((LARGEST_CHI2 * a - (u[k] - u0) ** 2) * b - (v[k] - v0) ** 2 * a) * c - (p[k] - p0) ** 2 * a * b
            is_near = ((x[k] - x0) ** 2 + (y[k] - y0) ** 2 < reach) & (abs(u[k] - u0) <= window)
            margin[k - start], is_like[k - start] = left, is_near & (left > 0)
        for block in range(blocks):
            if any_like[block]:
                for n in unsigned(block * LANES, min(block * LANES + LANES, end - first)):
                    star[np.uint64(found)], weight[np.uint64(found)] = start + n, margin[n]
                    found += is_like[n] & (start + n != np.uint64(i))
    g0, colour0 = g_mag[i], colour[i]
    for n in range(found):
        j = np.uint64(star[n])
        volume = (own_u + var_u[j]) * (own_v + var_v[j]) * (own_p + var_p[j])
        squared_radius[n] = (x[j] - x0) ** 2 + (y[j] - y0) ** 2
        gathered[0, n], gathered[1, n], gathered[2, n] = volume, field[j], g_mag[j] - g0
        gathered[3, n], gathered[4, n] = colour[j] - colour0, usual[j]
    for n in range(found):
        alike = _gaussian(LARGEST_CHI2 - weight[n] / gathered[0, n]) / math.sqrt((2 * math.pi) ** 3 * gathered[0, n])
        weight[n] = alike / gathered[1, n] * _on_sequence(gathered[2, n], gathered[3, n], gathered[4, n])
    return found


@kernel
def _gaussian(chi2: float) -> float:
    """exp(-chi2 / 2) to a millionth, up to `LARGEST_CHI2`. Unlike exp itself, it vectorises."""
    z = chi2 / 64
    root = 1 - z * (1 - z / 2 * (1 - z / 3 * (1 - z / 4 * (1 - z / 5 * (1 - z / 6)))))
    return root**32


@for_kernels_too
def slot_of(u: Any) -> Any:
    """Rises with the motion from 0 to `SLOTS`, most steeply among the slow stars, which are the most."""
    return SLOTS / 2 * (1 + u / (abs(u) + 10))


@kernel
def _best_count(weights: Floats, found: int, total: float) -> tuple[float, float]:
    """The highest score over `MEMBERS`, and the share s that gave it."""
    best, best_share = -np.inf, 0.0
    for members in MEMBERS:
        share = members / (total + members)
        value = -share * (total + 0.5 * members)
        if value + found * math.log(MOST_ODDS) < NOISE:
            continue
        # So many factors of `MOST_ODDS` cannot overflow, and one logarithm serves them all.
        for first in range(0, found, 128):
            product = 1.0
            for k in unsigned(first, min(first + 128, found)):
                product *= min(1 + share * weights[k], MOST_ODDS)
            value += math.log(product)
        if value > best:
            best, best_share = value, share
    return best, best_share


@kernel
def _centre(table: Table, seeds: Seeds, s: int, near: _Neighbours, found: int, share: float) -> Floats:
    """The mean of the seed and its fellows, with weights (s w / (1 + s w))² / variance: a seed is one noisy star."""
    sums, norms = np.zeros(5), np.zeros(5)
    for n in range(found + 1):
        k = near.star[n] if n < found else seeds.star[s]
        weight = (1 - 1 / (1 + share * near.weight[n])) ** 2 if n < found else 1.0
        values = table.x[k], table.y[k], table.u[k], table.v[k], table.parallax[k]
        in_u, in_v = table.u_variance[k] + seeds.motion_spread[s], table.v_variance[k] + seeds.motion_spread[s]
        variances = 1.0, 1.0, in_u, in_v, table.parallax_variance[k] + seeds.parallax_spread[s]
        for axis in range(5):
            sums[axis] += weight / variances[axis] * values[axis]
            norms[axis] += weight / variances[axis]
    return sums / norms


@kernel
def _on_sequence(fainter: float, redder: float, usual: float) -> float:
    """How much likelier a neighbour's colour is if it shares a main sequence with the seed than in the field.

    It is `OFF_SEQUENCE` + (1 - `OFF_SEQUENCE`) t(redder - slope fainter; hypot(0.1, 0.06 fainter)) / usual, where t is
    Student's with 7 degrees of freedom. A star of the seed's own magnitude says nothing, since a twin is no sequence.
    """
    variance = 0.1**2 + (0.06 * fainter) ** 2
    near = 1 / (1 + (redder - MAIN_SEQUENCE_SLOPE * fainter) ** 2 / (7 * variance))
    ratio = OFF_SEQUENCE + (1 - OFF_SEQUENCE) * 0.385 * (near * near) * (near * near) / (math.sqrt(variance) * usual)
    return 1.0 if math.isnan(redder) | (abs(fainter) < 0.15) else ratio
