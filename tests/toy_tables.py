"""Small tables of stars, and ways to save them."""

import numpy as np
import pandas as pd

from ocsearch.gaia.release import release_named
from ocsearch.stars import conform


def cone(n=400, seed=0, release="DR3"):
    """Field stars across RA 0, with ids that no float can hold."""
    rng = np.random.default_rng(seed)
    radius, angle, g = 0.3 * np.sqrt(rng.random(n)), rng.uniform(0, 2 * np.pi, n), rng.uniform(12, 20, n)
    return pd.DataFrame(
        {
            "source_id": 128 * (2**55 + rng.choice(2**40, n, replace=False)),
            "ra": radius * np.cos(angle) % 360,
            "dec": radius * np.sin(angle),
            "parallax": rng.normal(0.6, 0.5, n),
            "pmra": rng.normal(-2, 4, n),
            "pmdec": rng.normal(1, 4, n),
            **release_named(release).typical_errors(g),
            "phot_g_mean_mag": g,
            "bp_rp": rng.uniform(0.5, 2, n),
        }
    )


def members(n=150, pmra=-11.0):
    stars, rng = cone(n, seed=int(abs(pmra))), np.random.default_rng(1)
    for name, mean in {"pmra": pmra, "pmdec": -3, "parallax": 1.15}.items():
        stars[name] = rng.normal(mean, np.hypot(stars[f"{name}_error"], 0.03))
    return stars


def saved(folder, content):
    path = folder / "stars.dat"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_same(stars, expected):
    pd.testing.assert_frame_equal(stars, conform(expected), check_exact=False, rtol=1e-6, atol=1e-7)
    assert stars.source_id.tolist() == sorted(expected.source_id)


def csv(stars, **options):
    return stars.to_csv(index=False, **options)
