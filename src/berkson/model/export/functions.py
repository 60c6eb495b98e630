"""The functions of formulas and the links, from the few operations that every target has."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from berkson.model.export.graph import (
    Node,
    add,
    apply,
    divide,
    equal,
    is_finite,
    joined,
    multiply,
    node_of,
    select,
)

exp, log, sqrt, floor, atan = (partial(apply, op) for op in ("exp", "log", "sqrt", "floor", "atan"))
_MILLS_CENTRE = 5.0


def horner(x: Node, coefficients: Sequence[float]) -> Node:
    """A polynomial, from its constant up."""
    result = node_of(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def flushed(x: Node) -> Node:
    """0 if it is so small that its cube could underflow."""
    return select(abs(x) < 1e-90, 0, x)


def at_most(x: Node, limit: float) -> Node:
    return select(x > limit, limit, x)


def count_below(x: Node, edges: Sequence[float], start: int = 0) -> Node:
    """How many of the rising edges are at or below x, by binary search."""
    if not edges:
        return node_of(start)
    half = len(edges) // 2
    upper = count_below(x, edges[half + 1 :], start + half + 1)
    return select(x < edges[half], count_below(x, edges[:half], start), upper)


def _flag(condition: Node, *operands: Node) -> Node:
    known = joined("all", [apply("known", operand) for operand in operands])
    return select(known, select(condition, 1, 0))


def _sign(x: Node) -> Node:
    return select(x > 0, 1, select(x < 0, -1, x))


def _minimum(a: Node, b: Node) -> Node:
    return select(a <= b, a, select(b < a, b))


def _maximum(a: Node, b: Node) -> Node:
    return select(a >= b, a, select(b > a, b))


def _is_odd(whole: Node) -> Node:
    return floor(whole / 2) < whole / 2


def _power(base: Node, exponent: Node) -> Node:
    if exponent.op == "constant" and exponent.data in (1, 2):
        return base if exponent.data == 1 else multiply(base, base)
    size = apply("pow", abs(base), exponent, multiply(exponent, log(abs(base))))
    signed = select(equal(whole := floor(exponent), exponent), select(_is_odd(whole), -size, size))
    return select(base < 0, signed, size)


def _round(x: Node) -> Node:
    """Halves go to the even number."""
    low = floor(x)
    return select(x - low < 0.5, low, low + select(x - low > 0.5, 1, select(_is_odd(low), 1, 0)))


def _divmod(x: Node, y: Node) -> tuple[Node, Node]:
    """Dekker's split makes the remainder exact, so that 1 // 0.1 is 9, as in NumPy."""
    quotient, spread = floor(divide(x, y)), multiply(y, 2.0**27 + 1)
    high = add(spread, -add(spread, -y))
    rest = add(add(x, -multiply(quotient, high)), -multiply(quotient, add(y, -high)))
    is_over = _sign(rest) * _sign(y) < 0
    remainder = select(abs(quotient) < 2.0**53, select(is_over, add(rest, y), rest))
    return select(is_over, quotient - 1, quotient), remainder


def _expm1(x: Node) -> Node:
    small = select(abs(x) < 0.01, x, 0)
    taylor = small * horner(flushed(small), [1 / math.factorial(k) for k in range(1, 8)])
    return select(abs(x) < 0.01, taylor, exp(x) - 1)


def _log1p(x: Node) -> Node:
    """Goldberg's correction for the rounding of 1 + x."""
    whole = x + 1
    near = multiply(log(whole), divide(x, whole - 1))
    return select(equal(whole, 1), x, select(abs(x) < 0.5, near, log(whole)))


def _log_base(base: float, x: Node) -> Node:
    """Exact at whole powers, so that floor(log10(1000)) is 3."""
    ratio = divide(log(x), math.log(base))
    whole = floor(ratio + 0.5)
    return select(equal(_power(node_of(base), whole), x), whole, ratio)


def _tanh(x: Node) -> Node:
    fall = _expm1(multiply(abs(x), -2))
    return _sign(x) * divide(-fall, fall + 2)


def _arcsinh(x: Node) -> Node:
    size = at_most(abs(x), 1e9)
    square = multiply(size, size)
    near = _log1p(size + divide(square, sqrt(square + 1) + 1))
    return _sign(x) * select(size < 1e9, near, add(log(abs(x)), math.log(2)))


FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{name: partial(apply, name) for name in ("abs", "floor", "sqrt", "log", "exp", "sin", "cos")},
    "+": add,
    "-": lambda a, b: add(a, -b),
    "*": multiply,
    "/": divide,
    "**": _power,
    "//": lambda a, b: _divmod(a, b)[0],
    "%": lambda a, b: _divmod(a, b)[1],
    "<": lambda a, b: _flag(a < b, a, b),
    "<=": lambda a, b: _flag(a <= b, a, b),
    ">": lambda a, b: _flag(a > b, a, b),
    ">=": lambda a, b: _flag(a >= b, a, b),
    "==": lambda a, b: _flag(equal(a, b), a, b),
    "!=": lambda a, b: _flag(joined("any", [a < b, a > b]), a, b),
    "and": lambda a, b: _flag(joined("all", [abs(a) > 0, abs(b) > 0]), a, b),
    "or": lambda a, b: _flag(joined("any", [abs(a) > 0, abs(b) > 0]), a, b),
    "not": lambda x: _flag(equal(x, 0), x),
    "I": lambda x: x,
    "absolute": abs,
    "arccos": lambda x: atan(sqrt(divide(-x + 1, x + 1))) * 2,
    "arcsin": lambda x: atan(divide(x, sqrt(multiply(-x + 1, x + 1)))),
    "arcsinh": _arcsinh,
    "arctan": atan,
    "cbrt": lambda x: _sign(x) * _power(abs(x), node_of(1 / 3)),
    "ceil": lambda x: -floor(-x),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "cosh": lambda x: multiply(add(exp(x), exp(-x)), 0.5),
    "exp2": lambda x: _power(node_of(2), x),
    "expm1": _expm1,
    "log10": partial(_log_base, 10),
    "log1p": _log1p,
    "log2": partial(_log_base, 2),
    "maximum": _maximum,
    "minimum": _minimum,
    "negative": lambda x: -x,
    "power": _power,
    "round": _round,
    "sign": _sign,
    "sinh": lambda x: multiply(add(_expm1(x), -_expm1(-x)), 0.5),
    "square": lambda x: multiply(x, x),
    "tan": lambda x: divide(apply("sin", x), apply("cos", x)),
    "tanh": _tanh,
    "where": lambda test, a, b: select(abs(test) > 0, a, select(equal(test, 0), b)),
}


def transformed(name: str, x: Node, state: Sequence[float]) -> list[Node]:
    """A transform's columns, in the steps of formula/bases.py so that they round alike."""
    if name == "scale":
        return [divide(add(x, -state[0]), state[1])]
    if name == "powers":
        return [_power(x, node_of(k + 1)) for k in range(int(state[0]))]
    if name in ("cut", "bands"):
        return [select(is_finite(x), count_below(x, state))]
    if name == "poly":
        norms, found = state[len(state) // 2 :], [node_of(0), node_of(1)]
        for k, centre in enumerate(state[: len(state) // 2]):
            earlier = multiply(norms[k] / norms[k - 1], found[-2])
            found.append(add(multiply(add(x, -centre), found[-1]), -earlier))
        return [divide(p, math.sqrt(norm)) for p, norm in zip(found[2:], norms[1:], strict=True)]
    first, next_to_last, last = state[0], state[-2], state[-1]
    inside = at_most(x, last)

    def cube_past(knot: float) -> Node:
        excess = select(inside - knot > 1e-80, inside - knot, 0)
        return excess * excess * excess

    bend, beyond, columns = cube_past(next_to_last) / (last - next_to_last), x - inside, [x]
    for knot in state[:-2]:
        curve = cube_past(knot) - bend * (last - knot)
        line = multiply(3 * (last - knot) * (next_to_last - knot), beyond)
        columns.append(divide(add(curve, line), (last - first) * (last - first)))
    return columns


def probability(link: str, score: Node, side: int = 1) -> Node:
    """F(score), or 1 - F(score) if `side` is -1, each accurate in its own tail."""
    if link == "cloglog":
        return -_expm1(-exp(score)) if side > 0 else exp(-exp(score))
    margin = score if side > 0 else -score
    if link == "logit":
        return select(margin < -708, 0, node_of(1) / (exp(-margin) + 1))
    size = flushed(at_most(abs(margin), 39.0))
    mills = horner((size - _MILLS_CENTRE) / (size + _MILLS_CENTRE), _mills_polynomial())
    tail = exp(size * size * -0.5) * mills / (size + _MILLS_CENTRE)
    return select(margin < 0, tail, -tail + 1)


@cache
def _mills_polynomial() -> list[float]:
    """(z + c) exp(z² / 2) Φ(-z) in powers of (z - c) / (z + c), by Chebyshev interpolation."""
    from scipy.special import erfcx

    points = np.polynomial.chebyshev.chebpts1(200)
    z = _MILLS_CENTRE * (1 + points) / (1 - points)
    series = np.polynomial.chebyshev.chebfit(points, (z + _MILLS_CENTRE) * erfcx(z / 2**0.5), 23)
    return list(np.polynomial.chebyshev.cheb2poly(series / 2))


def average_probability(link: str, variance: Node, largest_sd: float, score: Node) -> Node:
    """The mean over a normal effect, by the trapezoidal rule of `normal_rule`."""
    if link == "probit":
        return probability(link, divide(score, sqrt(variance + 1)))
    sd = at_most(sqrt(variance), largest_sd)
    spacing = node_of(0.35) / select(sd < 0.5, 0.5, sd)
    count = select(sd > 0, -floor(-(at_most(sd, 8) + 7.5) / spacing), 0)
    z = Node("index", [count]) * spacing
    moved = z * sd + score
    term = select(moved < -400, 0, exp(z * z * -0.5) * probability(link, moved))
    most = math.ceil((7.5 + min(largest_sd, 8)) * max(largest_sd, 0.5) / 0.35) + 1
    mean = apply("series", count, term, data=most) * spacing / math.sqrt(2 * math.pi)
    return select(sd > 0, at_most(mean, 1), probability(link, score))
