"""The columns that a model reads, and the little that it remembers of each."""

from typing import Any, Literal

import numpy as np
from msgspec.structs import force_setattr

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.formula.definitions import text_of
from berkson.tables.reading.columns import Factor, Kind, TypedColumn
from berkson.tables.reading.levels import POOLED, Levels, recode
from berkson.tables.record import Record
from berkson.tables.wording import did_you_mean

MISSING = "(missing)"


class Reading(Record, frozen=True, kw_only=True):
    """How a column is read: as categories if it has levels, and otherwise as numbers."""

    name: str
    levels: tuple[str, ...] = ()
    spellings: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    na: tuple[str, ...] | None = None
    unit: str = ""
    decimal: str = ""
    largest: float | None = None

    def __post_init__(self) -> None:
        if self.levels:
            force_setattr(self, "levels", Levels.of(self.levels))

    def as_kind(self) -> Kind:
        return Kind(
            self.levels or None, self.spellings, self.na, self.unit, self.decimal, self.largest
        )

    @staticmethod
    def fields_of(name: str, kind: Kind) -> dict[str, Any]:
        fields = {"name": name, "levels": kind.levels or (), "spellings": dict(kind.spellings)}
        return fields | {key: getattr(kind, key) for key in ("na", "unit", "decimal", "largest")}


class Variable(Reading, frozen=True, kw_only=True):
    """A predictor. `typical` is its median or commonest level, and fills gaps when imputing."""

    kind: Literal["number", "binary", "factor"]
    typical: float | str
    reference: str | None = None
    quantiles: tuple[float, float, float, float, float] | None = None
    imputed: bool = False  # the training data had gaps that were filled
    missing_as: str | None = None  # if those gaps are modelled: a factor's level for them
    min_count: int = 0  # levels with fewer rows were pooled

    @property
    def pool(self) -> int:
        """The code of the level that holds the rare ones, or -1."""
        return Levels.of(self.levels).positions.get(POOLED, -1) if self.min_count else -1

    @property
    def is_pooled(self) -> bool:
        return self.pool >= 0

    @property
    def has_indicator(self) -> bool:
        """Whether it is a number whose gaps the model sees."""
        return self.missing_as is not None and not self.levels

    @property
    def filler(self) -> float | str:
        """What stands in a gap."""
        return self.missing_as if self.missing_as and self.levels else self.typical

    def encode(self, value: Any) -> Array:
        """Numbers, or the codes of levels, from one value or a sequence of them."""
        if not self.levels:
            return np.atleast_1d(np.asarray(value, dtype=np.float64))
        levels = Levels.of(self.levels)
        labels = [levels.labeller(one) for one in np.atleast_1d(np.asarray(value, dtype=object))]
        codes = [levels.positions.get(one, levels.renamed.get(one, -1)) for one in labels]
        if -1 in codes:
            unknown = labels[codes.index(-1)]
            advice = did_you_mean(unknown, self.levels, "Its levels")
            raise InputError(f"Column {self.name!r} has no level {unknown!r}. {advice}")
        return np.array(codes, dtype=np.int32)

    def codes(self, column: Kind, codes: Array) -> Array:
        """Codes into these levels, from codes into a column's, which may have more."""
        if column.levels == self.levels:
            return codes
        return recode(codes, Levels.of(self.levels).codes(column.levels or (), self.pool))

    def fill(self, values: Array, gaps: Array) -> Array:
        """A number with an indicator keeps its gaps, for the design to mark and then fill."""
        if self.has_indicator or not gaps.any():
            return values
        filler = self.levels.index(str(self.filler)) if self.levels else self.typical
        return np.where(gaps, filler, values)

    def unmarked(self, values: Array) -> Array:
        """With the gaps filled that were kept for an indicator."""
        return np.where(np.isnan(values), self.typical, values) if self.has_indicator else values

    @property
    def gap_note(self) -> str:
        """What scoring does with a gap."""
        if self.missing_as is not None:
            return "scored as such"
        return f"filled with {text_of(self.typical)}"


def values_of(column: TypedColumn) -> Array:
    return column.codes if isinstance(column, Factor) else column.values


def gaps_in(values: Array) -> Array:
    return np.asarray(np.isnan(values) if values.dtype.kind == "f" else values < 0)
