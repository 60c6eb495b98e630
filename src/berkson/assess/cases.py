"""Outcomes and predictions in the one form that every measure takes.

A case is a row of the data with one class, so a row of successes out of trials makes two.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from berkson.assess.views import ONE_VIEW, Views
from berkson.engine.arrays import Array
from berkson.inference.tails import critical_value

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Cases:
    rows: Array  # the row of the sample that each case comes from
    labels: Array  # class codes; 1 is the event of a binary outcome
    counts: Array  # how many individuals the case stands for
    weights: Array  # the sampling weight of each of them
    clusters: Array | None = None
    ranks: Array | None = None  # an ordinal outcome's order, which is finer than merged labels
    counts_copy_clusters: bool = False  # as a matched set's count does

    @classmethod
    def of_rows(
        cls,
        y: Array,
        counts: Array | None = None,
        weights: Array | None = None,
        trials: Array | None = None,
        clusters: Array | None = None,
        views: Views = ONE_VIEW,
    ) -> "Cases":
        """`y` holds class codes or, with `trials`, the proportion of events."""
        rows, labels = np.arange(len(y)), views.labels(y)
        counts = np.ones(len(y)) if counts is None else np.asarray(counts, dtype=float)
        weights = np.ones(len(y)) if weights is None else weights
        if trials is not None:
            events = np.round(y * trials, 6)  # undoes the rounding error of the division
            counts = np.concatenate([counts * (trials - events), counts * events])
            rows, labels = np.tile(rows, 2), np.repeat([0, 1], len(y))
        clusters = None if clusters is None else clusters[rows]
        ranks = y if views.kind == "ordinal" else None
        cases = cls(rows, labels, counts, weights[rows], clusters, ranks)
        return cases.take(np.flatnonzero(cases.mass > 0))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def mass(self) -> Array:
        mass: Array = self.counts * self.weights
        return mass

    @property
    def order(self) -> Array:
        """The outcomes, as finely as they are known."""
        return self.labels if self.ranks is None else self.ranks

    def take(self, positions: Array, counts: Array | None = None) -> "Cases":
        return Cases(
            self.rows[positions],
            self.labels[positions],
            self.counts[positions] if counts is None else counts,
            self.weights[positions],
            None if self.clusters is None else self.clusters[positions],
            None if self.ranks is None else self.ranks[positions],
            self.counts_copy_clusters,
        )

    def in_population(self, negative_rate: float | None) -> "Cases":
        """Each down-sampled non-event stands for those that were dropped."""
        if negative_rate is None:
            return self
        return replace(self, weights=self.weights / np.where(self.labels, 1.0, negative_rate))

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.mass))

    def quantiles(self, values: Array, levels: Array | list[float]) -> Array:
        weights = self.mass if np.ptp(self.mass) else None  # which spares a sort
        return np.quantile(values, levels, weights=weights, method="inverted_cdf")

    @cached_property
    def number_format(self) -> str:
        """Three decimals, or more where a rare event would leave the errors all zeros."""
        minority = 1 - np.bincount(self.labels, self.mass).max() / self.mass.sum()
        return f".{3 + sum(1e-9 < minority < rate for rate in (0.02, 0.002, 0.0002))}f"

    @cached_property
    def _copies(self) -> Array:
        """How many independent clusters each code stands for."""
        assert self.clusters is not None
        copies = np.zeros(self.clusters.max(initial=-1) + 1)
        copies[self.clusters] = (  # a row that was held out more than once is several cases
            np.bincount(self.rows, self.counts)[self.rows] if self.counts_copy_clusters else 1
        )
        return copies

    @cached_property
    def n_clusters(self) -> int | None:
        return None if self.clusters is None else round(float(self._copies.sum()))

    @property
    def critical_value(self) -> float:
        """For a 95% interval. A variance taken from a few clusters calls for Student's t."""
        return Z_95 if self.n_clusters is None else critical_value(0.95, self.n_clusters - 1)

    def variance(self, influence: Array) -> float:
        """The variance of an estimate whose error is the sum of mass * influence over the cases."""
        if self.clusters is None or (present := self.n_clusters) is None:
            return float(self.counts @ (self.weights * influence) ** 2)
        totals = np.bincount(self.clusters, self.mass * influence)
        squares = totals @ (totals / np.where(self._copies > 0, self._copies, 1))
        return float(squares * present / (present - 1)) if present > 1 else np.nan


@dataclass(frozen=True)
class Predictions:
    cases: Cases
    scores: Array  # (views, cases), as `views` takes them
    folds: Array | None = None  # if held out: which refit scored each case, in ascending order
    views: Views = ONE_VIEW
    fold_weights: Array | None = None  # (views, folds) in calibration lines, if folds are random

    @property
    def is_binary(self) -> bool:
        return self.views.kind == "binary"

    @cached_property
    def risks(self) -> Array:
        """The probability of the event, for a binary outcome."""
        return self.views.risks(self.scores[0])

    @property
    def folds_are_clusters(self) -> bool:
        """Whether each refit scored a single cluster, so that only its own pairs are ranked."""
        if self.folds is None or self.cases.clusters is None:
            return False
        return not np.any((np.diff(self.cases.clusters) != 0) & (np.diff(self.folds) == 0))

    def take(self, positions: Array) -> "Predictions":
        folds = None if self.folds is None else self.folds[positions]
        cases = self.cases.take(positions)
        return replace(self, cases=cases, scores=self.scores[:, positions], folds=folds)

    def with_cases(self, **changes: Any) -> "Predictions":
        return replace(self, cases=replace(self.cases, **changes))

    @cached_property
    def by_view(self) -> list["Predictions"]:
        """The binary predictions of each view."""
        if self.is_binary:
            return [self]
        events = self.views.events(self.cases.labels).astype(np.intp)
        weights = [None] * len(events) if self.fold_weights is None else self.fold_weights[:, None]
        each = zip(events, self.views.log_odds(self.scores), weights, strict=True)
        cases = replace(self.cases, ranks=None)
        return [
            Predictions(replace(cases, labels=labels), own[None], self.folds, ONE_VIEW, weight)
            for labels, own, weight in each
        ]


def ratio(numerator: Array | float, denominator: Array | float) -> Array:
    """The quotient, quietly NaN where there is nothing to divide by."""
    quotient: Array = numerator / np.where(np.greater(denominator, 0), denominator, np.nan)
    return quotient


def wilson_interval(proportion: Array | float, size: Array | float) -> tuple[Array, Array]:
    """Wilson's 95% interval for a proportion of `size` independent individuals."""
    pull = ratio(Z_95**2, size)
    centre = (proportion + pull / 2) / (1 + pull)
    half = np.sqrt(pull * proportion * (1 - proportion) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - half, 0, proportion), np.clip(centre + half, proportion, 1)
