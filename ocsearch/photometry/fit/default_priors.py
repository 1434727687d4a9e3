"""The parameter vector of the likelihood fit, and the priors that hold for clusters in general."""

from math import isnan, log, log1p, sqrt
from typing import Any, NamedTuple

import numpy as np

from ocsearch.core.kernels import for_kernels_too, kernel
from ocsearch.photometry.fit.likelihood import RESIDUAL_OFFSET, heavy_tailed
from ocsearch.photometry.models.corrections import clip
from ocsearch.photometry.parameters import distance_pc
from ocsearch.sky.galaxy import SUN_RADIUS_PC
from ocsearch.stars import Floats

N_PARAMETERS = 13
#: The parameter vector. From METALS on, each is zero at its prior's centre and in units of its prior's width.
AGE, MODULUS, A_V, METALS, DIFFERENTIAL, BINARIES, R_V, OFFSET, COOL, M_DWARFS, GIANTS, ROTATION, OUTLIERS = range(13)
#: The unit of METALS under a user's own prior, in dex.
METAL_UNIT = 0.1
#: The disc's [M/H] in round figures from spectroscopic surveys of clusters: its value within the first Galactocentric
#: radius, and its falls from each radius to the next (0.06 and 0.025 dex/kpc).
GRADIENT_KPC, INNER_METALLICITY, GRADIENT_FALLS = (6.0, 12.0, 22.0), 0.15, (0.36, 0.25)
#: Old clusters of the outer disc are this much poorer (ten of Netopil et al. 2022), and would otherwise be placed 4%
#: too far. Judgement: the deficit sets in over these log ages and radii.
OLD_DEFICIT, OLD_LOG_AGES, OUTER_KPC = 0.1, (8.8, 9.3), (10.0, 12.0)
#: The isochrone's [M/H] scatters about the gradient as Student's t of so many degrees of freedom, and above it by this
#: factor more widely. With more room below, faults of the models' turn-off make rich old clusters 0.15 dex too poor and
#: 0.1 mag too dusty. With less above, a cluster that is rich for its place comes out 4% too near.
METAL_FREEDOM, WIDER_ABOVE = 10.0, 3.0
#: The globular clusters' mean [M/H] and its spread, in round figures; and a logistic step in log age to their ages.
HALO_METALLICITY, HALO_SCATTER, HALO_LOG_AGE, HALO_STEP = -1.2, 0.5, 9.97, 0.02
#: Judgement: the prior on log age is flat between these, with Gaussian tails of these widths, because the youngest
#: clusters are hidden in their clouds and old ones dissolve.
FLAT_LOG_AGES, AGE_TAILS = (6.8, 9.0), (0.3, 0.5)
#: About as many globular clusters are known, for each dex of age, as open ones where that prior is flat. So at their
#: ages they are this much likelier than its tail, of which they have half.
GLOBULAR_ODDS = 18.0
#: Clusters' heights above the plane have a scale that grows with log age as here, from the thin disc's to the halo's,
#: in round figures after Cantat-Gaudin et al. 2020. The warp and flare add this many pc for each kpc beyond the Sun.
HEIGHT_LOG_AGES, HEIGHTS_PC, FLARE_PC_PER_KPC = (8.5, 9.0, 9.6, 10.0), (100.0, 200.0, 500.0, 3000.0), 100.0
#: The median A_V is the first number times the path in kpc through an exponential layer of dust of this scale height,
#: to this power, since far clusters are known only where the dust is thin. A cluster that is still in its cloud has the
#: next number more, and leaves it between these log ages. Fitted to the catalogues' medians for 900 clusters.
A_V_AT_1_KPC, DUST_HEIGHT_PC, PATH_POWER, CLOUD_A_V, EMBEDDED_LOG_AGES = 1.1, 125.0, 0.75, 1.1, (6.7, 7.2)
#: ln(A_V + the first) scatters about that with heavy tails, by half as much again as in those clusters.
A_V_SOFTENING, A_V_SCATTER = 0.2, 0.6
#: Judgement: a mean parallax's error is Student's t of so many degrees of freedom, since one field star can move it.
PARALLAX_FREEDOM = 6


class PriorInputs(NamedTuple):
    #: The Galactic direction.
    x: float
    y: float
    z: float
    parallax: float
    parallax_error: float
    #: The scale of [M/H] about the disc's gradient; NaN under a user's own prior.
    scatter: float


@kernel
def metallicity_of(age: float, kpc: float, metals: float, given: PriorInputs) -> float:
    """A parameter vector's [M/H]: the gradient's at its place and age, plus METALS times the prior's width."""
    radius, (inner, bend, outer), (first, second) = _radius_kpc(kpc, given), GRADIENT_KPC, GRADIENT_FALLS
    usual = INNER_METALLICITY - first * ramp(radius, inner, bend) - second * ramp(radius, bend, outer)
    usual -= OLD_DEFICIT * (given.scatter > 0) * ramp(age, *OLD_LOG_AGES) * ramp(radius, *OUTER_KPC)
    return METAL_UNIT * metals if isnan(given.scatter) else usual + given.scatter * metals


@kernel
def default_residuals(vectors: Floats, metallicity: Floats, given: PriorInputs) -> Floats:
    """Each vector's residuals r, whose log prior is -sum(r²) / 2: one for each parameter, and two more."""
    found = np.empty((len(vectors), N_PARAMETERS + 2))
    for t in range(len(vectors)):
        kpc, age = float(distance_pc(vectors[t, MODULUS])) / 1000, vectors[t, AGE]
        found[t, MODULUS] = heavy_tailed((1 / kpc - given.parallax) / given.parallax_error, PARALLAX_FREEDOM)
        found[t, METALS] = metals = vectors[t, METALS] * (not isnan(given.scatter))
        if given.scatter > 0:
            metals /= WIDER_ABOVE if metals > 0 else 1.0
            log_prior = metal_log_prior(metals, metallicity[t], age, given.scatter, METAL_FREEDOM)
            found[t, METALS] = np.sign(metals) * sqrt(abs(2 * log_prior))
        too_old, too_young = max(age - FLAT_LOG_AGES[1], 0.0), max(FLAT_LOG_AGES[0] - age, 0.0)
        found[t, AGE] = too_old / AGE_TAILS[1] + too_young / AGE_TAILS[0]
        usual = foreground_a_v(kpc, given.z) + CLOUD_A_V * embedded_share(age) + A_V_SOFTENING
        softened = max(vectors[t, A_V], 0.0) + A_V_SOFTENING
        found[t, A_V] = heavy_tailed(log(softened / usual) / A_V_SCATTER)
        found[t, -2] = sqrt(2 * (log(softened) + RESIDUAL_OFFSET))  # the Jacobian of that logarithm
        for k in range(DIFFERENTIAL, N_PARAMETERS):
            found[t, k] = vectors[t, k]
        found[t, -1] = _height_residual(kpc, age, given)
    return found


@kernel
def embedded_share(log_age: float) -> float:
    """How much of its cloud a cluster still has, from 1 to 0."""
    return 1 - ramp(log_age, *EMBEDDED_LOG_AGES)


@for_kernels_too
def foreground_a_v(kpc: Any, sin_b: float) -> Any:
    """The usual extinction by the diffuse dust in front of a cluster."""
    layer_kpc = DUST_HEIGHT_PC / 1000 / max(abs(sin_b), 1e-3)
    return A_V_AT_1_KPC * (-layer_kpc * np.expm1(-kpc / layer_kpc)) ** PATH_POWER


@for_kernels_too
def of_halo_age(log_age: Any) -> Any:
    """A smooth step from 0 to 1 at the ages of the globular clusters."""
    return 1 / (1 + np.exp((HALO_LOG_AGE - log_age) / HALO_STEP))


@for_kernels_too
def metal_log_prior(metals: Any, metallicity: Any, log_age: Any, scatter: float, freedom: float) -> Any:
    """ln of the prior on [M/H]: the disc's, or for the oldest ages just as likely the globular clusters'."""
    share = 0.5 * of_halo_age(log_age)
    disc = np.log(1 - share) - (freedom + 1) / 2 * np.log1p(metals**2 / freedom)
    halo = np.log(share * min(scatter / HALO_SCATTER, 1.0)) - ((metallicity - HALO_METALLICITY) / HALO_SCATTER) ** 2 / 2
    return np.logaddexp(disc, halo)


@kernel
def _height_residual(kpc: float, log_age: float, given: PriorInputs) -> float:
    """Far from the plane only old clusters are found. The heights are Student's t of 3 degrees of freedom.

    It is counted against the oldest clusters' height, so that it weighs on the age and not on the distance.
    """
    scale = HEIGHTS_PC[0]
    for k in range(len(HEIGHTS_PC) - 1):
        scale += (HEIGHTS_PC[k + 1] - HEIGHTS_PC[k]) * ramp(log_age, HEIGHT_LOG_AGES[k], HEIGHT_LOG_AGES[k + 1])
    flare = FLARE_PC_PER_KPC * clip(_radius_kpc(kpc, given) - SUN_RADIUS_PC / 1000, 0.0, GRADIENT_KPC[1])
    squared = (1000 * kpc * given.z) ** 2 / 3
    return 2 * sqrt(abs(log1p(squared / (scale + flare) ** 2) - log1p(squared / (HEIGHTS_PC[-1] + flare) ** 2)))


@kernel
def _radius_kpc(kpc: float, given: PriorInputs) -> float:
    return sqrt((SUN_RADIUS_PC / 1000 - kpc * given.x) ** 2 + (kpc * given.y) ** 2)


@kernel
def ramp(value: float, low: float, high: float) -> float:
    """Rises evenly from 0 at ``low`` to 1 at ``high``."""
    return clip((value - low) / (high - low), 0.0, 1.0)
