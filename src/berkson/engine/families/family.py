"""What the solvers and inference may ask of a statistical model.

Scores have shape (scores, ..., rows), where any middle axes run over a batch of fits. A residual
is the loss's derivative in a score: under the logit, probability minus outcome.
"""

from abc import ABC, abstractmethod
from copy import copy

import numpy as np

from berkson.engine.arrays import Array, namespace
from berkson.engine.families.links import LINKS, Link


class Curvature:
    """The weighted loss's second derivatives in the scores, row by row."""

    probability: Array | None = None  # (K, rows), for a multinomial model
    weighted_probability: Array | None = None

    def __init__(self, diagonal: Array) -> None:
        self.diagonal = diagonal  # (K, rows)

    def of_class(self, k: int) -> Array:
        return self.diagonal[k, :]

    def times(self, change: Array, rows: slice) -> Array:
        """How the residuals of `rows` respond to a small `change` in their scores."""
        result: Array = self.diagonal[:, rows] * change
        return result


class Family(ABC):
    name: str
    link: Link = LINKS["logit"]
    n_classes: int
    n_scores: int  # rows of the coefficients
    n_thresholds = 0  # coefficients that follow the slopes
    is_logit = False  # whether the binary logit's compiled loops compute this loss
    has_firth = True  # whether `information_slope` exists
    information_is_hessian = True  # else it is the Hessian's expectation

    def for_fitting(self) -> "Family":
        family = copy(self)
        family.link = self.link.for_fitting()
        return family

    # The likelihood

    def scores(self, linear: Array, coef: Array, y: Array) -> Array:
        """What the loss depends on, from the linear predictor and any thresholds in `coef`."""
        return linear

    @abstractmethod
    def terms(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Each row's unweighted loss, and its residuals."""

    def value_and_residuals(
        self, scores: Array, y: Array, weights: Array | None
    ) -> tuple[float, Array]:
        """The weighted sum of the losses, and the weighted residuals, for one fit."""
        losses, residuals = self.terms(scores, y)
        if weights is None:
            return float(namespace(losses).sum(losses)), residuals
        return float(losses @ weights), residuals * weights

    @abstractmethod
    def curvature(self, scores: Array, y: Array, weights: Array | None) -> Curvature:
        """The loss's own second derivatives, in the compact form that Newton's method takes."""

    def tempered_curvature(self, scores: Array, y: Array, weights: Array | None) -> Curvature:
        """As if rows that are far on the wrong side were nearer, where a family has a way.

        Newton's method would move a row that lags by m about exp(m). So it counts as lagging by
        log(1 + m), and is moved about m.
        """
        return self.curvature(scores, y, weights)

    @abstractmethod
    def information(self, scores: Array, y: Array, free: Array) -> Array:
        """(free, free, ..., rows): the unweighted information in some of the scores.

        Standard errors come from it.
        """

    def information_slope(
        self, scores: Array, information: Array, forms: Array, free: Array
    ) -> Array:
        """Half the derivative of trace(information @ forms) in the `free` scores, for Firth."""
        raise NotImplementedError

    @abstractmethod
    def start(self, totals: Array, n_columns: int) -> Array:
        """Coefficients with no slopes that give each class its share of `totals`."""

    def shift(self, coef: Array, amount: Array) -> None:
        """Add `amount` (..., K) to the linear predictors, in place."""
        coef[..., 0] += amount

    def class_totals(self, y: Array, weights: Array | None) -> Array:
        return np.bincount(y, weights, self.n_classes).astype(np.float64)

    def relative(self, scores: Array) -> Array:
        """The scores, less any shift that changes no probability."""
        return scores

    # Separation. A row has margins, linear in its scores, and is certain if all are infinite.

    @abstractmethod
    def margins(self, scores: Array, y: Array) -> Array:
        """(margins, ..., rows)"""

    @abstractmethod
    def has_margins(self, y: Array) -> Array:
        """(margins, rows): which of them a row has."""

    @abstractmethod
    def rival_probabilities(self, scores: Array, y: Array) -> Array:
        """(margins, rows): the probability that vanishes as each margin grows."""

    # Predictions

    @abstractmethod
    def log_probabilities(self, scores: Array) -> Array:
        """(classes, ..., rows), finite wherever the scores are. An event comes last."""

    def probabilities(self, scores: Array) -> Array:
        result: Array = np.exp(self.log_probabilities(scores))
        return result

    # Effects. A risk is the probability that goes with a score; by default, F of that score alone.

    def risks(self, scores: Array) -> Array:
        """A row's are the same to the last digit, whichever rows are scored with it."""
        return self.link.probability(scores)

    def risk_jacobian(self, scores: Array) -> tuple[Array, Array]:
        """The risks (K, ...), and their derivatives in the scores (K, K, ...)."""
        return self.risks(scores), _diagonal(self.link.density(scores)[0])

    def risk_slopes(self, scores: Array, rates: Array) -> tuple[Array, Array]:
        """How fast the risks change if the scores do at `rates`, and the Jacobian of that."""
        density, slope = self.link.density(scores)
        return density * rates, _diagonal(slope * rates)

    def linearised(self, scores: Array) -> tuple[Array, Array | None]:
        """The link of each risk, on which intervals are taken, and its Jacobian unless it is 1."""
        return scores, None


def _diagonal(values: Array) -> Array:
    result: Array = identity(len(values), values.ndim - 1) * values
    return result


def identity(size: int, more_axes: int) -> Array:
    return np.eye(size).reshape((size, size) + (1,) * more_axes)
