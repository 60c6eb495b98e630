"""What an estimator of the covariance takes and gives.

A covariance is held as a root R, with covariance R @ R.T. A root keeps the digits that x'Vx would
lose to cancellation with a year or a timestamp in x.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from berkson.engine.arrays import Array

if TYPE_CHECKING:
    from berkson.engine.dataset import PerRow
    from berkson.inference.variance.scores import Scores

# As a share of the model's own variance, less than this is what the solver left unconverged.
_NO_VARIANCE = 1e-10


@dataclass(frozen=True)
class Units:
    """What is independent of what."""

    nobs: float
    counts: "PerRow | None" = None  # identical, independent copies of each row
    clusters: "PerRow | None" = None  # codes from 0
    n_clusters: int | None = None


class Jacobian(Protocol):
    """A (count, parameters) matrix that need not be written out."""

    def __matmul__(self, matrix: Array, /) -> Array: ...


class Freedom(Protocol):
    """Degrees of freedom that differ from one function of the coefficients to the next."""

    def of(self, jacobian: Array | Jacobian) -> Array:
        """(count,): for each row's t. 0 leaves it no interval, and NaN no error either."""

    def joint(self, jacobian: Array | Jacobian) -> tuple[float, float]:
        """A scale and df, such that scale * chi-squared / count is F(count, df) under the null."""

    def within(self, rows: slice) -> "Freedom":
        """For Jacobians in only these of the coefficients."""


@dataclass(frozen=True, eq=False)
class Covariance:
    root: Array  # (parameters, r)
    df: float = math.inf  # of t, and of the denominator of F
    # If the covariance is singular: a root of the model's own variance in the missing directions.
    null_root: Array | None = None
    freedom: Freedom | None = None  # in place of `df`; always in the coefficients' own units


class Variance(Protocol):
    def estimate(self, bread: Array, scores: "Scores", units: Units) -> Covariance:
        """`bread` is a root of the inverse information. All is in the whitened parameters."""


def sandwich(bread: Array, meat: Array, df: float = math.inf) -> Covariance:
    """The Huber-White covariance B M B, for B = bread @ bread.T."""
    sizes, axes = np.linalg.eigh(bread.T @ meat @ bread)
    kept = sizes > max(_NO_VARIANCE, 1e-14 * sizes.max(initial=0.0))
    root = bread @ (axes[:, kept] * np.sqrt(sizes[kept]))
    return Covariance(root, df, None if kept.all() else bread @ axes[:, ~kept])
