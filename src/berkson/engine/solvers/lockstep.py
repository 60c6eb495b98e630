"""Binary paths on every fold of a cross-validation at once.

The folds differ only in their row weights, so one read of X gives all their gradients, and the Gram
matrices of the held-out parts add up to all their Hessians. There is no line search: where plain
Newton steps do not converge briskly, the general solver takes over for that strength.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.families.binary import logit_terms
from berkson.engine.folds import training_data
from berkson.engine.penalty import PenaltyArrays, SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import solve
from berkson.engine.whitening import nearly_equal_columns

if TYPE_CHECKING:
    from berkson.engine.solvers.active_set import Quadratic

MOST_FOLDS = 20  # each takes a few vectors as long as the data
_CHEAP_GRAM = 1e5  # nanoseconds; below this each fold gets a Hessian at its own scores
_ROWS_PER_COLUMN = 10  # with fewer, the folds differ too much to share their rows' curvature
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
    if not (
        data.in_memory and data.family.is_logit and data.intercept and (tall or _is_cheap(data))
    ):
        return False
    with np.errstate(all="ignore"):  # each fold would need its own whitening
        return not nearly_equal_columns(data, SlopePenalty(), np.ones(data.n_columns, bool))[
            1:
        ].any()


def _is_cheap(data: Dataset) -> bool:
    return data.n_rows * data.cost.gram < _CHEAP_GRAM and data.n_columns <= 100


class Lockstep:
    """`weights` is (folds, rows). What the folds hold out must add up to the weights of `data`."""

    def __init__(
        self, data: Dataset, weights: Array, units: list[SlopePenalty], tol: float, max_iter: int
    ) -> None:
        self._data, self._weights, self._units = data, weights, units
        self._tol, self._max_iter = tol, max_iter
        self._terms = [PenaltyArrays.of(unit, 1, data.n_columns) for unit in units]
        self._unit = np.array([(terms.l1, terms.l2) for terms in self._terms]).swapaxes(0, 1)
        self._cheap = _is_cheap(data)
        self._float32 = not self._cheap  # whether Gram matrices are in float32
        self._polished = math.inf
        if data.n_rows * data.n_columns < _SMALL:
            self._polished = _POLISHED * min(1.0, data.total_weight / data.n_rows)
        self._lengths = np.append(1.0, data.moments()[1]) * math.sqrt(data.total_weight)
        self._models: list[_Ridge | Quadratic] = []  # of the loss, so they outlast a strength
        self._coef: Array | None = None  # at the last strength
        self._anchor = np.zeros(weights.shape)  # their scores
        self._gradient = np.zeros(self._unit.shape[1:])  # the loss's, as the last step foresaw it

    def path(self, strengths: Array) -> Iterator[FoldFits]:
        """A later call goes on from where this one ends."""
        if self._coef is None:
            near = solve(self._data, self._units[0] * strengths[0], tol=1e-8).centred
            self._coef = np.repeat(near, len(self._weights), axis=0)
        for strength in strengths:
            self._l1, self._l2 = strength * self._unit
            with np.errstate(all="ignore"):
                if not (fits := self._newton(self._coef)):
                    fits, self._models = self._one_by_one(self._coef, strength), []
            self._coef = fits.coef
            yield fits

    def _newton(self, coef: Array) -> FoldFits | None:
        """From the optimum at the last strength, where the gradient is known without a pass."""
        last_value = np.inf
        if self._models:
            self._penalise()
            coef = self._step(coef)[0]
        for iteration in range(min(_MOST_STEPS, self._max_iter)):
            parts = self._data.map(self._evaluate, np.asfortranarray(coef))
            losses, gradients, drifts = map(np.array, zip(*parts, strict=True))
            value = losses.sum(axis=0) + np.vecdot(self._l1 + 0.5 * self._l2 * abs(coef), abs(coef))
            if not np.all(value <= last_value * (1 + 1e-12)):
                return None
            self._gradient, self._value, drift = gradients.sum(axis=0), value.min(), drifts.max()
            if not self._models or drift > (0.05 if self._cheap else 0.5):
                self._refresh(coef)
                drift = 0.0 if self._cheap else _ALIKE
            moved, decrease = self._step(coef)
            least_pivot = min(model.least_pivot for model in self._models)
            if self._float32 and not least_pivot > 1e-3:
                self._float32, self._models = False, []
                continue
            if not least_pivot > 1e-11:
                return None
            # While a far-out row's score still moves, its curvature may hide a gap.
            at_rest = np.max(abs(moved - coef) * self._lengths) < 0.5
            # A row's curvature falls by at most a factor e for each unit that its score moves.
            gap, coef, last_value = 2 * decrease * np.exp(drift), moved, value
            if at_rest and np.all(gap <= np.minimum(self._tol * value, self._polished)):
                return FoldFits(coef, iteration + 1, True)
        return None

    def _step(self, coef: Array) -> tuple[Array, Array]:
        """Where each fold's Newton step ends, and what it promises."""
        gradient, moved = np.array(self._gradient + self._l2 * coef, order="C"), coef.copy()
        folds = zip(self._models, gradient, moved, strict=True)
        decreases = [model.minimise(slopes, own, self._value) for model, slopes, own in folds]
        self._gradient = gradient - self._l2 * moved
        return moved, np.array(decreases)

    def _refresh(self, coef: Array) -> None:
        hessians = self._data.map_sum(self._loss_hessians, coef)
        self._models = list(map(_model, hessians, self._units, self._terms))
        self._penalise()

    def _penalise(self) -> None:
        for model, l1, l2 in zip(self._models, self._l1, self._l2, strict=True):
            model.penalise(l1, l2)

    def _evaluate(self, chunk: Chunk, coef: Array) -> tuple[Array, Array, float]:
        """Losses, gradients, and the scores' drift from the anchor."""
        scores = chunk.scores(coef)
        loss, residuals = _losses_and_residuals(chunk, scores, self._weights[:, chunk.rows])
        scores -= self._anchor[:, chunk.rows]
        drift = max(scores.max(), -scores.min())
        return loss, chunk.block.transposed_times(residuals), drift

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
            parts.append(chunk.block.gram(held_out, rows, self._float32))
        hessians: Array = np.sum(parts, axis=0) - parts
        if len(apart):
            curvatures = _curvature(chunk, scores[:, apart]) * weights[:, apart]
            hessians += [chunk.block.gram(own, apart, self._float32) for own in curvatures]
        return hessians

    def _one_by_one(self, start: Array, strength: float) -> FoldFits:
        data, options = self._data, (None, self._tol, self._max_iter)
        solutions = [
            solve(
                training_data(data, weights), unit * strength, data.to_original(row[None]), *options
            )
            for weights, unit, row in zip(self._weights, self._units, start, strict=True)
        ]
        return FoldFits(
            data.to_centred(np.concatenate([solution.coef for solution in solutions])),
            np.array([solution.iterations for solution in solutions]),
            np.array([solution.status is Status.CONVERGED for solution in solutions]),
        )


def _curvature(chunk: Chunk, scores: Array) -> Array:
    return chunk.family.curvature(scores, chunk.y, None).diagonal


def _losses_and_residuals(chunk: Chunk, scores: Array, weights: Array) -> tuple[Array, Array]:
    if len(chunk.y) < 5000:  # where the number of calls matters more than their speed
        losses, residuals = logit_terms(scores, chunk.y, np)
        return np.vecdot(losses, weights), residuals * weights
    pairs = zip(scores, weights, strict=True)
    terms = [chunk.family.value_and_residuals(row[None], chunk.y, own) for row, own in pairs]
    return np.array([loss for loss, _ in terms]), np.concatenate([rest for _, rest in terms])


class _Ridge:
    """What `Quadratic` offers, for a smooth penalty, without loading Numba."""

    def __init__(self, hessian: Array) -> None:
        self._hessian = hessian

    def penalise(self, l1: Array, l2: Array) -> None:
        self._factor = Cholesky(self._hessian + np.diag(l2))
        self.least_pivot = self._factor.least_pivot()

    def minimise(self, gradient: Array, coef: Array, value: float) -> float:
        step = self._factor.solve(gradient)
        decrease = 0.5 * float(gradient @ step)
        coef -= step
        gradient[:] = 0.0
        return decrease


def _model(hessian: Array, unit: SlopePenalty, terms: PenaltyArrays) -> "_Ridge | Quadratic":
    if unit.is_smooth:
        return _Ridge(hessian)
    from berkson.engine.solvers.active_set import Quadratic

    return Quadratic(hessian, terms.lower[0], terms.upper[0])
