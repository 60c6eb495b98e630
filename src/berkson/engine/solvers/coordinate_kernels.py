"""The loops of coordinate descent on sparse columns.

A coordinate is one class's coefficient for one column. Its span holds the column's first and last
entry in `values` and `rows`, and the class. A row's Hessian in its scores is diag(u) - u v'.
`scores` holds how far each class's scores have moved, and last their product with v.
With one score per row, u and v are empty and the values carry the root of the row's curvature.
"""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined, kernel
from berkson.engine.penalty import soft_threshold

_SHORT = 200  # faint entries of shorter columns are often all that curves a flat direction

shrink = inlined(soft_threshold)


@kernel
def count_entries(indices: Array, indptr: Array, counts: Array) -> None:
    for entry in range(indptr[0], indptr[-1]):
        counts[indices[entry]] += np.uint64(1)


@kernel
def transpose(
    data: Array,
    indices: Array,
    indptr: Array,
    first_row: int,
    values: Array,
    rows: Array,
    filled: Array,
) -> None:
    """Stacking the blocks for SciPy to convert would take two more copies of them."""
    for i in range(len(indptr) - 1):
        for entry in range(indptr[i], indptr[i + 1]):
            place = filled[indices[entry]]
            values[place], rows[place] = data[entry], first_row + i
            filled[indices[entry]] = place + np.uint64(1)


@kernel
def weigh(
    entries: tuple[Array, Array, Array],
    roots: Array,
    faint: float,
    copy: Array,
    kept: Array,
    sums: Array,
) -> None:
    """Fill `sums` with each coordinate's typical |x|, and sums of (root x)^2 and root^2 x.

    Only if there is room in `copy` and `kept`, the last is found and the spans move there: to the
    values times `roots`, less those whose square is below `faint` times a long column's mean.
    """
    values, rows, spans = entries
    place = np.uint64(0)
    for c in range(len(spans)):
        first, last, own = spans[c, 0], spans[c, 1], roots[spans[c, 2]]
        mass = squares = total = 0.0
        for entry in range(first, last):
            root = np.float64(own[rows[entry]])
            mass, squares = mass + root * root, squares + (root * values[entry]) ** 2
        if len(copy):
            mean = squares / (last - first) if last - first > _SHORT else 0.0
            least, spans[c, 0] = np.float32(np.sqrt(faint * mean)), place
            for entry in range(first, last):
                scaled = values[entry] * own[rows[entry]]
                copy[place], kept[place] = scaled, rows[entry]
                place += np.uint64(abs(scaled) > least)
                total += np.float64(scaled) * (abs(scaled) > least) * own[rows[entry]]
            spans[c, 1] = place
        sums[0, c] = np.sqrt(squares / mass) if squares > 0 else abs(values[first]) + 1e-30
        sums[1, c], sums[2, c] = squares, total


@inlined
def _slope(entries: tuple[Array, Array, Array], c: int, u: Array, scores: Array) -> float:
    values, rows, spans = entries
    total, own, mean = np.float32(0), scores[spans[c, 2]], scores[-1]
    if len(u):
        weights = u[spans[c, 2]]
        for entry in range(spans[c, 0], spans[c, 1]):
            i = rows[entry]
            total += values[entry] * weights[i] * (own[i] - mean[i])
    else:
        for entry in range(spans[c, 0], spans[c, 1]):
            total += values[entry] * own[rows[entry]]
    return float(total)


@inlined
def _displace(
    entries: tuple[Array, Array, Array], c: int, v: Array, move: float, scores: Array
) -> None:
    values, rows, spans = entries
    own, mean = scores[spans[c, 2]], scores[-1]
    if len(v):
        shares = v[spans[c, 2]]
        for entry in range(spans[c, 0], spans[c, 1]):
            i, change = rows[entry], move * values[entry]
            own[i] += change
            mean[i] += change * shares[i]
    else:
        for entry in range(spans[c, 0], spans[c, 1]):
            own[rows[entry]] += np.float32(move) * values[entry]


@kernel
def sweep(
    entries: tuple[Array, Array, Array],
    u: Array,
    v: Array,
    table: Array,
    coef: Array,
    scores: Array,
) -> None:
    """Minimise along each coordinate in turn. `table` has a row for each, as `_Model` makes it."""
    shift = 0.0
    for c in range(len(coef)):
        shift += table[c, 7] * (coef[c] - table[c, 0])
    for c in range(len(coef)):
        start, gradient, l1, l2 = table[c, 0], table[c, 1], table[c, 2], table[c, 3]
        lower, upper, curvature, mean = table[c, 4], table[c, 5], table[c, 6], table[c, 7]
        slope = gradient + l2 * (coef[c] - start) - mean * shift + _slope(entries, c, u, scores)
        new = min(max(shrink(curvature * coef[c] - slope, l1) / curvature, lower), upper)
        move, coef[c] = new - coef[c], new
        if move != 0:
            shift += mean * move
            _displace(entries, c, v, move, scores)


@kernel
def displace(entries: tuple[Array, Array, Array], v: Array, moves: Array, scores: Array) -> None:
    for c in range(len(moves)):
        _displace(entries, c, v, moves[c], scores)


@kernel
def restrict(
    entries: tuple[Array, Array, Array],
    u: Array,
    v: Array,
    scores: Array,
    by_row: tuple[Array, Array, Array],
    half: Array,
    slopes: Array,
) -> None:
    """Add the coordinates' Hessian to `half` + its transpose, and the scores' effect to `slopes`.

    `by_row` is room to sort their entries by row: zeros (rows, 2), coordinates and values.
    """
    values, rows, spans = entries
    limits, owners, held = by_row
    for c in range(len(spans)):
        slopes[c] += _slope(entries, c, u, scores)
        for entry in range(spans[c, 0], spans[c, 1]):
            limits[rows[entry], 1] += 1
    total = 0
    for i in range(len(limits)):
        count = limits[i, 1]
        limits[i, 0] = limits[i, 1] = total
        total += count
    for c in range(len(spans)):
        k, products, square = spans[c, 2], half[c], 0.0
        for entry in range(spans[c, 0], spans[c, 1]):
            i, x = rows[entry], np.float64(values[entry])
            first, last = limits[i, 0], limits[i, 1]
            owners[last], held[last], limits[i, 1] = c, values[entry], last + 1
            if len(v):
                square += x * x * u[k, i] * (1.0 - v[k, i])
                for other in range(first, last):
                    rival = spans[owners[other], 2]
                    share = np.float64(rival == k) - v[rival, i]
                    products[owners[other]] += x * u[k, i] * held[other] * share
            else:
                square += x * x
                for other in range(first, last):
                    products[owners[other]] += x * held[other]
        products[c] = 0.5 * square
