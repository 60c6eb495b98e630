"""The engine's entry points: examine the columns, choose a start and a rule, and minimise."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby

import numpy as np

from berkson.engine import existence
from berkson.engine.aliasing import Dependence, find_dependence
from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.objective import NotFinite, Objective, Point
from berkson.engine.penalty import PenaltyArrays, SlopePenalty, with_intercept
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers import costs, dual_ascent, starts
from berkson.engine.solvers.discriminant import discriminant_start
from berkson.engine.solvers.driver import minimise
from berkson.engine.solvers.empty_columns import NonEmptyColumns
from berkson.engine.solvers.newton import Newton
from berkson.engine.solvers.ordinal import fit_ordinal, hessian_at
from berkson.engine.solvers.rules import smooth_rule
from berkson.engine.solvers.stopping import FLAT, LOOSE, TIGHT, Finish, Goal
from berkson.engine.threads import thread_budget
from berkson.engine.whitening import Whitening, nearly_equal_columns

__all__ = ["MAX_ITER", "TOLERANCE", "NotFinite", "solve", "solve_proximal", "solving"]

TOLERANCE = 1e-9
MAX_ITER = 1000


@contextmanager
def solving() -> Iterator[None]:
    """Holds the thread budget. Overflow and NaN are judged by the objective, not on the way."""
    with thread_budget(), np.errstate(all="ignore"):
        yield


def solve(
    data: Dataset,
    penalty: SlopePenalty,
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
            if data.family.n_thresholds:
                return _solve_ordinal(data, penalty, start, fixed, tol, max_iter)
            if not exact and fixed is None and (used := NonEmptyColumns.of(data, penalty)):
                start = None if start is None else start[:, used.chosen]
                narrow = solve(used.data, used.penalty, start, None, tol, max_iter)
                return used.expand(narrow, data)
            if not penalty.is_smooth:
                assert fixed is None and not exact
                return _solve_kinked(data, penalty, start, tol, max_iter)
            too_wide = data.n_columns > existence.WIDEST_LIMIT and not (np.any(penalty.l2) or exact)
            if too_wide and existence.a_class_lacks_a_column(data):
                faint, rough = existence.faint_ridge(data), 0.0 if data.has_far_cells else 1e-3
                return _as_separated(solve(data, faint, start, fixed, max(tol, rough), max_iter))
            aliased, whitening = examine(data, penalty, fixed, exact)
            if whitening is None:
                return solve_smooth(data, penalty, aliased, start, fixed, tol, max_iter, exact)
            start = None if start is None else whitening.whiten(start)
            options = aliased, start, fixed, tol, max_iter, exact
            solution = whitening.expand(
                solve_smooth(whitening.data, SlopePenalty(l2=whitening.l2), *options)
            )
            if exact:
                hessian = Objective(data, np.zeros(data.n_columns)).loss_hessian(solution.centred)
                solution = replace(solution, hessian=_with_ridge(hessian, penalty, data))
            return solution
        finally:
            data.forget()


def _as_separated(near: Solution) -> Solution:
    """A fit under a faint ridge, in place of a limit that would take minutes to reach."""
    status = Status.SEPARATED if near.status is Status.CONVERGED else near.status
    return replace(near, status=status, objective=near.loss, gap=math.nan)


def _solve_kinked(
    data: Dataset, penalty: SlopePenalty, start: Array | None, tol: float, max_iter: int
) -> Solution:
    """Far along a separating direction there is no slope to see, so a cold fit must confirm."""
    solution = next(solve_proximal(data, penalty, [1.0], start, tol, max_iter))
    in_doubt = start is not None and tol <= LOOSE and not np.all(penalty.l1 + penalty.l2)
    if in_doubt and solution.status is Status.CONVERGED:
        logs = data.map(lambda c: c.family.log_probabilities(c.scores(solution.centred)).min())
        if min(logs) < -20:  # rounding may hide the pull of so small a probability
            cold = next(solve_proximal(data, penalty, [1.0], None, tol, max(max_iter, MAX_ITER)))
            return cold if cold.status is Status.SEPARATED else solution
    return solution


def _solve_ordinal(
    data: Dataset,
    penalty: SlopePenalty,
    start: Array | None,
    fixed: Array | None,
    tol: float,
    max_iter: int,
) -> Solution:
    aliased, whitening = examine(data, penalty, fixed, exact=True)
    unpenalised = not np.all(penalty.l1 + penalty.l2)
    goal = Goal(_safe(tol, data, unpenalised), max_iter, unpenalised, may_separate=unpenalised)
    if whitening is None or not penalty.is_smooth:
        return fit_ordinal(data, penalty, aliased, start, fixed, goal)
    start = None if start is None else whitening.whiten(start)
    whitened = fit_ordinal(
        whitening.data, SlopePenalty(l2=whitening.l2), aliased, start, fixed, goal
    )
    solution = whitening.expand(whitened)
    return replace(solution, hessian=hessian_at(data, solution.centred))


def examine(
    data: Dataset, penalty: SlopePenalty, fixed: Array | None = None, exact: bool = False
) -> tuple[Array, Whitening | None]:
    """The aliased columns, and the whitening that any nearly equal ones need."""
    movable = np.ones(data.n_columns, bool) if fixed is None else np.asarray(~fixed.all(axis=0))
    movable[0] &= data.intercept
    weight = penalty.l1 + penalty.l2
    for bound in (penalty.lower, penalty.upper):
        weight = weight if bound is None else weight + np.isfinite(bound)
    free = movable & (with_intercept(weight, 0.0, data.n_columns) == 0)
    # With more free columns than rows, keeping them all predicts better than keeping the first.
    examined = exact or np.count_nonzero(free) <= min(data.n_rows, costs.LARGEST_FACTOR)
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
    penalty: SlopePenalty,
    aliased: Array,
    start: Array | None,
    fixed: Array | None,
    tol: float,
    max_iter: int,
    exact: bool = False,
    exists: bool = False,
) -> Solution:
    """`solve`, for columns that `examine` has passed. The optimum may be known to exist."""
    l2 = with_intercept(penalty.l2, 0.0, data.n_columns)
    is_plain = start is None and fixed is None and not (exact or l2.any())
    if is_plain and existence.has_many_classes_and_columns(data):
        faint = existence.faint_ridge(data)
        near = solve_smooth(data, faint, aliased, None, None, max(tol, 1e-3), max_iter)
        if near.status is Status.CONVERGED and existence.classifies_all(data, near.centred):
            return _as_separated(near)
        start = near.coef
    unpenalised, held = not l2[1:].all(), aliased.copy()
    held[0] = not data.intercept
    if held.any():
        fixed = np.tile(held, (data.n_scores, 1)) if fixed is None else fixed | held
    objective = Objective(data, l2, fixed)
    if start is None and max_iter and not exact and dual_ascent.suits(objective):
        if (solution := dual_ascent.fit(objective, tol, max_iter)).status is Status.CONVERGED:
            return solution
        start = solution.coef if math.isfinite(solution.objective) else None  # float32 overflows
    guess = _guess(objective, penalty, start, max_iter)
    point = _first_point(objective, None if guess is None else guess * ~aliased, max_iter)
    goal = _goal(objective, tol, max_iter, unpenalised and not exists, exact)
    if goal.may_separate and not exact and _a_sample_overlaps(objective, penalty, point, aliased):
        goal = replace(goal, may_separate=False)
    if goal.polish and data.cost.is_sparse and data.n_columns > costs.LARGEST_FACTOR and not exact:
        # With no exact Newton step to finish on, each further digit costs as much as the last.
        goal = replace(goal, polish=False, tol=min(tol, TOLERANCE) / 100)
    if guess is not None and not (unpenalised or exact):
        gap = objective.duality_gap(point)
        if gap <= goal.target(point, data):
            method = "Newton from a smaller problem" if start is None else "warm start"
            finish = Finish(point, Status.CONVERGED, 0, gap)
            return finish.solution(data, point.coef, method, objective.passes, aliased)
    rule = smooth_rule(objective, unpenalised, exact)
    finish = minimise(objective, rule, point, goal)
    solution = finish.solution(data, finish.point.coef, rule.name, objective.passes, aliased)
    if exact and isinstance(rule, Newton):
        hessian = rule.exact_loss_hessian(finish.point.coef)
        return replace(solution, hessian=_with_ridge(hessian, penalty, data))

    def refit(rows: Dataset, start: Array, exists: bool) -> Solution:
        return solve_smooth(rows, penalty, aliased, start, fixed, tol, max_iter, False, exists)

    return _past_far_rows(data, penalty, solution, refit, fixed)


def solve_proximal(
    data: Dataset,
    unit: SlopePenalty,
    strengths: Sequence[float],
    start: Array | None,
    tol: float,
    max_iter: int,
    exists: bool = False,
) -> Iterator[Solution]:
    """The solutions for `unit`, which has an L1 part or bounds, times each strength."""
    from berkson.engine.solvers.working_set import ProximalProblem

    if not all(strengths):  # at 0 other columns are aliased, and none can be screened out
        for is_penalised, run in groupby(strengths, bool):
            own = [strength or 1.0 for strength in run]
            yield from solve_proximal(data, unit * is_penalised, own, start, tol, max_iter)
        return
    aliased, whitening = examine(data, unit * min(strengths))
    terms = PenaltyArrays.of(unit, data.n_scores, data.n_columns)
    objective = Objective(data, np.zeros(data.n_columns))
    unpenalised = (terms.l1 + terms.l2 == 0) & (terms.lower[0] < terms.upper[0])
    in_doubt = bool(unpenalised[1:].any()) and not exists
    goal = _goal(objective, tol, max_iter, in_doubt, exact=False)
    batched: list[Solution | None] = [None] * len(strengths)
    if len(strengths) > 1 and whitening is None and not aliased.any():
        from berkson.engine.solvers.batched_path import solve_batched

        batched = solve_batched(data, terms, strengths, goal)
    left = [strength for strength, found in zip(strengths, batched, strict=True) if not found]
    if whitening is not None:
        from berkson.engine.solvers.profiled import fit_profiled

        solutions = fit_profiled(whitening, terms, aliased, left, start, goal)
    elif left:
        guess = _guess(objective, unit * left[0], start, max_iter)
        solutions = ProximalProblem(data, terms, aliased, guess).fit(left, goal)
    separated = False
    for strength, found in zip(strengths, batched, strict=True):

        def refit(rows: Dataset, start: Array, exists: bool, at: float = strength) -> Solution:
            return next(solve_proximal(rows, unit, [at], start, tol, max_iter, exists))

        solution = found or _past_far_rows(data, unit * strength, next(solutions), refit)
        # Separation holds at every strength, but a start far along it leaves nothing to see.
        separated |= solution.status is Status.SEPARATED
        yield replace(solution, status=Status.SEPARATED) if separated else solution


def _goal(objective: Objective, tol: float, max_iter: int, unpenalised: bool, exact: bool) -> Goal:
    polish = exact or (objective.pass_cost < costs.NEGLIGIBLE and tol <= LOOSE)
    may_separate = unpenalised and (exact or tol <= LOOSE)
    return Goal(_safe(tol, objective.data, polish), max_iter, polish, may_separate)


def _safe(tol: float, data: Dataset, polish: bool) -> float:
    """A far cell hides what the other rows have to gain, from any fit that stops early."""
    is_risky = TIGHT < tol <= LOOSE and (polish or data.has_far_cells)
    return TOLERANCE if is_risky else tol


def _a_sample_overlaps(
    objective: Objective, penalty: SlopePenalty, point: Point, known: Array
) -> bool:
    """If some rows fix every coefficient, all the rows do, which spares their exact Hessian.

    `known` marks the columns that are aliased in all the rows.
    """
    data = objective.data
    count = max(50 * data.n_scores * data.n_columns, 2000)
    few_rows = data.is_narrowed or data.n_rows < starts.THINNING * count
    if few_rows or costs.hessian(objective) < 15 * costs.NEGLIGIBLE:
        return False
    sample, start = starts.balanced_sample(data, count), data.to_original(point.coef)
    fit = solve(sample, penalty, start, objective.fixed, LOOSE, max_iter=12)
    return fit.status is Status.CONVERGED and not (fit.aliased & ~known).any()


def _past_far_rows(
    data: Dataset,
    penalty: SlopePenalty,
    solution: Solution,
    refit: Callable[[Dataset, Array, bool], Solution],
    fixed: Array | None = None,
) -> Solution:
    """A row far out, such as a sentinel of 1e20, looks like separation until it is certain.

    If the rows that are still in doubt fix every coefficient, the optimum is finite after all.
    `refit` takes rows, a start, and whether their optimum is known to exist.
    """
    if solution.status is not Status.SEPARATED or data.is_narrowed:
        return solution
    free = with_intercept(penalty.l1 + penalty.l2, not data.intercept, data.n_columns) == 0
    free &= ~solution.aliased if fixed is None else ~fixed.all(axis=0)
    certain = min(100 * FLAT * solution.objective * data.n_rows / data.total_weight, 1e-3)
    rest = existence.rows_in_doubt(data, solution.centred, certain)
    if rest is None or free.sum() > costs.LARGEST_FACTOR or find_dependence(rest, free)[0].any():
        return solution
    near = refit(rest, solution.coef, False)
    if near.status is not Status.CONVERGED:
        return solution
    objective = Objective(data, np.zeros(data.n_columns))
    value = objective.evaluate(data.to_centred(near.coef)).loss + penalty.value(near.coef[:, 1:])
    best = refit(data, near.coef if value < solution.objective else solution.coef, True)
    return replace(
        best,
        iterations=solution.iterations + near.iterations + best.iterations,
        passes=solution.passes + near.passes + best.passes + 3,
    )


def _with_ridge(hessian: Array, penalty: SlopePenalty, data: Dataset) -> Array:
    l2 = with_intercept(penalty.l2, 0.0, data.n_columns)
    hessian.flat[:: len(hessian) + 1] += np.tile(l2, data.n_scores)
    return hessian


def _guess(
    objective: Objective, penalty: SlopePenalty, start: Array | None, max_iter: int
) -> Array | None:
    data = objective.data
    if start is not None:
        return data.to_centred(start)
    if not max_iter or data.is_narrowed:
        return None
    enough_rows = data.n_rows >= starts.THINNING * max(25 * data.n_scores * data.n_columns, 500)
    if enough_rows and objective.pass_cost > max(
        costs.NEGLIGIBLE, data.round_cost, costs.DRAW * data.n_rows
    ):
        return starts.from_sample(data, penalty, objective.fixed, solve)
    is_ridge = penalty.is_smooth and objective.fixed is None and objective.l2[1:].all()
    if is_ridge and not data.has_offset and costs.suits_discriminant(objective):
        return discriminant_start(objective)
    if penalty.is_smooth and (row_space := starts.RowSpace.of(data, penalty)):
        # To the last digit, so that a duality gap can accept it without another step.
        return row_space.expand(solve(row_space.data, SlopePenalty(l2=1.0), tol=1e-17).coef)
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
