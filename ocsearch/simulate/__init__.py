"""Simulated Gaia tables: the Galactic field, planted clusters, false ones and the demo sky."""

from ocsearch.simulate.cluster import ClusterModel, random_cluster
from ocsearch.simulate.components import sky_density
from ocsearch.simulate.field import field_stars
from ocsearch.simulate.gaia import PARALLAX_ZERO_POINT
from ocsearch.simulate.hazards import association, magellanic_cloud, multiples, quasars, with_crowding, with_spurious
from ocsearch.simulate.scene import combine, demo_sky
from ocsearch.simulate.tails import TailModel

__all__ = [
    "PARALLAX_ZERO_POINT",
    "ClusterModel",
    "TailModel",
    "association",
    "combine",
    "demo_sky",
    "field_stars",
    "magellanic_cloud",
    "multiples",
    "quasars",
    "random_cluster",
    "sky_density",
    "with_crowding",
    "with_spurious",
]
