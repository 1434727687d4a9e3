"""Tidal tails: the streams' shape, the stars' assignment to clusters, and what a search reports."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_scenes import NEAR_CLUSTER, tailed_scene

from ocsearch import search_field, simulate
from ocsearch.measure.potential import Potential
from ocsearch.membership.tails import track as tracks
from ocsearch.membership.tails.assignment import MIN_TAIL_EVIDENCE, assign_stars
from ocsearch.sky import pixels
from ocsearch.sky.frames import lon_lat, separation_deg
from ocsearch.sky.galaxy import galactocentric, galactocentric_velocity

PLACE, MOTION = np.array([-150.0, 90.0, 40.0]), np.array([-35.0, -18.0, -3.0])


@pytest.fixture(scope="module")
def scene():
    return tailed_scene()


@pytest.fixture(scope="module")
def found(scene):
    return search_field(scene[0])


def listed(stars, ids):
    return search_field(stars, members=pd.DataFrame({"source_id": ids}))


def test_the_growth_of_offsets_is_that_of_stars_followed_forwards():
    potential, start = Potential(), (galactocentric(PLACE), galactocentric_velocity(MOTION))
    growth = tracks._growth(*start, 200.0, potential)[1][-1]
    then = [part[-1] for part in potential.integrate(start[0][None], start[1][None], -200.0, 200)]
    shifts = np.vstack([np.zeros(6), np.random.default_rng(0).normal(0, [3, 3, 3, 0.2, 0.2, 0.2], (20, 6))])
    positions, velocities = potential.integrate(then[0] + shifts[:, :3], then[1] + shifts[:, 3:], 200.0, 200)
    turned = np.einsum("tnij,tnj->tni", tracks._cylinder_axes(positions), velocities)
    x, y, z = np.moveaxis(positions, -1, 0)
    radius, angle = np.hypot(x, y), np.arctan2(x, y) - np.arctan2(x, y)[:, :1]
    placed = np.stack([radius - radius[:, :1], radius[:, :1] * np.arcsin(np.sin(angle)), z - z[:, :1]], -1)
    offsets = np.concatenate([placed, turned - turned[:, :1]], -1)
    assert offsets[-1, :, 1].std() > 20
    assert (abs(offsets[0] @ growth.T - offsets[-1]) < [2, 4, 2, 0.1, 0.1, 0.15]).all()


@pytest.mark.parametrize("scale", [0.3, 1, 8])
def test_what_is_read_holds_all_of_the_volume_that_is_searched(scale):
    track = tracks.Track.of(scale * PLACE, MOTION, np.zeros((3, 3)), 100.0, 8.0, Potential())
    points = (scale * PLACE + np.random.default_rng(0).uniform(-350, 350, (100_000, 3))) @ tracks._TO_DISC.T
    parallax = 1000 / np.linalg.norm(points, axis=1)
    inside = track.holds(track.place(points * parallax[:, None] / 1000, parallax))
    pixel = pixels.at(*lon_lat(points[inside]))
    assert inside.sum() > 2000 and track.cover().touches(pixel, pixel).all()
    assert track.parallaxes[0] < parallax[inside].min() < parallax[inside].max() < track.parallaxes[1]


def test_a_cluster_with_tails_is_one_row_whose_tails_are_marked(scene, found):
    _, own, lost = scene
    [cluster] = found.clusters
    members, tail = found.members.query("is_member"), found.members.query("is_tail")
    assert (cluster["tail_status"], cluster["n_tail"], cluster["complex_id"]) == ("found", len(tail), "")
    assert tail["source_id"].isin([*own, *lost]).mean() > 0.85
    assert lost.isin(tail["source_id"]).sum() > 0.6 * (~lost.isin(members["source_id"])).sum() > 100
    assert not tail["is_member"].any() and found.members["source_id"].is_unique
    assert cluster["n_members"] == len(members) and 80 < cluster["tail_length_pc"] < 250
    assert tail["parallax_corrected"].notna().all() and (tail["tail_probability"] > 0.5).all()


@pytest.mark.parametrize("dropped", [[], ["radial_velocity", "radial_velocity_error"], ["bp_rp", "phot_bp_mean_mag"]])
def test_a_list_s_tails_are_found_in_its_field_and_stay_out_of_its_mass_and_size(scene, dropped):
    stars, own, lost = scene
    stars = stars.drop(columns=dropped)
    tailed, plain = listed(stars, own), listed(stars[~stars["source_id"].isin(lost)], own)
    is_true = tailed.members.query("is_tail")["source_id"].isin(lost)
    assert is_true.mean() > 0.8 and is_true.sum() > 0.5 * len(lost)
    assert (plain.clusters["tail_status"][0], plain.clusters["n_tail"][0]) == ("no tail", 0)
    assert (plain.members["tail_probability"] == 0).all() and np.isnan(plain.clusters["tail_length_pc"][0])
    for name in ("n_members", "r50_deg", "mass"):
        assert tailed.clusters[name][0] == pytest.approx(plain.clusters[name][0], rel=0.03, nan_ok=True)


def test_a_moving_group_of_the_field_is_no_tail(scene):
    stars, own, lost = scene
    group = replace(NEAR_CLUSTER, n=3000, core_radius_pc=150, tidal_radius_pc=350, dispersion_km_s=3, first_id=10**12)
    stars = simulate.combine(stars[~stars["source_id"].isin(lost)], group.stars(np.random.default_rng(1)))
    assert listed(stars, own).clusters["tail_status"][0] == "no tail"


@pytest.mark.parametrize("cut", ["a small cone", "a box in motion", "no field"])
def test_nothing_is_said_where_the_stars_do_not_reach(scene, cut):
    stars, own, lost = scene
    stars, at = stars[~stars["source_id"].isin(lost)], NEAR_CLUSTER
    if cut == "a small cone":
        results = listed(stars[separation_deg(at.ra, at.dec, stars["ra"], stars["dec"]) < 2], own)
    elif cut == "a box in motion":
        results = listed(stars[(abs(stars["pmra"] - at.pmra) < 1.5) & (abs(stars["pmdec"] - at.pmdec) < 1.5)], own)
    else:
        results = search_field(members=stars[stars["source_id"].isin(own)])
    assert results.clusters["tail_status"][0] == "" and np.isnan(results.clusters["n_tail"][0])
    assert results.members["tail_probability"].isna().all() and not results.members["is_tail"].any()


def test_a_listed_group_within_a_tail_keeps_its_members_and_gets_none_of_the_tail(scene):
    stars, own, lost = scene
    far = stars[stars["source_id"].isin(lost)].sort_values("dec").iloc[60]
    some = stars[stars["source_id"].isin(lost)]
    group = some["source_id"].iloc[np.argsort(separation_deg(far["ra"], far["dec"], some["ra"], some["dec"]))[:12]]
    table = pd.DataFrame({"source_id": [*own, *group], "cluster": ["big"] * len(own) + ["small"] * len(group)})
    results = search_field(stars, members=table)
    tail = results.members.query("is_tail")["source_id"]
    assert tail.is_unique and not tail.isin(table["source_id"]).any()
    assert results.clusters["n_tail"][0] > 100 and not results.clusters["n_tail"][1] > 0


def test_the_association_of_a_young_cluster_is_no_tail_of_an_older_one_in_it():
    rng = np.random.default_rng(0)
    young = replace(NEAR_CLUSTER, log_age=7.0, n=150)
    old = replace(young, ra=young.ra + 4, log_age=7.8, n=40, first_id=10**11)
    loose = replace(young, n=400, core_radius_pc=15, tidal_radius_pc=60, dispersion_km_s=0.8, first_id=10**12)
    field = simulate.field_stars(young.ra, young.dec, 14, rng, n=8000, g_limit=14)
    stars = simulate.combine(field, *(model.stars(rng) for model in (young, old, loose)))
    owner = pd.Series(None, stars.index, str)
    for name, model in {"a": young, "b": old}.items():
        owner[stars["source_id"] // model.first_id == 1] = name
    lists = pd.DataFrame({"source_id": stars["source_id"], "cluster": owner}).dropna()
    together, alone = (search_field(stars, members=each).clusters for each in (lists, lists.query("cluster == 'b'")))
    assert together["tail_status"][0] == "" and together["n_tail"][1] < 0.2 * alone["n_tail"][0]


def test_a_track_without_a_star_that_moves_like_the_cluster_has_no_tail(scene):
    stars, own, _ = scene
    stars = stars[stars["source_id"].isin(own) | (abs(stars["pmra"] - NEAR_CLUSTER.pmra) > 12)]
    assert listed(stars, own).clusters["tail_status"][0] == "no tail"


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 11), st.floats(0.05, 1e4)), min_size=1, max_size=36))
def test_no_star_is_a_tail_twice_or_a_member_too(claims):
    claims = pd.DataFrame(claims, columns=["cluster_id", "star", "odds"]).drop_duplicates(["cluster_id", "star"])
    fits = pd.DataFrame({"evidence": [60.0, 90.0, 6.0], "n_members": [50, 50, 20]}, list("abc"))
    is_taken = np.arange(12) < 2
    left, probability = assign_stars(fits, claims, is_taken)
    assert (np.bincount(claims["star"], probability, 12) <= 1 - is_taken).all()
    assert (left[claims["cluster_id"][probability > 0]] >= MIN_TAIL_EVIDENCE).all()
    assert assign_stars(fits[::-1], claims[::-1], is_taken)[1][::-1] == pytest.approx(probability)
