"""The outcome: its classes, which is the event, and each row's code."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.tables.formula.expression import Call, Column, positions_in, sorted_numbers
from berkson.tables.reading.columns import Factor, Kind, Numbers, TypedColumn, label
from berkson.tables.reading.levels import value_of
from berkson.tables.reading.spellings import is_code
from berkson.tables.recipe.variables import Reading
from berkson.tables.record import Record

Reason = Literal["given", "conventional", "larger", "rarer", "successes"]


class Outcome(Record, frozen=True, dict=True, gc=True):
    """What is modelled. With two classes the second is the event."""

    label: str
    expression: Column | Call
    columns: tuple[Reading, ...]
    classes: tuple[str, ...]
    values_are: Literal["text", "numbers", "booleans"]
    baseline: int
    reason: Reason | None = None  # why that class is the event
    pooled: tuple[str, ...] = ()  # the labels that make up the non-event, if there are several
    ordered: bool = False  # the classes run from low to high
    declared: tuple[str, ...] = ()  # the whole order, if it has classes that no row had

    @property
    def empty(self) -> tuple[str, ...]:
        """The declared classes that no row had. They are not among `classes`, and have no code."""
        present = set(self.classes) if self.declared else ()
        return tuple(name for name in self.declared if name not in present)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        return sorted_numbers(self.classes)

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
        """How to read new data. An outcome's letter case matters only in codes."""
        kinds = {}
        for column in self.columns:
            if column.levels and isinstance(self.expression, Column):
                empty = (name for name in self.empty if name not in column.levels)
                column = msgspec.structs.replace(column, levels=(*column.levels, *empty))
            cases = (str.lower, str.upper, str.capitalize, str.title)
            words = [level for level in column.levels if not is_code(level)]
            spellings = {case(level): level for level in words for case in cases}
            spellings = {key: level for key, level in spellings.items() if key not in column.levels}
            kinds[column.name] = replace(column.as_kind(), spellings=spellings | column.spellings)
        return kinds

    def codes(self, column: TypedColumn) -> Array:
        """Each row's class, or -1 where it is none of them."""
        if self.ordered and self.values_are == "numbers" and isinstance(column, Numbers):
            return positions_in(self._sorted, column.values)  # labels would be far slower
        factor = column if isinstance(column, Factor) else column.as_factor()
        known = {name: code for code, name in enumerate(self.classes)}
        known |= dict.fromkeys(self.pooled, 0)
        names = list(known)
        found = [level if level in known else find_class(level, names) for level in factor.levels]
        codes = [-1 if name is None else known[name] for name in found]
        return np.array([*codes, -1]).take(factor.codes)

    def ranks(self, column: TypedColumn) -> Array:
        """Likewise, but an ordered value that training lacked lies between its neighbours."""
        codes = self.codes(column)
        if not self.ordered or not (unseen := (codes < 0) & ~column.missing).any():
            return codes
        if self.declared:
            known = np.flatnonzero(np.isin(self.declared, self.classes))
            values = msgspec.structs.replace(self, classes=self.declared).codes(column)
            unseen &= values >= 0
        elif self.values_are == "numbers" and isinstance(column, Numbers):
            known = np.array(self.values, dtype=float)
            known, values = (np.sign(known[-1] - known[0]) * x for x in (known, column.values))
            unseen &= (np.diff(known) > 0).all()
        else:
            return codes
        beyond = np.arctan((values - np.clip(values, known[0], known[-1])) / np.ptp(known)) / np.pi
        return np.where(unseen, np.interp(values, known, np.arange(len(known))) + beyond, codes)


def find_class(wanted: str, levels: Sequence[str]) -> str | None:
    """The level meant, where letter case is ignored and True is 1."""
    key = _caseless(wanted)
    matches = [level for level in levels if _caseless(level) == key]
    return wanted if wanted in matches else matches[0] if len(matches) == 1 else None


def _caseless(name: str) -> str | float:
    value = value_of(name, ".")
    return label(name).casefold() if value is None else value
