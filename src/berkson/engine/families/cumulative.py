"""Ordered classes: the cumulative link model, P(y <= k) = F(threshold_k - x b).

The loss of a row depends on two scores, the upper and the lower limit of its own class less x b,
so nothing here grows with the number of classes. Predictions take a score for every threshold.
"""

from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families.family import Curvature, Family
from berkson.engine.families.links import Link

OPEN = 1e100  # the outer limit of the first and the last class; infinity would make 0 * inf


class Interval(NamedTuple):
    """A row's loss, and its derivatives in the upper and the lower score.

    The Hessian is diag(curvatures) + coupling * [[1, -1], [-1, 1]]. Held so, the curvature in x b
    does not cancel however narrow the class is.
    """

    loss: Array
    residuals: Array  # (2, ..., rows)
    curvatures: Array  # (2, ..., rows)
    coupling: Array


class Cumulative(Family):
    name, n_scores, has_firth = "ordinal", 1, False

    def __init__(self, n_classes: int, link: Link) -> None:
        self.n_classes, self.n_thresholds, self.link = n_classes, n_classes - 1, link

    def scores(self, linear: Array, coef: Array, y: Array) -> Array:
        result: Array = limits(coef[0, -self.n_thresholds :], y, OPEN) - linear
        return result

    def shift(self, coef: Array, amount: Array) -> None:
        coef[..., -self.n_thresholds :] -= amount[..., None]

    def interval(self, scores: Array) -> Interval:
        # The probability is a difference of two tails, taken on the side where they are small.
        upper, lower = scores
        below = (upper + lower < 0).astype(np.float64)
        sides = 2 * below - 1
        near = self.link.tail(sides * np.minimum(upper, -lower), sides)
        far = self.link.tail(sides * np.minimum(lower, -upper), sides)
        with np.errstate(all="ignore"):  # thresholds out of order have an infinite loss
            odds = 1 / np.expm1(np.maximum(far.loss - near.loss, 0.0))  # the far tail over the rest
            inward, outward = near.hazard * (1 + odds), far.hazard * odds
            excess = far.hazard - near.hazard
            curvatures = (
                inward * (near.growth - odds * excess),
                outward * ((1 + odds) * excess - far.growth),
            )
            return Interval(
                near.loss + np.log1p(odds),
                _swapped(below, -inward, outward) * sides,
                np.maximum(_swapped(below, *curvatures), 0.0),
                inward * outward,
            )

    def terms(self, scores: Array, y: Array) -> tuple[Array, Array]:
        return self.interval(scores)[:2]

    def curvature(self, scores: Array, y: Array, weights: Array | None) -> Curvature:
        """In x b, with the thresholds held."""
        second = self.interval(scores).curvatures.sum(axis=0, keepdims=True)
        return Curvature(second if weights is None else second * weights)

    def information(self, scores: Array, y: Array, free: Array) -> Array:
        _, _, (upper, lower), coupling = self.interval(scores)
        return np.array([[upper + coupling, -coupling], [-coupling, lower + coupling]])

    def start(self, totals: Array, n_columns: int) -> Array:
        below, above = np.cumsum(totals[:-1]), np.cumsum(totals[:0:-1])[::-1]
        return np.append(np.zeros(n_columns), self.link.quantile(np.log(below / above)))[None]

    def margins(self, scores: Array, y: Array) -> Array:
        return np.array([scores[0], -scores[1]])

    def has_margins(self, y: Array) -> Array:
        return np.array([y < self.n_thresholds, y > 0])

    def rival_probabilities(self, scores: Array, y: Array) -> Array:
        return np.array([self.link.probability(scores[0], -1.0), self.link.probability(scores[1])])

    def log_probabilities(self, scores: Array) -> Array:
        """From a score for each threshold."""
        end = np.full_like(scores[:1], OPEN)
        limits = np.concatenate([-end, np.clip(scores, -OPEN, OPEN), end])
        return -self.interval(np.array([limits[1:], limits[:-1]])).loss


def limits(thresholds: Array, y: Array, outer: float) -> Array:
    """(2, ..., rows): the upper and the lower of `thresholds` (..., thresholds) for each row."""
    end = np.full((*thresholds.shape[:-1], 1), outer)
    padded = np.concatenate([-end, thresholds, end], axis=-1)
    return np.array([padded[..., 1:].take(y, axis=-1), padded.take(y, axis=-1)])


def _swapped(kept: Array, first: Array, second: Array) -> Array:
    """The pair as it is where `kept` is 1, and the other way round where it is 0."""
    pair = np.array([first, second])
    result: Array = pair * kept + pair[::-1] * (1 - kept)
    return result
