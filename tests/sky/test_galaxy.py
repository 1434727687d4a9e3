import numpy as np
import pytest
from astropy import units
from astropy.coordinates import CartesianDifferential, CartesianRepresentation, Galactic, Galactocentric
from hypothesis import example, given
from hypothesis import strategies as st

from ocsearch.sky.frames import unit_vectors
from ocsearch.sky.galaxy import circular_speed, galactocentric, relative_velocity

KM_S = units.km / units.s
FRAME = Galactocentric(
    galcen_distance=8178 * units.pc,
    z_sun=20.8 * units.pc,
    galcen_v_sun=CartesianDifferential([11.1, 12.24 + circular_speed(8178.0), 7.25] * KM_S),
)


def test_the_centre_lies_in_the_plane_and_the_sun_above_it():
    assert galactocentric(np.array([[8178.0, 0, 0], [0, 0, 0]]))[:, 2] == pytest.approx([0, 20.8])


@given(st.floats(0, 360), st.floats(-90, 90), st.floats(10, 30_000))
@example(180, 0, 15_000)
def test_positions_and_circular_orbits_are_astropys(lon, lat, distance_pc):
    position = distance_pc * unit_vectors(lon, lat)
    if np.hypot(*galactocentric(position)[:2]) < 500:
        position = -position  # On the axis the rotation has no direction.
    motion = CartesianDifferential(relative_velocity(position, np.zeros(3)) * KM_S)
    seen = Galactic(CartesianRepresentation(position * units.pc, differentials=motion)).transform_to(FRAME)
    x, y, z = seen.cartesian.xyz.to_value("pc")
    assert galactocentric(position) == pytest.approx([x, y, z], abs=0.1)
    radius = np.hypot(x, y)
    assert seen.velocity.d_xyz.to_value(KM_S) == pytest.approx(
        circular_speed(radius) * np.array([y, -x, 0]) / radius, abs=0.02
    )
