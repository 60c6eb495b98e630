"""Dense rows on a GPU, or in any other array that follows the array API standard.

Products with X run where X lives, and a pass leaves its per-row vectors there. Only arrays the size
of the coefficients, or of a Gram matrix, cross to the host, where the solvers run.
"""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

import array_api_compat as compat
import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.matrix.block import ALL_ROWS, Block, Cost, total

_TILE_ENTRIES = 1 << 25  # a temporary float64 copy takes 256 MB, or an eighth of the rows
_SPEED = 150  # roughly how many cores a GPU is worth
_CALL = 500_000  # nanoseconds to launch the kernels of a pass and wait for them


def to_host(array: Any) -> Array:
    if compat.is_cupy_array(array):
        return np.asarray(array.get())
    if compat.is_torch_array(array):
        return np.asarray(array.detach().cpu())
    return np.from_dlpack(array, device="cpu")


class DeviceMatrix:
    """The caller's array, with the few operations that choosing rows and scoring need."""

    def __init__(self, array: Any) -> None:
        self.array: Any = array.detach() if compat.is_torch_array(array) else array
        self.xp, self.device = compat.array_namespace(array), compat.device(array)
        self.shape: tuple[int, int] = tuple(array.shape)

    def send(self, values: Any, dtype: Any = None) -> Any:
        """`values` on the device, where they may be already."""
        if isinstance(values, np.ndarray):
            values = self.xp.asarray(np.array(values, order="C"), device=self.device)
        return values if dtype is None else self.xp.astype(values, dtype, copy=False)

    def __getitem__(self, rows: Array | slice) -> "DeviceMatrix":
        if isinstance(rows, slice):
            return DeviceMatrix(self.array[slice(*rows.indices(self.shape[0])), :])
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return DeviceMatrix(self.xp.take(self.array, self.send(rows), axis=0))

    def toarray(self) -> Array:
        return to_host(self.xp.astype(self.array, self.xp.float64))

    def column(self, j: int) -> Array:
        return DeviceMatrix(self.array[:, j : j + 1]).toarray()

    def largest_sizes(self) -> Array:
        """Of each column's values."""
        if self.xp.isdtype(self.array.dtype, "bool"):
            return np.ones(self.shape[1])
        ends = self.xp.stack([self.xp.min(self.array, axis=0), self.xp.max(self.array, axis=0)])
        sizes: Array = np.abs(DeviceMatrix(ends).toarray()).max(axis=0)
        return sizes

    def recombined(self, columns: Array, centre: Array, transform: Array) -> "DeviceMatrix":
        """See `layout.recombined`."""
        xp, order = self.xp, np.arange(self.shape[1])
        order[columns] = self.shape[1] + np.arange(len(columns))
        X = xp.astype(self.array, xp.float64, copy=False)
        new = (xp.take(X, self.send(columns), axis=1) - self.send(centre)) @ self.send(transform)
        return DeviceMatrix(xp.take(xp.concat([X, new], axis=1), self.send(order), axis=1))

    def scores(self, slopes: Array) -> Any:
        """slopes @ X', left on the device."""
        coef = np.column_stack([np.zeros(len(slopes)), slopes])
        return DeviceBlock(self, np.zeros(self.shape[1]), False).scores(coef)


class DeviceBlock(Block):
    """As a DenseBlock, it shifts a product's result unless that would lose digits.

    Per-row arguments may be on the host or on the device.
    """

    def __init__(self, X: DeviceMatrix, shift: Array, far_from_zero: bool) -> None:
        self._X, self._xp, self._shift, self._far_from_zero = X, X.xp, shift, far_from_zero
        self.n_rows, self.n_columns = X.shape[0], 1 + X.shape[1]
        host = Cost.dense(self.n_columns)
        sweep, gram, loss = (each / _SPEED for each in (host.sweep, host.gram, host.loss))
        self.cost = Cost(sweep, gram, loss=loss, call=_CALL)

    def place(self, values: Array) -> Any:
        return self._X.send(values, self._xp.float64)

    def tiles(self, n_scores: int = 1) -> Iterator[tuple[slice, Block]]:
        X, pending = self._X, self._shift * (not self._far_from_zero)
        if X.array.dtype == self._xp.float64 and not self._far_from_zero:
            return iter([(ALL_ROWS, _Tile(X, pending, False))])
        copies = self._copies(X, self._far_from_zero)
        return ((rows, _Tile(DeviceMatrix(copy), pending, False)) for rows, copy in copies)

    def host_tiles(self, n_scores: int) -> Iterator[tuple[slice, Block]]:
        return iter([(ALL_ROWS, self)])

    def _copies(self, X: DeviceMatrix, shifted: bool = True) -> Iterator[tuple[slice, Any]]:
        """Runs of X's rows in float64."""
        shift = self.place(self._shift) if shifted else None
        for rows in runs(X.shape[0], max(_TILE_ENTRIES // self.n_columns, self.n_rows // 8 + 1)):
            copy = self.place(X.array[rows, :])
            yield rows, copy if shift is None else copy - shift

    def _with_ones(self) -> Iterator[tuple[slice, Any]]:
        for rows, copy in self._copies(self._X):
            yield rows, self._xp.concat([self._xp.ones_like(copy[:, :1]), copy], axis=1)

    def scores(self, coef: Array) -> Any:
        return self._xp.concat([tile.times(coef) for _, tile in self.tiles()], axis=1)

    def times(self, coef: Array) -> Array:
        return np.array(to_host(self.scores(coef)))

    def transposed_times(self, values: Array) -> Array:
        there = self.place(values)
        result: Array = total(tile.transposed_times(there[:, rows]) for rows, tile in self.tiles())
        return result

    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        if not weights.shape[0]:
            return np.zeros((self.n_columns, self.n_columns))
        xp = self._xp
        roots = xp.sqrt(self.place(weights))[:, None]

        def gram_of(run: slice, copy: Any) -> Any:
            copy *= roots[run, :]
            scaled = xp.concat([roots[run, :], copy], axis=1)
            scaled = xp.astype(scaled, xp.float32) if float32 else scaled
            return scaled.mT @ scaled

        copies = self._copies(self._X if rows is None else self._X[rows])
        return np.array(to_host(total(starmap(gram_of, copies))), np.float64)

    def column_squares(self, weights: Array) -> Array:
        there = self.place(weights)
        squares = total(there[:, rows] @ (copy * copy) for rows, copy in self._with_ones())
        return np.array(to_host(squares))

    def quadratic_forms(self, matrix: Array) -> Array:
        there = self.place(matrix)
        forms = [self._xp.sum((copy @ there) * copy, axis=1) for _, copy in self._with_ones()]
        return np.array(to_host(self._xp.concat(forms)))

    def toarray(self) -> Array:
        return np.concatenate([to_host(copy) for _, copy in self._with_ones()])

    def columns(self, chosen: Array) -> Block:
        features = chosen[1:] - 1
        X = DeviceMatrix(self._xp.take(self._X.array, self._X.send(features), axis=1))
        return DeviceBlock(X, self._shift[features], self._far_from_zero)


class _Tile(DeviceBlock):
    """Rows in float64, whose scores stay on the device."""

    def times(self, coef: Array) -> Any:
        unshifted = np.column_stack([coef[:, 0] - coef[:, 1:] @ self._shift, coef[:, 1:]])
        there = self.place(unshifted)
        return there[:, :1] + there[:, 1:] @ self._X.array.mT

    def transposed_times(self, values: Array) -> Array:
        sums = [self._xp.sum(values, axis=1, keepdims=True), values @ self._X.array]
        result = np.array(to_host(self._xp.concat(sums, axis=1)))
        result[:, 1:] -= result[:, :1] * self._shift
        return result
