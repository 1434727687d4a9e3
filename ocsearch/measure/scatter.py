"""The mean and the intrinsic scatter of measurements that have unequal errors and a few outliers."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ocsearch.gaia.release import Release
from ocsearch.stars import Floats

#: The factor on the errors' variance is fitted: its prior has this width about the release's, and these limits.
INFLATION_ERROR, INFLATION_RANGE = 0.2, (1.0, 1.3**2)
#: The chi-square, in one and two dimensions, at which a star has lost half its weight: 1 in 1,000 by chance.
OUTLIER_CHI2 = {1: 10.8, 2: 13.8}


@dataclass(frozen=True)
class Scatter:
    """A linear model's coefficients, and the scatter about it on one axis once the errors are removed."""

    coefficients: Floats
    errors: Floats
    dispersion: float
    dispersion_error: float
    #: Each star's share in the fit; they sum to 1.
    shares: Floats


def fit_scatter(
    values: Floats, variances: Floats, design: Floats, weights: Floats, prior: Floats, release: Release
) -> Scatter:
    """Maximum likelihood for ``values = design @ coefficients`` with variance ``dispersion**2 + k * variances``.

    Parameters
    ----------
    values, variances
        Of shape (stars, axes); the errors of a star's axes are independent.
    design
        Of shape (stars, axes, coefficients).
    weights
        How much each star counts, from 0 to 1.
    prior
        The inverse variance of each coefficient about zero; 0 leaves it free.
    """
    stars, axes = values.shape
    rows, value, variance = design.reshape(stars * axes, -1), values.ravel(), variances.ravel()
    coefficients = _rough_fit(rows, value, np.repeat(weights, axes), prior)
    squared = (value - rows @ coefficients) ** 2
    usual = release.error_inflation**2
    intrinsic, inflation = float(np.median(squared)) / 0.455, usual
    for _ in range(40):
        total = intrinsic + inflation * variance
        chi2 = (squared / total).reshape(stars, axes).sum(axis=1)
        kept = np.repeat(weights * expit((OUTLIER_CHI2[axes] - chi2) / 2), axes)
        precision = kept / total
        covariance = np.linalg.inv((rows.T * precision) @ rows + np.diag(prior))
        coefficients = covariance @ (rows.T @ (precision * value))
        squared = (value - rows @ coefficients) ** 2
        # Residuals are too small by what the fit has absorbed, which matters for a handful of stars.
        absorbed = ((rows @ covariance) * rows).sum(axis=1)
        step, inflation, error = _split_variance(squared + absorbed, variance, kept / (2 * total**2), usual)
        intrinsic, change = (intrinsic + 3 * step) / 4, abs(step - intrinsic)
        if change < 0.01 * error:
            break
    dispersion = float(np.sqrt(step))
    spread = (np.sqrt(step + error) - np.sqrt(max(step - error, 0))) / (2 if step > error else 1)
    shares = precision.reshape(stars, axes).sum(axis=1)
    return Scatter(coefficients, np.sqrt(np.diag(covariance)), dispersion, float(spread), shares / shares.sum())


def _rough_fit(rows: Floats, value: Floats, weights: Floats, prior: Floats) -> Floats:
    """Nearly the least absolute deviations: a start that no outlier can capture."""
    precision = weights
    for _ in range(6):
        coefficients = np.linalg.solve((rows.T * precision) @ rows + np.diag(prior), rows.T @ (precision * value))
        gap = np.abs(value - rows @ coefficients)
        typical = np.median(gap) + 1e-6
        precision = weights / (typical * np.maximum(gap, typical))
    return coefficients


def _split_variance(squared: Floats, variance: Floats, weights: Floats, usual: float) -> tuple[float, float, float]:
    """One step of Fisher scoring: the intrinsic variance, the errors' inflation, and the former's error."""
    total = weights.sum()
    mean_variance, mean_squared = weights @ variance / total, weights @ squared / total
    lever = weights * (variance - mean_variance)
    information = lever @ variance + INFLATION_ERROR**-2
    inflation = float(np.clip((lever @ squared + usual / INFLATION_ERROR**2) / information, *INFLATION_RANGE))
    error = np.sqrt(1 / total + mean_variance**2 / information)
    return max(float(mean_squared - inflation * mean_variance), 0.0), inflation, float(error)
