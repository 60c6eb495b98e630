"""The binary loss as compiled loops.

The arithmetic is `logit_terms` itself, compiled.
"""

import numpy as np

from berkson.engine import vector_maths
from berkson.engine.arrays import Array, read_only
from berkson.engine.compiled import inlined, kernel
from berkson.engine.families.binary import logit_terms

_logit_terms = inlined(logit_terms)
NOTHING = read_only(np.empty(0))  # for absent weights or offsets, so that one version is compiled


def or_nothing(values: Array | None) -> Array:
    return NOTHING if values is None else read_only(np.ascontiguousarray(values, np.float64))


def value_and_residuals(scores: Array, y: Array, weights: Array | None) -> tuple[float, Array]:
    residuals = np.empty(scores.shape)
    return loss_and_residuals(
        scores[0], or_nothing(y), or_nothing(weights), residuals[0]
    ), residuals


@kernel
def loss_and_residuals(scores: Array, y: Array, weights: Array, residuals: Array) -> float:
    """Writes the weighted residuals, and returns the weighted loss."""
    total = 0.0
    for i in range(len(scores)):
        weight = weights[i] if len(weights) else 1.0
        row_loss, residual = _logit_terms(scores[i], y[i], vector_maths)
        total += weight * row_loss
        residuals[i] = weight * residual
    return total
