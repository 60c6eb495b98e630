"""From a formula and a source to the table of just the columns that a fit needs."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import Call, Column, columns_in, nodes
from berkson.tables.formula.syntax import Written
from berkson.tables.formula.terms import Formula, outline, parse_formula
from berkson.tables.learning.predictors import (
    choose_predictors,
    large_factor_levels,
    numbered_factors,
    why_unusable,
)
from berkson.tables.reading.columns import Numbers, TypedTable, zero_twins
from berkson.tables.reading.options import CLUSTERS, Use
from berkson.tables.reading.source import Source
from berkson.tables.recipe.recipe import Roles


def predictors_named(text: str) -> int:
    """How many columns the right of a formula names; 0 if it takes all that there are."""
    shape = outline(text)
    return 0 if shape.has_dot else max(1, len({*shape.named, *shape.group_columns}))


def read_for_fit(
    text: str,
    source: Source,
    roles: Roles,
    classes: tuple[str, ...] = (),
    is_ranked: bool = False,
    penalised: bool = False,
) -> tuple[Formula, TypedTable]:
    """`classes` are those of the outcome that the user has listed; `is_ranked`, by its values."""
    shape = outline(text)
    outcome_columns = columns_in(shape.outcome.expression)
    # The header may spell a name differently from the formula, so compare its spellings.
    outcomes = {source.resolve(name) for name in outcome_columns}
    spelt = {source.resolve(name): name for name in shape.named}
    for role, name in roles.columns.items():
        if source.resolve(name) in outcomes and role != "trials":
            raise InputError(f"Column {name!r} is the outcome, so it cannot also be the {role}.")
    for name in shape.group_columns:
        if source.resolve(name) in outcomes:
            raise InputError(f"Column {name!r} is the outcome, so it cannot also name the groups.")
        if source.sparse:
            raise InputError("A LIBSVM file cannot name groups. Use a table with named columns.")

    whole_sparse = shape.has_dot and source.sparse
    dot: list[str] = []
    notices: list[str] = []
    if shape.has_dot and not whole_sparse:
        reserved = [*outcome_columns, *roles.columns.values(), *shape.subtracted]
        reserved += [*roles.outer, *roles.reserved]
        reserved += shape.group_columns
        dot, notices = choose_predictors(source, reserved, penalised)
    formula = parse_formula(text, tuple(spelt.get(name, name) for name in dot))
    if whole_sparse and shape.named:
        raise InputError("With a LIBSVM file, give either . alone or a list of features.")
    for name in shape.named:
        if source.resolve(name) in outcomes and name in formula.predictors:
            raise InputError(f"Column {name!r} is on both sides of ~. Remove it from the right.")

    declared = _declared_factors(formula)
    if roles.missing == "indicator":  # arithmetic has no number for a factor's missing level
        numeric = set(_quantities(list(formula.features)))
        declared = [name for name in declared if name not in numeric]
    if penalised and dot:
        declared += numbered_factors(source, [spelt.get(name, name) for name in dot])
    plain_outcome = isinstance(shape.outcome.expression, Column) and roles.trials is None
    if plain_outcome and outcomes <= source.declared():  # which says as much as C() does
        formula = replace(formula, outcome=msgspec.structs.replace(shape.outcome, is_factor=True))
    uses = _uses(formula, roles, outcome_columns[0] if plain_outcome else None, classes)
    spellings: dict[str, str] = {}
    for name in uses:
        if (other := spellings.setdefault(source.resolve(name), name)) != name:
            raise InputError(f"{other!r} and {name!r} name the same column. Spell it in one way.")
    if shape.group_columns:  # one pass over the file, not two
        source.load([*spellings, *map(source.resolve, shape.group_columns)])
    categorical = [*declared, *(name for name in roles.outer if name not in formula.predictors)]
    table = source.read(uses, categorical)
    twins = _zero_twins(source, table, outcome_columns[0]) if plain_outcome else ()
    if twins and is_ranked:
        notices.append(
            f"The outcome is ranked as numbers, so {' and '.join(twins)} are one class. If they "
            "are different codes, list the classes in order."
        )
    elif twins:
        table = source.read(uses, [*categorical, *outcome_columns])
    table.notices = [*table.notices, *notices]
    allowed = {*dot, *source.declared(declared)}
    for name in formula.predictors:
        if source.resolve(name) not in allowed and (what := why_unusable(table[name])):
            may_be_large = penalised and what == "identifier"
            if may_be_large and large_factor_levels(source, name, table, what):
                continue
            as_numbers = " If they are quantities, wrap it in I()." if what == "codes" else ""
            raise InputError(
                f"Column {name!r} has {len(table[name].kind.levels or ()):,} different values in "
                f"{table.n_rows:,} rows, and looks like {'an ' * (what == 'identifier')}{what}. "
                f"Leave it out, or wrap it in C() to give every value a coefficient.{as_numbers}"
            )
    table.sparse = table.sparse if whole_sparse else None  # named features are ordinary columns
    return formula, table


def _uses(
    formula: Formula, roles: Roles, outcome: str | None, classes: tuple[str, ...]
) -> dict[str, Use]:
    """Each column that the fit reads. `outcome` is the one that holds the classes, if one does."""
    left, written = columns_in(formula.outcome.expression), [*formula.features, formula.outcome]
    quantities = {*_quantities(written), *roles.amounts, *(left if roles.trials else ())}
    listing = (each for each in written if each.levels)
    listed = {w.expression.name: w.levels for w in listing if isinstance(w.expression, Column)}
    if classes and outcome is not None:
        listed[outcome] = classes
    uses = {
        name: Use(False, name == outcome, name in quantities, False, listed.get(name, ()))
        for name in (*left, *formula.predictors, *roles.columns.values(), *roles.outer)
    }
    if roles.cluster is not None and roles.cluster not in formula.predictors:
        uses[roles.cluster] = CLUSTERS
    return uses


def _zero_twins(source: Source, table: TypedTable, name: str) -> tuple[str, ...]:
    """3.1 and 3.10, if an outcome that was read as numbers is written with both."""
    column = table[name]
    if not isinstance(column, Numbers) or not (np.floor(column.values) < column.values).any():
        return ()
    if len(np.unique(column.values[:10_000])) > limits.CLASSES:  # measurements, and not codes
        return ()
    return zero_twins(source.inspect([name], [name])[name].kind.levels or ())


def _declared_factors(formula: Formula) -> list[str]:
    """The columns inside C(), but for any that also stand bare and so may be numbers too."""
    if not (wrapped := [f.expression for f in formula.features if f.is_factor]):
        return []
    bare = {feature.expression for feature in formula.features if not feature.is_factor}
    return [each.name for each in wrapped if isinstance(each, Column) and each not in bare]


def _quantities(features: list[Written]) -> Iterator[str]:
    """The columns in I(x), or in any arithmetic but a test of equality."""
    for feature in features:
        expression = feature.expression
        if isinstance(expression, Column):
            if feature.label.startswith("I(") and feature.label != expression.name:
                yield expression.name
            continue
        for call in nodes(expression):
            if isinstance(call, Call) and call.function not in ("==", "!="):
                yield from (part.name for part in call.arguments if isinstance(part, Column))
