"""The products of all pairs of columns, with which a batch of Gram matrices is one GEMM."""

import numpy as np

from berkson.engine.arrays import Array


def upper_pairs(size: int) -> tuple[Array, ...]:
    """As `np.triu_indices`, in a tenth of its time."""
    return np.nonzero(np.arange(size)[:, None] <= np.arange(size))


class ColumnPairs:
    def __init__(self, columns: Array) -> None:
        """`columns` is (columns, rows)."""
        size, n_rows = columns.shape
        first, second = upper_pairs(size)
        self._places = np.empty((size, size), dtype=np.intp)
        self._places[first, second] = self._places[second, first] = np.arange(len(first))
        self._upper, self._copies = first * size + second, 2.0 - (first == second)
        self._products = np.empty((len(first), n_rows))
        for j, start in enumerate(self._places.diagonal().tolist()):
            np.multiply(columns[j], columns[j:], out=self._products[start : start + size - j])

    def grams(self, weights: Array) -> Array:
        """A Gram matrix for each row of `weights`."""
        result: Array = (weights @ self._products.T).take(self._places, axis=1)
        return result

    def quadratic_forms(self, matrices: Array) -> Array:
        """(batch, rows) for a batch of symmetric matrices."""
        packed = matrices.reshape(len(matrices), -1).take(self._upper, axis=1)
        packed *= self._copies
        result: Array = packed @ self._products
        return result
