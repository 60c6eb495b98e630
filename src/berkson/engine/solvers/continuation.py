"""Continuation in the ridge, for classes that are almost separable.

Rows that have no curvature yet then stop each Newton step at a hundredth of its length. But a full
step leads from the optimum under one ridge to that under a slightly weaker one, as along an
interior-point method's central path.
"""

from berkson.engine.objective import Objective, Point
from berkson.engine.solvers.line_search import Step

_CUT_SHORT = 0.15
_FIRST_PENALTY = 0.5  # as a share of the loss
_LEAST_MULTIPLE = 20.0
_FALL = 1.6  # at 2, every other step on raw pixels was cut short
_NEAR_PATH = 0.05  # a step's promised decrease, as a share of the objective


class Continuation:
    multiple = 1.0  # of the ridge, for the next step
    _fall = _FALL

    def __init__(self, objective: Objective) -> None:
        self.ridge = objective.l2
        # Among many rows, a step or two cut short are more likely the work of a rare class.
        data = objective.data
        self._patience = 1 if data.n_rows < 3 * data.n_scores * data.n_columns else 3

    def begins(self, point: Point, length: float) -> bool:
        """After a step of `length` times the proposed one. The path is followed once at most."""
        penalty = point.value - point.loss
        if 0 < length < _CUT_SHORT and 0 < _LEAST_MULTIPLE * penalty < _FIRST_PENALTY * point.loss:
            self._patience -= 1
            if not self._patience:
                self.multiple = _FIRST_PENALTY * point.loss / penalty
        return self.multiple > 1

    def observe(self, step: Step, after: Point, length: float) -> None:
        if not length or (length > 0.6 and step.decrease < _NEAR_PATH * after.value):
            self._fall = self._fall**1.5 if after.movement < 5 and length >= 1 else _FALL
            self.multiple /= self._fall
