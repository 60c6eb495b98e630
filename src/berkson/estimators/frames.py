"""pandas and polars frames of numbers, as matrices."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.matrix.layout import SMALL_DENSE, Matrix, is_mostly_zero, probe_rows

NUMBERS = "fiub"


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
        if not all(t.is_float() or t.is_integer() or t.to_python() is bool for t in types):
            return None
        columns = ((c.cast(float) if c.has_nulls() else c).to_numpy() for c in X)
    else:
        return None
    large = len(types) > 1 and len(X) * len(names) > SMALL_DENSE and len(X) > 4 * len(names)
    if compact and large and is_mostly_zero(by_position[probe_rows(X.shape)].to_numpy(**options)):
        return _compressed(columns, len(X)), names
    return X.to_numpy(**options), names


def _is_frame(X: Any, library: str) -> bool:
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)


def _compressed(columns: Iterable[Array], n_rows: int) -> Matrix:
    rows, values = [], []
    for column in columns:
        filled = np.flatnonzero(column.astype(bool, copy=False))
        rows.append(filled.astype(sparse.get_index_dtype(maxval=n_rows)))
        values.append(column[filled])
    indptr = np.cumsum([0, *map(len, rows)])
    entries = np.concatenate(values, dtype=np.float64), np.concatenate(rows), indptr
    return sparse.csc_matrix(entries, shape=(n_rows, len(rows)))


def text_cell(X: Any) -> str | None:
    """Names the first cell of a data frame that is no number."""
    for name in getattr(X, "columns", ()):
        column = np.asarray(X[name]) if isinstance(name, str | int) else np.empty(0)
        for row, value in enumerate(column.tolist() if column.dtype.kind in "OUS" else ()):
            try:
                float(value if isinstance(value, str | bytes) else 0)
            except ValueError:
                return (
                    f"Column {name!r} of X holds the text {value!r} in row {row}. Mend the cell, "
                    "or encode the column as numbers (berkson.fit does that for you)."
                )
    return None
