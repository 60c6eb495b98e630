"""Learning the outcome's classes, their order if they have one, and which is the event."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from berkson.engine.arrays import Array
from berkson.engine.storage.shards import Shards
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import Column, columns_in, is_comparison, level_number
from berkson.tables.formula.syntax import Written
from berkson.tables.learning import slips
from berkson.tables.learning.census import Census, outcome_values
from berkson.tables.learning.event import default_event
from berkson.tables.learning.variables import present_levels
from berkson.tables.reading.columns import (
    Factor,
    Kind,
    TypedTable,
    exact_label,
    label,
    labeller,
    labels_of,
)
from berkson.tables.recipe.outcome import Outcome, find_class
from berkson.tables.recipe.recipe import Roles
from berkson.tables.recipe.variables import Reading
from berkson.tables.rows import ChosenRows, commonest
from berkson.tables.wording import did_you_mean, listing

Order = bool | Sequence[Any]  # True for the column's own order, or the classes from low to high


class Choices(NamedTuple):
    """What the user has said of the outcome."""

    positive: object = None
    baseline: object = None
    ordered: Order = False

    @property
    def is_ordinal(self) -> bool:
        return hasattr(self.ordered, "__len__") or bool(self.ordered)

    @property
    def listed(self) -> tuple[str, ...]:
        """The classes that `ordered` lists."""
        ordered: Any = self.ordered
        if isinstance(ordered, bool | np.bool_ | None):
            return ()
        if isinstance(ordered, str | set | frozenset) or not getattr(ordered, "__len__", int)():
            raise InputError(
                f"ordered must be True, or a list of the classes from low to high, not {ordered!r}."
            )
        names = list(map(exact_label, ordered))
        return tuple(map(labeller(names), names))

    def check(self, written: Written, table: TypedTable, roles: Roles) -> None:
        """What can be refused before a pass over the rows."""
        given = {"positive": self.positive, "baseline": self.baseline, "trials": roles.trials}
        named = [option for option, value in given.items() if value is not None]
        if self.is_ordinal and named:
            raise InputError(
                f"{named[0]} does not go with ordered, which models every class from low to high. "
                "Leave out one of the two."
            )
        if roles.trials is not None and len(named) > 1:
            raise InputError(
                "With trials the event is a success, so leave out positive and baseline."
            )
        column = table[written.expression.name] if isinstance(written.expression, Column) else None
        if (
            isinstance(column, Factor)
            and len(column.levels) > limits.CLASSES
            and not self.is_ordinal
        ):
            slips.check_texts_are_classes(written.label, column.levels, table.n_rows)


def learn_outcome(
    written: Written,
    table: TypedTable,
    pieces: Shards[ChosenRows],
    census: Census,
    choices: Choices,
) -> tuple[Outcome, list[str]]:
    """The outcome, and notices about its classes."""
    name, expression = written.label, written.expression
    sources = tuple(Reading(**Reading.fields_of(c, table[c].kind)) for c in columns_in(expression))
    values, totals = census.outcomes.result()
    if census.n_trials:
        if not values.any() or (values == 1).all():
            raise InputError(
                f"The outcome {name!r} has one class: every trial used is a "
                f"{'success' if values[0] else 'failure'}. A model needs both successes and "
                f"failures. {_lost(None, pieces, census)}".strip()
            )
        classes = f"not {name}", name
        return Outcome(name, expression, sources, classes, "text", 0, "successes"), []

    column = table[expression.name] if isinstance(expression, Column) else None
    boolean = is_comparison(expression) if column is None else column.kind.boolean
    stored: Literal["text", "numbers", "booleans"] = "booleans" if boolean else "numbers"
    is_said = written.is_factor or choices.is_ordinal
    is_chosen = is_said or choices.positive is not None
    if isinstance(column, Factor):
        totals = np.bincount(values, totals, len(column.levels))
        if not is_chosen:
            slips.check_texts_are_classes(name, column.levels, totals.sum())
        (kind, totals), stored = present_levels(name, column.kind, totals, written.levels), "text"
    elif not is_chosen or (not is_said and (values % 1).any()):
        slips.check_numbers_are_classes(name, values, totals)
    most = limits.ORDERED_CLASSES if choices.is_ordinal else limits.CLASSES
    limits.refuse_past(most, len(totals), f"classes in the outcome {name!r}", "Round or pool them.")
    if not isinstance(column, Factor):
        kind = Kind(labels_of(values, boolean))

    def names_of(values: Array) -> Sequence[str]:
        if isinstance(column, Factor):
            return [column.levels[code] for code in values]
        return labels_of(values, boolean)

    levels = kind.levels or ()
    # A measurement loses a value with nearly every row.
    is_measured = choices.is_ordinal and len(levels) > slips.MANY_CLASSES
    lost = "" if is_measured else _lost(names_of, pieces, census)
    outcome = Outcome(name, expression, sources, levels, stored, 0)
    try:
        if len(levels) == 1:
            raise InputError(
                f"The outcome {name!r} has one class: it is {levels[0]!r} in all "
                f"{census.account.n_used:,} rows used, from the first on. A model needs rows of "
                "two classes or more."
            )
        if choices.is_ordinal:
            outcome = _in_order(outcome, _order(written, kind, stored, choices.listed), pieces)
        else:
            baseline = written.reference if choices.baseline is None else choices.baseline
            outcome = _with_event(outcome, kind, totals, choices.positive, baseline)
    except InputError as error:
        raise InputError(f"{error} {lost}".strip()) from None
    notices = [lost] if lost else []
    if outcome.empty:
        notices.append(
            f"No row used has {listing(outcome.empty)} as its outcome. Such a class gets no "
            "threshold, and a probability of 0."
        )
    if outcome.n_classes > 2 and kind.order and not outcome.ordered:
        notices.append(
            f"The outcome {name!r} is an ordered category, and this multinomial model ignores its "
            "order. For an ordinal model, give ordered=True."
        )
    return outcome, notices


def _with_event(
    outcome: Outcome, kind: Kind, totals: Array, positive: object, baseline: object
) -> Outcome:
    name, levels = outcome.label, outcome.classes
    first = None if baseline is None else _chosen("baseline", baseline, name, kind)
    event = None if positive is None else _chosen("positive", positive, name, kind)
    if event is not None and first is not None and (event == first or len(levels) > 2):
        raise InputError(
            "Give positive, the event, or baseline, the class compared against; not both."
        )
    if len(levels) > 2 and event is None:
        return replace(outcome, baseline=0 if first is None else levels.index(first))
    outcome = replace(outcome, reason="given")
    if len(levels) > 2:
        pooled = tuple(level for level in levels if level != event)
        return replace(outcome, classes=(f"not {event}", event), values_are="text", pooled=pooled)
    if event is None and first is None:
        event, reason = default_event(name, kind, totals)
        outcome = replace(outcome, reason=reason)
    is_in_order = event == levels[1] or first == levels[0]
    return outcome if is_in_order else replace(outcome, classes=levels[::-1])


def _chosen(option: str, value: object, name: str, kind: Kind) -> str:
    if (level := _level(value, kind)) is None:
        raise InputError(
            f"{option} is {value!r}, but no row used has that value of {name!r}. "
            + did_you_mean(label(value), kind.levels or (), "The classes")
        )
    return level


def _level(value: object, kind: Kind) -> str | None:
    return find_class(exact_label(value), kind.levels or ()) or kind.spellings.get(label(value))


def _order(written: Written, kind: Kind, stored: str, listed: tuple[str, ...]) -> tuple[str, ...]:
    """The classes from low to high, with any that are declared and have no rows."""
    levels = kind.levels or ()
    own = dict.fromkeys(kind.spellings.get(level, level) for level in kind.order)
    if not (declared := listed or written.levels or own):
        if stored != "text" or kind.labelled:
            return levels
        if None not in map(level_number, levels):
            return tuple(sorted(levels, key=lambda level: level_number(level) or 0))
        raise InputError(
            f"The values of the outcome {written.label!r} have no order of their own: "
            f"{listing(levels, slips.MANY_CLASSES)}. List them from low to high in ordered."
        )
    # A class may be listed in another case or by its code, unless that is another's very name.
    exact = set(levels).intersection(declared)
    rest = Kind(tuple(level for level in levels if level not in exact), kind.spellings)
    order = [name if name in exact else _level(name, rest) or name for name in declared]
    if repeated := [name for name, count in Counter(order).items() if count > 1]:
        raise InputError(f"ordered lists {repeated[0]!r} more than once. Give each class once.")
    return tuple(order)


def _in_order(outcome: Outcome, order: tuple[str, ...], pieces: Shards[ChosenRows]) -> Outcome:
    if order is outcome.classes:
        return replace(outcome, ordered=True)
    present = set(outcome.classes)
    classes = tuple(name for name in order if name in present)
    declared = order if len(classes) < len(order) else ()
    outcome = replace(outcome, classes=classes, ordered=True, declared=declared)
    if len(classes) < len(present):
        place, value = next(filter(None, pieces.map(_unlisted, outcome)))
        raise InputError(
            f"Column {outcome.label!r}, {place}: found {value!r}, which ordered does not list. "
            f"{did_you_mean(value, order, 'Its classes')} Add the value, or correct the row."
        )
    return outcome


def _unlisted(chosen: ChosenRows, outcome: Outcome) -> tuple[str, str] | None:
    """The place and value of the first row in use that has none of the classes."""
    column = chosen.outcome if isinstance(chosen.outcome, Factor) else chosen.outcome.as_factor()
    bad = chosen.keep & (outcome.codes(column) < 0)
    return (chosen.first_of(bad), column.levels[column.codes[bad.argmax()]]) if bad.any() else None


def _lost(
    names_of: Callable[[Array], Sequence[str]] | None, pieces: Shards[ChosenRows], census: Census
) -> str:
    """A sentence about the classes that occur only in rows left out, and why those were."""
    lost = census.left_out.result()[0]
    if not len(lost) or not len(lost := np.setdiff1d(lost, census.outcomes.result()[0])):
        return ""
    listed = commonest(+pieces.map_sum(_causes, lost))
    classes = listing(names_of(lost)) if names_of else "any other result"
    return (
        f"Every row with {classes} as its outcome was left out: {listed}. "
        "Leave out the column at fault, or impute it."
    )


def _causes(chosen: ChosenRows, lost: Array) -> Counter[str]:
    rows = np.isin(outcome_values(chosen), lost)
    return Counter({why: int((rows & mask).sum()) for why, mask in chosen.left_out.items()})
