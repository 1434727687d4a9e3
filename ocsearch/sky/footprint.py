"""The part of the sky that a table really covers, inferred from its stars."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ocsearch.core.kernels import kernel, unsigned
from ocsearch.stars import Floats, Integers, Mask

#: A disc with no star, where this many were expected, is a hole. Chance leaves one empty in e**-14 of trials.
HOLE_STARS = 14
#: Judgements: cells across the footprint, which place an edge to 0.5% of its width; the same for the coarse grid of
#: `evened`; and the directions in which a ring is sampled, which give its area to about 1%.
CELLS_ACROSS, COARSE_CELLS_ACROSS, RING_POINTS = 200, 40, 120
#: Judgements: the stars' spacing is at most this many times that of a uniform field, so that large holes cannot
#: inflate it; and a hole's radius is more than a cell's diagonal.
MAX_SPACING_RATIO, MIN_HOLE_CELLS = 1.5, 1.5
#: For speed alone: the strips in which points that can be no corner of the hull are set aside.
HULL_STRIPS = 128


@dataclass(frozen=True)
class Footprint:
    """A mask of square cells on a `Plane`: the stars' convex hull, less the empty regions in it."""

    covered: Mask
    x0: float
    y0: float
    cell_deg: float

    @classmethod
    def hull(cls, x: Floats, y: Floats) -> Self:
        """The cells with their centres in the points' convex hull: in each column, those between its two crossings."""
        x0, y0 = float(x.min()), float(y.min())
        width, height = float(x.max()) - x0, float(y.max()) - y0
        cell = max(width, height, 1e-6) / CELLS_ACROSS * (1 + 1e-9)
        x, y = (np.asarray(x, float) - x0) / cell, (np.asarray(y, float) - y0) / cell
        columns, rows = (np.arange(int(each / cell) + 1) + 0.5 for each in (width, height))
        high, low = (np.interp(columns, x[corners], y[corners])[:, None] for corners in _corners(x, y))
        return cls((rows >= low) & (rows <= high) & (columns[:, None] <= width / cell), x0, y0, cell)

    @classmethod
    def of(cls, x: Floats, y: Floats) -> Self:
        """The footprint of stars at plane coordinates ``x`` and ``y``."""
        hull = cls.hull(x, y)
        inside, occupied = hull.covered, np.zeros_like(hull.covered)
        occupied[((x - hull.x0) / hull.cell_deg).astype(int), ((y - hull.y0) / hull.cell_deg).astype(int)] = True
        cells = np.count_nonzero(inside)
        uniform = np.sqrt(cells / (np.pi * len(x)))
        squared = squared_gaps(occupied, max(np.sqrt(HOLE_STARS) * MAX_SPACING_RATIO * uniform, MIN_HOLE_CELLS))
        # The spacing is taken from the typical place, not the typical star, which may sit in a rich cluster.
        spacing = np.sqrt(np.partition(squared[inside], cells // 2)[cells // 2] / np.log(2)) if cells else 0.0
        reach = max(np.sqrt(HOLE_STARS) * min(max(spacing, uniform), MAX_SPACING_RATIO * uniform), MIN_HOLE_CELLS)
        if (is_void := squared > int(reach**2)).any():
            inside &= squared_gaps(is_void, reach) > int(reach**2)
        return replace(hull, covered=inside | occupied)

    @classmethod
    def evened(cls, x: Floats, y: Floats) -> Self:
        """The footprint of one star from each cell of a coarse grid, so that a sparse region is no hole."""
        size = max(np.ptp(x), np.ptp(y)) + 1e-9
        i, j = (np.floor(each * (COARSE_CELLS_ACROSS / size)).astype(int) for each in (x, y))
        cells = (i - i.min()) * (COARSE_CELLS_ACROSS + 2) + j - j.min()
        first = np.full(cells.max() + 1, len(x))
        np.minimum.at(first, cells, np.arange(len(x)))
        corners = _corners(x, y)
        kept = np.unique(np.concatenate([first[first < len(x)], *corners]))
        return cls.of(x[kept], y[kept])

    @cached_property
    def area_deg2(self) -> float:
        return np.count_nonzero(self.covered) * self.cell_deg**2

    def points(self) -> tuple[Floats, Floats]:
        """The centres of the covered cells: an even sample for integrals over the footprint."""
        i, j = np.nonzero(self.covered)
        return self.x0 + (i + 0.5) * self.cell_deg, self.y0 + (j + 0.5) * self.cell_deg

    def contains(self, x: Floats, y: Floats) -> Mask:
        """Which points are covered; ``x`` and ``y`` have one shape."""
        x, y = np.asarray(x, float), np.asarray(y, float)
        covered = np.empty(x.shape, bool)
        _look_up(self.covered, self.x0, self.y0, self.cell_deg, x.flatten(), y.flatten(), covered.reshape(-1))
        return covered

    def ring_areas(self, x: float, y: float, edges_deg: Floats) -> Floats:
        """The covered area, in square degrees, between each pair of radii about (x, y)."""
        radius = ((edges_deg[1:] + edges_deg[:-1]) / 2)[:, None]
        angle = np.linspace(0, 2 * np.pi, RING_POINTS, endpoint=False)
        share = self.contains(x + radius * np.cos(angle), y + radius * np.sin(angle)).mean(axis=1)
        return share * np.pi * np.diff(edges_deg**2)


def squared_gaps(marked: Mask, limit: float) -> Integers:
    """Each cell's squared distance from the nearest marked cell. Beyond ``limit`` it may be too large."""
    squared = (~marked).astype(np.int32) << 30
    for _ in range(2):
        along = squared.T.copy()
        squared = along.copy()
        _spread(along, int(limit) + 1, squared)
    return squared


def _corners(x: Floats, y: Floats) -> list[Integers]:
    """The points at the corners of the convex hull's upper side and of its lower one, in order of ``x``."""
    strip, sides = ((x - x.min()) * (HULL_STRIPS / (np.ptp(x) + 1e-300))).astype(np.intp), list[Integers]()
    for height in (1.0 * y, -1.0 * y):
        # No corner lies below both a point to its left and one to its right, which spares sorting all but a few.
        np.maximum.at(highest := np.full(HULL_STRIPS + 3, -np.inf), strip + 1, height)
        left, right = np.maximum.accumulate(highest)[:-2], np.maximum.accumulate(highest[::-1])[::-1][2:]
        order = np.flatnonzero(height >= np.minimum(left, right).take(strip))
        order, corners = order[x[order].argsort()], np.empty(len(order), np.int64)
        sides.append(order[corners[: _upper_side(x[order], height[order], corners)]])
    return sides


@kernel
def _upper_side(x: Floats, y: Floats, corners: Integers) -> int:
    """Keep and count the points at which the side turns downwards: the monotone chain of Andrew (1979)."""
    count = 0
    for i in range(len(x)):
        while count >= 2:
            a, b = corners[count - 2], corners[count - 1]
            if (y[b] - y[a]) * (x[i] - x[a]) > (y[i] - y[a]) * (x[b] - x[a]):
                break
            count -= 1
        corners[count], count = i, count + 1
    return count


@kernel
def _spread(given: Integers, reach: int, lowest: Integers) -> None:
    """lowest[i, j] = min over rows k within ``reach`` of given[k, j] + (i - k)²: one axis of a distance transform."""
    for i in range(len(given)):
        for k in range(max(i - reach, 0), min(i + reach + 1, len(given))):
            step = np.int32((i - k) ** 2)
            for j in unsigned(0, given.shape[1]):
                lowest[i, j] = min(lowest[i, j], np.int32(given[k, j] + step))


@kernel
def _look_up(covered: Mask, x0: float, y0: float, cell_deg: float, x: Floats, y: Floats, found: Mask) -> None:
    for k in range(len(x)):
        i, j = (x[k] - x0) / cell_deg, (y[k] - y0) / cell_deg
        found[k] = 0 <= i < covered.shape[0] and 0 <= j < covered.shape[1] and covered[int(i), int(j)]
