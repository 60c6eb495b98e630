"""Newton's method, with a Hessian no better than it needs to be.

Where the Hessian costs many passes it is taken from a sample of the rows, in float32, and serves as
the initial matrix of L-BFGS. It is rebuilt, from more rows
each time, when that is cheaper than carrying on. Gradients always come from all the rows.
"""

import math

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.objective import Objective, Point, inner
from berkson.engine.solvers import costs
from berkson.engine.solvers.driver import StepRule
from berkson.engine.solvers.lbfgs import Corrections
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.sampling import Sampling, gap_inflation

_ROUNDED_PIVOT = 1e-14  # a direction with less curvature than this may have none
_ALL_IN_DOUBT = 1e8  # as a share of the rows
_TEMPERED_DRIFT = 10.0  # a tempered Hessian counts as one so old


class Newton(StepRule):
    stops_short = True
    _skips_certain = False  # rows, which are often most of them once steps are cut short

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        price, one_pass = costs.hessian(objective), objective.pass_cost
        # A dense pass in cache is quicker than its cost says, so there a Hessian must be cheaper.
        passes = 2.5 if price < 4e5 or objective.data.cost.is_sparse else 1.7
        self._cheap = one_pass < 1.2e6 and price < passes * one_pass
        self.name = "Newton" if self._cheap else "Newton with L-BFGS updates"
        # Far from a ridge's optimum, float32 serves even a cheap Hessian, unless that is tiny.
        is_sizeable = objective.data.n_rows * objective.data.n_columns**2 > 2e5
        self._sampling = Sampling(1.0, is_sizeable and bool(objective.l2[-1]))
        # Without a penalty, an exact Hessian near the optimum also proves that it exists.
        self._ends_exact = price < 2 * one_pass and not objective.l2[-1]
        # Off the canonical link, one at the start spares both passes and a last one.
        if not objective.data.family.information_is_hessian and price < 2 * one_pass:
            self._sampling.make_exact()
        elif not self._cheap:
            self._sampling = Sampling.worth(objective, 0.5, fewest_per_column=5)
        self._free = self._free_coefficients()
        self.follows_ridge = bool(objective.l2[1:].all())
        self.new_penalty()
        self._exact_loss_hessian: Array | None = None
        self._corrections = Corrections()
        self._drift = 0.0  # bounds every score's change since the Hessian was taken
        self._gaps: list[float] = []  # since then

    def new_penalty(self) -> None:
        objective, n_scores = self._objective, self._objective.data.n_scores
        self._ridge = objective.l2
        if n_scores > 1:
            between = np.eye(n_scores) - objective.sums_to_zero / n_scores
            self._ridge = np.kron(between, np.diag(objective.l2))
        self._factor: Cholesky | None = None

    def _free_coefficients(self) -> Array | None:
        """The unknowns of the linear system, class by class; None for all."""
        objective = self._objective
        if objective.fixed is None and not objective.sums_to_zero:
            return None
        fixed = np.zeros(objective.shape, bool)
        if objective.fixed is not None:
            fixed |= objective.fixed
        if objective.sums_to_zero:
            fixed[np.argmax(objective.data.class_weights)] = True
        return np.flatnonzero(~fixed)

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        if self._factor is not None and not exact and not (self._cheap and self._drift > 0.2):
            step = self._step(point)
            if step.gap <= target or not self._worth_refreshing(step.gap, target):
                return step
            self._sampling.widen(4 if self._drift < 1 else 1.5)  # no drift: the sample is at fault
        if exact or (self._sampling.float32 and self._is_near(point)):
            self._sampling.make_exact()
        self._refresh(point.coef)
        return self._step(point)

    def _is_near(self, point: Point) -> bool:
        """Enough to repay an exact Hessian: after a short step, or a cheap one at a warm start."""
        if not self._cheap:
            return self._ends_exact and 0 < point.movement < 0.5
        return bool(point.coef[0, -1]) if self._factor is None else self._drift < 1

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._drift += after.movement
        if length < 1 and not self._cheap:
            self._sampling.distrust(length)
            self._factor, self._skips_certain = None, self.follows_ridge
        elif not self._cheap:
            self._corrections.add(before, after)

    def exact_loss_hessian(self, coef: Array) -> Array:
        """The loss's Hessian at `coef`, the last point reached."""
        # Where errors come from the expected information instead, it serves only to whiten.
        allowed = 1e-9 if self._objective.data.family.information_is_hessian else 1.0
        if self._exact_loss_hessian is None or self._drift > allowed or self._cheap:
            return self._objective.loss_hessian(coef)
        return self._exact_loss_hessian

    def _worth_refreshing(self, gap: float, target: float) -> bool:
        if self._cheap:
            return self._drift > 0.01
        steps = len(self._gaps) - 1
        span = min(steps, 3)
        progress = math.log(self._gaps[-1 - span] / self._gaps[-1]) / span  # per step
        distance = math.log(gap / max(target, 1e-20 * gap))
        # A new Hessian also removes the inflation that drift calls for.
        saving = distance / max(progress, 1e-3) - max(1.0, (distance - self._drift) / 4)
        price = costs.hessian(self._objective, self._sampling.share) / self._objective.pass_cost
        # Far from the optimum a new Hessian soon goes stale too, so each must first earn its keep.
        return saving > price and steps >= 0.7 * price

    def _refresh(self, coef: Array) -> None:
        sampling, self._factor = self._sampling, None  # makes room for the next
        while True:
            share = _ALL_IN_DOUBT if self._skips_certain and sampling.share == 1 else sampling.share
            matrix = self._objective.loss_hessian(coef, share, sampling.float32)
            is_kept = sampling.exact and share == 1 and not self._cheap
            self._exact_loss_hessian = matrix.copy() if is_kept else None
            if self._ridge.ndim == 1:
                matrix.flat[:: len(matrix) + 1] += self._ridge
            else:
                matrix += self._ridge
            if self._free is not None:
                matrix = matrix[np.ix_(self._free, self._free)]
            is_large = sampling.float32 and len(matrix) > 200
            self._factor = Cholesky(matrix.astype(np.float32) if is_large else matrix)
            if sampling.exact or not sampling.rejects(self._factor.least_pivot()):
                break
        self._is_exact = sampling.exact and self._factor.least_pivot() > _ROUNDED_PIVOT
        self._drift = _TEMPERED_DRIFT if coef is self._objective.tempered_at else 0.0
        self._corrections.clear()
        self._gaps.clear()

    def _step(self, point: Point) -> Step:
        direction = self._corrections.direction(point.gradient, self._solve)
        gap = max(-0.5 * inner(point.gradient, direction), 1e-300)
        self._gaps.append(gap)
        at_most = gap * gap_inflation(self._drift, self._is_exact)
        is_rough = len(self._gaps) > 1 or self._sampling.share < 0.9
        return Step(direction, gap, at_most, self._is_exact and not self._drift, is_rough=is_rough)

    def _solve(self, vector: Array) -> Array:
        assert self._factor is not None
        if self._free is None:
            return np.asfortranarray(
                self._factor.solve(vector.ravel()).reshape(vector.shape), float
            )
        solution = np.zeros(vector.size)
        solution[self._free] = self._factor.solve(vector.ravel()[self._free])
        return self._objective.project(np.asfortranarray(solution.reshape(vector.shape)))
