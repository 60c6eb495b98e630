"""Binary regression with absorbed fixed effects, by Newton's method on slopes and effects together.

Each step eliminates the effects (Frisch, Waugh and Lovell), so it solves for the slopes alone.
Where that is dear, L-BFGS takes the steps between one elimination and the next.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Dataset, part
from berkson.engine.matrix.block import total
from berkson.engine.objective import Point, inner
from berkson.engine.solvers.lbfgs import Corrections
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.sampling import gap_inflation
from berkson.engine.storage.sums import Several
from berkson.engine.threads import parallel_map
from berkson.inference.grouped.factors import RIDGE, Factors, Projection
from berkson.inference.grouped.within import GroupedFit
from berkson.inference.grouped.within_fit import (
    FreeDesign,
    WithinPoint,
    WithinProblem,
    fit_within,
    weights_of,
)

_TILE = 200_000  # numbers, which stay in cache
_LONGEST_STEP = 4.0  # of one effect: a small group's wild step would hide behind the others' gains
_SLOW = 0.2  # the ratio of one step's gain to the last at which a new Hessian is taken


def fit_absorbed(
    data: Dataset,
    factors: Sequence[Array],
    start: GroupedFit | None = None,
    held: Mapping[int, float] | None = None,
) -> GroupedFit:
    """Each factor has codes from 0. `held` gives the values of slopes not to be estimated."""
    return fit_within(_Absorbed, data, factors, start, held)


@dataclass(slots=True)
class _AbsorbedPoint(WithinPoint):
    curvatures: Array
    diagonal: Array  # their sums by level


class _SchurHessian(NamedTuple):
    projection: Projection
    response: Array  # (levels, q): of the effects to each slope
    information: Array  # of the slopes, with the effects eliminated
    squares: Array  # and its diagonal without

    def solve(self, vector: Array, tolerance: float = 1e-9) -> Array:
        slopes, effects = np.split(vector[0], [len(self.squares)])
        # Where a separating direction has no curvature left, its gradient is rounding error.
        factor = Cholesky(self.information + np.diag(RIDGE * self.squares))
        move = factor.solve(slopes - effects @ self.response)
        alone = self.projection.solve(effects[:, None], tolerance)[:, 0]
        return np.append(move, alone - self.response @ move)[None]


class _Absorbed(WithinProblem):
    _old: _SchurHessian | None = None  # to go on with, where a new one is dear
    _last: _SchurHessian | None = None  # the latest, if it was exact
    _drift = _decrease = math.inf  # the scores' movement since, and the last step's promise

    def __init__(self, design: FreeDesign, rows: Array) -> None:
        super().__init__(design, rows)
        self.factors = factors = Factors([each[rows] for each in design.codes])
        self.unit_rows, self._y = rows, self.data.y[rows].astype(np.float64, copy=False)
        self._weights, self._offset = part(self.data.weights, rows), part(design.offset, rows)
        self.X = np.empty((len(rows), design.X.shape[1]))
        # A tile's sums by level must not outweigh its rows.
        self._tiles = runs(len(rows), max(_TILE // (self.X.shape[1] + 4), 4 * factors.size))
        self._indicators = parallel_map(factors.indicators, self._tiles)
        self._transposed = [each.T for each in self._indicators]

        @np.errstate(all="ignore")
        def fill(k: int) -> Several:
            x = self.X[self._tiles[k]]
            np.subtract(design.gather(rows[self._tiles[k]]), design.shift, out=x)
            return Several([x.T @ x, self._transposed[k] @ x])

        gram, cross = total(parallel_map(fill, range(len(self._tiles))))
        self.centred = np.sqrt(gram.diagonal())
        self.uncentred = np.hypot(self.centred, design.shift * len(rows) ** 0.5)
        self._unweighted = Projection(factors, np.ones(len(rows)))
        self.gram = (
            gram - cross.T @ self._unweighted.solve(cross) if np.isfinite(gram).all() else gram
        )
        self.n_absorbed, self._corrections = self._unweighted.rank(), Corrections()

    def evaluate(self, coef: Array, previous: Point | None = None) -> _AbsorbedPoint:
        family, (slopes, effects) = self.data.family, np.split(coef[0], [self.X.shape[1]])
        curvatures = np.empty(len(self.X))

        def of_tile(k: int) -> Several:
            rows = self._tiles[k]
            x, y, weights = self.X[rows], self._y[rows], part(self._weights, rows)
            scores = x @ slopes + self._indicators[k] @ effects
            if self._offset is not None:
                scores += self._offset[rows]
            loss, (residuals,) = family.value_and_residuals(scores[None], y, weights)
            curvatures[rows] = family.curvature(scores[None], y, weights).diagonal[0]
            moved, stretch = 0.0, family.link.stretch
            if isinstance(previous, _AbsorbedPoint):
                moved = float(np.abs(stretch(scores) - stretch(previous.scores[k])).max())
            gradient = np.append(residuals @ x, self._transposed[k] @ residuals)[None]
            diagonal = self._transposed[k] @ curvatures[rows]
            return Several([loss, gradient, [moved], [scores], [residuals], diagonal])

        sums = total(parallel_map(of_tile, range(len(self._tiles))))
        loss, gradient, moves, scores, residuals, diagonal = sums
        return _AbsorbedPoint(
            coef, loss, loss, gradient, max(moves), scores, residuals, curvatures, diagonal
        )

    def _hessian(self, projection: Projection, tolerance: float = 1e-9) -> _SchurHessian:
        def moments(k: int) -> Several:
            x = self.X[self._tiles[k]]
            weighted = x * projection.weights[self._tiles[k], None]
            return Several([np.dot(weighted.T, x), self._transposed[k] @ weighted])

        gram, cross = total(parallel_map(moments, range(len(self._tiles))))
        response = projection.solve(cross, tolerance)
        schur = gram - cross.T @ response
        if not (self.factors.is_dense and np.all(schur.diagonal() > 1e-5 * gram.diagonal())):
            # The difference has lost its digits, or would magnify the error that iteration left.
            within = self.X - self.factors.matrix @ response
            schur = (within.T * projection.weights) @ within
        return _SchurHessian(projection, response, schur, gram.diagonal())

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        assert isinstance(point, _AbsorbedPoint)
        pulls = np.abs(point.gradient[0, self.X.shape[1] :])
        diagonal = np.maximum(point.diagonal, pulls / _LONGEST_STEP)
        if self.factors.is_dear and self._decrease == math.inf:
            self._old = self._hessian(self._unweighted)  # whose factor is at hand
        if self._old is not None and not exact:
            step = self._quasi_newton(point, self._old, diagonal)
            if step.gap <= target or step.decrease < _SLOW * self._decrease:
                self._decrease = step.decrease
                return step
        tolerance = 1e-9 if exact else 1e-4
        hessian = self._hessian(Projection(self.factors, point.curvatures, diagonal), tolerance)
        direction = hessian.solve(-point.gradient, tolerance)
        self._decrease = decrease = -0.5 * inner(point.gradient, direction)
        is_exact = (exact or self.factors.is_dense) and np.array_equal(diagonal, point.diagonal)
        self._last, self._drift = hessian if is_exact else None, 0.0
        self._old = hessian if self.factors.is_dear else None
        self._corrections.clear()
        return Step(direction, decrease, decrease, is_exact)

    def _quasi_newton(self, point: Point, old: _SchurHessian, diagonal: Array) -> Step:
        scale = old.projection.diagonal.sum() / diagonal.sum()
        direction = self._corrections.direction(point.gradient, lambda v: scale * old.solve(v))
        decrease = -0.5 * inner(point.gradient, direction)
        return Step(direction, decrease, decrease * gap_inflation(self._drift, True), False)

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._drift += after.movement
        if length < 1:
            self._old = None
        elif self._old is not None:
            self._corrections.add(before, after)

    def within(self) -> Array:
        return self._unweighted.residuals(self.X)[0]

    def start(self, slopes: Array, scores: Array | None) -> Array:
        factors, weights = self.factors, weights_of(self.data, self.rows)
        effects, wanted = np.zeros(factors.size), None
        if scores is not None:
            wanted = scores[self.rows] - self.X @ slopes
            if self.data.offset is not None:
                wanted += self.data.offset[self.rows]
        else:
            half = 0.5 * weights.mean()
            events = np.bincount(factors.levels[0], weights * self._y)
            others = np.bincount(factors.levels[0], weights * (1 - self._y))
            log_odds = np.log((events + half) / (others + half))
            effects[: factors.n_first] = self.data.family.link.quantile(log_odds)
        if self._offset is not None:
            wanted = (0.0 if wanted is None else wanted) - self._offset
        if wanted is not None:
            effects += self._unweighted.solve(factors.matrix.T @ wanted[:, None])[:, 0]
        return np.append(slopes, effects)[None]

    def separated_at_once(self) -> Array:
        if self.factors.is_dense and self.factors.n_rest < self.factors.n_rows**0.5:
            return self.rows[:0]  # rare, and few enough dimensions for the cone
        from berkson.inference.grouped.within_separation import separated_by_pairs

        return np.asarray(self.rows[separated_by_pairs(self.factors, self._y)])

    @cached_property
    def _expected(self) -> _SchurHessian:
        """The information at the optimum."""
        point, family = self.point, self.data.family
        assert isinstance(point, _AbsorbedPoint)
        if family.information_is_hessian:
            if self._last is not None and self._drift < 1e-9:
                return self._last
            return self._hessian(Projection(self.factors, point.curvatures, point.diagonal))
        each = family.information(np.concatenate(point.scores)[None], self._y, np.arange(1))[0, 0]
        return self._hessian(Projection(self.factors, each * weights_of(self.data, self.rows)))

    def information(self) -> Array:
        return self._expected.information

    def _within_times(self, factors: Array) -> Array:
        within: Array = self.X - self.factors.matrix @ self._expected.response
        within *= factors[:, None]
        return within

    def contributions(self) -> Array:
        return self._within_times(np.concatenate(self.point.residuals))

    def information_roots(self) -> Array:
        return self._within_times(np.sqrt(self._expected.projection.weights))[:, None]

    def null_loglik(self, rows: Array) -> float:
        data = self.data
        if data.offset is None:
            totals = data.family.class_totals(self._y, self._weights)
            return float(totals @ np.log(totals / totals.sum()))
        one_level = [np.zeros(data.n_rows, np.intp)]
        null = _Absorbed(
            FreeDesign(data, self.design.X[:, :0], np.empty(0), data.offset, one_level), rows
        )
        null.descend(null.first_point(null.start(np.empty(0), None)))
        return -null.point.loss

    def effects(self, slopes: Array, null_slopes: Array) -> tuple[tuple[Array, ...], ...]:
        factors, size = self.factors, self.X.shape[1]
        effects = self.point.coef[0, size:].copy()
        null = self._unweighted.null_directions(np.random.default_rng(1), 1)[:, 0]
        if not np.array_equal(self.transform, np.eye(len(slopes))):  # X may have been projected
            both = (self.design.gather(self.rows) - self.design.shift) @ np.c_[slopes, null_slopes]
            both[:, 0] -= self.X @ self.point.coef[0, :size]
            explained = self._unweighted.residuals(both)[1]
            effects -= explained[:, 0]
            null -= explained[:, 1]
            null[: factors.n_first] -= self.design.shift @ null_slopes
        return factors.by_code(effects), factors.by_code(null)
