"""The part of the sky to which an ingest or a survey is limited."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ocsearch.core.errors import InputError
from ocsearch.sky import frames, pixels
from ocsearch.stars import Integers, Mask


@dataclass(frozen=True)
class Area:
    """A Galactic box, a cone or a set of HEALPix pixels; with no arguments, the whole sky.

    Parameters
    ----------
    box
        (l from, l to, b from, b to) in degrees. Longitude runs upwards, so (350, 10, -5, 5) crosses l = 0.
    cone
        (ra, dec, radius) in degrees.
    healpix
        The order, then nested ICRS pixels.
    """

    box: tuple[float, ...] = ()
    cone: tuple[float, ...] = ()
    healpix: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        box, cone, healpix = self.box, self.cone, self.healpix
        if bool(box) + bool(cone) + bool(healpix) > 1:
            raise InputError("An area is a box, a cone or HEALPix pixels: give only one of them.")
        if box and not (len(box) == 4 and 0 < abs(box[1] - box[0]) <= 360 and -90 <= box[2] < box[3] <= 90):
            raise InputError(f"The box {box} is not l from, l to, b from, b to in degrees, such as 240,246,-2,2.")
        if cone and not (len(cone) == 3 and abs(cone[0]) <= 360 and abs(cone[1]) <= 90 and 0 < cone[2] <= 180):
            raise InputError(f"The cone {cone} is not ra, dec, radius in degrees, such as 132.85,11.81,1.")
        if healpix and not (len(healpix) > 1 and 0 <= healpix[0] <= pixels.FINEST):
            raise InputError(f"HEALPix pixels need an order from 0 to {pixels.FINEST} and a list, such as 5:100-103.")
        if healpix and not 0 <= min(healpix[1:]) <= max(healpix[1:]) < pixels.n_pixels(healpix[0]):
            raise InputError(f"HEALPix pixels of order {healpix[0]} run from 0 to {pixels.n_pixels(healpix[0]) - 1}.")

    @classmethod
    def parse(cls, box: str | None = None, cone: str | None = None, healpix: str | None = None) -> "Area":
        """From options such as ``box="240,246,-2,2"``, ``cone="132.85,11.81,1"`` or ``healpix="5:100,200-203"``."""
        return cls(_numbers(box) if box else (), _numbers(cone) if cone else (), _pixels(healpix) if healpix else ())

    @property
    def is_whole_sky(self) -> bool:
        """Whether it sets no limit."""
        return not (self.box or self.cone or self.healpix)

    def contains(self, ra: ArrayLike, dec: ArrayLike) -> Mask:
        """Which positions lie inside."""
        if self.healpix:
            return np.isin(pixels.at(ra, dec, self.healpix[0]), self.healpix[1:])
        return self.overlaps(ra, dec, 0.0)

    def overlaps(self, ra: ArrayLike, dec: ArrayLike, radius_deg: float) -> Mask:
        """Which cones may reach into the area. It errs only towards yes."""
        if self.box:
            return self._overlaps_box(*frames.to_galactic(ra, dec), radius_deg)
        if self.cone:
            return frames.separation_deg(ra, dec, self.cone[0], self.cone[1]) <= self.cone[2] + radius_deg
        if self.healpix:
            step_deg = max(radius_deg / 4, pixels.size_deg(self.healpix[0]) / 64)
            distance_deg = pixels.distance_to(self.healpix[1:], self.healpix[0], step_deg)
            return distance_deg(frames.unit_vectors(ra, dec)) <= radius_deg + step_deg
        return np.ones(np.broadcast(ra, dec).shape, bool)

    def touches(self, cells: ArrayLike, order: int, slack_deg: float = 0.0) -> Mask:
        """Which HEALPix pixels may come within ``slack_deg`` of the area. It errs only towards yes."""
        cells = np.asarray(cells, np.int64)
        if self.is_whole_sky:
            return np.ones(len(cells), bool)
        if self.healpix and not slack_deg:
            own = self.healpix[0]
            common = min(order, own)
            return np.isin(cells >> 2 * (order - common), np.array(self.healpix[1:]) >> 2 * (own - common))
        # Pixels that come by the million are small beside the area, and gain little from being divided.
        finer = min(order + 2, pixels.FINEST) if len(cells) < 100_000 else order
        inner = (cells[:, None] << 2 * (finer - order)) + np.arange(4 ** (finer - order))
        ra, dec = frames.lon_lat(pixels.centres(inner, finer))
        return np.logical_or.reduce(self.overlaps(ra, dec, pixels.radius_deg(finer) + slack_deg), axis=1)

    def cells(self, order: int, slack_deg: float = 0.0) -> Integers:
        """All the pixels of an order that it `touches`, ascending."""
        cells: Integers = np.flatnonzero(self.touches(np.arange(12), 0, slack_deg))
        for finer in range(1, order + 1):
            cells = pixels.children(cells)
            cells = cells[self.touches(cells, finer, slack_deg)]
        return cells

    def _overlaps_box(self, lon: ArrayLike, lat: ArrayLike, radius_deg: float) -> Mask:
        start, stop, bottom, top = self.box
        width = (stop - start) % 360 or 360
        off_middle = np.abs((np.subtract(lon, start + width / 2) + 180) % 360 - 180)
        sine = np.sin(np.radians(radius_deg)) / np.maximum(np.cos(np.radians(lat)), 1e-12)
        reach = np.where(np.abs(lat) + radius_deg < 90, np.degrees(np.arcsin(np.clip(sine, 0, 1))), 180)
        in_latitude = np.abs(np.subtract(lat, (top + bottom) / 2)) <= (top - bottom) / 2 + radius_deg
        return in_latitude & (off_middle <= width / 2 + reach)


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(word) for word in text.split(","))
    except ValueError:
        raise InputError(f"Cannot read the area {text!r}: give degrees separated by commas.") from None


def _pixels(text: str) -> tuple[int, ...]:
    try:
        order, listed = text.split(":")
        runs = [[int(end) for end in word.split("-", 1)] for word in listed.split(",")]
        if any(not 0 <= run[-1] - run[0] < 10**6 for run in runs):
            raise InputError(f"In {text!r}, a run of pixels must go upwards, and hold under a million of them.")
        return int(order), *sorted({pixel for run in runs for pixel in range(run[0], run[-1] + 1)})
    except ValueError:
        raise InputError(f"Cannot read the pixels {text!r}: give ORDER:PIXELS, such as 5:100,200-203.") from None
