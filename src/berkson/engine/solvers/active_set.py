"""The exact minimiser of a quadratic with an L1 penalty and bounds, by an active-set method.

Coefficients that are neither at zero nor at a bound are free. Each round solves for the free ones,
stopping where the first reaches zero or a bound, or else frees those that most want to move.
Unlike coordinate descent, this is not slowed by correlated columns.
The free coefficients' Cholesky factor is updated in place and lasts between calls.
"""

from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined, kernel

# A column that repeats free ones gets this pivot. Its step then runs along the dependency until
# one of them reaches zero.
SINGULAR_PIVOT = 1e-13
SLACK = 1e-11  # a gradient within this share of its threshold does not free a coefficient
_FEW = 100  # coefficients, up to which a factor is built row by row, not by LAPACK


class Quadratic:
    """A Hessian and bounds, to be minimised under one gradient and penalty after another."""

    def __init__(self, hessian: Array, lower: Array, upper: Array) -> None:
        self._hessian = hessian
        self._bounds = lower, upper
        self._factor, self._order = np.empty(hessian.shape), np.empty(len(hessian), np.int64)
        self._count = 0  # order[:count] are the factor's rows
        self._scratch = np.empty((8, len(hessian)))
        self.least_pivot = 1.0  # in the factor, relative to the diagonal

    def penalise(self, l1: Array, l2: Array, bounds: tuple[Array, Array] | None = None) -> Self:
        """The lower and upper `bounds` stay as they were, unless given."""
        self._bounds = bounds or self._bounds
        self._model = self._hessian, l2, l1, *self._bounds
        if self._count and l2.any():
            self._count = 0  # the factor held the last ridge penalty
        return self

    def minimise(self, gradient: Array, coef: Array, value: float) -> float:
        """Updates `coef` and `gradient`, the smooth part's, and returns the decrease.

        `value` is the objective's, which says how small a decrease is only noise.
        """
        if not self._count and len(coef) > _FEW:
            hessian, l2, l1, lower, upper = self._model
            free = np.flatnonzero(((coef != 0) | (l1 == 0)) & (lower < coef) & (coef < upper))
            if len(free) > _FEW:
                self._count = _factorise(hessian, l2, free, self._factor, self._order)
        factor = self._factor, self._order, self._count
        self._count, decrease, self.least_pivot = _minimise(
            *self._model, gradient, coef, *factor, 1e-20 * value, self._scratch
        )
        return decrease


def _factorise(hessian: Array, l2: Array, free: Array, factor: Array, order: Array) -> int:
    """Fill the factor's first rows by LAPACK, up to a column that repeats others. Counts them."""
    matrix = hessian.take(free, axis=0).take(free, axis=1)
    matrix.flat[:: len(free) + 1] += l2[free]
    least = SINGULAR_PIVOT * matrix.diagonal()
    upper, failed_at = lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)
    sound = (upper.diagonal() ** 2 > least)[: failed_at - 1 if failed_at else None]
    count = int(np.cumprod(sound).sum())
    factor[:count, :count], order[:count] = upper.T[:count, :count], free[:count]
    return count


@inlined
def _update_gradient(hessian: Array, l2: Array, gradient: Array, j: int, move: float) -> None:
    gradient[j] += l2[j] * move
    row = hessian[j]
    for i in range(len(gradient)):
        gradient[i] += move * row[i]


@kernel
def _minimise(
    hessian: Array,
    l2: Array,
    l1: Array,
    lower: Array,
    upper: Array,
    gradient: Array,
    coef: Array,
    factor: Array,
    order: Array,
    count: int,
    noise: float,
    scratch: Array,
) -> tuple[int, float, float]:
    size, step, sign, rotations = len(coef), scratch[0], scratch[1], scratch[3:5]
    state = scratch[2]  # 0 held, 1 free, 2 barred
    # `gradient` is brought up to date only when the free coefficients have come to rest.
    pending, pulls, gains = scratch[5], scratch[6], scratch[7]
    for j in range(size):
        state[j] = pending[j] = 0.0
    for slot in range(count - 1, -1, -1):
        j = order[slot]
        if (coef[j] != 0 or l1[j] == 0) and lower[j] < coef[j] < upper[j]:
            state[j] = 1
        else:
            count = _remove(factor, order, count, slot, rotations)
    for j in range(size):
        sign[j] = -1.0 if coef[j] < 0 else 1.0
        free = (coef[j] != 0 or l1[j] == 0) and lower[j] < coef[j] < upper[j]
        if free and state[j] == 0:
            count, state[j] = _append(hessian, l2, factor, order, count, j), 1
        pulls[j] = -gradient[j] - sign[j] * l1[j]

    none: Any = np.int64(-1)  # as a literal, it would compile the parts below a second time
    decrease, freed = 0.0, 0  # how many of the factor's last rows have yet to move
    for _ in range(20 * size + 20):
        for slot in range(count):
            step[slot] = pulls[order[slot]]
        energy = _solve(factor, count, step)
        length, blocking, stop = 1.0, none, 0.0
        for slot in range(count):
            j = order[slot]
            edge = upper[j] if step[slot] > 0 else lower[j]
            if l1[j] > 0 and sign[j] * step[slot] < 0 and sign[j] * edge < 0:
                edge = 0.0
            if abs(edge - coef[j]) < length * abs(step[slot]):
                length, blocking, stop = abs((edge - coef[j]) / step[slot]), slot, edge
        decrease += energy * length * (1 - 0.5 * length)
        for slot in range(count):
            j, move = order[slot], length * step[slot]
            coef[j], pending[j] = coef[j] + move, pending[j] + move
            pulls[j] *= 1 - length
        if blocking >= 0:
            j = order[blocking]
            sent_back = length == 0 and blocking >= count - freed
            # One that is sent back even when alone was freed by rounding error, and would cycle.
            coef[j], state[j] = stop, 2 if sent_back and freed == 1 else 0
            count = _remove(factor, order, count, blocking, rotations)
            freed = freed - sent_back if length == 0 else 0
            continue
        for j in range(size):
            if pending[j] != 0:
                _update_gradient(hessian, l2, gradient, j, pending[j])
            pending[j] = gains[j] = 0.0
        for j in range(size):
            if state[j] == 0:
                way = 1.0 if gradient[j] + l1[j] * np.sign(coef[j]) < 0 else -1.0
                sign[j] = way if coef[j] == 0 else np.sign(coef[j])
                pull = -way * (gradient[j] + sign[j] * l1[j])
                room = coef[j] < upper[j] if way > 0 else coef[j] > lower[j]
                if room and pull > SLACK * l1[j]:
                    gains[j] = pull * pull / (hessian[j, j] + l2[j])
            pulls[j] = -gradient[j] - sign[j] * l1[j]
        freed = 0
        while freed <= count // 20:
            entering, best = none, noise
            for j in range(size):
                if gains[j] > best:
                    entering, best = j, gains[j]
            if entering < 0:
                break
            count = _append(hessian, l2, factor, order, count, entering)
            state[entering], gains[entering], freed = 1, 0.0, freed + 1
        if not freed:
            break
    least = 1.0
    for slot in range(count):
        j = order[slot]
        least = min(least, factor[slot, slot] ** 2 / max(hessian[j, j] + l2[j], 1e-250))
    return count, decrease, least


@inlined
def _forward(factor: Array, count: int, vector: Array) -> float:
    """vector = inv(L) vector; returns its squared length."""
    squares = 0.0
    for i in range(count):
        row, known = factor[i], 0.0
        for k in range(i):
            known += row[k] * vector[k]
        vector[i] = (vector[i] - known) / row[i]
        squares += vector[i] * vector[i]
    return squares


@inlined
def _solve(factor: Array, count: int, vector: Array) -> float:
    """vector = inv(L L') vector; returns its product with what it was."""
    energy = _forward(factor, count, vector)
    for i in range(count - 1, -1, -1):
        row = factor[i]
        vector[i] = value = vector[i] / row[i]
        for k in range(i):
            vector[k] -= value * row[k]
    return energy


@inlined
def _append(hessian: Array, l2: Array, factor: Array, order: Array, count: int, j: int) -> int:
    row, diagonal = factor[count], hessian[j, j] + l2[j]
    for slot in range(count):
        row[slot] = hessian[j, order[slot]]
    left = diagonal - _forward(factor, count, row)
    row[count] = np.sqrt(max(abs(left), SINGULAR_PIVOT * diagonal, 1e-250))
    order[count] = j
    return count + 1


@inlined
def _remove(factor: Array, order: Array, count: int, slot: int, rotations: Array) -> int:
    """Drop a row, and restore the triangle with Givens rotations."""
    cosines, sines = rotations[0], rotations[1]
    for i in range(slot, count - 1):
        order[i] = order[i + 1]
        old, new = factor[i + 1], factor[i]
        for k in range(slot):
            new[k] = old[k]
        carried = old[slot]
        for k in range(slot, i):
            new[k] = cosines[k] * carried + sines[k] * old[k + 1]
            carried = cosines[k] * old[k + 1] - sines[k] * carried
        new[i] = np.sqrt(carried * carried + old[i + 1] * old[i + 1])
        cosines[i], sines[i] = carried / new[i], old[i + 1] / new[i]
    return count - 1
