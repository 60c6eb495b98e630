"""Descents that step after each row or each few rows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array, read_only
from berkson.engine.solvers.descent.problem import (
    LARGEST_RATE,
    TYPICAL_CURVATURE,
    DescentProblem,
    Iterate,
)
from berkson.engine.tiers import DESCENT

Rows = tuple[Array, Array, Any, Array | None]  # the first four arguments of `sweep`


class Sweeper:
    """Takes a problem through its rows once, a batch at a time, in `random`'s order if given."""

    def __init__(
        self, problem: DescentProblem, batch_size: int, random: np.random.Generator | None
    ):
        self.problem, self.random = problem, random
        self.n_rows = problem.data.n_rows
        self.batch_size = min(batch_size, self.n_rows)
        self._is_sparse = sparse.issparse(problem.data.X)
        self._y = problem.data.y.astype(np.float64)
        # Relative to every row seen, so that weights count even when rows come one at a time.
        self._weight_unit = problem.moments.weight / problem.moments.rows
        self._weights = np.full(self.n_rows, 1 / self._weight_unit)
        if problem.data.weights is not None:
            self._weights *= problem.data.weights
        self._rows = _sparse_rows(problem) if self._is_sparse else _dense_rows(problem)
        self._steps_per_visit: Array | None = None
        self._room = np.empty(0)
        DESCENT.repay(math.inf)  # sweeps need Numba, and with it started other loops cost less

    def textbook(self, point: Iterate, rates: Array, order: Array) -> Iterate:
        l1, l2 = self.problem.l1, self.problem.l2
        decay = 1 - rates * l2
        decay[decay == 0] = 1e-100  # the step divides by it, and then multiplies by it
        is_lazy = self._is_sparse and bool(l1.any() or l2.any())
        steps_taken = np.zeros(len(rates) - 1) if is_lazy else None
        fields = rates / decay, decay, rates * l1
        return self._sweep(point, order, fields, None, steps_taken)

    def tuned(self, point: Iterate, rates: Array, anchored: bool) -> Iterate:
        """With `anchored`, a row's gradient is corrected by its error at `point`, so that the noise
        dies out near the optimum (SVRG, with proximal steps)."""
        spans = rates * self._visit_spacing()
        decay = 1 / (1 + spans * self.problem.l2)
        spans *= decay
        pulls = spans * point.loss_gradient if anchored else None
        # A short last batch would be too noisy for the rate, so it borrows from the first.
        order = self.order()
        order = np.append(order, order[: -self.n_rows % self.batch_size])
        return self._sweep(point, order, (rates, decay, spans * self.problem.l1), pulls, None)

    def order(self) -> Array:
        if self.random is None:
            return np.arange(self.n_rows)
        return self.random.permutation(self.n_rows)

    def _visit_spacing(self) -> Array:
        """The steps' worth of penalty that a column takes at each visit: more, if it is rare."""
        if self._steps_per_visit is None:
            self._steps_per_visit = np.ones(self.problem.data.n_columns)
            if self._is_sparse:
                visits = np.zeros(len(self.problem.shift), np.uint32)
                DESCENT.module.count_visits(self._rows[2], visits)
                self._steps_per_visit[1:] = self.n_rows / self.batch_size / np.maximum(visits, 1)
        return self._steps_per_visit

    def _sweep(
        self,
        point: Iterate,
        order: Array,
        fields: tuple[Array, Array, Array],
        pulls: Array | None,
        steps_taken: Array | None,
    ) -> Iterate:
        kernels, n_scores, has_l1 = DESCENT.module, len(point.coef), bool(self.problem.l1.any())
        is_usual = self._is_sparse and n_scores == self.batch_size == 1 and steps_taken is None
        # Without a threshold, two columns' fields fill a cache line exactly.
        table = self._table(kernels.COEF + 2 * n_scores + (has_l1 or not is_usual))
        coef = table[:, kernels.COEF : -1 : 2].T
        table[:, kernels.GAIN], table[:, kernels.DECAY], table[:, kernels.THRESHOLD] = fields
        coef[:], table[:, kernels.COEF + 1 :: 2] = point.coef, 0.0 if pulls is None else pulls.T
        # A dense row runs down each field, and a sparse row jumps from column to column.
        slopes = table[1:] if self._is_sparse else np.asfortranarray(table[1:])
        anchors = np.zeros(point.residuals.shape)
        if pulls is not None:
            np.divide(point.residuals, self._weight_unit, out=anchors)
        by_row = self._y, self._weights, anchors, order
        if is_usual:
            kernels.sweep_sparse_samples(*self._rows[:3], *by_row, slopes, table[0], has_l1)
        else:
            residuals = np.empty((self.batch_size, n_scores))
            kernels.sweep(*self._rows, *by_row, residuals, slopes, table[0], steps_taken)
            table[1:] = slopes
        return self.problem.at(coef.copy())

    def _table(self, width: int) -> Array:
        """Room for the intercepts' and the slopes' fields, from the start of a cache line."""
        size = self.problem.data.n_columns * width
        if len(self._room) != size + 8:
            self._room = np.empty(size + 8)
        return self._room[-self._room.ctypes.data % 64 // 8 :][:size].reshape(-1, width)


def fixed_epochs(point: Iterate, sweeper: Sweeper, rates: Array) -> Iterator[Iterate]:
    while True:
        point = sweeper.textbook(point, rates, sweeper.order())
        yield point


def tuned_epochs(point: Iterate, sweeper: Sweeper, growth: float) -> Iterator[Iterate]:
    """An epoch that raises the cost is taken again at a lower rate; after others the rate grows.

    The first epoch is not anchored: the start is too far from the optimum to be of any use.
    """
    problem = point.problem
    scales = problem.step_scales(TYPICAL_CURVATURE)
    rate, anchored = _first_rate(problem, scales, sweeper.batch_size), False
    while True:
        trial = sweeper.tuned(point, rate * scales, anchored)
        if trial.is_below(point.cost):
            if anchored and not point.is_below(trial.cost):
                rate = min(rate * growth, LARGEST_RATE)
            point = trial
            yield point
        else:
            rate /= 2
        anchored = True


def _first_rate(problem: DescentProblem, scales: Array, batch_size: int) -> float:
    curvatures = scales * problem.mean_squares
    stiffest = max(float(curvatures.max()), 1.0)
    # A step should not overshoot its own row, whose loss curves by at most |x|^2 / 4. And the more
    # rows there are, the smaller the steps that still get across in an epoch, with less noise.
    limit = max(float(curvatures.sum()) / 4, math.sqrt(problem.moments.rows) * stiffest)
    return min(batch_size / limit, 1 / stiffest)


def _dense_rows(problem: DescentProblem) -> Rows:
    n_rows, width = problem.data.X.shape
    return _values(problem.data.X), np.arange(n_rows + 1) * width, None, problem.shift


def _sparse_rows(problem: DescentProblem) -> Rows:
    X = problem.data.X
    if problem.shift.any():
        X = X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(problem.shift[None])
    return _values(X.data), read_only(X.indptr), read_only(X.indices), None


def _values(array: Array) -> Array:
    """Flat and read-only, in one of two types: each other kind of array is compiled for anew."""
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    return read_only(np.ascontiguousarray(array, dtype).ravel())
