"""From linear predictors to probabilities, for prediction and effects: the link, in one place.

Scores have the classes on the first axis: one row if the outcome is binary, else one for each.
"""

import numpy as np

from berkson.engine import loss
from berkson.engine.arrays import Array


def probabilities(scores: Array) -> Array:
    """The probability that goes with each score. A row's never depends on the other rows."""
    if len(scores) == 1:
        return np.asarray(loss.sigmoid(scores))
    relative = np.exp(scores - scores.max(axis=0))
    return np.asarray(relative / sum(relative))  # NumPy's own sum rounds differently in a batch


def with_jacobian(scores: Array) -> tuple[Array, Array]:
    """The probabilities (K, ...), and their derivatives in the scores (K, K, ...)."""
    probability = probabilities(scores)
    identity = np.eye(len(scores)).reshape(2 * scores.shape[:1] + (1,) * (scores.ndim - 1))
    return probability, probability[:, None] * (identity - probability)


def slopes_with_jacobian(scores: Array, rates: Array) -> tuple[Array, Array]:
    """How fast the probabilities change if the scores do at `rates`, and that in the scores."""
    probability, jacobian = with_jacobian(scores)
    relative = rates - np.sum(probability * rates, axis=0)
    slope = probability * relative
    return slope, jacobian * relative[:, None] - probability[:, None] * slope


def on_interval_scale(scores: Array) -> tuple[Array, Array | None]:
    """Each class's log odds against the rest, and their Jacobian (K, K, rows), or None for 1."""
    if len(scores) == 1:
        return scores, None
    own = np.eye(len(scores), dtype=bool)[:, :, None]
    others = np.where(own, -np.inf, scores[:, None])  # (class, left out, rows)
    return scores - np.logaddexp.reduce(others), (own - probabilities(others)).swapaxes(0, 1)


def from_interval_scale(values: Array) -> Array:
    return np.asarray(loss.sigmoid(values))
