"""Whole-column conversions of cells, before any judgement of what they mean."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from berkson.tables.reading.columns import label
from berkson.tables.reading.levels import Codes, count_codes
from berkson.tables.reading.markers import USUAL_MARKERS
from berkson.tables.reading.part import Cells, Labelled

Key = TypeVar("Key")

_TEXT_TYPES = (pa.string(), pa.large_string())
_SHORT = 1_000  # rows, up to which a call to Arrow costs about as much as its work on a column
_COLUMNS_AT_ONCE = 100


@cache
def _markers() -> Any:
    return pa.array(sorted(USUAL_MARKERS))


class Texts(NamedTuple):
    """A column as its distinct texts. Code -1 is a null."""

    codes: Codes
    texts: list[str]
    known_counts: list[int] | None = None  # of each text, where `codes` only stand in for the rows

    def counts(self) -> list[int]:
        return self.known_counts or count_codes(self.codes, len(self.texts))


class Plain(NamedTuple):
    values: NDArray[np.float64]
    markers: dict[str, int]  # how often each was met
    texts: Any  # as they were parsed

    @property
    def has_leading_zeros(self) -> bool:
        """Whether any is written like 007."""
        starts = pc.starts_with(self.texts, "0")
        starts = starts.fill_null(False) if starts.null_count else starts
        return bool((starts.to_numpy(zero_copy_only=False) & (self.values >= 1)).any())


def is_text(cells: Cells) -> bool:
    return isinstance(cells, pa.Array | pa.ChunkedArray) and cells.type in _TEXT_TYPES


def is_category(cells: Cells) -> bool:
    return isinstance(cells, pa.Array | pa.ChunkedArray) and pa.types.is_dictionary(cells.type)


def is_boolean(cells: Cells) -> bool:
    if isinstance(cells, np.ndarray):
        return bool(cells.dtype.kind == "b")
    return not isinstance(cells, Labelled) and bool(pa.types.is_boolean(cells.type))


def to_arrow(cells: Cells) -> Any:
    if isinstance(cells, Labelled):
        codes = cells.codes.tolist()
        texts = [None if code != code else cells.labels.get(code, label(code)) for code in codes]
        return pa.array(texts, pa.string())
    return pa.array(cells, from_pandas=True) if isinstance(cells, np.ndarray) else cells


def to_strings(cells: Cells) -> Any:
    """Any column as an Arrow array of text."""
    array = to_arrow(cells)
    if is_text(array):
        return array
    kind = array.type.value_type if is_category(array) else array.type
    is_exact = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_date)
    if kind in _TEXT_TYPES or any(is_kind(kind) for is_kind in is_exact):
        return array.cast(pa.string())
    if getattr(kind, "unit", "") == "ns" and _has_nanoseconds(array.cast(kind)):
        return array.cast(kind).cast(pa.string())  # Python's own types stop at microseconds
    if pa.types.is_timestamp(kind) and kind.tz is None:  # as str() writes them, but far sooner
        texts = array.cast(kind).cast(pa.timestamp("us")).cast(pa.string())
        return pc.replace_substring(texts, ".000000", "")
    values = array.to_pylist()
    # NaN is the one value that differs from itself.
    texts = [None if value is None or value != value else label(value) for value in values]
    return pa.array(texts, pa.string())


def _has_nanoseconds(times: Any) -> bool:
    return bool((times.cast(pa.int64()).drop_null().to_numpy() % 1000).any())


def concatenate(pieces: Sequence[Cells]) -> Cells:
    if len(pieces) == 1:
        return pieces[0]
    if all(isinstance(piece, Labelled) for piece in pieces):
        labels = {code: text for piece in pieces for code, text in piece.labels.items()}
        # Files may give one code different labels, and then only the labels can be trusted.
        if all(piece.labels.items() <= labels.items() for piece in pieces):
            return Labelled(np.concatenate([piece.codes for piece in pieces]), labels)
    arrays = [to_arrow(piece) for piece in pieces]
    if len({array.type for array in arrays}) > 1:
        numbers = [stored_numbers(array) for array in arrays]
        if all(values is not None for values in numbers):
            return np.concatenate(numbers)  # type: ignore[arg-type]
        arrays = [to_strings(array).cast(pa.large_string()) for array in arrays]
    chunks = [chunk for array in arrays for chunk in getattr(array, "chunks", [array])]
    return pa.chunked_array(chunks, arrays[0].type)


def distinct_texts(cells: Cells) -> Texts:
    """The column's distinct values as text without outer spaces, in a category's own order."""
    array = to_arrow(cells)
    if not is_category(array):
        is_hashable = not pa.types.is_nested(array.type) and not pa.types.is_null(array.type)
        array = pc.dictionary_encode(array if is_hashable else to_strings(array))
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    indices = array.indices.cast(pa.int32())
    codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    texts = to_strings(array.dictionary).to_pylist()
    return Texts(codes, [(text or "").strip().strip("\0\x1a") for text in texts])


def stored_numbers(cells: Cells) -> NDArray[np.float64] | None:
    """The values of a column that is stored as numbers or booleans."""
    if isinstance(cells, np.ndarray):
        return cells.astype(np.float64, copy=False)
    if isinstance(cells, Labelled):
        return cells.codes
    return _to_floats(cells) if is_number(cells) else None


def is_number(array: Any) -> bool:
    kind = array.type
    return bool(_is_native(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind))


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
        cells = pc.if_else(marked, pa.scalar(None, cells.type), cells)
    if decimal != "." and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    if decimal == ",":
        cells = pc.replace_substring(cells, ",", ".")
    values = _parse_floats(cells)
    return None if values is None else Plain(values, counts, cells)


def parsed_together(columns: Mapping[Key, Cells], decimal: str) -> dict[Key, Cells]:
    """The numbers of some short columns of plain numerals, a run of them to each call."""
    if len(columns) < _COLUMNS_AT_ONCE // 5:
        return {}
    short = [key for key, cells in columns.items() if is_text(cells) and 0 < len(cells) <= _SHORT]
    parsed: dict[Key, Cells] = {}
    for start in range(0, len(short), _COLUMNS_AT_ONCE):
        run = short[start : start + _COLUMNS_AT_ONCE]
        plain = plain_numbers(concatenate([columns[key] for key in run]), decimal)
        if plain and not plain.markers and not plain.has_leading_zeros:
            parsed.update(zip(run, plain.values.reshape(len(run), -1), strict=True))
    return parsed


def _parse_floats(texts: Any) -> NDArray[np.float64] | None:
    try:
        return _to_floats(texts)
    except pa.ArrowInvalid:
        return None


def _to_floats(array: Any) -> NDArray[np.float64]:
    floats = array if _is_native(array.type) else array.cast(pa.float64(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False), dtype=np.float64)
