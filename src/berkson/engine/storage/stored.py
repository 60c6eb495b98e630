"""A dataset whose chunks are shards, so that no process ever holds all of its rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset, narrowed, part
from berkson.engine.families import Family
from berkson.engine.matrix.block import Cost
from berkson.engine.matrix.layout import Matrix, common_shift, one_block, own_shift, take_rows
from berkson.engine.sentinels import Cell, find_sentinel
from berkson.engine.storage.shards import Result, Shards


@dataclass
class StoredChunk:
    """Some rows as they are stored: before any shift, and with all their vectors."""

    X: Matrix
    y: Array
    weights: Array | None = None
    offset: Array | None = None
    vectors: Mapping[str, Array] = field(default_factory=dict)
    # On a worker this outlives a pass, and so can its chunk, with the scores it remembers.
    recent: tuple[Array, Chunk] | None = field(default=None, init=False, repr=False)

    def __reduce__(self) -> Any:
        return StoredChunk, (self.X, self.y, self.weights, self.offset, self.vectors)

    def take(self, rows: Array, weights: Array | None) -> "StoredChunk":
        weights = part(self.weights, rows) if weights is None else weights
        vectors = {name: vector[rows] for name, vector in self.vectors.items()}
        X = take_rows(self.X, rows)
        return StoredChunk(X, self.y[rows], weights, part(self.offset, rows), vectors)


def first_sentinel(shards: Shards[StoredChunk]) -> Cell | None:
    """Its row counts from the start of its own chunk."""
    return next(
        filter(None, shards.map(lambda stored: find_sentinel(stored.X, stored.weights))), None
    )


class StoredDataset(Dataset):
    """`shards` may be empty. All chunks are shifted alike; each counts its rows from 0."""

    in_memory = False
    memory: int

    def __init__(
        self, shards: Shards[StoredChunk], family: Family, intercept: bool, memory: int
    ) -> None:
        self.memory = memory
        self.family, self.intercept, self.X = family, intercept, None
        found = shards.map(_summarise, self.family)
        self._shards = shards.subset(i for i, each in enumerate(found) if each)
        self.round_cost = self._shards.round_cost
        filled = [each for each in found if each]
        self._starts = np.cumsum([0, *(each.n_rows for each in filled)])
        self.n_rows, self.n_scores = int(self._starts[-1]), self.family.n_scores
        self.n_columns = 1 + len(filled[0].shift)
        self.class_weights = np.sum([each.class_weights for each in filled], axis=0)
        self.total_weight = float(self.class_weights.sum())
        self.cost = max(filled, key=lambda each: each.n_rows).cost
        self._is_weighted, self.has_offset = filled[0].is_weighted, filled[0].has_offset
        shift = common_shift([each.shift for each in filled])
        self._shift_by(shift if intercept else np.zeros_like(shift))

    def _shift_by(self, shift: Array) -> None:
        self.shift = shift
        self._chunks = self._shards.apply(_chunk, shift, self.family)

    def __getstate__(self) -> dict[str, Any]:
        """What a function on a worker may ask of the dataset: its shape, and nothing by row."""
        by_row = ("y", "weights", "_starts")
        return {name: value for name, value in vars(self).items() if name not in by_row}

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return self._chunks.map(function, *args)

    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        return self._chunks.map_sum(function, *args)

    def drawn(self, choose: Callable[..., tuple[Array, Array]], *args: Any) -> Dataset:
        return self._of(self._shards.apply(_drawn, self.shift, self.family, choose, args).kept())

    def take(self, rows: Array, weights: Array | None = None) -> Dataset:
        order = np.argsort(rows, kind="stable")
        each = np.split(order, np.searchsorted(rows[order], self._starts[1:-1]))
        choices = [
            (rows[own] - start, part(weights, own))
            for own, start in zip(each, self._starts, strict=False)
        ]
        return self._of(self._shards.paired(lambda stored, own: stored.take(*own), choices).kept())

    def reweighted(self, weights: Array | None) -> Dataset:
        cuts = self._starts[1:-1]
        each = [None] * len(self._shards) if weights is None else np.split(weights, cuts)
        return self._of(self._shards.paired(lambda stored, own: replace(stored, weights=own), each))

    def relabelled(self, labels: Array, family: Family) -> Dataset:
        shards = self._shards.apply(lambda stored: replace(stored, y=labels[stored.y]))
        return StoredDataset(shards, family, self.intercept, self.memory)

    def uncentred(self) -> Dataset:
        other = self._copy()
        other._shift_by(np.zeros_like(self.shift))
        return other

    def columns(self, chosen: Array) -> Dataset:
        narrow = self._copy()
        narrow._chunks, narrow.is_narrowed = self._chunks.apply(narrowed, chosen), True
        narrow.shift, narrow.n_columns = self.shift[chosen[1:] - 1], len(chosen)
        narrow.cost = Cost(self.cost.sweep, self.cost.gram * (len(chosen) / self.n_columns) ** 2)
        return narrow

    # These bring one number a row to the caller. Only cross-validation needs them.
    @cached_property
    def y(self) -> Array:  # type: ignore[override]
        return np.concatenate(self._shards.map(getattr, "y"))

    @cached_property
    def weights(self) -> Array | None:  # type: ignore[override]
        return np.concatenate(self._shards.map(getattr, "weights")) if self._is_weighted else None

    def transformed(self, function: Callable[[Matrix], Matrix]) -> Dataset:
        return self._of(self._shards.apply(lambda stored: replace(stored, X=function(stored.X))))

    def _of(self, shards: Shards[StoredChunk]) -> Dataset:
        return StoredDataset(shards, self.family, self.intercept, self.memory)

    def _copy(self) -> "StoredDataset":
        other = object.__new__(StoredDataset)
        vars(other).update(vars(self))
        return other


class _ChunkSummary(NamedTuple):
    n_rows: int
    shift: Array
    class_weights: Array
    cost: Cost
    is_weighted: bool
    has_offset: bool


def _summarise(stored: StoredChunk, family: Family) -> _ChunkSummary | None:
    if not len(stored.y):
        return None
    shift = own_shift(stored.X)
    cost = one_block(stored.X, shift).cost
    totals = family.class_totals(stored.y, stored.weights)
    return _ChunkSummary(
        len(stored.y), shift, totals, cost, stored.weights is not None, stored.offset is not None
    )


def _chunk(stored: StoredChunk, shift: Array, family: Family) -> Chunk:
    recent = stored.recent
    if recent is not None and np.array_equal(recent[0], shift):
        return recent[1]
    block, rows = one_block(stored.X, shift), slice(0, len(stored.y))
    chunk = Chunk(
        block, rows, family, stored.y, stored.weights, stored.offset, vectors=stored.vectors
    )
    if isinstance(stored.X, np.ndarray):  # any other block may be a copy, too large to keep
        stored.recent = shift, chunk
    return chunk


def _drawn(
    stored: StoredChunk, shift: Array, family: Family, choose: Any, args: tuple[Any, ...]
) -> StoredChunk:
    return stored.take(*choose(_chunk(stored, shift, family), *args))
