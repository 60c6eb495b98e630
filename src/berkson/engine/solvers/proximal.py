"""Steps for objectives with an L1 penalty or bounds.

With up to about a thousand coefficients in play, the quadratic model is formed and minimised
exactly (proximal Newton). With more, conjugate gradients run on the orthant that the gradient
points to, and the step is clipped to it, so that memory never grows with the square of the columns.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.objective import Objective, Point
from berkson.engine.penalty import PenaltyArrays
from berkson.engine.solvers import costs
from berkson.engine.solvers.active_set import Quadratic
from berkson.engine.solvers.driver import StepRule
from berkson.engine.solvers.extrapolation import Extrapolator
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.newton_cg import NewtonCG
from berkson.engine.solvers.pivoting import SLACK
from berkson.engine.solvers.preconditioners import Diagonal, Preconditioner
from berkson.engine.solvers.sampling import Sampling, gap_inflation

_NEARLY = 0.85  # columns whose gradient is this close to the threshold join the Hessian in advance


class ProximalRule(StepRule):
    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    @property
    def terms(self) -> PenaltyArrays:
        assert self._objective.terms is not None
        return self._objective.terms


@dataclass(slots=True)
class _Hessian:
    """The loss's Hessian in some of the columns, and how far it can still be trusted."""

    model: Quadratic
    columns: Array  # of each of its coefficients
    places: Array  # of the same, among all the coefficients in column-major order
    outside: Array | None  # marks the other columns, if there are any
    price: float  # in passes
    is_cheap: bool
    is_exact: bool
    passes_then: int
    drift: float = 0.0  # bounds every score's change since it was taken
    penalised: bool = False  # whether the model knows the current penalty


class ProximalNewton(ProximalRule):
    name = "proximal Newton"

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._sampling = Sampling.worth(objective, 1.0, fewest_per_column=30)
        self._hessian: _Hessian | None = None
        self._decrease = self._last_decrease = math.inf  # of the steps proposed and taken
        self._trail = Extrapolator(smooth=True)

    def new_penalty(self) -> None:
        self._decrease = self._last_decrease = math.inf
        if self._hessian:
            self._hessian.penalised = False

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._last_decrease = self._decrease
        if length < 1:
            self._sampling.distrust(length)
            self._hessian = None
        elif self._hessian:
            self._hessian.drift += after.movement

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        if target and not exact and (step := self._reuse(point, target)):
            return step
        if exact:
            self._sampling.make_exact()
        while True:
            self._hessian = hessian = None  # frees it before the next is formed
            self._hessian = hessian = self._new_hessian(point)
            step = self._step(hessian, point)
            if hessian.is_cheap or not self._sampling.rejects(hessian.model.least_pivot):
                return step

    def predicted(self, last: Point, before: float, strength: float) -> Array | None:
        """A guess at `strength` that takes no pass, given the `last` solution, at `before`.

        The gradient is extrapolated with the coefficients. The pair stays consistent across the
        path's kinks, so the quadratic model can correct it for those that enter and leave.
        """
        terms, hessian = self.terms, self._hessian
        loss_gradient = last.gradient - terms.l2 * (before / strength) * last.coef
        self._trail.add(before, np.array([last.coef, loss_gradient]))
        if hessian is None or len(self._trail) < 2:
            return None
        coef, gradient = self._trail.guess(strength)
        coef = np.clip(coef, terms.lower, terms.upper)
        estimated = replace(last, coef=coef, gradient=gradient + terms.l2 * coef)
        coef += self._step(hessian, estimated).direction
        self._decrease = math.inf
        return np.asarray(coef if hessian.outside is None else coef * ~hessian.outside)

    def _reuse(self, point: Point, target: float) -> Step | None:
        """A step from the Hessian in hand, unless a new one would be better."""
        old = self._hessian
        # A fit that goes on to rounding error repays a fresher one.
        stale = 0.07 if target < 1e-11 * point.value else 0.3
        if old is None or (old.is_cheap and old.drift > stale):
            return None
        outside = old.outside
        lacks = outside is not None and (abs(point.gradient) * outside > self.terms.l1).any()
        if lacks and (old.is_cheap or self._last_decrease < math.inf):
            return None
        step = self._step(old, point)
        # A guess's error pulls on every correlated column, and one step takes most of that away.
        if lacks:
            return replace(step, gap=math.inf, exact=False) if step.gap > target else None
        # Slow progress under curvature that has hardly changed is the sample's fault.
        slow = step.decrease > max(0.3, old.drift) * self._last_decrease
        if slow and self._sampling.share < 1 and not old.is_cheap:
            self._sampling.widen(4)
            return None
        spent = self._objective.passes - old.passes_then
        return step if step.gap <= target or spent * old.drift < 2 * old.price else None

    def _new_hessian(self, point: Point) -> _Hessian:
        objective, terms, (n_scores, n_columns) = self._objective, self.terms, point.coef.shape
        wanted = ((abs(point.gradient) >= _NEARLY * terms.l1) | (point.coef != 0)).any(axis=0)
        columns = wanted.nonzero()[0]
        cheap = costs.hessian(objective, 1.0, len(columns)) < min(
            4 * objective.pass_cost, costs.NEGLIGIBLE
        )
        # Copying most of the columns out costs more than including the rest.
        if not cheap and len(columns) > 0.7 * n_columns:
            columns = np.arange(n_columns)
        sampling = Sampling(1.0, False) if cheap else self._sampling
        subset = None if len(columns) == n_columns else columns
        matrix = objective.loss_hessian(point.coef, sampling.share, sampling.float32, subset)
        price = costs.hessian(objective, sampling.share, len(columns)) / objective.pass_cost
        places = columns
        if n_scores > 1:
            places = (n_scores * columns + np.arange(n_scores)[:, None]).ravel()
            columns = np.tile(columns, n_scores)
        model = Quadratic(matrix, terms.lower.ravel("F")[places], terms.upper.ravel("F")[places])
        outside = None if subset is None else ~wanted
        return _Hessian(
            model, columns, places, outside, price, cheap, sampling.exact, objective.passes
        )

    def _step(self, hessian: _Hessian, point: Point) -> Step:
        terms, start, places = self.terms, point.coef.ravel("F"), hessian.places
        if not hessian.penalised:
            bounds = terms.lower.ravel("F")[places], terms.upper.ravel("F")[places]
            hessian.model.penalise(terms.l1[hessian.columns], terms.l2[hessian.columns], bounds)
            hessian.penalised = True
        coef, moved = start[places], np.zeros(len(start))
        decrease = hessian.model.minimise(point.gradient.ravel("F")[places], coef, point.value)
        moved[places] = coef
        direction = (moved - start).reshape(point.coef.shape, order="F")
        # Along the loss's tail, where scores keep moving, each step has a series more behind it.
        rate = max(decrease / (self._last_decrease + 1e-300), 0.4 * min(point.movement, 1.0))
        self._decrease, rate = decrease, min(rate, 0.9)
        at_most = decrease * gap_inflation(hessian.drift, hessian.is_exact) / (1 - rate) ** 2
        exact = hessian.is_exact and not hessian.drift
        return Step(direction, decrease, at_most, exact, (terms.lower, terms.upper))


class OrthantNewtonCG(ProximalRule):
    name = "orthant-wise Newton-CG"

    def __init__(self, objective: Objective, preconditioner: Preconditioner | None = None) -> None:
        super().__init__(objective)
        self._smooth = NewtonCG(objective, preconditioner or Diagonal(objective))
        self.guesses_gap = self._smooth.guesses_gap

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
        inflation = 1 if terms.l2.any() else 10  # no duality gap will check the estimate
        try:
            on_orthant = replace(point, gradient=gradient)
            room = lower - coef, upper - coef
            step = self._smooth.propose(on_orthant, target / inflation, exact, room)
        finally:
            self._objective.fixed = None
        # A step that was meant to end on a limit must not fall short of it by a rounding error.
        reach = coef + step.direction * (1 + 1e-6)
        direction = np.where((reach < lower) | (reach > upper), reach - coef, step.direction)
        return replace(step, direction=direction, gap=inflation * step.gap, limits=(lower, upper))
