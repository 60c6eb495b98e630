"""What an estimator of the covariance takes and gives.

A covariance is held as a root R, with covariance R @ R.T. A root keeps the digits that x'Vx would
lose to cancellation with a year or a timestamp in x.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from berkson.engine.arrays import Array

if TYPE_CHECKING:
    from berkson.engine.dataset import PerRow

Sum = TypeVar("Sum")

# As a share of the model's own variance, less than this is what the solver left unconverged.
_NO_VARIANCE = 1e-10
_FEWEST_SUMS = 1_000_000
_BYTES_PER_SUM = 150  # 8 in each of the copies that threads hold while they merge


@dataclass(frozen=True)
class Units:
    """What is independent of what."""

    nobs: float
    counts: "PerRow | None" = None  # identical, independent copies of each row
    clusters: "PerRow | None" = None  # codes from 0
    n_clusters: int | None = None
    weights: "PerRow | None" = None  # sampling weights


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

    def mapped(self, linear: Callable[[Array], Array]) -> "Covariance":
        """That of a linear function of the parameters, which is applied to each root."""
        null_root = None if self.null_root is None else linear(self.null_root)
        return replace(self, root=linear(self.root), null_root=null_root)


class Contributions(NamedTuple):
    """What some rows, or matched sets, add to the gradient and to the information."""

    scores: Array  # (rows, size)
    roots: Array  # (rows, r, size): F, where a row's information is F'F
    of: Callable[[Any], Array]  # their part of a per-row vector


class SparseRows(NamedTuple):
    """All the rows of a model with one linear predictor, if they are wide, sparse and in memory."""

    design: Any  # CSR
    lift: Array  # (columns, size): the design times this is in the working parameters
    residuals: Array
    information: Array
    quadratic_forms: Callable[[Array], Array]  # of the design's rows

    def totals(self, factors: Array, codes: Array) -> Any:
        """The sparse (groups, columns) sums of the rows times `factors`."""
        from scipy.sparse import csc_array

        return csc_array((factors, codes, np.arange(len(codes) + 1))).tocsr() @ self.design


class ScoreSums(Protocol):
    """Each row's gradient in the working parameters (R's estfun)."""

    @property
    def memory(self) -> int | None:
        """The bytes allowed, if the rows are streamed."""

    @property
    def sparse(self) -> SparseRows | None: ...

    def outer_sum(self, counts: Any, leverage_power: float = 0.0) -> Array:
        """(size, size), over the copies of every row; NaN if a leverage of 1 is divided out."""

    def totals_by(self, groups: Any, count: int) -> Iterator[Array]:
        """(groups, size) sums, for as many of the groups at a time as the memory allows."""

    def map_sum(self, function: Callable[[Contributions], Sum], bread: Array) -> Sum:
        """Over runs of rows, in the parameters that `bread` whitens."""

    def in_own_units(self, root: Array) -> Array:
        """(coefficients, r) from (size, r)."""


class Variance(Protocol):
    def estimate(self, bread: Array, scores: ScoreSums, units: Units) -> Covariance:
        """`bread` is a root of the inverse information. All is in the whitened parameters."""


def bands(count: int, width: int, memory: int | None) -> Iterator[range]:
    """Runs of `count` groups, short enough to hold `width` sums for each."""
    most = count if memory is None else max(_FEWEST_SUMS, memory // _BYTES_PER_SUM) // width
    return (range(first, first + max(most, 1)) for first in range(0, count, max(most, 1)))


def sandwich(bread: Array, meat: Array, is_whitened: bool = False) -> Covariance:
    """The Huber-White covariance B M B, for B = bread @ bread.T. Whitened, M is bread.T M bread."""
    sizes, axes = np.linalg.eigh(meat if is_whitened else bread.T @ meat @ bread)
    kept = sizes > max(_NO_VARIANCE, 1e-14 * sizes.max(initial=0.0))
    root = bread @ (axes[:, kept] * np.sqrt(sizes[kept]))
    return Covariance(root, null_root=None if kept.all() else bread @ axes[:, ~kept])
