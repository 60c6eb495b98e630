"""Stand-ins for whole columns, from sums over the pieces, which the reader's rules can judge."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import numpy as np

from berkson.engine.storage.sums import ByKey
from berkson.tables import limits
from berkson.tables.reading import cells as convert
from berkson.tables.reading.columns import Factor, Kind, Numbers
from berkson.tables.reading.kinds import infer, read_as
from berkson.tables.reading.options import Conventions, Use
from berkson.tables.streaming.pieces import Piece

MOST_TEXTS = limits.LEVELS + 1  # enough to show that a factor is past its limit
_NUMBERS_SHOWN = 200  # of each piece: they only have to show that a column holds measurements
_PROBLEMS_KEPT = 1000


@dataclass
class FactorDigest(Factor):
    """A code for each distinct text, and the counts of the column that they stand for."""

    n_present: int = 0
    is_complete: bool = True  # False if there were too many texts to list


@dataclass
class NumbersDigest(Numbers):
    """The extreme values and a fraction, if there is one, with the whole column's counts."""

    n_present: int = 0
    n_problems: int = 0
    count_distinct: Callable[[], int] = int

    @property
    def n_distinct(self) -> int:
        return self.count_distinct()


@dataclass
class Tally:
    """How many rows hold each text, in the order that they were met."""

    counts: dict[str, float]

    def __iadd__(self, other: "Tally") -> Self:
        for text, count in other.counts.items():
            if text in self.counts or len(self.counts) < MOST_TEXTS:
                self.counts[text] = self.counts.get(text, 0) + count
        return self

    def as_texts(self) -> convert.Texts:
        counts = [round(count) for count in self.counts.values()]
        return convert.Texts(np.arange(len(counts), dtype=np.int32), list(self.counts), counts)


def tally(piece: Piece, name: str, every_number: bool) -> Tally:
    cells, scale = piece.cells[name], 1.0
    if not every_number and not piece.holds_text(name) and len(cells) > _NUMBERS_SHOWN:
        cells, scale = cells[:_NUMBERS_SHOWN], len(cells) / _NUMBERS_SHOWN
    column = convert.distinct_texts(cells)
    counts: dict[str, float] = dict(piece.markers.get(name, {}))
    for text, count in islice(zip(column.texts, column.counts(), strict=True), MOST_TEXTS):
        counts[text] = counts.get(text, 0) + count * scale
    return Tally(counts)


@dataclass
class Profile:
    """What is needed of a column of numbers to choose it as a predictor, or refuse it."""

    n_present: int
    low: float
    high: float
    fraction: float  # any value that is not whole, or NaN
    is_boolean: bool
    markers: Counter[str]
    n_problems: int
    problems: dict[int, tuple[str, str]] = field(default_factory=dict)  # row -> place, reason

    def __iadd__(self, other: "Profile") -> Self:
        self.n_present += other.n_present
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.fraction = float(np.fmax(self.fraction, other.fraction))
        self.is_boolean &= other.is_boolean
        self.markers += other.markers
        self.n_problems += other.n_problems
        self.problems = dict(sorted((self.problems | other.problems).items())[:_PROBLEMS_KEPT])
        return self

    def digest(self, kind: Kind, count_distinct: Callable[[], int]) -> NumbersDigest:
        values = np.array([self.fraction, self.low, self.high] if self.n_present else [])
        problems = {row: reason for row, (_, reason) in self.problems.items()}
        counts = self.n_present, self.n_problems
        return NumbersDigest(values, kind, problems, self.is_boolean, *counts, count_distinct)


def profile(
    piece: Piece, start: int, name: str, kind: Kind | None, conventions: Conventions
) -> Profile:
    """`kind` is None if every piece holds the column as numbers. `start` counts earlier rows."""
    markers: Counter[str] = Counter()
    if kind is None:
        reading = infer(piece.cells[name], conventions, Use())
        column = reading.column
        markers = Counter(piece.markers.get(name, {})) + Counter(reading.markers)
    else:
        column = read_as(piece.cells[name], kind, conventions)
    assert isinstance(column, Numbers)
    values = column.values
    fractions = values[:100][np.floor(values[:100]) < values[:100]]
    first = sorted(column.problems.items())[:_PROBLEMS_KEPT]
    return Profile(
        column.n_present,
        float(np.fmin.reduce(values, initial=math.inf)),
        float(np.fmax.reduce(values, initial=-math.inf)),
        float(fractions[0]) if len(fractions) else math.nan,
        column.boolean,
        markers,
        len(column.problems),
        {start + row: (piece.place(row), reason) for row, reason in first},
    )


def smallest_numbers(piece: Piece, name: str, kind: Kind, conventions: Conventions) -> ByKey:
    column = read_as(piece.cells[name], kind, conventions)
    assert isinstance(column, Numbers)
    values = column.values[~column.missing]
    return ByKey(values, np.ones(len(values)), MOST_TEXTS)


def factor_digest(factor: Factor, texts: convert.Texts, n_rows: int) -> FactorDigest:
    is_complete = len(texts.texts) < MOST_TEXTS
    n_present = int(np.array(texts.counts())[~factor.missing].sum())
    digest = FactorDigest(factor.codes, factor.kind, {}, n_present, is_complete)
    # With so many texts some rows went uncounted, and the column is anything but empty.
    return digest if is_complete else replace(digest, n_present=n_rows)
