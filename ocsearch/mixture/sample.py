"""A field's stars as the plain arrays that the mixture reads."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocsearch.candidates import Field
from ocsearch.core.kernels import kernel
from ocsearch.gaia.quality import is_suspect
from ocsearch.mixture.student import CENTRAL_WIDTH
from ocsearch.mixture.window import Window
from ocsearch.sky.footprint import Footprint
from ocsearch.stars import KINEMATIC_ERRORS, KINEMATICS, Floats, Integers, Mask, column

#: Cluster and field each have their own share of every bin of G.
G_EDGES = np.array([11.0, 13.0, 14.0, 15.0, 16.0, 17.0, 18.0, 18.7, 19.3, 19.8, 20.3])
G_CENTRES = np.concatenate([[10.0], (G_EDGES[1:] + G_EDGES[:-1]) / 2, [20.6]])
BINS = len(G_CENTRES)
#: A square as high as a strip holds this many stars. The strips' keys lie further apart than any plane is wide.
STARS_A_SQUARE, STRIP_STEP = 400, 1024.0


@dataclass(frozen=True)
class Sample:
    """Stars sorted by ``x`` within strips of ``y``, with motions turned to the plane's axes."""

    footprint: Footprint
    #: Each star's row in the field.
    rows: Integers
    x: Floats
    y: Floats
    #: Motion along x, motion along y and parallax, of shape (3, stars).
    values: Floats
    #: Their packed covariance, of shape (6, stars).
    errors: Floats
    g_mag: Floats
    g_bin: Integers
    #: BP - RP, or NaN.
    colour: Floats
    #: Whether its solution may be spurious.
    is_suspect: Mask
    window: Window
    #: The strips' height, and what the stars are sorted by.
    strip_deg: float
    keys: Floats

    @classmethod
    def of(cls, field: Field) -> Self:
        strip_deg = float(np.sqrt(STARS_A_SQUARE * field.footprint.area_deg2 / len(field.x)))
        keys = STRIP_STEP * np.floor(field.y / strip_deg) + field.x
        rows = np.argsort(keys)
        stars = field.stars
        cos, sin = field.plane.twist(stars["ra"].to_numpy(), stars["dec"].to_numpy())
        east, north, parallax = (column(stars, name) for name in KINEMATICS)
        scale = field.release.error_inflation / CENTRAL_WIDTH
        e, n, p = (scale * column(stars, name) for name in KINEMATIC_ERRORS)
        en, ep, np_ = _correlations(field) * (e * n, e * p, n * p)
        values = np.array([cos * east - sin * north, sin * east + cos * north, parallax])
        errors = np.array(
            [
                (cos * e) ** 2 + (sin * n) ** 2 - 2 * cos * sin * en,
                (sin * e) ** 2 + (cos * n) ** 2 + 2 * cos * sin * en,
                p**2,
                cos * sin * (e**2 - n**2) + (cos**2 - sin**2) * en,
                cos * ep - sin * np_,
                sin * ep + cos * np_,
            ]
        )
        g_mag, colour = column(stars, "phot_g_mean_mag")[rows], column(stars, "bp_rp")[rows]
        x, y, values, errors = field.x[rows], field.y[rows], values.take(rows, 1), errors.take(rows, 1)
        photometry = g_mag, G_EDGES.searchsorted(g_mag), colour
        quality = is_suspect(stars)[rows], Window.of(values)
        return cls(field.footprint, rows, x, y, values, errors, *photometry, *quality, strip_deg, keys[rows])

    def radius_holding(self, stars: int) -> float:
        """The radius, in degrees, of a circle that holds this many at the mean density."""
        return float(np.sqrt(stars * self.footprint.area_deg2 / (np.pi * len(self))))

    def runs(self, x: float, y: float, radius_deg: float) -> Integers:
        """Rows of (first, end): the stretch of each strip that may lie inside a circle."""
        return _runs(self.keys, self.strip_deg, float(x), float(y), min(float(radius_deg), STRIP_STEP / 3))

    def within(self, x: float, y: float, radius_deg: float) -> Integers:
        """The stars inside a circle, ascending."""
        box = np.concatenate([np.arange(*run) for run in self.runs(x, y, radius_deg).tolist()])
        return box[(self.x[box] - x) ** 2 + (self.y[box] - y) ** 2 < radius_deg**2]

    def __len__(self) -> int:
        return len(self.rows)


def _correlations(field: Field) -> Floats:
    """The errors' three correlations; zero where absent, or where rounding has made them impossible together."""
    names = ("pmra_pmdec_corr", "parallax_pmra_corr", "parallax_pmdec_corr")
    a, b, c = correlations = np.array([column(field.stars, name, 0.0) for name in names]).clip(-0.99, 0.99)
    return correlations * (1 + 2 * a * b * c - a**2 - b**2 - c**2 > 1e-3)


@kernel
def _runs(keys: Floats, strip_deg: float, x: float, y: float, radius_deg: float) -> Integers:
    first = int((y - radius_deg) // strip_deg)
    runs = np.empty((int((y + radius_deg) // strip_deg) + 1 - first, 2), np.int64)
    for k in range(len(runs)):
        away = max(abs((first + k + 0.5) * strip_deg - y) - strip_deg / 2, 0.0)
        reach, middle = np.sqrt(max(radius_deg**2 - away**2, 0.0)), STRIP_STEP * (first + k) + x
        runs[k, 0], runs[k, 1] = np.searchsorted(keys, middle - reach), np.searchsorted(keys, middle + reach)
    return runs
