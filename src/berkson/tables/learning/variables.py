"""Learning what a model remembers of each predictor: its levels or quantiles, a typical value."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.quantiles import WeightedColumns, quantiles_of
from berkson.engine.storage.shards import Shards, Whole
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import Column
from berkson.tables.formula.syntax import Written
from berkson.tables.formula.terms import Formula
from berkson.tables.learning.census import Census
from berkson.tables.learning.rare_levels import min_counts, pooled
from berkson.tables.reading.columns import Kind, TypedTable, labeller
from berkson.tables.reading.levels import Levels
from berkson.tables.recipe.variables import Reading, Variable
from berkson.tables.rows import ChosenRows
from berkson.tables.wording import did_you_mean, listing

# No minimum or maximum: those belong to single rows, and often to recognisable ones.
SHARES = (0.025, 0.25, 0.5, 0.75, 0.975)


def learn_variables(
    formula: Formula, table: TypedTable, pieces: Shards[ChosenRows], census: Census
) -> tuple[Variable, ...]:
    imputed, found = census.account.imputed, {}
    declared = {  # how the formula first writes each column that it wraps in C()
        written.expression.name: written
        for written in reversed(formula.features)
        if written.is_factor and isinstance(written.expression, Column)
    }
    least = min_counts(formula, table)
    for name, totals in census.levels.items():
        written = declared.get(name) or Written(name, Column(name))
        kind, totals = present_levels(name, table[name].kind, totals, written.levels)
        if name in least:
            kind, totals = pooled(kind, totals, totals < least[name])
        found[name] = Variable(
            **Reading.fields_of(name, kind),
            kind="factor",
            typical=_commonest(name, kind.levels or (), totals),
            reference=reference_level(written, kind.levels or ()),
            imputed=name in imputed,
            min_count=least.get(name, 0),
        )
    if numbers := [name for name in formula.predictors if name not in found]:
        spreads = quantiles_of(pieces.apply(_columns, numbers), SHARES).tolist()
        for name, spread in zip(numbers, spreads, strict=True):
            is_binary = name in census.binary
            found[name] = Variable(
                **Reading.fields_of(name, table[name].kind),
                kind="binary" if is_binary else "number",
                typical=_median(name, spread, is_binary),
                quantiles=tuple(spread),
                imputed=name in imputed,
            )
    return tuple(found[name] for name in formula.predictors)


def relearn_variable(old: Variable, values: Array, frequencies: Array) -> Variable:
    """As a resample would teach it, but with every level kept."""
    if old.levels:
        totals = np.bincount(values + 1, frequencies)[1:]
        return msgspec.structs.replace(old, typical=_commonest(old.name, old.levels, totals))
    (spread,) = quantiles_of(Whole(WeightedColumns([values], frequencies)), SHARES).tolist()
    typical = _median(old.name, spread, old.kind == "binary")
    return msgspec.structs.replace(old, typical=typical, quantiles=tuple(spread))


def present_levels(
    name: str, kind: Kind, totals: Array, order: tuple[str, ...]
) -> tuple[Kind, Array]:
    """Only the levels that have rows, in `order` if one is given; and their totals."""
    levels = Levels.of(kind.levels or ())
    if not totals.all():
        levels, totals = Levels(compress(levels, totals.tolist())), totals[totals > 0]
    limits.refuse_past(limits.LEVELS, len(levels), f"levels in column {name!r}")
    if order:
        if unlisted := sorted(levels.positions.keys() - order):
            raise InputError(f"Column {name!r} holds {listing(unlisted)}: add that to levels=.")
        ordered = Levels(filter(levels.positions.__contains__, order))
        levels, totals = ordered, totals[levels.codes(ordered)]
    spellings = {key: level for key, level in kind.spellings.items() if level in levels.positions}
    return replace(kind, levels=levels, spellings=spellings), totals


def reference_level(written: Written, levels: Sequence[str]) -> str | None:
    if not levels or written.reference is None:
        return levels[0] if levels else None
    reference = written.reference
    if reference not in levels and (reference := labeller(levels)(reference)) not in levels:
        few = "too few rows have" if written.min_count else "no row used has"
        raise InputError(
            f"Cannot use {written.label} in the formula: {few} the level "
            f"{written.reference!r}. {did_you_mean(written.reference, levels, 'The levels')}"
        )
    return reference


def _columns(chosen: ChosenRows, names: list[str]) -> WeightedColumns:
    return WeightedColumns([chosen.values(name) for name in names], chosen.individuals())


def _commonest(name: str, levels: Sequence[str], totals: Array) -> str:
    if not totals.any():
        raise _only_gaps(name)
    return levels[int(totals.argmax())]


def _median(name: str, spread: list[float], is_binary: bool) -> float:
    if math.isnan(median := spread[SHARES.index(0.5)]):
        raise _only_gaps(name)
    return float(median > 0.5) if is_binary else median


def _only_gaps(name: str) -> InputError:
    return InputError(f"Column {name!r} is missing in every row used. Leave it out.")
