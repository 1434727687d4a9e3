import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord

from ocsearch.core.errors import InputError
from ocsearch.core.measures import published
from ocsearch.measure.orbit import measure_orbit, phase_space
from ocsearch.measure.potential import PC_PER_MYR, Potential
from ocsearch.pipeline.config import configure
from ocsearch.sky import galaxy

PLACE, MOTION, ERRORS = (132.85, 11.81), np.array([850, -10.97, -2.92, 34.0]), np.array([20, 0.03, 0.03, 0.5])
MODELS = ["MilkyWay2022", "MilkyWay2017", "MWPotential2014"]


def test_the_velocity_is_astropys():
    speeds = {"pm_ra_cosdec": MOTION[1] * units.mas / units.yr, "pm_dec": MOTION[2] * units.mas / units.yr}
    star = SkyCoord(*PLACE * units.deg, MOTION[0] * units.pc, radial_velocity=MOTION[3] * units.km / units.s, **speeds)
    orbit = measure_orbit(*PLACE, MOTION, ERRORS, Potential())
    assert [orbit.u_km_s, orbit.v_km_s, orbit.w_km_s] == pytest.approx(star.galactic.velocity.d_xyz.value, abs=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_every_potential_rotates_at_the_sun_as_the_rest_of_the_program_does(model):
    radius = galaxy.SUN_RADIUS_PC
    speed = galaxy.circular_speed(np.array(radius))
    start, period = np.array([[-radius, 0, 0]]), 2 * np.pi * radius / speed / PC_PER_MYR
    path, velocity = Potential(model).integrate(start, np.array([[0, speed, 0]]), period, 1000)
    assert np.linalg.norm(path, axis=-1) == pytest.approx(radius, abs=1)
    assert path[-1] == pytest.approx(start, abs=3) and velocity[-1, 0, 1] == pytest.approx(speed, abs=0.1)


def test_particles_come_back_when_time_is_turned():
    position, velocity = phase_space(*PLACE, MOTION + np.outer([0, 1], ERRORS))
    start = galaxy.galactocentric(position), galaxy.galactocentric_velocity(velocity)
    past = Potential().integrate(*start, -100, 100)
    now = Potential().integrate(past[0][-1], past[1][-1], 100, 100)
    assert galaxy.heliocentric(now[0][-1]) == pytest.approx(position, abs=1e-3)
    assert galaxy.heliocentric_velocity(now[1][-1]) == pytest.approx(velocity, abs=1e-3)


def test_the_errors_are_the_spread_of_repeated_measurements():
    drawn = np.random.default_rng(1).normal(MOTION, ERRORS, (60, 4))
    repeats = [published(measure_orbit(*PLACE, motion, ERRORS, Potential())) for motion in drawn]
    for name in ("u_km_s", "pericentre_pc", "apocentre_pc", "eccentricity", "z_max_pc"):
        assert repeats[0][f"{name}_error"] == pytest.approx(np.std([each[name] for each in repeats]), rel=0.3)


def test_what_the_data_cannot_give_is_empty():
    unknown = measure_orbit(*PLACE, MOTION * [1, 1, 1, np.nan], ERRORS, Potential())
    assert np.isnan(list(published(unknown).values())).all()
    escaping = measure_orbit(*PLACE, MOTION * [1, 1, 1, 40], ERRORS, Potential())
    assert np.isfinite(escaping.u_km_s) and np.isnan([escaping.apocentre_pc, escaping.eccentricity]).all()


def test_the_settings_change_the_potential():
    lighter = configure(potential={"changes": {"disk": {"m": 2e10}}}).potential
    heights = [measure_orbit(*PLACE, MOTION, ERRORS, each).z_max_pc for each in (Potential(), lighter)]
    assert heights[1] > 1.02 * heights[0]
    for changes in ({"disk": {"mass": 1.0}}, {"bar": {"m": 1.0}}, {"disk": {"m": -1.0}}):
        with pytest.raises(InputError, match=r"disk\.h_z"):
            configure(potential={"changes": changes})
