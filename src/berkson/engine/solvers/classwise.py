"""Multinomial L1 fits with too many coefficients for one Hessian, on correlated dense columns.

There the gradient alone is a poor guide to which coefficients should leave zero: thousands want to,
and most are then clipped back. Each class's own Hessian is small, so its exact lasso step chooses
them, and its factor on the chosen coefficients guides conjugate gradients.
"""

import math
from dataclasses import replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.objective import Objective, Point
from berkson.engine.solvers.active_set import Quadratic
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.preconditioners import ClassBlocks
from berkson.engine.solvers.proximal import OrthantNewtonCG
from berkson.engine.threads import parallel_map

_CUT_SHORT = 0.05  # of a step, by the line search


class _FaceBlocks(ClassBlocks):
    """Keeps each class's Hessian, to factor it again whenever other coefficients are held."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self.hessians: dict[int, Array] = {}

    def refresh(self, coef: Array) -> None:
        super().refresh(coef)
        self._factored_for = self._objective.fixed

    def _class_hessian(self, coef: Array, k: int) -> Array:
        self.hessians[k] = super()._class_hessian(coef, k)
        return self.hessians[k]

    def apply(self, residual: Array) -> Array:
        held, before = self._objective.fixed, self._factored_for
        if held is not before:
            for k in np.flatnonzero(np.any(held != before, axis=1)).tolist():
                self._factorise(self.hessians[k], k)
            self._factored_for = held
        return super().apply(residual)


class ClasswiseNewtonCG(OrthantNewtonCG):
    name = "orthant-wise Newton-CG with class blocks"

    def __init__(self, objective: Objective) -> None:
        self._blocks = _FaceBlocks(objective)
        super().__init__(objective, self._blocks)
        self._by_class = False  # whether the next step is the classes' own
        self._gap = math.inf  # which such a step cannot estimate, so the last one stands

    def observe(self, before: Point, after: Point, length: float) -> None:
        super().observe(before, after, length)
        # Columns that repeat one another make the orthant's Hessian singular, and its step wild.
        self._by_class = length < _CUT_SHORT and not self._by_class

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        if self._by_class or not self._blocks.hessians:
            for k in range(len(point.coef)):
                self._blocks._class_hessian(point.coef, k)
        coef = np.array(point.coef, order="C")
        decrease = sum(
            parallel_map(lambda k: self._lasso_step(point, k, coef[k]), range(len(coef)))
        )
        if self._by_class:
            limits = self.terms.lower, self.terms.upper
            return Step(np.asfortranarray(coef - point.coef), decrease, self._gap, False, limits)
        step = self._on_orthant(point, target, exact, barred=(point.coef == 0) & (coef == 0))
        self._gap = max(step.gap, decrease)
        return replace(step, gap=self._gap)

    def _lasso_step(self, point: Point, k: int, coef: Array) -> float:
        terms = self.terms
        model = Quadratic(self._blocks.hessians[k], terms.lower[k].copy(), terms.upper[k].copy())
        model.penalise(terms.l1, np.zeros(len(coef)))  # the blocks hold the ridge penalty
        return model.minimise(point.gradient[k].copy(), coef, point.value)
