"""ocsearch in a notebook: the same analysis as `ocsearch field`, with nothing written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from astropy.table import Table
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler

from ocsearch.core.errors import InputError
from ocsearch.detect.search import LEAST_STARS
from ocsearch.membership.upmask import Upmask
from ocsearch.pipeline.config import Config, configure, with_cached_catalogues
from ocsearch.pipeline.field_search import FieldSearch, checked_target, hint_of
from ocsearch.pipeline.references import references
from ocsearch.results.cluster import Cluster, ClusterInField, Label, Rejection, row
from ocsearch.results.summary import joined, no_members, summarise
from ocsearch.sky.frames import Plane, mean_position
from ocsearch.stars import Floats, Stars

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Results:
    """What was found in one field.

    Attributes
    ----------
    clusters, rejected
        With the columns of ``clusters.ecsv`` and ``rejected.ecsv``, strongest first.
    members
        With the columns of ``members.parquet``.
    left_out
        How many rows were not used, by reason.
    notes
        Doubts about the table, by their flag.
    """

    clusters: Table
    rejected: Table
    members: pd.DataFrame
    left_out: Mapping[str, int]
    notes: Mapping[str, str]
    _found: Mapping[str, ClusterInField] = field(repr=False)
    _stars: Stars = field(repr=False)
    _config: Config = field(repr=False)

    def plot(self, cluster_id: str | None = None) -> "Figure":
        """The figure of one cluster, by default the strongest; or of the field, if it holds none."""
        from ocsearch.report.cluster_figure import cluster_figure, field_figure

        if cluster_id is None and not self._found:
            return field_figure(self._stars, "No cluster")
        if cluster_id is not None and cluster_id not in self._found:
            raise InputError(f"There is no cluster {cluster_id!r}: the ids are {', '.join(self._found) or 'none'}.")
        cluster = self._found[cluster_id or next(iter(self._found))]
        return cluster_figure(cluster, references(self._config.inputs).isochrones)


def search_field(
    stars: pd.DataFrame | Table | Path | str,
    recipe: str | None = None,
    *,
    catalogues: Iterable[Path | str] = (),
    hint: Mapping[str, float] | None = None,
    config: Path | str | None = None,
    **settings: Any,
) -> Results:
    """Find and measure every cluster in a table of Gaia stars.

    Parameters
    ----------
    recipe
        "default", "chi2023" or "cui2026".
    catalogues
        Lists of known clusters; by default those that `ocsearch catalogues` fetched.
    hint
        ``ra`` and ``dec``, and any of ``pmra``, ``pmdec`` and ``parallax``: score only that candidate.
    config
        A TOML file of settings.
    **settings
        Any key of ``run.toml``, a table as a dict: ``seed=1``, ``reader={"release": "DR2"}``.

    Raises
    ------
    InputError
        If the table or a setting cannot be used.
    """
    lists = [catalogues] if isinstance(catalogues, Path | str) else catalogues
    inputs = {"catalogues": [str(path) for path in lists] or None, **settings.pop("inputs", {})}
    chosen = with_cached_catalogues(configure(config, recipe=recipe, inputs=inputs, **settings))
    if chosen.inputs.members or chosen.inputs.targets or chosen.inputs.target:
        raise InputError("search_field takes a hint; for members or targets, use the command `ocsearch field`.")
    references(chosen.inputs)
    label = Label(field=Path(stars).stem if isinstance(stars, Path | str) else "")
    search = FieldSearch.of(*chosen.reader.read(stars), chosen, label)
    outcomes = [search.at(hint_of(checked_target(hint)))] if hint else search.everything()
    found = {each.label.cluster_id: each for each in outcomes if isinstance(each, ClusterInField)}
    clusters = joined((pd.DataFrame([row(each)]) for each in found.values()), Cluster)
    rejected = joined((pd.DataFrame([row(each)]) for each in outcomes if isinstance(each, Rejection)), Rejection)
    members = pd.concat([no_members(), *(each.members() for each in found.values())], ignore_index=True)
    summary, known = summarise("field", clusters, rejected, (), {}), search.analysis.provenance
    return Results(
        summary.clusters, summary.rejected, members, known.left_out, known.notes, found, search.stars, chosen
    )


def upmask(
    table: pd.DataFrame | Table,
    columns: Sequence[str] = ("pmra", "pmdec", "parallax"),
    positions: tuple[str, str] = ("ra", "dec"),
    seed: int = 0,
    **settings: Any,
) -> Floats:
    """UPMASK alone, on any columns of any table: each row's probability of belonging to the field's one cluster.

    Parameters
    ----------
    columns
        What the members share. More than three are reduced to their first three principal components.
    positions
        A longitude and a latitude, in degrees.
    **settings
        Those of `ocsearch.membership.upmask.Upmask`, such as ``outer_runs=25``.

    Returns
    -------
    The probabilities in the table's order, at even prior odds as in the papers; NaN for a row with a blank.
    """
    frame = table.to_pandas() if isinstance(table, Table) else table
    if isinstance(columns, str) or not len(columns):
        raise InputError(f"columns is {columns!r}: give a list of names, such as ['pmra', 'pmdec'].")
    if absent := [name for name in (*positions, *columns) if name not in frame]:
        raise InputError(f"The table has no column {absent[0]!r}: it has {', '.join(map(str, frame.columns))}.")
    values = frame[[*positions, *columns]].to_numpy(float, na_value=np.nan)
    probability, is_whole = np.full(len(values), np.nan), np.isfinite(values).all(axis=1)
    # Repeated rows would be a clump in every column, so each is judged once.
    values, original = np.unique(values[is_whole], axis=0, return_inverse=True)
    if len(values) < LEAST_STARS:
        raise InputError(f"UPMASK needs {LEAST_STARS} distinct rows with no blank; the table has {len(values)}.")
    (lon, lat), features = values.T[:2], values[:, 2:]
    if len(columns) > 3:
        features = make_pipeline(RobustScaler(), PCA(3, svd_solver="full")).fit_transform(features)
    x, y = Plane(*mean_position(lon, lat)).project(lon, lat)
    probability[is_whole] = Upmask(**settings)(x, y, features, np.random.default_rng(seed))[original]
    return probability
