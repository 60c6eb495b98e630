"""Marginal effects, row diagnostics and variance inflation, as data frames."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.engine.threads import thread_budget
from berkson.errors import InputError
from berkson.inference.collinearity import variance_inflation
from berkson.inference.effects import mean_probabilities, mean_slope, mean_slopes
from berkson.inference.leverage import DIAGNOSTICS, row_diagnostics
from berkson.inference.tails import critical_value, two_sided_p
from berkson.model.estimates import labels, qualified
from berkson.model.fitted import Fitted
from berkson.model.training import require_finite, require_unpenalised, revisit
from berkson.progress import track
from berkson.tables.sample import Sample, training_sample


def marginal_effects(model: Fitted, data: Any, level: float, discrete: bool) -> Any:
    require_finite(model, "Marginal effects")
    if model.design.sparse_columns:
        raise InputError("Marginal effects need named columns, which a LIBSVM file does not have.")
    margin = critical_value(level)
    with thread_budget():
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
    kinds = [kind for _ in classes for _, kind, _ in found]
    return pd.DataFrame({**columns, "kind": kinds}, index, copy=False)


def row_table(model: Fitted, data: Any) -> Any:
    purpose = "Leverage and Cook's distance"
    require_finite(model, purpose)
    sample, maximum = revisit(model, data, purpose)
    values = row_diagnostics(maximum, sample.counts)
    return pd.DataFrame(values.T, sample.index, labels(DIAGNOSTICS), copy=False)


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
    design, observed = sample.design, sample.dataset()
    terms_of = defaultdict(list)
    for term, names in design.term_variables.items():
        for name in names:
            terms_of[name].append(term)
    stops = {
        name: np.arange(len(variable.levels)) if variable.levels else np.array([0.0, 1.0])
        for name, variable in design.variables.items()
        if variable.levels or (variable.kind == "binary" and discrete)
    }
    # A variable in no interaction gives its columns one value, or one slope, in all the rows.
    # All such variables share their passes over the observed matrix.
    alone = [n for n in stops if all(design.term_variables[t] == (n,) for t in terms_of[n])]
    means = _means_alone(sample, observed, coef, {n: (stops[n], terms_of[n]) for n in alone})
    linear = [name for name in design.variables if name not in stops and terms_of[name] == [name]]
    columns = np.array([1 + design.term_columns[name][0] for name in linear], dtype=np.intp)
    slopes = dict(zip(linear, mean_slopes(observed, coef, columns), strict=True))

    def dataset(X: Any, centre: bool = True) -> Dataset:
        classes = sample.outcome.n_classes
        return make_dataset(X, sample.y, classes, sample.case_weights, sample.offset, centre=centre)

    def mean_at(name: str, value: Any) -> Array:
        nothing = np.zeros((1, observed.n_columns), dtype=bool)
        return mean_probabilities(dataset(sample.with_value(name, value)), coef, nothing, nothing)

    for name, variable in track(design.variables.items(), "Marginal effects"):
        if name in slopes:
            yield name, "slope", slopes[name]
        elif name not in stops:
            derivative = dataset(sample.derivative(name), centre=False)
            yield name, "slope", mean_slope(observed, coef, derivative)[0]
        else:
            levels = variable.levels or (0.0, 1.0)
            at = means[name] if name in means else np.vstack([mean_at(name, v) for v in levels])
            reference = variable.levels.index(variable.reference) if variable.levels else 0
            for code, level in enumerate(levels):
                if code != reference:
                    label = f"{name}[T.{level}]" if variable.levels else name
                    yield label, "change", at[code] - at[reference]


def _means_alone(
    sample: Sample, observed: Dataset, coef: Array, variables: dict[str, tuple[Array, list[str]]]
) -> dict[str, Array]:
    """The mean probabilities at each of a variable's codes, given the terms that it has alone."""
    count = sum(len(codes) for codes, _ in variables.values())
    values = {name: column[:1].repeat(count) for name, column in sample.values.items()}
    held, places, first = np.zeros((count, observed.n_columns), dtype=bool), {}, 0
    for name, (codes, terms) in variables.items():
        places[name] = slice(first, first := first + len(codes))
        values[name][places[name]] = codes
        for term in terms:
            span = sample.design.term_columns[term]
            held[places[name], 1 + span.start : 1 + span.stop] = True
    if not count:
        return {}
    rows = np.column_stack([np.ones(count), sample.design.matrix_or_nan(values, count).toarray()])
    means = mean_probabilities(observed, coef, held, rows)
    return {name: means[place] for name, place in places.items()}
