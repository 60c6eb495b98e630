"""What each column of a design means, in a reader's words."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.tables.formula.bands import band_call
from berkson.tables.formula.expression import Column, basis_names, columns_in, is_comparison
from berkson.tables.recipe.design import Design, Feature
from berkson.tables.recipe.variables import Variable

Parts = dict[str, str | int]  # by feature: a factor's level, or which of a number's columns


class Meaning(NamedTuple):
    label: str
    has_ratio: bool = True  # not if it never changes without another column
    unit: float = 1.0  # a change of about the size that the data show
    is_interaction: bool = False


def column_parts(
    design: Design, columns: Array | None = None
) -> Iterator[tuple[Parts, tuple[str, ...]]]:
    """What each column, or each of these, is the product of; and its factors with no reference."""
    for run, own in design.by_run(np.arange(design.n_columns) if columns is None else columns):
        numbers, codes = np.divmod(own, run.n_codes)
        choices: dict[str, Sequence[str | int]] = {}
        for factor, levels in zip(run.factors, run.level_codes(codes), strict=True):
            choices[factor.label] = [factor.levels[level] for level in levels.tolist()]
        for label, basis in zip(run.numbers, run.bases, strict=True):
            numbers, which = np.divmod(numbers, len(basis or [0]))
            choices[label] = which.tolist()
        for chosen in zip(*map(choices.__getitem__, run.part.features), strict=True):
            yield dict(zip(run.part.features, chosen, strict=True)), run.part.all_levels


def feature_name(feature: Feature) -> str:
    banded = band_call(feature.expression)
    inner = banded.arguments[0] if banded else feature.expression
    return inner.name if isinstance(inner, Column) else feature.label


def curved_features(design: Design) -> set[str]:
    """Splines, polynomials, and whatever cannot change unless another feature does."""
    features = [feature for feature in design.features if not feature.is_indicator]
    used = {feature.label: columns_in(feature.expression) for feature in features}
    uses = Counter(name for names in used.values() for name in names)
    return {
        feature.label
        for feature in features
        if basis_names(feature.expression) or all(uses[name] > 1 for name in used[feature.label])
    }


def is_binary(design: Design, feature: Feature) -> bool:
    if isinstance(feature.expression, Column):
        return design.variables[feature.expression.name].kind == "binary"
    return is_comparison(feature.expression)


def readable_unit(design: Design, feature: Feature) -> float:
    """1, or the power of ten below a column's interquartile range if that is far from 1."""
    if not isinstance(feature.expression, Column):
        return 1.0
    low, first, _, third, high = design.variables[feature.expression.name].quantiles or [0.0] * 5
    spread = third - first or high - low
    return 1.0 if not spread or 0.5 <= spread < 100 else 10.0 ** math.floor(math.log10(spread))


def column_meanings(design: Design, columns: Array | None = None) -> list[Meaning]:
    """Labels such as "race: other vs white (where smoke = 0)", in the order of the columns."""
    if design.sparse_columns:
        names = design.column_names if columns is None else design.names_of(columns)
        return list(map(Meaning, names))
    features = {feature.label: feature for feature in design.features}
    curved = curved_features(design)
    joint = [p for term in design.terms for p in term.products if len(p.features) > 1]

    def piece(feature: Feature, choice: str | int, has_reference: bool) -> str:
        if isinstance(choice, str):
            return f"{feature_name(feature)}: {choice}" + f" vs {feature.reference}" * has_reference
        if feature.is_indicator:
            variable = design.variables[columns_in(feature.expression)[0]]
            return f"{variable.name}: missing vs {variable.typical:.6g}"
        basis = basis_names(feature.expression)
        return f"{feature.label}[{basis[choice]}]" if basis else feature.label

    meanings = []
    for parts, in_full in column_parts(design, columns):
        wider = [other for other in joint if parts.keys() < set(other.features)]
        linked = [f for other in wider for f in other.features if f not in parts]
        # A factor with no reference names a stratum; with nothing else, the column is a baseline.
        compared = [f for f in parts if f not in in_full]
        has_ratio = bool(compared) and curved.isdisjoint([*parts, *linked])
        pieces = [piece(features[f], parts[f], bool(compared)) for f in compared or parts]
        several = len(pieces) > 1
        label = " x ".join(f"({text})" if several and ": " in text else text for text in pieces)
        held = {f: parts[f] for f in in_full if compared}
        held |= {f: features[f].reference or 0 for f in linked if has_ratio}
        where = ", ".join(f"{feature_name(features[f])} = {value}" for f, value in held.items())
        label += f" (where {where})" * bool(held)
        unit = math.prod(readable_unit(design, features[f]) for f in parts)
        meanings.append(Meaning(label, has_ratio, unit, several))
    return meanings


def partners(design: Design, name: str) -> list[str]:
    """The variables that share a term with this one."""
    joint = (names for names in design.term_variables.values() if name in names)
    return list(dict.fromkeys(other for names in joint for other in names if other != name))


def usual_values(variable: Variable) -> list[Any]:
    """The levels, or a number's quartiles; a wider range if those are all one."""
    if variable.kind != "number":
        return list(variable.levels or (0, 1))
    if variable.quantiles is None or variable.quantiles[0] == variable.quantiles[-1]:
        return [variable.typical, float(variable.typical) + 1]
    low, *quartiles, high = variable.quantiles
    return sorted(set(quartiles if quartiles[0] < quartiles[-1] else (low, high)))


def unit_text(unit: float) -> str:
    return f"{unit:.10g}"
