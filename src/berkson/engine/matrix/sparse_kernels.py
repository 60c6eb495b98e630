"""Compiled loops over CSR rows. Indices are unsigned, which spares Numba its wraparound checks.

Coefficient vectors and results hold the slopes alone, except where a Gram matrix is involved.
"""

from functools import partial
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined, kernel
from berkson.engine.matrix.simd import WIDTH, added_up, load, plus_scaled, prefetch, store, times

# A dual step is Newton's, but shorter for a row that barely moves its own score, and longer for one
# that does. Together they save a third of the sweeps, and over a half neither can diverge.
_UNDER, _OVER = 1.15, 0.6


@kernel
def times_vector(data: Array, indices: Array, indptr: Array, slopes: Array, out: Array) -> None:
    for row in range(len(out)):
        score = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            score += data[entry] * slopes[indices[entry]]
        out[row] += score


@kernel
def vector_times(
    data: Array, indices: Array, indptr: Array, values: Array, out: Array, skip_zeros: bool
) -> None:
    """Skipping zeros is faster, but would hide a NaN in the caller's X."""
    for row in range(len(values)):
        value = values[row]
        if value == 0 and skip_zeros:
            continue
        for entry in range(indptr[row], indptr[row + 1]):
            out[indices[entry]] += data[entry] * value


@kernel
def times_matrix(data: Array, indices: Array, indptr: Array, slopes: Array, out: Array) -> None:
    """slopes (columns, K), out (rows, K)"""
    for row in range(len(out)):
        _gather(data, indices, indptr[row], indptr[row + 1], slopes, out, row)


@kernel
def matrix_times(data: Array, indices: Array, indptr: Array, values: Array, out: Array) -> None:
    """values (rows, K), out (columns, K)"""
    for row in range(len(values)):
        _scatter(data, indices, indptr[row], indptr[row + 1], values, row, out)


@inlined
def _gather(
    data: Array, indices: Array, start: int, stop: int, slopes: Array, out: Array, row: int
) -> None:
    for k in range(0, out.shape[1], WIDTH):
        scores = load(out, row, k)
        for entry in range(start, stop):
            scores = plus_scaled(scores, data[entry], load(slopes, indices[entry], k))
        store(out, row, k, scores)


@inlined
def _scatter(
    data: Array, indices: Array, start: int, stop: int, values: Array, row: int, out: Array
) -> None:
    for k in range(0, out.shape[1], WIDTH):
        own = load(values, row, k)
        for entry in range(start, stop):
            column = indices[entry]
            store(out, column, k, plus_scaled(load(out, column, k), data[entry], own))


@kernel
def margins(
    data: Array, indices: Array, indptr: Array, weights: Array, sums: Array, squares: Array
) -> None:
    """Weighted sums of the values and of their squares: weights (rows, K), results (columns, K)."""
    n_scores = weights.shape[1]
    for row in range(len(weights)):
        if n_scores == 1:
            weight = weights[row, 0]
            for entry in range(indptr[row], indptr[row + 1]):
                column, x = indices[entry], np.float64(data[entry])
                sums[column, 0] += weight * x
                squares[column, 0] += weight * x * x
            continue
        for entry in range(indptr[row], indptr[row + 1]):
            column, x = indices[entry], np.float64(data[entry])
            for k in range(0, n_scores, WIDTH):
                own = load(weights, row, k)
                store(sums, column, k, plus_scaled(load(sums, column, k), x, own))
                store(squares, column, k, plus_scaled(load(squares, column, k), x * x, own))


@kernel
def reorder_rows(
    data: Array,
    indices: Array,
    indptr: Array,
    position: Array,
    new_data: Array,
    new_indices: Array,
    new_indptr: Array,
) -> None:
    """Copy each row to its new `position`, which `new_indptr` already allows for."""
    for row in range(len(position)):
        target = new_indptr[position[row]]
        for entry in range(indptr[row], indptr[row + 1]):
            new_data[target], new_indices[target] = data[entry], indices[entry]
            target += np.uint64(1)


# Sums are left in order: vectorised, they become gathers, which are slower on such short rows.
@partial(kernel, fastmath={"contract"})
def binary_hessian_times(
    data: Array,
    indices: Array,
    indptr: Array,
    order: Array,
    weights: Array,
    coef: Array,
    out: Array,
) -> None:
    """In float32, for rows that were put in `order`. Here `coef` and `out` have an intercept."""
    slopes, out_slopes, out_intercept = coef[1:], out[1:], 0.0
    for i in range(len(order)):
        score = coef[0]
        for entry in range(indptr[i], indptr[i + 1]):
            score += data[entry] * slopes[indices[entry]]
        score *= np.float32(weights[order[i]])
        out_intercept += score
        for entry in range(indptr[i], indptr[i + 1]):
            out_slopes[indices[entry]] += data[entry] * score
    out[0] = out_intercept


@kernel
def softmax_hessian_times(
    data: Array,
    indices: Array,
    indptr: Array,
    order: Array,
    probability: Array,
    weighted_probability: Array,
    coef: Array,
    out: Array,
    scores: Array,
) -> None:
    """As `binary_hessian_times`, with probabilities (K, rows), and coef and out (columns, K).

    `scores` is scratch space for a few rows, so that the steps of one need not wait for each other.
    """
    slopes, out_slopes = coef[1:], out[1:]
    depth, n_scores = scores.shape
    for top in range(0, len(order), depth):
        size = min(depth, len(order) - top)
        for i in range(size):
            for k in range(0, n_scores, WIDTH):
                store(scores, i, k, load(coef, 0, k))
            _gather(data, indices, indptr[top + i], indptr[top + i + 1], slopes, scores, i)
        for i in range(size):
            row, mean = order[top + i], 0.0
            for k in range(n_scores):
                mean += probability[k, row] * scores[i, k]
            for k in range(n_scores):
                scores[i, k] = weighted_probability[k, row] * (scores[i, k] - mean)
        for i in range(size):
            for k in range(0, n_scores, WIDTH):
                store(out, 0, k, plus_scaled(load(out, 0, k), 1.0, load(scores, i, k)))
            _scatter(data, indices, indptr[top + i], indptr[top + i + 1], scores, i, out_slopes)


@partial(kernel, fastmath={"contract", "nsz"})
def binary_dual_sweep(csr: Any, rows: Array, by_row: Any, model: Any) -> float:
    """A step for each of `rows`, with the arrays of `dual_ascent`. Estimates the duality gap."""
    data, indices, indptr = csr
    weights, held, stiffness = by_row
    slopes, intercept, lift, gap = model[0][:, 0], model[1][0, 0], model[1][1, 0], 0.0
    for step, i in enumerate(rows):
        # Shuffled rows and a million slopes would leave it waiting for memory half of the time.
        last = len(rows) - 1
        near, far = rows[min(step + 8, last)], rows[min(step + 24, last)]
        prefetch(indptr, rows[min(step + 40, last)])
        prefetch(held, far)
        prefetch(weights, far)
        prefetch(stiffness, far)
        prefetch(data, indptr[far])
        prefetch(indices, indptr[far])
        for entry in range(indptr[near], indptr[near + 1]):
            prefetch(model[0], indices[entry])
        square = score = np.float32(0)
        for entry in range(indptr[i], indptr[i + 1]):
            score += data[entry] * slopes[indices[entry]]
            square += data[entry] * data[entry]
        p, q = 1 / (1 + np.exp(-score - intercept)), held[i, 0]
        nearest = min(max(0.5, min(p, q)), max(p, q))  # has the most curvature on the way
        curvature = nearest * (1 - nearest) + 1e-12
        stiffness[i] = weights[i] * (square + lift) * curvature
        move = (p - q) / (_UNDER + _OVER * stiffness[i])
        gap += weights[i] * (p - q) ** 2 / curvature
        held[i, 0], intercept = q + move, intercept - weights[i] * move * lift
        score = np.float32(weights[i] * move)
        for entry in range(indptr[i], indptr[i + 1]):
            slopes[indices[entry]] -= data[entry] * score
    model[1][0, 0] = intercept
    return gap / 2


@kernel
def softmax_dual_sweep(csr: Any, rows: Array, by_row: Any, model: Any) -> float:
    """As `binary_dual_sweep`, with the Sherman-Morrison formula for a row's classes."""
    data, indices, indptr = csr
    weights, held, stiffness = by_row
    slopes, state, scores = model
    intercepts, lifts, moves, shares, gap = state[0], state[1], state[2], state[3], 0.0
    for i in rows:
        top, square, total, moved, shared = -np.inf, 0.0, 0.0, 0.0, 0.0
        for entry in range(indptr[i], indptr[i + 1]):
            square += data[entry] * data[entry]
        _gather(data, indices, indptr[i], indptr[i + 1], slopes, scores, 0)
        for k in range(len(lifts)):
            top = max(top, scores[0, k] + intercepts[k])
        for k in range(len(lifts)):
            moves[k] = np.exp(np.float32(scores[0, k] + intercepts[k] - top))
            total += moves[k]
        for k in range(len(lifts)):
            p, q = moves[k] * (1 / total), held[i, k]
            curvature = max(p, q) + 1e-12
            damping = 1 / (_UNDER + _OVER * weights[i] * (square + lifts[k]) * curvature)
            moves[k], shares[k] = (p - q) * damping, curvature * damping
            gap += weights[i] * (p - q) ** 2 / curvature
            moved, shared = moved + moves[k], shared + shares[k]
        stiffness[i] = 2 * weights[i] * square * (1 - 1 / total) / total
        for k in range(len(lifts)):
            move = moves[k] - shares[k] * (moved / shared)  # so that they add up to 0
            held[i, k] += move
            intercepts[k] -= weights[i] * move * lifts[k]
            scores[0, k], scores[1, k] = 0.0, -weights[i] * move
        _scatter(data, indices, indptr[i], indptr[i + 1], scores, 1, slopes)
    return gap / 2


@kernel
def scale_centred(
    residual: Array, means: Array, inverse: Array, share: float, small: Array, out: Array
) -> None:
    """`Diagonal.apply` in one sweep, on (columns, K). Takes `share` of each row's sum from it.

    The rows of `small` come as minus the intercepts' residuals, zeros and ones.
    """
    n_scores = out.shape[1]
    if n_scores == 1:
        shift, moved = small[0, 0], small[1, 0]
        for j in range(len(out)):
            out[j, 0] = (residual[j, 0] + shift * means[j, 0]) * inverse[j, 0]
            moved += means[j, 0] * out[j, 0]
        out[0, 0] -= moved
        return
    for k in range(0, n_scores, WIDTH):
        shifts, moves = load(small, 0, k), load(small, 1, k)
        for j in range(len(out)):
            mean = load(means, j, k)
            own = times(plus_scaled(load(residual, j, k), shifts, mean), load(inverse, j, k))
            moves = plus_scaled(moves, mean, own)
            store(out, j, k, own)
        store(out, 0, k, plus_scaled(load(out, 0, k), -1.0, moves))
    # Reading a row stalls if one within a register's span of it has just been written.
    apart = WIDTH // n_scores + 1
    for first in range(apart if share else 0):
        for j in range(first, len(out), apart):
            whole = 0.0
            for k in range(0, n_scores, WIDTH):
                whole += added_up(load(out, j, k))
            for k in range(0, n_scores, WIDTH):
                store(out, j, k, plus_scaled(load(out, j, k), -share * whole, load(small, 2, k)))


@kernel
def half_gram(
    data: Array, indices: Array, indptr: Array, rows: Array, weights: Array, out: Array
) -> None:
    """Add H to `out`, where H + H' is the Gram matrix. A row's entries may come in any order."""
    one = np.uint64(1)
    for i in range(len(rows)):
        start, stop = np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])
        out[0, 0] += 0.5 * weights[i]
        for first in range(start, stop):
            column, x = indices[first] + one, weights[i] * data[first]
            out[0, column] += x
            out[column, column] += 0.5 * x * data[first]
            for second in range(first + one, stop):
                out[column, indices[second] + one] += x * data[second]


@kernel
def quadratic_forms(data: Array, indices: Array, indptr: Array, matrix: Array, out: Array) -> None:
    one = np.uint64(1)
    for row in range(len(out)):
        value = matrix[0, 0]
        for first in range(indptr[row], indptr[row + 1]):
            column = indices[first] + one
            inner = matrix[column, 0] + matrix[0, column]
            for second in range(indptr[row], indptr[row + 1]):
                inner += matrix[column, indices[second] + one] * data[second]
            value += data[first] * inner
        out[row] = value


@kernel
def keep_columns(
    data: Array,
    indices: Array,
    indptr: Array,
    position: Array,
    new_data: Array,
    new_indices: Array,
    new_indptr: Array,
) -> None:
    """Copy the entries whose column has a new `position` (-1 for none)."""
    count = np.uint64(0)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            column = position[indices[entry]]
            new_data[count], new_indices[count] = data[entry], column
            count += np.uint64(column >= 0)
        new_indptr[row + 1] = count


@kernel
def has_repeats(indices: Array, indptr: Array, last_row: Array) -> bool:
    """Whether a row stores a column twice. SciPy can tell only after sorting every row.

    `last_row` starts as -1 for each column.
    """
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            if last_row[indices[entry]] == row:
                return True
            last_row[indices[entry]] = row
    return False
