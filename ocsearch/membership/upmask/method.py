"""UPMASK (Krone-Martins & Moitinho 2014), with the Ripley, GUMM and KDE steps of Pera et al. 2021.

Stars are grouped by their features alone; the groups that are also concentrated on the sky survive.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ocsearch.core.errors import InputError
from ocsearch.membership.upmask.gumm import Gumm
from ocsearch.membership.upmask.kde import MAX_AXES, density
from ocsearch.membership.upmask.kmeans import kmeans
from ocsearch.membership.upmask.ripley import Ripley
from ocsearch.sky.footprint import Footprint
from ocsearch.stars import Floats, Integers, Mask

#: Judgement: fewer stars give no density of a field or of a cluster, and fewer than the second no null hypothesis.
MIN_DENSITY_STARS, MIN_NULL_STARS = 10, 100
#: Judgement: the inner loop stops after this many runs, or when this fraction survives one. Waiting for all to do so
#: removes most of a cluster that fills its field.
MAX_INNER_RUNS, CONVERGED_FRACTION = 25, 0.8
#: Judgement: a concentration more than this many of the focus's radii away is another cluster. Without a focus, GUMM
#: starts from a Gaussian this many times narrower than the field, at the densest of about this many stars.
MAX_DRIFT, START_NARROWING, START_SAMPLE = 1.5, 10, 200
#: Judgement: densities are estimated from at most this many members and field stars, since more only cost time.
MEMBER_SAMPLE, FIELD_SAMPLE = 500, 2000


@dataclass(frozen=True)
class Focus:
    """Where to look, when the cluster that is wanted is known and the field may hold others."""

    #: The stars that could belong to it. The rest are field stars.
    eligible: Mask
    #: Its half-member radius about x = y = 0; NaN lets it lie anywhere.
    radius: float


@dataclass(frozen=True)
class Upmask:
    """Membership of the one cluster in a field, from any features that its stars share. Errors play no part."""

    #: How many runs a star's probability is the mean of; pyUPMASK takes 25, at a higher cost.
    outer_runs: int = 10
    #: The mean size of the k-means groups (Pera et al. 2021).
    group_stars: int = 25
    #: The fraction of random groups that pass Ripley's test.
    false_alarms: float = 0.01
    #: GUMM drops the stars whose probability of belonging to its Gaussian is below this.
    gumm_cut: float = 0.1
    #: A run finds no member unless GUMM beats the field by this ln L. On empty fields chance gives about 10.
    min_gain: float = 15.0

    def __post_init__(self) -> None:
        if self.outer_runs < 1 or self.group_stars < 5 or not 0 < self.false_alarms < 1:
            raise InputError(
                "UPMASK needs outer_runs of 1 or more, group_stars of 5 or more, and 0 < false_alarms < 1."
            )

    def __call__(
        self, x: Floats, y: Floats, features: Floats, rng: np.random.Generator, focus: Focus | None = None
    ) -> Floats:
        """Each star's probability, at even prior odds as in the papers: it ranks stars but is not calibrated.

        ``x`` and ``y`` are positions on a plane. ``features`` has the shape (stars, 1 to 3); a star with a blank one
        gets probability 0. Without a ``focus``, the members are those of the densest concentration.
        """
        points: Floats = np.vstack([x, y, np.transpose(features)], dtype=np.float64).T
        if not 2 < points.shape[1] <= MAX_AXES:
            raise ValueError(f"Expected 1 to {MAX_AXES - 2} features; got {points.shape[1] - 2}.")
        focus = focus or Focus(np.ones(len(points), bool), np.nan)
        rows = np.flatnonzero(np.isfinite(points).all(axis=1))
        # Random draws go by row, so the rows are put in an order of their own: the one that is quickest for k-means.
        rows = rows[np.argsort((points[:, 2] + 1e-7 * (points[:, 0] + np.pi * points[:, 1]))[rows])]
        probability = np.zeros(len(points))
        if len(rows) >= 2 * MIN_DENSITY_STARS:
            eligible = np.flatnonzero(focus.eligible[rows])
            points = _standardised(points.T.take(rows, 1).T)
            probability[rows[eligible]] = self._probability(points, eligible, focus.radius, rng)
        return probability

    def _probability(self, points: Floats, eligible: Integers, radius: float, rng: np.random.Generator) -> Floats:
        if len(eligible) < MIN_DENSITY_STARS:
            return np.zeros(len(eligible))
        null = _null_positions(points[:, :2], eligible, rng)
        ripley = Ripley.of(null[:, 0], null[:, 1], self.false_alarms, rng, len(eligible))
        runs = [self._survivors(points, eligible, ripley, rng) for _ in range(self.outer_runs)]
        runs = _once_each(lambda rows: rows[self._gumm_keeps(points[rows, :2], null, ripley, radius)], runs)
        runs = [rows for rows in runs if len(rows) >= MIN_DENSITY_STARS]
        if not runs:
            return np.zeros(len(eligible))
        survivals = np.bincount(np.concatenate(runs), minlength=len(points))
        # The field hardly changes from run to run, so its density, the costlier one, is estimated once.
        field = np.flatnonzero(2 * survivals < len(runs))
        if len(field) < MIN_DENSITY_STARS:
            return survivals[eligible] / self.outer_runs
        in_field = density(points, _sample(field, FIELD_SAMPLE, rng), eligible)
        samples = [_sample(rows, MEMBER_SAMPLE, rng) for rows in runs]
        in_cluster = np.array(_once_each(lambda rows: density(points, rows, eligible), samples))
        return (in_cluster / (in_cluster + in_field)).sum(axis=0) / self.outer_runs

    def _survivors(self, points: Floats, rows: Integers, ripley: Ripley, rng: np.random.Generator) -> Integers:
        """The inner loop: the rows that are left once nearly every group is concentrated."""
        for _ in range(MAX_INNER_RUNS):
            if len(rows) < MIN_DENSITY_STARS:
                break
            labels = kmeans(points[rows, 2:], max(len(rows) // self.group_stars, 1), rng)
            passed = ripley.passes(points[rows, 0], points[rows, 1], labels)
            rows = rows[passed]
            if passed.mean() >= CONVERGED_FRACTION:
                break
        return rows

    def _gumm_keeps(self, positions: Floats, null: Floats, ripley: Ripley, radius: float) -> Mask:
        """Which survivors GUMM keeps: none if they are few, concentrated nowhere, or away from the focus."""
        if len(positions) < MIN_DENSITY_STARS:
            return np.zeros(len(positions), bool)
        if np.isnan(radius):
            width = np.sqrt(ripley.area) / START_NARROWING
            model = Gumm.fit(positions, ripley.area, _densest(positions, width), width)
        else:
            model = Gumm.fit(positions, ripley.area, np.zeros(2), radius)
        if model.gain(positions, null) < self.min_gain or np.hypot(*model.centre) > MAX_DRIFT * radius:
            return np.zeros(len(positions), bool)
        return model.probability(positions) > self.gumm_cut


def _once_each(function: Callable[[Integers], Any], runs: list[Integers]) -> list[Any]:
    """The function of each run's rows. In a small field most runs leave the same ones."""
    distinct = {rows.tobytes(): rows for rows in runs}
    results = {key: function(rows) for key, rows in distinct.items()}
    return [results[rows.tobytes()] for rows in runs]


def _null_positions(positions: Floats, eligible: Integers, rng: np.random.Generator) -> Floats:
    """Positions spread as the field's are: those of the stars that cannot be members or, with no focus, of all.

    Where a sparse field leaves too few, its cluster would be its own null, so the footprint is filled evenly.
    """
    others = np.delete(positions, eligible, axis=0)
    if not len(others):
        return positions
    if len(others) >= MIN_NULL_STARS:
        return others
    return rng.choice(np.column_stack(Footprint.of(*positions.T).points()), FIELD_SAMPLE)


def _standardised(points: Floats) -> Floats:
    """With the features in units of their interquartile range, which a few fast stars cannot inflate."""
    spread = np.ptp(np.sort(points[:, 2:], axis=0)[[len(points) // 4, 3 * len(points) // 4]], axis=0)
    return points / np.r_[1, 1, np.where(spread > 0, spread, 1)]


def _sample(rows: Integers, size: int, rng: np.random.Generator) -> Integers:
    return rows if len(rows) <= size else rng.choice(rows, size, replace=False)


def _densest(positions: Floats, radius: float) -> Floats:
    """The position of a star with the most neighbours."""
    sample = positions[:: len(positions) // START_SAMPLE + 1]
    return sample[(cdist(sample, sample) < radius).sum(axis=1).argmax()]
