"""What each file format provides: named columns of cells, a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.tables.reading.names import Header

# A streamed batch holds about this many cells, which keeps it to some tens of megabytes.
BATCH_CELLS = 2_000_000

# A NumPy array of numbers or booleans, an Arrow array, or a LabelledCodes column.
Cells = Any


@dataclass(frozen=True)
class LabelledCodes:
    """A Stata or SPSS column of numeric codes, with the labels that some or all of them bear."""

    codes: NDArray[np.float64]
    labels: Mapping[float, str]


@dataclass
class Batch:
    cells: list[Cells]  # one for each column that was asked for
    rows: Sequence[int] | NDArray[np.int64]  # the number by which a user would find each row
    sparse: Any = None


class Part(ABC):
    """One file or frame."""

    names: list[str]
    decimal = "."  # the mark that its numerals use; "" if the file leaves that open
    has_types = True  # False where everything is text, so that markers stand for missing values
    is_sparse = False
    index: Any = None  # the labels that pandas gave its rows
    stream_from: Path | None = None  # the file, if it can be read a batch at a time, anywhere
    swelling = 1.0  # the bytes that its cells take once read, for each byte of the file
    n_bytes = 0  # roughly, what all its cells take once read; 0 if they are in memory already

    def __init__(self, title: str) -> None:
        self.title = title
        self.notices: list[str] = []
        self.labels: dict[str, str] = {}  # the words that the file has for its columns

    @cached_property
    def header(self) -> Header:
        return Header(self.names, self.title)

    @abstractmethod
    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        """The columns at these positions.

        With `every_row`, a row whose cells are all empty counts as an observation.
        """

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)


def batch_rows(n_columns: int) -> int:
    return max(1_000, BATCH_CELLS // max(n_columns, 8))
