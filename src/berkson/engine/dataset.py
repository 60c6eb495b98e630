"""Rows with their outcomes, and the one way that solvers reach them: map, then sum."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families import LOGIT, Binary, Curvature, Family
from berkson.engine.families.binary import Logit
from berkson.engine.matrix.block import Block, Cost, total
from berkson.engine.matrix.coded import CodedMatrix
from berkson.engine.matrix.layout import Layout, Matrix, is_on_device, lay_out, take_rows
from berkson.engine.spans import usual_spans
from berkson.engine.threads import lent_to_blas, parallel_map, stop_if_cancelled, thread_budget
from berkson.engine.tiers import LOSS

Result = TypeVar("Result")
PerRow = (
    Array | str
)  # a vector over all the rows, or the name of one that is stored with the chunks

_WORTH_THREADS = 60_000  # nanoseconds of reading


class RowVectors(NamedTuple):
    y: Array
    weights: Array | None
    offset: Array | None


@dataclass(slots=True)
class Chunk:
    """A block of rows and every per-row vector that goes with it."""

    block: Block
    rows: slice
    family: Family
    y: Array
    weights: Array | None
    offset: Array | None
    whole: Block | None = None  # the block of which `block` is some columns
    # The last scores and curvature, with the coefficients they belong to. Only ever a shortcut.
    memory: tuple[Array, Array, Curvature | None] | None = field(default=None, repr=False)
    vectors: Mapping[str, Array] | None = None  # by name, where the rows are not in memory
    _placed: RowVectors | None = field(default=None, repr=False)

    def placed(self) -> RowVectors:
        """The vectors that a pass reads, beside the block. A GPU is sent them once."""
        if self._placed is None:
            given = (
                None if v is None else self.block.place(v) for v in (self.weights, self.offset)
            )
            self._placed = RowVectors(self.block.place(self.y), *given)
        return self._placed

    def part_of(self, values: PerRow) -> Array:
        if not isinstance(values, str):
            return values[self.rows]
        assert self.vectors is not None
        return self.vectors[values]

    def within(self, run: slice, block: Block) -> "Chunk":
        """A run of the rows, which `block` holds."""
        start, stop, _ = run.indices(len(self.y))
        rows = slice(self.rows.start + start, self.rows.start + stop)
        vectors = self.vectors and {name: vector[run] for name, vector in self.vectors.items()}
        weights, offset = part(self.weights, run), part(self.offset, run)
        return Chunk(block, rows, self.family, self.y[run], weights, offset, vectors=vectors)

    def scores(self, coef: Array) -> Array:
        """The family's scores at centred coefficients, with the offset."""
        linear = self.block.times(coef[:, : self.block.n_columns])
        if self.offset is not None:
            linear += self.offset
        return self.family.scores(linear, coef, self.y)

    def recall(self, coef: Array) -> tuple[Array, Curvature | None]:
        """The scores at `coef`, an array that is never changed, and the curvature if known.

        Both are `placed`, and last only until other scores are needed, which reuse their memory.
        """
        memory = self.memory
        if memory is not None and (memory[0] is coef or np.array_equal(memory[0], coef)):
            return memory[1], memory[2]
        if memory is not None and len(coef) > 1 and isinstance(scores := memory[1], np.ndarray):
            self.memory = memory = None
            for rows, tile in self.block.tiles(len(coef)):
                scores[:, rows] = self.within(rows, tile).scores(coef)
            self.memory = coef, scores, None
            return scores, None
        self.memory = memory = None  # makes room
        return self.block.place(self.scores(coef)), None

    def curvature(self, coef: Array, keep: bool = False) -> Curvature:
        scores, curvature = self.recall(coef)
        if curvature is None:
            y, weights, _ = self.placed()
            curvature = self.family.curvature(scores, y, weights)
            if keep:
                self.memory = coef, scores, curvature
        return curvature

    def residuals(self, coef: Array) -> Array:
        y, weights, _ = self.placed()
        return self.family.value_and_residuals(self.recall(coef)[0], y, weights)[1]

    def row_weights(self) -> Array:
        return np.ones(self.block.n_rows) if self.weights is None else self.weights

    def in_use(self) -> Array:
        return np.ones(self.block.n_rows, bool) if self.weights is None else self.weights > 0


class Dataset(ABC):
    """A design A = [1, X - shift] with outcomes, weights and offsets, wherever its rows live.

    Solvers work in centred coefficients, those of A. They differ from the original ones, those of
    [1, X], only in the intercept or the thresholds.

    Unless `in_memory`, there is no `X` or `offset`, reading `y` or `weights` gathers them from all
    the chunks, and a function that is mapped may run in another process.
    """

    in_memory: bool
    memory: int | None = None  # the bytes that a fit may use, if the rows are not in memory
    round_cost = 0.0  # nanoseconds that a pass takes however little it does, as on a cluster
    for_blas = False  # whether a pass lends the thread budget to BLAS
    is_narrowed = False  # made by `columns`, and so only to be mapped over
    X: Matrix
    y: Array
    weights: Array | None
    offset: Array | None
    has_offset: bool
    family: Family
    intercept: bool
    n_rows: int
    n_columns: int
    n_scores: int
    shift: Array
    cost: Cost
    total_weight: float

    @abstractmethod
    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """`function(chunk, *args)` for each chunk, in row order."""

    @abstractmethod
    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        """The sum of `function(chunk, *args)`, which must return something new that has +=."""

    @abstractmethod
    def take(self, rows: Array, weights: Array | None = None) -> "Dataset":
        """A copy of some rows, with their own shift, and with new `weights` if given."""

    @abstractmethod
    def drawn(self, choose: Callable[..., tuple[Array, Array]], *args: Any) -> "Dataset":
        """Like `take`, with the rows and weights that `choose(chunk, *args)` picks in each."""

    @abstractmethod
    def reweighted(self, weights: Array | None) -> "Dataset":
        """The same rows, not copied, with other weights."""

    @abstractmethod
    def uncentred(self) -> "Dataset":
        """The same rows with no shift."""

    def transformed(self, function: Callable[[Matrix], Matrix]) -> "Dataset":
        """The same outcomes, with `function(X)` for X. It must treat each row by itself."""
        by_row = self.y, self.family, self.weights, self.offset
        return make_dataset(function(self.X), *by_row, self.intercept)

    @abstractmethod
    def columns(self, chosen: Array) -> "Dataset":
        """Some columns (ascending, from 0), in chunks that remember their `whole` blocks."""

    def relabelled(self, labels: Array, family: Family) -> "Dataset":
        """The same rows, where class k has become `labels[k]` of `family`."""
        by_row = labels[self.y], family, self.weights, self.offset
        return make_dataset(self.X, *by_row, self.intercept)

    def vector(self, values: PerRow) -> Array:
        """One number for each row, gathered if it is stored with the chunks."""
        return np.concatenate(self.map(Chunk.part_of, values))

    def forget(self) -> None:  # noqa: B027
        """Free the per-row vectors that a solver left behind."""

    def to_original(self, coef: Array) -> Array:
        original = np.array(coef, order="C")
        self.family.shift(original, -(coef[..., 1 : self.n_columns] @ self.shift))
        return original

    def to_centred(self, coef: Array) -> Array:
        centred = np.array(coef, dtype=np.float64, order="F")
        self.family.shift(centred, centred[..., 1 : self.n_columns] @ self.shift)
        return centred

    @cached_property
    def class_weights(self) -> Array:
        """The total weight of each outcome."""
        return self.map_sum(_class_weights)

    def moments(self) -> tuple[Array, Array]:
        """Each column's weighted mean and standard deviation (divisor: the total weight)."""
        with np.errstate(all="ignore"):  # the solver's first pass reports any NaN or infinity
            first, second = self.map_sum(_moments)[:, 1:] / self.total_weight
            variance = second - first**2
        # What is left of a constant column is rounding error.
        return first + self.shift, np.sqrt(np.where(variance > 1e-13 * second, variance, 0.0))

    @cached_property
    def has_far_cells(self) -> bool:
        """Whether some column's spread is far beyond its ordinary values. It costs a pass."""
        step = 1 + self.n_rows // min(500, max(16, 500_000 // self.n_columns))
        sample = self.take(np.arange(0, self.n_rows, step))
        spans = usual_spans(np.vstack(sample.map(lambda chunk: chunk.block.toarray()))[:, 1:])
        return bool(np.any((spans > 0) & (self.moments()[1] > 3 * spans)))


class MemoryDataset(Dataset):
    in_memory = True

    def __init__(
        self,
        X: Matrix,
        layout: Layout,
        family: Family,
        y: Array,
        weights: Array | None,
        offset: Array | None,
        intercept: bool,
    ) -> None:
        self.X, self.y, self.weights, self.offset = X, y, weights, offset
        self.family, self.intercept, self._layout = family, intercept, layout
        self.n_rows, self.n_columns = X.shape[0], 1 + X.shape[1]
        self.has_offset = offset is not None
        self.n_scores = family.n_scores
        # Many classes make many tiny products, in which BLAS's threads only wait for each other.
        self.shift, self.for_blas = layout.shift, layout.for_blas and family.n_scores < 20
        self.cost = layout.blocks[0].cost
        self.total_weight = float(self.n_rows if weights is None else weights.sum())
        self.chunks = [
            Chunk(block, rows, family, y[rows], part(weights, rows), part(offset, rows))
            for block, rows in zip(layout.blocks, layout.rows, strict=True)
        ]

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        if len(self.chunks) == 1:
            return [function(self.chunks[0], *args)]
        return parallel_map(lambda chunk: function(chunk, *args), self.chunks)

    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        stop_if_cancelled()
        if self.for_blas and not self.is_narrowed:
            with lent_to_blas():
                return function(self.chunks[0], *args)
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

    def take(self, rows: Array, weights: Array | None = None) -> Dataset:
        return make_dataset(
            take_rows(self.X, rows),
            self.y[rows],
            self.family,
            part(self.weights, rows) if weights is None else weights,
            part(self.offset, rows),
            self.intercept,
        )

    def drawn(self, choose: Callable[..., tuple[Array, Array]], *args: Any) -> Dataset:
        rows, weights = zip(*self.map(choose, *args), strict=True)
        among_all = [own + chunk.rows.start for own, chunk in zip(rows, self.chunks, strict=True)]
        return self.take(np.concatenate(among_all), np.concatenate(weights))

    def reweighted(self, weights: Array | None) -> Dataset:
        return MemoryDataset(
            self.X, self._layout, self.family, self.y, weights, self.offset, self.intercept
        )

    def uncentred(self) -> Dataset:
        by_row = self.y, self.family, self.weights, self.offset
        return make_dataset(self.X, *by_row, self.intercept, centre=False)

    def columns(self, chosen: Array) -> Dataset:
        narrow = copy(self)
        narrow.chunks = self.map(narrowed, chosen)
        narrow.X, narrow.shift, narrow.n_columns = None, self.shift[chosen[1:] - 1], len(chosen)
        narrow.cost, narrow.is_narrowed = narrow.chunks[0].block.cost, True
        return narrow

    def forget(self) -> None:
        for chunk in self.chunks:
            chunk.memory = None


class CompiledLogit(Logit):
    """The logit's loss by a compiled loop, once that is worth loading."""

    def value_and_residuals(
        self, scores: Array, y: Array, weights: Array | None
    ) -> tuple[float, Array]:
        kernels = LOSS.worth(4 * len(y))
        compute = kernels.value_and_residuals if kernels else super().value_and_residuals
        result: tuple[float, Array] = compute(scores, y, weights)
        return result


def make_dataset(
    X: Matrix,
    y: Array,
    family: Family = LOGIT,
    weights: Array | None = None,
    offset: Array | None = None,
    intercept: bool = True,
    centre: bool = True,
) -> Dataset:
    """`y` holds class codes; with two classes it may be the proportion of events instead."""
    if isinstance(X, CodedMatrix) and not X.terms:
        X = X.numeric
    layout = lay_out(X, None if centre and intercept else np.zeros(X.shape[1]))
    if not isinstance(family, Binary):
        y = y.astype(np.int32, copy=False)
    elif len(layout.blocks) == 1 and not is_on_device(X):
        y = y.astype(np.float64, copy=False)  # saves a conversion in every pass of a small fit
    if family.is_logit:
        family = CompiledLogit() if layout.is_large else LOGIT
    elif layout.is_large:
        family = family.for_fitting()
    return MemoryDataset(X, layout, family, y, weights, offset, intercept)


def part(values: Array | None, rows: Array | slice) -> Array | None:
    return None if values is None else values[rows]


def narrowed(chunk: Chunk, chosen: Array) -> Chunk:
    return replace(chunk, block=chunk.block.columns(chosen), whole=chunk.block, memory=None)


def _class_weights(chunk: Chunk) -> Array:
    return chunk.family.class_totals(chunk.y, chunk.weights)


def _moments(chunk: Chunk) -> Array:
    weights = chunk.row_weights()[None, :]
    block = chunk.block.without_repeats()
    return np.concatenate(block.margins(weights))
