"""A run's tables in the formats that archives, journals and spreadsheets take."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from io import StringIO
from pathlib import Path
from textwrap import fill

import numpy as np
import pyarrow.parquet as pq
from astropy.io import votable
from astropy.table import Column, MaskedColumn, Table

from ocsearch.core.errors import InputError
from ocsearch.jobs.atomic import atomic_write, checksum
from ocsearch.jobs.folder import Folder
from ocsearch.results import outputs, verdicts
from ocsearch.results.latex import latex

SUFFIXES = {"fits": ".fits", "votable": ".vot", "csv": ".csv", "mrt": ".mrt", "latex": ".tex"}
#: The last three are written cell by cell: this many members take up to a minute or two.
MOST_MEMBERS = {"fits": 10_000_000, "csv": 10_000_000, "votable": 500_000, "mrt": 100_000, "latex": 10_000}
FILES = {
    Path(name).stem: name
    for name in (outputs.CLUSTERS, outputs.REJECTED, outputs.TARGETS, outputs.MISSED, outputs.MEMBERS)
}

MEMBER_DESCRIPTIONS = {
    "cluster_id": ("", "The cluster's row in the table of clusters"),
    "source_id": ("", "Gaia source identifier; made up where the cluster is flagged ids_made_up"),
    "probability": ("", "Probability of membership under the recipe's method"),
    "is_member": ("", "Whether the star counts as a member"),
    "is_tail": ("", "Whether the star is in the cluster's tails or corona; never with is_member of any cluster"),
    "tail_probability": ("", "Probability of that; empty where the stars at hand cannot show tails"),
    "hybrid_probability": ("", "Probability of membership from UPMASK and the weighted forest"),
    "upmask_probability": ("", "Probability of membership from UPMASK"),
    "p_mu": ("", "Vasilevskis-Sanders probability from the proper motion"),
    "p_parallax": ("", "Vasilevskis-Sanders probability from the parallax"),
    "mass": ("solMass", "A member's mass, or its primary's; empty for a white dwarf"),
    "mass_error": ("solMass", "1-sigma uncertainty of mass, with those of the cluster's parameters and the models"),
    "binary_probability": (
        "",
        "Probability of an unresolved companion of mass ratio above 0.6; empty off the isochrone",
    ),
    "mass_ratio": ("", "The companion's mass over the primary's, where binary_probability is above 0.5"),
    "mass_ratio_error": ("", "1-sigma uncertainty of mass_ratio"),
    "star_type": ("", "pre-main sequence, main sequence, giant, blue straggler or white dwarf; empty if none fits"),
    "ra": ("deg", "Right ascension (ICRS)"),
    "dec": ("deg", "Declination (ICRS)"),
    "pmra": ("mas/yr", "Proper motion in right ascension, times cos(dec)"),
    "pmdec": ("mas/yr", "Proper motion in declination"),
    "parallax": ("mas", "Parallax, as the input gives it"),
    "parallax_corrected": ("mas", "Parallax less the zero point"),
    "radial_velocity": ("km/s", "Radial velocity"),
    **{f"{name}_error": ("mas/yr", f"1-sigma uncertainty of {name}") for name in ("pmra", "pmdec")},
    "parallax_error": ("mas", "1-sigma uncertainty of parallax"),
    "radial_velocity_error": ("km/s", "1-sigma uncertainty of radial_velocity"),
    **{f"phot_{band.lower()}_mean_mag": ("mag", f"Gaia {band} magnitude") for band in ("G", "BP", "RP")},
    "bp_rp": ("mag", "Colour BP - RP"),
    **{
        f"{one}_{other}_corr": ("", f"Correlation of the errors of {one} and {other}")
        for one, other in (("pmra", "pmdec"), ("parallax", "pmra"), ("parallax", "pmdec"))
    },
    "ruwe": ("", "Renormalised unit weight error"),
    "fidelity": ("", "Probability that the astrometry is not spurious (Rybizki et al. 2022), if the input gives it"),
    "nu_eff_used_in_astrometry": ("1/um", "Effective wavenumber in a five-parameter solution"),
    "pseudocolour": ("1/um", "Effective wavenumber fitted in a six-parameter solution"),
    "ecl_lat": ("deg", "Ecliptic latitude"),
    "astrometric_params_solved": ("", "Bit mask of the parameters solved for: 4 is the parallax, 64 the pseudocolour"),
    "tentative_parallax_bias": ("mas", "Gaia DR4's own parallax zero point"),
    "j_m": ("mag", "2MASS J magnitude"),
    "ks_m": ("mag", "2MASS Ks magnitude"),
}

#: Where a spreadsheet would begin a formula, also one that splits cells at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")


def export_folder(folder: Path, out: Path, format: str, names: Sequence[str], overwrite: bool) -> list[Path]:
    """Export the named tables of a results folder, or all that it has. A refusal comes before anything is written."""
    results, warnings = Folder(folder.resolve()), outputs.read_run(folder)["run"]["warnings"]
    names = names or ["clusters"] * (format == "latex")
    names = names or [
        name for name, file in FILES.items() if name not in ("targets", "missed") or (folder / file).exists()
    ]
    paths = {name: out / f"{name}{SUFFIXES[format]}" for name in names}
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file: give --out a folder.")
    for name, path in paths.items():
        if not (folder / FILES[name]).is_file():
            raise InputError(f"{folder} holds no {FILES[name]}: choose among the others with --table.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists: pass --overwrite to replace it, or choose another --out.")
    with outputs.naming_damage(folder / outputs.MEMBERS):
        rows = pq.read_metadata(folder / outputs.MEMBERS).num_rows if "members" in paths else 0
    if rows > MOST_MEMBERS[format]:
        raise InputError(
            f"{rows:,} members are more than the {MOST_MEMBERS[format]:,} that are exported as {format}: "
            f"use {outputs.MEMBERS} as it is, and export the rest with --table clusters --table rejected."
        )
    state = results.settled_state()
    files = {name: folder / FILES[name] for name in paths}
    tables = {
        name: _members(file, warnings) if name == "members" else outputs.read_table(file)
        for name, file in files.items()
    }
    written = {file.name: state.files[file.name] for file in files.values() if file.name in state.files}
    outputs.check_edits(folder, results.changed(written, {})[1])
    if "clusters" in tables and (folder / outputs.VERDICTS).is_file():
        with outputs.naming_damage(files["clusters"]):
            tables["clusters"] = verdicts.with_verdicts(tables["clusters"], folder / outputs.VERDICTS)
    for name, path in paths.items():
        export(tables[name], path, format, overwrite)
        with suppress(OSError):  # So that it goes when the tables are replaced.
            results.record(path, "derived", checksum(path))
    return list(paths.values())


def export(table: Table, path: Path | str, format: str, overwrite: bool = False) -> None:
    """Write a table with its units, its descriptions and the warnings in its ``meta``.

    Parameters
    ----------
    format
        "fits", "votable", "csv", "mrt" or "latex". FITS and MRT hold only ASCII, so there any other character is
        written as Python escapes it. LaTeX gives a table of clusters as a paper's table of their parameters.
    """
    writers = {"fits": _fits, "votable": _votable, "csv": _csv, "mrt": _mrt, "latex": _latex}
    if format not in writers:
        raise InputError(f"There is no format {format!r}: choose one of {', '.join(writers)}.")
    if Path(path).exists() and not overwrite:
        raise InputError(f"{path} exists: pass overwrite=True to replace it, or choose another path.")
    portable = Table([_portable(column, format) for column in table.columns.values()], copy=False)
    notes = [*table.meta.get("warnings", ()), f"Written by ocsearch, format version {outputs.FORMAT_VERSION}."]
    with atomic_write(path) as temporary:
        writers[format](portable, notes, temporary)


def _members(file: Path, warnings: list[str]) -> Table:
    table = Table(meta={"warnings": warnings})
    for name, values in outputs.read_members(file).items():
        unit, description = MEMBER_DESCRIPTIONS.get(name, ("", name))
        data = values.to_numpy(str if values.dtype == "str" else None)
        table[name] = Column(data, unit=unit or None, description=description)
    return table


def _portable(column: Column, format: str) -> Column:
    """A column with only the characters and the units that the format has."""
    values, unit, description = column.data, column.unit, column.description or column.name
    if values.dtype.kind == "U":
        texts, places = np.unique(np.ma.filled(values, ""), return_inverse=True)
        values = np.array([_text(text, format) for text in texts.tolist()], str)[places]
    if unit == "dex":
        unit, description = None, f"{description} (dex)"
    kind = MaskedColumn if np.ma.is_masked(values) else Column
    return kind(values, name=column.name, unit=unit, description=description, copy=False)


def _text(text: str, format: str) -> str:
    if format in ("fits", "mrt"):
        return text.encode("unicode_escape").decode()
    text = "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
    return _FORMULA.sub(r"\1'", text) if format == "csv" else text


def _fits(table: Table, notes: list[str], path: Path) -> None:
    # Astropy keeps descriptions in comments of its own; TOPCAT and VizieR read TCOMMn.
    table.meta = {f"TCOMM{number}": column.description for number, column in enumerate(table.itercols(), 1)}
    table.meta["comments"] = notes
    table.write(path, format="fits")


def _votable(table: Table, notes: list[str], path: Path) -> None:
    table.meta["description"] = " ".join(notes)
    votable.from_table(table).to_xml(str(path))


def _csv(table: Table, notes: list[str], path: Path) -> None:
    about = (f"{each.name}{f' [{each.unit}]' if each.unit else ''}: {each.description}" for each in table.itercols())
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(f"# {line}\n" for line in (*notes, *about))
        table.to_pandas().to_csv(file, index=False, quoting=csv.QUOTE_NONNUMERIC)


def _latex(table: Table, notes: list[str], path: Path) -> None:
    path.write_text(f"% {notes[-1]}\n{latex(table, notes[:-1])}", "ascii")


def _mrt(table: Table, notes: list[str], path: Path) -> None:
    Table([_mrt_column(column) for column in table.itercols()]).write(text := StringIO(), format="ascii.mrt")
    caption = fill(" ".join(["Table:", *notes]), 80, subsequent_indent="    ")
    lines = text.getvalue().replace("Table:", caption, 1).splitlines()
    path.write_text("".join(f"{line}\n" for line in lines[:-1]), "ascii")


def _mrt_column(column: Column) -> Column:
    """A column with its blanks masked and one row more, since astropy cannot lay out a column without a value."""
    values: np.ma.MaskedArray = np.ma.masked_array(column.data)
    style = None
    if values.dtype.kind == "b":
        values = np.ma.masked_array(values, dtype=int)
    elif values.dtype.kind == "U":
        values = np.ma.masked_array(values, values == "")
    elif values.dtype.kind == "f":
        values = np.ma.masked_array(values, ~np.isfinite(values), dtype=float)
        typical = np.median(abs(values[values != 0].compressed()).tolist() or [1])
        style = f".{8 if column.unit == 'deg' else np.clip(5 - int(np.floor(np.log10(typical))), 1, 12)}f"
    padded = np.ma.append(values, values.compressed()[:1] if values.count() else np.array([0]).astype(values.dtype))
    kind = MaskedColumn if np.ma.is_masked(padded) else Column
    return kind(padded, name=column.name, unit=column.unit, description=column.description, format=style)
