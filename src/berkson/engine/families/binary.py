"""Two classes: P(event) = F(score), for the distribution function F of a link.

The logit's methods keep to the array API standard, since a GPU's per-row vectors stay there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from berkson.engine.arrays import Array, namespace, runs
from berkson.engine.families.family import Curvature, Family
from berkson.engine.families.links import LINKS, Link, Tail, chance_of

_TILE = 16_384  # rows, whose tails' many temporary arrays stay in cache


class Binary(Family):
    name, n_classes, n_scores = "binary", 2, 1
    information_is_hessian = False

    def __init__(self, link: Link) -> None:
        self.link = link

    def terms(self, scores: Array, y: Array) -> tuple[Array, Array]:
        losses, residuals = self._mixed(lambda t, sides: [t.loss, t.hazard * -sides], scores[0], y)
        return losses, residuals[None]

    def curvature(self, scores: Array, y: Array, weights: Array | None) -> Curvature:
        def of_tile(rows: slice) -> Array:
            return self._mixed(lambda t, _: [t.hazard * t.growth], scores[..., rows], y[rows])[0]

        second = _by_tiles(of_tile, scores)
        return Curvature(second if weights is None else second * weights)

    def _mixed(
        self, of_tail: Callable[[Tail, Any], list[Array]], scores: Array, y: Array
    ) -> list[Array]:
        """Functions of each row's own tail, or of both in proportion where y is a share."""

        def of_side(scores: Array, sides: Array | float) -> list[Array]:
            return of_tail(self.link.tail(scores, sides), sides)

        found = of_side(scores, 2.0 * (y > 0) - 1)
        if len(mixed := np.flatnonzero((y > 0) & (y < 1))):
            for whole, failures in zip(found, of_side(scores[..., mixed], -1.0), strict=True):
                whole[..., mixed] = y[mixed] * whole[..., mixed] + (1 - y[mixed]) * failures
        return found

    def information(self, scores: Array, y: Array, free: Array) -> Array:
        def of_tile(rows: slice) -> Array:
            own = scores[..., rows]
            loss, hazard, _ = self.link.tail(own, np.copysign(1.0, -own))
            lesser = np.exp(-loss)
            result: Array = hazard * lesser * hazard / (1 - lesser)
            return result

        return _by_tiles(of_tile, scores)[None]

    def information_slope(
        self, scores: Array, information: Array, forms: Array, free: Array
    ) -> Array:
        log_slope = self.link.tail(scores, -1.0).growth - self.link.tail(scores, 1.0).growth
        result: Array = 0.5 * information[0] * forms[0] * log_slope
        return result

    def start(self, totals: Array, n_columns: int) -> Array:
        coef = np.zeros((1, n_columns), order="F")
        coef[:, 0] = self.link.quantile(np.log(totals[1:] / totals[:1]))
        return coef

    def class_totals(self, y: Array, weights: Array | None) -> Array:
        if weights is None:
            events = float(y.sum())
            return np.array([len(y) - events, events])
        return np.array([(1.0 - y) @ weights, y @ weights])

    def margins(self, scores: Array, y: Array) -> Array:
        return np.concatenate([scores, -scores])

    def has_margins(self, y: Array) -> Array:
        return np.array([y > 0, y < 1])

    def rival_probabilities(self, scores: Array, y: Array) -> Array:
        return self.probabilities(scores)

    def log_probabilities(self, scores: Array) -> Array:
        return -np.concatenate([self.link.tail(scores, side).loss for side in (-1.0, 1.0)])


class Logit(Binary):
    """The canonical link, whose closed forms take a third of the general ones' time."""

    is_logit = information_is_hessian = True

    def __init__(self) -> None:
        super().__init__(LINKS["logit"])

    def terms(self, scores: Array, y: Array) -> tuple[Array, Array]:
        losses, residuals = logit_terms(scores[0, ...], y, namespace(scores))
        return losses, residuals[None, ...]

    def curvature(self, scores: Array, y: Array, weights: Array | None) -> Curvature:
        return Curvature(_variance(scores) if weights is None else _variance(scores) * weights)

    def tempered_curvature(self, scores: Array, y: Array, weights: Array | None) -> Curvature:
        is_wrong = np.where(scores > 0, y < 1, y > 0)
        return self.curvature(np.where(is_wrong, np.log1p(np.abs(scores)), scores), y, weights)

    def information(self, scores: Array, y: Array, free: Array) -> Array:
        return _variance(scores)[None]

    def information_slope(
        self, scores: Array, information: Array, forms: Array, free: Array
    ) -> Array:
        result: Array = -0.5 * information[0] * forms[0] * np.tanh(0.5 * scores)
        return result

    def probabilities(self, scores: Array) -> Array:
        return chance_of(scores, namespace(scores).concat([scores <= 0, scores >= 0]))

    def log_probabilities(self, scores: Array) -> Array:
        xp = namespace(scores)
        result: Array = xp.minimum(xp.concat([-scores, scores]), 0.0)
        result -= xp.log1p(xp.exp(-xp.abs(scores)))
        return result


LOGIT = Logit()


def binary_family(link: Link) -> Binary:
    return LOGIT if link is LOGIT.link else Binary(link)


def logit_terms(score: Any, y: Any, xp: Any) -> tuple[Any, Any]:
    """Loss and residual, accurate in both tails. Numba can compile this for scalars (xp=np)."""
    odds = xp.exp(xp.copysign(score, -1.0))  # of the less likely class, so at most 1
    miss = (xp.copysign(0.5, score) + 0.5) - y  # the more likely class minus y
    return miss * score + xp.log1p(odds), miss - xp.copysign(odds / (1.0 + odds), score)


def _by_tiles(function: Callable[[slice], Array], scores: Array) -> Array:
    return np.concatenate([function(rows) for rows in runs(scores.shape[-1], _TILE)], axis=-1)


def _variance(scores: Array) -> Array:
    xp = namespace(scores)
    odds = xp.exp(xp.copysign(scores, -1.0))
    result: Array = odds / xp.square(1.0 + odds)
    return result
