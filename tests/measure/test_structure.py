import numpy as np
import pytest
from scipy.optimize import isotonic_regression, minimize
from toy_clusters import sky

from ocsearch.candidates import Field
from ocsearch.core.errors import InputError
from ocsearch.measure.king import fit_king
from ocsearch.measure.profile import RadialProfile, _crossing, _falling
from ocsearch.sky.profiles import king_profile

CENTRE = (100.0, 10.0)
RADIUS = np.linspace(0, 20, 8000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def measured(stars, rng, centre=CENTRE, distance_pc=5000.0):
    field = Field.around(stars, *centre)
    seen = field, np.ones(len(stars), bool), centre, distance_pc
    return RadialProfile()(*seen, rng), fit_king(*seen)


@pytest.mark.parametrize("centre", [CENTRE, (0.0, 0.0), (30.0, 90.0)])
def test_a_king_cluster_is_recovered(rng, centre):
    profile, king = measured(sky(rng, 3000, 5000, centre=centre), rng, centre)
    shape = king_profile(RADIUS, 0.8, 6.0)
    density, background = 3000 * shape / np.trapezoid(2 * np.pi * RADIUS * shape, RADIUS), 5000 / (400 * np.pi)
    assert profile.ring_width == pytest.approx(0.1719, abs=1e-4)
    assert profile.background_density == pytest.approx(background, rel=0.06)
    assert profile.kappa == pytest.approx(1 + density[0] / background, rel=0.25)
    assert profile.r_c == pytest.approx(RADIUS[shape < shape[0] / 2][0], rel=0.25)
    assert profile.r_clu == pytest.approx(RADIUS[density < 3 * profile.background_scatter][0], rel=0.15)
    assert 0 < profile.r_clu_error < 0.5
    assert 0 < profile.r_clu_ring_shift < 1
    assert (profile.profile_type, profile.flags, king.flags) == ("I", (), ())
    assert abs(king.king_core_radius - 0.8) < 3 * king.king_core_radius_error < 0.2
    assert abs(king.king_tidal_radius - 6) < 3 * king.king_tidal_radius_error < 1.5
    assert king.king_core_radius_pc == pytest.approx(king.king_core_radius * 1.4544, rel=1e-3)
    assert np.median(king.density(profile.radii) / profile.densities) == pytest.approx(1, abs=0.05)


def test_the_king_fit_matches_a_plain_unbinned_one(rng):
    stars = sky(rng, 1000, 2000)
    field = Field.around(stars, *CENTRE)
    radius = 60 * np.hypot(field.x, field.y)

    def cost(guess):
        core, tidal, share = guess
        total = np.trapezoid(2 * np.pi * RADIUS * king_profile(RADIUS, core, tidal), RADIUS)
        return -np.log(share * king_profile(radius, core, tidal) / total + (1 - share) / (400 * np.pi)).sum()

    core, tidal, _ = minimize(cost, (1, 5, 0.3), method="Nelder-Mead").x
    king = measured(stars, rng)[1]
    assert abs(king.king_core_radius - core) < king.king_core_radius_error / 2
    assert abs(king.king_tidal_radius - tidal) < king.king_tidal_radius_error / 2


def test_an_edge_through_the_cluster_changes_nothing(rng):
    stars = sky(rng, 3000, 8000)
    (whole, _), (cut, king) = measured(stars, rng), measured(stars[stars.dec > 9.98], rng)
    assert cut.background_density == pytest.approx(whole.background_density, rel=0.07)
    assert cut.r_clu == pytest.approx(whole.r_clu, rel=0.2)
    assert king.king_core_radius == pytest.approx(0.8, rel=0.15)


def test_a_weak_contrast_is_type_two(rng):
    profile, _ = measured(sky(rng, 2000, 100_000, core=2.0, tidal=8.0), rng, distance_pc=2000.0)
    assert profile.profile_type == "II"


def test_blank_sky_gives_no_radii(rng):
    for _ in range(10):
        profile, king = measured(sky(rng, 0, 2000), rng)
        assert (profile.flags, profile.profile_type, king.flags) == (("no_overdensity",), "", ("king_not_fitted",))
        assert np.isnan([profile.r_c, profile.r_clu, king.king_core_radius]).all()


def test_a_cluster_that_fills_the_field_gives_a_flag_not_a_radius(rng):
    profile, king = measured(sky(rng, 3000, 50, cone=8.0, core=2.0, tidal=40.0), rng)
    assert profile.flags == ("background_not_reached",) and profile.fills_field
    assert np.isnan([profile.r_clu, profile.kappa, king.king_tidal_radius]).all()
    assert king.flags == ("king_tidal_unconstrained",)
    assert king.king_core_radius == pytest.approx(2, rel=0.2)


def test_the_clusters_halo_is_no_background(rng):
    stars = sky(rng, 2500, 20_000, core=3.0, tidal=30.0, cone=40.0)

    def profile(cone):
        field = Field.around(stars, *CENTRE, cone / 60)
        is_member = (field.stars.source_id < 2500).to_numpy()
        return RadialProfile()(field, np.ones(len(is_member), bool), CENTRE, 3000.0, rng, 1.0 * is_member)

    wide, narrow = profile(40), profile(28)
    assert profile(20).flags == ("background_not_reached",)
    assert narrow.background_density == pytest.approx(20_000 / (1600 * np.pi), rel=0.04)
    assert abs(narrow.r_clu - wide.r_clu) < 2 * np.fmax(narrow.r_clu_error, wide.r_clu_error) < 0.5 * wide.r_clu


def test_no_background_and_no_distance(rng):
    field = Field.around(sky(rng, 200, 1000), *CENTRE)
    profile = RadialProfile()(field, np.arange(1200) < 200, CENTRE, np.nan, rng)
    assert profile.flags == ("kappa_lower_limit",)
    assert 3 < profile.r_clu < 6


def test_a_few_stars_give_empty_results(rng):
    profile, king = measured(sky(rng, 5, 0), rng)
    assert (profile.flags, king.flags) == (("profile_too_few_stars",), ("king_not_fitted",))


@pytest.mark.parametrize("settings", [{"ring_pc": 0}, {"background_window": (0.8, 0.3)}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        RadialProfile(**settings)


def test_every_row_is_read_as_it_would_be_alone():
    rng, radii = np.random.default_rng(0), np.geomspace(0.5, 20, 12)
    densities, areas = rng.poisson(30 / radii + 1, (50, 12)) * 1.0, rng.uniform(1, 3, 12)
    curves, levels = _falling(densities, areas), rng.uniform(0, 70, 50)
    plain = [isotonic_regression(row, weights=areas, increasing=False).x for row in densities]
    np.testing.assert_allclose(curves, plain, atol=1e-9)
    crossings = [np.interp(-level, -curve, radii, left=0) for level, curve in zip(levels, plain, strict=True)]
    np.testing.assert_allclose(_crossing(curves, radii, levels), crossings, atol=1e-6)
