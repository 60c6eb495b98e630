"""Rows of the caller's dense array, read where they lie."""

from collections.abc import Iterator

import numpy as np

from berkson.engine.arrays import Array, read_only, runs
from berkson.engine.families import Curvature
from berkson.engine.families.softmax import SoftmaxCurvature
from berkson.engine.matrix.block import ALL_ROWS, ArrayBlock, Block, Cost, total
from berkson.engine.tiers import DENSE

_TILE_ENTRIES = 400_000  # large enough that threads seldom wait for the GIL; fits in L3
_TILE_SCORES = 32_768  # keeps the per-row vectors in L2
_GRAM_ENTRIES = 500_000
_RELEASES_GIL = 500  # numbers in its result, beyond which the @ operator does
_FEW_SCORES = 16  # up to which a compiled product is faster than BLAS's
BLAS_ENTRIES = 1 << 21  # up to which X stays in cache, and is best multiplied whole
COMPILED_ENTRIES = 1 << 22  # on a smaller X, compiled loops gain little


def pass_saving(X: Array) -> float:
    """The nanoseconds that compiled loops take off a binary model's pass over X."""
    return 0.12 * X.size + 3 * len(X)


class DenseBlock(Block):
    """Rows `start` to `stop` of X, in any numeric type and layout.

    The shift is applied to a product's result, which costs nothing. Where that would cancel too
    many digits (`far_from_zero`), or no routine reads X's layout, each tile is copied and shifted.
    """

    def __init__(self, X: Array, start: int, stop: int, shift: Array, far_from_zero: bool) -> None:
        self._X, self._start, self._stop = X, start, stop
        self._shift, self._far_from_zero = shift, far_from_zero
        self._rows = X[start:stop]
        self.n_rows, self.n_columns = stop - start, 1 + X.shape[1]
        self.cost = Cost.dense(self.n_columns)
        self._compiled = X.size >= COMPILED_ENTRIES

    def binary_pass(
        self, coef: Array, y: Array, weights: Array | None, offset: Array | None
    ) -> tuple[Array, float, Array] | None:
        if self._far_from_zero or not (self._compiled and self._X.flags.c_contiguous):
            return None
        if not (kernels := DENSE.worth(pass_saving(self._rows))):
            return None
        from berkson.engine.compiled_loss import or_nothing

        scores, gradient = np.empty((1, self.n_rows)), np.zeros((1, self.n_columns))
        slopes = np.ascontiguousarray(coef[0, 1:])
        intercept = coef[0, 0] - slopes @ self._shift
        rows = or_nothing(y), or_nothing(weights), or_nothing(offset)
        results = scores[0], gradient[0], np.empty((4, max(8, 512 // len(slopes))))
        loss = kernels.binary_pass(read_only(self._rows), intercept, slopes, *rows, *results)
        gradient[0, 1:] -= gradient[0, 0] * self._shift
        return scores, loss, gradient

    def tiles(self, n_scores: int = 1) -> Iterator[tuple[slice, Block]]:
        X = self._rows
        plain = X.dtype == np.float64 and X.flags.forc and not self._far_from_zero
        if plain and n_scores == 1 and X.size == self._X.size <= BLAS_ENTRIES:
            yield ALL_ROWS, _BlasTile(X, 0, len(X), self._shift, False)
            return
        for rows in runs(self.n_rows, self._tile_rows(n_scores)):
            yield rows, self._tile(rows, n_scores)

    def _tile_rows(self, n_scores: int) -> int:
        # Each tile makes n_scores results as long as a row, which more rows must repay.
        shortest = min(12 * n_scores - 8, 400) if self._X.flags.c_contiguous else 1024
        return max(min(_TILE_ENTRIES // self.n_columns, _TILE_SCORES // max(2, n_scores)), shortest)

    def _tile(self, rows: slice, n_scores: int) -> Block:
        X, start, stop = self._X, self._start + rows.start, self._start + rows.stop
        if not self._far_from_zero:
            if X.dtype == np.float64 and X.flags.c_contiguous:
                is_thin = 1 < n_scores <= _FEW_SCORES and self._compiled
                is_thin = is_thin and DENSE.worth(0.4 * (stop - start) * self.n_columns)
                return (_ThinTile if is_thin else _BlasTile)(X, start, stop, self._shift, False)
            if n_scores == 1 and (X.flags.c_contiguous or X.flags.f_contiguous):
                if DENSE.worth(0.15 * (stop - start) * self.n_columns):
                    return _CompiledTile(X, start, stop, self._shift, False)
                if X.dtype == np.float64 and self.n_columns > _RELEASES_GIL:
                    return _StridedTile(X, start, stop, self._shift, False)
                copy = X[start:stop].astype(np.float64)
                return _BlasTile(copy, 0, len(copy), self._shift, False)
        return self._copy(self._rows[rows])

    def _copy(self, X: Array) -> ArrayBlock:
        return ArrayBlock.centring(X, self._shift, "F" if X.strides[0] < X.strides[1] else "C")

    def times(self, coef: Array) -> Array:
        scores = np.empty((len(coef), self.n_rows))
        for rows, tile in self.tiles(len(coef)):
            scores[:, rows] = tile.times(coef)
        return scores

    def transposed_times(self, values: Array) -> Array:
        tiles = self.tiles(len(values))
        result: Array = total(tile.transposed_times(values[:, rows]) for rows, tile in tiles)
        return result

    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        roots = np.sqrt(weights)
        length = max(_GRAM_ENTRIES // self.n_columns, self.n_columns)
        buffer = np.empty((min(length, len(roots)), self.n_columns), "f4" if float32 else "f8")

        def gram_of(run: slice) -> Array:
            scaled = buffer[: run.stop - run.start]
            self._scale_into(scaled, run if rows is None else rows[run], roots[run])
            part: Array = np.dot(scaled.T, scaled)
            return part

        return np.asarray(total(map(gram_of, runs(len(roots), length))), np.float64)

    def hessian_times(self, curvature: Curvature, direction: Array) -> Array:
        # One score per row runs at the speed of memory, which copies of rows would not improve.
        small = self._X.size <= BLAS_ENTRIES and len(direction) < 20
        if small or not isinstance(curvature, SoftmaxCurvature):
            return super().hessian_times(curvature, direction)
        dtype = direction.dtype
        groups = curvature.rough_groups if dtype == np.float32 else curvature.groups_in_doubt
        if not groups:
            return super().hessian_times(curvature, direction)
        by_class, result = np.ascontiguousarray(direction), np.zeros(direction.shape, dtype)
        longest = max(len(group.rows) for group in groups)
        buffer, ones = np.empty((longest, self.n_columns), dtype), np.ones(longest)
        is_thin = dtype == np.float32 and len(direction) <= _FEW_SCORES and self._compiled
        is_thin = is_thin and self._X.flags.c_contiguous
        for group in groups:
            tile, own = buffer[: len(group.rows)], by_class[group.classes]
            if is_thin and (kernels := DENSE.worth(0.4 * tile.size)):
                change, sums = np.empty((len(own), len(tile)), dtype), np.zeros_like(own)
                kernels.score_rows(
                    read_only(self._rows), group.rows, self._shift, own, tile, change
                )
                kernels.add_product(group.times(change), tile, sums, 32)
            else:
                self._scale_into(tile, group.rows, ones[: len(tile)])
                sums = np.dot(group.times(np.dot(own, tile.T)), tile)
            result[group.classes] += sums
        return result

    def _scale_into(self, out: Array, rows: Array | slice, factors: Array) -> None:
        # Shift before narrowing to float32, or a timestamp column loses all of its digits.
        if self._compiled and (kernels := DENSE.worth(out.size * self._X.itemsize / 16)):
            chosen = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            kernels.scale_rows(read_only(self._rows), chosen, self._shift, factors, out)
            return
        out[:, 0] = factors
        single = self._X.dtype == out.dtype == np.float32 and not self._far_from_zero
        shift = self._shift.astype(np.float32) if single else self._shift
        scales = None if (factors == 1).all() else factors[:, None].astype(shift.dtype)
        for run in runs(len(out), 65_536 // self.n_columns):
            taken = self._rows[rows][run] if isinstance(rows, slice) else self._take(rows[run])
            if scales is None:
                np.subtract(taken, shift, out=out[run, 1:])
            else:
                np.multiply(taken - shift, scales[run], out=out[run, 1:])

    def _take(self, rows: Array) -> Array:
        """`take` is faster than indexing, but would first copy all of X if it is not row-major."""
        return self._rows.take(rows, 0) if self._X.flags.c_contiguous else self._rows[rows]

    def column_squares(self, weights: Array) -> Array:
        def of_rows(rows: slice) -> Array:
            centred = self._rows[rows] - self._shift
            return np.asarray(np.dot(weights[:, rows], np.square(centred, out=centred)))

        parts = runs(self.n_rows, max(2 * len(weights), 65_536 // self.n_columns))
        return np.column_stack([weights.sum(axis=1), total(map(of_rows, parts))])

    def quadratic_forms(self, matrix: Array) -> Array:
        parts = runs(self.n_rows, _TILE_ENTRIES // self.n_columns)
        return np.hstack([self._copy(self._rows[run]).quadratic_forms(matrix) for run in parts])

    def toarray(self) -> Array:
        return self._copy(self._rows).array

    def columns(self, chosen: Array) -> Block:
        features = chosen[1:] - 1
        row_major = self._X.flags.c_contiguous
        X = self._rows.take(features, axis=1) if row_major else self._rows[:, features]
        if X.size <= _TILE_ENTRIES:
            return ArrayBlock.centring(X, self._shift[features])
        narrow = DenseBlock(X, 0, len(X), self._shift[features], self._far_from_zero)
        narrow._compiled = True  # a working set is read many times
        return narrow


class _BlasTile(DenseBlock):
    def times(self, coef: Array) -> Array:
        scores = self._slopes_times(coef[:, 1:])
        scores += (coef[:, 0] - coef[:, 1:] @ self._shift)[:, None]
        return scores

    def transposed_times(self, values: Array) -> Array:
        result = np.empty((len(values), self.n_columns))
        result[:, 0] = values.sum(axis=1)
        np.multiply(result[:, :1].copy(), -self._shift, out=result[:, 1:])
        result[:, 1:] += self._times_rows(values)
        return result

    def _slopes_times(self, slopes: Array) -> Array:
        # np.dot always releases the GIL; the @ operator does not when its result is small.
        return np.asarray(np.dot(slopes, self._rows.T))

    def _times_rows(self, values: Array) -> Array:
        return np.asarray(np.dot(values, self._rows))


class _ThinTile(_BlasTile):
    """A few scores per row."""

    def _slopes_times(self, slopes: Array) -> Array:
        scores, by_column = np.zeros((self.n_rows, len(slopes))), np.ascontiguousarray(slopes.T)
        DENSE.module.add_product(
            read_only(self._rows), read_only(by_column), scores, len(by_column)
        )
        return np.ascontiguousarray(scores.T)

    def _times_rows(self, values: Array) -> Array:
        result, values = np.zeros((len(values), self.n_columns - 1)), np.ascontiguousarray(values)
        DENSE.module.add_product(read_only(values), read_only(self._rows), result, 32)
        return result


class _StridedTile(_BlasTile):
    """Rows of a wide column-major array, which np.dot would copy and the @ operator does not."""

    def _slopes_times(self, slopes: Array) -> Array:
        return np.asarray(slopes @ self._rows.T)

    def _times_rows(self, values: Array) -> Array:
        return np.asarray(values @ self._rows)


class _CompiledTile(_BlasTile):
    """One score per row, for the types and layouts that BLAS would first have to copy."""

    def _slopes_times(self, slopes: Array) -> Array:
        return self._product(slopes, self.n_rows, along_rows=True)

    def _times_rows(self, values: Array) -> Array:
        return self._product(values, self.n_columns - 1, along_rows=False)

    def _product(self, vector: Array, length: int, along_rows: bool) -> Array:
        from berkson.engine.matrix.dense_kernels import combine_rows, dot_rows

        X, window = self._X, [self._start, self._stop, 0, self.n_columns - 1]
        if not X.flags.c_contiguous:
            X, window, along_rows = X.T, window[2:] + window[:2], not along_rows
        top, bottom, left, right = window
        result = np.zeros((1, length))
        (dot_rows if along_rows else combine_rows)(
            read_only(X), top, bottom, left, right, np.ascontiguousarray(vector[0]), result[0]
        )
        return result
