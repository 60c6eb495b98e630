"""Sorting rows into a population's bins, and learning those bins."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.shards import Shards
from berkson.model.fitted import Fitted
from berkson.model.population import Bins, LazyPopulation, Population
from berkson.model.scoring import linear_part
from berkson.model.unseen import AnyModel
from berkson.tables.domain import domain_columns, outside_domain
from berkson.tables.learning.row_sample import RowSample, row_weights
from berkson.tables.reading.columns import Factor, Numbers, TypedColumn, TypedTable
from berkson.tables.reading.levels import Levels
from berkson.tables.reading.source import Source
from berkson.tables.reading.values import AMOUNT
from berkson.tables.recipe.variables import values_of

_DECILES = np.arange(1, 10) / 10
_MOST_LEVELS = 30
_LONG_TAIL = 1_000  # levels, past which even a stable population keeps bringing new ones


def with_population(model: AnyModel, rows: RowSample | None) -> AnyModel:
    if rows is None or model.design.sparse_columns:
        return model
    return replace(model, population=LazyPopulation(partial(learn_population, model, rows)))


def weighted_tables(
    model: Fitted, source: Source, negative_rate: float | None = None
) -> Shards[tuple[TypedTable, Array | None]]:
    """Each piece of any data with its rows' weights, for which it need have no columns."""
    roles = msgspec.structs.replace(model.recipe.roles, negative_rate=negative_rate)
    amounts = [name for name in (roles.counts, roles.weights, roles.trials) if name]
    kinds = dict.fromkeys(filter(source.has, amounts), AMOUNT) | model.recipe.scoring_kinds()
    has_domain = all(map(source.has, domain_columns(source, roles.domain)))
    outside, outcome = outside_domain(source, roles.domain if has_domain else None), model.outcome
    tables = source.tables(kinds | outcome.kinds() if negative_rate else kinds)
    return tables.apply(lambda table: (table, row_weights(table, roles, outcome, outside)))


def rows_of(model: Fitted, source: Source, negative_rate: float | None = None) -> RowSample:
    names, tables = model.recipe.scoring_kinds(), weighted_tables(model, source, negative_rate)
    return tables.map_sum(lambda piece: RowSample.of(piece[0], names, piece[1]))


def learn_population(model: Fitted, rows: RowSample) -> Population:
    found = [_learnt(c, rows.weights) for c in _columns(model, rows.table(model.design.predictors))]
    n_scores = len(model.scoring_coef)
    predictors = dict(zip(model.design.variables, found[n_scores:], strict=True))
    return Population(int(np.count_nonzero(rows.weights)), tuple(found[:n_scores]), predictors)


def bin_totals(
    model: Fitted, population: Population, table: TypedTable, weights: Array | None
) -> list[Array]:
    """The weight in each bin of the scores, and then of the predictors."""
    bins = [*population.scores, *map(population.predictors.__getitem__, model.design.variables)]
    return [_totals(*pair, weights) for pair in zip(bins, _columns(model, table), strict=True)]


def _columns(model: Fitted, table: TypedTable) -> Iterator[TypedColumn]:
    scores = linear_part(model, table).scores
    with np.errstate(all="ignore"):
        scores = scores if len(scores) == 1 else model.family.risks(scores)
    yield from map(Numbers, scores)
    yield from map(table.__getitem__, model.design.variables)


def _learnt(column: TypedColumn, weights: Array) -> Bins:
    present = ~column.missing & (weights > 0)
    distinct, member = np.unique(values_of(column)[present], return_inverse=True)
    totals = np.bincount(member, weights[present])
    if isinstance(column, Factor):
        commonest = np.sort(distinct[np.argsort(-totals, kind="stable")[:_MOST_LEVELS]])
        bins = Bins((), levels=tuple(column.levels[code] for code in commonest))
    else:
        # The gap between values that is nearest each decile, so that a heap gets its own bin.
        below = np.cumsum(totals)[:-1] / totals.sum()
        nearest = [np.abs(below - decile).round(9).argmin() for decile in _DECILES if len(below)]
        edges = [distinct[k] / 2 + distinct[k + 1] / 2 for k in sorted(set(nearest))]
        if len(distinct) == 1:
            edges = [distinct[0] + step * (1 + abs(distinct[0])) for step in (-1e-9, 1e-9)]
        bins = Bins((), edges=tuple(map(float, edges)))
    totals = _totals(bins, column, weights)
    return Bins(tuple((totals / totals.sum()).tolist()), bins.edges, bins.levels)


def _totals(bins: Bins, column: TypedColumn, weights: Array | None) -> Array:
    n_listed = len(bins.edges) + len(bins.levels)
    if isinstance(column, Factor):
        places = np.full(len(column.levels) + 1, n_listed, np.int16)
        places[Levels.of(column.levels).codes(bins.levels, -1)] = np.arange(len(bins.levels))
        codes: Array = places[column.codes]
    else:
        codes = np.searchsorted(bins.edges, column.values)
    codes[column.missing] = n_listed + 2
    codes[list(column.problems)] = n_listed + (len(column.kind.levels or ()) <= _LONG_TAIL)
    return np.bincount(codes, weights, n_listed + 3).astype(np.float64)
