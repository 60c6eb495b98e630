"""A formula's text turned into its outcome and its terms."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.algebra import EXAMPLE, expand
from berkson.tables.formula.expression import Column, basis_names, columns_in
from berkson.tables.formula.syntax import BACKTICKED, QUOTED, Written, parse_feature, unquote

_TOKEN = re.compile(rf"\s*({BACKTICKED}|[\w.]+|%in%|\*\*|\S)")
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")
_OPERATORS = frozenset(["~", "+", "-", "*", ":", "/", "%in%", "**", "^", "(", ")", "."])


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
        raise InputError(f"The formula must be text, not {type(text).__name__}. {EXAMPLE}")
    limits.refuse_past(limits.FORMULA_CHARACTERS, len(text), "characters in the formula")
    tokens = _tokens(text)
    if tokens.count("~") != 1:
        raise InputError(f"The formula needs one ~ between outcome and predictors. {EXAMPLE}")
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
        elif token == "|" and tokens.count("(") > tokens.count(")"):
            raise InputError(
                "Random effects such as (1 | group) are not supported. For errors that allow for "
                "the groups, use the cluster option. For a logical or, write I(a | b)."
            )
        elif token == "|":
            raise InputError(
                "Absorbed fixed effects, as in y ~ x | firm, are not supported. Write + C(firm) to "
                "give each group a coefficient. For a logical or, write I(a | b)."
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
    numbers: dict[Written, int] = {}

    def number(feature: Written) -> int:
        return numbers.setdefault(feature, len(numbers))

    everything = [number(Written(c, Column(c))) for c in dot]
    terms = expand([t if isinstance(t, str) else number(t) for t in _tokens(text)[2:]], everything)
    written = list(numbers)
    return Formula(
        outcome,
        features=tuple(written[k] for k in dict.fromkeys(k for term in terms for k in term)),
        terms=tuple(tuple(written[k].label for k in term) for term in terms if term),
        intercept=() in terms,
    )
