"""The steps of learning in order, and the notices about what was learnt."""

import msgspec

from berkson.engine.storage.shards import Shards
from berkson.errors import InputError
from berkson.tables.formula.terms import Formula
from berkson.tables.learning.census import take_census
from berkson.tables.learning.crosses import with_occurring_cells
from berkson.tables.learning.design import check_names, learn_design, learn_grouping
from berkson.tables.learning.indicators import with_indicators
from berkson.tables.learning.outcome import Choices, learn_outcome
from berkson.tables.learning.slips import check_size
from berkson.tables.learning.variables import learn_variables
from berkson.tables.reading.columns import TypedTable
from berkson.tables.recipe.fingerprint import Fingerprint
from berkson.tables.recipe.recipe import Recipe, Roles
from berkson.tables.rows import ChosenRows


def learn(
    formula: Formula,
    table: TypedTable,
    pieces: Shards[ChosenRows],
    roles: Roles,
    choices: Choices,
    unpenalised: bool | None,
    in_memory: bool,
) -> tuple[Recipe, list[str]]:
    """A recipe, as yet with no fingerprint, and notices. `unpenalised` is None but for `fit`."""
    census = take_census(pieces, formula.predictors)
    outcome, notices = learn_outcome(formula.outcome, table, pieces, census, choices)
    if roles.offset is not None and outcome.n_classes > 2 and not outcome.ordered:
        raise InputError(
            f"An offset needs two classes or ordered ones, and {outcome.label!r} is multinomial. "
            "Give positive or ordered, or write the column as a term."
        )
    variables = learn_variables(formula, table, pieces, census)
    formula, variables = with_indicators(formula, variables, roles.missing)
    design = learn_design(formula, variables, pieces, roles.fills_gaps, table.sparse)
    if roles.missing == "multiple":  # knots come from the observed values; scoring fills gaps
        design = msgspec.structs.replace(design, imputes=True)
    if unpenalised is False:
        design = with_occurring_cells(design, pieces)
    check_size(design, outcome, census, bool(unpenalised), in_memory)
    check_names(design)
    blank = Fingerprint(0, 0.0, {}, 0.0)
    return Recipe(design, outcome, roles, blank, learn_grouping(formula, design)), notices


def worries(recipe: Recipe, has_fractional_counts: bool) -> list[str]:
    outcome, notices = recipe.outcome, []
    if outcome.pooled:
        notices.append(
            f"The outcome {outcome.label!r} has {len(outcome.pooled) + 1} classes, and "
            f"{outcome.positive!r} is modelled against all the others together. "
            "Leave out positive for a model of every class."
        )
    if has_fractional_counts:
        notices.append(
            f"The counts in {recipe.roles.counts!r} are not all whole numbers. If they are "
            "sampling weights, give them as weights, or the standard errors will be wrong."
        )
    for name, variable in recipe.design.variables.items():
        if variable.min_count and not variable.is_pooled:
            notices.append(
                f"No level of {name!r} has fewer than {variable.min_count:,} rows, so there is no "
                "pool for an unseen level to join."
            )
        if len(variable.levels) == 1:
            notices.append(
                f"Column {name!r} is {variable.levels[0]!r} in every row used, so it has no effect."
            )
    return notices
