"""A mixed model's rows, and the derivatives of their loss in the linear score, up to the fourth."""

from dataclasses import dataclass, field, replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families import Family
from berkson.engine.families.cumulative import OPEN, Cumulative, Interval, limits
from berkson.engine.thresholds import threshold_totals
from berkson.inference.grouped.elimination import Loading, Pattern

_DIFFERENCE = 1e-4  # of a score, for a link's third and fourth derivatives


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Rows that share no group with any others."""

    family: Family
    design: Array  # (p, rows), whitened
    y: Array
    weights: Array | None
    offset: Array | None
    columns: list[Loading]  # Z, by effect
    entries: list[tuple[int, int]]  # of R, that are parameters
    pattern: Pattern

    def with_thresholds(self, thresholds: Array) -> "GroupedRows":
        return self

    def family_scores(self, scores: Array) -> Array:
        return scores[None]

    def loss(self, scores: Array) -> float:
        return float(self.terms(scores)[0].sum())

    def terms(self, scores: Array) -> tuple[Array, Array]:
        """The family's losses and residuals, weighted, for any batch of scores."""
        if self.family.is_logit and scores.max() < 700:  # absolute accuracy is enough here too
            odds = np.exp(scores)
            losses = odds + 1
            odds /= losses
            odds -= self.y
            np.log(losses, out=losses)
            losses -= scores * self.y
            return self.weighted(losses), self.weighted(odds[None])
        losses, residuals = self.family.terms(self.family_scores(scores), self.y)
        return self.weighted(losses), self.weighted(residuals)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The weighted loss's first and second."""
        if not self.family.is_logit:
            return self.terms(scores)[1][0], self._curvature(scores)
        # Beside the prior's curvature of 1, the tails need only absolute accuracy.
        first = _risks(scores)
        second = 1 - first
        second *= first
        first -= self.y
        return self.weighted(first), self.weighted(second)

    def curvature_slope(self, scores: Array, curvature: Array) -> Array:
        if self.family.is_logit:
            return np.asarray(np.tanh(-0.5 * scores) * curvature)
        above, below = (self._curvature(scores + side) for side in (_DIFFERENCE, -_DIFFERENCE))
        return np.asarray((above - below) / (2 * _DIFFERENCE))

    def curvature_bend(self, scores: Array, curvature: Array) -> Array:
        if self.family.is_logit:
            return np.asarray((1.5 * np.tanh(0.5 * scores) ** 2 - 0.5) * curvature)
        above, below = (self._curvature(scores + side) for side in (_DIFFERENCE, -_DIFFERENCE))
        return np.asarray((above + below - 2 * curvature) / _DIFFERENCE**2)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def _curvature(self, scores: Array) -> Array:
        curvature = self.family.curvature(self.family_scores(scores), self.y, self.weights)
        return np.asarray(curvature.diagonal[0])


@dataclass(frozen=True, eq=False)
class OrdinalRows(GroupedRows):
    """Rows whose loss depends on the upper and the lower limit of their class, less the score."""

    family: Cumulative
    limits: Array = field(default_factory=lambda: np.zeros((2, 0)))

    def with_thresholds(self, thresholds: Array) -> "OrdinalRows":
        if (np.diff(thresholds) <= 0).any():
            raise FloatingPointError("The thresholds are out of order.")
        return replace(self, limits=limits(thresholds, self.y, OPEN))

    def family_scores(self, scores: Array) -> Array:
        return np.array([limit - scores for limit in self.limits])

    def interval(self, scores: Array) -> Interval:
        return Interval(*map(self.weighted, self.family.interval(self.family_scores(scores))))

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        interval = self.interval(scores)
        return -interval.residuals.sum(axis=0), interval.curvatures.sum(axis=0)

    def upper_curvature_slope(self, scores: Array) -> Array:
        """How the curvature in the score changes with the upper limit alone."""
        step = np.minimum(0.1 * (self.limits[0] - self.limits[1]), _DIFFERENCE)
        above, below = (
            replace(self, limits=self.limits + np.outer([side, 0], step))._curvature(scores)
            for side in (1, -1)
        )
        return np.asarray((above - below) / (2 * step))

    def threshold_gradient(self, in_upper: Array, in_score: Array) -> Array:
        """Raising both limits with the score changes nothing, which gives the lower's slope."""
        slopes = np.array([in_upper, -in_score - in_upper])
        return threshold_totals(self.y, self.family.n_thresholds, slopes)

    def threshold_information(self, scores: Array) -> tuple[Array, Array]:
        """Columns that the thresholds act like, and the information that those leave out."""
        _, _, (upper, lower), coupling = self.interval(scores)
        share, count = upper / (upper + lower + 1e-300), self.family.n_thresholds
        own = np.arange(count)[:, None]
        columns = -share * (self.y == own) - (1 - share) * (self.y == own + 1)
        widths = np.diff(np.eye(count), axis=0)
        by_class = np.bincount(self.y, coupling + share * lower, count + 1)[1:-1]
        return columns, widths.T * by_class @ widths


def _risks(scores: Array) -> Array:
    risks = np.negative(scores)
    np.exp(risks, out=risks)  # an overflow gives a risk of 0
    risks += 1
    return np.reciprocal(risks, out=risks)
