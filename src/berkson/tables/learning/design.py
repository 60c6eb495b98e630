"""Learning a design from training rows: levels, typical values, knots, and each term's coding."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from msgspec.structs import replace

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import (
    Call,
    Column,
    Observer,
    Operands,
    columns_in,
    evaluate,
    is_comparison,
    learn,
    observer,
)
from berkson.tables.formula.syntax import Written
from berkson.tables.formula.terms import Formula
from berkson.tables.reading.columns import Column as Cells
from berkson.tables.reading.columns import Factor, Numbers
from berkson.tables.recipe.design import Design, Feature, Product, Term, Values
from berkson.tables.recipe.variables import (
    Variable,
    gaps_in,
    keep_present_levels,
    learn_variable,
    values_of,
)
from berkson.tables.wording import about, did_you_mean


def learn_design(
    formula: Formula,
    table: Mapping[str, Cells],
    rows: Array | slice,
    frequencies: Array | None,
    imputes: bool,
) -> tuple[Design, dict[str, Array]]:
    """The design, and its variables' values at `rows`, with any gaps still in them."""
    declared = declared_factors(formula)
    variables, values = [], {}
    for name in formula.predictors:
        column, reference = table[name], None
        if isinstance(column, Factor):
            column, reference = present_levels(name, column, rows, declared.get(name))
            values[name] = column.codes
        else:
            values[name] = values_of(column)[rows]
        variables.append(learn_variable(name, column.kind, values[name], frequencies, reference))

    design = Design(formula.intercept, imputes, tuple(variables), (), ())
    operands = design.operands(fill_gaps(design, values))
    return with_terms(design, formula, operands, observer(operands, frequencies)), values


def declared_factors(formula: Formula) -> dict[str, Written]:
    """How the formula first writes each column that it wraps in C()."""
    return {
        written.expression.name: written
        for written in reversed(formula.features)
        if written.is_factor and isinstance(written.expression, Column)
    }


def present_levels(
    name: str, column: Factor, rows: Array | slice, written: Written | None
) -> tuple[Factor, str | None]:
    """The factor at `rows` with its levels as the formula orders them, and any reference given."""
    column = keep_present_levels(name, column, rows, written.levels if written else ())
    return column, _reference(written, column.levels) if written else None


def with_terms(design: Design, formula: Formula, operands: Operands, observe: Observer) -> Design:
    """Complete a design that has only its variables. `operands` holds at least one row of them."""
    features = tuple(_feature(written, operands, observe) for written in formula.features)
    design = replace(design, features=features, terms=_terms(formula, features))
    _check_names(design)
    return design


def relearn_design(design: Design, values: Values, frequencies: Array) -> Design:
    """The design that a resample would teach, keeping every level and so every column."""

    def relearnt(old: Variable) -> Variable:
        return learn_variable(old.name, old.as_kind(), values[old.name], frequencies, old.reference)

    predictors = tuple(relearnt(old) if old.imputed else old for old in design.predictors)
    operands = design.operands(fill_gaps(replace(design, predictors=predictors), values))
    observe = observer(operands, frequencies)
    features = tuple(
        replace(feature, expression=_learn(feature.label, feature.expression, operands, observe))
        if isinstance(feature.expression, Call) and not feature.levels
        else feature
        for feature in design.features
    )
    return replace(design, predictors=predictors, features=features)


def fill_gaps(design: Design, values: Values) -> Values:
    if not design.imputes:
        return values
    return {
        name: v.fill(values[name], gaps_in(values[name])) for name, v in design.variables.items()
    }


def _learn(label: str, call: Call, operands: Operands, observe: Observer) -> Call:
    with about(label), np.errstate(all="ignore"):
        learnt = learn(call, operands, observe)
    assert isinstance(learnt, Call)
    return learnt


def _feature(written: Written, operands: Operands, observe: Observer) -> Feature:
    label, expression = written.label, written.expression
    if isinstance(expression, Column):
        column = operands[expression.name]
        if isinstance(column, Factor):
            return Feature(label, expression, _reference(written, column.levels))
        if not written.is_factor:
            return Feature(label, expression)
        expression = Call("I", (expression,))  # a column that is used as a number too
    expression = _learn(label, expression, operands, observe)
    with about(label), np.errstate(all="ignore"):
        evaluate(expression, _first_row(expression, operands))
        if not written.is_factor:
            return Feature(label, expression)
        numbers = observe(expression).distinct(limits.LEVELS + 1)
    factor = Numbers(numbers, boolean=is_comparison(expression)).as_factor()
    levels = keep_present_levels(label, factor, slice(None), written.levels).levels
    if not levels:
        raise InputError(f"Cannot use {label} in the formula: no row has a finite value.")
    return Feature(label, expression, _reference(written, levels), levels)


def _first_row(call: Call, operands: Operands) -> Operands:
    """Enough to find arithmetic on text, so that the error can name the feature."""
    used = {name: operands[name] for name in columns_in(call)}
    return {
        name: Factor(column.codes[:1], column.kind) if isinstance(column, Factor) else column[:1]
        for name, column in used.items()
    }


def _reference(written: Written, levels: Sequence[str]) -> str | None:
    if not levels or written.reference is None:
        return levels[0] if levels else None
    if written.reference not in levels:
        raise InputError(
            f"Cannot use {written.label} in the formula: no row used has the level "
            f"{written.reference!r}. {did_you_mean(written.reference, levels, 'The levels')}"
        )
    return written.reference


def _terms(formula: Formula, features: Sequence[Feature]) -> tuple[Term, ...]:
    """Code each term so that it adds what the earlier ones lack and no more, as formulaic does.

    A factor with all its levels spans itself without the reference, plus a constant. So a term
    spans one product for each subset of its factors; those not yet spanned are its own.
    """
    factors = {feature.label for feature in features if feature.reference is not None}
    subsets = sum(2 ** len(factors.intersection(term)) for term in formula.terms)
    limits.refuse_past(limits.EXPANSION_STEPS, subsets, "combinations of factors in the formula")
    spanned: set[frozenset[str]] = {frozenset()} if formula.intercept else set()
    terms = []
    for term in formula.terms:
        choices = product(*[(label, None) if label in factors else (label,) for label in term])
        parts = [tuple(label for label in choice if label is not None) for choice in choices]
        new = [Product(part) for part in parts if frozenset(part) not in spanned]
        spanned.update(map(frozenset, parts))
        terms.append(Term(":".join(term), tuple(_merged(new, factors))))
    return tuple(terms)


def _merged(parts: list[Product], factors: set[str]) -> list[Product]:
    """Wherever X and X times a reduced factor both stand, X times the full factor replaces them."""
    if len(parts) < 2:
        return parts
    merged: list[Product] = []
    for part in sorted(parts, key=lambda part: len(part.features)):
        smaller = next((other for other in merged if _lacks_one_factor(other, part, factors)), None)
        if smaller is None:
            merged.append(part)
            continue
        full = [f for f in part.features if f in part.all_levels or f not in smaller.features]
        merged.remove(smaller)
        merged = _merged([*merged, Product(part.features, tuple(full))], factors)
    return merged


def _lacks_one_factor(smaller: Product, part: Product, factors: set[str]) -> bool:
    if len(smaller.features) + 1 != len(part.features) or smaller.all_levels != part.all_levels:
        return False
    extra = set(part.features).difference(smaller.features)
    return len(extra) == 1 and extra <= factors


def _check_names(design: Design) -> None:
    names = ["Intercept", *design.column_names]
    labels = [feature.label for feature in design.features], [term.label for term in design.terms]
    for group in (names, *labels):
        if len(set(group)) < len(group):
            name = Counter(group).most_common(1)[0][0]
            raise InputError(f"Two parts of the model would be named {name!r}. Rename the column.")
