"""A preconditioner for a multinomial ridge fit that is almost separable.

The Hessian is then the ridge plus a term of rank one for each row and rival class still in doubt.
Class blocks miss the directions that move two classes alike, and conjugate gradients take hundreds
of passes for a step. Woodbury's identity inverts the largest of those terms exactly.
"""

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.cholesky import Cholesky, cholesky_cost
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.block import ArrayBlock
from berkson.engine.objective import Objective
from berkson.engine.solvers.costs import LARGEST_FACTOR
from berkson.engine.threads import parallel_map

_LEAST_TERM = 25.0  # times the ridge; conjugate gradients make up for lesser ones more cheaply
_LARGEST_IN_FLOAT32 = 3e7  # of the terms, on the same scale


def suits(objective: Objective, coef: Array, most_passes: float) -> bool:
    """Whether one factor, of no greater cost, can hold the terms with nearly all the curvature."""
    if not isinstance(objective.data.X, np.ndarray) or objective.fixed is not None:
        return False
    sizes = np.sort(_terms(objective.data, coef)[1], axis=None)
    count = _count(sizes, np.sum(objective.data.moments()[1] ** 2 / objective.l2[1:]))
    is_cheap = cholesky_cost(count) < most_passes * objective.pass_cost
    return is_cheap and bool(sizes[:-LARGEST_FACTOR].sum() < 0.01 * sizes.sum())


class SupportPairs:
    name = "low-rank"
    price = 0.0  # less than it costs, since every long step changes the rows that are in doubt

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.diagonal = np.empty(0)  # only its precision is read
        self._room = np.empty(LARGEST_FACTOR**2)  # pages that are never written take no memory
        self._variances = objective.data.moments()[1] ** 2

    def refresh(self, coef: Array) -> None:
        data, l2 = self._objective.data, self._objective.l2[1:]
        self._by_pair: list[Array] = []  # makes room for the next
        length = np.sum(self._variances / l2)  # a row's, squared and measured against the ridge
        self._scale = np.sqrt(np.append(0.01 * length, 1 / l2))  # as if intercepts had a ridge
        favoured, sizes = _terms(data, coef)
        count = _count(sizes, length)
        rivals, rows = np.divmod(np.argpartition(-sizes.ravel(), count - 1)[:count], data.n_rows)
        pairs, which = np.unique(favoured[rows] * len(coef) + rivals, return_inverse=True)
        order, self._ends = np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1]
        self._pairs, classes = np.divmod(pairs, len(coef)), np.arange(len(coef))[:, None]
        self._signs = 1.0 * (classes == self._pairs[0]) - (classes == self._pairs[1])
        terms = ArrayBlock.centring(data.X[rows[order]], data.shift, "C").array
        terms *= np.sqrt(sizes[rivals, rows])[order, None]
        terms *= self._scale
        self._by_pair = np.split(terms, self._ends)
        self._factor = self._factorise(terms, self._signs[:, which[order]])

    def _factorise(self, terms: Array, signs: Array) -> Cholesky:
        """The identity plus the terms' products with each other."""
        dtype = np.dtype("f4" if 2 * np.vecdot(terms, terms).max() < _LARGEST_IN_FLOAT32 else "f8")
        terms, signs = terms.astype(dtype, copy=False), signs.astype(dtype)
        kernel = self._room.view(dtype)[: len(terms) ** 2].reshape(len(terms), -1)

        def fill(run: slice) -> None:
            rest = slice(run.start, None)
            products = np.dot(terms[run], terms[rest].T)
            products *= np.dot(signs[:, run].T, signs[:, rest])
            kernel[run, rest], kernel[rest, run] = products, products.T

        parallel_map(fill, runs(len(terms), 192))
        # Rounding must not make it smaller than it is, or the inverse could be indefinite.
        np.fill_diagonal(kernel, 1 + (1 + 80 * np.finfo(dtype).eps) * kernel.diagonal())
        return Cholesky(kernel, in_place=True)

    def apply(self, residual: Array) -> Array:
        """Nearly all of it cancels, so the solve has a step of iterative refinement."""
        result: Array = np.multiply(residual, self._scale, order="C")
        pulls = np.zeros(len(self._factor.factor))
        for _ in range(2):
            leads = result[self._pairs[0]] - result[self._pairs[1]]
            left = np.concatenate(list(map(np.dot, self._by_pair, leads))) - pulls
            more = self._factor.solve(left.astype(self._factor.factor.dtype)).astype(np.float64)
            by_pair = np.array(list(map(np.dot, np.split(more, self._ends), self._by_pair)))
            result -= np.dot(self._signs, by_pair)
            pulls += more
        result *= self._scale
        return result


def _count(sizes: Array, length: float) -> int:
    return min(LARGEST_FACTOR, 1 + int(np.count_nonzero(sizes * length > _LEAST_TERM)))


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
