"""Start with a cheap rule, and change to a dear one once the cheap one has cost as much.

Shape says what a factorisation costs, but not whether conjugate gradients will be quick: that
depends on how collinear the columns are. So the change comes at the break-even point, unless
the cheap rule's rate shows that it will finish for less.
"""

import math
from collections.abc import Callable

from berkson.engine.objective import Objective, Point
from berkson.engine.solvers.driver import StepRule
from berkson.engine.solvers.line_search import Step


class Escalating(StepRule):
    def __init__(
        self, objective: Objective, cheap: StepRule, dear: Callable[[], StepRule], passes: float
    ) -> None:
        self._objective, self._rule, self._passes = objective, cheap, passes
        self._dear: Callable[[], StepRule] | None = dear
        self._restart()
        self.name, self.stops_short, self.polishes = cheap.name, cheap.stops_short, cheap.polishes
        self.guesses_gap = cheap.guesses_gap

    def _restart(self) -> None:
        self._deadline = self._objective.passes + self._passes
        self._progress: list[tuple[int, float]] = []  # the passes and log gap of each step

    def _is_overdue(self, target: float, exact: bool) -> bool:
        late = self._objective.passes - self._deadline
        if late <= 0 or exact or late > self._passes or len(self._progress) < 2:
            return late > 0
        (earlier, higher), (passes, gap) = self._progress[-2:]
        distance = gap - math.log(max(target, 1e-300))
        return (passes - earlier) * distance >= self._passes * (higher - gap)

    def new_penalty(self) -> None:
        self._restart()
        self._rule.new_penalty()

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        if self._dear is not None and self._is_overdue(target, exact):
            self._rule, self._dear = self._dear(), None
            self.name, self.stops_short = self._rule.name, self._rule.stops_short
            self.guesses_gap, self.follows_ridge = self._rule.guesses_gap, self._rule.follows_ridge
        step = self._rule.propose(point, target, exact)
        self._progress.append((self._objective.passes, math.log(max(step.gap, 1e-300))))
        return step

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._rule.observe(before, after, length)
