"""Tables that are already in memory: pandas, polars, Arrow and dictionaries of columns."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from berkson.errors import InputError
from berkson.tables.reading.cells import to_strings
from berkson.tables.reading.columns import exact_label
from berkson.tables.reading.dates import duration_label
from berkson.tables.reading.names import Header
from berkson.tables.reading.part import Batch, Cells, Part, batch_rows

_MANY_CATEGORIES = 50  # past this, a few rows are read without those that they lack


def frame_part(data: Any) -> Part:
    # Nothing can be a pandas object unless pandas has been imported.
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return PandasFrame(data)
    if pandas and isinstance(data, pandas.Series):
        data = [data.to_dict()]  # one row
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = {name: None for row in data for name in row}
        data = {name: [row.get(name) for row in data] for name in names}
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        return Columns(data)
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.LazyFrame):
        data = data.collect()
    if polars and isinstance(data, polars.DataFrame):
        return Columns(data.to_dict())  # so that only the columns in use are converted
    if hasattr(data, "__arrow_c_stream__"):
        with suppress(pa.ArrowInvalid):  # a single column
            return ArrowTable(pa.table(data), "the data")
    raise InputError(
        "The data must be a pandas, polars or Arrow table, a dictionary of columns, a list of "
        f"dictionaries or the path of a file, not {type(data).__name__}."
    )


class PandasFrame(Part):
    def __init__(self, frame: Any) -> None:
        super().__init__("the data")
        self.frame, self.index = frame, frame.index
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
        self.names = predictor_names(table.schema)
        self.header = Header([name.strip() for name in table.column_names], title)

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        size, names = batch_rows(len(positions)), self.table.column_names
        for start in range(0, self.table.num_rows, size):
            piece = self.table.slice(start, size) if size < self.table.num_rows else self.table
            cells = arrow_columns(piece, [names[position] for position in positions])
            yield Batch(cells, range(start + 1, start + 1 + piece.num_rows))


class Columns(Part):
    """A dictionary of columns. A single value stands for a whole column of it."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        super().__init__("the data")
        self.names = [str(name).strip() for name in columns]
        self.columns = list(columns.values())
        for name, column in zip(self.names, self.columns, strict=True):
            if isinstance(column, set | frozenset | Iterator):
                raise InputError(
                    f"Column {name!r} is a {type(column).__name__}. Give a list or an array."
                )
        if any(isinstance(each, Mapping) or hasattr(each, "iloc") for each in self.columns):
            self._align()
        lengths = {len(column) for column in self.columns if not _is_single(column)}
        if len(lengths) > 1:
            raise InputError(f"The columns differ in length: {sorted(lengths)}.")
        self.n_rows = lengths.pop() if lengths else 1

    def _align(self) -> None:
        """Match the rows of Series by their labels, as a DataFrame of them would."""
        import pandas as pd

        columns = [pd.Series(c) if isinstance(c, Mapping) else c for c in self.columns]
        series = {at: each for at, each in enumerate(columns) if hasattr(each, "iloc")}
        for at, each in series.items():
            if not isinstance(each, pd.Series):
                raise InputError(f"Column {self.names[at]!r} must be a pandas Series or an array.")
        (first, self.index), *others = ((at, each.index) for at, each in series.items())
        if differing := [at for at, index in others if not index.equals(self.index)]:
            has_arrays = any(at not in series and not _is_single(c) for at, c in enumerate(columns))
            if has_arrays or not all(each.index.is_unique for each in series.values()):
                raise InputError(
                    f"Columns {self.names[first]!r} and {self.names[differing[0]]!r} label their "
                    "rows differently, and cannot be matched since "
                    + ("another column has no labels" if has_arrays else "some labels repeat")
                    + ". Put the columns in one DataFrame."
                )
            for _, index in others:
                self.index = self.index.union(index, sort=False)
            for at, each in series.items():  # with nullable types, integers stay integers
                columns[at] = (each.convert_dtypes() if each.dtype.kind in "iub" else each).reindex(
                    self.index
                )
        self.columns = columns

    def batches(self, positions: list[int], every_row: bool) -> Iterator[Batch]:
        cells = [self._cells(self.columns[position]) for position in positions]
        yield Batch(cells, range(1, self.n_rows + 1))

    def _cells(self, column: Any) -> Cells:
        if hasattr(column, "iloc"):
            return series_cells(column)
        if isinstance(column, pa.Array | pa.ChunkedArray):
            return arrow_cells(column)
        if hasattr(column, "to_arrow"):
            return _polars_cells(column)
        if _is_single(column):
            is_numpy = isinstance(column, np.generic | np.ndarray)
            column = np.full(self.n_rows, column) if is_numpy else [column] * self.n_rows
        if isinstance(column, np.ndarray) and column.shape[1:] == (1,):
            column = column[:, 0]
        if np.ma.isMaskedArray(column) and column.ndim == 1:
            rows = pa.array(np.arange(len(column)), mask=np.ma.getmaskarray(column))
            return _object_cells(column.data).take(rows)
        if isinstance(column, np.ndarray) and column.ndim == 1 and _is_numpy(column.dtype):
            return column
        if hasattr(column, "categories"):
            return series_cells(sys.modules["pandas"].Series(column))
        return _object_cells(column)


def _is_single(value: Any) -> bool:
    is_scalar = getattr(value, "ndim", 1) == 0
    return isinstance(value, str | bytes) or is_scalar or not hasattr(value, "__len__")


def _is_numpy(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def series_cells(series: Any) -> Cells:
    if _is_numpy(series.dtype):
        return series.values
    dtype = str(series.dtype)
    if dtype.startswith("Sparse"):
        return series_cells(series.sparse.to_dense())
    if dtype.startswith(("period", "interval")):
        return series_cells(series.astype("category"))
    if dtype == "category":
        category = series.array
        codes, names = category.codes.astype(np.int32), category.categories
        if len(names) > max(len(codes), _MANY_CATEGORIES) and not category.ordered:
            used, places = np.unique(np.append(-1, codes), return_inverse=True)
            names, codes = names[used[1:]], places[1:].astype(np.int32) - 1
        names = names.to_numpy() if _is_numpy(names.dtype) else names
        levels = pa.array(list(map(exact_label, names)))
        return pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=codes < 0), levels.cast(pa.string()), ordered=category.ordered
        )
    return _object_cells(series.array if series.dtype != object else series.to_numpy())


def _polars_cells(series: Any) -> Cells:
    dtype = str(series.dtype)
    if dtype == "Object" or "Int128" in dtype:  # Arrow has no such types
        return _object_cells(series.to_list())
    cells = arrow_cells(series.to_arrow())
    return _sorted_category(cells) if dtype.startswith("Categorical") else cells


def predictor_names(schema: Any) -> list[str]:
    """The columns of an Arrow schema, less an index that pandas stored among them."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [n.strip() for n in schema.names if n not in index and "__index_level_" not in n]


def arrow_columns(table: Any, names: Sequence[str]) -> list[Cells]:
    """Columns of an Arrow table or batch, with the types that pandas or polars noted for them."""
    schema = table.schema
    written = (schema.metadata or {}).get(b"pandas", b"")
    has_notes = any(word in written for word in (b'"categorical"', b"period[", b"interval["))
    noted = {c.get("field_name"): c for c in schema.pandas_metadata["columns"]} if has_notes else {}
    return [_noted_cells(table[name], schema, name, noted.get(name, {})) for name in names]


def _noted_cells(array: Any, schema: Any, name: str, note: Mapping[str, Any]) -> Cells:
    if note.get("numpy_type", "").startswith(("period[", "interval[")):
        import pandas as pd

        dtype = pd.api.types.pandas_dtype(note["numpy_type"])
        return series_cells(pd.Series(dtype.__from_arrow__(array)))
    cells = arrow_cells(array)
    # polars lists categories as it met them, and Parquet keeps only those that are text.
    if pa.types.is_dictionary(cells.type):
        keys = schema.field(name).metadata or ()
        has_no_order = any(key.startswith(b"_PL_CATEGORICAL") for key in keys)
    else:
        has_no_order = note.get("pandas_type") == "categorical"
    return _sorted_category(cells) if has_no_order else cells


def _sorted_category(array: Any) -> Any:
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if pa.types.is_nested(array.type) or pa.types.is_null(array.type):
        return array
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    levels = pc.unique(array).drop_null().sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(array, levels), levels)


def arrow_cells(array: Any) -> Cells:
    """An Arrow column in the plain types that every compute function takes."""
    kind, types = array.type, pa.types
    if types.is_float64(kind):  # most columns of a wide table
        return array
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name.startswith("pandas."):
            return series_cells(array.to_pandas())
        if kind.extension_name == "arrow.uuid":
            return to_strings(array)
        stored = arrow_cells(array.cast(kind.storage_type))
        return stored.cast(pa.bool_()) if kind.extension_name == "arrow.bool8" else stored
    if types.is_run_end_encoded(kind):
        return arrow_cells(pc.run_end_decode(array))
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return array.cast(pa.large_string() if types.is_string_view(kind) else pa.large_binary())
    if types.is_decimal(kind) and kind.bit_width < 128:
        return array.cast(pa.decimal128(kind.precision, kind.scale))
    if types.is_float16(kind):
        return _object_cells([float(str(v)) for v in array.to_numpy(zero_copy_only=False)])
    if types.is_dictionary(kind):
        chunks = [
            pa.DictionaryArray.from_arrays(
                each.indices.cast(pa.int32()),
                _level_texts(each.dictionary),
                ordered=kind.ordered,
            )
            for each in getattr(array, "chunks", [array])
        ]
        return pa.chunked_array(chunks, pa.dictionary(pa.int32(), pa.large_string(), kind.ordered))
    return array


def _level_texts(levels: Any) -> Any:
    texts = to_strings(arrow_cells(levels)).cast(pa.large_string())
    return texts.fill_null("") if texts.null_count else texts


def _object_cells(values: Any) -> Cells:
    """Python objects of one type as Arrow infers it, and of several types as their texts."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        with suppress(TypeError):  # a month has no fixed length
            values = values + np.timedelta64(0, "s")  # Arrow has no unit above the second
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        array = pa.array(values, from_pandas=True)
        # Arrow would cut a time beside a date to its day, and split a word beside a list.
        is_typed = hasattr(values, "dtype") and values.dtype.kind != "O"
        may_be_mixed = pa.types.is_temporal(array.type) or pa.types.is_nested(array.type)
        if is_typed or not may_be_mixed or len(_types_in(values)) == 1:
            return arrow_cells(array)
    import pandas as pd

    texts = [None if pd.isna(value) is True else _text(value) for value in values]
    if all(issubclass(each, list | tuple | np.ndarray | dict | set) for each in _types_in(values)):
        return pa.array([text and [text] for text in texts], pa.list_(pa.string()))
    return pa.array(texts, pa.string())


def _types_in(values: Any) -> set[type]:
    return {type(v) for v in values if v is not None and not (isinstance(v, float) and v != v)}


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        return duration_label(value // timedelta(microseconds=1) * 1000)
    return exact_label(value).encode(errors="backslashreplace").decode()
