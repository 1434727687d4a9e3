"""One candidate for each cluster: drop what is another's second sighting, its outskirts or its crowded core."""

from collections.abc import Iterable
from math import hypot

import numpy as np
from scipy.spatial import KDTree

from ocsearch.candidates import Candidate
from ocsearch.mixture.model import motion_mas_yr
from ocsearch.sky import Plane, unit_vectors
from ocsearch.stars import Floats, Mask

#: A cluster's outskirts reach this many half-member radii.
OUTSKIRTS = 6.0


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The candidates that are no part of a stronger one, strongest first, whatever their order."""
    ranked = sorted(candidates, key=lambda each: (-each.evidence, each.ra, each.dec))
    values = np.array([(c.ra, c.dec, c.pmra, c.pmdec, c.parallax, c.r50_deg, c.evidence) for c in ranked])
    is_kept = np.ones(len(ranked), bool)
    for index, near in enumerate(neighbours(ranked)):
        if is_kept[index] and (weaker := [other for other in near if other > index]):
            is_kept[weaker] &= ~_are_parts(values[weaker], ranked[index])
    return [candidate for candidate, kept in zip(ranked, is_kept, strict=True) if kept]


def neighbours(candidates: list[Candidate]) -> list[list[int]]:
    """For each candidate, the others that overlap its outskirts on the sky and move roughly as it does."""
    if not candidates:
        return []
    ra, dec, r50_deg, parallax = np.array([(c.ra, c.dec, c.r50_deg, c.parallax) for c in candidates]).T
    directions = unit_vectors(ra, dec)
    near: list[set[int]] = [set() for _ in candidates]
    for index, others in enumerate(KDTree(directions).query_ball_point(directions, OUTSKIRTS * np.radians(r50_deg))):
        others = np.array(others)
        for other in others[np.abs(parallax[others] - parallax[index]) < 0.5 + 0.25 * parallax[index]].tolist():
            near[index].add(other)
            near[other].add(index)
    return [sorted(others - {index}) for index, others in enumerate(near)]


def _are_parts(weak: Floats, strong: Candidate) -> Mask:
    """Which of the candidates in the rows of ``weak`` belong to a stronger one."""
    ra, dec, pmra, pmdec, parallax, r50_deg, evidence = weak.T
    plane = Plane(strong.ra, strong.dec)
    apart_deg, (cos, sin) = np.hypot(*plane.project(ra, dec)), plane.twist(ra, dec)
    step = np.hypot(cos * pmra - sin * pmdec - strong.pmra, sin * pmra + cos * pmdec - strong.pmdec)
    nearer = np.abs(parallax - strong.parallax)
    # Across a nearby cluster, depth and perspective change the motion too.
    angle = np.radians(np.hypot(apart_deg, strong.r50_deg))
    speed = hypot(strong.pmra, strong.pmdec, motion_mas_yr(30, strong.parallax))
    motion = np.hypot(hypot(0.06, motion_mas_yr(1, strong.parallax)), 0.7 * angle * speed)
    unlike = np.hypot(step / motion, nearer / np.hypot(0.04, (0.02 + angle) * strong.parallax))
    share = np.maximum(evidence, 0) / max(strong.evidence, 1)
    is_same = (apart_deg < 1.2 * (r50_deg + strong.r50_deg)) & (unlike < 2.5)
    is_outskirts = (apart_deg < OUTSKIRTS * strong.r50_deg) & (unlike < 2) & (share < 0.15)
    # Crowding spoils the astrometry of some stars in a rich core, and several may err in the same way.
    is_core = (np.maximum(apart_deg, r50_deg / 2) < strong.r50_deg) & (nearer < 0.3) & (share < 0.04)
    return is_same | is_outskirts | is_core
