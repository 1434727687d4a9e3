"""The real sky to G = 10, whose far clusters show a few supergiants: no row may hold what cannot exist."""

import numpy as np
import pandas as pd
import pytest

from ocsearch import search_field
from ocsearch.sky.frames import separation_deg

H_AND_CHI_PERSEI, NGC_6067 = (35.2, 57.1), (243.3, -54.2)


@pytest.fixture
def sky(shared):
    return pd.read_parquet(shared / "scoreboard/data/sky.parquet")


def impossible(clusters, members):
    """The ids of the rows with more dust than lies within their distance, or with a member that outshines any star."""
    rows = clusters.set_index("cluster_id")
    brightest = members[members.is_member].groupby("cluster_id").phot_g_mean_mag.min()
    absolute = brightest - 5 * np.log10(rows.distance_pc / 10) - 0.75 * rows.a_v
    return list(rows.index[(rows.a_v > 2 + 1.5 * rows.distance_pc / 1000) | (absolute.reindex(rows.index) < -10)])


def test_the_check_notices_both_faults():
    clusters = pd.DataFrame({"cluster_id": list("abc"), "distance_pc": [2300, 200, 2300], "a_v": [1.7, 5.0, 4.0]})
    members = pd.DataFrame({"cluster_id": list("abc"), "is_member": True, "phot_g_mean_mag": [6.0, 9.0, 3.0]})
    assert impossible(clusters, members) == ["b", "c"]


def test_no_published_cluster_gets_impossible_values(sky, shared):
    listed = pd.read_parquet(shared / "scoreboard/data/sky_members.parquet").rename(columns={"name": "cluster"})
    found = search_field(members=listed.merge(sky))
    assert np.isfinite(found.clusters["a_v"]).sum() > 110
    assert not impossible(found.clusters.to_pandas(), found.members)


@pytest.mark.parametrize(("centre", "a_v"), [(H_AND_CHI_PERSEI, 1.7), (NGC_6067, 1.1)])
def test_a_search_takes_no_supergiants_for_a_buried_cluster(sky, centre, a_v):
    found = search_field(sky[separation_deg(*centre, sky.ra, sky.dec) < 5])
    rows = found.clusters.to_pandas()
    assert not impossible(rows, found.members)
    there = rows[separation_deg(*centre, rows.ra, rows.dec) < 0.5]
    assert len(there) and not (abs(there.a_v - a_v) > 0.1 + 3 * there.a_v_error).any()
