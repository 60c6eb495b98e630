"""Wilkinson and Rogers' algebra of model terms, read by recursive descent.

From loosest to tightest, the operators are + and -; *, / and %in%; :; and ** or ^.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, product

from berkson.errors import InputError
from berkson.tables import limits

EXAMPLE = "A formula looks like: outcome ~ age + group"

Monomial = tuple[int, ...]  # the numbers of features multiplied together; () is the intercept
_Sum = dict[frozenset[int], Monomial]  # an ordered set, in which a:b and b:a are one term


def expand(tokens: Sequence[str | int], dot: Sequence[int]) -> list[Monomial]:
    """The terms of a formula's right side, main effects first. `dot` is what "." stands for."""
    parser = _Parser(tokens, dot)
    terms = parser.sum(_distinct([()]), depth=0)
    if parser.ahead:
        raise _misplaced(parser.ahead[-1])
    return sorted(terms.values(), key=len)


class _Parser:
    """Counts its work as it goes, so that a huge expansion is refused before it is begun."""

    def __init__(self, tokens: Sequence[str | int], dot: Sequence[int]) -> None:
        self.ahead = list(reversed(tokens))
        self.dot = dot
        self.steps = 0

    def sum(self, terms: _Sum, depth: int) -> _Sum:
        limits.refuse_past(limits.NESTING, depth, "brackets inside one another")
        while True:
            adding = True
            while sign := self._take("+", "-"):
                adding ^= sign == "-"
            if self.ahead[-1:] == ["0"] and self.ahead[-2:-1] in ([], ["+"], ["-"], [")"]):
                adding, self.ahead[-1] = not adding, "1"
            for key, term in self._product(depth).items():
                if adding:
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
            limits.refuse_past(limits.TERMS, len(terms), "terms in the formula")
            if self.ahead[-1:] not in (["+"], ["-"]):
                return terms

    def _product(self, depth: int) -> _Sum:
        left = self._interaction(depth)
        while operator := self._take("*", "/", "%in%"):
            right = self._interaction(depth)
            if operator == "%in%":
                left, right = right, left
            if operator == "*":
                added = [*right.values(), *self._cross(left, right).values()]
            else:
                whole = _distinct([tuple(dict.fromkeys(chain(*left.values())))])
                added = [*self._cross(whole, right).values()]
            left = _distinct([*left.values(), *added])
        return left

    def _interaction(self, depth: int) -> _Sum:
        terms = self._power(depth)
        while self._take(":"):
            terms = self._cross(terms, self._power(depth))
        return terms

    def _power(self, depth: int) -> _Sum:
        terms = base = self._operand(depth)
        if not self._take("**", "^"):
            return base
        power = self.ahead.pop() if self.ahead else ""
        if not (isinstance(power, str) and power.isdecimal() and float(power)):
            raise InputError(
                "A power in a formula must be a whole number, as in (a + b + c)**2. "
                "Put arithmetic inside I(), as in I(x**0.5)."
            )
        if len(base) == 1:
            raise InputError("x**2 means x crossed with itself. For a square: I(x**2).")
        _check_order(float(power))
        for _ in range(int(float(power)) - 1):
            terms = self._cross(terms, base)
        return terms

    def _operand(self, depth: int) -> _Sum:
        if not self.ahead:
            raise InputError(f"The formula ends too soon. {EXAMPLE}")
        token = self.ahead.pop()
        if isinstance(token, int) or token == "1":
            return _distinct([(token,) if isinstance(token, int) else ()])
        if token == ".":
            self._count(len(self.dot))
            return _distinct((feature,) for feature in self.dot)
        if token != "(":
            raise _misplaced(token)
        terms = self.sum({}, depth + 1)
        if not self._take(")"):
            raise _misplaced(self.ahead[-1] if self.ahead else None)
        return terms

    def _take(self, *operators: str) -> str | int | None:
        return self.ahead.pop() if self.ahead and self.ahead[-1] in operators else None

    def _cross(self, left: _Sum, right: _Sum) -> _Sum:
        self._count(len(left) * len(right))
        pairs = product(left.values(), right.values())
        terms = _distinct(tuple(dict.fromkeys(first + second)) for first, second in pairs)
        _check_order(max(map(len, terms), default=0))
        return terms

    def _count(self, steps: int) -> None:
        self.steps += steps
        what, remedy = "products in the expanded formula", "Name the interactions that you need."
        limits.refuse_past(limits.EXPANSION_STEPS, self.steps, what, remedy)


def _distinct(terms: Iterable[Monomial]) -> _Sum:
    found: _Sum = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return found


def _check_order(order: float) -> None:
    limits.refuse_past(limits.INTERACTION_ORDER, order, "variables in an interaction")


def _misplaced(token: str | int | None) -> InputError:
    if isinstance(token, int) or token in ("(", "."):
        return InputError(f"The formula lacks a + between two terms. {EXAMPLE}")
    if token is None or token == ")":
        return InputError(f"The formula has an unmatched or empty bracket. {EXAMPLE}")
    if token[0] in ".0123456789":
        return InputError("A number cannot be part of a term. Put arithmetic inside I().")
    return InputError(f"The operator {token} in the formula has nothing to work on. {EXAMPLE}")
