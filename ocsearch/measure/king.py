"""King's (1962) profile on a flat background, fitted by maximum likelihood over the real footprint."""

from dataclasses import dataclass, field, replace
from math import inf, nan

import numpy as np

from ocsearch.candidates import Field
from ocsearch.core.measures import measure
from ocsearch.measure.poisson import PoissonLikelihood
from ocsearch.measure.rings import MIN_PROFILE_STARS, MemberHull, Rings, parsecs_per_arcmin, radii_arcmin
from ocsearch.sky.profiles import king_profile
from ocsearch.stars import Floats, Mask

#: Judgement: rings that grow by this factor give the unbinned likelihood, at a cost free of the star count. The first
#: ends at a quarter of the third star's radius, within these fractions of the field's extent.
RING_GROWTH, FIRST_RING = 1.06, (1e-4, 0.01)
#: Judgement: each radius has this many nodes, up to this many extents for the tidal one, where it acts as no edge. A
#: second grid spans the nodes within this ln L of the best (4 sigma).
GRID, MAX_TIDAL_EXTENTS, ZOOM_LN_L = 22, 10.0, 8.0
#: Judgement: where the search for the cluster's fraction of the stars starts, and its steps; bisection alone gets 0.1%.
START_FRACTION, NEWTON_STEPS = 0.3, 10
#: The gain in ln L over a flat field that shows a cluster; none of 300 blank cones reached it.
MIN_KING_GAIN = 7.0
#: The loss of ln L at 2 sigma.
TWO_SIGMA_LN_L = 2.0
#: Judgement: a weak log-normal prior on tidal over core radius, as its median and its width in ln: 95% from 1.1 to 60.
CONCENTRATION_PRIOR = (8.0, 1.0)
#: Judgement: the number of field stars, being a sum of probabilities, has errors of these fractions of itself and of
#: all the stars, besides Poisson's.
BACKGROUND_ERRORS = (0.2, 0.02)
#: The last hundredth of a King profile's stars lie in the outer quarter of its radius. So stars show no edge that lies
#: beyond this many times the farthest member.
EDGE_REACH = 1.3
#: Judgement: this many draws stand for the posterior.
KING_DRAWS = 32


@dataclass(frozen=True)
class King:
    """The radii of King's empirical profile."""

    king_core_radius: float = measure("arcmin", "Core radius of the King profile")
    king_core_radius_error: float = measure("arcmin", "1-sigma uncertainty of king_core_radius")
    king_tidal_radius: float = measure("arcmin", "Tidal radius of the King profile, where the stars show the edge")
    king_tidal_radius_error: float = measure("arcmin", "1-sigma uncertainty of king_tidal_radius")
    king_tidal_radius_lower_limit: float = measure("arcmin", "Where king_tidal_radius is empty, its 2-sigma limit")
    king_core_radius_pc: float = measure("pc", "king_core_radius at the cluster's distance")
    king_tidal_radius_pc: float = measure("pc", "king_tidal_radius at the cluster's distance")
    king_core_radius_upper_limit: float = measure("arcmin", "Where crowding hides the centre, the 2-sigma limit")
    flags: tuple[str, ...] = ()
    #: The best model, to draw: core and tidal radius, amplitude and background.
    model: tuple[float, float, float, float] = (nan, nan, nan, nan)
    #: Rows of core and tidal radius, drawn from the posterior.
    draws: Floats = field(default_factory=lambda: np.empty((0, 2)), compare=False, repr=False)

    def with_core_as_limit(self) -> "King":
        """For a centre that may lack stars, which widens the core."""
        limit = self.king_core_radius + 2 * self.king_core_radius_error
        blank = replace(self, king_core_radius=nan, king_core_radius_error=nan, king_core_radius_pc=nan)
        return replace(blank, king_core_radius_upper_limit=limit)

    def density(self, radius_arcmin: Floats) -> Floats:
        """The best model's stars per square arcmin, background included."""
        core, tidal, amplitude, background = self.model
        return amplitude * king_profile(radius_arcmin, core, tidal) + background


def fit_king(
    field: Field,
    selected: Mask,
    centre: tuple[float, float],
    distance_pc: float,
    background: float = nan,
    farthest_member: float = inf,
    lost_core: float = 0.0,
) -> King:
    """Fit the ``selected`` stars, which must be chosen without regard to position, about (ra, dec).

    The radii are medians of the posterior over a grid even in their logarithms, with the tidal radius the larger.
    ``background`` is how many of the stars are the field's, if their motions and colours have told that. It lets the
    profile's own curve be followed in a cluster that fills its field. ``farthest_member`` and ``lost_core`` are radii
    in arcmin; within the second, stars are missing, so it is left out and no core radius is given.
    """
    if np.count_nonzero(selected) < MIN_PROFILE_STARS or np.isnan(centre).any():
        return King(flags=("king_not_fitted",))
    radius = radii_arcmin(field, centre)
    extent = float(radius.max())
    first = float(np.clip(np.sort(radius[selected])[2] / 4, *np.multiply(FIRST_RING, extent)))
    edges = np.geomspace(first, extent * (1 + 1e-9), int(np.log(extent / first) / np.log(RING_GROWTH)))
    rings = Rings.count(field, selected, centre, np.append(0, edges))
    is_whole = rings.edges[:-1] >= lost_core
    rings = replace(rings, counts=rings.counts * is_whole, areas=rings.areas * is_whole)
    if (n := rings.counts.sum()) < MIN_PROFILE_STARS:
        return King(flags=("king_not_fitted",))

    variance = (BACKGROUND_ERRORS[0] * background) ** 2 + background + (BACKGROUND_ERRORS[1] * n) ** 2
    prior_fraction, precision = (1 - background / n, n**2 / variance) if background >= 0 else (0.0, 0.0)
    cores: Floats = np.geomspace(first, extent, GRID)
    tidals: Floats = np.geomspace(4 * first, MAX_TIDAL_EXTENTS * extent, GRID)
    coarse, _ = _likelihood(rings, cores, tidals, prior_fraction, precision)
    likely = coarse > coarse.max() - ZOOM_LN_L
    cores, tidals = _zoom(cores, likely.any(axis=1)), _zoom(tidals, likely.any(axis=0))
    gain, fraction = _likelihood(rings, cores, tidals, prior_fraction, precision)
    if (gain + precision * (fraction - prior_fraction) ** 2 / 2).flat[gain.argmax()] < MIN_KING_GAIN:
        return King(flags=("king_not_fitted",))

    ln_prior = -((np.log(tidals / cores[:, None] / CONCENTRATION_PRIOR[0]) / CONCENTRATION_PRIOR[1]) ** 2) / 2
    posterior = np.exp(gain - gain.max() + ln_prior)
    core, core_error, _ = _summary(cores, posterior.sum(axis=1))
    tidal, tidal_error, limit = _summary(tidals, posterior.sum(axis=0))
    flags: tuple[str, ...] = ()
    if lost_core or gain[[0, -1]].max() > gain.max() - TWO_SIGMA_LN_L:
        core, core_error, flags = nan, nan, ("king_core_unconstrained",)
    # The hull of a list ends at its last member, but a field must reach beyond the edge to show it.
    farthest = min(EDGE_REACH * farthest_member, extent * (EDGE_REACH if isinstance(field, MemberHull) else 1))
    if gain[:, -1].max() > gain.max() - TWO_SIGMA_LN_L or tidal > farthest or tidal_error > tidal:
        tidal, tidal_error, flags = nan, nan, (*flags, "king_tidal_unconstrained")
    limit = min(limit, extent) if np.isnan(tidal) else nan
    i, j = np.unravel_index(posterior.argmax(), gain.shape)
    scale = parsecs_per_arcmin(distance_pc)
    amplitude = fraction[i, j] * n / (king_profile(rings.radii, cores[i], tidals[j]) @ rings.areas)
    model = float(cores[i]), float(tidals[j]), float(amplitude), float((1 - fraction[i, j]) * n / rings.areas.sum())
    below = np.cumsum(posterior.T) / posterior.sum()
    j_drawn, i_drawn = np.divmod(below.searchsorted((np.arange(KING_DRAWS) + 0.5) / KING_DRAWS), GRID)
    draws = np.column_stack([cores[i_drawn], tidals[j_drawn]])
    return King(core, core_error, tidal, tidal_error, limit, core * scale, tidal * scale, nan, flags, model, draws)


def _likelihood(rings: Rings, cores: Floats, tidals: Floats, prior: float, precision: float) -> tuple[Floats, Floats]:
    """For each pair of radii: ln L against a flat field, and the cluster's fraction f of the stars that maximises it.

    The density is 1 - f + f profile / its mean over the sky, in units of the stars' mean density, since the likeliest
    model holds as many stars as were seen. f has a Gaussian ``prior``.
    """
    (core, tidal), n, is_seen = np.nonzero(tidals > cores[:, None]), rings.counts.sum(), rings.counts > 0
    shape = king_profile(rings.radii, cores[core, None], tidals[tidal, None])
    mean = shape @ (rings.areas / rings.areas.sum())
    # The integral is linear in the density, so the whole sky is one node. An empty ring adds to nothing else.
    likelihood = PoissonLikelihood(rings.counts[is_seen].astype(float), np.array([n], float))
    excess, on_average = shape[:, is_seen] / np.maximum(mean, 1e-300)[:, None] - 1, -1.0 * (mean[:, None] == 0)
    low, high, fraction = np.zeros(len(mean)), np.ones(len(mean)), np.full(len(mean), START_FRACTION)
    # Newton's method, which falls back on bisection.
    for _ in range(NEWTON_STEPS):
        relative = excess / (1 + fraction[:, None] * excess)
        slope = relative @ likelihood.counts - n * on_average[:, 0] - precision * (fraction - prior)
        low, high = np.where(slope > 0, fraction, low), np.where(slope > 0, high, fraction)
        step = fraction + slope / np.maximum(relative**2 @ likelihood.counts + precision, 1e-300)
        fraction = np.where((step >= low) & (step <= high) & (step < 1), step, (low + high) / 2)
    gains, fractions = np.full((len(cores), len(tidals)), -np.inf), np.zeros((len(cores), len(tidals)))
    over_flat = likelihood(1 + fraction[:, None] * excess, 1 + fraction[:, None] * on_average) + n
    gains[core, tidal], fractions[core, tidal] = over_flat - precision * (fraction - prior) ** 2 / 2, fraction
    return gains, fractions


def _zoom(nodes: Floats, likely: Mask) -> Floats:
    first, last = np.flatnonzero(likely)[[0, -1]]
    return np.geomspace(nodes[max(first - 1, 0)], nodes[min(last + 1, len(nodes) - 1)], GRID)


def _summary(nodes: Floats, weights: Floats) -> tuple[float, float, float]:
    """The median, half the central 68% range, and the lower limit at 2 sigma."""
    below = (np.cumsum(weights) - weights / 2) / weights.sum()
    limit, low, median, high = np.exp(np.interp([0.0228, 0.1587, 0.5, 0.8413], below, np.log(nodes)))
    return float(median), float(high - low) / 2, float(limit)
