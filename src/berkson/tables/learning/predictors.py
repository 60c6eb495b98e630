"""Choosing the predictors when the user names only the outcome."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice

from berkson.errors import InputError
from berkson.tables.formula.terms import quote_name
from berkson.tables.reading.columns import Factor, FactorDigest, Numbers, TypedColumn, TypedTable
from berkson.tables.reading.dates import holds_dates
from berkson.tables.reading.kinds import rarely_repeat
from berkson.tables.reading.options import Use
from berkson.tables.reading.source import Source
from berkson.tables.reading.summary import ROWS_PER_LEVEL

# Without a penalty, a factor with more levels than this is used only when it is asked for by name.
MAX_AUTOMATIC_LEVELS = 1_000

_LATEST_YEAR = 3000  # consecutive numbers above it are identifiers under any name

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")
_IDENTIFIER_WORDS = frozenset(["id", "ids", "uid", "uuid", "identifier", "mrn", "编号"])
# Whole numbers that never repeat are identifiers under a name such as "case no" or "record".
_SERIAL_NAME = re.compile(
    r"(.+ (key|no|nr|num|number)|(patient|record|row|serial|subject|unnamed))"
)
# Under these names they are identifiers if they also run consecutively. A dose or year is not.
_COUNTER_NAME = re.compile(
    r"case|customer|employee|idx|index|member|n|no|nr|num|number|obs|observation|participant"
    r"|person|respondent|rownames|sample|student|"
)


def target_formula(
    source: Source,
    target: str,
    features: Sequence[str] | None,
    excluded: Collection[str],
    penalised: bool = False,
) -> tuple[str, list[str]]:
    """The formula for an outcome and its `features`, or else every usable column; and notices."""
    target = source.resolve(target)
    taken = {target, *map(source.resolve, excluded)}
    factors = set(source.options.categorical)
    notices: list[str] = []
    if features is not None:
        if clash := taken.intersection(features):
            raise InputError(
                f"{min(clash)!r} cannot be a feature: it is excluded or has another role."
            )
        source.load([*features, *taken])  # one pass over the file, not two
        # A column that was asked for by name is used even if it looks like dates or identifiers.
        # Digits may also be amounts, and the fit will ask which they are.
        table = source.inspect({target: Use(is_outcome=True)} | dict.fromkeys(features, Use()))
        factors.update(n for n in features if why_unusable(table[n]) not in (None, "codes"))
    elif source.sparse and taken == {target} and not factors:
        return f"{quote_name(target)} ~ .", []
    else:
        features, notices = choose_predictors(source, taken, penalised)
    if penalised:
        factors.update(numbered_factors(source, features))
    terms = [f"C({quote_name(name)})" if name in factors else quote_name(name) for name in features]
    return f"{quote_name(target)} ~ {' + '.join(terms) or '1'}", notices


def choose_predictors(
    source: Source, reserved: Collection[str], penalised: bool = False
) -> tuple[list[str], list[str]]:
    """The usable columns other than `reserved`, and notices that name the rest."""
    taken = {source.resolve(name) for name in reserved}
    names = [name for name in source.names if name not in taken]
    if source.sparse:
        return names, []
    declared = source.declared()
    source.load([*names, *taken])  # one pass over the file, not two
    table = source.inspect(names)
    source.require_rows(table.n_rows)
    chosen, large, left_out = [], [], defaultdict(list)
    for name, column in table.columns.items():
        reason = None if name in declared else _why_left_out(name, column, table)
        if reason and penalised and (n_levels := large_factor_levels(source, name, table, reason)):
            large.append(f"{name!r} ({n_levels:,} levels)")
            reason = None
        if reason:
            left_out[reason].append(name)
        else:
            chosen.append(name)
    listed = "; ".join(
        f"{', '.join(map(repr, columns))} ({reason})" for reason, columns in left_out.items()
    )
    if left_out and not chosen:
        raise InputError(f"No column can be a predictor: {listed}. Name some with --features.")
    notice = f"Left out {listed}. To use a column anyway, name it in --features or --categorical."
    kept = f"Kept {', '.join(large)}: the penalty allows a coefficient for every level."
    return chosen, [notice] * bool(left_out) + [kept] * bool(large)


def large_factor_levels(source: Source, name: str, table: TypedTable, reason: str) -> int:
    """The levels of a column that only a penalty can use; 0 if nearly every row has its own."""
    column = table[name]
    is_codes = reason in ("identifier", "codes") or reason.endswith(" levels")
    if not is_codes or column.n_present * 10 < table.n_rows:
        return 0
    if isinstance(column, Numbers):
        if column.n_distinct * ROWS_PER_LEVEL > column.n_present:
            return 0
        column = source.inspect([name], [name])[name]  # as floats, long numbers may coincide
    n_levels = len(column.kind.levels or ())
    is_listed = not isinstance(column, FactorDigest) or column.is_complete
    return n_levels * (is_listed and n_levels * ROWS_PER_LEVEL <= column.n_present)


def numbered_factors(source: Source, names: Sequence[str]) -> list[str]:
    """Those of these columns whose numbers name the levels of a large factor, as user_id's do."""
    table = source.inspect([] if source.sparse else filter(is_named_as_identifier, names))
    return [
        name
        for name, column in table.columns.items()
        if isinstance(column, Numbers)
        and large_factor_levels(source, name, table, _why_not_numbers(name, column, False) or "")
    ]


def why_unusable(column: TypedColumn) -> str | None:
    """What a text column is, if it could not serve as a factor even when named in a formula."""
    if not isinstance(column, Factor):
        return None
    if column.unusable or holds_dates(column.levels):
        return column.unusable or "dates"
    return (
        kind_of_text(column.levels) if rarely_repeat(len(column.levels), column.n_present) else None
    )


def _why_left_out(name: str, column: TypedColumn, table: TypedTable) -> str | None:
    n_present = column.n_present + column.n_problems
    if not n_present:
        return "empty"
    if isinstance(column, Factor):
        reason = why_unusable(column) or _why_not_factor(words_in(name), column, n_present)
    else:
        reason = _why_not_numbers(name, column, len(table.columns) == 1)
    # Such a column would take nearly every row out of the fit with it.
    return reason or ("over 90% empty" if n_present * 10 < table.n_rows else None)


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def is_named_as_identifier(name: str) -> bool:
    words = words_in(name)
    is_serial = _SERIAL_NAME.fullmatch(" ".join(words)) or _COUNTER_NAME.fullmatch(" ".join(words))
    return bool(words and is_serial) or not _IDENTIFIER_WORDS.isdisjoint(words)


def _why_not_factor(words: list[str], column: Factor, n_present: int) -> str | None:
    n_levels = len(column.levels)
    rows_per_level = n_present / n_levels
    if n_levels == 1:
        return "one value only"
    if (
        (n_levels > 3 and rows_per_level < ROWS_PER_LEVEL)
        or (n_levels > 20 and (rows_per_level < 3 or not _IDENTIFIER_WORDS.isdisjoint(words)))
        or (n_levels > 100 and rows_per_level < 10)
    ):
        return kind_of_text(column.levels)
    return f"{n_levels:,} levels" if n_levels > MAX_AUTOMATIC_LEVELS else None


def _why_not_numbers(name: str, column: Numbers, is_only_column: bool) -> str | None:
    reasons = column.problems.values()
    if (
        reasons
        and len(set(islice(reasons, 1000))) > 10
        and column.n_problems * 9 > column.n_present
    ):
        return None if any("--decimal" in text for text in reasons) else "numbers mixed with text"
    if is_only_column or not len(column.values) or (first := column.values.item(0)) % 1 > 0:
        return None
    words = words_in(name)
    spoken, is_called_id = " ".join(words), not _IDENTIFIER_WORDS.isdisjoint(words)
    is_serial, may_count = _SERIAL_NAME.fullmatch(spoken), _COUNTER_NAME.fullmatch(spoken)
    if first <= _LATEST_YEAR and not (is_called_id or is_serial or may_count):
        return None  # nearly every column, without a look at its rows
    values = column.values[~column.missing]
    if (values[:1000] != values[:1000].round()).any() or column.n_present < 5:
        return None
    low, high = values.min(), values.max()
    is_day_count = low >= 10_000 and high <= 80_000  # a spreadsheet's days from 1927 to 2119
    if ("date" in words or "dob" in words) and (
        is_day_count or (low >= 19000101 and high <= 21001231)
    ):
        return "dates"
    is_counter = high - low + 1 == column.n_present and (low > _LATEST_YEAR or may_count)
    if not (is_counter or is_called_id or is_serial):
        return None
    if high > 2**53:  # As floats, such long numbers are no longer distinct.
        return "identifier"
    n_distinct = column.n_distinct
    is_identifier = n_distinct == column.n_present or (is_called_id and n_distinct > 20)
    return "identifier" if is_identifier else None


def kind_of_text(levels: Sequence[str]) -> str:
    sample = levels[:100]
    if all(map(str.isdigit, sample)):
        return "codes"
    return "free text" if sum(" " in text for text in sample) * 2 > len(sample) else "identifier"
