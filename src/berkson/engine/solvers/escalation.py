"""Start with a cheap rule, and change to a dear one once the cheap one has cost as much.

Shape says what a factorisation costs, but not whether conjugate gradients will be quick: that
depends on how collinear the columns are. Changing at the break-even point is never worse than twice
the better choice.
"""

import math
from collections.abc import Callable

from berkson.engine.objective import Objective, Point
from berkson.engine.solvers.driver import StepRule
from berkson.engine.solvers.line_search import Step

_NEARLY = 1000  # times the target: a step from such a gap is usually the last


class Escalating(StepRule):
    def __init__(
        self, objective: Objective, cheap: StepRule, dear: Callable[[], StepRule], passes: float
    ) -> None:
        self._objective, self._rule, self._passes = objective, cheap, passes
        self._dear: Callable[[], StepRule] | None = dear
        self._deadline, self._last_gap = objective.passes + passes, math.inf
        self.name, self.stops_short, self.polishes = cheap.name, cheap.stops_short, cheap.polishes
        self.guesses_gap = cheap.guesses_gap

    def new_penalty(self) -> None:
        self._deadline = self._objective.passes + self._passes
        self._rule.new_penalty()

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        nearly_done = not exact and self._last_gap < _NEARLY * target
        if self._dear is not None and self._objective.passes > self._deadline and not nearly_done:
            self._rule, self._dear = self._dear(), None
            self.name, self.stops_short = self._rule.name, self._rule.stops_short
            self.guesses_gap = self._rule.guesses_gap
        step = self._rule.propose(point, target, exact)
        self._last_gap = math.inf if nearly_done else step.gap  # one reprieve at a time
        return step

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._rule.observe(before, after, length)
