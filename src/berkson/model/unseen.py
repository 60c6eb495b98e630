"""Scoring an unseen level as an average one, which a penalised model does.

Such a factor gains one more level. In every term, its coefficient is the plain mean of the other
levels' (among them the 0 of the reference, and of a combination that never occurred), so its log
odds are the mean of theirs.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.model.fitted import Fitted
from berkson.tables.formula.expression import Column, columns_in
from berkson.tables.reading.columns import Factor, TypedTable
from berkson.tables.recipe.design import Design, Values
from berkson.tables.recipe.products import CELL, Run

AVERAGE = "(an unseen level)"
AVERAGED = "unseen level, scored as an average one"
AnyModel = TypeVar("AnyModel", bound=Fitted)

# The work grows with the levels, so a model that scores row by row does it once.
_extended_models: WeakKeyDictionary[Fitted, tuple[frozenset[str], Fitted]] = WeakKeyDictionary()


def averageable(model: Fitted) -> list[str]:
    """The factors whose unseen levels get a score: not those that a formula computes with."""
    if not model.averages_unseen_levels:
        return []
    features = model.design.features
    computed = (f.expression for f in features if not isinstance(f.expression, Column))
    used = {name for expression in computed for name in columns_in(expression)}
    factors = (v for v in model.design.predictors if v.levels and not v.is_pooled)
    return [variable.name for variable in factors if variable.name not in used]


def with_average_levels(model: AnyModel, names: Collection[str]) -> AnyModel:
    """The model with `AVERAGE` as the last level of these factors. It is only fit for scoring."""
    if not names:
        return model
    found = _extended_models.get(model)
    if found is None or found[0] != frozenset(names):
        found = _extended_models[model] = frozenset(names), _extended(model, names)
    return cast(AnyModel, found[1])


def notes(design: Design, codes: Values, new_cells: Mapping[str, Array]) -> dict[str, Array]:
    """By note, the rows that were not scored by their own levels. See `Design.encoded`."""
    found, averaged = {}, {}
    for variable in design.predictors:
        name, levels = variable.name, variable.levels
        if variable.is_pooled:
            found[f"{name}: rare or unseen level, pooled"] = codes[name] == variable.pool
        elif levels and levels[-1] is AVERAGE:
            averaged[name] = codes[name] == len(levels) - 1
            found[f"{name}: {AVERAGED}"] = averaged[name]
    for term, rows in new_cells.items():
        for name in averaged.keys() & design.term_variables[term]:
            rows = rows & ~averaged[name]
        found[f"{term}: unseen combination, given no effect of its own"] = rows
    return {note: rows for note, rows in found.items() if rows.any()}


def pool_unseen(design: Design, names: Collection[str], table: TypedTable) -> TypedTable:
    """The table with these factors' unseen levels coded as `AVERAGE`, which `design` has."""
    columns = dict(table.columns)
    for name in names:
        column, kind = table[name], design.kinds[name]
        assert isinstance(column, Factor) and kind.levels is not None
        codes = column.codes.copy()
        codes[list(column.problems)] = len(kind.levels) - 1
        columns[name] = replace(column, codes=codes, kind=kind, problems={})
    return replace(table, columns=columns)


def _extended(model: Fitted, names: Collection[str]) -> Fitted:
    design, coef = model.design, model.scoring_coef
    columns = ((f.label, f.expression) for f in design.features)
    labels = {label for label, c in columns if isinstance(c, Column) and c.name in names}
    blocks, products = [coef[:, :1]], {}
    for run in design.runs:
        block = coef[:, 1 + run.start : 1 + run.stop].reshape(len(coef), run.n_numbers, run.n_codes)
        if run.part.cells:
            block, cells = _with_listed_means(run, block, labels)
            products[run.part] = msgspec.structs.replace(run.part, cells=cells.tobytes())
        elif run.factors:
            block = block.reshape(*block.shape[:2], *(f.width for f in reversed(run.factors)))
            for axis, factor in enumerate(reversed(run.factors), start=2):
                if factor.label in labels:
                    mean = block.sum(axis, keepdims=True) / len(factor.levels)
                    block = np.concatenate([block, mean], axis)
        blocks.append(block.reshape(len(coef), -1))
    coef = np.hstack([*blocks, coef[:, model.n_columns :]])  # and any thresholds
    predictors = tuple(
        msgspec.structs.replace(v, levels=(*v.levels, AVERAGE)) if v.name in names else v
        for v in design.predictors
    )
    terms = tuple(
        msgspec.structs.replace(term, products=tuple(products.get(p, p) for p in term.products))
        for term in design.terms
    )
    design = msgspec.structs.replace(design, predictors=predictors, terms=terms)
    recipe = msgspec.structs.replace(model.recipe, design=design)
    return replace(model, recipe=recipe, estimates=coef, scoring_coef=coef)


def _with_listed_means(run: Run, block: Array, labels: Collection[str]) -> tuple[Array, Array]:
    """The coefficients and cells of a product that lists its cells, with those of `AVERAGE`."""
    assert run.cell_columns is not None
    shape = tuple(len(factor.levels) + (factor.label in labels) for factor in run.factors)
    cells = np.ravel_multi_index(tuple(run.levels_in(run.cells)), shape, order="F")
    has_column = run.cell_columns >= 0
    values = np.zeros((block.shape[0] * block.shape[1], len(cells)))
    values[:, has_column] = block.reshape(len(values), -1)
    stride = 1
    for factor, size in zip(run.factors, shape, strict=True):
        if factor.label in labels:
            own = cells[has_column]
            added, member = np.unique(own + (size - 1 - own // stride % size) * stride, False, True)
            sums = [np.bincount(member, row[has_column], len(added)) for row in values]
            cells, values = np.r_[cells, added], np.hstack([values, np.array(sums) / (size - 1)])
            has_column = np.r_[has_column, np.ones(len(added), bool)]
        stride *= size
    order = cells.argsort(kind="stable")
    return values[:, order[has_column[order]]], cells[order].astype(CELL)
