import numpy as np
import pandas as pd
import pytest

from ocsearch.gaia.zero_point import Correction, ZeroPoint
from ocsearch.stars import Provenance


@pytest.fixture
def stars():
    """Five- and six-parameter solutions, then stars that the recipe refuses: two-parameter, too faint, too red."""
    return pd.DataFrame(
        {
            "parallax": 0.5,
            "phot_g_mean_mag": [17.5, 19.0, 17.5, 21.4, 17.5],
            "nu_eff_used_in_astrometry": [1.48, np.nan, np.nan, 1.5, 1.05],
            "pseudocolour": [np.nan, 1.48, np.nan, np.nan, np.nan],
            "ecl_lat": [30.0, 0.0, 0.0, 0.0, 0.0],
            "astrometric_params_solved": [31, 95, 3, 31, 31],
        }
    )


def test_star_by_star_matches_the_published_coefficients(stars):
    # At a tabulated G and a wavenumber of 1.48 the recipe is q00 + q01 sin(beta) + q02 (sin(beta)^2 - 1/3).
    expected = np.array([-29.18 - 0.09 / 2 + 2.41 * (1 / 4 - 1 / 3), -15.32 + 6.03 / 3]) / 1000
    done = ZeroPoint()(stars, Provenance())
    assert done.parallax_corrected[:2].to_numpy() == pytest.approx(0.5 - expected, abs=2e-6)
    assert (done.parallax == 0.5).all()


def test_stars_outside_the_recipe_get_the_mean_and_its_error(stars):
    done = ZeroPoint()(stars, Provenance())
    assert done.zero_point_method.tolist() == [Correction.STAR_BY_STAR] * 2 + [Correction.GLOBAL] * 3
    assert done.zero_point_error.tolist() == pytest.approx([0, 0, 0.01, 0.01, 0.01])
    assert done.parallax_corrected[2:].tolist() == pytest.approx([0.53, 0.505, 0.53])
    bare = ZeroPoint()(stars[["parallax", "phot_g_mean_mag"]], Provenance())
    assert (bare.zero_point_method == Correction.GLOBAL).all()


def test_never_corrects_twice(stars):
    once = ZeroPoint()(stars, Provenance())
    pd.testing.assert_frame_equal(ZeroPoint()(once, Provenance()), once)
    assert (ZeroPoint()(stars, Provenance(parallax_is_corrected=True)).parallax_corrected == 0.5).all()


@pytest.mark.parametrize(("release", "corrected"), [("DR2", 0.529), ("DR4", 0.5)])
def test_other_releases_never_get_the_dr3_recipe(stars, release, corrected):
    done = ZeroPoint()(stars, Provenance(release=release))
    assert done.parallax_corrected.to_numpy() == pytest.approx(corrected)
    assert (done.zero_point_error > 0).all()
