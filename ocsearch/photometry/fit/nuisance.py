"""The priors of a fit's other parameters, each as the map from a unit normal variable to the parameter's value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit, ndtr, ndtri

from ocsearch.core.kernels import for_kernels_too, kernel
from ocsearch.photometry.fit.default_priors import (
    A_V,
    AGE,
    BINARIES,
    COOL,
    DIFFERENTIAL,
    GIANTS,
    M_DWARFS,
    METALS,
    MODULUS,
    OFFSET,
    OUTLIERS,
    R_V,
    ROTATION,
    PriorInputs,
    embedded_share,
    foreground_a_v,
    metallicity_of,
)
from ocsearch.photometry.models.extinction import USUAL_R_V
from ocsearch.photometry.parameters import distance_pc
from ocsearch.photometry.priors import POSSIBLE, Prior
from ocsearch.stars import Floats

#: Judgement: the models' magnitudes may be off as a whole by this much, or 4% in distance.
MAGNITUDE_ERROR = 0.08
#: Real M dwarfs are this much redder than PARSEC's, with this scatter, in clusters within 500 pc. Judgement: giants'
#: colours are off by about the last number for each unit of `corrections.giant_lever`.
M_DWARF_OFFSET, M_DWARF_ERROR, GIANT_ERROR = 0.07, 0.05, 0.02
#: Judgement: the spread in colour that rotation gives a turn-off has a log-normal prior of this median and width.
USUAL_ROTATION, ROTATION_SCATTER = 0.028, 0.9
#: The median spread of A_V is a floor, a share of A_V, and a larger share of what a young cluster's own cloud adds to
#: the foreground: round figures from the fits of real clusters.
DIFFERENTIAL_FLOOR, DIFFERENTIAL_SHARE, CLOUD_SHARE = 0.03, 0.07, 0.25
#: Its logarithm scatters by the first near the median. Judgement: the second makes the tails heavier than a Gaussian's.
DIFFERENTIAL_SCATTER, DIFFERENTIAL_TAIL = 0.45, 0.5
#: Judgement: the binary fraction has a logit-normal prior of this median and width, from 0.19 to 0.55 at one sigma.
BINARY_MEDIAN, BINARY_SCATTER = 0.35, 0.8
#: R_V scatters by this fraction among lines of sight (Schlafly et al. 2016).
R_V_SCATTER = 0.06


@dataclass(frozen=True)
class Spread:
    """The prior on the standard deviation of A_V, about its ``usual`` value."""

    usual: Any

    def value(self, unit: Floats) -> Floats:
        return _spread(self.usual, unit)

    def unit(self, value: Any) -> Floats:
        return np.arcsinh(np.log(value / self.usual) * DIFFERENTIAL_TAIL / DIFFERENTIAL_SCATTER) / DIFFERENTIAL_TAIL


class Binaries:
    """The prior on the binary fraction."""

    def value(self, unit: Floats) -> Floats:
        return _binary_fraction(unit)

    def unit(self, value: Any) -> Floats:
        return (logit(value) - logit(BINARY_MEDIAN)) / BINARY_SCATTER


class DustLaw:
    """The prior on R_V."""

    def value(self, unit: Floats) -> Floats:
        return _r_v(unit)

    def unit(self, value: Any) -> Floats:
        return np.log(value / USUAL_R_V) / R_V_SCATTER


@for_kernels_too
def _spread(usual: Any, unit: Any) -> Any:
    return usual * np.exp(DIFFERENTIAL_SCATTER / DIFFERENTIAL_TAIL * np.sinh(DIFFERENTIAL_TAIL * unit))


@for_kernels_too
def _binary_fraction(unit: Any) -> Any:
    return BINARY_MEDIAN / (BINARY_MEDIAN + (1 - BINARY_MEDIAN) * np.exp(-BINARY_SCATTER * unit))


@for_kernels_too
def _r_v(unit: Any) -> Any:
    return USUAL_R_V * np.exp(R_V_SCATTER * unit)


@kernel
def default_values(vectors: Floats, given: PriorInputs, cool_error: float, colour_scale: float) -> Floats:
    """A column for each parameter vector: its values under the default priors, and in place of OUTLIERS `Spread.usual`.

    The last two arguments are the diagram's.
    """
    values = np.empty((OUTLIERS + 1, len(vectors)))
    for t in range(len(vectors)):
        age, modulus, a_v = vectors[t, AGE], vectors[t, MODULUS], vectors[t, A_V]
        kpc = float(distance_pc(modulus)) / 1000
        # The more dust, the more it varies across a cluster.
        cloud = embedded_share(age) * max(a_v - foreground_a_v(kpc, given.z), 0.0)
        values[OUTLIERS, t] = usual = DIFFERENTIAL_FLOOR + DIFFERENTIAL_SHARE * a_v + CLOUD_SHARE * cloud
        values[AGE, t], values[MODULUS, t], values[A_V, t] = age, modulus, a_v
        values[METALS, t] = metallicity_of(age, kpc, vectors[t, METALS], given)
        values[DIFFERENTIAL, t] = _spread(usual, vectors[t, DIFFERENTIAL])
        values[BINARIES, t], values[R_V, t] = _binary_fraction(vectors[t, BINARIES]), _r_v(vectors[t, R_V])
        values[OFFSET, t], values[COOL, t] = MAGNITUDE_ERROR * vectors[t, OFFSET], cool_error * vectors[t, COOL]
        values[M_DWARFS, t] = colour_scale * (M_DWARF_OFFSET + M_DWARF_ERROR * vectors[t, M_DWARFS])
        values[GIANTS, t] = colour_scale * GIANT_ERROR * vectors[t, GIANTS]
        values[ROTATION, t] = USUAL_ROTATION * np.exp(ROTATION_SCATTER * vectors[t, ROTATION])
    return values


def value_under(given: Prior, name: str, usual: Spread | Binaries | DustLaw, unit: Floats) -> Floats:
    """A parameter under the user's prior: a Gaussian replaces the usual one, and bounds truncate either."""
    if given.fixed:
        return np.full(len(unit), given.value)
    ends = np.clip([given.min, given.max], *POSSIBLE[name])
    if given.error:
        return given.value + given.error * _truncated(unit, *(ends - given.value) / given.error)
    with np.errstate(divide="ignore"):
        return usual.value(_truncated(unit, *map(usual.unit, ends)))


def _truncated(unit: Floats, low: Any, high: Any) -> Floats:
    """The same quantiles of a unit normal between bounds. The upper tail is mirrored, where precision is lost."""
    sign = np.where(low > 0, -1, 1)
    return np.clip(sign * ndtri(ndtr(sign * low) * ndtr(-unit) + ndtr(sign * high) * ndtr(unit)), low, high)
