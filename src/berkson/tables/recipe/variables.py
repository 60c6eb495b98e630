"""The columns that a model reads, and the little that it remembers of each."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.observed import quantiles
from berkson.tables.reading.columns import Column, Factor, Kind, label
from berkson.tables.reading.levels import count_codes, recode
from berkson.tables.record import Record
from berkson.tables.wording import did_you_mean, listing

# No minimum or maximum: those belong to single rows, and often to recognisable ones.
SHARES = (0.025, 0.25, 0.5, 0.75, 0.975)


class Reading(Record, frozen=True, kw_only=True):
    """How a column is read: as categories if it has levels, and otherwise as numbers."""

    name: str
    levels: tuple[str, ...] = ()
    spellings: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    na: tuple[str, ...] | None = None
    unit: str = ""

    def as_kind(self) -> Kind:
        return Kind(self.levels or None, self.spellings, self.na, self.unit)

    @staticmethod
    def fields_of(name: str, kind: Kind) -> dict[str, Any]:
        levels, spellings = kind.levels or (), dict(kind.spellings)
        return dict(name=name, levels=levels, spellings=spellings, na=kind.na, unit=kind.unit)  # noqa: C408


class Variable(Reading, frozen=True, kw_only=True):
    """A predictor. `typical` is its median or commonest level, and fills gaps when imputing."""

    kind: Literal["number", "binary", "factor"]
    typical: float | str
    reference: str | None = None
    quantiles: tuple[float, float, float, float, float] | None = None
    imputed: bool = False  # the training data had gaps that were filled

    def encode(self, value: Any) -> Array:
        """Numbers, or the codes of levels, from one value or a sequence of them."""
        if not self.levels:
            return np.atleast_1d(np.asarray(value, dtype=np.float64))
        labels = [label(one) for one in np.atleast_1d(np.asarray(value, dtype=object))]
        codes = {level: code for code, level in enumerate(self.levels)}
        for unknown in set(labels) - codes.keys():
            advice = did_you_mean(unknown, self.levels, "Its levels")
            raise InputError(f"Column {self.name!r} has no level {unknown!r}. {advice}")
        return np.array([codes[one] for one in labels], dtype=np.int32)

    def fill(self, values: Array, gaps: Array) -> Array:
        filler = self.levels.index(str(self.typical)) if self.levels else self.typical
        return np.where(gaps, filler, values)


def values_of(column: Column) -> Array:
    return column.codes if isinstance(column, Factor) else column.values


def gaps_in(values: Array) -> Array:
    return np.asarray(np.isnan(values) if values.dtype.kind == "f" else values < 0)


def keep_present_levels(
    name: str, factor: Factor, rows: Array | slice, order: tuple[str, ...] = ()
) -> Factor:
    """The factor at `rows`, with only the levels met there, in `order` if one is given."""
    codes, levels = factor.codes[rows], list(factor.levels)
    if len(codes) < len(factor.codes):  # the reader lists no level that the table lacks
        counts = count_codes(codes, len(levels))
        levels = [level for level, count in zip(levels, counts, strict=True) if count]
    limits.refuse_past(limits.LEVELS, len(levels), f"levels in column {name!r}")
    if order:
        if unlisted := sorted(set(levels).difference(order)):
            raise InputError(f"Column {name!r} holds {listing(unlisted)}: add that to levels=.")
        levels = sorted(levels, key=order.index)
    new_code = {level: code for code, level in enumerate(levels)}
    if tuple(levels) != factor.levels:
        codes = recode(codes, [new_code.get(old, -1) for old in factor.levels])
    spellings = {key: level for key, level in factor.kind.spellings.items() if level in new_code}
    return Factor(codes, replace(factor.kind, levels=tuple(levels), spellings=spellings))


def learn_variable(
    name: str, kind: Kind, values: Array, frequencies: Array | None, reference: str | None
) -> Variable:
    gaps = gaps_in(values)
    imputed = bool(gaps.any())
    if imputed:
        values, frequencies = values[~gaps], None if frequencies is None else frequencies[~gaps]
    if not len(values) or (frequencies is not None and not frequencies.any()):
        raise nothing_to_impute_from(name)
    if kind.levels:
        return factor_variable(name, kind, np.bincount(values, frequencies), reference, imputed)
    spread = quantiles(values, SHARES, frequencies)
    binary = spread[0] >= 0 and spread[-1] <= 1 and is_binary(values)
    return number_variable(name, kind, spread, binary, imputed)


def nothing_to_impute_from(name: str) -> InputError:
    return InputError(f"Column {name!r} has no value to impute from. Leave it out.")


def is_binary(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def factor_variable(
    name: str, kind: Kind, totals: Array, reference: str | None, imputed: bool
) -> Variable:
    assert kind.levels
    return Variable(
        **Reading.fields_of(name, kind),
        kind="factor",
        typical=kind.levels[totals.argmax()],
        reference=kind.levels[0] if reference is None else reference,
        imputed=imputed,
    )


def number_variable(name: str, kind: Kind, spread: Array, binary: bool, imputed: bool) -> Variable:
    """`spread` holds the quantiles at SHARES."""
    return Variable(
        **Reading.fields_of(name, kind),
        kind="binary" if binary else "number",
        typical=float(spread[2] > 0.5 if binary else spread[2]),
        quantiles=tuple(spread.tolist()),
        imputed=imputed,
    )
