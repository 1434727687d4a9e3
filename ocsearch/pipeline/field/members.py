"""A user's own list of members: found among the stars of their field, and measured as it stands."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ocsearch.core.errors import InputError
from ocsearch.gaia.release import RELEASES, release_named
from ocsearch.jobs.runner import task_rng
from ocsearch.pipeline.analysis import Analysis
from ocsearch.results.cluster import ClusterInField, Label, Rejection
from ocsearch.sky.frames import east_north, unit_vectors
from ocsearch.sources.tables.ids import NO_ID
from ocsearch.stars import Floats, Integers, Provenance, Stars, column, conform

LEAST_MEMBERS = 5
ARCSEC = np.radians(1 / 3600)
#: A list's positions are Gaia's, or at J2000 as SIMBAD's, VizieR's and (nearly) 2MASS's are, or Hipparcos's.
EPOCHS = (*(release.epoch for release in RELEASES.values()), 2000.0, 1991.25)
#: In arcseconds. The widest holds positions that were rounded to a second of time.
RADII = (1.0, 2.0, 4.0, 8.0)
#: A radius is used only if it finds this many times more stars than it does at places `ASIDE` arcseconds away.
OVER_CHANCE, ASIDE = 3.0, 30.0
#: Releases differ by hundredths of a magnitude in G, and most variable stars by less than this.
SAME_G_MAG = 0.75


def in_field(
    listed: pd.DataFrame, provenance: Provenance, stars: Stars, field: Provenance
) -> tuple[pd.DataFrame, dict[str, str]]:
    """A list with the ids that its stars have in the field (`NO_ID` if absent), and the words that count them.

    An id holds unless its star lies elsewhere, as where two releases or two lists give one number to different stars.
    """
    ids = stars["source_id"].to_numpy()
    named = pd.Index(ids).get_indexer(listed["source_id"])
    rows, apart = named, np.zeros(len(listed))
    if "ra" in listed and (has_place := listed["ra"].notna().to_numpy()).any():
        rows = named.copy()
        epoch = release_named(field.release).epoch
        rows[has_place], apart[has_place] = _by_position(listed[has_place], named[has_place], stars, epoch)
    by_position = (rows >= 0) & ((rows != named) | ((listed["source_id"] < 0) & ("ra" in listed)))
    listed = listed.assign(source_id=np.where(rows >= 0, ids[rows], NO_ID), by_position=by_position)
    # Of two rows that lead to one star, the nearer is that star.
    again = listed.iloc[np.argsort(apart, kind="stable")].filter(["cluster", "source_id"]).duplicated()
    listed.loc[again[again].index, ["source_id", "by_position"]] = NO_ID, False
    found, placed = int((listed["source_id"] != NO_ID).sum()), int(listed["by_position"].sum())
    if found < min(LEAST_MEMBERS, len(listed)):
        fix = (
            "its positions are ICRS degrees, to 3 decimals or more"
            if "ra" in listed
            else "both have the same ids, or add ra and dec"
        )
        raise InputError(
            f"only {found} of its {len(listed):,} stars are in the field: check that it is their field, and that {fix}"
        )
    words = f"{found:,} of the {len(listed):,} listed members are in the field: "
    words += f"{found - placed:,} matched by id, {placed:,} by position."
    if lost := ", ".join(f"{count:,} {reason}" for reason, count in provenance.left_out.items()):
        words += f" Left out of the list: {lost}."
    return listed, {"members_given": words}


def _by_position(listed: pd.DataFrame, named: Integers, stars: Stars, epoch: float) -> tuple[Integers, Floats]:
    """Each listed star's row in the field, or -1, and how many arcseconds from it that lies.

    The field is moved to the epoch at which it meets the list best. ``named`` holds the rows that the ids point to.
    """
    places, g_mag = unit_vectors(listed["ra"], listed["dec"]) / ARCSEC, column(listed, "phot_g_mean_mag")
    east, north = east_north(stars["ra"], stars["dec"])
    start = unit_vectors(stars["ra"], stars["dec"]) / ARCSEC
    yearly = (east * column(stars, "pmra")[:, None] + north * column(stars, "pmdec")[:, None]) / 1000
    field_g = column(stars, "phot_g_mean_mag")

    def nearest(tree: KDTree, points: Floats) -> tuple[Floats, Integers]:
        apart, rows = tree.query(points, k=3, distance_upper_bound=RADII[-1])
        unlike = np.nan_to_num(np.abs(field_g.take(rows, mode="clip") - g_mag[:, None]))
        apart[unlike > SAME_G_MAG] = np.inf
        # Where rough positions leave a choice, G makes it.
        best = np.arange(len(rows)), (apart * (0.05 + unlike)).argmin(axis=1)
        return apart[best], rows[best]

    trees = (KDTree(start + (each - epoch) * yearly, balanced_tree=False) for each in dict.fromkeys((epoch, *EPOCHS)))
    tree = min(trees, key=lambda each: np.log(np.clip(nearest(each, places)[0], 0.01, RADII[-1])).sum())
    apart, rows = nearest(tree, places)
    sides = east_north(listed["ra"], listed["dec"])
    by_chance = np.array([nearest(tree, places + step * side)[0] for side in sides for step in (-ASIDE, ASIDE)])
    met = np.zeros(len(listed), bool)
    for radius in RADII:
        gained = ~met & (apart <= radius)
        # One or two stars at a wide radius prove nothing.
        if gained.sum() > OVER_CHANCE * (by_chance[:, ~met] <= radius).mean(axis=0).sum() + 2 * (radius > RADII[0]):
            met |= gained
    off = np.where(named >= 0, np.linalg.norm(tree.data[named] - places, axis=1), np.inf)
    usual = np.median(off[off < ASIDE]) if (off < ASIDE).any() else 0.0
    holds = off <= np.where(met, max(3 * usual, 0.1), ASIDE)
    return np.where(holds, named, np.where(met, rows, -1)), np.where(holds, 0.0, apart)


def measure_members(
    listed: pd.DataFrame, stars: Stars | None, analysis: Analysis, label: Label
) -> ClusterInField | Rejection:
    """Measure one cluster of a user's list. With a field, the list has been through `in_field`."""
    members = conform(listed) if stars is None else stars[stars["source_id"].isin(listed["source_id"])]
    probability = pd.Series(column(listed, "probability", 1.0), listed["source_id"])
    weights = probability.loc[members["source_id"]].to_numpy()
    if (weights >= 0.5).sum() < LEAST_MEMBERS:
        where = "" if stars is None else " in the field"
        return Rejection(label, reason=f"fewer than {LEAST_MEMBERS} of the listed members are usable{where}")
    notes = dict(analysis.provenance.notes)
    if len(members) < len(listed):
        notes["members_missing"] = f"{len(listed) - len(members)} listed members are not in the field."
    if placed := int(column(listed, "by_position", 0).sum()):
        notes["members_matched_by_position"] = f"{placed} listed members were matched by position."
    analysis = replace(analysis, provenance=replace(analysis.provenance, notes=notes))
    return analysis.given_members(members, weights, stars, label, task_rng(analysis.config.seed, label.target))
