"""Propose clusters: places where more stars share one star's proper motion and parallax than the field explains.

Each well-measured star is a seed. Its neighbours are weighted by how much likelier their kinematics are beside the
seed's than in the field, with both stars' errors, and the weights are set against the count of *all* stars in the
same aperture, which cancels dust, edges and holes. Apertures hold a fixed number of stars, so the cost of a seed
does not grow with the density: passes over fewer, better or nearer stars supply the wide apertures.
"""

import math
from typing import NamedTuple

import numpy as np

from ocsearch.core.quantiles import quantile
from ocsearch.detect.scores import LANES, SLOTS, Grid, Seeds, Table, score, slot_of
from ocsearch.mixture.background import Background
from ocsearch.mixture.colours import Cells, field_colours
from ocsearch.mixture.sample import Sample
from ocsearch.sky.frames import length
from ocsearch.sky.scales import angle_deg, scale_parallax
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Integers, Mask


class Pass(NamedTuple):
    """One sweep of the stars. Fewer, better or nearer neighbours give a wider aperture at the same cost."""

    #: The maximum errors in proper motion, in mas/yr; and a seed's minimum parallax, in mas.
    seed_error: float
    neighbour_error: float
    min_parallax: float
    stars_in_aperture: int
    #: Half the members of 99% of clusters lie within 12 pc (`model.R50_PC`); the loosest groups need twice that.
    widest_pc: float = 12.0


#: Judgement: the first three reach about G = 19.3, 18 and 17; the others serve clusters within 1.8 kpc, 770 pc and
#: 250 pc, whose own dispersion in proper motion is so large that poorer stars still count.
PASSES = (
    Pass(0.22, 0.45, -np.inf, 250),
    Pass(0.10, 0.20, -np.inf, 700),
    Pass(0.06, 0.09, -np.inf, 1200, 25.0),
    Pass(0.10, 0.20, 0.55, 1200),
    Pass(0.20, 0.45, 1.3, 1500),
    Pass(0.40, 1.00, 4.0, 1500),
)
#: Judgement: a pass reads neighbours down to this share of its minimum parallax, which allows for their errors. The
#: nearest seeds, but for outliers beyond this quantile, set its widest aperture.
NEIGHBOUR_PARALLAX_SHARE, NEAREST_QUANTILE = 0.75, 0.99
#: Judgement: the field's colours are taken in cells of this many stars, enough for a smooth diagram under one cloud.
STARS_PER_COLOUR_CELL = 5000
#: What parts two stars of a cluster (judgement): a little over its usual dispersion; Gaia's systematic errors, in mas
#: and mas/yr; a compact cluster's depth; and perspective at a typical radial velocity, 1 / sqrt(2) of it per axis.
PAIR_KM_S, PAIR_SCATTER, MAX_DEPTH_PC, TYPICAL_RADIAL_KM_S, PER_AXIS = 0.7, 0.015, 3, 25.0, 0.7


class Peaks(NamedTuple):
    """Seeds in falling order of score, which is ln of the likelihood ratio of a clump around the seed."""

    stars: Integers
    radius_deg: Floats
    #: x, y, both proper motions and parallax of the clump, of shape (5, seeds).
    centres: Floats


def pm_error(sample: Sample) -> Floats:
    return np.sqrt((sample.errors[0] + sample.errors[1]) / 2)


def is_seed(sample: Sample) -> Mask:
    """The stars measured well enough to be seeds at any distance."""
    return pm_error(sample) < PASSES[0].seed_error


def scan(
    sample: Sample, background: Background, min_score: float, parallaxes: tuple[float, float], allowed: Mask
) -> Peaks:
    """The ``allowed`` seeds within a range of parallax that score over ``min_score``, or else the best of them."""
    error = pm_error(sample)
    wanted = allowed & (sample.values[2] > parallaxes[0]) & (sample.values[2] < parallaxes[1]) & (background.free > 0.5)
    seeds: list[Integers] = [np.empty(0, int)]
    found: list[Floats] = [np.empty((7, 0))]
    kinematics = (*sample.values, *sample.errors[:3], background.density)
    table = Table._make(
        (sample.x, sample.y, *kinematics, sample.g_mag, sample.colour, _local_colours(sample, background))
    )
    for seed_error, neighbour_error, min_parallax, stars_in_aperture, widest_pc in PASSES:
        seeding = wanted & (error < seed_error) & (sample.values[2] > min_parallax)
        if not seeding.any():
            continue
        measured = np.flatnonzero((error < neighbour_error) & (background.free > 0.5))
        stars = measured[sample.values[2, measured] > NEIGHBOUR_PARALLAX_SHARE * min_parallax]
        widest = min(
            math.sqrt(stars_in_aperture * sample.footprint.area_deg2 / (math.pi * len(stars))),
            angle_deg(widest_pc, float(quantile(sample.values[2, seeding], NEAREST_QUANTILE))),
        )
        own, scored = _pass(sample, table, measured, stars, seeding, (widest, widest_pc))
        kept = (scored[0] > 0) & ((scored[0] > min_score) | (scored[0] == scored[0].max(initial=0)))
        seeds.append(own[kept])
        found.append(scored[:, kept])
    return _peaks(np.concatenate(seeds), np.hstack(found), sample.rows, min_score)


def _peaks(seeds: Integers, found: Floats, rows: Integers, min_score: float) -> Peaks:
    """Each seed with its best pass, highest score first."""
    order = np.lexsort((rows[seeds], -found[0]))
    order = order[np.sort(np.unique(seeds[order], return_index=True)[1])]
    order = order[(found[0, order] > min_score) | (found[0, order] == found[0].max(initial=0))]
    return Peaks(seeds[order], found[1, order], found[2:, order])


def _local_colours(sample: Sample, background: Background) -> Floats:
    """The field's density of each star's colour, cell by cell: under one cloud, all stars would share a sequence."""
    field, stars = np.ones(len(sample)), np.flatnonzero(np.isfinite(sample.colour))
    side = sample.radius_holding(STARS_PER_COLOUR_CELL) * math.sqrt(math.pi)
    column, row = (np.round(each[stars] / side) for each in (sample.x, sample.y))
    cells = 2**20 * column + row
    order = np.argsort(cells, kind="stable")
    for own in np.split(stars[order], np.flatnonzero(np.diff(cells[order])) + 1) if len(stars) else ():
        field[own] = field_colours(Cells.of(sample.g_mag[own], sample.colour[own]), background.free[own])
    return field


def _pass(
    sample: Sample, table: Table, measured: Integers, stars: Integers, seeding: Mask, aperture: tuple[float, float]
) -> tuple[Integers, Floats]:
    """The seeds among ``stars``, and for each its best score, the radius that gave it and the clump's centre."""
    widest, widest_pc = aperture
    # Each cell takes memory, so in a sparse sky they are made to hold about eight stars.
    side = max(widest, math.sqrt(8 * np.ptp(sample.x) * np.ptp(sample.y) / len(stars)))
    i = ((sample.x[stars] - sample.x.min()) / side).astype(int) + 1
    j = ((sample.y[stars] - sample.y.min()) / side).astype(int) + 1
    columns = int(i.max()) + 2
    cell = j * columns + i
    slots = SLOTS * cell + slot_of(sample.values[0, stars]).astype(int)
    order = np.sort(slots * len(stars) + np.arange(len(stars))) % len(stars)
    stars, cell = stars[order], cell[order]
    starts = np.bincount(slots + 1, minlength=SLOTS * (j.max() + 2) * columns + 1).cumsum(dtype=np.int32)
    seeds, padded = np.flatnonzero(seeding[stars]), np.append(stars, stars[:1].repeat(LANES))

    table = Table(*(values[padded] for values in table))
    nearness = scale_parallax(table.parallax[seeds])
    radius = np.minimum(widest, np.degrees(widest_pc * nearness / 1000))
    depth = np.minimum(np.radians(radius) / 2, MAX_DEPTH_PC * nearness / 1000)
    speed = length(length(table.u[seeds], table.v[seeds]), TYPICAL_RADIAL_KM_S * nearness / KM_S_PER_AU_YR)
    motion = (PAIR_KM_S * nearness / KM_S_PER_AU_YR) ** 2 + (PER_AXIS * depth * speed) ** 2
    totals = _counts_near(sample, measured, stars[seeds], widest) * (radius / widest) ** 2
    trials = Seeds(seeds, radius, motion + PAIR_SCATTER**2, (depth * nearness) ** 2 + PAIR_SCATTER**2, totals)
    return stars[seeds], score(table, Grid(cell, starts, columns), trials)


def _counts_near(sample: Sample, stars: Integers, seeds: Integers, radius_deg: float) -> Floats:
    """About how many of ``stars`` lie within a radius of each seed: those in 5 x 5 cells of the same area."""
    cell = radius_deg * math.sqrt(math.pi) / 5
    i, j = ((sample.x - sample.x.min()) / cell).astype(int), ((sample.y - sample.y.min()) / cell).astype(int)
    shape = i.max() + 1, j.max() + 1
    counts = np.bincount(i[stars] * shape[1] + j[stars], minlength=shape[0] * shape[1]).reshape(shape)
    below = np.pad(counts, ((3, 2), (3, 2))).cumsum(axis=0).cumsum(axis=1)
    i, j = i[seeds], j[seeds]
    return below[i + 5, j + 5] - below[i, j + 5] - below[i + 5, j] + below[i, j]
