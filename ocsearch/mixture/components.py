"""The kernels of `background`: a mixture of Student t components, each widened by the star's own errors.

That is extreme deconvolution (Bovy et al. 2011). No component may be as cold as a cluster, so a cluster stands out
even where it fills the field.

The last component is the spurious solutions: distant stars' motions, with parallaxes scattered widely about zero. It
is even in the parallax's sign, so the negative tail fixes its rate in each bin of G, apart for the suspect stars.
"""

from math import hypot
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel, unsigned
from ocsearch.gaia.quality import FAINT_G
from ocsearch.mixture.sample import BINS, G_CENTRES
from ocsearch.mixture.student import UNPACK, density, invert, sums
from ocsearch.mixture.window import inside
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Integers

#: Least width of a component: the youngest disc stars still differ by 6 km/s, and lie at all distances.
LEAST_KM_S, LEAST_MAS_YR, LEAST_DEPTH, LEAST_MAS = 6.0, 0.15, 0.15, 0.02
#: Spurious parallaxes scatter by at least this, and their stars' mean motion is a distant star's (Rybizki et al. 2022).
SPURIOUS_MAS, SPURIOUS_MAS_YR = 3.0, 10.0
#: Their largest share among the bright stars, which keeps that component from describing a slow, nearby cluster.
MOST_SPURIOUS_IF_BRIGHT = 1e-4
#: Each bin of G has its own shares of the components, and so have its suspect stars.
KINDS = 2 * BINS
#: Suspect stars that are not spurious move as the sound ones do, with the weight of this many stars. Else a cluster's
#: binaries, if they are most of the suspects, would make the field look like themselves.
LIKE_THE_SOUND = 200.0
#: The least determinant of a component's correlations.
THINNEST = 1e-4
#: The least density, for a star so fast that single precision holds no component's.
TINY = 1e-37
_IS_BRIGHT = np.tile(G_CENTRES < FAINT_G, 2)


class Components(NamedTuple):
    """Shares of shape (components, kinds), means and packed spreads."""

    shares: Floats
    means: Floats
    spreads: Floats


class Chosen(NamedTuple):
    """The stars that are fitted, in single precision and in rising order of kind."""

    values: Floats
    errors: Floats
    weights: Floats
    #: Where each kind begins, and its usual variances.
    starts: Integers
    usual_errors: Floats

    @classmethod
    def of(cls, values: Floats, errors: Floats, kind: Integers, weights: Floats) -> "Chosen":
        starts = kind.searchsorted(np.arange(KINDS + 1))
        usual = np.exp([np.bincount(kind, each, KINDS) / np.maximum(np.diff(starts), 1) for each in np.log(errors[:3])])
        return cls(values.astype(np.float32), errors.astype(np.float32), weights.astype(np.float32), starts, usual)


@kernel
def fitted(start: Components, stars: Chosen, low: Floats, high: Floats, steps: int) -> Components:
    """Expectation-maximisation within a window's limits."""
    shares, means, spreads = start.shares.copy(), start.means.copy(), start.spreads.copy()
    seen, pulls = np.empty(shares.shape, np.float32), np.empty((*shares.shape, 2, 3))
    for step in range(steps + 1):
        for c in range(len(means)):
            _allow(means[c], spreads[c], low, high, c == len(means) - 1)
        if step == steps:
            break
        for c in range(len(means)):
            for k in range(KINDS):
                share = shares[c, k]
                for a in range(3):
                    variance = spreads[c, a] + stars.usual_errors[a, k]
                    part, pulls[c, k, 0, a], pulls[c, k, 1, a] = inside(low[a], high[a], means[c, a], variance)
                    share /= part
                seen[c, k] = share
        counts, gradient, information, by_spread = expected(seen, _single(means), _single(spreads), stars)
        for c in range(len(means)):
            for k in range(KINDS):
                for a in range(3):
                    gradient[c, a] -= counts[c, k] * pulls[c, k, 0, a]
                    by_spread[c, a] -= counts[c, k] * pulls[c, k, 1, a]
            _move(means[c], spreads[c], gradient[c], information[c], by_spread[c], counts[c].sum() + 1)
        _share_out(counts, shares)
    return Components(shares, means, spreads)


@kernel
def _single(values: Floats) -> Floats:
    result = np.empty(values.shape, np.float32)
    for i in range(len(values)):
        for j in range(values.shape[1]):
            result[i, j] = values[i, j]
    return result


@kernel
def expected(shares: Floats, means: Floats, spreads: Floats, stars: Chosen) -> tuple[Floats, Floats, Floats, Floats]:
    """Each component's stars of each kind, and the first three of its `sums`."""
    values, errors, weights, starts, _ = stars
    parts, scale = np.empty((len(means), len(weights)), np.float32), np.full(len(weights), TINY, np.float32)
    for c in range(len(means)):
        own = density(values, errors, means[c], spreads[c])[0]
        for k in range(KINDS):
            share = shares[c, k]
            for i in unsigned(starts[k], starts[k + 1]):
                parts[c, i] = share * own[i]
                scale[i] += share * own[i]
    for i in range(len(weights)):
        scale[i] = weights[i] / scale[i]
    counts, packed = np.empty(shares.shape), np.empty((3, len(means), 6))
    for c in range(len(means)):
        part = parts[c]
        for k in range(KINDS):
            count = np.float32(0)
            for i in unsigned(starts[k], starts[k + 1]):
                part[i] *= scale[i]
                count += part[i]
            counts[c, k] = count
        found = sums(values, errors, means[c], spreads[c], part)
        for j in range(6):
            packed[0, c, j], packed[1, c, j], packed[2, c, j] = found[0][j % 3], found[1][j], found[2][j]
    return counts, packed[0], packed[1], packed[2]


@kernel
def _move(mean: Floats, spread: Floats, g: Floats, h: Floats, by_spread: Floats, stars: float) -> None:
    """A scoring step in the mean, from its gradient and information; and spread += spread by_spread spread / stars."""
    inverse, before = invert(h[0] + 1e-9, h[1] + 1e-9, h[2] + 1e-9, h[3], h[4], h[5]), spread.copy()
    for i in range(3):
        for j in range(3):
            mean[i] += inverse[UNPACK[i, j]] * g[j]
            for k in range(3 * (i <= j)):
                for m in range(3):
                    spread[UNPACK[i, j]] += (
                        before[UNPACK[i, k]] * by_spread[UNPACK[k, m]] * before[UNPACK[m, j]] / stars
                    )


@kernel
def _share_out(counts: Floats, shares: Floats) -> None:
    """Turn the components' stars of each kind into their shares of it."""
    last, everyone = len(counts) - 1, counts.sum() + 1e-9
    for c in range(last + 1):
        # Five stars' worth of the overall shares keeps a nearly empty bin from ruling anything out.
        overall = 5 * counts[c].sum() / everyone + 1e-3
        for k in range(KINDS):
            shares[c, k] = counts[c, k] + overall
    for b in range(BINS):
        sound, suspect = shares[:last, b].sum(), shares[:last, BINS + b].sum()
        for c in range(last):
            with_prior = shares[c, BINS + b] + LIKE_THE_SOUND * shares[c, b] / sound
            shares[c, BINS + b] = with_prior * suspect / (suspect + LIKE_THE_SOUND)
    for k in range(KINDS):
        others = shares[:last, k].sum()
        if _IS_BRIGHT[k]:
            shares[last, k] = MOST_SPURIOUS_IF_BRIGHT * others
        total = others + shares[last, k]
        for c in range(last + 1):
            shares[c, k] /= total


@kernel
def _allow(mean: Floats, spread: Floats, low: Floats, high: Floats, is_spurious: bool) -> None:
    """Hold a mean within the window, and raise its spread to the least width along every axis."""
    for a in range(3):
        mean[a] = min(max(mean[a], low[a]), high[a])
        if is_spurious:
            mean[a] = min(max(mean[a], -SPURIOUS_MAS_YR), SPURIOUS_MAS_YR) * (a < 2)
    parallax = max(mean[2], 0.0)
    motion = hypot(LEAST_KM_S * parallax / KM_S_PER_AU_YR, LEAST_MAS_YR)
    least = motion, motion, SPURIOUS_MAS if is_spurious else hypot(LEAST_DEPTH * parallax, LEAST_MAS)
    is_cut, scaled = np.empty(3, np.bool_), np.empty((3, 3))
    for a in range(3):
        is_cut[a] = inside(low[a], high[a], mean[a], max(spread[a], least[a] ** 2))[0] < 0.8
    for i in range(3):
        for j in range(3):
            # The window's shares are taken axis by axis, so two axes that it cuts cannot be correlated.
            is_free = i == j or not ((is_cut[i] and is_cut[j]) or (is_spurious and max(i, j) == 2))
            scaled[i, j] = is_free * spread[UNPACK[i, j]] / (least[i] * least[j])
    variances, axes = np.linalg.eigh(scaled)
    for i in range(3):
        for j in range(3):
            spread[UNPACK[i, j]] = 0.0
            for k in range(3):
                spread[UNPACK[i, j]] += axes[i, k] * max(variances[k], 1.0) * axes[j, k] * least[i] * least[j]
    # Single precision cannot invert a needle or a sheet, such as a component of very fast stars along one line.
    while (
        1 / invert(spread[0], spread[1], spread[2], spread[3], spread[4], spread[5])[-1]
        < THINNEST * spread[0] * spread[1] * spread[2]
    ):
        for k in range(3, 6):
            spread[k] *= 0.995
