"""The part of the sky that a table really covers, inferred from its stars."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from ocsearch.stars import Floats, Mask

#: A disc with no star, where this many were expected, is a hole. Chance leaves one empty in e**-14 of trials.
HOLE_STARS = 14
CELLS_ACROSS = 200


@dataclass(frozen=True)
class Footprint:
    """A mask of square cells on a `Plane`: the stars' convex hull, less its holes and bites."""

    covered: Mask
    x0: float
    y0: float
    cell_deg: float

    @classmethod
    def hull(cls, x: Floats, y: Floats) -> Self:
        """The cells with their centres in the points' convex hull: in each column, those between its two crossings."""
        points = np.column_stack([x - x.min(), y - y.min()])
        cell = max(float(points.max()), 1e-6) / CELLS_ACROSS * (1 + 1e-9)
        columns, rows = ((np.arange(int(width / cell) + 1) + 0.5) * cell for width in points.max(axis=0))
        along_x, along_y, offset = ConvexHull(points, qhull_options="QJ").equations.T
        crossings = -(np.outer(columns, along_x) + offset) / np.where(along_y == 0, 1e-30, along_y)
        low = np.where(along_y < 0, crossings, -np.inf).max(axis=1, keepdims=True)
        high = np.where(along_y >= 0, crossings, np.inf).min(axis=1, keepdims=True)
        return cls((rows >= low) & (rows <= high), float(x.min()), float(y.min()), cell)

    @classmethod
    def of(cls, x: Floats, y: Floats) -> Self:
        """The footprint of stars at plane coordinates ``x`` and ``y`` (at least three of them)."""
        hull = cls.hull(x, y)
        inside, empty = hull.covered, np.ones_like(hull.covered)
        empty[((x - x.min()) / hull.cell_deg).astype(int), ((y - y.min()) / hull.cell_deg).astype(int)] = False
        # The spacing is taken from the typical place, not the typical star, which may sit in a rich cluster.
        gap = ndimage.distance_transform_edt(empty)
        spacing = np.median(gap[inside]) / np.sqrt(np.log(2)) if inside.any() else 0.0
        in_stars = np.sqrt(inside.sum() / (np.pi * len(x)))
        reach = max(np.sqrt(HOLE_STARS) * np.clip(spacing, in_stars, 1.5 * in_stars), 1.5)
        if (gap > reach).any():
            inside &= ndimage.distance_transform_edt(gap <= reach) > reach
        return replace(hull, covered=inside | ~empty)

    @classmethod
    def evened(cls, x: Floats, y: Floats) -> Self:
        """That of one star in each cell of a coarse grid, so that a cloud or a high latitude is no hole."""
        points = np.column_stack([x, y])
        cells = (points // (np.ptp(points, axis=0).max() / 40 + 1e-9)).astype(int) @ (1, 10**6)
        kept = np.union1d(np.unique(cells, return_index=True)[1], ConvexHull(points, qhull_options="QJ").vertices)
        return cls.of(x[kept], y[kept])

    @cached_property
    def area_deg2(self) -> float:
        return float(self.covered.sum()) * self.cell_deg**2

    def points(self) -> tuple[Floats, Floats]:
        """The centres of the covered cells: an even sample for integrals over the footprint."""
        i, j = np.nonzero(self.covered)
        return self.x0 + (i + 0.5) * self.cell_deg, self.y0 + (j + 0.5) * self.cell_deg

    def contains(self, x: Floats, y: Floats) -> Mask:
        """Which points are covered."""
        i = np.floor((x - self.x0) / self.cell_deg).astype(int)
        j = np.floor((y - self.y0) / self.cell_deg).astype(int)
        rows, cols = self.covered.shape
        return (i >= 0) & (i < rows) & (j >= 0) & (j < cols) & self.covered[i.clip(0, rows - 1), j.clip(0, cols - 1)]

    def ring_areas(self, x: float, y: float, edges_deg: Floats) -> Floats:
        """The covered area, in square degrees, between each pair of radii about (x, y)."""
        radius = ((edges_deg[1:] + edges_deg[:-1]) / 2)[:, None]
        angle = np.linspace(0, 2 * np.pi, 120, endpoint=False)
        share = self.contains(x + radius * np.cos(angle), y + radius * np.sin(angle)).mean(axis=1)
        return share * np.pi * np.diff(edges_deg**2)
