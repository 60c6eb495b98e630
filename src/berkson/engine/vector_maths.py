"""The functions that `logit_terms` needs, in a form that the compiler can vectorise.

Numba calls the C library's exp and log1p one number at a time. These polynomials are as accurate
on the ranges that the loss uses, and about eight times faster in a loop.
"""

import math
from collections.abc import Callable

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.compiled import inlined

_LN2 = math.log(2)

copysign = math.copysign


def _polynomial(series: Array) -> Callable[[float], float]:
    def horner(x: float) -> float:
        total = 0.0
        for term in range(len(series)):  # by index into a constant, so that the loop unrolls
            total = total * x + series[term]
        return total

    return inlined(horner)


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
    """For x in [0, 1], as 2 * atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    return 2 * ratio * _atanh_over_x(ratio * ratio)
