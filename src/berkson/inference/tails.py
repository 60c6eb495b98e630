"""Tail areas and quantiles, without the half second that scipy.stats takes to import."""

import math
from numbers import Real
from statistics import NormalDist
from typing import overload

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError


def check_level(level: object, argument: str = "level") -> float:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"{argument} must lie between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


@overload
def critical_value(level: object, df: float = ...) -> float: ...
@overload
def critical_value(level: object, df: Array) -> Array: ...
def critical_value(level: object, df: float | Array = math.inf) -> float | Array:
    """The half-width, in standard errors, of a normal or Student's t interval; NaN on 0 df."""
    probability = 0.5 + check_level(level) / 2
    if np.isinf(df).all():
        return NormalDist().inv_cdf(probability)
    from scipy.special import stdtrit

    values: Array = stdtrit(df, probability)
    return values if np.ndim(df) else float(values)


def two_sided_p(z: Array, df: float | Array = math.inf) -> Array:
    if np.isnan(z).all():  # a penalised model's, which may have millions
        return np.full(np.broadcast_shapes(z.shape, np.shape(df)), np.nan)
    if np.isinf(df).all():
        areas = [math.erfc(abs(value) / math.sqrt(2)) for value in z.ravel().tolist()]
        return np.reshape(areas, z.shape)
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(df, -np.abs(z)))


def wald_p(statistic: float, df: int, error_df: float) -> float:
    """From chi-squared or, if `error_df` is finite, from F at statistic / df."""
    from scipy.special import fdtrc

    if math.isinf(error_df):
        return chi_squared_p(statistic, df)
    return float(fdtrc(df, error_df, statistic / df))


def chi_squared_p(statistic: float, df: int) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, max(statistic, 0.0))) if df > 0 else math.nan
