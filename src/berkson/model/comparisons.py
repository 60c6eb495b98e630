"""Tests of terms, and of one model against another that contains it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.collinearity import spans
from berkson.inference.hypotheses import likelihood_ratios, wald_statistic
from berkson.inference.tails import chi_squared_p
from berkson.model.fitted import Fitted
from berkson.model.training import require_likelihood, require_unpenalised, revisit
from berkson.model.wording import event_sentence
from berkson.present.records import Column, Table
from berkson.tables.sample import training_sample

_RESULT = (Column("df", "df", "count"), Column("statistic", "Chi-squared"), Column("p", "p", "p"))


def term_tests(model: Fitted, data: Any, test: str | None) -> Table:
    require_unpenalised(model, "Tests")
    if test is None:
        test = "lr" if data is not None and model.settings.cov == "model" else "wald"
    if test not in ("lr", "wald"):
        raise InputError(f"test is {test!r}. Choose 'lr' or 'wald'.")
    design = model.design
    masks = {term: _mask(model, design.term_columns[term]) for term in design.droppable_terms}
    if test == "wald":
        results = [wald_test(model, mask) for mask in masks.values()]
    else:
        require_likelihood(model, "Likelihood-ratio tests", "test='wald'")
        _, maximum = revisit(model, data, "Likelihood-ratio tests")
        results = likelihood_ratios(maximum, list(masks.values()))
    rows = [
        (term, df, statistic, chi_squared_p(statistic, df))
        for term, (statistic, df) in zip(masks, results, strict=True)
    ]
    title = f"{_test_name(model, test).capitalize()} tests of dropping each term"
    return Table("term_tests", title, [Column("term", "Term", "text"), *_RESULT], rows)


def wald_test(model: Fitted, columns: Array) -> tuple[float, int]:
    """The statistic and degrees of freedom for these (1 + p) columns being 0 in every class."""
    assert model.covariance_root is not None
    tested = model.reported & columns
    for column in np.flatnonzero(columns[1:]).tolist() if model.aliased else ():
        tested[:, 1 + column] &= model.design.column_names[column] not in model.aliased
    root = model.covariance_root[tested.ravel()]
    return wald_statistic(model.estimates[tested], root), len(root)


def compare(first: Fitted, second: Fitted, data: Any) -> Table:
    if not isinstance(second, Fitted):
        raise InputError(f"compare takes another fitted model, not a {type(second).__name__}.")
    small, large = sorted([first, second], key=lambda model: model.statistics.n_parameters)
    _check_comparable(small, large)
    shared = set(small.design.column_names)
    dropped = np.array([large.design.intercept and not small.design.intercept] + [
        name not in shared for name in large.design.column_names
    ])  # fmt: skip
    by_name = shared <= set(large.design.column_names) and (
        small.design.intercept <= large.design.intercept
    )
    test = "lr" if large.settings.cov == "model" else "wald"
    if test == "lr" and large.method == small.method == "ml":
        if not by_name:
            _check_nested(small, large, data)
        statistic = max(2 * (large.loglik - small.loglik), 0.0)
        df = large.statistics.n_parameters - small.statistics.n_parameters
    elif not by_name:
        raise InputError(
            f"This takes a {_test_name(large, test)} test, for which the larger model must have "
            "every column of the smaller one. Write it as the smaller formula plus more terms."
        )
    elif test == "wald":
        statistic, df = wald_test(large, dropped)
    else:
        _, maximum = revisit(large, data, "Tests that involve Firth's estimate")
        statistic, df = likelihood_ratios(maximum, [dropped])[0]
    outcomes = [(None,) * 4, (df, statistic, chi_squared_p(statistic, df), _test_name(large, test))]
    columns = [
        Column("model", "Model", "text"),
        Column("parameters", "Parameters", "count"),
        Column("loglik", "Log-likelihood"),
        Column("aic", "AIC"),
        *_RESULT,
        Column("test", "Test", "text"),
    ]
    rows = [
        (model.formula, model.statistics.n_parameters, model.loglik, model.aic, *outcome)
        for model, outcome in zip((small, large), outcomes, strict=True)
    ]
    return Table("comparison", "Nested models", columns, rows)


def _check_comparable(small: Fitted, large: Fitted) -> None:
    for model in (small, large):
        require_unpenalised(model, "Tests")
    for name in ("counts", "weights", "trials", "offset", "cluster", "cov"):
        if getattr(small.settings, name) != getattr(large.settings, name):
            raise InputError(f"The models differ in {name}=. Fit both with the same one.")
    difference = large.recipe.fingerprint.difference(small.recipe.fingerprint)
    events = [event_sentence(model) for model in (small, large)]
    if difference is not None and events[0] != events[1]:
        raise InputError(f"The models differ in their outcome or event. {' '.join(events)}")
    if difference is not None:
        raise InputError(
            f"The smaller model was not fitted to the same rows as the larger: {difference}. "
            "Drop the incomplete rows first, and fit both models to what is left."
        )
    if small.statistics.n_parameters == large.statistics.n_parameters:
        raise InputError(
            "The models have equally many parameters, so neither is a special case of the other. "
            "Compare their aic instead."
        )


def _check_nested(small: Fitted, large: Fitted, data: Any) -> None:
    if set(small.design.variables) <= set(large.design.variables):
        _, maximum = revisit(large, data, "Checks that differently written models are nested")
        basis = maximum.basis
        if spans(basis.data, basis.columns, training_sample(small.recipe, data).dataset()):
            return
    raise InputError(
        "The models are not nested: the larger cannot reproduce every term of the smaller. "
        "Compare their aic instead."
    )


def _mask(model: Fitted, columns: Iterable[int]) -> Array:
    mask = np.zeros(model.estimates.shape[1], dtype=bool)
    mask[1:][list(columns)] = True
    return mask


def _test_name(model: Fitted, test: str) -> str:
    penalised = "penalised " if model.method == "firth" else ""
    return "Wald" if test == "wald" else f"{penalised}likelihood-ratio"
