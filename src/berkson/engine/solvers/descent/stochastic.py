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
        order = np.resize(self.order(), -(-self.n_rows // self.batch_size) * self.batch_size)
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
                from berkson.engine.solvers.descent.kernels import count_visits

                visits = np.zeros(len(self.problem.shift), np.uint32)
                count_visits(self._rows[2], visits)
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
        from berkson.engine.solvers.descent.kernels import COEF, sweep, sweep_sparse_samples

        n_scores, n_columns = point.coef.shape
        # A dense row runs down each field, and a sparse row jumps from column to column.
        shape = n_columns - 1, COEF + 2 * n_scores
        slopes = np.zeros(shape, order="C" if self._is_sparse else "F")
        intercepts = np.zeros(slopes.shape[1])
        for position, field in enumerate(fields):
            intercepts[position], slopes[:, position] = field[0], field[1:]
        intercepts[COEF::2], slopes[:, COEF::2] = point.coef[:, 0], point.coef[:, 1:].T
        anchors = np.zeros(point.residuals.shape)
        if pulls is not None:
            intercepts[COEF + 1 :: 2], slopes[:, COEF + 1 :: 2] = pulls[:, 0], pulls[:, 1:].T
            np.divide(point.residuals, self._weight_unit, out=anchors)
        outcomes = self._y, self._weights, anchors
        if self._is_sparse and n_scores == self.batch_size == 1 and steps_taken is None:
            has_l1 = bool(self.problem.l1.any())
            sweep_sparse_samples(*self._rows[:3], *outcomes, order, slopes, intercepts, has_l1)
        else:
            residuals = np.empty((self.batch_size, n_scores))
            sweep(*self._rows, *outcomes, order, residuals, slopes, intercepts, steps_taken)
        return self.problem.at(np.column_stack([intercepts[COEF::2], slopes[:, COEF::2].T]))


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
