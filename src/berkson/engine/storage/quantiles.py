"""Exact quantiles, interpolated as in NumPy and R, of columns that may be in pieces.

One piece is sorted, or if long only partitioned around the wanted ranks (quickselect). Several are
never brought together: each pass counts a column's values in narrow bins, and the next looks only
inside the bin that holds the wanted rank. Once a bin holds few enough values, they are fetched. Two
such passes usually suffice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from berkson.engine.arrays import Array, in_blocks
from berkson.engine.storage.shards import Shards
from berkson.engine.storage.sums import Several
from berkson.engine.threads import parallel_map

Shares = Sequence[float] | Array

_ROWS_FOR_SELECTION = 50_000
_BINS_IN_A_PASS = 200_000
_VALUES_FETCHED = 2_000_000  # in a pass
_SHARE_FETCHED = 0.01  # of a column, at most


class WeightedColumns(NamedTuple):
    values: Sequence[Array]  # NaN is a gap
    frequencies: Array | None  # how many rows each row stands for


def quantiles(x: Array, shares: Shares, frequencies: Array | None = None) -> Array:
    """Of one column without gaps or, if there are no frequencies, of each along the last axis."""
    total = x.shape[-1] if frequencies is None else frequencies.sum()
    if not total:
        return np.full((*x.shape[:-1], len(shares)), np.nan)
    ranks, fractions = _ranks_around(shares, total)
    return _between(_ranked(x, ranks, frequencies), fractions)


def quantiles_of(pieces: Shards[WeightedColumns], shares: Shares) -> Array:
    """(columns, shares). A column that has only gaps gets NaN."""
    if len(pieces) == 1:
        return pieces.map_sum(_by_sorting, shares)
    extents = pieces.map_sum(_extents)
    ranks, fractions = _ranks_around(shares, extents.totals[:, None])
    found, slots = np.full(ranks.shape, np.nan), np.arange(ranks.shape[1])
    searches = [extents.search(j, j, slots, ranks[j]) for j, n in enumerate(extents.sizes) if n]
    while searches := _unsettled(searches, found):
        n_bins = int(np.clip(_BINS_IN_A_PASS // len(searches), 64, 4096))
        few = min(_VALUES_FETCHED / len(searches), max(1000, _SHARE_FETCHED * extents.sizes[0]))
        asked = [(s.column, s.low, s.high, n_bins * (s.size > few)) for s in searches]
        narrower = []
        for search, reply in zip(searches, pieces.map_sum(_look, asked), strict=True):
            if isinstance(reply, _Bins):
                narrower += _narrowed(search, reply)
            else:
                values, weights = zip(*reply, strict=True)
                frequencies = None if weights[0] is None else np.concatenate(weights)
                answers = _ranked(np.concatenate(values), search.ranks, frequencies)
                found[search.column, search.slots] = answers
        searches = narrower
    return _between(found, fractions)


def _ranks_around(shares: Shares, total: float | Array) -> tuple[Array, Array]:
    """The ranks, from 0, below each quantile and then those above; and how far it lies between."""
    below, fractions = np.divmod(np.asarray(shares) * np.maximum(total - 1, 0), 1)
    return np.concatenate([below, below + 1], axis=-1), fractions


def _between(values: Array, fractions: Array) -> Array:
    low, high = values[..., : fractions.shape[-1]], values[..., fractions.shape[-1] :]
    return np.asarray(low + fractions * (high - low))


def _ranked(x: Array, ranks: Array, frequencies: Array | None) -> Array:
    """The values at these ranks. A rank past the end gets the largest."""
    if frequencies is None and x.shape[-1] > _ROWS_FOR_SELECTION and ranks.size <= 20:
        x = x.copy()
        for column in np.atleast_2d(x):
            _select(column, np.unique(ranks.astype(np.intp).clip(0, len(column) - 1)))
    else:
        x, frequencies = _in_order(x, frequencies)
    if frequencies is not None:
        ranks = np.cumsum(frequencies).searchsorted(ranks, "right")
    return x.take(ranks.astype(np.intp), axis=-1, mode="clip")


def _select(x: Array, ranks: Array) -> None:
    """Put the values of these ascending ranks in place. NumPy vectorises only one rank a call."""
    if not len(ranks):
        return
    rank = int(ranks[np.abs(ranks - len(x) // 2).argmin()]) if ranks[0] else 0
    if rank in (0, len(x) - 1):  # beside a rank that is already in place
        extreme = int(x.argmax() if rank else x.argmin())
        x[[rank, extreme]] = x[[extreme, rank]]
    else:
        x.partition(rank)
    _select(x[:rank], ranks[ranks < rank])
    _select(x[rank + 1 :], ranks[ranks > rank] - rank - 1)


def _in_order(x: Array, frequencies: Array | None) -> tuple[Array, Array | None]:
    if frequencies is None:
        return np.sort(x), None
    order = np.argsort(x)
    order = order[frequencies[order] > 0]
    return x[order], frequencies[order]


def _present(x: Array, frequencies: Array | None) -> tuple[Array, Array | None]:
    if not (gaps := np.isnan(x)).any():
        return x, frequencies
    return x[~gaps], None if frequencies is None else frequencies[~gaps]


def _by_sorting(columns: WeightedColumns, shares: Shares) -> Array:
    def of_block(block: Array) -> Array:
        if columns.frequencies is None and not np.isnan(block).any():
            return quantiles(block, shares)
        present = (_present(x, columns.frequencies) for x in block)
        return np.array([quantiles(x, shares, frequencies) for x, frequencies in present])

    return np.concatenate(parallel_map(of_block, (block for _, block in in_blocks(columns.values))))


class _Search(NamedTuple):
    column: int
    low: float
    high: float
    size: int
    slots: Array  # which of the column's answers it finds
    ranks: Array  # theirs, among the values from low to high


@dataclass
class _Bins:
    """For each of some sets of values: its range, its size and the sum of its frequencies."""

    lows: Array
    highs: Array
    sizes: Array
    totals: Array

    def __iadd__(self, other: "_Bins") -> Self:
        self.lows = np.minimum(self.lows, other.lows)
        self.highs = np.maximum(self.highs, other.highs)
        self.sizes, self.totals = self.sizes + other.sizes, self.totals + other.totals
        return self

    def search(self, k: int, column: int, slots: Array, ranks: Array) -> _Search:
        return _Search(column, self.lows[k], self.highs[k], self.sizes[k], slots, ranks)


def _extents(columns: WeightedColumns) -> _Bins:
    """A bin for each whole column."""
    found = []
    for x, frequencies in (_present(x, columns.frequencies) for x in columns.values):
        total = len(x) if frequencies is None else frequencies.sum()
        found.append((x.min(initial=np.inf), x.max(initial=-np.inf), len(x), total))
    return _Bins(*np.array(found).T)


def _unsettled(searches: list[_Search], found: Array) -> list[_Search]:
    """A search that is left with one value has found it."""
    for search in searches:
        found[search.column, search.slots] = search.low
    return [search for search in searches if search.low < search.high]


def _narrowed(search: _Search, bins: _Bins) -> list[_Search]:
    filled = np.flatnonzero(bins.sizes)
    ends = np.cumsum(bins.totals[filled])
    homes = np.minimum(ends.searchsorted(search.ranks, "right"), len(filled) - 1)
    searches = []
    for home in np.unique(homes):
        here = homes == home
        ranks = search.ranks[here] - (ends[home - 1] if home else 0.0)
        searches.append(bins.search(int(filled[home]), search.column, search.slots[here], ranks))
    return searches


def _look(columns: WeightedColumns, asked: list[tuple[int, float, float, int]]) -> Several:
    """For each range asked for, its bins or, if it is to have none, its values."""
    replies, current = Several(), -1
    for column, low, high, n_bins in asked:
        if column != current:  # gaps sort last, past every range
            values, frequencies = _in_order(columns.values[column], columns.frequencies)
            current = column
        run = slice(values.searchsorted(low), values.searchsorted(high, "right"))
        inside = values[run].copy(), None if frequencies is None else frequencies[run].copy()
        replies.append(_binned(*inside, low, high, n_bins) if n_bins else [inside])
    return replies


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
