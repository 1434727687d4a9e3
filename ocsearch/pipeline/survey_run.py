"""A run of `ocsearch survey`, as rank 0 sees it: plan the regions, then hand out regions and candidates."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import ceil, pi
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocsearch.candidates import Candidate
from ocsearch.core.errors import InputError
from ocsearch.cuts import NO_CUTS
from ocsearch.ingestion import ingest
from ocsearch.ingestion.locate import WORDS, Source
from ocsearch.jobs.folder import Folder
from ocsearch.jobs.pool import Pool
from ocsearch.jobs.runner import Run, Task
from ocsearch.pipeline import writing
from ocsearch.pipeline.analysis import Analysis, weak_rejection
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.detection import REPEAT, is_weak, repeats, rivals
from ocsearch.pipeline.references import references
from ocsearch.pipeline.surroundings import Lead, most_around
from ocsearch.pipeline.survey_tasks import SurveyTasks, candidates_in
from ocsearch.regions import Region
from ocsearch.results import outputs
from ocsearch.results.cluster import Cluster, Label, Rejection, row
from ocsearch.results.summary import SourceRecord, Summary, joined, summarise
from ocsearch.simulate import demo_sky
from ocsearch.sky import pixels
from ocsearch.sky.area import Area
from ocsearch.sources.remote.web import is_url
from ocsearch.sources.store import Store
from ocsearch.sources.store.manifest import COUNT_ORDER, Shard
from ocsearch.stars import Provenance
from ocsearch.tiles import Tile

DEMO = (
    "SIMULATED SKY: there is no star store, so this is a demo and none of its clusters is real. "
    "`ocsearch ingest gaia-archive --box 240,246,-2,2` loads a piece of Gaia; `ocsearch ingest gaia-bulk`, all of it."
)
#: Candidates are handed out in at most this many batches, so that rank 0 has few files to gather.
MOST_BATCHES = 1500
_MISSING = "the store lacks this part: run its ingest again"
_DENSITY_ORDER = 7


def local_sources(sources: list[str]) -> list[str]:
    """The sources as absolute paths."""
    if remote := [source for source in sources if source in WORDS or is_url(source)]:
        raise InputError(f"A survey does not touch the network: run `ocsearch ingest {remote[0]}` first.")
    return [str(Path(source).expanduser().absolute()) for source in sources]


def with_store(config: Config, default: Path) -> Config:
    """A survey without sources reads the ``default`` store, if there is one. One that the user names must exist."""
    inputs = config.inputs
    if absent := [source for source in inputs.sources if not Path(source).exists()]:
        raise InputError(f"{absent[0]}: no such file or folder.")
    if inputs.sources:
        return replace(config, inputs=replace(inputs, store=""))
    if inputs.store and not Store.exists(inputs.store):
        raise InputError(f"{inputs.store} is no star store: fill it with `ocsearch ingest --store {inputs.store}`.")
    if inputs.store or not Store.exists(default):
        return config
    return replace(config, inputs=replace(inputs, store=str(default.absolute())))


def stored(config: Config) -> Store | None:
    """The store that a survey would read as it stands; None if it has files to ingest, or is the demo."""
    first, *others = config.inputs.sources or (config.inputs.store,)
    return Store.open(first) if first and not others and Store.exists(first) else None


def is_demo(config: Config) -> bool:
    return not (config.inputs.sources or config.inputs.store)


def plan(store: Store, config: Config) -> Sequence[Region | Tile]:
    """The regions that the recipe's detector searches; there is at least one."""
    area = config.area
    regions = config.detector.regions(store, area)
    if not (regions and shards_in(store, area)):
        raise InputError("No star lies in the area, or passes the recipe's cuts: check the area and the sources.")
    return regions


def run_survey(config: Config, out: Path, pool: Pool, progress: bool, overwrite: bool) -> Summary | None:
    """Search the store, the files or the demo sky, and write the results folder.

    Returns
    -------
    None if the folder holds this same run, finished. Its files are left alone, since the user may have edited them.
    """
    # What can be refused is refused here, before --overwrite deletes anything.
    references(config.inputs)
    store = stored(config)
    regions = plan(store, config) if store else None
    with Run.open(out, _fingerprint(config, store, out), pool, progress, overwrite, outputs.NAMES) as run:
        if run.finished:
            return None
        store = store or _own_store(config, run, pool, progress)
        run.failures |= {name: run.failures.get(name, _MISSING) for name in store.missing}
        work = SurveyTasks(config, store.path, store.fingerprint, run.out / outputs.FIGURES if config.figures else None)
        regions = regions or plan(store, config)
        source = _source(store, work, run)
        search = run.stage("regions", work.search, [Task(each.key, each, each.cost) for each in regions])
        found = config.detector.united(each for table in search.tables("candidates") for each in candidates_in(table))
        weak, leads = _leads(found, config)
        tables = _analyse(leads, work, run)
        clusters, again = _without_repeats(joined(tables("clusters"), Cluster), run)
        rejected = joined([*tables("rejected"), again, *weak], Rejection).sort_values("cluster_id")
        summary = summarise("survey", clusters, rejected, [source], run.failures, [DEMO] * is_demo(config))
        writing.write(summary, tables("members"), config, run)
    return summary


def shards_in(store: Store, area: Area) -> dict[Shard, int]:
    """The shards that may hold stars of the area, each with about how many."""
    if area.is_whole_sky:
        return {shard: shard.rows for shard in store.manifest.shards}
    cells, counts = store.counts()
    inside, shards = area.touches(cells, COUNT_ORDER), store.manifest.shards
    starts = np.array([shard.start for shard in shards]) >> 2 * (pixels.FINEST - COUNT_ORDER)
    stars = np.bincount(starts.searchsorted(cells[inside], "right") - 1, counts[inside], len(shards))
    return {shard: int(count) for shard, count in zip(shards, stars, strict=True) if count}


def _fingerprint(config: Config, store: Store | None, out: Path) -> dict[str, Any]:
    out = out.resolve()
    folders = [Path(name).resolve() for name in (*config.inputs.sources, config.inputs.store) if name]
    if out in folders or any(folder.is_relative_to(Folder(out).private) for folder in folders):
        raise InputError(f"The stars are read from {out}, so the results cannot go there: choose another --out.")
    if store:
        settings = replace(config, inputs=replace(config.inputs, sources=(), store=""))
        return writing.fingerprint("survey", settings) | {"store": store.fingerprint}
    fingerprint = writing.fingerprint("survey", config)
    # Results inside a folder of sources are not among the sources.
    if any(out.is_relative_to(folder) for folder in folders):
        files = fingerprint["files"].items()
        fingerprint["files"] = {name: stamp for name, stamp in files if not Path(name).resolve().is_relative_to(out)}
    return fingerprint


def _own_store(config: Config, run: Run, pool: Pool, progress: bool) -> Store:
    """A store of the survey's files, or of the demo sky. It lies in ``run.work``, which no other run inherits."""
    sources: list[Source] = list(config.inputs.sources)
    if not sources:
        sources = [(demo_sky(np.random.default_rng(config.seed))[0], Provenance(notes={"simulated_sky": DEMO}))]
    report = ingest(sources, run.work / "store", pool, progress, config.reader)
    if not report.n_stars:
        name, reason = next(iter(report.failures.items()), (sources[0], "there is no usable star in it"))
        raise InputError(reason if str(name) in reason else f"{name}: {reason}")
    run.failures |= report.failures
    return Store.open(run.work / "store")


def _source(store: Store, work: SurveyTasks, run: Run) -> SourceRecord:
    """The store's own account of its stars, with what the area and the cuts make of them."""
    config, known = work.config, store.provenance
    counts = Counter({"stars": store.n_stars})
    if config.cuts != NO_CUTS or not config.area.is_whole_sky:
        tasks = [Task(str(shard.start), shard, shard.rows) for shard in shards_in(store, config.area)]
        stage = run.stage("counts", work.count, tasks)
        counts = sum((Counter(table.to_dict("records")[0]) for table in stage.tables("counts")), Counter())
        counts += Counter(not_counted=sum(task.arguments.rows for task in tasks if task.key in stage.failures))
        counts += Counter(outside_area=store.n_stars - counts.total())
    stars = counts.pop("stars", 0)
    return SourceRecord("survey", stars, known.release, {**known.left_out, **counts}, known.notes)


def _leads(found: list[Candidate], config: Config) -> tuple[list[pd.DataFrame], list[Lead]]:
    """Of the candidates in the area: the rows of those that are too weak to analyse, and the rest."""
    inside = np.flatnonzero(config.area.contains([each.ra for each in found], [each.dec for each in found]))
    near = rivals(found, config)
    weak, leads = [], []
    for number, index in enumerate(inside, 1):
        candidate, cluster_id = found[index], f"c{number:0{len(str(len(inside)))}}"
        if is_weak(candidate, config):
            weak.append(row(weak_rejection(candidate, Label(cluster_id), config)))
        else:
            leads.append(Lead(Label(cluster_id), candidate, tuple(near[index])))
    return [pd.DataFrame(weak)] if weak else [], leads


def _analyse(leads: list[Lead], work: SurveyTasks, run: Run) -> Callable[[str], Iterator[pd.DataFrame]]:
    """Analyse the leads in batches. Returns a reader of the tasks' tables of one name, in order of ``cluster_id``."""
    analysis, (cells, counts) = Analysis(work.config, work.store.provenance), work.store.counts(_DENSITY_ORDER)
    density = np.bincount(cells, counts, pixels.n_pixels(_DENSITY_ORDER)) / pixels.size_deg(_DENSITY_ORDER) ** 2
    ra, dec, radius_deg = (
        np.array([(c.ra, c.dec, analysis.radius_deg(c)) for c in (lead.candidate for lead in leads)]).reshape(-1, 3).T
    )
    stars = np.minimum(density[pixels.at(ra, dec, _DENSITY_ORDER)] * pi * radius_deg**2, most_around(work.config))

    def task(first: int, size: int) -> Task:
        key = f"{leads[first].label.cluster_id} at RA {ra[first]:.3f}, Dec {dec[first]:.3f}"
        return Task(key, leads[first : first + size], float(stars[first : first + size].sum()))

    size = max(ceil(len(leads) / MOST_BATCHES), 1)
    batches = {first: task(first, size) for first in range(0, len(leads), size)}
    stages = [run.stage("candidates", work.analyse, batches.values())]
    # One bad candidate must not cost the others of its batch, so these go out again, singly.
    if failed := [first for first, batch in batches.items() if size > 1 and batch.key in stages[0].failures]:
        for first in failed:
            del run.failures[f"candidates/{batches[first].key}"]
        singly = [task(index, 1) for first in failed for index in range(first, min(first + size, len(leads)))]
        stages.append(run.stage("retries", work.analyse, singly))
    return lambda name: heapq.merge(*(stage.tables(name) for stage in stages), key=lambda one: one["cluster_id"][0])


def _without_repeats(clusters: pd.DataFrame, run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The clusters, and as rejections those that are a stronger one again."""
    is_repeat = np.array(repeats(clusters), bool)
    again = clusters[is_repeat].assign(reason=REPEAT)[list(row(Rejection()))]
    for cluster_id in again["cluster_id"]:
        for suffix in ("png", "pdf"):
            (run.out / outputs.FIGURES / f"{cluster_id}.{suffix}").unlink(missing_ok=True)
    return clusters[~is_repeat], again
