"""Link functions, each given by the two tails of its distribution function F.

Tails are held as logarithms and hazards, never as clipped probabilities, so that a row far on the
wrong side keeps its true loss and derivatives.
"""

import math
from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array, namespace
from berkson.engine.tiers import LINK


class Tail(NamedTuple):
    """A probability P, which is F or 1 - F, with derivatives in the direction that lowers it."""

    loss: Array  # -log P
    hazard: Array  # the loss's derivative: the density over P
    growth: Array  # the derivative of the hazard's logarithm; not negative, as F is log-concave


class Link(ABC):
    name: str
    ratio: str | None = None  # what exp(coefficient) is called, if it has a meaning

    @abstractmethod
    def tail(self, scores: Array, sides: Array | float) -> Tail:
        """F(scores) where `sides` is 1, and 1 - F(scores) where it is -1."""

    @abstractmethod
    def quantile(self, log_odds: Array) -> Array:
        """The scores at which F has these log odds."""

    @abstractmethod
    def stretch(self, scores: Array) -> Array:
        """A cheap function of the scores that rises at least as fast as F's log odds."""

    def for_fitting(self) -> "Link":
        """The same link, on compiled loops if it has any and they repay their loading."""
        return self

    def probability(self, scores: Array, side: float = 1.0) -> Array:
        result: Array = np.exp(-self.tail(scores, side).loss)
        return result

    def density(self, scores: Array) -> tuple[Array, Array]:
        """F's first and second derivatives."""
        sides = np.copysign(1.0, -scores)  # the lesser tail, in which nothing cancels
        loss, hazard, growth = self.tail(scores, sides)
        density = hazard * np.exp(-loss)
        return density, density * sides * (hazard - growth)

    def log_odds(self, scores: Array) -> Array:
        result: Array = self.tail(scores, -1.0).loss - self.tail(scores, 1.0).loss
        return result


class Logistic(Link):
    name, ratio = "logit", "odds ratio"

    def tail(self, scores: Array, sides: Array | float) -> Tail:
        margin = scores * sides
        odds = np.exp(-np.abs(margin))  # of the less likely side, so at most 1
        likelier, right = 1 / (1 + odds), margin >= 0
        loss = np.log1p(odds) - np.minimum(margin, 0.0)
        return Tail(loss, np.maximum(odds, ~right) * likelier, np.maximum(odds, right) * likelier)

    def quantile(self, log_odds: Array) -> Array:
        return log_odds

    def stretch(self, scores: Array) -> Array:
        return scores

    def probability(self, scores: Array, side: float = 1.0) -> Array:
        return sigmoid(scores if side > 0 else -scores)

    def density(self, scores: Array) -> tuple[Array, Array]:
        chance = sigmoid(scores)
        variance = chance * (1 - chance)
        return variance, variance * (1 - 2 * chance)

    def log_odds(self, scores: Array) -> Array:
        return scores


def sigmoid(scores: Array) -> Array:
    return chance_of(scores, scores >= 0)


def chance_of(scores: Array, likelier: Array) -> Array:
    """The logistic probability of the likelier class where `likelier`, else of the other."""
    xp = namespace(scores)
    odds = xp.exp(-xp.abs(scores))
    result: Array = xp.maximum(odds, xp.asarray(likelier, dtype=odds.dtype)) / (1.0 + odds)
    return result


class Normal(Link):
    """Only fitting `may_compile`: predictions keep their last digits from one call to the next."""

    name = "probit"

    def __init__(self, may_compile: bool = False) -> None:
        self._may_compile = may_compile

    def for_fitting(self) -> Link:
        return Normal(may_compile=True)

    def tail(self, scores: Array, sides: Array | float) -> Tail:
        margin = scores * sides
        kernels = self._may_compile and LINK.worth(12 * margin.size)
        loss, hazard = kernels.normal_tails(margin) if kernels else normal_tail(margin, _ARRAYS)
        growth = hazard + margin
        if (far := margin < -1e3).any():  # the sum has cancelled: Mills's ratio's expansion
            size = np.minimum(-margin[far], 1e150)
            growth[far] = 1 / (size + 2 / size)
        return Tail(loss, hazard, growth)

    def quantile(self, log_odds: Array) -> Array:
        from scipy.special import ndtri_exp

        result: Array = -np.sign(log_odds) * ndtri_exp(-np.logaddexp(0.0, np.abs(log_odds)))
        return result

    def stretch(self, scores: Array) -> Array:
        result: Array = scores * (1.6 + 0.5 * np.abs(scores))
        return result


def normal_tail(margin: Any, xp: Any) -> tuple[Any, Any]:
    """-log P and the hazard, for P = Phi(margin). Numba can compile this for scalars."""
    root = xp.minimum(abs(margin), 1e150) * math.sqrt(0.5)
    exponent = root * root
    scaled = 0.5 * xp.erfcx(root)  # the lesser tail, times exp(exponent)
    # Masks multiply, since np.where takes four times as long on rows in random order.
    wrong = (margin < 0) * 1.0
    falloff = xp.maximum(xp.exp(-exponent), wrong)
    excess = (2 * wrong - 1) * scaled * falloff  # the lesser tail; minus it if P is the greater
    loss = wrong * exponent - xp.log1m(xp.minimum(wrong - excess, 1 - 1e-16))
    return loss, falloff / ((excess + (1 - wrong)) * math.sqrt(2 * math.pi))


def _erfcx(x: Array) -> Array:
    """SciPy's own takes twice as long as its erfc, which underflows."""
    from scipy.special import erfc, erfcx

    result = np.asarray(erfc(x) * np.exp(np.minimum(x * x, 700.0)))
    if (deep := x > 5).any():
        result[deep] = erfcx(x[deep])
    return result


_ARRAYS = SimpleNamespace(
    erfcx=_erfcx, exp=np.exp, log1m=lambda x: np.log1p(-x), maximum=np.maximum, minimum=np.minimum
)


class Gumbel(Link):
    """F(s) = 1 - exp(-exp(s)): proportional hazards, observed in intervals."""

    name, ratio = "cloglog", "hazard ratio"
    _HIGHEST = 350.0  # a score whose loss can still be squared

    def tail(self, scores: Array, sides: Array | float) -> Tail:
        cumulative = np.exp(np.clip(scores, -700.0, self._HIGHEST))  # the cumulative hazard
        survival, chance = np.exp(-cumulative), -np.expm1(-cumulative)
        with np.errstate(divide="ignore"):  # on the side that is not used
            loss = np.where(survival < 0.5, -np.log1p(-survival), -np.log(chance))
        loss += np.maximum(-700.0 - scores, 0.0)
        ratio = cumulative / chance
        growth = np.where(cumulative < 1e-4, cumulative * (0.5 + cumulative / 12), ratio - 1)
        lower = np.greater(sides, 0)
        return Tail(
            np.where(lower, loss, cumulative),
            np.where(lower, ratio * survival, cumulative),
            np.where(lower, growth, 1.0),
        )

    def quantile(self, log_odds: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.where(log_odds < -700, log_odds, np.log(np.logaddexp(0.0, log_odds)))

    def stretch(self, scores: Array) -> Array:
        # Past 7 the event is certain in float64, and further growth would only magnify rounding.
        result: Array = scores + np.exp(np.minimum(scores, 7.0))
        return result


LINKS: dict[str, Link] = {link.name: link for link in (Logistic(), Normal(), Gumbel())}
