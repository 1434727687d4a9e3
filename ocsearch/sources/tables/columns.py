"""From a user's columns to the contract's: their names, the numbers in their cells, and their units."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.sky.frames import from_galactic
from ocsearch.stars import Floats

#: Other names of each column, the preferred first. Case, punctuation and a unit in brackets never matter.
Spellings: TypeAlias = Mapping[str, tuple[str, ...]]

ASTROMETRY: Spellings = {
    "ra": ("RA_ICRS", "RAdeg", "RAJ2000", "right_ascension"),
    "dec": ("DE_ICRS", "Dec_ICRS", "DEdeg", "Decdeg", "DE", "DEJ2000", "DecJ2000", "declination"),
    "l": ("GLON",),
    "b": ("GLAT",),
    "pmra": ("pm_ra_cosdec", "pmRAcl"),
    "pmdec": ("pmDE", "pmDEcl"),
    "parallax": ("Plx", "plxcl"),
}
UNITS = {
    **dict.fromkeys(("ra", "dec", "l", "b", "ecl_lat", "r50_deg"), "deg"),
    **dict.fromkeys(("pmra", "pmdec", "pmra_error", "pmdec_error"), "mas/yr"),
    **dict.fromkeys(("parallax", "parallax_error"), "mas"),
    **dict.fromkeys(("radial_velocity", "radial_velocity_error"), "km/s"),
}

#: A unit after a name. It may hold brackets of its own, as VizieR's logarithms do: "logt [log(yr)]".
_BRACKETS = re.compile(r"(?<=[\w*)\]])[\s_]*[(\[]((?:[^()\[\]]|[(\[][^()\[\]]*[)\]])*)[)\]]\s*$")
_BLANK = "(?:[-\u2013\u2014]+|nan|null|none|masked|<?n/?a>?)"
_NO_NUMBER = r"(?:|\.+|\?|[+-]?(?:nan|inf|infinity)|\\N|#.*)"
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_SEXAGESIMAL = r"^([+-]?)([0-9]+)[\s:hd°]+([0-9.]+)(?:[\s:m']+([0-9.]+))?[sm'\"]*$"


def key(name: object) -> str:
    """What is left of a column's name when case, punctuation and a bracketed unit are ignored."""
    return re.sub(r"[\W_]", "", _BRACKETS.sub("", str(name))).lower()


def every_spelling(spellings: Spellings) -> list[str]:
    """All the names under which the columns may come."""
    return [spelling for name, others in spellings.items() for spelling in (name, *others)]


def find_columns(
    theirs: Iterable[str], spellings: Spellings, chosen: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The user's name for each column that their table has. ``chosen`` holds the names that they gave themselves."""
    theirs = list(theirs)
    # VizieR's computed columns (_RA.icrs) share a key with the authors' own (RA_ICRS), which are the ones to use.
    by_key = {key(name): name for name in sorted(theirs, key=lambda name: str(name).startswith("_"))[::-1]}
    found = {}
    for name, others in spellings.items():
        if spelling := next((spelling for spelling in (name, *others) if key(spelling) in by_key), None):
            # Case does matter where a table has both: Gaia's Gmag and Pan-STARRS's gmag.
            found[name] = spelling if spelling in theirs else by_key[key(spelling)]
    for name, their in (chosen or {}).items():
        if their not in theirs and key(their) not in by_key:
            raise InputError(f"--column {name}={their}: the table has no column {their!r}; check its spelling")
        found[name] = their if their in theirs else by_key[key(their)]
    return found


def texts(cells: pd.Series) -> pd.Series:
    """Cells as trimmed text, with "" for every way of writing a blank."""
    text = cells.astype("string[pyarrow]").fillna("").str.strip()
    return text.mask(text.str.fullmatch(_BLANK, case=False), "")


def labels(cells: pd.Series) -> pd.Series:
    """Cells as names: one Unicode form, single spaces, and nothing that a terminal would act on."""
    text = texts(cells)
    odd = text[text.str.contains("[^ -~]|  ")].unique()
    plain = (re.sub(r"\x1b\[[0-9;]*m", "", unicodedata.normalize("NFKC", name)) for name in odd)
    tidy = {name: re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", new).strip() for name, new in zip(odd, plain, strict=True)}
    return text.map(tidy).fillna(text).astype(str) if tidy else text.astype(str)


def numbers(table: pd.DataFrame, their: str, name: str) -> Floats:
    """The column ``their`` in the unit of the contract's column ``name``, with NaN for blanks.

    Text that is no number is refused: leaving those rows out could remove, say, every negative motion.
    """
    cells = table[their]
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan) * _scale(table, their, name)
    text = texts(cells).str.replace(",", ".").str.replace("\u2212", "-")
    plain = text.str.fullmatch(_NUMBER).to_numpy(bool)
    values = np.full(len(text), np.nan)
    if plain.any():
        values[plain] = text[plain].astype("float64[pyarrow]").to_numpy(np.float64) * _scale(table, their, name)
    other = ~plain & ~text.str.fullmatch(_NO_NUMBER, case=False).to_numpy(bool)
    if other.any() and name in ("ra", "dec"):
        values[other] = _sexagesimal(text[other], in_hours=name == "ra")
    for row in np.flatnonzero(other & np.isnan(values))[:1]:
        raise InputError(
            f"column {their!r} has {cells.iloc[row]!r} in row {row + 1}: make it a number or leave it blank"
        )
    return values


def _sexagesimal(text: pd.Series, in_hours: bool) -> Floats:
    """Degrees from "08 51 23.4", "-00:30:00" or "8h51m"; NaN for anything else."""
    parts = text.str.extract(_SEXAGESIMAL).astype(object)
    whole, minutes, seconds = (pd.to_numeric(parts[i], errors="coerce").to_numpy(float) for i in (1, 2, 3))
    angle = np.where(text.str.startswith("-"), -1, 1) * (whole + minutes / 60 + np.nan_to_num(seconds) / 3600)
    return angle * np.where(in_hours & ~text.str.contains("[d°]"), 15, 1)


def _scale(table: pd.DataFrame, their: str, name: str) -> float:
    """The factor from the column's declared unit to the contract's."""
    declared = table.attrs.get("units", {}).get(their) or "".join(_BRACKETS.findall(str(their)))
    if name not in UNITS or declared in ("", UNITS[name]):
        return 1.0
    from astropy import units  # Slow to import, and most tables never need it.

    spelled = re.sub(r"(?<=degree|second|minute|radian)s|(?<=hour)s|(?<=year)s", "", declared.strip().lower())
    with warnings.catch_warnings(action="ignore"):
        unit = units.Unit(spelled.replace("µ", "u"), parse_strict="silent")
    if isinstance(unit, units.UnrecognizedUnit) or unit == units.one:  # Brackets also hold frames: "RA (J2000)".
        return 1.0
    if name == "ra" and unit == units.hour:
        return 15.0
    if not unit.is_equivalent(UNITS[name]):
        raise InputError(f"column {their!r} is in {declared}, but {name} needs a unit like {UNITS[name]}: convert it")
    return float(unit.to(UNITS[name]))


def positions(table: pd.DataFrame, found: Mapping[str, str]) -> tuple[Floats, Floats] | None:
    """(ra, dec) from equatorial or Galactic columns, NaN where blank or impossible; None without such columns."""
    for names in (("ra", "dec"), ("l", "b")):
        if set(names) <= found.keys():
            lon, lat = (numbers(table, found[name], name) for name in names)
            possible = (lon >= -180) & (lon <= 360) & (np.abs(lat) <= 90)
            lon, lat = np.where(possible, lon, np.nan), np.where(possible, lat, np.nan)
            return (lon % 360, lat) if "ra" in names else from_galactic(lon, lat)
    return None
