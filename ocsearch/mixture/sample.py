"""A field's stars as the plain arrays that the mixture reads."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from ocsearch.candidates import Field
from ocsearch.core.kernels import kernel, unsigned
from ocsearch.gaia.quality import is_suspect
from ocsearch.gaia.velocities import VELOCITY_INPUTS, StarVelocities
from ocsearch.mixture.student import CENTRAL_WIDTH
from ocsearch.mixture.truncation import Truncation
from ocsearch.sky.footprint import Footprint
from ocsearch.stars import KINEMATIC_ERRORS, KINEMATICS, Floats, Integers, Mask, column

#: Cluster and field each have their own share of every bin of G. Judgement: bins narrow where the errors grow fastest.
G_EDGES = np.array([11.0, 13.0, 14.0, 15.0, 16.0, 17.0, 18.0, 18.7, 19.3, 19.8, 20.3])
G_CENTRES = np.concatenate([[10.0], (G_EDGES[1:] + G_EDGES[:-1]) / 2, [20.6]])
BINS = len(G_CENTRES)
#: The sound and the suspect stars of each bin are a stratum. Judgement: this many fix its shares to a few per cent.
STRATA, STARS_PER_STRATUM = 2 * BINS, 2000
#: For speed alone: a square as high as a strip holds this many stars. Strips' keys differ by more than a plane's width.
STARS_PER_STRIP_SQUARE, STRIP_STEP = 400, 1024.0
#: Judgement: the density on the sky is taken in squares of this many stars on average, in which Poisson noise never
#: reaches this multiple of the median.
STARS_PER_SQUARE, MIN_DENSITY_CONTRAST = 30, 3.0
#: Judgement: beyond a RUWE of 5 the quoted errors grow as fast as the true ones, so a few such stars decide nothing.
MAX_EXCESS_RUWE = 4.0


def single(values: Floats) -> Floats:
    return np.ascontiguousarray(values, np.float32)


class Points(NamedTuple):
    """Positions, proper motions and parallaxes, with the errors of a star there."""

    x: Floats
    y: Floats
    values: Floats
    errors: Floats


class Subsample(NamedTuple):
    """The stars to which the background is fitted, in single precision and in order of stratum."""

    stars: Integers
    values: Floats
    errors: Floats
    #: Where each stratum begins, and the geometric means of its three variances.
    starts: Integers
    typical_errors: Floats


@dataclass(frozen=True)
class Sample:
    """Stars sorted by ``x`` within strips of ``y``, with proper motions turned to the plane's axes."""

    field: Field
    footprint: Footprint
    #: Each star's row in the field.
    rows: Integers
    x: Floats
    y: Floats
    #: Proper motion along x and y and parallax, of shape (3, stars), and their packed covariance.
    values: Floats
    errors: Floats
    g_mag: Floats
    g_bin: Integers
    #: BP - RP, or NaN.
    colour: Floats
    #: Whether its solution may be spurious.
    is_suspect: Mask
    #: RUWE - 1, between 0 and `MAX_EXCESS_RUWE`.
    excess_ruwe: Floats
    truncation: Truncation
    #: The strips' height, and what the stars are sorted by.
    strip_deg: float
    keys: Floats

    @classmethod
    def of(cls, field: Field) -> Self:
        strip_deg = float(np.sqrt(STARS_PER_STRIP_SQUARE * field.footprint.area_deg2 / len(field.x)))
        keys = STRIP_STEP * np.floor(field.y / strip_deg) + field.x
        rows = np.argsort(keys)
        stars, scale = field.stars, field.release.error_inflation / CENTRAL_WIDTH
        given = np.array([column(stars, name) for name in ("ra", "dec", *KINEMATICS, *KINEMATIC_ERRORS)])
        values, errors = np.empty((3, len(rows))), np.empty((6, len(rows)))
        _turn(given[2:], _correlations(field), *field.plane.twist(*given[:2]), scale, rows, values, errors)
        g_mag, colour = column(stars, "phot_g_mean_mag").take(rows), column(stars, "bp_rp").take(rows)
        x, y = field.x.take(rows), field.y.take(rows)
        photometry = g_mag, G_EDGES.searchsorted(g_mag), colour
        quality = (
            is_suspect(stars)[rows],
            (column(stars, "ruwe", 1)[rows] - 1).clip(0, MAX_EXCESS_RUWE),
            Truncation.of(values),
        )
        return cls(field, field.footprint, rows, x, y, values, errors, *photometry, *quality, strip_deg, keys[rows])

    @cached_property
    def stratum(self) -> Integers:
        return self.g_bin + BINS * self.is_suspect

    @cached_property
    def velocities(self) -> tuple[Integers, StarVelocities]:
        """Each star's place among those that have a usable radial velocity, or -1; and those velocities."""
        table, places = self.field.stars, np.full(len(self), -1)
        stars = np.flatnonzero(np.isfinite(column(table, "radial_velocity")))
        found = StarVelocities.of(
            table[[name for name in VELOCITY_INPUTS if name in table]].take(stars), self.field.release
        )
        places[stars[found.is_known]] = np.flatnonzero(found.is_known)
        return places[self.rows], found

    @cached_property
    def in_single_precision(self) -> tuple[Floats, Floats]:
        return single(self.values), single(self.errors)

    @cached_property
    def subsample(self) -> Subsample:
        """An even selection of each stratum by row, so that it does not depend on where the field points."""
        stars = np.empty_like(self.rows)
        stars[self.rows] = np.arange(len(self))
        stars = stars[np.argsort(self.stratum[stars].astype(np.uint8), kind="stable")]
        strata = np.split(stars, np.bincount(self.stratum, minlength=STRATA).cumsum()[:-1])
        strata = [each[:: len(each) // STARS_PER_STRATUM + 1] for each in strata]
        typical = np.exp([np.log(self.errors[:3].take(each, 1)).sum(axis=1) / max(len(each), 1) for each in strata])
        stars, starts = np.concatenate(strata), np.cumsum([0, *map(len, strata)])
        values, errors = (each.take(stars, 1) for each in self.in_single_precision)
        return Subsample(stars, values, errors, starts, typical)

    @cached_property
    def counts_in_squares(self) -> tuple[Integers, Integers, float]:
        """Each star's square of the sky, the stars in each square, and the squares' side in degrees."""
        side = self.radius_holding(STARS_PER_SQUARE) * np.sqrt(np.pi)
        row, across = (np.floor(each / side).astype(int) for each in (self.y, self.x))
        cell = (row - row.min()) * (np.ptp(across) + 1) + across - across.min()
        counts = np.bincount(cell)
        return (np.cumsum(counts > 0) - 1).take(cell), counts[counts > 0], side

    def radius_holding(self, stars: int) -> float:
        """The radius, in degrees, of a circle that holds this many at the mean density."""
        return float(np.sqrt(stars * self.footprint.area_deg2 / (np.pi * len(self))))

    def runs(self, x: float, y: float, radius_deg: float) -> Integers:
        """Rows of (first, end): the stretch of each strip that may lie inside a circle."""
        return self.keys.searchsorted(_ends(self.strip_deg, float(x), float(y), min(float(radius_deg), STRIP_STEP / 3)))

    def within(self, x: float, y: float, radius_deg: float) -> Integers:
        """The stars inside a circle, ascending."""
        chosen, circle = np.empty(len(self), np.int64), (float(x), float(y), float(radius_deg))
        return chosen[: _select(self.x, self.y, self.runs(*circle), circle, chosen)].copy()

    def are_among(self, source_ids: Integers) -> Mask:
        """Which of its stars have one of these ids."""
        return self.field.stars["source_id"].isin(source_ids).to_numpy()[self.rows]

    def __len__(self) -> int:
        return len(self.rows)


def _correlations(field: Field) -> Floats:
    """The errors' three correlations; zero where absent, or where rounding has made them impossible together."""
    names = ("pmra_pmdec_corr", "parallax_pmra_corr", "parallax_pmdec_corr")
    if not any(name in field.stars for name in names):
        return np.zeros((3, len(field.x)))
    a, b, c = correlations = np.array([column(field.stars, name, 0.0) for name in names]).clip(-0.99, 0.99)
    return correlations * (1 + 2 * a * b * c - a**2 - b**2 - c**2 > 1e-3)


@kernel
def _turn(
    given: Floats,
    correlations: Floats,
    cosines: Floats,
    sines: Floats,
    scale: float,
    rows: Integers,
    values: Floats,
    errors: Floats,
) -> None:
    """Turn the ``given`` kinematics and errors of some rows to the plane's axes: v' = R v and C' = R C R'."""
    for k, i in enumerate(rows):
        cos, sin, e, n, p = cosines[i], sines[i], scale * given[3, i], scale * given[4, i], scale * given[5, i]
        en, ep, np_ = correlations[0, i] * e * n, correlations[1, i] * e * p, correlations[2, i] * n * p
        values[0, k], values[1, k] = cos * given[0, i] - sin * given[1, i], sin * given[0, i] + cos * given[1, i]
        values[2, k], errors[2, k] = given[2, i], p**2
        errors[0, k] = (cos * e) ** 2 + (sin * n) ** 2 - 2 * cos * sin * en
        errors[1, k] = (sin * e) ** 2 + (cos * n) ** 2 + 2 * cos * sin * en
        errors[3, k] = cos * sin * (e**2 - n**2) + (cos**2 - sin**2) * en
        errors[4, k], errors[5, k] = cos * ep - sin * np_, sin * ep + cos * np_


@kernel
def _ends(strip_deg: float, x: float, y: float, radius_deg: float) -> Floats:
    """For each strip that a circle reaches, the keys between which it does."""
    first = int((y - radius_deg) // strip_deg)
    ends = np.empty((int((y + radius_deg) // strip_deg) + 1 - first, 2))
    for k in range(len(ends)):
        away = max(abs((first + k + 0.5) * strip_deg - y) - strip_deg / 2, 0.0)
        reach, middle = sqrt(max(radius_deg**2 - away**2, 0.0)), STRIP_STEP * (first + k) + x
        ends[k, 0], ends[k, 1] = middle - reach, middle + reach
    return ends


@kernel
def _select(x: Floats, y: Floats, runs: Integers, circle: tuple[float, float, float], chosen: Integers) -> int:
    """Fill ``chosen`` with the stars of the runs that lie in a circle, and count them."""
    found = 0
    for run in range(len(runs)):
        for i in unsigned(runs[run, 0], runs[run, 1]):
            chosen[found] = i
            found += (x[i] - circle[0]) ** 2 + (y[i] - circle[1]) ** 2 < circle[2] ** 2
    return found
