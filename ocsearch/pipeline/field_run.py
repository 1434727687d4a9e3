"""A run of `ocsearch field`: one task for each file, target or listed cluster."""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd

from ocsearch.catalogues import resolve_name
from ocsearch.core.errors import InputError
from ocsearch.jobs.pool import Pool
from ocsearch.jobs.runner import Run, Task
from ocsearch.pipeline import writing
from ocsearch.pipeline.analysis import Analysis
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.detection import repeats
from ocsearch.pipeline.field_search import FieldSearch, Outcome, checked_target, hint_of
from ocsearch.pipeline.members import measure_members
from ocsearch.pipeline.references import references
from ocsearch.results import outputs
from ocsearch.results.cluster import Cluster, Label, Rejection
from ocsearch.results.summary import SourceRecord, Summary, joined, summarise
from ocsearch.results.targets import target_table
from ocsearch.sky.frames import mean_position, separation_deg
from ocsearch.sources.tables.reader import Reader
from ocsearch.sources.tables.targets import Target, read_targets
from ocsearch.stars import Provenance, Stars

#: A download is at least the 45 arcminutes of Cui et al., and this many half-member radii where a list gives one.
DOWNLOAD_DEG, DOWNLOAD_RADII, WIDEST_DOWNLOAD_DEG = 0.75, 5.0, 5.0


@dataclass(frozen=True)
class Job:
    """What one task looks at."""

    label: Label
    #: The files among which the target lies; with none, its cone is downloaded.
    files: tuple[str, ...] = ()
    target: Target | None = None
    #: Of the readable ones among several files.
    centres: dict[str, tuple[float, float]] | None = None
    members: pd.DataFrame | None = None
    #: Of ``members``, when they come without a field.
    provenance: Provenance | None = None


def run_fields(config: Config, out: Path, pool: Pool, progress: bool, overwrite: bool) -> Summary:
    """Search or score everything that ``config.inputs`` names, and write the results folder."""
    references(config.inputs)
    jobs = _jobs(config)
    fingerprint = writing.fingerprint("field", config)
    fingerprint["files"] |= writing.stamps(Path(file) for job in jobs for file in job.files)
    with Run.open(out, fingerprint, pool, progress, overwrite, outputs.NAMES) as run:
        figures = run.out / outputs.FIGURES if config.figures else None
        jobs = _with_centres(jobs, config, run)
        sizes = {file: size for file, (size, _) in fingerprint["files"].items()}
        tasks = [Task(job.label.cluster_id, job, sum(sizes.get(file, 0) for file in job.files)) for job in jobs]
        stage = run.stage("fields", partial(_perform, config, figures), tasks)
        sources = [SourceRecord(**json.loads(table["source"][0])) for table in stage.tables("source")]
        failures = {job.label: stage.failures[key] for job in jobs if (key := job.label.cluster_id) in stage.failures}
        clusters = joined(stage.tables("clusters"), Cluster)
        if config.inputs.targets:
            again = pd.Series(repeats(clusters), clusters.index, bool)
            clusters.loc[again, "flags"] = (clusters["flags"] + ",same_as_another_target").str.lstrip(",")
        rejected = joined(stage.tables("rejected"), Rejection)
        named = {f"{label.target or label.field} ({label.cluster_id})": why for label, why in failures.items()}
        named |= {key.removeprefix("centres/"): why for key, why in run.failures.items() if key.startswith("centres/")}
        summary = summarise("field", clusters, rejected, {s.name: s for s in sources}.values(), named)
        if not stage.keys:
            # Nothing is written, so the mended command needs no --overwrite.
            return summary
        if config.inputs.targets:
            table = target_table([job.label for job in jobs], clusters, rejected, failures, summary.warnings)
            outputs.write_table(table, run.out / outputs.TARGETS)
        writing.write(summary, stage.tables("members"), config, run)
    return summary


def _jobs(config: Config) -> list[Job]:
    inputs, files = config.inputs, tuple(dict.fromkeys(config.inputs.sources))
    if sum(map(bool, (inputs.members, inputs.targets, inputs.target))) > 1:
        raise InputError("Give only one of --members, --targets, and a name or position.")
    if files and inputs.radius_deg:
        raise InputError("--radius sizes a download: drop it, or drop the files.")
    if inputs.members:
        if len(files) > 1:
            raise InputError("--members goes with one file of stars, or with none.")
        listed, provenance = config.reader.read_members(inputs.members)
        groups = listed.groupby("cluster") if "cluster" in listed else [("", listed)]
        stem = Path(inputs.members).stem
        jobs = [
            Job(Label("", stem, str(name)), files, members=members, provenance=provenance) for name, members in groups
        ]
    elif inputs.targets or inputs.target:
        targets = read_targets(inputs.targets) if inputs.targets else [checked_target(inputs.target)]
        names = (target.name or f"{target.ra:.4f} {target.dec:+.4f}" for target in targets)
        jobs = [
            Job(Label("", name, name), (str(target.file),) if target.file else files, target)
            for name, target in zip(names, targets, strict=True)
        ]
    elif files:
        jobs = [Job(Label(field=_field_name(file, files)), (file,)) for file in files]
    else:
        raise InputError("Give a file of stars, a --name, a position (--ra and --dec), --targets or --members.")
    width = len(str(len(jobs)))
    return [replace(job, label=replace(job.label, cluster_id=f"f{n:0{width}}")) for n, job in enumerate(jobs, 1)]


def _field_name(file: str, files: tuple[str, ...]) -> str:
    """A file's stem, or its path if another has that stem."""
    return file if [Path(each).stem for each in files].count(Path(file).stem) > 1 else Path(file).stem


def _perform(config: Config, figures: Path | None, job: Job) -> dict[str, pd.DataFrame]:
    outcomes, label, stars, provenance = _outcomes(config, job)
    source = SourceRecord(label.field, len(stars), provenance.release, provenance.left_out, provenance.notes)
    found = writing.tables(outcomes, figures, config)
    if figures and "clusters" not in found and job.members is None and not (job.target and job.files):
        from ocsearch.report import cluster_figure, style

        figure = cluster_figure.field_figure(stars, f"{label.field}: no cluster", "simulated_sky" in provenance.notes)
        style.save(figure, figures / label.cluster_id, ("png",))
        source = replace(source, figure=label.cluster_id)
    return found | {"source": pd.DataFrame({"source": [json.dumps(asdict(source))]})}


def _outcomes(config: Config, job: Job) -> tuple[list[Outcome], Label, Stars, Provenance]:
    label = job.label
    if job.members is not None:
        return _of_members(config, job, job.members)
    target = job.target and _resolved(job.target, config)
    if job.files:
        file = job.files[0]
        if target and (centres := job.centres):
            hint = hint_of(target)
            file = min(centres, key=lambda each: float(separation_deg(hint.ra, hint.dec, *centres[each])))
        label = replace(label, field=_field_name(file, config.inputs.sources or job.files))
        stars, provenance = config.reader.read(file)
    else:
        stars, provenance = _download(target, config)
    search = FieldSearch.of(stars, provenance, config, label)
    # A cone that is asked for by name or position alone is searched whole, unless the recipe works from a position.
    has_motion = {"pmra", "parallax"} & set(config.inputs.target)
    is_hint = job.files or config.inputs.targets or has_motion or config.membership_method.finds_its_cluster
    outcomes = [search.at(hint_of(target))] if target and is_hint else search.everything()
    return outcomes, label, search.stars, search.analysis.provenance


def _of_members(config: Config, job: Job, members: pd.DataFrame) -> tuple[list[Outcome], Label, Stars, Provenance]:
    stars, provenance = config.reader.read(job.files[0]) if job.files else (None, job.provenance or Provenance())
    label = replace(job.label, field=Path(job.files[0]).stem) if job.files else job.label
    outcome = measure_members(
        members, stars, Analysis(config, provenance), replace(label, cluster_id=f"{label.cluster_id}c1")
    )
    return [outcome], label, members if stars is None else stars, provenance


def _resolved(target: Target, config: Config) -> Target:
    """A target with a position: its own values, and for the rest those that its name resolves to."""
    if target.ra is not None:
        return target
    listed = resolve_name(target.name, references(config.inputs).catalogue, config.simbad_url or None)
    return replace(listed, **{name: value for name, value in vars(target).items() if value is not None})


def _download(target: Target | None, config: Config) -> tuple[Stars, Provenance]:
    assert target is not None
    hint = hint_of(target)
    sized = min(max(DOWNLOAD_DEG, DOWNLOAD_RADII * (target.r50_deg or 0)), WIDEST_DOWNLOAD_DEG)
    radius_deg = config.inputs.radius_deg or sized
    return config.reader.read(config.archive.cone(hint.ra, hint.dec, radius_deg, config.reader.release))


def _with_centres(jobs: list[Job], config: Config, run: Run) -> list[Job]:
    """Give the centres of the files to the targets that must choose among several."""
    files = next((job.files for job in jobs if len(job.files) > 1), ())
    if not files:
        return jobs
    stage = run.stage("centres", partial(_centre, config.reader), [Task(file, file) for file in files])
    centres = {file: tuple(stage.read(file, "centre").iloc[0]) for file in stage.keys}
    return [replace(job, centres=centres) if len(job.files) > 1 else job for job in jobs]


def _centre(reader: Reader, file: str) -> dict[str, pd.DataFrame]:
    stars, _ = reader.read(file)
    return {"centre": pd.DataFrame([mean_position(stars["ra"], stars["dec"])], columns=["ra", "dec"])}
