"""The field: how stars of each magnitude are spread in motion and parallax.

A mixture of Student t components, each widened by the star's own errors (extreme deconvolution, Bovy et al. 2011).
No component may be as cold as a cluster, so a cluster stands out even where it fills the field.

The last component is the spurious solutions: distant stars' motions, with parallaxes scattered widely about zero. It
is even in the parallax's sign, so the negative tail fixes its rate in each bin of G, apart for the suspect stars.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.gaia.quality import FAINT_G
from ocsearch.mixture.sample import BINS, G_CENTRES, Sample
from ocsearch.mixture.student import PACK, UNPACK, density, sums
from ocsearch.mixture.window import Window
from ocsearch.stars import KM_S_PER_AU_YR, Floats, Integers

#: Least width of a component: the youngest disc stars still differ by 6 km/s, and lie at all distances.
LEAST_KM_S, LEAST_MAS_YR, LEAST_DEPTH, LEAST_MAS = 6.0, 0.15, 0.15, 0.02
#: This many stars fix a bin's shares to a few per cent, which is far inside what the twin takes up.
STARS_A_BIN = 2000
#: A slab of parallax starts three components of nine numbers each, and so needs this many stars.
STARS_A_SLAB = 500
#: The cost grows with the components, and seven slabs already follow the motions' drift with distance.
MOST_SLABS = 7
#: The fit need not converge, since the twin takes up what is left; a fixed count keeps its cost known.
STEPS = 30
#: Spurious parallaxes scatter by at least this, and their stars' mean motion is a distant star's (Rybizki et al. 2022).
SPURIOUS_MAS, SPURIOUS_MAS_YR = 3.0, 10.0
#: Their largest share among the bright stars, which keeps that component from describing a slow, nearby cluster.
MOST_SPURIOUS_IF_BRIGHT = 1e-4
#: Each bin of G has its own shares of the components, and so have its suspect stars.
KINDS = 2 * BINS
#: Suspect stars that are not spurious move as the sound ones do, with the weight of this many stars. Else a cluster's
#: binaries, if they are most of the suspects, would make the field look like themselves.
LIKE_THE_SOUND = 200.0
_IS_BRIGHT = np.tile(G_CENTRES < FAINT_G, 2)


class Components(NamedTuple):
    """Shares of shape (components, kinds), means and packed spreads."""

    shares: Floats
    means: Floats
    spreads: Floats


class _Chosen(NamedTuple):
    """The stars that are fitted, in rising order of kind."""

    values: Floats
    errors: Floats
    kind: Integers
    weights: Floats


@dataclass(frozen=True)
class Background:
    """The field as one candidate cluster sees it, star by star."""

    #: The probability density of the star's motion and parallax if it is not that cluster's.
    density: Floats
    #: The probability that no other cluster holds the star.
    free: Floats
    components: Components

    @classmethod
    def fit(cls, sample: Sample, taken: Floats | None = None, steps: int = STEPS, start: Self | None = None) -> Self:
        """Model the field of a sample; ``taken`` is each star's probability of being in any cluster."""
        kind = sample.g_bin + BINS * sample.is_suspect
        chosen = np.concatenate([_thinned(np.flatnonzero(kind == index), sample) for index in range(KINDS)])
        weights = np.ones(len(chosen)) if taken is None else 1 - taken[chosen]
        values, errors = sample.values.take(chosen, 1), sample.errors.take(chosen, 1)
        weights = np.maximum(weights, 1e-6)
        components = start.components if start else _first_guess(values, errors, weights)
        components = _fit(components, _Chosen(values, errors, kind[chosen], weights), sample.window, steps)
        total = np.zeros(len(sample))
        for share, mean, spread in zip(*components, strict=True):
            inside = sample.window.share(mean, spread, sample.errors)
            total += share[kind] * density(sample.values, sample.errors, mean, spread)[0] / inside
        return cls(total, np.ones(len(sample)), components)

    def without(self, claims: Iterable[tuple[Integers, Floats]]) -> Self:
        """The background once clusters have claimed stars with some probability: their density joins the field's."""
        total, free = self.density.copy(), self.free.copy()
        for stars, probability in claims:
            left = np.maximum(1 - probability, 1e-9)
            total[stars] /= left
            free[stars] *= left
        return replace(self, density=total, free=free)


def _thinned(stars: Integers, sample: Sample) -> Integers:
    """An even selection by row, so that it does not depend on where the field points."""
    stars = stars[np.argsort(sample.rows[stars])]
    return stars[:: len(stars) // STARS_A_BIN + 1]


def _fit(start: Components, stars: _Chosen, window: Window, steps: int) -> Components:
    """Expectation-maximisation within the window."""
    (shares, means, spreads), in_kind = start, np.maximum(np.bincount(stars.kind, minlength=KINDS), 1)
    usual_errors = np.exp([np.bincount(stars.kind, each, KINDS) / in_kind for each in np.log(stars.errors[:3])]).T
    matrices, starts = spreads[:, UNPACK], stars.kind.searchsorted(np.arange(KINDS + 1))
    for _ in range(steps):
        means, spreads = _allowed(means, matrices, window)
        inside, by_mean, by_variance = window.inside(means[:, None], spreads[:, None, :3] + usual_errors)
        counts, gradient, *packed = _expected(Components(shares / inside.prod(axis=2), means, spreads), stars, starts)
        information, spread_gradient = (each[:, UNPACK] for each in packed)
        gradient -= np.einsum("ck,cka->ca", counts, by_mean)
        spread_gradient -= np.einsum("ck,cka->ca", counts, by_variance)[..., None] * np.eye(3)
        held = counts.sum(axis=1) + 1e-9
        # Five stars' worth of the overall shares keeps a nearly empty bin from ruling anything out.
        shares = counts + 5 * (held / held.sum())[:, None] + 1e-3
        sound, suspect = np.split(shares[:-1], 2, axis=1)
        suspect += LIKE_THE_SOUND * sound / sound.sum(axis=0)
        suspect *= 1 - LIKE_THE_SOUND / suspect.sum(axis=0)
        shares[-1] = np.where(_IS_BRIGHT, MOST_SPURIOUS_IF_BRIGHT * shares[:-1].sum(axis=0), shares[-1])
        shares /= shares.sum(axis=0)
        means = means + np.linalg.solve(information + 1e-9 * np.eye(3), gradient[..., None])[..., 0]
        matrices = spreads[:, UNPACK]
        matrices = matrices + matrices @ (spread_gradient / (held + 1)[:, None, None]) @ matrices
    return Components(shares, *_allowed(means, matrices, window))


@kernel
def _expected(components: Components, stars: _Chosen, starts: Integers) -> tuple[Floats, Floats, Floats, Floats]:
    """Each component's stars of each kind, and the first three of its `sums`. A kind begins at its ``starts``."""
    (shares, means, spreads), (values, errors, _, weights) = components, stars
    parts, total = np.empty((len(means), len(weights))), np.zeros(len(weights))
    for c in range(len(means)):
        own = density(values, errors, means[c], spreads[c])[0]
        for k in range(KINDS):
            run = slice(starts[k], starts[k + 1])
            share, given, part, summed = shares[c, k], own[run], parts[c, run], total[run]
            for i in range(len(part)):
                part[i] = share * given[i]
                summed[i] += part[i]
    counts, packed, scale = np.empty(shares.shape), np.empty((3, len(means), 6)), weights / total
    for c in range(len(means)):
        part = parts[c] * scale
        for k in range(KINDS):
            counts[c, k] = part[starts[k] : starts[k + 1]].sum()
        found = sums(values, errors, means[c], spreads[c], part)
        for j in range(6):
            packed[0, c, j], packed[1, c, j], packed[2, c, j] = found[0][j % 3], found[1][j], found[2][j]
    return counts, packed[0, :, :3], packed[1], packed[2]


def _first_guess(values: Floats, errors: Floats, weights: Floats) -> Components:
    """Three components in each slab of parallax: one to either side along the motions' long axis, and a wide one.

    The spurious one comes last.
    """
    usable = np.flatnonzero((errors[2] <= np.quantile(errors[2], 0.7)) & (weights >= np.median(weights).clip(max=0.5)))
    usable = usable[np.argsort(values[2, usable], kind="stable")]
    means, matrices = [], []
    for slab in np.array_split(usable, np.clip(len(usable) // STARS_A_SLAB, 2, MOST_SLABS)):
        centre = np.median(values[:, slab], axis=1)
        offsets = values[:, slab] - centre[:, None]
        distance = np.hypot(offsets[0], offsets[1])
        offsets = offsets[:, distance <= np.quantile(distance, 0.8)]
        matrix = offsets @ offsets.T / offsets.shape[1]
        variances, axes = np.linalg.eigh(matrix[:2, :2])
        step = np.append(0.7 * np.sqrt(abs(variances[1])) * axes[:, 1], 0)
        means += [centre - step, centre + step, centre]
        matrices += [0.6 * matrix, 0.6 * matrix, 6 * matrix]
    centre = np.median(values[:2], axis=1)
    widths = np.median(abs(values[:2] - centre[:, None]), axis=1) / 0.6745
    matrices.append(np.diag([*widths**2, (2 * SPURIOUS_MAS) ** 2]))
    shares = np.full((len(matrices), KINDS), 1 / len(matrices))
    shares[-1] = MOST_SPURIOUS_IF_BRIGHT
    return Components(shares, np.array([*means, [*centre, 0]]), np.array(matrices)[:, *PACK])


def _allowed(means: Floats, matrices: Floats, window: Window) -> tuple[Floats, Floats]:
    """Means within the window, and packed spreads that are raised to the least width along every axis."""
    means = means.clip(window.low, window.high)
    means[-1] = *means[-1, :2].clip(-SPURIOUS_MAS_YR, SPURIOUS_MAS_YR), 0.0
    parallax = np.maximum(means[:, 2], 0)
    motion = np.hypot(LEAST_KM_S * parallax / KM_S_PER_AU_YR, LEAST_MAS_YR)
    least = np.column_stack([motion, motion, np.hypot(LEAST_DEPTH * parallax, LEAST_MAS)])
    least[-1, 2] = SPURIOUS_MAS
    # The window's shares are taken axis by axis, so two axes that it cuts cannot be correlated.
    is_cut = window.inside(means, np.maximum(np.einsum("cii->ci", matrices), least**2))[0] < 0.8
    is_free = ~(is_cut[:, :, None] & is_cut[:, None, :])
    is_free[-1, 2, :] = is_free[-1, :, 2] = False
    matrices = matrices * (is_free | np.eye(3, dtype=bool))
    scale = least[:, :, None] * least[:, None, :]
    variances, axes = np.linalg.eigh(matrices / scale)
    warmed = (axes * np.maximum(variances, 1)[:, None, :]) @ axes.transpose(0, 2, 1) * scale
    return means, np.ascontiguousarray(warmed[:, *PACK])
