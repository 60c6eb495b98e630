"""pandas, polars and Arrow tables and masked arrays, as matrices."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.matrix.layout import SMALL_DENSE, Matrix, is_mostly_zero, probe_rows
from berkson.errors import InputError

NUMBERS = "fiub"
# Those that NumPy has too.
_POLARS_NUMBERS = {"Boolean", "Float32", "Float64"} | {
    f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}


def numeric_frame(X: Any, compact: bool) -> tuple[Matrix, list[str]] | None:
    """The values and column names, if X is a frame of plain numbers under distinct names.

    With `compact`, a large frame that is mostly indicators is not expanded, but becomes CSC.
    """
    columns: Iterable[Array]
    if _is_frame(X, "pandas"):
        names, types = X.columns.tolist(), set(X.dtypes.tolist())
        numeric = all(isinstance(type_, np.dtype) and type_.kind in NUMBERS for type_ in types)
        named = all(type(name) is str for name in names) and len(set(names)) == len(names) > 0
        if not (numeric and named):
            return None
        by_position, options = X.iloc, {"dtype": np.result_type(*types)}
        columns = (column.to_numpy() for _, column in X.items())
    elif _is_frame(X, "polars"):
        names, types, by_position, options = X.columns, set(X.dtypes), X, {}
        if not (types and all(str(type_) in _POLARS_NUMBERS for type_ in types)):
            return None
        if any(type_.to_python() is bool for type_ in types) and any(X.null_count().row(0)):
            return None
        columns = ((c.cast(float) if c.has_nulls() else c).to_numpy() for c in X)
    else:
        return None
    large = len(types) > 1 and len(X) * len(names) > SMALL_DENSE and len(X) > 4 * len(names)
    if compact and large and is_mostly_zero(by_position[probe_rows(X.shape)].to_numpy(**options)):
        return _compressed(columns, len(X)), names
    return X.to_numpy(**options), names


def _is_frame(X: Any, library: str, kind: str = "DataFrame") -> bool:
    return library in sys.modules and isinstance(X, getattr(sys.modules[library], kind))


def _compressed(columns: Iterable[Array], n_rows: int) -> Matrix:
    rows, values = [], []
    for column in columns:
        filled = np.flatnonzero(column.astype(bool, copy=False))
        rows.append(filled.astype(sparse.get_index_dtype(maxval=n_rows)))
        values.append(column[filled])
    indptr = np.cumsum([0, *map(len, rows)])
    entries = np.concatenate(values, dtype=np.float64), np.concatenate(rows), indptr
    return sparse.csc_matrix(entries, shape=(n_rows, len(rows)))


def as_numbers(X: Any) -> Any:
    """A table with NumPy's numbers in every column, or an error that names one that has none.

    Missing cells become NaN, as do the masked cells of an array. Anything else is left as it is.
    """
    if isinstance(X, np.ma.MaskedArray):
        return np.where(X.mask, np.nan, X.data) if X.mask.any() else X.data
    if _is_frame(X, "polars", "LazyFrame"):
        raise InputError("X is a polars LazyFrame. Pass X.collect().")
    if _is_frame(X, "pyarrow", "Table"):
        X = X.to_pandas(ignore_metadata=True)
    if _is_frame(X, "polars"):
        return type(X)({column.name: _polars_numbers(column) for column in X})
    if not _is_frame(X, "pandas"):
        return X
    if len({type(name) is str for name in X.columns}) > 1:
        raise InputError(
            "Some of X's column names are text and some are not. Make them all text, with "
            "X.columns = X.columns.astype(str)."
        )
    types = set(X.dtypes.tolist())
    if all(isinstance(type_, np.dtype) and type_.kind in NUMBERS for type_ in types):
        return X
    if all(_is_sparse_number(type_) for type_ in types):
        return X  # scikit-learn makes it a sparse matrix
    numbers = type(X)(dict(enumerate(_pandas_numbers(column) for _, column in X.items())))
    return numbers.set_axis(X.columns, axis="columns")


def _is_sparse_number(type_: Any) -> bool:
    is_sparse = isinstance(type_, sys.modules["pandas"].SparseDtype)
    return is_sparse and type_.kind in NUMBERS and bool(type_.fill_value == 0)


def _pandas_numbers(column: Any) -> Array:
    if column.dtype.kind in NUMBERS:
        return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
    cells = column.astype(object).to_numpy(na_value=None, copy=True)
    return _cell_by_cell(cells, column.name, column.dtype)


def _polars_numbers(column: Any) -> Array:
    if column.dtype.is_numeric() or str(column.dtype) == "Boolean":
        return np.asarray(column.cast(float).to_numpy())
    return _cell_by_cell(column.to_list(), column.name, column.dtype)


def _cell_by_cell(cells: Iterable[Any], name: Any, type_: Any) -> Array:
    """Decimals, numerals, and numbers that are stored as objects or categories."""
    numbers = []
    for row, cell in enumerate(cells):
        try:
            if isinstance(cell, np.ndarray | np.datetime64 | np.timedelta64 | complex):
                raise TypeError  # float() would take some of these, and drop the rest or the unit
            numbers.append(np.nan if cell is None else float(cell))
        except ValueError:
            raise InputError(
                f"Column {name!r} of X holds the text {cell!r} in row {row}. Mend the cell, or "
                "encode the column as numbers (berkson.fit does that for you)."
            ) from None
        except (TypeError, OverflowError):
            raise InputError(
                f"Column {name!r} of X has the type {type_}, and holds {cell!r:.60} in row {row}, "
                "which is not a real number. Drop the column or convert it to numbers: a date or "
                "a duration to a number of days, for example."
            ) from None
    return np.array(numbers, np.float64)
