"""Where a design is not differentiable in a variable: steps, and infinite slopes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.tables.formula.bands import band_call
from berkson.tables.formula.definitions import text_of
from berkson.tables.formula.expression import (
    BANDS,
    Call,
    Column,
    Expression,
    columns_in,
    evaluate,
    nodes,
)
from berkson.tables.recipe.design import Design, Feature, Values

STEPWISE = frozenset(["<", "<=", ">", ">=", "==", "!=", "//", "ceil", "floor", "round", "sign"])
_LOGICAL = frozenset(["and", "or", "not"])
_VERTICAL_AT = {"sqrt": 0.0, "cbrt": 0.0, "**": 0.0, "power": 0.0, "arcsin": 1.0, "arccos": 1.0}
_HALVINGS = 64


class Jump(NamedTuple):
    label: str
    call: Call  # flat between its jumps


def steps_in(design: Design, name: str) -> list[Jump]:
    """The steps that a variable moves, each named after its feature."""
    found: dict[Call, Jump] = {}
    for feature in design.features:
        banded = band_call(feature.expression)
        parts = dict.fromkeys(_stepwise_parts(banded or feature.expression))
        calls = [call for call in parts if Call("missing", (Column(name),)) not in nodes(call)]
        for call in (call for call in calls if name in columns_in(call)):
            label = feature.label if len(calls) == 1 else f"{feature.label} at {text_of(call)}"
            found.setdefault(call, Jump(label, call))
    return list(found.values())


def only_bands(design: Design, name: str) -> Feature | None:
    """The cut() of this variable alone, if the variable enters the model in no other way."""
    first, *others = (f for f in design.features if name in columns_in(f.expression))
    is_alone = not others and columns_in(first.expression) == [name]
    return first if is_alone and band_call(first.expression) else None


def _stepwise_parts(expression: Expression) -> Iterator[Call]:
    if not isinstance(expression, Call):
        return
    function, arguments = expression.function, expression.arguments
    if function in STEPWISE or function in BANDS:
        yield expression
        return
    if function == "%":
        yield Call("//", arguments)
    n_conditions = len(arguments) if function in _LOGICAL else int(function == "where")
    for position, argument in enumerate(arguments):
        parts = list(_stepwise_parts(argument))
        yield from parts or [Call("!=", (argument, 0.0))] * (position < n_conditions)


@np.errstate(all="ignore")
def sides(design: Design, values: Values, name: str, step: Call) -> tuple[Array, Array]:
    """For each row, the variable just on either side of its next step, found by bisection.

    The first side is where the step is lower. A row that has no step ahead of it takes the one
    behind it, and one that has none at all gets NaN.
    """
    operands, x = dict(design.operands(values)), values[name]

    def height(at: Array) -> Array:
        return np.asarray(evaluate(step, operands | {name: at}), dtype=np.float64)

    own, least, most = height(x), x.min(), x.max()
    span = most - least or abs(most) or 1.0
    # One observed value for each of some heights finds a spike, such as dose == 0.
    examples = np.sort(x[np.unique(own, return_index=True)[1][:8]])
    far = np.full(len(x), np.nan)
    for probe in (most, least, *examples, most + 1e3 * span, least - 1e3 * span):
        if (open_rows := np.isnan(far)).any():
            far[open_rows & (np.abs(height(np.full(len(x), probe)) - own) > 0)] = probe
    near = x
    for _ in range(_HALVINGS):
        middle = near + (far - near) / 2
        is_level = height(middle) == own
        near, far = np.where(is_level, middle, near), np.where(is_level, far, middle)
    if step.function not in ("==", "!="):  # clear of the step itself, where sign() is neither
        margin = np.sign(far - near) * (1e-13 * span + 4 * np.spacing(np.abs(far)))
        bounds = np.minimum(least, np.minimum(near, far)), np.maximum(most, np.maximum(near, far))
        near, far = np.clip(near - margin, *bounds), np.clip(far + margin, *bounds)
    rises = height(far) > height(near)
    return np.where(rises, near, far), np.where(rises, far, near)


@np.errstate(all="ignore")
def infinite_slope(design: Design, values: Values, name: str) -> str | None:
    """The feature, if any, that is vertical in this variable at some row, as sqrt(x) is at 0."""
    operands, x = dict(design.operands(values)), values[name]
    for feature in design.features:
        for call in _smooth_calls(feature.expression):
            if call.function not in _VERTICAL_AT or name not in columns_in(call.arguments[0]):
                continue
            base = evaluate(call.arguments[0], operands)
            there = np.abs(base) == _VERTICAL_AT[call.function]
            if len(call.arguments) == 2:
                there &= evaluate(call.arguments[1], operands) < 1
            for nudge in (1e-9, -1e-9) if there.any() else ():
                moved = x + nudge * np.abs(x).max()
                if (there & (evaluate(call.arguments[0], operands | {name: moved}) != base)).any():
                    return feature.label
    return None


def _smooth_calls(expression: Expression) -> list[Call]:
    flat = {id(node) for step in _stepwise_parts(expression) for node in nodes(step)}
    return [node for node in nodes(expression) if isinstance(node, Call) and id(node) not in flat]
