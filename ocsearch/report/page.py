"""``report.html``: one offline page on which a run's candidates are sorted, looked at and judged."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from jinja2 import Environment, PackageLoader, StrictUndefined

from ocsearch.jobs.atomic import atomic_write
from ocsearch.report.window import sky_window
from ocsearch.results import outputs
from ocsearch.results.summary import Summary
from ocsearch.sky.frames import to_galactic

#: Of the verdicts, both in the browser's storage and in the exported file.
VERDICTS_VERSION = 1
#: The table's columns, with their decimals; None is text.
_SHOWN: dict[str, int | None] = {
    **dict.fromkeys(("cluster_id", "known_name", "field", "target", "reason")),
    **{"significance": 1, "cluster_probability": 2, "n_members": 0, "log_age": 2, "distance_pc": 0, "a_v": 2},
    **{"metallicity": 2, "cmd_class": None, "match_status": None, "object_type": None, "l": 3, "b": 3, "ra": 4},
    **{"dec": 4, "pmra": 2, "pmdec": 2, "parallax": 3, "r50_deg": 3, "pm_dispersion": 3, "mass": 0},
    **dict.fromkeys(("aliases", "flags")),
}


def write_page(summary: Summary, settings: Mapping[str, Any], folder: Path, overview: str = "", name: str = "") -> None:
    """Write the page. ``overview`` is the stem of the run's own figure, if it has one; ``name`` is its folder's."""
    data = {
        "version": VERDICTS_VERSION,
        "figures": outputs.FIGURES if settings["figures"] else "",
        "window": sky_window(summary.clusters, summary.rejected),
        "keys": _keys(summary.clusters, settings),
        "clusters": _columns(summary.clusters),
        "rejected": _columns(summary.rejected),
    }
    environment = Environment(loader=PackageLoader("ocsearch.report"), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template("page.html").render(
        summary=summary, data=data, empty=summary.without_cluster, overview=overview, name=name or folder.name
    )
    with atomic_write(folder / outputs.REPORT) as temporary:
        temporary.write_text(page, "utf-8", errors="replace")


def _keys(clusters: Table, settings: Mapping[str, Any]) -> list[str]:
    """What each verdict is stored under: the run's settings and the cluster's whole row, so never an id or a path."""
    run = json.dumps(settings, sort_keys=True).encode()
    return [hashlib.sha256(run + repr(row).encode()).hexdigest()[:16] for row in clusters.as_array().tolist()]


def _columns(table: Table) -> list[dict[str, Any]]:
    table = table.copy(copy_data=False)
    if "l" not in table.colnames:
        table["l"], table["b"] = np.round(to_galactic(table["ra"].data, table["dec"].data), 4)
    features = [name for name in table.colnames if name.startswith("feature_")]
    columns = []
    for name in [*(name for name in _SHOWN if name in table.colnames), *features]:
        column = table[name]
        values = column.tolist() if column.dtype.kind == "U" else np.ma.masked_invalid(column.data).tolist()
        about = f"{column.description or name}{f' ({column.unit})' if column.unit else ''}"
        is_shown = name in _SHOWN and any(value not in ("", None) for value in values)
        columns.append({"name": name, "about": about, "digits": _SHOWN.get(name), "shown": is_shown, "values": values})
    return columns
