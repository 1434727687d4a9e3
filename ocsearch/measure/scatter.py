"""The mean and the intrinsic scatter of measurements that have unequal errors and a few outliers."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ocsearch.core.quantiles import median
from ocsearch.gaia.release import Release
from ocsearch.stars import Floats

#: Judgement: the factor on the errors' variance has a Student-t prior in its logarithm about the release's, with this
#: scale and these degrees of freedom, so that errors 30% too small are within 2 scales. Then the factor's range.
LN_INFLATION_SCALE, INFLATION_DEGREES, INFLATION_RANGE = 0.35, 3, (0.4, 100.0)
#: The fraction by which that factor differs between the bright stars, which fix the dispersion, and the faint ones,
#: which fix the factor. Gaia's errors are 5% to 30% too small, according to G (El-Badry et al. 2021).
INFLATION_VARIATION = 0.25
#: The chi-square, in one and two dimensions, at which a star has lost half its weight: 1 in 1,000 by chance.
OUTLIER_CHI2 = {1: 10.8, 2: 13.8}
#: The median of chi-square with one degree of freedom, and a Gaussian's sigma over its median absolute deviation.
MEDIAN_CHI2, SIGMA_PER_MAD = 0.455, 1.4826
#: Judgement: the robust start takes the first number of steps. The fit takes at most the second, each damped by the
#: third against oscillation, and stops when the variance moves by under the last fraction of its error, and
#: the factor by under that fraction of itself.
START_STEPS, MAX_SCATTER_STEPS, DAMPING, SCATTER_TOLERANCE = 6, 40, 0.75, 0.01


@dataclass(frozen=True)
class Scatter:
    """A linear model's coefficients, and the scatter about it on one axis once the errors are removed."""

    coefficients: Floats
    errors: Floats
    dispersion: float
    dispersion_error: float
    #: Each star's weight in the fit; they sum to 1.
    weights: Floats
    #: The factor k on the errors' variance.
    inflation: float


def fit_scatter(
    values: Floats, variances: Floats, design: Floats, weights: Floats, prior: Floats, release: Release
) -> Scatter:
    """Maximum likelihood for ``values = design @ coefficients`` with variance ``dispersion**2 + k * variances``.

    The factor k is fitted too: a real dispersion is the same for well and poorly measured stars, and noise is not.
    ``values`` and ``variances`` have the shape (stars, axes), with independent axes, and ``design`` (stars, axes,
    coefficients). ``weights`` run from 0 to 1. ``prior`` is each coefficient's inverse variance about zero.
    """
    stars, axes = values.shape
    rows, value, variance = design.reshape(stars * axes, -1), values.ravel(), variances.ravel()
    coefficients = _rough_fit(rows, value, np.repeat(weights, axes), prior)
    squared = (value - rows @ coefficients) ** 2
    expected = release.error_inflation**2
    intrinsic, inflation = float(median(squared)) / MEDIAN_CHI2, expected
    for _ in range(MAX_SCATTER_STEPS):
        total = intrinsic + inflation * variance
        chi2 = (squared / total).reshape(stars, axes).sum(axis=1)
        kept = np.repeat(weights * expit((OUTLIER_CHI2[axes] - chi2) / 2), axes)
        precision = kept / total
        covariance = np.linalg.inv((rows.T * precision) @ rows + np.diag(prior))
        coefficients = covariance @ (rows.T @ (precision * value))
        squared = (value - rows @ coefficients) ** 2
        # Residuals are too small by what the fit has absorbed, which matters for a handful of stars.
        absorbed = ((rows @ covariance) * rows).sum(axis=1)
        information = kept / (2 * total**2)
        step, factor, error = _split_variance(squared + absorbed, variance, information, inflation, expected)
        change = max(abs(step - intrinsic) / error, abs(factor / inflation - 1))
        intrinsic, inflation = intrinsic + DAMPING * (step - intrinsic), inflation + DAMPING * (factor - inflation)
        if change < SCATTER_TOLERANCE:
            break
    dispersion = float(np.sqrt(step))
    spread = (np.sqrt(step + error) - np.sqrt(max(step - error, 0))) / (2 if step > error else 1)
    weights = precision.reshape(stars, axes).sum(axis=1) / precision.sum()
    return Scatter(coefficients, np.sqrt(np.diag(covariance)), dispersion, float(spread), weights, factor)


def _rough_fit(rows: Floats, value: Floats, weights: Floats, prior: Floats) -> Floats:
    """Nearly the least absolute deviations: a start that no outlier can capture."""
    precision = weights
    for _ in range(START_STEPS):
        coefficients = np.linalg.solve((rows.T * precision) @ rows + np.diag(prior), rows.T @ (precision * value))
        gap = np.abs(value - rows @ coefficients)
        typical = median(gap) + 1e-6
        precision = weights / (typical * np.maximum(gap, typical))
    return coefficients


def _split_variance(
    squared: Floats, variance: Floats, weights: Floats, inflation: float, expected: float
) -> tuple[float, float, float]:
    """One step of Fisher scoring from ``inflation``: the intrinsic variance, the inflation, and the former's error."""
    total = weights.sum()
    mean_variance, mean_squared = weights @ variance / total, weights @ squared / total
    lever = weights * (variance - mean_variance)
    # The prior, as the Gaussian in the inflation that has its gradient at the present value.
    offset = np.log(inflation / expected)
    precision = (INFLATION_DEGREES + 1) / (INFLATION_DEGREES * LN_INFLATION_SCALE**2 + offset**2) / inflation**2
    information = lever @ variance + precision
    factor = (lever @ squared + precision * inflation * (1 - offset)) / information
    if mean_squared < factor * mean_variance:
        # The intrinsic variance is at its bound of zero, so the errors alone explain the scatter.
        pull = weights @ (variance * squared) + precision * inflation * (1 - offset)
        factor = pull / (weights @ variance**2 + precision)
    factor = float(np.clip(factor, *INFLATION_RANGE))
    error = np.sqrt(1 / total + mean_variance**2 * (1 / information + (INFLATION_VARIATION * factor) ** 2))
    return max(float(mean_squared - factor * mean_variance), 0.0), factor, float(error)
