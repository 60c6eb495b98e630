"""The outcome: its classes, which is the event, and each row's code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import (
    Call,
    Column,
    evaluate,
    is_comparison,
    learn,
    level_number,
    observer,
)
from berkson.tables.formula.syntax import Written
from berkson.tables.reading.columns import Column as Cells
from berkson.tables.reading.columns import Factor, Kind, Numbers, label
from berkson.tables.recipe.variables import Reading, keep_present_levels
from berkson.tables.record import Record
from berkson.tables.wording import about, did_you_mean

Reason = Literal["given", "conventional", "larger", "rarer", "successes"]

_CONVENTIONAL = {
    ("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"),
    ("f", "t"), ("n", "y"), ("neg", "pos"),
}  # fmt: skip
_MANY_CLASSES = 20  # past this, with under 3 rows a class, the column is no classification


class Outcome(Record, frozen=True):
    """What is modelled. With two classes the second is the event."""

    label: str
    expression: Column | Call
    columns: tuple[Reading, ...]
    classes: tuple[str, ...]
    values_are: Literal["text", "numbers", "booleans"]
    baseline: int
    reason: Reason | None = None  # why that class is the event
    pooled: tuple[str, ...] = ()  # the labels that make up the non-event, if there are several

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def positive(self) -> str | None:
        return self.classes[1] if self.n_classes == 2 else None

    @property
    def values(self) -> tuple[str | float | bool, ...]:
        """The classes as the data had them."""
        if self.values_are == "text":
            return self.classes
        if self.values_are == "booleans":
            return tuple(name == "True" for name in self.classes)
        return tuple(int(n) if n.lstrip("-").isdecimal() else float(n) for n in self.classes)

    def kinds(self) -> dict[str, Kind]:
        """How to read new data. An outcome's letter case never matters."""
        kinds = {}
        for column in self.columns:
            cases = (str.lower, str.upper, str.capitalize, str.title)
            spellings = {case(level): level for level in column.levels for case in cases}
            spellings = {key: level for key, level in spellings.items() if key not in column.levels}
            kinds[column.name] = replace(column.as_kind(), spellings=spellings | column.spellings)
        return kinds

    def codes(self, column: Cells) -> Array:
        """Each row's class, or -1 where it is none of them."""
        factor = column if isinstance(column, Factor) else _as_factor(column)
        known = {name: code for code, name in enumerate(self.classes)}
        known |= dict.fromkeys(self.pooled, 0)
        names = list(known)
        found = [level if level in known else _find(level, names) for level in factor.levels]
        return np.array([*(-1 if name is None else known[name] for name in found), -1])[
            factor.codes
        ]


def outcome_column(name: str, expression: Column | Call, table: Mapping[str, Cells]) -> Cells:
    """The left of the formula, for every row. It is missing wherever one of its columns is."""
    if isinstance(expression, Column):
        return table[expression.name]
    operands = {key: c if isinstance(c, Factor) else c.values for key, c in table.items()}
    with about(name), np.errstate(all="ignore"):
        if learn(expression, operands, observer(operands, None)) != expression:
            raise InputError("an outcome cannot be scaled.")
        values = evaluate(expression, operands)
    missing = np.any([column.missing for column in table.values()], axis=0) | ~np.isfinite(values)
    return Numbers(np.where(missing, np.nan, values), boolean=is_comparison(expression))


def readings(table: Mapping[str, Cells]) -> tuple[Reading, ...]:
    return tuple(Reading(**Reading.fields_of(name, column.kind)) for name, column in table.items())


def successes_outcome(written: Written, sources: tuple[Reading, ...]) -> Outcome:
    classes = (f"not {written.label}", written.label)
    return Outcome(written.label, written.expression, sources, classes, "text", 0, "successes")


def learn_outcome(
    written: Written,
    sources: tuple[Reading, ...],
    column: Cells,
    rows: Array | slice,
    frequencies: Array | None,
    positive: object,
    baseline: object,
    n_rows: int | None = None,
) -> tuple[Outcome, Array]:
    """The outcome, and the codes of `rows`. Give `n_rows` if they only stand for so many."""
    name = written.label
    values_are: Literal["text", "numbers", "booleans"] = "text"
    if isinstance(column, Numbers):
        values_are = "booleans" if column.boolean else "numbers"
        factor = _classes_of_numbers(name, Numbers(column.values[rows], boolean=column.boolean))
    else:
        factor = keep_present_levels(name, column, rows, written.levels)
    levels = factor.levels
    _check_classes(name, levels, n_rows or len(factor.codes))

    baseline = written.reference if baseline is None else baseline
    first = None if baseline is None else _chosen("baseline", baseline, name, factor)
    event = None if positive is None else _chosen("positive", positive, name, factor)
    reason: Reason | None = "given"
    pooled: tuple[str, ...] = ()
    if event is not None and first is not None and (event == first or len(levels) > 2):
        raise InputError(
            "Give positive, the event, or baseline, the class compared against; not both."
        )
    if len(levels) > 2 and event is None:
        classes, reason = levels, None
    elif len(levels) > 2:
        pooled = tuple(level for level in levels if level != event)
        classes, values_are = (f"not {event}", str(event)), "text"
    else:
        if event is None and first is None:
            event, reason = _default_event(name, factor, np.bincount(factor.codes, frequencies))
        classes = levels if event == levels[1] or first == levels[0] else levels[::-1]
    index = 0 if first is None else classes.index(first)
    outcome = Outcome(name, written.expression, sources, classes, values_are, index, reason, pooled)
    return outcome, outcome.codes(factor)


def _as_factor(column: Numbers) -> Factor:
    ones = column.values == 1
    if 0 < np.count_nonzero(ones) == np.count_nonzero(column.values) < len(ones):  # saves a sort
        return Factor(
            ones.astype(np.int32), Kind(("False", "True") if column.boolean else ("0", "1"))
        )
    return column.as_factor()


def _classes_of_numbers(name: str, column: Numbers) -> Factor:
    values = column.values
    fractional = values[values != np.floor(values)]
    if len(fractional) and len(np.unique(values)) > 2:
        raise InputError(
            f"The outcome {name!r} holds measurements or proportions, such as {fractional[0]:g}, "
            "and logistic regression needs classes. Choose another column, set a threshold as in "
            "I(x > 15), or give the number of successes and the trials option."
        )
    return _as_factor(column)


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


def _find(wanted: str, levels: Sequence[str]) -> str | None:
    """The level meant, where letter case is ignored and True is 1."""
    key = _caseless(wanted)
    matches = [level for level in levels if _caseless(level) == key]
    return wanted if wanted in matches else matches[0] if len(matches) == 1 else None


def _caseless(name: str) -> str:
    return {"false": "0", "true": "1"}.get(name.casefold(), name.casefold())


def _chosen(option: str, value: object, name: str, factor: Factor) -> str:
    levels = factor.levels
    level = _find(label(value), levels) or factor.kind.spellings.get(label(value))
    if level is None:
        raise InputError(
            f"{option} is {value!r}, but no row used has that value of {name!r}. "
            + did_you_mean(label(value), levels, "The classes")
        )
    return level


def _default_event(name: str, factor: Factor, totals: Array) -> tuple[str, Reason]:
    pair, spellings = factor.levels, factor.kind.spellings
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
