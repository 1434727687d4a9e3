"""An output folder's lock, its state, and the record of which files in it are ocsearch's own."""

import json
import os
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ocsearch import __version__
from ocsearch.core.errors import InputError
from ocsearch.jobs.atomic import TEMPORARY_PREFIX, atomic_write, naming_disk_faults, observing_writes

FORMAT_VERSION = 1
WAYS_OUT = "add --overwrite to start afresh, or choose another --out"


@dataclass(frozen=True)
class Folder:
    """The paths inside an output folder. All the bookkeeping lies in its subfolder ``.ocsearch``."""

    path: Path

    @property
    def private(self) -> Path:
        return self.path / ".ocsearch"

    @property
    def work(self) -> Path:
        return self.private / "work"

    @property
    def tasks(self) -> Path:
        return self.private / "tasks"

    @property
    def timings(self) -> Path:
        return self.private / "timings"

    @property
    def log(self) -> Path:
        return self.private / "errors.log"

    @property
    def _state(self) -> Path:
        return self.private / "state.json"

    @property
    def _journals(self) -> Path:
        return self.private / "written"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other jobs out."""
        if any(path.exists() and not path.is_dir() for path in (self.path, *self.path.parents)):
            raise InputError(f"{self.path} cannot be a folder, as a file is in the way: choose another --out")
        with holding(
            self.private / "lock", self.path, f"another job is using {self.path}: wait for it, or choose another --out"
        ):
            yield

    def claim(self, fingerprint: Mapping[str, Any], outputs: Sequence[str], overwrite: bool) -> dict[str, Any]:
        """Make the locked folder ready for a run and return its state, or refuse if results would mix or be lost."""
        wanted = json.loads(json.dumps({"ocsearch version": __version__, **fingerprint}, default=_plain))
        self._remove_temporary_files()
        if not overwrite:
            state = self.read_state()
            present = [name for name in outputs if _holds_something(self.path / name)]
            if state is None and (present or self._holds_results()):
                what = ", ".join(present) or "results"
                raise InputError(f"{self.path} already holds {what} of unknown origin: {WAYS_OUT}")
            changes = list(_differences(state["fingerprint"], wanted)) if state else []
            if state and not changes:
                return state
            if state and (present or self._holds_results()):
                more = f"; and {len(changes) - 3} more" if len(changes) > 3 else ""
                raise InputError(f"{self.path} holds a different run ({'; '.join(changes[:3])}{more}): {WAYS_OUT}")
        self._clear(outputs, keep=set(_texts(wanted)))
        state = {"format_version": FORMAT_VERSION, "fingerprint": wanted, "finished": False}
        self.write_state(state)
        return state

    def read_state(self) -> dict[str, Any] | None:
        """The state that the last run left, or None if there was none."""
        try:
            state = json.loads(self._state.read_bytes())
            if state["format_version"] != FORMAT_VERSION:
                raise InputError(f"{self.path} was written by another version of ocsearch: {WAYS_OUT}")
            return state | {name: state[name] for name in ("fingerprint", "finished")}
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._state} is corrupt: {WAYS_OUT}") from error

    def write_state(self, state: Mapping[str, Any]) -> None:
        with observing_writes(None), atomic_write(self._state) as temporary:
            temporary.write_text(json.dumps(state, indent=1), encoding="utf-8")

    def name_of(self, path: Path) -> str:
        """A file's name relative to the folder, or its full path if it lies outside."""
        full = Path(os.path.normpath(path.absolute()))
        for spelling in (full, full.parent.resolve() / full.name):
            if spelling.is_relative_to(self.path):
                return spelling.relative_to(self.path).as_posix()
        return str(full)

    def record(self, path: Path) -> str:
        """Note, before it is written, that a file is ocsearch's own, and return its name."""
        name = self.name_of(path)
        self._journals.mkdir(exist_ok=True)
        # One journal for each process: appends to a shared file get lost on NFS.
        with (self._journals / f"{socket.gethostname()}-{os.getpid()}").open("a", encoding="utf-8") as journal:
            journal.write(f"\n{json.dumps(name)}")
        return name

    def recorded(self) -> set[str]:
        """The names of the files inside the folder that ocsearch has written."""
        names = set()
        for journal in self._journals.glob("*"):
            for line in journal.read_bytes().splitlines():
                with suppress(ValueError):  # A line cut short by a kill: its file was never begun.
                    names.add(str(json.loads(line)))
        return {name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts}

    def remove(self, names: set[str]) -> None:
        """Delete files by name, and the subfolders that this leaves empty."""
        for name in names:
            if (self.path / name).is_file():
                (self.path / name).unlink()
        for parent in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):
                (self.path / parent).rmdir()

    def _holds_results(self) -> bool:
        return any(self.tasks.glob("*/*/*.zip")) or any(
            (self.path / name).is_file() for name in self.recorded() if not name.startswith(self.private.name)
        )

    def _remove_temporary_files(self) -> None:
        parents = {(self.path / name).parent for name in self.recorded()}
        for parent in {self.private, self.timings, *parents, *self.tasks.glob("*/*")}:
            for temporary in parent.glob(f"{TEMPORARY_PREFIX}*"):
                temporary.unlink()

    def _clear(self, outputs: Sequence[str], keep: set[str]) -> None:
        doomed = self.recorded() | set(outputs)
        for text in keep:
            if os.path.isfile(text) and self.name_of(Path(text)) in doomed:  # noqa: PTH113 (any text may come)
                raise InputError(f"{text} is an input, and --overwrite would delete it: choose another --out")
        # In this order a kill leaves the old run with tasks to redo, never old results under a new fingerprint.
        with suppress(InputError):
            if state := self.read_state():
                self.write_state(state | {"finished": False})
        self.remove(doomed)
        for folder in (self.tasks, self.work, self.timings, self._journals):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        self.log.unlink(missing_ok=True)


@contextmanager
def holding(file: Path, folder: Path, refusal: str) -> Iterator[None]:
    """Lock a file in ``folder``, or refuse. The system holds the lock, so it ends with the process."""
    with naming_disk_faults(folder):
        file.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(file)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise InputError(refusal) from None
    try:
        yield
    finally:
        lock.release()


def _holds_something(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a fingerprint holds plain values, not {type(value).__name__}")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{name}.{key}" if name else key
            if key in old and key in new:
                yield from _differences(old[key], new[key], inner)
            else:
                yield f"{inner} was {'added' if key in new else 'removed'}"
        return
    before, after = (json.dumps(value, sort_keys=True) for value in (old, new))
    if before == after or old == new:
        return
    if len(before) + len(after) < 120:
        yield f"{name} was {before}, is now {after}"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{name}[{position}]")
    else:
        yield f"{name} changed"
