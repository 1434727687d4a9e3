"""Turn the outcomes of tasks into a results folder."""

import logging
import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from ocsearch import __version__
from ocsearch.jobs.atomic import checksum
from ocsearch.jobs.runner import Run
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.references import references
from ocsearch.report.page import update_page, write_page
from ocsearch.results import outputs
from ocsearch.results.cluster import ClusterInField, Rejection, row
from ocsearch.results.summary import Summary, no_members, packed
from ocsearch.sources.store.manifest import digest
from ocsearch.sources.tables.batches import file_stamp

logger = logging.getLogger(__name__)

LIBRARIES = ("astropy", "gaiadr3-zeropoint", "gala", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


def tables(
    outcomes: Iterable[ClusterInField | Rejection], figures: Path | None, config: Config
) -> dict[str, pd.DataFrame]:
    """What a task stores of its outcomes. Each cluster's figure goes into the folder ``figures``, if there is one."""
    clusters, rejected, members = [], [], []
    for outcome in outcomes:
        if isinstance(outcome, Rejection):
            rejected.append(row(outcome))
            continue
        clusters.append(row(outcome))
        members.append(outcome.members())
        if figures:
            from ocsearch.report import cluster_figure, style

            figure = cluster_figure.cluster_figure(outcome, references(config.inputs).isochrones)
            style.save(figure, figures / outcome.label.cluster_id)
    found = {"clusters": packed(clusters), "members": pd.concat(members, ignore_index=True)} if clusters else {}
    return found | ({"rejected": packed(rejected)} if rejected else {})


def write(
    summary: Summary,
    members: Iterable[pd.DataFrame],
    config: Config,
    run: Run,
    unread: Mapping[str, str],
    record: Mapping[str, Any] | None = None,
) -> None:
    """Write the folder, with more entries for ``run.toml`` in ``record``. ``unread`` is as in `Run.finish`.

    ``members``, and the figures, may include those of clusters that were rejected afterwards.
    """
    # An index is hashed once; `isin` would go through every cluster again for each part.
    kept = pd.Index(summary.clusters["cluster_id"].tolist(), dtype=object)
    listed = (part[kept.get_indexer(part["cluster_id"].astype(object)) >= 0] for part in members)
    outputs.write_members(listed, no_members(), summary.warnings, run.new / outputs.MEMBERS)
    outputs.write_table(summary.rejected, run.new / outputs.REJECTED)
    outputs.write_table(summary.clusters, run.new / outputs.CLUSTERS)
    if summary.missed is not None:
        outputs.write_table(summary.missed, run.new / outputs.MISSED)
    outputs.write_run(asdict(config), _record(summary) | dict(record or {}), run.new / outputs.RUN)
    _draw_overview(summary, config, run.new)
    write_page(summary, config.figures, run.new, run.out)
    before = checksum(run.out / outputs.CLUSTERS)
    rejected = summary.rejected["cluster_id"].tolist()
    run.finish(unread, {f"{outputs.FIGURES}/{stem}.{suffix}" for stem in rejected for suffix in ("png", "pdf")})
    update_page(run.out)  # Only now is it known which later figures have outlived the old results.
    if checksum(run.out / outputs.CLUSTERS) != before and any(run.out.glob(f"{outputs.EXPORTS}/*")):
        logger.warning("What is left in %s is not of the new tables.", run.out / outputs.EXPORTS)


def _draw_overview(summary: Summary, config: Config, out: Path) -> None:
    """Draw a survey, or a batch of fields that is as rich as one."""
    if not config.figures or (summary.command != "survey" and len(summary.clusters) < 10):
        return
    from ocsearch.report import overview, style

    catalogue = references(config.inputs).catalogue
    figure = overview.overview_figure(summary.clusters, summary.rejected, catalogue, summary.warnings)
    style.save(figure, out / outputs.FIGURES / "overview")


def _record(summary: Summary) -> dict[str, Any]:
    versions = {"ocsearch": __version__, "python": platform.python_version()}
    return {
        "command": summary.command,
        "partial": bool(summary.failures),
        "warnings": summary.warnings,
        "clusters": len(summary.clusters),
        "rejected": len(summary.rejected),
        "versions": versions | {name: version(name) for name in LIBRARIES},
        "failures": summary.failures,
        "sources": [asdict(source) for source in summary.sources],
    }


def names(config: Config) -> tuple[str, ...]:
    """What a run will write."""
    optional = {outputs.TARGETS: config.inputs.targets, outputs.MISSED: config.inputs.catalogues}
    return (*outputs.NAMES, *(name for name, is_written in optional.items() if is_written))


def without_sources(config: Config) -> Config:
    """The settings that every task depends on. A task names its own stars."""
    return replace(config, inputs=replace(config.inputs, sources=(), store=""))


def fingerprint(command: str, config: Config) -> dict[str, Any]:
    """What all of a run's results depend on: its settings, and the files that candidates are compared with."""
    inputs = config.inputs
    files = stamps((*inputs.catalogues, inputs.model)) | stamps([inputs.isochrones], deep=True)
    return {"command": command, **asdict(without_sources(config)), "files": files}


def stamps(names: Iterable[str], deep: bool = False) -> dict[str, str]:
    """For each of these files or folders, text that changes when it does; with ``deep``, or a folder within."""
    return {name: _stamp(Path(name), deep) for name in names if name}


def _stamp(path: Path, deep: bool) -> str:
    try:
        files = (
            [file for file in sorted(path.glob("**/*" if deep else "*")) if file.is_file()] if path.is_dir() else [path]
        )
        return digest(*map(file_stamp, files))
    except OSError:  # Whoever reads it will say why.
        return ""
