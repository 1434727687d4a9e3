"""Turn the outcomes of tasks into a results folder."""

import platform
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from ocsearch import __version__
from ocsearch.jobs.runner import Run
from ocsearch.pipeline.config import Config
from ocsearch.pipeline.references import references
from ocsearch.report.page import write_page
from ocsearch.results import outputs
from ocsearch.results.cluster import ClusterInField, Rejection, row
from ocsearch.results.summary import Summary, no_members

LIBRARIES = ("astropy", "gaiadr3-zeropoint", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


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
    found = {"clusters": pd.DataFrame(clusters), "members": pd.concat(members, ignore_index=True)} if clusters else {}
    return found | ({"rejected": pd.DataFrame(rejected)} if rejected else {})


def write(summary: Summary, members: Iterable[pd.DataFrame], config: Config, run: Run) -> None:
    """Write the folder. ``members`` may include those of clusters that were rejected afterwards."""
    # An index is hashed once; `isin` would go through every cluster again for each part.
    kept = pd.Index(summary.clusters["cluster_id"].tolist(), dtype=object)
    listed = (part[kept.get_indexer(part["cluster_id"].astype(object)) >= 0] for part in members)
    outputs.write_members(listed, no_members(), summary.warnings, run.out / outputs.MEMBERS)
    outputs.write_table(summary.rejected, run.out / outputs.REJECTED)
    outputs.write_table(summary.clusters, run.out / outputs.CLUSTERS)
    outputs.write_run(asdict(config), _record(summary), run.out / outputs.RUN)
    write_page(summary, asdict(config), run.out, _overview(summary, config, run.out))
    run.prune(outputs.FIGURES)
    run.finish()


def _overview(summary: Summary, config: Config, out: Path) -> str:
    """Draw a survey, or a batch of fields that is as rich as one. Returns the figure's stem; empty for none."""
    if not config.figures or (summary.command != "survey" and len(summary.clusters) < 10):
        return ""
    from ocsearch.report import overview, style

    catalogue = references(config.inputs).catalogue
    figure = overview.overview_figure(summary.clusters, summary.rejected, catalogue, summary.warnings)
    style.save(figure, out / outputs.FIGURES / "overview")
    return "overview"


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


def fingerprint(command: str, config: Config) -> dict[str, Any]:
    """What a run's results depend on: its settings, and the size and date of each file that it reads."""
    inputs = config.inputs
    names = (*inputs.sources, *inputs.catalogues, inputs.model, inputs.isochrones, inputs.members, inputs.targets)
    return {"command": command, **asdict(config), "files": stamps(Path(name) for name in names if name)}


def stamps(paths: Iterable[Path]) -> dict[str, tuple[int, int]]:
    """The size and date of each of these files, and of each file in these folders."""
    files = (file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path]))
    return {str(file): (file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()}
