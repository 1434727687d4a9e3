"""The column contract: what every table of stars holds once it has been read.

Names and units are the Gaia archive's. Rows are sorted by ``source_id``, which is unique, and indexed from zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Stars: TypeAlias = pd.DataFrame
Floats: TypeAlias = NDArray[np.floating]
Integers: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]

KINEMATICS = ("pmra", "pmdec", "parallax")
KINEMATIC_ERRORS = tuple(f"{name}_error" for name in KINEMATICS)

#: Present and finite for every star.
REQUIRED = {
    "source_id": "int64",
    "ra": "float64",
    "dec": "float64",
    **dict.fromkeys((*KINEMATICS, *KINEMATIC_ERRORS, "phot_g_mean_mag"), "float32"),
}

#: A column may be absent and any value may be NaN, so read these through `column`.
OPTIONAL = dict.fromkeys(
    (
        "bp_rp",
        "phot_bp_mean_mag",
        "phot_rp_mean_mag",
        "pmra_pmdec_corr",
        "parallax_pmra_corr",
        "parallax_pmdec_corr",
        "ruwe",
        "nu_eff_used_in_astrometry",
        "pseudocolour",
        "ecl_lat",
        "astrometric_params_solved",
        "radial_velocity",
        "radial_velocity_error",
        "j_m",
        "ks_m",
    ),
    "float32",
)

#: Speed in km/s of 1 mas/yr at a parallax of 1 mas.
KM_S_PER_AU_YR = 4.740470446


@dataclass(frozen=True)
class Provenance:
    """What is known of a table besides its rows."""

    #: "DR2", "DR3" (EDR3 has the same astrometry) or "DR4".
    release: str = "DR3"
    #: Whether the zero point has already been subtracted from ``parallax``.
    parallax_is_corrected: bool = False
    #: How many rows were left out, by reason.
    left_out: Mapping[str, int] = field(default_factory=dict)
    #: Doubts that every cluster of this table inherits: the flag, and the sentence that tells the user.
    notes: Mapping[str, str] = field(default_factory=dict)


def conform(table: pd.DataFrame) -> Stars:
    """Keep the contract's columns, in its types and row order."""
    types = REQUIRED | {name: dtype for name, dtype in OPTIONAL.items() if name in table}
    return table[list(types)].astype(types).sort_values("source_id", ignore_index=True)


def column(stars: Stars, name: str, missing: float = np.nan) -> Floats:
    """One column as a fresh float64 array, with ``missing`` where it is absent or blank."""
    if name not in stars:
        return np.full(len(stars), missing)
    values = stars[name].to_numpy(np.float64)
    return np.where(np.isnan(values), missing, values)


def columns(stars: Stars, names: tuple[str, ...], missing: float = np.nan) -> Floats:
    """Several columns as one float64 array of shape (stars, names)."""
    return np.column_stack([column(stars, name, missing) for name in names])


# Medians of real DR3 fields near the plane; they agree with Lindegren et al. 2021, A&A 649, A2, tables 4 and 5.
_G = np.array([6.0, 12.5, 13.5, 14.5, 15.5, 16.5, 17.5, 18.5, 19.5, 20.3, 21.0])
_PARALLAX_ERROR = np.array([0.022, 0.015, 0.015, 0.021, 0.032, 0.051, 0.086, 0.159, 0.32, 0.60, 1.40])
_ERROR_RATIOS = {"DR2": (2.8, 2.3, 1.55), "DR3": (1.03, 0.88, 1.0), "DR4": (0.38, 0.32, 0.72)}


def typical_errors(g_mag: Floats, release: str = "DR3") -> dict[str, Floats]:
    """The usual errors in motion (mas/yr) and parallax (mas) at each G, by column name."""
    error = np.exp(np.interp(g_mag, _G, np.log(_PARALLAX_ERROR)))
    return {name: ratio * error for name, ratio in zip(KINEMATIC_ERRORS, _ERROR_RATIOS[release], strict=True)}
