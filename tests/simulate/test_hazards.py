"""What the simulator adds to a sky to mislead a search."""

import numpy as np
import pytest

from ocsearch.simulate import field_stars, random_cluster
from ocsearch.simulate.hazards import association, multiples, quasars, with_spurious
from ocsearch.sky.frames import separation_deg


@pytest.fixture(scope="module")
def host():
    return field_stars(112, -14, 0.5, np.random.default_rng(0), 20_000, 20.5)


def test_spurious_solutions_are_faint_of_either_sign_and_mostly_of_high_ruwe(host):
    spoilt = with_spurious(host, 0.02, np.random.default_rng(1))
    shift = (spoilt.parallax - host.parallax).to_numpy()
    bad = shift != 0
    assert bad.mean() == pytest.approx(0.02, rel=0.2)
    assert (shift[bad] > 0).mean() == pytest.approx(0.5, abs=0.1)
    assert (spoilt.ruwe[bad] > 1.4).mean() == pytest.approx(0.8, abs=0.1)
    assert host.phot_g_mean_mag[bad].median() > host.phot_g_mean_mag.median()


def test_companions_lie_beside_a_star_and_share_its_motion(host):
    added = multiples(host, 1, 0.1, np.random.default_rng(2), 10**9)
    apart = separation_deg(added.ra.mean(), added.dec.mean(), host.ra, host.dec)
    near = host[apart < 0.02]
    assert len(added) == 4
    assert np.hypot(near.pmra - added.pmra.median(), near.pmdec - added.pmdec.median()).min() < 0.3


def test_quasars_are_at_rest_within_their_errors():
    sources = quasars(200, 60, 0.1, 400, np.random.default_rng(3), 10**9)
    for name in ("pmra", "pmdec"):
        assert (sources[name] / sources[f"{name}_error"]).std() == pytest.approx(1.1, abs=0.25)
    assert abs(sources.parallax.median()) < 0.1


def test_an_associations_stars_have_ids_of_their_own():
    rng = np.random.default_rng(4)
    models = association(random_cluster(80, 0, rng, n=200, distance_pc=400, first_id=10**9), 4, rng)
    ids = np.concatenate([model.stars(rng).source_id for model in models])
    assert len(models) == 5
    assert len(set(ids)) == len(ids) > 220
