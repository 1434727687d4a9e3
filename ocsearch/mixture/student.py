"""A Student t in motion and parallax, widened by each star's own errors: the one shape of cluster and field alike.

Stars run along the last axis. A symmetric matrix is packed as (xx, yy, zz, xy, xz, yz).
"""

import math

import numpy as np

from ocsearch.core.kernels import kernel
from ocsearch.stars import Floats

#: Gaia's errors have tails: a few stars in a hundred lie far outside them. Nine also makes the power a whole number.
DEGREES = 9.0
PEAK = math.gamma((DEGREES + 3) / 2) / math.gamma(DEGREES / 2) / (DEGREES * math.pi) ** 1.5

PACK = (np.array([0, 1, 2, 0, 0, 1]), np.array([0, 1, 2, 1, 2, 2]))
UNPACK = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])


@kernel
def _invert(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> tuple[float, ...]:
    """The packed inverse, then its determinant."""
    a, d, e = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    s = 1.0 / (xx * a + xy * d + xz * e)
    return a * s, (xx * zz - xz * xz) * s, (xx * yy - xy * xy) * s, d * s, e * s, (xy * xz - xx * yz) * s, s


@kernel
def density(values: Floats, errors: Floats, mean: Floats, spread: Floats) -> tuple[Floats, Floats]:
    """Each star's probability density, and that density as a share of its peak."""
    n = values.shape[1]
    result, shape = np.empty(n), np.empty(n)
    xx, yy, zz, xy, xz, yz = spread[0], spread[1], spread[2], spread[3], spread[4], spread[5]
    x0, y0, z0 = mean[0], mean[1], mean[2]
    for i in range(n):
        a, b, c, d, e, f, determinant = _invert(
            errors[0, i] + xx, errors[1, i] + yy, errors[2, i] + zz,
            errors[3, i] + xy, errors[4, i] + xz, errors[5, i] + yz,
        )  # fmt: skip
        x, y, z = values[0, i] - x0, values[1, i] - y0, values[2, i] - z0
        q = DEGREES / (DEGREES + a * x * x + b * y * y + c * z * z + 2 * (d * x * y + e * x * z + f * y * z))
        q = q * q * q
        shape[i] = q * q
        result[i] = PEAK * math.sqrt(determinant) * q * q
    return result, shape


@kernel
def derivatives(values: Floats, errors: Floats, mean: Floats, spread: Floats, weights: Floats) -> Floats:
    """Weighted sums for one step towards the best mean and spread.

    Returns 16 numbers: the gradient of ln L in the mean (3), the information on the mean (packed, 6), twice the
    gradient in the spread (packed, 6), and twice the information on a variance that both motions share.
    """
    xx, yy, zz, xy, xz, yz = spread[0], spread[1], spread[2], spread[3], spread[4], spread[5]
    x0, y0, z0 = mean[0], mean[1], mean[2]
    gx = gy = gz = ia = ib = ic = id_ = ie = if_ = sa = sb = sc = sd = se = sf = shared = 0.0
    for i in range(values.shape[1]):
        a, b, c, d, e, f, _ = _invert(
            errors[0, i] + xx, errors[1, i] + yy, errors[2, i] + zz,
            errors[3, i] + xy, errors[4, i] + xz, errors[5, i] + yz,
        )  # fmt: skip
        x, y, z = values[0, i] - x0, values[1, i] - y0, values[2, i] - z0
        u, v, t = a * x + d * y + e * z, d * x + b * y + f * z, e * x + f * y + c * z
        w = weights[i]
        k = w * (DEGREES + 3) / (DEGREES + u * x + v * y + t * z)
        gx, gy, gz = gx + k * u, gy + k * v, gz + k * t
        ia, ib, ic, id_, ie, if_ = ia + k * a, ib + k * b, ic + k * c, id_ + k * d, ie + k * e, if_ + k * f
        sa, sb, sc = sa + k * u * u - w * a, sb + k * v * v - w * b, sc + k * t * t - w * c
        sd, se, sf = sd + k * u * v - w * d, se + k * u * t - w * e, sf + k * v * t - w * f
        shared += w * (a * a + b * b + 2 * d * d)
    return np.array((gx, gy, gz, ia, ib, ic, id_, ie, if_, sa, sb, sc, sd, se, sf, shared))
