"""The engine's entry point, and the one place where a solver is chosen."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from berkson.engine import existence
from berkson.engine.aliasing import Dependence, find_dependence
from berkson.engine.arrays import Array
from berkson.engine.cholesky import cholesky_cost
from berkson.engine.dataset import Dataset
from berkson.engine.objective import NotFinite, Objective, Point
from berkson.engine.penalty import Penalty, Terms, with_intercept
from berkson.engine.solution import Outcome, Solution
from berkson.engine.solvers import starts
from berkson.engine.solvers.driver import LOOSE, Finish, Goal, StepRule, minimise
from berkson.engine.solvers.escalation import Escalating
from berkson.engine.solvers.filled import FilledColumns
from berkson.engine.solvers.newton import Newton
from berkson.engine.solvers.newton_cg import NewtonCG
from berkson.engine.solvers.preconditioners import ClassBlocks, Diagonal
from berkson.engine.solvers.profiled import fit_profiled
from berkson.engine.solvers.sampling import hessian_cost
from berkson.engine.threads import thread_budget
from berkson.engine.whitening import Whitening, nearly_equal_columns

__all__ = ["MAX_ITER", "TOLERANCE", "NotFinite", "solve", "solve_proximal", "solving"]

TOLERANCE = 1e-9
MAX_ITER = 1000

_SMALL = 1e6  # nanoseconds for a pass, below which polishing the fit is not worth skipping
_DRAW = 8  # nanoseconds per row to draw a sample, which is more than a pass takes on a GPU
_LARGEST_FACTOR = 4000  # columns; a Cholesky factor of this size takes 128 MB and a second
_LARGEST_ACTIVE_SET = 3000


@contextmanager
def solving() -> Iterator[None]:
    """Holds the thread budget. Overflow and NaN are judged by the objective, not on the way."""
    with thread_budget(), np.errstate(all="ignore"):
        yield


def solve(
    data: Dataset,
    penalty: Penalty,
    start: Array | None = None,
    fixed: Array | None = None,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    exact: bool = False,
) -> Solution:
    """Minimise loss plus penalty to a relative gap of `tol`, from `start` in the columns' units.

    For smooth penalties only: the coefficients marked `fixed` stay at `start` (or at zero), and
    `exact` goes on to 1e-7 standard errors and returns the Hessian.
    """
    with solving():
        try:
            if not exact and fixed is None and (filled := FilledColumns.of(data, penalty)):
                start = None if start is None else start[:, filled.chosen]
                narrow = solve(filled.data, filled.penalty, start, None, tol, max_iter)
                return filled.expand(narrow, data)
            if not penalty.is_smooth:
                assert fixed is None and not exact
                return next(solve_proximal(data, penalty, [1.0], start, tol, max_iter))
            too_wide = data.n_columns > existence.WIDEST_LIMIT and not (np.any(penalty.l2) or exact)
            if too_wide and existence.a_class_lacks_a_column(data):
                faint = Penalty(l2=existence.faint_ridge(data))
                near = solve(data, faint, start, fixed, max(tol, 1e-3), max_iter)
                return replace(near, outcome=Outcome.SEPARATED, objective=near.loss, gap=math.nan)
            aliased, whitening = examine(data, penalty, fixed, exact)
            if whitening is None:
                return solve_smooth(data, penalty, aliased, start, fixed, tol, max_iter, exact)
            start = None if start is None else whitening.whiten(start)
            options = aliased, start, fixed, tol, max_iter, exact
            solution = whitening.expand(
                solve_smooth(whitening.data, Penalty(l2=whitening.l2), *options)
            )
            if exact:
                hessian = Objective(data, np.zeros(data.n_columns)).loss_hessian(solution.centred)
                solution = replace(solution, hessian=_with_ridge(hessian, penalty, data))
            return solution
        finally:
            data.forget()


def examine(
    data: Dataset, penalty: Penalty, fixed: Array | None = None, exact: bool = False
) -> tuple[Array, Whitening | None]:
    """The aliased columns, and the whitening that any nearly equal ones need."""
    movable = np.ones(data.n_columns, bool) if fixed is None else ~fixed.all(axis=0)
    movable[0] &= data.intercept
    weight = penalty.l1 + penalty.l2
    for bound in (penalty.lower, penalty.upper):
        weight = weight if bound is None else weight + np.isfinite(bound)
    free = movable & (with_intercept(weight, 0.0, data.n_columns) == 0)
    # With more free columns than rows, keeping them all predicts better than keeping the first.
    examined = exact or np.count_nonzero(free) <= min(data.n_rows, _LARGEST_FACTOR)
    aliased, _, near = find_dependence(data, free) if examined else Dependence.none(data)
    if data.is_narrowed:
        return aliased, None
    if not examined or (movable & ~free).any():
        near |= nearly_equal_columns(data, penalty, movable & ~aliased)
    if fixed is not None:  # only a baseline class is fixed alike in any combination of columns
        near &= ~fixed[~fixed.all(axis=1)].any(axis=0)
    return aliased, Whitening.of(data, near, penalty)


def solve_smooth(
    data: Dataset,
    penalty: Penalty,
    aliased: Array,
    start: Array | None,
    fixed: Array | None,
    tol: float,
    max_iter: int,
    exact: bool = False,
) -> Solution:
    """`solve`, for columns that `examine` has passed."""
    l2 = with_intercept(penalty.l2, 0.0, data.n_columns)
    unpenalised = not l2[1:].all()
    if not data.intercept:
        fixed = _also(fixed, np.arange(data.n_columns) == 0, data)
    if aliased.any():
        fixed = _also(fixed, aliased, data)
    objective = Objective(data, l2, fixed)
    guess = _guess(objective, penalty, start, max_iter)
    point = _first_point(objective, None if guess is None else guess * ~aliased, max_iter)
    goal = _goal(objective, tol, max_iter, unpenalised, exact)
    if goal.may_separate and not exact and _a_sample_overlaps(objective, penalty, point, aliased):
        goal = replace(goal, may_separate=False)
    if goal.polish and data.cost.is_sparse and data.n_columns > _LARGEST_FACTOR and not exact:
        # With no exact Newton step to finish on, each further digit costs as much as the last.
        goal = replace(goal, polish=False, tol=min(tol, TOLERANCE) / 100)
    if guess is not None and not (unpenalised or exact):
        gap = objective.duality_gap(point)
        if gap <= goal.target(point, data):
            finish = Finish(point, Outcome.CONVERGED, 0, gap)
            method = "Newton from a smaller problem" if start is None else "warm start"
            return _solution(data, point.coef, finish, method, objective.passes, aliased)
    rule = _choose_rule(objective, unpenalised, exact)
    finish = minimise(objective, rule, point, goal)
    hessian = None
    if exact and isinstance(rule, Newton):
        hessian = _with_ridge(rule.exact_loss_hessian(finish.point.coef), penalty, data)
    return _solution(data, finish.point.coef, finish, rule.name, objective.passes, aliased, hessian)


def solve_proximal(
    data: Dataset,
    unit: Penalty,
    strengths: Sequence[float],
    start: Array | None,
    tol: float,
    max_iter: int,
) -> Iterator[Solution]:
    """The solutions for `unit`, which has an L1 part or bounds, times each strength."""
    aliased, whitening = examine(data, unit * min(strengths))
    terms = Terms.of(unit, data.n_scores, data.n_columns)
    if whitening is None:
        return _solve_terms(data, terms, aliased, strengths, start, tol, max_iter, unit)

    def solve_inner(terms: Terms, start: Array | None, tol: float) -> Solution:
        return next(_solve_terms(whitening.data, terms, aliased, [1.0], start, tol, max_iter))

    may_separate = not (terms.l1 + terms.l2)[whitening.columns].all() or not all(strengths)
    goal = Goal(tol, max_iter, may_separate=may_separate and tol <= LOOSE)
    return fit_profiled(whitening, terms, strengths, start, goal, solve_inner)


def _solve_terms(
    data: Dataset,
    terms: Terms,
    aliased: Array,
    strengths: Sequence[float],
    start: Array | None,
    tol: float,
    max_iter: int,
    unit: Penalty | None = None,
) -> Iterator[Solution]:
    from berkson.engine.solvers.working_set import fit_strengths

    unpenalised = (terms.l1 == 0) & (terms.l2 == 0) & (terms.lower[0] < terms.upper[0])
    free = unpenalised & np.isinf(terms.lower[0]) & np.isinf(terms.upper[0])
    free[0] = data.intercept
    held = np.tile(aliased, (data.n_scores, 1))
    held[:, 0] = not data.intercept
    if data.n_scores > 1:
        held[np.argmax(data.class_weights), free] = True  # a baseline, until the fit is done
    terms.lower[held] = terms.upper[held] = 0.0

    objective = Objective(data, np.zeros(data.n_columns))
    guess = _guess(objective, unit and unit * strengths[0], start, max_iter)
    coef = starts.null_model(data) if guess is None else guess
    if data.n_scores > 1:
        coef[:, free] -= coef[np.argmax(data.class_weights), free]
    coef = np.asfortranarray(np.clip(coef, terms.lower, terms.upper))
    point = objective.first_point(coef)
    goal = _goal(objective, tol, max_iter, bool(unpenalised[1:].any()) or not all(strengths), False)
    for fit in fit_strengths(data, terms, strengths, point, goal, _choose_proximal_rule):
        coef = fit.coef
        if data.n_scores > 1:
            coef = np.array(coef)
            coef[:, free] -= coef[:, free].mean(axis=0)
            coef[:, 0] -= data.to_original(coef)[:, 0].mean()
        yield _solution(data, coef, fit.finish, fit.method, fit.passes, aliased)


def _choose_rule(objective: Objective, unpenalised: bool, exact: bool) -> StepRule:
    data = objective.data
    if exact or hessian_cost(objective) < max(12 * objective.pass_cost, 1e6):
        return Newton(objective)
    blocks = ClassBlocks(objective)
    # Without a penalty nothing else bounds the condition number, so a factor is worth more.
    dearest = 2000 if unpenalised else max(100, 2e7 / objective.pass_cost)
    if data.n_scores == 1 and data.in_memory and not (unpenalised or data.cost.is_sparse):
        dearest = 15  # few rows for each column: the first factors would be stale within a step

    def factored() -> StepRule:
        return Newton(objective) if data.n_scores == 1 else NewtonCG(objective, blocks)

    unfactored = NewtonCG(objective, Diagonal(objective))
    if data.n_columns > _LARGEST_FACTOR or (unpenalised and data.n_columns > data.n_rows):
        return unfactored
    if blocks.price > dearest:
        return Escalating(objective, unfactored, factored, blocks.price)
    return factored()


def _choose_proximal_rule(objective: Objective, support: int) -> StepRule:
    from berkson.engine.solvers import coordinates
    from berkson.engine.solvers.classwise import ClasswiseNewtonCG
    from berkson.engine.solvers.proximal import OrthantNewtonCG, ProximalNewton

    data = objective.data
    size = data.n_scores * data.n_columns
    columns = min(data.n_columns, max(2 * support, data.n_columns // 4))
    # A ridge part lets in more coefficients. Updating their factor costs several factorisations.
    free = min(size, max(2 * support if objective.l2.any() else support, size // 4))
    price = hessian_cost(objective, 1.0, columns) + 5 * cholesky_cost(free)
    # Iterating needs far more passes on dense columns, which are often correlated.
    dearest = (4 if data.cost.is_sparse else 60) * objective.pass_cost
    by_coordinates = coordinates.suits(data)
    fits = size <= _LARGEST_ACTIVE_SET
    if fits and price < max(dearest, 1e6 if by_coordinates else 1e7 * data.n_scores):
        return ProximalNewton(objective)
    blocks_fit = data.n_scores * data.n_columns**2 <= 2 * _LARGEST_ACTIVE_SET**2
    if data.n_scores > 1 and blocks_fit and not data.cost.is_sparse:
        return ClasswiseNewtonCG(objective)
    iterative = (coordinates.CoordinateNewton if by_coordinates else OrthantNewtonCG)(objective)
    if not fits:
        return iterative
    passes = max(100, 2 * price / objective.pass_cost)
    return Escalating(objective, iterative, lambda: ProximalNewton(objective), passes)


def _goal(objective: Objective, tol: float, max_iter: int, unpenalised: bool, exact: bool) -> Goal:
    polish = exact or (objective.pass_cost < _SMALL and tol <= LOOSE)
    return Goal(tol, max_iter, polish, may_separate=unpenalised and (exact or tol <= LOOSE))


def _a_sample_overlaps(objective: Objective, penalty: Penalty, point: Point, known: Array) -> bool:
    """If some rows fix every coefficient, all the rows do, which spares their exact Hessian.

    `known` marks the columns that are aliased in all the rows.
    """
    data = objective.data
    count = max(50 * data.n_scores * data.n_columns, 2000)
    if data.is_narrowed or data.n_rows < starts.THINNING * count or hessian_cost(objective) < 1.5e7:
        return False
    sample, start = starts.balanced_sample(data, count), data.to_original(point.coef)
    fit = solve(sample, penalty, start, objective.fixed, LOOSE, max_iter=12)
    return fit.outcome is Outcome.CONVERGED and not (fit.aliased & ~known).any()


def _with_ridge(hessian: Array, penalty: Penalty, data: Dataset) -> Array:
    l2 = with_intercept(penalty.l2, 0.0, data.n_columns)
    hessian.flat[:: len(hessian) + 1] += np.tile(l2, data.n_scores)
    return hessian


def _also(fixed: Array | None, columns: Array, data: Dataset) -> Array:
    every_class = np.tile(columns, (data.n_scores, 1))
    return every_class if fixed is None else fixed | every_class


def _guess(
    objective: Objective, penalty: Penalty | None, start: Array | None, max_iter: int
) -> Array | None:
    data = objective.data
    if start is not None:
        return data.to_centred(start)
    if not max_iter or data.is_narrowed or penalty is None:
        return None
    enough_rows = data.n_rows >= starts.THINNING * max(25 * data.n_scores * data.n_columns, 500)
    if enough_rows and objective.pass_cost > max(_SMALL, data.round_cost, _DRAW * data.n_rows):
        return starts.from_sample(data, penalty, objective.fixed, solve)
    if penalty.is_smooth and (row_space := starts.RowSpace.of(data, penalty)):
        return row_space.expand(solve(row_space.data, Penalty(l2=1.0)).coef)
    return None


def _first_point(objective: Objective, guess: Array | None, max_iter: int) -> Point:
    """The guess, unless it is worse than predicting each class's overall rate."""
    data, fixed = objective.data, objective.fixed
    null = starts.null_model(data)
    if fixed is not None:
        if data.n_scores > 1 and fixed[:, 0].any():
            null[:, 0] -= null[fixed[:, 0], 0][0]
        null[fixed] = 0.0 if guess is None else guess[fixed]
    if guess is None:
        return objective.first_point(null)
    if objective.sums_to_zero:
        guess = null + objective.project(guess - null)
    point = objective.evaluate(np.asfortranarray(guess))
    if point.value <= starts.null_loss(data) and np.isfinite(point.gradient.sum()):
        return point
    fallback = objective.first_point(null)
    return point if point.value <= fallback.value or not max_iter else fallback


def _solution(
    data: Dataset,
    coef: Array,
    finish: Finish,
    method: str,
    passes: int,
    aliased: Array,
    hessian: Array | None = None,
) -> Solution:
    original, point = data.to_original(coef), finish.point
    return Solution(
        coef=original,
        centred=coef,
        objective=point.value,
        loss=point.loss,
        outcome=finish.outcome,
        method=method,
        iterations=finish.iterations,
        passes=passes,
        gap=finish.gap / max(point.value, 1e-300),
        aliased=aliased,
        hessian=hessian,
    )
