"""The text of one feature, such as C(race, Treatment('white')), turned into an expression tree.

Python's parser reads the text. Only the constructs listed here are translated, and none is run.
"""

import ast
import keyword
import math
import re
from functools import reduce
from itertools import pairwise
from typing import Any

import msgspec

from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import (
    ARITHMETIC,
    Call,
    Column,
    Expression,
    basis_names,
    columns_in,
)
from berkson.tables.reading.columns import exact_label, labeller
from berkson.tables.wording import did_you_mean

MOST_BANDS = 1000
BACKTICKED = r"`(?:[^`]|``)+`"
QUOTED = rf"""{BACKTICKED}|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.FloorDiv: "//",
    ast.Mod: "%", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==",
    ast.NotEq: "!=", ast.BitAnd: "and", ast.And: "and", ast.BitOr: "or", ast.Or: "or",
    ast.UAdd: "I", ast.USub: "negative", ast.Not: "not", ast.Invert: "not",
}  # fmt: skip
KEYWORDS = {"and", "or", "not", "in", "True", "False", "None"}  # of Python's, those in use
_R_FLAGS = {"TRUE": True, "FALSE": False, "T": True, "F": False}
_CONSTANTS = {"np.pi": math.pi, "np.e": math.e}
# The arguments of each special function after the first, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    "I": {},
    "C": {"contrasts": None, "levels": None, "ref": None, "min_count": None},
    "center": {},
    "scale": {"center": True, "scale": True, "ddof": 1},
    "standardize": {"center": True, "rescale": True, "ddof": 0},
    "poly": {"degree": 1, "raw": False},
    "rcs": {"k": 5, "knots": None},
    "cut": {"breaks": None},
}
_ADVICE = {
    **dict.fromkeys(["bs", "cr", "cs", "cc", "ns"], "For a spline, use rcs(x, 4)."),
    **dict.fromkeys(["factor", "as.factor", "relevel"], "Use C(x) or C(x, ref='level')."),
    "ifelse": "Use where(condition, a, b).",
    **dict.fromkeys(["pmin", "pmax", "min", "max"], "Use minimum(a, b) or maximum(a, b)."),
    **dict.fromkeys(["mean", "sd", "std"], "Use center(x) or scale(x)."),
    "qcut": "Use cut(x, 5) for bands at quantiles.",
    **dict.fromkeys(["is.na", "isna", "isnan"], "Use missing(x), with missing='indicator'."),
    "strata": "Add strata(set) to the formula as a term of its own.",
    "cluster": "Name the column in the cluster option.",
    "offset": "Name the column in the offset option.",
    "cbind": "Put the successes on the left, and name the totals in the trials option.",
}


class Written(msgspec.Struct, frozen=True):
    """A feature as the formula gives it, before any data are seen."""

    label: str
    expression: Column | Call
    is_factor: bool = False  # wrapped in C(), or a cut()
    reference: str | None = None
    levels: tuple[str, ...] = ()
    min_count: int = 0  # levels with fewer rows are pooled


def unquote(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name


def parse_feature(text: str) -> Written:
    limits.refuse_past(limits.EXPRESSION_CHARACTERS, len(text), "characters in one expression")
    shown = text if len(text) <= 200 else f"{text[:200]}..."
    try:
        return _Reader(text).feature()
    except (SyntaxError, RecursionError, MemoryError, OverflowError) as error:
        advice = "Put backticks around a column name that has spaces or symbols."
        if re.search("%in%|%%|%/%|!(?!=)|&&|\\|\\|", text):
            advice = "R's %in% c(a, b), %%, %/%, !, && and || are in [a, b], %, //, ~, & and |."
        raise InputError(
            f"Cannot read {shown!r} in the formula. Check its brackets and quotes. {advice}"
        ) from error
    except ValueError as error:
        raise InputError(f"Cannot use {shown!r} in the formula: {error}") from None


class _Reader:
    def __init__(self, text: str) -> None:
        self.stand_ins: dict[str, str] = {}
        self.prefix = "_" * len(max(re.findall("_+", text), default="", key=len)) + "_column"
        code = re.sub(rf"{QUOTED}|\w+|\^", self._pythonic, text)
        self.tree = ast.parse(" ".join(code.strip().splitlines()), mode="eval").body

    def _pythonic(self, match: re.Match[str]) -> str:
        """Swap in what Python reads as meant: it has no backticks, and rewrites non-ASCII names."""
        token = match[0]
        if token == "^":
            return "**"
        reserved = keyword.iskeyword(token) and token not in KEYWORDS
        if token[0] in "'\"" or (token[0] != "`" and token.isascii() and not reserved):
            return token
        stand_in = f"{self.prefix}{len(self.stand_ins)}_"
        self.stand_ins[stand_in] = token
        return stand_in

    def _text(self, node: ast.expr) -> str:
        return re.sub(rf"{self.prefix}\d+_", lambda m: self.stand_ins[m[0]], ast.unparse(node))

    def _name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):  # np.log, or a column such as Sepal.Length
            return f"{self._name(node.value)}.{self.stand_ins.get(node.attr, node.attr)}"
        if not isinstance(node, ast.Name):
            raise InputError(f"{self._text(node)!r} is neither a column nor a known function.")
        return unquote(self.stand_ins.get(node.id, node.id))

    def _calls(self, node: ast.expr, name: str) -> bool:
        return isinstance(node, ast.Call) and self._function(node.func) == name

    def _function(self, node: ast.expr) -> str:
        return self._name(node).removeprefix("np.").removeprefix("numpy.")

    def feature(self) -> Written:
        text = self._text(self.tree)
        if not (isinstance(self.tree, ast.Call) and self._calls(self.tree, "C")):
            return Written(text, self._of_columns(self.tree, 0), self._calls(self.tree, "cut"))
        inner, options = self._bind("C", self.tree)
        reference = options["contrasts"] if options["ref"] is None else options["ref"]
        levels = [] if options["levels"] is None else options["levels"]
        if not isinstance(levels, list) or isinstance(reference, list):
            raise InputError("give levels as a list, and one level as the reference.")
        is_cut, min_count = self._calls(inner, "cut"), options["min_count"]
        if is_cut and levels:
            raise InputError("bands keep their order. Choose one to compare with by ref=.")
        expression = self._of_columns(inner, 0 if is_cut else 1)
        if min_count is not None and not (type(min_count) is int and min_count >= 1):
            raise InputError(f"min_count must be a whole number, 1 or more, not {min_count!r}.")
        if min_count and not isinstance(expression, Column):
            raise InputError("min_count pools the levels of a column, as in C(id, min_count=20).")
        return Written(
            text,
            expression,
            is_factor=True,
            reference=None if reference is None else exact_label(reference),
            levels=tuple(dict.fromkeys(map(labeller(list(map(exact_label, levels))), levels))),
            min_count=min_count or 0,
        )

    def _of_columns(self, node: ast.expr, depth: int) -> Column | Call:
        expression = self._expression(node, depth)
        if isinstance(expression, float | str) or not columns_in(expression):
            raise InputError(f"{self._text(node)} names no column.")
        return expression

    def _expression(self, node: ast.expr, depth: int) -> Expression:
        limits.refuse_past(limits.NESTING, depth, "operations inside one another")

        def call(function: str, *parts: ast.expr) -> Call:
            return Call(function, tuple(self._expression(part, depth + 1) for part in parts))

        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Constant(int(number) | float(number)) if math.isfinite(number):
                return float(number)
            case ast.Name() | ast.Attribute():
                name = self._name(node)
                return _CONSTANTS.get(name) or Column(name)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], operand)
            case ast.BoolOp(op, values):
                return self._expression(_chain(op, values), depth)
            case ast.Compare(left, [ast.In()], [ast.List(choices) | ast.Tuple(choices)]) if choices:
                tests: list[ast.expr] = [ast.Compare(left, [ast.Eq()], [c]) for c in choices]
                if isinstance(left, ast.Name | ast.Attribute):
                    return self._expression(_chain(ast.Or(), tests), depth)
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], left, right)
            case ast.Compare(_, [_, _, *_]):
                raise InputError("bracket each comparison, as in (a < x) & (x < b).")
            case ast.Call(func, [ast.Constant(str(name))], []) if self._name(func) == "Q":
                return Column(name)
            case ast.Call(func, arguments, keywords):
                name = self._function(func)
                if name in _OPTIONS:
                    return self._special(name, node, depth)
                if name not in ARITHMETIC:
                    names = (f for f in _OPTIONS | ARITHMETIC if f not in KEYWORDS)
                    known = [f for f in names if f.isidentifier()]
                    advice = _ADVICE.get(name) or did_you_mean(name, known, "Known functions")
                    raise InputError(f"{name} is not a function that formulas may use. {advice}")
                if keywords or len(arguments) != ARITHMETIC[name][0]:
                    bases = " For another base, use log2 or log10." * (name == "log")
                    count = ARITHMETIC[name][0]
                    raise InputError(f"{name} takes {count} unnamed argument(s).{bases}")
                found = call(name, *arguments)
                if name == "missing" and not isinstance(found.arguments[0], Column):
                    raise InputError("missing takes the name of a column.")
                return found
        raise InputError(f"{self._text(node)!r} is not arithmetic on columns.")

    def _special(self, name: str, node: ast.Call, depth: int) -> Expression:
        if depth and name in ("C", "poly", "rcs", "cut"):
            raise InputError(f"{name}() cannot stand inside another function.")
        inner, options = self._bind(name, node)
        x = self._of_columns(inner, depth + 1)
        if name == "I":
            return x
        if name == "center":
            return Call("scale", (x, 1.0, 0.0, 0.0))
        if name in ("scale", "standardize"):
            centre, scale, ddof = options.values()
            if not (isinstance(centre, bool) and isinstance(scale, bool) and ddof in (0, 1)):
                raise InputError("center and scale are True or False, and ddof is 0 or 1.")
            return Call("scale", (x, float(centre), float(scale), float(ddof)))
        if name == "poly":
            return Call("powers" if options["raw"] else "poly", (x, _whole(options["degree"], 1)))
        if name == "cut":
            return _cut(x, options["breaks"])
        knots = options["k"] if options["knots"] is None else options["knots"]
        if not isinstance(knots, list):
            return Call("rcs", (x, _whole(knots, 3)))
        if len(knots) < 3 or not _rises(knots):
            raise InputError("knots must be three or more numbers in rising order.")
        spline = Call("spline", (x, *map(float, knots)))
        basis_names(spline)  # refuses too many knots
        return spline

    def _bind(self, name: str, node: ast.Call) -> tuple[ast.expr, dict[str, Any]]:
        """A special function's first argument, and the values of its options."""
        options = _OPTIONS[name]
        given = dict(zip(options, node.args[1:], strict=False))
        given |= {str(word.arg): word.value for word in node.keywords}
        if len(given) != len(node.args) - 1 + len(node.keywords) or given.keys() - options.keys():
            raise InputError(f"the form is {name}({', '.join(['x', *options])}).")
        return node.args[0], options | {key: self._option(value) for key, value in given.items()}

    def _option(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(str() | int() | float() | None as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
                return -number
            case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items, []):
                return [self._option(item) for item in items]
            case ast.Name(name) if name in _R_FLAGS:
                return _R_FLAGS[name]
        function = node.func if isinstance(node, ast.Call) else node
        if self._text(function) not in ("Treatment", "contr.treatment"):
            raise InputError(
                f"{self._text(node)!r} must be a plain number, list or quoted text. "
                "Factors use treatment coding: C(x) or C(x, Treatment('level'))."
            )
        if isinstance(node, ast.Call) and (node.args or node.keywords):
            return self._option(node.args[0] if node.args else node.keywords[0].value)
        return None


def _chain(op: ast.boolop, parts: list[ast.expr]) -> ast.expr:
    joiner = ast.BitAnd() if isinstance(op, ast.And) else ast.BitOr()
    return reduce(lambda left, right: ast.BinOp(left, joiner, right), parts)


def _rises(points: list[Any]) -> bool:
    numeric = all(isinstance(point, int | float) and math.isfinite(point) for point in points)
    return numeric and all(float(a) < float(b) for a, b in pairwise(points))


def _cut(x: Expression, breaks: Any) -> Call:
    if type(breaks) is int and 2 <= breaks <= MOST_BANDS:
        return Call("cut", (x, float(breaks)))
    if not (isinstance(breaks, list) and 0 < len(breaks) < MOST_BANDS and _rises(breaks)):
        raise InputError(
            f"give a number of bands from 2 to {MOST_BANDS:,}, as in cut(x, 5), or the points "
            "between them in rising order, as in cut(x, [18, 65]). The end bands are open."
        )
    return Call("bands", (x, *map(float, breaks)))


def _whole(number: Any, least: int) -> float:
    if not isinstance(number, int) or not least <= number <= limits.DEGREE:
        raise InputError(
            f"it needs a whole number from {least} to {limits.DEGREE}, not {number!r}."
        )
    return float(number)
