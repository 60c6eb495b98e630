"""A formula's text turned into its outcome and its terms."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.algebra import EXAMPLE, Monomial, expand
from berkson.tables.formula.bands import band_call
from berkson.tables.formula.expression import Column, basis_names, columns_in
from berkson.tables.formula.groups import BARS, STRATA, GroupingKind, Split, Token, split_groups
from berkson.tables.formula.syntax import (
    BACKTICKED,
    KEYWORDS,
    QUOTED,
    Written,
    parse_feature,
    unquote,
)

_TOKEN = re.compile(rf"\s*({BACKTICKED}|[\w.]+|%in%|\*\*|\|\||\S)")
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")
_OPERATORS = frozenset(["~", "+", "-", "*", ":", "/", "%in%", "**", "^", "(", ")", ".", *BARS])


TermLabels = tuple[tuple[str, ...], ...]  # labels of features; main effects first


class GroupFormula(NamedTuple):
    """The columns that name some groups, and the terms that vary between them."""

    columns: tuple[str, ...]
    terms: TermLabels
    intercept: bool
    correlated: bool


@dataclass(frozen=True)
class Formula:
    outcome: Written
    features: tuple[Written, ...]  # with those that only random terms use
    terms: TermLabels
    intercept: bool
    kind: GroupingKind | None = None
    groups: tuple[GroupFormula, ...] = ()

    @cached_property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(c for f in self.features for c in columns_in(f.expression)))


def quote_name(name: str) -> str:
    """A column's name as it must be written in a formula."""
    plain = name.isidentifier() and name not in KEYWORDS
    return name if plain else f"`{name.replace('`', '``')}`"


@dataclass(frozen=True)
class Outline:
    """What can be said of a formula before "." is known."""

    outcome: Written
    named: tuple[str, ...]  # every column written on the right, but for those that name groups
    subtracted: tuple[str, ...]  # those that "." need not even read
    has_dot: bool
    kind: GroupingKind | None
    group_columns: tuple[str, ...]
    split: Split


def outline(text: str) -> Outline:
    if not isinstance(text, str):
        raise InputError(f"The formula must be text, not {type(text).__name__}. {EXAMPLE}")
    limits.refuse_past(limits.FORMULA_CHARACTERS, len(text), "characters in the formula")
    return _outline(text)


@lru_cache(maxsize=16)
def _outline(text: str) -> Outline:
    tokens = _tokens(text)
    if tokens.count("~") != 1:
        raise InputError(f"The formula needs one ~ between outcome and predictors. {EXAMPLE}")
    outcome, right = tokens[0], tokens[2:]
    if tokens[1:2] != ("~",) or isinstance(outcome, str) or basis_names(outcome.expression):
        raise InputError(
            "The left of ~ must be one column, or one expression such as I(delay > 15). Put "
            "backticks around a name that has spaces; give totals in the trials option."
        )
    if band_call(outcome.expression):
        raise InputError("cut() bands a predictor. For the outcome, write I(delay >= 15) ~ ...")
    for first, second in pairwise(right):
        if isinstance(first, Written) and (isinstance(second, Written) or second == "("):
            raise InputError(
                f"The formula has no + after {first.label!r}. "
                "Put backticks around a column name that has spaces: `mean radius`."
            )
    right, kind, groups = split = split_groups(right)
    written = [*right, *(token for group in groups for token in group.effects)]
    used = (columns_in(each.expression) for each in written if isinstance(each, Written))
    named = tuple(dict.fromkeys(chain.from_iterable(used)))
    subtracted = []
    if "." in right and all(t in ("+", "-", ".", "0", "1") for t in right if isinstance(t, str)):
        after_minus = [token for sign, token in pairwise(right) if sign == "-"]
        expressions = [token.expression for token in after_minus if isinstance(token, Written)]
        subtracted = [column.name for column in expressions if isinstance(column, Column)]
    columns = tuple(dict.fromkeys(name for group in groups for name in group.columns))
    return Outline(outcome, named, tuple(subtracted), "." in right, kind, columns, split)


def _tokens(text: str) -> tuple[Token, ...]:
    tokens: list[Token] = []
    position = 0
    while match := _TOKEN.match(text, position):
        token, position = match[1], match.end()
        is_word = token[0].isalnum() or token[0] in "._"
        if token in _OPERATORS or re.fullmatch(r"[\d.]+", token):
            tokens.append(token)
        elif token == STRATA and text.startswith("(", position):
            start, position = position, _closing(text, position)
            columns = re.sub(
                rf"({QUOTED})|,", lambda m: m[1] or ":", text[start + 1 : position - 1]
            )
            if not columns.strip():
                raise InputError("strata() needs the column that names the sets.")
            tokens += ["(", STRATA, "|", *_tokens(columns), ")"]
        elif token == "{" or (is_word and text.startswith("(", position)):
            position = _closing(text, match.start(1))
            code = text[match.start(1) : position]
            tokens.append(parse_feature(code[1:-1] if token == "{" else code))
        elif is_word or len(token) > 1:
            tokens.append(Written(unquote(token), Column(unquote(token))))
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
    shape = outline(text)
    numbers: dict[Written, int] = {}

    def number(feature: Written) -> int:
        return numbers.setdefault(feature, len(numbers))

    everything = [number(Written(c, Column(c))) for c in dot]
    right, kind, groups = shape.split
    ordinary, *varying = (
        expand([t if isinstance(t, str) else number(t) for t in tokens], everything)
        for tokens in (right, *(group.effects for group in groups))
    )
    written = list(numbers)

    def labelled(terms: list[Monomial]) -> TermLabels:
        return tuple(tuple(written[k].label for k in term) for term in terms if term)

    used = (k for terms in (ordinary, *varying) for term in terms for k in term)
    return Formula(
        shape.outcome,
        features=tuple(written[k] for k in dict.fromkeys(used)),
        terms=labelled(ordinary),
        # Sets and absorbed factors hold an intercept, so factors are coded as under one.
        intercept=() in ordinary or kind in ("conditional", "absorbed"),
        kind=kind,
        groups=tuple(
            GroupFormula(group.columns, labelled(terms), () in terms, group.correlated)
            for group, terms in zip(groups, varying, strict=True)
        ),
    )
