"""k-means for very many small groups in few dimensions."""

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.stars import Floats, Integers

#: UPMASK wants a different partition each run, not the best one, so Lloyd's rounds stop early.
ROUNDS = 3


def kmeans(points: Floats, groups: int, rng: np.random.Generator) -> Integers:
    """Each point's group, starting from ``groups`` of the points drawn at random. A group may end up empty."""
    points = np.ascontiguousarray(points, np.float64)
    centres = points[rng.choice(len(points), groups, replace=False)]
    for _ in range(ROUNDS - 1):
        labels = nearest(points, centres)
        sizes = np.bincount(labels)
        sums = np.column_stack([np.bincount(labels, axis) for axis in points.T])
        centres = sums[sizes > 0] / sizes[sizes > 0, None]
    return nearest(points, centres)


def nearest(points: Floats, centres: Floats) -> Integers:
    """The row of the centre nearest to each point."""
    order = np.argsort(centres[:, 0], kind="stable")
    labels = np.searchsorted(centres[order, 0], points[:, 0])
    _sweep(points, centres[order], labels)
    return order[labels]


@kernel
def _sweep(points: Floats, centres: Floats, labels: Integers) -> None:
    """Walk both ways along the centres, sorted on the first axis, until that axis alone rules the rest out."""
    for i in range(len(points)):
        start, best = labels[i], np.inf
        for step in (1, -1):
            j = start if step > 0 else start - 1
            while 0 <= j < len(centres):
                squared = (points[i, 0] - centres[j, 0]) ** 2
                if squared > best:
                    break
                for axis in range(1, points.shape[1]):
                    squared += (points[i, axis] - centres[j, axis]) ** 2
                if squared < best:
                    labels[i], best = j, squared
                j += step
