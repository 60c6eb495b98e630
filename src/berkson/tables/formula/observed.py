"""What a transform may ask about the training values of an expression, wherever they are."""

from collections.abc import Callable, Sequence

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.quantiles import Shares, WeightedColumns, quantiles_of
from berkson.engine.storage.shards import Shards
from berkson.engine.storage.sums import ByKey
from berkson.errors import InputError

_MOST_DISTINCT = 2_000_000  # that are gathered from several pieces


class Observed:
    """One column's finite values. Counted rows and resamples teach what their copies would."""

    def __init__(self, pieces: Shards[WeightedColumns]) -> None:
        self._pieces = pieces.apply(_finite)
        self.total = float(self.sum(np.ones_like))
        if not self.total:
            raise InputError("no row has a finite value.")

    def sum(self, function: Callable[[Array], Array]) -> Array:
        """The sum of `function(values)` along its last axis."""
        return self._pieces.map_sum(_sum, function)

    def quantiles(self, shares: Shares) -> Array:
        return np.asarray(quantiles_of(self._pieces, shares)[0])

    def band_sizes(self, edges: Sequence[float] | Array) -> Array:
        """The rows below the first edge, then from each edge up to the next."""
        return self._pieces.map_sum(_band_sizes, edges)

    def distinct(self, enough: int | None = None) -> Array:
        """The distinct values in order. The search may stop once it has `enough` of them."""
        most = enough or (_MOST_DISTINCT if len(self._pieces) > 1 else None)
        values, _ = self._pieces.map_sum(_distinct, most).result()
        if enough is None and len(values) == most:
            raise InputError(
                "its values have too many ties, and too many others, for knots to be chosen while "
                "streaming. List the knots yourself."
            )
        return values


def _finite(column: WeightedColumns) -> WeightedColumns:
    (x,), frequencies = column
    usable = np.isfinite(x) if frequencies is None else np.isfinite(x) & (frequencies > 0)
    return WeightedColumns([x[usable]], None if frequencies is None else frequencies[usable])


def _sum(column: WeightedColumns, function: Callable[[Array], Array]) -> Array:
    (x,), frequencies = column
    return np.asarray(function(x).sum(-1) if frequencies is None else function(x) @ frequencies)


def _band_sizes(column: WeightedColumns, edges: Sequence[float] | Array) -> Array:
    (x,), frequencies = column
    return np.bincount(np.searchsorted(edges, x, "right"), frequencies, len(edges) + 1) * 1.0


def _distinct(column: WeightedColumns, enough: int | None) -> ByKey:
    (x,), _ = column
    values = np.unique(x[:100])
    if enough is None or len(values) < enough:
        values = np.unique(x)
    return ByKey(values, np.ones(len(values)), enough)
