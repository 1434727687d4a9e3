"""A listed cluster's age, distance, extinction and metallicity, from whichever columns and units its authors chose.

They are only quoted beside ocsearch's own, so a cell that is no number is passed over, and so is a column whose unit
cannot be told.
"""

import logging
import re

import numpy as np
import pandas as pd

from ocsearch.sources.tables.columns import key, numbers
from ocsearch.stars import Floats

log = logging.getLogger(__name__)

PROPERTIES = ("log_age", "distance_pc", "a_v", "metallicity", "pm_dispersion")
#: The headings of each quantity, the preferred first.
_HEADINGS = {
    "log_age": ("log_age", "logAge50", "AgeNN", "logt", "logA"),
    "age": ("age_myr", "age_gyr", "Age"),
    "distance": (
        "distance_pc",
        "DistPc",
        "d_pc",
        "distance_kpc",
        "Dist_kpc",
        "dist50",
        "dmode",
        "distance",
        "Dist",
        "d",
    ),
    "modulus": ("distance_modulus", "dMod50", "MOD50", "DMNN", "dm", "m-M"),
    "a_v": ("a_v", "AV50", "AVNN", "A0"),
    "reddening": ("EBV", "E(B-V)"),
    "metallicity": ("metallicity", "FeH", "[Fe/H]50"),
    "pm_dispersion": ("pm_dispersion", "s_pmRA"),
    # Only Bossini et al. 2019 have this column, and their "Dist" is a modulus.
    "turn_off_extinction": ("AGTO",),
}
COLUMNS = [heading for headings in _HEADINGS.values() for heading in headings]
R_V = 3.1
LOG_AGES = (5.0, 10.3)


def properties(table: pd.DataFrame, parallax: Floats, list_name: str) -> dict[str, Floats]:
    """Each of `PROPERTIES` for each row; NaN where the list does not give it."""
    values, labels = {}, {}
    for name, headings in _HEADINGS.items():
        values[name], labels[name] = _column(table, name, headings)
    with np.errstate(all="ignore"):
        in_years = values["log_age"] + _log_years(labels["log_age"])
        linear = _log_age(values["age"], labels["age"])
        unit = "mag" if labels["turn_off_extinction"] else labels["distance"]
        distance = _distance_pc(values["distance"], unit, parallax)
        for name, read in (("age", linear), ("distance", distance)):
            if (values[name] > 0).any() and np.isnan(read).all():
                log.warning("%s: its %s has no clear unit, so it is not used: put one in the heading", list_name, name)
        log_age, distance = _either(in_years, linear), _either(distance, _from_modulus(values["modulus"]))
        a_v = _either(values["a_v"], R_V * values["reddening"])
    return {
        "log_age": np.where((log_age >= LOG_AGES[0]) & (log_age <= LOG_AGES[1]), log_age, np.nan),
        "distance_pc": np.where((distance > 10) & (distance < 1e8), distance, np.nan),
        "a_v": np.where((a_v >= 0) & (a_v < 90), a_v, np.nan),
        "metallicity": values["metallicity"],
        "pm_dispersion": values["pm_dispersion"],
    }


def _column(table: pd.DataFrame, name: str, headings: tuple[str, ...]) -> tuple[Floats, str]:
    """The numbers under the first of the headings that the table has, and its heading and unit in lower case."""
    for heading in headings:
        for their in table.columns:
            # `key` would take the brackets of E(B-V) and E(J-H) for units.
            if their == heading or key(their) == re.sub(r"[\W_]", "", heading).lower():
                unit = table.attrs.get("units", {}).get(their) or ""
                return numbers(table, their, name, lenient=True), f"{their} {unit}".lower()
    return np.full(len(table), np.nan), ""


def _log_years(label: str) -> int:
    return 9 if "gyr" in label else 6 if "myr" in label else 0


def _log_age(ages: Floats, label: str) -> Floats:
    """From a column called Age, which lists give as a logarithm, in Gyr or in Myr."""
    given = ages[ages > 0]
    if _log_years(label):
        return _log_years(label) + (ages if re.search(r"log|dex|\[\[", label) else np.log10(ages))
    if not len(given) or (given.min() >= LOG_AGES[0] and given.max() <= LOG_AGES[1]):
        return ages
    # No cluster is older than 14 Gyr, and hardly any is listed as younger than 0.5 Myr.
    return np.log10(ages) + (0 if given.min() > 1e5 else 6 if given.max() > 20 else 9 if given.min() < 0.5 else np.nan)


def _distance_pc(distances: Floats, label: str, parallax: Floats) -> Floats:
    """Without a unit, the reading that agrees with the parallaxes."""
    readings = {"kpc": 1000 * distances, "pc": distances, "mag": _from_modulus(distances)}
    if unit := next((unit for unit in readings if unit in label), ""):
        return readings[unit]
    if (both := (distances > 0) & (parallax > 0)).any():
        misses = {unit: np.median(np.abs(np.log(pc * parallax / 1000))[both]) for unit, pc in readings.items()}
        return readings[min(misses, key=misses.__getitem__)]
    return distances if (distances > 300).any() else np.full(len(distances), np.nan)


def _from_modulus(modulus: Floats) -> Floats:
    return 10 ** (modulus / 5 + 1)


def _either(first: Floats, second: Floats) -> Floats:
    return np.where(np.isnan(first), second, first)
