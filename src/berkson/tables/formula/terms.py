"""A formula's text turned into its outcome and its terms.

Every feature is read by syntax.py and replaced with a stand-in such as v3. Sums are handled
here. formulaic expands the other operators, and sees only stand-ins, so it has nothing to run.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import Column, basis_names, columns_in
from berkson.tables.formula.syntax import BACKTICKED, QUOTED, Written, parse_feature, unquote

_TOKEN = re.compile(rf"\s*({BACKTICKED}|[\w.]+|%in%|\*\*|\S)")
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")
_OPERATORS = frozenset(["~", "+", "-", "*", ":", "/", "%in%", "**", "^", "(", ")", "."])
_EXAMPLE = "A formula looks like: outcome ~ age + group"

_Term = tuple[str, ...]  # stand-ins multiplied together; () is the intercept


@dataclass(frozen=True)
class Formula:
    outcome: Written
    features: tuple[Written, ...]
    terms: tuple[tuple[str, ...], ...]  # labels of features; main effects first
    intercept: bool

    @cached_property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(c for f in self.features for c in columns_in(f.expression)))


def quote_name(name: str) -> str:
    """A column's name as it must be written in a formula."""
    plain = name.isidentifier() and name not in ("and", "or", "not", "in", "True", "False", "None")
    return name if plain else f"`{name.replace('`', '``')}`"


@dataclass(frozen=True)
class Outline:
    """What can be said of a formula before "." is known."""

    outcome: Written
    named: tuple[str, ...]  # every column written on the right
    subtracted: tuple[str, ...]  # those that "." need not even read
    has_dot: bool


def outline(text: str) -> Outline:
    if not isinstance(text, str):
        raise InputError(f"The formula must be text, not {type(text).__name__}. {_EXAMPLE}")
    limits.refuse_past(limits.FORMULA_CHARACTERS, len(text), "characters in the formula")
    tokens = _tokens(text)
    if tokens.count("~") != 1:
        raise InputError(f"The formula needs one ~ between outcome and predictors. {_EXAMPLE}")
    outcome, right = tokens[0], tokens[2:]
    if tokens[1:2] != ("~",) or isinstance(outcome, str) or basis_names(outcome.expression):
        raise InputError(
            "The left of ~ must be one column, or one expression such as I(delay > 15). Put "
            "backticks around a name that has spaces; give totals in the trials option."
        )
    for first, second in pairwise(right):
        if isinstance(first, Written) and (isinstance(second, Written) or second == "("):
            raise InputError(
                f"The formula has no + after {first.label!r}. "
                "Put backticks around a column name that has spaces: `mean radius`."
            )
    named = [
        c for token in right if isinstance(token, Written) for c in columns_in(token.expression)
    ]
    subtracted = []
    if "." in right and all(t in ("+", "-", ".", "0", "1") for t in right if isinstance(t, str)):
        after_minus = [token for sign, token in pairwise(right) if sign == "-"]
        expressions = [token.expression for token in after_minus if isinstance(token, Written)]
        subtracted = [column.name for column in expressions if isinstance(column, Column)]
    return Outline(outcome, tuple(dict.fromkeys(named)), tuple(subtracted), "." in right)


@lru_cache(maxsize=16)
def _tokens(text: str) -> tuple[str | Written, ...]:
    tokens: list[str | Written] = []
    position = 0
    while match := _TOKEN.match(text, position):
        token, position = match[1], match.end()
        is_word = token[0].isalnum() or token[0] in "._"
        if token in _OPERATORS or re.fullmatch(r"[\d.]+", token):
            tokens.append(token)
        elif token == "{" or (is_word and text.startswith("(", position)):
            position = _closing(text, match.start(1))
            code = text[match.start(1) : position]
            tokens.append(parse_feature(code[1:-1] if token == "{" else code))
        elif is_word or len(token) > 1:
            tokens.append(Written(unquote(token), Column(unquote(token))))
        elif token == "|":
            raise InputError(
                "Random effects such as (1 | group) are not supported. For errors that allow for "
                "the groups, use the cluster option. For a logical or, write I(a | b)."
            )
        else:
            raise InputError(
                f"Cannot read {token!r} at character {position} of the formula. Put backticks "
                "around a column name that has symbols, and I() around arithmetic."
            )
    return tuple(tokens)


def _closing(text: str, start: int) -> int:
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "({") - (match[0] in ")}")
        if depth == 0:
            return match.end()
    raise InputError(f"A bracket is never closed in {text[start : start + 60]!r}.")


@lru_cache(maxsize=16)
def parse_formula(text: str, dot: tuple[str, ...] = ()) -> Formula:
    """`dot` holds the columns that "." stands for."""
    outcome = outline(text).outcome
    stand_ins: dict[Written, str] = {}

    def stand_in(feature: Written) -> str:
        return stand_ins.setdefault(feature, f"v{len(stand_ins)}")

    everything = [stand_in(Written(c, Column(c))) for c in dot]
    skeleton = [token if isinstance(token, str) else stand_in(token) for token in _tokens(text)[2:]]
    terms = _sum_of_terms(skeleton, everything)

    written = {name: feature for feature, name in stand_ins.items()}
    used = dict.fromkeys(name for term in terms for name in term)
    return Formula(
        outcome,
        features=tuple(written[name] for name in used),
        terms=tuple(tuple(written[name].label for name in term) for term in terms if term),
        intercept=() in terms,
    )


def _sum_of_terms(skeleton: list[str], everything: list[str]) -> list[_Term]:
    terms: dict[frozenset[str], _Term] = {frozenset(): ()}
    expander = _Expander(everything)
    for adding, piece in _pieces(skeleton):
        if piece == ["0"]:
            adding, piece = not adding, ["1"]
        for term in expander.expand(piece):
            if adding:
                terms.setdefault(frozenset(term), term)
            else:
                terms.pop(frozenset(term), None)
        limits.refuse_past(limits.TERMS, len(terms), "terms in the formula")
    return sorted(terms.values(), key=len)


def _pieces(skeleton: list[str]) -> Iterator[tuple[bool, list[str]]]:
    """What lies between the outermost + and - signs, and whether it is added."""
    adding, depth = True, 0
    piece: list[str] = []
    for token in skeleton:
        if depth == 0 and token in ("+", "-"):
            if piece:
                yield adding, piece
                adding, piece = True, []
            adding ^= token == "-"
        else:
            piece.append(token)
            depth += (token == "(") - (token == ")")
            limits.refuse_past(limits.NESTING, depth, "brackets inside one another")
    if depth or not piece:
        problem = "has an unmatched bracket" if depth else "ends too soon"
        raise InputError(f"The formula {problem}. {_EXAMPLE}")
    yield adding, piece


def _check_order(order: float) -> None:
    limits.refuse_past(limits.INTERACTION_ORDER, order, "variables in an interaction")


class _Expander:
    """Expands products and powers, counting the work so that a huge one is refused unstarted."""

    def __init__(self, everything: list[str]) -> None:
        self.everything = everything
        self.steps = 0.0

    def expand(self, piece: list[str]) -> list[_Term]:
        if piece == ["1"]:
            return [()]
        if len(piece) == 1 and piece[0][0] == "v":
            return [(piece[0],)]
        self._count(len(piece) + piece.count(".") * len(self.everything))
        if piece == ["."]:
            return [(name,) for name in self.everything]
        from formulaic.errors import FormulaicError
        from formulaic.parser import DefaultFormulaParser

        parser = DefaultFormulaParser(include_intercept=False)
        for operators in parser.operator_resolver.operator_table.values():
            for operator in operators:
                operator._to_terms = self._guarded(operator.symbol, operator._to_terms)
        dot = f"({' + '.join(self.everything)})"
        try:
            terms = parser.get_terms(" ".join(dot if token == "." else token for token in piece))
        except (FormulaicError, SyntaxError, StopIteration, TypeError, RecursionError) as error:
            raise InputError(
                "The formula has an operator with nothing to work on, a stray number, or a power "
                "that is not a whole number. Put arithmetic inside I(), as in I(2 * x)."
            ) from error
        expanded = [tuple(f.expr for f in term.factors if f.expr != "1") for term in terms.root]
        if any(name[0] != "v" for term in expanded for name in term):
            raise InputError("A number cannot be part of a term. Put arithmetic inside I().")
        return expanded

    def _guarded(self, symbol: str, to_terms: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*sides: Any) -> Any:
            if symbol in ("**", "^"):
                power = str(next(iter(sides[1])))
                order = min(float(power), 1e6) if power.isdecimal() else 1.0
                if len(sides[0]) == 1:
                    raise InputError("x**2 means x crossed with itself. For a square: I(x**2).")
                _check_order(order)
                self._count(len(sides[0]) ** order)
            elif symbol in ("+", "-"):
                self._count(sum(map(len, sides)) / 20)  # copying a term is far cheaper
            else:
                self._count(len(sides[0]) * len(sides[-1]))
            terms = to_terms(*sides)
            if symbol not in ("+", "-"):
                _check_order(max((term.degree for term in terms), default=0))
            return terms

        return counted

    def _count(self, steps: float) -> None:
        self.steps += steps
        limits.refuse_past(
            limits.EXPANSION_STEPS,
            self.steps,
            "products in the expanded formula",
            "Name the interactions that you need.",
        )
