"""How far apart two groups of stars lie and move, beyond what Gaia's errors and perspective explain."""

from typing import Any, NamedTuple

import numpy as np

from ocsearch.sky.frames import east_north, unit_vectors
from ocsearch.sky.scales import nearness_mas
from ocsearch.stars import KM_S_PER_AU_YR, Floats

#: Gaia's systematic errors part the means of two groups by this much at 1.5 sigma (Lindegren et al. 2021).
PARALLAX_SLACK_MAS, MOTION_SLACK_MAS_YR = 0.05, 0.05
#: The usual speed along the line of sight, which turns into motion from one place on the sky to the next.
RECEDING_KM_S = 20.0


class Gaps(NamedTuple):
    """Across the sky, along the line of sight, and in velocity across it."""

    across_pc: Floats
    along_pc: Floats
    km_s: Floats

    @property
    def pc(self) -> Floats:
        return np.hypot(self.across_pc, self.along_pc)


def carried_step(one: Any, other: Any, scale: Floats | float = 1.0) -> tuple[Floats, Floats]:
    """The chord from one place to another, and how ``scale`` times one's motion, carried there, differs from its own.

    Both have ``ra``, ``dec``, ``pmra`` and ``pmdec``, as numbers or as arrays that broadcast. The results are vectors.
    """
    places, motions = [], []
    for each in (one, other):
        east, north = east_north(each.ra, each.dec)
        places.append(unit_vectors(each.ra, each.dec))
        motions.append(np.asarray(each.pmra)[..., None] * east + np.asarray(each.pmdec)[..., None] * north)
    tilt = np.vecdot(motions[0], places[1]) / np.maximum(1 + np.vecdot(*places), 1e-12)
    carried = motions[0] - tilt[..., None] * (places[0] + places[1])
    return places[1] - places[0], np.asarray(scale)[..., None] * carried - motions[1]


def gaps(one: Any, other: Any) -> Gaps:
    """The least gaps between groups that have ``parallax`` too. NaN where either lacks a motion or a parallax."""
    first, second = nearness_mas(np.asarray(one.parallax)), nearness_mas(np.asarray(other.parallax))
    nearer = np.sign(first - second) * np.maximum(abs(first - second) - PARALLAX_SLACK_MAS, 0)
    chord, step = carried_step(one, other, 1 - nearer / first)
    angle, in_km_s = np.linalg.norm(chord, axis=-1), KM_S_PER_AU_YR / second
    # Perspective changes a motion only along the line between the two.
    along = abs(np.vecdot(step, chord)) / np.maximum(angle, 1e-12)
    left = np.maximum(along - RECEDING_KM_S * angle / in_km_s, 0)
    unexplained = np.sqrt(np.maximum(np.vecdot(step, step) - along**2, 0) + left**2)
    km_s = np.maximum(unexplained - MOTION_SLACK_MAS_YR, 0) * in_km_s
    return Gaps(1000 * angle / np.sqrt(first * second), 1000 * abs(nearer) / (first * second), km_s)
