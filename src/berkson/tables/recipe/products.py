"""The columns of one product of features: which they are, their names, and which a row fills."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.tables.record import Record

CELL = np.dtype("<i8")
_WORTH_SORTING = 10_000  # look-ups; in order, they find the cells in the processor's cache


class Product(Record, frozen=True):
    """Adjacent columns: every product of one column from each feature.

    Factors leave out their reference level, except those in `all_levels`. Factors vary fastest
    (the first fastest of all), so that a row fills one column of each run. With `cells`, only the
    combinations of levels that it lists have columns: see `Run.cells_of`.
    """

    features: tuple[str, ...]
    all_levels: tuple[str, ...] = ()
    cells: bytes = b""  # in ascending order, each a `CELL`


class Coding(NamedTuple):
    """A factor in a product."""

    label: str
    levels: Sequence[str]
    reference: int  # the code of the level that has no column, or -1
    columns: Array  # by level: its column, or -1; the last entry serves the code -1

    @classmethod
    def of(cls, label: str, levels: Sequence[str], reference: int) -> "Coding":
        columns = np.arange(len(levels) + 1, dtype=np.int32)
        if reference >= 0:
            columns[reference:] -= 1
        columns[[reference, -1]] = -1
        return cls(label, levels, reference, columns)

    @property
    def width(self) -> int:
        return len(self.levels) - (self.reference >= 0)


class Run(msgspec.Struct, gc=False):
    """A `Product`, worked out. It has `n_codes` columns for each of `n_numbers` numbers."""

    term: str
    part: Product
    start: int  # its first column
    factors: tuple[Coding, ...]
    numbers: tuple[str, ...]
    bases: tuple[range | None, ...]  # for each of those, what names its columns if it has several
    n_numbers: int = 1
    n_codes: int = 1
    cell_columns: Array | None = None  # by cell: its column, or -1 if it has a reference level

    def __post_init__(self) -> None:
        for basis in filter(None, self.bases):
            self.n_numbers *= len(basis)
        if self.part.cells:
            pairs = zip(self.factors, self.levels_in(self.cells), strict=True)
            has_column = np.all([codes != factor.reference for factor, codes in pairs], axis=0)
            self.cell_columns = np.where(has_column, has_column.cumsum(dtype=np.int32) - 1, -1)
            self.n_codes = int(np.count_nonzero(has_column))
        elif self.factors:
            self.n_codes = math.prod(factor.width for factor in self.factors)

    @property
    def stop(self) -> int:
        return self.start + self.n_codes * self.n_numbers

    @property
    def cells(self) -> Array:
        return np.frombuffer(self.part.cells, CELL)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor.levels) for factor in self.factors)

    def cells_of(self, codes: Sequence[Array]) -> Array:
        """Each combination's place among all that are possible, with the first factor fastest."""
        return np.asarray(np.ravel_multi_index(tuple(codes), self.shape, "clip", "F"), CELL)

    def levels_in(self, cells: Array) -> list[Array]:
        return _digits(cells, self.shape)

    def level_codes(self, columns: Array | slice = slice(None)) -> list[Array]:
        """For each factor, its level in each of the run's first `n_codes` columns, or in these."""
        if self.cell_columns is not None:
            return self.levels_in(self.cells[self.cell_columns >= 0][columns])
        places = _digits(np.arange(self.n_codes)[columns], [f.width for f in self.factors])
        return [
            own + (own >= factor.reference) * (factor.reference >= 0)
            for factor, own in zip(self.factors, places, strict=True)
        ]

    def codes(self, values: Mapping[str, Array]) -> tuple[Array, Array | None]:
        """The column that each row fills, or -1; and which rows have a cell that is not listed."""
        if self.cell_columns is None:
            first = self.factors[0]
            joint, stride = first.columns.take(values[first.label]), first.width
            for factor in self.factors[1:]:
                codes = factor.columns.take(values[factor.label])
                joint = np.where((joint < 0) | (codes < 0), -1, joint + stride * codes)
                stride *= factor.width
            return joint, None
        levels = [values[factor.label] for factor in self.factors]
        wanted, cells = self.cells_of(levels), self.cells
        in_order, order = ordered(wanted) if len(wanted) > _WORTH_SORTING else (wanted, slice(None))
        places = cells[:-1].searchsorted(in_order)
        joint = np.empty(len(wanted), np.int32)
        joint[order] = np.where(cells[places] == in_order, self.cell_columns[places], -2)
        is_known = np.all([codes >= 0 for codes in levels], axis=0)
        return np.where(is_known, joint.clip(min=-1), -1), is_known & (joint == -2)

    def numeric_columns(self, values: Mapping[str, Array]) -> Iterable[Array | None]:
        """Every product of one column from each of its numbers, the first varying fastest."""
        numbers = [values[label] for label in self.numbers]
        if not numbers or (len(numbers) == 1 and numbers[0].ndim == 1):
            return numbers or [None]
        return map(_product, product(*map(np.atleast_2d, reversed(numbers))))

    def names(self, columns: Array | None = None) -> list[str]:
        """Of all its columns, or of these."""
        bases = {
            label: [f"{label}[{k}]" for k in basis] if basis else [label]
            for label, basis in zip(self.numbers, self.bases, strict=True)
        }
        if columns is None and len(self.part.features) == len(bases) == 1:
            return bases[self.numbers[0]]
        columns = np.arange(self.stop - self.start) if columns is None else columns
        numbers, codes = np.divmod(columns, max(self.n_codes, 1))
        chosen = _digits(numbers, [len(bases[label]) for label in self.numbers])
        parts = {f: _taken(bases[f], own) for f, own in zip(self.numbers, chosen, strict=True)}
        for factor, own in zip(self.factors, self.level_codes(codes), strict=True):
            opening = f"{factor.label}[{'T.' * (factor.reference >= 0)}"
            parts[factor.label] = _taken(factor.levels, own, opening, "]")
        return list(map(":".join, zip(*map(parts.__getitem__, self.part.features), strict=True)))


def ordered(keys: Array) -> tuple[Array, Array]:
    """Integers sorted, and their old places: in one sort of both, if they fit in 64 bits."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return keys[order := keys.argsort(kind="stable")], order
    both = keys.astype(np.int64) << bits
    both |= np.arange(len(keys))
    both.sort()
    return both >> bits, both & (2**bits - 1)


def distinct(cells: Array) -> Array:
    """As `np.unique`, which hashes integers and is then many times slower."""
    cells = np.sort(cells)
    return np.concatenate([cells[:1], cells[1:][cells[1:] != cells[:-1]]])


@np.errstate(all="ignore")
def _product(columns: tuple[Array, ...]) -> Array:
    return reduce(np.multiply, columns)


def _digits(numbers: Array, radices: Sequence[int]) -> list[Array]:
    """In a mixed radix, lowest first."""
    digits = []
    for radix in radices[:-1]:
        numbers, digit = np.divmod(numbers, max(radix, 1))
        digits.append(digit)
    return [*digits, numbers][: len(radices)]


def _taken(texts: Sequence[str], codes: Array, opening: str = "", closing: str = "") -> list[str]:
    if len(codes) < len(texts):
        return [f"{opening}{texts[code]}{closing}" for code in codes.tolist()]
    taken: list[str] = (opening + np.array(texts, dtype=object) + closing)[codes].tolist()
    return taken
