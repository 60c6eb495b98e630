"""Coordinate descent on the quadratic model, to find the non-zeros among sparse columns.

Far from the optimum, hundreds of coefficients enter and leave at each step. That costs coordinate
descent nothing (Yuan, Ho and Lin 2012), while other rules start a solve afresh each time. But it
crawls along collinear columns and cannot measure the gap, so another rule always finishes the fit.
"""

from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import kernel
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.sparse import SparseBlock
from berkson.engine.objective import Objective, Point
from berkson.engine.penalty import Terms, soft_threshold
from berkson.engine.solvers.driver import Goal, Step, minimise
from berkson.engine.solvers.proximal import ProximalRule

_NEAR = 1e-5  # relative decrease below which the non-zeros have mostly been found
_MOST_SWEEPS = 30
_MOST_STEPS = 40
_NEARLY = 0.8  # of its threshold: a zero whose gradient is below this is left out of the sweeps
_REACH = 4.0  # the most that one coefficient may move a score in a step; the model fails beyond
_SETTLED = 0.1  # the share of the model's decrease that a step may leave


def suits(data: Dataset) -> bool:
    return all(data.map(_is_compressed))


def _is_compressed(chunk: Chunk) -> bool:
    return isinstance(chunk.block, SparseBlock)


def rough_fit(data: Dataset, terms: Terms, coef: Array, max_iter: int) -> Array:
    """Centred coefficients near the optimum, from `coef`, which is within the bounds."""
    objective = Objective(data, terms.l2)
    objective.penalise(terms)
    goal = Goal(_NEAR, min(max_iter, _MOST_STEPS))
    return minimise(
        objective, _Coordinates(objective), objective.first_point(coef), goal
    ).point.coef


class _Coordinates(ProximalRule):
    name = "coordinate descent"

    def observe(self, before: Point, after: Point, length: float) -> None:
        """Nothing outlasts a step."""

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        terms, coef = self.terms, np.array(point.coef, order="C")
        parts = zip(*self._objective.data.map(_curvatures, point.coef), strict=True)
        u, v = (np.ascontiguousarray(np.concatenate(part, axis=1)) for part in parts)
        gradient, low, high = map(np.ascontiguousarray, (point.gradient, terms.lower, terms.upper))
        decrease = _descend(*self._by_column, u, v, gradient, low, high, terms.l1, terms.l2, coef)
        direction = np.asfortranarray(coef - point.coef)
        return Step(direction, decrease, decrease, False, (terms.lower, terms.upper))

    @cached_property
    def _by_column(self) -> tuple[Array, Array, Array]:
        """The design, with its column of ones."""
        data = self._objective.data
        parts = data.map(lambda chunk: (chunk.rows.start, chunk.block.without_repeats()))
        counts = np.zeros(data.n_columns, np.uint64)
        counts[0] = data.n_rows
        for _, block in parts:
            _count(block.indices, block.indptr, counts)
        starts = np.append(np.uint64(0), np.cumsum(counts))
        values, rows = np.ones(starts[-1]), np.arange(starts[-1], dtype=np.uint32)
        filled = starts.copy()
        for first_row, block in parts:
            _transpose(block.data, block.indices, block.indptr, first_row, values, rows, filled)
        return values, rows, starts


@kernel
def _count(indices: Array, indptr: Array, counts: Array) -> None:
    for entry in range(indptr[0], indptr[-1]):
        counts[1 + np.int64(indices[entry])] += 1


@kernel
def _transpose(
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
            j = 1 + np.int64(indices[entry])
            values[filled[j]], rows[filled[j]] = data[entry], first_row + i
            filled[j] += 1


def _curvatures(chunk: Chunk, coef: Array) -> tuple[Array, Array]:
    """u and v, where a row's Hessian in its scores is diag(u) - u v'."""
    curvature = chunk.curvature(coef, keep=True)
    if curvature.probability is None or curvature.weighted_probability is None:
        return curvature.diagonal, np.zeros_like(curvature.diagonal)
    return curvature.weighted_probability, curvature.probability


_shrink = kernel(soft_threshold)


@kernel
def _descend(
    values: Array,
    rows: Array,
    starts: Array,
    u: Array,
    v: Array,
    gradient: Array,
    lower: Array,
    upper: Array,
    l1: Array,
    l2: Array,
    coef: Array,
) -> float:
    """Move `coef` towards the model's minimum. Returns the model's decrease."""
    n_scores, n_columns = coef.shape
    start, diagonal, reach = coef.copy(), np.zeros(coef.shape), np.zeros(n_columns)
    change, mean_change = np.zeros(u.shape), np.zeros(u.shape[1])
    order = np.flatnonzero((coef != 0) | (np.abs(gradient) >= _NEARLY * l1))
    decrease, state, count = 0.0, 1, len(order)
    for sweep in range(1, _MOST_SWEEPS + 1):
        gain, kept = 0.0, 0
        for position in range(count):
            # A fixed order is several times slower on correlated columns.
            state = state * 48271 % 2147483647
            other = position + state % (count - position)
            index = np.int64(order[other])
            order[other] = order[position]
            k, j = index // n_columns, index % n_columns
            old = coef[k, j]
            slope = gradient[k, j] + l2[j] * (old - start[k, j])
            if sweep == 1:
                total, largest = l2[j] + 1e-300, 1e-300
                for entry in range(starts[j], starts[j + 1]):
                    i = rows[entry]
                    total += values[entry] ** 2 * u[k, i] * (1 - v[k, i] + 1e-12)
                    largest = max(largest, abs(values[entry]))
                diagonal[k, j], reach[j] = total, _REACH / largest
            for entry in range(starts[j], starts[j + 1]):
                i = rows[entry]
                slope += values[entry] * u[k, i] * (change[k, i] - mean_change[i])
            pull = diagonal[k, j] * old - slope
            least = max(lower[k, j], start[k, j] - reach[j])
            greatest = min(upper[k, j], start[k, j] + reach[j])
            new = min(max(_shrink(pull, l1[j]) / diagonal[k, j], least), greatest)
            coef[k, j], move = new, new - old
            if new != 0 or old != 0 or abs(slope) > _NEARLY * l1[j]:
                order[kept], kept = index, kept + 1
            if move != 0:
                gain -= move * (slope + 0.5 * diagonal[k, j] * move) + l1[j] * (abs(new) - abs(old))
                for entry in range(starts[j], starts[j + 1]):
                    i = rows[entry]
                    change[k, i] += move * values[entry]
                    if n_scores > 1:
                        mean_change[i] += move * values[entry] * v[k, i]
        decrease, count = decrease + gain, kept
        if not sweep * gain > _SETTLED * decrease:
            break
    return decrease
