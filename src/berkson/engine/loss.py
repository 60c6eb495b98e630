"""The log loss. It sees scores and outcomes, never columns.

Every solver minimises

    sum_i w_i * loss(score_i, y_i)  +  sum_j (l1_j * |b_j| + l2_j / 2 * b_j^2)

where the intercept has no penalty. Coefficients have shape (K, 1 + columns), the intercept first,
and scores (K, rows). A binary model has K = 1, and its y may be a proportion. A multinomial model
has one score per class, and its y holds class codes. A residual is the loss's derivative in a
score: probability minus outcome.

Passes and predictions keep to the array API standard, since a GPU's per-row vectors stay there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from berkson.engine.arrays import Array, namespace
from berkson.engine.draw import draw

_NEGLIGIBLE = 0.1  # of the mean curvature


def binary_terms(score: Any, y: Any, xp: Any) -> tuple[Any, Any]:
    """Loss and residual, accurate in both tails. Numba can compile this for scalars (xp=np)."""
    odds = xp.exp(xp.copysign(score, -1.0))  # of the less likely class, so at most 1
    miss = (xp.copysign(0.5, score) + 0.5) - y  # the more likely class minus y
    return miss * score + xp.log1p(odds), miss - xp.copysign(odds / (1.0 + odds), score)


def sigmoid(scores: Array) -> Array:
    return _chance(scores, scores >= 0)


def _chance(scores: Array, likelier: Array) -> Array:
    """The probability of the likelier class where `likelier`, and of the other elsewhere."""
    xp = namespace(scores)
    odds = xp.exp(-xp.abs(scores))
    result: Array = xp.maximum(odds, xp.asarray(likelier, dtype=odds.dtype)) / (1.0 + odds)
    return result


def probabilities(scores: Array) -> Array:
    """(classes, rows) from scores (K, rows); a binary model gives two classes, the event last."""
    xp = namespace(scores)
    if scores.shape[0] == 1:
        return _chance(scores, xp.concat([scores <= 0, scores >= 0]))
    relative = xp.exp(scores - xp.max(scores, axis=0))
    relative /= xp.sum(relative, axis=0)
    result: Array = relative
    return result


def log_probabilities(scores: Array) -> Array:
    """The logarithm of `probabilities`, finite wherever the scores are."""
    xp = namespace(scores)
    if scores.shape[0] == 1:
        result = xp.minimum(xp.concat([-scores, scores]), 0.0) - xp.log1p(xp.exp(-xp.abs(scores)))
    else:
        relative = scores - xp.max(scores, axis=0)
        # Leaving the top class's 1 out of the sum keeps its log-probability exact when tiny.
        top = xp.asarray(relative == 0, dtype=scores.dtype)
        others = xp.sum(xp.exp(relative) - top, axis=0) + (xp.sum(top, axis=0) - 1)
        result = relative - xp.log1p(others)
    return cast(Array, result)


def _replaced(flat: Array, observed: Array, new: Array | float) -> Array:
    """A flattened (K, rows) array with `new` at one `observed` position for each row."""
    xp = namespace(flat)
    if xp is np:
        flat[observed] = new
        return flat
    # The standard has no assignment by index.
    shape = -1, observed.shape[0]
    hit = xp.reshape(xp.arange(flat.shape[0], device=flat.device), shape) == observed
    result: Array = xp.reshape(xp.where(hit, new, xp.reshape(flat, shape)), (-1,))
    return result


@dataclass
class Curvature:
    """The weighted loss's second derivatives in the scores, row by row."""

    diagonal: Array  # (K, rows)
    probability: Array | None = None  # (K, rows), for a multinomial model
    weighted_probability: Array | None = None

    @cached_property
    def thinned(self) -> tuple[Array, "Curvature"]:
        """The rows that matter and a sample of the rest, with curvatures that stand in for all."""
        assert self.probability is not None and self.weighted_probability is not None
        size = self.diagonal.sum(axis=0)
        rows, stand_ins = draw(size, _NEGLIGIBLE * float(size.mean()))
        probability, weighted = (
            part.astype(np.float32).take(rows, 1)
            for part in (self.probability, self.weighted_probability)
        )
        weighted *= (stand_ins / size[rows]).astype(np.float32)
        return rows, Curvature(weighted * (1 - probability), probability, weighted)

    def between(self, first: int | Array, second: int | Array) -> Array:
        """Minus the derivative across two different classes, which is never negative."""
        assert self.probability is not None and self.weighted_probability is not None
        result: Array = self.weighted_probability[first, :] * self.probability[second, :]
        return result

    def times(self, change: Array, rows: slice) -> Array:
        """How the residuals of `rows` respond to a small `change` in their scores."""
        result: Array
        if self.probability is None or self.weighted_probability is None:
            result = self.diagonal[:, rows] * change
        else:
            mean = namespace(change).sum(self.probability[:, rows] * change, axis=0)
            result = change - mean
            result *= self.weighted_probability[:, rows]
        return result


class Loss:
    """The loss of a model with `n_classes` outcomes."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes
        self.n_scores = 1 if n_classes == 2 else n_classes

    def terms(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Each row's unweighted loss (rows,) and residuals (K, rows)."""
        xp = namespace(scores)
        if self.n_scores == 1:
            losses, residuals = binary_terms(scores[0, :], y, xp)
            return losses, residuals[None, :]
        n_rows = scores.shape[1]
        observed = xp.astype(y, xp.int64) * n_rows + xp.arange(n_rows, device=y.device)
        relative = xp.reshape(scores - xp.max(scores, axis=0), (-1,))
        own = xp.take(relative, observed)
        others = _replaced(xp.exp(relative), observed, 0.0)
        rest = xp.sum(xp.reshape(others, scores.shape), axis=0)
        excess = rest + xp.expm1(own)  # the softmax's denominator minus 1
        residuals = xp.reshape(_replaced(others, observed, -rest), scores.shape)
        residuals *= 1.0 / (1.0 + excess)
        return xp.log1p(excess) - own, residuals

    def value_and_residuals(
        self, scores: Array, y: Array, weights: Array | None
    ) -> tuple[float, Array]:
        """The weighted sum of the losses, and the weighted residuals."""
        losses, residuals = self.terms(scores, y)
        if weights is None:
            return float(namespace(losses).sum(losses)), residuals
        return float(losses @ weights), residuals * weights

    def curvature(self, scores: Array, weights: Array | None) -> Curvature:
        if self.n_scores == 1:
            xp = namespace(scores)
            odds = xp.exp(-xp.abs(scores))
            variance = odds / xp.square(1.0 + odds)
            return Curvature(variance if weights is None else variance * weights)
        probability = probabilities(scores)
        weighted = probability if weights is None else probability * weights
        return Curvature(weighted * (1.0 - probability), probability, weighted)
