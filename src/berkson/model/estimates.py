"""Coefficients and odds ratios, with their errors and intervals."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.hypotheses import profile_table
from berkson.inference.tails import critical_value, two_sided_p
from berkson.model.fitted import Fitted
from berkson.model.training import is_infinite, require_likelihood, require_unpenalised, revisit
from berkson.present.records import Column, Estimate, Table

FIELDS = ("estimate", "se", "z", "p", "lower", "upper")


@dataclass(frozen=True, eq=False)
class Coefficients:
    model: Fitted
    values: Array  # (fields, K, 1 + p)
    level: float
    profiled: bool

    def to_frame(self, fields: tuple[str, ...] = FIELDS) -> Any:
        values = self.values[[FIELDS.index(field) for field in fields]]
        return frame_by_term(values[:, self.model.reported].T, self.model.names, fields)


def frame_by_term(values: Array, terms: list[str], fields: tuple[str, ...]) -> Any:
    """On a small model, pandas takes longer to infer the labels' type than the numbers took."""
    import pandas as pd

    columns = labels(fields)
    return pd.DataFrame(values, pd.Index(terms, columns.dtype, name="term"), columns, copy=False)


def labels(fields: tuple[str, ...]) -> Any:
    return _labels(fields).view()  # a view has a name of its own


@cache
def _labels(fields: tuple[str, ...]) -> Any:
    import pandas as pd

    return pd.Index(fields)


def coefficients(model: Fitted, data: Any, level: float, method: str | None = None) -> Coefficients:
    if method not in (None, "wald", "profile"):
        raise InputError(f"method is {method!r}. Choose 'wald' or 'profile'.")
    estimates, errors = model.estimates, model.errors
    with np.errstate(divide="ignore", invalid="ignore"):
        z = estimates / errors
    margin = critical_value(level) * errors
    values = np.stack(
        [estimates, errors, z, two_sided_p(z), estimates - margin, estimates + margin]
    )
    if method is None:
        possible = model.settings.cov == "model" and model.penalty is None
        profiled = possible and (data is not None or model.profile is not None)
    else:
        require_unpenalised(model, "Confidence intervals")
        profiled = method == "profile"
    if profiled:
        require_likelihood(model, "Profile intervals", "method='wald'")
        if model.profile is not None and level == 0.95 and data is None:
            table = model.profile
        else:
            _, maximum = revisit(model, data, f"{100 * level:g}% profile intervals")
            table = profile_table(maximum, level)
        values[4:] = table[:2]
        if model.method == "firth":
            values[3] = table[2]
    return Coefficients(model, values, level, profiled)


def covariance(model: Fitted) -> Any:
    import pandas as pd

    require_unpenalised(model, "A covariance matrix")
    assert model.covariance_root is not None
    finite = np.isfinite(model.estimates).reshape(-1, 1)
    root = np.where(finite, model.covariance_root, np.nan)[model.reported.ravel()]
    return pd.DataFrame(root @ root.T, model.names, model.names)


def odds_ratios(model: Fitted, data: Any, level: float) -> Any:
    values = coefficients(model, data, level).values[[0, 4, 5]][:, model.reported]
    return frame_by_term(exponential(values.T), model.names, ("odds_ratio", "lower", "upper"))


def iqr_table(model: Fitted, found: Coefficients) -> Table:
    """Each continuous variable's upper quartile against its lower, through all of its terms."""
    design, rows = model.design, []
    quartiles = {
        name: (variable.quantiles[1], variable.quantiles[3])
        for name, variable in design.variables.items()
        if variable.kind == "number" and variable.quantiles is not None
    }
    quartiles = {name: pair for name, pair in quartiles.items() if pair[0] < pair[1]}
    changes = contrasts(model, [(name, *pair) for name, pair in quartiles.items()])
    for k in np.flatnonzero(model.reported.any(axis=1)).tolist():
        for (name, pair), (columns, sizes) in zip(quartiles.items(), changes, strict=True):
            ratio = Estimate(*exponential(combination(found, k, columns, sizes)).tolist())
            rows.append((qualified(model, k, name), *pair, ratio))
    interacting = any(len(names) > 1 for names in design.term_variables.values())
    note = "Where variables interact, the others are at their median or commonest level."
    columns_shown = [
        Column("variable", "Variable", "text"),
        Column("q1", "From"),
        Column("q3", "To"),
        Column("odds_ratio", odds_ratio_label(found)),
    ]
    title = "Odds ratios per interquartile range"
    return Table("iqr_odds_ratios", title, columns_shown, rows, [note] * interacting)


def qualified(model: Fitted, k: int, name: str) -> str:
    return name if len(model.estimates) == 1 else f"{model.outcome.classes[k]}:{name}"


def odds_ratio_label(found: Coefficients) -> str:
    return "Odds ratio" if found.model.penalty else f"Odds ratio ({100 * found.level:g}% CI)"


def exponential(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(values)


def contrasts(model: Fitted, pairs: list[tuple[str, Any, Any]]) -> list[tuple[Array, Array]]:
    """For each variable and two of its values, the columns that differ, and by how much."""
    design, changes = model.design, []
    for first in range(0, len(pairs), 200):  # so that a wide design is never square
        batch = pairs[first : first + 200]
        settings = {name: [design.variables[name].typical] * 2 * len(batch) for name, _, _ in batch}
        for position, (name, low, high) in enumerate(batch):
            settings[name][2 * position : 2 * position + 2] = low, high
        X = design.matrix_at(settings).toarray()
        changes += [(np.flatnonzero(row) + 1, row[row != 0]) for row in X[1::2] - X[::2]]
    return changes


def combination(found: Coefficients, k: int, columns: Array, sizes: Array) -> Array:
    """The estimate and limits of a sum of one class's coefficients times `sizes`."""
    model = found.model
    if len(columns) == 1 and not np.isnan(model.estimates[k, columns[0]]):
        estimate, lower, upper = sizes[0] * found.values[[0, 4, 5], k, columns[0]]
        return np.array([estimate, lower, upper] if sizes[0] > 0 else [estimate, upper, lower])
    infinite = is_infinite(model) and model.separation and model.separation.signs[k, columns].any()
    if infinite or len(columns) < 2:
        return np.full(3, np.nan)
    estimate = sizes @ model.scoring_coef[k, columns]
    if model.covariance_root is None:
        return np.array([estimate, np.nan, np.nan])
    root = model.covariance_root[k * model.estimates.shape[1] + columns]
    margin = critical_value(found.level) * np.linalg.norm(sizes @ root)
    return np.array([estimate, estimate - margin, estimate + margin])
