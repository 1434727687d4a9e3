"""Gaia DR3's photometry as a function of brightness: who is seen, and how well."""

import numpy as np
from scipy.special import expit

from ocsearch.stars import Floats

_BP_FLOOR, _BP_FLOOR_SHARPNESS = 21.7, 2.8


def completeness(g_mag: Floats) -> Floats:
    """The share of stars that have a parallax and a motion, at each G, away from crowded fields."""
    return expit((20.7 - g_mag) / 0.15)


def measured_bands(g_mag: Floats, bp_rp: Floats) -> tuple[Floats, Floats]:
    """The mean BP and RP that Gaia gives for stars of this true G and colour.

    Transits with too little flux are dropped, so the faintest red stars come out too blue (Riello et al. 2021).
    """
    rp = g_mag - np.interp(bp_rp, [-0.5, 0.0, 0.8, 1.5, 2.5, 3.5, 6.0], [-0.33, 0.0, 0.49, 0.80, 1.12, 1.33, 1.70])
    return -np.logaddexp(
        -_BP_FLOOR_SHARPNESS * (rp + bp_rp), -_BP_FLOOR_SHARPNESS * _BP_FLOOR
    ) / _BP_FLOOR_SHARPNESS, rp


def band_errors(g_mag: Floats, bp: Floats, rp: Floats) -> tuple[Floats, Floats, Floats]:
    """The usual errors of G, BP and RP."""
    return (
        0.003 + 0.005 * np.exp(0.7 * (g_mag - 20)),
        0.003 + 0.06 * np.exp(0.8 * (bp - 20.3)),
        0.003 + 0.05 * np.exp(0.8 * (rp - 19.2)),
    )


def colour_error(g_mag: Floats, bp_rp: Floats) -> Floats:
    """The usual error of BP - RP (Riello et al. 2021, figure 14). It stops growing at G = 21, where the survey ends."""
    g_mag = np.minimum(g_mag, 21.0)
    _, bp_error, rp_error = band_errors(g_mag, *measured_bands(g_mag, bp_rp))
    return np.hypot(bp_error, rp_error)
