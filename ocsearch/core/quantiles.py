"""Quantiles of small samples. NumPy's own spend longer on their arguments than these do in all."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def quantile(values: ArrayLike, levels: Any) -> Any:
    """`np.quantile` along the last axis, which must not be empty. With several levels, they run along that axis."""
    ranked = np.sort(values)
    last = ranked.shape[-1] - 1
    place = np.multiply(levels, last)
    below = place.astype(int)
    low, high = ranked[..., below], ranked[..., np.minimum(below + 1, last)]
    found = low + (high - low) * (place - below)
    is_blank = np.isnan(ranked[..., last if place.ndim == 0 else [last]])
    return np.where(is_blank, np.nan, found)[()] if is_blank.any() else found[()]


def median(values: ArrayLike) -> Any:
    """`np.median` along the last axis. That of an empty row is NaN, and a table must have a column."""
    ranked = np.sort(values)
    n = ranked.shape[-1]
    if ranked.ndim == 1:
        return (ranked[(n - 1) // 2] + ranked[n // 2]) / 2 if n and ranked[-1] == ranked[-1] else np.nan
    return np.where(np.isnan(ranked[..., -1]), np.nan, (ranked[..., (n - 1) // 2] + ranked[..., n // 2]) / 2)[()]


def weighted_quantile(values: NDArray, weights: NDArray, levels: Any) -> Any:
    """The lowest values at or under which these shares of the weight lie: NumPy's method "inverted_cdf"."""
    order = values.argsort()
    below = weights[order].cumsum()
    return values[order[(below / below[-1]).searchsorted(levels)]]
