"""Large files of stars: reading only the needed columns, in batches, and noticing when a file changes."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from ocsearch.gaia.release import UNRELIABLE
from ocsearch.sources.tables.columns import find_columns
from ocsearch.sources.tables.formats import parquet_batches
from ocsearch.sources.tables.reader import SPELLINGS, Reader
from ocsearch.stars import OPTIONAL, REQUIRED

#: A file up to this size is read in one piece, and known by its content; a larger one by its size and time.
SMALL_BYTES = 32 * 2**20
#: Sources hand over their rows in batches of about this many, which bounds a worker's memory.
BATCH_ROWS = 500_000


def file_stamp(path: Path) -> str:
    """Text that changes when a file does."""
    status = path.stat()
    if status.st_size > SMALL_BYTES:
        return f"{path.name} {status.st_size} {int(status.st_mtime)}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


def needed(theirs: Sequence[str], reader: Reader) -> list[str]:
    """The fewest of a table's columns from which the reader gets all that it uses."""
    found = find_columns(theirs, SPELLINGS, reader.columns)
    wanted = {*REQUIRED, *OPTIONAL, *UNRELIABLE, "ref_epoch"}
    if not {"ra", "dec"} <= found.keys():
        wanted |= {"l", "b"}
    if not {"source_id", "ref_epoch"} <= found.keys():
        wanted.add("designation")
    return [name for name in theirs if name in {found.get(ours) for ours in wanted}] or list(theirs[:1])


def parquet_tables(file: pq.ParquetFile, reader: Reader, groups: Sequence[int] | None = None) -> Iterator[pd.DataFrame]:
    """The needed columns of a Parquet file, in batches."""
    return parquet_batches(file, needed(file.schema_arrow.names, reader), groups, BATCH_ROWS)
