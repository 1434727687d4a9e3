"""From a user's table of stars to the column contract."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.gaia.release import DR4, UNRELIABLE, release_named
from ocsearch.sources.tables import checks, near, rows
from ocsearch.sources.tables.columns import (
    ASTROMETRY,
    Spellings,
    column_options,
    every_spelling,
    find_columns,
    header_of,
    key,
    keys_of,
    near_matches,
    numbers,
    positions_and_unit,
    resembling,
)
from ocsearch.sources.tables.containers import TooLarge
from ocsearch.sources.tables.formats import naming, read_table
from ocsearch.sources.tables.ids import NO_ID, gaia_ids, read_ids
from ocsearch.sources.tables.membership import find_membership, is_true, read_membership
from ocsearch.sources.tables.release import find_release
from ocsearch.stars import KINEMATIC_ERRORS, KINEMATICS, OPTIONAL, REQUIRED, Integers, Provenance, Stars, conform

_CORRECTED = ("parallax_corrected", "corrected_parallax", "parallax_corr", "Plx_corr")
_ERRORS = ("e_{}", "{}_err", "{}_error", "err_{}", "error_{}", "{}_e", "sigma_{}", "{}_unc")
SPELLINGS: Spellings = {
    **dict.fromkeys((*OPTIONAL, *UNRELIABLE), ()),
    **ASTROMETRY,
    "source_id": ("Source", "GaiaDR3", "GaiaEDR3", "GaiaDR4", "GaiaDR2", "gaia_source_id", "gaia_id"),
    "designation": ("DR3Name", "EDR3Name", "DR4Name", "DR2Name"),
    "ref_epoch": ("Epoch",),
    "parallax": ("Plx", *_CORRECTED),
    **{
        f"{names[0]}_error": tuple(form.format(name) for form in _ERRORS for name in names)
        for names in (("parallax", "Plx"), ("pmra", "pmRA"), ("pmdec", "pmDE"))
    },
    "phot_g_mean_mag": ("Gmag", "G", "phot_g"),
    "bp_rp": ("BPmag-RPmag", "GBP-GRP"),
    "phot_bp_mean_mag": ("BPmag", "BP", "phot_bp"),
    "phot_rp_mean_mag": ("RPmag", "RP", "phot_rp"),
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
_NEEDED = ("ra", "dec", *KINEMATICS, "phot_g_mean_mag")
#: Read only for what they say of other columns: Gaia's ids may be among the first, and the rest show a g is not Gaia's.
_ANY_ID, _OTHER_BANDS = ("gaia", "id", "name", "star", "star_id", "object", "main_id"), ("rmag", "imag", "r", "i")
_MEANINGS = {"ra": "positions", "dec": "positions", "parallax": "parallaxes", "phot_g_mean_mag": "G magnitudes"}


@dataclass(frozen=True)
class Reader:
    """Reads tables of stars as people save them.

    Parameters
    ----------
    columns
        The user's own names, by the archive's: ``{"phot_g_mean_mag": "mag1"}``. A name may end in its unit, as in
        ``"RA (hours)"``; an empty one leaves the column unused.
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
        return [*every_spelling(SPELLINGS), *filter(None, self.columns.values()), *_ANY_ID, *_OTHER_BANDS]

    def shared_between(self, field: Any, listed: Any) -> tuple["Reader", "Reader"]:
        """Readers for a field and for its list of members: each of ``columns`` goes to the tables that have it."""
        if not self.columns:
            return self, self
        tables = self._field_table(field), read_table(listed, self.names, suits=self._is_a_list)
        has = [{name: their for name, their in self.columns.items() if _fits(table, their)} for table in tables]
        not_in_field = {name: their for name, their in self.columns.items() if name not in has[0]}
        return replace(self, columns=has[0]), replace(self, columns=has[1] | not_in_field)

    def is_a_field(self, header: list[str]) -> bool:
        """Whether a table with these columns could be searched."""
        has = self._found_in(header)
        return has >= set(_NEEDED[2:]) and (has >= {"ra", "dec"} or has >= {"l", "b"})

    def _is_a_list(self, header: list[str]) -> bool:
        has = self._found_in(header)
        return bool(has & {"source_id", "designation"}) or has >= {"ra", "dec"} or has >= {"l", "b"}

    def _found_in(self, header: list[str]) -> set[str]:
        keys = set(map(key, header))
        chosen = {name: their for name, their in self.columns.items() if key(their) in keys}
        return set(find_columns(header, SPELLINGS, chosen))

    def read(self, source: Any) -> tuple[Stars, Provenance]:
        """One field, from a path, a DataFrame or an astropy Table: `clean`, then the checks of a whole table."""
        with naming(source):
            table = self._field_table(source)
            stars, provenance = self.clean(table)
            twins = checks.near_twins(stars)
            left_out = Counter(provenance.left_out) + Counter({"repeated row": int(twins.sum())})
            stars = stars[~twins].reset_index(drop=True)
            listed = None
            if their := find_columns(table.columns, SPELLINGS, self.columns).get("probability"):
                listed = numbers(table, their, "probability", lenient=True)
                listed = listed / 100 if (listed > 1.5).any() else listed
            notes = checks.check_field(stars, left_out, listed)
            return stars, replace(provenance, left_out=dict(left_out), notes={**provenance.notes, **notes})

    def clean(self, table: pd.DataFrame) -> tuple[Stars, Provenance]:
        """Any rows in the contract's names, units and types, without the blank and repeated ones."""
        table, found = self._with_columns(read_table(table))
        has_place = found.keys() >= {"ra", "dec"} or found.keys() >= {"l", "b"}
        if missing := [name for name in _NEEDED[2 * has_place :] if name not in found]:
            raise InputError(_lack(table, missing, found))
        stars, provenance = self._usable(table, found, *self._measurements(table, found, are_members=False))
        return conform(stars), provenance

    def read_members(self, source: Any, has_field: bool = False) -> tuple[pd.DataFrame, Provenance]:
        """A list of members of one cluster or many, sorted by cluster and ``source_id``.

        It has ``source_id``, those of the contract's columns that the list gives (all the required ones, if it has
        astrometry and G) and, where given, ``cluster`` (text) and ``probability``. A star comes once in each cluster.
        With ``has_field`` a row needs only an id or a position, and may have blanks.
        """
        with naming(source):
            table, found = self._with_columns(read_table(source, self.names, suits=self._is_a_list))
            is_settled = "probability" in found or "probability" in self.columns
            if not is_settled and len(header_of(table)) > len(table.columns):
                table, found = self._with_columns(read_table(source, self.names, suits=self._is_a_list, keep_all=True))
            members, notes = self._measurements(table, found, are_members=True)
            if "ra" not in members and not found.keys() & {"source_id", "designation"}:
                matches = near_matches(table, ["source_id", "ra", "dec"], SPELLINGS, found)
                raise InputError(
                    f"it has neither ids nor positions{matches}: "
                    "name them with --column source_id=THEIRS, or ra=THEIRS and dec=THEIRS"
                )
            usable = (
                (members["source_id"] != NO_ID) | members.get("ra", pd.Series(np.nan, table.index)).notna()
            ).to_numpy()
            if not is_settled:
                known = near.Wanted(frozenset(map(key, self.names)))
                guessed = find_membership(table, [their for their in table if known.knows(their)], usable)
                if guessed := {name: their for name, their in guessed.items() if name not in {*found, *self.columns}}:
                    found |= guessed
                    notes["list_column_guessed"] = f"In the list of members, {_taken(guessed)} (see --column)."
            members = members.assign(**read_membership(table, found, usable))
            members, provenance = self._usable(table, found, members, notes, has_field)
            if members.empty:
                damaged = "ids_damaged" in provenance.notes
                raise InputError(
                    "its ids were rounded: save them as text, or add ra and dec"
                    if damaged
                    else "it lists no usable star"
                )
            order = [name for name in ("cluster", "source_id") if name in members]
            return members.sort_values(order, ignore_index=True), provenance

    def _field_table(self, source: Any) -> pd.DataFrame:
        with naming(source):
            checks.refuse_large_file(source)
            try:
                return read_table(
                    source, self.names, suits=self.is_a_field, max_rows=checks.MAX_ROWS, max_bytes=checks.MAX_BYTES
                )
            except TooLarge:
                raise InputError(checks.TOO_LARGE) from None

    def _with_columns(self, table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
        """The table with the units that the user gave, and its name for each column."""
        found = find_columns(table.columns, SPELLINGS, self.columns)
        if "source_id" not in self.columns and (options := id_columns(table.columns)) != [found.get("source_id")]:
            # Source is also the name of a reference, or of another survey's numbers.
            counts = {their: gaia_ids(table[their]) for their in options}
            if best := max(counts.values(), default=0):
                found["source_id"] = next(their for their in options if counts[their] > best / 2)
        given = {name: near.BRACKETS.findall(their) for name, their in self.columns.items() if their not in table}
        table.attrs["units"] = table.attrs.get("units", {}) | {
            found[name]: unit[0] for name, unit in given.items() if unit
        }
        return table, found

    def _measurements(
        self, table: pd.DataFrame, found: Mapping[str, str], are_members: bool
    ) -> tuple[pd.DataFrame, dict[str, str]]:
        """The contract's columns that the table has, with NaN for every kind of blank, and notes on their reading."""
        ids, notes = _ids(table, found)
        place, unit = positions_and_unit(table, found, ids, are_clusters=are_members)
        if unit != "degrees":
            notes["positions_converted"] = f"Positions are in {unit}, as the ids or l and b show, and were converted."
        values = dict(zip(("ra", "dec"), place or (), strict=False))
        for name, dtype in (REQUIRED | OPTIONAL).items():
            if name in found and dtype == "float32":
                low, high = _POSSIBLE.get(name, (-1e9, 1e9))
                column = numbers(table, found[name], name)
                values[name] = np.where((column > low) & (column < high), column, np.nan).astype(np.float32)
        if {"phot_bp_mean_mag", "phot_rp_mean_mag"} <= values.keys():
            colour = values["phot_bp_mean_mag"] - values["phot_rp_mean_mag"]
            given = values.get("bp_rp", colour)
            values["bp_rp"] = np.where(np.isnan(given), colour, given)
            if (
                key(their := found.get("phot_g_mean_mag", "")) not in ("", "photgmeanmag")
                and "phot_g_mean_mag" not in self.columns
            ):
                _refuse_another_g(values, their)
        if set(KINEMATICS) <= values.keys():
            # Blanks filled with one number, often 0, would make a perfect cluster.
            values["parallax"][(values["pmra"] == values["pmdec"]) & (values["pmra"] == values["parallax"])] = np.nan
        stars = pd.DataFrame(values | {"source_id": ids}, index=table.index, copy=False)
        return stars, notes | self._column_notes(table, found)

    def _column_notes(self, table: pd.DataFrame, found: Mapping[str, str]) -> dict[str, str]:
        """Say which columns were taken under a near name, and which could not be."""
        notes = {}
        guessed = {
            name: their
            for name, their in found.items()
            if name not in self.columns and key(their) not in keys_of(name, SPELLINGS)
        }
        if guessed:
            notes["column_guessed"] = f"By their names, {_taken(guessed)} (see --column)."
        options = column_options(table.columns, SPELLINGS, self.columns)
        if "bp_rp" not in options and not found.keys() >= {"phot_bp_mean_mag", "phot_rp_mean_mag"}:
            options["bp_rp"] = [their for their in header_of(table) if re.match("colou?r|bp.*rp", key(their))]
        if several := [
            f"{name} ({' or '.join(options[name])})" for name in options if options[name] and name not in found
        ]:
            notes["column_ambiguous"] = f"Not used until you choose with --column: {', '.join(several)}."
        return notes

    def _usable(
        self,
        table: pd.DataFrame,
        found: Mapping[str, str],
        stars: pd.DataFrame,
        notes: dict[str, str],
        has_field: bool = False,
    ) -> tuple[pd.DataFrame, Provenance]:
        """Give ``stars``, which has the rows of ``table``, its ids and errors, and leave out what cannot be used."""
        marks = {name: is_true(table[found[name]]) for name in UNRELIABLE if name in found}
        stars, left_out = rows.without_blanks(stars.assign(**marks), has_field)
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


def id_columns(theirs: Iterable[str]) -> list[str]:
    """The columns that may hold Gaia's ids, the likeliest first."""
    spellings = ("source_id", *SPELLINGS["source_id"])
    theirs, keys = list(theirs), keys_of("source_id", SPELLINGS)
    exact, vague = (
        [their for name in names for their in theirs if key(their) == key(name)] for names in (spellings, _ANY_ID)
    )
    nearby = [their for their in theirs if near.label(their, keys)]
    return list(dict.fromkeys([*exact, *sorted(nearby, key=lambda their: "dr3" not in key(their)), *vague]))


def _fits(table: pd.DataFrame, chosen: str) -> bool:
    """Whether a table has a column that the user chose. Hours or radians do not fit one in degrees."""
    found = find_columns(table.columns, {"ra": ASTROMETRY["ra"]})
    is_angle = found and chosen not in table and re.search(r"[(\[](h|rad)", chosen)
    if is_angle and (numbers(table, found["ra"], "ra", lenient=True) > 24).any():
        return False
    return not chosen or key(chosen) in map(key, table.columns)


def _taken(guessed: Mapping[str, str]) -> str:
    return ", ".join(f"{their} is taken as {name}" for name, their in guessed.items())


def _lack(table: pd.DataFrame, missing: list[str], found: Mapping[str, str]) -> str:
    """The refusal of a table without columns that a search needs."""
    first = missing[0]
    meaning = _MEANINGS.get(first, "proper motions")
    if not resembling(table, first, SPELLINGS):
        return f"it has no {meaning}: download {first} too, or name it with --column {first}=THEIRS"
    choices = [f"--column {name}={matches[0]}" for name in missing if (matches := resembling(table, name, SPELLINGS))]
    return (
        f"it has no {meaning} that are surely Gaia's{near_matches(table, missing, SPELLINGS, found)}: "
        f"choose, as in {' '.join(choices)}, or download {first} too"
    )


def _refuse_another_g(values: Mapping[str, Any], their: str) -> None:
    """Gaia's G lies between BP and RP in all but the bluest stars. Another survey's g is fainter than BP."""
    g, bp, rp = (values[f"phot_{band}_mean_mag"] for band in ("g", "bp", "rp"))
    red = (bp - rp > 0.6) & ~np.isnan(g)
    if red.sum() >= 20 and ((g < rp) | (g > bp - 0.05))[red].mean() > 0.5:
        raise InputError(
            f"its column {their!r} does not lie between BP and RP, so it is not Gaia's G: download phot_g_mean_mag "
            "too, or name the right column with --column phot_g_mean_mag=THEIRS"
        )


def _ids(table: pd.DataFrame, found: Mapping[str, str]) -> tuple[Integers, dict[str, str]]:
    """Each row's own id, from the designation where ``source_id`` fails."""
    ids, damaged = np.full(len(table), NO_ID), np.zeros(len(table), bool)
    for name in ("source_id", "designation"):
        if name in found and (ids == NO_ID).any():
            read, spoiled = read_ids(table[found[name]])
            ids, damaged = np.where(ids == NO_ID, read, ids), damaged | spoiled
    if (damaged & (ids == NO_ID)).any():
        return ids, {"ids_damaged": "Ids were rounded by a float or a spreadsheet, so they are not used."}
    return ids, {}
