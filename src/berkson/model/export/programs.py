"""The graph as a Python module, or as JavaScript in a page that calculates one row's risk."""

import json
import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from berkson.model.export.graph import Node, render
from berkson.model.export.inputs import GAP_WORDS
from berkson.model.export.lowering import Scorer
from berkson.model.ordinal_scoring import declared
from berkson.model.unseen import AVERAGE

_FORMS = {
    **{op: f"({{0}} {op} {{1}})" for op in ("+", "*", "<", "<=", "==")},
    **{op: f"{op}({{0}})" for op in ("abs", "floor", "sqrt", "log", "exp", "sin", "cos", "atan")},
    "neg": "(- {0})",
    "known": "known({0})",
    "total": "{0}",
    "index": "k",
    "/": "divide({0}, {1})",
    "pow": "power({0}, {1})",
}
_PYTHON = _FORMS | {"select": "({1} if {0} else {2})", "series": "series({0}, lambda k: {1})"}
_PYTHON |= {"all": " and ", "any": " or "}
_JAVASCRIPT = _FORMS | {"select": "({0} ? {1} : {2})", "series": "series({0}, k => {1})"}
_JAVASCRIPT |= {"all": " && ", "any": " || "}


def write(scorer: Scorer, is_page: bool) -> bytes:
    """Users' text is in JSON data only, and the code refers to it by position."""
    template, forms = ("calculator.html", _JAVASCRIPT) if is_page else ("module.py.jinja", _PYTHON)
    statements: list[tuple[str, str]] = []
    tables: list[Any] = []
    places = {name: k for k, name in enumerate(scorer.inputs)}

    def form(node: Node, args: list[str]) -> str:
        match node.op:
            case "constant":
                return repr(node.data)
            case "number" | "gap" | "text":
                return f"{node.op}(cells[{places[node.data]}])"
            case "lookup":
                table, default = node.data
                values = [x if math.isfinite(x) else str(x) for x in table.values()]
                tables.append([list(table), values])
                return f"lookup({len(tables) - 1}, {args[0]}, {float(default)!r})"
            case "sum":
                terms = zip(node.data[0], args, strict=True)
                return " + ".join(f"{w!r} * " * (w != 1) + x for w, x in terms)
            case "all" | "any":
                return f"({forms[node.op].join(args)})"
        return forms[node.op].format(*args)

    def bind(node: Node, text: str) -> str:
        statements.append((f"v{len(statements)}", text))
        return statements[-1][0]

    remarks = scorer.checks + scorer.notes
    texts = render([*scorer.outputs, *(condition for condition, _ in remarks)], form, bind)
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=is_page,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"ascii": ascii, "json": json.dumps}
    page = environment.get_template(template).render(
        model=scorer.model,
        outcome=declared(scorer.model.outcome),
        classes=scorer.classes,
        average=AVERAGE,
        inputs=list(scorer.inputs.values()),
        markers=GAP_WORDS,
        units={v.name: v.unit for v in scorer.model.design.predictors if v.decimal != ","},
        tables=tables,
        statements=statements,
        outputs=[texts[node] for node in scorer.outputs],
        checks=[(texts[node], reason) for node, reason in scorer.checks],
        notes=[(texts[node], note) for node, note in scorer.notes],
    )
    return page.encode()
