"""Functions of the coefficients: estimability, delta-method error, Wald interval and test, once."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.estimability import NullSpace
from berkson.inference.grouped.between_within import BetweenWithin
from berkson.inference.rubin import Rubin
from berkson.inference.tails import critical_value, two_sided_p, wald_p
from berkson.inference.variance.protocol import Covariance
from berkson.inference.variance.protocol import Jacobian as Jacobian

NOT_ESTIMABLE = "The data do not determine it, owing to an aliased column or an empty cell."
NO_VARIANCE = "The robust covariance is singular here, as when there are too few clusters."
NO_FREEDOM = "Too few clusters or sampling units inform it to leave any degrees of freedom."
NOT_FINITE = "It involves a coefficient that has no finite estimate."

# An error below this share of the model's own, in the directions that a sandwich lacks, is noise.
_SINGULAR = 1e-6


@dataclass(frozen=True, eq=False)
class Estimates:
    """What is known of a fit's coefficients, laid end to end class by class."""

    covariance: Covariance | None  # None under a penalty
    null_space: NullSpace | None = None
    max_rank: float = math.inf  # of the covariance: G clusters' scores sum to 0, leaving G - 1
    n_thresholds: int = 0

    @property
    def reduced(self) -> "Estimates":
        """Those of the model without its aliased columns, in which everything is estimable."""
        return replace(self, null_space=None)

    def of_class(self, k: int, width: int) -> "Estimates":
        """Those of one class's `width` coefficients, without any thresholds."""
        if self.covariance is None:
            return replace(self, n_thresholds=0)
        rows = slice(k * width, (k + 1) * width)
        freedom = self.covariance.freedom and self.covariance.freedom.within(rows)
        own = replace(self.covariance.mapped(lambda root: root[rows]), freedom=freedom)
        return replace(self, covariance=own, n_thresholds=0)


@dataclass(frozen=True, eq=False)
class Selection:
    """The Jacobian of some of the coefficients themselves; by default, of all."""

    rows: Array | EllipsisType = ...

    def __matmul__(self, matrix: Array, /) -> Array:
        return matrix[self.rows]


class JointTest(NamedTuple):
    statistic: float  # Wald's chi-squared, which is df times F
    df: int
    p: float
    reason: str = ""  # why there is no statistic
    error_df: float = math.inf  # the denominator's, if p is from F


@dataclass(frozen=True, eq=False)
class Contrast:
    """Arrays of shape (count,), with NaN for whatever does not exist."""

    value: Array
    se: Array
    level: float
    df: float | Array
    is_estimable: Array
    lacks_variance: Array
    inflation: float | Array = 1.0  # of `se` in intervals and tests, if it is biased downward

    @property
    def statistic(self) -> Array:
        """z, or t if `df` is finite."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.value / self.se)

    @property
    def p(self) -> Array:
        return two_sided_p(self.statistic / self.inflation, self.df)

    @property
    def reach(self) -> float | Array:
        """The interval's half-width, in standard errors."""
        return critical_value(self.level, df=self.df) * self.inflation

    @cached_property
    def limits(self) -> Array:
        """(2, count): the lower, then the upper."""
        margin = self.reach * self.se
        return np.array([self.value - margin, self.value + margin])

    @property
    def reasons(self) -> Array:
        """Why each has no value or no error; empty if it has both."""
        causes = [~self.is_estimable, self.lacks_variance, np.less_equal(self.df, 0)]
        return np.select(causes, [NOT_ESTIMABLE, NO_VARIANCE, NO_FREEDOM], "")


def contrast(
    estimates: Estimates, value: Array, jacobian: Array | Jacobian, level: float = 0.95
) -> Contrast:
    """Inference on `value` (count,), whose derivatives in the coefficients are `jacobian`.

    Estimability is tested on an array, so any other Jacobian takes `estimates.reduced`.
    """
    covariance, space = estimates.covariance, estimates.null_space
    is_estimable, lacks_variance = np.ones(len(value), bool), np.zeros(len(value), bool)
    if space is not None and len(value):
        gradients = np.asarray(jacobian)
        if estimates.n_thresholds:  # lowering them all is raising an intercept
            slopes, thresholds = np.split(gradients[:, 1:], [-estimates.n_thresholds], axis=1)
            gradients = np.column_stack([-thresholds.sum(axis=1), slopes])
        gradients = gradients.reshape(len(value), -1, len(space.means))
        is_estimable = np.logical_not(space.violations(gradients).any(axis=1))
        value = np.where(is_estimable, value, np.nan)
    se = np.full(len(value), np.nan)
    df: float | Array = math.inf
    inflation: float | Array = 1.0
    if covariance is not None:
        df = covariance.df if covariance.freedom is None else covariance.freedom.of(jacobian)
        own = covariance.freedom
        if isinstance(own := own.complete if isinstance(own, Rubin) else own, BetweenWithin):
            inflation = own.inflation(jacobian)
        se = _lengths(jacobian @ covariance.root)
        if covariance.null_root is not None:
            lacks_variance = se < _SINGULAR * _lengths(jacobian @ covariance.null_root)
        lacks_variance |= np.isnan(df)
        se[lacks_variance | ~np.isfinite(value)] = np.nan
    return Contrast(value, se, level, df, is_estimable, lacks_variance, inflation)


def joint_test(estimates: Estimates, value: Array, jacobian: Array | Jacobian) -> JointTest:
    """Wald's test that every entry of a `contrast` is 0."""
    found = contrast(estimates, value, jacobian)
    covariance, count = estimates.covariance, len(value)
    assert covariance is not None
    if not count or not found.is_estimable.all():
        return JointTest(math.nan, count, math.nan, NOT_ESTIMABLE)
    if not np.isfinite(value).all():
        return JointTest(math.nan, count, math.nan, NOT_FINITE)
    if count <= estimates.max_rank and (found.se > 0).all():
        root = jacobian @ covariance.root / found.se[:, None]
        whitened, _, rank, _ = np.linalg.lstsq(root, found.statistic, rcond=1e-12)
        null_root = covariance.null_root
        if rank == count and (
            null_root is None or _outweighs(root, jacobian @ null_root / found.se[:, None])
        ):
            statistic = float(whitened @ whitened)
            if isinstance(freedom := covariance.freedom, Rubin):
                statistic = freedom.d1(value, jacobian)
            scale, df = (1.0, covariance.df) if freedom is None else freedom.joint(jacobian)
            if not df > 0:
                return JointTest(math.nan, count, math.nan, NO_FREEDOM)
            return JointTest(statistic, count, wald_p(scale * statistic, count, df), error_df=df)
    return JointTest(math.nan, count, math.nan, NO_VARIANCE)


def _outweighs(root: Array, null_root: Array) -> bool:
    """Whether every combination of the rows has more than noise for its error."""
    orthonormal = np.linalg.qr(np.hstack([root, null_root]).T)[0]
    return bool(np.linalg.svd(orthonormal[: root.shape[1]], compute_uv=False).min() > _SINGULAR)


def _lengths(rows: Array) -> Array:
    lengths: Array = np.sqrt(np.einsum("ir,ir->i", rows, rows))
    return lengths
