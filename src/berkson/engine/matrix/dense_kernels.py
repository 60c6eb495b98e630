"""Compiled loops over a window of a row-major array of any numeric type."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import kernel

# Both products read four rows at once: several streams keep more of the memory system busy.


@kernel
def dot_rows(X: Array, top: int, bottom: int, left: int, right: int, v: Array, out: Array) -> None:
    """out = X[top:bottom, left:right] @ v"""
    quarter = (bottom - top + 3) // 4
    last = bottom - top - 1
    for i in range(quarter):
        j, k, m = min(i + quarter, last), min(i + 2 * quarter, last), min(i + 3 * quarter, last)
        a, b = X[top + i, left:right], X[top + j, left:right]
        c, d = X[top + k, left:right], X[top + m, left:right]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for column in range(right - left):
            sum_a += a[column] * v[column]
            sum_b += b[column] * v[column]
            sum_c += c[column] * v[column]
            sum_d += d[column] * v[column]
        out[i], out[j], out[k], out[m] = sum_a, sum_b, sum_c, sum_d


@kernel
def combine_rows(
    X: Array, top: int, bottom: int, left: int, right: int, v: Array, out: Array
) -> None:
    """out += v @ X[top:bottom, left:right]"""
    quarter = (bottom - top) // 4
    for i in range(quarter):
        j, k, m = i + quarter, i + 2 * quarter, i + 3 * quarter
        a, b = X[top + i, left:right], X[top + j, left:right]
        c, d = X[top + k, left:right], X[top + m, left:right]
        v_a, v_b, v_c, v_d = v[i], v[j], v[k], v[m]
        for column in range(right - left):
            out[column] += a[column] * v_a + b[column] * v_b + c[column] * v_c + d[column] * v_d
    for i in range(4 * quarter, bottom - top):
        for column in range(right - left):
            out[column] += X[top + i, left + column] * v[i]


@kernel
def compress_rows(X: Array, data: Array, indices: Array, indptr: Array) -> bool:
    """Write X's non-zeros as CSR. False if they do not fit in `data`."""
    n_rows, n_columns = X.shape
    count = np.uint64(0)
    for i in range(n_rows):
        if count + n_columns > len(data):
            return False
        first = count
        for column in range(n_columns):
            # Always write, and advance only past a non-zero: a branch here would be mispredicted.
            indices[count] = column
            count += np.uint64(X[i, column] != 0)
        for entry in range(first, count):
            data[entry] = X[i, indices[entry]]
        indptr[i + 1] = count
    return True
