"""The record of a fit, with its statistics and aliased columns, alike for every kind of model."""

from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset, PerRow
from berkson.engine.solvers.starts import null_loss
from berkson.inference.basis import Rows
from berkson.inference.estimability import NullSpace
from berkson.inference.leverage import saturated_loss
from berkson.inference.maximum import Maximum, loss_at, solve_holding
from berkson.inference.records import Statistics
from berkson.inference.variance.protocol import Units
from berkson.model.fitted import Fitted
from berkson.model.settings import Settings
from berkson.tables.recipe.design import Design
from berkson.tables.sample import Sample
from berkson.tables.streamed_sample import StreamedSample


def record_of(
    sample: Sample | StreamedSample, settings: Settings, space: NullSpace | None, **results: Any
) -> Fitted:
    """`results` are fields of `Fitted`. They outrank those that follow from the arguments."""
    implied: dict[str, Any] = {
        "rows": sample.account,
        "method": "ml",
        "aliased": aliased_columns(sample.design, space),
        "averages_unseen_levels": settings.is_penalised,
        "refuses_blank_rows": sample.design.imputes and not sample.account.n_blank,
    }
    return Fitted(settings, sample.recipe, null_space=space, **implied | results)


def units_of(sample: Sample | StreamedSample) -> Units:
    return Units(sample.nobs, sample.counts, sample.clusters, sample.n_clusters, sample.weights)


def statistics_of(
    sample: Sample | StreamedSample,
    data: Dataset,
    loglik: float,
    n_parameters: int,
    iterations: int,
    penalised: float | None = None,
    null_loglik: float | None = None,
) -> Statistics:
    """The log-likelihoods that are given lack the binomial coefficients."""
    arrangements = least_loss = 0.0
    if sample.trials is not None:
        arrangements, least_loss = data.map_sum(_binomial_terms, sample.trials).tolist()
    return Statistics(
        loglik=loglik + arrangements,
        null_loglik=arrangements + (-_null_loss(data) if null_loglik is None else null_loglik),
        saturated_loglik=arrangements - least_loss,
        nobs=sample.nobs,
        n_parameters=n_parameters,
        class_totals=tuple(data.class_weights.tolist()),
        iterations=iterations,
        log_arrangements=arrangements,
        n_clusters=sample.n_clusters,
        penalised_loglik=None if penalised is None else penalised + arrangements,
    )


def pearson_dispersion(sample: Sample | StreamedSample, maximum: Maximum) -> float | None:
    """None unless some row has several trials: single outcomes cannot be overdispersed."""
    df = sample.nobs - maximum.basis.size
    if sample.trials is None or df < 1 or sample.n_trials <= sample.account.n_used:
        return None

    def chi_squared(rows: Rows) -> Array:
        terms = maximum.likelihood.terms(rows, maximum.theta[None])
        residuals, variances = terms.residuals.ravel(), terms.information.ravel()
        # Each carries the row's weight, of which Pearson's residual keeps one power.
        return np.asarray(np.sum(residuals[variances > 0] ** 2 / variances[variances > 0]))

    return float(maximum.basis.map_sum(chi_squared) / df)


def aliased_columns(design: Design, space: NullSpace | None) -> dict[str, tuple[str, ...]]:
    """Each aliased column, and the columns that it repeats."""
    if space is None:  # a wide design must not be asked for all its names
        return {}
    names = ("Intercept", *design.column_names)
    return {
        names[column]: tuple(names[j] for j in np.flatnonzero(members) if j != column)
        for column, members in zip(space.columns.tolist(), space.members, strict=True)
    }


def _null_loss(data: Dataset) -> float:
    if not data.intercept:
        return loss_at(data, np.zeros((data.n_scores, data.n_columns)))
    if not data.has_offset:
        return null_loss(data)
    return solve_holding(data.columns(np.arange(1)), 0).loss


def _binomial_terms(chunk: Chunk, all_trials: PerRow) -> Array:
    """The log of the number of ways to arrange the successes, and the least possible loss."""
    trials, weights = chunk.part_of(all_trials), chunk.row_weights()
    arrangements = (weights / trials) @ _log_binomial(trials, chunk.y * trials)
    return np.array([arrangements, weights @ saturated_loss(chunk.y)])


def _log_binomial(trials: Array, successes: Array) -> Array:
    from scipy.special import betaln

    result: Array = -betaln(successes + 1, trials - successes + 1) - np.log1p(trials)
    return result
