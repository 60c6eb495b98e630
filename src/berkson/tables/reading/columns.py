"""The typed table that every file and frame becomes."""

import re
import unicodedata
from ast import literal_eval
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.engine.arrays import in_blocks
from berkson.tables.reading.dates import time_label

_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+|-0")
_ENDS_IN_ZERO = re.compile(r"-?(0|[1-9][0-9]*)\.0*[1-9][0-9]*0")  # 3.10, but not 3.0
_BYTES = re.compile(r"b'([ -&(-\[\]-~]|\\x[0-9a-f]{2})+'")  # as pandas writes them in a CSV file
_SCIENTIFIC = re.compile(r"-?[1-9](\.[0-9]+)?e[-+][0-9]{1,2}")


def label(value: object) -> str:
    """The text that names a level, such that 1, 1.0 and " 1.0" are one level."""
    if type(value) is str and value.isascii() and value.isalnum():
        return value
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e19:
        return str(int(value))
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFC", text.strip().strip("\0"))
    if text[:1] not in "-0123456789":
        return label(literal_eval(text)) if _BYTES.fullmatch(text) else text
    if _SCIENTIFIC.fullmatch(text):
        text = f"{Decimal(text):f}"
    if _DECIMAL.fullmatch(text):
        return text.rstrip("0").rstrip(".") if text.strip("-0.") else "0"
    return time_label(text) if ":" in text else text


def are_labels(texts: Collection[str]) -> bool:
    """Whether `label` surely changes none of these, which is quick to tell of identifiers."""
    joined = "".join(texts)
    if not (joined.isascii() and joined.replace("_", "").replace("-", "").isalnum()):
        return False
    return "-" not in joined or not ("-0" in texts or any(map(_SCIENTIFIC.fullmatch, texts)))


def exact_label(value: object) -> str:
    """As `label`, but the text 3.10 keeps its last 0: as a class or a diagnosis, it is not 3.1."""
    text = value.strip() if isinstance(value, str) else ""
    return text if _ENDS_IN_ZERO.fullmatch(text) else label(value)


def zero_twins(texts: Collection[str]) -> tuple[str, ...]:
    """The first two texts that differ only as 3.1 and 3.10 do, if there are any."""
    if "." not in "".join(texts):
        return ()
    padded = sorted(set(filter(_ENDS_IN_ZERO.fullmatch, texts)))
    shortest = {text: text for text in texts} if padded else {}
    for text in padded:
        if (twin := shortest.setdefault(text.rstrip("0"), text)) != text:
            return twin, text
    return ()


def labeller(texts: Collection[str]) -> Callable[[object], str]:
    """How to name a column's levels. Once it has both 3.1 and 3.10, every last 0 counts."""
    return exact_label if zero_twins(texts) else label


def labels_of(numbers: NDArray[np.float64], boolean: bool) -> tuple[str, ...]:
    return tuple(label(bool(value) if boolean else value) for value in numbers.tolist())


@dataclass(frozen=True)
class Kind:
    """How a column was read for a fit, so that new data can be read in the same way."""

    levels: tuple[str, ...] | None = None  # None for a column of numbers
    spellings: Mapping[str, str] = field(default_factory=dict)  # merged variant -> its level
    na: tuple[str, ...] | None = None  # the user's missing-value markers; None for the usual ones
    unit: str = ""  # what its numbers were written with, such as "%" or "kg"
    decimal: str = ""  # "," if that was their decimal mark
    largest: float | None = None  # that a number among percentages can be, if it has no % sign
    # A model saves none of these.
    boolean: bool = False  # its numbers were written as true and false
    order: tuple[str, ...] = ()  # an ordered category's levels from low to high, even unused ones
    labelled: bool = False  # the levels are value labels, in the order of their codes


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
    markers: Mapping[str, int] = field(default_factory=dict)  # of missing values, with their counts
    unusable: str = ""  # what the column holds, if that is neither numbers nor categories

    @property
    def levels(self) -> tuple[str, ...]:
        return self.kind.levels or ()

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self.codes < 0


@dataclass
class FactorDigest(Factor):
    """The levels and counts of a factor, without its rows."""

    n_present: int = 0
    is_complete: bool = True  # if not, the levels are a sample, and `n_present` counts their rows


@dataclass
class Numbers(_Counted):
    """Numbers. The value is NaN where it is missing or is listed in `problems`."""

    values: NDArray[np.float64]
    kind: Kind = field(default_factory=Kind)
    problems: dict[int, str] = field(default_factory=dict)
    markers: Mapping[str, int] = field(default_factory=dict)

    @property
    def missing(self) -> NDArray[np.bool_]:
        return np.isnan(self.values)

    @property
    def n_distinct(self) -> int:
        return len(np.unique(self.values[~self.missing]))

    def as_factor(self) -> Factor:
        """One level for each distinct number."""
        ones = self.values == 1
        if 0 < np.count_nonzero(ones) == np.count_nonzero(self.values) < len(ones):  # saves a sort
            distinct, codes = np.array([0.0, 1.0]), ones
        else:
            present = ~self.missing
            distinct = np.unique(self.values[present])
            codes = np.where(present, np.searchsorted(distinct, self.values), -1)
        kind = Kind(labels_of(distinct, self.kind.boolean), na=self.kind.na)
        return Factor(codes.astype(np.int32), kind, self.problems)


TypedColumn = Numbers | Factor


@dataclass
class TypedTable:
    """Typed columns of equal length, with what the user should know of how they were read."""

    columns: dict[str, TypedColumn]
    n_rows: int
    place: Callable[[int], str] = lambda position: f"row {position + 1}"
    notices: list[str] = field(default_factory=list)
    kept: dict[str, Any] = field(default_factory=dict)  # Arrow arrays, as they were read
    sparse: Any = None  # a LIBSVM file's features as a CSR matrix; column k is index k
    is_piece: bool = False  # of a table that is streamed

    def __getitem__(self, name: str) -> TypedColumn:
        return self.columns[name]

    def incomplete(self, names: Sequence[str]) -> list[str]:
        """Those of these columns that have gaps or unusable cells."""
        numbers = {n: c.values for n in names if isinstance(c := self.columns[n], Numbers)}
        complete, keys = set[str](), list(numbers)
        for run, block in in_blocks(list(numbers.values())):
            complete.update(compress(keys[run], np.logical_not(np.isnan(block).any(axis=1))))
        return [name for name in names if name not in complete and self[name].missing.any()]

    @staticmethod
    def concatenate(tables: Sequence["TypedTable"]) -> "TypedTable":
        """The rows of tables whose columns have the same kinds, one table after another."""
        if len(tables) <= 1:
            return tables[0] if tables else TypedTable({}, 0)
        starts = list(accumulate((table.n_rows for table in tables), initial=0))
        places = [table.place for table in tables]

        def place(position: int) -> str:
            which = bisect_right(starts, position) - 1
            return places[which](position - starts[which])

        columns = {name: joined([table[name] for table in tables]) for name in tables[0].columns}
        sparse = None if tables[0].sparse is None else _stack([table.sparse for table in tables])
        return TypedTable(columns, starts[-1], place, tables[-1].notices, sparse=sparse)


def joined(pieces: Sequence[Any]) -> TypedColumn:
    """The rows of columns of one kind, one after another."""
    first: TypedColumn = pieces[0]
    if len(pieces) == 1:
        return first
    arrays = [piece.codes if isinstance(piece, Factor) else piece.values for piece in pieces]
    problems = {
        start + position: reason
        for piece, start in zip(pieces, accumulate(map(len, arrays), initial=0), strict=False)
        for position, reason in piece.problems.items()
    }
    markers = sum((Counter(piece.markers) for piece in pieces), Counter[str]())
    return type(first)(np.concatenate(arrays), first.kind, problems, markers)


def _stack(matrices: Sequence[Any]) -> Any:
    from scipy.sparse import vstack

    width = max(matrix.shape[1] for matrix in matrices)
    for matrix in matrices:
        matrix.resize(matrix.shape[0], width)
    return vstack(matrices, format="csr")
