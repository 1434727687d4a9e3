"""A task's result on disk, which is also its done marker.

One file for each task: an uncompressed zip, for its checksums, of one Parquet file for each table and a receipt.
"""

import hashlib
import json
import resource
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ocsearch.core.errors import OcsearchError
from ocsearch.jobs.atomic import atomic_write, naming_disk_faults, observing_writes
from ocsearch.jobs.folder import FORMAT_VERSION, Folder

TaskFunction = Callable[[Any], Mapping[str, pd.DataFrame]]

# What zipfile, json and Arrow raise on damaged bytes.
DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError)


@dataclass(frozen=True)
class Receipt:
    """What a finished task was given, what it wrote (``files`` maps names to checksums) and what it cost."""

    key: str
    digest: str
    tables: list[str]
    files: dict[str, str]
    cpu_seconds: float
    wall_seconds: float
    peak_memory_mb: float
    reused: bool = False


@dataclass(frozen=True)
class Checkpoints:
    """The stored results of one stage."""

    folder: Folder
    stage: str

    def path(self, key: str) -> Path:
        """Keys are hashed: any text is then a safe name, and 100,000 files spread over 256 folders."""
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
        return self.folder.tasks / self.stage / name[:2] / f"{name}.zip"

    def perform(self, function: TaskFunction, job: tuple[str, str, Any]) -> Receipt:
        """Run a task and store its tables, unless an intact result with the same digest is there. Runs on a worker."""
        key, digest, arguments = job
        if receipt := self._intact(key, digest):
            return replace(receipt, reused=True)
        self.path(key).unlink(missing_ok=True)
        cpu, wall = time.process_time(), time.monotonic()
        written: set[str] = set()
        with observing_writes(lambda path: written.add(self.folder.record(path))), naming_disk_faults(self.folder.path):
            tables = function(arguments)
        contents = {f"{name}.parquet": table.to_parquet() for name, table in tables.items()}
        files = {name: checksum(self.folder.path / name) for name in written if (self.folder.path / name).exists()}
        seconds = time.process_time() - cpu, time.monotonic() - wall
        receipt = Receipt(key, digest, list(tables), files, *seconds, _peak_memory_mb())
        contents["receipt.json"] = json.dumps({"format_version": FORMAT_VERSION, **asdict(receipt)}).encode()
        with observing_writes(None), atomic_write(self.path(key)) as path, zipfile.ZipFile(path, "w") as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
        return receipt

    def read(self, key: str, table: str) -> pd.DataFrame:
        """One table of a finished task."""
        try:
            with zipfile.ZipFile(self.path(key)) as archive:
                content = pa.BufferReader(archive.read(f"{table}.parquet"))
            # Rank 0 reads every task's tables in turn, and pandas.read_parquet adds much to the cost of small ones.
            return pq.ParquetFile(content, pre_buffer=False).read(use_threads=False).to_pandas(use_threads=False)
        except DAMAGE as error:
            raise OcsearchError(f"{self.path(key)} is corrupt or gone: repeat the command to redo {key}") from error

    def _intact(self, key: str, digest: str) -> Receipt | None:
        try:
            with zipfile.ZipFile(self.path(key)) as archive:
                fields = json.loads(archive.read("receipt.json"))
                if fields.pop("format_version") != FORMAT_VERSION or (fields["key"], fields["digest"]) != (key, digest):
                    return None
                receipt = Receipt(**fields)
                for table in receipt.tables:
                    archive.read(f"{table}.parquet")  # Reading checks the CRC.
            unchanged = all(checksum(self.folder.path / name) == stored for name, stored in receipt.files.items())
        except DAMAGE:
            return None
        return receipt if unchanged else None


def checksum(path: Path) -> str:
    """A file's length and CRC-32."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return f"{file.tell()}:{crc:08x}"


def _peak_memory_mb() -> float:
    if sys.platform == "linux":  # There, ru_maxrss starts from the parent's peak.
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
