"""The coordinates of a trial cluster, and what is believed of them before its colours are looked at."""

from math import exp, expm1, isnan, log, sqrt
from typing import NamedTuple

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.photometry.fit.counts import heavy_tailed
from ocsearch.sky.galaxy import SUN_RADIUS_PC
from ocsearch.stars import Floats

DIMENSIONS = 10
#: The coordinates of a trial. From METALS on they are in units of their priors' widths, and zero at their centres.
AGE, MODULUS, A_V, METALS, DIFFERENTIAL, BINARIES, OUTLIERS, TINT, OFFSET, ROTATION = range(DIMENSIONS)
#: The prior on [M/H] is narrower below the disc's gradient by this factor. Migration strews metal-rich clusters
#: outwards, whereas a fit far below the gradient is nearly always PARSEC's turn-off failing to match the real one.
NARROWER_BELOW = 0.2
#: Only old clusters, born farther in, are much richer than the Sun: at these log ages, [M/H] seldom exceeds these.
RICH_LOG_AGES, RICH_METALLICITIES, RICH_SCATTER = (8.5, 9.3), (0.1, 0.3), 0.05
#: Mean and spread of the globular clusters' [M/H].
HALO_METALLICITY, HALO_SCATTER = -1.2, 0.5
#: The scale height of the Galaxy's dust.
DUST_HEIGHT_PC = 125.0
#: The unit of the coordinate METALS under a user's own prior.
METAL_UNIT = 0.1


class Known(NamedTuple):
    #: The Galactic direction.
    x: float
    y: float
    z: float
    parallax: float
    parallax_error: float
    #: Of [M/H] above the disc's gradient; NaN under a user's own prior.
    scatter: float


@kernel
def metallicities(trials: Floats, known: Known) -> Floats:
    """Each trial's [M/H]: the usual one of open clusters at its place, and its coordinate's worth of scatter.

    Solar at the Sun, falling by 0.06 dex/kpc out to 12 kpc from the centre and by 0.025 beyond, and level within
    6 kpc: round figures for what spectroscopic surveys of clusters find. Old clusters of the outer disc are
    0.1 dex poorer than that (ten of Netopil et al. 2022), and would otherwise be placed 4% too far.
    """
    found = np.empty(len(trials))
    for t in range(len(trials)):
        kpc, age, metals = _kpc(trials[t, MODULUS]), trials[t, AGE], trials[t, METALS]
        radius = sqrt((SUN_RADIUS_PC / 1000 - kpc * known.x) ** 2 + (kpc * known.y) ** 2)
        usual = 0.15 - 0.36 * _ramp(radius, 6.0, 12.0) - 0.25 * _ramp(radius, 12.0, 22.0)
        usual -= 0.1 * (known.scatter > 0) * _ramp(age, 8.8, 9.3) * _ramp(radius, 10.0, 12.0)
        found[t] = METAL_UNIT * metals if isnan(known.scatter) else usual + known.scatter * metals
    return found


@kernel
def usual_residuals(trials: Floats, known: Known) -> Floats:
    """By how many sigmas each trial (row) misses the parallax, and what holds for clusters in general."""
    found, metallicity = np.empty((len(trials), DIMENSIONS + 1)), metallicities(trials, known)
    path_kpc, (poor, rich) = DUST_HEIGHT_PC / 1000 / max(abs(known.z), 1e-3), RICH_METALLICITIES
    for t in range(len(trials)):
        kpc, age = _kpc(trials[t, MODULUS]), trials[t, AGE]
        found[t, MODULUS] = (1 / kpc - known.parallax) / known.parallax_error
        found[t, METALS] = _metal_residual(trials[t, METALS], metallicity[t], age, known.scatter)
        # Clusters dissolve, and the youngest are hidden in their clouds.
        found[t, AGE] = max(age - 9.0, 0.0) / 0.5 + max(6.8 - age, 0.0) / 0.3
        # Few have more A_V than a cloud of their own, and 2 mag for each kpc within the layer of dust.
        found[t, A_V] = heavy_tailed(2 * trials[t, A_V] / (2 - 2 * path_kpc * expm1(-kpc / path_kpc)))
        for k in range(DIFFERENTIAL, DIMENSIONS):
            found[t, k] = trials[t, k]
        found[t, -1] = max(metallicity[t] - poor - (rich - poor) * _ramp(age, *RICH_LOG_AGES), 0.0) / RICH_SCATTER
    return found


@kernel
def _metal_residual(metals: float, metallicity: float, log_age: float, scatter: float) -> float:
    """The prior on [M/H]: the disc's, or for the oldest ages just as likely the globular clusters'."""
    if not scatter > 0:
        return metals * (scatter == 0)
    share, height = (
        0.5 / (1 + exp((9.97 - log_age) / 0.02)),
        min(scatter * (1 + NARROWER_BELOW) / 2 / HALO_SCATTER, 1.0),
    )
    disc = log(1 - share) - (metals / (NARROWER_BELOW if metals < 0 else 1.0)) ** 2 / 2
    halo = log(share * height) - ((metallicity - HALO_METALLICITY) / HALO_SCATTER) ** 2 / 2
    return sqrt(abs(2 * np.logaddexp(disc, halo)))


@kernel
def _kpc(modulus: float) -> float:
    return exp(modulus * (log(10) / 5)) / 100


@kernel
def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)
