"""A bounded sample of a table's rows, the same in any row order: systematic sampling by hash."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.threads import parallel_map
from berkson.tables.reading.columns import Factor, Kind, Numbers, TypedTable
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.recipe.recipe import OUTSIDE_DOMAIN, Recipe, Roles
from berkson.tables.recipe.variables import Variable, values_of
from berkson.tables.rows import ChosenRows, computed_column

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 5_000, 50_000, 1_000_000
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing's multiplier
_ROWS_IN_CACHE = 2**15
_UNSEEN = -2  # a code, where a gap's is -1


def row_weights(
    table: TypedTable, roles: Roles, outcome: Outcome, outside: Array | None
) -> Array | None:
    """How many individuals each row stands for, usable or not. None if that is 1 throughout."""
    weights = None if outside is None else 1.0 - outside
    for name in (roles.counts, roles.weights, roles.trials):
        if name in table.columns:
            own = np.fmax(values_of(table[name]), 0.0)
            weights = own if weights is None else weights * own
    if roles.negative_rate is not None:
        column = computed_column(outcome, table)
        if roles.trials is None:
            kept = 1.0 * (outcome.codes(column) == 0)
        else:
            kept = np.nan_to_num(1 - values_of(column) / np.fmax(values_of(table[roles.trials]), 1))
        weights = (1 + kept * (1 / roles.negative_rate - 1)) * (1 if weights is None else weights)
    return weights


@dataclass
class RowSample:
    """Copies of some rows, gaps and all. A table that is small enough is kept whole."""

    kinds: dict[str, Kind]
    columns: list[Array]
    weights: Array

    @classmethod
    def of(cls, table: TypedTable, names: Iterable[str], weights: Array | None) -> Self:
        own = {name: table[name] for name in names}
        kinds = {name: column.kind for name, column in own.items()}
        columns = [values_of(c).copy() if c.problems else values_of(c) for c in own.values()]
        for values, column in zip(columns, own.values(), strict=True):
            if column.problems and isinstance(column, Factor):
                values[list(column.problems)] = _UNSEEN
        return cls(kinds, *_thinned(columns, weights, table.n_rows))

    def __iadd__(self, other: "RowSample") -> Self:
        columns = list(map(np.concatenate, zip(self.columns, other.columns, strict=True)))
        weights = np.concatenate([self.weights, other.weights])
        self.columns, self.weights = _thinned(columns, weights, len(weights))
        return self

    def table(self, variables: Iterable[Variable]) -> TypedTable:
        """The rows as a model of these variables would read them."""
        own = dict(zip(self.kinds, self.columns, strict=True))
        table = TypedTable(
            {name: Numbers(values) for name, values in own.items()}, len(self.weights)
        )
        for variable in (variable for variable in variables if variable.levels):
            read = own[variable.name]
            codes = variable.codes(self.kinds[variable.name], read)
            unseen = dict.fromkeys(np.flatnonzero((codes < 0) & (read != -1)).tolist(), "unseen")
            table.columns[variable.name] = Factor(codes, variable.as_kind(), unseen)
        return table


def row_sample(chosen: ChosenRows, recipe: Recipe) -> RowSample:
    table, roles = chosen.table, recipe.roles
    weights = row_weights(table, roles, recipe.outcome, chosen.left_out.get(OUTSIDE_DOMAIN))
    return RowSample.of(table, [*recipe.design.variables, *filter(None, [roles.offset])], weights)


def _thinned(columns: list[Array], weights: Array | None, n_rows: int) -> tuple[list[Array], Array]:
    size = min(max(_MOST_CELLS // max(len(columns), 1), _FEWEST_ROWS), _MOST_ROWS)
    if n_rows <= size:
        return [x.copy() for x in columns], np.ones(n_rows) if weights is None else weights
    # Equal rows are neighbours in this order, so even steps give each kind its due share.
    order, steps = _hash_order(columns, n_rows), (np.arange(size) + 0.5) / size
    if weights is None:
        total, places = float(n_rows), (steps * n_rows).astype(np.intp)
    else:
        running = np.cumsum(weights[order])
        total, places = running[-1], running.searchsorted(steps * running[-1])
    rows = np.sort(order[places])  # so that memory is read in order
    return [x.take(rows) for x in columns], np.full(size, total / size)


def _hash_order(columns: list[Array], n_rows: int) -> Array:
    """Each row's position rides in its hash's low bits, since sorting is quicker than argsort."""
    keys, low = np.zeros(n_rows, np.uint64), np.uint64(2 ** n_rows.bit_length() - 1)

    def fill(rows: slice) -> None:
        run = keys[rows]
        for x in (x[rows] for x in columns):
            # Shifted, because a round number's low bits are 0 and products only carry upward.
            run += x.view(np.uint64) >> 32 if x.dtype == np.float64 else x.astype(np.uint64)
            run *= _GOLDEN
        run &= ~low
        run |= np.arange(rows.start, rows.stop, dtype=np.uint64)

    parallel_map(fill, runs(n_rows, _ROWS_IN_CACHE))
    keys.sort()
    keys &= low
    return keys.view(np.int64)
