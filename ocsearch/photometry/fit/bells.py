"""The kernels of `density`.

Each short segment of the isochrone, and of its copies for binaries of several mass ratios, is one bell: its weight
comes from the mass function, and its shape from the segment's length, the errors and the differential reddening.
The bells run from the lightest stars to the heaviest, with the tracks interleaved, so that those near a star form one
run. No loop writes more than four arrays, since the compiler would give up proving that they are apart.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel, unsigned
from ocsearch.photometry.grids.phases import PHASE
from ocsearch.photometry.models.extinction import COLOUR_RANGE
from ocsearch.stars import Floats, Integers

#: PARSEC's colours drift away from real stars' beyond this intrinsic BP - RP.
COOL_COLOUR = 0.8
#: The models of giants are the less sure the brighter they are: by this much in colour for each magnitude above
#: M = 1, and by 2.5 times as much in magnitude.
GIANT_SLACK = 0.02
#: Rotation's mean reddening is this multiple of its spread. An isochrone through the middle would be 0.1 dex too old.
ROTATION_SHIFT = 1.3
#: The bell is Student's t with 10 degrees of freedom, lowered so that it reaches zero at this chi².
REACH = 20.0
_RIM = (1 + REACH / 10) ** -6
_AREA = 2 * np.pi * (1 - (1 + REACH / 10) ** -5 - _RIM * REACH / 2)
_BLUEST, _REDDEST = COLOUR_RANGE
#: How much bluer BP's floor makes a star that lies from -2 to 0.7 mag beyond it, as a polynomial about the middle of
#: that range: unlike exp and log, it vectorises. In halves, each is short enough for the compiler to unroll.
_MIDDLE, _OFFSETS = -0.65, 1.35 * np.cos(np.linspace(0, np.pi, 100))
_BLUING = np.polyfit(_OFFSETS, np.logaddexp(0, 2.8 * (_MIDDLE + _OFFSETS)) / 2.8, 19)
_HIGH_POWERS, _LOW_POWERS = tuple(_BLUING[:10]), tuple(_BLUING[10:])
DUST_STEP = 0.1
DWARF_SHARE = float(np.mean(PHASE == 1))
#: The quantities of a track's points.
MAGNITUDE, COLOUR, BP_RP, NUMBER, ROTATING = range(5)
#: What no trial changes of a point; and its place, its spread by rotation and its colour's variance in one trial.
_IS_SINGLE, _OF_BINARIES, _IS_DWARF = range(3)
_M, _C, _SPUN, _ERROR = range(4)
#: Runs of bells are lengthened to a multiple of this, so that they fill whole vectors.
_LANES = 32


class Grid(NamedTuple):
    """What `Tracks` and its diagram hold."""

    points: Floats
    shares: Floats
    dust: Floats
    blue_limit: float
    cool_error: float


class Clusters(NamedTuple):
    """The rows of the trials. Age and metals count the grid's nodes."""

    age: Floats
    metals: Floats
    modulus: Floats
    #: The least scatter in magnitude, that of the contracting stars, and the least in colour.
    scatter: Floats
    contracting: Floats
    floor: Floats
    a_v: Floats
    differential: Floats
    binaries: Floats
    tint: Floats
    rotation: Floats


class Seen(NamedTuple):
    """The stars in order of magnitude, with one row of colours or one for each trial, and `PlacedStars.lookup`."""

    magnitude: Floats
    colours: Floats
    edges: Floats
    step: float
    variances: Floats


class _Bells(NamedTuple):
    m: Floats
    c: Floats
    weight: Floats
    #: First the covariance S; after `_invert`, the factors of d' S⁻¹ d / 10.
    mm: Floats
    mc: Floats
    cc: Floats
    height: Floats
    per_reach: Floats
    brightest: Floats
    faintest: Floats


@kernel
def summed(grid: Grid, trials: Floats, stars: Seen) -> tuple[Floats, Floats]:
    """Sum w / sqrt(det S) (1 + d' S⁻¹ d / 10)⁻⁶ over the bells, at each star's offset d; and the w in each bin.

    A bell's covariance S is its segment's length, the floors, the colours' errors and its differential reddening.
    """
    n_ages, n_metals, n_quantities, n_points, n_tracks = grid.points.shape
    size, n_trials, n_stars = n_points * n_tracks, trials.shape[1], len(stars.magnitude)
    nodes, track = grid.points.reshape((n_ages, n_metals, n_quantities, size)), np.empty((n_quantities, size))
    work, kinds = np.zeros((14, size + _LANES)), np.empty((3, size))
    bells = _Bells(work[0], work[1], work[2], work[3], work[4], work[5], work[6], work[7], work[8], work[9])
    for j in range(size):
        kinds[_IS_SINGLE, j], kinds[_OF_BINARIES, j] = j % n_tracks == 0, grid.shares[j % n_tracks]
        kinds[_IS_DWARF, j] = j // n_tracks < round(n_points * DWARF_SHARE)
    levels = np.concatenate((stars.magnitude, stars.edges))
    order, spans = np.argsort(levels), np.empty((2, len(levels)), np.int64)
    densities, counts, placed = np.empty((n_trials, n_stars)), np.empty((n_trials, len(stars.edges))), work[10:]
    for index in range(n_trials):
        age, metals = trials[0, index], trials[1, index]
        if index == 0 or age != trials[0, index - 1] or metals != trials[1, index - 1]:
            _blend(nodes, age, metals, track)
        first = _shape(grid, trials[2:, index], stars, track, kinds, placed, bells)
        _invert(bells, first, size - n_tracks)
        _spans(bells, first, size - n_tracks, levels, order, spans)
        _at_stars(bells, spans, stars.magnitude, stars.colours[index % len(stars.colours)], densities[index])
        _in_bins(bells, spans[:, n_stars:], stars.edges, counts[index])
    return densities, counts


@kernel
def _blend(nodes: Floats, age: float, metals: float, track: Floats) -> None:
    """Fill ``track`` with the points between the grid's four nearest nodes."""
    i, j = int(age) if age > 0 else 0, int(metals) if metals > 0 else 0
    older, richer, u, v = min(i + 1, nodes.shape[0] - 1), min(j + 1, nodes.shape[1] - 1), age - i, metals - j
    for q in range(len(track)):
        for k in range(track.shape[1]):
            young = (1 - v) * nodes[i, j, q, k] + v * nodes[i, richer, q, k]
            track[q, k] = (1 - u) * young + u * ((1 - v) * nodes[older, j, q, k] + v * nodes[older, richer, q, k])


@kernel
def _shape(grid: Grid, trial: Floats, stars: Seen, track: Floats, kinds: Floats, placed: Floats, bells: _Bells) -> int:
    """Give the bells their places, weights and covariances, from the first that may be bright enough: return that."""
    modulus, scatter, contracting, floor, a_v, differential, binaries, tint, rotation = trial
    node = int(min(a_v / DUST_STEP, len(grid.dust) - 1)) if a_v >= 0 else 0
    dust, more = grid.dust[node], a_v - DUST_STEP * node
    lost, red = _cubic(dust, 0, 1.0, more), _cubic(dust, 1, 1.0, more)
    lost_spread, red_spread = _cubic(dust, 0, 0.0, differential), _cubic(dust, 1, 0.0, differential)
    # The widest bell of a dwarf: its segment is under half a magnitude long.
    reach = sqrt(REACH * (scatter**2 + contracting**2 + differential**2 + 0.05))
    n_tracks, first, faintest = len(grid.shares), 0, stars.edges[-1] + reach - modulus - _at(lost, _REDDEST)
    while kinds[_IS_DWARF, first + 2 * n_tracks] and track[MAGNITUDE, first + 2 * n_tracks - 1] > faintest:
        first += n_tracks
    points, segments = unsigned(first, track.shape[1]), unsigned(first, track.shape[1] - n_tracks)
    last_edge = stars.edges[-1]
    for j in points:
        own = track[BP_RP, j]
        x, hot = _held(own, _BLUEST, _REDDEST), _held((0.6 - own) * 5, 0.0, 1.0) * _held((own + 0.35) * 4, 0.0, 1.0)
        spun, seen = rotation * hot * _held(track[ROTATING, j], 0.0, 1.0), track[MAGNITUDE, j] + modulus + _at(lost, x)
        tinted = kinds[_IS_DWARF, j] * tint * _held(own - COOL_COLOUR, 0.0, 1.5)
        true = track[COLOUR, j] + _at(red, x) + tinted + ROTATION_SHIFT * spun
        beyond = seen + true * (0.33 + 0.08 * true) - grid.blue_limit
        offset = _held(beyond, -2.0, 0.7) - _MIDDLE
        bluing = ((beyond > -2) & (seen < last_edge + 1)) * (
            _at(_HIGH_POWERS, offset) * offset**10 + _at(_LOW_POWERS, offset)
        )
        placed[_M, j], placed[_C, j], placed[_SPUN, j] = seen, true - bluing, spun
    brightest, per_step, last = stars.magnitude[0], 1 / stars.step, len(stars.variances) - 1.0
    for j in segments:
        level = (placed[_M, j] - brightest) * per_step
        placed[_ERROR, j] = stars.variances[np.uint32(min(level, last) if level > 0 else 0.0)]
    after = np.uint64(n_tracks)
    for j in segments:
        dm, dc, own = placed[_M, j + after] - placed[_M, j], placed[_C, j + after] - placed[_C, j], track[BP_RP, j]
        x, cool = _held(own, _BLUEST, _REDDEST), grid.cool_error * max(own - COOL_COLOUR, 0.0)
        dust_m, dust_c = _at(lost_spread, x), _at(red_spread, x)
        unsettled = kinds[_IS_DWARF, j] * contracting * _held(2 * own, 0.0, 1.0)
        giant = (1 - kinds[_IS_DWARF, j]) * GIANT_SLACK * _held(1 - track[MAGNITUDE, j], 0.0, 6.0)
        # Binary tracks are wider, to fill the gaps between them. 0.85: the bell's variance exceeds its scale.
        least = scatter**2 + 0.06**2 * (1 - kinds[_IS_SINGLE, j]), floor**2 + placed[_ERROR, j] + placed[_SPUN, j] ** 2
        bells.mm[j] = least[0] + unsettled**2 + 6 * giant**2 + dm * dm / 6 + 0.85 * dust_m**2
        bells.cc[j] = least[1] + cool**2 + giant**2 + dc * dc / 6 + 0.85 * dust_c**2
        bells.mc[j] = dm * dc / 6 + 0.85 * dust_m * dust_c
    for j in segments:
        bells.m[j], bells.c[j] = (
            (placed[_M, j] + placed[_M, j + after]) / 2,
            (placed[_C, j] + placed[_C, j + after]) / 2,
        )
        number = track[NUMBER, j] * (binaries * kinds[_OF_BINARIES, j] + (1 - binaries) * kinds[_IS_SINGLE, j])
        bells.weight[j] = number * (number >= 1e-9)
    return first


@kernel
def _invert(bells: _Bells, first: int, end: int) -> None:
    for j in unsigned(first, end):
        reach = sqrt(REACH * bells.mm[j])
        bells.per_reach[j], reach = 1 / reach, reach if bells.weight[j] else -np.inf
        bells.brightest[j], bells.faintest[j] = bells.m[j] - reach, bells.m[j] + reach
    for j in unsigned(first, end):
        mm, mc, cc = bells.mm[j], bells.mc[j], bells.cc[j]
        inverse = 1 / (mm * cc - mc * mc)
        bells.height[j] = bells.weight[j] * sqrt(inverse) / _AREA
        bells.mm[j], bells.mc[j], bells.cc[j] = cc * inverse / 10, -mc * inverse / 5, mm * inverse / 10


@kernel
def _spans(bells: _Bells, first: int, end: int, levels: Floats, order: Integers, spans: Integers) -> None:
    """For each level, the run of bells before which all are fainter than it, and after which all are brighter."""
    start = first
    for i in order[::-1]:
        while start < end and bells.brightest[np.uint64(start)] >= levels[i]:
            start += 1
        spans[0, i] = start
    for i in order:
        while end > first and bells.faintest[np.uint64(end - 1)] <= levels[i]:
            end -= 1
        spans[1, i] = spans[0, i] + -(-max(end - spans[0, i], 0) // _LANES) * _LANES


@kernel
def _at_stars(bells: _Bells, spans: Integers, magnitude: Floats, colour: Floats, density: Floats) -> None:
    for i in range(len(magnitude)):
        m, c, total = magnitude[i], colour[i], 0.0
        for k in unsigned(spans[0, i], spans[1, i]):
            y, x = m - bells.m[k], c - bells.c[k]
            bell = 1 / (1 + y * (bells.mm[k] * y + bells.mc[k] * x) + bells.cc[k] * x * x)
            bell *= bell * bell
            total += bells.height[k] * max(bell * bell - _RIM, 0.0)
        density[i] = total


@kernel
def _in_bins(bells: _Bells, spans: Integers, edges: Floats, counts: Floats) -> None:
    """A bell has a core and wings. A bin must count every bell that can reach its stars, or one would come free."""
    before, brighter, summed_from = 0.0, 0.0, len(bells.weight)
    for e in range(len(edges)):
        edge, end = edges[e], spans[1, e]
        for k in unsigned(end, summed_from):
            brighter += bells.weight[k]
        for k in unsigned(summed_from, end):
            brighter -= bells.weight[k]
        above, summed_from = brighter, end
        for k in unsigned(spans[0, e], end):
            z = (bells.m[k] - edge) * bells.per_reach[k]
            above += bells.weight[k] * (0.85 * _beyond(z / 0.55) + 0.15 * _beyond(z))
        counts[e], before = above - before, above


@kernel
def _beyond(z: float) -> float:
    """The share of the curve (1 - z²)², which runs from -1 to 1, that lies beyond z."""
    z = _held(z, -1.0, 1.0)
    return 0.5 - z * (15 - z * z * (10 - 3 * z * z)) / 16


@kernel
def _cubic(dust: Floats, row: int, own: float, slope: float) -> tuple[float, float, float, float]:
    """A blend of a row of `Tracks._dust` and its slope, for `_at`."""
    return (
        own * dust[row, 3] + slope * dust[row + 2, 3],
        own * dust[row, 2] + slope * dust[row + 2, 2],
        own * dust[row, 1] + slope * dust[row + 2, 1],
        own * dust[row, 0] + slope * dust[row + 2, 0],
    )


@kernel
def _at(coefficients: tuple, x: float) -> float:
    """A polynomial, from its highest power down."""
    value = 0.0
    for k in range(len(coefficients)):
        value = value * x + coefficients[k]
    return value


@kernel
def _held(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
