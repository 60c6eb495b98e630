"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    CellErrorType,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from berkson.errors import InputError
from berkson.tables.reading.columns import label
from berkson.tables.reading.file import File
from berkson.tables.reading.layout import HEAD_ROWS, Grid, Row, is_blank
from berkson.tables.reading.options import ReadOptions
from berkson.tables.reading.part import Batch, Cells

_LIKE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"


class Workbook(Grid):
    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file.title)
        with file.reading("a workbook"), file.binary() as stream:
            try:
                book = CalamineWorkbook.from_filelike(stream)
            except CalamineError as error:  # which does not say why no format fits
                raise InputError(
                    f"Cannot read {self.title} as a workbook. If it is encrypted, save a copy "
                    "without the password. If it is really text, give --format csv."
                ) from error
            stream.seek(0)
            archive = zipfile.ZipFile(stream) if stream.read(2) == b"PK" else None
            ods = archive if archive and "content.xml" in archive.namelist() else None
            load = partial(book.get_sheet_by_name, load_merged_cells=not ods)
            sheet = self._choose_sheet(book, load, options.sheet)
            self.rows: list[Any] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            merged = self._complete_ods(ods, sheet.name) if ods else sheet.merged_cell_ranges
        head = self.rows[: HEAD_ROWS + (options.header_row or 0)]
        self.lay_out([[_text(cell) for cell in row] for row in head], options, ".")
        self._presumes_point = options.decimal is None and self.decimal == "."
        self._fill_merged_cells(merged)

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
        cells = [self._column(at, rows) for at in positions]
        yield Batch(cells, [first + at for at in kept])

    def _column(self, position: int, rows: list[Row]) -> Cells:
        cells = list(map(itemgetter(self.fields[position]), rows))
        types = set(map(type, cells))
        if CellError in types:
            errors = [cell.value for cell in cells if type(cell) is CellError]
            self.note(
                f"Column {self.names[position]!r} of {self.title} has a spreadsheet error in "
                f"{len(errors):,} of its cells ({', '.join(dict.fromkeys(errors))}), "
                "read as missing."
            )
            cells = ["" if type(cell) is CellError else cell for cell in cells]
        typed = (
            [cell for cell in cells if type(cell) is str and "." in cell] if str in types else []
        )
        if typed and self._presumes_point and all(map(_LIKE_THOUSANDS.fullmatch, typed)):
            self.note(
                f"Column {self.names[position]!r} of {self.title} has text such as {typed[0]!r}. "
                "The point is read as a decimal mark: if it separates thousands, give --decimal ,"
            )
        if types <= {float, int} or all(type(cell) in (float, int) or cell == "" for cell in cells):
            return np.array([np.nan if cell == "" else cell for cell in cells], dtype=np.float64)
        return pa.array(cells if types == {str} else list(map(_text, cells)), pa.string())

    def _complete_ods(self, archive: zipfile.ZipFile, sheet: str) -> list[Any]:
        """Mark an OpenDocument sheet's errors and list its merged cells, which calamine omits."""
        content = archive.read("content.xml")
        if b"number-rows-spanned" not in content and b'value-type="error"' not in content:
            return []
        tables = ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table")
        table = next(table for table in tables if table.get(f"{_ODS_TABLE}name") == sheet)
        merged = []
        for at, row in _repeated(table.iter(f"{_ODS_TABLE}table-row"), "rows", len(self.rows)):
            for field, cell in _repeated(row, "columns", len(self.rows[at])):
                if cell.get(_ODS_TYPE) == "error":
                    shown = "".join(cell.itertext()).strip()
                    self.rows[at][field] = CellError(CellErrorType.Other, shown)
                if (height := _count(cell, "rows-spanned")) > 1:
                    corner = at + height - 1, field + _count(cell, "columns-spanned") - 1
                    merged.append(((at, field), corner))
        return merged

    def _fill_merged_cells(self, ranges: list[Any]) -> None:
        """A value that is merged down a column is shown for, and belongs to, each of its rows."""
        for (top, left), (bottom, right) in ranges:
            if left == right and self.first_row <= top < len(self.rows) and left < self.width:
                for row in self.rows[top : bottom + 1]:
                    row[left] = self.rows[top][left]

    def _choose_sheet(self, book: CalamineWorkbook, load: Any, wanted: str | None) -> Any:
        names = book.sheet_names
        listed = ", ".join(map(repr, names))
        if wanted is not None:
            known = {str(number): name for number, name in enumerate(names, start=1)}
            known |= {name.strip().casefold(): name for name in names}
            if (name := known.get(str(wanted).strip().casefold())) is None:
                raise InputError(f"{self.title} has no sheet {wanted!r}. It has {listed}.")
            return load(name)
        sheets = [
            load(about.name)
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


def _count(element: Any, what: str) -> int:
    return int(element.get(f"{_ODS_TABLE}number-{what}", 1))


def _repeated(elements: Iterable[Any], axis: str, limit: int) -> Iterator[tuple[int, Any]]:
    """Number the rows or cells of an OpenDocument sheet, where one stands for a run of its like."""
    runs = (repeat(element, _count(element, f"{axis}-repeated")) for element in elements)
    return enumerate(islice(chain.from_iterable(runs), limit))


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return cell.value if isinstance(cell, CellError) else str(cell)
    text = label(cell)
    # A stored 1.234 is not in doubt, even among typed text that groups thousands with points.
    return text + "0" if _LIKE_THOUSANDS.fullmatch(text) else text
