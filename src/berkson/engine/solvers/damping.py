"""Levenberg-Marquardt damping, as extra multiples of the ridge in the Hessian.

Where classes are almost separable, rows that have no curvature yet stop each Newton step at a
hundredth of its length. Raw pixels then fall to an objective of 100 in 500 passes, not to 900.
"""

from berkson.engine.objective import Objective, Point, inner


class Damping:
    _patience = 2  # steps cut short that go undamped: a rare class causes one or two

    def after(self, objective: Objective, before: Point, after: Point, length: float) -> float:
        """What it should be after a step of `length` times the proposed one."""
        damping = objective.damping
        if length >= 1:
            return damping / 4 if damping > 2 else 0.0
        if not 0 < length < 0.15:
            return damping
        self._patience -= 1
        if self._patience >= 0:
            return damping
        # A share of the damping that would have given the step the length that it had.
        move = after.coef - before.coef
        wanted = -inner(before.gradient, move) / (inner(move, objective.l2 * move) + 1e-300)
        return max(2 * damping, 0.3 * wanted)
