"""The second figure, of a cluster at hand or of those in a results folder."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ocsearch.catalogues.lists import name_key
from ocsearch.core.errors import InputError
from ocsearch.jobs.atomic import checksum
from ocsearch.jobs.folder import Folder
from ocsearch.pipeline.config import Config, Inputs, configure
from ocsearch.pipeline.references import references
from ocsearch.report import style
from ocsearch.report.paper_figure import paper_figure
from ocsearch.results import outputs
from ocsearch.results.cluster import ClusterInField, row

#: What follows the cluster's id in the files' names.
SUFFIX = "-paper"


def second_figure(cluster: ClusterInField, config: Config) -> Figure:
    return paper_figure(row(cluster), cluster.members(), references(config.inputs).isochrones, config.potential)


def draw_stored(folder: Path, names: Sequence[str], out: Path | None, overwrite: bool) -> list[Path]:
    """Write ``CLUSTER_ID-paper.png`` and ``.pdf`` for each id or name. A refusal comes before anything is written."""
    outputs.read_run(folder)
    config, clusters = configure(folder / outputs.RUN), outputs.read_table(folder / outputs.CLUSTERS).to_pandas()
    clusters = clusters.fillna(dict.fromkeys(("known_name", "target", "flags"), ""))
    chosen = pd.concat(_named(clusters, name, folder) for name in names).drop_duplicates("cluster_id")
    out = out or folder / outputs.FIGURES
    stems = [out / f"{Path(each).name}{SUFFIX}" for each in chosen["cluster_id"]]
    paths = [Path(f"{stem}.{suffix}") for stem in stems for suffix in style.DPI]
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file: give --out a folder.")
    if not overwrite and (there := next((path for path in paths if path.exists()), None)):
        raise InputError(f"{there} exists: pass --overwrite to replace it, or choose another --out.")
    isochrones = references(Inputs(isochrones=config.inputs.isochrones)).isochrones
    with outputs.naming_damage(folder / outputs.MEMBERS):
        members = pd.read_parquet(folder / outputs.MEMBERS, filters=[("cluster_id", "in", list(chosen["cluster_id"]))])
    for cluster, stem in zip(chosen.to_dict("records"), stems, strict=True):
        own = members[members["cluster_id"] == cluster["cluster_id"]]
        style.save(paper_figure(cluster, own, isochrones, config.potential), stem)
    with suppress(OSError):  # So that they go when the tables are replaced.
        for path in paths:
            Folder(folder.resolve()).record(path, "derived", checksum(path))
    return paths


def _named(clusters: pd.DataFrame, name: str, folder: Path) -> pd.DataFrame:
    is_named = clusters[["known_name", "target"]].map(name_key).eq(name_key(name)).any(axis=1) & bool(name_key(name))
    found = clusters[is_named | (clusters["cluster_id"] == name)]
    if found.empty:
        raise InputError(
            f"{folder} has no cluster {name!r}: give a cluster_id, known_name or target of {outputs.CLUSTERS}."
        )
    return found
