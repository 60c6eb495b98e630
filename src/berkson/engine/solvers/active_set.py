"""The exact minimiser of a quadratic with an L1 penalty and bounds, by an active-set method.

Coefficients that are neither at zero nor at a bound are free. Each round solves for the free ones,
stopping where the first reaches zero or a bound, or else frees those that most want to move.
Unlike coordinate descent, this is not slowed by correlated columns.
The free coefficients' Cholesky factor is updated in place and lasts between calls.
"""

from typing import Self

import numpy as np
from scipy.linalg import lapack

from berkson.engine.arrays import Array
from berkson.engine.solvers import pivoting, pivoting_arrays
from berkson.engine.solvers.pivoting import SINGULAR_PIVOT
from berkson.engine.tiers import ACTIVE_SET

_FEW = 100  # coefficients, up to which compiled code builds a factor row by row, not by LAPACK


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
        kernels = ACTIVE_SET.worth(100_000 + 300 * len(coef))
        few = _FEW if kernels else 2
        if not self._count and len(coef) > few:
            hessian, l2, l1, lower, upper = self._model
            free = np.flatnonzero(((coef != 0) | (l1 == 0)) & (lower < coef) & (coef < upper))
            if len(free) > few:
                self._count = _factorise(hessian, l2, free, self._factor, self._order)
        factor = self._factor, self._order, self._count
        problem = self._model, gradient, coef, *factor, 1e-20 * value, self._scratch
        if kernels:
            self._count, decrease, self.least_pivot, _ = kernels.minimise(*problem)
            return float(decrease)
        with np.errstate(all="ignore"):  # both sides of each `where` are computed
            found = pivoting.minimise(pivoting_arrays, *problem)
        self._count, decrease, self.least_pivot, updates = found
        ACTIVE_SET.forgo(updates * (40_000 + 0.3 * self._count**2))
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
