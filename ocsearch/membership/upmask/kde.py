"""Kernel density estimates in up to five dimensions, with Scott's bandwidth."""

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.core.quantiles import quantile
from ocsearch.stars import Floats, Integers

#: The kernel is (1 + d²/KDE_DEGREES)^-8: a Student t in five dimensions, which needs no exponential and has wide wings.
MAX_AXES, KDE_DEGREES = 5, 11.0


def density(points: Floats, rows: Integers, at: Integers) -> Floats:
    """The density of ``points[rows]`` at ``points[at]``, up to a factor that depends only on the dimensions.

    A point's own kernel is left out, or every isolated star would have a high density.
    """
    dimensions = points.shape[1]
    lower, upper = quantile(points[rows].T, [0.16, 0.84]).T
    widths = np.maximum((upper - lower) / 2, 1e-6) * len(rows) ** (-1 / (dimensions + 4))
    scaled = np.zeros((MAX_AXES, len(points)), np.float32)
    scaled[:dimensions] = (points / (widths * np.sqrt(KDE_DEGREES))).T
    sums, own = np.empty(len(at)), np.full(len(points), -1)
    own[rows] = np.arange(len(rows))
    _sum_kernels(scaled.take(rows, axis=1), scaled.take(at, axis=1), own[at], sums)
    return sums / (len(rows) * widths.prod())


@kernel
def _sum_kernels(sample: Floats, points: Floats, own: Integers, sums: Floats) -> None:
    """Both tables have a row for each axis, in single precision, so that eight kernels are summed at once."""
    one = np.float32(1)
    for i in range(points.shape[1]):
        total = np.float32(0)
        for j in range(sample.shape[1]):
            base = one
            for axis in range(MAX_AXES):
                offset = sample[axis, j] - points[axis, i]
                base += offset * offset
            # The cap keeps the eighth power clear of subnormal numbers, which are slow.
            value = one / (base if base < np.float32(3e4) else np.float32(3e4))
            value *= value
            value *= value
            total += value * value if j != own[i] else np.float32(0)
        sums[i] = total
