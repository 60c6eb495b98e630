"""Deciding whether a column holds numbers or categories, and reading it as a given kind.

The worst mistake is to take numbers for categories without a word, so a column that is mostly
numbers stays one, and its other cells become problems that name themselves.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from berkson.tables.reading import cells as convert
from berkson.tables.reading.columns import Column, Factor, Kind, Numbers, label
from berkson.tables.reading.dates import holds_dates
from berkson.tables.reading.levels import (
    learn_levels,
    lookalikes,
    match_levels,
    problems_by_row,
    quoted,
)
from berkson.tables.reading.markers import WORDS_FOR_MISSING, marks_missing_number, text_markers
from berkson.tables.reading.numerals import Numeral, decimal_mark, parse_numeral, unwrapped
from berkson.tables.reading.options import Conventions, Use
from berkson.tables.reading.padding import padding_of_numerals, padding_of_plain
from berkson.tables.reading.part import Cells, Labelled
from berkson.tables.wording import listing

# More distinct numbers than this are measurements rather than the names of categories.
FEW_NUMBERS = 10
# A frame's column of digits stored as text is taken to be meant as a factor up to this many levels.
FEW_CODES = 60
_MANY_TEXTS = 1_000

_OPEN_ENDED = re.compile(r"[<>≤≥]=? ?[0-9.]+|[0-9.]+ ?(\+|or \w+|(-|to) ?[0-9.]+)")
_DIGITS = re.compile(r"-?\d[\d.,:]*")
_BOOLEANS = {"true": Numeral(1.0, 1.0), "false": Numeral(0.0, 0.0)}


@dataclass(slots=True)
class Inferred:
    """A column, with what its reader should be told."""

    column: Column
    markers: Mapping[str, int]  # the missing-value markers met, and how often
    remarks: tuple[str, ...] = ()  # sentences that follow the column's name


def infer(cells: Cells, conventions: Conventions, use: Use) -> Inferred:
    """Read a whole column as the kind that its cells show it to be."""
    categorical = use.categorical
    if isinstance(cells, Labelled):
        return _infer_labelled(cells, conventions, categorical)
    if convert.is_boolean(cells):
        values = convert.stored_numbers(cells)
        assert values is not None
        flags = Numbers(values, boolean=True)
        return Inferred(flags.as_factor() if categorical else flags, {})
    if not categorical:
        if (values := convert.stored_numbers(cells)) is not None:
            return _finish_numbers(values, conventions.plain, {})
        plain = None if conventions.has_types else convert.plain_numbers(cells, conventions.decimal)
        if plain and not (
            plain.markers and conventions.na is not None and np.isnan(plain.values).all()
        ):
            padding = padding_of_plain(plain, conventions.markers) if use.may_be_codes else None
            if not (padding and padding.marks_codes):
                reading = _finish_numbers(plain.values, conventions.plain, plain.markers)
                return replace(reading, remarks=(padding.remark,)) if padding else reading
    column = convert.distinct_texts(cells)
    return infer_texts(column, conventions, use, convert.is_category(cells))


def infer_texts(
    column: convert.Texts, conventions: Conventions, use: Use, is_ordered: bool
) -> Inferred:
    """`infer` from a column's distinct texts, which are a category's own if it `is_ordered`."""
    if use.categorical or is_ordered:
        return _factor(column, conventions, is_ordered, use)
    return _beyond_use(column, conventions, use) or _infer_text(column, conventions, use)


def read_as(cells: Cells, kind: Kind, conventions: Conventions) -> Column:
    """Read cells as a fitted model's column was read. What does not fit becomes a problem."""
    if conventions.na is not None:
        kind = replace(kind, na=(*(kind.na or ()), *conventions.na))
    if kind.levels is not None:
        if isinstance(cells, Labelled) and not set(cells.labels.values()) & set(kind.levels):
            cells = cells.codes
        codes, texts, _ = convert.distinct_texts(cells)
        return match_levels(codes, texts, kind, conventions.decimal)
    if (values := convert.stored_numbers(cells)) is not None:
        return _finish_numbers(values, kind, {}).column
    if plain := convert.plain_numbers(cells, conventions.decimal):
        return _finish_numbers(plain.values, kind, {}).column
    column = convert.distinct_texts(cells)
    numerals = [_BOOLEANS.get(text.lower()) or parse_numeral(text) for text in column.texts]
    return _numbers(column, numerals, kind, conventions).column


def _beyond_use(column: convert.Texts, conventions: Conventions, use: Use) -> Inferred | None:
    """Identifiers, free text or times, judged from a sample. Their levels are never tidied."""
    if len(column.texts) <= _MANY_TEXTS:
        return None
    markers, counts = conventions.markers, column.counts()
    codes = [code for code, text in enumerate(column.texts) if text not in markers]
    levels = tuple(map(column.texts.__getitem__, codes))
    if not (rarely_repeat(len(levels), sum(map(counts.__getitem__, codes))) or holds_dates(levels)):
        return None
    sample = list(levels[:: len(levels) // 200 + 1])
    some = convert.Texts(np.arange(len(sample), dtype=np.int32), sample)
    if isinstance(_infer_text(some, conventions, use).column, Numbers):
        return None
    new_codes = np.full(len(counts) + 1, -1, dtype=np.int32)
    new_codes[codes] = np.arange(len(codes))
    return Inferred(Factor(new_codes[column.codes], Kind(levels)), {})


def rarely_repeat(n_levels: int, n_present: int) -> bool:
    """Whether texts are too varied to be a factor, unless the user declares them one."""
    return n_levels > 20 and n_levels * 2 > n_present


def _infer_text(column: convert.Texts, conventions: Conventions, use: Use) -> Inferred:
    markers, counts = text_markers(conventions.na), column.counts()
    filled = {
        code: text
        for code, text in enumerate(column.texts)
        if text not in markers and not marks_missing_number(text)
    }
    kind = conventions.plain
    if filled and all(text.lower() in _BOOLEANS for text in filled.values()):
        flags = [_BOOLEANS.get(text.lower()) for text in column.texts]
        reading = _numbers(column, flags, kind, conventions)
        assert isinstance(reading.column, Numbers)
        return replace(reading, column=replace(reading.column, boolean=True))

    numerals = [parse_numeral(text) for text in column.texts]
    written = (text for code, text in filled.items() if numerals[code])
    padding = padding_of_numerals(written) if use.may_be_codes else None
    if padding and padding.marks_codes:
        bare = column._replace(texts=list(map(unwrapped, column.texts)))
        reading = _factor(bare, conventions, False, use)
        return replace(reading, remarks=(padding.remark, *reading.remarks))

    unit = _common_unit(numerals, counts)
    numeric = {code for code in filled if (found := numerals[code]) and found.unit in ("", unit)}
    # There may be none. With a dash after every one, "50-" and "55-" are age bands, not debts.
    if all(filled[code].endswith("-") for code in numeric):
        reading = _factor(column, conventions, False, use)
        return replace(reading, remarks=(*_doubts(list(filled.values())), *reading.remarks))
    others = [text for code, text in filled.items() if code not in numeric]
    share = sum(counts[code] for code in numeric) / sum(counts[code] for code in filled)
    if others:
        are_measurements = len(numeric) > FEW_NUMBERS and (share > 0.2 or len(others) <= 3)
        are_slips = share >= 0.95 and not all(
            _OPEN_ENDED.fullmatch(text) or text.lower() in WORDS_FOR_MISSING for text in others
        )
        is_factor = not are_measurements and not are_slips
        why = f"is read as categories, since beside numbers it holds {quoted(others[0])}."
    else:
        are_codes = len(numeric) <= FEW_CODES and all(filled[code].isdigit() for code in numeric)
        is_factor = conventions.has_types and are_codes and use.may_be_codes
        why = "holds digits stored as text, and is read as categories. Convert it to use numbers."
    if is_factor:
        reading = _factor(column, conventions, False, use)
        return replace(reading, remarks=(why, *reading.remarks))
    reading = _numbers(column, numerals, replace(kind, unit=unit), conventions)
    if unit:
        meaning = "fractions (50% is 0.5)" if unit == "%" else f"numbers in {quoted(unit)}"
        return replace(reading, remarks=(f"is read as {meaning}.",))
    if padding:
        return replace(reading, remarks=(padding.remark,))
    if conventions.has_types and not use.is_outcome:
        return replace(reading, remarks=("holds numbers stored as text, and is read as numbers.",))
    return reading


def _doubts(texts: list[str]) -> tuple[str, ...]:
    """A remark if these categories may be numbers in a form that is not understood."""
    sample = texts[:100]
    (frame, *others) = {_DIGITS.sub("0", text) for text in sample} or {""}
    # "2 kg" and "5 kg" are suspect at once, "site 2" and "site 5" only when there are many.
    if others or frame.count("0") != 1 or len(sample) < (3 if frame[0] == "0" else FEW_NUMBERS):
        return ()
    return (
        "is read as categories, though its values differ only in their digits "
        f"({quoted(sample[0])}, {quoted(sample[1])}). For numbers, remove the rest of the text.",
    )


def _common_unit(numerals: list[Numeral | None], counts: list[int]) -> str:
    """The unit that most cells bear, unless there are so few that "5mg" may name a category."""
    rows: Counter[str] = Counter()
    for numeral, count in zip(numerals, counts, strict=True):
        if numeral:
            rows[numeral.unit] += count
    unit, count = rows.most_common(1)[0] if rows else ("", 0)
    n_distinct = sum(numeral is not None and numeral.unit == unit for numeral in numerals)
    is_word = unit[:1].isalpha()
    if is_word and (n_distinct <= FEW_NUMBERS or count < 0.9 * rows.total()):
        return ""
    return unit


def _numbers(
    column: convert.Texts, numerals: list[Numeral | None], kind: Kind, conventions: Conventions
) -> Inferred:
    decimal = conventions.decimal
    if not conventions.decimal_is_given:
        decimal = decimal_mark(numerals, decimal)
    markers = text_markers(kind.na)
    values = np.full(len(column.texts) + 1, np.nan)  # Code -1 looks up the last entry.
    met: Counter[str] = Counter()
    reasons = {}
    counts = column.counts()
    percents = [abs(each.value(decimal) or 0) for each in numerals if each and each.unit == "%"]
    largest = max(1.0, *percents) if percents and kind.unit == "%" else np.inf
    for code, (text, numeral) in enumerate(zip(column.texts, numerals, strict=True)):
        if text in markers or marks_missing_number(text) or text.lower() in WORDS_FOR_MISSING:
            met[text] += counts[code]
        elif numeral is None or numeral.unit not in ("", kind.unit):
            reasons[code] = f"{quoted(text)} is not a number"
        elif (value := numeral.value(decimal)) is not None and abs(value) > largest:
            reasons[code] = f"{quoted(text)} has no % sign, unlike the rest of its column"
        elif value is not None:
            values[code] = value
        elif decimal:
            reasons[code] = f"{quoted(text)} is not a number with the decimal mark {decimal!r}"
        else:
            reasons[code] = (
                f"{quoted(text)} could be {label(numeral.with_point)} or "
                f"{label(numeral.with_comma)} (give --decimal . or --decimal ,)"
            )
    reading = _finish_numbers(values[column.codes], kind, met)
    reading.column.problems.update(problems_by_row(column.codes, reasons))
    return reading


def _finish_numbers(values: NDArray[np.float64], kind: Kind, met: Mapping[str, int]) -> Inferred:
    """Blank out numeric markers such as -99, and infinities. `values` is never written to."""
    for marker in kind.na or ():
        numeral = parse_numeral(marker.strip())
        if numeral and (marked := values == numeral.value(".")).any():
            met = {**met, marker: met.get(marker, 0) + int(marked.sum())}
            values = np.where(marked, np.nan, values)
    problems = {}
    if np.count_nonzero(infinite := np.isinf(values)):
        problems = dict.fromkeys(np.flatnonzero(infinite).tolist(), "the value is infinite")
        values = np.where(infinite, np.nan, values)
    return Inferred(Numbers(values, kind, problems), met)


def _factor(
    column: convert.Texts, conventions: Conventions, keep_order: bool, use: Use
) -> Inferred:
    markers = conventions.markers
    texts = column.texts
    if conventions.decimal == ",":
        texts = [re.sub(r"^(-?[0-9]+),([0-9]+)$", r"\1.\2", text) for text in texts]
    counts = column.counts()
    factor = learn_levels(column.codes, texts, markers, keep_order, use, counts)
    met: Counter[str] = Counter()
    for text, count in zip(texts, counts, strict=True):
        if text in markers:
            met[text] += count
    merged = [f"{quoted(old)} as {quoted(new)}" for old, new in factor.kind.spellings.items()]
    # 2.5 and 2.50 are one dose, but as codes they might be two diagnoses.
    used = {text for text, count in zip(texts, counts, strict=True) if count and "." in text}
    merged += [
        f"{quoted(text)} as {quoted(label(text))}"
        for text in sorted(used)
        if text.endswith("0") and label(text) != text and label(text) in used
    ]
    listed = ", ".join(merged[:5]) + (f" and {len(merged) - 5} more" if merged[5:] else "")
    remarks = [f"has variant spellings: read {listed}."] if merged else []
    if not keep_order and (alike := lookalikes(factor.levels)):
        remarks.append(f"has levels that look alike, and are kept apart: {listing(alike)}.")
    return Inferred(
        Factor(factor.codes, replace(factor.kind, na=conventions.na)), met, tuple(remarks)
    )


def _infer_labelled(cells: Labelled, conventions: Conventions, categorical: bool) -> Inferred:
    """Value labels make a factor, in the codes' order, unless they only annotate a measurement."""
    reading = _finish_numbers(cells.codes, conventions.plain, {})
    assert isinstance(reading.column, Numbers)
    names = {label(code): label(text) for code, text in cells.labels.items()}
    factor = reading.column.as_factor()
    labelled = [code for code in factor.levels if code in names]
    if categorical or len(labelled) == len(factor.levels):
        texts = [names.get(code, code) for code in factor.levels]
        factor = learn_levels(factor.codes, texts, text_markers(conventions.na or ()), True)
        # With the codes as spellings, the model also scores data that has lost its labels.
        spellings = {code: names[code] for code in labelled if code not in factor.levels}
        kind = Kind(factor.levels, spellings, conventions.na)
        return replace(reading, column=Factor(factor.codes, kind))
    if not labelled:
        return reading
    listed = ", ".join(f"{code} = {quoted(names[code])}" for code in labelled[:5])
    remark = (
        f"is read as numbers, since only some of its values have labels ({listed}). "
        "Give --na for a code that means missing, or --categorical."
    )
    return replace(reading, remarks=(remark,))
