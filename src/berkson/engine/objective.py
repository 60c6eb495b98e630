"""The objective, and the derivatives of its smooth part, as sums over a dataset's chunks."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from berkson.engine.arrays import Array, namespace
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.block import Block, total
from berkson.engine.matrix.layout import BLOCK_ROWS
from berkson.errors import InputError

LOSS_COST = 10.0  # nanoseconds per score, on the scale of a block's Cost


class NotFinite(InputError):
    """The objective is NaN or infinite. Callers that know the columns' names can say where."""


@dataclass(slots=True)
class Point:
    """Coefficients (never changed in place), with the objective and its gradient there."""

    coef: Array
    loss: float
    value: float
    gradient: Array
    movement: float  # the largest change in any row's score since the point before


def inner(first: Array, second: Array) -> float:
    """The dot product of two arrays of coefficients, which solvers keep in column-major order."""
    return float(np.dot(first.ravel("F"), second.ravel("F")))


class Objective:
    """Loss plus penalty. Coefficients marked `fixed` keep their values."""

    def __init__(self, data: Dataset, l2: Array, fixed: Array | None = None) -> None:
        self.data, self.l2, self.fixed = data, l2, fixed
        self.l1: Array | None = None  # counts in the value, but not in the gradient
        self.shape = data.n_scores, data.n_columns
        # Adding one vector to every class's coefficients changes no probability. Unless the caller
        # fixed a baseline, the copy whose coefficients sum to zero has the least ridge penalty.
        self.sums_to_zero = data.n_scores > 1 and (fixed is None or bool((fixed == fixed[0]).all()))
        self.passes = 0
        per_row = data.cost.sweep * (1 + (data.n_scores - 1) / 8) + LOSS_COST * data.n_scores
        self.pass_cost = data.n_rows * per_row + 30_000

    def project(self, direction: Array) -> Array:
        """Remove, in place, the parts of `direction` along which coefficients may not move."""
        if self.sums_to_zero:
            direction -= direction.mean(axis=0)
        if self.fixed is not None:
            direction[self.fixed] = 0.0
        return direction

    def evaluate(self, coef: Array, previous: Point | None = None) -> Point:
        self.passes += 1
        sums = self.data.map_sum(_evaluate, coef, None if previous is None else previous.coef)
        pull = self.l2 * coef
        value = sums.loss + 0.5 * inner(pull, coef)
        if self.l1 is not None:
            value += float(np.abs(coef).dot(self.l1).sum())
        pull += sums.gradient
        if self.fixed is not None:
            pull[self.fixed] = 0.0
        return Point(coef, sums.loss, value, pull, sums.movement)

    def first_point(self, coef: Array) -> Point:
        """`evaluate` at coefficients so modest that only bad input can make the result infinite."""
        point = self.evaluate(coef)
        if not np.isfinite(point.value + point.gradient.sum()):
            raise NotFinite(
                "X holds a missing, infinite or overflowing value. Mend or drop its row."
            )
        return point

    def class_hessian(self, coef: Array, k: int, share: float = 1.0, rough: bool = False) -> Array:
        """The loss's Hessian within class `k`, estimated from about `share` of the rows."""
        return self.data.map_sum(_class_hessian, coef, k, share, rough, None)

    def loss_hessian(
        self, coef: Array, share: float = 1.0, rough: bool = False, columns: Array | None = None
    ) -> Array:
        """The loss's Hessian, class by class, for some `columns` (ascending, from 0) or all."""
        self.passes += share >= 1
        if self.data.n_scores == 1:
            return self.data.map_sum(_class_hessian, coef, 0, share, rough, columns)
        return self.data.map_sum(_multinomial_hessian, coef, share, rough, columns)

    def hessian_times(self, coef: Array, direction: Array) -> Array:
        self.passes += 1
        product = self.l2 * direction
        product += self.data.map_sum(_hessian_times, coef, direction)
        if self.fixed is not None:
            product[self.fixed] = 0.0
        return product

    def hessian_margins(self, coef: Array) -> tuple[Array, Array]:
        """The intercept's row and the diagonal of each class's loss Hessian, each (K, columns)."""
        self.passes += 1
        both = self.data.map_sum(_hessian_margins, coef)
        return both[: self.data.n_scores], both[self.data.n_scores :]


@dataclass(slots=True)
class _Sums:
    loss: float
    gradient: Array
    movement: float

    def __iadd__(self, other: "_Sums") -> "_Sums":
        self.loss += other.loss
        self.gradient += other.gradient
        self.movement = max(self.movement, other.movement)
        return self


def _evaluate(chunk: Chunk, coef: Array, previous: Array | None) -> _Sums:
    before = None if previous is None else chunk.recall(previous)[0]
    sums, all_scores = [], []
    for rows, tile in chunk.block.tiles(len(coef)):
        scores = tile.times(coef)
        if chunk.offset is not None:
            scores += chunk.offset[rows]
        weights = None if chunk.weights is None else chunk.weights[rows]
        loss, residuals = chunk.loss.value_and_residuals(scores, chunk.y[rows], weights)
        part = _Sums(loss, tile.transposed_times(residuals), 0.0)
        if sums:
            sums[0] += part
        else:
            sums.append(part)
        all_scores.append(scores)
    xp = namespace(scores)
    scores = scores if len(all_scores) == 1 else xp.concat(all_scores, axis=1)
    if before is not None:
        change = xp.abs(scores - before)
        counted = change if chunk.weights is None else xp.where(chunk.weights > 0, change, 0.0)
        sums[0].movement = float(xp.max(counted))
    chunk.memory = coef, scores, None
    return sums[0]


@cache
def _thresholds(length: int) -> Array:
    """Evenly spread numbers in (0, 1) with no period, so that no order of rows biases a sample."""
    return (np.arange(1, length + 1) * 0.6180339887498949) % 1.0


def draw(importance: Array, quantum: float) -> tuple[Array, Array]:
    """About one row for each `quantum` of importance, and unbiased stand-ins for theirs."""
    thresholds = _thresholds(max(BLOCK_ROWS, len(importance)))[: len(importance)]
    rows = np.flatnonzero(importance > quantum * thresholds)
    return rows, np.maximum(importance[rows], quantum)


def sampled_gram(block: Block, weights: Array, share: float, rough: bool) -> Array:
    if share >= 1:
        return block.gram(weights, None, rough)
    rows, stand_ins = draw(weights, float(weights.mean()) / share)
    return block.gram(stand_ins, rows, rough)


def _class_hessian(
    chunk: Chunk, coef: Array, k: int, share: float, rough: bool, columns: Array | None
) -> Array:
    block = chunk.block if columns is None else chunk.block.columns(columns)
    curvature = chunk.curvature(coef, keep=len(coef) > 1)
    return sampled_gram(block, curvature.diagonal[k, :], share, rough)


def _multinomial_hessian(
    chunk: Chunk, coef: Array, share: float, rough: bool, columns: Array | None
) -> Array:
    # Each pair of classes adds a positive semi-definite term, so sampled sums stay so too.
    block = chunk.block if columns is None else chunk.block.columns(columns)
    curvature = chunk.curvature(coef)
    hessian = np.zeros((len(coef), block.n_columns) * 2)
    for first in range(len(coef)):
        for second in range(first):
            gram = sampled_gram(block, curvature.between(first, second), share, rough)
            hessian[first, :, first] += gram
            hessian[second, :, second] += gram
            hessian[first, :, second] = hessian[second, :, first] = -gram
    return hessian.reshape(len(coef) * block.n_columns, -1)


def _hessian_times(chunk: Chunk, coef: Array, direction: Array) -> Array:
    curvature = chunk.curvature(coef, keep=True)
    if len(coef) == 1:
        return chunk.block.gram_times(curvature.diagonal[0, :], direction)
    result: Array = total(
        tile.transposed_times(curvature.times(tile.times(direction), rows))
        for rows, tile in chunk.block.tiles(len(coef))
    )
    return result


def _hessian_margins(chunk: Chunk, coef: Array) -> Array:
    weights = chunk.curvature(coef, keep=True).diagonal
    return np.concatenate(
        [chunk.block.transposed_times(weights), chunk.block.column_squares(weights)]
    )
