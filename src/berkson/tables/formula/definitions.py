"""An expression's learnt numbers in words, for a published equation."""

from berkson.tables.formula.expression import Call, Column, Expression, nodes


def definitions_in(label: str, expression: Expression) -> list[str]:
    calls = (node for node in nodes(expression) if isinstance(node, Call))
    return [line for call in calls if (line := _definition(label, call))]


def _definition(label: str, call: Call) -> str | None:
    x = text_of(call.arguments[0])
    if call.function == "scale":
        mean, spread = map(text_of, call.learnt)
        return f"In {label}, {x} is scaled as (x - {mean}) / {spread}."
    if call.function == "cut":
        return f"The bands of {label} start at {', '.join(map(repr, call.learnt))}."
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
    return f"({', '.join(map(text_of, numbers))})"


def text_of(expression: Expression) -> str:
    match expression:
        case Column(name):
            return name
        case Call("scale", (inner, *_), (mean, spread)):
            return f"(({text_of(inner)} - {text_of(mean)}) / {text_of(spread)})"
        case Call(operator, (left, right)) if not operator.isidentifier():
            return f"({text_of(left)} {operator} {text_of(right)})"
        case Call(function, arguments):
            return function + _list(arguments)
        case float():
            return f"{expression:.12g}"
    return repr(expression)
