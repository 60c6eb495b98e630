"""Refusing, before the design is built, a fit that is plainly not the one meant or cannot run."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.memory import default_memory, readable_size
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import Column, level_number
from berkson.tables.formula.terms import quote_name
from berkson.tables.learning.census import Census
from berkson.tables.learning.predictors import is_named_as_identifier, kind_of_text, words_in
from berkson.tables.reading.dates import holds_dates
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.wording import listing

MANY_CLASSES = 20  # up to this, whole numbers and labels are taken for classes without question
_CLASS_WORDS = frozenset(["category", "class", "code", "species", "topic", "type"])
_MEASURE_WORDS = frozenset([
    "age", "amount", "cost", "count", "day", "distance", "duration", "height", "hour", "income",
    "length", "minute", "month", "percent", "price", "quantity", "score", "second", "size", "time",
    "total", "week", "weight", "year",
])  # fmt: skip
_LARGE_FACTOR = 200  # levels
_SURELY_FITS = 50e6  # bytes; not worth asking the system about


def check_numbers_are_classes(name: str, values: Array, totals: Array) -> None:
    """`values` are an outcome's distinct numbers in order, and `totals` their frequencies."""
    n_values, words = len(values), {word.removesuffix("s") for word in words_in(name)}
    if n_values > 2 and (values % 1).any():
        what = "measurements or proportions"
    elif n_values <= MANY_CLASSES:
        return
    elif _names_individuals(name, n_values, totals.sum()):
        what = "identifiers or measurements"
    else:
        # Classes are numbered from 0 or 1 on. So are counts, but their largest values are rare.
        is_numbered = values[0] in (0, 1) and values[-1] < 1.1 * n_values
        tapers = totals[-(n_values // 10) :].mean() < totals.mean() / 5
        if _CLASS_WORDS.intersection(words_in(name)) or (
            is_numbered and not tapers and _MEASURE_WORDS.isdisjoint(words)
        ):
            return
        what = "measurements"
    middle = values[np.searchsorted(totals.cumsum(), totals.sum() / 2).clip(max=n_values - 2)]
    raise _no_classes(
        name,
        n_values,
        f"{what}, such as {values[n_values // 2]:.15g}",
        f"For an ordinal model of them, give ordered=True. For two classes, write "
        f"I({quote_name(name)} > {middle:.6g}). For successes out of a total, give trials.",
    )


def check_texts_are_classes(name: str, levels: tuple[str, ...], n_rows: float) -> None:
    if len(levels) > 2 and holds_dates(levels):
        raise _no_classes(name, len(levels), "dates", "Check that it is the column you meant.")
    if len(levels) > MANY_CLASSES and _names_individuals(name, len(levels), n_rows):
        what = kind_of_text(levels).replace("identifier", "identifiers")
        advice = "Check that it is the column you meant."
        if None not in map(level_number, levels[:100]):
            advice += " For an ordinal model of the numbers, give ordered=True."
        raise _no_classes(name, len(levels), what, advice)


def _names_individuals(name: str, n_values: int, n_rows: float) -> bool:
    if n_values > limits.CLASSES or n_rows < 3 * n_values:
        return True
    too_few_rows = n_values > 100 and n_rows < 10 * n_values
    return _CLASS_WORDS.isdisjoint(words_in(name)) and (
        too_few_rows or is_named_as_identifier(name)
    )


def _no_classes(name: str, n_values: int, what: str, advice: str) -> InputError:
    count = f"{n_values:,}" if n_values <= limits.LABELS else f"over {limits.LABELS:,}"
    if n_values <= limits.CLASSES:
        advice += f" If each value is a class, write C({quote_name(name)}) or give --categorical."
    return InputError(
        f"The outcome {name!r} has {count} different values, which look like {what}, and logistic "
        f"regression needs classes. {advice}"
    )


def check_size(
    design: Design, outcome: Outcome, census: Census, unpenalised: bool, in_memory: bool
) -> None:
    """Judge a design by its counts of levels and columns alone."""
    n_scores = 1 if outcome.ordered else outcome.n_classes - 1
    n_parameters = (design.intercept + design.n_columns) * n_scores
    n_rows = max(census.outcomes.result()[1].sum(), census.n_trials)
    can_absorb = unpenalised and outcome.n_classes == 2 and not outcome.ordered
    advice = _on_large_factors(design) if can_absorb else ""
    if unpenalised and n_parameters > min(limits.PARAMETERS, max(n_rows, census.account.n_used)):
        problem = (
            f" and the data only {n_rows:,.0f} usable rows, so no unpenalised estimate exists"
            if n_parameters > n_rows
            else f", and the limit for a fit with standard errors is {limits.PARAMETERS:,}"
        )
        raise InputError(
            f"The model has {n_parameters:,} parameters{problem}.{_widest(design)} "
            + (advice or "Pass penalty='ridge' or penalty='lasso' (--penalty), or use fewer terms.")
        )
    if advice:
        raise InputError(advice)
    derived = max(0, design.n_numeric_columns - len(design.predictors))
    needed = 8 * (n_parameters + in_memory * census.account.n_used * derived)
    if needed > _SURELY_FITS and needed > (free := 2 * default_memory()):
        raise InputError(
            f"The model's {design.n_columns:,} columns would take {readable_size(needed)}, and "
            f"{readable_size(free)} of memory is free.{_widest(design)} Use fewer terms."
        )


def _on_large_factors(design: Design) -> str:
    """What to do if factors and their interactions, alone or together, have too many levels."""
    if design.n_columns < limits.UNPENALISED_LEVELS // 2:
        return ""
    features = {feature.label: feature for feature in design.features}
    sizes = {
        ":".join(map(quote_name, design.term_variables[term.label])): len(columns) + 1
        for term in design.terms
        if len(columns := design.term_columns[term.label]) > _LARGE_FACTOR
        and all(features[label].reference is not None for label in term.features)
    }
    if (n_levels := sum(sizes.values())) > limits.UNPENALISED_LEVELS:
        largest = max(sizes, key=sizes.__getitem__)
        return (
            f"There are {n_levels:,} levels in {listing(list(sizes))}, and an unpenalised fit "
            f"gives at most {limits.UNPENALISED_LEVELS:,} a coefficient each. Absorb them, as in "
            f"y ~ x | {' + '.join(sizes)}, for the same slopes at once. Or write (1 | {largest}) "
            f"for random effects, strata({largest}) for matched sets, or pass penalty='ridge' "
            "(--penalty)."
        )
    return ""


def plain_factors(design: Design) -> dict[str, int]:
    """The columns that are terms as factors, with their numbers of levels."""
    labels = {term.label for term in design.terms}
    return {
        feature.expression.name: len(design.levels_of(feature))
        for feature in design.features
        if feature.reference is not None
        and feature.label in labels
        and isinstance(feature.expression, Column)
    }


def _widest(design: Design) -> str:
    """A sentence about the term that makes the design wide, if one does."""
    if not design.terms:
        return ""
    label, columns = max(design.term_columns.items(), key=lambda term: len(term[1]))
    is_cause = len(columns) > max(MANY_CLASSES, design.n_columns / 10)
    return f" The term {label} alone has {len(columns):,} columns." * is_cause
