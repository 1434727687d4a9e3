"""The stars around a cluster model: those that move like it one by one, all the others as counts."""

from dataclasses import dataclass
from typing import NamedTuple, Self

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
_POINTS = RING_RADII[:, None] * np.array([np.cos(_ANGLES), np.sin(_ANGLES)])[:, None]
_RAY_AREAS = np.pi * np.diff(EDGES**2) / len(_ANGLES)

#: A star whose motion and parallax are less likely than this in the cluster, over the field, is only counted.
LEAST_RATIO = 0.03
#: A cone spans this many half-member radii, which hold 97% of a Plummer sphere, and enough sky for this many stars,
#: which give the field's density in each bin of G to about a tenth.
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
    #: Times the cluster's share within the table's window, which normalises the cluster's density there.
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
        radius_deg = float(max(REACH * model.r50_deg, sample.radius_holding(LEAST_STARS)))
        spread = model.spread()
        roughly = spread[:3] + np.array([1, 1, 0]) * model.perspective_bound(radius_deg) ** 2
        stars, ring, counts = _gather(
            _Stars(sample.x, sample.y, sample.values, sample.errors, sample.g_bin, background.density, background.free),
            _Circle(float(model.x), float(model.y), radius_deg, sample.runs(model.x, model.y, radius_deg)),
            _Motion(model.mean, spread, roughly),
        )
        g_bin, in_ring = sample.g_bin[stars], counts.any(axis=0)
        bins = max(int(np.bincount(g_bin, minlength=BINS).cumsum().searchsorted(most_stars, "right")), 1)
        if bins < BINS:
            counts[bins:] = 0
            stars, ring, g_bin = stars[g_bin < bins], ring[g_bin < bins], g_bin[g_bin < bins]
        x, y, values = sample.x[stars], sample.y[stars], sample.values.take(stars, 1)
        if model.has_perspective():
            values[:2] -= model.perspective(x, y)[0]

        points = radius_deg * _POINTS
        covered = sample.footprint.contains(model.x + points[0], model.y + points[1])
        # A ring that holds a star is never wholly outside the footprint, whatever the grid says.
        rays = np.maximum(covered.sum(axis=1), 0.5 * in_ring) + 1e-9
        errors = sample.errors.take(stars, 1)
        return cls(
            x=model.x,
            y=model.y,
            radius_deg=radius_deg,
            stars=stars,
            offsets=np.array([x - model.x, y - model.y]),
            values=values,
            errors=errors,
            field_density=background.density[stars] * sample.window.share(model.mean, spread, errors),
            free=background.free[stars],
            g_mag=sample.g_mag[stars],
            g_bin=g_bin,
            ring=ring,
            counts=counts.reshape(BINS, ZONES, RINGS_A_ZONE).sum(axis=2),
            ring_areas=radius_deg**2 * _RAY_AREAS * rays,
            ring_offsets=np.einsum("ark,rk->ar", points, 1.0 * covered) / rays,
            bins=bins,
        )


class _Stars(NamedTuple):
    x: Floats
    y: Floats
    values: Floats
    errors: Floats
    g_bin: Integers
    field_density: Floats
    free: Floats


class _Circle(NamedTuple):
    x: float
    y: float
    radius: float
    #: As `Sample.runs` gives them.
    runs: Integers


class _Motion(NamedTuple):
    mean: Floats
    spread: Floats
    #: The spread's variances, widened by perspective.
    roughly: Floats


@kernel
def _gather(stars: _Stars, circle: _Circle, motion: _Motion) -> tuple[Integers, Integers, Floats]:
    """The stars of a circle that may be members, with their rings; and all its stars, counted by bin and ring."""
    size = (circle.runs[:, 1] - circle.runs[:, 0]).sum() + 1
    chosen, rings, counts, found = np.empty(size, np.int64), np.empty(size, np.int64), np.zeros((BINS, RINGS)), 0
    for run in range(len(circle.runs)):
        first, end = circle.runs[run, 0], circle.runs[run, 1]
        powers, margins = _sift(stars, circle, motion, first, end)
        # A float's exponent is the whole part of its log2, which needs no logarithm.
        bits, g_bin, free = powers.view(np.int64), stars.g_bin[first:end], stars.free[first:end]
        for i in range(len(bits)):
            ring = max(RINGS + (bits[i] >> 52) - 1023, 0)
            if ring < RINGS:
                counts[g_bin[i], ring] += free[i]
                chosen[found], rings[found] = first + i, ring
                found += margins[i] > 0
    return chosen[:found].copy(), rings[:found].copy(), counts


@kernel
def _sift(stars: _Stars, circle: _Circle, motion: _Motion, first: int, end: int) -> tuple[Floats, Floats]:
    """Of a run of stars: (r / the circle's radius) ** `RINGS_A_ZONE`, and what is positive if it may be a member.

    It may if t(0.9 chi²) / sqrt(prod(errors + spread)) > `LEAST_RATIO` field_density, where t is the Student t and
    chi² = sum((values - mean)² / (errors + roughly)). The 0.9 allows for the correlations, left out.
    """
    x, y, field = stars.x[first:end], stars.y[first:end], stars.field_density[first:end]
    chi2, volume, powers = np.zeros(len(x)), np.ones(len(x)), np.empty(len(x))
    for axis in range(3):
        values, errors = stars.values[axis, first:end], stars.errors[axis, first:end]
        mean, spread, roughly = motion.mean[axis], motion.spread[axis], motion.roughly[axis]
        for i in range(len(x)):
            chi2[i] += (values[i] - mean) ** 2 / (errors[i] + roughly)
            volume[i] *= errors[i] + spread
    for i in range(len(x)):
        powers[i] = (((x[i] - circle.x) ** 2 + (y[i] - circle.y) ** 2) / circle.radius**2) ** (RINGS_A_ZONE // 2)
        wide = (1 + 0.9 / DEGREES * chi2[i]) ** 6
        volume[i] = PEAK**2 - (LEAST_RATIO * field[i] * wide) ** 2 * volume[i]
    return powers, volume
