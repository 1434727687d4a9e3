"""A cluster as the progenitor of tails, and the stars among which those are sought."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ocsearch.core.quantiles import median, quantile
from ocsearch.gaia.release import DR3
from ocsearch.measure.potential import Potential
from ocsearch.membership.tails.track import Track, sight_axes
from ocsearch.sky.frames import ICRS_TO_GALACTIC, length, separation_deg, unit_vectors
from ocsearch.sky.galaxy import relative_velocity
from ocsearch.sources.store.parts import CUTS, SELECTION_COLUMNS, Selection
from ocsearch.stars import KINEMATIC_ERRORS, KM_S_PER_AU_YR, Floats, Integers, Mask, Stars, column, columns

#: Judgement: stars are compared within this speed, across the sky, of the tails at their place. A star is used if its
#: distance is good to this fraction, and its velocity across the sky to this speed: worse ones cannot show a stream.
WINDOW_KM_S, DISTANCE_ERROR, VELOCITY_ERROR_KM_S = 7.0, 0.1, 2.0
#: Judgement: hardly a star beyond G = 18 has a parallax as good as this. A cluster that is this many times nearer than
#: the limit of a store's layer has few tail stars beyond that limit.
BRIGHT_ERROR_MAS, LAYER_MARGIN = 0.15, 1.15
#: By how much the zero point varies over tens of degrees and with magnitude (Lindegren et al. 2021).
ZERO_POINT_MAS = 0.012
#: Judgement: missed members may lie out to this many times the Jacobi radius, or the radius that holds this fraction of
#: the members, up to this length. That is the cluster's edge.
EDGE_FACTOR, EDGE_QUANTILE, MAX_EDGE_PC = 1.5, 0.95, 30.0
#: Judgement: a table can show tails if this many stars, of any proper motion, lie this many edges out.
MIN_OUTER_STARS, MIN_REACH_EDGES = 30, 2.0
#: Judgement: how far a cluster's radial velocity typically is from that of the disc's rotation.
DISC_KM_S = 12.0
#: Judgement: the velocity's fit is reweighted this many times against outliers. A residual's variance is this multiple
#: of the median square, plus this floor in (km/s)², plus this fraction of its own square.
VELOCITY_STEPS, ROBUST_VARIANCE = 4, (1.5, 0.1, 0.25)
MOTIONS = ("pmra", "pmdec", "radial_velocity")


@dataclass(frozen=True)
class Progenitor:
    """What the search for tails takes from a cluster and its members."""

    ra: float
    dec: float
    #: Corrected, and what the correction added to Gaia's.
    parallax: float
    correction: float
    #: With its error; NaN without one.
    radial_velocity: tuple[float, float]
    age_myr: float
    jacobi_pc: float
    members: Stars

    @cached_property
    def sight(self) -> Floats:
        """The direction to the centre, in the disc's axes."""
        return sight_axes(np.array(self.ra), np.array(self.dec))[2]

    def across_pc(self, stars: Stars) -> Floats:
        """How far stars lie from the centre on the sky, at the cluster's distance."""
        return np.radians(separation_deg(self.ra, self.dec, stars["ra"], stars["dec"])) * 1000 / self.parallax

    @cached_property
    def edge_pc(self) -> float:
        """Within it, a star that moves with the cluster may be a member that was missed, and proves no tail."""
        outer_pc = float(quantile(self.across_pc(self.members), EDGE_QUANTILE))
        return min(EDGE_FACTOR * max(self.jacobi_pc, outer_pc), MAX_EDGE_PC)

    def parallaxes(self, stars: Stars) -> tuple[Floats, Floats]:
        """The stars' corrected parallaxes, and their total errors."""
        error = length(DR3.error_inflation * column(stars, "parallax_error"), ZERO_POINT_MAS)
        return column(stars, "parallax") + self.correction, error

    def selection(self, track: Track) -> Selection:
        """The stars that are looked at. A few usable ones are given up, so that a store skips most unread."""
        lowest, highest = track.parallaxes
        lowest, precise = lowest - self.correction, CUTS["middle_precise"]
        if self.parallax > LAYER_MARGIN * precise.min_parallax:
            lowest = max(lowest, precise.min_parallax)
        is_far = DISTANCE_ERROR * self.parallax < BRIGHT_ERROR_MAS
        error = min(DISTANCE_ERROR * highest, precise.max_parallax_error)
        return Selection(lowest, CUTS["bright"].max_g if is_far else np.inf, error, 1 / DISTANCE_ERROR)

    def member_parallaxes(self) -> Floats:
        """Each member's own where that tells its depth in the cluster, else the cluster's."""
        parallax, error = self.parallaxes(self.members)
        depth = median(self.across_pc(self.members)) * self.parallax**2 / 1000
        return self.parallax + (parallax - self.parallax) * depth**2 / (depth**2 + error**2)

    def track(self, potential: Potential) -> Track:
        """Its streams. Without a radial velocity, perspective and the disc's rotation stand in for one."""
        sight, (radial, error) = self.sight, self.radial_velocity
        if not np.isfinite(radial + error):
            towards = ICRS_TO_GALACTIC @ unit_vectors(self.ra, self.dec)
            radial, error = relative_velocity(towards * 1000 / self.parallax, np.zeros(3)) @ towards, DISC_KM_S
        design = sight_axes(column(self.members, "ra"), column(self.members, "dec"))[:, :2].reshape(-1, 3)
        seen = (columns(self.members, MOTIONS[:2]) * KM_S_PER_AU_YR / self.member_parallaxes()[:, None]).ravel()
        weights = np.ones(len(seen))
        for _ in range(VELOCITY_STEPS):
            covariance = np.linalg.inv(design.T * weights @ design + np.outer(sight, sight) / error**2)
            velocity = covariance @ (design.T @ (weights * seen) + sight * radial / error**2)
            squared = (seen - design @ velocity) ** 2
            weights = 1 / (ROBUST_VARIANCE[0] * median(squared) + ROBUST_VARIANCE[1] + ROBUST_VARIANCE[2] * squared)
        return Track.of(sight * 1000 / self.parallax, velocity, covariance, self.age_myr, self.jacobi_pc, potential)


def nearby(cluster: Progenitor, track: Track, pieces: Iterable[Stars]) -> Stars | None:
    """The well measured stars along a track that move roughly like it; None if the stars do not reach far enough.

    Only one of the ``pieces`` is in memory at a time. Places where a cut in proper motion enters the window are left
    out, since there the field would seem to crowd around the tails' velocity.
    """
    kept, limits, beyond, sight = [], [], 0, cluster.sight
    far = np.cos(min(MIN_REACH_EDGES * cluster.edge_pc * cluster.parallax / 1000, np.pi / 2))
    for stars in filter(len, pieces):
        limits.append([(each.min(), each.max()) for each in (stars[name].to_numpy() for name in MOTIONS[:2])])
        rows, axes, parallax, error = _along(cluster, track, stars)
        beyond += int((axes[:, 2] @ sight < far).sum())
        pmra, pmdec, *errors = (stars[name].to_numpy()[rows] for name in (*MOTIONS[:2], *KINEMATIC_ERRORS[:2]))
        motions = np.array([pmra, pmdec, 0 * pmra], float).T
        residuals = track.residuals(*track.offsets(axes, parallax, motions))[:, :2]
        error = length(length(*motions.T[:2]) * error / parallax, np.maximum(*errors, dtype=float))
        keep = (length(*residuals.T) < WINDOW_KM_S) & (error * KM_S_PER_AU_YR / parallax < VELOCITY_ERROR_KM_S)
        scale = parallax[keep, None] / KM_S_PER_AU_YR
        kept.append((stars.take(rows[keep]), motions[keep, :2] - residuals[keep] * scale, WINDOW_KM_S * scale))
    if beyond < MIN_OUTER_STARS:
        return None
    tables, centres, radii = zip(*kept, strict=True)
    centre, radius = np.concatenate(centres), np.concatenate(radii)
    whole: Mask = ((centre - radius > np.min(limits, (0, 2))) & (centre + radius < np.max(limits, (0, 2)))).all(axis=1)
    if whole.sum() < len(whole) / 2:  # The cut hides most of the track.
        return None
    return pd.concat(tables)[whole].sort_values("source_id", ignore_index=True)


def _along(cluster: Progenitor, track: Track, stars: Stars) -> tuple[Integers, Floats, Floats, Floats]:
    """The rows of the stars with good distances in the volume that is searched, their axes and their `parallaxes`."""
    parallax, error = cluster.parallaxes(stars)
    selected = cluster.selection(track).keeps({name: stars[name].to_numpy() for name in SELECTION_COLUMNS})
    rows = np.flatnonzero(selected & (parallax < track.parallaxes[1]) & (error < DISTANCE_ERROR * parallax))
    ra, dec = (stars[name].to_numpy()[rows] for name in ("ra", "dec"))
    inside = track.holds(track.place(unit_vectors(ra, dec), parallax[rows]))
    rows = rows[inside]
    return rows, sight_axes(ra[inside], dec[inside]), parallax[rows], error[rows]
