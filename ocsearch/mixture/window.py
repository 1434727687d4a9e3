"""The range of motion and parallax to which a table was cut, and how much of a Student t lies inside it.

Dividing each density by that share makes a cut part of the model. No cut need be detected: where there is none, the
table's own extremes lie far out in every tail.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from ocsearch.stars import Floats

#: The logistic curve of this slope is the Student t's distribution function to within 0.005.
_SLOPE = 1.62


@dataclass(frozen=True)
class Window:
    """Limits on both motions and the parallax. Means and variances run along their last axis in that order."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        """The stars' extremes, and the two mean gaps by which a sample falls short of its limits."""
        low, high = values.min(axis=1), values.max(axis=1)
        pad = 2 * (high - low) / values.shape[1] + 1e-3
        return cls(low - pad, high + pad)

    def inside(self, mean: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
        """The share on each axis, the derivative of its ln by the mean, and twice that by the variance."""
        width = np.sqrt(variances) / _SLOPE
        low, high = (self.low - mean) / width, (self.high - mean) / width
        below, above = expit(low), expit(-high)
        share, at_low, at_high = np.maximum(1 - below - above, 1e-6), below * (1 - below), above * (1 - above)
        return share, (at_low - at_high) / (width * share), (low * at_low - high * at_high) / (variances * share)

    def share(self, mean: Floats, spread: Floats, errors: Floats) -> Floats:
        """For each star, the share of a component that its ``errors`` leave inside. Both are packed covariances."""
        share = np.ones(errors.shape[1])
        for axis in range(3 if len(share) else 0):
            if min(mean[axis] - self.low[axis], self.high[axis] - mean[axis]) ** 2 < 9 * (
                spread[axis] + errors[axis].max()
            ):
                width = np.sqrt(spread[axis] + errors[axis]) / _SLOPE
                share *= expit((self.high[axis] - mean[axis]) / width) - expit((self.low[axis] - mean[axis]) / width)
        return np.maximum(share, 1e-6)
