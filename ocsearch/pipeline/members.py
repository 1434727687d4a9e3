"""A user's own list of members, measured as it stands."""

from dataclasses import replace

import pandas as pd

from ocsearch.core.errors import InputError
from ocsearch.jobs.runner import task_rng
from ocsearch.pipeline.analysis import Analysis
from ocsearch.results.cluster import ClusterInField, Label, Rejection
from ocsearch.stars import REQUIRED, Stars, conform

LEAST_MEMBERS = 5


def measure_members(
    listed: pd.DataFrame, stars: Stars | None, analysis: Analysis, label: Label
) -> ClusterInField | Rejection:
    """Measure one cluster of a user's list, in its field if there is one. What the list lacks comes from the field."""
    probability = listed.set_index("source_id").get("probability", pd.Series(1.0, listed["source_id"])).fillna(1.0)
    if stars is not None:
        members = stars[stars["source_id"].isin(listed["source_id"])]
    elif set(REQUIRED) <= set(listed):
        members = conform(listed)
    else:
        raise InputError("The list of members has no astrometry or no G: give the file of their field as well.")
    weights = probability[members["source_id"]].to_numpy(float)
    if (weights >= 0.5).sum() < LEAST_MEMBERS:
        where = "" if stars is None else " in the field, by source_id"
        return Rejection(label, reason=f"fewer than {LEAST_MEMBERS} of the listed members are usable{where}")
    if len(members) < len(listed):
        note = {"members_missing": f"{len(listed) - len(members)} listed members are not in the field."}
        analysis = replace(
            analysis, provenance=replace(analysis.provenance, notes={**analysis.provenance.notes, **note})
        )
    return analysis.given_members(members, weights, stars, label, task_rng(analysis.config.seed, label.target))
