"""Descents that use every row for each step."""

from collections.abc import Iterator

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.solvers.descent.problem import (
    LARGEST_RATE,
    ROUNDING,
    TYPICAL_CURVATURE,
    DescentProblem,
    Iterate,
)

# Up to this many entries, calling NumPy costs more than the arithmetic, and the data stay in cache.
SMALL = 100_000
EPOCHS_PER_CALL = 4096


def fixed_steps(point: Iterate, rates: Array) -> Iterator[Iterate]:
    while True:
        point = point.problem.at(point.problem.step(point, rates))
        yield point


def is_small(problem: DescentProblem) -> bool:
    data = problem.data
    return data.n_scores == 1 and data.n_rows * data.n_columns <= SMALL


class CompiledSteps:
    """`fixed_steps` on a small problem, many at a time."""

    def __init__(self, problem: DescentProblem, rates: Array) -> None:
        data = problem.data
        columns = np.ones((data.n_columns, data.n_rows))
        columns[1:] = (data.X - problem.shift[None, :]).T
        weights = np.ones(data.n_rows) if data.weights is None else data.weights
        self._rows = columns, data.y.astype(np.float64), weights / data.total_weight
        self._step = rates, problem.l1, problem.l2
        self.most = min(EPOCHS_PER_CALL, 1 + SMALL // data.n_columns)

    def take(self, coef: Array, epochs: int) -> tuple[Array, Array]:
        """The costs and coefficients at the start and after each epoch."""
        from berkson.engine.solvers.descent.kernels import batch_epochs

        costs, path = np.empty(1 + epochs), np.empty((1 + epochs, coef.size))
        batch_epochs(
            *self._rows, coef.flatten(), *self._step, costs, path, np.empty_like(self._rows[1])
        )
        return costs, path[:, None, :]


def accelerated_steps(point: Iterate, growth: float) -> Iterator[Iterate]:
    """Nesterov's momentum with a backtracking rate (FISTA).

    The momentum restarts when it points uphill, so the cost never rises.
    """
    problem = point.problem
    scales = problem.step_scales(TYPICAL_CURVATURE)
    metric = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
    ahead, rate, streak = point, 1.0, 0
    while True:
        trial = problem.at(problem.step(ahead, rate * scales))
        move = trial.coef - ahead.coef
        margin = float(np.sum(metric * move**2)) / (2 * rate)
        l1_change = problem.l1 * (np.abs(trial.coef) - np.abs(ahead.coef))
        if not trial.is_below(ahead.cost + np.sum(ahead.gradient * move + l1_change) + margin):
            rate /= 2
            continue
        if margin > 100 * ROUNDING * trial.cost:  # else rounding would pass any rate
            rate = min(rate * growth, LARGEST_RATE)
        if streak and not trial.is_below(point.cost):
            ahead, streak = point, 0
            continue
        momentum = trial.coef - point.coef
        streak = 0 if np.sum(metric * move * momentum) < 0 else streak + 1
        point = trial
        yield point
        ahead = problem.at(point.coef + streak / (streak + 3) * momentum) if streak else point
