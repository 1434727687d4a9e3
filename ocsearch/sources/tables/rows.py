"""The steps that make rows of stars usable. None depends on the order of the rows."""

import numpy as np
import pandas as pd

from ocsearch.gaia.release import UNRELIABLE, Release
from ocsearch.sources.tables.ids import NO_ID, fingerprints, shared_by_different_stars
from ocsearch.stars import KINEMATIC_ERRORS, KINEMATICS

_NEEDED = {
    "no position": ["ra", "dec"],
    "no parallax or proper motion": list(KINEMATICS),
    "no G magnitude": ["phot_g_mean_mag"],
}


def without_blanks(stars: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, int]]:
    """Leave out each row that lacks what the others have, or is marked unreliable, under its first reason."""
    faults = {
        reason: np.logical_or.reduce([np.isnan(stars[name].to_numpy()) for name in names])
        for reason, names in _NEEDED.items()
        if set(names) <= set(stars)
    }
    if "ra" not in stars:
        faults["no id"] = stars.source_id.to_numpy() == NO_ID
    faults |= {reason: stars.pop(name).to_numpy(bool) for name, reason in UNRELIABLE.items() if name in stars}
    if "is_member" in stars:
        faults["not a member"] = ~stars.pop("is_member").to_numpy(bool)
    kept, left_out = np.ones(len(stars), bool), {}
    for reason, fault in faults.items():
        left_out[reason] = int((kept & fault).sum())
        kept &= ~fault
    return stars if kept.all() else stars[kept], left_out


def with_sound_ids(stars: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Put fingerprints in place of ids that are missing, or that several stars share."""
    ids, notes = stars.source_id.to_numpy(), {}
    unsound = ids == NO_ID
    if (ids < 0).any():
        notes["ids_made_up"] = "Stars without an id were given negative ones, which are not Gaia's."
    shared = np.zeros(len(ids), bool)
    shared[~unsound] = shared_by_different_stars(stars.loc[~unsound, ["source_id", "ra", "dec"]])
    if shared.any():
        notes["ids_repeat"] = "Different stars share an id; negative ids, which are not Gaia's, stand in for those."
    if (unsound | shared).any():
        stars = stars.assign(source_id=np.where(unsound | shared, fingerprints(stars), ids))
    return stars, notes


def without_repeats(stars: pd.DataFrame) -> pd.DataFrame:
    """Keep one row for each id and for each set of astrometry (in each cluster), whatever the rows' order."""
    marks = stars[[name for name in ("cluster", "source_id") if name in stars]]
    keys = [marks, marks.assign(source_id=fingerprints(stars))] if "ra" in stars else [marks]
    repeated = np.logical_or.reduce([frame.duplicated(keep=False) for frame in keys])
    if not repeated.any():
        return stars
    rows = stars[repeated]
    rank = rows.reindex(columns=["probability", "source_id"]).assign(filled=rows.count(axis=1))
    rank["content"] = pd.util.hash_pandas_object(rows, index=False)
    best_first = rank.sort_values(list(rank), ascending=False).index
    dropped = np.logical_or.reduce([frame.loc[best_first].duplicated() for frame in keys])
    return stars.drop(index=best_first[dropped])


def with_errors(stars: pd.DataFrame, release: Release) -> tuple[pd.DataFrame, dict[str, str]]:
    """Estimate from G the errors that the table does not give."""
    if not {*KINEMATICS, "phot_g_mean_mag"} <= set(stars):
        return stars, {}
    errors = stars.reindex(columns=KINEMATIC_ERRORS).astype(np.float32)
    blank = errors.isna()
    if not blank.any(axis=None):
        return stars.assign(**errors), {}
    usual = pd.DataFrame(release.typical_errors(stars.phot_g_mean_mag.to_numpy()), index=stars.index)
    # A star whose parallax is poor for its magnitude has a poor motion too.
    estimated = usual.mul((errors / usual).mean(axis=1).fillna(1), axis=0).astype(np.float32)
    what = " and ".join(dict.fromkeys("motion" if "pm" in name else "parallax" for name in errors if blank[name].any()))
    note = f"The table lacks errors in {what}, so they were estimated from G."
    return stars.assign(**errors.fillna(estimated)), {"errors_estimated": note}
