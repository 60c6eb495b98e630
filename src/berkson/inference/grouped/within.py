"""The result of a fit that compares rows only within groups: conditional, or with fixed effects.

Columns are numbered from the intercept, which the groups absorb.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.sums import ByKey
from berkson.errors import InputError
from berkson.inference.records import Separation
from berkson.inference.variance.classical import Robust
from berkson.inference.variance.protocol import Contributions, Covariance, Sum, Units, Variance


@dataclass(frozen=True)
class LeftOut:
    """Groups whose outcome never varies."""

    factor: int
    reason: Literal["no events", "only events"]
    n_groups: int
    n_rows: int


class UnitScores(ABC):
    """The gradients of the independent units, rows or sets, in the working parameters."""

    unit_rows: Array  # a row of the data for each unit
    to_columns: Array  # (1 + p, q): from the working parameters to the columns' own units
    n_absorbed = 0, True  # free parameters beside the slopes, and whether that count is exact
    memory: int | None = None
    sparse = None

    @abstractmethod
    def contributions(self) -> Array:
        """(units, q)"""

    @abstractmethod
    def information_roots(self) -> Array:
        """(units, r, q): F, where a unit's share of the information is F'F."""

    def map_sum(self, function: Callable[[Contributions], Sum], bread: Array) -> Sum:
        roots = np.tensordot(self.information_roots(), bread, 1)
        return function(Contributions(self.contributions() @ bread, roots, self.of_units))

    def in_own_units(self, root: Array) -> Array:
        return np.asarray(self.to_columns @ root)

    def of_units(self, values: Array) -> Array:
        """One of the rows' `values` for each unit."""
        result: Array = values[self.unit_rows]
        return result

    def outer_sum(self, counts: Array | None, leverage_power: float = 0.0) -> Array:
        assert not leverage_power
        scores = self.contributions()
        copies = 1.0 if counts is None else self.of_units(counts)
        total: Array = (scores.T / copies) @ scores
        return total

    def totals_by(self, groups: Array, count: int) -> Iterator[Array]:
        yield ByKey(self.of_units(groups), self.contributions()).result()[1]


@dataclass(frozen=True, eq=False)
class GroupedFit:
    """Under separation it is the limit: the fit to the rows that are not `separated`."""

    estimates: Array  # (1, 1 + p): NaN where aliased, and infinite or NaN where separated
    finite_part: Array  # (1, 1 + p): what scores rows, with the offset and `effects`
    aliased: dict[int, str]  # explained by the "groups", or by those and earlier "columns"
    relations: Array  # (m, 1 + p): combinations of the columns that the groups explain
    loglik: float  # without binomial coefficients
    null_loglik: float  # with the offset, no slopes and, for the factors, one intercept
    used: Array  # (rows,)
    left_out: tuple[LeftOut, ...]
    n_groups: tuple[int, ...]
    typical_size: float  # the median rows in a level of the factor with the most
    n_absorbed: int  # free parameters of the factors, with the intercept
    n_absorbed_is_exact: bool  # else it is an upper bound
    n_parameters: int
    separation: Separation | None
    separated: Array  # (rows,)
    effects: tuple[Array, ...]  # by level: infinite if left out, and NaN if no row was fitted
    # A random direction that moves no fitted score. A row that it moves has no determined score.
    null_coef: Array
    null_effects: tuple[Array, ...]
    iterations: int
    bread: Array  # (q, q): a root of the inverse information
    scores: UnitScores

    def units(self, units: Units) -> Units:
        """`units`, which describe all the rows, counted among those that were fitted."""
        counts, clusters, scores = units.counts, units.clusters, self.scores
        assert not isinstance(counts, str) and not isinstance(clusters, str)
        nobs = len(scores.unit_rows) if counts is None else scores.of_units(counts).sum()
        if clusters is None:
            return replace(units, nobs=nobs)
        present = np.bincount(scores.of_units(clusters), minlength=clusters.max() + 1) > 0
        if present.sum() < 2 and len(self.bread):
            raise InputError(
                "All the rows whose outcome varies within a group are in one cluster, so there "
                "are no clustered errors. Give a finer cluster, or none."
            )
        codes = (np.cumsum(present) - 1)[clusters]
        return Units(nobs, counts, codes, int(present.sum()), units.weights)

    def covariance(self, variance: Variance, units: Units) -> Covariance:
        """With roots of shape (1 + p, r), in the columns' own units."""
        if not (size := len(self.bread)):
            return Covariance(np.zeros((self.estimates.size, 0)))
        units = self.units(units)
        if isinstance(variance, Robust):  # so that n / (n - k) counts the absorbed parameters
            units = Units(units.nobs * size / (size + self.scores.n_absorbed[0]), units.counts)
        found = variance.estimate(self.bread, self.scores, units)
        if found.freedom is not None and units.clusters is None:
            # The absorbed effects' leverage, which the slopes' information leaves out.
            left = max(units.nobs - self.scores.n_absorbed[0], 1)
            found = replace(found, root=found.root * (units.nobs / left) ** 0.5)
        return found.mapped(self.scores.in_own_units)
