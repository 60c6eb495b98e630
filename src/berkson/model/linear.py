"""New rows times coefficients, with factors left as codes."""

from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.coded import CodedMatrix

CELLS_AT_ONCE = 2**16  # of the rows x parameters array behind intervals; it stays in cache
# The separating direction moves separated rows by 1 or more, and others by rounding error.
_UNMOVED = 1e-6


def linear_scores(X: Any, coef: Array) -> Array:
    """(K, rows). Added column by column: BLAS would round a row differently in a batch."""
    if not isinstance(X, CodedMatrix):
        return np.array((X @ coef[:, 1:].T).T + coef[:, :1], order="C")
    scores = np.repeat(coef[:, :1], len(X.numeric), axis=1)
    slopes = coef[:, 1:]
    if len(X.numeric) < 200 and X.numeric.size * len(coef) < 2**21:  # the same sum in fewer calls
        parts = slopes[:, X.numeric_columns].T[:, :, None] * X.numeric.T[:, None]
        scores = np.concatenate([scores[None], parts]).cumsum(axis=0)[-1]
    else:
        for column, position in zip(X.numeric.T, X.numeric_columns, strict=True):
            scores += slopes[:, position, None] * column
    for term in X.terms:
        own = slopes[:, term.first_column : term.first_column + term.n_columns]
        if len(term.codes) < term.n_columns:  # a few rows must not pay for a copy of every level
            effects = np.where(term.codes < 0, 0.0, own[:, term.codes])
        else:  # the code -1 finds the added 0
            effects = np.hstack([own, np.zeros((len(own), 1))]).take(term.codes, axis=1)
        scores += effects if term.values is None else effects * term.values
    return scores


def times(X: Any, matrix: Array) -> Array:
    """(rows, r): each row, with its intercept, times a (1 + p, r) matrix."""
    if not isinstance(X, CodedMatrix):
        return np.asarray(X @ matrix[1:] + matrix[0])
    product: Array = X.numeric @ matrix[1 + X.numeric_columns] + matrix[0]
    for term in X.terms:
        effects = matrix.take(1 + term.first_column + term.codes, axis=0)
        effects[term.codes < 0] = 0.0
        product += effects if term.values is None else effects * term.values[:, None]
    return product


def rounding_of(constants: Array) -> float:
    """In a separating direction with these intercepts or thresholds, which hold a timestamp's."""
    return float(_UNMOVED + 1e-14 * np.abs(constants).max())


def limit_of(scores: Array, moves: Array, constants: Array) -> Array:
    """The scores, infinite where a separating direction with these `constants` `moves` them."""
    is_moved = np.abs(moves) > rounding_of(constants)
    return np.asarray(scores + np.where(is_moved, np.copysign(np.inf, moves), 0.0))
