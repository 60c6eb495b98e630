"""A mixed model's degrees of freedom, by the between-within rule.

The q columns that vary only between a factor's G groups are in effect regressed on G numbers, so
they have G - q degrees of freedom. Maximum likelihood divides those numbers' sum of squares by G,
so intervals and tests multiply their variance by G / (G - q), as REML would. In a balanced normal
model the result is the exact t. Other columns are judged by the normal distribution.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.variance.protocol import Jacobian

_CELLS = 200_000  # of the design, written out at a time


@dataclass(frozen=True, eq=False)
class BetweenWithin:
    """A `Freedom`. A function of several coefficients takes the most cautious of their values."""

    df: Array  # (coefficients,): G - q, or infinite
    n_groups: Array  # (coefficients,): G, or infinite

    def within(self, rows: slice) -> "BetweenWithin":
        return BetweenWithin(self.df[rows], self.n_groups[rows])

    def of(self, jacobian: Array | Jacobian) -> Array:
        return self._least(jacobian, self.df, np.inf)

    def inflation(self, jacobian: Array | Jacobian) -> Array:
        """(count,): what multiplies each row's standard error, in its interval and test."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(self._least(jacobian, self.df / self.n_groups, 1.0) ** -0.5)

    def joint(self, jacobian: Array | Jacobian) -> tuple[float, float]:
        return float(self.inflation(jacobian).max() ** -2), float(self.of(jacobian).min())

    def _least(self, jacobian: Array | Jacobian, values: Array, otherwise: float) -> Array:
        between = np.flatnonzero(np.isfinite(self.df))
        involved = jacobian @ np.equal.outer(np.arange(len(self.df)), between).astype(float) != 0
        own = np.where(involved, values[between], otherwise)
        return np.asarray(own.min(axis=1, initial=otherwise))


def between_within(
    X: Any, effects: Iterable[tuple[Array, Array, int]], is_fitted: Array, n_thresholds: int
) -> BetweenWithin:
    """`is_fitted` starts with the intercept. Each random effect has its codes, column and G.

    A random slope's own column, and its products with the groups' traits, are between groups too.
    """
    df, n_groups = np.full((2, len(is_fitted)), np.inf)
    for codes, column, count in effects:
        between = _multiples(X, np.flatnonzero(is_fitted), codes, column)
        left = max(count - len(between), 0)
        fewer = between[left < df[between]]
        df[fewer], n_groups[fewer] = left, count
    # Thresholds stand in for the intercept.
    return BetweenWithin(*(np.append(a, np.full(n_thresholds, a[0])) for a in (df, n_groups)))


def _multiples(X: Any, candidates: Array, codes: Array, column: Array) -> Array:
    """Those of the candidates that are a multiple of `column` in each group."""
    reference = np.zeros(codes.max() + 1, np.intp)  # a row of each group, not 0 if possible
    reference[codes] = np.arange(len(codes))
    reference[codes[column != 0]] = np.flatnonzero(column)
    step, is_intercept = 1 + _CELLS // (1 + X.shape[1]), (column == 1).all()
    for first in range(0, len(codes), step):
        if is_intercept and not candidates.any():  # only the ones are left
            break
        rows = slice(first, first + step)
        others = reference[codes[rows]]
        own, other = (np.insert(X[r].toarray(), 0, 1, 1)[:, candidates] for r in (rows, others))
        ratio = column[rows] / np.where(column[others] == 0, 1.0, column[others])
        candidates = candidates[np.isclose(own, other * ratio[:, None], 1e-12, 0).all(axis=0)]
    return candidates
