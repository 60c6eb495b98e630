"""The Hessian of an ordinal model, whose thresholds' block is tridiagonal and so is eliminated.

In slopes and thresholds it is [[A, -C'], [-C, T]]. T is the diagonal matrix of C's first column,
plus the Laplacian of the couplings between neighbouring thresholds.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from berkson.engine.arrays import Array
from berkson.engine.matrix.block import Block, total

_FEW = 12  # thresholds, for which a dense product is quicker than a sparse one


@dataclass
class ThresholdHessian:
    gram: Array  # A: (columns, columns), with the column of ones first
    cross: Array  # C: (thresholds, columns)
    coupling: Array  # (thresholds - 1,)

    @classmethod
    def of(cls, block: Block, y: Array, count: int, curvatures: Array, coupling: Array) -> Self:
        """From the rows' terms in an `Interval`, for `count` thresholds."""
        gram = block.gram(curvatures.sum(axis=0))
        between = np.bincount(y, coupling, count + 1)[1:-1]
        return cls(gram, threshold_sums(block, y, count, curvatures), between)

    def __iadd__(self, other: Self) -> Self:
        self.gram += other.gram
        self.cross += other.cross
        self.coupling += other.coupling
        return self

    @cached_property
    def response(self) -> Array:
        """T^-1 C: how the best thresholds move with each coefficient."""
        return self.solve(self.cross)

    @cached_property
    def schur(self) -> Array:
        """The Hessian of the profile loss, in which the thresholds are always at their best."""
        result: Array = self.gram - self.cross.T @ self.response
        return result

    def solve(self, right: Array) -> Array:
        """T^-1 right"""
        result: Array = lapack.dpttrs(*self._factor, right)[0]
        return result

    def form(self, directions: Array) -> Array:
        """directions' T directions"""
        steps = np.diff(directions, axis=0)
        result: Array = directions.T * self.cross[:, 0] @ directions
        result += steps.T * self.coupling @ steps
        return result

    def inverse_diagonal(self) -> Array:
        """Of T, from the pivots of its factorisations from both ends."""
        diagonal, beside = self._bands
        backward = lapack.dpttrf(diagonal[::-1], beside[::-1])[0][::-1]
        result: Array = 1 / (self._factor[0] + backward - diagonal)
        return result

    @cached_property
    def _bands(self) -> tuple[Array, Array]:
        diagonal = self.cross[:, 0] + np.pad(self.coupling, (1, 0)) + np.pad(self.coupling, (0, 1))
        # Rows that are certain leave no curvature. LAPACK's wrapper takes no empty band.
        return np.maximum(diagonal, 1e-290), -self.coupling if len(diagonal) > 1 else np.zeros(1)

    @cached_property
    def _factor(self) -> tuple[Array, Array]:
        diagonal, beside = self._bands
        pivots, multipliers, failed = lapack.dpttrf(diagonal, beside)
        if failed:  # the couplings have swamped the rest
            pivots, multipliers, _ = lapack.dpttrf(diagonal * (1 + 1e-14), beside)
        return pivots, multipliers


def threshold_totals(y: Array, count: int, values: Array) -> Array:
    """(count,): the sum of `values` (2, rows) at the rows' upper and lower thresholds."""
    upper, lower = (np.bincount(y, each, count + 1) for each in values)
    result: Array = upper[:-1] + lower[1:]
    return result


def threshold_weights(y: Array, count: int, values: Array) -> Array:
    """(count, rows), sparse: `values` (2, rows) at each row's upper and lower threshold."""
    from scipy.sparse import csc_array

    entries, places = np.empty((len(y), 2)), np.empty((len(y), 2), np.int32)
    entries[:, 0], entries[:, 1] = values[1] * (y > 0), values[0] * (y < count)
    places[:, 0], places[:, 1] = np.maximum(y, 1) - 1, np.minimum(y, count - 1)
    starts = np.arange(0, entries.size + 1, 2, dtype=np.int32)
    result: Array = csc_array((entries.ravel(), places.ravel(), starts), shape=(count, len(y)))
    return result


def threshold_sums(block: Block, y: Array, count: int, values: Array) -> Array:
    """(count, columns): `threshold_weights` times the block."""

    def of_tile(rows: slice, tile: Block) -> Array:
        if count > _FEW:
            return np.asarray(threshold_weights(y[rows], count, values[:, rows]) @ tile.toarray())
        weights, each = np.zeros((count + 2, tile.n_rows)), np.arange(tile.n_rows)
        weights[1:][y[rows], each], weights[y[rows], each] = values[:, rows]
        return tile.transposed_times(weights[1:-1])

    width = block.n_columns if count > _FEW else count
    result: Array = total(of_tile(*tile) for tile in block.tiles(width))
    return result
