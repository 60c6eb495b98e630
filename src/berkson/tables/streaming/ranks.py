"""Exact quantiles of columns that are in pieces, without bringing the pieces together.

Each pass counts a column's values in narrow bins, and the next looks only inside the bin that holds
the wanted rank. Once a bin holds few enough values, they are fetched. Two passes usually suffice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.shards import Shards
from berkson.engine.storage.sums import Several
from berkson.tables.formula.observed import Shares, interpolate, ranked, ranks_around

Column = tuple[Array, Array | None]  # finite values, and their frequencies

_BINS_IN_A_PASS = 200_000
_VALUES_FETCHED = 2_000_000  # in a pass
_SHARE_FETCHED = 0.01  # of a column, at most


@dataclass
class Extent:
    """The range of a column's values, their number, and the sum of their frequencies."""

    low: float
    high: float
    n_values: int
    total: float

    @classmethod
    def of(cls, values: Array, frequencies: Array | None) -> "Extent":
        total = len(values) if frequencies is None else frequencies.sum()
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        return cls(float(low), float(high), len(values), float(total))

    def __iadd__(self, other: "Extent") -> Self:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.n_values += other.n_values
        self.total += other.total
        return self


@dataclass
class _Search:
    column: int
    extent: Extent
    slots: Array  # which of the column's answers it finds
    ranks: Array  # theirs, within the extent


@dataclass
class _Bins:
    lows: Array
    highs: Array
    sizes: Array
    totals: Array

    def __iadd__(self, other: "_Bins") -> Self:
        self.lows, self.highs = (
            np.minimum(self.lows, other.lows),
            np.maximum(self.highs, other.highs),
        )
        self.sizes, self.totals = self.sizes + other.sizes, self.totals + other.totals
        return self


def quantiles_of(
    columns: Shards[Sequence[Column]], extents: Sequence[Extent], shares: Shares
) -> list[Array]:
    """The quantiles of each column, none of which is empty."""
    ranks = [ranks_around(shares, extent.total).ravel() for extent in extents]
    found = np.empty((len(extents), 2 * len(shares)))
    searches = [_Search(j, e, np.arange(found.shape[1]), ranks[j]) for j, e in enumerate(extents)]
    while searches := _unsettled(searches, found):
        n_bins = int(np.clip(_BINS_IN_A_PASS // len(searches), 64, 4096))
        few = min(_VALUES_FETCHED / len(searches), max(1000, _SHARE_FETCHED * extents[0].n_values))
        asked = [
            (s.column, s.extent.low, s.extent.high, n_bins * (s.extent.n_values > few))
            for s in searches
        ]
        narrower = []
        for search, reply in zip(searches, columns.map_sum(_look, asked), strict=True):
            if isinstance(reply, _Bins):
                narrower += _narrowed(search, reply)
            else:
                values, weights = zip(*reply, strict=True)
                frequencies = None if weights[0] is None else np.concatenate(weights)
                answers = ranked(np.concatenate(values), search.ranks, frequencies)
                found[search.column, search.slots] = answers
        searches = narrower
    pairs = zip(extents, found, strict=True)
    return [interpolate(shares, extent.total, own.reshape(2, -1)) for extent, own in pairs]


def _unsettled(searches: list[_Search], found: Array) -> list[_Search]:
    """A search that is left with one value has found it."""
    for search in searches:
        found[search.column, search.slots] = search.extent.low
    return [search for search in searches if search.extent.low < search.extent.high]


def _narrowed(search: _Search, bins: _Bins) -> list[_Search]:
    filled = np.flatnonzero(bins.sizes)
    ends = np.cumsum(bins.totals[filled])
    homes = np.minimum(ends.searchsorted(search.ranks, "right"), len(filled) - 1)
    searches = []
    for home in np.unique(homes):
        k, here = int(filled[home]), homes == home
        extent = Extent(bins.lows[k], bins.highs[k], bins.sizes[k], bins.totals[k])
        ranks = search.ranks[here] - (ends[home - 1] if home else 0.0)
        searches.append(_Search(search.column, extent, search.slots[here], ranks))
    return searches


def _look(columns: Sequence[Column], asked: list[tuple[int, float, float, int]]) -> Several:
    """For each range asked for, its bins or, if it is to have none, its values."""
    replies, current = Several(), -1
    for column, low, high, n_bins in asked:
        if column != current:
            current, (values, frequencies) = column, _in_order(*columns[column])
        run = slice(values.searchsorted(low), values.searchsorted(high, "right"))
        inside = values[run].copy(), None if frequencies is None else frequencies[run].copy()
        replies.append(_binned(*inside, low, high, n_bins) if n_bins else [inside])
    return replies


def _in_order(values: Array, frequencies: Array | None) -> Column:
    if frequencies is None:
        return np.sort(values), None
    order = np.argsort(values)
    return values[order], frequencies[order]


def _binned(values: Array, frequencies: Array | None, low: float, high: float, count: int) -> _Bins:
    steps = np.arange(1, count) / count
    # The least and greatest values never share a bin, so every pass gains something.
    edges = np.sort(np.clip(low * (1 - steps) + high * steps, low, np.nextafter(high, low)))
    cuts = np.concatenate([[0], values.searchsorted(edges, "right"), [len(values)]])
    sizes = np.diff(cuts)
    filled = np.flatnonzero(sizes)
    lows, highs, totals = np.full(count, np.inf), np.full(count, -np.inf), sizes.astype(np.float64)
    lows[filled], highs[filled] = values[cuts[filled]], values[cuts[filled + 1] - 1]
    if frequencies is not None and len(filled):
        totals[filled] = np.add.reduceat(frequencies, cuts[filled])
    return _Bins(lows, highs, sizes, totals)
