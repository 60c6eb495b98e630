"""The operations of `pivoting`, by NumPy and LAPACK. `pivoting_loops` describes them."""

import numpy as np
from scipy.linalg import lapack, qr_delete

from berkson.engine.arrays import Array
from berkson.engine.solvers.pivoting import new_pivot

where = np.where


def each(count: int) -> tuple[slice]:
    return (slice(count),)


def diagonal(matrix: Array, places: Array | slice) -> Array:
    return matrix.diagonal()[places]


def largest(values: Array, count: int, floor: float) -> int:
    place = int(values[:count].argmax()) if count else -1
    return place if count and values[place] > floor else -1


def add_product(hessian: Array, moves: Array, gradient: Array) -> None:
    gradient += moves @ hessian


def _substitute(factor: Array, count: int, vector: Array, forward: bool) -> float:
    if not count:
        return 0.0
    # To LAPACK, whole rows of the factor are its transpose with a longer leading dimension.
    vector[:count] = solved = lapack.dtrtrs(factor[:count].T, vector[:count], trans=forward)[0]
    return float(solved @ solved)


def solve(factor: Array, count: int, vector: Array) -> float:
    energy = _substitute(factor, count, vector, forward=True)
    _substitute(factor, count, vector, forward=False)
    return energy


def append(hessian: Array, l2: Array, factor: Array, order: Array, count: int, j: int) -> int:
    row, order[count] = factor[count], j
    row[:count] = hessian[j].take(order[:count])
    row[count] = new_pivot(hessian[j, j] + l2[j], _substitute(factor, count, row, forward=True))
    return count + 1


def remove(factor: Array, order: Array, count: int, slot: int, rotations: Array) -> int:
    kept, later = slice(slot, count - 1), slice(slot + 1, count)
    if slot < count - 1:
        upper = np.tril(factor[slot:count, slot:count]).T
        _, upper = qr_delete(np.eye(len(upper)).T, upper, 0, 1, "col", True, False)
        factor[kept, :slot], order[kept] = factor[later, :slot], order[later]
        factor[kept, kept] = upper[:-1].T
    return count - 1
