"""The compiled loops of gradient descent.

A step takes a coefficient b with loss gradient g to

    soft_threshold(decay * (b - gain * g) - pull, threshold)

The textbook's step has decay = 1 - rate * l2, gain = rate / decay and threshold = rate * l1.
`pull` is the part of a variance-reduced gradient that no single row supplies.
"""

from functools import partial
from typing import Any

import numpy as np

from berkson.engine import penalty, vector_maths
from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined, kernel
from berkson.engine.families.binary import logit_terms
from berkson.engine.matrix.simd import prefetch

# A slope's fields lie side by side, so that an entry of a sparse row costs one cache miss.
# From COEF on, each score has a coefficient and then its pull.
GAIN, DECAY, COEF, THRESHOLD = 0, 1, 2, -1

_logit_terms = inlined(logit_terms)
_soft_threshold = inlined(penalty.soft_threshold)


@kernel
def batch_epochs(
    columns: Array,
    y: Array,
    shares: Array,
    coef: Array,
    rates: Array,
    l1: Array,
    l2: Array,
    costs: Array,
    path: Array,
    work: Array,
) -> None:
    """Fill `costs` and `path` with the start and the full-batch steps of a small binary problem.

    `columns` is the transposed design, with its ones; `shares` are weights that sum to 1. `work`
    has room for a number per row.
    """
    n_columns, n_rows = columns.shape
    for epoch in range(len(costs)):
        cost = 0.0
        for i in range(n_rows):
            work[i] = 0.0
        for j in range(n_columns):
            value = path[epoch, j] = coef[j]
            cost += l1[j] * abs(value) + 0.5 * l2[j] * value * value
            for i in range(n_rows):
                work[i] += value * columns[j, i]
        for i in range(n_rows):
            row_loss, residual = _logit_terms(work[i], y[i], vector_maths)
            cost += shares[i] * row_loss
            work[i] = shares[i] * residual
        costs[epoch] = cost
        for j in range(n_columns):
            gradient = 0.0
            for i in range(n_rows):
                gradient += work[i] * columns[j, i]
            moved = coef[j] - rates[j] * (gradient + l2[j] * coef[j])
            coef[j] = _soft_threshold(moved, rates[j] * l1[j])


@kernel
def sweep(
    values: Array,
    starts: Array,
    indices: Array | None,
    shift: Array | None,
    y: Array,
    weights: Array,
    anchors: Array,
    order: Array,
    residuals: Array,
    slopes: Array,
    intercepts: Array,
    steps_taken: Array | None,
) -> None:
    """One step for each batch of rows in `order`, in place.

    Row i is values[starts[i]:starts[i + 1]]: dense and less `shift`, or sparse and in the columns
    `indices`. Its weighted residual counts less its `anchors`. `slopes` has a row for each column,
    and `intercepts` is one more such row. `residuals` is room for a batch, (batch size, K).

    A dense step penalises every column. A sparse step costs only its entries: either each entry
    penalises its own column, or, given `steps_taken`, a column takes the steps that it has missed
    when it is next read.
    """
    n_rows, (batch_size, n_scores) = len(order), residuals.shape
    n_steps = np.int64(0)
    for first in range(0, n_rows, batch_size):
        size = min(batch_size, n_rows - first)
        for place in range(size):
            _fetch_ahead(values, starts, indices, y, weights, anchors, order, first + place, slopes)
            row = order[first + place]
            start, length = np.uintp(starts[row]), np.uintp(starts[row + 1] - starts[row])
            if steps_taken is not None:
                for entry in range(length):
                    _catch_up(slopes, _column(indices, start, entry), steps_taken, n_steps)
            for k in range(n_scores):
                score = intercepts[COEF + 2 * k]
                for entry in range(length):
                    j = _column(indices, start, entry)
                    score += slopes[j, COEF + 2 * k] * _value(values, shift, start, entry)
                residuals[place, k] = score
            _scores_to_residuals(residuals, place, y[row])

        for place in range(size):
            row = order[first + place]
            start, length = np.uintp(starts[row]), np.uintp(starts[row + 1] - starts[row])
            penalise = steps_taken is None and (indices is not None or place == size - 1)
            for k in range(n_scores):
                residual = (weights[row] * residuals[place, k] - anchors[k, row]) / size
                own, pull = COEF + 2 * k, COEF + 2 * k + 1
                intercepts[own] -= intercepts[GAIN] * residual + intercepts[pull] / size
                for entry in range(length):
                    j = _column(indices, start, entry)
                    gradient = residual * _value(values, shift, start, entry)
                    moved = slopes[j, own] - slopes[j, GAIN] * gradient
                    if penalise:
                        moved = slopes[j, DECAY] * moved - slopes[j, pull]
                        moved = _soft_threshold(moved, slopes[j, THRESHOLD])
                    slopes[j, own] = moved
        n_steps += 1
    if steps_taken is not None:
        for j in range(np.uintp(len(slopes))):
            _catch_up(slopes, j, steps_taken, n_steps)


# Sums stay in order: vectorised, the short scattered loops of a sparse row are slower.
@partial(kernel, fastmath={"contract", "nsz"})
def sweep_sparse_samples(
    values: Array,
    starts: Array,
    indices: Array,
    y: Array,
    weights: Array,
    anchors: Array,
    order: Array,
    slopes: Array,
    intercepts: Array,
    has_l1: bool,
) -> None:
    """`sweep` for sparse rows of two classes, one at a time: the usual case on text."""
    intercept = intercepts[COEF]
    for place, row in enumerate(order):
        _fetch_ahead(values, starts, indices, y, weights, anchors, order, place, slopes)
        first, last = np.uintp(starts[row]), np.uintp(starts[row + 1])
        score = intercept
        for entry in range(first, last):
            score += slopes[np.uintp(indices[entry]), COEF] * values[entry]
        residual = weights[row] * _logit_terms(score, y[row], vector_maths)[1] - anchors[0, row]
        intercept -= intercepts[GAIN] * residual + intercepts[COEF + 1]
        for entry in range(first, last):
            j = np.uintp(indices[entry])
            moved = slopes[j, COEF] - slopes[j, GAIN] * (residual * values[entry])
            moved = slopes[j, DECAY] * moved - slopes[j, COEF + 1]
            slopes[j, COEF] = _soft_threshold(moved, slopes[j, THRESHOLD]) if has_l1 else moved
    intercepts[COEF] = intercept


@kernel
def count_visits(indices: Array, counts: Array) -> None:
    """np.bincount, without its 64-bit copy of the indices."""
    for j in indices:
        counts[np.uintp(j)] += 1


@inlined
def _column(indices: Array | None, start: Any, entry: Any) -> Any:
    if indices is None:
        return entry
    return np.uintp(indices[start + entry])


@inlined
def _value(values: Array, shift: Array | None, start: Any, entry: Any) -> Any:
    if shift is None:
        return values[start + entry]
    return values[start + entry] - shift[entry]


@inlined
def _scores_to_residuals(scores: Array, place: int, y: float) -> None:
    n_scores = scores.shape[1]
    if n_scores == 1:
        scores[place, 0] = _logit_terms(scores[place, 0], y, vector_maths)[1]
        return
    top, total = scores[place, 0], 0.0
    for k in range(1, n_scores):
        top = max(top, scores[place, k])
    for k in range(n_scores):
        scores[place, k] = vector_maths.exp(scores[place, k] - top)
        total += scores[place, k]
    for k in range(n_scores):
        scores[place, k] = scores[place, k] / total - (k == y)


@inlined
def _catch_up(slopes: Array, j: Any, steps_taken: Array, n_steps: Any) -> None:
    """Apply the penalty of all the steps that column j has missed, in closed form."""
    missed, decay = n_steps - steps_taken[j], slopes[j, DECAY]
    steps_taken[j] = n_steps
    shrinkage = decay**missed
    thresholds = missed if abs(decay) == 1 else (1 - abs(shrinkage)) / (1 - abs(decay))
    for own in range(COEF, slopes.shape[1] - 1, 2):
        moved = shrinkage * slopes[j, own]
        slopes[j, own] = _soft_threshold(moved, thresholds * slopes[j, THRESHOLD])


@inlined
def _fetch_ahead(
    values: Array,
    starts: Array,
    indices: Array | None,
    y: Array,
    weights: Array,
    anchors: Array,
    order: Array,
    place: int,
    slopes: Array,
) -> None:
    """Shuffled rows defeat the processor's own prefetching."""
    last = len(order) - 1
    _fetch_row(values, starts, indices, order[min(place + 6, last)])
    _fetch_slopes(slopes, starts, indices, order[min(place + 2, last)])
    soon = order[min(place + 12, last)]
    prefetch(starts, soon)
    prefetch(y, soon)
    prefetch(weights, soon)
    prefetch(anchors, soon)


@inlined
def _fetch_row(values: Array, starts: Array, indices: Array | None, row: int) -> None:
    for position in range(starts[row], starts[row + 1], 8):
        prefetch(values, position)
        if indices is not None:
            prefetch(indices, position)


@inlined
def _fetch_slopes(slopes: Array, starts: Array, indices: Array | None, row: int) -> None:
    if indices is not None:
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            prefetch(slopes, np.intp(indices[entry]) * slopes.shape[1])
