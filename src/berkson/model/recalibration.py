"""Updating a model: logistic recalibration (Cox, 1958), and uniform shrinkage."""

from dataclasses import replace
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from berkson.engine.dataset import make_dataset
from berkson.engine.threads import thread_budget
from berkson.errors import InputError
from berkson.inference.maximum import find_maximum
from berkson.model.down_sampling import rate_of_rows
from berkson.model.fitted import Fitted
from berkson.model.linear import linear_scores
from berkson.model.population_bins import rows_of, with_population
from berkson.model.scoring import undetermined_rows
from berkson.model.statistics import statistics_of
from berkson.model.training import require_finite, require_ungrouped
from berkson.tables.learning.variables import relearn_variable
from berkson.tables.opening import open_source
from berkson.tables.recipe.fingerprint import fingerprint
from berkson.tables.recipe.recipe import Recipe
from berkson.tables.recipe.variables import gaps_in
from berkson.tables.rows import require_rows
from berkson.tables.sample import Sample, new_sample


def recalibrate(model: Fitted, data: Any, slope: bool, rate: float | None) -> Fitted:
    if not isinstance(slope, bool | np.bool_):
        raise InputError(f"slope is {slope!r}. Pass True or False, or fix a slope with shrink.")
    return _rescaled(model, data, None if slope else 1.0, "Recalibrated", rate)


def shrink(model: Fitted, factor: float, data: Any, rate: float | None) -> Fitted:
    if not isinstance(factor, Real) or not 0 < float(factor) <= 1:
        raise InputError(
            f"factor is {factor!r}. Pass a number above 0 and at most 1, such as the calibration "
            "slope from berkson.validate."
        )
    return _rescaled(model, data, float(factor), "Shrunk", rate)


def _rescaled(
    model: Fitted, data: Any, factor: float | None, verb: str, rate: float | None
) -> Fitted:
    """The slopes times `factor`, or the best one, under the best intercept or thresholds."""
    require_ungrouped(model, "Recalibration and shrinkage")
    require_finite(model, "Recalibration and shrinkage")
    if len(model.estimates) > 1:
        raise InputError(
            "A multinomial model has no single linear predictor to recalibrate or shrink. Fit "
            "again, with penalty='ridge' if it needs shrinking."
        )
    source = open_source(data)
    sample = _with_rate(model, _usable_rows(model, source), rate)
    slopes = np.where(model.is_slope, model.scoring_coef, 0.0)
    scores = linear_scores(sample.X, slopes[:, : model.n_columns])[0]
    offset = sample.offset
    if factor is not None:
        offset = factor * scores + (0.0 if offset is None else offset)
    X = scores[:, None][:, : int(factor is None)]
    with thread_budget():
        rows = make_dataset(X, sample.y, model.family, sample.case_weights, offset)
        if not rows.class_weights.all():
            absent = model.classes[int(rows.class_weights.argmin())]
            raise InputError(f"No usable row has the class {absent!r}. Give data with every class.")
        found = find_maximum(rows, "ml")
    if not np.isfinite(found.estimates).all():
        raise InputError(
            "In these data the model's scores never vary, or separate the classes perfectly, so no "
            "slope can be fitted. Pass slope=False, or give more rows."
        )
    factor = float(found.estimates[0, 1]) if factor is None else factor
    coef = factor * slopes
    coef[0, ~model.is_slope] = np.delete(found.estimates[0], [1] * X.shape[1])
    change = "the thresholds were fitted again"
    if not model.outcome.ordered:
        change = f"the intercept went from {model.scoring_coef[0, 0]:.4g} to {coef[0, 0]:.4g}"
    scaling = f"every slope was multiplied by {factor:.4g}, and " * (factor != 1)
    step = f"{verb} on {sample.account.n_used:,} rows: {scaling}{change}."
    origin = f"First fitted to {model.rows.n_used:,} rows (method: {model.method})."
    reversal = "The calibration slope is negative, so every effect is reversed. Check the event."
    statistics = statistics_of(sample, rows, found.loglik, found.estimates.size, found.iterations)
    updated = Fitted(
        settings=model.settings,
        recipe=_recipe(model, sample),
        rows=sample.account,
        method="given",
        estimates=np.where(np.isnan(model.estimates) & model.is_slope, np.nan, coef),
        scoring_coef=coef,
        statistics=replace(
            statistics,
            n_parameters=model.statistics.n_parameters,
            n_clusters=model.statistics.n_clusters,
        ),
        aliased=model.aliased,
        null_space=model.null_space,
        notices=(*[reversal] * (factor < 0), *sample.notices),
        averages_unseen_levels=model.averages_unseen_levels,
        refuses_blank_rows=model.refuses_blank_rows,
        derivation=(*(model.derivation or [origin]), step),
    )
    return with_population(updated, rows_of(updated, source, sample.recipe.roles.negative_rate))


def _with_rate(model: Fitted, sample: Sample, given: float | None) -> Sample:
    scores = linear_scores(sample.X, model.scoring_coef[:, : model.n_columns])[0]
    scores += 0.0 if sample.offset is None else sample.offset
    weights = np.ones(len(scores)) if sample.case_weights is None else sample.case_weights
    rows = sample.recipe.fingerprint, scores, sample.y, weights
    rate = rate_of_rows(model.settings, model.recipe, given, *rows)
    if rate is not None and model.settings.link != "logit":
        raise InputError("negative_rate corrects a logit model only. Drop it, or give every row.")
    return sample.down_sampled(rate)


def _usable_rows(model: Fitted, data: Any) -> Sample:
    """Those that the model cannot score are left out and counted."""
    sample = new_sample(model.recipe, data)
    if model.outcome.ordered and (sample.y % 1).any():
        raise InputError("The data have an outcome that is none of the model's classes. Recode it.")
    gaps = {name: gaps_in(own) for name, own in sample.observed.items() if model.design.imputes}
    lost = {
        why: rows for why, rows in undetermined_rows(model, sample.X, gaps).items() if rows.any()
    }
    if not lost:
        return sample
    kept, account = ~np.any(list(lost.values()), axis=0), sample.account
    left_out = account.left_out | {why: int(rows.sum()) for why, rows in lost.items()}
    account = msgspec.structs.replace(account, n_used=int(kept.sum()), left_out=left_out)
    require_rows(account)
    counts = kept * (1.0 if sample.counts is None else sample.counts)
    return replace(sample, counts=counts, account=account)


def _recipe(model: Fitted, sample: Sample) -> Recipe:
    """With an intercept, and the mark by which `evaluate` knows these rows."""
    design, marks = msgspec.structs.replace(model.design, intercept=True), sample.recipe.fingerprint
    if not model.nobs:  # a published model learns its medians and quartiles here
        counts = np.ones(len(sample.y))
        learnt = (relearn_variable(v, sample.observed[v.name], counts) for v in design.predictors)
        design = msgspec.structs.replace(design, predictors=tuple(learnt))
        marks = fingerprint(design, sample.values, sample.y, None, [])
    rate = sample.recipe.roles.negative_rate
    roles = msgspec.structs.replace(model.recipe.roles, negative_rate=rate)
    return msgspec.structs.replace(model.recipe, design=design, roles=roles, fingerprint=marks)
