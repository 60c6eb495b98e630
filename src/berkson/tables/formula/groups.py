"""The parts of a formula that name groups: strata(set), y ~ x | firm, and (1 + x | clinic)."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from berkson.errors import InputError
from berkson.tables.formula.algebra import EXAMPLE, expand
from berkson.tables.formula.expression import Column
from berkson.tables.formula.syntax import Written

Token = str | Written
GroupingKind = Literal["conditional", "absorbed", "mixed"]

STRATA = "strata"  # strata(a, b) is read as the tokens of (strata | a:b)
BARS = ("|", "||")
_SYNTAX = {"conditional": "strata()", "absorbed": "absorbed factors", "mixed": "random effects"}


class WrittenGroup(NamedTuple):
    columns: tuple[str, ...]  # whose values, together, name a group
    effects: tuple[Token, ...] = ("1",)  # the formula of what varies between groups
    correlated: bool = True


class Split(NamedTuple):
    ordinary: tuple[Token, ...]
    kind: GroupingKind | None
    groups: tuple[WrittenGroup, ...]


def split_groups(tokens: Sequence[Token]) -> Split:
    """The right of a formula, parted into its ordinary terms and its groups."""
    if not any(token in BARS for token in tokens):
        return Split(tuple(tokens), None, ())
    found: dict[GroupingKind, list[WrittenGroup]] = {}
    if (bar := _bar(tokens)) is not None:
        if tokens[bar] == "||":
            raise InputError("|| belongs inside a random term's brackets, as in (1 + x || group).")
        found["absorbed"] = [WrittenGroup(columns) for columns in _factors(tokens[bar + 1 :])]
        tokens = tokens[:bar]
    ordinary: list[Token] = []
    for sign, term in _summands(tokens):
        inner = term[1:-1]
        is_bracketed = term[:1] == ["("] and term[-1:] == [")"] and min(_depths(inner) or [0]) >= 0
        if not is_bracketed or sign == ["-"] or (bar := _bar(inner)) is None:
            ordinary += [*sign, *term]
            continue
        effects = tuple(inner[:bar])
        if not effects or "." in effects or any(token in BARS for token in effects):
            raise InputError("Name what varies between groups before the |, as in (1 + x | group).")
        found.setdefault("conditional" if effects == (STRATA,) else "mixed", []).extend(
            WrittenGroup(columns, effects, inner[bar] == "|")
            for columns in _factors(inner[bar + 1 :])
        )
    if _depths(tokens)[-1:] not in ([], [0]):
        raise InputError(f"The formula has an unmatched bracket. {EXAMPLE}")
    if any(token in BARS for token in ordinary):
        raise InputError(
            "Add strata(set) or a random term such as (1 | group) with +, apart from other terms. "
            "For an interaction with a matching variable, name that variable. For a logical or, "
            "write I(a | b)."
        )
    if len(found) > 1:
        raise InputError(
            f"A formula cannot have both {' and '.join(_SYNTAX[kind] for kind in found)}. Keep "
            "one kind of group, and write the other factor as an ordinary term, such as C(year)."
        )
    ((kind, groups),) = found.items()
    if kind == "conditional":  # as in R, several are one set for each combination
        groups = [WrittenGroup(tuple(dict.fromkeys(c for g in groups for c in g.columns)))]
    distinct = {(frozenset(group.columns), *group[1:]): group for group in groups}
    return Split(tuple(ordinary or ["1"]), kind, tuple(distinct.values()))


def _depths(tokens: Sequence[Token]) -> list[int]:
    """How many brackets are open after each token."""
    depth = 0
    return [depth := depth + (token == "(") - (token == ")") for token in tokens]


def _bar(tokens: Sequence[Token]) -> int | None:
    outside = (at for at, depth in enumerate(_depths(tokens)) if not depth)
    return next((at for at in outside if tokens[at] in BARS), None)


def _summands(tokens: Sequence[Token]) -> list[tuple[list[Token], list[Token]]]:
    """Each sign outside brackets, with what follows it."""
    parts: list[tuple[list[Token], list[Token]]] = [([], [])]
    for token, depth in zip(tokens, _depths(tokens), strict=True):
        if token in ("+", "-") and not depth:
            parts.append(([token], []))
        else:
            parts[-1][1].append(token)
    return parts


def _factors(tokens: Sequence[Token]) -> list[tuple[str, ...]]:
    """a/b is a and a:b. As in fixest, a^b is a:b."""
    if any(token in BARS for token in tokens):
        raise InputError(
            "Only the names of groups can follow a |. A formula takes one of strata(set), "
            "y ~ x | a + b and (1 | a) + (1 | b), and they cannot be mixed."
        )
    names: dict[str, int] = {}
    numbered: list[str | int] = []
    for token in tokens:
        if isinstance(token, Written) and isinstance(token.expression, Column):
            numbered.append(names.setdefault(token.expression.name, len(names)))
        elif token in ("+", ":", "/", "*", "^", "%in%", "(", ")"):
            numbered.append(":" if token == "^" else str(token))
        else:
            raise InputError(
                f"Groups are named by columns, as in a, a:b or a/b, and not by "
                f"{getattr(token, 'label', token)!r}. Add it to the table as a column."
            )
    columns = list(names)
    return [tuple(columns[k] for k in term) for term in expand(numbered, ()) if term]
