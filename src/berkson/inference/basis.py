"""The design in coordinates where its columns are orthonormal.

Inference inverts Gram matrices, which squares the design's condition number: year and its square
would cost half the digits. So parameters `theta` multiply whitened columns z = T'x, one set for
each class but the baseline. Products take a whole batch of parameters at once, because a profile
solves dozens of small problems and Python's overhead would otherwise be most of the time.
"""

from collections.abc import Callable, Iterator
from copy import copy
from typing import TypeVar

import numpy as np
from scipy.linalg import blas, lapack

from berkson.engine.arrays import Array
from berkson.engine.caching import cached_property
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.block import total
from berkson.engine.matrix.pairs import ColumnPairs, upper_pairs
from berkson.engine.threads import parallel_map

Result = TypeVar("Result")

# Past this condition number, whitening a finished Gram matrix would leave under 9 good digits.
ILL_CONDITIONED = 1e7
CACHED_NUMBERS = 4_000_000
_NARROW = 40  # columns


def inverse_root(matrix: Array) -> Array:
    """The upper triangular R with R @ R.T the inverse of a positive definite `matrix`."""
    if not len(matrix):
        return matrix
    scale = 1 / np.sqrt(np.maximum(np.diagonal(matrix), 1e-200))
    unit = matrix * scale * scale[:, None]
    factor, failed = lapack.dpotrf(unit)
    if failed:  # singular to rounding; a second round, on whitened rows, makes up for the nudge
        factor, _ = lapack.dpotrf(unit + 1e-13 * len(unit) * np.eye(len(unit)))
    result: Array = scale[:, None] * lapack.dtrtri(factor)[0]
    return result


def _condition(matrix: Array, root: Array) -> float:
    """The sum of the variance inflation factors: a condition number that ignores units."""
    return float(np.diagonal(matrix) @ np.sum(root**2, axis=1))


class Rows:
    """A chunk seen through the whitening. Its block keeps its own fast, compact products."""

    def __init__(self, chunk: Chunk, transform: Array) -> None:
        self.chunk = chunk
        self.transform = transform

    @cached_property
    def whitened(self) -> Array:
        """(columns, rows)"""
        return self.chunk.block.times(self.transform.T)

    def times(self, coef: Array) -> Array:
        return self.chunk.block.times(coef @ self.transform.T)

    def transposed_times(self, values: Array) -> Array:
        result: Array = self.chunk.block.transposed_times(values) @ self.transform
        return result

    def grams(self, weights: Array) -> Array:
        """Z' diag(w) Z for each row w of `weights`."""
        block = self.chunk.block
        grams = np.zeros((len(weights), block.n_columns, block.n_columns))
        for gram, row in zip(grams, weights, strict=True):
            # Blocks take square roots of the weights, so each sign is summed apart.
            for sign in (sign for sign in (1, -1) if np.any(sign * row > 0)):
                gram += sign * block.gram(np.maximum(sign * row, 0.0))
        return grams

    def quadratic_forms(self, matrices: Array) -> Array:
        return np.stack([self.chunk.block.quadratic_forms(matrix) for matrix in matrices])


class DenseRows(Rows):
    """A chunk whitened row by row, before any sum is taken."""

    def times(self, coef: Array) -> Array:
        result: Array = coef @ self.whitened
        return result

    def transposed_times(self, values: Array) -> Array:
        result: Array = values @ self.whitened.T
        return result

    def grams(self, weights: Array) -> Array:
        whitened = self.whitened
        if self._worth_pairing(len(weights)):
            return self._pairs.grams(weights)
        return np.array([(whitened * row) @ whitened.T for row in weights])

    def quadratic_forms(self, matrices: Array) -> Array:
        whitened = self.whitened
        if self._worth_pairing(len(matrices)):
            return self._pairs.quadratic_forms(matrices)
        return np.array([np.einsum("ji,ji->i", matrix @ whitened, whitened) for matrix in matrices])

    def _worth_pairing(self, batch: int) -> bool:
        most = 2 * CACHED_NUMBERS if batch > 3 else 20_000  # so few pay even for one matrix
        return self.whitened.size * len(self.whitened) < most

    @cached_property
    def _pairs(self) -> ColumnPairs:
        return ColumnPairs(self.whitened)


class Basis:
    """Whitens the chosen `columns` of a dataset by `gram`, a Gram matrix of its centred design."""

    is_complete = True  # whether the parameters reach every value of the coefficients

    def __init__(self, data: Dataset, columns: Array, baseline: int, gram: Array) -> None:
        self.data, self.columns, self.baseline = data, columns, baseline
        # The rows of the coefficients that have parameters, and the family's scores that they move.
        self.classes = np.array([k for k in range(data.n_scores) if k != baseline] or [0])
        self.free_scores = self.classes
        gram = gram[columns][:, columns]
        root = inverse_root(gram)
        self.width = len(root)
        self.size = len(self.classes) * self.width
        self.transform = np.zeros((data.n_columns, self.width))
        self.transform[columns] = root
        self.ill_conditioned = _condition(gram, root) > ILL_CONDITIONED
        self.keeps_rows = (
            data.in_memory
            and data.n_rows <= 20_000
            and data.n_rows * self.width**2 <= 10 * CACHED_NUMBERS
        )
        self._dense = self.keeps_rows or self.ill_conditioned

    @cached_property
    def estimated(self) -> Array:
        """Marks the coefficients that the parameters stand for."""
        estimated = np.zeros((self.data.n_scores, self.data.n_columns), dtype=bool)
        estimated[self.classes] = self.columns
        return estimated

    @cached_property
    def scales(self) -> Array:
        """How far a unit of the parameters can move each centred coefficient of a class."""
        result: Array = np.linalg.norm(self.transform, axis=1)
        return result

    def for_many_grams(self) -> "Basis":
        """This basis, on dense rows if it is narrow and full enough for paired columns to pay."""
        if self._dense or self.width > _NARROW or self.data.cost.gram < 0.04 * self.width**2:
            return self
        dense = copy(self)
        dense._dense = True
        return dense

    def map(self, function: Callable[[Rows], Result]) -> list[Result]:
        if self.keeps_rows:
            return parallel_map(function, self._rows)
        parts = self.data.map(lambda chunk: [function(rows) for rows in self._views(chunk)])
        return [result for part in parts for result in part]

    def map_sum(self, function: Callable[[Rows], Array]) -> Array:
        result: Array
        if not self.keeps_rows:
            result = self.data.map_sum(lambda chunk: total(map(function, self._views(chunk))))
        elif len(self._rows) == 1:
            result = function(self._rows[0])
        else:
            result = total(self.map(function))
        return result

    def outer_sums(self, rows: Rows, matrices: Array) -> Array:
        """Sum of kron(A_i, z_i z_i') over rows, for A of shape (classes, classes, batch, rows).

        Each A_i is symmetric. The result is (batch, size, size) once passed to `whiten`.
        """
        count, _, batch, _ = matrices.shape
        if count == 1:
            return rows.grams(matrices[0, 0])
        first, second = upper_pairs(count)
        grams = rows.grams(matrices[first, second].reshape(len(first) * batch, -1))
        width = grams.shape[1]
        sums = np.empty((batch, count, width, count, width))
        grams = grams.reshape(len(first), batch, width, width)
        sums[:, first, :, second, :] = sums[:, second, :, first, :] = grams
        return sums.reshape(batch, count * width, count * width)

    def whiten(self, sums: Array) -> Array:
        """Finish a total of `outer_sums`."""
        result: Array = sums if self._dense else self.lift.T @ sums @ self.lift
        return result

    def unwhiten(self, matrices: Array) -> Array:
        """Prepare symmetric (batch, size, size) matrices for `quadratic_forms`."""
        result: Array = matrices if self._dense else self.lift @ matrices @ self.lift.T
        return result

    def quadratic_forms(self, rows: Rows, matrices: Array) -> Array:
        """z_i' A_kl z_i for each pair of classes: (classes, classes, batch, rows)."""
        count = len(self.classes)
        if count == 1:
            return rows.quadratic_forms(matrices)[None, None]
        width = matrices.shape[1] // count
        first, second = upper_pairs(count)
        blocks = matrices.reshape(len(matrices), count, width, count, width)[:, first, :, second, :]
        blocks = blocks.reshape(len(first) * len(matrices), width, width)
        found = rows.quadratic_forms((blocks + blocks.swapaxes(1, 2)) / 2)
        forms = np.empty((count, count, len(matrices), len(rows.chunk.y)))
        forms[first, second] = forms[second, first] = found.reshape(len(first), len(matrices), -1)
        return forms

    def scores(self, rows: Rows, theta: Array) -> Array:
        """(K, batch, rows) for `theta` of shape (batch, size), without the offset."""
        if self.data.n_scores == 1:
            return rows.times(theta)[None]
        free = rows.times(theta.reshape(len(theta) * len(self.classes), self.width))
        free = free.reshape(len(theta), len(self.classes), -1).swapaxes(0, 1)
        return np.insert(free, self.baseline, 0.0, axis=0)

    def with_offset(self, rows: Rows, scores: Array) -> Array:
        if rows.chunk.offset is not None:
            scores += rows.chunk.offset
        return scores

    def row_gradients(self, rows: Rows, residuals: Array) -> Array:
        """(rows, size): each row's part of `gather`, for one fit's (free scores, rows)."""
        result: Array = (residuals[:, None] * rows.whitened).reshape(self.size, -1).T
        return result

    def gather(self, rows: Rows, values: Array) -> Array:
        """The transpose of `scores`: (batch, size) from (free classes, batch, rows)."""
        count, batch, _ = values.shape
        sums = rows.transposed_times(values.reshape(count * batch, -1))
        return sums.reshape(count, batch, self.width).swapaxes(0, 1).reshape(batch, self.size)

    def to_centred(self, theta: Array) -> Array:
        """(batch, K, 1 + p) coefficients of the engine's centred columns."""
        coef = np.zeros((len(theta), self.data.n_scores, self.data.n_columns))
        by_class = theta.reshape(len(theta), len(self.classes), self.width)
        coef[:, self.classes] = by_class @ self.transform.T
        return coef

    def to_original(self, theta: Array) -> Array:
        """(batch, K, 1 + p) coefficients in the columns' own units."""
        return self.data.to_original(self.to_centred(theta))

    def from_centred(self, coef: Array) -> Array:
        """`theta` for (K, 1 + p) coefficients whose baseline class is 0."""
        free = coef[self.classes][:, self.columns]
        result: Array = self._untransform(free.T).T.ravel()
        return result

    def fitted_to(self, information: Array) -> "Basis":
        """This basis or, if `information` is badly conditioned in it, one that whitens that."""
        count = len(self.classes)
        pooled = np.einsum("kikj->ij", information.reshape(count, self.width, count, self.width))
        if _condition(pooled, inverse_root(pooled)) < ILL_CONDITIONED / 100:
            return self
        back = self._untransform(np.eye(len(self.columns))[self.columns])
        return Basis(self.data, self.columns, self.baseline, back.T @ pooled @ back)

    @cached_property
    def lift(self) -> Array:
        """Maps `theta` to the free classes' centred coefficients, laid end to end."""
        count = len(self.classes)
        return self.transform if count == 1 else np.kron(np.eye(count), self.transform)

    def _untransform(self, coef: Array) -> Array:
        result: Array = blas.dtrsm(1.0, self.transform[self.columns], coef)
        return result

    @cached_property
    def _rows(self) -> list[Rows]:
        return self.data.map(lambda chunk: DenseRows(chunk, self.transform))

    def _views(self, chunk: Chunk) -> Iterator[Rows]:
        if self._dense:
            yield from (DenseRows(tile, self.transform) for tile in tiles(chunk, self.width))
        else:
            yield Rows(chunk, self.transform)


def tiles(chunk: Chunk, width: int) -> Iterator[Chunk]:
    """Runs of a chunk's rows, short enough to hold `width` numbers for each."""
    for run, block in chunk.block.tiles(max(width, 1)):
        yield chunk.within(run, block)


def design_gram(data: Dataset) -> Array:
    """The mean outer product of the centred rows, with 1 for any weight but 0."""
    gram: Array = data.map_sum(lambda chunk: chunk.block.gram(chunk.in_use().astype(float)))
    return gram / data.n_rows
