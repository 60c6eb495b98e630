"""Vast codes for a missing value, such as 1e20, which defeat a multinomial fit.

Such a cell ties together the classes' coefficients for its column. Rounding then hides what they
would gain by moving together, and the fit seems to have converged. Two classes have no such tie.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array, runs
from berkson.engine.matrix.coded import CodedMatrix
from berkson.engine.matrix.layout import Matrix, is_on_device
from berkson.engine.threads import parallel_map

_VAST = 1e11
_APART = 1e10  # a code's size over that of the column's other values
_MOST_CODES = 3  # more vast values than this are measurements, such as timestamps

REMEDY = (
    "too far from the column's other values to be fitted. If it stands for a missing value, "
    "impute it or drop the row."
)


class Cell(NamedTuple):
    row: int
    column: int
    value: float


def find_sentinel(X: Matrix, weights: Array | None) -> Cell | None:
    if isinstance(X, CodedMatrix):
        cell = find_sentinel(X.numeric, weights)
        return cell and cell._replace(column=int(X.numeric_columns[cell.column]))
    if is_on_device(X):
        return _on_device(X, weights)
    if not _holds_vast_values(X):
        return None
    X = X.tocsc() if sparse.issparse(X) else X
    for column in range(X.shape[1]):
        if sparse.issparse(X):
            entries = slice(*X.indptr[column : column + 2])
            rows, values = X.indices[entries], X.data[entries].astype(np.float64)
        else:
            rows, values = np.arange(len(X)), X[:, column].astype(np.float64)
        if weights is not None:
            values *= weights[rows] > 0
        if (first := _first_sentinel(values)) is not None:
            return Cell(int(rows[first]), column, float(values[first]))
    return None


def _on_device(X: Matrix, weights: Array | None) -> Cell | None:
    """Only the columns that hold a vast value are brought to the host."""
    for column in np.flatnonzero(X.largest_sizes() >= _VAST).tolist():
        if cell := find_sentinel(X.column(column), weights):
            return cell._replace(column=column)
    return None


def _holds_vast_values(X: Matrix) -> bool:
    values = X.data if sparse.issparse(X) else X.T if X.flags.f_contiguous else X
    if not values.size or values.itemsize < (4 if values.dtype.kind == "f" else 8):
        return False
    parts = [values[run] for run in runs(len(values), (len(values) << 19) // values.size)]
    return any(parallel_map(lambda part: part.max() >= _VAST or part.min() <= -_VAST, parts))


def _first_sentinel(values: Array) -> int | None:
    sizes = np.abs(values)
    if not (vast := sizes >= _VAST).any():
        return None
    others = sizes[~vast].max(initial=0.0)
    if not 0 < others * _APART <= sizes.max() or len(np.unique(values[vast])) > _MOST_CODES:
        return None
    return int(np.argmax(sizes))
