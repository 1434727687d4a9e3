"""The one place where a user's file becomes a table."""

import csv
import io
import lzma
import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from ocsearch.core.errors import InputError
from ocsearch.sources.tables.columns import key
from ocsearch.sources.tables.text import read_text

#: The formats that astropy reads, by a mark near the start of the file.
_MARKS = {
    b"SIMPLE  =": "fits",
    b"<VOTABLE": "votable",
    b"Byte-by-byte Description": "ascii.mrt",
    b"\\fixlen": "ascii.ipac",
    b"double|": "ascii.ipac",
}
_DAMAGE = (OSError, ValueError, TypeError, EOFError, csv.Error, zlib.error, lzma.LZMAError, pa.ArrowException)
#: A file's format and its encoding are told from this much of its start.
_HEAD_BYTES = 2**18


class TooManyRows(InputError):
    """A table is longer than its reader allows."""


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Start the message of any `InputError` with the file that caused it."""
    try:
        yield
    except InputError as error:
        if isinstance(source, str | Path) and not str(error).startswith(f"{source}: "):
            error.args = (f"{source}: {error}",)
        raise


@contextmanager
def naming_damage() -> Iterator[None]:
    """Turn the complaints of a parser or a decompressor into one line."""
    try:
        yield
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:150]
        raise InputError(f"it cannot be read ({cause}): save or download it again") from error


def read_table(
    source: Any, names: Collection[str] = (), *, max_rows: float = float("inf"), pad_rows: bool = False
) -> pd.DataFrame:
    """Read Parquet, FITS, VOTable, ECSV, a journal's machine-readable table or delimited text, compressed or not.

    Parameters
    ----------
    source
        A path, a DataFrame or an astropy Table. The content decides the format, not the extension.
    names
        The columns to keep, in any case and punctuation; all of them if empty. In text they also mark the header,
        so that titles above it are skipped.
    max_rows
        Raise `TooManyRows` as soon as the table is known to be longer.
    pad_rows
        Let rows of text end early, as in a list typed by hand.

    Returns
    -------
    pandas.DataFrame
        Cells of text stay text and integers stay integers, so no id passes through a float: convert them with
        `columns.numbers` and `columns.texts`. ``attrs["units"]`` holds the declared units, by column.
    """
    wanted = {key(name) for name in names}
    with naming(source):
        if isinstance(source, str | Path):
            return _from_file(Path(source), wanted, max_rows, pad_rows)
        if not isinstance(source, pd.DataFrame) and not hasattr(source, "itercols"):
            raise InputError(f"cannot read a {type(source).__name__}: give a path, a DataFrame or an astropy Table")
        _check_length(len(source), max_rows)
        if not isinstance(source, pd.DataFrame):
            return _from_astropy(source, wanted)
        table = source.reset_index(drop=source.index.name is None or source.index.name in source)
        return table.loc[:, ~table.columns.duplicated()]


def file_batches(path: Path, names: Collection[str], rows: int) -> Iterator[pd.DataFrame]:
    """As `read_table`, with plain FITS and text in batches of about ``rows``. Other formats come whole."""
    if _starts_with(path, b"SIMPLE  ="):
        from astropy.table import Table

        mapped = Table.read(path, format="fits", memmap=True, unit_parse_strict="silent")
        for start in range(0, len(mapped), rows):
            yield read_table(mapped[start : start + rows], names)
        return
    if not _starts_with(path, b"PAR1"):
        with _decompressed(path) as (stream, head):
            if not _astropy_format(head):
                with _text_rows(stream, head, {key(name) for name in names}, pad_rows=False) as (pieces, units):
                    yield from in_batches(pieces, units, rows)
                return
    yield read_table(path, names)


def parquet_batches(
    file: pq.ParquetFile, columns: Sequence[str], groups: Sequence[int] | None, rows: int
) -> Iterator[pd.DataFrame]:
    """Some columns of some row groups, or of all, in batches of about ``rows``."""
    pieces = map(pa.table, file.iter_batches(rows, groups, columns, use_threads=False))
    return in_batches(pieces, _parquet_units(file), rows)


def in_batches(pieces: Iterable[pa.Table], units: dict[str, str], rows: int) -> Iterator[pd.DataFrame]:
    """Small Arrow tables gathered into data frames of about ``rows``."""
    waiting: list[pa.Table] = []
    for piece in pieces:
        waiting.append(piece)
        if sum(map(len, waiting)) >= rows // 2:
            yield _from_arrow(pa.concat_tables(waiting), units)
            waiting.clear()
    if sum(map(len, waiting)):
        yield _from_arrow(pa.concat_tables(waiting), units)


def _from_file(path: Path, wanted: set[str], max_rows: float, pad_rows: bool) -> pd.DataFrame:
    if not path.is_file():
        raise InputError("it is a folder: name the files in it" if path.is_dir() else "no such file: check the path")
    with naming_damage():
        if _starts_with(path, b"PAR1"):
            with path.open("rb") as file:
                return _from_parquet(pq.ParquetFile(file), wanted, max_rows)
        with _decompressed(path) as (stream, head):
            if kind := _astropy_format(head):
                return _from_astropy_file(stream, kind, wanted, max_rows)
            with _text_rows(stream, head, wanted, pad_rows) as (pieces, units):
                parts: list[pa.Table] = []
                for piece in pieces:
                    parts.append(piece)
                    _check_length(sum(map(len, parts)), max_rows)
            return _from_arrow(pa.concat_tables(parts), units)


def _starts_with(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(mark)) == mark


@contextmanager
def _decompressed(path: Path) -> Iterator[tuple[IO[bytes], bytes]]:
    """A file's content, and the start of it."""
    from astropy.utils.data import get_readable_fileobj  # astropy is slow to import, and Parquet needs none of it.

    with path.open("rb") as file, get_readable_fileobj(file, encoding="binary") as stream:
        head = stream.read(_HEAD_BYTES)
        stream.seek(0)
        yield stream, head


def _astropy_format(head: bytes) -> str:
    return next((kind for mark, kind in _MARKS.items() if mark in head[:4000]), "")


@contextmanager
def _text_rows(
    stream: IO[bytes], head: bytes, wanted: set[str], pad_rows: bool
) -> Iterator[tuple[Iterator[pa.Table], dict[str, str]]]:
    """The rows of delimited text or ECSV in small pieces, and their units."""
    if head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        raise InputError("it is a web page, not a table: download it again")
    if len(head) == _HEAD_BYTES:
        # Half a character would rule out the true encoding. An even byte at a line's end is never inside one.
        head = head[: (head.rfind(b"\n") + 1) // 2 * 2] or head
    decoded = UnicodeDammit(head, user_encodings=["utf-8", "windows-1252", "latin-1"])
    if "\0" in (decoded.unicode_markup or ""):
        raise InputError("it is not a table in a known format: save it as CSV, ECSV, FITS, VOTable or Parquet")
    with io.TextIOWrapper(stream, decoded.original_encoding, errors="replace") as text:
        pieces, units, comments = read_text(text, wanted, pad_rows)
        if comments and comments[0].startswith("# %ECSV"):
            units = _yaml_units(line[2:].rstrip() for line in comments[1:])
        yield pieces, units


def _from_astropy_file(stream: IO[bytes], kind: str, wanted: set[str], max_rows: float) -> pd.DataFrame:
    from astropy.table import Table

    options: dict[str, Any] = {"use_names_over_ids": True} if kind == "votable" else {}
    # Real archives break the standards in many harmless ways.
    with warnings.catch_warnings(action="ignore"):
        table = Table.read(stream, format=kind, **options)
    _check_length(len(table), max_rows)
    return _from_astropy(table, wanted)


def _from_parquet(file: pq.ParquetFile, wanted: set[str], max_rows: float) -> pd.DataFrame:
    _check_length(file.metadata.num_rows, max_rows)
    kept = [name for name in file.schema_arrow.names if not wanted or key(name) in wanted]
    return _from_arrow(file.read(kept, use_threads=False), _parquet_units(file))


def _from_arrow(table: pa.Table, units: dict[str, str]) -> pd.DataFrame:
    # Plain int64 would become float64 at the first blank.
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.string(): pd.StringDtype("pyarrow")}
    frame = table.to_pandas(types_mapper=exact.get, ignore_metadata=True, use_threads=False)
    frame.attrs["units"] = units
    return frame


def _from_astropy(table: Any, wanted: set[str]) -> pd.DataFrame:
    from astropy.table import Table

    table = Table(table, copy=False)
    kept = [name for name in table.colnames if (not wanted or key(name) in wanted) and table[name].ndim == 1]
    if not kept:
        return pd.DataFrame()
    table = table[kept]
    table.convert_bytestring_to_unicode()
    frame = table.to_pandas(index=False)
    frame.attrs["units"] = {name: str(table[name].unit) for name in kept if getattr(table[name], "unit", None)}
    return frame


def _parquet_units(file: pq.ParquetFile) -> dict[str, str]:
    header = (file.schema_arrow.metadata or {}).get(b"table_meta_yaml")
    return _yaml_units(header.decode().splitlines()) if header else {}


def _yaml_units(lines: Iterable[str]) -> dict[str, str]:
    """The units in the header that astropy writes into ECSV and Parquet."""
    from astropy.table.meta import YamlParseError, get_header_from_yaml

    try:
        return {item["name"]: item["unit"] for item in get_header_from_yaml(lines)["datatype"] if "unit" in item}
    except YamlParseError as error:
        raise InputError("its ECSV header is damaged: save or download it again") from error


def _check_length(rows: int, max_rows: float) -> None:
    if rows > max_rows:
        raise TooManyRows(f"it has more than {max_rows:,} rows")
