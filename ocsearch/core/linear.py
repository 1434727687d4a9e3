"""Linear algebra for kernels, on matrices that are too small for LAPACK to repay its calls."""

from numpy.typing import NDArray

from ocsearch.core.kernels import kernel


@kernel
def invert_in_place(matrix: NDArray) -> None:
    """Invert a positive definite matrix by Gauss-Jordan elimination, which for such a matrix needs no pivoting."""
    for k in range(len(matrix)):
        inverse, matrix[k, k] = 1 / matrix[k, k], 1.0
        for j in range(len(matrix)):
            matrix[k, j] *= inverse
        for i in range(len(matrix)):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(len(matrix)):
                    matrix[i, j] -= factor * matrix[k, j]
