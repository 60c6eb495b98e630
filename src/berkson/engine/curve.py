"""The held-out loss along a grid of strengths, and the strength that it recommends."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from berkson.engine.arrays import Array

Rule = Literal["min", "1se"]


@dataclass(frozen=True)
class Tuning:
    strengths: tuple[float, ...]  # strongest first
    mean: tuple[float, ...]  # held-out loss
    standard_error: tuple[float, ...]
    n_folds: int
    rule: Rule

    @property
    def best(self) -> int:
        """The position of the least loss; on a tie, the strongest penalty."""
        return int(np.argmin(self.mean))

    @property
    def within_one_error(self) -> int:
        """The position of the strongest penalty within a standard error of the least loss."""
        ceiling = self.mean[self.best] + self.standard_error[self.best]
        return int(np.argmax(np.array(self.mean) <= ceiling))

    @property
    def chosen(self) -> int:
        return self.best if self.rule == "min" else self.within_one_error

    def edge_notice(self, grid_argument: str) -> str | None:
        if len(self.strengths) > 1 and self.best == 0:
            return (
                "Cross-validation did best at the edge of its grid, with the strongest penalty. "
                f"The predictors may carry no signal; if not, widen the grid with {grid_argument}."
            )
        if 0 < self.best == len(self.strengths) - 1 and self.strengths[-1] > 0:
            return (
                "Cross-validation did best at the edge of its grid, with the weakest penalty. "
                f"These data may need no penalty; to try weaker ones, set {grid_argument}."
            )
        return None


def summarise(strengths: Array, losses: Array, fold_weights: Array, rule: Rule) -> Tuning:
    """From `losses` (folds, strengths). The standard error is that of a mean of the folds."""
    mean = np.average(losses, axis=0, weights=fold_weights)
    variance = np.average((losses - mean) ** 2, axis=0, weights=fold_weights)
    error = np.sqrt(variance / max(len(losses) - 1, 1))
    return Tuning(
        tuple(strengths.tolist()), tuple(mean.tolist()), tuple(error.tolist()), len(losses), rule
    )
