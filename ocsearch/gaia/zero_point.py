"""Gaia's parallax zero point: star by star (Lindegren et al. 2021, A&A 649, A4) where the table allows, else a mean."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from zero_point import zpt

from ocsearch.core.errors import InputError
from ocsearch.stars import Floats, Provenance, Stars, column, columns

INPUTS = ("phot_g_mean_mag", "nu_eff_used_in_astrometry", "pseudocolour", "ecl_lat", "astrometric_params_solved")

# What the recipe averages at each G on real DR3 fields (scripts/benchmark_sanders.py zero-point), in mas.
_G = np.array([10.5, 11.5, 12.5, 12.9, 13.1, 15.9, 16.1, 17.5, 18.5, 19.5, 20.5])
_DR3_MEAN = np.array([-28, -36, -22, -22, -40, -39, -33, -30, -23, -11, -5]) / 1000


class Correction(IntEnum):
    """The values of the column ``zero_point_method``."""

    STAR_BY_STAR = 0
    GLOBAL = 1
    ALREADY_APPLIED = 2
    NONE_KNOWN = 3


@dataclass(frozen=True)
class ZeroPoint:
    """Adds ``parallax_corrected``, ``zero_point_error`` and ``zero_point_method``; ``parallax`` stays as given.

    ``zero_point_error`` (mas) is shared by the stars of a cluster, so it does not average down.
    """

    #: Fields scatter by 0.005 mas about the DR3 mean, and the reddest and bluest stars by as much again.
    global_error_mas: float = 0.01
    #: The quasars' median (Lindegren et al. 2018). Its error reaches the -0.05 mas found for brighter stars.
    dr2_offset_mas: float = -0.029
    dr2_error_mas: float = 0.02
    #: A release with no published zero point is left as it is, and may be off by as much as DR3's quasars.
    unknown_error_mas: float = 0.017

    def __post_init__(self) -> None:
        if not min(self.global_error_mas, self.dr2_error_mas, self.unknown_error_mas) >= 0:
            raise InputError(f"the zero point's errors must be 0 or more, not those of {self}")

    def __call__(self, stars: Stars, provenance: Provenance) -> Stars:
        offset, error, method = self._offsets(stars, provenance)
        return stars.assign(
            parallax_corrected=(column(stars, "parallax") - offset).astype(np.float32),
            zero_point_error=np.full(len(stars), error, np.float32),
            zero_point_method=np.full(len(stars), method, np.int8),
        )

    def _offsets(self, stars: Stars, provenance: Provenance) -> tuple[Floats | float, Floats | float, Floats | int]:
        if provenance.parallax_is_corrected:
            return 0.0, 0.0, Correction.ALREADY_APPLIED
        if provenance.release == "DR2":
            return self.dr2_offset_mas, self.dr2_error_mas, Correction.GLOBAL
        if provenance.release != "DR3":
            return 0.0, self.unknown_error_mas, Correction.NONE_KNOWN
        offset = lindegren_offset(stars)
        known = np.isfinite(offset)
        return (
            np.where(known, offset, mean_offset(column(stars, "phot_g_mean_mag"))),
            np.where(known, 0.0, self.global_error_mas),
            np.where(known, Correction.STAR_BY_STAR, Correction.GLOBAL),
        )


def lindegren_offset(stars: Stars) -> Floats:
    """Each star's DR3 zero point in mas; NaN where an input is missing or outside the recipe's range."""
    inputs = columns(stars, INPUTS)
    # The package refuses the whole array for one star that has neither a five- nor a six-parameter solution.
    solved = np.isin(inputs[:, -1], (31, 95))
    offset = np.full(len(stars), np.nan)
    if solved.any():
        zpt.load_tables()
        offset[solved] = zpt.get_zpt(*inputs[solved].T, _warnings=False)
    return offset


def mean_offset(g_mag: Floats) -> Floats:
    """The mean DR3 zero point, in mas, of stars of magnitude G."""
    return np.interp(g_mag, _G, _DR3_MEAN)


def corrected_parallax(stars: Stars) -> Floats:
    """The corrected parallaxes, or the given ones of a table that has not been through `ZeroPoint`."""
    return column(stars, "parallax_corrected" if "parallax_corrected" in stars else "parallax")
