"""How far some coefficients are from the exact optimum, and whether there is one."""

from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.existence import WIDEST_LIMIT, a_class_lacks_a_column
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solvers.choice import solve
from berkson.errors import ConvergenceError
from berkson.estimators.diagnosis import is_separated


@dataclass(frozen=True)
class Distance:
    """A cost is the mean log loss plus the penalty.

    On separated data `optimal_cost` is a limit that no coefficients reach: `coef` and `intercept`
    are then None, and `coef_error` is infinite. If they are also wide and sparse, the limit and
    the differences from it are NaN.
    """

    cost: float
    optimal_cost: float
    cost_gap: float
    coef_error: float  # the largest difference in a weight or an intercept
    probability_error: float  # the largest difference in a row's probability
    coef: Array | None  # the optimum, shaped as `coef_` and `intercept_`
    intercept: Array | None


def measure_distance(data: Dataset, penalty: SlopePenalty, coef: Array) -> Distance:
    """`coef` is (K, 1 + columns), in the columns' own units."""
    scores, unpenalised = _scores(data, coef), not np.any(penalty.l1 + penalty.l2)
    own_loss = data.family.value_and_residuals(scores, data.y, data.weights)[0]
    cost = (own_loss + penalty.value(coef[:, 1:])) / data.total_weight
    at_sight = unpenalised and data.n_columns > WIDEST_LIMIT and a_class_lacks_a_column(data)
    if at_sight or np.isnan((solution := solve(data, penalty, tol=1e-13)).gap):
        return Distance(cost, np.nan, np.nan, np.inf, np.nan, None, None)
    if solution.aliased.any():  # there are many optima: take one that agrees on the repeats
        start = np.where(solution.aliased, coef, 0.0)
        solution = solve(data, penalty, start, np.tile(solution.aliased, (len(coef), 1)), tol=1e-13)
    separated = is_separated(data, solution)
    if not separated and solution.gap > 1e-8:
        raise ConvergenceError("The exact solver did not reach the optimum. Use a smaller C.")

    optimum = solution.coef.copy()
    if len(coef) > 1:  # what is added to every class changes no probability
        free = slice(None if unpenalised else 1)
        optimum[:, free] += (coef - optimum)[:, free].mean(axis=0)
    optimal_cost = min(cost, solution.objective / data.total_weight)
    apart = data.family.probabilities(scores) - data.family.probabilities(_scores(data, optimum))
    return Distance(
        cost=cost,
        optimal_cost=optimal_cost,
        cost_gap=cost - optimal_cost,
        coef_error=np.inf if separated else float(np.abs(coef - optimum).max()),
        probability_error=float(np.abs(apart).max()),
        coef=None if separated else optimum[:, 1:],
        intercept=None if separated else optimum[:, 0],
    )


def _scores(data: Dataset, coef: Array) -> Array:
    centred = data.to_centred(coef)
    return np.concatenate(data.map(lambda chunk: chunk.scores(centred)), axis=1)


def has_no_optimum(data: Dataset) -> bool:
    """Whether the unpenalised cost keeps falling along some direction."""
    return a_class_lacks_a_column(data) or is_separated(data, solve(data, SlopePenalty()))


def is_far_from_optimum(data: Dataset, penalty: SlopePenalty, coef: Array, cost: float) -> bool:
    """Whether the exact solver, started at `coef`, lowers the cost by over a thousandth."""
    lowest = solve(data, penalty, coef, tol=1e-4).objective / data.total_weight
    return bool(cost > 1.001 * lowest)
