"""Reading cells as a given kind, whether for the fit that chose it or for scoring."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from berkson.tables.reading import cells as convert
from berkson.tables.reading.arrow_arrays import from_strings, to_numpy
from berkson.tables.reading.columns import Kind, Numbers, TypedColumn, exact_label, label
from berkson.tables.reading.dates import in_days
from berkson.tables.reading.levels import match_levels, problems_by_row
from berkson.tables.reading.markers import WORDS_FOR_MISSING, marks_missing_number, text_markers
from berkson.tables.reading.numerals import BOOLEANS, Numeral, decimal_mark, parse_numeral
from berkson.tables.reading.options import Conventions
from berkson.tables.reading.part import Cells, LabelledCodes
from berkson.tables.wording import quoted

DAYS = "days"  # the one unit of durations, so that any two can be compared

AMOUNT = Kind(unit=DAYS)  # of weights and offsets, which may be durations and keep no kind

Numerals = Mapping[str, Numeral | None]


def read_as(
    cells: Cells, kind: Kind, conventions: Conventions, known: Numerals | None = None
) -> TypedColumn:
    """What does not fit the kind becomes a problem. `known` are texts that are parsed already."""
    if conventions.na is not None and conventions.na != kind.na:
        kind = replace(kind, na=(*(kind.na or ()), *conventions.na))
    if kind.levels is not None:
        if isinstance(cells, LabelledCodes) and not set(cells.labels.values()) & set(kind.levels):
            cells = cells.codes
        column = convert.distinct_texts(cells)
        return match_levels(column.codes, column.texts, kind, conventions.decimal)
    if (values := convert.native_numbers(cells)) is not None:
        return numbers_of(values, kind, {})
    if kind.unit != DAYS and convert.is_duration(cells):
        reason = "the value is a duration, and the model needs a plain number"
        problems = dict.fromkeys(np.flatnonzero(cells.is_valid()).tolist(), reason)
        return Numbers(np.full(len(cells), np.nan), kind, problems)
    cells = convert.plain_numbers(cells, conventions.decimal) or cells
    if (values := convert.stored_numbers(cells)) is not None:
        return numbers_of(values, kind, cells.markers if isinstance(cells, convert.Plain) else {})
    return _from_texts(convert.distinct_texts(cells), kind, conventions, known or {})


def numbers_of(values: NDArray[np.float64], kind: Kind, met: Mapping[str, int]) -> Numbers:
    """Blank out numeric markers such as -99, and infinities. `values` is never written to."""
    for marker in kind.na or ():
        numeral = parse_numeral(marker.strip())
        if numeral and (marked := values == numeral.value(".")).any():
            met = {**met, marker: met.get(marker, 0) + int(marked.sum())}
            values = np.where(marked, np.nan, values)
    problems = {}
    unusable = np.isinf(values) if kind.largest is None else np.abs(values) > kind.largest
    if np.count_nonzero(unusable):
        rows = np.flatnonzero(unusable).tolist()
        problems = {row: _too_large(values[row]) for row in rows}
        values = np.where(unusable, np.nan, values)
    return Numbers(values, kind, problems, met)


def largest_fraction(numerals: Iterable[Numeral | None], decimal: str) -> float | None:
    """The most that a number without a % sign can be, if it stands among these percentages."""
    sizes = [abs(each.value(decimal) or 0) for each in numerals if each and each.unit == "%"]
    return float(math.ceil(min(max(1.0, *sizes), 1e9))) if sizes else None


def _too_large(value: float) -> str:
    if math.isinf(value):
        return "the value is infinite"
    return f"{label(value)!r} has no % sign, unlike the rest of its column"


def _numeral(text: str, unit: str) -> Numeral | None:
    if unit == DAYS and (days := in_days(text)) is not None:
        return Numeral(days, days, DAYS)
    return BOOLEANS.get(text.lower()) or parse_numeral(text)


def _from_texts(
    column: convert.Texts, kind: Kind, conventions: Conventions, known: Numerals
) -> Numbers:
    decimal, texts = conventions.decimal, column.texts
    values = np.full(len(texts) + 1, np.nan)  # Code -1 looks up the last entry.
    codes: Sequence[int] = range(len(texts))
    if len(texts) > 1_000 and conventions.decimal_is_given and decimal == "." and not kind.unit:
        array = from_strings(texts)  # one stray word must not send a million numerals to Python
        is_plain = pc.match_substring_regex(array, r"^-?[0-9]+(\.[0-9]+)?$")
        values[:-1][to_numpy(is_plain)] = to_numpy(array.filter(is_plain).cast("float64"))
        codes = np.flatnonzero(~to_numpy(is_plain)).tolist()
    numerals = [known.get(texts[code]) or _numeral(texts[code], kind.unit) for code in codes]
    if not conventions.decimal_is_given:
        # A frame has no convention of its own, and a file's may be at odds with the model's.
        if kind.decimal not in ("", decimal):
            decimal = kind.decimal if conventions.has_types or not decimal else ""
        decimal = decimal_mark(numerals, decimal)
    markers, counts = text_markers(kind.na), column.counts()
    met: Counter[str] = Counter()
    reasons = {}
    largest = kind.largest or (kind.unit == "%" and largest_fraction(numerals, decimal)) or math.inf
    for code, numeral in zip(codes, numerals, strict=True):
        text = texts[code]
        if text in markers or marks_missing_number(text) or text.lower() in WORDS_FOR_MISSING:
            met[text] += counts[code]
        elif numeral is None or numeral.unit not in ("", kind.unit):
            reasons[code] = f"{quoted(text)} is not a number"
        elif (value := numeral.value(decimal)) is not None:
            if numeral.unit or abs(value) <= largest:
                values[code] = value
            else:
                reasons[code] = _too_large(value)
        elif decimal:
            reasons[code] = f"{quoted(text)} is not a number with the decimal mark {decimal!r}"
        else:
            reasons[code] = (
                f"{quoted(text)} could be {label(numeral.with_point)} or "
                f"{label(numeral.with_comma)} (give --decimal . or --decimal ,)"
            )
    numbers = numbers_of(values[column.codes], replace(kind, largest=None), met)
    return replace(
        numbers, kind=kind, problems=numbers.problems | problems_by_row(column.codes, reasons)
    )


def hashed(cells: Cells, conventions: Conventions) -> Numbers:
    """Names of clusters, too many to list, as floats that have 62 bits of their hashes."""
    from pandas.util import hash_array

    column, markers = convert.distinct_texts(cells), conventions.markers
    labels = np.array([exact_label(text) for text in column.texts], dtype=object)
    keys = (hash_array(labels, categorize=False) >> np.uint64(2)).view(np.float64)
    keys[[text in markers for text in column.texts]] = np.nan
    return Numbers(np.append(keys, np.nan)[column.codes])
