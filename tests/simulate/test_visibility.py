"""The luminosity function against drawn stars, and a table's limits against the cuts that made them."""

import numpy as np
import pytest
from toy_scenes import scene

from ocsearch.photometry.isochrones import G, Isochrones
from ocsearch.photometry.models.synthetic import USUAL_BINARY_FRACTION, synthetic_stars
from ocsearch.simulate.visibility import Limits, Luminosities


@pytest.mark.parametrize(("log_age", "distance_pc", "a_v"), [(7.3, 500, 0.2), (8.5, 2000, 2.0), (9.3, 3000, 1.0)])
def test_stars_for_each_solar_mass_are_those_that_are_drawn(log_age, distance_pc, a_v):
    isochrone, rng = Isochrones.bundled().at(log_age, 0), np.random.default_rng(0)
    stars = synthetic_stars(isochrone, 100_000, distance_pc, a_v, rng, USUAL_BINARY_FRACTION)
    counts, colour = Luminosities.of(Isochrones.bundled())(18.0, log_age, distance_pc, a_v)
    assert counts == pytest.approx((stars[G] < 18).sum() / (stars["mass"] + stars["companion_mass"]).sum(), rel=0.08)
    assert colour == pytest.approx(stars["bp_rp"][abs(stars[G] - 18) < 0.1].mean(), abs=0.06)


def test_cuts_are_told_from_natural_tails():
    stars = scene(n=8000)[0]
    whole, cut = Limits.of(stars), Limits.of(stars.query("14 < phot_g_mean_mag < 18.5 and pmra > -4"))
    assert np.isinf([*whole.low, *whole.high[:3]]).all() and 20.3 < whole.high[3] <= 20.7
    assert (cut.low[0], cut.low[3], cut.high[3]) == pytest.approx((-4, 14, 18.5), abs=0.08)
