"""When a fit ends, and with what outcome."""

import math
from dataclasses import dataclass, replace

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.objective import Objective, Point, inner
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers.duality import duality_gap
from berkson.engine.solvers.line_search import ROUNDING, Step

POLISHED = 5e-15  # the gap at which coefficients are 1e-7 standard errors from the optimum
LOOSE = 1e-4  # a tolerance above this asks for a rough answer, without polish or proof
TIGHT = 1e-7  # with a tolerance above this, a fit may end before its scores are at rest
AT_REST = 0.3  # a step that moves no score further leaves the curvature much as it was
FLAT = 1e-10  # a relative gap at which a separating direction's curvature still exceeds noise

_GAIN = 1e-11  # the least relative fall in the objective that is surely not rounding
_FAILURES = 5  # searches in a row, by when a rule has tried its best Hessian
# A faint ridge bounds the gap loosely. An estimate this far below the tolerance needs no bound.
_BEYOND_PROOF = 1e-5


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
    status: Status
    iterations: int
    gap: float  # absolute

    def solution(
        self, data: Dataset, coef: Array, method: str, passes: int, aliased: Array
    ) -> Solution:
        """`coef` is the point's, centred, for all the columns of `data`."""
        return Solution(
            coef=data.to_original(coef),
            centred=coef,
            objective=self.point.value,
            loss=self.point.loss,
            status=self.status,
            method=method,
            iterations=self.iterations,
            passes=passes,
            gap=self.gap / max(self.point.value, 1e-300),
            aliased=aliased,
        )


class StoppingRule:
    """Stops on the gap, once the scores are at rest and the optimum is known to be finite.

    `at`, `before` and `after` are asked in turn in each iteration, and None means go on.
    """

    def __init__(self, objective: Objective, goal: Goal) -> None:
        self._objective, self._goal, self._polished = objective, goal, goal.polished(objective.data)
        self.existence = ExistenceTest(objective.data, goal.may_separate)
        self._far_rows = FarRowGuard()
        self.iterations = self._failures = 0
        self._last_gap = self._ceiling = math.inf  # the latter is lowered when a proof fails
        self._proven = 0.0

    def at(self, point: Point) -> Finish | None:
        existence = self.existence
        if existence.is_perfect_fit(point):
            return self._finish(point, Status.SEPARATED, point.value)
        self._enough = max(self._goal.tol, ROUNDING) * point.value
        self._target = min(self._goal.tol * point.value, self._polished, self._ceiling)
        if existence.in_doubt:
            self._target = min(self._target, existence.flat(point))
        may_move = self.iterations > 0 and not existence.in_doubt and self._goal.tol <= TIGHT
        self._moving = may_move and self._far_rows.goes_on(point)
        return None

    def aim(self) -> float:
        """The gap for a rule to aim at. With one, it would skimp on a far row's direction."""
        return 0.0 if self._moving and self._far_rows.is_slow(self._target) else self._target

    def lacks_proof(self, point: Point, step: Step) -> bool:
        """Whether the fit would end on a gap that duality does not confirm. Lowers the aim."""
        self._proven = 0.0
        if self._goal.tol > LOOSE or self.existence.in_doubt or not self._is_met(point, step):
            return False
        if self._target < step.gap or step.gap <= _BEYOND_PROOF * self._enough:
            return False
        bound = duality_gap(self._objective, point, self._enough)
        if bound is None or bound <= self._enough:
            self._proven = bound or 0.0
            return False
        self._target = self._ceiling = step.gap * max(0.5 * self._enough / bound, 1e-3)
        return True

    def before(self, point: Point, step: Step) -> Finish | None:
        is_met, in_doubt = self._is_met(point, step), self.existence.in_doubt
        if is_met and not in_doubt:
            if self._polishes(step):
                point = replace(point, coef=step.from_(point.coef))  # too small to need checking
            return self._finish(point, Status.CONVERGED, self._proven or step.gap)
        if self.iterations >= self._goal.max_iter:
            close = step.gap <= self._enough and self._ceiling == math.inf
            converged = close and not (in_doubt or self._moving)
            status = Status.CONVERGED if converged else Status.ITERATION_LIMIT
            return self._finish(point, status, step.gap)
        self.existence.plan(point, step, is_met)
        return None

    def after(self, point: Point, step: Step, after: Point, length: float) -> Finish | None:
        """A `length` of 0 means that the line search failed."""
        existence = self.existence
        self._far_rows.observe(point, step, after)
        if existence.fails(step, after, length):
            return Finish(after, Status.SEPARATED, self.iterations + 1, step.gap)
        self._failures = 0 if length else self._failures + 1
        if not (length or existence.is_under_test) and (step.exact or self._failures > _FAILURES):
            # Rounding may take the last of a separating direction's curvature early.
            if existence.in_doubt and self._last_gap <= 100 * existence.flat(point):
                return self._finish(point, Status.SEPARATED, self._last_gap)
            converged = step.gap <= self._enough and not existence.in_doubt
            return self._finish(point, Status.CONVERGED if converged else Status.STALLED, step.gap)
        self.iterations, self._last_gap = self.iterations + 1, step.gap
        return None

    def _is_met(self, point: Point, step: Step) -> bool:
        # Where the gap has stopped shrinking although nothing moves, it is rounding error.
        at_floor = self._last_gap <= 2 * step.gap <= 2 * self._enough and point.movement < 1e-5
        is_near = step.gap <= min(self._goal.tol * point.value, self._ceiling)
        is_last = step.gap <= self._target or at_floor or (is_near and self._polishes(step))
        return is_last and not self._moving

    def _polishes(self, step: Step) -> bool:
        """Whether it would reach POLISHED, at a hundredth of the last step's rate of progress.

        Without a penalty no rate is counted on, since those fits are read to the most digits.
        """
        is_quick = not self._goal.may_separate and 0 <= 100 * step.gap < self._last_gap < math.inf
        shrinks = max(100 * step.gap / self._last_gap, 1e-3) if is_quick else 1.0
        return shrinks * step.gap <= self._polished < math.inf

    def _finish(self, point: Point, status: Status, gap: float) -> Finish:
        return Finish(point, status, self.iterations, gap)


class ExistenceTest:
    """Whether the unpenalised optimum is finite.

    It is if an exact Newton step changes no score by as much as 1: the residuals less that step's
    correction keep their signs and are orthogonal to the columns. The test uses 0.5, and is tried
    three times once the objective is flat.
    """

    is_under_test = False  # whether the coming step must be an exact one of full length
    _tries_left = 3

    def __init__(self, data: Dataset, in_doubt: bool) -> None:
        self._least_value, self.in_doubt = 0.01 * data.total_weight, in_doubt

    def flat(self, point: Point) -> float:
        return FLAT * max(point.value, self._least_value)

    def is_perfect_fit(self, point: Point) -> bool:
        return self.in_doubt and point.value <= 10 * self.flat(point)

    def plan(self, point: Point, step: Step, gap_is_met: bool) -> None:
        is_flat = self.in_doubt and step.gap <= self.flat(point)
        self.is_under_test = is_flat and (gap_is_met or point.movement > 0.1)

    def fails(self, step: Step, after: Point, length: float) -> bool:
        if step.exact and after.movement < 0.5 * length:
            self.in_doubt = False
        elif self.is_under_test:
            self._tries_left -= 1
        return not self._tries_left


class FarRowGuard:
    """Whether a small gap may be the work of a row far out, such as a sentinel of 9999999999.

    That row's curvature hides what the others have to gain. Each step makes it a little more
    certain and gains next to nothing, until it lets go. The gap counts once the scores are at rest.
    """

    _decrease = _least_gradient = math.inf  # the last step's, and the least since a gain
    _patience = 8  # steps with no gain and no lower gradient, after which it is rounding that moves

    def goes_on(self, point: Point) -> bool:
        return point.movement > AT_REST and self._patience > 0

    def is_slow(self, target: float) -> bool:
        return self._decrease <= 100 * target

    def observe(self, before: Point, step: Step, after: Point) -> None:
        self._decrease, self._patience = step.decrease, self._patience - 1
        gradient = inner(after.gradient, after.gradient)
        if gradient < 0.8 * self._least_gradient or after.value < (1 - _GAIN) * before.value:
            self._least_gradient, self._patience = gradient, FarRowGuard._patience
