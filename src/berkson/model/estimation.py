"""Coefficients by the method that the settings choose, with no errors or intervals."""

from dataclasses import dataclass

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, PerRow
from berkson.engine.solution import Solution
from berkson.inference.maximum import Maximum, find_maximum
from berkson.model.penalised import PenaltyRecord
from berkson.model.penalised_fit import fit_penalised
from berkson.model.penalised_scales import indicator_scales
from berkson.model.settings import Settings
from berkson.tables.sample import Sample
from berkson.tables.streamed_sample import StreamedSample


@dataclass(frozen=True, eq=False)
class Estimate:
    method: str
    scoring_coef: Array
    data: Dataset
    details: Maximum | Solution  # the latter if penalised
    penalty: PenaltyRecord | None = None
    notices: tuple[str, ...] = ()


def estimate(
    sample: Sample | StreamedSample,
    settings: Settings,
    data: Dataset | None = None,
    groups: PerRow | None = None,
    start: Array | None = None,
) -> Estimate:
    """Fit `sample`, or `data`: its dataset reweighted, or some of its rows, as in a resample.

    When a penalty is tuned, rows of `data` with one code in `groups` stay in one fold.
    `start` holds coefficients near the answer, which only saves time.
    """
    if data is None:
        data, groups = sample.dataset(settings.family(sample.outcome)), sample.clusters
    if settings.penalty is None:
        maximum = find_maximum(data, settings.method, sample.outcome.baseline, start)
        return Estimate(maximum.method, maximum.scoring_coef, data, maximum)
    roles = sample.recipe.roles
    fitted = fit_penalised(
        data,
        settings.penalty,
        sample.design.column_names,
        terms=sample.design.term_columns,
        groups=groups,
        counted=roles.weights is None and (roles.counts or roles.trials) is not None,
        classes=sample.outcome.classes,
        scales=indicator_scales(sample) if settings.penalty.standardize == "auto" else None,
    )
    record, solution = fitted.record, fitted.solution
    return Estimate(record.name, solution.coef, data, solution, record, fitted.notices)
