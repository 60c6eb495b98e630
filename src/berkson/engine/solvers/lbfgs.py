"""L-BFGS: what the latest steps have shown of the curvature, on top of an older Hessian."""

from collections import deque
from collections.abc import Callable

from berkson.engine.arrays import Array
from berkson.engine.objective import Point, inner


class Corrections:
    def __init__(self) -> None:
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=20)

    def clear(self) -> None:
        self._pairs.clear()

    def add(self, before: Point, after: Point) -> None:
        move, change = after.coef - before.coef, after.gradient - before.gradient
        if (curvature := inner(move, change)) > 0:
            self._pairs.append((move, change, curvature))

    def direction(self, gradient: Array, solve: Callable[[Array], Array]) -> Array:
        """The two-loop recursion, where `solve` applies the older Hessian's inverse."""
        direction, weights = -gradient, []
        for move, change, curvature in reversed(self._pairs):
            weights.append(inner(move, direction) / curvature)
            direction -= weights[-1] * change
        direction = solve(direction)
        for move, change, curvature in self._pairs:
            direction += (weights.pop() - inner(change, direction) / curvature) * move
        return direction
