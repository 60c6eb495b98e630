"""Runs of rows as they are spilled: text is parsed once, and nothing is yet decided about it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from berkson.tables.reading import cells as convert
from berkson.tables.reading.options import Conventions
from berkson.tables.reading.part import Batch, Cells

_EXACT_INTEGERS = 2**53
_WRITTEN_AS_A_CODE = r"^\s*(\+|-?0[0-9])|[eE]"  # "+44", "007", "1E5": the number is not the text


@dataclass
class Piece:
    rows: Any  # the number by which a user would find each row
    where: str  # such as " of march.csv"
    notices: Sequence[str] = ()
    cells: dict[str, Cells] = field(default_factory=dict)  # numbers, or an Arrow dictionary
    markers: dict[str, dict[str, int]] = field(default_factory=dict)  # of text that was parsed
    categories: set[str] = field(default_factory=set)  # columns whose order of levels was given

    def place(self, position: int) -> str:
        return f"row {self.rows[position]}{self.where}"

    def holds_text(self, name: str) -> bool:
        return convert.is_category(self.cells[name])


def piece_of(batch: Batch, names: Sequence[str], where: str, conventions: Conventions) -> Piece:
    piece = Piece(batch.rows, where)
    for name, cells in zip(names, batch.cells, strict=True):
        if convert.is_category(cells):
            piece.categories.add(name)
        if not conventions.has_types and (plain := _as_numbers(cells, conventions)):
            piece.cells[name], piece.markers[name] = plain
        else:
            piece.cells[name] = _compact(cells)
    return piece


def regrouped(batches: Iterable[Batch], n_rows: int) -> Iterator[Batch]:
    """The same rows in batches of at most `n_rows`, of which all but the last are half full."""
    waiting: list[Batch] = []
    for batch in batches:
        for start in range(0, len(batch.rows), n_rows):
            run = slice(start, start + n_rows)
            part = Batch([cells[run] for cells in batch.cells], batch.rows[run])
            if sum(len(other.rows) for other in waiting) + len(part.rows) > n_rows:
                yield _joined(waiting)
                waiting = []
            waiting.append(part)
    if waiting:
        yield _joined(waiting)


def _joined(batches: list[Batch]) -> Batch:
    cells = zip(*(batch.cells for batch in batches), strict=True)
    first, last = batches[0].rows[0], batches[-1].rows[-1]
    rows: Any = range(first, last + 1)
    if len(rows) != sum(len(batch.rows) for batch in batches):
        rows = np.concatenate([batch.rows for batch in batches])
    return Batch([convert.concatenate(column) for column in cells], rows)


def _as_numbers(cells: Cells, conventions: Conventions) -> tuple[Any, dict[str, int]] | None:
    """Plain numerals, unless their text would be missed if the column proved to hold categories."""
    plain = convert.plain_numbers(cells, conventions.decimal)
    if plain is None or (plain.markers and conventions.na is not None):
        return None
    values, markers, _ = plain
    if (np.floor(values) < values).any():
        return values, markers
    largest = np.nanmax(np.abs(values), initial=0.0)
    if (
        largest >= _EXACT_INTEGERS
        or pc.any(pc.match_substring_regex(cells, _WRITTEN_AS_A_CODE)).as_py()
    ):
        return None
    return values.astype(np.float32) if largest < 2**24 else values, markers


def _compact(cells: Cells) -> Cells:
    """A copy that holds nothing but its own rows; a slice would be stored with all its buffer."""
    if isinstance(cells, np.ndarray):
        return cells
    if convert.is_number(cells):
        return pa.concat_arrays(getattr(cells, "chunks", [cells]))
    column = convert.distinct_texts(cells)
    codes = column.codes.astype(np.min_scalar_type(-1 - len(column.texts)))
    texts = pa.array(column.texts, pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), texts)
