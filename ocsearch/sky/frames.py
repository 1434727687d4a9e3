"""Frames and projections. Everything goes through unit vectors, so RA 0, l 0 and the poles are not special."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ocsearch.stars import Floats, Stars, columns

#: Rows are the Galactic axes in ICRS (Hipparcos catalogue, volume 1, equation 1.5.11).
ICRS_TO_GALACTIC = np.array(
    [
        [-0.0548755604162154, -0.8734370902348850, -0.4838350155487132],
        [+0.4941094278755837, -0.4448296299600112, +0.7469822444972189],
        [-0.8676661490190047, -0.1980763734312015, +0.4559837761750669],
    ]
)


def unit_vectors(lon: ArrayLike, lat: ArrayLike) -> Floats:
    """Directions, of shape (..., 3), from longitudes and latitudes in degrees."""
    lon, lat = np.broadcast_arrays(np.radians(lon, dtype=float), np.radians(lat, dtype=float))
    across = np.cos(lat)
    return np.stack([across * np.cos(lon), across * np.sin(lon), np.sin(lat)], axis=-1)


def lon_lat(vectors: Floats) -> tuple[Floats, Floats]:
    """Longitudes (0 to 360) and latitudes in degrees of vectors of any length."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def east_north(lon: ArrayLike, lat: ArrayLike) -> tuple[Floats, Floats]:
    """The directions in which longitude and latitude grow."""
    return unit_vectors(np.add(lon, 90.0), 0.0), unit_vectors(lon, np.add(lat, 90.0))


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
    mean_lon, mean_lat = lon_lat(np.average(unit_vectors(lon, lat), axis=0, weights=weights))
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
        return np.array([*east_north(self.ra, self.dec), unit_vectors(self.ra, self.dec)])

    def project(self, ra: ArrayLike, dec: ArrayLike) -> tuple[Floats, Floats]:
        """(x, y) of sky positions."""
        east, north, along = np.moveaxis(unit_vectors(ra, dec) @ self.axes.T, -1, 0)
        scale = np.degrees(np.sqrt(2 / np.maximum(1 + along, 1e-12)))
        return scale * east, scale * north

    def deproject(self, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        """(ra, dec) of points of the plane."""
        x, y = np.broadcast_arrays(np.radians(x), np.radians(y))
        squared = x**2 + y**2
        scale = np.sqrt(1 - squared / 4)
        return lon_lat(np.stack([scale * x, scale * y, 1 - squared / 2], axis=-1) @ self.axes)

    def twist(self, ra: ArrayLike, dec: ArrayLike) -> tuple[Floats, Floats]:
        """Cosine and sine of the angle from the plane's x axis to each star's own east, anticlockwise.

        Turning (pmra, pmdec) by it makes motions comparable across a field, even one around a pole.
        """
        # By Napier's analogies, tan(angle / 2) = tan(half the step in ra) sin(mean dec) / cos(half the step in dec).
        ra, dec = np.asarray(ra, float), np.asarray(dec, float)
        half = np.tan(np.radians(ra - self.ra) / 2) * np.sin(np.radians(dec + self.dec) / 2)
        half /= np.cos(np.radians(dec - self.dec) / 2)
        return 2 / (1 + half**2) - 1, 2 * half / (1 + half**2)

    def motions(self, stars: Stars) -> Floats:
        """Motions along x and y, of shape (stars, 2). Unlike east and north, those axes agree around a pole."""
        cos, sin = self.twist(stars["ra"], stars["dec"])
        pmra, pmdec = columns(stars, ("pmra", "pmdec")).T
        return np.column_stack([cos * pmra - sin * pmdec, sin * pmra + cos * pmdec])
