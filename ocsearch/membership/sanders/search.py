"""Finds the cluster that the Vasilevskis-Sanders model describes, given little more than a position.

In a whole cone the cluster is too small a share for a mixture to find. Within a few arcminutes it is not.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from ocsearch.candidates import Candidate, Field
from ocsearch.membership.sanders.model import Gaussian, Kinematics, fit_field, probability, step_cluster, typical_sigma
from ocsearch.stars import Floats, Integers

#: The nearest stars stand for the field; more would only cost time.
NEIGHBOURS = 25_000
MIN_SEEDS, MAX_SEEDS = 30, 150
#: Stars are compared with others of like error in motion (mas/yr), since poor ones are compatible with anything.
ERROR_CLASSES = np.array([0.07, 0.18, 0.45])
COMPATIBLE_CHI2 = 7.0
#: Radii in arcmin. Each aperture is compared with the ring from its edge out to eight times its radius.
APERTURES = 0.4 * np.sqrt(2) ** np.arange(26)
RING_STEPS = 6


@dataclass(frozen=True)
class Clump:
    """Stars that move alike, at ``position`` on the field's plane (arcmin)."""

    position: Floats
    aperture_arcmin: float
    cluster: Gaussian
    field: Gaussian
    #: ln L by which stars of this motion are commoner in the aperture than around it.
    evidence: float


@dataclass(frozen=True)
class _Neighbourhood:
    points: Floats
    stars: Kinematics
    error_class: Integers
    #: The widest aperture to try for a distant cluster, in arcmin.
    widest: float

    def radii(self, position: Floats) -> Floats:
        return np.sqrt((self.points[:, 0] - position[0]) ** 2 + (self.points[:, 1] - position[1]) ** 2)

    def evidence(self, position: Floats, cluster: Gaussian) -> tuple[float, float]:
        """The best aperture's evidence, and its radius.

        Shares of stars are compared, not densities, so dust, edges and holes cancel.
        """
        chi2 = ((self.stars.values - cluster.centre) ** 2 / (self.stars.variances + cluster.sigma**2)) @ np.ones(3)
        ring = np.ceil(2 * np.log2(np.maximum(self.radii(position) / APERTURES[0], 1))).astype(int)
        shape = len(APERTURES) + RING_STEPS, len(ERROR_CLASSES) + 1, 2
        cell = (ring.clip(max=shape[0] - 1) * shape[1] + self.error_class) * 2 + (chi2 < COMPATIBLE_CHI2)
        within = np.bincount(cell, minlength=np.prod(shape)).reshape(shape).cumsum(axis=0)
        # An aperture of 4 pc suits a nearby cluster.
        tried = np.count_nonzero(max(self.widest, 13.75 * cluster.centre[2]) >= APERTURES)
        inside, both = within[:tried], within[RING_STEPS : RING_STEPS + tried]
        gain = _ln_binomial(inside) + _ln_binomial(both - inside) - _ln_binomial(both)
        commoner = inside[..., 1] * both[..., 0] > inside[..., 0] * both[..., 1]
        total = np.where(commoner, gain, -gain).sum(axis=1)
        return float(total.max()), float(APERTURES[total.argmax()])


def find_clumps(field: Field, kinematics: Kinematics, candidate: Candidate, search_arcmin: float) -> Iterator[Clump]:
    """Clumps that agree with the candidate's hints, each with a motion of its own, the most evident first."""
    points = 60 * np.column_stack([field.x, field.y])
    start = 60 * np.array(field.plane.project(candidate.ra, candidate.dec))
    radius, size = np.hypot(*(points - start).T), 60 * float(np.nan_to_num(candidate.r50_deg))
    near = radius <= max(float(np.sort(radius)[:NEIGHBOURS][-1]), 6 * size)
    stars = kinematics[near]
    error = np.sqrt(stars.variances[:, :2].mean(axis=1))
    around = _Neighbourhood(points[near], stars, np.digitize(error, ERROR_CLASSES), max(5.0, 2 * size))
    trials = [
        (around.points[i], _widened(stars.values[i], stars.variances[i]))
        for i in _seeds(stars, error, radius[near], candidate, max(search_arcmin, size))
    ]
    hint = np.array([candidate.pmra, candidate.pmdec, candidate.parallax])
    if np.isfinite(hint).all():
        trials.append((start, _widened(hint, np.full(3, 0.03**2))))
    trials.sort(key=lambda trial: -around.evidence(*trial)[0])
    while trials and around.evidence(*trials[0])[0] > 0:
        clump = _refine(around, *trials.pop(0))
        yield clump
        trials = [trial for trial in trials if not _alike(trial[1], clump.cluster)]


def _alike(one: Gaussian, other: Gaussian) -> bool:
    return bool(((one.centre - other.centre) ** 2 / (one.sigma**2 + other.sigma**2)).sum() < 2 * COMPATIBLE_CHI2)


def _seeds(stars: Kinematics, error: Floats, radius: Floats, candidate: Candidate, reach: float) -> Integers:
    """The best-measured stars near the position, among those that the hints allow."""
    hint = np.array([candidate.pmra, candidate.pmdec, candidate.parallax])
    # A hint may come from an older catalogue.
    slack = np.array([0.3, 0.3, 0.1]) + np.array([0.3, 0.3, 0.1]) * np.abs(stars.values[:, 2:])
    against = np.abs(stars.values - hint) > slack + 2 * np.sqrt(stars.variances)
    usable = ~against.any(axis=1) & (error < ERROR_CLASSES[-1])
    if not usable.any():
        return np.empty(0, int)
    reach = float(np.sort(radius[usable])[:MIN_SEEDS].max(initial=reach))
    near = np.flatnonzero(usable & (radius <= reach))
    return near[np.argsort(error[near] * (reach + 2 * radius[near]), kind="stable")[:MAX_SEEDS]]


def _widened(centre: Floats, variances: Floats) -> Gaussian:
    return Gaussian(centre, np.sqrt(typical_sigma(centre[2]) ** 2 + variances))


def _refine(around: _Neighbourhood, position: Floats, cluster: Gaussian) -> Clump:
    """Fit the mixture in the best aperture, move to its members' peak, and choose the aperture again."""
    aperture = around.evidence(position, cluster)[1]
    radius = around.radii(position)
    field = fit_field(around.stars[radius >= min(2 * aperture, float(np.median(radius)))])
    for _ in range(3):
        near = around.radii(position) <= 3 * aperture
        stars, points, share = around.stars[near], around.points[near], 0.3
        ln_field = field.ln_density(stars)
        for _ in range(10):
            closeness = np.exp(-((points - position) ** 2).sum(axis=1) / aperture**2)
            weights = closeness * probability(cluster.ln_density(stars) - ln_field, share)
            share = (weights.sum() + 0.5) / (closeness.sum() + 1)
            cluster = step_cluster(stars, weights, cluster)
            position = np.average(points, axis=0, weights=weights + 1e-300)
        evidence, aperture = around.evidence(position, cluster)
        if evidence <= 0:
            break
    return Clump(position, aperture, cluster, field, evidence)


def _ln_binomial(counts: Integers) -> Floats:
    """The highest ln L of the (incompatible, compatible) counts on the last axis."""
    total = counts.sum(axis=-1)
    return xlogy(counts, counts).sum(axis=-1) - xlogy(total, total)
