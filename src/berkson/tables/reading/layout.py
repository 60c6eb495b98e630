"""Finding the table among the titles, units, blank rows and totals of a sheet or text file."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, filterfalse, zip_longest
from typing import Any

from berkson.errors import InputError
from berkson.tables.reading.markers import USUAL_MARKERS, WORDS_FOR_MISSING, marks_missing_number
from berkson.tables.reading.numerals import are_choices, decimal_mark, parse_numeral
from berkson.tables.reading.options import ReadOptions
from berkson.tables.reading.part import Part
from berkson.tables.reading.surveys import holds_import_tags, survey_header
from berkson.tables.wording import quoted

# The header and the file's conventions are judged from this many rows.
HEAD_ROWS = 200

_TOTAL = re.compile(
    r"((grand )?totals?|sum|mean|average|summe|gesamt|totale|totaal|итого|合计|总计|合計):?",
    re.IGNORECASE,
)

Row = Sequence[Any]


def filled_cells(row: Row) -> list[str]:
    return [text for cell in row if (text := str(cell).strip())]


def is_blank(row: Row) -> bool:
    return not any(map(str.strip, map(str, row)))


class Grid(Part):
    """A part made of rows of cells, of which only some are the table."""

    has_types = False

    def lay_out(self, head: list[list[str]], options: ReadOptions, presumed_decimal: str) -> None:
        """Set the names, their `fields` in a row, `first_row` (from 0) and the decimal mark."""
        head = [list(map(str.strip, row)) for row in head]
        if not any(map(any, head)):
            raise InputError(f"{self.title} is empty.")
        if options.header_row is None:
            header, self.first_row = self._find_header(head)
        elif options.header_row > len(head):
            raise InputError(f"{self.title} has no row {options.header_row} to be the header.")
        elif options.header_row:
            header, self.first_row = head[options.header_row - 1], options.header_row
            below = map(holds_import_tags, head[self.first_row : self.first_row + 2])
            self.first_row += max(compress((1, 2), below), default=0)
        else:
            self.first_row = self._below_titles(head)
            header = [f"x{field + 1}" for field in range(max(map(len, head[self.first_row :])))]
        body = head[self.first_row :]
        self.header_cells, self.width = header, len(header)
        self.fields = [
            field
            for field, name in enumerate(header)
            if name or any(row[field] for row in body if field < len(row))
        ]
        self.names = [header[field] or f"unnamed_{field + 1}" for field in self.fields]
        # A few thousand cells show the convention, however wide the table is.
        sample = [row[:500] for row in body[: 20 + 5_000 // max(self.width, 1)]]
        if presumed_decimal == "." and "," not in "".join(map("".join, sample)):
            sample.clear()  # nothing can speak for the comma
        columns = (set(cells) - USUAL_MARKERS for cells in zip_longest(*sample, fillvalue=""))
        # Tick-all answers such as "1,3" say nothing of it.
        numerals = map(parse_numeral, set().union(*filterfalse(are_choices, columns)))
        self.decimal = options.decimal or decimal_mark(numerals, presumed_decimal)

    def _find_header(self, head: list[list[str]]) -> tuple[list[str], int]:
        start = next(at for at, row in enumerate(head) if any(row))
        top = _Top([row[:100] for row in head[: start + 60]])
        header = top.header()
        # A survey's second row may be fuller than its first, and so be taken for the header.
        for at in dict.fromkeys([start, max(start, header - 1), header]):
            if (at == header or sum(map(bool, head[at])) > 1) and (
                found := survey_header(head[at:])
            ):
                names, n_rows = found
                self.note(
                    f"Read {self.title} as a survey export, whose answers start in row "
                    f"{at + n_rows + 1}, below its questions."
                )
                return names, at + n_rows
        if _looks_like_data(head[header]) or top.holds_values(header):
            raise InputError(
                f"{self.title} seems to have no header: row {header + 1} holds values, not names. "
                "Add one, or give --header-row 0 to call the columns x1, x2 and so on "
                f"(or --header-row {header + 1} if these are the names)."
            )
        if header > start:
            self.note(
                f"Took row {header + 1} of {self.title} as the header, and skipped what is above "
                f"it ({quoted(filled_cells(head[start])[0])})."
            )
        if top.holds_units(header + 1):
            self.note(f"Skipped row {header + 2} of {self.title}, which holds units, not data.")
            return head[header], header + 2
        return head[header], header + 1

    def _below_titles(self, head: list[list[str]]) -> int:
        """The first row of data where there is no header. A title is text, and has fewer cells."""
        width = Counter(len(row) for row in head if any(row)).most_common(1)[0][0]
        for at, row in enumerate(head):
            cells = filled_cells(row)
            if cells and (
                _is_bare_number(cells[0]) or (len(row) == width and len(cells) >= min(width, 2))
            ):
                if titles := [text for above in head[:at] for text in filled_cells(above)]:
                    self.note(
                        f"Skipped what is above row {at + 1} of {self.title} ({quoted(titles[0])})."
                    )
                return at
        return 0

    def repeats_header(self, row: Row) -> bool:
        """Whether this is the header again, as where files or printed pages were joined."""
        if len(self.fields) < 2 or not all(
            str(row[field]).strip().removeprefix("\ufeff") == self.header_cells[field]
            for field in self.fields
        ):
            return False
        self.note(f"Skipped the rows of {self.title} that repeat its header.")
        return True

    def without_footer(self, rows: list[Row], first_number: int) -> list[Row]:
        """The last rows of the file, less any blank rows, notes and totals that end them."""
        end = len(rows)
        while end and self.may_be_footer(rows[end - 1]):
            cells = filled_cells(rows[end - 1])
            if len(cells) > 1 and _names_a_level(rows, end - 1):
                break
            if cells:
                self.note(
                    f"Skipped row {first_number + end - 1} of {self.title} ({quoted(cells[0])}), "
                    "which is a total or a note, not data."
                )
            end -= 1
        return rows[:end]

    def may_be_footer(self, row: Row) -> bool:
        cells = filled_cells(row)
        if not cells or _TOTAL.fullmatch(cells[0]):
            return True
        if len(cells) > 1 or len(self.fields) == 1:
            return False
        is_prose = (
            len(self.fields) > 2 and " " in cells[0] and bool(str(row[self.fields[0]]).strip())
        )
        return len(row) == 1 or is_prose


class _Top:
    """The top left corner of a grid, and where its numbers are."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        self.n_filled = [sum(map(bool, row)) for row in rows]
        self.full = [at for at, n in enumerate(self.n_filled) if n * 2 > max(self.n_filled)] or [0]
        bare = set(filter(_is_bare_number, {cell for at in self.full for cell in rows[at]}))
        numbers = {
            at: {field for field, cell in enumerate(rows[at]) if cell in bare} for at in self.full
        }
        hits = Counter(field for fields in numbers.values() for field in fields)
        self.numeric = {field for field, count in hits.items() if count * 3 >= len(self.full) - 1}
        with_numbers = [at for at in self.full if numbers[at] & self.numeric]
        # "Rows, 189" above a narrow table has a number too, but a blank row or the header follows.
        self.first_data = next(
            (at for at in with_numbers if at + 1 in with_numbers or at + 1 == len(rows)),
            min(with_numbers, default=0),
        )

    def header(self) -> int:
        """The row above the numbers that names most columns; of equals, the first of a block.

        The first column does not count, since an index is saved without a name.
        """
        above = [
            at
            for at in self.full
            if at < self.first_data
            and not all(map(marks_missing_number, self._over_numbers(at)))
            and not any(map(_is_bare_number, self._over_numbers(at)))
        ]
        # A row that shares a category with later rows is data, whatever its number columns hold.
        above = above[:1] + [at for at in above[1:] if not self._recurs(at)]
        return max(
            above,
            key=lambda at: (len(set(self.rows[at][1:]) - {""}), self.n_filled[:at].count(0), -at),
            default=self.full[0],
        )

    def holds_values(self, at: int) -> bool:
        """Whether most of a row's cells are numbers among numbers, or levels of their columns."""
        row = self.rows[at]
        numbers = [cell for cell in self._over_numbers(at) if not marks_missing_number(cell)]
        if not all(map(_is_bare_number, numbers)):
            return False
        below = [other for other in self.rows[at + 1 :] if other[1:] != row[1:]]
        columns = [set(column) - {""} for column in zip_longest(*below, fillvalue="")]
        n_levels = sum(
            {cell} < column and not _is_bare_number(cell)
            for cell, column in zip(row, columns, strict=False)
        )
        # Text alone must all recur, since a column such as "male" may be named for a level.
        needed = self.n_filled[at] // 2 + 1 if numbers else max(3, self.n_filled[at])
        return n_levels > 0 and n_levels + len(numbers) >= needed

    def holds_units(self, at: int) -> bool:
        if at >= self.first_data or self._recurs(at):
            return False
        words = [
            cell
            for cell in self._over_numbers(at)
            if cell not in USUAL_MARKERS and cell.lower() not in WORDS_FOR_MISSING
        ]
        if not words or any(word.lstrip("<>≤≥=~ ")[:1].isdigit() for word in words):
            return False
        return len(words) > 1 or words[0].startswith(("(", "["))

    def _over_numbers(self, at: int) -> list[str]:
        return [cell for field, cell in enumerate(self.rows[at]) if field in self.numeric]

    def _recurs(self, at: int) -> bool:
        return any(
            cell and cell == other
            for row in self.rows[self.first_data :]
            for cell, other in zip(self.rows[at], row, strict=False)
        )


def _is_bare_number(cell: str) -> bool:
    if cell.isascii() and cell.removeprefix("-").replace(".", "", 1).isdigit():
        return True  # nearly every one, and far sooner
    numeral = parse_numeral(cell)
    return numeral is not None and not numeral.unit[:1].isalpha()


def _looks_like_data(row: list[str]) -> bool:
    """Whether a row's numbers are values. Years, wavelengths and 0, 1, 2 are names, and ordered."""
    numerals = [parse_numeral(cell) for cell in row if _is_bare_number(cell)]
    values = [numeral.value("") or numeral.with_point or 0.0 for numeral in numerals if numeral]
    if len(values) * 2 <= sum(map(bool, row)):
        return False
    is_ordered = sorted(set(values)) in (values, values[::-1])
    return not is_ordered or (
        len(values) == sum(map(bool, row)) and values != [*range(len(values))]
    )


def _names_a_level(rows: list[Row], at: int) -> bool:
    """Whether a word such as "average" that opens a row may be an ordinary value of its column."""
    field, word = next((f, cell) for f, cell in enumerate(rows[at]) if str(cell).strip())
    above = [row[field] for row in rows[:at] if field < len(row)]
    return word in above or len(above) < 5
