"""A preconditioner for a multinomial ridge fit that is almost separable.

The Hessian is then the ridge plus a term of rank one for each row and rival class still in doubt.
Class blocks miss the directions that move two classes alike, and conjugate gradients take hundreds
of passes for a step. Woodbury's identity inverts the largest of those terms exactly.
"""

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.block import ArrayBlock
from berkson.engine.objective import Objective
from berkson.engine.solvers.costs import LARGEST_FACTOR
from berkson.engine.threads import lent_to_blas, parallel_map

_LEAST_TERM = 50.0  # times the ridge; conjugate gradients make up for lesser ones more cheaply


def suits(objective: Objective, coef: Array) -> bool:
    """Whether the terms that fit in one factor have nearly all the curvature."""
    if not isinstance(objective.data.X, np.ndarray) or objective.fixed is not None:
        return False
    sizes = np.sort(_terms(objective.data, coef)[1], axis=None)
    return bool(sizes[:-LARGEST_FACTOR].sum() < 0.01 * sizes.sum())


class SupportPairs:
    name = "low-rank"
    price = 2.0  # less than it costs, while every long step changes the rows that are in doubt

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.diagonal = np.empty(0)  # only its precision is read
        self._chosen: Array = np.empty(0)
        self._room = np.zeros(LARGEST_FACTOR**2)  # pages that are never written take no memory
        # A row's squared length, measured against the ridge.
        self._length = float(np.sum(objective.data.moments()[1] ** 2 / objective.l2[1:]))

    def refresh(self, coef: Array) -> None:
        objective, data = self._objective, self._objective.data
        self._factor = None  # makes room for the next
        self._inverse = np.append(self._length, 1 / objective.l2[1:]) / (1 + objective.damping)
        favoured, sizes = _terms(data, coef)
        n_large = int(np.count_nonzero(sizes * self._inverse[0] > _LEAST_TERM))
        count = min(LARGEST_FACTOR, 1 + n_large)
        before, self._chosen = self._chosen, np.argpartition(-sizes.ravel(), count - 1)[:count]
        self.price = 10.0 if np.isin(self._chosen, before).mean() > 0.97 else 2.0
        rivals, rows = np.divmod(self._chosen, data.n_rows)
        self._rows = ArrayBlock.centring(data.X[rows], data.shift, "C").array
        self._signs, roots = np.zeros((len(coef), count)), np.sqrt(sizes[rivals, rows])
        self._signs[favoured[rows], np.arange(count)] = roots
        self._signs[rivals, np.arange(count)] = -roots
        scaled = self._rows * np.sqrt(self._inverse)
        kernel = self._room[: count * count].reshape(count, count)

        def fill(run: slice) -> None:  # the upper triangle, which is all that is read
            rest = slice(run.start, None)
            between = np.dot(self._signs[:, run].T, self._signs[:, rest])
            np.multiply(np.dot(scaled[run], scaled[rest].T), between, out=kernel[run, rest])

        parallel_map(fill, runs(count, 192))
        kernel.flat[:: count + 1] += 1.0
        with lent_to_blas():
            self._factor = Cholesky(kernel)

    def apply(self, residual: Array) -> Array:
        assert self._factor is not None
        alone = residual * self._inverse
        pulls = self._factor.solve(np.sum(self._signs * np.dot(alone, self._rows.T), axis=0))
        result: Array = alone - np.dot(self._signs * pulls, self._rows) * self._inverse
        return result


def _terms(data: Dataset, coef: Array) -> tuple[Array, Array]:
    """Each row's likeliest class, and its curvature (classes, rows) against each of the others."""

    def against_rivals(chunk: Chunk) -> tuple[Array, Array]:
        probability = chunk.family.probabilities(chunk.scores(coef))
        favoured = np.argmax(probability, axis=0)
        sizes = probability * (probability.max(axis=0) * chunk.row_weights())
        sizes[favoured, np.arange(len(favoured))] = 0.0
        return favoured, sizes

    favoured, sizes = zip(*data.map(against_rivals), strict=True)
    return np.concatenate(favoured), np.hstack(sizes)
