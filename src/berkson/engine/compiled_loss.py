"""The binary loss as compiled loops, for problems large enough to repay loading Numba.

The arithmetic is `loss.binary_terms` itself, compiled.
"""

import numpy as np

from berkson.engine import loss, vector_maths
from berkson.engine.arrays import Array, read_only
from berkson.engine.compiled import kernel

_binary_terms = vector_maths.inlined(loss.binary_terms)
NOTHING = read_only(np.empty(0))  # for absent weights or offsets, so that one version is compiled


def or_nothing(values: Array | None) -> Array:
    return NOTHING if values is None else read_only(np.ascontiguousarray(values, np.float64))


class CompiledBinaryLoss(loss.Loss):
    def __init__(self) -> None:
        super().__init__(2)

    def value_and_residuals(
        self, scores: Array, y: Array, weights: Array | None
    ) -> tuple[float, Array]:
        residuals = y.astype(np.float64)[None, :]
        return outcomes_to_residuals(scores[0], residuals[0], or_nothing(weights)), residuals


@kernel
def outcomes_to_residuals(scores: Array, y: Array, weights: Array) -> float:
    """Overwrites `y` with the weighted residuals, and returns the weighted loss."""
    total = 0.0
    if len(weights):
        for i in range(len(scores)):
            row_loss, residual = _binary_terms(scores[i], y[i], vector_maths)
            total += weights[i] * row_loss
            y[i] = weights[i] * residual
    else:
        for i in range(len(scores)):
            row_loss, y[i] = _binary_terms(scores[i], y[i], vector_maths)
            total += row_loss
    return total
