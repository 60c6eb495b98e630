"""The outer loop of every exact solver: choose a direction, choose a length, test optimality."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.objective import Objective, Point, inner
from berkson.engine.solution import Outcome

ROUNDING = 1e-13  # relative changes in the objective below this are noise
POLISHED = 5e-15  # the gap at which coefficients are 1e-7 standard errors from the optimum
LOOSE = 1e-4  # a tolerance above this asks for a rough answer, without polish or proof
AT_REST = 0.3  # a step that moves no score further leaves the curvature much as it was

# If an exact Newton step changes no score by as much as 1, the unpenalised optimum is finite: the
# residuals less that step's correction keep their signs and are orthogonal to the columns. The test
# is made once the gap is this small, while a separating direction's curvature still exceeds noise.
_FLAT = 1e-10
_FINITE_MOVEMENT = 0.5
_FLAT_STEPS = 3


@dataclass(frozen=True, slots=True)
class Step:
    direction: Array
    decrease: float  # what the quadratic model promises for it
    gap: float  # a cautious estimate of how far the objective is above its optimum
    exact: bool  # whether this is the true Newton step
    limits: tuple[Array, Array] | None = None  # to which the new coefficients are clipped

    def from_(self, coef: Array, length: float = 1.0) -> Array:
        moved = coef + (self.direction if length == 1 else length * self.direction)
        if self.limits is not None:
            np.minimum(np.maximum(moved, self.limits[0], out=moved), self.limits[1], out=moved)
        return moved


class StepRule(ABC):
    name: str
    polishes = True  # whether a few more digits cost only a step or two
    stops_short = False  # whether its steps are worth lengthening where curvature falls off

    @abstractmethod
    def propose(self, point: Point, target: float, exact: bool) -> Step:
        """A step from `point`, to a fit that ends at a gap of `target`."""

    @abstractmethod
    def observe(self, before: Point, after: Point, length: float) -> None:
        """Learn from a step of `length` times the proposed direction."""

    def new_penalty(self) -> None:  # noqa: B027
        """Go on to the objective's next penalty, keeping what is known of the loss."""


@dataclass(frozen=True)
class Goal:
    tol: float
    max_iter: int
    polish: bool = False  # go on to POLISHED
    may_separate: bool = False  # a finite optimum has yet to be shown

    def polished(self, data: Dataset) -> float:
        return POLISHED * min(1.0, data.total_weight / data.n_rows) if self.polish else math.inf

    def target(self, point: Point, data: Dataset) -> float:
        """The absolute gap at which to stop."""
        return min(self.tol * point.value, self.polished(data))


@dataclass(frozen=True)
class Finish:
    point: Point
    outcome: Outcome
    iterations: int
    gap: float  # absolute


def minimise(objective: Objective, rule: StepRule, point: Point, goal: Goal) -> Finish:
    data = objective.data
    polished = goal.polished(data)
    in_doubt, flat_steps, last_gap = goal.may_separate, 0, math.inf
    stride, creep = _Stride(data if rule.stops_short else None), _Creep()
    for iteration in range(goal.max_iter + 1):
        enough = max(goal.tol, ROUNDING) * point.value
        flat = _FLAT * max(point.value, 0.01 * data.total_weight)
        if in_doubt and point.value <= 10 * flat:  # every row is as good as certain
            return Finish(point, Outcome.SEPARATED, iteration, point.value)
        target = min(goal.target(point, data), flat if in_doubt else math.inf)
        moving = not in_doubt and goal.tol <= LOOSE and creep.goes_on(point)
        if moving and creep.decrease <= 100 * target:
            target = 0.0
        step = rule.propose(point, target, exact=False)
        # Where the gap has stopped shrinking although nothing moves, it is rounding error.
        at_floor = last_gap <= 2 * step.gap and step.gap <= enough and point.movement < 1e-5
        done = (step.gap <= target or at_floor) and not (moving and iteration and goal.tol < 1e-7)
        if done and not in_doubt:
            if step.gap <= polished < math.inf:
                point = replace(point, coef=step.from_(point.coef))  # too small to need checking
            return Finish(point, Outcome.CONVERGED, iteration, step.gap)
        if iteration == goal.max_iter:
            break
        testing = in_doubt and step.gap <= flat and (done or point.movement > 0.1)
        if testing and not step.exact:
            step = rule.propose(point, target, exact=True)
        after, length = _search(objective, point, step, 1.0 if testing else stride.next(step))
        if rule.stops_short:
            stride.observe(step, after, length)
        creep.observe(step, after)
        if in_doubt and step.exact and length and after.movement < _FINITE_MOVEMENT * length:
            in_doubt = False
        elif testing and (flat_steps := flat_steps + 1) == _FLAT_STEPS:
            return Finish(after, Outcome.SEPARATED, iteration + 1, step.gap)
        if not length and step.exact and not testing:
            if in_doubt and last_gap <= 100 * flat:  # rounding took the last of the curvature early
                return Finish(point, Outcome.SEPARATED, iteration, last_gap)
            outcome = Outcome.CONVERGED if step.gap <= enough and not in_doubt else Outcome.STALLED
            return Finish(point, outcome, iteration, step.gap)
        rule.observe(point, after, length)
        point, last_gap = after, step.gap
    converged = step.gap <= enough and not in_doubt
    return Finish(
        point, Outcome.CONVERGED if converged else Outcome.ITERATION_LIMIT, goal.max_iter, step.gap
    )


class _Creep:
    """Whether a small gap may be the work of a row far out, such as a sentinel of 9999999999.

    That row's curvature hides what the others have to gain. Each step makes it a little more
    certain and gains next to nothing, until it lets go. The gap counts once the scores are at rest.
    """

    decrease = _least_gradient = math.inf  # the last step's, and the least so far
    _patience = 8  # steps without a lower gradient, after which it is rounding error that moves

    def goes_on(self, point: Point) -> bool:
        return point.movement > AT_REST and self._patience > 0

    def observe(self, step: Step, after: Point) -> None:
        self.decrease, self._patience = step.decrease, self._patience - 1
        if (gradient := inner(after.gradient, after.gradient)) < 0.8 * self._least_gradient:
            self._least_gradient, self._patience = gradient, _Creep._patience


class _Stride:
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


def _search(objective: Objective, point: Point, step: Step, length: float) -> tuple[Point, float]:
    """Backtrack from the full step until the objective falls enough; length 0 if it never does."""
    slope, too_long = -2 * step.decrease, 0.0
    for _ in range(40):
        trial = objective.evaluate(step.from_(point.coef, length), point)
        rise = trial.value - point.value
        # Below the objective's rounding error, a step that moves no score far cannot do harm.
        unmeasurable = trial.movement < 1e-3 and -slope < 1e-9 * point.value
        if rise <= 1e-4 * length * slope + ROUNDING * point.value or unmeasurable:
            break
        parabola = -0.5 * length * slope / (rise - length * slope) if math.isfinite(rise) else 0.0
        # Past a few units of score the loss is nearly linear, and a parabola shortens too little.
        too_long = length
        length *= min(max(parabola, 0.1), 0.5, 1.0 if trial.movement < 100 else 0.01)
    else:
        return point, 0.0
    # If the objective is still falling in a straight line, that was an over-correction. Only near
    # the wall that stopped the step does the next Hessian see the rows that form it.
    while too_long > 1.5 * length and trial.value - point.value < 0.6 * length * slope:
        between = math.sqrt(length * too_long)
        further = objective.evaluate(step.from_(point.coef, between), point)
        if further.value < trial.value:
            trial, length = further, between
        else:
            too_long = between
    return trial, length
