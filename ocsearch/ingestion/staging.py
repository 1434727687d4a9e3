"""The first step of an ingest: one source part is cleaned, batch by batch, into files that wait to be merged."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.jobs.atomic import atomic_write, naming_disk_faults
from ocsearch.jobs.checkpoint import checksum
from ocsearch.sky import pixels
from ocsearch.sky.area import Area
from ocsearch.sources.store import parts
from ocsearch.sources.store.manifest import FORMAT_VERSION, Entry, digest, tally
from ocsearch.stars import Provenance, Stars


class Part(Protocol):
    """A piece of a source that one worker reads from start to end."""

    @property
    def name(self) -> str:
        """Where it comes from, for the user."""

    @property
    def stamp(self) -> str:
        """Text that changes whenever its stars would."""

    @property
    def rows(self) -> int | None:
        """About how many rows it has, if that is known without reading it."""

    def batches(self, scratch: Path) -> Iterator[tuple[Stars, Provenance]]:
        """Its stars. It may keep temporary files in ``scratch``."""


@dataclass(frozen=True)
class Staged:
    """A source part that is ready to be merged."""

    entry: Entry
    release: str
    parallax_is_corrected: bool
    columns: list[str]
    #: The checksum of each of its files, by name.
    files: dict[str, str]
    #: The file's name, group, rows and first and last pixel of each row group.
    groups: list[list]

    @property
    def rows(self) -> int:
        """How many stars it has."""
        return sum(group[2] for group in self.groups)

    def index(self, store: Path) -> pd.DataFrame:
        """Its row groups, with ``file`` relative to the store."""
        index = pd.DataFrame(self.groups, columns=["file", "group", "rows", "first", "last"])
        return index.assign(
            file=[(folder(store, self.entry) / name).relative_to(store).as_posix() for name in index.file]
        )


def entry_of(part: Part, area: Area) -> Entry:
    """How the store knows a part."""
    return Entry(part.name, part.stamp, label(area))


@lru_cache(maxsize=1)
def label(area: Area) -> str:
    """How the store knows an area."""
    return "" if area.is_whole_sky else digest([[float(value) for value in limits] for limits in astuple(area)])


def folder(store: Path, entry: Entry) -> Path:
    """Where a part waits."""
    return store / ".ocsearch" / "incoming" / digest(FORMAT_VERSION, entry.stamp, entry.area)


def stage(store: Path, area: Area, part: Part) -> Staged:
    """Read a part, unless an ingest that was stopped has already done so."""
    entry = entry_of(part, area)
    place = folder(store, entry)
    if staged := _intact(place, entry):
        return staged
    shutil.rmtree(place, ignore_errors=True)
    try:
        with naming_disk_faults(place):
            place.mkdir(parents=True)
            staged = _read(part, area, entry, place)
            with atomic_write(place / "done.json") as path:
                path.write_text(json.dumps(asdict(staged)), encoding="utf-8")
    except Exception:
        shutil.rmtree(place, ignore_errors=True)
        raise
    return staged


def _read(part: Part, area: Area, entry: Entry, place: Path) -> Staged:
    provenances, kinds, groups = [], set(), []
    columns: set[str] = set()
    files: dict[str, str] = {}
    for stars, provenance in part.batches(place):
        inside = area.contains(stars["ra"], stars["dec"])
        provenances += [provenance, Provenance(left_out={"outside the area": int((~inside).sum())})]
        if not inside.any():
            continue
        values = {name: column.to_numpy() for name, column in (stars if inside.all() else stars[inside]).items()}
        kinds.add((provenance.release, provenance.parallax_is_corrected))
        columns.update(values)
        values[parts.PIXEL] = pixels.at(values["ra"], values["dec"]).astype(np.int32)
        name = f"{len(files)}.parquet"
        index = parts.write(place / name, values, np.zeros(inside.sum(), np.uint8), "none")
        files[name] = checksum(place / name)
        groups += [[name, *group] for group in index.drop(columns="layer").to_numpy().tolist()]
    if len(kinds) > 1:
        raise InputError(f"its rows seem to be of {' and '.join(sorted(kind[0] for kind in kinds))}: give --release")
    left_out, notes = tally(provenances)
    entry = replace(entry, left_out=left_out, notes=notes if files else {})
    return Staged(entry, *next(iter(kinds), ("", False)), sorted(columns), files, groups)


def _intact(place: Path, entry: Entry) -> Staged | None:
    try:
        values = json.loads((place / "done.json").read_bytes())
        staged = Staged(**values | {"entry": Entry(**values["entry"] | {"name": entry.name})})
        return staged if all(checksum(place / name) == stored for name, stored in staged.files.items()) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
