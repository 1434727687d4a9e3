"""A run of `ocsearch survey`, as rank 0 sees it: plan the regions, then hand out regions and candidates."""

import shutil
from collections import Counter
from dataclasses import replace
from math import ceil, pi
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from ocsearch import outputs, pixels, results
from ocsearch.analysis import Analysis, weak_rejection
from ocsearch.candidates import Candidate
from ocsearch.cluster import Cluster, Label, Rejection, row
from ocsearch.config import Config
from ocsearch.cuts import NO_CUTS
from ocsearch.detection import REPEAT, is_weak, repeats, rivals, united
from ocsearch.errors import InputError
from ocsearch.ingestion import ingest
from ocsearch.pool import Pool
from ocsearch.references import references
from ocsearch.regions import Region
from ocsearch.runner import Run, Task
from ocsearch.simulate import demo_sky
from ocsearch.sources.locate import WORDS, Source
from ocsearch.sources.parts import Selection
from ocsearch.sources.store import Store
from ocsearch.sources.web import is_url
from ocsearch.stars import Provenance
from ocsearch.survey_tasks import Lead, SurveyTasks, candidates_in
from ocsearch.tiles import Tile

DEMO = (
    "SIMULATED SKY: there is no star store, so this is a demo and none of its clusters is real. "
    "`ocsearch ingest gaia-archive --box 240,246,-2,2` loads a piece of Gaia; `ocsearch ingest gaia-bulk`, all of it."
)
#: Candidates are handed out in at most this many batches, so that rank 0 has few files to gather.
MOST_BATCHES = 1500
#: Around a candidate with more stars than this, only the nearby or the bright ones are read.
MOST_STARS_READ = 500_000
_DENSITY_ORDER = 7


def local_sources(sources: list[str]) -> list[str]:
    """The sources as absolute paths."""
    if remote := [source for source in sources if source in WORDS or is_url(source)]:
        raise InputError(f"A survey does not touch the network: run `ocsearch ingest {remote[0]}` first.")
    return [str(Path(source).expanduser().absolute()) for source in sources]


def with_store(config: Config, default: Path) -> Config:
    """A survey without sources reads the ``default`` store, if there is one. One that the user names must exist."""
    inputs = config.inputs
    if inputs.store and not Store.exists(inputs.store):
        raise InputError(f"{inputs.store} is no star store: fill it with `ocsearch ingest --store {inputs.store}`.")
    if inputs.sources or inputs.store or not Store.exists(default):
        return config
    return replace(config, inputs=replace(inputs, store=str(default.absolute())))


def stored(config: Config) -> Store | None:
    """The store that a survey would read as it stands; None if it has files to ingest, or is the demo."""
    first, *others = config.inputs.sources or (config.inputs.store,)
    return Store.open(first) if first and not others and Store.exists(first) else None


def is_demo(config: Config) -> bool:
    return not (config.inputs.sources or config.inputs.store)


def plan(store: Store, config: Config) -> list[Region] | list[Tile]:
    """The regions that the recipe's detector searches."""
    if config.candidates == "fof":
        return config.fof.regions(store, config.cuts, config.area)
    return config.tiling(store, config.area)


def run_survey(config: Config, out: Path, pool: Pool, progress: bool, overwrite: bool) -> results.Summary:
    """Search the store, the files or the demo sky, and write the results folder."""
    references(config.inputs)
    store = stored(config)
    if store:
        fingerprint = results.fingerprint("survey", replace(config, inputs=replace(config.inputs, sources=())))
        fingerprint["store"] = store.fingerprint
    else:
        fingerprint = results.fingerprint("survey", config)
    with Run.open(out, fingerprint, pool, progress, overwrite, outputs.NAMES) as run:
        store, failures = (store, {}) if store else _own_store(config, run, pool, progress)
        failures = dict.fromkeys(store.missing, "the store lacks this part: run its ingest again") | failures
        work = SurveyTasks(config, store.path, store.fingerprint, run.out / outputs.FIGURES if config.figures else None)
        regions = plan(store, config)
        if not regions:
            raise InputError("No star lies in the area, or passes the recipe's cuts: check the area and the sources.")
        search = run.stage("regions", work.search, [Task(each.key, each, each.cost) for each in regions])
        found = united((each for table in search.tables("candidates") for each in candidates_in(table)), config)
        weak, tasks = _hand_out(found, store, config)
        analysed = run.stage("candidates", work.analyse, tasks)
        clusters = results.joined(analysed.tables("clusters"), Cluster)
        is_repeat = np.array(repeats(clusters), bool)
        again = clusters[is_repeat].assign(reason=REPEAT)[list(row(Rejection()))]
        for cluster_id in again["cluster_id"]:
            for figure in (run.out / outputs.FIGURES).glob(f"{cluster_id}.*"):
                figure.unlink()
        rejected = results.joined([*analysed.tables("rejected"), again, *weak], Rejection).sort_values("cluster_id")
        source = _source(store, work, run)
        warnings = [DEMO] if is_demo(config) else []
        clusters = clusters[~is_repeat].sort_values("cluster_id")
        summary = results.summarise("survey", clusters, rejected, [source], failures | run.failures, warnings)
        results.write(summary, analysed.tables("members"), config, run)
    return summary


def _own_store(config: Config, run: Run, pool: Pool, progress: bool) -> tuple[Store, dict[str, str]]:
    """A store of the survey's files, or of the demo sky, under the results. Other inputs never share one."""
    sources: list[Source] = list(config.inputs.sources)
    if not sources:
        sources = [(demo_sky(np.random.default_rng(config.seed))[0], Provenance(notes={"simulated_sky": DEMO}))]
    stamps = results.stamps(map(Path, config.inputs.sources))
    folder = run.out / outputs.REGIONS / joblib.hash((stamps or config.seed, config.reader))[:12]
    for other in folder.parent.glob("[0-9a-f]" * 12):
        if other != folder and Store.exists(other):
            shutil.rmtree(other)
    report = ingest(sources, folder, pool, progress, config.reader)
    if report.failures and not report.n_stars:
        raise InputError(next(iter(report.failures.values())))
    return Store.open(folder), report.failures


def _hand_out(found: list[Candidate], store: Store, config: Config) -> tuple[list[pd.DataFrame], list[Task]]:
    """The rows of the candidates that are too weak to analyse, and the tasks of the rest."""
    analysis, width = Analysis(config, store.provenance), len(str(len(found)))
    cells, counts = store.counts(_DENSITY_ORDER)
    density = np.zeros(pixels.n_pixels(_DENSITY_ORDER))
    density[cells] = counts / pixels.size_deg(_DENSITY_ORDER) ** 2
    ra, dec = np.array([(each.ra, each.dec) for each in found]).reshape(-1, 2).T
    inside, densities = config.area.contains(ra, dec), density[pixels.at(ra, dec, _DENSITY_ORDER)]
    weak, leads = [], []
    for index, near in enumerate(rivals(found, config)):
        candidate, cluster_id = found[index], f"c{index + 1:0{width}}"
        if inside[index] and is_weak(candidate, config):
            weak.append(row(weak_rejection(candidate, Label(cluster_id), config)))
        elif inside[index]:
            stars = min(densities[index] * pi * analysis.radius_deg(candidate) ** 2, store.n_stars)
            selection = _thinning(candidate, config) if stars > MOST_STARS_READ else Selection()
            leads.append((Lead(cluster_id, candidate, tuple(near), selection), min(stars, MOST_STARS_READ)))
    size = max(ceil(len(leads) / MOST_BATCHES), 1)
    batches = (leads[start : start + size] for start in range(0, len(leads), size))
    tasks = [Task(one[0][0].cluster_id, [lead for lead, _ in one], sum(cost for _, cost in one)) for one in batches]
    return [pd.DataFrame(weak)] if weak else [], tasks


def _thinning(candidate: Candidate, config: Config) -> Selection:
    """The stars of the candidate's tier or, where that is all of them, those of Chi et al."""
    tier = next(tier for tier in config.tiling.tiers if candidate.parallax < tier.max_parallax)
    return Selection(max_g=18.0) if tier.selection == Selection() else tier.selection


def _source(store: Store, work: SurveyTasks, run: Run) -> results.Source:
    """The store's own account of its stars, with what the area and the cuts make of them."""
    config, known = work.config, store.provenance
    counts = Counter({"stars": store.n_stars})
    if config.cuts != NO_CUTS or not config.area.is_whole_sky:
        tiles = replace(config.tiling, tiers=config.tiling.tiers[:1])(store, config.area)
        stage = run.stage("counts", work.count, [Task(tile.key, tile, tile.cost) for tile in tiles])
        counts = sum((Counter(table.to_dict("records")[0]) for table in stage.tables("counts")), Counter())
        counts += {"outside_area": store.n_stars - counts.total()}  # type: ignore[arg-type]
    stars = counts.pop("stars", 0)
    return results.Source("survey", stars, known.release, {**known.left_out, **counts}, known.notes)
