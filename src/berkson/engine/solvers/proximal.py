"""Steps for objectives with an L1 penalty or bounds.

With up to about a thousand coefficients in play, the quadratic model is formed and minimised
exactly (proximal Newton). With more, conjugate gradients run on the orthant that the gradient
points to, and the step is clipped to it, so that memory never grows with the square of the columns.
"""

import math
from dataclasses import replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.objective import Objective, Point
from berkson.engine.penalty import Terms
from berkson.engine.solvers.active_set import SLACK, Quadratic
from berkson.engine.solvers.driver import Step, StepRule
from berkson.engine.solvers.newton_cg import NewtonCG
from berkson.engine.solvers.preconditioners import Diagonal, Preconditioner
from berkson.engine.solvers.sampling import Sampling, caution, hessian_cost

_NEARLY = 0.85  # columns whose gradient is this close to the threshold join the Hessian in advance


class ProximalRule(StepRule):
    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    @property
    def terms(self) -> Terms:
        assert self._objective.terms is not None
        return self._objective.terms


class ProximalNewton(ProximalRule):
    name = "proximal Newton"

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._sampling = Sampling.worth(objective, 1.0, fewest_per_column=30)
        self._columns: Array | None = None  # those that the Hessian covers
        self._drift = 0.0  # bounds every score's change since it was taken
        self._passes_then = 0
        self._last_decrease = math.inf
        self._penalised = False  # whether the model knows the current penalty

    def new_penalty(self) -> None:
        self._penalised, self._last_decrease = False, math.inf

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._drift += after.movement
        if length < 1:
            self._sampling.distrust(length)
            self._columns = None

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        pull = np.abs(point.gradient)
        if self._columns is not None and target and not exact:
            covered = not (pull * self._outside > self.terms.l1).any()
            if covered and not (self._cheap and self._drift > 0.1):
                step = self._step(point)
                if self._cheap and (step.gap <= target or self._drift < 0.02):
                    return step
                spent = self._objective.passes - self._passes_then
                # Slow progress under curvature that has hardly changed is the sample's fault.
                slow = step.decrease > max(0.3, self._drift) * self._last_decrease
                self._last_decrease = step.decrease
                if slow and self._sampling.share < 1:
                    self._sampling.widen(4)
                elif not self._cheap and (
                    step.gap <= target or spent * self._drift < 2 * self._price
                ):
                    return step
        if exact:
            self._sampling.make_exact()
        wanted = ((pull >= _NEARLY * self.terms.l1) | (point.coef != 0)).any(axis=0)
        while True:
            self._refresh(point.coef, wanted)
            step = self._step(point)
            if self._cheap or not self._sampling.rejects(self._model.least_pivot):
                return step

    def _refresh(self, coef: Array, wanted: Array) -> None:
        objective, n_columns = self._objective, coef.shape[1]
        columns = np.flatnonzero(wanted)
        price = hessian_cost(objective, 1.0, len(columns))
        self._cheap = price < min(4 * objective.pass_cost, 1e6)
        # Copying most of the columns out costs more than including the rest.
        if not self._cheap and len(columns) > 0.7 * n_columns:
            columns = np.arange(n_columns)
        sampling = Sampling(1.0, False) if self._cheap else self._sampling
        subset = None if len(columns) == n_columns else columns
        hessian = objective.loss_hessian(coef, sampling.share, sampling.rough, subset)
        self._price = hessian_cost(objective, sampling.share, len(columns)) / objective.pass_cost
        self._is_exact, self._columns = sampling.exact, columns
        self._outside = ~wanted if subset is not None else np.zeros(n_columns, bool)
        lower, upper = (bound[:, columns].ravel() for bound in (self.terms.lower, self.terms.upper))
        self._model, self._penalised = Quadratic(hessian, lower, upper), False
        self._drift, self._passes_then = 0.0, objective.passes

    def _step(self, point: Point) -> Step:
        columns, terms = self._columns, self.terms
        if not self._penalised:
            l1, l2 = terms.l1[columns], terms.l2[columns]
            if len(point.coef) > 1:
                l1, l2 = np.tile(l1, len(point.coef)), np.tile(l2, len(point.coef))
            self._model.penalise(l1, l2)
            self._penalised = True
        coef, gradient = point.coef[:, columns].ravel(), point.gradient[:, columns].ravel()
        decrease = self._model.minimise(gradient, coef, point.value)
        direction = -point.coef
        direction[:, columns] += coef.reshape(len(direction), -1)
        at_most = decrease * caution(self._drift, self._is_exact)
        exact = self._is_exact and not self._drift
        return Step(direction, decrease, at_most, exact, (terms.lower, terms.upper))


class OrthantNewtonCG(ProximalRule):
    name = "orthant-wise Newton-CG"

    def __init__(self, objective: Objective, preconditioner: Preconditioner | None = None) -> None:
        super().__init__(objective)
        self._smooth = NewtonCG(objective, preconditioner or Diagonal(objective))

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._smooth.observe(before, after, length)

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        return self._on_orthant(point, target, exact, barred=False)

    def _on_orthant(self, point: Point, target: float, exact: bool, barred: Array | bool) -> Step:
        terms, coef = self.terms, point.coef
        side = np.sign(np.where(coef != 0, coef, -point.gradient))
        gradient = point.gradient + side * terms.l1
        kinked = terms.l1 > 0
        lower = np.where(kinked & (side >= 0), np.maximum(terms.lower, 0.0), terms.lower)
        upper = np.where(kinked & (side <= 0), np.minimum(terms.upper, 0.0), terms.upper)
        slack = SLACK * terms.l1
        held = ((coef <= lower) & (gradient >= -slack)) | ((coef >= upper) & (gradient <= slack))
        held |= barred
        gradient[held] = 0.0
        self._objective.fixed = held
        try:
            on_orthant = replace(point, gradient=gradient)
            step = self._smooth.propose(on_orthant, target, exact, (lower - coef, upper - coef))
        finally:
            self._objective.fixed = None
        # A step that was meant to end on a limit must not fall short of it by a rounding error.
        reach = coef + step.direction * (1 + 1e-6)
        direction = np.where((reach < lower) | (reach > upper), reach - coef, step.direction)
        return replace(step, direction=direction, limits=(lower, upper))
