"""An L1 penalty or bounds on nearly equal columns, by variable projection.

The loss needs those columns whitened, and the penalty needs them as they are. So their few
coefficients form an outer problem, whose objective is the optimum over all the others. It is solved
by proximal quasi-Newton steps, each an active-set solve by QR, which never squares the columns.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import blas, solve_triangular

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.objective import Objective, Point
from berkson.engine.penalty import PenaltyArrays
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers.driver import StepRule, minimise
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.stopping import Goal
from berkson.engine.solvers.working_set import ProximalProblem
from berkson.engine.whitening import Whitening

_DAMPING = 1e-14  # of each column's length; keeps a step finite along a flat direction
_INNER = 1e-2  # the inner problem's gap, as a share of what the outer step promises
_GAP_INFLATION = 30.0  # for directions in which the other columns have not yet shown their effect


def fit_profiled(
    whitening: Whitening,
    unit: PenaltyArrays,
    aliased: Array,
    strengths: Sequence[float],
    start: Array | None,
    goal: Goal,
) -> Iterator[Solution]:
    """The optimum for `unit` times each strength, from `start` in the columns' units."""
    profile = _Profile(whitening, unit, aliased, start, goal)
    coef, rule = profile.coef, _ProximalBFGS(profile)
    for strength in strengths:
        profile.set_strength(strength)
        finish = minimise(profile, rule, profile.evaluate(coef), replace(goal, polish=False))
        if (coef := finish.point.coef) is not profile.coef:  # the last line search failed
            profile.evaluate(coef)
        inner = profile.solution
        solution = replace(
            inner,
            objective=finish.point.value,
            status=finish.status if inner.status is Status.CONVERGED else inner.status,
            method=f"variable projection with {inner.method}",
            iterations=finish.iterations,
            passes=profile.passes,
            gap=finish.gap / max(finish.point.value, 1e-300),
        )
        yield whitening.expand(solution, np.hsplit(coef, 2)[0])


class _Profile(Objective):
    """The optimum over the other coefficients, which is found only as closely as `tol` asks.

    A point holds the columns' own slopes and then the whitened ones. Either could be computed from
    the other, but not to enough digits. The gradient is the loss's, in the whitened slopes.
    """

    def __init__(
        self,
        whitening: Whitening,
        unit: PenaltyArrays,
        aliased: Array,
        start: Array | None,
        goal: Goal,
    ) -> None:
        data, columns = whitening.data, whitening.columns
        super().__init__(data, np.zeros(data.n_columns))
        self.whitening, self._unit = whitening, (own := unit.columns(columns))
        self._goal, self.final_tol = goal, goal.tol / 3
        slopes = np.clip(0.0 if start is None else start[:, columns], own.lower, own.upper)
        self.coef = np.hstack([slopes, self.whitened(slopes)])
        unit.l1[columns] = unit.l2[columns] = 0.0
        unit.lower[:, columns] = unit.upper[:, columns] = self.whitened(slopes)
        guess = None if start is None else data.to_centred(whitening.whiten(start))
        self._others = ProximalProblem(data, unit, aliased, guess)

    def set_strength(self, strength: float) -> None:
        self._strength, self.own = strength, self._unit * strength
        self.passes, self.tol = 0, max(1e-3, self.final_tol)

    def whitened(self, slopes: Array) -> Array:
        """Less what the classes have in common, which changes no probability and may be vast."""
        common = slopes.mean(axis=0) if len(slopes) > 1 else 0.0
        result: Array = (slopes - common) @ self.whitening.inverse.T
        return result

    def evaluate(self, coef: Array, previous: Point | None = None) -> Point:
        (slopes, whitened), columns = np.hsplit(coef, 2), self.whitening.columns
        self._others.pin(columns, whitened)
        may_separate = self._goal.may_separate and self.tol <= self.final_tol
        goal = Goal(self.tol, self._goal.max_iter, may_separate=may_separate)
        self.solution = solution = next(self._others.fit([self._strength], goal))
        self.coef, self.solved_to = coef, self.tol
        self.passes += solution.passes
        penalty = float(np.sum(self.own.l1 * np.abs(slopes) + self.own.l2 / 2 * slopes**2))
        gradient = np.hstack([np.zeros_like(slopes), self._others.gradient(columns)])
        # A whitened column's root mean square is at most 1, and few of its values exceed 3.
        move = 0.0 if previous is None else np.abs(_whitened(coef - previous.coef)).max()
        return Point(coef, solution.loss, solution.objective + penalty, gradient, 3 * float(move))

    def curvature(self) -> Array:
        """The Hessian at the last solution, were only the intercepts to adjust."""
        columns = np.append(0, self.whitening.columns)
        hessian = self.loss_hessian(self._others.coef, columns=columns)
        slopes = np.tile(columns > 0, self.data.n_scores)
        result: Array = hessian[np.ix_(slopes, slopes)]
        if self.data.intercept:
            across = hessian[np.ix_(~slopes, slopes)]
            result -= across.T @ np.linalg.pinv(hessian[np.ix_(~slopes, ~slopes)], 1e-12) @ across
        return result


class _ProximalBFGS(StepRule):
    """BFGS updates learn how much of the Hessian the other columns take away."""

    name = "variable projection"

    def __init__(self, profile: _Profile) -> None:
        self._profile, n_scores = profile, profile.data.n_scores
        contrasts = np.eye(n_scores) - (n_scores > 1) / n_scores
        self._whiten = np.kron(contrasts, profile.whitening.inverse)
        self._common = np.kron(np.eye(n_scores) - contrasts, np.eye(len(profile.whitening.columns)))
        self._corrections: deque[tuple[Array, Array]] = deque(maxlen=2 * len(self._whiten) + 2)
        self._drift = math.inf

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._drift += after.movement
        move, change = (
            _whitened(after.coef - before.coef),
            _whitened(after.gradient - before.gradient),
        )
        if after.movement > 1 or not length:
            self._corrections.clear()
        elif move @ change > 0:
            self._corrections.append((move, change))

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        profile, own = self._profile, self._profile.own
        if self._drift > 0.3:
            self._hessian, self._drift = profile.curvature(), 0.0
        hessian = self._hessian.copy()
        for move, change in self._corrections:
            if move @ (pushed := hessian @ move) > 0:
                hessian += np.outer(change, change) / (move @ change)
                hessian -= np.outer(pushed, pushed) / (move @ pushed)
        hessian += hessian.diagonal().max() * (self._common + 1e-14 * np.eye(len(hessian)))
        root = np.tril(Cholesky(hessian).factor)
        slopes = np.hsplit(point.coef, 2)[0]
        l1, l2 = np.tile(own.l1, len(slopes)), np.sqrt(np.tile(own.l2, len(slopes)))
        matrix = np.vstack([root.T @ self._whiten, np.diag(l2)])
        pull = solve_triangular(root, _whitened(point.gradient), lower=True, check_finite=False)
        residual = np.append(pull, l2 * slopes.ravel())
        limits = own.lower.ravel(), own.upper.ravel()
        move, decrease = least_squares_lasso(matrix, residual, slopes.ravel(), l1, *limits)
        move = move.reshape(slopes.shape)
        gap = _GAP_INFLATION * decrease + profile.solved_to * point.value * (
            profile.solved_to > profile.final_tol
        )
        relative = decrease / point.value
        profile.tol = max(min(_INNER * relative, profile.tol), profile.final_tol)
        free = np.full(slopes.shape, np.inf)
        bounds = np.hstack([own.lower, -free]), np.hstack([own.upper, free])
        return Step(np.hstack([move, profile.whitened(move)]), decrease, gap, exact, bounds)


def _whitened(both: Array) -> Array:
    return np.hsplit(both, 2)[1].ravel()


def least_squares_lasso(
    matrix: Array, residual: Array, start: Array, l1: Array, lower: Array, upper: Array
) -> tuple[Array, float]:
    """The move that minimises |residual + matrix @ move|^2 / 2 + l1 @ |start + move| in bounds.

    Also returns the decrease. It is `active_set`'s method, on a QR factorisation that is updated.
    """
    size, lengths = len(start), np.linalg.norm(matrix, axis=0)
    matrix = np.vstack([matrix, np.diag(_DAMPING * lengths + 1e-150)])
    residual, move, decrease = np.append(residual, np.zeros(size)), np.zeros(size), 0.0
    sign = np.where(start < 0, -1.0, 1.0)
    free = ((start != 0) | (l1 == 0)) & (lower < start) & (start < upper)
    barred = np.zeros(size, bool)
    # Q' [matrix, residual], which is triangular in the free columns when they are in `order`.
    order, rotated = np.flatnonzero(free), np.empty((size + 1, size + 1))
    ranked = np.concatenate([order, np.flatnonzero(~free), [size]])
    rotated[:, ranked] = np.linalg.qr(np.column_stack([matrix, residual])[:, ranked], "r")
    matrix, residual = rotated[:, :-1], rotated[:, -1]
    for _ in range(10 * size + 10):
        coef, count = start + move, len(order)
        r = matrix[:count, order]
        tilt = solve_triangular(r, (sign * l1)[order], trans="T", check_finite=False)
        pull, step = residual[:count] + tilt, np.zeros(size)
        step[order] = -solve_triangular(r, pull, check_finite=False)
        edge = np.where(step > 0, upper, lower)
        edge[(l1 > 0) & (sign * step < 0) & (sign * edge < 0)] = 0.0
        room = np.where(step != 0, (edge - coef) / np.where(step != 0, step, 1.0), np.inf)
        length = min(max(room[j := np.argmin(room)], 0.0), 1.0)
        move += length * step
        residual[:count] -= length * pull
        decrease += float(pull @ pull) * length * (1 - length / 2)
        if length < 1:
            # One that is sent back at once was freed by rounding error, and would cycle.
            move[j], free[j], barred[j] = edge[j] - start[j], False, length == 0
            order = _without(rotated, order, int(j))
            continue
        # The held columns are made orthogonal to the free ones first, or their slopes would cancel.
        coef, along, apart = start + move, matrix[:count], matrix[count:]
        slope = residual[count:] @ apart - tilt @ along
        way = np.where(slope + l1 * np.sign(coef) < 0, 1.0, -1.0)
        sign = np.where(free, sign, np.where(coef == 0, way, np.sign(coef)))
        can_move = ~free & ~barred & np.where(way > 0, coef < upper, coef > lower)
        gain = can_move * (-way * (slope + sign * l1) - 1e-11 * l1)
        gain /= np.sqrt(np.einsum("ij,ij->j", apart, apart)) + 1e-150
        if not gain.max() > 0:
            break
        j = np.argmax(gain)
        free[j], order = True, np.append(order, j)
        _reflect(rotated[count:], int(j))
    return move, decrease


def _reflect(rows: Array, column: int) -> None:
    """A Householder reflection of `rows`, which leaves only the first with anything in `column`."""
    normal = rows[:, column].copy()
    normal[0] += math.copysign(blas.dnrm2(normal), normal[0])
    normal /= blas.dnrm2(normal)
    blas.dger(-2.0, normal @ rows, normal, a=rows.T, overwrite_a=True)
    rows[1:, column] = 0.0


def _without(rotated: Array, order: Array, column: int) -> Array:
    """The `order` less a column, with `rotated` made triangular again."""
    slot = int(np.argmax(order == column))
    order = np.delete(order, slot)
    for row in range(slot, len(order)):
        _reflect(rotated[row : row + 2], order[row])
    return order
