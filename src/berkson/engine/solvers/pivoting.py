"""The rounds of the active-set method, written once for NumPy and for Numba.

`ops` supplies what differs. In `for j in ops.each(n)`, compiled code takes each index in turn, and
NumPy takes one slice of them all, so such a loop's body has no branches.
"""

from typing import Any

import numpy as np

from berkson.engine.arrays import Array

# A column that repeats free ones gets this pivot. Its step then runs along the dependency until
# one of them reaches zero.
SINGULAR_PIVOT = 1e-13
SLACK = 1e-11  # a gradient within this share of its threshold does not free a coefficient


def minimise(
    ops: Any,
    model: tuple[Array, Array, Array, Array, Array],
    gradient: Array,
    coef: Array,
    factor: Array,
    order: Array,
    count: int,
    noise: float,
    scratch: Array,
) -> tuple[int, float, float, int]:
    """Gives the factor's rows, the decrease, the least pivot, and the updates of the factor."""
    hessian, l2, l1, lower, upper = model
    size, step, sign, rotations = len(coef), scratch[0], scratch[1], scratch[3:5]
    state = scratch[2]  # 0 held, 1 free, 2 barred, 3 free but not yet in the factor
    # `gradient` is brought up to date only when the free coefficients have come to rest.
    pending, pulls, gains, edges, lengths = (
        scratch[5],
        scratch[6],
        scratch[7],
        scratch[3],
        scratch[4],
    )
    for j in ops.each(size):
        free = ((coef[j] != 0) | (l1[j] == 0)) & (lower[j] < coef[j]) & (coef[j] < upper[j])
        state[j], pending[j], sign[j] = 3.0 * free, 0.0, ops.where(coef[j] < 0, -1.0, 1.0)
        pulls[j] = -gradient[j] - sign[j] * l1[j]
    updates = 0
    for slot in range(count - 1, -1, -1):
        if state[order[slot]]:
            state[order[slot]] = 1
        else:
            count, updates = ops.remove(factor, order, count, slot, rotations), updates + 1
    for j in range(size):
        if state[j] == 3:
            count, state[j] = ops.append(hessian, l2, factor, order, count, j), 1
            updates += 1

    decrease, freed = 0.0, 0  # how many of the factor's last rows have yet to move
    for _ in range(20 * size + 20):
        for slot in ops.each(count):
            step[slot] = pulls[order[slot]]
        energy = ops.solve(factor, count, step)
        for slot in ops.each(count):
            j = order[slot]
            edge = ops.where(step[slot] > 0, upper[j], lower[j])
            crosses_zero = (l1[j] > 0) & (sign[j] * step[slot] < 0) & (sign[j] * edge < 0)
            edges[slot] = ops.where(crosses_zero, 0.0, edge)
            room, speed = np.abs(edges[slot] - coef[j]), np.abs(step[slot])
            lengths[slot] = -ops.where(room < speed, room / speed, 1.0)
        blocking = ops.largest(lengths, count, -1.0)
        length = -lengths[blocking] if blocking >= 0 else 1.0
        decrease += energy * length * (1 - 0.5 * length)
        for slot in ops.each(count):
            j, move = order[slot], length * step[slot]
            coef[j] += move
            pending[j] += move
            pulls[j] *= 1 - length
        if blocking >= 0:
            j = order[blocking]
            sent_back = 1 if length == 0 and blocking >= count - freed else 0
            # One that is sent back even when alone was freed by rounding error, and would cycle.
            coef[j], state[j] = edges[blocking], 2 if sent_back and freed == 1 else 0
            count, updates = ops.remove(factor, order, count, blocking, rotations), updates + 1
            freed = freed - sent_back if length == 0 else 0
            continue
        ops.add_product(hessian, pending, gradient)
        for j in ops.each(size):
            gradient[j] += l2[j] * pending[j]
            pending[j], held, side = 0.0, state[j] == 0, np.sign(coef[j])
            way = ops.where(gradient[j] + l1[j] * side < 0, 1.0, -1.0)
            sign[j] = ops.where(held, ops.where(side == 0, way, side), sign[j])
            pulls[j] = -gradient[j] - sign[j] * l1[j]
            has_room = ops.where(way > 0, upper[j] - coef[j], coef[j] - lower[j]) > 0
            wants = held & has_room & (way * pulls[j] > SLACK * l1[j])
            gain = pulls[j] * pulls[j] / (ops.diagonal(hessian, j) + l2[j])
            gains[j] = ops.where(wants, gain, 0.0)
        freed = 0
        while freed <= count // 20:
            entering = ops.largest(gains, size, noise)
            if entering < 0:
                break
            count, updates = ops.append(hessian, l2, factor, order, count, entering), updates + 1
            state[entering], gains[entering], freed = 1, 0.0, freed + 1
        if not freed:
            break
    for slot in ops.each(count):
        whole = ops.diagonal(hessian, order[slot]) + l2[order[slot]]
        pivot = ops.diagonal(factor, slot)
        gains[slot] = -pivot * pivot / ops.where(whole > 1e-250, whole, 1e-250)
    weakest = ops.largest(gains, count, -1.0)
    return count, decrease, -gains[weakest] if weakest >= 0 else 1.0, updates


def new_pivot(diagonal: float, explained: float) -> float:
    return float(np.sqrt(max(abs(diagonal - explained), SINGULAR_PIVOT * diagonal, 1e-250)))
