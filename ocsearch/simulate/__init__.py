"""Simulated Gaia tables: the Galactic field, planted clusters and the demo sky."""

from ocsearch.simulate.cluster import ClusterModel, random_cluster
from ocsearch.simulate.components import sky_density
from ocsearch.simulate.field import field_stars
from ocsearch.simulate.gaia import PARALLAX_ZERO_POINT
from ocsearch.simulate.scene import combine, demo_sky

__all__ = ["PARALLAX_ZERO_POINT", "ClusterModel", "combine", "demo_sky", "field_stars", "random_cluster", "sky_density"]
