"""The operations of `pivoting`, as parts of a compiled loop."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined
from berkson.engine.solvers.pivoting import new_pivot

each, _new_pivot = range, inlined(new_pivot)


@inlined
def where(condition: bool, chosen: float, otherwise: float) -> float:
    return chosen if condition else otherwise


@inlined
def diagonal(matrix: Array, j: int) -> float:
    return float(matrix[j, j])


@inlined
def largest(values: Array, count: int, floor: float) -> int:
    """The place of the largest of the first `count` values, or -1 if none is above `floor`."""
    place = -1
    for i in range(count):
        if values[i] > floor:
            place, floor = i, values[i]
    return place


@inlined
def add_product(hessian: Array, moves: Array, gradient: Array) -> None:
    for j in range(len(moves)):
        row, move = hessian[j], moves[j]
        if move != 0:
            for i in range(len(gradient)):
                gradient[i] += move * row[i]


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
def solve(factor: Array, count: int, vector: Array) -> float:
    """vector = inv(L L') vector; returns its product with what it was."""
    energy = _forward(factor, count, vector)
    for i in range(count - 1, -1, -1):
        row = factor[i]
        vector[i] = value = vector[i] / row[i]
        for k in range(i):
            vector[k] -= value * row[k]
    return energy


@inlined
def append(hessian: Array, l2: Array, factor: Array, order: Array, count: int, j: int) -> int:
    row, diagonal = factor[count], hessian[j, j] + l2[j]
    for slot in range(count):
        row[slot] = hessian[j, order[slot]]
    row[count] = _new_pivot(diagonal, _forward(factor, count, row))
    order[count] = j
    return count + 1


@inlined
def remove(factor: Array, order: Array, count: int, slot: int, rotations: Array) -> int:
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
