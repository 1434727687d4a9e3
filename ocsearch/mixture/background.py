"""The field: how stars of each magnitude are spread in motion and parallax."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.mixture.components import KINDS, MOST_SPURIOUS_IF_BRIGHT, SPURIOUS_MAS, TINY, Chosen, Components, fitted
from ocsearch.mixture.sample import BINS, Sample
from ocsearch.mixture.student import PACK, density
from ocsearch.stars import Floats, Integers

#: This many stars fix a bin's shares to a few per cent, which is far inside what the twin takes up.
STARS_A_BIN = 2000
#: A slab of parallax starts three components of nine numbers each, and so needs this many stars.
STARS_A_SLAB = 500
#: The cost grows with the components, and seven slabs already follow the motions' drift with distance.
MOST_SLABS = 7
#: The fit need not converge, since the twin takes up what is left; a fixed count keeps its cost known.
STEPS = 30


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
        chosen = _thinned(kind, sample.rows)
        weights = np.ones(len(chosen)) if taken is None else np.maximum(1 - taken[chosen], 1e-6)
        values, errors = sample.values.take(chosen, 1), sample.errors.take(chosen, 1)
        components = start.components if start else _first_guess(values, errors, weights)
        stars = Chosen.of(values, errors, kind[chosen], weights)
        components = fitted(components, stars, sample.window.low, sample.window.high, steps)
        total, values, errors = np.full(len(sample), TINY), _single(sample.values), _single(sample.errors)
        widest = errors.max(axis=1)
        for share, mean, spread in zip(*components, strict=True):
            part = density(values, errors, _single(mean), _single(spread))[0]
            _add(total, share, kind, part, sample.window.share(mean, spread, errors, widest))
        return cls(total, np.ones(len(sample)), components)

    def without(self, claims: Iterable[tuple[Integers, Floats]]) -> Self:
        """The background once clusters have claimed stars with some probability: their density joins the field's."""
        total, free = self.density.copy(), self.free.copy()
        for stars, probability in claims:
            left = np.maximum(1 - probability, 1e-9)
            total[stars] /= left
            free[stars] *= left
        return replace(self, density=total, free=free)


def _single(values: Floats) -> Floats:
    return values.astype(np.float32)


@kernel
def _add(total: Floats, shares: Floats, kind: Integers, part: Floats, inside: Floats) -> None:
    for i in range(len(total)):
        total[i] += shares[np.uint64(kind[i])] * part[i] / inside[i]


def _thinned(kind: Integers, rows: Integers) -> Integers:
    """An even selection of each kind by row, so that it does not depend on where the field points."""
    stars = np.empty_like(rows)
    stars[rows] = np.arange(len(rows))
    stars = stars[np.argsort(kind[stars].astype(np.uint8), kind="stable")]
    kinds = np.split(stars, np.bincount(kind).cumsum())
    return np.concatenate([each[:: len(each) // STARS_A_BIN + 1] for each in kinds])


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
        distance = offsets[0] ** 2 + offsets[1] ** 2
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
    return Components(shares, np.array([*means, [*centre, 0]]), np.ascontiguousarray(np.array(matrices)[:, *PACK]))
