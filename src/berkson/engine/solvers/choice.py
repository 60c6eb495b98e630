"""The engine's entry point, and the one place where a solver is chosen."""

import math

import numpy as np

from berkson.engine.aliasing import find_aliased
from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.objective import Objective, Point
from berkson.engine.penalty import Penalty, with_intercept
from berkson.engine.solution import Solution
from berkson.engine.solvers import starts
from berkson.engine.solvers.driver import Goal, StepRule, minimise
from berkson.engine.solvers.newton import Newton, hessian_cost
from berkson.engine.solvers.newton_cg import NewtonCG
from berkson.engine.solvers.preconditioners import ClassBlocks, Diagonal
from berkson.engine.threads import thread_budget
from berkson.errors import InputError

TOLERANCE = 1e-9
MAX_ITER = 1000

_SMALL = 1e6  # nanoseconds for a pass, below which polishing the fit is not worth skipping
_LARGEST_FACTOR = 4000  # columns; a Cholesky factor of this size takes 128 MB and a second


class NotFinite(InputError):
    """The objective is NaN or infinite. Callers that know the columns' names can say where."""


def solve(
    data: Dataset,
    penalty: Penalty,
    start: Array | None = None,
    fixed: Array | None = None,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    exact: bool = False,
) -> Solution:
    """Minimise loss plus penalty to a relative gap of `tol`.

    `start` is in the columns' own units, and the coefficients marked `fixed` stay there (at zero
    without a start). `exact` goes on to 1e-7 standard errors and returns the Hessian.
    """
    # Overflow and NaN are caught by looking at the objective, wherever they arise.
    with thread_budget(), np.errstate(all="ignore"):
        try:
            return _solve_smooth(data, penalty, start, fixed, tol, max_iter, exact)
        finally:
            data.forget()


def _solve_smooth(
    data: Dataset,
    penalty: Penalty,
    start: Array | None,
    fixed: Array | None,
    tol: float,
    max_iter: int,
    exact: bool,
) -> Solution:
    l2 = with_intercept(penalty.l2, 0.0, data.n_columns)
    unpenalised = not l2[1:].all()
    aliased = np.zeros(data.n_columns, bool)
    if not data.intercept:
        fixed = _also(fixed, np.arange(data.n_columns) == 0, data)
    if unpenalised and (exact or data.n_columns <= min(data.n_rows, _LARGEST_FACTOR)):
        aliased = find_aliased(data, l2 == 0 if fixed is None else (l2 == 0) & ~fixed.all(axis=0))
        fixed = _also(fixed, aliased, data) if aliased.any() else fixed
    objective = Objective(data, l2, fixed)
    point = _first_point(objective, penalty, start, aliased, max_iter)
    rule = _choose_rule(objective, unpenalised, exact)
    polish = exact or (objective.pass_cost < _SMALL and tol < 1e-3)
    finish = minimise(
        objective, rule, point, Goal(tol, max_iter, polish, unpenalised and tol < 1e-3)
    )
    coef, hessian = finish.point.coef, None
    if exact:
        hessian = rule.exact_loss_hessian(coef) if isinstance(rule, Newton) else None
        hessian = objective.loss_hessian(coef) if hessian is None else hessian
        hessian.flat[:: len(hessian) + 1] += np.tile(l2, data.n_scores)
    return Solution(
        coef=data.to_original(coef),
        centred=coef,
        objective=finish.point.value,
        loss=finish.point.loss,
        outcome=finish.outcome,
        method=rule.name,
        iterations=finish.iterations,
        passes=objective.passes,
        gap=finish.gap / max(finish.point.value, 1e-300),
        aliased=aliased,
        hessian=hessian,
    )


def _also(fixed: Array | None, columns: Array, data: Dataset) -> Array:
    every_class = np.tile(columns, (data.n_scores, 1))
    return every_class if fixed is None else fixed | every_class


def _choose_rule(objective: Objective, unpenalised: bool, exact: bool) -> StepRule:
    data = objective.data
    blocks = ClassBlocks(objective)
    if data.n_scores > 1 and hessian_cost(objective) < max(12 * objective.pass_cost, 1e6):
        return Newton(objective)
    # Without a penalty nothing else bounds the condition number, so a factor is worth more.
    affordable = (
        blocks.price < (2000 if unpenalised else 100) or blocks.price * objective.pass_cost < 2e7
    )
    if exact or (affordable and data.n_columns <= _LARGEST_FACTOR):
        if unpenalised and not exact and data.n_columns > data.n_rows:
            return NewtonCG(objective, Diagonal(objective))
        if data.n_scores == 1 or exact:
            return Newton(objective)
        return NewtonCG(objective, blocks)
    return NewtonCG(objective, Diagonal(objective))


def _first_point(
    objective: Objective, penalty: Penalty, start: Array | None, aliased: Array, max_iter: int
) -> Point:
    data, fixed = objective.data, objective.fixed
    guess = None
    if start is not None:
        guess = data.to_centred(np.where(aliased, 0.0, start))
    elif max_iter and _is_tall(objective):
        guess = starts.from_sample(data, penalty, fixed, solve)
    elif max_iter and _is_wide_and_dense(objective):
        guess = starts.from_row_space(data, objective.l2, solve)
    null = starts.null_model(data)
    if fixed is not None:
        if data.n_scores > 1 and fixed[:, 0].any():
            null[:, 0] -= null[fixed[:, 0], 0][0]
        null[fixed] = 0.0 if guess is None else guess[fixed]
    if guess is not None:
        if objective.sums_to_zero:
            guess = null + objective.project(guess - null)
        point = objective.evaluate(np.asfortranarray(guess))
        if point.value <= starts.null_loss(data) or not max_iter:
            return point
    fallback = objective.evaluate(null)
    if not math.isfinite(fallback.value + fallback.gradient.sum()):
        raise NotFinite("X holds a missing, infinite or overflowing value. Mend or drop its row.")
    return point if guess is not None and point.value <= fallback.value else fallback


def _is_tall(objective: Objective) -> bool:
    data = objective.data
    enough_rows = data.n_rows >= starts.THINNING * max(25 * data.n_scores * data.n_columns, 500)
    return enough_rows and objective.pass_cost > _SMALL


def _is_wide_and_dense(objective: Objective) -> bool:
    data = objective.data
    wide = 2 * data.n_rows <= data.n_columns and data.n_columns > 100 and data.n_rows <= 1500
    return wide and isinstance(data.X, np.ndarray) and bool(objective.l2[1:].all())
