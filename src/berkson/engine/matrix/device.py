"""Dense rows on a GPU, or in any other array that follows the array API standard.

Every product with X runs where X lives. Coefficients and per-row vectors are small beside it, and
stay in NumPy, so the loss and the solvers are the same as for any other storage.
"""

from collections.abc import Iterator
from typing import Any

import array_api_compat as compat
import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.loss import Curvature
from berkson.engine.matrix.block import Block, Cost, runs, total

_TILE_ENTRIES = 1 << 25  # bounds a temporary float64 copy at 256 MB
_SPEED = 30  # roughly how many cores a GPU is worth, in a product


def to_host(array: Any) -> Array:
    if compat.is_cupy_array(array):
        return np.asarray(array.get())
    if compat.is_torch_array(array):
        return np.asarray(array.detach().cpu())
    return np.from_dlpack(array, device="cpu")


class DeviceMatrix:
    """The caller's array, with the few operations that choosing rows and scoring need."""

    def __init__(self, array: Any) -> None:
        self.array = array.detach() if compat.is_torch_array(array) else array
        self.xp, self.device = compat.array_namespace(array), compat.device(array)
        self.shape: tuple[int, int] = tuple(array.shape)

    def send(self, values: Array, dtype: Any = None) -> Any:
        return self.xp.asarray(np.array(values, order="C"), dtype=dtype, device=self.device)

    def __getitem__(self, rows: Array | slice) -> "DeviceMatrix":
        if isinstance(rows, slice):
            return DeviceMatrix(self.array[slice(*rows.indices(self.shape[0])), :])
        chosen = np.flatnonzero(rows) if rows.dtype == bool else rows
        return DeviceMatrix(self.xp.take(self.array, self.send(chosen), axis=0))

    def toarray(self) -> Array:
        return to_host(self.xp.astype(self.array, self.xp.float64))

    def __matmul__(self, slopes: Array) -> Array:
        coef = np.column_stack([np.zeros(slopes.shape[1]), slopes.T])
        return DeviceBlock(self, np.zeros(self.shape[1]), False).times(coef).T


class DeviceBlock(Block):
    """As a DenseBlock, it shifts a product's result unless that would lose digits."""

    def __init__(self, X: DeviceMatrix, shift: Array, far_from_zero: bool) -> None:
        self._X, self._xp, self._shift, self._far_from_zero = X, X.xp, shift, far_from_zero
        self._shift_there = X.send(shift)
        self._pending = np.zeros_like(shift) if far_from_zero else shift
        self.n_rows, self.n_columns = X.shape[0], 1 + X.shape[1]
        on_host = Cost.dense(self.n_columns)
        self.cost = Cost(2 + on_host.sweep / _SPEED, 1 + on_host.gram / _SPEED)
        self._sent: tuple[Curvature, Curvature] | None = None

    def _tiles(self, shifted: bool, X: DeviceMatrix | None = None) -> Iterator[tuple[slice, Any]]:
        X = X or self._X
        for rows in runs(X.shape[0], _TILE_ENTRIES // self.n_columns):
            tile = self._xp.astype(X.array[rows, :], self._xp.float64, copy=False)
            yield rows, tile - self._shift_there if shifted else tile

    def _centred(self, X: DeviceMatrix | None = None) -> Iterator[tuple[slice, Any]]:
        """Tiles of A itself."""
        xp = self._xp
        for rows, tile in self._tiles(True, X):
            ones = xp.ones((tile.shape[0], 1), dtype=xp.float64, device=self._X.device)
            yield rows, xp.concat([ones, tile], axis=1)

    def _send_coef(self, coef: Array) -> tuple[Any, Any]:
        intercept = coef[:, :1] - coef[:, 1:] @ self._pending[:, None]
        return self._X.send(intercept), self._X.send(coef[:, 1:], self._xp.float64)

    def _weighted_sums(self, values: Any, tile: Any) -> Any:
        return self._xp.concat([self._xp.sum(values, axis=1, keepdims=True), values @ tile], axis=1)

    def _receive_sums(self, sums: Any) -> Array:
        result = np.array(to_host(sums))
        result[:, 1:] -= result[:, :1] * self._pending
        return result

    def times(self, coef: Array) -> Array:
        intercept, slopes = self._send_coef(coef)
        scores = [intercept + slopes @ tile.mT for _, tile in self._tiles(self._far_from_zero)]
        return np.array(to_host(self._xp.concat(scores, axis=1)))

    def transposed_times(self, values: Array) -> Array:
        there, tiles = self._X.send(values, self._xp.float64), self._tiles(self._far_from_zero)
        sums = total(self._weighted_sums(there[:, rows], tile) for rows, tile in tiles)
        return self._receive_sums(sums)

    def hessian_times(self, curvature: Curvature, direction: Array) -> Array:
        # The curvature serves many products, so it is sent once.
        sent = self._sent
        if sent is None or sent[0] is not curvature:
            parts = curvature.diagonal, curvature.probability, curvature.weighted_probability
            copies: list[Any] = [None if part is None else self._X.send(part) for part in parts]
            sent = self._sent = curvature, Curvature(*copies)
        intercept, slopes = self._send_coef(direction)
        sums = total(
            self._weighted_sums(sent[1].times(intercept + slopes @ tile.mT, rows), tile)
            for rows, tile in self._tiles(self._far_from_zero)
        )
        return self._receive_sums(sums)

    def gram(self, weights: Array, rows: Array | None = None, rough: bool = False) -> Array:
        if not len(weights):
            return np.zeros((self.n_columns, self.n_columns))
        xp, roots = self._xp, self._X.send(np.sqrt(weights)[:, None])
        scaled = (
            xp.astype(tile * roots[run, :], xp.float32 if rough else xp.float64, copy=False)
            for run, tile in self._centred(None if rows is None else self._X[rows])
        )
        return to_host(total(part.mT @ part for part in scaled)).astype(np.float64)

    def column_squares(self, weights: Array) -> Array:
        there = self._X.send(weights)
        squares = total(there[:, rows] @ (tile * tile) for rows, tile in self._centred())
        return np.array(to_host(squares))

    def quadratic_forms(self, matrix: Array) -> Array:
        there = self._X.send(matrix)
        forms = [self._xp.sum((tile @ there) * tile, axis=1) for _, tile in self._centred()]
        return np.array(to_host(self._xp.concat(forms)))

    def toarray(self) -> Array:
        return np.concatenate([to_host(tile) for _, tile in self._centred()])

    def columns(self, chosen: Array) -> Block:
        features = chosen[1:] - 1
        X = DeviceMatrix(self._xp.take(self._X.array, self._X.send(features), axis=1))
        return DeviceBlock(X, self._shift[features], self._far_from_zero)
