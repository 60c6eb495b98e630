"""Rows with their outcomes, and the one way that solvers reach them: map, then sum."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from berkson.engine.arrays import Array, namespace
from berkson.engine.loss import Curvature, Loss
from berkson.engine.matrix.block import Block, Cost, total
from berkson.engine.matrix.layout import Layout, Matrix, lay_out, take_rows
from berkson.engine.threads import parallel_map, stop_if_cancelled, thread_budget

Result = TypeVar("Result")

_WORTH_THREADS = 60_000  # nanoseconds of reading


@dataclass(slots=True)
class Chunk:
    """A block of rows and every per-row vector that goes with it."""

    block: Block
    rows: slice
    loss: Loss
    y: Array
    weights: Array | None
    offset: Array | None
    whole: Block | None = None  # the block of which `block` is some columns
    # The last scores and curvature, with the coefficients they belong to. Only ever a shortcut.
    memory: tuple[Array, Array, Curvature | None] | None = field(default=None, repr=False)

    def scores(self, coef: Array) -> Array:
        """The linear predictor, offset included, at centred coefficients."""
        scores = self.block.times(coef)
        if self.offset is not None:
            scores += self.offset
        return scores

    def recall(self, coef: Array) -> tuple[Array, Curvature | None]:
        """The scores at `coef`, an array that is never changed, and the curvature if known."""
        memory = self.memory
        if memory is not None and (memory[0] is coef or np.array_equal(memory[0], coef)):
            return memory[1], memory[2]
        return self.scores(coef), None

    def curvature(self, coef: Array, keep: bool = False) -> Curvature:
        scores, curvature = self.recall(coef)
        if curvature is None:
            curvature = self.loss.curvature(scores, self.weights)
            if keep:
                self.memory = coef, scores, curvature
        return curvature

    def row_weights(self) -> Array:
        if self.weights is not None:
            return self.weights
        xp = namespace(self.y)
        ones: Array = xp.ones(self.block.n_rows, dtype=xp.float64, device=self.y.device)
        return ones


class Dataset:
    """A design A = [1, X - shift] with outcomes, weights and offsets, held in memory.

    Solvers work in centred coefficients, those of A. They differ from the original ones, those of
    [1, X], only in the intercept.
    """

    def __init__(
        self,
        X: Matrix,
        layout: Layout,
        loss: Loss,
        y: Array,
        weights: Array | None,
        offset: Array | None,
        intercept: bool,
    ) -> None:
        self.X, self.y, self.weights, self.offset = X, y, weights, offset
        self.loss, self.intercept, self._layout = loss, intercept, layout
        self.n_rows: int = X.shape[0]
        self.n_columns: int = 1 + X.shape[1]
        self.n_scores = loss.n_scores
        self.shift = layout.shift
        self.cost: Cost = layout.blocks[0].cost
        self.total_weight = float(self.n_rows if weights is None else weights.sum())
        self.chunks = [
            Chunk(block, rows, loss, y[rows], _part(weights, rows), _part(offset, rows))
            for block, rows in zip(layout.blocks, layout.rows, strict=True)
        ]

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """`function(chunk, *args)` for each chunk, in row order."""
        if len(self.chunks) == 1:
            return [function(self.chunks[0], *args)]
        return parallel_map(lambda chunk: function(chunk, *args), self.chunks)

    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        """The sum of `function(chunk, *args)`, which must return something new that has +=."""
        stop_if_cancelled()
        if len(self.chunks) == 1:
            return function(self.chunks[0], *args)
        with thread_budget(
            1 if self.n_rows * self.cost.sweep < _WORTH_THREADS else None
        ) as threads:
            # Fixed shares make the rounding repeatable. More of them even out the threads' loads,
            # but each holds its own sum until the end.
            count = min(len(self.chunks), threads * (8 if self.n_columns <= 256 else 1))
            shares = [self.chunks[i::count] for i in range(count)]
            sums = parallel_map(lambda share: total(function(c, *args) for c in share), shares)
        result: Result = total(sums)
        return result

    def to_original(self, coef: Array) -> Array:
        original = np.array(coef, order="C")
        original[..., 0] -= coef[..., 1:] @ self.shift
        return original

    def to_centred(self, coef: Array) -> Array:
        centred = np.array(coef, dtype=np.float64, order="F")
        centred[..., 0] += centred[..., 1:] @ self.shift
        return centred

    def take(self, rows: Array, weights: Array | None = None) -> "Dataset":
        """A copy of some rows, with their own shift, and with new `weights` if given."""
        return make_dataset(
            take_rows(self.X, rows),
            self.y[rows],
            self.loss.n_classes,
            _part(self.weights, rows) if weights is None else weights,
            _part(self.offset, rows),
            self.intercept,
        )

    def reweighted(self, weights: Array | None) -> "Dataset":
        """The same rows, not copied, with other weights."""
        return Dataset(
            self.X, self._layout, self.loss, self.y, weights, self.offset, self.intercept
        )

    def columns(self, chosen: Array) -> "Dataset":
        """A copy of some columns (ascending, from 0) whose chunks remember their `whole` blocks."""
        narrow = copy(self)
        narrow.chunks = self.map(_narrow, chosen)
        narrow.X, narrow.shift, narrow.n_columns = None, self.shift[chosen[1:] - 1], len(chosen)
        narrow.cost = narrow.chunks[0].block.cost
        return narrow

    @cached_property
    def class_weights(self) -> Array:
        """The total weight of each outcome."""
        return self.map_sum(_class_weights)

    def moments(self) -> tuple[Array, Array]:
        """Each column's weighted mean and standard deviation (divisor: the total weight)."""
        first, second = self.map_sum(_moments)[:, 1:] / self.total_weight
        variance = second - first**2
        # What is left of a constant column is rounding error.
        return first + self.shift, np.sqrt(np.where(variance > 1e-13 * second, variance, 0.0))

    def forget(self) -> None:
        """Free the per-row vectors that a solver left behind."""
        for chunk in self.chunks:
            chunk.memory = None


def make_dataset(
    X: Matrix,
    y: Array,
    n_classes: int = 2,
    weights: Array | None = None,
    offset: Array | None = None,
    intercept: bool = True,
    centre: bool = True,
) -> Dataset:
    """`y` holds class codes; with two classes it may be the proportion of events instead."""
    layout = lay_out(X, None if centre and intercept else np.zeros(X.shape[1]))
    if n_classes > 2:
        y = y.astype(np.int32, copy=False)
    elif len(layout.blocks) == 1:
        y = y.astype(np.float64, copy=False)  # saves a conversion in every pass of a small fit
    loss = Loss(n_classes)
    if n_classes == 2 and layout.compiled:
        from berkson.engine.compiled_loss import CompiledBinaryLoss

        loss = CompiledBinaryLoss()
    return Dataset(X, layout, loss, y, weights, offset, intercept)


def _part(values: Array | None, rows: Array | slice) -> Array | None:
    return None if values is None else values[rows]


def _narrow(chunk: Chunk, chosen: Array) -> Chunk:
    return replace(chunk, block=chunk.block.columns(chosen), whole=chunk.block, memory=None)


def _class_weights(chunk: Chunk) -> Array:
    if chunk.loss.n_classes > 2:
        return np.bincount(chunk.y, chunk.weights, chunk.loss.n_classes).astype(np.float64)
    if chunk.weights is None:
        events = float(chunk.y.sum())
        return np.array([len(chunk.y) - events, events])
    return np.array([(1.0 - chunk.y) @ chunk.weights, chunk.y @ chunk.weights])


def _moments(chunk: Chunk) -> Array:
    weights = chunk.row_weights()[None, :]
    block = chunk.block.without_repeats()
    return np.concatenate(block.margins(weights))
