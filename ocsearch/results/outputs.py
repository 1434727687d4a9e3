"""The files of a results folder: their names, their format version, and how they are written and read."""

import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
from astropy.table import Column, Table

from ocsearch.core.errors import InputError
from ocsearch.jobs.atomic import atomic_write

FORMAT_VERSION = 1

CLUSTERS, REJECTED, TARGETS = "clusters.ecsv", "rejected.ecsv", "targets.ecsv"
MEMBERS, RUN, REPORT, FIGURES = "members.parquet", "run.toml", "report.html", "figures"
#: What a run may write, and so what it refuses to overwrite.
NAMES = (CLUSTERS, REJECTED, TARGETS, MEMBERS, RUN, REPORT, FIGURES)

#: Members are written in row groups of about this many, so that rank 0 never holds them all.
GROUP_ROWS = 200_000


def described(rows: pd.DataFrame, descriptions: Mapping[str, tuple[str, str]], warnings: Iterable[str] = ()) -> Table:
    """A table with each column's unit and meaning, and in its header the ``warnings`` that hold for all of it."""
    table = Table(meta={"format_version": FORMAT_VERSION, "warnings": list(warnings)})
    for name, (unit, description) in descriptions.items():
        values = rows[name].to_numpy() if pd.api.types.is_numeric_dtype(rows[name]) else rows[name].to_numpy(str)
        table[name] = Column(values.round(7) if values.dtype.kind == "f" else values, unit=unit or None)
        table[name].description = description
    return table


def write_table(table: Table, path: Path) -> None:
    with atomic_write(path) as temporary:
        table.write(temporary, format="ascii.ecsv", overwrite=True)


def write_members(parts: Iterable[pd.DataFrame], empty: pd.DataFrame, warnings: Iterable[str], path: Path) -> None:
    """Stream tables with the columns of ``empty`` into one file."""
    header = {"ocsearch": json.dumps({"format_version": FORMAT_VERSION, "warnings": list(warnings)})}
    schema = pa.Schema.from_pandas(empty, preserve_index=False).with_metadata(header)
    with atomic_write(path) as temporary, pq.ParquetWriter(temporary, schema, compression="zstd") as writer:
        waiting = [schema.empty_table()]
        for part in parts:
            waiting.append(pa.Table.from_pandas(part, schema, preserve_index=False))
            if sum(map(len, waiting)) >= GROUP_ROWS:
                writer.write_table(pa.concat_tables(waiting))
                waiting = [schema.empty_table()]
        writer.write_table(pa.concat_tables(waiting))


def write_run(settings: Mapping[str, Any], run: Mapping[str, Any], path: Path) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(tomli_w.dumps({**settings, "run": {"format_version": FORMAT_VERSION, **run}}), "utf-8")


def read_run(folder: Path) -> dict[str, Any]:
    """A folder's ``run.toml``, once its format version has been checked."""
    try:
        stored = tomllib.loads((folder / RUN).read_text("utf-8"))
        version = stored["run"]["format_version"]
    except (OSError, ValueError, KeyError):
        raise InputError(f"{folder} holds no readable {RUN}: name the --out folder of a finished run.") from None
    check_version(version, folder)
    return stored


def check_version(version: object, place: object) -> None:
    """Refuse what a later release stored."""
    if version != FORMAT_VERSION:
        raise InputError(f"{place} has format version {version}, not {FORMAT_VERSION}: upgrade ocsearch.")


def read_table(path: Path) -> Table:
    """One of a folder's tables. Empty text comes back as "", not masked."""
    return Table.read(path, format="ascii.ecsv").filled("")
