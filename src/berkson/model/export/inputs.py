"""From a row's cells to the columns of the design, as nodes."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise, product
from typing import NamedTuple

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
from berkson.tables.reading.levels import OTHER_LEVELS, POOLED, UNNAMED_LEVEL, match_levels
from berkson.tables.reading.markers import GAPS_IN_NUMBERS, WORDS_FOR_MISSING, text_markers
from berkson.tables.reading.numerals import parse_numeral
from berkson.tables.recipe.design import Design, Feature
from berkson.tables.recipe.variables import Variable

GAP_WORDS = sorted({marker.lower() for marker in GAPS_IN_NUMBERS | WORDS_FOR_MISSING})
_CATCH_ALLS = (OTHER_LEVELS, POOLED, UNNAMED_LEVEL)
_FEW_LEVELS = 1_000
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?")
_WHOLE = COMPARISONS | {"floor", "ceil", "round", "sign", "//", "cut", "bands"}


@dataclass
class Input:
    name: str
    variable: Variable | None  # None for an offset or a group
    labels: Sequence[str] = ()  # if it is read as text
    labels_are_numbers: bool = False  # so that 2.0 must find 2

    @property
    def may_be_boolean(self) -> bool:
        """A published model's numbers have no spread, and nothing is known of them."""
        own = self.variable
        return own is not None and (own.kind == "binary" or len({*(own.quantiles or ())}) == 1)


class Block(NamedTuple):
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
        levels = tuple(kind.levels or ())
        named = [level for level in levels if level not in _CATCH_ALLS]
        own = self.inputs.setdefault(name, Input(name, None))
        own.labels = named or levels
        own.labels_are_numbers = bool(named) and all(map(_NUMBER.fullmatch, named))
        table: dict[str, float] = dict(zip(levels, range(len(levels)), strict=True))
        spelt = {text: table[level] for text, level in kind.spellings.items() if level in table}
        table = dict.fromkeys(text_markers(kind.na), gap) | spelt | table
        if len(levels) <= _FEW_LEVELS:
            texts = sorted({text for level in [*named, *spelt] for text in _spellings(level)})
            open_ended = tuple(OTHER_LEVELS if each == UNNAMED_LEVEL else each for each in levels)
            rows = np.arange(len(texts), dtype=np.int32)
            found = match_levels(rows, texts, replace(kind, levels=open_ended)).codes.tolist()
            has_rest = len(named) < len(levels)  # which must not take a refused look-alike
            pairs = zip(texts, found, strict=True)
            table = {t: c if c >= 0 else math.nan for t, c in pairs if c >= 0 or has_rest} | table
        if own.labels_are_numbers:
            table = {"NaN": gap, "nan": gap} | table
        rest = next((table[level] for level in _CATCH_ALLS if level in table), unseen)
        return lookup(self._texts.setdefault(name, Node("text", data=name)), table, rest)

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
            is_close = joined(
                "all", [abs(value - nearest) <= abs(nearest) * 3e-7, abs(value) < 1e3]
            )
            code = lookup(select(is_close, nearest, value), codes)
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
        if function == "missing":
            found = [self.gaps.get(names[0], node_of(0))]
        elif function in TRANSFORMS:
            state = expression.learnt or [evaluate(constant, {}) for constant in parts[1:]]
            found = functions.transformed(function, self._lowered(parts[0])[0], state)
        elif function in ("==", "!=") and all(levels) and parts == tuple(map(Column, names)):
            name = labeller(both := [*levels[0], *levels[1]])
            ids = {name(level): k for k, level in enumerate(both)}
            tables = ({k: ids[name(level)] for k, level in enumerate(own)} for own in levels)
            found = [functions.FUNCTIONS[function](*map(lookup, codes, tables))]
        else:
            found = [functions.FUNCTIONS[function](*(self._lowered(part)[0] for part in parts))]
        return self._values.setdefault(expression, found)

    def blocks(self, design: Design) -> Iterator[Block]:
        """The columns of the design, or of a random term's, in order."""
        for run in (run for run in design.runs if run.n_codes):
            key, cells = None, list[int]()
            if run.factors:
                codes = [self._features[factor.label][0] for factor in run.factors]
                key, cells = joint_code(codes, run.level_codes(), run.shape)
            start = 1 + run.start
            for values in product(*(self._features[name] for name in reversed(run.numbers))):
                value = reduce(multiply, values) if values else None
                yield Block(slice(start, start + run.n_codes), value, key, cells)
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


def _spellings(level: str) -> set[str]:
    """How a person or a database might write a level."""
    found = {level.lower(), level.upper(), level.capitalize(), level.title()}
    if (number := level_number(level)) is not None and math.isfinite(number):
        found |= {label(number), repr(number), f"{number:.15g}"}
        found |= {str(bool(number)), str(bool(number)).lower()} if number in (0, 1) else set()
    return found
