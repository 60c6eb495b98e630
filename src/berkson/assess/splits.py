"""Folds that the data define: later periods (forward chaining), or sites left out one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from berkson.assess.cases import Cases
from berkson.assess.plan import check_whole
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.formula.expression import level_number
from berkson.tables.reading.columns import Factor, Numbers, TypedColumn, label
from berkson.tables.reading.options import CLUSTERS
from berkson.tables.reading.source import Source
from berkson.tables.sample import Sample

PERIODS = 5
MOST_FOLDS = 200


@dataclass(frozen=True)
class Holdout:
    method: str  # "time" or "site"
    column: str
    codes: Array  # each row's fold; -1 for those that are only trained on
    names: Sequence[str]

    @property
    def description(self) -> str:
        if self.method == "site":
            return f"leaving out each of the {len(self.names)} values of {self.column} in turn"
        return f"predicting each later period of {self.column} from all the rows before it"

    @property
    def target(self) -> str:
        return "at a new site" if self.method == "site" else "on later data"

    def counts(self, cases: Cases, folds: range) -> tuple[Array, Array]:
        """(folds, cases): the individuals that are trained on, and those that are held out."""
        codes, numbers = self.codes[cases.rows], np.array(folds)[:, None]
        trained = codes != numbers if self.method == "site" else codes < numbers
        return trained * cases.counts, (codes == numbers) * cases.counts

    def training_share(self, cases: Cases) -> float:
        """Of the data, that which the refit behind an average prediction had."""
        shares = np.bincount(self.codes[cases.rows] + 1, cases.counts) / cases.counts.sum()
        trained = 1 - shares[1:] if self.method == "site" else np.cumsum(shares)[:-1]
        return float(np.average(trained, weights=shares[1:]))


def read_split(
    source: Source, sample: Sample, time: str | None, site: str | None, folds: int | None
) -> Holdout | None:
    if time is not None and site is not None:
        raise InputError("Give time or site, not both: each is a validation of its own.")
    for role, name in (("time", time), ("site", site)):
        if not isinstance(name, str | None):
            raise InputError(f"{role} must be the name of a column, not a {type(name).__name__}.")
    if time is not None:
        check_whole("folds", folds := PERIODS if folds is None else folds, 1, MOST_FOLDS)
        return _periods(source, sample, time, folds)
    if site is not None and folds is not None:
        raise InputError("folds does not go with site, which makes one fold of each site.")
    return None if site is None else _sites(source, sample, site)


def _sites(source: Source, sample: Sample, name: str) -> Holdout:
    column = _complete(source, sample, name, source.read({name: CLUSTERS})[name])
    column = column if isinstance(column, Factor) else column.as_factor()
    present, codes = np.unique(column.codes[sample.rows], return_inverse=True)
    if not 2 <= len(present) <= MOST_FOLDS:
        raise InputError(
            f"Leaving out one site at a time needs from 2 to {MOST_FOLDS} sites, and column "
            f"{name!r} has {len(present):,}. For many small groups, fit with cluster instead."
        )
    return Holdout("site", name, codes, [column.levels[code] for code in present])


def _periods(source: Source, sample: Sample, name: str, n_periods: int) -> Holdout:
    """The later half of the rows, in periods of about equal size. One time is never divided."""
    column = source.inspect([name])[name]
    cells: Array
    if isinstance(column, Numbers) and not column.problems:
        times = cells = column.values[sample.rows]
    else:
        column = source.read([name], categorical=[name])[name]
        assert isinstance(column, Factor)
        cells = column.codes[sample.rows]
        times = _times_of_levels(name, column)[cells]
    _complete(source, sample, name, column)
    distinct, first = np.unique(times, return_index=True)
    if len(distinct) < 2:
        raise InputError(f"Column {name!r} has one time in every row used, so none is later.")
    shares = 0.5 + 0.5 * np.arange(n_periods) / n_periods
    ends = np.quantile(times, shares, weights=sample.counts, method="inverted_cdf")
    edges = np.unique(np.searchsorted(distinct, ends).clip(max=len(distinct) - 2))

    def text(place: int) -> str:
        cell = cells[first[place]]
        return column.levels[cell] if isinstance(column, Factor) else label(float(cell))

    spans = pairwise([*edges, len(distinct) - 1])
    names = [" to ".join(dict.fromkeys([text(end + 1), text(last)])) for end, last in spans]
    return Holdout("time", name, np.searchsorted(distinct[edges], times) - 1, names)


def _times_of_levels(name: str, column: Factor) -> Array:
    import pandas as pd

    levels, order = column.levels, column.kind.order
    if order:
        return np.array([order.index(level) for level in levels])
    if None not in (numbers := list(map(level_number, levels))):
        return np.array(numbers)
    dates = pd.to_datetime(list(levels), format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        raise InputError(
            f"Column {name!r} holds {levels[int(dates.isna().argmax())]!r}, whose place in time "
            "is unclear. Give numbers, an ordered category, or dates such as 2024-03-31."
        )
    return np.asarray(dates.tz_localize(None)).astype(np.int64)


def _complete(source: Source, sample: Sample, name: str, column: TypedColumn) -> TypedColumn:
    if len(gaps := sample.rows[column.missing[sample.rows]]):
        raise InputError(
            f"Column {name!r}, {source.load([]).place(int(gaps[0]))} ({len(gaps):,} in all): the "
            "value is missing, so the row has no fold. Fill the gaps, or fit without those rows."
        )
    return column
