from math import inf

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from ocsearch.candidates import Candidate
from ocsearch.core.errors import InputError
from ocsearch.cuts import NO_CUTS, Cuts
from ocsearch.detect.fof import FriendsOfFriends, field_density
from ocsearch.detect.linking import link
from ocsearch.detect.merge import merge
from ocsearch.ingestion import ingest
from ocsearch.jobs.parallel import workers
from ocsearch.regions import Regions
from ocsearch.sky.area import Area
from ocsearch.sky.frames import Plane, from_galactic, separation_deg, to_galactic
from ocsearch.sources.store import Store
from ocsearch.stars import conform

MEMBERS = 200


def sky(lon, lat, seed=0, field=6000, radius_deg=0.7, parallax=0.62):
    """A cone of field stars, and a cluster at its centre whose ids are below MEMBERS."""
    rng = np.random.default_rng(seed)
    radius, angle = radius_deg * np.sqrt(rng.random(field)), rng.uniform(0, 2 * np.pi, field)
    others = [radius * np.cos(angle), radius * np.sin(angle), *rng.normal(0, 4, (2, field)), rng.gamma(2, 0.3, field)]
    cluster = rng.normal((0, 0, 3, -2, parallax), (0.04, 0.04, 0.08, 0.08, 0.02), (MEMBERS, 5))
    x, y, pmra, pmdec, parallaxes = np.hstack([cluster.T, others])
    ra, dec = Plane(*map(float, from_galactic(lon, lat))).deproject(x, y)
    table = pd.DataFrame({"ra": ra, "dec": dec, "pmra": pmra, "pmdec": pmdec, "parallax": parallaxes})
    errors = dict.fromkeys(("pmra_error", "pmdec_error", "parallax_error"), 0.05)
    return conform(table.assign(source_id=range(len(x)), phot_g_mean_mag=16, **errors))


def group(*ranges, ra=10.0):
    return Candidate(ra, 0.0, 1.0, 1.0, 1.0, 0.1, np.concatenate([np.arange(*ends) for ends in ranges]))


def test_cuts_count_each_star_once():
    stars = sky(10, 0).head(6).assign(phot_g_mean_mag=[12, 18, 19, 12, 12, 12], parallax=[3, 1, 0.1, 7.5, 1, 1])
    stars.loc[4, "pmdec"] = -31
    stars.loc[5, ["ra", "dec"]] = from_galactic(10, -26)
    kept, left_out = Cuts()(stars)
    assert kept["source_id"].tolist() == [0]
    assert left_out == {"cut_g": 2, "cut_parallax": 1, "cut_motion": 1, "cut_latitude": 1}
    assert Cuts(max_latitude_deg=inf)(stars)[0]["source_id"].tolist() == [0, 5]
    assert len(NO_CUTS(stars)[0]) == 6


@pytest.mark.parametrize(
    "make",
    [
        lambda: Cuts(min_parallax=7, max_parallax=0.2),
        lambda: Regions(parallax_edges=(0.2, inf)),
        lambda: Regions(stars=0),
        lambda: FriendsOfFriends(linking_factor=0),
    ],
)
def test_unusable_settings_are_refused(make):
    with pytest.raises(InputError):
        make()


@given(count=st.integers(1, 900), length=st.floats(1e-3, 1))
@example(count=900, length=0.15)
@example(count=900, length=0.3)
@example(count=900, length=50.0)
@example(count=2, length=1e-3)
def test_link_equals_brute_force(count, length):
    rng = np.random.default_rng(count)
    points = rng.standard_t(2, (count, 5)) * (1, 0.1, 0.5, 0.2, 0.3)
    points[count // 2] = points[0]
    labels = connected_components(cdist(points, points) <= length)[1]
    assert np.array_equal(link(points, length), np.unique(labels, return_index=True)[1][labels])


def test_link_joins_at_exactly_the_length():
    lattice = np.indices((4, 3, 3, 2, 2)).reshape(5, -1).T * 0.25
    assert not link(lattice, 0.25).any()
    assert np.array_equal(link(lattice, 0.2499), np.arange(len(lattice)))


def test_link_refuses_blanks():
    with pytest.raises(ValueError, match="finite"):
        link(np.full((3, 5), np.nan), 1.0)


def test_merge_needs_more_than_half_of_the_smaller():
    assert len(merge([group((0, 100)), group((90, 110))])) == 2
    (joined,) = merge([group((0, 100), ra=359.9), group((89, 109), ra=0.5)])
    assert np.array_equal(joined.source_ids, np.arange(109))
    assert separation_deg(joined.ra, joined.dec, 0, 0) < 1e-3


@given(st.permutations(range(4)))
def test_merge_repeats_until_stable_in_any_order(order):
    # The third shares too little with either of the first two, but enough with their union.
    pieces = [group((0, 100)), group((40, 140), ra=11), group((0, 20), (120, 140), (500, 530)), group((900, 950))]
    results = [merge(pieces), merge(pieces[i] for i in order)]
    assert [len(each.source_ids) for each in results[0]] == [170, 50]
    assert len({(first.ra, first.r50_deg, first.source_ids.tobytes()) for first, _ in results}) == 1


def test_regions_cover_the_sky_and_fit_their_cones():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(0, 360, 20_000), np.degrees(np.arcsin(rng.uniform(-1, 1, 20_000)))
    parallax = rng.uniform(0.2, 7, 20_000)
    regions = Regions(stars=100).holding(lon, lat, parallax)
    assert len({region.key for region in regions}) == len(regions)
    assert sum(region.cost for region in regions) == len(lon)
    assert max(region.cost for region in regions) < 200
    held = np.zeros(len(lon), bool)
    for region in regions:
        inside = region.covers(lon, lat) & region.spans(parallax)
        held |= inside
        assert (separation_deg(*to_galactic(*region.centre), lon[inside], lat[inside]) <= region.radius_deg).all()
    assert held.all()


def test_no_region_is_under_20_pc():
    stars = sky(30, 1)
    for region in Regions(stars=5).holding(*to_galactic(stars["ra"], stars["dec"]), stars["parallax"].to_numpy()):
        assert min(np.ptp(region.lat), np.ptp(region.lon)) >= 2 * region.margin_deg


@settings(max_examples=15)
@given(st.floats(0, 360), st.floats(-90, 90))
@example(0, 0)
@example(180, 0)
@example(45, 10)
@example(123, 27.1)
@example(0, 90)
def test_a_cluster_on_any_border_is_found_once_and_whole(lon, lat):
    (found,) = FriendsOfFriends()(sky(lon, lat))
    assert (found.source_ids < MEMBERS).sum() >= 0.97 * MEMBERS
    assert len(found.source_ids) < 1.1 * MEMBERS
    assert separation_deg(*to_galactic(found.ra, found.dec), lon, lat) < 0.02


def test_a_small_area_gives_the_group_that_a_wide_one_does():
    stars = sky(31, 2, field=150_000, radius_deg=3.0)
    cone = stars[separation_deg(*to_galactic(stars["ra"], stars["dec"]), 31, 2) < 0.25]
    (wide,), (small,) = FriendsOfFriends()(stars), FriendsOfFriends()(cone)
    assert len(np.setxor1d(wide.source_ids, small.source_ids)) <= 4


def test_field_density_ignores_a_cluster_and_gaps():
    rng = np.random.default_rng(0)
    fields = np.vstack([rng.random((1000, 2)), rng.random((1000, 2)) + 9, rng.normal(0.5, 0.03, (3000, 2))])
    assert field_density(fields) == pytest.approx(1000, rel=0.25)


def test_no_group_without_a_cluster():
    stars = sky(200, 3)
    assert FriendsOfFriends()(stars[MEMBERS:]) == []
    assert FriendsOfFriends()(stars[:0]) == []


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1))
def test_row_order_does_not_matter(shuffle):
    stars = sky(0, 0)
    (first,), (second,) = FriendsOfFriends()(stars), FriendsOfFriends()(stars.sample(frac=1, random_state=shuffle))
    assert np.array_equal(first.source_ids, second.source_ids)
    assert (first.ra, first.r50_deg) == (second.ra, second.r50_deg)


def test_a_store_gives_the_groups_of_its_table(tmp_path):
    fields = [sky(0, 0), sky(180, 5, seed=1, parallax=2.0), sky(90, 40, seed=2)]
    stars = conform(pd.concat(each.assign(source_id=each["source_id"] + i * 10**6) for i, each in enumerate(fields)))
    with workers(1) as pool:
        ingest([stars], tmp_path, pool)
    store, cuts, fof = Store.open(tmp_path), Cuts(), FriendsOfFriends()
    regions = fof.regions(store, cuts)
    tables = [region.read(store) for region in regions]
    passed = cuts(stars)[0]
    assert np.array_equal(np.unique(pd.concat(tables)["source_id"]), passed["source_id"])
    found = merge(each for table, region in zip(tables, regions, strict=True) for each in fof(table, region))
    expected = fof(passed)
    assert len(found) == len(expected) == 2
    for ours in found:
        assert min(len(np.setxor1d(ours.source_ids, other.source_ids)) for other in expected) <= 4
    some = fof.regions(store, cuts, Area(box=(179, 181, 4, 6)))
    assert set(some) == {region for region in regions if 90 < np.mean(region.lon) < 270}
