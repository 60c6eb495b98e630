"""What a ridge fit does once its Newton steps are cut short, as on unscaled or separable data.

One cause is a row far on the wrong side, which has a slope but no curvature. Tempering lends it
some. The other is rows that are certain until a step reaches them. The cure is continuation: a full
step leads from the optimum under one ridge to that under a slightly weaker one, as along an
interior-point method's central path.
"""

from berkson.engine.objective import Objective, Point
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.starts import null_loss

FIRST_CUT, _CUT = 0.15, 0.6  # lengths; a sound fit often has a step or two between them
_FAR = 1e-3  # a step's promised decrease, as a share of the objective
_NEAR_PATH = 0.05  # likewise
_FIRST_PENALTY = 0.5  # as a share of the loss
_LEAST_MULTIPLE = 20.0
_OVERLAP = 0.35  # the share of the null model's loss above which classes are far from separable
_FALL = 1.6  # at 2, every other step on raw pixels was cut short


class CutSteps:
    multiple = 1.0  # of the ridge, for the next step
    tempers = False  # whether that step's curvature should be tempered
    _fall, _cuts, _is_followed = _FALL, 0, False

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def observe(self, step: Step, after: Point, length: float) -> None:
        """After a step of `length` times the proposed one. The path is followed once at most."""
        is_cut = 0 < length < (_CUT if self._cuts else FIRST_CUT)
        self._cuts += is_cut and not (step.is_rough and self._cuts)
        if self.multiple > 1:
            if not is_cut and (not length or step.decrease < _NEAR_PATH * after.value):
                self._fall = self._fall**1.5 if after.movement < 5 and length >= 1 else _FALL
                self.multiple = max(1.0, self.multiple / self._fall)
        elif is_cut and self._cuts >= 3 and not self._is_followed:
            penalty, wanted = after.value - after.loss, _FIRST_PENALTY * after.loss
            is_apart = after.loss < _OVERLAP * null_loss(self._objective.data)
            if is_apart and 0 < _LEAST_MULTIPLE * penalty < wanted:
                self.multiple, self._is_followed = wanted / penalty, True
        far = _FAR**2 if is_cut else _FAR
        self.tempers = self.multiple > 1 or (self._cuts > 0 and step.decrease > far * after.value)
