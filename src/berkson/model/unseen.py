"""Scoring an unseen level as an average one, which a penalised model does.

Such a factor gains one more level. In every term, its coefficient is the plain mean of the other
levels' (the reference's 0 among them), so its log odds are the mean of theirs.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.model.fitted import Fitted
from berkson.tables.formula.expression import Column, basis_names, columns_in
from berkson.tables.reading.columns import Factor, Table
from berkson.tables.recipe.design import Design

AVERAGE = "(an unseen level)"
AnyModel = TypeVar("AnyModel", bound=Fitted)


def averageable(model: Fitted) -> list[str]:
    """The factors whose unseen levels get a score: not those that a formula computes with."""
    if not model.averages_unseen_levels:
        return []
    features = model.design.features
    computed = (f.expression for f in features if not isinstance(f.expression, Column))
    used = {name for expression in computed for name in columns_in(expression)}
    return [v.name for v in model.design.predictors if v.levels and v.name not in used]


def with_average_levels(model: AnyModel, names: Collection[str]) -> AnyModel:
    """The model with `AVERAGE` as the last level of these factors. It is only fit for scoring."""
    if not names:
        return model
    predictors = tuple(
        msgspec.structs.replace(v, levels=(*v.levels, AVERAGE)) if v.name in names else v
        for v in model.design.predictors
    )
    design = msgspec.structs.replace(model.design, predictors=predictors)
    coef = _extended(model.design, model.scoring_coef, names)
    recipe = msgspec.structs.replace(model.recipe, design=design)
    return replace(model, recipe=recipe, estimates=coef, scoring_coef=coef)


def pool_unseen(design: Design, names: Collection[str], table: Table) -> Table:
    """The table with these factors' unseen levels coded as `AVERAGE`, which `design` has."""
    columns = dict(table.columns)
    for name in names:
        column, kind = table[name], design.kinds[name]
        assert isinstance(column, Factor) and kind.levels is not None
        codes = column.codes.copy()
        codes[list(column.problems)] = len(kind.levels) - 1
        columns[name] = replace(column, codes=codes, kind=kind, problems={})
    return replace(table, columns=columns)


def _extended(design: Design, coef: Array, names: Collection[str]) -> Array:
    features = {feature.label: feature for feature in design.features}
    parts, start = [coef[:, :1]], 1
    for product in (product for term in design.terms for product in term.products):
        own = [features[label] for label in product.features]
        factors = [feature for feature in reversed(own) if feature.reference is not None]
        widths = [len(design.levels_of(f)) - (f.label not in product.all_levels) for f in factors]
        n_numbers = math.prod(len(basis_names(f.expression) or [0]) for f in own)
        stop = start + n_numbers * math.prod(widths)
        block = coef[:, start:stop].reshape(len(coef), n_numbers, *widths)
        for axis, factor in enumerate(factors, start=2):
            if isinstance(factor.expression, Column) and factor.expression.name in names:
                mean = block.sum(axis, keepdims=True) / len(design.levels_of(factor))
                block = np.concatenate([block, mean], axis)
        parts.append(block.reshape(len(coef), -1))
        start = stop
    return np.hstack([*parts, coef[:, start:]])  # and any thresholds
