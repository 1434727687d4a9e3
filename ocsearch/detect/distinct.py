"""One candidate for each cluster: drop what is another's second sighting, its outskirts or its crowded core."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from ocsearch.candidates import Candidate
from ocsearch.sky.frames import east_north, unit_vectors
from ocsearch.sky.scales import nearness_mas
from ocsearch.stars import KM_S_PER_AU_YR, Integers, Mask

#: A cluster's outskirts reach this many half-member radii.
OUTSKIRTS = 6.0


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The candidates that are no part of a stronger one, strongest first, whatever their order."""
    ranked = sorted(candidates, key=lambda each: (-each.evidence, each.ra, each.dec))
    later = ((index, other) for index, near in enumerate(neighbours(ranked)) for other in near if other > index)
    pairs = np.fromiter(later, (int, 2))
    is_kept = np.ones(len(ranked), bool)
    for strong, weak in pairs[_are_parts(ranked, pairs[:, 1], pairs[:, 0])].tolist():
        is_kept[weak] &= not is_kept[strong]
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


def _are_parts(ranked: list[Candidate], weak: Integers, strong: Integers) -> Mask:
    """For each pair of indices, whether the weak candidate belongs to the strong one."""
    values = np.array([(c.ra, c.dec, c.pmra, c.pmdec, c.parallax, c.r50_deg, c.evidence) for c in ranked])
    ra, dec, pmra, pmdec, parallax, r50_deg, evidence = values.reshape(-1, 7).T
    place, (east, north) = unit_vectors(ra, dec), east_north(ra, dec)
    velocity = pmra[:, None] * east + pmdec[:, None] * north
    chord = np.linalg.norm(place[weak] - place[strong], axis=1)
    # The weak one's motion is carried along the great circle to the strong one.
    tilt = (velocity[weak] * place[strong]).sum(axis=1) / np.maximum(2 - chord**2 / 2, 1e-12)
    step = np.linalg.norm(velocity[weak] - tilt[:, None] * (place[weak] + place[strong]) - velocity[strong], axis=1)
    apart_deg, nearer, size_deg = np.degrees(chord), np.abs(parallax[weak] - parallax[strong]), r50_deg[strong]
    # Across a nearby cluster, depth and perspective change the motion too.
    angle, km_s = np.radians(np.hypot(apart_deg, size_deg)), nearness_mas(parallax[strong]) / KM_S_PER_AU_YR
    speed = np.hypot(np.hypot(pmra, pmdec)[strong], 30 * km_s)
    motion = np.hypot(np.hypot(0.06, km_s), 0.7 * angle * speed)
    unlike = np.hypot(step / motion, nearer / np.hypot(0.04, (0.02 + angle) * parallax[strong]))
    share = np.maximum(evidence[weak], 0) / np.maximum(evidence[strong], 1)
    is_same = (apart_deg < 1.2 * (r50_deg[weak] + size_deg)) & (unlike < 2.5)
    is_outskirts = (apart_deg < OUTSKIRTS * size_deg) & (unlike < 2) & (share < 0.15)
    # Crowding spoils the astrometry of some stars in a rich core, and several may err in the same way.
    is_core = (np.maximum(apart_deg, r50_deg[weak] / 2) < size_deg) & (nearer < 0.3) & (share < 0.04)
    return is_same | is_outskirts | is_core
