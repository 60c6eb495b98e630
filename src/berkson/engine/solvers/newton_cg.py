"""Truncated Newton: conjugate gradients on products with the Hessian, which is never formed."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from berkson.engine.arrays import Array
from berkson.engine.objective import Objective, Point, add_scaled, inner
from berkson.engine.solvers import costs
from berkson.engine.solvers.driver import StepRule
from berkson.engine.solvers.line_search import ROUNDING, Step
from berkson.engine.solvers.preconditioners import ClassBlocks, Diagonal, Preconditioner
from berkson.engine.solvers.stopping import AT_REST
from berkson.engine.solvers.support_pairs import SupportPairs, suits
from berkson.engine.solvers.whole_hessian import WholeHessian

_MOST_PRODUCTS = 500
_OUTDATED = 1e-5  # a Ritz value which shows that some curvature has gone, as a far row's does


class NewtonCG(StepRule):
    stops_short = True

    def __init__(self, objective: Objective, preconditioner: Preconditioner) -> None:
        self._objective, self._preconditioner = objective, preconditioner
        self.name = f"Newton-CG with a {preconditioner.name} preconditioner"
        self.guesses_gap = isinstance(preconditioner, Diagonal)
        is_ridge = objective.terms is None and bool(objective.l2[1:].all())
        self.follows_ridge = is_ridge and not self.guesses_gap
        self._refreshed_at: int | None = None  # the count of passes
        self._loosest = 0.3  # of the forcing terms
        self._drift = 0.0  # bounds every score's change since then
        self._movement = 0.0  # the same, for the last step alone
        # The preconditioned Hessian's least eigenvalue, which turns a residual into a gap.
        self._least, self._found = 0.0, math.inf  # the latter in the last solve alone
        self._promised, self._distrusts = 0.0, False
        self._progress = 1.0  # the last step's relative decrease

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._drift += after.movement
        self._movement = after.movement
        self._progress = max(0.0, 1 - after.value / before.value)
        if self.follows_ridge:
            # So short a step can miss its promise only if the estimated products are at fault.
            gain, is_short = before.value - after.value, after.movement < AT_REST
            self._distrusts |= is_short and ROUNDING * after.value < self._promised > 3 * gain

    def new_penalty(self) -> None:
        if self.follows_ridge:  # rougher steps stray from the path
            self._least, self._loosest = 0.0, min(self._loosest, 0.1)

    def propose(
        self, point: Point, target: float, exact: bool, room: tuple[Array, Array] | None = None
    ) -> Step:
        """`room` bounds the step: there is no use in refining one that will be clipped."""
        objective = self._objective
        if self._least and not exact and self._movement < AT_REST:
            residual, scale = self._unit_residual(point)
            gap = 0.5 * scale**2 * inner(residual, self._guide(residual)) / self._least
            gap *= math.exp(self._movement) * (1 if room is None else 2)  # faces change
            if 0 <= gap <= target:
                return Step(np.zeros(residual.shape, order="F"), 0.0, gap, False)
        # Tiny gains with no target: the step must resolve a far row whose curvature is nearly gone.
        careful = exact or (not target and self._progress < 1e-6)
        is_due = objective.passes - (self._refreshed_at or 0) >= 2 * self._preconditioner.price
        is_stale = self._drift > 1 and (careful or is_due or self._found < _OUTDATED)
        if self._refreshed_at is None or is_stale:
            self._preconditioner.refresh(point.coef)
            self._refreshed_at = objective.passes
            self._drift = 0.0
        forcing = 1e-6 if careful else min(self._loosest, max(math.sqrt(self._progress), 1e-4))
        self._found, passes = math.inf, objective.passes
        self._broke_down = self._is_blind = False
        direction, decrease = self._solve(point, forcing, 0.0 if exact else 0.3 * target, room)
        if objective.sums_to_zero:  # again in float64, since no later step could undo an error
            objective.project(direction)
        if room is None and inner(point.gradient, direction) > 0:  # rounding has turned it uphill
            direction, self._broke_down = self._guide(-point.gradient), True
            decrease = -0.5 * inner(point.gradient, direction)
        if self._found < math.inf:
            # A short run has not yet met the flattest directions that a longer one did.
            self._least = min(self._found, 2 * self._least or math.inf)
        if isinstance(self._preconditioner, ClassBlocks) and objective.terms is None:
            self._reconsider_blocks(point.coef, objective.passes - passes)
        self._promised = decrease
        if self._is_blind:
            return Step(direction, decrease, point.value, False)
        return Step(direction, decrease, 2 * decrease, exact and not self._broke_down)

    def _reconsider_blocks(self, coef: Array, passes: int) -> None:
        """After a step that took so many `passes`."""
        objective = self._objective
        if passes <= costs.BLOCKS_FAIL:
            return
        whole = WholeHessian(objective).passes if coef.size <= costs.LARGEST_HESSIAN else math.inf
        if self.follows_ridge and suits(objective, coef, whole):
            self._preconditioner = SupportPairs(objective)
        elif 2 * passes > whole:
            self._preconditioner = WholeHessian(objective)
        else:
            return
        self.name = f"Newton-CG with a {self._preconditioner.name} preconditioner"
        self._refreshed_at, self._least = None, 0.0
        self._loosest = 0.02  # products now cost far less than a refresh

    def _unit_residual(self, point: Point) -> tuple[Array, float]:
        """Scaled to length 1, so that float32 can hold it however near the optimum is."""
        scale = math.sqrt(inner(point.gradient, point.gradient)) or 1.0
        return self._narrow(point.gradient, -1 / scale), scale

    def _narrow(self, vector: Array, factor: float) -> Array:
        dtype = np.float64 if self._distrusts else self._preconditioner.diagonal.dtype
        out = np.empty(vector.shape, dtype, order="F")
        np.multiply(vector, factor, out=out, casting="same_kind")
        return out

    def _guide(self, residual: Array) -> Array:
        guided = np.asfortranarray(self._preconditioner.apply(residual))
        is_projected = isinstance(self._preconditioner, Diagonal)
        return guided if is_projected else self._objective.project(guided)

    def _solve(
        self, point: Point, forcing: float, enough: float, room: tuple[Array, Array] | None
    ) -> tuple[Array, float]:
        """An approximate Newton step, and the decrease that the quadratic model promises for it."""
        objective = self._objective
        residual, scale = self._unit_residual(point)
        if room is not None:
            room = self._narrow(room[0], 1 / scale), self._narrow(room[1], 1 / scale)
        run = _Run(np.zeros_like(residual), residual, forcing, enough / scale**2, room)
        excess = self._iterate(point.coef, run)
        step, decrease = run.step if excess is None else run.step.copy(), run.decrease
        while excess is not None and run.products < _MOST_PRODUCTS:
            # Hold the coefficients that overshot at their limits, and solve again for the rest.
            product = objective.hessian_times(point.coef, excess)
            run.decrease -= inner(run.residual, excess) + 0.5 * inner(product, excess)
            run.step -= excess
            run.residual += product
            objective.fixed = (excess != 0) | objective.fixed
            run.residual *= ~objective.fixed
            excess = self._iterate(point.coef, run)
        # Holding can undo all the progress, which must not be mistaken for convergence.
        if excess is None and run.decrease > 0.01 * decrease:
            step, decrease = run.step, max(decrease, run.decrease)
        return np.multiply(step, scale, dtype=np.float64), decrease * scale**2

    def _iterate(self, coef: Array, run: "_Run") -> Array | None:
        """Conjugate gradients, until `run` is good enough or leaves its room: then, by how much."""
        search = self._guide(run.residual)
        size, excess = inner(run.residual, search), None
        if size < 0 and not run.products:  # rounding has swamped the preconditioner
            self._is_blind, search = True, run.residual.copy()
            size = inner(search, search)
        lengths: list[float] = []
        ratios: list[float] = []
        while size > 0 and run.products < _MOST_PRODUCTS:
            product = self._objective.hessian_times(coef, search)
            if not 0 < (curvature := inner(search, product)) < math.inf:
                # Rounding has swamped the Hessian. No step at all would pass for convergence.
                self._broke_down = True
                if not run.products:
                    add_scaled(run.step, 1.0, search)
                    run.decrease = 0.5 * size
                break
            lengths.append(size / curvature)
            add_scaled(run.step, lengths[-1], search)
            add_scaled(run.residual, -lengths[-1], product)
            gain = 0.5 * lengths[-1] * size
            run.decrease, run.products = run.decrease + gain, run.products + 1
            guided = self._guide(run.residual)
            ratios.append((new_size := inner(run.residual, guided)) / size)
            size = new_size
            if run.room is not None:
                over = run.step - np.minimum(np.maximum(run.step, run.room[0]), run.room[1])
                harm = 0.5 * inner(over, over * self._preconditioner.diagonal)
                if harm > max(4 * gain, run.forcing * run.decrease):
                    excess = over
                    break
            # The last product added little to the model's decrease.
            settled = run.products * gain <= run.forcing * run.decrease
            if settled or 0.5 * size <= run.enough * self._least:
                break
            add_scaled(guided, ratios[-1], search)
            search = guided
        if lengths and np.isfinite(ratios).all():
            self._found = min(
                self._found, _least_ritz_value(np.array(lengths), np.array(ratios[:-1]))
            )
        return excess


@dataclass
class _Run:
    """One solve of the Newton equations, as it stands."""

    step: Array
    residual: Array
    forcing: float  # the share of the model's decrease that may be left
    enough: float  # or the amount
    room: tuple[Array, Array] | None
    decrease: float = 0.0
    products: int = 0


def _least_ritz_value(lengths: Array, ratios: Array) -> float:
    """From the Lanczos matrix that conjugate gradients imply."""
    diagonal = 1 / lengths
    diagonal[1:] += ratios / lengths[:-1]
    beside = np.sqrt(np.abs(ratios)) / lengths[:-1]
    return max(float(eigvalsh_tridiagonal(diagonal, beside)[0]), 1e-16 * diagonal.max())
