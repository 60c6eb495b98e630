"""Files that store each column's type: Parquet, Feather, Stata and SPSS."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from berkson.errors import InputError
from berkson.tables.reading.frames import arrow_cells, series_cells
from berkson.tables.reading.options import ReadOptions
from berkson.tables.reading.part import Batch, Cells, Labelled, Part, batch_rows


@contextmanager
def _reading(title: str, format: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise InputError(f"Cannot read {title} as {format}: {error}") from error


class Parquet(Part):
    def __init__(self, path: Path, title: str) -> None:
        super().__init__(title)
        self.path = self.stream_from = path
        with self._open() as file:
            self.n_bytes = 8 * file.metadata.num_rows * file.metadata.num_columns
            # pandas stores an unnamed index as a column.
            self.stored = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
        self.names = [name.strip() for name in self.stored]

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        names = [self.stored[position] for position in positions]
        columns = list(dict.fromkeys(names or self.stored[:1]))
        first = 1
        with self._open() as file:
            for batch in file.iter_batches(batch_rows(len(names)), columns=columns):
                cells = [arrow_cells(batch[name]) for name in names]
                yield Batch(cells, range(first, first + batch.num_rows))
                first += batch.num_rows

    @contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with (
            _reading(self.title, "Parquet", pa.ArrowException, OSError),
            # A buffer size stops Arrow from loading a whole row group at once.
            ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file,
        ):
            yield file


def read_feather(path: Path, title: str) -> Any:
    with _reading(title, "Feather", pa.ArrowException, OSError):
        return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


class StatisticsFile(Part):
    """A Stata or SPSS file. The values that it declares to be missing arrive as missing."""

    def __init__(self, path: Path, title: str, extension: str, options: ReadOptions) -> None:
        super().__init__(title)
        self.path, self.is_stata, self.encoding = path, extension == "dta", options.encoding
        _, about = self._read(metadataonly=True)
        self.names = list(about.column_names)
        self.value_labels = about.variable_value_labels

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        names = [self.names[position] for position in positions]
        size = batch_rows(len(names))
        for start in count(0, size):
            columns = list(dict.fromkeys(names or self.names[:1]))
            frame, _ = self._read(usecols=columns, row_offset=start, row_limit=size)
            if len(frame):
                cells = [self._cells(frame[name]) for name in names]
                yield Batch(cells, range(start + 1, start + 1 + len(frame)))
            if len(frame) < size:
                return

    def _cells(self, series: Any) -> Cells:
        labels = self.value_labels.get(series.name)
        if not labels:
            # Stata's integers arrive as objects when some are missing.
            return series_cells(series.infer_objects())
        if all(isinstance(code, str) for code in labels) and series.dtype.kind not in "fiu":
            return series_cells(series.map(lambda code: labels.get(code, code)))
        by_code = {float(code): text for code, text in labels.items() if not isinstance(code, str)}
        return Labelled(series.to_numpy(np.float64, na_value=np.nan), by_code)

    def _read(self, **arguments: Any) -> Any:
        import pyreadstat

        read = pyreadstat.read_dta if self.is_stata else pyreadstat.read_sav
        format = "a Stata file" if self.is_stata else "an SPSS file"
        errors = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError)
        with _reading(self.title, format, *errors):
            return read(str(self.path), encoding=self.encoding, **arguments)
