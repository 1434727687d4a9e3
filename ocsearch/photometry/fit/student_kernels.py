"""The density of a model cluster in the colour-magnitude diagram, as a sum of Student-t kernels.

Each short segment j of the isochrone, and of its copies for binaries of several mass ratios, is one kernel. With its
middle at u_j, its number of stars w_j from the mass function, and its scale matrix S_j, the density at x is

    f(x) = sum_j w_j skew(z_j) max((1 + q_j / 10)⁻⁶ - (1 + RIM_CHI2 / 10)⁻⁶, 0) / (A sqrt(det S_j)),
    q_j = y' S_j⁻¹ y,   y = x - u_j + SKEW_MEDIAN e_j,
    S_j = diag(variance in magnitude, variance in colour) + l_j l_j' / 6 + e_j e_j',
    z_j = DELTA e_j' S_j⁻¹ y / sqrt(1 - DELTA² e_j' S_j⁻¹ e_j).

That is Student's t with 10 degrees of freedom, lowered to reach zero; A makes its integral 1. l_j is the segment, and
1/6 is twice an even spread's variance, so that neighbours overlap. e_j is the shift by `SCALE_PER_SIGMA` standard
deviations of A_V. The factor `skew` gives the dust the distribution that `models.dust` describes.

The kernels run from the lightest stars to the heaviest, with the tracks interleaved, so that those near a star form one
run. No loop writes more than four arrays, since the compiler would give up proving that they are apart.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel, polynomial, single_precision_kernel, unsigned
from ocsearch.gaia.instrument import BP_FLOOR_SHARPNESS
from ocsearch.photometry.fit.diagram import LOOKUP_STEP, SortedStars, blue_magnitude
from ocsearch.photometry.grids.phases import PHASE
from ocsearch.photometry.models.corrections import COOL_COLOUR, clip, colour_correction, giant_lever, rotating_share
from ocsearch.photometry.models.dust import DELTA, SCALE_PER_SIGMA, SKEW_MEAN, SKEW_MEDIAN, SKEW_VARIANCE, beyond, skew
from ocsearch.photometry.models.extinction import LAW_COLOURS, USUAL_R_V
from ocsearch.photometry.models.synthetic import binary_share
from ocsearch.stars import Floats, Integers

#: Judgement: giants scatter about the models by this much in colour for each unit of `giant_lever`, and their variance
#: in magnitude is this multiple of that in colour.
GIANT_ERROR, GIANT_VARIANCE_RATIO = 0.02, 6.0
#: Judgement: the scatter of pre-main-sequence stars grows with their intrinsic BP - RP, and is whole from this on.
PRE_MAIN_SEQUENCE_COLOUR = 0.5
#: Judgement: binary tracks are this much wider in magnitude, to fill the gaps between them.
BINARY_WIDTH = 0.06
#: Judgement: a kernel ends where the plain Student's t has fallen to a thousandth of its peak. The second bounds the
#: variance that a dwarf's segment adds, since it is under half a magnitude long.
RIM_CHI2, MAX_SEGMENT_VARIANCE = 20.0, 0.05
_RIM = (1 + RIM_CHI2 / 10) ** -6
_AREA = 2 * np.pi * (1 - (1 + RIM_CHI2 / 10) ** -5 - _RIM * RIM_CHI2 / 2)
#: In magnitude alone, a kernel is approximated by a core of this share and relative width, and wings of full width.
_CORE_SHARE, _CORE_WIDTH, _WING_SHARE = 0.85, 0.55, 0.15
_BLUEST, _REDDEST = LAW_COLOURS
#: BP's floor makes a star that lies x mag beyond it bluer by ln(1 + exp(k x)) / k, as in `measured_bands`. Over this
#: range of x that is a polynomial about the range's middle, which vectorises; in halves, the compiler unrolls it.
_MIN_BEYOND, _MAX_BEYOND, _MIDDLE, _OFFSETS = -2.0, 0.7, -0.65, 1.35 * np.cos(np.linspace(0, np.pi, 100))
_BLUING = np.polyfit(_OFFSETS, np.logaddexp(0, BP_FLOOR_SHARPNESS * (_MIDDLE + _OFFSETS)) / BP_FLOOR_SHARPNESS, 19)
_HIGH_POWERS, _LOW_POWERS = tuple(_BLUING[:10]), tuple(_BLUING[10:])
#: The step in A_V of the table of extinction, which is interpolated linearly.
DUST_STEP = 0.1
DWARF_SHARE = float(np.mean(PHASE == 1))
#: The quantities of a track's points.
MAGNITUDE, COLOUR, BP_RP, NUMBER, BELOW_TURNOFF, BINARY_ODDS = range(6)
#: What no model changes of a point; and its place, its spread by rotation and its colour's variance in one model.
_IS_SINGLE, _OF_BINARIES, _IS_DWARF = range(3)
_M, _C, _ROTATION, _ERROR = range(4)
#: Runs of kernels are lengthened to a multiple of this, so that they fill whole vectors.
_LANES = 32


class Grid(NamedTuple):
    """What `Tracks` and its diagram hold, with the axes of point and track joined."""

    points: Floats
    n_tracks: int
    dust: Floats
    blue_limit: float
    cool_error: float


class _Kernels(NamedTuple):
    #: At the median A_V, and once `_invert` has shifted it, the place from which y is counted.
    m: Floats
    c: Floats
    weight: Floats
    #: First the scale matrix S; after `_invert`, the coefficients of q / 10.
    mm: Floats
    mc: Floats
    cc: Floats
    amplitude: Floats
    per_reach: Floats
    brightest: Floats
    faintest: Floats
    #: First e; after `_invert`, the coefficients of z.
    dust_m: Floats
    dust_c: Floats
    mean_m: Floats


class Workspace(NamedTuple):
    """The arrays in which `sum_kernels` builds one model after another."""

    #: The quantities of each point; what no model changes of it; and its place in the present model.
    track: Floats
    kinds: Floats
    placed: Floats
    #: The rows of `_Kernels`.
    kernels: Floats

    @classmethod
    def of(cls, n_points: int, shares: Floats) -> "Workspace":
        work = np.zeros((23, (n_points * len(shares) // _LANES + 3) * _LANES), np.float32)  # with room for long runs
        point, track = np.divmod(np.arange(work.shape[1]), len(shares))
        is_segment, is_dwarf = point < n_points - 1, point < round(n_points * DWARF_SHARE)
        kinds = np.array([is_segment * (track == 0), is_segment * shares[track], is_dwarf], np.float32)
        return cls(work[:6], kinds, work[6:10], work[10:])


@single_precision_kernel
def sum_kernels(grid: Grid, models: Floats, stars: SortedStars, work: Workspace) -> tuple[Floats, Floats]:
    """For each column of ``models``, whose rows `density._as_models` lists: f at each star, and the w in each bin."""
    n_models, n_stars, (track, kinds, placed, w) = models.shape[1], len(stars.magnitude), work
    kernels = _Kernels(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12])
    densities, counts = np.empty((n_models, n_stars)), np.empty((n_models, len(stars.edges)))
    spans, end = np.empty((2, len(stars.levels)), np.int64), grid.points.shape[3] - grid.n_tracks
    for index in range(n_models):
        age, metals = models[0, index], models[1, index]
        if index == 0 or age != models[0, index - 1] or metals != models[1, index - 1]:
            _blend(grid.points, age, metals, track)
        first = _build(grid, models[2:, index], stars, track, kinds, placed, kernels)
        _invert(kernels, first, _lengthened(0, grid.points.shape[3]))
        _spans(kernels, first, end, stars.levels, stars.order, spans)
        _at_stars(kernels, spans, stars.magnitude, stars.colours[index % len(stars.colours)], densities[index])
        _in_bins(kernels, spans, n_stars, stars.edges, counts[index])
    return densities, counts


@kernel
def _blend(nodes: Floats, age: float, metals: float, track: Floats) -> None:
    """Fill ``track`` with the points between the grid's four nearest nodes."""
    i, j = int(age) if age > 0 else 0, int(metals) if metals > 0 else 0
    older, richer = min(i + 1, nodes.shape[0] - 1), min(j + 1, nodes.shape[1] - 1)
    u, v = np.float32(age - i), np.float32(metals - j)
    for q in range(len(track)):
        for k in range(nodes.shape[3]):
            young = (1.0 - v) * nodes[i, j, q, k] + v * nodes[i, richer, q, k]
            track[q, k] = (1.0 - u) * young + u * ((1.0 - v) * nodes[older, j, q, k] + v * nodes[older, richer, q, k])


@kernel
def _build(
    grid: Grid, model: Floats, stars: SortedStars, track: Floats, kinds: Floats, placed: Floats, kernels: _Kernels
) -> int:
    """Give the kernels their u, w and S, from the first that may be bright enough, whose index is returned."""
    modulus, scatter, young_scatter, a_v, differential, binaries, r_v, cool, m_dwarf, giants, rotation, floor = model
    scale, law = SCALE_PER_SIGMA * differential, 1.0 / r_v - 1.0 / USUAL_R_V
    node = int(min(a_v / DUST_STEP, len(grid.dust) - 1)) if a_v >= 0 else 0
    dust, more = grid.dust[node], a_v - DUST_STEP * np.float32(node)
    dimming, red = _cubic(dust, 0, law, 1.0, more), _cubic(dust, 1, law, 1.0, more)
    dimming_spread, red_spread = _cubic(dust, 0, law, 0.0, scale), _cubic(dust, 1, law, 0.0, scale)
    reach = sqrt(RIM_CHI2 * (scatter**2 + young_scatter**2 + differential**2 + MAX_SEGMENT_VARIANCE))
    n_tracks, first, faintest = grid.n_tracks, 0, stars.edges[-1] + reach - modulus - polynomial(dimming, _REDDEST)
    while kinds[_IS_DWARF, first + 2 * n_tracks] and track[MAGNITUDE, first + 2 * n_tracks - 1] > faintest:
        first += n_tracks
    first -= first % _LANES
    segments = unsigned(first, _lengthened(0, grid.points.shape[3]))
    last_edge = stars.edges[-1]
    for j in segments:
        intrinsic, x = track[BP_RP, j], clip(track[BP_RP, j], _BLUEST, _REDDEST)
        spread = rotation * rotating_share(intrinsic, track[BELOW_TURNOFF, j])
        seen = track[MAGNITUDE, j] + modulus + polynomial(dimming, x)
        shift = colour_correction(intrinsic, track[MAGNITUDE, j], kinds[_IS_DWARF, j], (cool, m_dwarf, giants, spread))
        true = track[COLOUR, j] + polynomial(red, x) + shift
        too_faint = blue_magnitude(seen, true) - grid.blue_limit
        offset = clip(too_faint, _MIN_BEYOND, _MAX_BEYOND) - _MIDDLE
        is_near_floor = (too_faint > _MIN_BEYOND) & (seen < last_edge + 1.0)
        bluing = is_near_floor * (polynomial(_HIGH_POWERS, offset) * offset**10 + polynomial(_LOW_POWERS, offset))
        placed[_M, j], placed[_C, j], placed[_ROTATION, j] = seen, true - bluing, spread
    brightest, per_step, last = stars.magnitude[0], 1.0 / LOOKUP_STEP, np.float32(len(stars.variances) - 1)
    for j in segments:
        level = (placed[_M, j] - brightest) * per_step
        placed[_ERROR, j] = stars.variances[np.uint32(min(level, last) if level > 0.0 else 0.0)]
    after = np.uint64(n_tracks)
    for j in segments:
        x = clip(track[BP_RP, j], _BLUEST, _REDDEST)
        kernels.dust_m[j], kernels.dust_c[j] = polynomial(dimming_spread, x), polynomial(red_spread, x)
    for j in segments:
        dm, dc = placed[_M, j + after] - placed[_M, j], placed[_C, j + after] - placed[_C, j]
        intrinsic = track[BP_RP, j]
        dwarf = grid.cool_error * max(intrinsic - COOL_COLOUR, 0.0)
        dust_m, dust_c = kernels.dust_m[j], kernels.dust_c[j]
        young = kinds[_IS_DWARF, j] * young_scatter * clip(intrinsic / PRE_MAIN_SEQUENCE_COLOUR, 0.0, 1.0)
        giant = (1.0 - kinds[_IS_DWARF, j]) * GIANT_ERROR * giant_lever(track[MAGNITUDE, j])
        mm = scatter**2 + BINARY_WIDTH**2 * (1.0 - kinds[_IS_SINGLE, j])
        cc = floor**2 + placed[_ERROR, j] + placed[_ROTATION, j] ** 2
        kernels.mm[j] = mm + young**2 + GIANT_VARIANCE_RATIO * giant**2 + dm * dm / 6.0 + dust_m**2
        kernels.cc[j] = cc + dwarf**2 + giant**2 + dc * dc / 6.0 + dust_c**2
        kernels.mc[j] = dm * dc / 6.0 + dust_m * dust_c
    for j in segments:
        kernels.m[j] = (placed[_M, j] + placed[_M, j + after]) / 2.0
        kernels.c[j] = (placed[_C, j] + placed[_C, j + after]) / 2.0
        paired = binary_share(binaries, track[BINARY_ODDS, j])
        number = track[NUMBER, j] * (paired * kinds[_OF_BINARIES, j] + (1.0 - paired) * kinds[_IS_SINGLE, j])
        kernels.weight[j] = number * (number >= 1e-9)
    return first


@kernel
def _invert(kernels: _Kernels, first: int, end: int) -> None:
    for j in unsigned(first, end):
        kernels.mean_m[j] = kernels.m[j] + (SKEW_MEAN - SKEW_MEDIAN) * kernels.dust_m[j]
        kernels.m[j] -= SKEW_MEDIAN * kernels.dust_m[j]
        kernels.c[j] -= SKEW_MEDIAN * kernels.dust_c[j]
    for j in unsigned(first, end):
        reach = sqrt(RIM_CHI2 * (kernels.mm[j] - (1.0 - SKEW_VARIANCE) * kernels.dust_m[j] ** 2))
        fainter = kernels.m[j] + sqrt(RIM_CHI2 * kernels.mm[j]) if kernels.weight[j] else -np.inf
        kernels.per_reach[j], kernels.faintest[j] = 1.0 / reach, fainter
        kernels.brightest[j] = kernels.mean_m[j] - reach if kernels.weight[j] else np.inf
    for j in unsigned(first, end):
        mm, mc, cc, dust_m, dust_c = kernels.mm[j], kernels.mc[j], kernels.cc[j], kernels.dust_m[j], kernels.dust_c[j]
        determinant, by_m, by_c = mm * cc - mc * mc, cc * dust_m - mc * dust_c, mm * dust_c - mc * dust_m
        factor = DELTA / sqrt(determinant * (determinant - DELTA**2 * (by_m * dust_m + by_c * dust_c)))
        kernels.dust_m[j], kernels.dust_c[j] = factor * by_m, factor * by_c
    for j in unsigned(first, end):
        mm, mc, cc = kernels.mm[j], kernels.mc[j], kernels.cc[j]
        inverse = 1.0 / (mm * cc - mc * mc)
        kernels.amplitude[j] = kernels.weight[j] * sqrt(inverse) / _AREA
        kernels.mm[j], kernels.mc[j], kernels.cc[j] = cc * inverse / 10.0, -mc * inverse / 5.0, mm * inverse / 10.0


@kernel
def _spans(kernels: _Kernels, first: int, end: int, levels: Floats, order: Integers, spans: Integers) -> None:
    """For each level, the run of kernels before which all are fainter than it, and after which all are brighter."""
    start = first
    for i in order[::-1]:
        while start < end and kernels.brightest[np.uint64(start)] >= levels[i]:
            start += 1
        spans[0, i] = start
    for i in order:
        while end > first and kernels.faintest[np.uint64(end - 1)] <= levels[i]:
            end -= 1
        spans[1, i] = _lengthened(spans[0, i], end)


@kernel
def _lengthened(first: int, end: int) -> int:
    """The end of a run that fills whole vectors. The kernels beyond the last have no weight."""
    return first + (max(end - first, 0) + _LANES - 1) // _LANES * _LANES


@kernel
def _at_stars(kernels: _Kernels, spans: Integers, magnitude: Floats, colour: Floats, density: Floats) -> None:
    for i in range(len(magnitude)):
        m, c, total = magnitude[i], colour[i], 0.0
        for k in unsigned(spans[0, i], spans[1, i]):
            y, x = m - kernels.m[k], c - kernels.c[k]
            t = 1.0 / (1.0 + y * (kernels.mm[k] * y + kernels.mc[k] * x) + kernels.cc[k] * x * x)
            t *= t * t
            total += kernels.amplitude[k] * max(t * t - _RIM, 0.0) * skew(y * kernels.dust_m[k] + x * kernels.dust_c[k])
        density[i] = total


@kernel
def _in_bins(kernels: _Kernels, spans: Integers, n_stars: int, edges: Floats, counts: Floats) -> None:
    """The w in each bin. Every kernel that adds density at a bin's stars must count, or that density would be free."""
    before = brighter = np.float64(0)  # A bin is a small difference of large sums.
    summed_from = len(kernels.weight)
    for e in range(len(edges)):
        edge, end = edges[e], spans[1, n_stars + e]
        for k in unsigned(end, summed_from):
            brighter += kernels.weight[k]
        for k in unsigned(summed_from, end):
            brighter -= kernels.weight[k]
        above, summed_from = brighter, end
        for k in unsigned(spans[0, n_stars + e], end):
            z = (kernels.mean_m[k] - edge) * kernels.per_reach[k]
            above += kernels.weight[k] * (_CORE_SHARE * beyond(z / _CORE_WIDTH) + _WING_SHARE * beyond(z))
        counts[e], before = above - before, above


@kernel
def _cubic(dust: Floats, row: int, law: float, value: float, slope: float) -> tuple[float, float, float, float]:
    """A blend of a row of `Tracks._dust` and its slope, at this offset in 1 / R_V, for `polynomial`."""
    return (
        value * (dust[0, row, 3] + law * dust[1, row, 3]) + slope * (dust[0, row + 2, 3] + law * dust[1, row + 2, 3]),
        value * (dust[0, row, 2] + law * dust[1, row, 2]) + slope * (dust[0, row + 2, 2] + law * dust[1, row + 2, 2]),
        value * (dust[0, row, 1] + law * dust[1, row, 1]) + slope * (dust[0, row + 2, 1] + law * dust[1, row + 2, 1]),
        value * (dust[0, row, 0] + law * dust[1, row, 0]) + slope * (dust[0, row + 2, 0] + law * dust[1, row + 2, 0]),
    )
