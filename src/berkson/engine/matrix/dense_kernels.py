"""Compiled loops over a window of a row-major array of any numeric type."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import kernel
from berkson.engine.compiled_loss import loss_and_residuals
from berkson.engine.matrix.simd import WIDTH, load, plus_scaled, store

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
def add_product(A: Array, B: Array, out: Array, depth: int) -> None:
    """out += A @ B, by `depth` rows of B at a time. With few classes, BLAS mostly repacks X."""
    last = len(A) - 1
    for first in range(0, len(B), depth):
        for at in range(0, B.shape[1], WIDTH):
            for i in range(0, len(A), 4):
                j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
                a, b, c, d = load(out, i, at), load(out, j, at), load(out, k, at), load(out, m, at)
                for inner in range(np.uintp(first), np.uintp(min(first + depth, len(B)))):
                    own = load(B, inner, at)
                    a, b = plus_scaled(a, A[i, inner], own), plus_scaled(b, A[j, inner], own)
                    c, d = plus_scaled(c, A[k, inner], own), plus_scaled(d, A[m, inner], own)
                for row, sums in ((i, a), (j, b), (k, c), (m, d)):
                    store(out, row, at, sums)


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


@kernel
def binary_pass(
    X: Array,
    intercept: float,
    slopes: Array,
    y: Array,
    weights: Array,
    offset: Array,
    scores: Array,
    gradient: Array,
    residuals: Array,
) -> float:
    """Scores, loss and gradient of row-major X in one read of memory.

    The rows are read as four streams, which keeps more of the memory system busy than one does, and
    a few rows of each are used twice while they are still in the nearest cache. `residuals` has
    room for those. A stream that runs past the end repeats the last row, with no weight.
    """
    quarter, last, depth = (len(X) + 3) // 4, len(X) - 1, residuals.shape[1]
    total, slope_gradient = 0.0, gradient[1:]
    for top in range(0, quarter, depth):
        bottom = min(top + depth, quarter)
        for i in range(top, bottom):
            j, k, m = min(i + quarter, last), min(i + 2 * quarter, last), min(i + 3 * quarter, last)
            a, b, c, d = X[i], X[j], X[k], X[m]
            sum_a = sum_b = sum_c = sum_d = intercept
            if len(offset):
                sum_a, sum_b = sum_a + offset[i], sum_b + offset[j]
                sum_c, sum_d = sum_c + offset[k], sum_d + offset[m]
            for column in range(len(slopes)):
                sum_a += a[column] * slopes[column]
                sum_b += b[column] * slopes[column]
                sum_c += c[column] * slopes[column]
                sum_d += d[column] * slopes[column]
            scores[i], scores[j], scores[k], scores[m] = sum_a, sum_b, sum_c, sum_d
        for stream in range(len(residuals)):
            run = slice(top + stream * quarter, bottom + stream * quarter)
            total += loss_and_residuals(scores[run], y[run], weights[run], residuals[stream])
        for i in range(top, bottom):
            j, k, m = i + quarter, i + 2 * quarter, i + 3 * quarter
            a, b, c, d = X[i], X[min(j, last)], X[min(k, last)], X[min(m, last)]
            r_a, r_b = residuals[0, i - top], residuals[1, i - top] if j <= last else 0.0
            r_c = residuals[2, i - top] if k <= last else 0.0
            r_d = residuals[3, i - top] if m <= last else 0.0
            gradient[0] += r_a + r_b + r_c + r_d
            for j in range(len(slopes)):
                slope_gradient[j] += a[j] * r_a + b[j] * r_b + c[j] * r_c + d[j] * r_d
    return total


@kernel
def scale_rows(X: Array, rows: Array, shift: Array, factors: Array, out: Array) -> None:
    """out = [1, X[rows] - shift] * factors[:, None]"""
    for i in range(len(rows)):
        source, target = X[rows[i]], out[i, 1:]
        out[i, 0] = factors[i]
        for j in range(len(shift)):
            target[j] = (source[j] - shift[j]) * factors[i]


@kernel
def score_rows(X: Array, rows: Array, shift: Array, coef: Array, tile: Array, out: Array) -> None:
    """tile = [1, X[rows] - shift] and out = coef @ tile.T, while more rows come from memory."""
    last = len(rows) - 1
    for i in range(0, len(rows), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        x_a, x_b, x_c, x_d = X[rows[i]], X[rows[j]], X[rows[k]], X[rows[m]]
        a, b, c, d = tile[i, 1:], tile[j, 1:], tile[k, 1:], tile[m, 1:]
        tile[i, 0] = tile[j, 0] = tile[k, 0] = tile[m, 0] = 1
        for column in range(len(shift)):
            centre = shift[column]
            a[column], b[column] = x_a[column] - centre, x_b[column] - centre
            c[column], d[column] = x_c[column] - centre, x_d[column] - centre
        for score in range(len(coef)):
            slopes = coef[score, 1:]
            sum_a = sum_b = sum_c = sum_d = coef[score, 0]
            for column in range(len(slopes)):
                sum_a += a[column] * slopes[column]
                sum_b += b[column] * slopes[column]
                sum_c += c[column] * slopes[column]
                sum_d += d[column] * slopes[column]
            out[score, i], out[score, j], out[score, k], out[score, m] = sum_a, sum_b, sum_c, sum_d
