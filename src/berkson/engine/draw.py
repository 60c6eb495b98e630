"""Importance sampling of rows, the same on every run."""

from functools import cache
from typing import Any

import numpy as np

from berkson.engine.arrays import Array, namespace


def _thresholds(length: int, xp: Any = np, device: Any = None) -> Array:
    """Evenly spread numbers in (0, 1) with no period, so that no order of rows biases a sample."""
    steps: Array = xp.arange(1, length + 1, dtype=xp.float64, device=device)
    return (steps * 0.6180339887498949) % 1.0


_kept_thresholds = cache(_thresholds)


def draw(importance: Array, quantum: float) -> tuple[Array, Array]:
    """About one row for each `quantum` of importance, and their sampling weights."""
    xp, length = namespace(importance), importance.shape[0]
    if xp is np:
        thresholds = _kept_thresholds(1 << length.bit_length())[:length]
    else:
        thresholds = _thresholds(length, xp, importance.device)
    rows = xp.nonzero(importance > quantum * thresholds)[0]
    return rows, xp.maximum(xp.take(importance, rows), quantum)
