"""What a column is judged from. It adds up over runs of rows, so no route has rules of its own."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import compress, repeat
from operator import add
from typing import Any, Literal, Self
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from berkson.tables import limits
from berkson.tables.reading import cells as convert
from berkson.tables.reading.numerals import may_be_choices
from berkson.tables.reading.options import Conventions, Use
from berkson.tables.reading.part import Cells

_SPARE = 100  # for markers and variant spellings
MOST_TEXTS = limits.LABELS + _SPARE
ROWS_PER_LEVEL = 1.25  # with fewer, nearly every row has its own value

_SAMPLE = 5_000  # texts that are kept of a column that has more

# How a run of cells is stored. A blank run has no values, and so suits any column.
Form = Literal["blank", "numbers", "booleans", "durations", "text", "category", "lists"]
_SPECIAL_TYPES: dict[Form, Callable[[Any], bool]] = {
    "booleans": pa.types.is_boolean,
    "durations": pa.types.is_duration,
    "category": pa.types.is_dictionary,
    "lists": pa.types.is_nested,
}
_NUMERIC = ({"numbers"}, {"booleans"}, {"durations"})


def parsed(cells: Cells, conventions: Conventions) -> Cells:
    """A file's text as `Plain` numbers, where `judge` could only come to the same values."""
    plain = None if conventions.has_types else convert.plain_numbers(cells, conventions.decimal)
    if plain is None or (plain.markers and np.isnan(plain.values).all()):
        return cells
    if conventions.decimal == "," and convert.are_small(plain.values):
        texts = pc.unique(plain.texts).drop_null().to_pylist()
        if "." in "".join(texts) and may_be_choices(text.replace(".", ",") for text in texts):
            return cells
    is_whole = not any(value % 1 > 0 for value in plain.values[:5].tolist())
    return cells if is_whole and plain.has_leading_zeros else plain


def form_of(cells: Cells, conventions: Conventions) -> Form:
    if isinstance(cells, convert.Plain):
        return "numbers"
    if isinstance(cells, np.ndarray):
        is_blank = not len(cells) or (cells[0] != cells[0] and np.isnan(cells).all())
        return "blank" if is_blank else "booleans" if cells.dtype.kind == "b" else "numbers"
    if cells.null_count == len(cells) or (not conventions.has_types and convert.are_gaps(cells)):
        return "blank"
    form = next((form for form, test in _SPECIAL_TYPES.items() if test(cells.type)), None)
    return form or ("numbers" if convert.is_number(cells) else "text")


def needs_texts(forms: Collection[Form], use: Use) -> bool:
    """Whether a column is judged by its texts, as one is that is stored in several forms."""
    return use.categorical or {*forms} - {"blank"} not in _NUMERIC


def is_refused(forms: Collection[Form], use: Use) -> bool:
    return "lists" in forms and not use.categorical


def most_texts(use: Use, n_texts: float, n_rows: int) -> int:
    """How many of a column's texts are worth listing: all the levels, if it may be a predictor."""
    is_factor = use.categorical or n_texts * ROWS_PER_LEVEL <= n_rows
    is_predictor = not (use.is_outcome or use.names_clusters or use.is_quantity)
    return limits.LEVELS + _SPARE if is_factor and is_predictor else MOST_TEXTS


@dataclass
class TextCounts:
    """How many rows hold each text.

    Past `most` it keeps only some with the smallest hashes (a bottom-k sketch): a sample that
    has exact counts, and is the same however the rows were ordered or divided.
    """

    counts: dict[str, int] = field(default_factory=dict)
    orders: set[tuple[str, ...]] = field(default_factory=set)  # of the levels of a category
    is_ordinal: bool = False
    most: int = MOST_TEXTS
    is_complete: bool = True

    @classmethod
    def of(cls, column: convert.Texts, most: int) -> "TextCounts":
        counts = totals(column.texts, column.counts())
        tally = cls(counts, set(column.orders), column.is_ordinal, most)
        tally._prune()
        return tally

    def __iadd__(self, other: "TextCounts") -> Self:
        sums = map(add, other.counts.values(), map(self.counts.get, other.counts, repeat(0)))
        self.counts.update(zip(other.counts, sums, strict=True))
        self.orders |= other.orders
        self.is_ordinal |= other.is_ordinal
        self.is_complete &= other.is_complete
        self._prune()
        return self

    def settled(self) -> dict[str, int]:
        """The counts, in the order of their texts."""
        if (texts := sorted(self.counts)) == list(self.counts):
            return self.counts
        return dict(zip(texts, map(self.counts.__getitem__, texts), strict=True))

    @property
    def n_texts(self) -> float:
        """In the whole column. From a sketch, it is right to about 1.5%."""
        if self.is_complete:
            return len(self.counts)
        return len(self.counts) * 2**32 / (1 + max(map(crc32, map(str.encode, self.counts))))

    @property
    def order(self) -> tuple[str, ...]:
        """A category's levels, if one run of rows lists them all and the others agree with it."""
        longest = max(self.orders, key=len, default=())
        for order in self.orders:
            remaining = iter(longest)
            if not all(level in remaining for level in order):
                return ()
        return longest

    def _prune(self) -> None:
        self.is_complete &= len(self.counts) <= self.most
        if not self.is_complete:
            hashes = np.fromiter(map(crc32, map(str.encode, self.counts)), np.uint32)
            ordered = np.sort(hashes)
            distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
            kept = hashes <= distinct[: min(_SAMPLE, self.most)][-1]
            self.counts = {text: self.counts[text] for text in compress(self.counts, kept.tolist())}


def totals(texts: Iterable[str], counts: Iterable[int]) -> dict[str, int]:
    """The sum of the counts of each text that some row holds."""
    texts, counts = list(texts), list(counts)
    sums = dict(compress(zip(texts, counts, strict=True), counts))
    if len(sums) < len(counts) - counts.count(0):  # some text is repeated
        sums = dict.fromkeys(sums, 0)
        for text, count in compress(zip(texts, counts, strict=True), counts):
            sums[text] += count
    return sums
