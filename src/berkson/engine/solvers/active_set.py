"""The exact minimiser of a quadratic with an L1 penalty and bounds, by an active-set method.

Coefficients that are neither at zero nor at a bound are free. Each round solves for the free ones,
stopping where the first reaches zero or a bound, or else frees the one that most wants to move
(Lawson and Hanson 1974, chapter 23). Unlike coordinate descent, this is not slowed by correlated
columns. The free coefficients' Cholesky factor is updated in place and lasts between calls.
"""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined, kernel

# A column that repeats free ones gets this pivot. Its step then runs along the dependency until
# one of them reaches zero.
SINGULAR_PIVOT = 1e-13
SLACK = 1e-11  # a gradient within this share of its threshold does not free a coefficient


def minimise_quadratic(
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
) -> tuple[int, float, float]:
    """Updates `coef` and `gradient`, the smooth part's. order[:count] are the factor's rows.

    A coefficient that promises a decrease below `noise` is not freed. Returns the new count,
    the model's decrease and the least relative pivot in the factor.
    """
    scratch = np.zeros((5, len(coef)))
    model = hessian, l2, l1, lower, upper, gradient
    return _minimise(*model, coef, factor, order, count, noise, scratch)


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
    size, step, sign, rotations = len(coef), scratch[0], scratch[1], scratch[3:]
    state = scratch[2]  # 0 held, 1 free, 2 barred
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

    none = np.int64(-1)  # as a literal, it would compile the parts below a second time
    decrease, newest = 0.0, none
    for _ in range(20 * size + 20):
        for slot in range(count):
            j = order[slot]
            step[slot] = -gradient[j] - sign[j] * l1[j]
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
            coef[j] += move
            gradient[j] += l2[j] * move
            row = hessian[j]
            for i in range(size):
                gradient[i] += move * row[i]
        if blocking >= 0:
            j = order[blocking]
            # One that is sent straight back was freed by rounding error, and would cycle.
            coef[j], state[j] = stop, 2 if j == newest and length == 0 else 0
            count = _remove(factor, order, count, blocking, rotations)
            continue
        newest, best, best_sign = none, noise, 0.0
        for j in range(size):
            if state[j] == 0:
                way = 1.0 if gradient[j] + l1[j] * np.sign(coef[j]) < 0 else -1.0
                side = way if coef[j] == 0 else np.sign(coef[j])
                pull = -way * (gradient[j] + side * l1[j])
                room = coef[j] < upper[j] if way > 0 else coef[j] > lower[j]
                if room and pull > SLACK * l1[j] and pull * pull > best * (hessian[j, j] + l2[j]):
                    newest, best, best_sign = j, pull * pull / (hessian[j, j] + l2[j]), side
        if newest < 0:
            break
        count = _append(hessian, l2, factor, order, count, newest)
        sign[newest], state[newest] = best_sign, 1
    least = 1.0
    for slot in range(count):
        j = order[slot]
        least = min(least, factor[slot, slot] ** 2 / max(hessian[j, j] + l2[j], 1e-100))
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
    row[count] = np.sqrt(max(abs(left), SINGULAR_PIVOT * diagonal, 1e-150))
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
