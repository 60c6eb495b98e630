"""The comparisons that a table of effects lists: each predictor's, in each stratum."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.manuscript.sheet import MOST_ROWS, Labels
from berkson.model import labels
from berkson.present.cells import brief
from berkson.tables.formula.expression import Column, columns_in, evaluate
from berkson.tables.recipe.design import Design, Feature, Values


@dataclass(frozen=True, eq=False)
class Predictor:
    """One feature, or a variable together with the features that it moves."""

    name: str
    features: frozenset[str]
    values: dict[str, Any]  # by their text; with a `step`, only the typical one
    reference: Any
    is_discrete: bool
    own: Feature | None = None  # if its values are a feature's
    step: float | None = None
    unit: str = ""


class Line(NamedTuple):
    heading: str
    text: str  # empty if the heading says it all
    name: str  # of the predictor
    setting: dict[Predictor, Any] | None  # the values that its rows have, if they can be counted
    difference: Array | None  # (p,) between two rows of the design; None for the reference
    terms: tuple[str, ...]  # of the model that has only this predictor and its strata
    is_point: bool  # on a number's curve


def lines_of(
    design: Design, words: Labels, per: Mapping[str, float], only: Sequence[str] | None
) -> Iterator[Line]:
    wanted = {only} if isinstance(only, str) else set(only or design.variables)
    predictors = list(_predictors(design, words, per))
    parts = [own for own, _ in labels.column_parts(design)]
    indicators = {f.label: columns_in(f.expression)[0] for f in design.features if f.is_indicator}
    for predictor in predictors:
        own = columns_in(predictor.own.expression) if predictor.own else [predictor.name]
        if wanted.isdisjoint(own):
            continue
        linked = {f for t in design.terms if predictor.features & {*t.features} for f in t.features}
        partners = [p for p in predictors if p is not predictor and p.features & linked]
        read = {c for f in design.features if f.label in linked for c in columns_in(f.expression)}
        kept = linked | {label for label, name in indicators.items() if name in read}
        terms = tuple(term.label for term in design.terms if kept.issuperset(term.features))
        strata = [
            [(t, v) for t, v in p.values.items() if p.is_discrete or v == p.reference]
            for p in partners
        ]
        if math.prod(map(len, strata)) * len(predictor.values) > MOST_ROWS:
            raise InputError(
                f"{predictor.name!r} would take over {MOST_ROWS:,} lines. Choose its levels and "
                "strata with model.contrast, or merge levels."
            )
        for stratum in product(*strata):
            held = {p: value for p, (_, value) in zip(partners, stratum, strict=True)}
            where = (f"{words.of(p.name)} = {t}" for p, (t, _) in zip(held, stratum, strict=True))
            heading, values = words.of(predictor.name), predictor.values
            if predictor.step is not None:
                heading += f", per {labels.unit_text(predictor.step)} {predictor.unit}".rstrip()
                values = {"": predictor.reference + predictor.step}
            heading += f", where {' and '.join(where)}" * bool(held)
            base = _row(design, parts, linked, held | {predictor: predictor.reference})
            for text, value in values.items():
                setting = held | {predictor: value}
                moved = _row(design, parts, linked, setting) - base
                countable = all(p.is_discrete for p in setting)
                difference = None if value == predictor.reference else moved
                counted = setting if countable else None
                is_point = not predictor.is_discrete and predictor.step is None
                yield Line(heading, text, predictor.name, counted, difference, terms, is_point)


def rows_with(design: Design, values: Values, setting: Mapping[Predictor, Any]) -> Array:
    """A mask of the rows that have these values of discrete predictors."""
    masks = []
    marked = {v.name: values[v.name] for v in design.predictors if v.missing_as}
    values = {**values, **design.filled(marked)}
    for predictor, value in setting.items():
        if predictor.own is None or isinstance(predictor.own.expression, Column):
            masks.append(values[predictor.name] == design.variables[predictor.name].encode(value))
        else:
            computed = evaluate(predictor.own.expression, design.operands(values))
            own = predictor.own
            numbers: dict[str, Any] = dict(zip(own.levels, own.level_numbers, strict=True))
            masks.append(np.isclose(computed, numbers.get(value, value)))
    return np.asarray(np.all(masks, axis=0))


def _predictors(design: Design, words: Labels, per: Mapping[str, float]) -> Iterator[Predictor]:
    used = {feature.label: columns_in(feature.expression) for feature in design.features}
    curved = {name for label in labels.curved_features(design) for name in used[label]}
    done = set()
    for feature in design.features:
        if feature.is_indicator or curved.isdisjoint(used[feature.label]):
            yield _from_feature(design, feature, words, per)
            continue
        for name in (n for n in used[feature.label] if n not in done):
            done.add(name)
            variable = design.variables[name]
            users = (
                f.label for f in design.features if name in used[f.label] and not f.is_indicator
            )
            is_discrete, usual = variable.kind != "number", labels.usual_values(variable)
            if is_discrete:
                reference, texts = variable.reference or usual[0], map(str, usual)
            else:  # the ends show a curve that the quartiles miss
                reference, usual = variable.typical, sorted({*(variable.quantiles or usual)})
                usual, reference = _rounded(usual, float(reference))
                texts = map(labels.unit_text, usual)
            values = {words.level(name, t): v for t, v in zip(texts, usual, strict=True)}
            yield Predictor(name, frozenset(users), values, reference, is_discrete)


def _rounded(values: list[float], reference: float) -> tuple[list[float], float]:
    """To three digits, so that a line is about the value that it shows; more if they would tie."""
    short = [float(brief(value)) for value in values]
    return (short, float(brief(reference))) if len({*short}) == len(values) else (values, reference)


def _from_feature(
    design: Design, feature: Feature, words: Labels, per: Mapping[str, float]
) -> Predictor:
    name, own = labels.feature_name(feature), frozenset([feature.label])
    if feature.reference is not None or labels.is_binary(design, feature):
        levels: Any = design.levels_of(feature) or (0, 1)
        values = {words.level(name, str(level)): level for level in levels}
        if len(values) < len(levels):
            raise InputError(f"Two levels of {name!r} have the same label. Give each its own.")
        return Predictor(name, own, values, feature.reference or levels[0], True, feature)
    (median,) = _evaluated(design, feature, {})
    typical, step = float(f"{median:.4g}"), per.get(name, labels.readable_unit(design, feature))
    unit = design.variables[name].unit if name in design.variables else ""
    values = {labels.unit_text(typical): typical}
    return Predictor(name, own, values, typical, False, feature, step, unit)


def _evaluated(design: Design, feature: Feature, given: Mapping[str, Any]) -> Any:
    """A feature's level or columns at these values of variables, with the others typical."""
    used = (design.variables[name] for name in columns_in(feature.expression))
    values = {v.name: v.encode(given.get(v.name, v.typical)) for v in used}
    if isinstance(feature.expression, Column) and feature.reference is not None:
        return design.levels_of(feature)[values[feature.expression.name][0]]
    with np.errstate(all="ignore"):
        result = np.ravel(evaluate(feature.expression, design.operands(values)))
    if feature.reference is None:
        return result
    return dict(zip(feature.level_numbers, feature.levels, strict=True)).get(result[0])


def _row(
    design: Design, parts: list[labels.Parts], linked: set[str], setting: Mapping[Predictor, Any]
) -> Array:
    """A row of the design, with 0 in the columns of other features than the `linked`."""
    given = {p.name: value for p, value in setting.items() if p.own is None}
    at = {f.label: _evaluated(design, f, given) for f in design.features if f.label in linked}
    at |= {p.own.label: v if p.own.reference else [v] for p, v in setting.items() if p.own}
    if any(value is None for value in at.values()):  # a level that the data never had
        return np.full(len(parts), np.nan)

    def cell(column: labels.Parts) -> float:
        pieces = (at[f] == k if isinstance(k, str) else at[f][k] for f, k in column.items())
        return float(math.prod(pieces)) if linked.issuperset(column) else 0.0

    return np.array(list(map(cell, parts)))
