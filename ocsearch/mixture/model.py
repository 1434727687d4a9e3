"""The cluster: a round profile on the sky, and one velocity with a small spread."""

from dataclasses import dataclass, replace
from math import hypot, inf, log, nan, radians
from typing import Any, Self

import numpy as np

from ocsearch.candidates import Candidate
from ocsearch.core.kernels import for_kernels_too, kernel
from ocsearch.sky.frames import Plane
from ocsearch.sky.scales import angle_deg, is_diffuse, motion_mas_yr
from ocsearch.stars import Floats

#: Log-normal priors, as (median, width in ln), that span the clusters of Hunt & Reffert 2024.
R50_PC = (2.5, 0.65)
DISPERSION_KM_S = (0.55, 0.55)
#: What Gaia's systematic errors add between stars a few arcminutes apart (Lindegren et al. 2021, section 5.6).
SCATTER_MAS_YR, SCATTER_MAS = 0.012, 0.008


@for_kernels_too
def width_of(slope: Any) -> Any:
    """r50² / a² of the `profile` of a slope."""
    return 2 ** (1 / (slope - 1)) - 1


def profile(radius_squared: Floats, slope: Floats | float) -> Floats:
    """(1 + r²/a²)^-slope (Elson, Fall & Freeman 1987), with r in half-member radii. Plummer's slope is 2."""
    return (1 + radius_squared * width_of(slope)) ** -slope


@kernel
def spread_of(r50_deg: float, mean: Floats, dispersion_mas_yr: float) -> Floats:
    """The packed intrinsic covariance. The cluster is as deep as it is wide, and depth scales all three values."""
    depth, motion = 0.8 * radians(r50_deg), dispersion_mas_yr**2 + SCATTER_MAS_YR**2
    u, v, p = depth * mean[0], depth * mean[1], depth * mean[2]
    return np.array((u * u + motion, v * v + motion, p * p + SCATTER_MAS**2, u * v, u * p, v * p))


@for_kernels_too
def local_axes(x: Any, y: Any) -> tuple[tuple[Any, Any, Any], ...]:
    """The directions of motion along x, motion along y and sight at points of a plane, in the plane's own axes.

    They turn a cluster's one velocity into each star's motion, perspective included.
    """
    x, y = np.radians(x), np.radians(y)
    s = np.sqrt(1 - (x * x + y * y) / 4)
    return (1 - x * x / 2, -x * y / 2, -x * s), (-x * y / 2, 1 - y * y / 2, -y * s), (x * s, y * s, 2 * s * s - 1)


@kernel
def _perspective(x0: float, y0: float, motion: tuple[float, ...], x: Floats, y: Floats) -> tuple[Floats, Floats]:
    along_x, along_y, sight = local_axes(x0, y0)
    shift, lever = np.empty((2, len(x))), np.empty((2, len(x)))
    for i in range(len(x)):
        for a, axis in enumerate(local_axes(x[i], y[i])[:2]):
            lever[a, i] = _dot(sight, axis)
            across = motion[0] * _dot(along_x, axis) + motion[1] * _dot(along_y, axis)
            shift[a, i] = across + motion[2] * lever[a, i] - motion[a]
    return shift, lever


@kernel
def _dot(one: tuple[float, ...], other: tuple[float, ...]) -> float:
    return one[0] * other[0] + one[1] * other[1] + one[2] * other[2]


@dataclass(frozen=True)
class Model:
    """A cluster on a sample's plane."""

    x: float
    y: float
    r50_deg: float
    #: Motion along x, motion along y and parallax at the centre.
    mean: Floats
    dispersion_mas_yr: float
    #: The speed along the line of sight as a motion: it makes a nearby cluster seem to shrink.
    receding_mas_yr: float = 0.0
    slope: float = 3.0
    #: Members in each bin of G, and the twin's strength, where a fit has found them: the next fit starts there.
    counts: Floats | None = None
    twin: float = 0.0
    most_twin: float = inf
    #: Whether a fit may change only its number of members. One of several groups would else slide onto the others.
    is_held: bool = False
    #: As in `Candidate`.
    family: float = nan
    is_envelope: bool = False

    @classmethod
    def at(cls, x: float, y: float, r50_deg: float, mean: Floats) -> Self:
        """A first guess, with the usual dispersion."""
        return cls(x, y, r50_deg, mean, motion_mas_yr(DISPERSION_KM_S[0], mean[2]))

    @classmethod
    def of(cls, candidate: Candidate, plane: Plane) -> Self:
        x, y = plane.project(candidate.ra, candidate.dec)
        cos, sin = plane.twist(candidate.ra, candidate.dec)
        east, north = candidate.pmra, candidate.pmdec
        mean = np.array([cos * east - sin * north, sin * east + cos * north, candidate.parallax])
        r50_deg = candidate.r50_deg if candidate.r50_deg > 0 else angle_deg(R50_PC[0], candidate.parallax)
        usual = cls.at(float(x), float(y), r50_deg, mean)
        dispersion = candidate.dispersion_mas_yr if candidate.dispersion_mas_yr > 0 else usual.dispersion_mas_yr
        return replace(
            usual, dispersion_mas_yr=dispersion, receding_mas_yr=candidate.receding_mas_yr, slope=candidate.slope
        )

    def candidate(self, plane: Plane) -> Candidate:
        ra, dec = plane.deproject(self.x, self.y)
        cos, sin = plane.twist(ra, dec)
        along_x, along_y, parallax = self.mean.tolist()
        east, north = float(cos * along_x + sin * along_y), float(cos * along_y - sin * along_x)
        return Candidate(
            *(float(ra), float(dec), east, north, parallax, self.r50_deg),
            dispersion_mas_yr=self.dispersion_mas_yr,
            receding_mas_yr=self.receding_mas_yr,
            slope=self.slope,
            family=self.family,
            is_envelope=self.is_envelope,
        )

    @property
    def is_diffuse(self) -> bool:
        return self.is_envelope or is_diffuse(self.r50_deg, self.mean[2], self.dispersion_mas_yr)

    def spread(self) -> Floats:
        return spread_of(float(self.r50_deg), self.mean, float(self.dispersion_mas_yr))

    def perspective(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """How the motion at (x, y) differs from the centre's, and how that grows with the receding speed."""
        return _perspective(float(self.x), float(self.y), (*self.mean[:2].tolist(), float(self.receding_mas_yr)), x, y)

    def perspective_bound(self, radius_deg: float) -> float:
        """About how far perspective moves the motions within a radius, in mas/yr."""
        angle = radians(radius_deg) / 2
        return angle * hypot(self.receding_mas_yr, angle * hypot(*self.mean[:2]))

    def has_perspective(self) -> bool:
        """Whether 40 km/s along the line of sight would show against the dispersion."""
        shift = radians(2 * self.r50_deg) * motion_mas_yr(40, self.mean[2])
        return shift > 0.3 * hypot(self.dispersion_mas_yr, SCATTER_MAS_YR)

    def size_prior(self, r50_deg: Floats | float) -> Floats:
        """ln of the prior on the half-member radius, 0 at its peak."""
        return -0.5 * (np.log(r50_deg / angle_deg(R50_PC[0], self.mean[2])) / R50_PC[1]) ** 2

    @property
    def usual_mas_yr(self) -> float:
        """The median of the dispersion's prior."""
        return motion_mas_yr(DISPERSION_KM_S[0], self.mean[2])

    def warmth(self) -> float:
        """How far the dispersion lies above the usual one, in widths of its prior."""
        return log(self.dispersion_mas_yr / self.usual_mas_yr) / DISPERSION_KM_S[1]
