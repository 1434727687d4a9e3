"""An output folder: its lock, which run it holds, and which of its files are ocsearch's own and unchanged.

A run makes its results in a place of its own. They replace the old ones in one recorded step, which a kill only delays.
"""

import json
import os
import shutil
import socket
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ocsearch.core.errors import InputError
from ocsearch.jobs.atomic import TEMPORARY_PREFIX, atomic_write, checksum, naming_disk_faults, observing_writes

FORMAT_VERSION = 1
WAYS_OUT = "add --overwrite to replace it, or choose another --out"
#: What whole files end with. One that does not is damaged rather than edited.
ENDINGS = {".parquet": b"PAR1", ".png": b"IEND", ".pdf": b"%%EOF", ".npz": b"PK\5\6"}


@dataclass
class State:
    """The content of ``state.json``."""

    #: The settings of the run whose results the folder holds, and the stamp of each input that gave some of them.
    fingerprint: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    finished: bool = False
    #: It rises with each fresh start, after which no earlier task is reused.
    generation: int = 0
    #: The checksum of each file of the results, and the names of the outputs, however they were written.
    files: dict[str, str] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    #: The fingerprint, inputs, generation and ``overwrite`` of a run that has no results yet.
    begun: dict[str, Any] = field(default_factory=dict)
    #: While results are being replaced, the files to delete.
    doomed: list[str] | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    rank_0_cpu_seconds: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Folder:
    """An output folder. All the bookkeeping lies in its subfolder ``.ocsearch``."""

    path: Path

    @property
    def private(self) -> Path:
        return self.path / ".ocsearch"

    def work(self, generation: int) -> Path:
        """A run's own place. Its results wait in the subfolder ``new``."""
        return self.private / (f"work-{generation}" if generation else "work")

    @contextmanager
    def locked(self, lock: str = "lock", holder: str = "job", option: str = "--out") -> Iterator[None]:
        """Keep other jobs out. The system holds the lock, so it ends with the process."""
        if any(path.exists() and not path.is_dir() for path in (self.path, *self.path.parents)):
            raise InputError(f"{self.path} cannot be a folder, as a file is in the way: choose another {option}")
        with ExitStack() as held:
            with naming_disk_faults(self.path):
                self.private.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(FileLock(self.private / lock, timeout=1))
                except Timeout:
                    advice = f"wait for it, or choose another {option}"
                    raise InputError(f"another {holder} is using {self.path}: {advice}") from None
            for parent in {(self.path / name).parent for name in self.journal("written")}:
                self.remove(parent.glob(f"{TEMPORARY_PREFIX}*"))
            self.remove(self.private.rglob(f"{TEMPORARY_PREFIX}*"))
            yield

    def read_state(self) -> State:
        """What the last run left; blank if there was none."""
        try:
            values = json.loads((self.private / "state.json").read_bytes())
            if values.pop("format_version") != FORMAT_VERSION:
                raise InputError(f"{self.path} was written by another version of ocsearch: {WAYS_OUT}")
            if "files" not in values:  # Release 0.1.0 kept only the names.
                values["files"] = {name: checksum(self.path / name) for name in self.journal("written")}
            return State(**values)
        except FileNotFoundError:
            return State()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self.private / 'state.json'} is corrupt: {WAYS_OUT}") from error

    def settled_state(self) -> State:
        """The same for a reader of the results, who can do without it but must not meet them half replaced."""
        state = State()
        with suppress(InputError):
            state = self.read_state()
        if state.doomed is not None:
            raise InputError(
                f"A run is replacing the results in {self.path}, or was stopped at it: repeat that command."
            )
        return state

    def write_state(self, state: State) -> None:
        with observing_writes(None), atomic_write(self.private / "state.json") as path:
            path.write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(state)}, indent=1), "utf-8")

    def settle(self, state: State) -> None:
        """Move new results into place, once the state says that they are the folder's. It is safe to repeat."""
        if state.doomed is None:
            return
        self.remove(self.path / name for name in state.doomed)
        with naming_disk_faults(self.path):
            for name in state.files:
                if (new := self.work(state.generation) / "new" / name).exists():
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(new, self.path / name)
        for old in set(self.private.glob("work*")) - {self.work(state.generation)}:
            shutil.rmtree(old)
        state.doomed = None
        self.write_state(state)

    def changed(self, files: Mapping[str, str], or_else: Mapping[str, str]) -> tuple[list[str], list[str]]:
        """Of the files that have neither checksum: those gone or beyond use, and those that may be the user's work."""
        lost: list[str] = []
        edited: list[str] = []
        for name, stored in files.items():
            if not (now := checksum(path := self.path / name)) or now not in (stored, or_else.get(name)):
                end = path.read_bytes()[-32:] if now else b""
                is_lost = not end or (stored and ENDINGS.get(path.suffix, b"") not in end)
                (lost if is_lost else edited).append(name)
        return lost, edited

    def name_of(self, path: Path | str) -> str:
        """A file's name relative to the folder, or its full path if it lies outside."""
        full = Path(os.path.abspath(path))  # noqa: PTH100 (it also removes any ..)
        inside = [each for each in (full, full.parent.resolve() / full.name) if each.is_relative_to(self.path)]
        return inside[0].relative_to(self.path).as_posix() if inside else str(full)

    def whereabouts(self, name: str) -> Path:
        """Where a file that a task wrote is now: it may have been moved into place."""
        return self.path / (name if (self.path / name).exists() else placed(name) or name)

    def record(self, path: Path, journal: str = "written", note: str = "") -> str:
        """Note that a file is ocsearch's own, and return its name."""
        if _is_public(name := self.name_of(path)):
            (self.private / journal).mkdir(parents=True, exist_ok=True)
            # One journal for each process: appends to a shared file get lost on NFS.
            with (self.private / journal / f"{socket.gethostname()}-{os.getpid()}").open("a") as file:
                file.write(f"\n{json.dumps([name, note])}")
        return name

    def journal(self, journal: str) -> dict[str, str]:
        """The files in the folder that `record` has noted, each with its latest note."""
        notes = {}
        for file in sorted(self.private.glob(f"{journal}/*"), key=os.path.getmtime):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError):  # A line cut short by a kill: its file was never begun.
                    name, note = entry if isinstance(entry := json.loads(line), list) else (entry, "")
                    notes[name] = note
        return {name: note for name, note in notes.items() if _is_public(name)}

    def remove(self, files: Iterable[Path]) -> None:
        """Delete files, and the subfolders of results that this leaves empty."""
        for file in list(files):
            file.unlink(missing_ok=True)
            with suppress(OSError):
                if not file.is_relative_to(self.private):
                    os.removedirs(file.parent)  # It stops at the folder, which holds the lock.


def placed(name: str) -> str:
    """The name that a file which waits in a run's ``new`` will have among the results; empty for any other file."""
    parts = Path(name).parts
    return "/".join(parts[3:]) if parts[0] == ".ocsearch" and parts[2:3] == ("new",) else ""


def _is_public(name: str) -> bool:
    return not Path(name).is_absolute() and not {"..", ".ocsearch"} & set(Path(name).parts)
