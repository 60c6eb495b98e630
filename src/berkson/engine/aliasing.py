"""Find the columns that repeat earlier ones."""

import numpy as np
from scipy.linalg import solve_triangular

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.objective import sampled_gram
from berkson.errors import InputError

# Shares of a column's sum of squares that earlier columns leave unexplained.
_ALIASED = 4e-14  # a residual of 2e-7 of the column's length
_DOUBTFUL = 1e-9  # below this a Gram matrix is too rounded to tell, so the rows decide
_UNDERFLOWS = 1e-150  # when squared, so that a column would pass for zeros


def find_aliased(data: Dataset, candidates: Array) -> Array:
    """Marks the `candidates` (a mask of columns) that earlier candidates already span."""
    aliased = np.zeros(data.n_columns, bool)
    if not candidates[1:].any():
        return aliased
    columns = np.flatnonzero(candidates)
    if len(columns) < data.n_columns / 2:
        chosen = np.union1d(columns, 0)
        aliased[chosen] = find_aliased(data.columns(chosen), candidates[chosen])
        return aliased
    # Columns that are independent in a sample are independent.
    for share in sorted({min(1.0, max(2000, 20 * len(columns)) / data.n_rows), 1.0}):
        gram = data.map_sum(_gram, share)
        if len(columns) < data.n_columns:
            gram = gram[np.ix_(columns, columns)]
        if not np.isfinite(gram).all() or Cholesky(gram).least_pivot() > _DOUBTFUL:
            return aliased
        if (kept := _eliminate(data, gram, columns, share < 1)) is not None:
            aliased[columns] = ~kept
            break
    blank = aliased[1:] & (np.abs(data.shift) < _UNDERFLOWS)
    blank[columns[columns > 0] - 1] &= gram.diagonal()[columns > 0] < _UNDERFLOWS**2
    if blank.any() and (faint := blank & (data.map_sum(_uneven_sums)[1:] != 0)).any():
        raise InputError(
            f"Predictor column {np.argmax(faint)} (counting from 0) holds only values below "
            f"{_UNDERFLOWS:g}, which are too small to compute with. Multiply it by a large number."
        )
    return aliased


def _eliminate(data: Dataset, gram: Array, columns: Array, sampled: bool) -> Array | None:
    """Cholesky's method from left to right. Marks the columns that add something.

    None if `gram` is `sampled` and cannot settle it: all the rows must confirm each repeat.
    """
    size, checks = len(columns), 0
    factor, kept = np.zeros((size, size)), np.zeros(size, bool)
    for j in range(size):
        column = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        left = column[0]
        if left <= _DOUBTFUL * gram[j, j] and (sampled or left > _ALIASED * gram[j, j]):
            earlier = np.flatnonzero(kept)
            triangle = factor[np.ix_(earlier, earlier)]
            difference = np.zeros((1, data.n_columns))
            difference[0, columns[earlier]] = solve_triangular(triangle.T, factor[j, earlier])
            difference[0, columns[j]] = -1.0
            left = data.map_sum(_sum_of_squares, difference)
            checks += 1
            if sampled and (left > _ALIASED * gram[j, j] or checks > size / 16):
                return None  # more checks would cost more than the whole Gram matrix
        kept[j] = left > _ALIASED * gram[j, j]
        if kept[j]:
            factor[j:, j] = column / np.sqrt(column[0])
    return kept


def _gram(chunk: Chunk, share: float) -> Array:
    return sampled_gram(chunk.block, chunk.row_weights(), share, rough=False)


def _uneven_sums(chunk: Chunk) -> Array:
    weights = chunk.row_weights() * np.sqrt(1.0 + np.arange(chunk.block.n_rows))
    sums: Array = chunk.block.transposed_times(weights[None, :])[0]
    return sums


def _sum_of_squares(chunk: Chunk, coef: Array) -> float:
    return float(chunk.block.times(coef)[0, :] ** 2 @ chunk.row_weights())
