"""The bands that cut() makes of a number: their edges and their names."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from berkson.tables.formula.expression import BANDS, Call, Expression, nodes


def band_call(expression: Expression) -> Call | None:
    """The cut() of a feature that has one. Only the test for a gap can stand around it."""
    return next((n for n in nodes(expression) if isinstance(n, Call) and n.function in BANDS), None)


def edges_of(call: Call) -> tuple[float, ...]:
    return call.learnt or tuple(edge for edge in call.arguments if isinstance(edge, float))


def band_names(call: Call) -> tuple[str, ...]:
    """Such as "[18, 65)". Quantiles are cut to six digits, or as many as tell them apart."""
    edges: Sequence[float] = edges_of(call)
    for digits in range(6 if call.learnt else 17, 18):
        if len(set(texts := [_text(edge, digits) for edge in edges])) == len(edges):
            break
    return tuple(f"[{low}, {high})" for low, high in pairwise(["-inf", *texts, "inf"]))


def _text(edge: float, digits: int) -> str:
    if not 1e-9 < abs(edge) < 1e16:
        return f"{edge + 0.0:.{digits}g}" if digits < 17 or not edge else repr(edge)
    whole = math.floor(math.log10(abs(edge))) + 1
    return np.format_float_positional(edge, max(digits, whole), fractional=False, trim="-")
