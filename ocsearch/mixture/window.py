"""The range of motion and parallax to which a table was cut, and how much of a Student t lies inside it.

Dividing each density by that share makes a cut part of the model. No cut need be detected: where there is none, the
table's own extremes lie far out in every tail.
"""

from dataclasses import dataclass
from math import exp, sqrt
from typing import Self

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.stars import Floats

#: The logistic curve of this slope is the Student t's distribution function to within 0.005.
_SLOPE = 1.62


@dataclass(frozen=True)
class Window:
    """Limits on both motions and the parallax."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        """The stars' extremes, and the two mean gaps by which a sample falls short of its limits."""
        low, high = values.min(axis=1), values.max(axis=1)
        pad = 2 * (high - low) / values.shape[1] + 1e-3
        return cls(low - pad, high + pad)

    def share(self, mean: Floats, spread: Floats, errors: Floats, widest: Floats | None = None) -> Floats:
        """For each star, the share of a component that its ``errors`` leave inside.

        Both are packed covariances. ``widest`` are the greatest of the errors, if they are at hand.
        """
        share, nearest = np.ones(errors.shape[1], errors.dtype), np.minimum(mean - self.low, self.high - mean)
        widest = errors[:3].max(axis=1, initial=0) if widest is None else widest
        for axis in np.flatnonzero(nearest**2 < 9 * (spread[:3] + widest[:3])):
            # Most stars are measured so well that the limits lie beyond 10 sigma, and take nothing.
            cut = np.flatnonzero(errors[axis] > float(nearest[axis] ** 2 / 100 - spread[axis]))
            per_width = _SLOPE / 2 / np.sqrt(float(spread[axis]) + errors[axis, cut])
            above, below = float(self.high[axis] - mean[axis]), float(mean[axis] - self.low[axis])
            # tanh(x / 2) is 2 expit(x) - 1, and numpy's vectorises.
            share[cut] = np.maximum(share[cut] * (np.tanh(above * per_width) + np.tanh(below * per_width)) / 2, 1e-6)
        return share


@kernel
def inside(low: float, high: float, mean: float, variance: float) -> tuple[float, float, float]:
    """The share between two limits, the derivative of its ln by the mean, and twice that by the variance."""
    width = sqrt(variance) / _SLOPE
    low, high = (low - mean) / width, (high - mean) / width
    below, above = 1 / (1 + exp(-low)) if low > -30 else 0.0, 1 / (1 + exp(high)) if high < 30 else 0.0
    share, at_low, at_high = max(1 - below - above, 1e-6), below * (1 - below), above * (1 - above)
    return share, (at_low - at_high) / (width * share), (low * at_low - high * at_high) / (variance * share)
