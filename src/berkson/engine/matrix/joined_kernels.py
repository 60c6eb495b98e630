"""Compiled loops over CSR rows beside a few numeric columns, which are held as (columns, rows)."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import kernel
from berkson.engine.compiled_loss import loss_and_residuals


@kernel
def binary_pass(
    data: Array,
    indices: Array,
    indptr: Array,
    numeric: Array,
    positions: Array,
    coef: Array,
    y: Array,
    weights: Array,
    offset: Array,
    scores: Array,
    gradient: Array,
    residuals: Array,
) -> float:
    """Scores, loss and gradient, in runs of as many rows as `residuals` has room for."""
    total, slopes, slope_gradient = 0.0, coef[1:], gradient[1:]
    for top in range(0, len(scores), len(residuals)):
        run = slice(top, top + len(residuals))
        own, ends = scores[run], indptr[top:]
        for i in range(len(own)):
            score = coef[0] + offset[top + i] if len(offset) else coef[0]
            entry = np.uint64(ends[i])
            while entry < ends[i + 1]:  # a for loop would be vectorised, at a loss on a few entries
                score += data[entry] * slopes[indices[entry]]
                entry += np.uint64(1)
            own[i] = score
        for j in range(len(positions)):
            column, slope = numeric[j, run], coef[positions[j]]
            for i in range(len(own)):
                own[i] += slope * column[i]
        total += loss_and_residuals(own, y[run], weights[run], residuals)
        for j in range(len(positions)):
            column, product = numeric[j, run], 0.0
            for i in range(len(own)):
                product += residuals[i] * column[i]
            gradient[positions[j]] += product
        product = 0.0
        for i in range(len(own)):
            product += residuals[i]
            for place in range(ends[i], ends[i + 1]):
                slope_gradient[indices[place]] += data[place] * residuals[i]
        gradient[0] += product
    return total


@kernel
def numeric_gram(
    data: Array,
    indices: Array,
    indptr: Array,
    numeric: Array,
    positions: Array,
    rows: Array,
    weights: Array,
    out: Array,
    scratch: Array,
) -> None:
    """Add the Gram matrix's numeric columns to `out`. `scratch` is (2, columns, a run's rows)."""
    plain, scaled, depth = scratch[0], scratch[1], scratch.shape[2]
    for top in range(0, len(rows), depth):
        own, own_weights = rows[top : top + depth], weights[top : top + depth]
        for k in range(len(positions)):
            product = 0.0
            for i in range(len(own)):
                plain[k, i] = numeric[k, np.uint64(own[i])]
                scaled[k, i] = plain[k, i] * own_weights[i]
                product += scaled[k, i]
            out[0, k] += product
            for j in range(k + 1):
                product = 0.0
                for i in range(len(own)):
                    product += scaled[k, i] * plain[j, i]
                out[positions[j], k] += product
                out[positions[k], j] = out[positions[j], k]
        for i in range(len(own)):
            for entry in range(indptr[own[i]], indptr[own[i] + 1]):
                x, column = data[entry], indices[entry] + np.uint64(1)
                for k in range(len(positions)):
                    out[column, k] += x * scaled[k, i]
