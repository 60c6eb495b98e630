"""What a transform may ask about a column of numbers, and the answers for one that is in memory.

`frequencies` says how many rows each value stands for (None: one), so that counted rows and
bootstrap resamples teach exactly what their copies would.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from berkson.engine.arrays import Array

Shares = Sequence[float] | Array


class Observed(Protocol):
    """A column's finite values, each counted with its frequency."""

    total: float

    def sum(self, function: Callable[[Array], Array]) -> Array:
        """The sum of `function(values)` along its last axis."""

    def quantiles(self, shares: Shares) -> Array: ...

    def distinct(self, enough: int | None = None) -> Array:
        """The distinct values in order. The search may stop once it has `enough` of them."""


class InMemory:
    def __init__(self, values: Array, frequencies: Array | None) -> None:
        usable = (
            np.isfinite(values) if frequencies is None else np.isfinite(values) & (frequencies > 0)
        )
        self.values = values[usable]
        self.frequencies = None if frequencies is None else frequencies[usable]
        self.total = float(len(self.values) if self.frequencies is None else self.frequencies.sum())

    def sum(self, function: Callable[[Array], Array]) -> Array:
        terms = function(self.values)
        return np.asarray(terms.sum(-1) if self.frequencies is None else terms @ self.frequencies)

    def quantiles(self, shares: Shares) -> Array:
        return quantiles(self.values, shares, self.frequencies)

    def distinct(self, enough: int | None = None) -> Array:
        if enough is not None and len(first := np.unique(self.values[:100])) >= enough:
            return first
        return np.unique(self.values)


def quantiles(x: Array, shares: Shares, frequencies: Array | None = None) -> Array:
    """Quantiles with linear interpolation, the default of NumPy and R."""
    total = len(x) if frequencies is None else frequencies.sum()
    return interpolate(shares, total, ranked(x, ranks_around(shares, total), frequencies))


def ranks_around(shares: Shares, total: float) -> Array:
    """(2, shares): the ranks, from 0, between whose values each quantile lies."""
    below = np.floor(np.asarray(shares) * max(total - 1, 0))
    return np.array([below, below + 1])


def interpolate(shares: Shares, total: float, values: Array) -> Array:
    """The quantiles, from the `values` at `ranks_around`."""
    low, high = values
    return np.asarray(low + np.asarray(shares) * max(total - 1, 0) % 1 * (high - low))


def ranked(x: Array, ranks: Array, frequencies: Array | None) -> Array:
    """The values at these ranks. A rank past the end gets the largest."""
    if frequencies is None:
        return np.sort(x).take(ranks.astype(np.intp), mode="clip")
    order = np.argsort(x)
    order = order[frequencies[order] > 0]
    return x[order].take(np.cumsum(frequencies[order]).searchsorted(ranks, "right"), mode="clip")
