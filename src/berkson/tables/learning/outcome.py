"""Learning the outcome's classes, and which of them is the event."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import Column, columns_in, is_comparison, level_number
from berkson.tables.formula.syntax import Written
from berkson.tables.learning.census import Census
from berkson.tables.learning.variables import present_levels
from berkson.tables.reading.columns import Factor, Kind, Table, label, labels_of
from berkson.tables.recipe.outcome import Outcome, Reason, find_class
from berkson.tables.recipe.recipe import Roles
from berkson.tables.recipe.variables import Reading
from berkson.tables.wording import did_you_mean

_CONVENTIONAL = {
    ("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"),
    ("f", "t"), ("n", "y"), ("neg", "pos"),
}  # fmt: skip
_MANY_CLASSES = 20  # past this, with under 3 rows a class, the column is no classification

_Stored = Literal["text", "numbers", "booleans"]


def learn_outcome(
    written: Written, table: Table, census: Census, roles: Roles, positive: object, baseline: object
) -> Outcome:
    name, expression = written.label, written.expression
    sources = tuple(Reading(**Reading.fields_of(c, table[c].kind)) for c in columns_in(expression))
    values, totals = census.outcomes.result()
    if roles.trials is not None:
        _check_shares(name, values, positive, baseline)
        return Outcome(name, expression, sources, (f"not {name}", name), "text", 0, "successes")

    kind, totals, values_are = _classes(written, table, values, totals)
    levels = kind.levels or ()
    _check_classes(name, levels, census.account.n_used)
    baseline = written.reference if baseline is None else baseline
    first = None if baseline is None else _chosen("baseline", baseline, name, kind)
    event = None if positive is None else _chosen("positive", positive, name, kind)
    reason: Reason | None = "given"
    pooled: tuple[str, ...] = ()
    if event is not None and first is not None and (event == first or len(levels) > 2):
        raise InputError(
            "Give positive, the event, or baseline, the class compared against; not both."
        )
    if len(levels) > 2 and event is None:
        if roles.offset is not None:
            raise InputError(f"An offset needs two classes, and {name!r} has more.")
        classes, reason = levels, None
    elif len(levels) > 2:
        pooled = tuple(level for level in levels if level != event)
        classes, values_are = (f"not {event}", str(event)), "text"
    else:
        if event is None and first is None:
            event, reason = _default_event(name, kind, totals)
        classes = levels if event == levels[1] or first == levels[0] else levels[::-1]
    index = 0 if first is None else classes.index(first)
    return Outcome(name, expression, sources, classes, values_are, index, reason, pooled)


def _classes(
    written: Written, table: Table, values: Array, totals: Array
) -> tuple[Kind, Array, _Stored]:
    """From the outcome's distinct values: its classes, their totals, and how they are stored."""
    name, expression = written.label, written.expression
    column = table[expression.name] if isinstance(expression, Column) else None
    if isinstance(column, Factor):
        by_level = np.bincount(values, totals, len(column.levels))
        return *present_levels(name, column.kind, by_level, written.levels), "text"
    if len(values) > 2 and len(fractional := values[values != np.floor(values)]):
        raise InputError(
            f"The outcome {name!r} holds measurements or proportions, such as {fractional[0]:g}, "
            "and logistic regression needs classes. Choose another column, set a threshold as in "
            "I(x > 15), or give the number of successes and the trials option."
        )
    boolean = is_comparison(expression) if column is None else column.boolean
    return Kind(labels_of(values, boolean)), totals, "booleans" if boolean else "numbers"


def _check_shares(name: str, shares: Array, positive: object, baseline: object) -> None:
    if positive is not None or baseline is not None:
        raise InputError("With trials the event is a success, so leave out positive and baseline.")
    if not shares.any() or (shares == 1).all():
        raise InputError(
            f"The outcome {name!r} has one class: every trial from the first row on is a "
            f"{'success' if shares[0] else 'failure'}. A model needs both successes and failures."
        )


def _check_classes(name: str, levels: Sequence[str], n_rows: int) -> None:
    if len(levels) == 1:
        raise InputError(
            f"The outcome {name!r} has one class: it is {levels[0]!r} in all {n_rows:,} rows "
            "used, from the first on. A model needs rows of two classes or more."
        )
    remedy = "Check that it is the column you meant."
    limits.refuse_past(limits.CLASSES, len(levels), f"classes in the outcome {name!r}", remedy)
    if len(levels) > max(_MANY_CLASSES, n_rows / 3):
        raise InputError(
            f"The outcome {name!r} has {len(levels):,} classes in {n_rows:,} rows, which leaves "
            f"too few rows to model each. {remedy}"
        )


def _chosen(option: str, value: object, name: str, kind: Kind) -> str:
    levels = kind.levels or ()
    level = find_class(label(value), levels) or kind.spellings.get(label(value))
    if level is None:
        raise InputError(
            f"{option} is {value!r}, but no row used has that value of {name!r}. "
            + did_you_mean(label(value), levels, "The classes")
        )
    return level


def _default_event(name: str, kind: Kind, totals: Array) -> tuple[str, Reason]:
    pair, spellings = kind.levels or (), kind.spellings
    for other, event in (pair, pair[::-1]):
        if (other.casefold(), event.casefold()) in _CONVENTIONAL:
            return event, "conventional"
    if {spellings.get("0"), spellings.get("1")} == set(pair):  # Stata's and SPSS's value labels
        return spellings["1"], "conventional"
    first, second = map(level_number, pair)
    if first is not None and second is not None and first != second:
        return pair[second > first], "larger"
    if totals[0] == totals[1]:
        raise InputError(
            f"Which class of {name!r} is the event? {pair[0]!r} and {pair[1]!r} are "
            f"equally common. Say which with positive={pair[1]!r} or --positive."
        )
    return pair[int(totals.argmin())], "rarer"
