"""What a model keeps of its table: enough to read new data, and to know the training data again."""

import math
from collections import Counter
from typing import Literal
from zlib import crc32

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.reading.columns import Kind
from berkson.tables.recipe.design import Design, Values
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.recipe.variables import Variable
from berkson.tables.record import Record


class Roles(Record, frozen=True, omit_defaults=False):
    """The columns that are neither outcome nor predictor, and what to do about gaps."""

    counts: str | None = None
    weights: str | None = None
    trials: str | None = None
    offset: str | None = None
    cluster: str | None = None
    missing: Literal["drop", "impute", "error"] = "drop"

    def __post_init__(self) -> None:
        if self.missing not in ("drop", "impute", "error"):
            raise InputError(f"missing must be 'drop', 'impute' or 'error', not {self.missing!r}.")
        for role, name in self.columns.items():
            if not isinstance(name, str):
                raise InputError(
                    f"{role} must be the name of a column, not a {type(name).__name__}. "
                    "Add the values to the table as a column, and pass its name."
                )

    @property
    def columns(self) -> dict[str, str]:
        """The column of each role that has one."""
        roles = ("counts", "weights", "trials", "offset", "cluster")
        return {role: name for role in roles if (name := getattr(self, role)) is not None}


class RowAccount(Record, frozen=True):
    """What became of the table's rows. A row left out may count under several reasons."""

    n_read: int
    n_used: int
    left_out: dict[str, int]
    imputed: dict[str, int]

    def __add__(self, other: "RowAccount") -> "RowAccount":
        return RowAccount(
            self.n_read + other.n_read,
            self.n_used + other.n_used,
            dict(Counter(self.left_out) + Counter(other.left_out)),
            dict(Counter(self.imputed) + Counter(other.imputed)),
        )


class Fingerprint(Record, frozen=True):
    """Sums over the rows, so their order is free and no row can be recovered.

    They are compared with a tolerance, since two CSV readers may differ in a number's last digit.
    """

    n_rows: int
    outcome: float
    predictors: dict[str, float]  # each tied to the outcome
    joint: float

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(
            self.n_rows + other.n_rows,
            self.outcome + other.outcome,
            {name: total + other.predictors[name] for name, total in self.predictors.items()},
            self.joint + other.joint,
        )

    def matches(self, other: "Fingerprint") -> bool:
        return self.difference(other) is None and self._close(self.joint, other.joint)

    def difference(self, other: "Fingerprint") -> str | None:
        """None if two models, whose predictors may differ, were fitted to the same rows."""
        if self.n_rows != other.n_rows:
            return f"it has {other.n_rows:,} usable rows, and the model used {self.n_rows:,}"
        if not self._close(self.outcome, other.outcome):
            return "its outcomes or weights differ"
        for name, total in self.predictors.items():
            if not self._close(total, other.predictors.get(name, total)):
                return f"column {name!r} differs"
        return None

    def _close(self, first: float, second: float) -> bool:
        return math.isclose(first, second, rel_tol=1e-10, abs_tol=1e-10 * self.n_rows)


def fingerprint(
    design: Design, values: Values, y: Array, weights: Array | None, others: list[Array]
) -> Fingerprint:
    """`others` are further numbers of each row, such as offsets."""
    tie = 1.0 + 0.618 * y if weights is None else (1.0 + 0.618 * y) * np.sqrt(weights)
    joint = tie + sum(others)
    totals = {}
    for position, variable in enumerate(design.predictors):
        marks = _marks(variable, values[variable.name])
        totals[variable.name] = float(np.einsum("i,i", marks, tie))
        marks *= math.sin(position + 1.0)
        joint += marks
    return Fingerprint(len(y), float(tie.sum()), totals, float(np.sqrt(1 + joint * joint).sum()))


def _marks(variable: Variable, values: Array) -> Array:
    """A number near 1 in size for each row, whatever the variable's units."""
    if variable.quantiles is None:
        marks = [crc32(level.encode(errors="replace")) / 2**32 for level in variable.levels]
        return np.array(marks).take(values)
    low, _, median, _, high = variable.quantiles
    centred = values - median
    centred /= high - low or 1.0
    return centred.clip(-1e4, 1e4, out=centred)  # so that an outlier cannot drown the other rows


class Recipe(Record, frozen=True):
    """How a table becomes the numbers of one model."""

    design: Design
    outcome: Outcome
    roles: Roles
    fingerprint: Fingerprint

    def scoring_kinds(self) -> dict[str, Kind]:
        """The columns that scoring needs, and how to read them."""
        offset = {} if self.roles.offset is None else {self.roles.offset: Kind()}
        return offset | {name: v.as_kind() for name, v in self.design.variables.items()}
