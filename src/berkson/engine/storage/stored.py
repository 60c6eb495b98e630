"""A dataset whose chunks are shards, so that no process ever holds all of its rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset, narrowed, part
from berkson.engine.families import Family
from berkson.engine.matrix.block import Cost
from berkson.engine.matrix.layout import Matrix, common_shift, one_block, own_shift, take_rows
from berkson.engine.sentinels import Cell, find_sentinel
from berkson.engine.storage.shards import Result, Shards


@dataclass
class Slab:
    """Some rows as they are stored: before any shift, and with all their vectors."""

    X: Matrix
    y: Array
    weights: Array | None = None
    offset: Array | None = None
    vectors: Mapping[str, Array] = field(default_factory=dict)
    # On a worker the slab outlives a pass, and so can its chunk, with the scores it remembers.
    recent: tuple[Array, Chunk] | None = field(default=None, init=False, repr=False)

    def __reduce__(self) -> Any:
        return Slab, (self.X, self.y, self.weights, self.offset, self.vectors)

    def take(self, rows: Array, weights: Array | None) -> "Slab":
        weights = part(self.weights, rows) if weights is None else weights
        vectors = {name: vector[rows] for name, vector in self.vectors.items()}
        X = take_rows(self.X, rows)
        return Slab(X, self.y[rows], weights, part(self.offset, rows), vectors)


def first_sentinel(slabs: Shards[Slab]) -> Cell | None:
    """Its row counts from the start of its own slab."""
    return next(filter(None, slabs.map(lambda slab: find_sentinel(slab.X, slab.weights))), None)


class StoredDataset(Dataset):
    """`slabs` may include empty ones. All chunks are shifted alike; each counts its rows from 0."""

    in_memory = False
    memory: int

    def __init__(self, slabs: Shards[Slab], family: Family, intercept: bool, memory: int) -> None:
        self.memory = memory
        self.family, self.intercept, self.X = family, intercept, None
        found = slabs.map(_survey, self.family)
        self._slabs = slabs.subset(i for i, survey in enumerate(found) if survey)
        self.round_cost = self._slabs.round_cost
        surveys = [survey for survey in found if survey]
        self._starts = np.cumsum([0, *(survey.n_rows for survey in surveys)])
        self.n_rows, self.n_scores = int(self._starts[-1]), self.family.n_scores
        self.n_columns = 1 + len(surveys[0].shift)
        self.class_weights = np.sum([survey.class_weights for survey in surveys], axis=0)
        self.total_weight = float(self.class_weights.sum())
        self.cost = max(surveys, key=lambda survey: survey.n_rows).cost
        self._is_weighted, self.has_offset = surveys[0].is_weighted, surveys[0].has_offset
        shift = common_shift([survey.shift for survey in surveys])
        self._shift_by(shift if intercept else np.zeros_like(shift))

    def _shift_by(self, shift: Array) -> None:
        self.shift = shift
        self._chunks = self._slabs.apply(_chunk, shift, self.family)

    def __getstate__(self) -> dict[str, Any]:
        """What a function on a worker may ask of the dataset: its shape, and nothing by row."""
        by_row = ("y", "weights", "_starts")
        return {name: value for name, value in vars(self).items() if name not in by_row}

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return self._chunks.map(function, *args)

    def map_sum(self, function: Callable[..., Result], *args: Any) -> Result:
        return self._chunks.map_sum(function, *args)

    def drawn(self, choose: Callable[..., tuple[Array, Array]], *args: Any) -> Dataset:
        return self._of(self._slabs.apply(_drawn, self.shift, self.family, choose, args).kept())

    def take(self, rows: Array, weights: Array | None = None) -> Dataset:
        order = np.argsort(rows, kind="stable")
        each = np.split(order, np.searchsorted(rows[order], self._starts[1:-1]))
        choices = [
            (rows[own] - start, part(weights, own))
            for own, start in zip(each, self._starts, strict=False)
        ]
        return self._of(self._slabs.paired(_taken, choices).kept())

    def reweighted(self, weights: Array | None) -> Dataset:
        cuts = self._starts[1:-1]
        each = [None] * len(self._slabs) if weights is None else np.split(weights, cuts)
        return self._of(self._slabs.paired(_reweighted, each))

    def relabelled(self, labels: Array, family: Family) -> Dataset:
        slabs = self._slabs.apply(_relabelled, labels)
        return StoredDataset(slabs, family, self.intercept, self.memory)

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
        return self._gathered("y")

    @cached_property
    def weights(self) -> Array | None:  # type: ignore[override]
        return self._gathered("weights") if self._is_weighted else None

    def _gathered(self, name: str) -> Array:
        return np.concatenate(self._slabs.map(getattr, name))

    def transformed(self, function: Callable[[Matrix], Matrix]) -> Dataset:
        return self._of(self._slabs.apply(_transformed, function))

    def _of(self, slabs: Shards[Slab]) -> Dataset:
        return StoredDataset(slabs, self.family, self.intercept, self.memory)

    def _copy(self) -> "StoredDataset":
        other = object.__new__(StoredDataset)
        vars(other).update(vars(self))
        return other


@dataclass(frozen=True)
class _Survey:
    n_rows: int
    shift: Array
    class_weights: Array
    cost: Cost
    is_weighted: bool
    has_offset: bool


def _survey(slab: Slab, family: Family) -> _Survey | None:
    if not len(slab.y):
        return None
    shift = own_shift(slab.X)
    cost = one_block(slab.X, shift).cost
    totals = family.class_totals(slab.y, slab.weights)
    return _Survey(
        len(slab.y), shift, totals, cost, slab.weights is not None, slab.offset is not None
    )


def _chunk(slab: Slab, shift: Array, family: Family) -> Chunk:
    recent = slab.recent
    if recent is not None and np.array_equal(recent[0], shift):
        return recent[1]
    block, rows = one_block(slab.X, shift), slice(0, len(slab.y))
    chunk = Chunk(block, rows, family, slab.y, slab.weights, slab.offset, vectors=slab.vectors)
    if isinstance(slab.X, np.ndarray):  # any other block may be a copy, too large to keep
        slab.recent = shift, chunk
    return chunk


def _drawn(slab: Slab, shift: Array, family: Family, choose: Any, args: tuple[Any, ...]) -> Slab:
    return slab.take(*choose(_chunk(slab, shift, family), *args))


def _taken(slab: Slab, choice: tuple[Array, Array | None]) -> Slab:
    return slab.take(*choice)


def _relabelled(slab: Slab, labels: Array) -> Slab:
    return replace(slab, y=labels[slab.y])


def _reweighted(slab: Slab, weights: Array | None) -> Slab:
    return replace(slab, weights=weights)


def _transformed(slab: Slab, function: Callable[[Matrix], Matrix]) -> Slab:
    return replace(slab, X=function(slab.X))
