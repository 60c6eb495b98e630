"""Keeping text as text when a spreadsheet opens it."""

from typing import Any

import pyarrow.compute as pc

from berkson.present.cells import printable
from berkson.tables.reading.arrow_arrays import from_strings

# A spreadsheet runs a cell that starts so, unless the cell is only a number or a sign.
_FORMULA = r"^[\s\p{Z}]*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]"
_SIGNED_NUMBER = r"^ *[-+][0-9.,]*([eE][-+]?[0-9]+)?%? *$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\x{2028}-\x{202e}\x{2066}-\x{2069}]"


def inert(texts: Any) -> Any:
    """Text that neither a spreadsheet nor a terminal will act on."""
    if any_match(texts, _CONTROL):
        spelt = [text and _spell_out(text) for text in texts.to_pylist()]
        texts = from_strings(spelt)
    if not any_match(texts, _FORMULA):
        return texts
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _spell_out(text: str) -> str:
    return "".join(char if char in "\t\n" else printable(char) for char in text)


def any_match(texts: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(pc.unique(texts), pattern)).as_py())
