"""Whole fields through `search_field`: every recipe on a cluster and on none, then the default on hard cases."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from toy_scenes import CLUSTER, DEC, RA, f1, scene

from ocsearch import search_field
from ocsearch.detect.detectors import Scanning
from ocsearch.simulate import ClusterModel
from ocsearch.sky import frames
from ocsearch.stars import KINEMATIC_ERRORS

RECIPES = ("default", "chi2023", "cui2026")


@pytest.mark.parametrize(("recipe", "least_f1"), [("default", 0.88), ("chi2023", 0.5), ("cui2026", 0.6)])
def test_recipe_finds_and_measures_a_cluster(recipe, least_f1):
    stars, [ids] = scene(replace(CLUSTER, n=500))
    found = search_field(stars, recipe)
    [cluster] = found.clusters
    assert f1(found, stars, ids) > least_f1
    assert np.hypot(cluster["pmra"] + 3.1, cluster["pmdec"] - 2.2) < 0.03
    assert cluster["parallax_corrected"] == pytest.approx(0.5, abs=0.03)
    assert cluster["distance_pc"] == pytest.approx(2000, rel=0.15)
    assert cluster["log_age"] == pytest.approx(8.7, abs=0.25)
    assert cluster["significance"] > 8 and cluster["cluster_probability"] > 0.5
    assert (cluster["cmd_class"], cluster["match_status"]) == ("A", "not checked")
    core = found.members[found.members["is_member"] & (found.members["phot_g_mean_mag"] < 17)]
    assert core["p_mu"].median() > 0.5
    assert recipe == "cui2026" or core["hybrid_probability"].median() > 0.5


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_finds_nothing_in_a_dusty_field(recipe):
    found = search_field(scene(n=20_000, seed=1, dust=1.5)[0], recipe)
    assert len(found.clusters) == 0 and len(found.members) == 0
    assert "log_age" in found.clusters.colnames and "probability" in found.members


def test_result_ignores_row_order_and_repeated_rows():
    stars, _ = scene(CLUSTER)
    plain, mixed = search_field(stars), search_field(pd.concat([stars, stars[::3]]).sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(plain.clusters.to_pandas(), mixed.clusters.to_pandas())
    pd.testing.assert_frame_equal(plain.members, mixed.members)


@pytest.mark.parametrize("centre", [(0.0, 10.0), (200.0, 89.9)])
def test_members_ignore_a_rotation_of_the_sky(centre):
    stars, _ = scene(CLUSTER)
    # Turning the errors' ellipses would be the product's own code again, so they are made round.
    stars = stars.assign(pmdec_error=stars["pmra_error"]).drop(columns=stars.filter(like="_corr").columns)
    old, new = frames.Plane(RA, DEC), frames.Plane(*centre)
    ra, dec = new.deproject(*old.project(stars["ra"], stars["dec"]))
    east, north = frames.east_north(stars["ra"], stars["dec"])
    velocity = (east * stars[["pmra"]].to_numpy() + north * stars[["pmdec"]].to_numpy()) @ old.axes.T @ new.axes
    pmra, pmdec = ((velocity * axis).sum(axis=1) for axis in frames.east_north(ra, dec))
    before, after = search_field(stars), search_field(stars.assign(ra=ra, dec=dec, pmra=pmra, pmdec=pmdec))
    both = before.members.merge(after.members, on="source_id", how="outer").filter(like="probability").fillna(0)
    assert len(after.clusters) == 1
    assert (both["probability_x"] - both["probability_y"]).abs().quantile(0.98) < 0.06


@pytest.mark.parametrize(
    "other",
    [
        replace(CLUSTER, pmra=-1.9, pmdec=2.9, n=150, log_age=9.2),
        replace(CLUSTER, ra=RA + 0.25, n=150, log_age=8.0),
        replace(CLUSTER, ra=RA + 0.03, distance_pc=6000, n=150, log_age=9.2),
    ],
    ids=["same place", "same motion", "same place and motion, far behind"],
)
def test_overlapping_clusters_stay_apart(other):
    stars, ids = scene(CLUSTER, other, radius_deg=0.45, n=12_000)
    found = search_field(stars)
    assert len(found.clusters) == 2
    assert min(f1(found, stars, each) for each in ids) > 0.72


def test_rich_elongated_cluster_has_no_satellites():
    rich = replace(CLUSTER, n=4000, elongation=1.8, tidal_radius_pc=20, dispersion_km_s=1.2, differential_a_v=0.2)
    stars, [ids] = scene(rich, radius_deg=0.7, n=25_000)
    found = search_field(stars)
    assert len(found.clusters) == 1 and f1(found, stars, ids) > 0.92


def test_cluster_that_fills_its_field_is_found_and_flagged():
    stars, [ids] = scene(replace(CLUSTER, distance_pc=600, n=900, core_radius_pc=3), radius_deg=0.15, n=2500)
    found = search_field(stars)
    assert len(found.clusters) == 1 and "fills_field" in found.clusters["flags"][0]
    assert f1(found, stars, ids) > 0.85


def test_cluster_at_an_edge_is_found_and_flagged_and_a_hole_makes_none():
    stars, [ids] = scene(CLUSTER, radius_deg=0.5, n=15_000)
    hole = frames.separation_deg(RA - 0.25, DEC, stars["ra"], stars["dec"]) < 0.1
    stars = stars[~hole & (stars["ra"] < RA + 0.02) & ((stars["dec"] - DEC).abs() < 0.3)]
    found = search_field(stars)
    assert len(found.clusters) == 1 and "at_edge" in found.clusters["flags"][0]
    assert f1(found, stars, ids) > 0.85


@pytest.mark.parametrize("cut", ["0.35 < parallax < 0.65", "(pmra + 3) ** 2 + (pmdec - 2) ** 2 < 1.5"])
def test_edge_of_a_cut_is_no_cluster(cut):
    assert len(search_field(scene(n=30_000)[0].query(cut)).clusters) == 0
    stars, [ids] = scene(CLUSTER, n=30_000)
    found = search_field(stars.query(cut))
    assert len(found.clusters) == 1 and f1(found, stars.query(cut), ids) > 0.8


def test_table_without_errors_or_colours_is_searched_and_says_so():
    stars, [ids] = scene(CLUSTER)
    found = search_field(stars.drop(columns=[*KINEMATIC_ERRORS, "bp_rp", "phot_bp_mean_mag", "phot_rp_mean_mag"]))
    [cluster] = found.clusters
    assert f1(found, stars, ids) > 0.8
    assert "errors_estimated" in cluster["notes"] and np.isnan(cluster["log_age"]) and cluster["cmd_class"] == "C"


def test_hyades_are_found_whole_despite_their_perspective():
    hyades = ClusterModel(
        67, 16, 47, 101, -28, 500, log_age=8.8, a_v=0, core_radius_pc=3, dispersion_km_s=0.35, radial_velocity=39
    )
    stars, [ids] = scene(hyades, radius_deg=18, n=60_000, centre=(67, 16), g_limit=13)
    found = search_field(stars)
    [cluster] = found.clusters
    assert f1(found, stars, ids) > 0.95
    assert cluster["distance_pc"] == pytest.approx(47, rel=0.05)
    assert cluster["dispersion_km_s"] == pytest.approx(0.35, rel=0.3)


def test_globular_cluster_keeps_its_dispersion():
    globular = replace(CLUSTER, distance_pc=4000, pmra=4, pmdec=-6, n=5000, log_age=10.05, dispersion_km_s=7)
    stars, [ids] = scene(replace(globular, metallicity=-1.0))
    found = search_field(stars)
    [cluster] = found.clusters
    assert f1(found, stars, ids) > 0.95
    assert cluster["dispersion_km_s"] == pytest.approx(7, rel=0.15)


def test_cluster_at_negative_parallax_is_found():
    stars, [ids] = scene(replace(CLUSTER, distance_pc=14_000, pmra=-0.8, pmdec=1.4, n=250, log_age=9.3))
    stars = stars.assign(parallax=stars["parallax"] - 0.08)
    found = search_field(stars)
    assert found.clusters["parallax"][0] < 0 and f1(found, stars, ids) > 0.8


def test_cluster_behind_ten_magnitudes_is_recovered_with_2mass():
    hidden = replace(CLUSTER, distance_pc=2500, n=200, log_age=7.8, a_v=10, infrared=True)
    [cluster] = search_field(scene(hidden)[0], "cui2026", hint={"ra": RA, "dec": DEC}).clusters
    assert cluster["a_v_adopted"] == pytest.approx(10, abs=0.5)
    assert cluster["a_v_adopted_error"] == pytest.approx(abs(cluster["a_v"] - cluster["a_v_2mass"]) / 2, abs=1e-5)
    assert cluster["distance_pc"] == pytest.approx(1000 / cluster["parallax_corrected"], rel=1e-4)


@pytest.mark.parametrize("recipe", RECIPES)
def test_hint_scores_only_its_own_candidate(recipe):
    stars, _ = scene(replace(CLUSTER, n=500), replace(CLUSTER, ra=RA + 0.2, pmra=1.0, n=400))
    [cluster] = search_field(stars, recipe, hint={"ra": RA + 0.2, "dec": DEC + 0.01}).clusters
    assert cluster["pmra"] == pytest.approx(1.0, abs=0.05)
    blank = search_field(stars, recipe, hint={"ra": RA - 0.1, "dec": DEC + 0.2, "pmra": 0, "pmdec": 1, "parallax": 0.3})
    assert len(blank.clusters) == 0 and len(blank.rejected) == 1


@pytest.mark.parametrize("recipe", RECIPES)
def test_hint_never_gives_the_richer_neighbour_that_fof_links_it_to(recipe):
    stars, _ = scene(replace(CLUSTER, n=500), replace(CLUSTER, ra=RA + 0.2, pmra=-1.5, n=400))
    found = search_field(stars, recipe, hint={"ra": RA + 0.2, "dec": DEC + 0.01}).clusters
    assert list(found["pmra"]) == pytest.approx([-1.5], abs=0.05) or (recipe == "chi2023" and not len(found))


@pytest.mark.parametrize("recipe", ["default", "cui2026"])
def test_hint_must_reach_the_least_significance(recipe):
    found = search_field(scene(CLUSTER, n=3000)[0], recipe, hint={"ra": RA, "dec": DEC}, min_significance=1000)
    assert len(found.clusters) == 0 and found.rejected["reason"][0] == "significance under 1000"


def test_hybrid_keeps_a_cluster_that_outnumbers_its_field():
    stars, [ids] = scene(replace(CLUSTER, distance_pc=3000, n=500), n=1200)
    found = search_field(stars, "chi2023")
    assert f1(found, stars.query("phot_g_mean_mag < 18"), ids) > 0.85


def test_warm_cluster_that_outnumbers_its_field_keeps_its_halo():
    globular = replace(CLUSTER, distance_pc=7500, n=3000, log_age=10.05, dispersion_km_s=5, tidal_radius_pc=35)
    stars, [ids] = scene(replace(globular, metallicity=-1.0), n=1500, radius_deg=0.3)
    assert f1(search_field(stars), stars, ids) > 0.93


def test_table_without_its_bright_stars_flags_the_age():
    stars, _ = scene(CLUSTER)
    assert "bright_stars_cut" in search_field(stars.query("phot_g_mean_mag > 15")).clusters["flags"][0]
    assert "bright_stars_cut" not in search_field(stars).clusters["flags"][0]


def test_cluster_beyond_the_fits_reach_is_flagged():
    far = replace(CLUSTER, distance_pc=50_000, pmra=1.8, pmdec=0.3, log_age=8.3, a_v=0.2, tidal_radius_pc=30)
    [cluster] = search_field(scene(replace(far, core_radius_pc=5), n=2000)[0]).clusters
    assert "distance_at_limit" in cluster["flags"]


def test_many_targets_in_one_table_share_one_search(monkeypatch):
    stars, searches, regions = scene(CLUSTER, n=3000, seed=41)[0], [], Scanning.regions
    monkeypatch.setattr(Scanning, "regions", lambda *given: searches.append(1) or regions(*given))
    targets = pd.DataFrame({"name": list("abc"), "ra": RA, "dec": [DEC, DEC + 0.2, DEC - 0.2]})
    assert len(search_field(stars, targets=targets).clusters) == 1
    assert len(searches) == 1
    search_field(stars[1:], targets=targets[1:])
    assert len(searches) == 2
