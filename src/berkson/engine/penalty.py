"""Penalties and bounds on the slopes."""

from dataclasses import dataclass, replace

import numpy as np

from berkson.engine.arrays import Array


@dataclass(frozen=True)
class Penalty:
    """sum_j l1_j |b_j| + l2_j / 2 b_j^2, with lower_j <= b_j <= upper_j, in the columns' units.

    Each field is a number or has one entry per column, without the intercept.
    """

    l1: float | Array = 0.0
    l2: float | Array = 0.0
    lower: float | Array | None = None
    upper: float | Array | None = None

    def __mul__(self, strength: float) -> "Penalty":
        return replace(self, l1=self.l1 * strength, l2=self.l2 * strength)

    @property
    def is_smooth(self) -> bool:
        return self.lower is None and self.upper is None and not np.count_nonzero(self.l1)

    def value(self, slopes: Array) -> float:
        return float(np.sum(self.l1 * np.abs(slopes) + 0.5 * self.l2 * slopes**2))


def with_intercept(slopes: float | Array, intercept: float, n_columns: int) -> Array:
    """A field of a Penalty as one value per coefficient."""
    values = np.empty(n_columns)
    values[0], values[1:] = intercept, slopes
    return values


def soft_threshold(value: float, threshold: float) -> float:
    """The minimiser of (b - value)^2 / 2 + threshold * |b|. Numba can compile it."""
    return max(value - threshold, 0.0) + min(value + threshold, 0.0)
