"""Clusters and fields drawn from simple laws, whose every parameter the tests know."""

import numpy as np
import pandas as pd

from ocsearch.gaia.release import DR3
from ocsearch.sky.frames import Plane, east_north, lon_lat
from ocsearch.stars import KINEMATICS, KM_S_PER_AU_YR, conform


def observe(rng, ra, dec, pmra, pmdec, parallax, g_range=(14, 20.5), understated=1.1):
    """Stars with Gaia's errors, on one straight sequence in colour."""
    n = len(ra)
    g_mag = g_range[0] + np.ptp(g_range) * rng.power(2, n)
    errors, corr, noise = DR3.typical_errors(g_mag), rng.uniform(-0.5, 0.5, n), rng.normal(size=(3, n))
    noise[1] = corr * noise[0] + np.sqrt(1 - corr**2) * noise[1]
    table = {"source_id": np.arange(n), "ra": ra, "dec": dec, "phot_g_mean_mag": g_mag, "pmra_pmdec_corr": corr}
    for name, true, deviate in zip(KINEMATICS, (pmra, pmdec, parallax), noise, strict=True):
        table[name] = true + understated * errors[f"{name}_error"] * deviate
    return conform(pd.DataFrame(table | errors | {"bp_rp": 0.2 * (g_mag - 13) + rng.normal(0, 0.03, n)}))


def ball(rng, n, ra=100.0, dec=10.0, distance_pc=2000.0, size_pc=2.0, km_s=(10, -20, 30), spread_km_s=0.5, **seen):
    """A Gaussian ball in space whose velocity is ``km_s``: east, north and away."""
    axes = Plane(ra, dec).axes
    position = distance_pc * axes[2] + rng.normal(0, size_pc, (n, 3))
    velocity = np.array(km_s) @ axes + rng.normal(0, spread_km_s, (n, 3))
    lon, lat = lon_lat(position)
    parallax = 1000 / np.linalg.norm(position, axis=1)
    pmra, pmdec = ((velocity * axis).sum(axis=1) * parallax / KM_S_PER_AU_YR for axis in east_north(lon, lat))
    return observe(rng, lon, lat, pmra, pmdec, parallax, **seen)


def king_radii(rng, n, core, tidal):
    radius = np.linspace(0, tidal, 4000)
    within = np.cumsum(radius * ((1 + (radius / core) ** 2) ** -0.5 - (1 + (tidal / core) ** 2) ** -0.5) ** 2)
    return np.interp(rng.random(n), within / within[-1], radius)


def sky(rng, members, others, cone=20.0, core=0.8, tidal=6.0, centre=(100.0, 10.0), motion=(-1.0, 1.5, 0.2)):
    """A King cluster, whose stars come first, in a flat cone. Radii are in arcmin."""
    radius = np.append(king_radii(rng, members, core, tidal), cone * np.sqrt(rng.random(others))) / 60
    angle = rng.uniform(0, 2 * np.pi, members + others)
    plane = Plane(*centre)
    ra, dec = plane.deproject(radius * np.cos(angle), radius * np.sin(angle))
    field = np.column_stack([(-2, 2.5) + 1.3 * rng.standard_t(4, (others, 2)), rng.gamma(2.5, 0.15, others)])
    east, north, parallax = np.vstack([rng.normal(motion, (0.03, 0.03, 0), (members, 3)), field]).T
    cos, sin = plane.twist(ra, dec)
    return observe(rng, ra, dec, cos * east + sin * north, cos * north - sin * east, parallax)[radius <= cone / 60]
