"""Documents as plain text that fits a terminal. Names wrap; nothing is ever cut off."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from berkson.present.cells import Heading, Rows, format_cell, printable

GAP = "  "
# Columns shrink to these widths before the table splits into panels.
NARROWEST_TEXT = 16
LONGEST_WHOLE_WORD = 30
NARROWEST_INTERVAL = 22


def paragraph(text: str, width: int) -> str:
    return "\n".join(_wrap(printable(text), width))


def notice(text: str, width: int) -> str:
    return "\n".join(f"! {line}" for line in _wrap(printable(text), width - 2))


def table(
    title: str, columns: Sequence[Heading], rows: Rows, notes: Sequence[str], width: int
) -> str:
    heading = [paragraph(title, width)] if title else []
    grid = _table_lines(columns, rows, width)
    return "\n".join([*heading, *grid, *(paragraph(note, width) for note in notes)])


def _wrap(text: str, width: int) -> list[str]:
    """Like textwrap.wrap, but by the room that characters take: two cells for Chinese."""
    if cell_len(text) <= width:
        return [text]
    lines: list[str] = []
    for word in filter(None, text.split(" ")):  # a no-break space is an indent
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    return lines or [""]


class _TextColumn:
    def __init__(self, columns: Sequence[Heading], rows: Rows, position: int, room: int):
        column = columns[position]
        self.label = printable(column.label)
        self.cells = [format_cell(row[position], column.format) for row in rows]
        self.is_text = column.format == "text" or position == 0
        content = max(map(cell_len, [*self.cells, *self.label.split(), "--"]))
        self.width = min(max(content, cell_len(self.label)), room)
        word = max((cell_len(word) for cell in self.cells for word in cell.split()), default=0)
        if self.is_text:
            self.least = min(content, max(NARROWEST_TEXT, min(word, LONGEST_WHOLE_WORD)))
        else:
            self.least = min(content, max(NARROWEST_INTERVAL, word), room)
        self.content = content

    def slack(self) -> tuple[bool, bool, int]:
        """Headings of numbers wrap first, then the widest text, and intervals last."""
        return not self.is_text and self.width > self.content, self.is_text, self.width

    def pad(self, text: str) -> str:
        space = " " * (self.width - cell_len(text))
        return text + space if self.is_text else space + text


def _table_lines(columns: Sequence[Heading], rows: Rows, width: int) -> Iterator[str]:
    """Columns that do not fit continue below, in panels that repeat the row names."""
    room = max(width - LONGEST_WHOLE_WORD - len(GAP), NARROWEST_TEXT)
    panels = [[_TextColumn(columns, rows, 0, width)]]
    for position in range(1, len(columns)):
        column = _TextColumn(columns, rows, position, room)
        if sum(each.least + len(GAP) for each in panels[-1]) + column.least > width:
            is_p = columns[position].label == "p" and len(panels[-1]) > 2
            estimate = [panels[-1].pop()] if is_p else []  # a p-value alone would mean nothing
            panels.append([_TextColumn(columns, rows, 0, width), *estimate])
        panels[-1].append(column)
    for number, panel in enumerate(panels):
        if number:
            yield ""
        yield from _panel_lines(panel, width)


def _panel_lines(panel: list[_TextColumn], width: int) -> Iterator[str]:
    gaps = len(GAP) * (len(panel) - 1)
    while sum(column.width for column in panel) + gaps > width:
        loose = [column for column in panel if column.width > column.least]
        if not loose:
            break
        max(loose, key=_TextColumn.slack).width -= 1
    if any(column.label for column in panel):
        yield from _row_lines(panel, [column.label for column in panel])
    yield "-" * (sum(column.width for column in panel) + gaps)
    for row in zip(*(column.cells for column in panel), strict=True):
        yield from _row_lines(panel, row)


def _row_lines(panel: list[_TextColumn], cells: Sequence[str]) -> Iterator[str]:
    wrapped = [_wrap(cell, column.width) for column, cell in zip(panel, cells, strict=True)]
    for line in zip_longest(*wrapped, fillvalue=""):
        yield GAP.join(column.pad(text) for column, text in zip(panel, line, strict=True)).rstrip()
