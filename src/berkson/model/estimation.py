"""Coefficients by the method that the settings choose, with no errors or intervals."""

from dataclasses import dataclass, replace

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, PerRow
from berkson.engine.solution import Solution
from berkson.errors import InputError
from berkson.inference.maximum import Maximum, find_maximum
from berkson.model.penalised import PenaltyRecord
from berkson.model.penalised_fit import fit_penalised
from berkson.model.penalised_scales import indicator_scales
from berkson.model.settings import Settings
from berkson.tables.recipe.products import ordered
from berkson.tables.sample import Sample
from berkson.tables.streamed_sample import StreamedSample

# An ordinal fit holds dense arrays of columns by columns, and of thresholds by columns.
MOST_ORDINAL_COLUMNS = 5000
MOST_ORDINAL_CELLS = 50_000_000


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
        _check_size(sample)
        sample = _in_level_order(sample)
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


def _in_level_order(sample: Sample | StreamedSample) -> Sample | StreamedSample:
    """A wide fit's rows sorted by its widest term, whose coefficients then stay in the cache."""
    if not isinstance(sample, Sample) or not sample.design.is_wide or sample.trials is not None:
        return sample
    if not (terms := sample.X.terms):
        return sample
    order = ordered(max(terms, key=lambda term: term.n_columns).codes)[1]
    names = "X", "y", "counts", "weights", "offset", "clusters"
    vectors = {name: own[order] for name in names if (own := getattr(sample, name)) is not None}
    return replace(sample, **vectors)


def _check_size(sample: Sample | StreamedSample) -> None:
    if not sample.outcome.ordered:
        return
    n_columns, n_classes = sample.design.n_columns, sample.outcome.n_classes
    if n_columns > MOST_ORDINAL_COLUMNS:
        raise InputError(
            f"An ordinal model takes at most {MOST_ORDINAL_COLUMNS:,} columns, and this one has "
            f"{n_columns:,}. Drop terms or pool rare levels, or fit a binary model with a penalty."
        )
    if n_columns * n_classes > MOST_ORDINAL_CELLS:
        raise InputError(
            f"With {n_columns:,} columns, an ordinal model takes at most "
            f"{MOST_ORDINAL_CELLS // n_columns:,} classes, and {sample.outcome.label!r} has "
            f"{n_classes:,}. Round the outcome, or drop terms."
        )
