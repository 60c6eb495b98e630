"""Whether a recipe from a file hangs together. Its types are already known to be right."""

import math
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import (
    ARITHMETIC,
    BANDS,
    Call,
    Column,
    Expression,
    basis_names,
    columns_in,
)
from berkson.tables.reading.levels import Levels
from berkson.tables.recipe.design import Design, Feature
from berkson.tables.recipe.products import CELL
from berkson.tables.recipe.recipe import Recipe
from berkson.tables.recipe.variables import Variable


def check_recipe(recipe: Recipe) -> None:
    design, outcome = recipe.design, recipe.outcome
    most = limits.ORDERED_CLASSES if outcome.ordered else limits.CLASSES
    _require(2 <= len(outcome.classes) <= most, "the number of classes")
    empty = set(outcome.empty)
    in_order = tuple(name for name in outcome.declared if name not in empty)
    _require(not outcome.declared or in_order == outcome.classes, "the order of the classes")
    _require(_all_differ(outcome.classes), "the classes")
    _require(0 <= outcome.baseline < len(outcome.classes), "the baseline")
    _require(len(outcome.values) == len(outcome.classes), "the classes")
    _check_expression(outcome.expression, [column.name for column in outcome.columns], 1)
    _require(0 <= design.sparse_columns <= limits.SPARSE_COLUMNS, "the number of features")
    _require(not (design.sparse_columns and design.predictors), "the number of features")
    _require(len(design.variables) == len(design.predictors), "the list of predictors")
    for variable in design.predictors:
        _check_variable(variable)
    for feature in design.features:
        _check_feature(feature, design)
    labels = {feature.label for feature in design.features}
    _require(len(labels) == len(design.features), "the list of features")
    _require(_all_differ([term.label for term in design.terms]), "the list of terms")
    groups = () if recipe.grouping is None else recipe.grouping.terms
    _require(recipe.grouping is None or (groups and all(g.columns for g in groups)), "the groups")
    terms = [*design.terms, *(term for group in groups for term in group.terms)]
    parts = [(term.label, part) for term in terms for part in term.products]
    levels = {feature.label: len(design.levels_of(feature)) for feature in design.features}
    for label, part in parts:
        own = labels.intersection(part.features)  # smaller if one is unknown or repeated
        right = 0 < len(own) == len(part.features) <= limits.INTERACTION_ORDER
        _require(right, f"the term {label!r}")
        if part.cells:
            cells = np.frombuffer(part.cells, CELL)
            n_cells = math.prod(levels[feature] or 1 for feature in part.features)
            rises = bool((cells[1:] > cells[:-1]).all())
            right = rises and int(cells[0]) >= 0 and int(cells[-1]) < n_cells < 2**63
            _require(right and any(map(levels.get, part.features)), f"the cells of {label!r}")
    lookups = sum(levels[label] for _, part in parts for label in part.features)
    _require(lookups <= limits.INTERACTION_ORDER * limits.COLUMNS, "the size of the terms")


def _require(holds: object, what: str) -> None:
    if not holds:
        raise InputError(f"{what} cannot be right")


def _all_differ(names: Collection[str]) -> bool:
    return len(set(names)) == len(names)


def _check_variable(variable: Variable) -> None:
    if variable.kind == "factor":
        right = variable.typical in variable.levels and variable.reference in variable.levels
        is_distinct = len(Levels.of(variable.levels).positions) == len(variable.levels)
        right = right and is_distinct and variable.quantiles is None
        right = right and variable.filler in variable.levels
    else:
        right = (
            isinstance(variable.typical, float) and not variable.levels and bool(variable.quantiles)
        )
    _require(right and len(variable.levels) <= limits.LEVELS, f"the predictor {variable.name!r}")


def _check_feature(feature: Feature, design: Design) -> None:
    expression, levels = feature.expression, feature.levels
    if isinstance(expression, Column) and expression.name in design.variables:
        levels = design.variables[expression.name].levels
    else:
        _check_expression(expression, design.variables, 0 if feature.reference is None else 1)
        _require(columns_in(expression), f"the feature {feature.label!r}")
    _require(len(feature.numbers) in (0, len(feature.levels)), f"the levels of {feature.label!r}")
    right = feature.reference in levels if levels else feature.reference is None
    _require(right, f"the reference level of {feature.label!r}")


def _check_expression(expression: Expression, columns: Collection[str], depth: int) -> None:
    _require(depth <= limits.NESTING + 1, "the depth of an expression")
    if isinstance(expression, Column):
        _require(expression.name in columns, f"the column {expression.name!r}")
    if not isinstance(expression, Call):
        return
    what = f"the use of {expression.function!r}"
    if expression.function in ARITHMETIC:
        _require(len(expression.arguments) == ARITHMETIC[expression.function][0], what)
    else:
        _require(_is_whole_transform(expression) and columns_in(expression), what)
        _require(depth == 0 or expression.function in ("scale", *BANDS), what)
    for argument in expression.arguments:
        _check_expression(argument, columns, depth + 1)


def _is_whole_transform(call: Call) -> bool:
    constants = [part for part in call.arguments[1:] if isinstance(part, float)]
    if len(constants) != len(call.arguments) - 1:
        return False
    if call.function == "scale":
        return len(constants) == 3 and len(call.learnt) == 2 and call.learnt[1] > 0
    if call.function in BANDS:
        edges = call.learnt if call.function == "cut" else constants
        is_whole = len(constants) == 1 if call.function == "cut" else not call.learnt
        return is_whole and bool(edges) and all(a < b for a, b in pairwise(edges))
    width = len(basis_names(call) or ())
    if call.function == "poly":
        return width > 0 and len(call.learnt) == 2 * width + 1 and min(call.learnt[width:]) > 0
    if call.function == "powers":
        return width > 0 and not call.learnt
    knots = call.learnt or constants
    return width > 1 and len(knots) == width + 1 and all(a < b for a, b in pairwise(knots))
