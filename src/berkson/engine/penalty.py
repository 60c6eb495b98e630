"""Penalties and bounds on the slopes."""

from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array


@dataclass(frozen=True)
class SlopePenalty:
    """sum_j l1_j |b_j| + l2_j / 2 b_j^2, with lower_j <= b_j <= upper_j, in the columns' units.

    Each field is a number or has one entry per column, without the intercept.
    """

    l1: float | Array = 0.0
    l2: float | Array = 0.0
    lower: float | Array | None = None
    upper: float | Array | None = None

    def __mul__(self, strength: float) -> "SlopePenalty":
        return SlopePenalty(self.l1 * strength, self.l2 * strength, self.lower, self.upper)

    @property
    def is_smooth(self) -> bool:
        return self.lower is None and self.upper is None and not np.count_nonzero(self.l1)

    def value(self, slopes: Array) -> float:
        return float(np.sum(self.l1 * np.abs(slopes) + 0.5 * self.l2 * slopes**2))


@dataclass(frozen=True, slots=True)
class PenaltyArrays:
    """A SlopePenalty for the solvers: l1 and l2 by column, and bounds by coefficient."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, penalty: SlopePenalty, n_scores: int, n_columns: int) -> "PenaltyArrays":
        def bound(slopes: float | Array | None, free: float) -> Array:
            by_column = with_intercept(free if slopes is None else slopes, free, n_columns)
            return np.repeat(by_column, n_scores).reshape((n_scores, n_columns), order="F")

        l1, l2 = (with_intercept(part, 0.0, n_columns) for part in (penalty.l1, penalty.l2))
        return cls(l1, l2, bound(penalty.lower, -np.inf), bound(penalty.upper, np.inf))

    def __mul__(self, strength: float) -> "PenaltyArrays":
        return PenaltyArrays(self.l1 * strength, self.l2 * strength, self.lower, self.upper)

    def columns(self, chosen: Array) -> "PenaltyArrays":
        lower, upper = (np.asfortranarray(bound[:, chosen]) for bound in (self.lower, self.upper))
        return PenaltyArrays(self.l1[chosen], self.l2[chosen], lower, upper)

    def pull_from_zero(self, gradient: Array) -> Array:
        """How hard the loss pulls each coefficient at zero in a direction that its bounds allow."""
        pull: Array = np.maximum(gradient * (self.lower < 0), -gradient * (self.upper > 0))
        return pull


def with_intercept(slopes: float | Array, intercept: float, n_columns: int) -> Array:
    """A field of a SlopePenalty as one value per coefficient."""
    values = np.empty(n_columns)
    values[0], values[1:] = intercept, slopes
    return values


def soft_threshold(value: float, threshold: float) -> float:
    """The minimiser of (b - value)^2 / 2 + threshold * |b|. Numba can compile it."""
    return max(value - threshold, 0.0) + min(value + threshold, 0.0)
