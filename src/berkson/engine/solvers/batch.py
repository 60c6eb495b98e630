"""Many small unpenalised binary fits at once, each with its own row weights.

A small fit spends its time in Python, not in arithmetic, so here each Newton step serves a whole
batch. There is no line search and no handling of aliasing or separation. A fit is either certified
as the unique optimum or left for the caller to pass to the general solver.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families.links import sigmoid
from berkson.engine.matrix.pairs import ColumnPairs

MAX_STEPS = 12
SMALLEST_PIVOT = 1e-5  # of the Hessian's correlation matrix; below it a column may be aliased


class Designs(Protocol):
    """A design matrix for each fit. Coefficients are (fits, q); row values are (fits, rows)."""

    def times(self, coef: Array) -> Array: ...
    def transposed_times(self, values: Array) -> Array: ...
    def grams(self, values: Array) -> Array: ...
    def of_fits(self, fits: Array) -> Self: ...


class SharedDesign:
    """The same (rows, q) columns for every fit. They should be well conditioned."""

    def __init__(self, columns: Array):
        self.columns = columns
        self._pairs = ColumnPairs(columns.T)

    def times(self, coef: Array) -> Array:
        return np.dot(coef, self.columns.T)  # type: ignore[no-any-return]

    def transposed_times(self, values: Array) -> Array:
        return np.asarray(values @ self.columns)

    def grams(self, values: Array) -> Array:
        return self._pairs.grams(values)

    def of_fits(self, fits: Array) -> Self:
        return self


@dataclass(frozen=True)
class LineDesigns:
    """An intercept and one column, which differs from fit to fit."""

    x: Array  # (fits, rows)

    def times(self, coef: Array) -> Array:
        return np.asarray(coef[:, :1] + coef[:, 1:] * self.x)

    def transposed_times(self, values: Array) -> Array:
        return np.stack([values.sum(axis=1), np.vecdot(values, self.x)], axis=1)

    def grams(self, values: Array) -> Array:
        return np.stack([self.transposed_times(v) for v in (values, values * self.x)], axis=1)

    def of_fits(self, fits: Array) -> Self:
        return type(self)(self.x[fits])


def solve_batch(
    designs: Designs,
    y: Array,
    weights: Array,
    start: Array,
    offset: Array | None = None,
    decrement: float = 1e-5,
) -> Array:
    """The (fits, q) optimal coefficients, with NaN for each fit that could not be certified.

    `weights` and `offset` are (fits, rows). A fit ends with the step whose squared Newton
    decrement is below `decrement`, which leaves a gap of about the square of that.
    """
    solved = np.full((len(weights), len(start)), np.nan)
    fits, coef = np.arange(len(weights)), np.tile(start, (len(weights), 1))
    previous = np.full(len(fits), np.inf)
    for _ in range(MAX_STEPS):
        scores = designs.times(coef) if offset is None else designs.times(coef) + offset
        risks = sigmoid(scores)
        gradient = designs.transposed_times((risks - y) * weights)
        hessian, scale = as_correlations(designs.grams((1 - risks) * risks * weights))
        step = np.linalg.solve(hessian, (gradient / scale)[..., None])[..., 0] / scale
        coef = coef - step
        current = np.vecdot(gradient, step)
        done = np.flatnonzero(current < decrement)
        unique = _is_unique(designs.of_fits(done), step[done], hessian[done])
        solved[fits[done[unique]]] = coef[done[unique]]
        going = (current >= decrement) & (current < previous)
        if not going.any():
            break
        previous = current[going]
        if not going.all():
            fits, coef, weights = fits[going], coef[going], weights[going]
            designs, offset = designs.of_fits(going), None if offset is None else offset[going]
    return solved


def as_correlations(hessians: Array) -> tuple[Array, Array]:
    """Scaled to a unit diagonal and nudged, so that one singular matrix cannot fail the batch."""
    scale = np.sqrt(hessians.diagonal(0, 1, 2) + 1e-100)
    correlations = hessians / (scale[:, :, None] * scale[:, None, :])
    np.einsum("kii->ki", correlations)[:] += 1e-11
    return correlations, scale


def _is_unique(designs: Designs, step: Array, hessians: Array) -> Array:
    """A Newton step that moves no score by 1/2 proves that the maximum exists."""
    exists = np.abs(designs.times(step)).max(axis=1) < 0.5
    unique: Array = exists & is_well_conditioned(hessians)
    return unique


def is_well_conditioned(correlations: Array) -> Array:
    pivots = np.diagonal(np.linalg.cholesky(correlations), axis1=1, axis2=2) ** 2
    return np.asarray(pivots.min(axis=1) > SMALLEST_PIVOT)
