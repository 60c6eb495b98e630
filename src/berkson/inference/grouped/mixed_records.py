"""What a mixed model is given and what it finds. Importing this loads no solver."""

import math
from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families.links import Link
from berkson.inference.records import Separation
from berkson.inference.tails import critical_value


@dataclass
class SeparatedError(Exception):
    """The fixed effects are separated completely or, for an ordinal outcome, at all."""

    separation: Separation


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Normal effects with mean 0, one for each group and column."""

    codes: Array  # (rows,), in range(n_groups)
    n_groups: int
    columns: Array | None = None  # (rows, k), with any column of ones; None for an intercept
    correlated: bool = True
    name: str = ""


@dataclass(frozen=True, eq=False)
class TermFit:
    """A random term's estimates, in the units of its k columns."""

    sd: Array  # (k,)
    correlation: Array  # (k, k), NaN beside an sd of 0
    singular: bool  # the covariance has less than full rank: it is on the boundary
    variance_se: Array  # (k,)
    sampling_variance: Array  # (k,): of a typical group's effect, from its own rows alone
    correlation_se: Array  # (k, k), of Fisher's z; NaN on the boundary
    variance_root: Array  # (k, k, r): the covariance's rows of the fit's joint covariance root
    modes: Array  # (groups, k)
    mode_errors: Array  # (groups, k): conditional on the estimates
    n_groups: int  # that have rows
    rows_per_group: float
    nested_in: tuple[int, ...]  # the terms on other factors whose groups contain this one's

    @property
    def at_zero(self) -> Array:
        return np.asarray(self.sd == 0)

    @property
    def covariance(self) -> Array:
        return np.asarray(np.nan_to_num(self.correlation) * np.outer(self.sd, self.sd))

    def sd_interval(self, level: float = 0.95) -> Array:
        """(k, 2): Wald's interval for the cube root of the precision of a group's own estimate.

        That precision is 1 / (variance + sampling variance). In a balanced normal model its cube
        root makes the log-likelihood symmetric to third order (Sprott, 1973), so the interval is
        close to the profile's. It may reach 0, and has an upper limit when the estimate is 0.
        """
        total = (self.sd**2 + self.sampling_variance)[:, None]
        reach = critical_value(level) * self.variance_se[:, None] / (3 * total)
        with np.errstate(divide="ignore"):
            limits = total / np.maximum(1 + reach * [1, -1], 0.0) ** 3
        return np.asarray(np.sqrt(np.maximum(limits - self.sampling_variance[:, None], 0.0)))

    def correlation_interval(self, level: float = 0.95) -> Array:
        """(k, k, 2): Wald's interval for Fisher's z."""
        reach = critical_value(level) * self.correlation_se[..., None]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.tanh(np.arctanh(self.correlation)[..., None] + reach * [-1, 1]))

    def row_variances(self, columns: Array | None) -> Array:
        """The variance over groups of this term's share of each row's score."""
        columns = np.ones((1, 1)) if columns is None else columns
        return np.asarray(np.maximum(np.sum(columns @ self.covariance * columns, axis=1), 0.0))


@dataclass(frozen=True, eq=False)
class MixedFit:
    coef: Array  # (1 + p + thresholds,): NaN where aliased, and infinite or NaN where separated
    scoring_coef: Array  # finite
    aliased: Array
    separation: Separation | None
    covariance_root: Array  # (len(coef), r), from the joint information with the variances
    terms: tuple[TermFit, ...]
    loglik: float  # without binomial coefficients, as the engine's
    ordinary_loglik: float  # with no random effect
    n_parameters: int
    points: int  # of the quadrature; 1 is Laplace's approximation
    settled: bool  # False if more points were wanted than the most there are
    iterations: int


def normal_rule(sd: float) -> tuple[Array, Array]:
    """Standard normal nodes and weights, for the mean of a risk whose score has this sd or less.

    The trapezoidal rule converges geometrically here. Unlike Gauss-Hermite's nodes, its spacing
    can follow the link's own scale however large the variance is.
    """
    spacing = 0.35 / max(sd, 0.5)
    # A rare event's risk comes mostly from groups that lie about `sd` deviations out.
    count = math.ceil((7.5 + min(sd, 8.0)) / spacing)
    nodes = spacing * np.arange(-count, count + 1)
    weights = np.exp(-0.5 * nodes**2)
    return nodes, weights / weights.sum()


def average_risk(link: Link, scores: Array, variances: Array | float) -> tuple[Array, Array, Array]:
    """The mean risk over a normal effect, and its derivatives in the score and in the variance."""
    sd = np.sqrt(variances)
    sums = np.zeros((3, *np.broadcast_shapes(np.shape(scores), np.shape(sd))))
    for node, weight in zip(*normal_rule(float(np.nanmax(sd, initial=0.0))), strict=True):
        moved = np.atleast_1d(scores + sd * node)
        sums += weight * np.reshape([link.probability(moved), *link.density(moved)], sums.shape)
    return np.minimum(sums[0], 1.0), sums[1], sums[2] / 2
