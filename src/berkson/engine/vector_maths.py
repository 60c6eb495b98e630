"""The functions that the losses need, in a form that the compiler can vectorise.

Numba calls the C library's one number at a time. These polynomials are as accurate on the ranges
that the losses use, and about eight times faster in a loop.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined

_LN2 = math.log(2)
_PIVOT = 3.75  # the x that `erfcx` maps to 0

copysign, maximum, minimum = math.copysign, np.maximum, np.minimum


def _polynomial(series: Array) -> Callable[[float], float]:
    def horner(x: float) -> float:
        total = 0.0
        for term in range(len(series)):  # by index into a constant, so that the loop unrolls
            total = total * x + series[term]
        return total

    return inlined(horner)


def _erfcx_series() -> Array:
    """Interpolates (1 + 2x) erfcx(x), which is nearly flat in t = (x - _PIVOT) / (x + _PIVOT)."""
    from scipy import special

    def flattened(t: Any) -> Any:
        x = _PIVOT * (1 + t) / (1 - t)
        return (1 + 2 * x) * special.erfcx(x)

    return np.array(chebyshev.cheb2poly(chebyshev.chebinterpolate(flattened, 20))[::-1])


_flattened_erfcx = _polynomial(_erfcx_series())
_exp_near_zero = _polynomial(np.array([1 / math.factorial(power) for power in range(13, -1, -1)]))
_atanh_over_x = _polynomial(1 / np.arange(31, 0, -2))


@inlined
def exp(x: float) -> float:
    """For x <= 0, as 2**n * exp(x - n * ln 2). It is 0 below -709."""
    x = max(x, -1023 * _LN2)
    n = np.rint(x * (1 / _LN2))
    power_of_two = np.int64(np.int64(np.int32(n) + 1023) << 52).view(np.float64)
    return float(power_of_two * _exp_near_zero(x - n * _LN2))


@inlined
def log1p(x: float) -> float:
    """For x in [-0.5, 1], as 2 * atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    return 2 * ratio * _atanh_over_x(ratio * ratio)


@inlined
def log1m(x: float) -> float:
    """log(1 - x) for x in [0, 1), as n * ln 2 + log1p(r), where 1 - x = 2**n * (1 + r)."""
    n = (np.float64((1.0 - x) * math.sqrt(2)).view(np.int64) >> 52) - 1023
    scale = np.int64((1023 - n) << 52).view(np.float64)
    return float(np.int32(n) * _LN2 + log1p(-x if n == 0 else (1.0 - x) * scale - 1.0))


@inlined
def erfcx(x: float) -> float:
    """exp(x * x) * erfc(x) for x >= 0, within 1e-14 of itself."""
    return _flattened_erfcx((x - _PIVOT) / (x + _PIVOT)) / (1.0 + 2.0 * x)
