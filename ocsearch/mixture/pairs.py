"""Neighbouring clusters: sharing stars out among them, and telling a pair from one wide cluster."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ocsearch.mixture.background import Background
from ocsearch.mixture.cone import Cone
from ocsearch.mixture.fit import Fit, fit_cone
from ocsearch.mixture.model import Model
from ocsearch.mixture.sample import Sample

#: Both knots of a pair stand this many Poisson sigmas above the sky between them.
LEAST_DIP = 3.0
#: Fewer members leave no knot enough stars to stand that far above anything.
LEAST_MEMBERS = 40


def without(background: Background, fits: Iterable[Fit]) -> Background:
    """The background once these clusters have claimed their stars."""
    for fit in fits:
        background = background.without(fit.cone.stars, fit.probability)
    return background


def first_claims(models: Sequence[Model], sample: Sample, background: Background, most_stars: int) -> list[Fit]:
    """Fits that keep their models' place and size, so that none slides onto a neighbour before that has its stars."""
    fits: list[Fit] = []
    for model in models:
        cone = Cone.around(model, sample, without(background, fits), most_stars)
        fits.append(fit_cone(model, cone, steps=6, is_fixed=True))
    return fits


def halves(fit: Fit) -> tuple[Model, Model] | None:
    """The two clusters that one fit has spanned, as it does for a pair with one motion; None if it is one."""
    points = fit.cone.offsets.T[fit.odds > 1] + (fit.cone.x, fit.cone.y)
    if len(points) < LEAST_MEMBERS:
        return None
    offsets = points - np.median(points, axis=0)
    side = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, 1] > 0
    for _ in range(8):
        if min(side.sum(), (~side).sum()) < LEAST_MEMBERS / 4:
            return None
        centres = np.array([np.median(points[~side], axis=0), np.median(points[side], axis=0)])
        distances = np.linalg.norm(points[:, None] - np.vstack([centres, centres.mean(axis=0)]), axis=2)
        side = distances[:, 1] < distances[:, 0]
    *knots, between = (distances < np.linalg.norm(centres[1] - centres[0]) / 4).sum(axis=0)
    if min(knots) - between <= LEAST_DIP * np.sqrt(min(knots) + between):
        return None
    first, second = (
        replace(fit.model, x=x, y=y, r50_deg=float(np.median(distances[side == k, k])), slope=3.0, counts=None)
        for k, (x, y) in enumerate(centres.tolist())
    )
    return first, second
