"""The stars around a cluster model: those that move like it one by one, all the others as counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocsearch.mixture.background import Background
from ocsearch.mixture.model import Model
from ocsearch.mixture.sample import BINS, Sample
from ocsearch.mixture.student import density
from ocsearch.stars import Floats, Integers

#: Ring edges in units of the cone's radius: four rings to a doubling, which make one zone.
RINGS_A_ZONE, ZONES = 4, 8
EDGES = np.append(0, 2.0 ** (np.arange(1 - RINGS_A_ZONE * ZONES, 1) / RINGS_A_ZONE))
RING_RADII = np.sqrt((EDGES[1:] ** 2 + EDGES[:-1] ** 2) / 2)
_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])

#: A star this much likelier in the field than in the cluster is only counted.
LEAST_RATIO = 0.02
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
    #: Whether the faintest bins were left out.
    is_trimmed: bool

    @classmethod
    def around(cls, model: Model, sample: Sample, background: Background, most_stars: int) -> Self:
        """Gather a cone. Where it holds over ``most_stars``, the faintest bins are left out."""
        sparse_deg = np.sqrt(LEAST_STARS * sample.footprint.area_deg2 / (np.pi * len(sample)))
        radius_deg = max(REACH * model.r50_deg, sparse_deg)
        stars = sample.within(model.x, model.y, radius_deg)
        is_trimmed = len(stars) > most_stars
        if is_trimmed:
            g_bin = sample.g_bin[stars]
            stars = stars[g_bin < max(np.bincount(g_bin).cumsum().searchsorted(most_stars, "right"), 1)]
        x, y, g_bin, free = sample.x[stars], sample.y[stars], sample.g_bin[stars], background.free[stars]
        values, errors = sample.values.take(stars, 1), sample.errors.take(stars, 1)
        if model.has_perspective():
            values[:2] -= model.perspective(x, y)[0]
        offsets = np.array([x - model.x, y - model.y])
        doublings = 0.5 * np.log2((offsets[0] ** 2 + offsets[1] ** 2) / radius_deg**2 + 1e-30)
        ring = (len(RING_RADII) + RINGS_A_ZONE * doublings).clip(0, len(RING_RADII) - 1).astype(int)
        counts = np.bincount(g_bin * ZONES + ring // RINGS_A_ZONE, free, BINS * ZONES).reshape(BINS, ZONES)

        field_density = background.density[stars]
        kept = np.flatnonzero(density(values, errors, model.mean, model.spread())[0] > LEAST_RATIO * field_density)

        points = radius_deg * RING_RADII[:, None] * _DIRECTIONS[:, None, :]
        covered = sample.footprint.contains(model.x + points[0], model.y + points[1])
        # A ring that holds a star is never wholly outside the footprint, whatever the grid says.
        rays = np.maximum(covered.sum(axis=1), 0.5 * (np.bincount(ring, minlength=len(RING_RADII)) > 0)) + 1e-9
        ring_areas = np.pi * radius_deg**2 * np.diff(EDGES**2) * rays / len(_ANGLES)
        own = (
            each.take(kept, -1)
            for each in (stars, offsets, values, errors, field_density, free, sample.g_mag[stars], g_bin, ring)
        )
        return cls(
            model.x, model.y, radius_deg, *own, counts, ring_areas, (points * covered).sum(axis=2) / rays, is_trimmed
        )  # type: ignore[call-arg]
