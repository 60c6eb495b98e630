"""The cost that a descent lowers, and the scaling of its steps.

The cost is the engine's objective divided by the total weight, so a learning rate means the same
for any number of rows. Standardising changes only the route: slope j steps as if its column were
centred and scaled, and the optimum, penalty included, stays where it was.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.penalty import SlopePenalty, with_intercept
from berkson.engine.solvers.empty_columns import without_empty_columns

# A typical p(1 - p) near a good fit. A column whose penalty curves more than its loss is scaled by
# the penalty instead; 0.003 to 0.02 did about equally well on text and on the cancer data.
TYPICAL_CURVATURE = 0.005
# Costs that differ by less than this share may differ by rounding alone.
ROUNDING = 1e-14
# On separated data a tuned rate could otherwise grow until it overflowed.
LARGEST_RATE = 1e12


@dataclass(frozen=True)
class Moments:
    """The weighted means and variances of the columns, over all the rows seen so far."""

    rows: int
    weight: float
    mean: Array
    variance: Array

    @classmethod
    def of(cls, data: Dataset) -> "Moments":
        filled, columns = without_empty_columns(data, False) or (data, slice(None))
        mean, variance = np.zeros((2, data.n_columns - 1))
        mean[columns], deviation = filled.moments()
        variance[columns] = deviation**2
        return cls(data.n_rows, data.total_weight, mean, variance)

    @cached_property
    def is_filled(self) -> Array:
        """Whether each column has held anything but zeros."""
        filled: Array = (self.mean != 0) | (self.variance != 0)
        return filled

    def __add__(self, other: "Moments") -> "Moments":
        weight, j = self.weight + other.weight, np.flatnonzero(self.is_filled | other.is_filled)
        share, apart = other.weight / weight, other.mean[j] - self.mean[j]
        mean, variance = np.zeros((2, len(self.mean)))
        mean[j] = self.mean[j] + share * apart
        variance[j] = (1 - share) * (self.variance[j] + share * apart**2) + share * other.variance[
            j
        ]
        return Moments(self.rows + other.rows, weight, mean, variance)


class DescentProblem:
    """Coefficients are (K, 1 + columns), for the columns less `shift`.

    Given the `start`, it leaves out the columns that are empty and whose slopes stay at 0.
    """

    def __init__(
        self,
        data: Dataset,
        penalty: SlopePenalty,
        moments: Moments,
        standardize: bool,
        start: Array | None = None,
    ) -> None:
        self._width, self._chosen = data.n_columns, None
        if start is not None and data.cost.is_sparse:
            needed = moments.is_filled | start[:, 1:].any(axis=0)
            if found := without_empty_columns(data, needed):
                data, columns = found
                self._chosen = np.append(0, columns + 1)
                moments = replace(
                    moments, mean=moments.mean[columns], variance=moments.variance[columns]
                )
        self.data, self.moments, self.standardize = data, moments, standardize
        self.penalty = penalty * (1 / data.total_weight)
        self.l1 = with_intercept(self.penalty.l1, 0.0, data.n_columns)
        self.l2 = with_intercept(self.penalty.l2, 0.0, data.n_columns)

        mean, variance = moments.mean, moments.variance
        self.shift = mean * (standardize and data.intercept)
        if sparse.issparse(data.X):
            # Centring fills a column in. It matters only where the column is over half full anyway.
            self.shift[mean**2 <= variance] = 0.0
        squares = variance + (mean - self.shift) ** 2
        squares[squares <= (ROUNDING * mean) ** 2] = 0.0
        self.mean_squares = with_intercept(squares, float(data.intercept), data.n_columns)
        self._beyond_engine = self.shift - data.shift

    def scales(self, curvature: float) -> Array:
        """1 / variance, roughly, and 0 for a coefficient that the cost does not depend on."""
        spread = self.mean_squares + self.l2 / curvature
        scales: Array = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return scales

    def step_scales(self, curvature: float) -> Array:
        """The factor on the learning rate for each coefficient."""
        if self.standardize:
            return self.scales(curvature)
        return with_intercept(1.0, float(self.data.intercept), self.data.n_columns)

    def from_original(self, coef: Array) -> Array:
        return _moved(coef if self._chosen is None else coef[:, self._chosen], self.shift)

    def to_original(self, coef: Array) -> Array:
        """Also takes a stack of coefficients."""
        if self._chosen is None:
            return _moved(coef, -self.shift)
        original = np.zeros((*coef.shape[:-1], self._width))
        original[..., self._chosen] = _moved(coef, -self.shift)
        return original

    def at(self, coef: Array) -> "Iterate":
        parts = self.data.map(_loss, _moved(coef, -self._beyond_engine))
        cost = sum(value for value, _ in parts) / self.data.total_weight
        residuals = np.concatenate([residuals for _, residuals in parts], axis=1)
        return Iterate(self, coef, cost + self.penalty.value(coef[:, 1:]), residuals)

    def loss_gradient(self, residuals: Array) -> Array:
        gradient: Array = self.data.map_sum(_gradient, residuals) / self.data.total_weight
        gradient[:, 1:] -= gradient[:, :1] * self._beyond_engine
        return gradient

    def step(self, point: "Iterate", rates: Array) -> Array:
        """The textbook's update: down the smooth part's gradient, then L1's shrinkage."""
        return _shrunk(point.coef - rates * point.gradient, rates * self.l1)


@dataclass
class Iterate:
    """Coefficients and their cost. The gradient takes another pass, so it waits until needed."""

    problem: DescentProblem
    coef: Array
    cost: float
    residuals: Array  # weighted, (K, rows)

    @cached_property
    def loss_gradient(self) -> Array:
        return self.problem.loss_gradient(self.residuals)

    @property
    def gradient(self) -> Array:
        """Of the loss and the L2 penalty."""
        gradient: Array = self.loss_gradient + self.problem.l2 * self.coef
        return gradient

    def steepness(self) -> float:
        """The cost's steepest slope along one standardised coefficient; 0 only at the optimum."""
        l1, gradient = self.problem.l1, self.gradient
        slopes = np.where(self.coef == 0, _shrunk(gradient, l1), gradient + l1 * np.sign(self.coef))
        return float(np.sqrt(np.max(slopes**2 * self.problem.scales(TYPICAL_CURVATURE))))

    def is_below(self, cost: float) -> bool:
        """False for NaN, and true for a tie within rounding."""
        return self.cost <= cost * (1 + ROUNDING)


def _loss(chunk: Chunk, coef: Array) -> tuple[float, Array]:
    # The usual start, all zeros, needs no pass over the columns.
    scores = chunk.scores(coef) if coef.any() else np.zeros((len(coef), len(chunk.y)))
    return chunk.family.value_and_residuals(scores, chunk.y, chunk.weights)


def _gradient(chunk: Chunk, residuals: Array) -> Array:
    return chunk.block.transposed_times(residuals[:, chunk.rows])


def _moved(coef: Array, shift: Array) -> Array:
    """The coefficients that give the same scores on columns less `shift`."""
    moved = coef.copy()
    moved[..., 0] += coef[..., 1:] @ shift
    return moved


def _shrunk(values: Array, thresholds: Array) -> Array:
    """`soft_threshold` for arrays."""
    shrunk: Array = values - np.clip(values, -thresholds, thresholds)
    return shrunk
