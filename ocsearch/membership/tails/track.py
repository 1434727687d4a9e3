"""Where a cluster's lost stars should now be, and how they should move.

Offsets from the cluster are taken in the Galaxy's cylinder (outwards, forwards and upwards, in pc and km/s), in which a
tail is straight. They grow linearly with those at which the stars left, so six test particles beside the cluster's past
orbit give the covariance today of stars that left at any time.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ocsearch.core.kernels import for_kernels_too, kernel
from ocsearch.measure.potential import Potential
from ocsearch.sky import pixels
from ocsearch.sky.frames import ICRS_TO_GALACTIC, chord_to_deg, length, sky_axes
from ocsearch.sky.galaxy import galactocentric, galactocentric_velocity, heliocentric
from ocsearch.sky.pixels import Cover
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Mask

# The streams' widths were chosen on the simulated tails of scripts/measure/validate_tails.py. The rest is judgement.
#: Stars are sought this far ahead of the cluster and behind it, and this far from the tails' axis. Within the third
#: number, the tails' mean velocity is taken not to change with position.
REACH_PC, WIDTH_PC, RIGID_PC = 300.0, 80.0, 20.0
#: Stars that left between two of these times form one stream; earlier ones are mostly beyond reach. The cluster may be
#: older or younger than fitted by these factors.
EPOCHS_MYR, YOUNGER, OLDER = (0.0, 30.0, 80.0, 200.0, 600.0), 0.7, 1.4
#: A star leaves this many Jacobi radii inside or outside the orbit, give or take the second number, and keeps this
#: fraction of the cluster's angular speed.
ESCAPE_RADII, ESCAPE_SCATTER, COROTATION = 1.5, 0.5, 0.5
#: Most stars drift out through the Lagrange points; encounters and passing clouds throw a fraction out faster.
SLOW_KM_S, FAST_KM_S, FAST_FRACTION = 0.4, 1.2, 0.15
#: The corona was born around the cluster or left with its gas, with the size and dispersion of a molecular cloud.
CORONA_PC, CORONA_KM_S = 12.0, 1.0
#: How gently a cluster lost its stars is not known, so each stream comes at these scales, for the fit to blend.
SCALES = (0.55, 1.0)
#: What a smooth potential leaves out; and the orbit's step, a hundredth of a turn.
BLUR_PC, BLUR_KM_S, STEP_MYR = 2.0, 0.15, 2.0
#: This many spheres along the axis, each of this many widths in radius, leave no gap in the volume that is searched.
SPHERES, SPHERE_WIDTHS = 17, 1.08

#: ICRS vectors times this are in the disc's axes.
_TO_DISC = ICRS_TO_GALACTIC.T @ (galactocentric(np.eye(3)) - galactocentric(np.zeros(3)))
_SUN_PC, _SUN_KM_S = galactocentric(np.zeros(3)), galactocentric_velocity(np.zeros(3))


def sight_axes(ra: Floats, dec: Floats) -> Floats:
    """East, north and the line of sight of each star, in the disc's axes: shape (stars, 3, 3)."""
    axes = sky_axes(ra, dec)
    return (axes.reshape(-1, 3) @ _TO_DISC).reshape(axes.shape)


def _cylinder_axes(position: Floats) -> Floats:
    """Outwards, forwards and upwards at galactocentric positions: shape (..., 3, 3)."""
    x, y = np.moveaxis(position[..., :2], -1, 0) / length(position[..., 0], position[..., 1])
    return np.stack([x, y, 0 * x, y, -x, 0 * x, 0 * x, 0 * x, 0 * x + 1], -1).reshape(*x.shape, 3, 3)


@for_kernels_too
def _in_cylinder(x: Any, y: Any, z: Any, centre: Any) -> tuple[Any, Any, Any]:
    """A galactocentric position as offsets from a ``centre`` that is less than a quarter of a turn away."""
    x0, y0, z0 = centre[0], centre[1], centre[2]
    radius = np.sqrt(x0 * x0 + y0 * y0)
    return np.sqrt(x * x + y * y) - radius, radius * np.arctan((x * y0 - y * x0) / (x * x0 + y * y0)), z - z0


@dataclass(frozen=True)
class Track:
    """The streams of one cluster, each a normal distribution of the six offsets about zero."""

    #: The cluster's, galactocentric.
    position: Floats
    velocity: Floats
    #: Of shape (streams, 6, 6).
    covariances: Floats
    #: The fraction of the lost stars to expect in each.
    fractions: Floats

    @classmethod
    def of(
        cls, place: Floats, km_s: Floats, errors: Floats, age_myr: float, jacobi_pc: float, potential: Potential
    ) -> Self:
        """From the heliocentric ``place`` and ``km_s`` in the disc's axes, and the velocity's covariance."""
        position, velocity, longest = place + _SUN_PC, km_s + _SUN_KM_S, min(OLDER * age_myr, EPOCHS_MYR[-1])
        myr, growth = _growth(position, velocity, longest, potential)

        def stream(source: Floats, first: float, last: float) -> Floats:
            grown = growth[(myr >= first) & (myr <= last)]
            return (grown @ source @ grown.transpose(0, 2, 1)).mean(axis=0)

        omega = np.linalg.norm(velocity[:2]) / np.linalg.norm(position[:2])
        escape = ESCAPE_RADII * jacobi_pc * np.array([1, 0, 0, 0, COROTATION * omega, 0])
        size_pc = ESCAPE_SCATTER * jacobi_pc
        slow, fast = (np.outer(escape, escape) + _isotropic(size_pc, km_s) for km_s in (SLOW_KM_S, FAST_KM_S))
        edges = [each for each in EPOCHS_MYR if each < YOUNGER * longest] + [longest]
        streams = [(stream(slow, *span), (1 - FAST_FRACTION) * np.ptp(span) / longest) for span in pairwise(edges)]
        recent = min(longest, EPOCHS_MYR[-2])
        streams.append((stream(fast, 0, recent), FAST_FRACTION * recent / longest))
        if age_myr < EPOCHS_MYR[-1]:
            streams.append((stream(_isotropic(CORONA_PC, CORONA_KM_S), YOUNGER * age_myr, longest), 1.0))
        covariances, fractions = map(np.array, zip(*streams, strict=True))
        covariances = np.concatenate([covariances * each**2 for each in SCALES])
        fractions = np.tile(fractions / fractions.sum() / len(SCALES), len(SCALES))
        axes = _cylinder_axes(position)
        covariances[:, 3:, 3:] += axes @ errors @ axes.T
        return cls(position, velocity, covariances + _isotropic(BLUR_PC, BLUR_KM_S), fractions)

    @cached_property
    def _total(self) -> Floats:
        return np.tensordot(self.fractions, self.covariances, 1)

    @cached_property
    def axis(self) -> Floats:
        """The direction of the tails, forwards."""
        longest = np.linalg.eigh(self._total[:3, :3])[1][:, -1]
        return longest * np.sign(longest[1])

    def holds(self, offsets: Floats) -> Mask:
        """Which offsets in position lie where stars are sought."""
        along = offsets @ self.axis
        return (abs(along) < REACH_PC) & (np.einsum("ij,ij->i", offsets, offsets) - along**2 < WIDTH_PC**2)

    def place(self, directions: Floats, parallax: Floats) -> Floats:
        """The offsets in position of stars in these ICRS directions."""
        x, y, z = (directions @ _TO_DISC).T * (1000 / parallax) + _SUN_PC[:, None]
        return np.array(_in_cylinder(x, y, z, self.position)).T

    def offsets(self, axes: Floats, parallax: Floats, motions: Floats) -> tuple[Floats, Floats]:
        """Stars' six offsets, with velocities along their own ``axes``, and the rotation from the cylinder's to those.

        The columns of ``motions`` are pmra, pmdec and the radial velocity.
        """
        offsets, rotation = np.empty((len(axes), 6)), np.empty(axes.shape)
        own = self.position, _cylinder_axes(self.position) @ self.velocity
        _six_offsets(axes, parallax, np.ascontiguousarray(motions.T), *own, offsets, rotation)
        return offsets, rotation

    def residuals(self, offsets: Floats, rotation: Floats) -> Floats:
        """How each star's velocity, along its own axes, differs from that of the tails as a whole at its place."""
        slope = np.linalg.solve(self._total[:3, :3] + RIGID_PC**2 * np.eye(3), self._total[:3, 3:])
        return offsets[:, 3:] - np.einsum("nij,nj->ni", rotation, offsets[:, :3] @ slope)

    @cached_property
    def _bounding_spheres(self) -> tuple[Floats, Floats, float]:
        """The ICRS directions, the distances and the radius of the `SPHERES`."""
        outwards, forwards, upwards = np.outer(self.axis, np.linspace(-REACH_PC, REACH_PC, SPHERES))
        radius = np.hypot(*self.position[:2])
        across = (radius + outwards) * np.array([np.cos(forwards / radius), np.sin(forwards / radius)])
        centres = np.column_stack([*across, self.position[2] + upwards]) @ _cylinder_axes(self.position)
        centres = heliocentric(centres) @ ICRS_TO_GALACTIC
        distances = np.linalg.norm(centres, axis=1)
        return centres / distances[:, None], distances, SPHERE_WIDTHS * WIDTH_PC

    @cached_property
    def parallaxes(self) -> tuple[float, float]:
        """The minimum and the maximum in the volume that is searched."""
        _, distances, radius = self._bounding_spheres
        return 1000 / float(distances.max() + radius), 1000 / max(float(distances.min() - radius), 1e-3)

    def cover(self) -> Cover:
        """The sky of the volume that is searched."""
        directions, distances, radius = self._bounding_spheres
        wide_deg = np.where(distances > radius, np.degrees(np.arcsin(np.minimum(radius / distances, 1))), 180)

        def distance_deg(vectors: Floats) -> Floats:
            return (chord_to_deg(np.sqrt(abs(2 - 2 * vectors @ directions.T))) - wide_deg).min(axis=1)

        return Cover.within(distance_deg, 0.0, pixels.order_for(wide_deg.min() / 2))


@kernel
def _six_offsets(
    axes: Floats, parallax: Floats, motions: Floats, centre: Floats, velocity: Floats, offsets: Floats, rotation: Floats
) -> None:
    """Fill the results of `Track.offsets`. The cluster's ``velocity`` is along the cylinder's axes."""
    for i in range(len(axes)):
        pc = 1000 / parallax[i]
        x, y, z = pc * axes[i, 2, 0] + _SUN_PC[0], pc * axes[i, 2, 1] + _SUN_PC[1], pc * axes[i, 2, 2] + _SUN_PC[2]
        offsets[i, 0], offsets[i, 1], offsets[i, 2] = _in_cylinder(x, y, z, centre)
        cos, sin = x / np.sqrt(x * x + y * y), y / np.sqrt(x * x + y * y)
        for k in range(3):
            u, v, w = axes[i, k, 0], axes[i, k, 1], axes[i, k, 2]
            rotation[i, k, 0], rotation[i, k, 1], rotation[i, k, 2] = cos * u + sin * v, sin * u - cos * v, w
            seen = motions[k, i] * (KM_S_PER_AU_YR / parallax[i] if k < 2 else 1.0)
            for j in range(3):
                seen += axes[i, k, j] * _SUN_KM_S[j] - rotation[i, k, j] * velocity[j]
            offsets[i, 3 + k] = seen


def _isotropic(size_pc: float, speed_km_s: float) -> Floats:
    return np.diag(np.repeat([size_pc**2, speed_km_s**2], 3))


def _growth(position: Floats, velocity: Floats, myr: float, potential: Potential) -> tuple[Floats, Floats]:
    """Times in the past, and for each the matrix that turns offsets then into offsets now."""
    steps, shifts = int(myr / STEP_MYR) + 1, np.vstack([np.zeros(6), np.sqrt(_isotropic(0.01, 0.001))])
    positions, velocities = potential.integrate(position + shifts[:, :3], velocity + shifts[:, 3:], -myr, steps)
    rotated = np.einsum("tnij,tnj->tni", _cylinder_axes(positions), velocities)
    x, y, z = np.moveaxis(positions, -1, 0)
    placed = np.stack(_in_cylinder(x, y, z, (x[:, :1], y[:, :1], z[:, :1])), -1)
    offsets = np.concatenate([placed, rotated - rotated[:, :1]], -1)[:, 1:]
    return np.linspace(0, myr, steps + 1), np.linalg.solve(offsets, offsets[0]).transpose(0, 2, 1)
