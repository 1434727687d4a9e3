"""One candidate for each cluster: drop what is another's second sighting, its outskirts or its crowded core."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ocsearch.candidates import Candidate
from ocsearch.sky.comoving import carried_step
from ocsearch.sky.frames import unit_vectors
from ocsearch.sky.scales import nearness_mas
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Integers, Mask

#: A cluster's outskirts reach this many half-member radii.
OUTSKIRTS = 6.0


def distinct(candidates: Iterable[Candidate], belongs: Callable[["Pairs"], Mask]) -> list[Candidate]:
    """The candidates of which none ``belongs`` to a stronger one, strongest first, whatever their order."""
    ranked = sorted(candidates, key=lambda each: (-each.evidence, each.ra, each.dec))
    later = ((index, other) for index, near in enumerate(neighbours(ranked)) for other in near if other > index)
    pairs = np.fromiter(later, (int, 2))
    is_kept = np.ones(len(ranked), bool)
    for strong, weak in pairs[belongs(Pairs.of(ranked, pairs[:, 1], pairs[:, 0]))].tolist():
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


class Pairs(NamedTuple):
    """Pairs of candidates, each a weak one beside a stronger one."""

    #: How far apart they lie and the weak one's size, both in half-member radii of the strong one.
    apart: Floats
    size: Floats
    #: How far their motions and parallaxes differ, in what one cluster's stars would; and their parallaxes,
    #: in mas for a distant pair and as a share for a near one.
    unlike: Floats
    nearer: Floats
    #: The weak one's evidence over the strong one's.
    share: Floats
    weak_is_diffuse: Mask
    strong_is_diffuse: Mask
    are_family: Mask

    @classmethod
    def of(cls, ranked: list[Candidate], weak: Integers, strong: Integers) -> Self:
        names = ["ra", "dec", "pmra", "pmdec", "parallax", "r50_deg", "evidence", "dispersion_mas_yr"]
        table = pd.DataFrame(
            [[getattr(c, name) for name in names] for c in ranked], columns=names, dtype=float
        ).to_records()
        pmra, pmdec, parallax, r50_deg, evidence, dispersion = (table[name].astype(float) for name in names[2:])
        chord, step = np.linalg.norm(carried_step(table[weak], table[strong]), axis=-1)
        apart_deg, nearer = np.degrees(chord), np.abs(parallax[weak] - parallax[strong])
        size_deg = r50_deg[strong] + 1e-9
        # Across a nearby cluster, depth and perspective change the motion too.
        angle, km_s = np.radians(np.hypot(apart_deg, size_deg)), nearness_mas(parallax[strong]) / KM_S_PER_AU_YR
        speed = np.hypot(np.hypot(pmra, pmdec)[strong], 30 * km_s)
        motion = np.hypot(np.hypot(0.06, np.fmax(km_s, dispersion[strong])), 0.7 * angle * speed)
        unlike = np.hypot(step / motion, nearer / np.hypot(0.04, (0.02 + angle) * parallax[strong]))
        share = np.maximum(evidence[weak], 0) / np.maximum(evidence[strong], 1)
        is_diffuse, family = np.array([c.is_diffuse for c in ranked], bool), np.array([c.family for c in ranked])
        kinds = is_diffuse[weak], is_diffuse[strong], family[weak] == family[strong]
        return cls(
            apart_deg / size_deg,
            r50_deg[weak] / size_deg,
            unlike,
            nearer / (1 + 0.4 * abs(parallax[strong])),
            share,
            *kinds,
        )


def are_parts(pairs: Pairs) -> Mask:
    """Whether the weak candidate belongs to the strong one. A far more compact one is a peak of its own."""
    is_same = (pairs.apart < 1.2 * (1 + pairs.size)) & (pairs.unlike < 2.5) & (pairs.size > 0.25)
    is_outskirts = (
        (pairs.apart < OUTSKIRTS) & (pairs.unlike < 2) & (pairs.share < np.where(pairs.size > 0.4, 0.15, 0.05))
    )
    # Crowding spoils the astrometry of some stars in a rich core, and several may err in the same way.
    is_core = (np.maximum(pairs.apart, pairs.size / 2) < 1) & (pairs.nearer < 0.3) & (pairs.share < 0.05)
    is_part = is_same | (~pairs.strong_is_diffuse & (is_outskirts | is_core))
    return is_part & (pairs.weak_is_diffuse == pairs.strong_is_diffuse) & ~pairs.are_family


def are_twins(pairs: Pairs) -> Mask:
    """Whether two measured clusters have the same centre, size and motion, and so the same members."""
    return (
        (pairs.apart < 0.7 * np.maximum(pairs.size, 1)) & (abs(np.log(pairs.size)) < np.log(2.5)) & (pairs.unlike < 1)
    )
