"""A stand-in for a whole column of numbers, from sums over its pieces."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from berkson.tables.reading.columns import Numbers
from berkson.tables.reading.kinds import Verdict
from berkson.tables.streaming.pieces import Piece

_PROBLEMS_KEPT = 1000


@dataclass
class NumbersDigest(Numbers):
    """The extreme values and a fraction, if there is one, with the whole column's counts."""

    n_present: int = 0
    n_problems: int = 0
    count_distinct: Callable[[], int] = int

    @property
    def n_distinct(self) -> int:
        return self.count_distinct()


class Profile:
    """What is needed of a column of numbers to choose it as a predictor, or refuse it."""

    def __init__(self, column: Numbers, piece: Piece, start: int) -> None:
        """`start` counts the rows of earlier pieces."""
        values = column.values
        self.n_present, self.n_problems = column.n_present, column.n_problems
        self.low = float(np.fmin.reduce(values, initial=math.inf))
        self.high = float(np.fmax.reduce(values, initial=-math.inf))
        fractions = values[:1000][np.floor(values[:1000]) < values[:1000]]
        self.fraction = float(fractions[0]) if len(fractions) else math.nan
        self.markers = Counter(column.markers)
        first = sorted(column.problems.items())[:_PROBLEMS_KEPT]
        self.problems = {start + row: (piece.place(row), reason) for row, reason in first}

    def __iadd__(self, other: "Profile") -> Self:
        self.n_present += other.n_present
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.fraction = float(np.fmax(self.fraction, other.fraction))
        self.markers += other.markers
        self.n_problems += other.n_problems
        self.problems = dict(sorted((self.problems | other.problems).items())[:_PROBLEMS_KEPT])
        return self

    def digest(self, verdict: Verdict, count_distinct: Callable[[], int]) -> NumbersDigest:
        values = np.array([self.fraction, self.low, self.high] if self.n_present else [])
        problems = {row: reason for row, (_, reason) in self.problems.items()}
        counts = self.markers, self.n_present, self.n_problems, count_distinct
        return NumbersDigest(values, verdict.kind, problems, verdict.boolean, *counts)
