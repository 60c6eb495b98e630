"""Pooling a factor's rare levels, as C(id, min_count=20) asks."""

from dataclasses import replace
from itertools import compress

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.formula.expression import Column
from berkson.tables.formula.terms import Formula
from berkson.tables.reading.columns import Factor, Kind, TypedTable
from berkson.tables.reading.levels import POOLED, Levels, match_levels
from berkson.tables.recipe.design import Design, Values


def min_counts(formula: Formula, table: TypedTable) -> dict[str, int]:
    """By column. Its pooled levels are the same in every term."""
    if formula.outcome.min_count:
        raise InputError("min_count is for predictors. Merge the outcome's classes in the table.")
    found: dict[str, int] = {}
    for written in (written for written in formula.features if written.min_count):
        assert isinstance(written.expression, Column)
        name = written.expression.name
        if not isinstance(table[name], Factor):
            raise InputError(
                f"Column {name!r} is a factor in {written.label} and a number elsewhere in the "
                f"formula. Write {written.label} wherever it stands."
            )
        if found.setdefault(name, written.min_count) != written.min_count:
            raise InputError(f"Column {name!r} has two values of min_count. Give it only one.")
    return found


def pooled(kind: Kind, totals: Array, is_rare: Array) -> tuple[Kind, Array]:
    """The other levels and then `POOLED`, with their totals."""
    levels = kind.levels or ()
    if POOLED in levels:
        is_rare = is_rare | (np.arange(len(levels)) == levels.index(POOLED))
    if not is_rare.any():
        return kind, totals
    kept = Levels([*compress(levels, (~is_rare).tolist()), POOLED])
    spellings = {old: to if to in kept.positions else POOLED for old, to in kind.spellings.items()}
    kind = replace(kind, levels=kept, spellings=spellings)
    # Rare levels are forgotten, but for any that scoring would take for another, as 007 for 7.
    rare = list(compress(levels, is_rare.tolist()))
    found = match_levels(np.arange(len(rare), dtype=np.int32), rare, kind).codes
    mistaken = dict.fromkeys(compress(rare, (found != len(kept) - 1).tolist()), POOLED)
    totals = np.append(totals[~is_rare], totals[is_rare].sum())
    return replace(kind, spellings=spellings | mistaken), totals


def pooled_again(design: Design, values: Values, sizes: Array) -> Values:
    """The codes, had the rows these sizes: a level that is now rare joins the pool."""
    recoded = dict(values)
    for variable in (variable for variable in design.predictors if variable.is_pooled):
        codes = values[variable.name]
        is_rare = np.bincount(codes + 1, sizes)[codes + 1] < variable.min_count
        recoded[variable.name] = np.where(is_rare & (codes >= 0), variable.pool, codes)
    return recoded
