"""What a solver may ask of some rows of the design."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.caching import cached_property
from berkson.engine.families import Curvature
from berkson.engine.families.binary import logit_terms
from berkson.engine.matrix.pairs import ColumnPairs
from berkson.engine.threads import has_small_products

ALL_ROWS = slice(None)

_SMALL_PRODUCT = 1_000_000  # multiplications, up to which OpenBLAS does not repack
_NARROW = 34  # columns, up to which small products are faster than the routine for one triangle
_FEW_ROWS = 2000  # up to which a pass is mostly Python's overhead


@dataclass(frozen=True, slots=True)
class Cost:
    """Rough nanoseconds per row on one core. Solvers only compare them with each other."""

    sweep: float  # reading the row for one product each way
    gram: float  # adding it to a Gram matrix
    is_sparse: bool = False
    loss: float = 10.0  # for each of its scores
    call: float = 30_000  # not per row: what a pass takes however few there are
    products: float = math.inf  # multiplying each pair of its columns, for `ArrayBlock.grams`

    def of_grams(
        self, n_rows: int, count: int, share: float = 1.0, width: float = 1.0
    ) -> tuple[float, float]:
        """Gram matrices of a part (`width`) of the columns: singly from samples, and at once."""
        singly = count * (n_rows * (share * self.gram * width**2 + self.loss / 5) + self.call / 3)
        at_once = n_rows * (self.products * width**2 * (1 + count / 12) + count) + self.call
        return singly, at_once if count > 1 else math.inf

    @staticmethod
    def dense(n_columns: int, products: float = math.inf) -> "Cost":
        return Cost(0.7 * n_columns, 1.5 * n_columns + 0.012 * n_columns**2, products=products)


class Block(ABC):
    """Some rows of A = [1, X - shift]. Products accumulate in float64 whatever X holds."""

    n_rows: int
    n_columns: int  # of A
    cost: Cost

    @abstractmethod
    def times(self, coef: Array) -> Array:
        """coef @ A', from (K, columns) to a new (K, rows)."""

    @abstractmethod
    def transposed_times(self, values: Array) -> Array:
        """values @ A, from (K, rows) to a new (K, columns)."""

    @abstractmethod
    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        """A' diag(weights) A, over `rows` if given, with one weight (not negative) for each.

        With `float32`, the block may work in float32.
        """

    @abstractmethod
    def column_squares(self, weights: Array) -> Array:
        """weights @ A**2, from (K, rows) to (K, columns)."""

    @abstractmethod
    def quadratic_forms(self, matrix: Array) -> Array:
        """a' matrix a for each row a."""

    @abstractmethod
    def toarray(self) -> Array:
        """A itself, which must not be written to."""

    @abstractmethod
    def columns(self, chosen: Array) -> "Block":
        """A compact copy of some columns of A, given in ascending order and starting with 0."""

    def to_sparse(self) -> Any:
        """A itself, in CSR form."""
        from scipy.sparse import csr_array

        return csr_array(self.toarray())

    def binary_pass(
        self, coef: Array, y: Array, weights: Array | None, offset: Array | None
    ) -> tuple[Array, float, Array] | None:
        """Scores, loss and gradient in one step, if this kind of block has a quicker way."""
        return None

    def tiles(self, n_scores: int = 1) -> Iterable[tuple[slice, "Block"]]:
        """Runs of rows small enough to stay in cache between a product and its transpose."""
        return ((ALL_ROWS, self),)

    def host_tiles(self, n_scores: int) -> Iterable[tuple[slice, "Block"]]:
        """`tiles` whose scores are NumPy arrays."""
        return self.tiles(n_scores)

    def place(self, values: Array) -> Array:
        """Per-row values where the `tiles` leave their scores: on a GPU, a copy there."""
        return values

    def without_repeats(self) -> "Block":
        """The same rows with each cell stored once, which an exact `column_squares` needs."""
        return self

    def margins(self, weights: Array) -> tuple[Array, Array]:
        """`transposed_times` and `column_squares` together."""
        return self.transposed_times(weights), self.column_squares(weights)

    def hessian_times(self, curvature: Curvature, direction: Array) -> Array:
        """The loss's Hessian applied to `direction`; a float32 one asks only for an estimate."""
        direction = direction.astype(np.float64, copy=False)
        result: Array = total(
            tile.transposed_times(curvature.times(tile.times(direction), rows))
            for rows, tile in self.tiles(len(direction))
        )
        return result


class ArrayBlock(Block):
    """A block that holds A as one float64 array."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.n_rows, self.n_columns = array.shape
        self.cost = Cost.dense(self.n_columns, products=0.45 * self.n_columns**2)

    @classmethod
    def centring(cls, X: Array, shift: Array, order: Any = "F") -> "ArrayBlock":
        array = np.empty((X.shape[0], 1 + X.shape[1]), order=order)
        array[:, 0] = 1.0
        np.subtract(X, shift, out=array[:, 1:])
        return cls(array)

    def times(self, coef: Array) -> Array:
        result: Array = np.dot(coef, self.array.T)
        return result

    def transposed_times(self, values: Array) -> Array:
        result: Array = np.dot(values, self.array)
        return result

    def binary_pass(
        self, coef: Array, y: Array, weights: Array | None, offset: Array | None
    ) -> tuple[Array, float, Array] | None:
        if self.n_rows > _FEW_ROWS:
            return None
        scores = self.array.dot(coef[0])
        if offset is not None:
            scores += offset
        losses, residuals = logit_terms(scores, y, np)
        if weights is not None:
            losses, residuals = losses * weights, residuals * weights
        return scores[None], float(np.add.reduce(losses)), residuals.dot(self.array)[None]

    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        size, by_parts = self.n_columns, self.n_columns <= _NARROW and has_small_products()
        columns = self._float32 if float32 and not by_parts else self.array.T
        chosen = columns if rows is None else columns.take(rows, axis=1)
        if by_parts:
            scaled = chosen * weights
            parts = runs(len(weights), _SMALL_PRODUCT // size**2)
            gram: Array = total([scaled[:, part] @ chosen[:, part].T for part in parts])
            return gram
        scaled = chosen * np.sqrt(weights).astype(chosen.dtype, copy=False)
        return np.ascontiguousarray(scaled.dot(scaled.T)[:size, :size], np.float64)

    @cached_property
    def _float32(self) -> Array:
        """(columns, rows), with zeros up to a multiple of 8: BLAS is slow on a ragged edge."""
        padding = -self.n_columns % 8 if self.n_columns % 8 > 2 else 0
        padded = np.zeros((self.n_columns + padding, self.n_rows), np.float32)
        padded[: self.n_columns] = self.array.T
        return padded

    def grams(self, weights: Array) -> Array:
        """A Gram matrix for each row of `weights`, from products of pairs of columns."""
        parts = runs(self.n_rows, 120_000 // self.n_columns**2)
        each = (ColumnPairs(self.array.T[:, rows]).grams(weights[:, rows]) for rows in parts)
        return np.asarray(total(each))

    def column_squares(self, weights: Array) -> Array:
        result: Array = np.dot(weights, self.array * self.array)
        return result

    def quadratic_forms(self, matrix: Array) -> Array:
        result: Array = np.einsum("ij,ij->i", self.array @ matrix, self.array)
        return result

    def toarray(self) -> Array:
        return self.array

    def columns(self, chosen: Array) -> Block:
        return ArrayBlock(self.array[:, chosen])


@cache
def pairs(count: int) -> tuple[Array, Array]:
    """The first and the second member of each pair of numbers below `count`."""
    return np.tril_indices(count, -1)


def total(parts: Iterable[Any]) -> Any:
    """The sum of arrays, numbers or anything with +=, accumulated in place in the first."""
    iterator = iter(parts)
    result = next(iterator)
    for part in iterator:
        result += part
    return result
