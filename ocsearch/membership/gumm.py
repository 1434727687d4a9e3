"""GUMM: a Gaussian on a uniform background, fitted to positions on the sky (Pera et al. 2021)."""

from dataclasses import dataclass

import numpy as np

from ocsearch.kernels import kernel
from ocsearch.stars import Floats

MAX_ROUNDS = 100
#: The fit stops when ln L gains less than this in a round.
TOLERANCE = 0.02
#: The Gaussian's variance is padded by this share of the field's area, so that it cannot collapse on a few stars.
VARIANCE_FLOOR = 2e-5


@dataclass(frozen=True)
class Gumm:
    """A fitted mixture."""

    #: Of each star's belonging to the Gaussian.
    probability: Floats
    #: The Gaussian's centre.
    x: float
    y: float
    #: ln L over that of the background alone.
    gain: float


def gumm(x: Floats, y: Floats, area: float, centre: tuple[float, float], width: float) -> Gumm:
    """Fit stars spread over ``area`` by expectation-maximisation, from a round Gaussian at ``centre``."""
    probability = np.empty(len(x))
    dx, dy, gain = _fit(x - centre[0], y - centre[1], area, width**2 + VARIANCE_FLOOR * area, probability)
    return Gumm(probability, centre[0] + dx, centre[1] + dy, gain)


@kernel
def _fit(x: Floats, y: Floats, area: float, variance: float, probability: Floats) -> tuple[float, float, float]:
    share, x0, y0, xx, xy, yy, gain = 0.5, 0.0, 0.0, variance, 0.0, variance, -np.inf
    for _ in range(MAX_ROUNDS):
        determinant = xx * yy - xy * xy
        height = share * area / (2 * np.pi * np.sqrt(determinant))
        previous, gain = gain, 0.0
        total = sx = sy = sxx = sxy = syy = 0.0
        for i in range(len(x)):
            dx, dy = x[i] - x0, y[i] - y0
            gaussian = height * np.exp(-0.5 * (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant)
            density = gaussian + 1 - share
            weight = probability[i] = gaussian / density
            gain += np.log(density)
            total, sx, sy = total + weight, sx + weight * x[i], sy + weight * y[i]
            sxx, sxy, syy = sxx + weight * x[i] ** 2, sxy + weight * x[i] * y[i], syy + weight * y[i] ** 2
        if gain - previous < TOLERANCE or total < 1:
            break
        share, x0, y0 = min(total / len(x), 0.999), sx / total, sy / total
        xx = sxx / total - x0 * x0 + VARIANCE_FLOOR * area
        yy = syy / total - y0 * y0 + VARIANCE_FLOOR * area
        xy = sxy / total - x0 * y0
    return x0, y0, gain
