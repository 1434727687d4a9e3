"""Published lists of clusters, whatever their columns, as one catalogue."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.sky.frames import unit_vectors
from ocsearch.sources.tables.columns import (
    ASTROMETRY,
    Spellings,
    every_spelling,
    find_columns,
    key,
    labels,
    numbers,
    positions,
    texts,
)
from ocsearch.sources.tables.formats import naming, read_table
from ocsearch.stars import KINEMATICS, Floats

log = logging.getLogger(__name__)

#: Lists whose column of names is called after their series, and holds only the number.
_SERIES = ("mwsc", "lisc", "cwnu", "ufmg")
SPELLINGS: Spellings = {
    **ASTROMETRY,
    "name": ("names", "Cluster", "cluster_name", *_SERIES, "ID", "cluster_id"),
    "other_names": ("AllNames", "OName", "aliases"),
    "r50_deg": ("r50", "rad50", "Rscale", "r1", "Diam"),
    "n_members": ("N_membs", "N", "Nmemb", "nbstars07", "Nstars", "Nstar", "Num", "N70", "nTot", "Nmm", "N1sr2", "Nc"),
    "trust": ("UTI",),
    "kind": ("Type",),
}
#: Only drawn behind a survey's own values, so whatever is no number is passed over.
BACKDROP: Spellings = {"log_age": ("logAge50", "AgeNN", "logt"), "metallicity": ("FeH",), "pm_dispersion": ("s_pmRA",)}
_UCC_AGE = "Age_[Myr]"
COLUMNS = [*every_spelling(SPELLINGS), *every_spelling(BACKDROP), _UCC_AGE]
#: Sizes that their authors give in arcminutes, in files that may not say so.
_ARCMIN = ("r_50", "rscale", "diam")
#: The codes of Hunt & Reffert and of Kharchenko et al.
_KINDS = {"o": "open", "g": "globular", "m": "moving group", "a": "association", "s": "asterism"}
_ABBREVIATIONS = {"messier": "m", "mel": "melotte", "cr": "collinder", "be": "berkeley", "tr": "trumpler", "bh": "vdbh"}


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The entries of one list or several. A cluster may have an entry in each, and several in one.

    Parameters
    ----------
    entries
        ``names`` (separated by ";", the main one first), ``ra``, ``dec``, ``pmra``, ``pmdec``, ``parallax``,
        ``r50_deg``, ``n_members``, ``trust`` (the UCC's UTI), ``kind``, ``catalogue`` (the file's stem) and those of
        `BACKDROP`, with NaN or "" for what a list does not give. The best-established entries come first.
    """

    entries: pd.DataFrame

    @cached_property
    def directions(self) -> Floats:
        """The entries' unit vectors."""
        return unit_vectors(self.entries.ra, self.entries.dec)

    @cached_property
    def records(self) -> np.recarray:
        """The entries in a form from which a few rows are quick to take."""
        return self.entries.to_records(index=False)


def read_catalogues(paths: Iterable[str | Path]) -> Catalogue | None:
    """All the entries of the lists in ``paths``, or None if there is no path."""
    lists = []
    for path in paths:
        with naming(path):
            lists.append(entries_of(read_table(path, COLUMNS), Path(path).name.split(".")[0]))
    if not lists:
        return None
    entries = pd.concat(lists, ignore_index=True)
    # Lists of open clusters hold a few globular ones under new names.
    entries["globular"] = entries.kind == "globular"
    order = ["globular", "trust", "n_members", "names", "catalogue"]
    entries = entries.sort_values(order, ascending=[False, False, False, True, True], ignore_index=True)
    return Catalogue(entries.drop(columns="globular"))


def entries_of(table: pd.DataFrame, list_name: str) -> pd.DataFrame:
    """One list in the columns of `Catalogue`."""
    # The UCC has "name" too, without capitals or spaces.
    plural = [name for name in table.columns if re.sub(r"\W", "", str(name)).lower() == "names"]
    found = find_columns(table.columns, SPELLINGS, {"name": plural[0]} if plural else None)
    position = positions(table, found)
    if position is None or "name" not in found:
        raise InputError("a list of clusters needs the columns name, ra and dec (or l and b): rename its columns")
    if "parallax" not in found:
        # The list predates Gaia, and its motions are often wrong by several mas/yr.
        found = {name: their for name, their in found.items() if name not in KINEMATICS}
    entries = pd.DataFrame({"names": _names(table, found, list_name), "ra": position[0], "dec": position[1]})
    for name in (*KINEMATICS, "n_members", "trust"):
        entries[name] = numbers(table, found[name], name) if name in found else np.nan
    entries["r50_deg"] = _sizes(table, found) if "r50_deg" in found else np.nan
    entries["kind"] = _kinds(table, found)
    entries = entries.assign(catalogue=list_name, **_backdrop(table))
    placed = entries.dropna(subset=["ra", "dec"])
    if placed.empty:
        raise InputError("it lists no cluster with a position: check the file")
    if len(placed) < len(entries):
        log.warning("%s: rows left out for lack of a position: %d", list_name, len(entries) - len(placed))
    return placed


def _names(table: pd.DataFrame, found: Mapping[str, str], list_name: str) -> pd.Series:
    names = labels(table[found["name"]])
    # A bare number means nothing outside its list.
    prefix = key(found["name"]).upper() if key(found["name"]) in _SERIES else list_name
    names = names.mask(names.str.fullmatch("[0-9]+"), prefix + " " + names)
    names = names.mask(names == "", f"unnamed in {list_name}")
    if "other_names" in found:
        names = names + ";" + labels(table[found["other_names"]])
    names = names.str.replace(r"[_\s]+", " ", regex=True).str.replace(" ?[,;] ?", ";", regex=True)
    return names.str.strip(";").astype(str)


def _backdrop(table: pd.DataFrame) -> dict[str, Floats | float]:
    by_key = {key(name): name for name in table.columns}
    values: dict[str, Floats | float] = {}
    for name, others in BACKDROP.items():
        their = next((by_key[key(each)] for each in (name, *others) if key(each) in by_key), None)
        values[name] = np.nan if their is None else pd.to_numeric(table[their], errors="coerce").to_numpy(float)
    if _UCC_AGE in table:
        values["log_age"] = 6 + np.log10(pd.to_numeric(table[_UCC_AGE], errors="coerce").clip(lower=1).to_numpy(float))
    return values


def _sizes(table: pd.DataFrame, found: Mapping[str, str]) -> Floats:
    """Half-member radii in degrees."""
    their = found["r50_deg"]
    sizes = table[[their]]
    is_ucc = "trust" in found and str(their).lower().endswith("50")
    if (is_ucc or str(their).lower() in _ARCMIN) and not sizes.attrs.get("units", {}).get(their):
        sizes.attrs["units"] = {their: "arcmin"}
    radii = numbers(sizes, their, "r50_deg") / (4 if key(their) == "diam" else 1)
    return np.where(radii > 0, radii, np.nan)


def _kinds(table: pd.DataFrame, found: Mapping[str, str]) -> Any:
    if {"oname", "rscale"} <= set(map(key, found.values())):  # Vasiliev & Baumgardt's table has no column for it.
        return "globular"
    if "kind" not in found:
        return ""
    words = _KINDS | {kind: kind for kind in _KINDS.values()}
    return texts(table[found["kind"]]).str.lower().str.removesuffix(" cluster").map(words).fillna("").astype(str)


@lru_cache(maxsize=2**14)
def name_key(name: str) -> str:
    """What is left of a cluster's name when case, spacing, leading zeros and the usual abbreviations are ignored."""
    words = re.sub(r"(?<=\D)[\W_]+(?=\D)", "", name.strip().casefold())
    return " ".join(
        part.lstrip("0") or "0" if part.isdigit() else _ABBREVIATIONS.get(part, part)
        for part in re.findall(r"[^\W\d_]+|\d+", words)
    )
