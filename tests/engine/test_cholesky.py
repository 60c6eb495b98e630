"""A factor made in place, a panel at a time."""

import numpy as np
import pytest

from berkson.engine.cholesky import Cholesky


def gram(size, rank, dtype):
    rows = np.random.default_rng(size).normal(size=(rank, size))
    return (rows.T @ rows).astype(dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-4), ("f8", 1e-12)])
@pytest.mark.parametrize("size", [1, 5, 128, 129, 400])
def test_it_is_the_factor_and_the_lower_triangle_stays(size, dtype, tolerance):
    matrix = gram(size, 2 * size, dtype)
    factor = Cholesky(overwritten := matrix.copy(), in_place=True)
    assert not factor.damped and np.shares_memory(factor.factor, overwritten)
    np.testing.assert_allclose(np.tril(factor.factor), np.linalg.cholesky(matrix), atol=tolerance)
    np.testing.assert_array_equal(np.tril(overwritten, -1), np.tril(matrix, -1))


def test_a_singular_matrix_is_damped_after_some_panels_are_written():
    matrix = gram(400, 300, "f8")
    factor = Cholesky(matrix.copy(), in_place=True)
    root = np.tril(factor.factor)
    assert factor.damped
    np.testing.assert_allclose(root @ root.T, matrix, atol=1e-7)
