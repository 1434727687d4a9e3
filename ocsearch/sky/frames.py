"""Frames and projections. Everything goes through unit vectors, so RA 0, l 0 and the poles are not special."""

from dataclasses import dataclass
from functools import cached_property
from math import factorial, pi, sqrt

import numpy as np
from numpy.typing import ArrayLike

from ocsearch.core.kernels import kernel, polynomial
from ocsearch.stars import Floats, Stars, columns

#: Rows are the Galactic axes in ICRS (Hipparcos catalogue, volume 1, equation 1.5.11).
ICRS_TO_GALACTIC = np.array(
    [
        [-0.0548755604162154, -0.8734370902348850, -0.4838350155487132],
        [+0.4941094278755837, -0.4448296299600112, +0.7469822444972189],
        [-0.8676661490190047, -0.1980763734312015, +0.4559837761750669],
    ]
)
#: The Taylor series of cos(x) and of sin(x) / x, in x². Within 45 degrees they reach double precision.
_COSINE, _SINE = (tuple((-1) ** k / factorial(2 * k + odd) for k in range(8, -1, -1)) for odd in (0, 1))


@kernel
def _cos_sin(degrees: float) -> tuple[float, float]:
    """From the series at a quarter of the angle, doubled twice. Unlike the C library's functions, that vectorises."""
    quarter = (degrees - 360 * np.rint(degrees / 360)) * (pi / 720)
    cos, sin = polynomial(_COSINE, quarter * quarter), quarter * polynomial(_SINE, quarter * quarter)
    cos, sin = 1 - 2 * sin * sin, 2 * sin * cos
    return 1 - 2 * sin * sin, 2 * sin * cos


def _paired(lon: ArrayLike, lat: ArrayLike) -> Floats:
    """A new array of shape (2, ...) that holds both, broadcast."""
    lon, lat = np.asarray(lon), np.asarray(lat)
    both = np.empty((2, *np.broadcast(lon, lat).shape))
    both[0], both[1] = lon, lat
    return both


def unit_vectors(lon: ArrayLike, lat: ArrayLike) -> Floats:
    """Directions, of shape (..., 3), from longitudes and latitudes in degrees."""
    angles = _paired(lon, lat)
    vectors = np.empty((*angles.shape[1:], 3))
    _directions(angles.reshape(2, -1), vectors.reshape(-1))
    return vectors


@kernel
def _directions(angles: Floats, vectors: Floats) -> None:
    for i in range(angles.shape[1]):
        (cos, sin), (across, up) = _cos_sin(angles[0, i]), _cos_sin(angles[1, i])
        vectors[3 * i], vectors[3 * i + 1], vectors[3 * i + 2] = across * cos, across * sin, up


def lon_lat(vectors: Floats) -> tuple[Floats, Floats]:
    """Longitudes (0 to 360) and latitudes in degrees of vectors of any length."""
    x, y, z = vectors[..., 0], vectors[..., 1], vectors[..., 2]
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, length(x, y)))


def length(x: Floats, y: Floats | float) -> Floats:
    """`np.hypot` without its care for overflow, which makes that five times slower."""
    return np.sqrt(x * x + y * y)


def sky_axes(lon: ArrayLike, lat: ArrayLike) -> Floats:
    """Of shape (..., 3, 3): the directions in which longitude and latitude grow, and the line of sight."""
    angles = _paired(lon, lat)
    axes = np.empty((*angles.shape[1:], 3, 3))
    _axes(angles.reshape(2, -1), axes.reshape(-1))
    return axes


@kernel
def _axes(angles: Floats, axes: Floats) -> None:
    for i in range(angles.shape[1]):
        (cos, sin), (across, up) = _cos_sin(angles[0, i]), _cos_sin(angles[1, i])
        for k, value in enumerate((-sin, cos, 0.0, -up * cos, -up * sin, across, across * cos, across * sin, up)):
            axes[9 * i + k] = value


def east_north(lon: ArrayLike, lat: ArrayLike) -> tuple[Floats, Floats]:
    """The first two of the `sky_axes`."""
    axes = sky_axes(lon, lat)
    return axes[..., 0, :], axes[..., 1, :]


def to_galactic(ra: ArrayLike, dec: ArrayLike) -> tuple[Floats, Floats]:
    """(l, b) in degrees."""
    return lon_lat(unit_vectors(ra, dec) @ ICRS_TO_GALACTIC.T)


def from_galactic(lon: ArrayLike, lat: ArrayLike) -> tuple[Floats, Floats]:
    """(ra, dec) in degrees."""
    return lon_lat(unit_vectors(lon, lat) @ ICRS_TO_GALACTIC)


def chord_to_deg(chord: Floats) -> Floats:
    """The angle between unit vectors that are a given distance apart."""
    return np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))


def separation_deg(lon: ArrayLike, lat: ArrayLike, other_lon: ArrayLike, other_lat: ArrayLike) -> Floats:
    """Great-circle angles, with broadcasting."""
    return chord_to_deg(np.linalg.norm(unit_vectors(lon, lat) - unit_vectors(other_lon, other_lat), axis=-1))


def mean_position(lon: ArrayLike, lat: ArrayLike, weights: Floats | None = None) -> tuple[float, float]:
    """The direction of the mean unit vector."""
    vectors = unit_vectors(lon, lat)
    mean_lon, mean_lat = lon_lat((np.ones(len(vectors)) if weights is None else np.asarray(weights)) @ vectors)
    return float(mean_lon), float(mean_lat)


@dataclass(frozen=True)
class Plane:
    """Lambert's equal-area projection about a centre, in degrees east (x) and north (y).

    Areas are exact, so a uniform field stays uniform however wide it is.
    """

    ra: float
    dec: float

    @cached_property
    def axes(self) -> Floats:
        """Rows: east, north and the line of sight at the centre."""
        return sky_axes(self.ra, self.dec)

    def project(self, ra: ArrayLike, dec: ArrayLike) -> tuple[Floats, Floats]:
        """(x, y) of sky positions."""
        return self._mapped(ra, dec, is_twist=False)

    def deproject(self, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        """(ra, dec) of points of the plane."""
        x, y = np.broadcast_arrays(np.radians(x), np.radians(y))
        squared = x**2 + y**2
        scale = np.sqrt(1 - squared / 4)
        return lon_lat(np.stack([scale * x, scale * y, 1 - squared / 2], axis=-1) @ self.axes)

    def twist(self, ra: ArrayLike, dec: ArrayLike) -> tuple[Floats, Floats]:
        """Cosine and sine of the angle, anticlockwise, from the plane's x axis to the local east at each position.

        Meridians converge, so east points another way at each star. Rotating (pmra, pmdec) by this angle puts all
        proper motions on the plane's axes.
        """
        return self._mapped(ra, dec, is_twist=True)

    def _mapped(self, ra: ArrayLike, dec: ArrayLike, is_twist: bool) -> tuple[Floats, Floats]:
        both = _paired(ra, dec)
        _on_plane(float(self.ra), float(self.dec), is_twist, both.reshape(2, -1))
        return both[0], both[1]

    def proper_motions(self, stars: Stars) -> Floats:
        """Proper motions along the plane's x and y, of shape (stars, 2)."""
        cos, sin = self.twist(stars["ra"], stars["dec"])
        pmra, pmdec = columns(stars, ("pmra", "pmdec")).T
        return np.array([cos * pmra - sin * pmdec, sin * pmra + cos * pmdec]).T


@kernel
def _on_plane(ra0: float, dec0: float, is_twist: bool, both: Floats) -> None:
    """Replace each (ra, dec) by `Plane.project` of it, or by `Plane.twist`. At an angle c from the centre, these are

        sqrt(2 / (1 + cos c)) (cos dec sin a,  cos dec0 sin dec - sin dec0 cos dec cos a)
        (cos dec0 cos dec + (1 + sin dec0 sin dec) cos a,  (sin dec0 + sin dec) sin a) / (1 + cos c)

    where a = ra - ra0.
    """
    own_across, own_up = _cos_sin(dec0)
    for i in range(both.shape[1]):
        (cos, sin), (across, up) = _cos_sin(both[0, i] - ra0), _cos_sin(both[1, i])
        near = 1 + own_across * across * cos + own_up * up
        inverse = 1 / (1e-12 if near < 1e-12 else near)
        if is_twist:
            both[0, i] = (own_across * across + (1 + own_up * up) * cos) * inverse
            both[1, i] = (own_up + up) * sin * inverse
        else:
            scale = sqrt(2 * inverse) * (180 / pi)
            both[0, i], both[1, i] = scale * across * sin, scale * (own_across * up - own_up * across * cos)
