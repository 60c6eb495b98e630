"""The held-out loss along a grid of strengths, and the strength that it recommends."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from berkson.engine.arrays import Array

Rule = Literal["min", "1se"]

STILL_FALLING = 1e-3  # relative fall in loss over a grid's last stretch that earns it another
_STRIDE = 4  # steps of the grid
_FLAT = 2e-4  # relative; a parabola dips at most an eighth of this between such neighbours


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


def next_step(steps: list[int], curve: Tuning, all_felt: int, last: int, limit: int) -> int | None:
    """The position on a grid to try after `steps`, at which the loss is `curve`; None to stop.

    The search goes at least as far as `all_felt`, and beyond `last` only for a clear gain.
    """
    mean, best, chosen, end = curve.mean, curve.best, curve.chosen, steps[-1]
    if end < last and (end < all_felt or best == len(steps) - 1):
        return min(end + _STRIDE, last)
    if chosen == 0 and steps[0] > 0:
        return max(steps[0] - _STRIDE, 0)
    if 0 < best == len(steps) - 1 and end < limit:
        before = np.interp(end - 2 * _STRIDE, steps, mean)
        if before - mean[-1] >= STILL_FALLING * abs(mean[-1]):
            return min(end + _STRIDE, limit)
    beside = [k for k in (best - 1, best + 1) if 0 <= k < len(steps)]
    # At the strongest penalty, a narrow dip may lie unseen beside a flat curve.
    is_flat = best > 0 and all(mean[k] - mean[best] < _FLAT * abs(mean[best]) for k in beside)
    gaps = [] if is_flat else [(best, k) for k in sorted(beside, key=mean.__getitem__)]
    if curve.rule == "1se" and chosen:
        gaps.append((chosen, chosen - 1))
    near, far = max(gaps, key=lambda gap: abs(steps[gap[0]] - steps[gap[1]]), default=(0, 0))
    return (steps[near] + steps[far]) // 2 if abs(steps[near] - steps[far]) > 1 else None


def summarise(strengths: Array, losses: Array, fold_weights: Array, rule: Rule) -> Tuning:
    """From `losses` (folds, strengths). The standard error is that of a mean of the folds."""
    mean = np.average(losses, axis=0, weights=fold_weights)
    variance = np.average((losses - mean) ** 2, axis=0, weights=fold_weights)
    error = np.sqrt(variance / max(len(losses) - 1, 1))
    return Tuning(
        tuple(strengths.tolist()), tuple(mean.tolist()), tuple(error.tolist()), len(losses), rule
    )
