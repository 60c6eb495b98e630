"""A stand-in for a whole column of numbers, from sums over its pieces."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from berkson.engine.arrays import Array
from berkson.tables.reading.columns import Kind, Numbers

_PROBLEMS_KEPT = 1000


@dataclass
class NumbersDigest(Numbers):
    """What is needed of a column to choose it as a predictor, or refuse it.

    Its values are a fraction or else NaN, and the extremes. Its counts are the whole column's.
    """

    n_present: int = 0
    n_problems: int = 0
    places: dict[int, str] = field(default_factory=dict)  # of the problems
    count_distinct: Callable[[], int] = int

    @classmethod
    def of(cls, column: Numbers, place: Callable[[int], str], start: int) -> Self:
        """`start` counts the rows of earlier pieces."""
        rows = sorted(column.problems)[:_PROBLEMS_KEPT]
        problems = {start + row: column.problems[row] for row in rows}
        places = {start + row: place(row) for row in rows}
        counts = column.markers, column.n_present, column.n_problems
        return cls(_telling_values(column.values), Kind(), problems, *counts, places)

    def __iadd__(self, other: "NumbersDigest") -> Self:
        self.values = _telling_values(np.r_[self.values, other.values])
        self.markers = Counter(self.markers) + Counter(other.markers)
        self.n_present += other.n_present
        self.n_problems += other.n_problems
        self.problems = dict(sorted((self.problems | other.problems).items())[:_PROBLEMS_KEPT])
        self.places = {row: self.places.get(row) or other.places[row] for row in self.problems}
        return self

    @property
    def n_distinct(self) -> int:
        return self.count_distinct()


def _telling_values(values: Array) -> Array:
    first = values[:1000]
    fraction = np.fmax.reduce(first[np.floor(first) < first], initial=np.nan)
    extremes = (extreme.reduce(values, initial=np.nan) for extreme in (np.fmin, np.fmax))
    return np.array([fraction, *extremes])
