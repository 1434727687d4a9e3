from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ocsearch import simulate
from ocsearch.core.errors import InputError
from ocsearch.gaia.release import DR3
from ocsearch.sky import frames
from ocsearch.stars import KINEMATIC_ERRORS, KM_S_PER_AU_YR, REQUIRED, conform

CLUSTER = simulate.ClusterModel(ra=117.0, dec=-26.0, distance_pc=2000, pmra=-2.0, pmdec=3.0, n=3000)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def assert_keeps_the_contract(stars):
    pd.testing.assert_frame_equal(stars, conform(stars))
    assert np.isfinite(stars[list(REQUIRED)]).all(axis=None)
    assert stars.source_id.is_unique
    assert (stars[list(KINEMATIC_ERRORS)] > 0).all(axis=None)


@pytest.mark.parametrize(("ra", "dec", "radius"), [(0, 0, 0.5), (10, 90, 3), (192.86, 27.13, 1), (266.4, -28.9, 20)])
def test_a_field_fills_its_cone_anywhere(ra, dec, radius, rng):
    stars = simulate.field_stars(ra, dec, radius, rng, n=3000, g_limit=19, dust=0.5, first_id=2**60)
    assert_keeps_the_contract(stars)
    assert stars.source_id.tolist() == list(range(2**60, 2**60 + 3000))
    assert 0.98 * radius < frames.separation_deg(stars.ra, stars.dec, ra, dec).max() <= radius
    assert 18.9 < stars.phot_g_mean_mag.max() <= 19


def test_a_field_has_gaias_density_less_what_a_limit_hides(rng):
    ra, dec = frames.from_galactic(244, 0)
    stars = simulate.field_stars(ra, dec, 0.4, rng)
    assert len(stars) / (np.pi * 0.4**2) == pytest.approx(67_000, rel=0.1)
    bright = simulate.field_stars(ra, dec, 0.4, rng, g_limit=18)
    assert len(bright) == pytest.approx((stars.phot_g_mean_mag < 18).sum(), rel=0.06)
    assert simulate.sky_density([0, 0], [90, 0]) == pytest.approx([3000, 1e6], rel=0.1)


def test_a_wide_field_crowds_towards_the_plane(rng):
    stars = simulate.field_stars(*frames.from_galactic(120, 0), 40, rng, n=5000)
    assert np.median(np.abs(frames.to_galactic(stars.ra, stars.dec)[1])) < 8


def test_dust_makes_the_field_patchy_and_red(rng):
    def unevenness(stars):
        counts = np.histogram2d(*frames.Plane(117, -26).project(stars.ra, stars.dec), 6, [[-0.7, 0.7]] * 2)[0]
        return counts.var() / counts.mean()

    clear, dusty = (simulate.field_stars(117, -26, 1, rng, n=20_000, dust=dust) for dust in (0, 1.5))
    # One draw of the clouds gives anything from 3 to 60.
    others = [simulate.field_stars(117, -26, 1, rng, n=20_000, dust=1.5) for _ in range(4)]
    assert unevenness(clear) < 2 < 5 < np.median([unevenness(each) for each in (dusty, *others)])
    assert dusty.bp_rp.median() > clear.bp_rp.median() + 0.2


@pytest.mark.parametrize("name", ["hosts/ruprecht42", "hosts/berkeley29", "real/blank_ra45_dec0"])
def test_the_field_resembles_real_ones(name, shared, rng):
    real = pd.read_parquet(shared / f"scoreboard/data/{name}.parquet").dropna(subset="pmra")
    stars = simulate.field_stars(*frames.mean_position(real.ra, real.dec), 0.3, rng, n=10_000)
    for column in ("pmra", "pmdec", "parallax", "phot_g_mean_mag", "bp_rp"):
        quartiles = real[column].quantile([0.25, 0.5, 0.75]).to_numpy(float)
        found = stars[column].quantile([0.25, 0.5, 0.75]).to_numpy(float)
        assert found == pytest.approx(quartiles, abs=0.4 * np.ptp(quartiles)), column


def test_stars_scatter_as_their_errors_and_correlations_say(rng):
    stars = replace(CLUSTER, dispersion_km_s=0, n=6000, distance_pc=5000).stars(rng)
    assert_keeps_the_contract(stars)
    truth = {"pmra": -2.0, "pmdec": 3.0, "parallax": 0.2 + simulate.PARALLAX_ZERO_POINT}
    pulls = {name: (stars[name] - value) / stars[f"{name}_error"] / 1.1 for name, value in truth.items()}
    for pull in pulls.values():
        assert (pull.mean(), pull.std()) == pytest.approx((0, 1), abs=0.05)
    for first, second in (("pmra", "pmdec"), ("parallax", "pmra"), ("parallax", "pmdec")):
        slope = np.polyfit(stars[f"{first}_{second}_corr"], pulls[first] * pulls[second], 1)[0]
        assert slope == pytest.approx(1, abs=0.3)
    ratio = stars.parallax_error / DR3.typical_errors(stars.phot_g_mean_mag)["parallax_error"]
    assert ratio.median() == pytest.approx(1, abs=0.05)


def test_stars_borrow_the_errors_of_a_host(rng):
    host = simulate.field_stars(117, -26, 0.2, rng, n=5000, g_limit=18).drop(columns="parallax_pmra_corr")
    stars = CLUSTER.stars(rng, host=host.assign(pmra_error=3 * host.pmra_error))
    assert_keeps_the_contract(stars)
    ratio = stars.pmra_error / DR3.typical_errors(stars.phot_g_mean_mag)["pmra_error"]
    assert ratio.groupby(stars.phot_g_mean_mag > 18).median().to_numpy() == pytest.approx([3, 3], rel=0.2)


def test_a_cluster_has_kings_profile_and_its_elongation(rng):
    def offsets_pc(model):
        stars = model.stars(rng)
        return np.radians(frames.Plane(model.ra, model.dec).project(stars.ra, stars.dec)) * model.distance_pc

    radius = np.linspace(0, 10, 1000)
    inside = np.cumsum(radius * (1 / np.hypot(1, radius / 1.5) - 1 / np.hypot(1, 10 / 1.5)) ** 2)
    assert np.median(np.hypot(*offsets_pc(CLUSTER))) == pytest.approx(np.interp(0.5, inside / inside[-1], radius), 0.06)
    east, north = offsets_pc(replace(CLUSTER, elongation=2, position_angle_deg=90))
    assert east.std() / north.std() == pytest.approx(2, rel=0.1)


def test_a_hyades_has_depth_and_perspective(rng):
    hyades = simulate.ClusterModel(66.7, 15.9, 47, 101, -28, 500, 8.8, 0, radial_velocity=39, dispersion_km_s=0.3)
    stars = hyades.stars(rng)
    assert stars.parallax.std() > 0.5
    # A receding cluster seems to shrink: its eastern stars lag behind its western ones.
    east = np.radians(frames.Plane(66.7, 15.9).project(stars.ra, stars.dec)[0])
    assert np.polyfit(east, KM_S_PER_AU_YR * stars.pmra / stars.parallax, 1)[0] == pytest.approx(-39, abs=5)


def test_infrared_magnitudes_stop_at_the_limit_of_2mass(rng):
    stars = replace(CLUSTER, infrared=True).stars(rng)
    assert stars.j_m[stars.phot_g_mean_mag < 16].notna().all()
    assert stars.ks_m[stars.phot_g_mean_mag > 20].isna().all()


def test_a_random_cluster_moves_like_the_field_at_its_distance(rng):
    field = simulate.field_stars(117, -26, 0.3, rng, n=20_000, g_limit=17).query("0.28 < parallax < 0.34")
    models = [simulate.random_cluster(117, -26, rng, distance_pc=3000, n=20) for _ in range(40)]
    assert np.mean([[model.pmra, model.pmdec] for model in models], axis=0) == pytest.approx(
        field[["pmra", "pmdec"]].median().to_numpy(), abs=0.5
    )
    assert len(simulate.combine(*(model.stars(rng) for model in models[:3]))) == 60


def test_the_demo_sky_is_repeatable_and_lies_across_l_zero():
    stars, truth = simulate.demo_sky(np.random.default_rng(0))
    pd.testing.assert_frame_equal(stars, simulate.demo_sky(np.random.default_rng(0))[0])
    assert_keeps_the_contract(stars)
    assert np.mean(frames.to_galactic(stars.ra, stars.dec)[0] > 180) == pytest.approx(0.5, abs=0.1)
    members = [stars[stars.source_id.between(row.first_id, row.first_id + row.n - 1)] for row in truth.itertuples()]
    assert [len(table) for table in members] == truth.n.tolist()
    assert sum(len(table.query("phot_g_mean_mag < 18 and parallax > 0.2")) > 70 for table in members) == 6


def test_impossible_requests_are_refused(rng):
    with pytest.raises(InputError, match="first_id"):
        simulate.combine(CLUSTER.stars(rng), CLUSTER.stars(rng))
    with pytest.raises(InputError, match="distance_pc"):
        replace(CLUSTER, distance_pc=0)
    with pytest.raises(InputError, match="nearer"):
        replace(CLUSTER, n=10, log_age=9.5, g_limit=3).stars(rng)
    with pytest.raises(InputError, match="radius"):
        simulate.field_stars(0, 0, -1, rng)
