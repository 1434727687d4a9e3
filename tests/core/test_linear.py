import numpy as np
import pytest

from ocsearch.core.linear import invert_in_place


@pytest.mark.parametrize("size", [1, 3, 13])
def test_the_inverse_is_numpys_whatever_the_scale_of_each_axis(size):
    rng = np.random.default_rng(size)
    rows = rng.normal(size=(40, size)) * 10 ** rng.uniform(-3, 5, size)
    matrix = rows.T @ rows
    expected = np.linalg.inv(matrix)
    invert_in_place(matrix)
    np.testing.assert_allclose(matrix, expected, rtol=1e-6)
