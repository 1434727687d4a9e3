"""Ripley's K test of whether a group of stars is concentrated on the sky.

The null hypothesis is a random draw from the field's own stars, so cones, holes, edges and dust need no correction.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocsearch.core.kernels import kernel, unsigned
from ocsearch.core.quantiles import quantile
from ocsearch.stars import Floats, Integers, Mask

#: K is taken at the radii within which these fractions of the field's pairs lie. In a square the last is a quarter of
#: the side, where Pera et al. 2021 stop. This many random pairs give the first radius to 7%.
FRACTIONS, PAIRS = np.linspace(0.05, 0.4, 8) ** 2, 20_000
#: Judgement: the group sizes at which the critical value is simulated, and the trials at each. Smaller groups fail.
SIZES, TRIALS = np.array([5, 10, 20, 40, 80]), 400
#: About so many pairs are counted at once.
BATCH = 4096


@dataclass(frozen=True)
class Ripley:
    """The test, set up for one field."""

    squared_radii: Floats
    #: The statistic's critical value for each group size in `SIZES`, up to the largest that the field can have.
    critical: Floats

    @classmethod
    def of(cls, x: Floats, y: Floats, false_alarms: float, rng: np.random.Generator, largest: int = SIZES[-1]) -> Self:
        """The test that a fraction ``false_alarms`` of these stars' random groups pass, of up to ``largest`` stars."""
        first = rng.integers(len(x), size=PAIRS)
        second = (first + rng.integers(1, len(x), size=PAIRS)) % len(x)
        squared = np.sort((x[first] - x[second]) ** 2 + (y[first] - y[second]) ** 2)
        squared_radii = squared[(FRACTIONS * PAIRS).astype(int)]
        sizes = np.repeat(np.minimum(SIZES[: SIZES.searchsorted(largest) + 1], len(x) // 2), TRIALS)
        rows = np.concatenate([_draws(np.arange(len(x)), size, rng.random(TRIALS * size)) for size in sizes[::TRIALS]])
        simulated = _statistic(x[rows], y[rows], sizes, squared_radii).reshape(-1, TRIALS)
        return cls(squared_radii, quantile(simulated, 1 - false_alarms))

    @property
    def area(self) -> float:
        """The area of an even field whose stars would be as crowded as these."""
        return float(np.pi * self.squared_radii[2] / FRACTIONS[2])

    def passes(self, x: Floats, y: Floats, labels: Integers) -> Mask:
        """Which stars are in a concentrated group."""
        rows, sizes = np.argsort(labels), np.bincount(labels)
        statistic = _statistic(x[rows], y[rows], sizes, self.squared_radii)
        critical = np.interp(sizes, SIZES[: len(self.critical)], self.critical)
        return ((sizes >= SIZES[0]) & (statistic > critical))[labels]


@kernel
def _draws(rows: Integers, size: int, uniform: Floats) -> Integers:
    """The rows of random groups, end to end, each from the first steps of a shuffle: none holds a star twice."""
    stars, drawn = len(rows), np.empty(len(uniform), np.int64)
    for first in range(0, len(uniform), size):
        for i in range(size):
            j = i + int(uniform[first + i] * (stars - i))
            drawn[first + i] = rows[j]
            rows[i], rows[j] = rows[j], rows[i]
    return drawn


def _statistic(x: Floats, y: Floats, sizes: Integers, squared_radii: Floats) -> Floats:
    """For groups laid end to end, the largest excess of Besag's L over the field's, times the group's size."""
    pairs = np.zeros((len(sizes), len(squared_radii)))
    count_pairs(x, y, sizes, squared_radii, pairs)
    fractions = pairs / np.maximum(sizes * (sizes - 1) / 2, 1)[:, None]
    return sizes * (np.sqrt(fractions) - np.sqrt(FRACTIONS)).max(axis=1)


@kernel
def count_pairs(x: Floats, y: Floats, sizes: Integers, squared_radii: Floats, pairs: Floats) -> None:
    """Add to ``pairs[group, radius]`` the group's pairs that are closer than each of the rising radii."""
    largest = end = 0
    for size in sizes:
        largest = max(largest, size)
    # Star i is paired with star i + step, round the group's end, so that every loop is as long as the group.
    twice, squared = np.empty((2, 2 * largest), np.float32), np.empty(BATCH + largest, np.float32)
    for group, size in enumerate(sizes):
        for i in range(size):
            twice[0, i] = twice[0, size + i] = x[end + i] - x[end]
            twice[1, i] = twice[1, size + i] = y[end + i] - y[end]
        end, held = end + size, 0
        for step in range(1, size // 2 + 1):
            count = size if 2 * step < size else step
            for i in unsigned(0, count):
                dx, dy = twice[0, i] - twice[0, i + np.uint64(step)], twice[1, i] - twice[1, i + np.uint64(step)]
                squared[i + np.uint64(held)] = dx * dx + dy * dy
            held += count
            if held >= BATCH or step == size // 2:
                for radius in range(len(squared_radii)):
                    limit, closer = np.float32(squared_radii[radius]), np.float32(0)
                    for i in range(held):
                        closer += np.float32(squared[i] < limit)
                    pairs[group, radius] += closer
                held = 0
