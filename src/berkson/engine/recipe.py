"""A penalty as users describe it, which becomes numbers once the rows are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.penalty import SlopePenalty
from berkson.errors import InputError


@dataclass(frozen=True)
class PenaltyRecipe:
    l1_ratio: float
    factors: float | Array = 1.0
    lower: float | Array | None = None
    upper: float | Array | None = None
    standardize: bool = False
    mean_loss: bool = False  # glmnet's scale: against the mean loss, with factors that average 1
    scales: Array | None = None  # by column: what replaces its standard deviation, or NaN

    def spread(self, data: Dataset) -> float | Array:
        """What each slope is multiplied by before it is penalised, so that X is never rescaled."""
        if not self.standardize:
            return 1.0
        deviation = data.moments()[1]
        spread = np.where(deviation > 0, deviation, 1.0)  # a constant column stays penalised, so 0
        return (
            spread if self.scales is None else np.where(np.isnan(self.scales), spread, self.scales)
        )

    def unit(self, data: Dataset, spread: float | Array | None = None) -> SlopePenalty:
        """The penalty at strength 1. Pass `spread` if it is known, to save a pass."""
        size, spread = self.factors, self.spread(data) if spread is None else spread
        if self.mean_loss:
            size = size * data.total_weight / (float(np.mean(size)) or 1.0)
        l1 = self.l1_ratio * size * spread if self.l1_ratio > 0 else 0.0
        l2 = (1 - self.l1_ratio) * size * spread**2 if self.l1_ratio < 1 else 0.0
        return SlopePenalty(l1, l2, self.lower, self.upper)


def check_columnwise(
    columns: Sequence[object], factors: Any, lower: Any, upper: Any
) -> tuple[Any, Any, Any]:
    """Penalty factors and bounds as a PenaltyRecipe takes them, from None, numbers or vectors.

    `columns` are the names or numbers by which an error refers to them.
    """
    if factors is None and lower is None and upper is None:
        return 1.0, None, None
    factors = _per_column(factors, 1.0, len(columns), "penalty_factor")
    lower = _per_column(lower, -np.inf, len(columns), "lower")
    upper = _per_column(upper, np.inf, len(columns), "upper")
    if not (usable := np.isfinite(factors) & (factors >= 0)).all():
        j = int(np.argmin(usable))
        raise InputError(
            f"penalty_factor is {factors[j]} for column {columns[j]!r}. Give a finite number, "
            "0 or more; to leave a column out, make both its bounds 0."
        )
    if not (usable := (lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        j = int(np.argmin(usable))
        raise InputError(
            f"No coefficient lies between lower={lower[j]} and upper={upper[j]} for column "
            f"{columns[j]!r}. Give lower <= upper, with -inf and inf for no bound."
        )
    bounds = [bound if np.isfinite(bound).any() else None for bound in (lower, upper)]
    return factors, bounds[0], bounds[1]


def _per_column(values: Any, default: float, n_columns: int, name: str) -> Array:
    try:
        return np.full(n_columns, np.asarray(default if values is None else values, np.float64))
    except (ValueError, TypeError):
        raise InputError(
            f"{name} must be a number, or {n_columns} numbers: one for each column of X."
        ) from None


def check_grid(values: Any, name: str) -> Array:
    """Strengths, or their inverses, that the user chose."""
    try:
        grid = np.array(values, np.float64, ndmin=1)
    except (ValueError, TypeError):
        grid = np.empty(0)
    if grid.ndim != 1 or not len(grid) or not (grid >= 0).all():
        raise InputError(f"{name} must be a list of numbers, none negative. Got {values!r}.")
    return grid
