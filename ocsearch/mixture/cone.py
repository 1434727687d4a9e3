"""The stars around a cluster model: those that move like it one by one, all the others as counts."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.mixture.background import Background
from ocsearch.mixture.model import Model
from ocsearch.mixture.sample import BINS, Sample
from ocsearch.mixture.student import DEGREES, PEAK
from ocsearch.stars import Floats, Integers

#: Ring edges in units of the cone's radius: four rings to a doubling, which make one zone.
RINGS_A_ZONE, ZONES = 4, 8
RINGS = RINGS_A_ZONE * ZONES
EDGES = np.append(0, 2.0 ** (np.arange(1 - RINGS, 1) / RINGS_A_ZONE))
RING_RADII = np.sqrt((EDGES[1:] ** 2 + EDGES[:-1] ** 2) / 2)
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
_RAY_AREAS = np.pi * np.diff(EDGES**2) / len(_ANGLES)

#: A star this much likelier in the field than in the cluster is only counted.
LEAST_RATIO = 0.03
#: A cone spans this many half-member radii, and enough sky to hold this many stars.
REACH, LEAST_STARS = 6.0, 1200


@dataclass(frozen=True)
class Cone:
    x: float
    y: float
    radius_deg: float
    #: The stars that move like the cluster, as indices into the sample, and their own arrays.
    stars: Integers
    offsets: Floats
    values: Floats
    errors: Floats
    field_density: Floats
    free: Floats
    g_mag: Floats
    g_bin: Integers
    ring: Integers
    #: All stars that no other cluster holds, by magnitude bin and zone.
    counts: Floats
    #: The covered area of each ring, and the mean offset of that area (zero unless an edge cuts the ring).
    ring_areas: Floats
    ring_offsets: Floats
    #: How many bins of G it holds, from the brightest.
    bins: int

    @classmethod
    def around(cls, model: Model, sample: Sample, background: Background, most_stars: int) -> Self:
        """Gather a cone. Where over ``most_stars`` move like the cluster, the faintest bins are left out."""
        radius_deg = max(REACH * model.r50_deg, sample.radius_holding(LEAST_STARS))
        first, end = sample.y.searchsorted((model.y - radius_deg, model.y + radius_deg))
        spread = model.spread()
        roughly = spread[:3] + np.array([1, 1, 0]) * model.perspective_bound(radius_deg) ** 2
        stars, ring, counts = _gather(
            sample.x, sample.y, sample.values, sample.errors, sample.g_bin, background.density, background.free,
            first, end, model.x, model.y, radius_deg, model.mean, spread, roughly,
        )  # fmt: skip
        g_bin, in_ring = sample.g_bin[stars], counts.any(axis=0)
        bins = max(int(np.bincount(g_bin, minlength=BINS).cumsum().searchsorted(most_stars, "right")), 1)
        if bins < BINS:
            counts[bins:] = 0
            stars, ring, g_bin = stars[g_bin < bins], ring[g_bin < bins], g_bin[g_bin < bins]
        x, y, values = sample.x[stars], sample.y[stars], sample.values.take(stars, 1)
        if model.has_perspective():
            values[:2] -= model.perspective(x, y)[0]

        points = radius_deg * RING_RADII[:, None] * _DIRECTIONS[:, None, :]
        covered = sample.footprint.contains(model.x + points[0], model.y + points[1])
        # A ring that holds a star is never wholly outside the footprint, whatever the grid says.
        rays = np.maximum(covered.sum(axis=1), 0.5 * in_ring) + 1e-9
        return cls(
            x=model.x,
            y=model.y,
            radius_deg=radius_deg,
            stars=stars,
            offsets=np.array([x - model.x, y - model.y]),
            values=values,
            errors=sample.errors.take(stars, 1),
            field_density=background.density[stars],
            free=background.free[stars],
            g_mag=sample.g_mag[stars],
            g_bin=g_bin,
            ring=ring,
            counts=counts.reshape(BINS, ZONES, RINGS_A_ZONE).sum(axis=2),
            ring_areas=radius_deg**2 * _RAY_AREAS * rays,
            ring_offsets=(points * covered).sum(axis=2) / rays,
            bins=bins,
        )


@kernel
def _gather(
    x: Floats, y: Floats, values: Floats, errors: Floats, g_bin: Integers, field_density: Floats, free: Floats,
    first: int, end: int, x0: float, y0: float, radius: float, mean: Floats, spread: Floats, roughly: Floats,
) -> tuple[Integers, Integers, Floats]:  # fmt: skip
    """The stars of a circle that may be members, with their rings; and all its stars, counted by bin and ring.

    The choice is generous: it ignores correlations, and the variances ``roughly`` allow for perspective.
    """
    stars, rings, found = np.empty(end - first, np.int64), np.empty(end - first, np.int64), 0
    counts = np.zeros((BINS, RINGS))
    for i in range(first, end):
        squared = ((x[i] - x0) ** 2 + (y[i] - y0) ** 2) / radius**2
        if squared < 1:
            ring = min(max(int(RINGS + RINGS_A_ZONE / 2 * math.log2(squared + 1e-30)), 0), RINGS - 1)
            counts[g_bin[i], ring] += free[i]
            chi2, volume = 0.0, 1.0
            for axis in range(3):
                chi2 += (values[axis, i] - mean[axis]) ** 2 / (errors[axis, i] + roughly[axis])
                volume *= errors[axis, i] + spread[axis]
            q = DEGREES / (DEGREES + 0.9 * chi2)
            stars[found], rings[found] = i, ring
            found += PEAK * (q * q * q) * (q * q * q) > LEAST_RATIO * field_density[i] * math.sqrt(volume)
    return stars[:found].copy(), rings[:found].copy(), counts
