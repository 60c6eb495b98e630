"""Learning a recipe from sums over the pieces. The rules are those for a table in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.shards import Shards
from berkson.engine.storage.sums import ByKey
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.encoding import Chosen
from berkson.tables.formula.expression import Expression, columns_in, evaluate, is_comparison
from berkson.tables.formula.observed import InMemory, Shares
from berkson.tables.formula.terms import Formula
from berkson.tables.learning.design import declared_factors, present_levels, with_terms
from berkson.tables.reading.columns import Column as Cells
from berkson.tables.reading.columns import Factor, Numbers, Table
from berkson.tables.reading.levels import recode
from berkson.tables.recipe import variables
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.outcome import Outcome, readings
from berkson.tables.recipe.recipe import Roles, RowAccount
from berkson.tables.recipe.variables import Variable, gaps_in, values_of
from berkson.tables.rows import no_rows
from berkson.tables.sample import learn_target
from berkson.tables.streaming.ranks import Column, Extent, quantiles_of

_MOST_DISTINCT = 2_000_000


@dataclass
class Census:
    """What one pass tells of the rows in use."""

    account: RowAccount
    outcomes: ByKey  # each value's frequency
    levels: dict[str, Array]  # each factor's levels' frequencies
    extents: dict[str, Extent]  # of the numbers
    not_binary: set[str]

    def __iadd__(self, other: "Census") -> Self:
        self.account += other.account
        self.outcomes += other.outcomes
        self.levels = {name: totals + other.levels[name] for name, totals in self.levels.items()}
        for name, extent in other.extents.items():
            self.extents[name] += extent
        self.not_binary |= other.not_binary
        return self


def take_census(pieces: Shards[Chosen], predictors: list[str]) -> Census:
    census = pieces.map_sum(_census, predictors)
    if not census.account.n_used:
        raise no_rows(census.account.left_out)
    return census


def learn_outcome(
    formula: Formula,
    digest: Table,
    roles: Roles,
    census: Census,
    positive: object,
    baseline: object,
) -> Outcome:
    """From one stand-in row for each of the outcome's values."""
    written, (values, frequencies) = formula.outcome, census.outcomes.result()
    sources = {name: digest[name] for name in columns_in(written.expression)}
    plain = digest.columns.get(getattr(written.expression, "name", ""))
    column: Cells = Numbers(values, boolean=is_comparison(written.expression))
    rows = np.arange(len(values))
    if isinstance(plain, Factor) and roles.trials is None:
        column, rows = Factor(np.arange(len(plain.levels), dtype=np.int32), plain.kind), values
    elif isinstance(plain, Numbers):
        column = Numbers(values, boolean=plain.boolean)
    learnt = written, readings(sources), column, rows, frequencies, positive, baseline
    shares = None if roles.trials is None else values
    return learn_target(*learnt, roles, shares, "the first", census.account.n_used)[0]


def learn_design(
    formula: Formula, digest: Table, pieces: Shards[Chosen], census: Census, imputes: bool
) -> Design:
    sizes = {name: extent.total for name, extent in census.extents.items()}
    for name, size in (sizes | {name: own.sum() for name, own in census.levels.items()}).items():
        if not size:
            raise variables.nothing_to_impute_from(name)
    numbers = pieces.apply(_numbers, list(census.extents))
    spreads = quantiles_of(numbers, list(census.extents.values()), variables.SHARES)

    found: dict[str, Variable] = {}
    for name, spread in zip(census.extents, spreads, strict=True):
        binary, imputed = name not in census.not_binary, name in census.account.imputed
        found[name] = variables.number_variable(name, digest[name].kind, spread, binary, imputed)
    declared, new_codes = declared_factors(formula), {}
    for name, totals in census.levels.items():
        met, every = np.flatnonzero(totals), np.arange(len(totals), dtype=np.int32)
        factor = Factor(every, digest[name].kind)
        factor, reference = present_levels(name, factor, met, declared.get(name))
        new_codes[name] = np.full(len(totals), -1)
        new_codes[name][met] = factor.codes
        totals, imputed = np.bincount(factor.codes, totals[met]), name in census.account.imputed
        found[name] = variables.factor_variable(name, factor.kind, totals, reference, imputed)

    design = Design(
        formula.intercept, imputes, tuple(map(found.__getitem__, formula.predictors)), (), ()
    )
    typical = design.operands({name: v.encode(v.typical) for name, v in design.variables.items()})

    def observe(expression: Expression) -> _Observed:
        return _Observed(pieces.apply(_evaluated, design, new_codes, expression))

    return with_terms(design, formula, typical, observe)


class _Observed:
    """The answers of `InMemory`, for a column that is in pieces."""

    def __init__(self, pieces: Shards[InMemory]) -> None:
        self._pieces = pieces
        self._columns = pieces.apply(lambda piece: [(piece.values, piece.frequencies)])
        self._extent = self._columns.map_sum(lambda columns: Extent.of(*columns[0]))
        self.total = self._extent.total

    def sum(self, function: Callable[[Array], Array]) -> Array:
        return self._pieces.map_sum(InMemory.sum, function)

    def quantiles(self, shares: Shares) -> Array:
        return quantiles_of(self._columns, [self._extent], shares)[0]

    def distinct(self, enough: int | None = None) -> Array:
        values, _ = self._pieces.map_sum(_distinct, enough or _MOST_DISTINCT).result()
        if enough is None and len(values) == _MOST_DISTINCT:
            raise InputError(
                "its values have too many ties, and too many others, for knots to be chosen while "
                "streaming. List the knots yourself."
            )
        return values


def _census(chosen: Chosen, predictors: list[str]) -> Census:
    rows, counts = chosen.rows(), chosen.role("counts")
    y = (values_of(chosen.outcome) if chosen.roles.trials is None else chosen.shares())[rows]
    outcomes = ByKey(y, np.ones(len(y)) if counts is None else counts, limits.LEVELS + 1)
    census = Census(chosen.account(), outcomes, {}, {}, set())
    for name in predictors:
        column, (values, frequencies) = chosen.table[name], _present(chosen, name, rows, counts)
        if isinstance(column, Factor):
            census.levels[name] = np.bincount(values, frequencies, len(column.levels))
            continue
        extent = census.extents[name] = Extent.of(values, frequencies)
        if extent.low < 0 or extent.high > 1 or not variables.is_binary(values):
            census.not_binary.add(name)
    return census


def _present(chosen: Chosen, name: str, rows: Array | slice, counts: Array | None) -> Column:
    values = values_of(chosen.table[name])[rows]
    if name not in chosen.gaps:
        return values, counts
    present = ~gaps_in(values)
    return values[present], None if counts is None else counts[present]


def _numbers(chosen: Chosen, names: list[str]) -> list[Column]:
    rows, counts = chosen.rows(), chosen.role("counts")
    return [_present(chosen, name, rows, counts) for name in names]


def _evaluated(
    chosen: Chosen, design: Design, new_codes: Mapping[str, Array], expression: Expression
) -> InMemory:
    values = dict.fromkeys(design.variables, np.empty(0))
    for name in columns_in(expression):
        own = values_of(chosen.table[name])[chosen.rows()]
        own = recode(own, new_codes[name].tolist()) if name in new_codes else own
        values[name] = design.variables[name].fill(own, gaps_in(own))
    return InMemory(evaluate(expression, design.operands(values)), chosen.role("counts"))


def _distinct(piece: InMemory, enough: int) -> ByKey:
    values = piece.distinct(enough)
    return ByKey(values, np.ones(len(values)), enough)
