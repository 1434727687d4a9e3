"""The one way to resume: a task's result on disk is also its done marker.

One file for each task: an uncompressed zip, for its checksums, of a receipt and one pickle for each result. Tables lie
in the pickles as Arrow streams.
"""

import hashlib
import io
import json
import pickle
import resource
import sys
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ocsearch.core.errors import OcsearchError
from ocsearch.jobs.atomic import atomic_write, checksum, naming_disk_faults, observing_writes
from ocsearch.jobs.folder import Folder
from ocsearch.jobs.stages import TaskFunction

# What zipfile, json and Arrow raise on damaged bytes.
DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError)
#: All that a stored result may be made of, besides ocsearch's own dataclasses. A folder may come from anyone.
_PLAIN = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
}


@dataclass(frozen=True)
class Receipt:
    """What a finished task was given, what it wrote (``files`` maps names to checksums) and what it cost."""

    digest: str
    results: list[str]
    files: dict[str, str]
    cpu_seconds: float
    wall_seconds: float
    peak_memory_mb: float
    reused: bool = False


@dataclass(frozen=True)
class Checkpoints:
    """The stored results of one stage.

    A result holds for one ``context``, key and input; with no context, for its key alone.
    """

    folder: Folder
    stage: str
    context: str | None

    def path(self, key: str) -> Path:
        """Keys are hashed: any text is then a safe name, and 100,000 files spread over 256 folders."""
        name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
        return self.folder.private / "tasks" / self.stage / name[:2] / f"{name}.zip"

    def perform(self, function: TaskFunction, read: Callable[[Any], Any] | None, task: tuple[str, Any]) -> Receipt:
        """Do a task, given by key and arguments, unless its result from the same input is intact. Runs on a worker."""
        cpu, wall, (key, given), folder = time.process_time(), time.monotonic(), task, self.folder
        given = read(given) if read else given
        digest = digest_of((self.context, key, self.context and given))
        with suppress(*DAMAGE), zipfile.ZipFile(self.path(key)) as archive:
            receipt = Receipt(**json.loads(archive.read("receipt.json")))
            if receipt.digest == digest and all(map(archive.read, receipt.results)):  # noqa: SIM102
                if all(checksum(folder.whereabouts(name)) == stored for name, stored in receipt.files.items()):
                    return replace(receipt, reused=True)
        written: set[str] = set()
        with observing_writes(lambda path: written.add(folder.record(path))), naming_disk_faults(folder.path):
            returned = function(given) or {}
        contents = {name: _pickled(result) for name, result in returned.items()}
        files = {name: stored for name in written if (stored := checksum(folder.path / name))}
        receipt = Receipt(digest, [*contents], files, time.process_time() - cpu, time.monotonic() - wall, _peak_mb())
        with observing_writes(None), atomic_write(self.path(key)) as path, zipfile.ZipFile(path, "w") as archive:
            for name, content in (contents | {"receipt.json": json.dumps(asdict(receipt))}).items():
                archive.writestr(name, content)
        return receipt


@dataclass(frozen=True)
class Stored:
    """One result of a finished task, which a call reads."""

    path: Path
    name: str
    #: Of the task's input, so that a later job's result under the same path is another object.
    digest: str = ""

    def __call__(self) -> Any:
        try:
            with zipfile.ZipFile(self.path) as archive:
                return _Unpickler(io.BytesIO(archive.read(self.name))).load()
        except (*DAMAGE, pickle.UnpicklingError) as error:
            raise OcsearchError(f"{self.path} is corrupt or gone: repeat the command to redo its task") from error


@dataclass(frozen=True)
class Reused:
    """A large input that a worker's next task most often needs too. Each process holds the last two that it read."""

    read: Callable[[], Any]

    def __call__(self) -> Any:
        return _held(self.read) if is_dataclass(self.read) else self.read()


@lru_cache(maxsize=2)
def _held(read: Callable[[], Any]) -> Any:
    return read()


def digest_of(value: Any) -> str:
    """A hash of a task's input that does not depend on how the process came by it, as that of a plain pickle would."""
    hashed = hashlib.sha1(usedforsecurity=False)

    class ByValue(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if isinstance(part, np.ndarray):
                if part.dtype.hasobject:
                    return part.tolist()
                hashed.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
                return str(part.dtype), part.shape
            if isinstance(part, pd.DataFrame):
                return [*part.columns], part.index.to_numpy(), [cells.to_numpy() for _, cells in part.items()]
            return sorted(part) if isinstance(part, set | frozenset) else None

    pickler = ByValue(buffer := io.BytesIO(), protocol=4)
    pickler.fast = True  # Else equal objects and one object that is used twice would differ.
    pickler.dump(value)
    hashed.update(buffer.getbuffer())
    return hashed.hexdigest()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> bytes | None:
        return _stream(value) if isinstance(value, pd.DataFrame) else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, stream: bytes) -> pd.DataFrame:
        return pa.ipc.open_stream(stream).read_all().to_pandas(use_threads=False)

    def find_class(self, module: str, name: str) -> Any:
        is_ours = module.startswith("ocsearch.") and "." not in name
        if (module, name) in _PLAIN or (is_ours and is_dataclass(super().find_class(module, name))):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


class _Trial(_Unpickler):
    def persistent_load(self, stream: bytes) -> None:
        """Tables always come back, and take most of the time."""


def _pickled(result: Any) -> bytes:
    """A result that could not be read back fails its task now, and does not pass for damaged at every later job."""
    _Pickler(buffer := io.BytesIO(), protocol=4).dump(result)
    _Trial(io.BytesIO(buffer.getvalue())).load()
    return buffer.getvalue()


def _stream(table: pd.DataFrame) -> bytes:
    """Pandas's description of a table takes most of the time, and one of plain columns comes back whole without it."""
    kinds = set(table.dtypes)
    is_plain = all(kind == "str" or (isinstance(kind, np.dtype) and kind.kind in "biuf") for kind in kinds)
    if is_plain and table.index.identical(pd.RangeIndex(len(table))) and table.columns.inferred_type == "string":
        columns = pa.table({name: values.values for name, values in table.items()})
    else:
        columns = pa.Table.from_pandas(table, nthreads=1)
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), columns.schema) as writer:
        writer.write_table(columns)
    return sink.getvalue().to_pybytes()


def _peak_mb() -> float:
    if sys.platform == "linux":  # There, ru_maxrss starts from the parent's peak.
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
