"""Tail areas and quantiles, without the half second that scipy.stats takes to import."""

import math
from numbers import Real
from statistics import NormalDist

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError


def critical_value(level: object, argument: str = "level") -> float:
    """The half-width, in standard errors, of a normal interval with this coverage."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"{argument} must lie between 0 and 1, such as 0.95; got {level!r}.")
    return NormalDist().inv_cdf(0.5 + float(level) / 2)


def two_sided_p(z: Array) -> Array:
    areas = [math.erfc(abs(value) / math.sqrt(2)) for value in z.ravel().tolist()]
    return np.reshape(areas, z.shape)


def chi_squared_p(statistic: float, df: int) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(df, max(statistic, 0.0))) if df > 0 else math.nan
