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
