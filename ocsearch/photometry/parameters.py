"""What every isochrone fit is given and what it returns."""

from dataclasses import dataclass
from math import inf, nan
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ocsearch.core.measures import measure
from ocsearch.photometry.isochrones import Isochrones
from ocsearch.sky.frames import unit_vectors
from ocsearch.sky.galaxy import SUN_RADIUS_PC
from ocsearch.stars import Floats, Stars

#: Fewer members with colours than this are not fitted.
MIN_STARS = 8
#: No star is older than the universe, though PARSEC's grid goes on.
MAX_LOG_AGE = 10.14
#: Distance moduli that a fit may reach: 20 pc to 40 kpc.
MODULUS_RANGE = (1.5, 18.0)


@dataclass(frozen=True)
class Sightline:
    """What is known of a cluster before its colours are looked at.

    Attributes
    ----------
    l, b
        Galactic position in degrees.
    parallax, parallax_error
        The cluster's mean in mas, corrected for the zero point and with the error's floor. May be negative or NaN.
    g_limit
        The G down to which the table holds stars.
    """

    l: float  # noqa: E741
    b: float
    parallax: float = nan
    parallax_error: float = nan
    g_limit: float = inf

    @property
    def has_parallax(self) -> bool:
        """Whether the parallax and its error can be used."""
        return bool(np.isfinite(self.parallax + self.parallax_error) and self.parallax_error > 0)

    def parallax_sigmas(self, modulus: Floats) -> Floats:
        """By how many errors each distance modulus misses the parallax; zero without one."""
        if not self.has_parallax:
            return np.zeros_like(modulus)
        return (1000 / distance_pc(modulus) - self.parallax) / self.parallax_error

    def modulus_range(self, sigmas: float) -> tuple[float, float]:
        """The distance moduli that the parallax allows."""
        if not self.has_parallax:
            return MODULUS_RANGE
        parallaxes = max(self.parallax, 0) + np.array([sigmas, -sigmas]) * self.parallax_error
        near, far = np.clip(10 - 5 * np.log10(np.maximum(parallaxes, 1e-6)), *MODULUS_RANGE)
        return float(near), float(far)

    def disc_metallicity(self, modulus: Floats) -> Floats:
        """The usual [M/H] of open clusters at each distance modulus along this line.

        Solar at the Sun, falling by 0.06 dex/kpc out to 12 kpc from the centre and by 0.025 beyond, and level within
        6 kpc: round figures for what spectroscopic surveys of clusters find.
        """
        x, y, _ = unit_vectors(self.l, self.b)
        kpc = distance_pc(modulus) / 1000
        radius = np.hypot(SUN_RADIUS_PC / 1000 - kpc * x, kpc * y)
        return np.interp(radius, [6.0, 12.0, 22.0], [0.15, -0.21, -0.46])


def distance_pc(modulus: ArrayLike) -> Floats:
    """The distance of a true distance modulus."""
    return 10 ** (1 + np.asarray(modulus) / 5)


@dataclass(frozen=True)
class Parameters:
    """A cluster's isochrone. Each value is a median, and its error half the range between the two percentiles."""

    log_age: float = measure("dex", "log10 of the age in years")
    log_age_error: float = measure("dex", "Statistical error of log_age")
    log_age_p16: float = measure("dex", "16th percentile of log_age")
    log_age_p84: float = measure("dex", "84th percentile of log_age")
    distance_pc: float = measure("pc", "Distance")
    distance_pc_error: float = measure("pc", "Statistical error of distance_pc")
    distance_pc_p16: float = measure("pc", "16th percentile of distance_pc")
    distance_pc_p84: float = measure("pc", "84th percentile of distance_pc")
    a_v: float = measure("mag", "Extinction in V")
    a_v_error: float = measure("mag", "Statistical error of a_v")
    a_v_p16: float = measure("mag", "16th percentile of a_v")
    a_v_p84: float = measure("mag", "84th percentile of a_v")
    metallicity: float = measure("dex", "[M/H]")
    metallicity_error: float = measure("dex", "Statistical error of metallicity")
    metallicity_p16: float = measure("dex", "16th percentile of metallicity")
    metallicity_p84: float = measure("dex", "84th percentile of metallicity")
    differential_a_v: float = measure("mag", "Standard deviation of A_V among the members")
    differential_a_v_error: float = measure("mag", "Statistical error of differential_a_v")
    differential_a_v_p16: float = measure("mag", "16th percentile of differential_a_v")
    differential_a_v_p84: float = measure("mag", "84th percentile of differential_a_v")
    binary_fraction: float = measure("", "Share of systems with a companion of mass ratio above 0.1")
    binary_fraction_error: float = measure("", "Statistical error of binary_fraction")
    binary_fraction_p16: float = measure("", "16th percentile of binary_fraction")
    binary_fraction_p84: float = measure("", "84th percentile of binary_fraction")
    flags: tuple[str, ...] = ()


class IsochroneFit(Protocol):
    """A method that fits an isochrone to members weighted by their probabilities."""

    def __call__(self, members: Stars, weights: Floats, sightline: Sightline, isochrones: Isochrones) -> Parameters: ...

    def in_infrared(self) -> "IsochroneFit":
        """The method that goes with this one in Ks against J - Ks."""
