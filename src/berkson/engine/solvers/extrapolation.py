"""A guess at the next solution on a path, from those before it."""

import math

import numpy as np

from berkson.engine.arrays import Array

_REMEMBERED = 4


class Extrapolator:
    """Continues the last few solutions as a polynomial in log(strength).

    Its degree grows while the terms shrink, which they stop doing where a coefficient has just
    entered or left.
    """

    def __init__(self, keep_signs: bool = True) -> None:
        self._keep_signs = keep_signs
        self._past: list[tuple[float, Array]] = []  # the latest first

    def __bool__(self) -> bool:
        return bool(self._past)

    def add(self, strength: float, coef: Array) -> None:
        falling = self._past and self._past[0][0] > strength > 0
        self._past = [(strength, coef), *self._past[: _REMEMBERED - 1 if falling else 0]]

    def columns(self, chosen: Array) -> "Extrapolator":
        narrow = Extrapolator(self._keep_signs)
        narrow._past = [(strength, coef[:, chosen]) for strength, coef in self._past]
        return narrow

    def guess(self, strength: float) -> Array:
        latest, last = self._past[0]
        if len(self._past) == 1 or not latest > strength > 0:
            return last
        logs = [math.log(before / latest) for before, _ in self._past]
        ahead = min(math.log(latest / strength), 1.5 * logs[1])
        # Newton's divided differences, each as a combination of the solutions.
        weights, reach, row = [], 1.0, [1.0]
        for degree, log in enumerate(logs[1:], 1):
            reach *= -ahead - logs[degree - 1]
            row = [weight / (own - log) for weight, own in zip(row, logs, strict=False)]
            row.append(-sum(row))
            weights.append([reach * weight for weight in row] + [0.0] * (len(logs) - len(row)))
        terms = np.dot(weights, [coef.ravel() for _, coef in self._past])
        sizes, degree = np.vecdot(terms, terms).tolist(), 1
        shrinking = 0.04 if self._keep_signs else 1.0
        while degree < len(sizes) and sizes[degree] < shrinking * sizes[degree - 1]:
            degree += 1
        guess: Array = last + terms[:degree].sum(axis=0).reshape(last.shape)
        if self._keep_signs:
            guess *= guess * last > 0
        return guess
