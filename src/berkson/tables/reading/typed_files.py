"""Files that store each column's type: Parquet, Arrow, Stata, SPSS and SAS."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from berkson.errors import InputError
from berkson.tables.reading.columns import label
from berkson.tables.reading.file import File
from berkson.tables.reading.frames import ArrowTable, arrow_columns, predictor_names, series_cells
from berkson.tables.reading.names import Header
from berkson.tables.reading.part import Batch, Cells, LabelledCodes, Part, batch_rows

_STATISTICS_FORMATS = {"dta": "Stata", "sav": "SPSS", "sas7bdat": "SAS", "xport": "SAS transport"}


class Parquet(Part):
    def __init__(self, file: File) -> None:
        super().__init__(file.title)
        self.file, self.stream_from = file, file.path
        with self._open() as parquet:
            self.n_bytes = 8 * parquet.metadata.num_rows * parquet.metadata.num_columns
            schema = parquet.schema_arrow
            self.stored, self.names = schema.names, predictor_names(schema)
        self.header = Header([name.strip() for name in self.stored], self.title)

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        names, first = [self.stored[position] for position in positions], 1
        with self._open() as parquet:
            for rows in parquet.iter_batches(batch_rows(len(names)), columns=sorted(set(names))):
                rows.validate(full=True)  # Arrow's functions trust a damaged file's text and codes
                yield Batch(arrow_columns(rows, names), range(first, first + rows.num_rows))
                first += rows.num_rows

    @contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with (
            self.file.reading("Parquet") as source,
            # A buffer size stops Arrow from loading a whole row group at once.
            ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as parquet,
        ):
            yield parquet


class ArrowIpc(ArrowTable):
    """Arrow's file format, or Feather, and its stream format, which share an extension."""

    def __init__(self, file: File) -> None:
        self.file = file
        with file.reading("an Arrow file") as source, file.binary() as stream:
            open_ipc = pa.ipc.open_file if stream.read(6) == b"ARROW1" else pa.ipc.open_stream
            table = open_ipc(source if file.spool else pa.memory_map(source)).read_all()
            super().__init__(table, file.title)

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        with self.file.reading("an Arrow file"):
            self.table.select(positions).validate(full=True)
            yield from super().batches(positions, every_row)


class StatisticsFile(Part):
    """A Stata, SPSS or SAS file. The values that it declares to be missing arrive as missing."""

    def __init__(self, file: File, format: str) -> None:
        super().__init__(file.title)
        self.file, self.format = file, format
        _, about = self._read(metadataonly=True)
        if format == "xport" and file.size % 80:  # It is whole 80-byte cards, and counts no rows.
            raise InputError(f"Cannot read {self.title}: its end is missing. Copy it again.")
        self.names = list(map(str, about.column_names))
        self.labels = {name: text for name, text in about.column_names_to_labels.items() if text}
        self.value_labels = about.variable_value_labels

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        names = [self.names[position] for position in positions]
        size = batch_rows(len(names))
        for start in count(0, size):
            columns = list(dict.fromkeys(names or self.names[:1]))
            frame, _ = self._read(usecols=columns, row_offset=start, row_limit=size)
            if len(frame):
                # Stata's integers arrive as objects when some are missing.
                cells = [self._cells(frame[name].infer_objects()) for name in names]
                yield Batch(cells, range(start + 1, start + 1 + len(frame)))
            if len(frame) < size:
                return

    def _cells(self, series: Any) -> Cells:
        given = self.value_labels.get(series.name, {})
        uses = Counter(given.values())
        # A blank label is none, and codes that share a label are still different answers.
        labels = {
            code: text if uses[text] == 1 else f"{text} ({label(code)})"
            for code, text in given.items()
            if text.strip()
        }
        by_number = {code: text for code, text in labels.items() if isinstance(code, int | float)}
        if by_number and series.dtype.kind in "fiu":
            return LabelledCodes(series.to_numpy(np.float64, na_value=np.nan), by_number)
        # Text may have labels too. Those of a date or time name single values, and it stays a date.
        by_text = {code: text for code, text in labels.items() if isinstance(code, str)}
        return series_cells(series.map(lambda code: by_text.get(code, code)) if by_text else series)

    def _read(self, **arguments: Any) -> Any:
        import pyreadstat

        with self.file.reading(_STATISTICS_FORMATS[self.format]) as source:
            read = getattr(pyreadstat, f"read_{self.format}")
            return read(source, encoding=self.file.encoding, **arguments)
