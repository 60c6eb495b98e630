"""Rows in compressed sparse row form, on SciPy's products."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from berkson.engine.arrays import Array, read_only, runs
from berkson.engine.caching import cached_property
from berkson.engine.matrix.block import ArrayBlock, Block, Cost, total

_RUN_CELLS = 1 << 17  # of the temporary arrays


class CsrBlock(Block):
    """`indptr` may be a slice of a larger matrix's. Any shift is already in `data`."""

    def __init__(self, data: Array, indices: Array, indptr: Array, n_features: int) -> None:
        self.data, self.indices, self.indptr = read_only(data), unsigned(indices), unsigned(indptr)
        self.n_rows, self.n_columns = len(indptr) - 1, 1 + n_features
        self.n_entries = int(indptr[-1]) - int(indptr[0])
        self._per_row = per_row = self.n_entries / max(1, self.n_rows)
        self.cost = Cost(
            4 + 1.5 * per_row, 10 + 0.5 * per_row**2, is_sparse=per_row < 0.1 * n_features
        )

    def times(self, coef: Array) -> Array:
        scores = np.ascontiguousarray((self._matrix @ coef.T[1:]).T, np.float64)
        scores += coef[:, :1]
        return scores

    def transposed_times(self, values: Array) -> Array:
        return _with_sums(self._transposed, values)

    def column_squares(self, weights: Array) -> Array:
        return _with_sums(self._transpose(np.square(self._matrix.data, dtype=np.float64)), weights)

    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        X = self._matrix if rows is None else self._matrix[rows]
        if len(weights) and Cost.dense(self.n_columns).gram < 4 * self._per_row**2:
            parts = runs(len(weights), max(self.n_columns, _RUN_CELLS // self.n_columns))
            result: Array = total(ArrayBlock(_dense(X[run])).gram(weights[run]) for run in parts)
            return result
        if self._is_coded:
            return self._coded_gram(X, weights)
        scaled = X.data * np.repeat(weights, np.diff(X.indptr))
        weighted = _view(csr_array, scaled, X.indices, X.indptr, X.shape)
        result = np.empty((self.n_columns, self.n_columns))
        result[0, 0] = weights.sum()
        result[0, 1:] = result[1:, 0] = np.bincount(X.indices, scaled, X.shape[1])
        result[1:, 1:] = (X.tocsc().T @ weighted).toarray()
        return result

    def quadratic_forms(self, matrix: Array) -> Array:
        forms: Array = self._matrix @ (matrix[0, 1:] + matrix[1:, 0]) + matrix[0, 0]
        if self._is_coded:
            both = (matrix[1:, 1:] + matrix[1:, 1:].T).ravel()
            for cells, products, is_square in self._pairs(self._matrix):
                forms += both.take(cells) * (0.5 * products if is_square else products)
            return forms
        for run in runs(self.n_rows, int(_RUN_CELLS / (1 + self._per_row**2))):
            X = self._matrix[run]
            lengths = np.diff(X.indptr)
            row = np.repeat(np.arange(len(lengths)), lengths)
            # Each entry is paired with every entry of its row.
            partners = lengths[row]
            first = np.repeat(np.arange(len(row)), partners)
            second = np.arange(len(first)) + (X.indptr[row + 1] - np.cumsum(partners))[first]
            terms = matrix[1:, 1:][X.indices[first], X.indices[second]] * X.data[first]
            forms[run] += np.bincount(row[first], terms * X.data[second], len(lengths))
        return forms

    def _coded_gram(self, X: Any, weights: Array) -> Array:
        size = self.n_columns - 1
        half = np.zeros(size * size)
        for cells, products, is_square in self._pairs(X):
            np.add.at(half, cells, products * (0.5 * weights if is_square else weights))
        result = np.empty((self.n_columns, self.n_columns))
        result[1:, 1:] = half.reshape(size, size) + half.reshape(size, size).T
        result[0] = result[:, 0] = _with_sums(X.T, weights[None])[0]
        return result

    @cached_property
    def _is_coded(self) -> bool:
        """Whether every row has the same few entries, as when each holds one for each factor."""
        return 0 < self._per_row <= 12 and bool((np.diff(self.indptr) == self._per_row).all())

    def _pairs(self, X: Any) -> Iterator[tuple[Array, Array, bool]]:
        """For each pair of places in the rows: the cells of X'X, the products, and if it is one."""
        width = int(self._per_row)
        columns, values = (np.array(a.reshape(-1, width).T, order="C") for a in (X.indices, X.data))
        for i in range(width):
            starts, first = columns[i] * np.intp(X.shape[1]), values[i].astype(np.float64)
            for j in range(i, width):
                yield starts + columns[j], first * values[j], i == j

    def toarray(self) -> Array:
        return _dense(self._matrix)

    def columns(self, chosen: Array) -> "CsrBlock":
        X = self._matrix[:, chosen[1:] - 1]
        return CsrBlock(X.data, X.indices, X.indptr, X.shape[1])

    def tocsr(self) -> csr_array:
        """The block without its column of ones. Its arrays are shared, and cannot be written to."""
        entries = slice(int(self.indptr[0]), int(self.indptr[-1]))
        indices, indptr = self.indices[entries], self.indptr - self.indptr[0]
        signed = np.dtype(f"i{max(indices.itemsize, indptr.itemsize)}")
        indices, indptr = (
            each.view(f"i{each.itemsize}").astype(signed, copy=False) for each in (indices, indptr)
        )
        shape = self.n_rows, self.n_columns - 1
        return _view(csr_array, self.data[entries], indices, indptr, shape)

    @cached_property
    def _matrix(self) -> Any:
        return self.tocsr()

    @cached_property
    def _transposed(self) -> Any:
        return self._transpose(self._matrix.data)

    def _transpose(self, data: Array) -> Any:
        X = self._matrix
        return _view(csc_array, data, X.indices, X.indptr, X.shape[::-1])


def unsigned(indices: Array) -> Array:
    return read_only(indices.view(f"u{indices.itemsize}"))


def _view(kind: Any, data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Any:
    """SciPy's constructor would copy arrays that are a small part of larger ones."""
    matrix = kind(shape)
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix


def _dense(X: Any) -> Array:
    return np.column_stack([np.ones(X.shape[0]), X.astype(np.float64, copy=False).toarray()])


def _with_sums(transposed: Any, values: Array) -> Array:
    result = np.empty((1 + transposed.shape[0], len(values)))
    result[0] = np.einsum("ki->k", values)
    result[1:] = transposed @ values.T
    return result.T
