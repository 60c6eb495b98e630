"""`missing="multiple"`: fits to each completed sample, and whatever is computed from them all."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.families import Family
from berkson.engine.threads import thread_budget
from berkson.errors import ConvergenceError, InputError
from berkson.inference.maximum import Maximum
from berkson.model.estimation import Estimation, estimate
from berkson.model.fitted import Fitted
from berkson.model.imputation.chain import completions
from berkson.model.imputation.pooling import M, check_poolable, combined
from berkson.model.settings import Settings
from berkson.progress import track
from berkson.tables.recipe.variables import gaps_in
from berkson.tables.sample import Sample, new_sample, training_sample

FEWEST_IMPUTATIONS = 20
MOST_CELLS = 200_000_000  # individuals x columns, which the chain holds in a dense array
IMPUTATIONS_IN_A_RESAMPLE = 5  # only their mean is used, so they may also be close together


def fit_multiple(sample: Sample, settings: Settings, fit: Callable[[Sample, Settings], M]) -> M:
    """The pooled model. `fit` makes one from a complete sample."""
    family, fits = settings.family(sample.outcome), list[M]()
    with thread_budget():
        for number, completed in enumerate(_completed(sample, settings, family), 1):
            try:
                fits.append(fit(completed, settings))
            except ConvergenceError as error:
                raise ConvergenceError(f"Imputed table {number} has no fit. {error}") from error
            check_poolable(fits[-1], number)
    return replace(combined(fits), recipe=sample.recipe, rows=sample.account)


def _completed(sample: Sample, settings: Settings, family: Family) -> Iterator[Sample]:
    if sample.has_fractional_counts:
        raise InputError(
            "missing='multiple' imputes each individual, so the counts in "
            f"{settings.counts!r} must be whole numbers. Give sampling weights as weights."
        )
    if settings.survey is not None and settings.survey.replicates:
        raise InputError(
            "Replicate weights hide the survey's units, and imputations that ignore those make the "
            "errors too small. Give strata and psu, or use berkson.pool on its own imputed tables."
        )
    individuals = _individuals(sample)
    count = settings.imputations
    if isinstance(count, str):  # White, Royston and Wood's rule
        incomplete = np.any([gaps_in(column) for column in individuals.observed.values()], axis=0)
        count = max(FEWEST_IMPUTATIONS, math.ceil(100 * incomplete.mean()))
    drawn = completions(individuals, family, count, np.random.default_rng(settings.seed))
    yield from track(drawn, "Imputing", count)


def _individuals(sample: Sample) -> Sample:
    """A row for each copy, in an order that does not depend on the table's."""
    counts, cells = sample.counts, sample.nobs * (1 + sample.design.n_columns)
    if cells > MOST_CELLS:
        raise InputError(
            f"Multiple imputation holds at most {MOST_CELLS:,} numbers, one for each individual "
            f"and column, and this would take {cells:,.0f}. Use a sample, or fewer terms."
        )
    roles = sample.weights, sample.trials, sample.offset, sample.clusters
    rows = np.lexsort([*(r for r in roles if r is not None), sample.y, *sample.observed.values()])
    rows = rows if counts is None else rows.repeat(counts[rows].round().astype(np.intp))
    return sample.take(rows, counts=None)


def estimate_resample(
    sample: Sample, family: Family, seed: int, fit: Callable[[Dataset], Estimation]
) -> Estimation:
    """The mean `fit` to imputations of a resample. No row with a count of 0 is looked at."""
    own = _individuals(sample)
    if own.weights is not None:
        own = replace(own, weights=own.weights / own.weights.mean())
    if sample.outcome.ordered:  # `family` has only the classes that are present
        own = replace(own, y=np.unique(own.y, return_inverse=True)[1])
    drawn = completions(own, family, IMPUTATIONS_IN_A_RESAMPLE, np.random.default_rng(seed), 0.4)
    fits = [fit(completed.dataset(family)) for completed in drawn]
    if any(f.method == "ml" and isinstance(f.details, Maximum) and f.details.cone for f in fits):
        raise InputError("An imputed table is separated.")
    rescued = next((each for each in fits if each.method != "ml"), fits[0])
    return replace(rescued, scoring_coef=np.mean([each.scoring_coef for each in fits], axis=0))


def completed_fits(model: Fitted, data: Any) -> Iterator[tuple[Sample, Array]]:
    """Each table behind a model, which is one unless it is pooled, and its own coefficients.

    `data` is the table with gaps, which the seed completes again, or the list behind `pool`.
    """
    if model.pooling is None:
        yield training_sample(model.recipe, data), model.scoring_coef
        return
    count, coefs = model.pooling.imputations, []
    if model.rows.imputed:
        samples = _completed(training_sample(model.recipe, data), model.settings, model.family)
    elif isinstance(data, list | tuple) and len(data) == count:
        samples = (new_sample(model.recipe, table) for table in data)
    else:
        raise InputError(f"This model pools {count} fits, so pass the list of their tables.")
    for sample in samples:
        # With groups, the pooled estimates are applied to every table's rows.
        coefs.append((model if model.groups else estimate(sample, model.settings)).scoring_coef)
        yield sample, coefs[-1]
    if (np.abs(np.mean(coefs, axis=0) - model.scoring_coef) > 1e-4 * model.errors).any():
        raise InputError(
            "These imputed tables are not the ones that the model pooled. Pass the same data, or "
            "fit it again if Berkson or NumPy has changed."
        )
