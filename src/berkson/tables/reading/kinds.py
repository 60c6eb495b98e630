"""Deciding whether a column holds numbers or categories, from a summary of all its rows.

The worst mistake is to take numbers for categories without a word, so a column that is mostly
numbers stays one, and its other cells become problems that name themselves.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from berkson.tables.reading.columns import (
    Factor,
    FactorDigest,
    Kind,
    TypedColumn,
    are_labels,
    label,
    labeller,
    zero_twins,
)
from berkson.tables.reading.dates import are_durations, holds_dates
from berkson.tables.reading.levels import Levels, learn_levels, recode, with_decimal_point
from berkson.tables.reading.markers import (
    USUAL_MARKERS,
    WORDS_FOR_MISSING,
    marks_missing_number,
    text_markers,
)
from berkson.tables.reading.numerals import (
    BOOLEANS,
    Numeral,
    are_choices,
    are_names,
    decimal_mark,
    parse_numeral,
    unwrapped,
)
from berkson.tables.reading.options import Conventions, Use
from berkson.tables.reading.part import LabelledCodes
from berkson.tables.reading.spellings import lookalikes
from berkson.tables.reading.summary import Form, TextCounts, is_refused, totals
from berkson.tables.reading.values import DAYS, Numerals, largest_fraction, numbers_of
from berkson.tables.wording import listing, quoted

# More distinct numbers than this are measurements rather than the names of categories.
FEW_NUMBERS = 10
# A frame's column of digits stored as text is taken to be meant as a factor up to this many levels.
FEW_CODES = 60
_MANY_TEXTS = 1_000
_CODE_WIDTH = 5  # as a postcode has. Narrower digits are as often months, hours, ages or doses.

_OPEN_ENDED = re.compile(r"[<>≤≥]=? ?[0-9.]+|[0-9.]+ ?(\+|or \w+|(-|to) ?[0-9.]+)")
_BAND = re.compile(r"[0-9]+-")
_DIGITS = re.compile(r"-?\d[\d.,:]*")
_IN_DAYS = "holds durations, and is read as a number of days."

Counts = Mapping[str, int]  # how many rows hold each text


class Verdict(NamedTuple):
    """How to read a column, with what its reader should be told."""

    kind: Kind
    conventions: Conventions  # with the decimal mark that all the rows chose
    remarks: tuple[str, ...] = ()  # sentences that follow the column's name
    digest: FactorDigest | None = None  # of a factor
    numerals: Numerals | None = None  # the texts that were parsed on the way

    def remarking(self, *remarks: str) -> "Verdict":
        return self._replace(remarks=(*remarks, *self.remarks))


def judge(
    forms: Collection[Form], tally: TextCounts | None, conventions: Conventions, use: Use
) -> Verdict:
    """The kind of a column that is stored in these forms. It has a tally if it `needs_texts`."""
    if tally is None:
        if "durations" in forms:
            return Verdict(replace(conventions.plain, unit=DAYS), conventions, (_IN_DAYS,))
        kind = replace(conventions.plain, boolean=True) if "booleans" in forms else None
        return Verdict(kind or conventions.plain, conventions)
    if is_refused(forms, use):
        return _unlisted(Kind(()), conventions, 1, {}, "lists or records")
    counts = tally.settled()
    if {*forms} - {"blank"} == {"category"}:
        order = tuple(dict.fromkeys(map(labeller(tally.order), tally.order)))
        verdict = _factor(counts, conventions, use, order)
        if tally.is_ordinal:
            order = tuple(level for level in order if level not in conventions.markers)
            verdict = verdict._replace(kind=replace(verdict.kind, order=order))
    elif use.categorical:
        verdict = _factor(counts, conventions, use)
    else:
        verdict = _from_sample(counts, conventions, use) or _judge_texts(counts, conventions, use)
    if verdict.digest is not None:
        verdict.digest.kind, verdict.digest.is_complete = verdict.kind, tally.is_complete
    return verdict


def rarely_repeat(n_levels: int, n_present: int) -> bool:
    """Whether texts are too varied to be a factor, unless the user declares them one."""
    return n_levels > 20 and n_levels * 2 > n_present


def _unlisted(
    kind: Kind, conventions: Conventions, n_present: int, met: Counts, unusable: str = ""
) -> Verdict:
    digest = FactorDigest(np.empty(0, np.int32), kind, {}, met, unusable, n_present)
    return Verdict(kind, conventions, digest=digest)


def _from_sample(counts: Counts, conventions: Conventions, use: Use) -> Verdict | None:
    """Identifiers, free text or times, by a sample. Those that rarely repeat are never tidied."""
    if len(counts) <= _MANY_TEXTS:
        return None
    markers = conventions.markers
    levels = Levels(filterfalse(markers.__contains__, counts))
    n_present = sum(counts.values()) - sum(counts.get(text, 0) for text in markers)
    is_beyond_use = rarely_repeat(len(levels), n_present) or holds_dates(levels)
    if not (is_beyond_use or (len(levels) > 10 * _MANY_TEXTS and are_labels(levels))):
        return None
    sample = dict.fromkeys(levels[:: len(levels) // 200 + 1], 1)
    if (judged := _judge_texts(sample, conventions, use)).digest is None:
        return None
    if is_beyond_use:
        return _unlisted(Kind(levels), conventions, n_present, {})
    remarks = judged.remarks if "".join(sample).isdigit() else ()  # on leading zeros
    return _factor(counts, conventions, use).remarking(*remarks)


def _judge_texts(counts: Counts, conventions: Conventions, use: Use) -> Verdict:
    markers = text_markers(conventions.na)
    filled = [text for text in counts if text not in markers and not marks_missing_number(text)]
    if not conventions.has_types and markers.issuperset(counts):
        return Verdict(conventions.plain, conventions)  # an empty column
    if names := _truth_values(filled):
        return Verdict(replace(conventions.plain, boolean="1" not in names.values()), conventions)
    if are_durations(filled):
        return judge(["durations"], None, conventions, use)
    if use.may_be_codes and not conventions.decimal_is_given and are_choices(filled):
        why = f"holds lists of choices, such as {quoted(max(filled, key=len))}, and each list is "
        verdict = _factor(counts, replace(conventions, decimal="."), use)
        return verdict.remarking(f"{why}read as a category. If they are decimals, wrap it in I().")

    numerals = {} if are_names(filled) else {text: parse_numeral(text) for text in filled}
    padding = _padding(filter(numerals.get, filled)) if use.may_be_codes else None
    if padding and padding[0]:
        codes = totals(map(unwrapped, counts), counts.values())
        return _factor(codes, conventions, use).remarking(padding[1])
    unit = _common_unit(numerals, counts)
    numeric = [text for text, found in numerals.items() if found and found.unit in ("", unit)]
    # There may be none. With a dash after every one, "50-" and "55-" are age bands, not debts.
    if len(numeric) <= 2 * FEW_NUMBERS and all(map(_BAND.fullmatch, numeric)):
        return _factor(counts, conventions, use).remarking(*_doubts(filled))
    if others := sorted({*filled} - {*numeric}):
        share = sum(map(counts.__getitem__, numeric)) / sum(map(counts.__getitem__, filled))
        are_measurements = len(numeric) > FEW_NUMBERS and (share > 0.2 or len(others) <= 3)
        are_slips = share >= 0.95 and not all(
            _OPEN_ENDED.fullmatch(text) or text.lower() in WORDS_FOR_MISSING for text in others
        )
        is_factor = not are_measurements and not are_slips
        why = f"is read as categories, since beside numbers it holds {quoted(others[0])}."
    else:
        are_codes = len(numeric) <= FEW_CODES and all(map(str.isdigit, numeric))
        # A marker such as NA explains why another program's reader left numbers as text.
        has_markers = any(text and marks_missing_number(text) for text in counts)
        is_factor = conventions.has_types and are_codes and use.may_be_codes and not has_markers
        why = "holds digits stored as text, and is read as categories. Convert it to use numbers."
    if is_factor:
        return _factor(counts, conventions, use).remarking(why)
    verdict = _numbers(numerals, unit, conventions)
    if unit:
        meaning = "fractions (50% is 0.5)" if unit == "%" else f"numbers in {quoted(unit)}"
        return verdict.remarking(f"is read as {meaning}.")
    if padding:
        return verdict.remarking(padding[1])
    if conventions.has_types and not use.is_outcome:
        example = _presumption(numerals, verdict.conventions.decimal)
        return verdict.remarking(f"holds numbers stored as text, and is read as numbers{example}.")
    return verdict


def _presumption(numerals: Numerals, decimal: str) -> str:
    """How a numeral such as 1,234 was read, if no other shows the decimal mark."""
    if not decimal_mark(numerals.values(), ""):
        for text, numeral in numerals.items():
            if numeral and numeral.is_ambiguous and (value := numeral.value(decimal)):
                return f": {quoted(text)} is {label(value)}, unless you give --decimal"
    return ""


def _numbers(numerals: Numerals, unit: str, conventions: Conventions) -> Verdict:
    if not conventions.decimal_is_given:
        decimal = decimal_mark(numerals.values(), conventions.decimal)
        conventions = replace(conventions, decimal=decimal, decimal_is_given=True)
    largest = largest_fraction(numerals.values(), conventions.decimal) if unit == "%" else None
    kind = replace(conventions.plain, unit=unit, largest=largest)
    return Verdict(kind, conventions, numerals=numerals)


def _truth_values(texts: Collection[str]) -> dict[str, str]:
    """The level of each text, if they are true and false, perhaps beside 1 and 0."""
    if not all(text.lower() in BOOLEANS or label(text) in ("0", "1") for text in texts):
        return {}
    words = [text for text in texts if text.lower() in BOOLEANS]
    if len(words) == len(texts):
        return {text: text.capitalize() for text in words}
    return {"1": "1"} | {w: label(BOOLEANS[w.lower()].with_point) for w in words} if words else {}


def _padding(numerals: Iterable[str]) -> tuple[bool, str] | None:
    """Of digits such as 007: whether they are codes rather than padded numbers, and a remark."""
    digits = list(map(unwrapped, numerals))
    example = next((text for text in digits if text.startswith("0") and text.strip("0")), None)
    if example is None or not ((joined := "".join(digits)).isascii() and joined.isdigit()):
        return None
    # An amount seldom fills its field, or else is round: 0042150, 08500.
    like_amounts = sum(text.startswith("00") or text.endswith("00") for text in digits)
    are_codes = min(map(len, digits)) >= _CODE_WIDTH and like_amounts * 2 <= len(digits)
    reading = (
        "categories. For numbers, wrap it in I() in a formula."
        if are_codes
        else "numbers. For categories, give --categorical or use C()."
    )
    return are_codes, f"has leading zeros, as in {quoted(example)}, and is read as {reading}"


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


def _common_unit(numerals: Mapping[str, Numeral | None], counts: Counts) -> str:
    """The unit that most cells bear, unless there are so few that "5mg" may name a category."""
    rows: Counter[str] = Counter()
    for text, numeral in numerals.items():
        if numeral:
            rows[numeral.unit] += counts[text]
    unit, count = rows.most_common(1)[0] if rows else ("", 0)
    n_distinct = sum(numeral is not None and numeral.unit == unit for numeral in numerals.values())
    is_word = unit[:1].isalpha()
    if is_word and (n_distinct <= FEW_NUMBERS or count < 0.9 * rows.total()):
        return ""
    return unit


def _factor(
    counts: Counts, conventions: Conventions, use: Use, order: tuple[str, ...] | None = None
) -> Verdict:
    """`order` is that of a category's levels, which are the user's own, and empty if in doubt."""
    markers = conventions.markers
    met = {text: counts[text] for text in markers if text in counts}
    if met:
        counts = {text: count for text, count in counts.items() if text not in markers}
    is_plain = are_labels(counts)
    if conventions.decimal == "," and not is_plain and not are_choices(counts):
        counts = totals(map(with_decimal_point, counts), counts.values())
    if order is None and not use.listed and (names := _truth_values(counts)):
        counts = totals((names.get(text, text) for text in counts), counts.values())
    by_label = counts
    if not is_plain:
        name = labeller({*counts, *(order or ()), *use.listed})
        by_label = totals(map(name, counts), counts.values())
    kind = learn_levels(
        by_label, use if order is None else use._replace(listed=(*by_label,)), order
    )
    merged = [f"{quoted(old)} as {quoted(new)}" for old, new in kind.spellings.items()]
    listed = ", ".join(merged[:5]) + (f" and {len(merged) - 5} more" if merged[5:] else "")
    remarks = [f"has variant spellings: read {listed}."] if merged else []
    if order is None and not use.listed and (alike := lookalikes(kind.levels or ())):
        remarks.append(f"has levels that look alike, and are kept apart: {listing(alike)}.")
    if order is None and not use.listed and (twins := zero_twins(counts)):
        remarks.append(
            f"has labels that differ only in a last 0, such as {quoted(twins[0])} and "
            f"{quoted(twins[1])}, and they are kept apart. If they are one, write them alike."
        )
    kept = sorted(USUAL_MARKERS.intersection(counts).difference(use.listed))
    if kept and order is None and conventions.na is None:
        remarks.append(
            f"has {listing(kept)} among its levels. If that means missing, as it would in a text "
            "file, give --na."
        )
    kind = replace(kind, na=conventions.na)
    return _unlisted(kind, conventions, sum(counts.values()), met).remarking(*remarks)


def read_labelled(
    cells: LabelledCodes, conventions: Conventions, categorical: bool
) -> tuple[TypedColumn, tuple[str, ...]]:
    """Value labels make a factor, in the codes' order, unless they only annotate a measurement."""
    numbers = numbers_of(cells.codes, conventions.plain, {})
    name = labeller(cells.labels.values())
    names = {label(code): name(text) for code, text in cells.labels.items()}
    factor = numbers.as_factor()
    labelled = [code for code in factor.levels if code in names]
    if categorical or len(labelled) == len(factor.levels):
        texts = [names.get(code, code) for code in factor.levels]
        markers = text_markers(conventions.na or ())
        levels = Levels(text for text in dict.fromkeys(texts) if text not in markers)
        codes = recode(factor.codes, levels.codes(texts))
        # With the codes as spellings, the model also scores data that has lost its labels.
        spellings = {code: names[code] for code in labelled if code not in levels}
        kind = Kind(levels, spellings, conventions.na, labelled=True)
        return Factor(codes, kind, markers=numbers.markers), ()
    if not labelled:
        return numbers, ()
    listed = ", ".join(f"{code} = {quoted(names[code])}" for code in labelled[:5])
    remark = (
        f"is read as numbers, since only some of its values have labels ({listed}). "
        "Give --na for a code that means missing, or --categorical."
    )
    return numbers, (remark,)
