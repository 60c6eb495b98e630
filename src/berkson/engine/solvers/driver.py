"""The outer loop of every exact solver: choose a direction, choose a length, test optimality."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from berkson.engine.dataset import Dataset
from berkson.engine.objective import Objective, Point, inner
from berkson.engine.solution import Outcome
from berkson.engine.solvers.line_search import ROUNDING, Step, Stride, search

POLISHED = 5e-15  # the gap at which coefficients are 1e-7 standard errors from the optimum
LOOSE = 1e-4  # a tolerance above this asks for a rough answer, without polish or proof
AT_REST = 0.3  # a step that moves no score further leaves the curvature much as it was

# If an exact Newton step changes no score by as much as 1, the unpenalised optimum is finite: the
# residuals less that step's correction keep their signs and are orthogonal to the columns. The test
# is made once the gap is this small, while a separating direction's curvature still exceeds noise.
_FLAT = 1e-10
_FINITE_MOVEMENT = 0.5
_FLAT_STEPS = 3
_FAILURES = 5  # searches in a row, by when a rule has tried its best Hessian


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
    in_doubt, flat_steps, failures, last_gap = goal.may_separate, 0, 0, math.inf
    stride, creep = Stride(data if rule.stops_short else None), _Creep(goal.tol)
    for iteration in range(goal.max_iter + 1):
        enough = max(goal.tol, ROUNDING) * point.value
        flat = _FLAT * max(point.value, 0.01 * data.total_weight)
        if in_doubt and point.value <= 10 * flat:  # every row is as good as certain
            return Finish(point, Outcome.SEPARATED, iteration, point.value)
        target = min(goal.target(point, data), flat if in_doubt else math.inf)
        moving = iteration > 0 and not in_doubt and creep.goes_on(point, target)
        step = rule.propose(point, 0.0 if moving and creep.is_slow(target) else target, exact=False)
        # Where the gap has stopped shrinking although nothing moves, it is rounding error.
        at_floor = last_gap <= 2 * step.gap and step.gap <= enough and point.movement < 1e-5
        done = (step.gap <= target or at_floor) and not moving
        if done and not in_doubt:
            if step.gap <= polished < math.inf:
                point = replace(point, coef=step.from_(point.coef))  # too small to need checking
            return Finish(point, Outcome.CONVERGED, iteration, step.gap)
        if iteration == goal.max_iter:
            break
        testing = in_doubt and step.gap <= flat and (done or point.movement > 0.1)
        if testing and not step.exact:
            step = rule.propose(point, target, exact=True)
        after, length = search(objective, point, step, 1.0 if testing else stride.next(step))
        if rule.stops_short:
            stride.observe(step, after, length)
        creep.observe(step, after)
        if in_doubt and step.exact and length and after.movement < _FINITE_MOVEMENT * length:
            in_doubt = False
        elif testing and (flat_steps := flat_steps + 1) == _FLAT_STEPS:
            return Finish(after, Outcome.SEPARATED, iteration + 1, step.gap)
        failures = 0 if length else failures + 1
        if not length and (step.exact or failures > _FAILURES) and not testing:
            if in_doubt and last_gap <= 100 * flat:  # rounding took the last of the curvature early
                return Finish(point, Outcome.SEPARATED, iteration, last_gap)
            outcome = Outcome.CONVERGED if step.gap <= enough and not in_doubt else Outcome.STALLED
            return Finish(point, outcome, iteration, step.gap)
        rule.observe(point, after, length)
        point, last_gap = after, step.gap
    converged = step.gap <= enough and not (in_doubt or moving)
    return Finish(
        point, Outcome.CONVERGED if converged else Outcome.ITERATION_LIMIT, goal.max_iter, step.gap
    )


class _Creep:
    """Whether a small gap may be the work of a row far out, such as a sentinel of 9999999999.

    That row's curvature hides what the others have to gain. Each step makes it a little more
    certain and gains next to nothing, until it lets go. The gap counts once the scores are at rest.
    """

    _decrease = _least_gradient = math.inf  # the last step's, and the least so far
    _patience = 8  # steps without a lower gradient, after which it is rounding error that moves

    def __init__(self, tol: float) -> None:
        self._tol = tol

    def goes_on(self, point: Point, target: float) -> bool:
        # A loose fit often ends on a long step, so there it takes a small gain to raise suspicion.
        suspect = self._tol < 1e-7 or (self._tol <= LOOSE and self.is_slow(target))
        return suspect and point.movement > AT_REST and self._patience > 0

    def is_slow(self, target: float) -> bool:
        """If so, a rule must not aim at `target`, or it would skimp on the far row's direction."""
        return self._decrease <= 100 * target

    def observe(self, step: Step, after: Point) -> None:
        self._decrease, self._patience = step.decrease, self._patience - 1
        if (gradient := inner(after.gradient, after.gradient)) < 0.8 * self._least_gradient:
            self._least_gradient, self._patience = gradient, _Creep._patience
