"""From a row's cells to the columns of the design, as nodes."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import filterfalse, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model.export import functions
from berkson.model.export.graph import (
    Node,
    apply,
    equal,
    is_finite,
    joined,
    lookup,
    multiply,
    node_of,
    select,
)
from berkson.tables.formula.expression import (
    COMPARISONS,
    TRANSFORMS,
    Call,
    Column,
    Expression,
    columns_in,
    evaluate,
    level_number,
)
from berkson.tables.reading.columns import Factor, Kind, label, labeller
from berkson.tables.reading.levels import OTHER_LEVELS, POOLED, UNNAMED_LEVEL, Levels, match_levels
from berkson.tables.reading.markers import GAPS_IN_NUMBERS, WORDS_FOR_MISSING, text_markers
from berkson.tables.reading.numerals import parse_numeral
from berkson.tables.recipe.design import Design, Feature
from berkson.tables.recipe.variables import MISSING, Variable

GAP_WORDS = sorted({marker.lower() for marker in GAPS_IN_NUMBERS | WORDS_FOR_MISSING})
_CATCH_ALLS = (OTHER_LEVELS, POOLED, UNNAMED_LEVEL)
_FEW_LEVELS = 1_000
_CODE = re.compile(r"(?=.*[a-z])(?=.*[0-9])[-\w]+|-?[0-9]{16,}", re.IGNORECASE)
_GAP_KEY = math.inf  # a gap, among labels that are numbers
_WHOLE = COMPARISONS | {"floor", "ceil", "round", "sign", "//", "cut", "bands"}


@dataclass
class Input:
    name: str
    variable: Variable | None  # None for an offset or a group
    labels: Sequence[str] = ()  # of a factor or a group

    @property
    def may_be_boolean(self) -> bool:
        """A published model's numbers have no spread, and nothing is known of them."""
        if self.labels or (own := self.variable) is None:
            return len(self.labels) < 3 and any(level_number(x) in (0, 1) for x in self.labels)
        return own.kind == "binary" or len({*(own.quantiles or ())}) == 1


class ColumnBlock(NamedTuple):
    """Adjacent columns. A row has `value` in the one whose cell equals its `key`."""

    columns: slice  # counting the intercept
    value: Node | None
    key: Node | None
    cells: list[int]

    def entry(self, vector: Array) -> Node:
        """The entry of a vector for the column that the row fills, or 0."""
        own = vector[self.columns].tolist()
        if self.key is None:
            return node_of(own[0])
        return lookup(self.key, {c: x for c, x in zip(self.cells, own, strict=True) if x}, 0.0)


class Row:
    """A row's variables and features, with the conditions that it must meet to get a score."""

    def __init__(self, design: Design, offset: str | None, averaged: Sequence[str]) -> None:
        self.design = design
        self.inputs: dict[str, Input] = {}
        self.checks: list[tuple[Node, str]] = []  # a condition, and the reason if it fails
        self.notes: list[tuple[Node, str]] = []  # a condition, and the note if it holds
        self.gaps: dict[str, Node] = {}  # 1 or 0, for the variables whose gaps are filled
        self._values: dict[Expression, list[Node]] = {}
        self._texts: dict[str, Node] = {}
        for name, variable in design.variables.items():
            self.inputs[name] = Input(name, variable)
            fills = design.imputes and name != offset
            if variable.levels:
                value = self._level(variable, fills, name in averaged)
            else:
                value = self.number(name, variable.as_kind(), variable.typical if fills else None)
            self._values[Column(name)] = [value]
            if fills:
                self.notes.append((self.gaps[name] > 0, f"{name}: missing, {variable.gap_note}"))
        self._features = {feature.label: self._feature(feature) for feature in design.features}

    def number(self, name: str, kind: Kind, filler: float | str | None = None) -> Node:
        self.inputs.setdefault(name, Input(name, None))
        value = raw = Node("number", data=name)
        numerals = filter(None, (parse_numeral(marker.strip()) for marker in kind.na or ()))
        marked = joined("any", [equal(raw, x) for n in numerals if (x := n.value(".")) is not None])
        if kind.largest is not None:
            value = select(abs(raw) <= kind.largest, raw)
        value = select(marked, math.nan, value)
        if filler is not None:
            self.gaps[name] = select(marked, 1, Node("gap", data=name))
            value = select(self.gaps[name] > 0, float(filler), value)
        self.checks.append((apply("known", value), f"{name}: missing, or not a usable number"))
        return value

    def code(self, name: str, kind: Kind, gap: float = math.nan, unseen: float = math.nan) -> Node:
        """A label's position among the levels. The model's own reader judges likely spellings."""
        levels = Levels.of(kind.levels or ())
        named = [level for level in levels if level not in (*_CATCH_ALLS, MISSING)]
        self.inputs.setdefault(name, Input(name, None)).labels = named or levels
        known: dict[str, float] = {**levels.positions}
        spelt = {text: known[level] for text, level in kind.spellings.items() if level in known}
        rest = next((known[level] for level in _CATCH_ALLS if level in known), unseen)
        table = dict.fromkeys(text_markers(kind.na), gap) | spelt | known
        cell = self._texts.setdefault(name, Node("text", data=name))
        if named and not spelt and all(map(_is_number, named)):
            keyed = ((level_number(text), k) for text, k in table.items())
            numbers = {x: k for x, k in keyed if x is not None and math.isfinite(x)}
            if len(numbers) >= len(named):  # so True is not there beside 1
                narrow = {_as_float32(x): k for x, k in numbers.items()}
                marked = dict.fromkeys((*text_markers(kind.na), "NaN", "nan"), _GAP_KEY)
                number = Node("number", data=name)
                key = select(apply("known", number), number, lookup(cell, marked))
                return lookup(key, narrow | numbers | {_GAP_KEY: gap}, rest)
        # Codes such as u123 are spelt in one way, and there may be millions.
        varied = named if len(named) <= _FEW_LEVELS else filterfalse(_CODE.fullmatch, named)
        texts = {text for level in [*varied, *spelt] for text in _spellings(level)}
        if not math.isnan(rest) and len(named) <= 100:  # a miss would be scored as unseen
            texts |= {text for level in named for text in _slips(level)}
        ordered = sorted(texts | {"True", "true", "False", "false"})
        open_ended = Levels(OTHER_LEVELS if each == UNNAMED_LEVEL else each for each in levels)
        rows = np.arange(len(ordered), dtype=np.int32)
        found = match_levels(rows, ordered, replace(kind, levels=open_ended)).codes.tolist()
        # A look-alike that the reader refuses must not pass for a published model's other level.
        pairs, has_others = zip(ordered, found, strict=True), OTHER_LEVELS in open_ended
        judged = {t: k if k >= 0 else math.nan for t, k in pairs if k >= 0 or has_others}
        return lookup(cell, {t: k for t, k in judged.items() if k != rest} | table, rest)

    def _level(self, variable: Variable, fills: bool, is_averaged: bool) -> Node:
        name, levels = variable.name, variable.levels
        kind = replace(variable.as_kind(), levels=levels[: len(levels) - is_averaged])
        code = self.code(name, kind, -1, len(levels) - 1 if is_averaged else math.nan)
        if fills:
            self.gaps[name] = lookup(code, {-1: 1}, 0)
        table, rest = code.data
        gap = levels.index(str(variable.filler)) if fills else math.nan
        code = lookup(code.args[0], {text: gap if k < 0 else k for text, k in table.items()}, rest)
        self.checks.append((apply("known", code), f"{name}: missing, or an unseen level"))
        if is_averaged:
            note = f"{name}: unseen level, scored as an average one"
            self.notes.append((equal(code, len(levels) - 1), note))
        return code

    def _feature(self, feature: Feature) -> list[Node]:
        if isinstance(feature.expression, Column):
            return self._values[feature.expression]
        values = self._lowered(feature.expression)
        if feature.reference is None:
            finite = joined("all", list(map(is_finite, values)))
            self.checks.append((finite, f"{feature.label}: no finite value"))
            return values
        (value,), codes = values, {x: k for k, x in enumerate(feature.level_numbers)}
        code = lookup(value, codes)
        is_whole = feature.numbers or feature.expression.function in _WHOLE
        if not is_whole and len(codes) <= _FEW_LEVELS:  # as `positions_in` allows for float32
            numbers = sorted(x for x in codes if x is not None)
            place = functions.count_below(value, [a / 2 + b / 2 for a, b in pairwise(numbers)])
            nearest = lookup(place, dict(enumerate(numbers)))
            is_close = [abs(value - nearest) <= abs(nearest) * 3e-7, abs(value) < 1e3]
            code = lookup(select(joined("all", is_close), nearest, value), codes)
        self.checks.append((apply("known", code), f"{feature.label}: unseen level"))
        return [code]

    def _lowered(self, expression: Expression) -> list[Node]:
        if isinstance(expression, float):
            return [node_of(expression)]
        assert not isinstance(expression, str)
        names = columns_in(expression)
        levels = [self.design.variables[name].levels for name in names]
        codes = [self._values[Column(name)][0] for name in names]
        if len(names) == 1 and levels[0]:  # a function of one factor has a value for each level
            factor = Factor(np.arange(len(levels[0]), dtype=np.int32), Kind(levels[0]))
            with np.errstate(all="ignore"):
                columns = np.atleast_2d(evaluate(expression, {names[0]: factor})).tolist()
            return [lookup(codes[0], dict(enumerate(column))) for column in columns]
        if expression in self._values:
            return self._values[expression]
        assert isinstance(expression, Call)
        function, parts = expression.function, expression.arguments
        operands = (self._lowered(part)[0] for part in parts)
        if function in COMPARISONS and isinstance(parts[-1], float):
            operands = (_widened(x, parts[-1:]) for x in operands)
        if function == "missing":
            found = [self.gaps.get(names[0], node_of(0))]
        elif function in TRANSFORMS:
            state = expression.learnt or [evaluate(constant, {}) for constant in parts[1:]]
            edges = state if function in ("cut", "bands") else ()
            found = functions.transformed(function, _widened(next(operands), edges), state)
        elif function in ("==", "!=") and all(levels) and parts == tuple(map(Column, names)):
            name = labeller(both := [*levels[0], *levels[1]])
            ids = {name(level): k for k, level in enumerate(both)}
            tables = ({k: ids[name(level)] for k, level in enumerate(own)} for own in levels)
            found = [functions.FUNCTIONS[function](*map(lookup, codes, tables))]
        else:
            found = [functions.FUNCTIONS[function](*operands)]
        return self._values.setdefault(expression, found)

    def blocks(self, design: Design) -> Iterator[ColumnBlock]:
        """The columns of the design, or of a random term's, in order."""
        for run in (run for run in design.runs if run.n_codes):
            key, cells = None, list[int]()
            if run.factors:
                codes = [self._features[factor.label][0] for factor in run.factors]
                key, cells = joint_code(codes, run.level_codes(), run.shape)
            start = 1 + run.start
            for values in product(*(self._features[name] for name in reversed(run.numbers))):
                value = reduce(multiply, values) if values else None
                yield ColumnBlock(slice(start, start + run.n_codes), value, key, cells)
                start += run.n_codes


def joint_code(
    codes: Sequence[Node], known: Sequence[Array], sizes: Sequence[int]
) -> tuple[Node, list[int]]:
    """One number for a row's combination of codes, and that of each known combination."""
    if math.prod(sizes) > 2**53:
        raise InputError("This model crosses factors with too many levels to be exported.")
    key, stride = codes[0], sizes[0]
    for code, size in zip(codes[1:], sizes[1:], strict=True):
        key, stride = key + code * stride, stride * size
    return key, np.ravel_multi_index(tuple(known), sizes, order="F").tolist()


def _is_number(level: str) -> bool:
    """Written as a database would write it, and exact as a double."""
    x = level_number(level)
    return level in ("True", "False") or (x is not None and abs(x) < 2**53 and label(x) == level)


def _as_float32(x: float) -> float:
    """What a float32 column holds for a short decimal, which the model's reader restores."""
    return float(np.float32(x)) if x % 1 and float(str(np.float32(x))) == x else x


def _widened(x: Node, edges: Sequence[Any]) -> Node:
    """So that a float32's 0.7 is not below the edge 0.7."""
    narrow = {y: edge for edge in map(float, edges) if (y := _as_float32(edge)) != edge}
    edge = lookup(x, {} if x.op == "constant" else narrow)
    return select(apply("known", edge), edge, x)


def _slips(level: str) -> Iterator[str]:
    """Every mixture of its first few words' cases, doubled spaces and a last full stop."""
    words = level.removesuffix(".").split(" ", 2)
    cases = product(*({word, word.lower(), word.upper(), word.capitalize()} for word in words))
    return (space.join(own) + end for own, space, end in product(cases, (" ", "  "), ("", ".")))


def _spellings(level: str) -> set[str]:
    """How a person or a database might write a level."""
    found = {level.lower(), level.upper(), level.capitalize(), level.title(), f"{level}."}
    found |= {level.removesuffix("."), level.replace(" ", "  "), " ".join(level.split())}
    if level[4::3] == "--":  # a day, which may be stored as its midnight
        found |= {f"{level} 00:00:00", f"{level} 00:00:00.000000", f"{level}T00:00:00"}
    if (number := level_number(level)) is not None and math.isfinite(number):
        found |= {label(number), repr(number), f"{number:.15g}"}
    return found
