"""From a user's table of stars to the column contract."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.gaia.release import DR4, UNRELIABLE, release_named
from ocsearch.sources.tables import checks, rows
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
from ocsearch.sources.tables.formats import TooManyRows, naming, read_table
from ocsearch.sources.tables.ids import NO_ID, read_ids
from ocsearch.sources.tables.release import find_release
from ocsearch.stars import KINEMATIC_ERRORS, KINEMATICS, OPTIONAL, REQUIRED, Provenance, Stars, conform

_CORRECTED = ("parallax_corrected", "corrected_parallax", "parallax_corr", "Plx_corr")
SPELLINGS: Spellings = {
    **dict.fromkeys((*OPTIONAL, *UNRELIABLE), ()),
    **ASTROMETRY,
    "source_id": ("Source", "GaiaDR3", "GaiaEDR3", "GaiaDR4", "GaiaDR2", "gaia_source_id", "gaia_id"),
    "designation": ("DR3Name", "EDR3Name", "DR4Name", "DR2Name"),
    "ref_epoch": ("Epoch",),
    "parallax": ("Plx", *_CORRECTED),
    "parallax_error": ("e_Plx", "parallax_err", "Plx_err", "e_parallax"),
    "pmra_error": ("e_pmRA", "pmra_err"),
    "pmdec_error": ("e_pmDE", "e_pmdec", "pmdec_err"),
    "phot_g_mean_mag": ("Gmag", "G"),
    "bp_rp": ("BPmag-RPmag",),
    "phot_bp_mean_mag": ("BPmag", "BP"),
    "phot_rp_mean_mag": ("RPmag", "RP"),
    "pmra_pmdec_corr": ("pmRApmDEcor",),
    "parallax_pmra_corr": ("PlxpmRAcor",),
    "parallax_pmdec_corr": ("PlxpmDEcor",),
    "nu_eff_used_in_astrometry": ("nueff",),
    "pseudocolour": ("pscol",),
    "ecl_lat": ("ELAT",),
    "astrometric_params_solved": ("Solved", "astrometric_params"),
    "radial_velocity": ("RV", "dr2_radial_velocity", "RVDR2"),
    "radial_velocity_error": ("e_RV", "dr2_radial_velocity_error", "e_RVDR2"),
    "fidelity": ("fidelity_v2", "fidelity_v1", "astrometric_fidelity"),
    "j_m": ("Jmag",),
    "ks_m": ("Ksmag", "Kmag", "k_m"),
    "cluster": ("cluster_name", "cluster_id", "candidate", "Name"),
    "probability": ("prob", "probs", "proba", "PMemb", "Pmem", "membership_probability", "probs_final"),
    "is_member": (),
}
#: Values outside these ranges are stand-ins for a blank, such as 99.999, -9999 or an error of 0.
_POSSIBLE = {
    **dict.fromkeys(("pmra", "pmdec"), (-9000, 11_000)),
    **dict.fromkeys(KINEMATIC_ERRORS, (0, 90)),
    **dict.fromkeys(("phot_g_mean_mag", "phot_bp_mean_mag", "phot_rp_mean_mag", "j_m", "ks_m"), (0, 30)),
    **dict.fromkeys(("pmra_pmdec_corr", "parallax_pmra_corr", "parallax_pmdec_corr"), (-1, 1)),
    "parallax": (-90, 800),
    "fidelity": (-1e-6, 1 + 1e-6),
    "tentative_parallax_bias": (-0.9, 0.9),
    "bp_rp": (-9, 9.9),
    "radial_velocity": (-990, 990),
}
_MEANINGS = {"ra": "positions", "dec": "positions", "parallax": "parallaxes", "phot_g_mean_mag": "G magnitudes"}


@dataclass(frozen=True)
class Reader:
    """Reads tables of stars as people save them.

    Parameters
    ----------
    columns
        The user's own names, by the archive's: ``{"phot_g_mean_mag": "mag1"}``.
    release
        "DR2", "DR3" or "DR4", for tables that do not say.
    parallax_is_corrected
        Whether the zero point has already been subtracted.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    release: str = ""
    parallax_is_corrected: bool = False

    def __post_init__(self) -> None:
        for name in self.columns.keys() - SPELLINGS.keys():
            raise InputError(f"--column {name}: no such column is used; choose from {', '.join(sorted(SPELLINGS))}")
        if self.release:
            release_named(self.release)

    @property
    def names(self) -> list[str]:
        """Every column name that may be of use, for `read_table`."""
        return [*every_spelling(SPELLINGS), *self.columns.values()]

    def read(self, source: Any) -> tuple[Stars, Provenance]:
        """One field, from a path, a DataFrame or an astropy Table: `clean`, then the checks of a whole table."""
        with naming(source):
            checks.refuse_large_file(source)
            try:
                table = read_table(source, self.names, max_rows=checks.MAX_ROWS)
            except TooManyRows:
                raise InputError(checks.TOO_LARGE) from None
            stars, provenance = self.clean(table)
            twins = checks.near_twins(stars)
            left_out = Counter(provenance.left_out) + Counter({"repeated row": int(twins.sum())})
            stars = stars[~twins].reset_index(drop=True)
            listed = _membership(table, find_columns(table.columns, SPELLINGS, self.columns))
            notes = checks.check_field(stars, left_out, listed.get("probability"))
            return stars, replace(provenance, left_out=dict(left_out), notes={**provenance.notes, **notes})

    def clean(self, table: pd.DataFrame) -> tuple[Stars, Provenance]:
        """Any rows in the contract's names, units and types, without the blank and repeated ones."""
        table = read_table(table)
        found = find_columns(table.columns, SPELLINGS, self.columns)
        stars = _measurements(table, found)
        for name in ("ra", "dec", *KINEMATICS, "phot_g_mean_mag"):
            if name not in stars:
                meaning = _MEANINGS.get(name, "proper motions")
                raise InputError(f"it has no {meaning}: download {name} too, or name it with --column {name}=THEIRS")
        stars, provenance = self._usable(table, found, stars)
        return conform(stars), provenance

    def read_members(self, source: Any) -> tuple[pd.DataFrame, Provenance]:
        """A list of members of one cluster or many, sorted by cluster and ``source_id``.

        It has ``source_id``, those of the contract's columns that the list gives (all the required ones, if it has
        astrometry and G) and, where given, ``cluster`` (text) and ``probability``. A star comes once in each cluster.
        """
        with naming(source):
            table = read_table(source, self.names)
            found = find_columns(table.columns, SPELLINGS, self.columns)
            members = _measurements(table, found).assign(**_membership(table, found))
            if "ra" not in members and not found.keys() & {"source_id", "designation"}:
                raise InputError("it has neither ids nor positions: name its ids with --column source_id=THEIRS")
            members, provenance = self._usable(table, found, members)
            if members.empty:
                damaged = "ids_damaged" in provenance.notes
                raise InputError("its ids were rounded: save them as text" if damaged else "it lists no usable star")
            order = [name for name in ("cluster", "source_id") if name in members]
            return members.sort_values(order, ignore_index=True), provenance

    def _usable(
        self, table: pd.DataFrame, found: Mapping[str, str], stars: pd.DataFrame
    ) -> tuple[pd.DataFrame, Provenance]:
        """Give ``stars``, which has the rows of ``table``, its ids and errors, and leave out what cannot be used."""
        stars["source_id"], notes = _ids(table, found)
        marks = {name: _is_true(table[found[name]]) for name in UNRELIABLE if name in found}
        stars, left_out = rows.without_blanks(stars.assign(**marks))
        if "ra" in stars:
            stars, id_notes = rows.with_sound_ids(stars)
            notes |= id_notes
        unique = rows.without_repeats(stars)
        left_out["repeated row"] = len(stars) - len(unique)
        release, release_notes = find_release(table, found, unique, self.release)
        unique, error_notes = rows.with_errors(unique, release)
        corrected = self.parallax_is_corrected or key(found.get("parallax")) in map(key, _CORRECTED)
        if release is DR4 and not corrected and "parallax" in stars and "tentative_parallax_bias" not in stars:
            notes["zero_point_not_applied"] = "The table is Gaia DR4: download tentative_parallax_bias too."
        counts = {reason: count for reason, count in left_out.items() if count}
        return unique, Provenance(release.name, corrected, counts, notes | release_notes | error_notes)


def _measurements(table: pd.DataFrame, found: Mapping[str, str]) -> pd.DataFrame:
    """The contract's columns that the table has, ids aside, with NaN for every kind of blank."""
    values = dict(zip(("ra", "dec"), positions(table, found) or (), strict=False))
    for name, dtype in (REQUIRED | OPTIONAL).items():
        if name in found and dtype == "float32":
            low, high = _POSSIBLE.get(name, (-1e9, 1e9))
            column = numbers(table, found[name], name)
            values[name] = np.where((column > low) & (column < high), column, np.nan).astype(np.float32)
    if {"phot_bp_mean_mag", "phot_rp_mean_mag"} <= values.keys():
        colour = values["phot_bp_mean_mag"] - values["phot_rp_mean_mag"]
        given = values.get("bp_rp", colour)
        values["bp_rp"] = np.where(np.isnan(given), colour, given)
    if set(KINEMATICS) <= values.keys():
        # Blanks filled with one number, often 0, would make a perfect cluster.
        values["parallax"][(values["pmra"] == values["pmdec"]) & (values["pmra"] == values["parallax"])] = np.nan
    return pd.DataFrame(values, index=table.index, copy=False)


def _membership(table: pd.DataFrame, found: Mapping[str, str]) -> dict[str, Any]:
    """The columns that only a member list has."""
    extra: dict[str, Any] = {}
    if "cluster" in found:
        names = labels(table[found["cluster"]])
        if len(names) == 1 or not names.is_unique:  # Otherwise they are the stars' own names.
            extra["cluster"] = names
    if "probability" in found:
        probability = numbers(table, found["probability"], "probability")
        extra["probability"] = probability / 100 if (probability > 1.5).any() else probability
    if "is_member" in found:
        extra["is_member"] = _is_true(table[found["is_member"]])
    return extra


def _is_true(cells: pd.Series) -> pd.Series:
    return texts(cells).str.lower().isin(["true", "t", "1", "1.0", "yes", "y"])


def _ids(table: pd.DataFrame, found: Mapping[str, str]) -> tuple[Any, dict[str, str]]:
    """Each row's own id, from the designation where ``source_id`` fails."""
    ids, damaged = np.full(len(table), NO_ID), np.zeros(len(table), bool)
    for name in ("source_id", "designation"):
        if name in found and (ids == NO_ID).any():
            read, spoiled = read_ids(table[found[name]])
            ids, damaged = np.where(ids == NO_ID, read, ids), damaged | spoiled
    if (damaged & (ids == NO_ID)).any():
        return ids, {"ids_damaged": "Ids were rounded by a float or a spreadsheet, so they are not used."}
    return ids, {}
