"""CSV and TSV files, a block of lines at a time.

Arrow parses a block that is a tidy rectangle. A block with blank, ragged or footer rows, or
values that span lines, goes through the csv module, which shows each row as it is.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate, chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from berkson.errors import InputError
from berkson.tables.reading.file import File
from berkson.tables.reading.layout import HEAD_ROWS, Grid, Row, is_blank
from berkson.tables.reading.options import ReadOptions
from berkson.tables.reading.part import Batch

HEAD_CHARACTERS = 200_000
BLOCK_CHARACTERS = 4_000_000
# Each column of a block has a fixed cost, so a wide file needs some hundreds of rows in each.
CHARACTERS_PER_COLUMN = 3_000
_BYTES_FOR_A_THREAD = 500_000
# On a tie the earlier wins, since commas also occur inside numbers.
SEPARATORS = "\t;|,"


class Delimited(Grid):
    def __init__(self, file: File, options: ReadOptions, may_be_space: bool) -> None:
        super().__init__(file.title)
        self.file, self.stream_from = file, file.path
        with file.text() as text:
            lines = list(islice(text, 20 + (options.header_row or 0))) or [""]
            lines += text.readlines(HEAD_CHARACTERS)
        opening = next((line for line in lines if line.strip()[:1] not in "%"), "")
        if opening[:9].lower() == "@relation":
            raise InputError(f"{file.title} is an ARFF file, which cannot be read. Save it as CSV.")
        if not any(line.count('"') % 2 for line in lines[:20]):  # a survey's questions span lines
            del lines[HEAD_ROWS + (options.header_row or 0) :]
        if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):  # Excel's way to say so
            lines[0] = "\n"
        self.separator = options.separator or (
            declared[1] if declared else _separator(lines, may_be_space)
        )
        # Where a space follows each separator it must be skipped, or it would hide the quotes.
        sample = "".join(lines)
        is_spaced = sample.count(f"{self.separator} ") * 2 > sample.count(self.separator)
        self.is_padded = self.separator == " " or (is_spaced and '"' in sample)
        head = list(self._records(lines))
        if _has_unnamed_row_numbers(head):
            head[0].insert(0, "")
        self.lay_out(head, options, self._presumed_decimal(head))
        self.swelling = max(1.0, 8 * sum(map(len, head)) / max(1, len(sample)))

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        fields = [self.fields[position] for position in positions]
        number = self.first_row + 1
        size = max(BLOCK_CHARACTERS, CHARACTERS_PER_COLUMN * self.width)
        with self.file.text() as text:
            for _ in islice(self._records(text), self.first_row):
                pass
            for block, is_last in _blocks(text, size):
                table = self._parse_tidy(block, fields, is_last)
                if table is not None:
                    n_records = table.num_rows
                    cells = [table[str(field)] for field in fields]
                    yield Batch(cells, range(number, number + n_records))
                else:
                    records = self._parse_untidy(block, number)
                    n_records = len(records)
                    if is_last:
                        self._refuse_cut(records, number, block)
                        records = self.without_footer(records, number)
                    yield self._batch(records, number, fields, every_row)
                number += n_records

    def _records(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return _read_records(lines, self.separator, self.is_padded, strict)

    def _presumed_decimal(self, head: list[list[str]]) -> str:
        # Semicolons come from countries that use either mark. With tabs, only "1,234" is in doubt.
        if self.separator in ",;":
            return "." if self.separator == "," else ""
        cells = (cell for row in head for cell in row if "," in cell)
        return "" if any(re.fullmatch(r"-?[0-9]+,[0-9]+", cell) for cell in cells) else "."

    def _parse_tidy(self, block: str, fields: list[int], is_last: bool) -> Any:
        """The block as an Arrow table of text, or None if it needs a closer look."""
        n_quotes = _count_quotes(block)
        if n_quotes % 2 or self.is_padded:
            return None
        last_line = block[block.rfind("\n", 0, -1) + 1 :]
        if is_last and self.may_be_footer(last_line.replace('"', "").split(self.separator)):
            return None
        names = [str(field) for field in fields or self.fields[:1]]
        data = block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=[str(field) for field in range(self.width)],
                    block_size=max(_BYTES_FOR_A_THREAD, len(data) // pa.cpu_count() + 1),
                    use_threads=len(data) > _BYTES_FOR_A_THREAD,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=n_quotes > 0,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=list(dict.fromkeys(names)),
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if (n_quotes and table.num_rows < _count_lines(block)) or _has_blank_row(table):
            return None
        return None if self._may_repeat_header(table) else table

    def _may_repeat_header(self, table: Any) -> bool:
        names = (self.header_cells[int(field)] for field in table.column_names)
        return _some_row_has_all(map(pc.match_substring, table.itercolumns(), names))

    def _parse_untidy(self, block: str, number: int) -> list[Row]:
        records: list[Row] = list(self._records(io.StringIO(block)))
        if len(records) < _count_lines(block) or block.count('"') % 2:
            self._check_quotes(block, number)
        return records

    def _refuse_cut(self, records: list[Row], number: int, block: str) -> None:
        """A last row that stops in its first value would pass for a note."""
        *above, last = records
        if block.endswith("\n") or len(last) != 1 or len(self.fields) == 1 or is_blank(last):
            return
        start = _shape(last[0])
        if any(_shape(row[0]).startswith(start) for row in above[-HEAD_ROWS:] if len(row) > 1):
            raise InputError(
                f"{self.title} seems to be cut short: it stops in the first value of row "
                f"{number + len(above)}. Copy it again, or delete that row."
            )

    def _check_quotes(self, block: str, number: int) -> None:
        """A value may span lines, but a stray quote must not swallow the rows that follow it."""
        try:
            for record in self._records(io.StringIO(block), strict=True):
                lines = self.separator.join(record).split("\n")
                widths = {line.count(self.separator) + 1 for line in lines}
                if len(lines) > 1 and widths == {self.width}:
                    self.note(
                        f"Row {number} of {self.title} has a quoted value of {len(lines)} lines "
                        "that look like rows. If they are, remove the stray quotes."
                    )
                number += 1
        except csv.Error as error:
            raise InputError(
                f"Row {number} of {self.title} opens a quote that does not close. "
                "Remove it, or put the whole value in quotes and double those within it."
            ) from error

    def _batch(self, records: list[Row], first: int, fields: list[int], every_row: bool) -> Batch:
        rows, numbers = [], []
        needed = self.fields[-1] + 1
        for number, row in enumerate(records, start=first):
            if is_blank(row):
                if not every_row or max(len(row), 1) < needed:
                    continue
                row = [""] * needed
            elif len(row) < needed or (len(row) > self.width and not is_blank(row[self.width :])):
                raise InputError(
                    f"Row {number} of {self.title} has {len(row)} values, but the header names "
                    f"{self.width} columns. Look there for a missing or stray {self.separator!r}, "
                    "or give --separator or --header-row if those were misjudged."
                )
            elif self.repeats_header(row):
                continue
            rows.append(row)
            numbers.append(number)
        cells = [pa.array([row[field] for row in rows], pa.string()) for field in fields]
        return Batch(cells, numbers)


def _read_records(
    lines: Iterable[str], separator: str, is_padded: bool, strict: bool = False
) -> Iterator[list[str]]:
    """`csv.reader`, with NumPy for a value past the limit that it sets for the whole process."""
    record: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    source = remembered()
    while True:
        try:
            for row in csv.reader(
                source, delimiter=separator, skipinitialspace=is_padded, strict=strict
            ):
                record.clear()
                yield row
            return
        except csv.Error:
            if sum(map(len, record)) <= csv.field_size_limit():
                raise
            again = chain(record.copy(), source)
            row = np.loadtxt(
                again, object, None, separator, max_rows=1, ndmin=1, quotechar='"'
            ).tolist()
            quoted = (value.replace('"', '""') for value in row if "\n" in value)
            if strict and not all(f'"{value}"' in "".join(record) for value in quoted):
                raise
            record.clear()
            yield row


def _separator(lines: list[str], may_be_space: bool) -> str:
    """The character under which most lines parse to the same number of values.

    csv.Sniffer gives up on a title, blank rows or a trailing separator.
    """
    lines = [line for line in lines if line.strip()]

    @cache
    def agreement(separator: str) -> int:
        if not any(separator in line for line in lines):
            return 0
        widths = Counter(map(len, _read_records(lines, separator, is_padded=True)))
        n_unsplit = widths.pop(1, 0)
        n_agreeing = max(widths.values(), default=0)
        return n_agreeing if n_agreeing > n_unsplit / 4 else 0

    best = max(SEPARATORS, key=agreement)
    if agreement(best):
        return best
    return " " if may_be_space and len(lines) > 2 and agreement(" ") >= len(lines) - 1 else ","


def _has_unnamed_row_numbers(head: list[list[str]]) -> bool:
    """Whether each row opens with its number, for which the header has no place, as R writes it."""
    rows = [row for row in head[1:-1] if row]  # The last may have been cut short.
    return (
        len(rows) > 2
        and any(row[-1] for row in rows)
        and all(
            len(row) == len(head[0]) + 1 and row[0] == str(number)
            for number, row in enumerate(rows, start=1)
        )
    )


def _blocks(text: IO[str], size: int) -> Iterator[tuple[str, bool]]:
    """Runs of whole records, and whether each is the last. The last is never a mere scrap."""
    block = _read_block(text, size)
    while block:
        following = _read_block(text, size)
        if len(following) < size // 4:
            block, following = block + following, ""
        yield block, not following
        block = following


def _read_block(text: IO[str], size: int) -> str:
    pieces = [text.read(size) + text.readline()]
    n_quotes = _count_quotes(pieces[0])
    # Finish a quoted value that spans lines, but do not chase an inch mark to the end of the file.
    while n_quotes % 2 and len(pieces) < 1_000 and (line := text.readline()):
        pieces.append(line)
        n_quotes += line.count('"')
    return "".join(pieces)


def _shape(value: str) -> str:
    return re.sub("[0-9]+", "0", value)


def _count_quotes(block: str) -> int:
    return block.count('"') if '"' in block else 0  # a search is many times quicker than a count


def _count_lines(block: str) -> int:
    return block.count("\n") + (not block.endswith("\n"))


def _has_blank_row(table: Any) -> bool:
    lengths = (pc.binary_length(pc.ascii_trim_whitespace(cells)) for cells in table.itercolumns())
    return _some_row_has_all(pc.invert(length.cast(pa.bool_())) for length in lengths)


def _some_row_has_all(tests: Iterable[Any]) -> bool:
    """The first test nearly always settles it, so the others are worked out only if need be."""
    return all(pc.any(passed).as_py() for passed in accumulate(tests, pc.and_))
