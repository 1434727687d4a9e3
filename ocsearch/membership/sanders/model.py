"""The two Gaussian populations of Vasilevskis and Sanders: equations 1 to 8 of Cui et al. (2026), and their fits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from ocsearch.candidates import Field
from ocsearch.core.quantiles import median
from ocsearch.gaia.zero_point import corrected_parallax
from ocsearch.measure.scatter import MEDIAN_CHI2
from ocsearch.stars import KINEMATIC_ERRORS, KM_S_PER_AU_YR, Floats, Integers, Mask, column, columns

#: Judgement: stars beyond this many sigma do not widen the field's Gaussian, whose fit settles in this many steps.
FIELD_CLIP, CLIP_STEPS = 3.0, 8
#: Judgement: a typical cluster's dispersion and depth; the smallest that Gaia can resolve, in mas/yr and mas; and the
#: multiples of those between which a fit is held, since a free Gaussian widens until it describes the field's own peak.
TYPICAL_KM_S, TYPICAL_DEPTH_PC, MIN_SIGMA_MAS_YR, MIN_SIGMA_MAS, SIGMA_RANGE = 0.7, 3.0, 0.03, 0.01, (0.5, 3.0)
#: Judgement: the steps of expectation-maximisation in which the cluster's fraction of the stars settles.
FRACTION_STEPS = 30


@dataclass(frozen=True)
class Kinematics:
    """Proper motions and corrected parallaxes, of shape (stars, 3), their variances, and cov(pmra, pmdec)."""

    values: Floats
    variances: Floats
    covariance: Floats

    @classmethod
    def of(cls, field: Field) -> Self:
        """A field's stars along its plane's axes, with the angular covariance added to each star's errors."""
        stars = field.stars
        cos, sin = field.plane.twist(stars["ra"], stars["dec"])
        east, north, along = columns(stars, KINEMATIC_ERRORS).T ** 2
        cross = column(stars, "pmra_pmdec_corr", 0.0).clip(-1, 1) * np.sqrt(east * north)
        moved = sin**2 * (north - east) - 2 * cos * sin * cross
        in_pm, in_parallax = field.release.pm_covariance, field.release.parallax_covariance
        return cls(
            np.array([*field.plane.proper_motions(stars).T, corrected_parallax(stars)]).T,
            np.array([east + moved + in_pm, north - moved + in_pm, along + in_parallax]).T,
            cos * sin * (east - north) + (cos**2 - sin**2) * cross,
        )

    def __getitem__(self, rows: Mask | Integers) -> "Kinematics":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        # Taken this way, each column stays contiguous, which makes all that follows several times quicker.
        return Kinematics(self.values.T.take(rows, 1).T, self.variances.T.take(rows, 1).T, self.covariance[rows])


@dataclass(frozen=True)
class Gaussian:
    """The centre and the intrinsic dispersion of (pmra, pmdec, parallax)."""

    centre: Floats
    sigma: Floats

    def ln_pm(self, stars: Kinematics) -> Floats:
        """The logarithm of equation 1 or 2, without its fraction N."""
        scale = np.sqrt(self.sigma[:2] ** 2 + stars.variances[:, :2])
        east, north = ((stars.values[:, :2] - self.centre[:2]) / scale).T
        area = scale[:, 0] * scale[:, 1]
        gamma = stars.covariance / area  # equations 4 and 5
        chi2 = (east**2 + north**2 - 2 * gamma * east * north) / (1 - gamma**2)
        return -chi2 / 2 - np.log(2 * np.pi * area * np.sqrt(1 - gamma**2))

    def ln_parallax(self, stars: Kinematics) -> Floats:
        """The logarithm of equation 6 or 7, without its fraction N; the paper's 2 pi lacks a root, which cancels."""
        variance = self.sigma[2] ** 2 + stars.variances[:, 2]
        return -((stars.values[:, 2] - self.centre[2]) ** 2 / variance + np.log(2 * np.pi * variance)) / 2

    def ln_density(self, stars: Kinematics) -> Floats:
        return self.ln_pm(stars) + self.ln_parallax(stars)


def probability(ln_ratio: Floats, fraction: float) -> Floats:
    """Equation 3 or 8, from ln(cluster's density / field's) and the cluster's fraction N_c."""
    return expit(ln_ratio + logit(fraction))


def fit_fraction(ln_ratio: Floats) -> float:
    """The most likely fraction N_c of the cluster among these stars, counting one more star for each side."""
    fraction, ratio = 0.5, np.exp(ln_ratio.clip(-500, 500))
    for _ in range(FRACTION_STEPS):
        fraction = ((ratio / (ratio + (1 - fraction) / fraction)).sum() + 1) / (len(ln_ratio) + 2)
    return float(fraction)


def fit_field(stars: Kinematics) -> Gaussian:
    """The medians, and the dispersions of the bulk: a few fast, nearby stars would set the plain ones."""
    centre = median(stars.values.T)
    squared, errors = (stars.values - centre).T ** 2, stars.variances.T
    variance, excess = median(squared) / MEDIAN_CHI2 + 1e-6, squared - errors
    for _ in range(CLIP_STEPS):
        total = variance[:, None] + errors
        weights = (squared < FIELD_CLIP**2 * total) / total**2 + 1e-300
        variance = np.maximum(np.vecdot(excess, weights) / weights.sum(axis=1), 0)
    return Gaussian(centre, np.sqrt(variance))


def step_cluster(stars: Kinematics, weights: Floats, start: Gaussian) -> Gaussian:
    """One step towards the most likely cluster, with dispersions that a cluster can have."""
    precision = 1 / (start.sigma**2 + stars.variances)
    weighted = weights[:, None] * precision + 1e-300
    centre, weighted = np.vecdot(stars.values.T, weighted.T) / weighted.sum(axis=0), weighted * precision
    excess = np.vecdot(((stars.values - centre) ** 2 - stars.variances).T, weighted.T) / weighted.sum(axis=0)
    typical = typical_sigma(centre[2])
    return Gaussian(centre, np.clip(np.sqrt(np.maximum(excess, 0)), *np.outer(SIGMA_RANGE, typical)))


def typical_sigma(parallax: float) -> Floats:
    """The dispersions of a cluster at this parallax."""
    parallax = max(parallax, 0.0)
    pm = np.hypot(MIN_SIGMA_MAS_YR, TYPICAL_KM_S * parallax / KM_S_PER_AU_YR)
    return np.array([pm, pm, np.hypot(MIN_SIGMA_MAS, TYPICAL_DEPTH_PC / 1000 * parallax**2)])
