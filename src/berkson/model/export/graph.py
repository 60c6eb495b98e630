"""The expression graph that scoring is lowered into, and its one walk.

Values are doubles, with NaN for "no value". The operations, with their `data` in brackets:

    constant [value]   number, gap, text [column]   lookup [table, default]   select
    + * / [may overflow]   neg abs floor sqrt log exp pow sin cos atan
    < <= == known   all any   sum [coefficients, headroom], total [headroom]
    series, index   set_max set_sum

Some databases raise an error on overflow, underflow or division by 0. Python's operators on nodes
promise that none can occur for any row; `add`, `multiply` and `divide` make no such promise.
"""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

CONDITIONS = frozenset(["<", "<=", "==", "known", "all", "any"])
FEW_KEYS = 300  # a table with more is worth a join
_FOLDED: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "*": np.multiply,
    "/": np.divide,
    "neg": np.negative,
    "atan": np.arctan,
    **{name: getattr(np, name) for name in ("abs", "floor", "sqrt", "log", "exp", "sin", "cos")},
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "known": lambda x: x == x,
    "pow": lambda base, exponent, _: np.power(base, exponent),
}
_RUN = 256  # operands in a row: databases limit depth, and DuckDB plans many steps slowly
_HOLE = re.compile("\0([0-9]+)\0")


class Node:
    def __init__(self, op: str, args: Sequence["Node"] = (), data: Any = None) -> None:
        self.op, self.args, self.data = op, args, data
        self.in_loop: bool = op == "index" or (op != "series" and any(a.in_loop for a in args))

    def __add__(self, other: "Value") -> "Node":
        return apply("+", self, other)

    def __sub__(self, other: "Value") -> "Node":
        return self + -other

    def __mul__(self, other: "Value") -> "Node":
        return apply("*", self, other)

    def __truediv__(self, other: "Value") -> "Node":
        return apply("/", self, other)

    def __neg__(self) -> "Node":
        return apply("neg", self)

    def __abs__(self) -> "Node":
        return apply("abs", self)

    def __lt__(self, other: "Value") -> "Node":
        return apply("<", self, other)

    def __le__(self, other: "Value") -> "Node":
        return apply("<=", self, other)

    def __gt__(self, other: "Value") -> "Node":
        return apply("<", other, self)

    def __ge__(self, other: "Value") -> "Node":
        return apply("<=", other, self)


Value = Node | float


def node_of(value: Value) -> Node:
    return value if isinstance(value, Node) else Node("constant", data=float(value))


def apply(op: str, *values: Value, data: Any = None) -> Node:
    args = [node_of(value) for value in values]
    if op in _FOLDED and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return node_of(_FOLDED[op](*(arg.data for arg in args)))
    return Node(op, args, data)


def add(a: Value, b: Value) -> Node:
    is_safe = any(x.op == "constant" and abs(x.data) < 1e290 for x in map(node_of, (a, b)))
    return apply("+", a, b, data=not is_safe)


def multiply(a: Value, b: Value) -> Node:
    a, b = sorted(map(node_of, (a, b)), key=lambda x: x.op == "constant")
    return a if b.op == "constant" and b.data == 1 else apply("*", a, b, data=True)


def divide(a: Value, b: Value) -> Node:
    return apply("/", a, b, data=True)


def equal(a: Value, b: Value) -> Node:
    return apply("==", a, b)


def is_finite(x: Node) -> Node:
    return abs(x) < math.inf


def select(condition: Node, if_true: Value, if_false: Value = math.nan) -> Node:
    """A comparison with NaN is false. Both branches may be evaluated."""
    if condition.op == "constant":
        return node_of(if_true if condition.data else if_false)
    return apply("select", condition, if_true, if_false)


def joined(op: str, conditions: Sequence[Node]) -> Node:
    """Whether "all" or "any" of the conditions hold."""
    if any(each.op == "constant" and each.data == (op == "any") for each in conditions):
        return node_of(op == "any")
    open_ = [each for each in conditions if each.op != "constant"]
    while len(open_) > 1:
        open_ = [Node(op, open_[k : k + _RUN]) for k in range(0, len(open_), _RUN)]
    return open_[0] if open_ else node_of(op == "all")


def lookup(key: Node, table: Mapping[Any, float], default: float = math.nan) -> Node:
    if key.op == "lookup" and len(key.data[0]) > FEW_KEYS:  # one large table in place of two
        inner, otherwise = key.data
        fused = {label: table.get(code, default) for label, code in inner.items()}
        return lookup(key.args[0], fused, table.get(otherwise, default))
    return Node("lookup", [key], (table, default)) if table else node_of(default)


def weighted_sum(terms: Sequence[tuple[float, Value]]) -> Node:
    """Added from the left, to round as the model does. It is not finite if a term overflows.

    A target may hold each partial "sum" divided by `headroom`, a power of 2, until its "total".
    """
    headroom = 2 ** len(terms).bit_length()
    partial: list[tuple[float, Value]] = []
    for start in range(0, len(terms), _RUN):
        weights, values = zip(*partial, *terms[start : start + _RUN], strict=True)
        partial = [(1.0, apply("sum", *values, data=(list(map(float, weights)), headroom)))]
    return apply("total", partial[0][1], data=headroom) if partial else node_of(0)


def walk(roots: Sequence[Node]) -> list[Node]:
    """Every node that the roots need, each after its arguments."""
    found: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            found[node] = None
        elif node not in found:
            stack += [(node, True), *((arg, False) for arg in reversed(node.args))]
    return list(found)


def render(
    roots: Sequence[Node], form: Callable[[Node, list[str]], str], bind: Callable[[Node, str], str]
) -> dict[Node, str]:
    """Each node as text. `form` writes one around its arguments, and `bind` gives a text a name.

    Inputs, and values that are repeated or deeply nested, get names.
    """
    order = walk(roots)
    forms = {node: form(node, [f"\0{k}\0" for k in range(len(node.args))]) for node in order}
    nameless = {n for n in order if n.in_loop or n.op == "constant" or n.op in CONDITIONS}
    uses = Counter(roots)
    for node in reversed(order):
        for hole in _HOLE.findall(forms[node]):
            uses[node.args[int(hole)]] += uses[node] if node in nameless else 1
    texts: dict[Node, str] = {}
    depths: dict[Node, int] = {}
    for node in order:
        pieces = _HOLE.split(forms[node])
        pieces[1::2] = [texts[node.args[int(hole)]] for hole in pieces[1::2]]
        texts[node] = "".join(pieces)
        is_plain = node.op in ("+", "*") and not node.data
        depths[node] = max((depths[arg] for arg in node.args), default=0) + (1 if is_plain else 4)
        is_due = uses[node] > 1 or depths[node] > 20 or not node.args or node.op == "sum"
        if node not in nameless and (is_due or node.op.startswith("set_")):
            texts[node], depths[node] = bind(node, texts[node]), 0
    return texts
