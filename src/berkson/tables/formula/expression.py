"""Expressions such as log(x + 1): a tree of known functions, evaluated in float64.

Nothing here runs user code, since a tree can only name the functions in these tables. All of
them accept complex input, which is how derivatives are taken: f'(x) = Im f(x + ih) / h.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula import bases
from berkson.tables.reading.columns import Factor, labeller
from berkson.tables.record import Record
from berkson.tables.wording import did_you_mean


class Column(Record, frozen=True, tag="column"):
    """The values of a column of the data."""

    name: str


class Call(Record, frozen=True, tag="call"):
    """A function or operator, with any numbers that it learnt from the training data."""

    function: str
    arguments: "tuple[Column | Call | float | str, ...]"
    learnt: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.function not in ARITHMETIC and self.function not in TRANSFORMS:
            raise InputError(f"{self.function!r} is not a function that formulas may use")


_TRUTH_VALUES: dict[str | float, str] = {"False": "0", "True": "1"}

Expression = Column | Call | float | str
Operands = Mapping[str, Array | Factor]


def _stepwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions that are flat between jumps: no slope, and NaN is not lost on the way."""

    def on_real_parts(*arguments: Any) -> Any:
        result = function(*map(np.real, arguments))
        for argument in arguments:
            result = np.where(np.isnan(argument), np.nan, result)
        return result

    return on_real_parts


def _absolute(x: Any) -> Any:
    return x * np.sign(np.real(x))


def _remainder(x: Any, y: Any) -> Any:
    return np.mod(np.real(x), np.real(y)) + (x - np.real(x))


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(np.real(condition), if_true, if_false))


# These serve as they are, under their own names.
_UFUNCS: tuple[np.ufunc, ...] = (
    np.arccos, np.arcsin, np.arcsinh, np.arctan, np.cos, np.cosh, np.exp, np.exp2, np.expm1,
    np.log, np.log10, np.log1p, np.log2, np.maximum, np.minimum, np.negative, np.power, np.sin,
    np.sinh, np.sqrt, np.square, np.tan, np.tanh,
)  # fmt: skip
# name -> (number of arguments, function)
ARITHMETIC: dict[str, tuple[int, Callable[..., Any]]] = {
    "+": (2, np.add),
    "-": (2, np.subtract),
    "*": (2, np.multiply),
    "/": (2, np.divide),
    "**": (2, np.power),
    "//": (2, _stepwise(np.floor_divide)),
    "%": (2, _remainder),
    "<": (2, _stepwise(np.less)),
    "<=": (2, _stepwise(np.less_equal)),
    ">": (2, _stepwise(np.greater)),
    ">=": (2, _stepwise(np.greater_equal)),
    "==": (2, _stepwise(np.equal)),
    "!=": (2, _stepwise(np.not_equal)),
    "and": (2, _stepwise(np.logical_and)),
    "or": (2, _stepwise(np.logical_or)),
    "not": (1, _stepwise(np.logical_not)),
    "I": (1, np.positive),
    "abs": (1, _absolute),
    "absolute": (1, _absolute),
    "cbrt": (1, lambda x: np.sign(np.real(x)) * _absolute(x) ** (1 / 3)),
    "ceil": (1, _stepwise(np.ceil)),
    "clip": (3, lambda x, low, high: np.minimum(np.maximum(x, low), high)),
    "floor": (1, _stepwise(np.floor)),
    "missing": (1, lambda x: np.isnan(x) * 1.0),
    "round": (1, _stepwise(np.round)),
    "sign": (1, _stepwise(np.sign)),
    "where": (3, _where),
    **{ufunc.__name__: (ufunc.nin, ufunc) for ufunc in _UFUNCS},
}
COMPARISONS = frozenset(["<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "missing"])


class Transform(NamedTuple):
    """A function of one expression and some constants. Without `learn`, they are its state."""

    apply: Callable[[Array, bases.State], Array]
    learn: Callable[..., bases.State] | None = None


TRANSFORMS = {
    "scale": Transform(bases.scaled, bases.learn_scale),
    "poly": Transform(bases.polynomial, bases.learn_polynomial),
    "powers": Transform(lambda x, degree: np.array([x ** (k + 1) for k in range(int(degree[0]))])),
    "rcs": Transform(bases.spline, bases.learn_knots),
    "spline": Transform(bases.spline),
    "cut": Transform(bases.band_of, bases.learn_edges),
    "bands": Transform(bases.band_of),
}
BANDS = ("cut", "bands")  # at quantiles, and at listed points
RAW = "\0"  # before a name among the operands: that column with its gaps still in it


def basis_names(expression: Expression) -> range | None:
    """The numbers that name the columns of a polynomial or spline; None for a single column."""
    if not isinstance(expression, Call):
        return None
    match expression:
        case Call("poly", (_, float(degree))):
            numbers = range(1, int(degree) + 1)
        case Call("powers", (_, float(degree))):
            numbers = range(int(degree))
        case Call("rcs", (_, float(n_knots))):
            numbers = range(1, int(n_knots))
        case Call("spline", (_, *knots)):
            numbers = range(1, len(knots))
        case _:
            return None
    limits.refuse_past(limits.DEGREE, numbers.stop - numbers.start, "polynomial or spline columns")
    return numbers


def nodes(expression: Expression) -> Iterator[Expression]:
    """The expression and all its parts, innermost first."""
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from nodes(argument)
    yield expression


def columns_in(expression: Expression) -> list[str]:
    if isinstance(expression, Column):
        return [expression.name]
    return list(dict.fromkeys(n.name for n in nodes(expression) if isinstance(n, Column)))


def is_comparison(expression: Expression) -> bool:
    return isinstance(expression, Call) and expression.function in COMPARISONS


def evaluate(expression: Expression, operands: Operands) -> Any:
    """One number a row, or (columns, rows) for a basis. Callers check that they are finite."""
    match expression:
        case Column(name):
            values = operands[name]
            return _as_numbers(name, values) if isinstance(values, Factor) else values
        case Call("missing", (Column(name),)) if RAW + name in operands:
            return evaluate(expression, {name: operands[RAW + name]})
        case Call(function, arguments, learnt) if function in TRANSFORMS:
            state = learnt or [evaluate(constant, {}) for constant in arguments[1:]]
            return TRANSFORMS[function].apply(evaluate(arguments[0], operands), state)
        case Call(function, arguments):
            if function in ("==", "!=") and _compares_levels(expression, operands):
                left, right = _texts(expression, operands)
                return np.asarray((left == right) == (function == "=="), dtype=np.float64)
            return ARITHMETIC[function][1](*(evaluate(part, operands) for part in arguments))
        case str():
            raise InputError(f"the text {expression!r} can only be compared with a text column.")
    return expression


def level_number(level: str | float) -> float | None:
    try:
        return float(_TRUTH_VALUES.get(level, level))
    except ValueError:
        return None


def sorted_numbers(levels: Sequence[str | float]) -> tuple[Array, Array]:
    """The numbers that levels name, in rising order, and the position of each one's level."""
    numbers = np.array([level_number(level) for level in levels], dtype=np.float64)
    order = np.argsort(numbers, kind="stable").astype(np.int32)
    return numbers[order], order


def positions_in(known: tuple[Array, Array], numbers: Array) -> Array:
    """Each number's level, or -1. `known` is from `sorted_numbers`."""
    levels, order = known
    nearest = levels.searchsorted(numbers).clip(max=len(levels) - 1)
    if (is_level := levels[nearest] == numbers).all():
        return np.asarray(order[nearest])
    # A small fraction is the same level if it differs only by having been stored as a float32.
    close = (levels[1:] / 2 + levels[:-1] / 2).searchsorted(numbers)
    is_close = np.isclose(numbers, levels[close], 3e-7, 0) & (np.abs(numbers) < 1e3)
    return np.where(is_level, order[nearest], np.where(is_close, order[close], -1))


def _as_numbers(name: str, factor: Factor) -> Array:
    numbers = [level_number(level) for level in factor.levels]
    if None in numbers:
        raise InputError(
            f"column {name!r} holds text, such as {factor.levels[numbers.index(None)]!r}, "
            "which can only be compared with == or !=."
        )
    return np.array([*numbers, np.nan])[factor.codes]


def _factor_of(expression: Expression, operands: Operands) -> Factor | None:
    values = operands[expression.name] if isinstance(expression, Column) else None
    return values if isinstance(values, Factor) else None


def _compares_levels(call: Call, operands: Operands) -> bool:
    factors = [_factor_of(part, operands) for part in call.arguments]
    texts = [isinstance(part, str) for part in call.arguments]
    if any(isinstance(part, float) for part in call.arguments):  # grade == 1, of 0, 1, 2, 3+
        return any(f and None in map(level_number, f.levels) for f in factors)
    return any(factors) and all(f or text for f, text in zip(factors, texts, strict=True))


def _texts(call: Call, operands: Operands) -> list[Any]:
    factors = [_factor_of(part, operands) for part in call.arguments]
    label = labeller([level for factor in factors if factor for level in factor.levels])
    return [
        np.array(list(map(label, f.levels)), dtype=object)[f.codes] if f else label(part)
        for f, part in zip(factors, call.arguments, strict=True)
    ]


def check_levels(expression: Expression, operands: Operands) -> None:
    """Refuse a comparison with a misspelt level, which would give a column of zeros."""
    for node in nodes(expression):
        if not isinstance(node, Call) or node.function not in ("==", "!="):
            continue
        for column, level in (node.arguments, node.arguments[::-1]):
            if not (factor := _factor_of(column, operands)) or not isinstance(level, str):
                continue
            label = labeller(factor.levels)
            if label(level) not in map(label, factor.levels):
                advice = did_you_mean(level, factor.levels, "The levels")
                raise InputError(f"no row used has the level {level!r}. {advice}")
