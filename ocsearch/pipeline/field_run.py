"""A run of `ocsearch field`: one task for each file, target or listed cluster."""

import json
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import pandas as pd

from ocsearch.jobs.pool import Pool
from ocsearch.jobs.runner import Run, Task
from ocsearch.pipeline import writing
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.field_tasks import FieldTasks, Job, flag_repeated_targets
from ocsearch.pipeline.references import references
from ocsearch.results import outputs
from ocsearch.results.cluster import Cluster, Rejection
from ocsearch.results.summary import SourceRecord, Summary, joined, summarise
from ocsearch.results.targets import target_table


def run_fields(config: Config, out: Path, pool: Pool, progress: bool, overwrite: bool) -> Summary:
    """Search or score everything that ``config.inputs`` names, and write the results folder."""
    references(config.inputs)
    jobs = FieldTasks(config).jobs()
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
            flag_repeated_targets(clusters)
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


def _perform(config: Config, figures: Path | None, job: Job) -> dict[str, pd.DataFrame]:
    done = FieldTasks(config)(job)
    source, found = done.source, writing.tables(done.outcomes, figures, config)
    if figures and "clusters" not in found and job.members is None and not (job.target and job.files):
        from ocsearch.report import cluster_figure, style

        figure = cluster_figure.field_figure(done.stars, f"{source.name}: no cluster", "simulated_sky" in source.notes)
        style.save(figure, figures / job.label.cluster_id, ("png",))
        source = replace(source, figure=job.label.cluster_id)
    return found | {"source": pd.DataFrame({"source": [json.dumps(asdict(source))]})}


def _with_centres(jobs: list[Job], config: Config, run: Run) -> list[Job]:
    """Give the centres of the files to the targets that must choose among several."""
    files = next((job.files for job in jobs if len(job.files) > 1), ())
    if not files:
        return jobs
    stage = run.stage("centres", partial(_centre, config), [Task(file, file) for file in files])
    centres = {file: tuple(stage.read(file, "centre").iloc[0]) for file in stage.keys}
    return [replace(job, centres=centres) if len(job.files) > 1 else job for job in jobs]


def _centre(config: Config, file: str) -> dict[str, pd.DataFrame]:
    return {"centre": pd.DataFrame([FieldTasks(config).centre(file)], columns=["ra", "dec"])}
