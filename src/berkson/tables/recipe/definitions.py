"""A design's learnt numbers in words, for a published equation."""

from berkson.tables.formula.expression import Call, Column, Expression, nodes
from berkson.tables.recipe.design import Design


def describe(design: Design) -> list[str]:
    lines = [
        line
        for feature in design.features
        for node in nodes(feature.expression)
        if isinstance(node, Call) and (line := _definition(feature.label, node))
    ]
    if design.imputes:
        for variable in design.predictors:
            lines.append(f"A missing {variable.name} is replaced by {_text(variable.typical)}.")
    return lines


def _definition(label: str, call: Call) -> str | None:
    x = _text(call.arguments[0])
    if call.function == "scale":
        mean, spread = map(_text, call.learnt)
        return f"In {label}, {x} is scaled as (x - {mean}) / {spread}."
    if call.function == "powers":
        return f"{label}[j] is {x} to the power j + 1."
    if call.function == "poly":
        degree = len(call.learnt) // 2
        return (
            f"{label}[j] = P(j) / sqrt(n[j]), where x = {x}, P(-1) = 0, P(0) = 1 and "
            "P(j + 1) = (x - a[j]) P(j) - n[j] / n[j - 1] P(j - 1), counting from 0 in "
            f"a = {_list(call.learnt[:degree])} and n = {_list(call.learnt[degree:])}."
        )
    if call.function in ("rcs", "spline"):
        knots = call.learnt or call.arguments[1:]
        last, before = f"t{len(knots)}", f"t{len(knots) - 1}"
        return (
            f"{label} has knots t1..{last} = {_list(knots)}. With x = {x} and "
            f"c(t) = max(x - t, 0)^3, column [1] is x and column [j + 1] is (c(tj) - "
            f"(c({before}) ({last} - tj) - c({last}) ({before} - tj)) / ({last} - {before})) "
            f"/ ({last} - t1)^2."
        )
    return None


def _list(numbers: tuple[Expression, ...]) -> str:
    return f"({', '.join(map(_text, numbers))})"


def _text(expression: Expression) -> str:
    match expression:
        case Column(name):
            return name
        case Call("scale", (inner, *_), (mean, spread)):
            return f"(({_text(inner)} - {_text(mean)}) / {_text(spread)})"
        case Call(operator, (left, right)) if not operator.isidentifier():
            return f"({_text(left)} {operator} {_text(right)})"
        case Call(function, arguments):
            return function + _list(arguments)
        case float():
            return f"{expression:.12g}"
    return repr(expression)
