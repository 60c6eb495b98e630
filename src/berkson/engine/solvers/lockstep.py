"""Binary ridge paths on every fold of a cross-validation at once.

The folds differ only in their row weights, so one read of X gives all their gradients, and the Gram
matrices of the held-out parts add up to all their Hessians. There is no line search: where plain
Newton steps do not converge briskly, the general solver takes over for that strength.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.loss import binary_terms
from berkson.engine.penalty import Penalty, with_intercept
from berkson.engine.solution import Outcome
from berkson.engine.solvers.choice import solve

MOST_FOLDS = 20  # each takes a few vectors as long as the data
_CHEAP_GRAM = 1e5  # nanoseconds; below this each fold gets a Hessian at its own scores
_ROWS_PER_COLUMN = 40  # with fewer, the folds differ too much to share their rows' curvature
_ALIKE = 0.2  # folds whose scores for a row lie within this range share its curvature
_MOST_STEPS = 15
_SMALL = 1 << 20  # cells; smaller problems go on to an absolute gap of _POLISHED
_POLISHED = 1e-9


@dataclass(frozen=True)
class FoldFits:
    coef: Array  # (folds, 1 + columns), centred
    iterations: Array | int
    converged: Array | bool


def suits(data: Dataset) -> bool:
    tall = data.n_rows >= _ROWS_PER_COLUMN * data.n_columns and data.n_columns <= 500
    return data.in_memory and data.n_scores == 1 and data.intercept and (tall or _is_cheap(data))


def _is_cheap(data: Dataset) -> bool:
    return data.n_rows * data.cost.gram < _CHEAP_GRAM and data.n_columns <= 100


class Lockstep:
    """`weights` is (folds, rows). What the folds hold out must add up to the weights of `data`."""

    def __init__(
        self, data: Dataset, weights: Array, units: list[Penalty], tol: float, max_iter: int
    ) -> None:
        self._data, self._weights, self._units = data, weights, units
        self._tol, self._max_iter = tol, max_iter
        self._l2 = np.array([with_intercept(unit.l2, 0.0, data.n_columns) for unit in units])
        self._cheap = _is_cheap(data)
        self._rough = not self._cheap  # whether Gram matrices are in float32
        self._polished = math.inf
        if data.n_rows * data.n_columns < _SMALL:
            self._polished = _POLISHED * min(1.0, data.total_weight / data.n_rows)
        self._hessians: Array | None = None  # of the loss alone, so they outlast a strength
        self._anchor = np.zeros(weights.shape)  # their scores

    def path(self, strengths: Array) -> Iterator[FoldFits]:
        near = solve(self._data, self._units[0] * strengths[0], tol=1e-3).centred
        coef, before = np.repeat(near, len(self._weights), axis=0), strengths[0]
        for strength in strengths:
            with np.errstate(all="ignore"):
                fits = self._newton(coef, before, strength) or self._one_by_one(coef, strength)
            coef, before = fits.coef, strength
            yield fits

    def _newton(self, coef: Array, before: float, strength: float) -> FoldFits | None:
        """From the optimum at strength `before`, where the gradient is known without a pass."""
        l2, last_value = strength * self._l2, np.inf
        if factors := self._factorise(l2):
            coef = coef - _solve_each(factors, (strength - before) * self._l2 * coef)
        for iteration in range(min(_MOST_STEPS, self._max_iter)):
            parts = self._data.map(self._evaluate, np.asfortranarray(coef))
            losses, gradients, drifts = map(np.array, zip(*parts, strict=True))
            value = losses.sum(axis=0) + 0.5 * np.vecdot(l2 * coef, coef)
            if not np.all(value <= last_value * (1 + 1e-12)):
                return None
            gradient, drift = gradients.sum(axis=0) + l2 * coef, drifts.max()
            if not factors or drift > (0.05 if self._cheap else 0.5):
                drift = 0.0 if self._cheap else _ALIKE
                if not (factors := self._refresh(coef, l2)):
                    return None
            step = _solve_each(factors, gradient)
            # A row's curvature falls by at most a factor e for each unit that its score moves.
            gap = np.vecdot(gradient, step) * np.exp(drift)
            coef, last_value = coef - step, value
            if np.all(gap <= np.minimum(self._tol * value, self._polished)):
                return FoldFits(coef, iteration + 1, True)
        return None

    def _evaluate(self, chunk: Chunk, coef: Array) -> tuple[Array, Array, float]:
        """Losses, gradients, and the scores' drift from the anchor."""
        scores = chunk.scores(coef)
        loss, residuals = _losses_and_residuals(chunk, scores, self._weights[:, chunk.rows])
        scores -= self._anchor[:, chunk.rows]
        drift = max(scores.max(), -scores.min())
        return loss, chunk.block.transposed_times(residuals), drift

    def _refresh(self, coef: Array, l2: Array) -> list[Cholesky] | None:
        self._hessians = self._data.map_sum(self._loss_hessians, coef)
        if (factors := self._factorise(l2)) or not self._rough:
            return factors
        self._rough = False
        return self._refresh(coef, l2)

    def _factorise(self, l2: Array) -> list[Cholesky] | None:
        """None unless every fold's Hessian is clear of its rounding error."""
        if self._hessians is None:
            return None
        pairs = zip(self._hessians, l2, strict=True)
        factors = [Cholesky(hessian + np.diag(ridge)) for hessian, ridge in pairs]
        least = min(factor.least_pivot() for factor in factors)
        return factors if least > (1e-3 if self._rough else 1e-11) else None

    def _loss_hessians(self, chunk: Chunk, coef: Array) -> Array:
        scores, weights = chunk.scores(coef), self._weights[:, chunk.rows]
        if self._cheap:
            self._anchor[:, chunk.rows] = scores
            return np.array([chunk.block.gram(own) for own in _curvature(chunk, scores) * weights])
        # The folds disagree on a few rows, such as those of a rare level. Each weighs them itself.
        alike = np.ptp(scores, axis=0) < _ALIKE
        mean, apart = scores.mean(axis=0, keepdims=True), np.flatnonzero(~alike)
        self._anchor[:, chunk.rows] = np.where(alike, mean, scores)
        shared, whole, parts = _curvature(chunk, mean)[0], chunk.row_weights(), []
        for own in weights:
            rows = np.flatnonzero((own < whole) & alike)
            held_out = (whole[rows] - own[rows]) * shared[rows]
            parts.append(chunk.block.gram(held_out, rows, self._rough))
        hessians: Array = np.sum(parts, axis=0) - parts
        if len(apart):
            curvatures = _curvature(chunk, scores[:, apart]) * weights[:, apart]
            hessians += [chunk.block.gram(own, apart, self._rough) for own in curvatures]
        return hessians

    def _one_by_one(self, start: Array, strength: float) -> FoldFits:
        data, options = self._data, (None, self._tol, self._max_iter)
        solutions = [
            solve(data.reweighted(weights), unit * strength, data.to_original(row[None]), *options)
            for weights, unit, row in zip(self._weights, self._units, start, strict=True)
        ]
        return FoldFits(
            np.concatenate([solution.centred for solution in solutions]),
            np.array([solution.iterations for solution in solutions]),
            np.array([solution.outcome is Outcome.CONVERGED for solution in solutions]),
        )


def _curvature(chunk: Chunk, scores: Array) -> Array:
    return np.array([chunk.loss.curvature(row[None], None).diagonal[0] for row in scores])


def _losses_and_residuals(chunk: Chunk, scores: Array, weights: Array) -> tuple[Array, Array]:
    if len(chunk.y) < 5000:  # where the number of calls matters more than their speed
        losses, residuals = binary_terms(scores, chunk.y, np)
        return np.vecdot(losses, weights), residuals * weights
    pairs = zip(scores, weights, strict=True)
    terms = [chunk.loss.value_and_residuals(row[None], chunk.y, own) for row, own in pairs]
    return np.array([loss for loss, _ in terms]), np.concatenate([rest for _, rest in terms])


def _solve_each(factors: list[Cholesky], vectors: Array) -> Array:
    return np.array([factor.solve(row) for factor, row in zip(factors, vectors, strict=True)])
