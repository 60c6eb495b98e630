"""Odds ratios between chosen values of one variable, within strata of others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from berkson.errors import InputError
from berkson.model.estimates import changes, coefficients, compared_classes
from berkson.model.fitted import Fitted
from berkson.model.labels import partners, usual_values
from berkson.tables.formula.definitions import text_of
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.variables import Variable

MOST_CELLS = 20_000_000  # of the contrasts' rows of the design


def contrast_frame(
    model: Fitted,
    name: str,
    values: Any = None,
    against: Any = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    per: float | None = None,
    level: float = 0.95,
    data: Any = None,
) -> pd.DataFrame:
    design, scale = model.design, model.scale
    against, values = compared_values(design.variable(name), values, against, per)
    strata, held = _strata(design, name, by, at)
    shape = [*map(len, strata.values()), len(values)]
    if math.prod(shape) * model.n_columns > MOST_CELLS:
        raise InputError(f"{math.prod(shape):,} contrasts are too many. Choose values or strata.")
    rows = list(product(*strata.values(), values))
    settings = held | dict(zip([*strata, name], zip(*rows, strict=True), strict=True))
    high, low = (design.matrix_at(settings | own).toarray() for own in ({}, {name: [against]}))
    if model.baseline is None and len(model.estimates) > 1:  # a penalty leaves no class at 0
        relative = model.scoring_coef - model.scoring_coef[model.outcome.baseline]
        model = replace(model, estimates=relative, scoring_coef=relative)
    # Stored profile limits are for one level only.
    method = "wald" if model.profile is not None and data is None and level != 0.95 else None
    found = coefficients(model, data, level, method, tests=True)
    with np.errstate(invalid="ignore"):
        differences = np.nan_to_num(high - low, nan=np.nan, posinf=np.nan, neginf=np.nan)
    each = list(changes(found, np.column_stack([np.zeros(len(rows)), differences])))

    kept = compared_classes(model)
    pairs = [(k, change) for k in kept for change in each]
    moves = np.array([len(change.columns) > 0 for _, change in pairs])
    logs = np.where(moves, np.array([change.logs[k] for k, change in pairs]).T, 0.0)
    se, p, df = np.array([change.tests[k] for k, change in pairs]).T
    shown = scale.ratios(logs) if scale.ratio else logs
    columns: dict[str, Any] = {"estimate": logs[0], "se": se}
    columns |= {scale.key: shown[0]} if scale.ratio else {}
    columns |= {"lower": shown[1], "upper": shown[2], "p": p}
    columns |= {"df": df} if np.isfinite(df).any() else {}
    if found.profiled:
        is_alone = np.array([len(change.columns) == 1 for _, change in pairs])
        columns["interval"] = np.where(is_alone & ~np.isfinite(df), "profile", "wald").tolist()
    columns["against"] = against
    if held:
        columns["at"] = ", ".join(f"{other} = {_text(value)}" for other, value in held.items())
    classes = [model.classes[k] for k in kept] if len(model.estimates) > 1 else None
    index = crossed_index(classes, strata | {name: values})
    return explained_frame(columns, index, [change.reason for _, change in pairs])


def compared_values(
    variable: Variable, values: Any, against: Any, per: float | None = None
) -> tuple[Any, list[Any]]:
    """The reference value, and the others that are set against it."""
    name, usual = variable.name, usual_values(variable)
    if per is not None and (variable.levels or values is not None):
        raise InputError("per is a step in a number, and takes the place of values. Drop one.")
    if against is None and variable.kind != "number":
        against = variable.reference if variable.levels else 0
    elif against is None and values is None and per is None:
        against, values = usual[0], usual[-1]
    elif against is None:
        against = variable.typical
    if np.ndim(against):
        raise InputError(f"against must be one value of {name!r}, not {against!r}.")
    (code,) = variable.encode(checked_values(variable, against))
    if per is not None:
        values = code + checked_values(variable, per)[0]
    values = usual if values is None else checked_values(variable, values)
    others = [v for v, own in zip(values, variable.encode(values), strict=True) if own != code]
    if not others:
        raise InputError(
            f"No value of {name!r} differs from {_text(against)}, which they are set against. "
            "Give other values, or another against."
        )
    return against, others


def checked_values(variable: Variable, given: Any) -> list[Any]:
    """One value or several, as a list."""
    values: list[Any] = np.ravel(np.asarray(given, dtype=object)).tolist()
    try:
        codes = variable.encode(values)
    except InputError:
        raise
    except (TypeError, ValueError):
        codes = np.array([np.nan])
    if not values or not np.isfinite(codes).all():
        kind = "its levels" if variable.levels else "finite numbers"
        raise InputError(f"The values of {variable.name!r} must be {kind}, not {given!r}.")
    return values if variable.levels else codes.tolist()


def listed_names(by: str | Sequence[str] | None) -> list[str]:
    names = list(by) if isinstance(by, list | tuple) else [] if by is None else [by]
    if not all(isinstance(name, str) for name in names):
        raise InputError("by must be the name of a column, or a list of names.")
    return list(dict.fromkeys(map(str, names)))


def crossed_index(classes: Sequence[Any] | None, axes: Mapping[str, Sequence[Any]]) -> pd.Index:
    """Every combination, with the last axis varying fastest."""
    named = [("class", classes)] * (classes is not None) + list(axes.items())
    names, levels = zip(*named, strict=True)
    index = pd.MultiIndex.from_product(levels, names=names)
    return index if len(names) > 1 else index.get_level_values(0)


def explained_frame(columns: dict[str, Any], index: pd.Index, reasons: list[str]) -> pd.DataFrame:
    """With a last column of reasons, if there is one to give for a blank."""
    return pd.DataFrame(columns | ({"reason": reasons} if any(reasons) else {}), index)


def _strata(
    design: Design, name: str, by: str | Sequence[str] | None, at: Mapping[str, Any] | None
) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """The variables that take several values, and those at one value that the answer rests on."""
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must map names to values, as in {{'age': 60}}, not {at!r}.")
    given = {other: checked_values(design.variable(other), v) for other, v in (at or {}).items()}
    strata = {other: usual_values(design.variable(other)) for other in listed_names(by)}
    strata |= {other: own for other, own in given.items() if other in strata or len(own) > 1}
    if name in strata or name in given:
        raise InputError(f"{name!r} is the variable that changes, so it cannot be in by or at.")
    held = {other: design.variables[other].typical for other in partners(design, name)}
    held |= {other: own[0] for other, own in given.items()}
    return strata, {other: value for other, value in held.items() if other not in strata}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else text_of(value)
