"""The partial proportional odds model (Peterson and Harrell, 1990), as a test's alternative.

Some columns get a slope of their own at each threshold, which ordinal::clm calls nominal effects.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.families import Cumulative
from berkson.engine.families.cumulative import OPEN
from berkson.engine.storage.sums import Several
from berkson.inference.basis import design_gram, tiles

_MOST_STEPS = 200
_MOST_NEGATIVE = 0.5  # probability, over all rows: about the log-likelihood that it has bought


class Departure(NamedTuple):
    score: float  # Rao's statistic
    likelihood_ratio: float  # NaN if the alternative has no fit that is a distribution


@dataclass(frozen=True, eq=False)
class Nominal:
    """Parameters are those of each threshold in turn, then the slopes that they share."""

    data: Dataset
    own: Array  # (columns, q): orthonormal combinations of the freed columns and the intercept
    shared: Array  # (columns, r): of the other columns, orthogonal to those
    gram: Array

    @classmethod
    def of(cls, data: Dataset, freed: Array) -> "Nominal":
        """`freed` masks the 1 + p columns."""
        gram = design_gram(data)
        varies = np.r_[True, data.moments()[1] > 0]
        units = np.eye(len(gram))[:, varies] / np.sqrt(np.diagonal(gram)[varies])
        own = _orthonormal(units[:, np.r_[True, freed[1:]][varies]], gram)
        return cls(data, own, _orthonormal(units - own @ (own.T @ gram @ units), gram), gram)

    @property
    def df(self) -> int:
        return int((self.data.family.n_thresholds - 1) * (self.own.shape[1] - 1))

    def departure(self, coef: Array) -> Departure:
        """From the proportional model's estimates, by Newton's method with step halving."""
        slopes, thresholds = np.split(self.data.to_centred(coef)[0], [self.data.n_columns])
        by_threshold = np.outer(thresholds, self.gram[0]) - self.gram @ slopes
        theta = np.append(by_threshold @ self.own, -slopes @ self.gram @ self.shared)
        loss, gradient, hessian = self.data.map_sum(self._derivatives, theta)
        first_loss, score = loss, math.nan
        for count in range(_MOST_STEPS):
            step = -np.linalg.lstsq(hessian, gradient, rcond=1e-14)[0]
            decrement = -float(gradient @ step)
            score = score if count else decrement
            if decrement < 1e-10 + 1e-13 * loss:
                if self.data.map_sum(self._negative_probability, theta) > _MOST_NEGATIVE:
                    break
                return Departure(score, max(2 * (first_loss - loss), 0.0))
            for _ in range(40):
                trial = self.data.map_sum(self._derivatives, theta + step)
                if trial[0] < loss:
                    break
                step /= 2
            else:
                break
            theta, (loss, gradient, hessian) = theta + step, trial
        return Departure(score, math.nan)

    def _scores(self, tile: Chunk, theta: Array) -> tuple[Array, Array, Array]:
        """The rows' own and shared columns, and their scores (classes + 1, rows)."""
        dense, count = tile.block.toarray(), tile.family.n_thresholds
        own, shared = dense @ self.own, dense @ self.shared
        separate, common = np.split(theta, [count * own.shape[1]])
        scores = separate.reshape(count, -1) @ own.T + shared @ common
        scores -= 0.0 if tile.offset is None else tile.offset
        return own, shared, np.pad(scores, ((1, 1), (0, 0)), constant_values=(-OPEN, OPEN))

    def _derivatives(self, chunk: Chunk, theta: Array) -> Several:
        family, width = chunk.family, self.own.shape[1]
        assert isinstance(family, Cumulative)
        size = len(theta) + 2 * width  # with room for the open ends, first and after the rest
        ends = (family.n_classes + 1) * width
        loss, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
        for tile in tiles(chunk, chunk.block.n_columns + family.n_classes):
            own, shared, scores = self._scores(tile, theta)
            for k in range(family.n_classes):
                rows = np.flatnonzero(tile.y == k)
                blank = np.zeros((len(rows), width))
                terms = family.interval(scores[[k + 1, k]][:, rows])
                losses, residuals, curvatures, coupling = (
                    each * tile.row_weights()[rows] for each in terms
                )
                if not np.isfinite(loss := loss + float(losses.sum())):
                    return Several([math.inf, np.zeros(len(theta)), np.eye(len(theta))])
                upper = np.hstack([blank, own[rows], shared[rows]])
                lower = np.hstack([own[rows], blank, shared[rows]])
                places = np.r_[k * width : (k + 2) * width, ends:size]
                gradient[places] += residuals[0] @ upper + residuals[1] @ lower
                parts = zip((upper, lower, upper - lower), (*curvatures, coupling), strict=True)
                hessian[np.ix_(places, places)] += sum(A.T * second @ A for A, second in parts)
        kept = np.r_[width : ends - width, ends:size]
        return Several([loss, gradient[kept], hessian[np.ix_(kept, kept)]])

    def _negative_probability(self, chunk: Chunk, theta: Array) -> float:
        """Where thresholds cross, a class's probability is below 0 and the others' exceed 1."""
        total = 0.0
        for tile in tiles(chunk, chunk.block.n_columns + chunk.family.n_classes):
            chances = np.diff(chunk.family.link.probability(self._scores(tile, theta)[2]), axis=0)
            total -= float(np.minimum(chances, 0.0).sum(axis=0) @ tile.row_weights())
        return total


def _orthonormal(columns: Array, gram: Array) -> Array:
    sizes, axes = np.linalg.eigh(columns.T @ gram @ columns)
    kept = sizes > 1e-13 * len(sizes)
    result: Array = columns @ axes[:, kept] / np.sqrt(sizes[kept])
    return result
