"""A fit's covariance under a complex survey's design, and its degrees of freedom."""

from dataclasses import replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import ConvergenceError, InputError
from berkson.inference.maximum import Maximum, find_maximum
from berkson.inference.records import SurveyCounts
from berkson.inference.variance.protocol import Covariance, Units
from berkson.inference.variance.scores import covariance_of
from berkson.model.survey_design import Survey, read_design, replicate_weights
from berkson.progress import track
from berkson.tables.groups import read_groups
from berkson.tables.reading.source import Source
from berkson.tables.sample import Sample


def survey_covariance(
    survey: Survey, source: Source, sample: Sample, maximum: Maximum
) -> tuple[Covariance, SurveyCounts]:
    if survey.replicates:
        weights = replicate_weights(survey, source, sample.rows)
        covariance = Covariance(_replicate_root(survey, weights, sample, maximum))
        sizes = np.linalg.eigvalsh((scaled := weights[1:] / weights.max()) @ scaled.T)
        counts = SurveyCounts(int(np.sum(sizes > 1e-12 * sizes[-1])) - 1)
    else:
        design, codes = read_design(survey, source, sample.rows)
        n_units, n_strata = len(design.strata), len(design.present)
        covariance = covariance_of(maximum, design, Units(sample.nobs, None, codes, n_units))
        counts = SurveyCounts(n_units - n_strata, n_strata, n_units, len(design.lonely))
    n_slopes = int(maximum.basis.columns.sum()) - 1
    return replace(covariance, df=float(max(counts.df - n_slopes, 0))), counts


def strata_notices(survey: Survey | None, source: Source) -> list[str]:
    """How the strata were read. With units, the sample has read them already, as clusters."""
    if survey is None or survey.strata is None or survey.psu is not None:
        return []
    return read_groups(source, [survey.strata])[1]


def _replicate_root(survey: Survey, weights: Array, sample: Sample, maximum: Maximum) -> Array:
    data, is_finite = maximum.basis.data, np.isfinite(maximum.estimates)
    assert data.weights is not None and survey.scale is not None
    estimates = []
    for name, own in track(list(zip(survey.replicates, weights[1:], strict=True)), "Replicates"):
        try:
            if not own.any():
                raise InputError("All its weights are zero.")
            again = data.reweighted(data.weights * (own / weights[0]))
            found = find_maximum(
                again, maximum.method, sample.outcome.baseline, maximum.scoring_coef
            )
        except (InputError, ConvergenceError) as error:
            raise InputError(f"The replicate {name!r} cannot be fitted. {error}") from error
        if not np.isfinite(found.estimates[is_finite]).all():
            raise InputError(
                f"Under the replicate {name!r}, a coefficient has no finite estimate: some level "
                "is absent or has one outcome. Merge rare levels, or drop the term."
            )
        estimates.append(np.where(is_finite, found.estimates, 0.0).ravel())
    full = np.where(is_finite, maximum.estimates, 0.0).ravel()
    deviations = np.array(estimates) - (full if survey.mse else np.mean(estimates, axis=0))
    deviations *= np.sqrt(np.reshape(survey.scale, (-1, 1)))
    return np.ascontiguousarray(np.asarray(np.linalg.qr(deviations, mode="r")).T)
