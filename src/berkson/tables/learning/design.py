"""Learning a design: the state of each transform, the levels of computed factors, and the terms."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from berkson.engine.arrays import Array
from berkson.engine.storage.quantiles import WeightedColumns
from berkson.engine.storage.shards import Shards, Whole
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import (
    BANDS,
    TRANSFORMS,
    Call,
    Column,
    Expression,
    check_levels,
    columns_in,
    evaluate,
    is_comparison,
)
from berkson.tables.formula.observed import Observed
from berkson.tables.formula.syntax import Written
from berkson.tables.formula.terms import Formula
from berkson.tables.learning.bands import banded_feature, keeps_bands
from berkson.tables.learning.coding import code_terms
from berkson.tables.learning.variables import present_levels, reference_level, relearn_variable
from berkson.tables.reading.columns import Kind, labels_of
from berkson.tables.reading.libsvm import feature_indices
from berkson.tables.recipe.design import Design, Feature, Values
from berkson.tables.recipe.grouping import Grouping, GroupTerm
from berkson.tables.recipe.variables import Variable
from berkson.tables.rows import ChosenRows
from berkson.tables.wording import about

_Observer = Callable[[Expression], Observed]  # an expression's values in the training rows


def learn_design(
    formula: Formula,
    variables: tuple[Variable, ...],
    pieces: Shards[ChosenRows],
    imputes: bool,
    sparse: Any,
) -> Design:
    """`sparse` is the matrix of a LIBSVM file that is used whole."""
    indices = range(0) if sparse is None else feature_indices(sparse)
    design = Design(formula.intercept, imputes, variables, (), (), len(indices), 0 in indices)

    def observe(expression: Expression) -> Observed:
        return Observed(pieces.apply(_in_piece, design, expression))

    features = tuple(_feature(written, design, observe) for written in formula.features)
    design = replace(design, features=features, terms=code_terms(formula, features))
    if not (design.intercept or design.terms or indices or formula.groups):
        raise InputError("The formula has neither a predictor nor an intercept.")
    return design


def learn_grouping(formula: Formula, design: Design) -> Grouping | None:
    if formula.kind is None:
        return None
    terms, seen = [], set[tuple[frozenset[str], str]]()
    for group in formula.groups:
        own = code_terms(group, design.features)
        terms.append(term := GroupTerm(group.columns, group.intercept, own, group.correlated))
        what, remedy = f"random effects for each {term.name}", "Keep the slopes that matter most."
        limits.refuse_past(limits.RANDOM_EFFECTS, term.design(design).n_columns, what, remedy)
        if not (names := term.effect_names(design)):
            raise InputError(f"Nothing varies by {term.name}. Write (1 | {term.name}).")
        for name in names:
            if (key := (frozenset(term.columns), name)) in seen:
                raise InputError(
                    f"Two random terms let {name!r} vary by {term.name}. Keep one, or leave the "
                    f"intercept out of the second, as in (0 + x | {term.name})."
                )
            seen.add(key)
    return Grouping(formula.kind, tuple(terms))


def relearn_design(design: Design, values: Values, frequencies: Array) -> Design:
    """The design that a resample would teach, keeping every level and so every column."""
    predictors = tuple(
        relearn_variable(old, values[old.name], frequencies) if old.imputed else old
        for old in design.predictors
    )
    design = replace(design, predictors=predictors)
    operands = design.operands(design.filled(values), fill=False)

    def observe(expression: Expression) -> Observed:
        return Observed(Whole(WeightedColumns([evaluate(expression, operands)], frequencies)))

    def relearnt(feature: Feature) -> Feature:
        if isinstance(feature.expression, Column) or (feature.levels and not feature.numbers):
            return feature
        with about(feature.label), np.errstate(all="ignore"):
            new = _learnt(feature.expression, observe)
        return replace(feature, expression=new) if keeps_bands(feature.expression, new) else feature

    return replace(design, features=tuple(map(relearnt, design.features)))


def _in_piece(chosen: ChosenRows, design: Design, expression: Expression) -> WeightedColumns:
    values = chosen.observed(design.variables[name] for name in columns_in(expression))
    x = evaluate(expression, design.operands(design.filled(values), fill=False))
    return WeightedColumns([x], chosen.individuals())


def _feature(written: Written, design: Design, observe: _Observer) -> Feature:
    label, expression = written.label, written.expression
    if isinstance(expression, Column):
        levels = design.variables[expression.name].levels
        if levels or not written.is_factor:
            return Feature(label, expression, reference_level(written, levels))
        expression = Call("I", (expression,))  # a column that is used as a number too
    used = [design.variables[name] for name in columns_in(expression)]
    typical = design.operands({v.name: v.encode(v.typical) for v in used})
    with about(label), np.errstate(all="ignore"):
        check_levels(expression, typical)
        expression = _learnt(expression, observe)
        evaluate(expression, typical)  # finds arithmetic on text here, where it can be named
        if not written.is_factor:
            return Feature(label, expression)
        if expression.function in BANDS:
            x = observe(expression.arguments[0])
            return banded_feature(written, expression, design.variables, x)
        numbers = observe(expression).distinct(limits.LEVELS + 1)
    kind = Kind(labels_of(numbers, is_comparison(expression)))
    levels = present_levels(label, kind, np.ones(len(numbers)), written.levels)[0].levels or ()
    return Feature(label, expression, reference_level(written, levels), levels)


def _learnt(call: Call, observe: _Observer) -> Call:
    """The same expression, with its transforms' state."""
    arguments = tuple(_learnt(a, observe) if isinstance(a, Call) else a for a in call.arguments)
    transform = TRANSFORMS.get(call.function)
    if transform is None or transform.learn is None:
        return Call(call.function, arguments)
    x = observe(arguments[0])  # rows with no finite value are reported once the matrix is built
    state = transform.learn(x, *arguments[1:])
    if not np.isfinite(state).all():
        raise InputError("the values are too large. Divide them by a constant first.")
    return Call(call.function, arguments, tuple(map(float, state)))


def check_names(design: Design) -> None:
    if design.sparse_columns:
        return
    names = [] if design.is_wide else ["Intercept", *design.column_names]  # only a key if few
    labels = [feature.label for feature in design.features], [term.label for term in design.terms]
    for group in (names, *labels):
        if len(set(group)) < len(group):
            name = Counter(group).most_common(1)[0][0]
            raise InputError(f"Two parts of the model would be named {name!r}. Rename the column.")
