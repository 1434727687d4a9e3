"""Simulated fields with clusters in them, and how well those were recovered."""

from dataclasses import replace

import numpy as np

from ocsearch import simulate
from ocsearch.simulate import ClusterModel
from ocsearch.sky import frames

RA, DEC = 116.0, -28.0
CLUSTER = ClusterModel(RA, DEC, 2000, -3.1, 2.2, 300, log_age=8.7, a_v=0.9, core_radius_pc=1.2, tidal_radius_pc=8)


def scene(*models, radius_deg=0.35, n=8000, seed=0, centre=(RA, DEC), **field):
    """A field with clusters cut to it, and each cluster's ids."""
    rng = np.random.default_rng(seed)
    clusters = [replace(model, first_id=10**10 * k).stars(rng) for k, model in enumerate(models, 1)]
    stars = simulate.combine(simulate.field_stars(*centre, radius_deg, rng, n=n, **field), *clusters)
    stars = stars[frames.separation_deg(*centre, stars["ra"], stars["dec"]) < radius_deg]
    return stars, [cluster["source_id"] for cluster in clusters]


def f1(found, stars, ids):
    """Of the cluster that matches ``ids`` best, among the stars of the table."""
    members = found.members[found.members["is_member"]]
    true = members["source_id"].isin(ids).groupby(members["cluster_id"])
    return (2 * true.sum() / (true.size() + ids.isin(stars["source_id"]).sum())).max()
