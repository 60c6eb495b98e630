"""Whole-column conversions of cells, before any judgement of what they mean."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from berkson.tables.reading.arrow_arrays import from_numpy, from_strings, to_numpy
from berkson.tables.reading.columns import label
from berkson.tables.reading.dates import duration_label
from berkson.tables.reading.levels import Codes, count_codes, recode
from berkson.tables.reading.markers import GAPS_IN_NUMBERS
from berkson.tables.reading.options import Conventions
from berkson.tables.reading.part import Cells, LabelledCodes

Key = TypeVar("Key")

_ARRAYS = (pa.Array, pa.ChunkedArray)
_TEXT_TYPES = (pa.string(), pa.large_string())
_SHORT = 1_000  # rows, up to which a call to Arrow costs about as much as its work on a column
_WORTH_SORTING = 5_000
_COLUMNS_AT_ONCE = 100
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@cache
def _markers() -> Any:
    return from_strings(sorted(GAPS_IN_NUMBERS))


class Texts(NamedTuple):
    """A column as its distinct texts. Code -1 is a null."""

    codes: Codes
    texts: list[str]
    orders: tuple[tuple[str, ...], ...] = ()  # a category's levels, as each chunk lists them
    is_ordinal: bool = False

    def counts(self) -> list[int]:
        return count_codes(self.codes, len(self.texts))


class Plain(NamedTuple):
    values: NDArray[np.float64]
    markers: dict[str, int]  # how often each was met
    texts: Any  # as they were parsed

    @property
    def has_leading_zeros(self) -> bool:
        """Whether any is written like 007."""
        starts = pc.starts_with(self.texts, "0")
        return bool((to_numpy(starts, False) & (self.values >= 1)).any())


def _is(cells: Cells, test: Callable[[Any], bool]) -> bool:
    return isinstance(cells, _ARRAYS) and test(cells.type)


def is_text(cells: Cells) -> bool:
    return _is(cells, _TEXT_TYPES.__contains__)


def is_duration(cells: Cells) -> bool:
    return _is(cells, pa.types.is_duration)


def are_gaps(cells: Cells) -> bool:
    """Whether a text column holds only markers of missing numbers."""
    return is_text(cells) and all(
        pc.all(pc.is_in(pc.ascii_trim_whitespace(run), _markers())).as_py()
        for run in (cells[:20], cells)
    )


def to_arrow(cells: Cells) -> Any:
    if isinstance(cells, LabelledCodes):
        codes = cells.codes.tolist()
        texts = [None if code != code else cells.labels.get(code, label(code)) for code in codes]
        return from_strings(texts)
    if not isinstance(cells, np.ndarray):
        return cells
    is_usual = cells.dtype.isnative and cells.dtype != np.longdouble
    return from_numpy(cells if is_usual else cells.astype(np.float64))


def to_strings(cells: Cells) -> Any:
    """Any column as an Arrow array of text."""
    array = to_arrow(cells)
    if is_text(array):
        return array
    if pa.types.is_dictionary(array.type):
        return to_strings(array.cast(array.type.value_type))
    kind, types = array.type, pa.types
    if types.is_integer(kind) or types.is_date(kind):
        return array.cast(pa.string())
    if types.is_timestamp(kind) or types.is_time(kind):  # as str() writes them, but far sooner
        written = pc.replace_substring_regex(array.cast(pa.string()), r"\.0+($|[-+Z])", r"\1")
        if getattr(kind, "tz", None) is None:
            return written
        written = pc.replace_substring(written, "Z", "+0000")
        return pc.replace_substring_regex(written, "([0-9][0-9])$", r":\1")
    values: list[Any]
    if types.is_duration(kind):
        scale, lengths = _NANOSECONDS[kind.unit], array.cast(pa.int64()).to_pylist()
        values = [None if length is None else duration_label(length * scale) for length in lengths]
    elif types.is_floating(kind):
        values = list(to_numpy(array))  # a float32 keeps its own shortest digits
    elif types.is_decimal(kind):
        values = [None if value is None else f"{value:f}" for value in array.to_pylist()]
    else:
        values = array.to_pylist()
    # NaN is the one value that differs from itself.
    texts = [None if value is None or value != value else label(value) for value in values]
    return from_strings(texts)


def concatenate(pieces: Sequence[Cells]) -> Cells:
    if len(pieces) == 1:
        return pieces[0]
    if all(isinstance(piece, LabelledCodes) for piece in pieces):
        labels = {code: text for piece in pieces for code, text in piece.labels.items()}
        # Files may give one code different labels, and then only the labels can be trusted.
        if all(piece.labels.items() <= labels.items() for piece in pieces):
            return LabelledCodes(np.concatenate([piece.codes for piece in pieces]), labels)
    arrays = [to_arrow(piece) for piece in pieces]
    if len({array.type for array in arrays}) > 1:
        arrays = [to_strings(array).cast(pa.large_string()) for array in arrays]
    chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
    return pa.chunked_array(chunks, arrays[0].type)


def distinct_texts(cells: Cells, for_levels: bool = False) -> Texts:
    """The column's distinct values as text without outer spaces.

    Many texts `for_levels` are sorted, which Arrow does far sooner than Python would.
    """
    if isinstance(cells, Texts):
        return cells
    array = to_arrow(cells.values if isinstance(cells, Plain) else cells)
    if not pa.types.is_dictionary(array.type):
        is_hashable = not pa.types.is_nested(array.type) and not pa.types.is_null(array.type)
        encoded = pc.dictionary_encode(array if is_hashable else to_strings(array))
        return Texts(*_codes_and_texts(encoded, for_levels))
    listings: list[Any] = []
    for chunk in getattr(array, "chunks", [array]):
        if not listings or not chunk.dictionary.equals(listings[-1]):
            listings.append(chunk.dictionary)
    codes, texts = _codes_and_texts(array)
    orders = map(_stripped, listings) if len(listings) > 1 else [texts]
    return Texts(codes, texts, tuple(map(tuple, orders)), array.type.ordered)


def _codes_and_texts(array: Any, sort: bool = False) -> tuple[Codes, list[str]]:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    indices = array.indices.cast(pa.int32())
    codes = to_numpy(indices, -1)
    values = array.dictionary
    if sort and len(values) > _WORTH_SORTING and (is_text(values) or is_number(values)):
        order = pc.sort_indices(values)
        ranks = np.empty(len(values), np.int32)
        ranks[to_numpy(order)] = np.arange(len(values))
        codes, values = recode(codes, ranks), values.take(order)
    return codes, _stripped(values)


def _stripped(values: Any) -> list[str]:
    texts = pc.utf8_trim(pc.utf8_trim_whitespace(to_strings(values)), "\0\x1a")
    return [text or "" for text in texts.to_pylist()] if texts.null_count else texts.to_pylist()


def native_numbers(cells: Cells) -> NDArray[np.float64] | None:
    """The values of a column that is stored as integers or floats."""
    if isinstance(cells, np.ndarray):
        return None if cells.dtype.kind == "b" else _widened(cells)
    return _to_floats(cells) if _is(cells, _is_native) else None


def stored_numbers(cells: Cells) -> NDArray[np.float64] | None:
    """The values of a column that is stored as numbers or booleans; of durations, in days."""
    if isinstance(cells, np.ndarray):
        return _widened(cells)
    if isinstance(cells, Plain):
        return cells.values.astype(np.float64, copy=False)
    if isinstance(cells, LabelledCodes):
        return cells.codes
    if is_duration(cells):
        return _to_floats(cells.cast(pa.int64())) / (86_400e9 / _NANOSECONDS[cells.type.unit])
    # Arrow's own cast of a decimal makes 0.70 into 0.7000000000000001.
    if _is(cells, pa.types.is_decimal):
        return _to_floats(cells.cast(pa.string()))
    return _to_floats(cells) if is_number(cells) else None


def _widened(values: NDArray[Any]) -> NDArray[np.float64]:
    """As float64, where a float32 column of short decimals such as 0.1 equals its text.

    Each row of a matrix is a column.
    """
    wide = values.astype(np.float64, copy=False)
    if values.dtype != np.float32:
        return wide
    sample = np.nan_to_num(wide[..., :: wide.shape[-1] // 100 + 1], posinf=0, neginf=0)
    largest = np.abs(sample).max(axis=-1, keepdims=True, initial=0.1)
    scale = 10 ** np.maximum(5 - np.floor(np.log10(largest)), 0)  # for six digits
    short = np.rint(sample * scale) / scale
    is_short = (short.astype(np.float32) == sample).all(axis=-1, keepdims=True)
    if not (is_short & (short != sample)).any():
        return wide
    short = np.rint(wide * scale) / scale
    return np.where(is_short & (short.astype(np.float32) == values), short, wide)


def is_number(cells: Cells) -> bool:
    tests = _is_native, pa.types.is_boolean, pa.types.is_duration, pa.types.is_decimal
    return any(_is(cells, test) for test in tests)


def are_small(values: NDArray[np.float64]) -> bool:
    """Whether these may be the numbers of a question's options."""
    return not ((values < 1) | (values >= 30)).any()


def _is_native(kind: Any) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def plain_numbers(cells: Cells, decimal: str) -> Plain | None:
    """The values and the markers' counts, if a text column holds only plain numerals and markers.

    This is the fast way through nearly every column of numbers.
    """
    if not is_text(cells):
        return None
    # Each cell that a cast fails on is slow, so a long column's first cells are tried alone.
    start = plain_numbers(cells[:20], decimal) if len(cells) > 200 else Plain(np.empty(0), {}, ())
    if start is None:
        return None
    if decimal == "." and not start.markers:
        values = _parse_floats(cells)
        if values is not None and not np.isnan(values).any():
            return Plain(values, {}, cells)
    cells = pc.ascii_trim_whitespace(cells)
    marked = pc.is_in(cells, _markers())
    counts = {}
    if pc.any(marked).as_py():
        found = pc.value_counts(cells.filter(marked)).to_pylist()
        counts = {entry["values"]: entry["counts"] for entry in found}
        cells = pc.if_else(marked, pa.nulls(1, cells.type)[0], cells)
    if decimal != "." and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    if decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    values = _parse_floats(cells)
    return None if values is None else Plain(values, counts, cells)


def parsed_together(columns: Mapping[Key, Cells], conventions: Conventions) -> dict[Key, Cells]:
    """The numbers of many short columns of plain numerals or float32, a run to each call."""
    if len(columns) < _COLUMNS_AT_ONCE // 5:
        return {}
    parsed: dict[Key, Cells] = {}
    decimal, suits = conventions.decimal, _is_float32 if conventions.has_types else is_text
    short = [key for key, cells in columns.items() if suits(cells) and 0 < len(cells) <= _SHORT]
    for start in range(0, len(short), _COLUMNS_AT_ONCE):
        keys = short[start : start + _COLUMNS_AT_ONCE]
        run = [columns[key] for key in keys]
        if conventions.has_types:
            rows = [each if isinstance(each, np.ndarray) else to_numpy(each) for each in run]
            parsed.update(zip(keys, _widened(np.array(rows)), strict=True))
            continue
        plain = plain_numbers(concatenate(run), decimal)
        if plain and not plain.markers and not plain.has_leading_zeros:
            found = zip(keys, plain.values.reshape(len(run), -1), strict=True)
            parsed.update(each for each in found if decimal != "," or not are_small(each[1]))
    return parsed


def _is_float32(cells: Cells) -> bool:
    is_numpy = isinstance(cells, np.ndarray)
    return bool(cells.dtype == np.float32) if is_numpy else _is(cells, pa.types.is_float32)


def _parse_floats(texts: Any) -> NDArray[np.float64] | None:
    try:
        return _to_floats(texts)
    except pa.ArrowInvalid:
        return None


def _to_floats(array: Any) -> NDArray[np.float64]:
    floats = array if _is_native(array.type) else array.cast(pa.float64(), safe=False)
    return _widened(to_numpy(floats))
