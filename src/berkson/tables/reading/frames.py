"""Tables that are already in memory: pandas, polars, Arrow and dictionaries of columns."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from berkson.errors import InputError
from berkson.tables.reading.columns import label
from berkson.tables.reading.part import Batch, Cells, Part, batch_rows


def frame_part(data: Any) -> Part:
    # Nothing can be a pandas object unless pandas has been imported.
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return PandasFrame(data)
    if pandas and isinstance(data, pandas.Series):
        data = data.to_dict()  # one row
    if isinstance(data, Mapping):
        return Columns(data)
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.LazyFrame):
        data = data.collect()
    if polars and isinstance(data, polars.DataFrame):
        data = _with_sorted_categories(data, polars)
    if hasattr(data, "__arrow_c_stream__"):
        return ArrowTable(pa.table(data), "the data")
    raise InputError(
        "The data must be a pandas, polars or Arrow table, a dictionary of columns or the path "
        f"of a file, not {type(data).__name__}."
    )


def _with_sorted_categories(frame: Any, polars: Any) -> Any:
    """polars orders categories as it met them, and the reference level must not depend on that."""
    levels = {
        name: frame[name].cast(polars.String).drop_nulls().unique().sort()
        for name, kind in zip(frame.columns, frame.dtypes, strict=True)
        if isinstance(kind, polars.Categorical)
    }
    return (
        frame.cast({name: polars.Enum(each) for name, each in levels.items()}) if levels else frame
    )


class PandasFrame(Part):
    def __init__(self, frame: Any) -> None:
        super().__init__("the data")
        self.frame = frame
        self.keys = frame.columns.tolist()
        self.names = [str(key).strip() for key in self.keys]

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        # In a wide frame, a Series costs more than a copy of its values.
        is_wide = len(positions) > 20 and len(self.frame) < 10_000
        numbers = self._numbers(positions) if is_wide else {}
        cells = [
            numbers[at] if at in numbers else series_cells(self.frame[self.keys[at]])
            for at in positions
        ]
        yield Batch(cells, range(1, len(self.frame) + 1))

    def _numbers(self, positions: list[int]) -> dict[int, Cells]:
        dtypes, by_dtype = self.frame.dtypes.tolist(), defaultdict(list)
        for position in positions:
            if _is_numpy(dtypes[position]):
                by_dtype[dtypes[position]].append(position)
        numbers: dict[int, Cells] = {}
        for run in by_dtype.values():
            columns = np.ascontiguousarray(self.frame.iloc[:, run].to_numpy().T)
            numbers.update(zip(run, columns, strict=True))
        return numbers


class ArrowTable(Part):
    def __init__(self, table: Any, title: str) -> None:
        super().__init__(title)
        self.table = table
        self.names = [name.strip() for name in table.column_names]

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        size = batch_rows(len(positions))
        for start in range(0, self.table.num_rows, size):
            piece = self.table.slice(start, size) if size < self.table.num_rows else self.table
            cells = [arrow_cells(piece.column(position)) for position in positions]
            yield Batch(cells, range(start + 1, start + 1 + piece.num_rows))


class Columns(Part):
    """A dictionary of columns. A single value stands for a whole column of it."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        super().__init__("the data")
        self.names = [str(name).strip() for name in columns]
        self.columns = list(columns.values())
        lengths = {len(column) for column in self.columns if not _is_single(column)}
        if len(lengths) > 1:
            raise InputError(f"The columns differ in length: {sorted(lengths)}.")
        self.n_rows = lengths.pop() if lengths else 1

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        cells = [self._cells(self.columns[position]) for position in positions]
        yield Batch(cells, range(1, self.n_rows + 1))

    def _cells(self, column: Any) -> Cells:
        if hasattr(column, "iloc"):
            return series_cells(column)
        if isinstance(column, np.ndarray) and column.ndim == 1 and _is_numpy(column.dtype):
            return column
        return _object_cells([column] * self.n_rows if _is_single(column) else column)


def _is_single(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _is_numpy(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def series_cells(series: Any) -> Cells:
    if _is_numpy(series.dtype):
        return series.values
    if str(series.dtype).startswith("Sparse"):
        return series_cells(series.sparse.to_dense())
    if series.dtype == "category":
        codes = series.cat.codes.to_numpy().astype(np.int32)
        levels = pa.array([label(level) for level in series.cat.categories], pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
    return _object_cells(series.array if series.dtype != object else series.to_numpy())


def arrow_cells(array: Any) -> Cells:
    """An Arrow column in the plain types that every compute function takes."""
    kind = array.type
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return array.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return array


def _object_cells(values: Any) -> Cells:
    try:
        return arrow_cells(pa.array(values, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):
        # Mixed types, as a spreadsheet column with one stray word becomes.
        import pandas as pd

        texts = [None if pd.isna(value) is True else label(value) for value in values]
        return pa.array(texts, pa.string())
