"""Numbers as people write them: 1,234.5, 1.234,5, (12), 40%, $3."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

# Full-width forms, typographic minus signs, the spaces and marks that group thousands, and the
# invisible marks that come with pasted text.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '", "\u200b\u200e\u200f\u202a\u202c\ufeff"
)
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩]|(?:AUD|CAD|CHF|CNY|EUR|GBP|INR|JPY|Rs\.?|USD) "
_NUMERAL = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<currency>{_CURRENCY}|) ?(?P<inner_sign>-?)"
    r"(?P<digits>[0-9](?:[0-9.,' ]*[0-9])?[.,]?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]+)?"
    r"(?P<last_sign>-?) ?(?P<unit>(?:[%$€£¥₹₩°]|[^\W\d_])[^\s0-9]{0,11}(?:(?<=m)[23])?)?"
)
# Nearly every numeral. Three digits after the point might be thousands.
_ONE_READING = re.compile(r"-?[0-9]+(\.(?![0-9]{3}$)[0-9]+)?")
# The ways to make a spreadsheet keep digits as text: '007 and ="007".
_AS_TEXT = re.compile('\'(.+)|="(.+)"')
_INFINITY = re.compile(r"([-+]?)(?:inf|infinity|∞)", re.IGNORECASE)
_UNLIKE_A_NAME = re.compile(r"\n(?:[^a-z]|inf)|[^-\w\n]", re.ASCII | re.IGNORECASE)
_CHOICES = re.compile(r"[12]?[0-9](, ?[12]?[0-9])*")
_LONGEST = 400  # The largest float has 309 digits.


def _digits_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # The optional pairs are for lakhs and crores: 12,34,567.
    grouped = f"[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{2}})*(?:[{thousands} '][0-9]{{3}})+"
    return re.compile(f"(?:{grouped}|[0-9]*)(?:[{decimal}][0-9]*)?")


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}
_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


class Numeral(NamedTuple):
    """The value under each decimal mark, or None where the text does not allow that mark."""

    with_point: float | None
    with_comma: float | None
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return None not in self[:2] and self.with_point != self.with_comma

    def value(self, decimal: str) -> float | None:
        if not decimal and self.is_ambiguous:
            return None
        if decimal == "," or (not decimal and self.with_point is None):
            return self.with_comma
        return self.with_point


BOOLEANS = {"true": Numeral(1.0, 1.0), "false": Numeral(0.0, 0.0)}


def may_be_choices(texts: Iterable[str]) -> bool:
    """Whether each text lists different options, numbered from 1, as tick-all answers do."""
    return all(
        _CHOICES.fullmatch(text) and len({*_options(text)} - {0}) == text.count(",") + 1
        for text in texts
    )


def are_choices(texts: Collection[str]) -> bool:
    """Whether "1,3" lists two options. Unlike decimals, those also occur first or alone."""
    if not may_be_choices(texts):
        return False
    lists = list(map(_options, texts))
    later = {option for options in lists for option in options[1:]}
    if any(len(options) > 2 for options in lists):
        return True
    recurring = later & {options[0] for options in lists}
    is_ascending = all(options == sorted(options) for options in lists)
    return (
        len(recurring) * 2 >= len(later) > 0
        and later != {5}
        and (is_ascending or later == recurring)
    )


def _options(text: str) -> list[int]:
    return list(map(int, text.split(",")))


def unwrapped(text: str) -> str:
    wrapped = text[:1] in "'=" and _AS_TEXT.fullmatch(text)
    return wrapped[1] or wrapped[2] if wrapped else text


def are_names(texts: Iterable[str]) -> bool:
    """Whether all are like "u17", so that none is a numeral. It is one search, however many."""
    return not _UNLIKE_A_NAME.search("\n" + "\n".join(texts))


def parse_numeral(text: str) -> Numeral | None:
    if len(text) > _LONGEST:
        return None
    if _ONE_READING.fullmatch(text):
        return Numeral(float(text), None if "." in text else float(text))
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    text = unwrapped(text)
    if not text[-1:].isdigit() and (infinite := _INFINITY.fullmatch(text)):
        value = float(f"{infinite[1]}inf")
        return Numeral(value, value)
    bracketed = text.startswith("(") and text.endswith(")")
    found = _NUMERAL.fullmatch(text[1:-1] if bracketed else text)
    if not found:
        return None
    sign = "-" * bracketed + found["sign"] + found["inner_sign"] + found["last_sign"]
    if len(sign) > 1:
        return None
    digits, unit = found["digits"], found["currency"].strip() + (found["unit"] or "")
    with_point, with_comma = (
        float(sign + digits.translate(_PLAIN[mark]) + (found["exponent"] or ""))
        / (100 if unit == "%" else 1)
        if _DIGITS[mark].fullmatch(digits)
        else None
        for mark in ".,"
    )
    if with_point is None and with_comma is None:
        return None
    return Numeral(with_point, with_comma, unit)


def decimal_mark(numerals: Iterable[Numeral | None], presumed: str) -> str:
    """The mark that these numerals show themselves to use; "" if that cannot be told.

    Where files presume different marks, `presumed` holds both, and only strong evidence counts.
    """
    points = commas = ambiguous = 0
    for numeral in filter(None, numerals):
        points += numeral.with_comma is None
        commas += numeral.with_point is None
        ambiguous += numeral.is_ambiguous
    if points == commas:
        return presumed if len(presumed) == 1 else ""
    shown = "." if points > commas else ","
    # One slip of the finger must not turn every "1,234" into a number a thousand times smaller.
    is_weak = ambiguous > 0 and max(points, commas) < 2 + ambiguous / 20
    return "" if is_weak and presumed not in ("", shown) else shown
