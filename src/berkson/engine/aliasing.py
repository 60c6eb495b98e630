"""Find the columns that repeat earlier ones, exactly or nearly.

A Gram matrix cannot tell the two apart, since it squares a column's residual. So each doubtful
column is replaced by its residual, computed row by row, and the Gram matrix is factored again: the
method is Cholesky QR with reorthogonalisation.
"""

from itertools import starmap
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.block import Block, total
from berkson.engine.objective import sampled_gram
from berkson.errors import InputError

ALIASED = 1e-11  # a residual's share of its column's length; the tolerance of R's glm
DOUBTFUL = 1e-9  # the same, squared, below which a Gram matrix is too rounded to tell
_OF_SPREAD = 2e-7  # and its share of the centred length, so that an offset alone aliases nothing
_ROUNDING = 4 * np.finfo(float).eps  # of each term in a combination of columns
_UNDERFLOWS = 1e-150  # when squared, so that a column would pass for zeros
_MOST_ROUNDS = 8


class Dependence(NamedTuple):
    """Masks of a dataset's columns."""

    aliased: Array  # those that earlier ones span
    exact: Array  # those, with the columns that they combine
    near: Array  # those that earlier ones nearly span, with the columns that they combine

    @classmethod
    def none(cls, data: Dataset) -> "Dependence":
        return cls(*np.zeros((3, data.n_columns), bool))


def find_dependence(
    data: Dataset, candidates: Array, limit: float = DOUBTFUL, tolerance: float = ALIASED
) -> Dependence:
    """Among the `candidates`: near if a pivot is below `limit`, and exact within `tolerance`."""
    found = Dependence.none(data)
    if not np.count_nonzero(candidates[1:]):
        return found
    columns = np.flatnonzero(candidates)
    if len(columns) < data.n_columns / 2:
        chosen = np.union1d(columns, 0)
        narrow = find_dependence(data.columns(chosen), candidates[chosen], limit, tolerance)
        for mask, own in zip(found, narrow, strict=True):
            mask[chosen] = own
        return found
    # Columns that are independent in a sample are independent. But it misses a sparse design's
    # rare levels, and there all the rows cost little more.
    is_cheap = data.cost.gram < min(4 * data.cost.sweep, data.n_columns)
    first = 1.0 if is_cheap else min(1.0, max(2000, 20 * len(columns)) / data.n_rows)
    for share in sorted({first, 1.0}):
        gram = data.map_sum(weighted_gram, share)
        if len(columns) < data.n_columns:
            gram = gram[np.ix_(columns, columns)]
        if not np.isfinite(gram).all() or Cholesky(gram).least_pivot() > limit:
            return found
        residuals = _Residuals(data, columns, gram, limit, tolerance)
        if residuals.all_vanish():
            break
    else:
        residuals.reorthogonalise()
    for mask, own in zip(found, residuals.masks(), strict=True):
        mask[columns] = own
    _refuse_underflow(data, columns[found.aliased[columns] & (residuals.lengths < _UNDERFLOWS)])
    return found


def eliminate(gram: Array, limit: float, skipped: Array | None = None) -> tuple[Array, Array]:
    """Cholesky's method from left to right, passing over the columns with a pivot below `limit`.

    Returns those columns, and for each the combination of columns that is its residual.
    """
    size = len(gram)
    factor, kept = np.zeros((size, size)), np.zeros(size, bool)
    wanted = np.arange(size) if skipped is None else np.flatnonzero(~skipped)
    for j in wanted:
        column = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        kept[j] = column[0] > limit * gram[j, j]
        if kept[j]:
            factor[j:, j] = column / np.sqrt(column[0])
    doubtful = wanted[~kept[wanted]]
    combinations = np.zeros((len(doubtful), size))
    upper, projections = factor[np.ix_(kept, kept)].T, factor[np.ix_(doubtful, kept)].T
    combinations[:, kept] = -solve_triangular(upper, projections).T
    combinations[np.arange(len(doubtful)), doubtful] = 1.0
    return doubtful, combinations


def involved(doubtful: Array, combinations: Array, lengths: Array, residuals: Array) -> Array:
    """Marks the columns that do more for some combination than rounding or chance would."""
    least = np.maximum(3 * residuals, 1e-8 * lengths[doubtful])
    marked: Array = (np.abs(combinations) * lengths > least[:, None]).any(axis=0)
    marked[doubtful] = True
    return marked


class _Residuals:
    """What earlier columns leave of each doubtful one, as a combination of `columns`."""

    def __init__(
        self, data: Dataset, columns: Array, gram: Array, limit: float, tolerance: float
    ) -> None:
        self._data, self._columns, self._gram, self._limit = data, columns, gram, limit
        self.lengths = np.sqrt(gram.diagonal())
        shifts = np.append(0.0, data.shift)[columns] * np.sqrt(data.total_weight)
        self._uncentred = np.hypot(self.lengths, shifts)
        self._allowed = np.minimum(tolerance * self._uncentred, _OF_SPREAD * self.lengths)
        self._doubtful, self._combinations = eliminate(gram, limit)
        self._sizes = np.zeros(len(self._doubtful))  # the residuals' lengths

    def all_vanish(self) -> bool:
        """In one pass over all the rows: a random mix of them vanishes only if each does."""
        mix = np.random.default_rng(0).uniform(1, 2, (1, len(self._doubtful))) / self._tolerances()
        return bool(self._products(mix @ self._combinations)[0, -1] <= 1)

    def reorthogonalise(self) -> None:
        gram, aliased = self._gram, np.zeros(len(self._gram), bool)
        basis = np.eye(len(gram))  # the columns that `gram` is of
        doubtful, combinations = self._doubtful, self._combinations
        for _ in range(_MOST_ROUNDS):
            basis[doubtful] = combinations @ basis
            replaced = self._doubtful = np.union1d(self._doubtful, doubtful)
            self._combinations = basis[replaced]
            gram[replaced], among = np.hsplit(self._products(self._combinations), [len(gram)])
            gram[:, replaced] = gram[replaced].T
            gram[np.ix_(replaced, replaced)] = among
            self._sizes = np.sqrt(among.diagonal())
            aliased[replaced] = self._sizes <= self._tolerances()
            doubtful, combinations = eliminate(gram, self._limit, aliased)
            if not len(doubtful):
                break

    def masks(self) -> tuple[Array, Array, Array]:
        vanish, aliased = self._sizes <= self._tolerances(), np.zeros(len(self.lengths), bool)
        aliased[self._doubtful[vanish]] = True
        exact, near = (
            involved(self._doubtful[own], self._combinations[own], self.lengths, self._sizes[own])
            for own in (vanish, ~vanish)
        )
        return aliased, exact, near

    def _tolerances(self) -> Array:
        rounding = _ROUNDING * np.abs(self._combinations) @ self._uncentred
        tolerances: Array = np.maximum(self._allowed[self._doubtful], rounding) + _UNDERFLOWS
        return tolerances

    def _products(self, combinations: Array) -> Array:
        """Of these combinations with the columns, and then with each other."""
        coef = np.zeros((len(combinations), self._data.n_columns))
        coef[:, self._columns] = combinations
        products = self._data.map_sum(_products, coef)
        return np.hstack([products[:, self._columns], products[:, self._data.n_columns :]])


def _products(chunk: Chunk, coef: Array) -> Array:
    def of_rows(rows: slice, block: Block) -> Array:
        values = block.times(coef)
        weighted = values * weights[rows]
        return np.hstack([block.transposed_times(weighted), weighted @ values.T])

    weights = chunk.row_weights()
    products: Array = total(starmap(of_rows, chunk.block.host_tiles(len(coef))))
    return products


def weighted_gram(chunk: Chunk, share: float = 1.0) -> Array:
    return sampled_gram(chunk.block, chunk.row_weights(), share, float32=False)


def _refuse_underflow(data: Dataset, blank: Array) -> None:
    blank = blank[np.abs(np.append(1.0, data.shift)[blank]) < _UNDERFLOWS]
    if len(blank) and len(faint := blank[data.map_sum(_uneven_sums)[blank] != 0]):
        raise InputError(
            f"Predictor column {faint[0] - 1} (counting from 0) holds only values below "
            f"{_UNDERFLOWS:g}, which are too small to compute with. Multiply it by a large number."
        )


def _uneven_sums(chunk: Chunk) -> Array:
    weights = chunk.row_weights() * np.sqrt(1.0 + np.arange(chunk.block.n_rows))
    sums: Array = chunk.block.transposed_times(weights[None, :])[0]
    return sums
