"""Sparse rows on compiled loops, once those are worth loading, and until then on SciPy's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from berkson.engine.arrays import Array, read_only, runs
from berkson.engine.caching import cached_property
from berkson.engine.families import Curvature
from berkson.engine.matrix.block import ALL_ROWS, Block
from berkson.engine.matrix.csr import CsrBlock, unsigned
from berkson.engine.threads import parallel_map
from berkson.engine.tiers import SPARSE

_TILE_ROWS = 65_536
_SORTED_ROWS = 1024


def _sums(*shape: int) -> Array:
    """Zeros to add to. A fresh page of `np.zeros` would fault when read, and again when written."""
    return np.full(shape, 0.0)


class SparseBlock(CsrBlock):
    def _kernels(self, per_entry: float) -> Any:
        """None while SciPy's routine, which takes `per_entry` nanoseconds longer, is to be used."""
        return SPARSE.worth(5000 + per_entry * (self.n_entries + 2 * self.n_rows))

    @property
    def _csr(self) -> tuple[Array, Array, Array]:
        return self.data, self.indices, self.indptr

    def tiles(self, n_scores: int = 1) -> Iterator[tuple[slice, Block]]:
        # Each tile makes a result as long as a row, so it must hold many times that many entries.
        repays = 16 * self.n_columns * self.n_rows // max(1, self.n_entries)
        parts = runs(self.n_rows, max(_TILE_ROWS // n_scores, repays))
        if len(parts) == 1 or (n_scores == 1 and not SPARSE.repay()):
            yield ALL_ROWS, self
            return
        for rows in parts:
            if (key := (rows.start, rows.stop)) not in self._tiles:
                indptr = self.indptr[rows.start : rows.stop + 1]
                self._tiles[key] = SparseBlock(self.data, self.indices, indptr, self.n_columns - 1)
            yield rows, self._tiles[key]

    @cached_property
    def _tiles(self) -> dict[tuple[int, int], "SparseBlock"]:
        """Kept, since SciPy takes as long to wrap a short one as to multiply it."""
        return {}

    def times(self, coef: Array) -> Array:
        if not (kernels := self._kernels(0.3 * len(coef))):
            return super().times(coef)
        scores = np.empty((self.n_rows, len(coef)))
        scores[:] = coef[:, 0]
        slopes = np.ascontiguousarray(coef.T[1:])
        if len(coef) == 1:
            kernels.times_vector(*self._csr, slopes.ravel(), scores.ravel())
        else:
            kernels.times_matrix(*self._csr, slopes, scores)
        return np.ascontiguousarray(scores.T)

    def transposed_times(self, values: Array) -> Array:
        if not (kernels := self._kernels(0.3 * len(values))):
            return super().transposed_times(values)
        result = _sums(self.n_columns, len(values))
        result[0] = np.einsum("ki->k", values)  # sum() is slow on a few column-major rows
        by_row = np.ascontiguousarray(values.T)
        if len(values) == 1:
            kernels.vector_times(*self._csr, by_row.ravel(), result[1:].ravel(), False)
        else:
            kernels.matrix_times(*self._csr, by_row, result[1:])
        return result.T

    def hessian_times(self, curvature: Curvature, direction: Array) -> Array:
        if direction.dtype != np.float32 or not (kernels := self._kernels(len(direction))):
            return super().hessian_times(curvature, direction)
        order, csr = self._by_length
        by_column = np.ascontiguousarray(direction.T)
        result = np.zeros_like(by_column)
        if curvature.probability is None or curvature.weighted_probability is None:
            weights = curvature.diagonal[0]
            kernels.binary_hessian_times(*csr, order, weights, by_column.ravel(), result.ravel())
        else:
            by_row = curvature.probability, curvature.weighted_probability
            scratch = np.empty((32, len(direction)), np.float32)
            kernels.softmax_hessian_times(*csr, order, *by_row, by_column, result, scratch)
        return result.T

    @cached_property
    def _by_length(self) -> tuple[Array, tuple[Array, Array, Array]]:
        return by_length([self], np.arange(self.n_rows))

    def margins(self, weights: Array) -> tuple[Array, Array]:
        if not (kernels := self._kernels(1.0)):
            return super().transposed_times(weights), super().column_squares(weights)
        sums, squares = _sums(2, self.n_columns, len(weights))
        sums[0] = squares[0] = weights.sum(axis=1)
        kernels.margins(*self._csr, np.ascontiguousarray(weights.T), sums[1:], squares[1:])
        return sums.T, squares.T

    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        share = len(weights) / max(1, self.n_rows)
        if not (kernels := self._kernels(share * self._per_row * (0.7 if self._is_coded else 3))):
            return super().gram(weights, rows, float32)
        half = _sums(self.n_columns, self.n_columns)
        chosen = np.arange(self.n_rows) if rows is None else rows
        kernels.half_gram(*self._csr, chosen, np.ascontiguousarray(weights), half)
        result: Array = half + half.T
        return result

    def column_squares(self, weights: Array) -> Array:
        return self.margins(weights)[1]

    def without_repeats(self) -> Block:
        last_row = np.full(self.n_columns - 1, -1, np.int32)
        if self._matrix.has_canonical_format:
            return self
        kernels = self._kernels(20.0)
        if kernels and not kernels.has_repeats(self.indices, self.indptr, last_row):
            return self
        if not kernels and self._matrix.tocsc().has_canonical_format:  # quicker than sorting
            return self
        X = self.tocsr().astype(np.float64, copy=True)
        X.sum_duplicates()
        return SparseBlock(X.data, X.indices, X.indptr, X.shape[1])

    def quadratic_forms(self, matrix: Array) -> Array:
        if not (kernels := self._kernels((0.4 if self._is_coded else 10) * self._per_row)):
            return super().quadratic_forms(matrix)
        result = np.empty(self.n_rows)
        kernels.quadratic_forms(*self._csr, np.ascontiguousarray(matrix), result)
        return result

    def columns(self, chosen: Array) -> "SparseBlock":
        if not (kernels := self._kernels(3.0)):
            narrow = super().columns(chosen)
            return WorkingBlock(narrow.data, narrow.indices, narrow.indptr, len(chosen) - 1)
        position = np.full(self.n_columns - 1, -1, np.int32)
        position[chosen[1:] - 1] = np.arange(len(chosen) - 1)
        # Pages that are never written take no memory, so spare room is free.
        data = np.empty(self.n_entries + 1, self.data.dtype)
        indices = np.empty(self.n_entries + 1, self.indices.dtype)
        indptr = np.zeros(self.n_rows + 1, self.indptr.dtype)
        if len(chosen) > 1:
            kernels.keep_columns(*self._csr, position, data, indices, indptr)
        return WorkingBlock(data[: indptr[-1]], indices[: indptr[-1]], indptr, len(chosen) - 1)


def by_length(blocks: list[Any], rows: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    """All the `rows` of sparse blocks, sorted by length, and a float32 copy of them in that order.

    With rows as short as sentences, mispredicting where each ends takes half of a product.
    """
    lengths = np.concatenate([np.diff(block.indptr) for block in blocks])
    # Neighbouring rows tend to share columns, so each moves only within its neighbourhood.
    windows = (np.arange(len(rows)) // _SORTED_ROWS).astype(np.uint16)
    order = rows[np.lexsort((np.minimum(lengths, 255).astype(np.uint8)[rows], windows))]
    indptr, position = np.zeros(len(rows) + 1, np.uint64), np.empty_like(order)
    np.cumsum(lengths[order], out=indptr[1:])
    position[order] = np.arange(len(rows))
    csr = np.empty(indptr[-1], np.float32), np.empty(indptr[-1], np.uint32), indptr
    parts = zip(blocks, np.split(position, np.cumsum([b.n_rows for b in blocks])), strict=False)
    parallel_map(lambda part: SPARSE.module.reorder_rows(*part[0]._csr, part[1], *csr), parts)
    return order, csr


class WorkingBlock(SparseBlock):
    """A few columns, to be multiplied many times. Their rows are short, so it goes by column."""

    @cached_property
    def by_column(self) -> tuple[Array, Array, Array]:
        X = self.tocsr().tocsc()
        return read_only(X.data), unsigned(X.indices), unsigned(X.indptr)

    def times(self, coef: Array) -> Array:
        if len(coef) > 1 or not (kernels := self._kernels(0.3)):
            return super().times(coef)
        scores = np.full((1, self.n_rows), coef[0, 0])
        kernels.vector_times(*self.by_column, np.ascontiguousarray(coef[0, 1:]), scores[0], True)
        return scores

    def transposed_times(self, values: Array) -> Array:
        if len(values) > 1 or not (kernels := self._kernels(0.3)):
            return super().transposed_times(values)
        result = np.zeros((1, self.n_columns))
        result[0, 0] = values.sum()
        kernels.times_vector(*self.by_column, np.ascontiguousarray(values[0]), result[0, 1:])
        return result

    def tiles(self, n_scores: int = 1) -> Iterator[tuple[slice, Block]]:
        return iter([(ALL_ROWS, self)]) if n_scores == 1 else super().tiles(n_scores)
