"""Runs of rows as they are spilled: text is parsed once, and nothing is yet decided about it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from berkson.tables.reading import cells as convert
from berkson.tables.reading.options import Conventions
from berkson.tables.reading.part import Batch, Cells
from berkson.tables.reading.summary import Form, form_of, parsed

_WRITTEN_AS_A_CODE = r"^\s*(\+|-?0[0-9])|[eE]"  # "+44", "007", "1E5": the number is not the text


@dataclass
class Piece:
    rows: Any  # the number by which a user would find each row
    where: str  # such as " of march.csv"
    notices: Sequence[str] = ()
    cells: dict[str, Cells] = field(default_factory=dict)  # numbers, `Plain` or `Texts`
    forms: dict[str, Form] = field(default_factory=dict)
    # The columns whose text was parsed and dropped, and whether the numbers still name its levels.
    keeps_names: dict[str, bool] = field(default_factory=dict)

    def place(self, position: int) -> str:
        return f"row {self.rows[position]}{self.where}"


def piece_of(
    batch: Batch, as_text: Mapping[str, bool], where: str, conventions: Conventions
) -> Piece:
    """`as_text` names the batch's columns, and says which of them must stay unparsed."""
    piece = Piece(batch.rows, where)
    for name, cells in zip(as_text, batch.cells, strict=True):
        cells = cells if as_text[name] else parsed(cells, conventions)
        piece.forms[name] = form_of(cells, conventions)
        if isinstance(cells, convert.Plain):
            piece.cells[name], piece.keeps_names[name] = _without_text(cells, conventions)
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


def _without_text(plain: convert.Plain, conventions: Conventions) -> tuple[convert.Plain, bool]:
    values, markers, texts = plain
    if (np.floor(values) < values).any():
        return convert.Plain(values, markers, ()), False
    largest = np.nanmax(np.abs(values), initial=0.0)
    keeps_names = (
        largest < 2**53
        and conventions.markers.issuperset(markers)
        and not pc.any(pc.match_substring_regex(texts, _WRITTEN_AS_A_CODE)).as_py()
    )
    compact: Any = values.astype(np.float32) if largest < 2**24 else values
    return convert.Plain(compact, markers, ()), bool(keeps_names)


def _compact(cells: Cells) -> Cells:
    """A copy that holds nothing but its own rows; a slice would be stored with all its buffer."""
    if isinstance(cells, np.ndarray):
        return cells
    if convert.is_number(cells) or pa.types.is_nested(cells.type):
        return pa.concat_arrays(getattr(cells, "chunks", [cells]))
    column = convert.distinct_texts(cells)
    return column._replace(codes=column.codes.astype(np.min_scalar_type(-2 - len(column.texts))))
