"""A guess at the next solution on a path, from those before it."""

import math

from berkson.engine.arrays import Array
from berkson.engine.objective import inner


class Extrapolator:
    """Continues the last few solutions as a polynomial in log(strength).

    A path that is not `smooth` has a kink wherever a coefficient enters or leaves, so it is
    continued in a straight line, as far as zero.
    """

    def __init__(self, smooth: bool = False) -> None:
        self._smooth = smooth
        self._past: list[tuple[float, Array]] = []  # the latest first

    def __len__(self) -> int:
        return len(self._past)

    def add(self, strength: float, coef: Array) -> None:
        falling = self._past and self._past[0][0] > strength > 0
        self._past = [(strength, coef), *self._past[: (3 if self._smooth else 1) if falling else 0]]

    def columns(self, chosen: Array) -> "Extrapolator":
        narrow = Extrapolator(self._smooth)
        narrow._past = [(strength, coef[:, chosen]) for strength, coef in self._past]
        return narrow

    def guess(self, strength: float) -> Array:
        latest, last = self._past[0]
        if len(self._past) == 1 or not latest > strength > 0:
            return last
        logs = [math.log(before / latest) for before, _ in self._past]
        ahead = min(math.log(latest / strength), 1.5 * logs[1])
        if not self._smooth:
            straight: Array = last + ahead / logs[1] * (last - self._past[1][1])
            straight *= straight * last > 0
            return straight
        differences = [coef for _, coef in self._past]  # Newton's divided ones
        guess, reach, last_size = last, 1.0, math.inf
        for degree in range(1, len(logs)):
            differences = [
                (differences[i + 1] - differences[i]) / (logs[i + degree] - logs[i])
                for i in range(len(logs) - degree)
            ]
            reach *= -ahead - logs[degree - 1]
            term = reach * differences[0]
            if not (size := inner(term, term)) < last_size:
                break
            guess, last_size = guess + term, size
        return guess
