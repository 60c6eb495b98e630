"""The typed table that every file and frame becomes."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.engine.arrays import in_blocks

_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")


def label(value: object) -> str:
    """The text that names a level, such that 1, 1.0 and " 1.0" are one level."""
    if type(value) is str and value.isascii() and value.isalnum():
        return value
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e19:
        return str(int(value))
    text = unicodedata.normalize("NFC", str(value).strip().strip("\0"))
    return text.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(text) else text


def labels_of(numbers: NDArray[np.float64], boolean: bool) -> tuple[str, ...]:
    return tuple(label(bool(value) if boolean else value) for value in numbers.tolist())


@dataclass(frozen=True)
class Kind:
    """How a column was read for a fit, so that new data can be read in the same way."""

    levels: tuple[str, ...] | None = None  # None for a column of numbers
    spellings: Mapping[str, str] = field(default_factory=dict)  # merged variant -> its level
    na: tuple[str, ...] | None = None  # the user's missing-value markers; None for the usual ones
    unit: str = ""  # what its numbers were written with, such as "%" or "kg"


class _Counted:
    """The counts by which a column is judged. The digest of a streamed column states its own."""

    problems: dict[int, str]

    @property
    def missing(self) -> NDArray[np.bool_]:
        raise NotImplementedError

    @property
    def n_present(self) -> int:
        missing = self.missing
        return len(missing) - int(np.count_nonzero(missing))

    @property
    def n_problems(self) -> int:
        return len(self.problems)


@dataclass
class Factor(_Counted):
    """Categories. The code is -1 where a value is missing or is listed in `problems`."""

    codes: NDArray[np.int32]
    kind: Kind
    problems: dict[int, str] = field(default_factory=dict)  # position -> what is wrong there

    @property
    def levels(self) -> tuple[str, ...]:
        return self.kind.levels or ()

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self.codes < 0


@dataclass
class Numbers(_Counted):
    """Numbers. The value is NaN where it is missing or is listed in `problems`."""

    values: NDArray[np.float64]
    kind: Kind = field(default_factory=Kind)
    problems: dict[int, str] = field(default_factory=dict)
    boolean: bool = False

    @property
    def missing(self) -> NDArray[np.bool_]:
        return np.isnan(self.values)

    @property
    def n_distinct(self) -> int:
        return len(np.unique(self.values[~self.missing]))

    def as_factor(self) -> Factor:
        """One level for each distinct number."""
        present = ~self.missing
        distinct = np.unique(self.values[present])
        codes = np.where(present, np.searchsorted(distinct, self.values), -1).astype(np.int32)
        kind = Kind(labels_of(distinct, self.boolean), na=self.kind.na)
        return Factor(codes, kind, self.problems)


Column = Numbers | Factor


@dataclass
class Table:
    """Typed columns of equal length, with what the user should know of how they were read."""

    columns: dict[str, Column]
    n_rows: int
    place: Callable[[int], str] = lambda position: f"row {position + 1}"
    notices: list[str] = field(default_factory=list)
    kept: dict[str, Any] = field(default_factory=dict)  # Arrow arrays, as they were read
    sparse: Any = None  # a LIBSVM file's features as a CSR matrix; column k is index k
    is_piece: bool = False  # of a table that is streamed

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def incomplete(self, names: Sequence[str]) -> list[str]:
        """Those of these columns that have gaps or unusable cells."""
        numbers = {n: c.values for n in names if isinstance(c := self.columns[n], Numbers)}
        complete, keys = set[str](), list(numbers)
        for run, block in in_blocks(list(numbers.values())):
            complete.update(compress(keys[run], np.logical_not(np.isnan(block).any(axis=1))))
        return [name for name in names if name not in complete and self[name].missing.any()]

    @staticmethod
    def concatenate(tables: Sequence["Table"]) -> "Table":
        """The rows of tables whose columns have the same kinds, one table after another."""
        if len(tables) <= 1:
            return tables[0] if tables else Table({}, 0)
        starts = list(accumulate((table.n_rows for table in tables), initial=0))
        places = [table.place for table in tables]

        def place(position: int) -> str:
            which = bisect_right(starts, position) - 1
            return places[which](position - starts[which])

        columns = {
            name: _join([table[name] for table in tables], starts) for name in tables[0].columns
        }
        sparse = None if tables[0].sparse is None else _stack([table.sparse for table in tables])
        return Table(columns, starts[-1], place, tables[-1].notices, sparse=sparse)


def _join(pieces: Sequence[Any], starts: Sequence[int]) -> Column:
    problems = {
        start + position: reason
        for piece, start in zip(pieces, starts, strict=False)
        for position, reason in piece.problems.items()
    }
    if isinstance(pieces[0], Factor):
        return Factor(np.concatenate([piece.codes for piece in pieces]), pieces[0].kind, problems)
    return Numbers(np.concatenate([piece.values for piece in pieces]), pieces[0].kind, problems)


def _stack(matrices: Sequence[Any]) -> Any:
    from scipy.sparse import vstack

    width = max(matrix.shape[1] for matrix in matrices)
    for matrix in matrices:
        matrix.resize(matrix.shape[0], width)
    return vstack(matrices, format="csr")
