"""The judge's own objective, which shares no code with any contender."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from benchmarks.data import Data


def penalised_loss(data: Data, coef: Any, intercept: Any, *, l1: float, l2: float) -> float:
    """Summed log loss + l1 |coef|_1 + l2/2 |coef|^2, in float64. `coef` has one row if binary."""
    X, y = data
    coef = np.atleast_2d(np.asarray(coef, float))
    scores = X @ coef.T + np.asarray(intercept, float)
    if len(coef) == 1:
        loss = np.logaddexp(0, (1 - 2 * y) * scores[:, 0])
    else:
        loss = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
    return float(loss.sum() + l1 * np.abs(coef).sum() + l2 / 2 * np.square(coef).sum())


def lowest(*objectives: list[float]) -> list[float]:
    """Fit by fit, the least of the objectives that are known."""
    return [float(np.nanmin(values)) for values in zip(*filter(None, objectives), strict=True)]


def gap(objective: list[float], optimum: list[float]) -> float | None:
    """The largest relative excess over the optimum, among a workload's fits."""
    return float(np.max(np.divide(objective, optimum) - 1)) if objective else None
