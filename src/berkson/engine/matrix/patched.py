"""A dense array with a few columns replaced, held without a copy of the others."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.matrix.block import ArrayBlock, Block, Cost, total

_RUN_ENTRIES = 1 << 18


@dataclass(frozen=True)
class PatchedMatrix:
    """X with `values` (rows, columns) in place of X[:, columns]. Any rows of it are an array."""

    X: Array
    columns: Array
    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    def __getitem__(self, rows: Array | slice) -> Array:
        chosen = self.X[rows].astype(np.float64)
        chosen[:, self.columns] = self.values[rows]
        return chosen

    def toarray(self) -> Array:
        return self[:]


class PatchedBlock(Block):
    """The `base` block's products, with the `values` standing in for its columns at `positions`."""

    def __init__(self, base: Block, positions: Array, values: Array) -> None:
        self._base, self._positions, self._values = base, positions, values
        self.n_rows, self.n_columns = base.n_rows, base.n_columns
        own = Cost.dense(len(positions))
        across = 0.3 * base.cost.sweep * len(positions)
        self.cost = Cost(base.cost.sweep + own.sweep, base.cost.gram + across, base.cost.is_sparse)

    def tiles(self, n_scores: int = 1) -> Iterator[tuple[slice, Block]]:
        for rows, tile in self._base.tiles(n_scores):
            yield rows, PatchedBlock(tile, self._positions, self._values[rows])

    def times(self, coef: Array) -> Array:
        others = coef.copy()
        others[:, self._positions] = 0.0
        scores = self._base.times(others)
        scores += np.dot(coef[:, self._positions], self._values.T)
        return scores

    def transposed_times(self, values: Array) -> Array:
        result = self._base.transposed_times(values)
        result[:, self._positions] = np.dot(values, self._values)
        return result

    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        # The borders are exact, and beside a rounded interior might not be positive definite.
        result = self._base.gram(weights, rows)
        spread = weights if rows is None else np.bincount(rows, weights, self.n_rows)
        result[self._positions] = total(
            tile.transposed_times(self._values[run].T * spread[run])
            for run, tile in self.tiles(len(self._positions))
        )
        result[:, self._positions] = result[self._positions].T
        return result

    def column_squares(self, weights: Array) -> Array:
        result = self._base.column_squares(weights)
        result[:, self._positions] = ArrayBlock(self._values).column_squares(weights)
        return result

    def quadratic_forms(self, matrix: Array) -> Array:
        tiles = self.tiles(2)
        return np.concatenate([ArrayBlock(t.toarray()).quadratic_forms(matrix) for _, t in tiles])

    def toarray(self) -> Array:
        array = np.array(self._base.toarray())
        array[:, self._positions] = self._values
        return array

    def columns(self, chosen: Array) -> Block:
        kept, base = np.isin(self._positions, chosen), self._base.columns(chosen)
        positions = np.searchsorted(chosen, self._positions[kept])
        return PatchedBlock(base, positions, self._values[:, kept]) if kept.any() else base


def patched(X: Array, columns: Array, centre: Array, transform: Array) -> PatchedMatrix:
    """X with (X[:, columns] - centre) @ transform in place of those columns."""
    values = np.empty((len(X), len(columns)))
    for run in runs(len(X), _RUN_ENTRIES // len(columns)):
        values[run] = (X[run, columns] - centre) @ transform
    return PatchedMatrix(X, columns, values)
