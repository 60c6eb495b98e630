"""A survey's domain: the subpopulation that is analysed."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.formula.expression import Call, Column, Expression, columns_in
from berkson.tables.formula.syntax import Written
from berkson.tables.formula.terms import outline, quote_name
from berkson.tables.reading.columns import Factor
from berkson.tables.reading.source import Source
from berkson.tables.rows import computed_column

_INSIDE, _OUTSIDE = {"1", "true", "yes"}, {"0", "false", "no"}


def domain_columns(source: Source, domain: str | None) -> list[str]:
    return [] if domain is None else list(columns_in(_condition(source, domain).expression))


def constant_columns(source: Source, domain: str) -> list[str]:
    """Those that the condition holds at one value, as sex == "female" does."""

    def fixed(part: Expression) -> list[str]:
        match part:
            case Call("and", (left, right)):
                return fixed(left) + fixed(right)
            case Call("==", (Column(name), str() | float()) | (str() | float(), Column(name))):
                return [name]
            case Column(name) | Call("not", (Column(name),)):
                return [name]
        return []

    return fixed(_condition(source, domain).expression)


def outside_domain(source: Source, domain: str | None) -> Array | None:
    """Marks the rows that fail the condition, or for which it is not known."""
    if domain is None:
        return None
    source.require_in_memory("A survey's domain", 1)
    column = computed_column(
        _condition(source, domain), source.read(domain_columns(source, domain))
    )
    if isinstance(column, Factor):
        levels = [level.lower() for level in column.levels]
        is_clear = set(levels) <= _INSIDE | _OUTSIDE
        inside = np.array([*(level in _INSIDE for level in levels), False])[column.codes]
    else:
        is_clear = bool(np.isin(column.values[~column.missing], (0, 1)).all())
        inside = column.values == 1
    if not is_clear:
        raise InputError(
            f"The domain {domain!r} has values other than true and false, or 1 and 0. Write a "
            'condition, such as age >= 20 or sex == "female".'
        )
    if not inside.any():
        raise InputError(f"No row is in the domain {domain!r}.")
    return np.asarray(~inside)


def _condition(source: Source, domain: str) -> Written:
    text = quote_name(domain) if source.has(domain) else f"I({domain})"
    try:
        return outline(f"{text} ~ 1").outcome
    except InputError as error:
        raise InputError(
            f"Cannot read the domain {domain!r}. Name a column, or write a condition such as "
            'age >= 20 and sex == "female", with `backticks` around a name that has spaces.'
        ) from error
