"""Digits with leading zeros, which are either codes or numbers padded to a fixed width."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from berkson.tables.reading.cells import Plain
from berkson.tables.reading.levels import quoted
from berkson.tables.reading.numerals import unwrapped

# As wide as a postcode. Narrower digits are as often months, hours, times, ages or doses.
_CODE_WIDTH = 5


class Padding(NamedTuple):
    example: str
    marks_codes: bool

    @property
    def remark(self) -> str:
        reading = (
            "categories. For numbers, wrap it in I() in a formula."
            if self.marks_codes
            else "numbers. For categories, give --categorical or use C()."
        )
        return f"has leading zeros, as in {quoted(self.example)}, and is read as {reading}"


def padding_of_plain(plain: Plain, markers: Collection[str]) -> Padding | None:
    """None unless all but the markers are digits, and one is like 007."""
    if any(value % 1 > 0 for value in plain.values[:5].tolist()) or not plain.has_leading_zeros:
        return None
    texts = pc.unique(plain.texts).drop_null()
    return _padding(texts.filter(pc.invert(pc.is_in(texts, pa.array(list(markers))))))


def padding_of_numerals(texts: Iterable[str]) -> Padding | None:
    """Likewise, of a column's distinct numerals, however they are written."""
    numerals = list(map(unwrapped, texts))
    if not any(text.startswith("0") for text in numerals):
        return None
    return _padding(pa.array(numerals, pa.string()))


def _padding(digits: Any) -> Padding | None:
    if not pc.all(pc.ascii_is_decimal(digits)).as_py():
        return None
    padded = digits.filter(pc.match_substring_regex(digits, "^0+[1-9]"))
    if not len(padded):
        return None
    is_wide = pc.min(pc.binary_length(digits)).as_py() >= _CODE_WIDTH
    # An amount seldom fills its field, or else is round: 0042150, 08500.
    like_amounts = pc.or_(pc.starts_with(digits, "00"), pc.ends_with(digits, "00"))
    return Padding(padded[0].as_py(), is_wide and like_amounts.true_count * 2 <= len(digits))
