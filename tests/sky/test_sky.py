import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial import Delaunay

from ocsearch.mixture.model import local_axes
from ocsearch.sky import frames
from ocsearch.sky.footprint import Footprint


@given(st.floats(0, 360), st.floats(-90, 90))
def test_galactic_frame_is_astropys(ra, dec):
    expected = SkyCoord(ra * units.deg, dec * units.deg).galactic
    assert frames.separation_deg(*frames.to_galactic(ra, dec), expected.l.deg, expected.b.deg).max() < 1e-5
    assert frames.separation_deg(*frames.from_galactic(*frames.to_galactic(ra, dec)), ra, dec).max() < 1e-10


@given(st.floats(0, 360), st.floats(-90, 90))
@example(359.9, -30)
@example(120, 89.5)
@example(10, -90)
def test_plane_inverts_and_its_axes_agree(centre_ra, centre_dec):
    plane, (x, y) = frames.Plane(centre_ra, centre_dec), np.random.default_rng(1).uniform(-30, 30, (2, 100))
    ra, dec = plane.deproject(x, y)
    assert np.allclose(plane.project(ra, dec), (x, y))
    cos, sin = plane.twist(ra, dec)
    along_x, along_y, sight = np.array(local_axes(x, y))
    assert np.allclose((cos * along_x + sin * along_y).T @ plane.axes, frames.east_north(ra, dec)[0])
    assert np.allclose(sight.T @ plane.axes, frames.unit_vectors(ra, dec))


def test_directions_and_their_axes_are_numpys_at_any_longitude():
    rng = np.random.default_rng(0)
    lon, lat = np.append(rng.uniform(-800, 800, 999), np.nan), np.append([-90, 0, 90], rng.uniform(-90, 90, 997))
    (cos, sin), (across, up) = ((np.cos(np.radians(each)), np.sin(np.radians(each))) for each in (lon, lat))
    plain = np.array([[-sin, cos, np.zeros(1000)], [-up * cos, -up * sin, across], [across * cos, across * sin, up]])
    np.testing.assert_allclose(frames.sky_axes(lon, lat), plain.transpose(2, 0, 1), rtol=0, atol=1e-14)
    np.testing.assert_allclose(frames.unit_vectors(lon, lat), plain[2].T, rtol=0, atol=1e-14)
    assert frames.unit_vectors(lon[:4, None], lat[:2]).shape == (4, 2, 3) and frames.sky_axes(1, 2).shape == (3, 3)


def test_footprint_has_the_area_of_a_cone_with_a_hole():
    x, y = np.random.default_rng(2).uniform(-1, 1, (2, 30_000))
    kept = (np.hypot(x, y) < 1) & (np.hypot(x - 0.3, y) > 0.25)
    footprint = Footprint.of(x[kept], y[kept])
    assert footprint.area_deg2 == pytest.approx(np.pi * (1 - 0.25**2), rel=0.02)
    assert footprint.contains(np.array([0.3, -0.5, 0.9]), np.array([0, 0, 0.9])).tolist() == [False, True, False]
    rings = footprint.ring_areas(-0.5, 0, np.linspace(0, 0.4, 9))
    assert rings.sum() == pytest.approx(np.pi * 0.4**2, rel=0.01)


@given(st.integers(0, 100), st.integers(3, 3000))
def test_the_hull_is_scipys(seed, count):
    points = np.random.default_rng(seed).normal(size=(count, 2)) @ [[1, 0.3], [0, 0.5]]
    hull = Footprint.hull(*points.T)
    cells = (np.indices(hull.covered.shape).reshape(2, -1).T + 0.5) * hull.cell_deg + points.min(axis=0)
    assert np.array_equal(hull.covered.ravel(), Delaunay(points).find_simplex(cells) >= 0)


@pytest.mark.parametrize("count", [1, 2, 3, 50])
@pytest.mark.parametrize("slope", [0, 1])
def test_stars_that_enclose_no_area_cover_their_own_cells(count, slope):
    x = np.linspace(0, 1, count)
    footprint = Footprint.of(x, slope * x)
    assert footprint.contains(x, slope * x).all() and footprint.area_deg2 < 0.01
