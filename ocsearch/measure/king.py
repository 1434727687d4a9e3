"""King's (1962) profile on a flat background, fitted by maximum likelihood over the real footprint."""

from dataclasses import dataclass
from math import nan

import numpy as np

from ocsearch.candidates import Field
from ocsearch.core.measures import measure
from ocsearch.measure.rings import MIN_STARS, Rings, parsecs_per_arcmin, radii_arcmin
from ocsearch.stars import Floats, Mask

#: Radii are rounded to rings this much wider than the last: the unbinned likelihood, at a cost free of the star count.
RING_GROWTH = 1.06
GRID = 22
#: The gain in ln L over a flat field that shows a cluster; none of 300 blank cones reached it.
MIN_GAIN = 7.0
#: A radius is bounded when the end of its range is worse by this in ln L (2 sigma).
BOUNDED = 2.0


@dataclass(frozen=True)
class King:
    """The radii of King's empirical profile."""

    king_core_radius: float = measure("arcmin", "Core radius of the King profile")
    king_core_radius_error: float = measure("arcmin", "1-sigma uncertainty of king_core_radius")
    king_tidal_radius: float = measure("arcmin", "Tidal radius of the King profile; empty where it is not constrained")
    king_tidal_radius_error: float = measure("arcmin", "1-sigma uncertainty of king_tidal_radius")
    king_core_radius_pc: float = measure("pc", "king_core_radius at the cluster's distance")
    king_tidal_radius_pc: float = measure("pc", "king_tidal_radius at the cluster's distance")
    flags: tuple[str, ...] = ()
    #: The best model, to draw: core and tidal radius, scale and background.
    model: tuple[float, float, float, float] = (nan, nan, nan, nan)

    def density(self, radius_arcmin: Floats) -> Floats:
        """The best model's stars per square arcmin, background included."""
        core, tidal, scale, background = self.model
        return scale * king_profile(radius_arcmin, core, tidal) + background


def king_profile(radius: Floats, core: Floats | float, tidal: Floats | float) -> Floats:
    """Equation 14 of King (1962), without its scale."""
    return np.maximum(1 / np.sqrt(1 + (radius / core) ** 2) - 1 / np.sqrt(1 + (tidal / core) ** 2), 0) ** 2


def fit_king(field: Field, selected: Mask, centre: tuple[float, float], distance_pc: float) -> King:
    """Fit the ``selected`` stars, which must be chosen without regard to position, about (ra, dec).

    The radii are medians of the likelihood over a grid even in their logarithms, with the tidal radius the larger.
    """
    if np.count_nonzero(selected) < MIN_STARS or np.isnan(centre).any():
        return King(flags=("king_not_fitted",))
    radius = radii_arcmin(field, centre)
    extent = float(radius.max())
    least = float(np.clip(np.sort(radius[selected])[2] / 4, 1e-4 * extent, 0.01 * extent))
    edges = np.geomspace(least, extent * (1 + 1e-9), int(np.log(extent / least) / np.log(RING_GROWTH)))
    rings = Rings.count(field, selected, centre, np.append(0, edges))
    if rings.counts.sum() < MIN_STARS:
        return King(flags=("king_not_fitted",))

    cores: Floats = np.geomspace(least, extent, GRID)
    tidals: Floats = np.geomspace(4 * least, 10 * extent, GRID)
    coarse, _ = _likelihood(rings, cores, tidals)
    likely = coarse > coarse.max() - 8
    cores, tidals = _zoom(cores, likely.any(axis=1)), _zoom(tidals, likely.any(axis=0))
    gain, share = _likelihood(rings, cores, tidals)
    if gain.max() < MIN_GAIN:
        return King(flags=("king_not_fitted",))

    posterior = np.exp(gain - gain.max())
    core, core_error = _summary(cores, posterior.sum(axis=1))
    tidal, tidal_error = _summary(tidals, posterior.sum(axis=0))
    flags: tuple[str, ...] = ()
    if gain[[0, -1]].max() > gain.max() - BOUNDED:
        core, core_error, flags = nan, nan, ("king_core_unconstrained",)
    if gain[:, -1].max() > gain.max() - BOUNDED or tidal > extent or tidal_error > tidal:
        tidal, tidal_error, flags = nan, nan, (*flags, "king_tidal_unconstrained")
    i, j = np.unravel_index(gain.argmax(), gain.shape)
    stars, scale = rings.counts.sum(), parsecs_per_arcmin(distance_pc)
    height = share[i, j] * stars / (king_profile(rings.radii, cores[i], tidals[j]) @ rings.areas)
    model = float(cores[i]), float(tidals[j]), float(height), float((1 - share[i, j]) * stars / rings.areas.sum())
    return King(core, core_error, tidal, tidal_error, core * scale, tidal * scale, flags, model)


def _likelihood(rings: Rings, cores: Floats, tidals: Floats) -> tuple[Floats, Floats]:
    """For each pair of radii: ln L against a flat field, and the cluster's share of the stars that maximises it."""
    shape = king_profile(rings.radii, cores[:, None, None], tidals[:, None])
    mean = shape @ rings.areas / rings.areas.sum()
    counts = rings.counts[rings.counts > 0].astype(float)
    excess = shape[..., rings.counts > 0] / np.maximum(mean, 1e-300)[..., None] - 1
    low, high, share = np.zeros(mean.shape), np.ones(mean.shape), np.full(mean.shape, 0.3)
    # Newton's method, which falls back on halving the bracket.
    for _ in range(10):
        term = excess / (1 + share[..., None] * excess)
        slope = term @ counts
        low, high = np.where(slope > 0, share, low), np.where(slope > 0, high, share)
        step = share + slope / np.maximum(term**2 @ counts, 1e-300)
        share = np.where((step >= low) & (step <= high) & (step < 1), step, (low + high) / 2)
    gain = np.log1p(share[..., None] * excess) @ counts
    return np.where(tidals > cores[:, None], gain, -np.inf), share


def _zoom(nodes: Floats, likely: Mask) -> Floats:
    first, last = np.flatnonzero(likely)[[0, -1]]
    return np.geomspace(nodes[max(first - 1, 0)], nodes[min(last + 1, len(nodes) - 1)], GRID)


def _summary(nodes: Floats, weights: Floats) -> tuple[float, float]:
    """The median, and half the central 68% range."""
    below = (np.cumsum(weights) - weights / 2) / weights.sum()
    low, median, high = np.exp(np.interp([0.1587, 0.5, 0.8413], below, np.log(nodes)))
    return float(median), float(high - low) / 2
