"""The centre of a cluster that the edge of its table cuts, where the members' own mean would lie too far inwards."""

import numpy as np
from scipy.optimize import minimize

from ocsearch.candidates import Field
from ocsearch.measure.astrometry import Astrometry
from ocsearch.sky.frames import Plane
from ocsearch.stars import Floats

#: An edge matters where it takes more than this share of the sky within this many half-member radii.
LOST_SHARE, REACH = 0.05, 3.0
#: Widths of the priors: on x and y about the members' mean, in half-member radii; on ln of the scale; on ln(slope - 1).
#: The first keeps a centre that lies outside the table from running away, and its error then says so.
PRIOR_WIDTHS = np.array([1.5, 1.5, 1.0, 0.7])
#: The footprint is summed over a grid in half-member radii, fine in the middle and reaching out to 14 of them.
_NODES = 0.7 * np.sinh(np.linspace(-3.7, 3.7, 90))


def centre_within_edges(field: Field, probability: Floats, naive: Astrometry) -> tuple[Plane, float] | None:
    """The likeliest centre of (1 + r²/a²)^-slope over the covered sky, and its error in degrees; None if uncut."""
    if not naive.r50_deg > 0:
        return None
    origin, size = np.array(field.plane.project(naive.ra, naive.dec)), naive.r50_deg
    edges = np.linspace(0, REACH * size, 13)
    if field.footprint.ring_areas(origin[0], origin[1], edges).sum() > (1 - LOST_SHARE) * np.pi * edges[-1] ** 2:
        return None
    grid = np.array(np.meshgrid(_NODES, _NODES)).reshape(2, -1)
    covered = field.footprint.contains(*(origin[:, None] + size * grid))
    grid, areas = grid[:, covered], np.outer(*[np.gradient(_NODES)] * 2).ravel()[covered]
    likely = probability > 0.05
    stars, weights = (np.array([field.x, field.y])[:, likely] - origin[:, None]) / size, probability[likely]

    def loss(trial: Floats) -> float:
        def ln_profile(points: Floats) -> Floats:
            squared = ((points[0] - trial[0]) ** 2 + (points[1] - trial[1]) ** 2) * np.exp(-2 * trial[2])
            return -(1 + np.exp(trial[3])) * np.log1p(squared)

        ln_likelihood = weights @ ln_profile(stars) - weights.sum() * np.log(areas @ np.exp(ln_profile(grid)) + 1e-300)
        return float(((trial / PRIOR_WIDTHS) ** 2).sum() / 2 - ln_likelihood)

    best = minimize(loss, np.zeros(4), method="L-BFGS-B", bounds=[(-4 * width, 4 * width) for width in PRIOR_WIDTHS]).x
    steps = 0.01 * np.eye(4)
    curvature = np.array(
        [
            [loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b) for a in steps]
            for b in steps
        ]
    )
    values, axes = np.linalg.eigh(curvature / 0.02**2)
    covariance = axes / np.maximum(values, PRIOR_WIDTHS.max() ** -2) @ axes.T
    centre = Plane(*map(float, field.plane.deproject(*(origin + size * best[:2]))))
    return centre, size * float(np.sqrt(np.linalg.eigvalsh(covariance[:2, :2])[-1]))
