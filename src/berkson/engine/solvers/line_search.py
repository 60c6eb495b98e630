"""A proposed step, and how far to go along it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.objective import Objective, Point, inner

ROUNDING = 1e-13  # relative changes in the objective below this are noise


@dataclass(slots=True)
class Step:
    direction: Array
    decrease: float  # what the quadratic model promises for it
    gap: float  # a cautious estimate of how far the objective is above its optimum
    exact: bool  # whether this is the true Newton step
    limits: tuple[Array, Array] | None = None  # to which the new coefficients are clipped
    is_rough: bool = field(default=False, kw_only=True)  # from an old Hessian or a small sample's

    def from_(self, coef: Array, length: float = 1.0) -> Array:
        moved = coef + (self.direction if length == 1 else length * self.direction)
        if self.limits is not None:
            np.minimum(np.maximum(moved, self.limits[0], out=moved), self.limits[1], out=moved)
        return moved


class StepExtension:
    """How far to go along a Newton direction.

    Where classes barely overlap, curvature falls off along the step and Newton's method stops short
    again and again. The slope left at the end of one step says how much to lengthen the next.
    """

    _shortfall = 0.0
    _decrease = 1.0

    def __init__(self, data: Dataset | None) -> None:
        # From the null model, the step is the least-squares fit and promises R^2 / 2 for each row.
        # For two normal classes it falls short by a factor 1 - R^2, which many columns overstate.
        self._telling = math.inf
        if data is not None and data.n_scores == 1 and data.n_rows > 10 * data.n_columns:
            self._telling = 0.55 / 2 * data.total_weight

    def next(self, step: Step) -> float:
        telling, self._telling = self._telling, math.inf
        if step.decrease > telling:
            return 2.0
        return 1 + self._shortfall * min(1.0, 3 * step.decrease / self._decrease)

    def observe(self, step: Step, after: Point, length: float) -> None:
        self._shortfall = 0.0
        if length >= 1 and after.movement > 1 and step.decrease > 0:
            slope_left = inner(after.gradient, step.direction) / (-2 * step.decrease)
            self._shortfall = min(max(length / (1 - min(slope_left, 0.5)) - 1, 0.0), 1.0)
            self._decrease = step.decrease


def is_sufficient(rise: Any, length: Any, slope: Any, value: Any) -> Any:
    """Armijo's condition, for numbers or arrays: an objective at `value` changed by `rise`."""
    return rise <= 1e-4 * length * slope + ROUNDING * abs(value)


def shortened(rise: Any, length: Any, slope: Any) -> Any:
    """The next length to try: a parabola's minimum, between a tenth and a half of the last."""
    parabola = np.divide(-0.5 * length * slope, rise - length * slope)
    return length * np.fmin(np.fmax(parabola, 0.1), 0.5)


def search(objective: Objective, point: Point, step: Step, length: float) -> tuple[Point, float]:
    """Backtrack from the full step until the objective falls enough; length 0 if it never does."""
    slope, too_long = -2 * step.decrease, 0.0
    # The objective cannot fall below 0. A step that promises far more has met almost no curvature.
    if step.decrease > 100 * point.value > 0:
        length = 100 * point.value / step.decrease
    for _ in range(40):
        trial = objective.evaluate(step.from_(point.coef, length), point)
        rise = trial.value - point.value
        # Below the objective's rounding error, a step that moves no score far cannot do harm.
        unmeasurable = trial.movement < 1e-3 and -slope < 1e-9 * point.value
        if is_sufficient(rise, length, slope, point.value) or unmeasurable:
            break
        too_long, length = length, _next_length(point, trial, length, slope)
    else:
        return point, 0.0
    # If the objective is still falling in a straight line, that was an over-correction. Only near
    # the wall that stopped the step does the next Hessian see the rows that form it.
    while too_long > 1.5 * length and _falls_straight(point, trial, length * slope):
        between = math.sqrt(length * too_long)
        further = objective.evaluate(step.from_(point.coef, between), point)
        if further.value < trial.value:
            trial, length = further, between
        else:
            too_long = between
    return trial, length


def _next_length(point: Point, trial: Point, length: float, slope: float) -> float:
    if not trial.movement < 100:  # the loss is then nearly linear, and a curve shortens too little
        return length / 100
    rise, bend = trial.value - point.value, _bend(point, trial)
    # The objective as its tangent plus a power of the length. A high one is a wall near the end.
    if 2 < (power := np.divide(bend, rise - length * slope)) < math.inf and slope < 0:
        return length * float(np.clip((-length * slope / bend) ** (1 / (power - 1)), 0.1, 0.7))
    return float(shortened(rise, length, slope))


def _falls_straight(point: Point, trial: Point, tangent: float) -> bool:
    return trial.value - point.value < 0.6 * tangent and _bend(point, trial) < -0.7 * tangent


def _bend(point: Point, trial: Point) -> float:
    """How much the slope has risen on the way, where the whole way has length 1."""
    return inner(trial.gradient - point.gradient, trial.coef - point.coef)
