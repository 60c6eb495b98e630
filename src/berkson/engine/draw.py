"""Importance sampling of rows, the same on every run."""

from functools import cache

import numpy as np

from berkson.engine.arrays import Array


@cache
def _thresholds(length: int) -> Array:
    """Evenly spread numbers in (0, 1) with no period, so that no order of rows biases a sample."""
    return (np.arange(1, length + 1) * 0.6180339887498949) % 1.0


def draw(importance: Array, quantum: float) -> tuple[Array, Array]:
    """About one row for each `quantum` of importance, and unbiased stand-ins for theirs."""
    thresholds = _thresholds(1 << len(importance).bit_length())[: len(importance)]
    rows = np.flatnonzero(importance > quantum * thresholds)
    return rows, np.maximum(importance[rows], quantum)
