"""The store's only writer: it hands out the two steps of an ingest, and records their results."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.ingestion import shards, staging
from ocsearch.ingestion.staging import Part, Staged
from ocsearch.jobs.atomic import TEMPORARY_PREFIX
from ocsearch.jobs.folder import holding
from ocsearch.jobs.pool import Failure, Pool
from ocsearch.jobs.progress import progress_bar
from ocsearch.sky.area import Area
from ocsearch.sources.remote.archive import ArchivePart
from ocsearch.sources.store import parts as layout
from ocsearch.sources.store.manifest import Entry, Manifest

#: The archive is shared, so it gets no more queries at once than this, however many workers there are.
QUERIES_AT_ONCE = 4
#: After this many parts in a row have been lost to a service, it is taken to be down.
MAX_SERVICE_FAILURES = 4


class Filling:
    """An ingest under way. Each `merge` leaves the store whole on the disk."""

    def __init__(self, store: Path, manifest: Manifest, pool: Pool, progress: bool) -> None:
        self.store, self.manifest, self.pool, self.progress = store, manifest, pool, progress
        self.failures: dict[str, str] = {}
        self._service_failures: list[str] = []

    def read(self, parts: Sequence[Part], area: Area, title: str) -> list[Staged]:
        """Stage the parts, and return those that may join the store."""
        started: list[Part] = []

        def while_service_is_up(chunk: Sequence[Part]) -> Iterator[Part]:
            for part in chunk:
                if len(self._service_failures) >= MAX_SERVICE_FAILURES and "://" in part.name:
                    self.failures[part.name] = self._service_failures[-1]
                else:
                    started.append(part)
                    yield part

        at_once = QUERIES_AT_ONCE if any(isinstance(part, ArchivePart) for part in parts) else len(parts)
        staged = []
        with self._bar(title, len(parts)) as advance:
            for start in range(0, len(parts), at_once):
                started.clear()
                chunk = while_service_is_up(parts[start : start + at_once])
                for position, result in self.pool.map(partial(staging.stage, self.store, area), chunk):
                    advance(not isinstance(result, Staged))
                    if isinstance(result, Staged):
                        staged.append(result)
                        self._service_failures.clear()
                    else:
                        name = started[position].name
                        self.failures[name] = result.reason.removeprefix(f"{name}: ")
                        self._service_failures += [self.failures[name]] * result.is_of_a_service
        return self._of_one_kind(sorted(staged, key=lambda one: one.entry.name))

    def merge(self, staged: Sequence[Staged], title: str) -> None:
        """Merge staged parts into the shards, and record those that went in whole."""
        if not staged:
            return
        store, old, full = self.store, self.manifest, [one for one in staged if one.rows]
        present = set(old.columns).union(*(one.columns for one in full))
        columns = tuple(name for name in layout.TYPES if name in present)
        tasks = shards.plan(store, old, pd.concat([one.index(store) for one in full])) if full else []
        merged, failed = self._run_merges(tasks, columns, title)
        for one in full:
            for reason in sorted({failed[file] for file in one.index(store)["file"] if file in failed}):
                self.failures[one.entry.name] = reason
        done = [one.entry for one in staged if one.entry.name not in self.failures]
        new = replace(old, sources=(*old.sources, *done), missing=_without(old.missing, done))
        if merged:
            replaced = {task.replaces for task, _ in merged}
            kept = [shard for shard in old.shards if shard not in replaced]
            all_shards = tuple(sorted([*kept, *(one.shard for _, one in merged)], key=lambda shard: shard.start))
            index, counts = shards.write_tables(store, old, all_shards, [one for _, one in merged])
            new = replace(new, release=full[0].release, parallax_is_corrected=full[0].parallax_is_corrected)
            new = replace(new, columns=columns, shards=all_shards, index=index, counts=counts)
            new = replace(new, repeated=old.repeated + sum(one.repeated for _, one in merged))
        new.write(store)
        self.manifest = new
        sweep(store, new)

    def _run_merges(
        self, tasks: Sequence[shards.Merge], columns: Sequence[str], title: str
    ) -> tuple[list[tuple[shards.Merge, shards.Merged]], dict[str, str]]:
        """The new shards that can be used, and a reason for each waiting file of which some stars are in none."""
        results: dict[int, Any] = {}
        with self._bar(title, len(tasks)) as advance:
            for position, result in self.pool.map(partial(shards.merge, self.store, columns), tasks):
                results[position] = result
                advance(isinstance(result, Failure))
        # A stored shard that is being split must stay unless every piece of it was written.
        spoiled = {tasks[k].replaces or k: one.reason for k, one in results.items() if isinstance(one, Failure)}
        merged = []
        failed: dict[str, str] = {}
        for k, task in enumerate(tasks):
            if reason := spoiled.get(task.replaces or k):
                failed |= dict.fromkeys(task.inputs, reason)
            elif results[k]:
                merged.append((task, results[k]))
        return merged, failed

    def _of_one_kind(self, staged: list[Staged]) -> list[Staged]:
        """Fail the parts whose release or zero point is not the store's; in a new store, that of most stars."""
        stars: Counter[str] = Counter()
        for one in staged:
            stars[_kind(one)] += one.rows
        kind = _kind(self.manifest) if self.manifest.shards else max(sorted(stars), key=stars.__getitem__, default="")
        for one in staged:
            if one.rows and _kind(one) != kind:
                self.failures[one.entry.name] = f"it is {_kind(one)}, and the store {kind}: give it its own --store"
                shutil.rmtree(staging.folder(self.store, one.entry))
        return [one for one in staged if one.entry.name not in self.failures]

    @contextmanager
    def _bar(self, title: str, total: int) -> Iterator[Callable[[bool], None]]:
        outcomes: list[bool] = []
        with progress_bar(title, total) if self.progress and total else nullcontext() as report:

            def advance(failed: bool) -> None:
                outcomes.append(failed)
                if report:
                    report(len(outcomes), sum(outcomes))

            yield advance


def _kind(stars: Staged | Manifest) -> str:
    return f"Gaia {stars.release}" + " with corrected parallaxes" * stars.parallax_is_corrected


def _without(missing: Sequence[Entry], done: Sequence[Entry]) -> tuple[Entry, ...]:
    """A part is made good by one of the same name or content, over the same area or the whole sky."""
    held = {(mark, entry.area) for entry in done for mark in (entry.name, entry.stamp)}
    return tuple(
        entry for entry in missing if not {(m, a) for m in (entry.name, entry.stamp) for a in ("", entry.area)} & held
    )


@contextmanager
def locked(store: Path) -> Iterator[None]:
    if any(path.exists() and not path.is_dir() for path in (store, *store.parents)):
        raise InputError(f"{store} cannot be a folder, as a file is in the way: choose another --store")
    if not Manifest.file(store).exists() and any(store.glob("stars/*")):
        raise InputError(f"{store} has a folder stars/ but no store.json: restore it, or choose another --store")
    refusal = f"another ingest is filling {store}: wait for it, or choose another --store"
    with holding(store / ".ocsearch" / "ingest.lock", store, refusal):
        yield


def sweep(store: Path, manifest: Manifest) -> None:
    """Delete replaced shards, what a kill left half written, and the staged parts that are no longer missing."""
    in_use = {store / name for name in (manifest.index, manifest.counts, *(shard.file for shard in manifest.shards))}
    ours = [f"stars/*-{'[0-9a-f]' * 16}.parquet", f"stars/{TEMPORARY_PREFIX}*", f"{TEMPORARY_PREFIX}*"]
    for path in {path for pattern in ours for path in store.glob(pattern)} - in_use:
        path.unlink()
    for folder in set(store.glob(".ocsearch/incoming/*")) - {staging.folder(store, one) for one in manifest.missing}:
        shutil.rmtree(folder)
