"""Marginal effects, row diagnostics and variance inflation, as data frames."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.errors import InputError
from berkson.inference.collinearity import variance_inflation
from berkson.inference.effects import mean_probability, mean_slope
from berkson.inference.leverage import row_diagnostics
from berkson.inference.tails import critical_value, two_sided_p
from berkson.model.estimates import qualified
from berkson.model.fitted import Fitted
from berkson.model.training import require_finite, require_unpenalised, revisit
from berkson.progress import track
from berkson.tables.sample import Sample, training_sample


def marginal_effects(model: Fitted, data: Any, level: float, discrete: bool) -> Any:
    require_finite(model, "Marginal effects")
    if model.design.sparse_columns:
        raise InputError("Marginal effects need named columns, which a LIBSVM file does not have.")
    margin = critical_value(level)
    found = list(_effects(training_sample(model.recipe, data), model.scoring_coef, discrete))
    classes = range(len(model.estimates))
    table = np.reshape(
        [sums[k] for k in classes for _, _, sums in found], (-1, 1 + model.estimates.size)
    )
    effect, se = table[:, 0], np.full(len(table), np.nan)
    if model.covariance_root is not None:
        se = np.linalg.norm(table[:, 1:] @ model.covariance_root, axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        z = effect / se
    columns = {"effect": effect, "se": se, "z": z, "p": two_sided_p(z)}
    columns |= {"lower": effect - margin * se, "upper": effect + margin * se}
    index = pd.Index(
        [qualified(model, k, name) for k in classes for name, _, _ in found], name="term"
    )
    return pd.DataFrame(columns, index).assign(kind=[kind for _ in classes for _, kind, _ in found])


def row_table(model: Fitted, data: Any) -> Any:
    purpose = "Leverage and Cook's distance"
    require_finite(model, purpose)
    sample, maximum = revisit(model, data, purpose)
    return pd.DataFrame(row_diagnostics(maximum, sample.counts), sample.index)


def inflation_table(model: Fitted) -> Any:
    purpose = "Variance inflation factors"
    require_unpenalised(model, purpose)
    require_finite(model, purpose)
    assert model.covariance_root is not None
    slopes = model.reported & np.isfinite(model.estimates)
    slopes[:, 0] = False
    root = model.covariance_root[slopes.ravel()]
    column_of = np.nonzero(slopes)[1] - 1
    groups = {
        term: np.flatnonzero((column_of >= span.start) & (column_of < span.stop))
        for term, span in model.design.term_columns.items()
    }
    groups = {term: group for term, group in groups.items() if len(group)}
    gvif = np.array(variance_inflation(root, list(groups.values())))
    df = np.array([len(group) for group in groups.values()], dtype=int)
    columns = {"gvif": gvif, "df": df, "gvif_adjusted": gvif ** (0.5 / df)}
    return pd.DataFrame(columns, pd.Index(list(groups), name="term"))


def _effects(sample: Sample, coef: Array, discrete: bool) -> Iterator[tuple[str, str, Array]]:
    """Each effect's name and kind, and its value and gradient for every class."""

    def dataset(X: Any, centre: bool = True) -> Dataset:
        classes = sample.outcome.n_classes
        return make_dataset(X, sample.y, classes, sample.case_weights, sample.offset, centre=centre)

    def mean_at(name: str, value: Any) -> Array:
        return mean_probability(dataset(sample.with_value(name, value)), coef)

    observed = dataset(sample.X)
    for name, variable in track(sample.design.variables.items(), "Marginal effects"):
        if variable.levels:
            reference = mean_at(name, variable.reference)
            for level in variable.levels:
                if level != variable.reference:
                    yield f"{name}[T.{level}]", "change", mean_at(name, level) - reference
        elif variable.kind == "binary" and discrete:
            yield name, "change", mean_at(name, 1.0) - mean_at(name, 0.0)
        else:
            yield name, "slope", mean_slope(observed, dataset(sample.derivative(name), False), coef)
