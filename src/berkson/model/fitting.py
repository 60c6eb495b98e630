"""`berkson.fit`: from a formula and a table to a model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from berkson.engine import sentinels
from berkson.engine.solution import Solution
from berkson.engine.storage.stored import first_sentinel
from berkson.engine.tiers import begin_fit
from berkson.errors import ConvergenceError, InputError, SeparationWarning
from berkson.inference.hypotheses import highest_peak
from berkson.inference.maximum import Maximum, find_maximum
from berkson.inference.relations import null_space_of
from berkson.inference.variance import VARIANCES
from berkson.inference.variance.scores import covariance_of
from berkson.model import wording
from berkson.model.combinations import idle_options, refuse_unsupported, unstreamable
from berkson.model.down_sampling import chosen_rate
from berkson.model.error_wording import renumbered_units
from berkson.model.estimation import Estimation, estimate
from berkson.model.fitted import Fitted
from berkson.model.grouped import fit_grouped, tiny_levels
from berkson.model.imputation.multiple import fit_multiple
from berkson.model.model import Model, as_model
from berkson.model.penalised import Penalty
from berkson.model.population_bins import with_population
from berkson.model.settings import (
    Settings,
    chosen_cluster,
    chosen_covariance,
    chosen_penalty,
    chosen_survey,
)
from berkson.model.statistics import pearson_dispersion, record_of, statistics_of, units_of
from berkson.model.survey_design import Survey
from berkson.model.surveys import strata_notices, survey_covariance
from berkson.present.cells import printable
from berkson.progress import working
from berkson.tables.formula.terms import outline
from berkson.tables.learning.outcome import Order
from berkson.tables.learning.request import predictors_named
from berkson.tables.opening import in_use, placed, with_memory
from berkson.tables.reading.columns import exact_label
from berkson.tables.reading.source import Source
from berkson.tables.sample import Sample, make_sample
from berkson.tables.streamed_sample import StreamedSample, stream_sample


def fit(
    formula: str,
    data: Any,
    positive: object = None,
    baseline: object = None,
    method: str = "auto",
    penalty: str | Penalty | None = None,
    counts: str | None = None,
    weights: str | None = None,
    trials: str | None = None,
    offset: str | None = None,
    cov: str | None = None,
    cluster: str | Sequence[str] | None = None,
    missing: str = "drop",
    memory: int | str | None = None,
    link: str = "logit",
    ordered: Order = False,
    quadrature: int | str = "auto",
    imputations: int | str = "auto",
    seed: int = 0,
    survey: Survey | None = None,
    negative_rate: float | None = None,
) -> Model:
    """Fit a logistic regression: binary, multinomial or ordinal.

    Args:
        formula: Such as "died ~ age + rcs(bmi, 4) + sex * stage", or "died ~ ." for all columns.
            Groups are written "+ strata(set)", "| firm + year" or "+ (1 + x | clinic)".
        data: A pandas, polars or Arrow table, a Dask frame, or the path or glob of files.
        positive: The class that is the event. By default 1, yes, dead or the like of such a
            pair, else the larger number, else the later label if it is also the rarer.
        baseline: The class that the others are compared with.
        method: "ml" for maximum likelihood, "firth" for Firth's estimate, or "auto" for Firth's
            only where the data are separated.
        penalty: "ridge" or "lasso", tuned by cross-validation, or a `berkson.Penalty`, which
            with strength=0 only bounds the coefficients.
        counts: A column; each row stands for this many identical rows.
        weights: A column of sampling weights. Errors then come from the sandwich.
        trials: A column; the outcome is then the number of successes out of this many.
        offset: A column that is added to the linear predictor: under the logit, the log odds.
        cov: "model", "HC0" to "HC3", "cluster" or "CR2". By default "CR2", the bias-reduced
            sandwich, with `cluster` or `weights`, and otherwise "model".
        cluster: A column whose rows with one value may be dependent, or several columns that
            together name the cluster.
        missing: "drop" incomplete rows, "impute" each predictor's median or commonest level, model
            each gap by an "indicator", pool "multiple" imputations, or raise an "error".
        memory: Such as "2GB"; by default half of what is free. Files that would need more stream.
        link: "logit", "probit" or "cloglog", for two classes or ordered ones.
        ordered: For an ordinal model: True, if the outcome is numbers or an ordered category, or
            its classes from low to high.
        quadrature: The points for each group of a mixed model; 1 is Laplace's approximation.
        imputations: How many for missing="multiple"; by default 1 for each percent of rows with a
            gap, and at least 20.
        seed: Of those imputations, or of the folds that tune a penalty.
        survey: A `berkson.Survey`: weights, strata and units, or replicate weights.
        negative_rate: The share of non-events that were kept, if they were down-sampled. The
            model then gives the population's risks.

    Raises:
        InputError: The data or an argument needs mending. The message says how.
        ConvergenceError: The optimum was not reached.
    """
    survey = chosen_survey(survey, weights=weights, counts=counts, cluster=cluster, cov=cov)
    settings = Settings(
        formula=formula,
        positive=None if positive is None else exact_label(positive),
        baseline=None if baseline is None else exact_label(baseline),
        method=method,
        penalty=chosen_penalty(penalty, cov, seed),
        counts=counts,
        weights=weights if survey is None else survey.weights,
        trials=trials,
        offset=offset,
        cov=chosen_covariance(cov, weights, cluster, survey),
        cluster=chosen_cluster(cluster),
        survey=survey,
        missing=missing,
        link=link,
        quadrature=int(quadrature) if isinstance(quadrature, np.integer) else quadrature,
        imputations=int(imputations) if isinstance(imputations, np.integer) else imputations,
        seed=int(seed) if isinstance(seed, np.integer) else seed,
        negative_rate=chosen_rate(negative_rate),
    )
    begin_fit()
    refuse_unsupported(settings, kind := outline(formula).kind)
    if kind != "mixed" and quadrature != "auto":
        raise InputError("quadrature is for a mixed model, such as y ~ x + (1 | group). Drop it.")
    n_named, source = predictors_named(formula), with_memory(data, memory)
    roles = settings.roles(source)
    source = placed(source, 1 + n_named + len(roles.columns) if n_named else None)
    if source.is_streamed:
        for part in unstreamable(formula, missing, survey, trials, settings.penalty):
            source.require_in_memory(part)
    with in_use(source), working("Fitting"):
        learn = stream_sample if source.is_streamed else make_sample
        unpenalised = not settings.is_penalised
        sample = learn(formula, source, roles, positive, baseline, ordered, unpenalised)
        if sample.outcome.n_classes > 2:
            _refuse_sentinels(sample, source)
        try:
            if missing == "multiple" and isinstance(sample, Sample) and sample.account.imputed:
                model = fit_multiple(sample, settings, partial(fit_sample, source=source))
            else:
                model = fit_sample(sample, settings, source)
        except ConvergenceError:
            _refuse_sentinels(sample, source)  # the likelier cause, if there is one
            raise
    if method != "firth" and (model.separation is not None or wording.PLATEAU in model.notices):
        warnings.warn(printable(model.notices[0]), SeparationWarning, stacklevel=2)
    if idle := idle_options(settings):
        model = replace(model, notices=(*model.notices, *idle))
    return as_model(with_population(model, sample.row_sample))


def _refuse_sentinels(sample: Sample | StreamedSample, source: Source) -> None:
    if isinstance(sample, StreamedSample):
        cell, place = first_sentinel(sample.shards), "some row"
    elif cell := sentinels.find_sentinel(sample.X, sample.case_weights):
        place = source.load([]).place(int(sample.rows[cell.row]))
    if cell:
        name = sample.design.column_names[cell.column]
        raise InputError(f"Column {name!r} holds {cell.value:g} in {place}, {sentinels.REMEDY}")


def fit_sample(sample: Sample | StreamedSample, settings: Settings, source: Source) -> Fitted:
    if sample.n_clusters == 1 and settings.survey is None:
        raise InputError(
            f"Column {settings.cluster!r} has one value in every row used, and clusters need at "
            "least two. Choose the column that tells the independent groups apart."
        )
    if isinstance(sample, Sample) and sample.groups:
        return fit_grouped(sample, settings)
    found = estimate(sample, settings)
    if isinstance(found.details, Maximum):
        model = _unpenalised(sample, settings, found.details, source)
    else:
        model = _penalised(sample, settings, found, found.details)
    notices = [
        *wording.notices(model),
        *tiny_levels(model),
        *renumbered_units(model, source),
        *strata_notices(settings.survey, source),
        *found.notices,
        *sample.notices,
    ]
    if isinstance(found.details, Maximum) and found.details.on_plateau:
        notices.insert(model.separation is not None, wording.PLATEAU)
    return replace(model, notices=tuple(notices))


def _unpenalised(
    sample: Sample | StreamedSample, settings: Settings, maximum: Maximum, source: Source
) -> Fitted:
    maximum, profile = highest_peak(maximum)
    if settings.survey is None:
        covariance, counts = covariance_of(maximum, VARIANCES[settings.cov], units_of(sample)), None
    else:
        assert isinstance(sample, Sample)
        covariance, counts = survey_covariance(settings.survey, source, sample, maximum)
    basis, size = maximum.basis, int(maximum.basis.estimated.sum())
    statistics = statistics_of(
        sample, basis.data, maximum.loglik, size, maximum.iterations, maximum.penalised_loglik
    )
    return record_of(
        sample,
        settings,
        null_space_of(basis),
        method=maximum.method,
        estimates=maximum.estimates,
        scoring_coef=maximum.scoring_coef,
        statistics=replace(statistics, dispersion=pearson_dispersion(sample, maximum)),
        covariance=covariance,
        separation=maximum.separation,
        profile=profile if settings.cov == "model" else None,
        survey_counts=counts,
    )


def _penalised(
    sample: Sample | StreamedSample, settings: Settings, found: Estimation, solution: Solution
) -> Fitted:
    coef, size, space = solution.coef, int(np.count_nonzero(solution.coef)), None
    if settings.is_bounded:  # no penalty settles what the rows leave open
        space = null_space_of(find_maximum(found.data, "ml", start=coef).basis)
    model = record_of(
        sample,
        settings,
        space,
        method=found.method,
        estimates=coef,
        scoring_coef=coef,
        statistics=statistics_of(sample, found.data, -solution.loss, size, solution.iterations),
        penalty=found.penalty,
    )
    if space is None:
        return model
    # A bound may have made the fit use an aliased column in place of one that it repeats.
    unused = space.columns[coef[0, space.columns] == 0]
    estimates, names = coef.copy(), [model.design.column_names[j - 1] for j in unused]
    estimates[:, unused] = np.nan
    return replace(model, estimates=estimates, aliased={k: model.aliased[k] for k in names})
