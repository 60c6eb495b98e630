"""Choose a descent, run it until it stops, and say how it ended."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.solvers.descent import full_batch, stochastic
from berkson.engine.solvers.descent.history import History
from berkson.engine.solvers.descent.problem import DescentProblem, Iterate
from berkson.engine.tiers import DESCENT
from berkson.errors import ConvergenceError
from berkson.progress import track

SEPARATED_EPOCHS = 100
# Rows times coefficients squared up to which the exact test for separation takes well under a
# second. A larger problem takes the test only once it has spent SEPARATED_EPOCHS on descending.
QUICK_TO_SOLVE = 1e8


@dataclass(frozen=True)
class DescentPlan:
    batch_size: int | None  # None for every row
    rate: float | None  # None to tune it
    epochs: int
    tol: float
    random: np.random.Generator | None  # None for row order
    is_separated: Callable[[], bool] | None = None  # None if there is no need to ask
    stop_if_separated: bool = False


@dataclass(frozen=True)
class Descent:
    coef: Array  # in the columns' own units
    cost: float
    epochs: int
    outcome: str  # "converged", "separated", "diverged" or "iteration limit"
    separated: bool  # which data may be even if the descent diverged
    cost_rose: bool


class _Stretch(NamedTuple):
    """Consecutive epochs."""

    costs: Array
    coefs: Array
    converged: Array


def descend(problem: DescentProblem, start: Array, plan: DescentPlan, history: History) -> Descent:
    """Descend from `start`, which is in the columns' own units, and add the epochs to `history`."""
    data, unasked = problem.data, plan.is_separated
    separated = False
    if unasked and data.n_rows * (data.n_scores * data.n_columns) ** 2 <= QUICK_TO_SOLVE:
        separated, unasked = unasked(), None
    limit = SEPARATED_EPOCHS if separated and plan.stop_if_separated else plan.epochs

    with np.errstate(over="ignore", invalid="ignore"):
        point = problem.at(problem.from_original(start))
        _require_finite(point.cost, 0)
        if not history:
            history.extend(np.array([point.cost]), start[None])
        cost, epochs, cost_rose = point.cost, 0, False
        for stretch in _stretches(point, plan, limit, separated):
            stops = stretch.converged | ~np.isfinite(stretch.costs)
            end = int(stops.argmax()) + 1 if stops.any() else len(stops)
            costs, coefs = stretch.costs[:end], problem.to_original(stretch.coefs[:end])
            epochs += end
            _require_finite(costs[-1], epochs)
            cost_rose |= bool(np.any(costs > (1 + 1e-9) * np.append(cost, costs[:-1])))
            cost = float(costs[-1])
            history.extend(costs, coefs)
            if unasked and (epochs >= SEPARATED_EPOCHS or stops.any()):
                separated, unasked = unasked(), None
                limit = epochs if separated and plan.stop_if_separated else limit
            if stops.any() or epochs == limit:
                break

    outcome = "separated" if separated else "converged" if stops.any() else "iteration limit"
    # All-zero coefficients cost log(classes).
    if cost_rose and cost > 1.01 * math.log(data.family.n_classes):
        outcome = "diverged"
    return Descent(coefs[-1].copy(), cost, epochs, outcome, separated, cost_rose)


def _require_finite(cost: float, epoch: int) -> None:
    if not math.isfinite(cost):
        remedy = "Lower the learning rate, standardize the columns or leave the rate at 'auto'."
        raise ConvergenceError(
            f"Gradient descent diverged: the cost overflowed in epoch {epoch:,}. "
            + (remedy if epoch else "Start from smaller coefficients.")
        )


def _stretches(
    start: Iterate, plan: DescentPlan, epochs: int, separated: bool
) -> Iterator[_Stretch]:
    problem = start.problem
    batch_size = plan.batch_size or problem.data.n_rows
    if plan.rate is None:
        # No step reaches the slope of an empty or constant column, whose optimum is 0.
        idle = problem.mean_squares == 0
        if start.coef[:, idle].any():
            start = problem.at(np.where(idle, 0.0, start.coef))
        # Without an optimum, a growing rate would only drive the probabilities to 0 and 1.
        growth = 1.0 if separated else 1.1
        # A streamed batch is one of many, so it needs the falling rate of a stochastic descent.
        if batch_size >= problem.moments.rows:
            points = full_batch.accelerated_steps(start, growth)
        else:
            sweeper = stochastic.Sweeper(problem, batch_size, plan.random)
            points = stochastic.tuned_epochs(start, sweeper, growth)
        return _one_by_one(start, points, plan, epochs)

    rates = plan.rate * problem.step_scales(curvature=1.0)
    if batch_size < problem.moments.rows:
        sweeper = stochastic.Sweeper(problem, batch_size, plan.random)
        return _one_by_one(start, stochastic.fixed_epochs(start, sweeper, rates), plan, epochs)
    if full_batch.is_small(problem):
        return _many_at_once(start, rates, plan, epochs)
    return _one_by_one(start, full_batch.fixed_steps(start, rates), plan, epochs)


def _one_by_one(
    last: Iterate, points: Iterator[Iterate], plan: DescentPlan, epochs: int
) -> Iterator[_Stretch]:
    for point in track(islice(points, epochs), "Descending", epochs):
        if plan.rate is None:
            # The change in cost comes first only because it is free.
            limit = plan.tol * point.cost
            converged = _settled(point.cost - last.cost, limit) and point.steepness() <= limit
        else:
            converged = _settled(point.cost - last.cost, plan.tol)
        yield _single(point, converged)
        last = point


def _single(point: Iterate, converged: Array | bool) -> _Stretch:
    return _Stretch(np.array([point.cost]), point.coef[None], np.array([converged]))


def _many_at_once(
    start: Iterate, rates: Array, plan: DescentPlan, epochs: int
) -> Iterator[_Stretch]:
    problem, point = start.problem, start
    # Each epoch by NumPy costs its calls, and about twice the arithmetic.
    saving = 60_000 + problem.data.n_rows * (10 + problem.data.n_columns)
    singly = full_batch.fixed_steps(start, rates)
    while epochs and not DESCENT.worth(saving):
        last, point, epochs = point, next(singly), epochs - 1
        yield _single(point, _settled(point.cost - last.cost, plan.tol))
    coef = point.coef
    steps = full_batch.CompiledSteps(problem, rates)
    for done in track(range(0, epochs, steps.most), "Descending"):
        costs, path = steps.take(coef, min(steps.most, epochs - done))
        coef = path[-1]
        yield _Stretch(costs[1:], path[1:], _settled(np.diff(costs), plan.tol))


def _settled(change: Array | float, tol: float) -> Array:
    settled: Array = (np.abs(change) <= tol) & (tol > 0)
    return settled
