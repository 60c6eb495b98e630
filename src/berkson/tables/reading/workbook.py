"""Excel and OpenDocument workbooks."""

import re
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from berkson.errors import InputError
from berkson.tables.reading.columns import label
from berkson.tables.reading.layout import HEAD_ROWS, Grid, Row, is_blank
from berkson.tables.reading.options import ReadOptions
from berkson.tables.reading.part import Batch, Cells

_LIKE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


class Workbook(Grid):
    def __init__(self, path: Path, title: str, options: ReadOptions) -> None:
        super().__init__(title)
        try:
            with path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            sheet = self._choose_sheet(book, options.sheet)
            self.rows: list[Any] = sheet.to_python(skip_empty_area=False)
        except CalamineError as error:
            raise InputError(
                f"Cannot read {title} as a workbook ({error}). If it is really text, give "
                "--format csv."
            ) from error
        head = self.rows[: HEAD_ROWS + (options.header_row or 0)]
        self.lay_out([[_text(cell) for cell in row] for row in head], options, ".")
        self._fill_merged_cells(sheet.merged_cell_ranges or [])

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        first = self.first_row + 1
        body = self.without_footer(self.rows[self.first_row :], first)
        # A row that opens with a number, or with most text, is neither blank nor the header again.
        opening, name = self.fields[0], self.header_cells[self.fields[0]]
        kept = [
            at
            for at, row in enumerate(body)
            if type(cell := row[opening]) is float
            or (name not in (text := str(cell)) and text.strip())
            or ((every_row or not is_blank(row)) and not self.repeats_header(row))
        ]
        rows = body if len(kept) == len(body) else [body[at] for at in kept]
        cells = [_column(list(map(itemgetter(self.fields[at]), rows))) for at in positions]
        yield Batch(cells, [first + at for at in kept])

    def _fill_merged_cells(self, ranges: list[Any]) -> None:
        """A value that is merged down a column is shown for, and belongs to, each of its rows."""
        for (top, left), (bottom, right) in ranges:
            if left == right and self.first_row <= top < len(self.rows) and left < self.width:
                for row in self.rows[top : bottom + 1]:
                    row[left] = self.rows[top][left]

    def _choose_sheet(self, book: CalamineWorkbook, wanted: str | None) -> Any:
        names = book.sheet_names
        listed = ", ".join(map(repr, names))
        if wanted is not None:
            known = {str(number): name for number, name in enumerate(names, start=1)}
            known |= {name.strip().casefold(): name for name in names}
            if (name := known.get(str(wanted).strip().casefold())) is None:
                raise InputError(f"{self.title} has no sheet {wanted!r}. It has {listed}.")
            return book.get_sheet_by_name(name, load_merged_cells=True)
        sheets = [
            book.get_sheet_by_name(about.name, load_merged_cells=True)
            for about in book.sheets_metadata
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
        ]
        if not sheets:
            raise InputError(f"{self.title} has no visible sheet. Give --sheet: it has {listed}.")
        # A sheet of notes is small beside the data; among comparable sheets the first is meant.
        largest = max(sheet.height * sheet.width for sheet in sheets)
        chosen = next(sheet for sheet in sheets if sheet.height * sheet.width * 5 >= largest)
        if sum(sheet.height > 0 for sheet in sheets) > 1:
            self.note(
                f"Read sheet {chosen.name!r} of {self.title}, which has {listed}. "
                "Give --sheet for another."
            )
        return chosen


def _column(cells: Row) -> Cells:
    types = set(map(type, cells))
    if types <= {float, int} or all(type(cell) in (float, int) or cell == "" for cell in cells):
        return np.array([np.nan if cell == "" else cell for cell in cells], dtype=np.float64)
    return pa.array(cells if types == {str} else list(map(_text, cells)), pa.string())


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = label(cell)
    # A stored 1.234 is not in doubt, even among typed text that groups thousands with points.
    return text + "0" if _LIKE_THOUSANDS.fullmatch(text) else text
