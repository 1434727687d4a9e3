"""Which of Gaia's data releases a table comes from."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.sources.tables.columns import texts
from ocsearch.stars import typical_errors

EPOCHS = {2015.0: "DR1", 2015.5: "DR2", 2016.0: "DR3", 2017.5: "DR4"}
RELEASES = ("DR2", "DR3", "DR4")


def standard_name(release: str) -> str:
    """A release's name in capitals. EDR3 is DR3, since it has the same astrometry."""
    name = release.strip().upper().removeprefix("E")
    if name not in RELEASES:
        raise InputError(f"Gaia {release} is not a release that can be used: choose DR2, EDR3, DR3 or DR4")
    return name


def find_release(
    table: pd.DataFrame, found: Mapping[str, str], stars: pd.DataFrame, given: str
) -> tuple[str, dict[str, str]]:
    """The release, and the notes that it calls for.

    Parameters
    ----------
    table, found
        The user's table and their names for its columns.
    stars
        Its usable rows, with only the errors that it quotes.
    given
        The release that the user named, or "".
    """
    stated = _stated(table, found)
    if len(stated) > 1:
        raise InputError(f"it mixes Gaia {' and '.join(sorted(stated))}: keep the rows of one release")
    if given and stated - {standard_name(given)}:
        raise InputError(f"its designations or epoch say Gaia {min(stated)}, not {given}: leave out --release")
    in_heading = re.findall(r"DR[2-4]", str(found.get("source_id", "")).upper())
    release = next(iter([*([given] if given else []), *stated, *in_heading]), "")
    notes = {}
    if not release and _has_dr2_errors(stars):
        release = "DR2"
        notes["release_from_errors"] = "The table names no release, but its errors are Gaia DR2's (see --release)."
    elif not release:
        release = "DR3"
        notes["release_assumed"] = "The table names no release, so it is taken as Gaia DR3 (see --release)."
    if standard_name(release) == "DR2":
        notes["gaia_dr2"] = "The table is Gaia DR2: DR3's zero point does not apply, and the passbands differ a little."
    return standard_name(release), notes


def _stated(table: pd.DataFrame, found: Mapping[str, str]) -> set[str]:
    """The releases that the designations name or, failing those, the epochs."""
    for name in ("designation", "source_id"):
        if name in found and not pd.api.types.is_numeric_dtype(table[found[name]]):
            starts = " ".join(texts(table[found[name]].astype("string[pyarrow]").str[:9].drop_duplicates()))
            if stated := set(re.findall(r"GAIA[ _]?E?(DR\d)", starts.upper())):
                return stated
    epochs = " ".join(map(str, table[found["ref_epoch"]].unique())) if "ref_epoch" in found else ""
    years = (float(year.replace(",", ".")) for year in re.findall(r"\d+(?:[.,]\d+)?", epochs))
    return {EPOCHS[year] for year in years if year in EPOCHS}


def _has_dr2_errors(stars: pd.DataFrame) -> bool:
    """DR2 spans 22 months and DR3 34, so its motions are worse, both outright and beside its own parallaxes.

    No EDR3 field or member list at hand passes both limits (``scripts/validate_reading.py``).
    """
    names = ["pmra_error", "pmdec_error", "parallax_error", "phot_g_mean_mag"]
    sample = stars.iloc[:: len(stars) // 5000 + 1].reindex(columns=names).dropna()
    if len(sample) < 30:
        return False
    motion = np.sqrt(sample.pmra_error * sample.pmdec_error)
    usual = typical_errors(sample.phot_g_mean_mag.to_numpy())["parallax_error"]
    return bool(np.median(motion / sample.parallax_error) > 1.3 and np.median(motion / usual) > 1.45)
