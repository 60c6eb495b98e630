"""Notices on performance. Each names only a cause that the evidence supports."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from berkson.assess.cases import Predictions
from berkson.assess.groups import kind_name
from berkson.assess.refitting import is_tuned
from berkson.assess.views import Views
from berkson.engine.arrays import Array
from berkson.model.comparisons import wald_test
from berkson.model.grouped import null_model_keeps_groups
from berkson.model.model import Model
from berkson.present.cells import format_cell
from berkson.present.records import Estimate

GOOD_SLOPES = (0.8, 1.25)
SLIGHT_OVERFITTING = 0.9  # a slope; Riley's criterion
_LEAST_SHIFT = 0.25  # in log odds
_LEAST_Z = 3.5  # so that chance seldom names one of even 100 sites

# What held-out rows may not share with the training rows, and the remedy.
DIFFERENCES = {
    "new": (
        "these data differ from the training data, as after drift or in another population",
        "Recalibrate or refit the model on data like these.",
    ),
    "time": (
        "the relation changes over time",
        "Fit to recent data, and plan to recalibrate the model.",
    ),
    "site": (
        "the sites differ from each other",
        "Recalibrate the model at a new site, or fit it to more sites.",
    ),
    "cluster": (
        "what holds in some clusters does not hold in others",
        "More clusters would help, or fewer predictors that describe a whole cluster.",
    ),
}


def n_slopes(model: Model) -> int:
    """The candidate parameters, apart from intercepts and thresholds."""
    per_column = max(1, len(model.estimates) - 1)
    return (model.design.n_columns - len(model.aliased)) * per_column


def likelihood_ratio(model: Model) -> float:
    """The chi-squared of all the slopes, as if the rows were independent and equally sampled."""
    if not null_model_keeps_groups(model):
        return float(np.nan_to_num(wald_test(model, model.is_slope).statistic))
    return max(2 * (model.statistics.loglik - model.statistics.null_loglik), 0.0)


def overfitting_slope(model: Model, share: float = 1.0) -> float:
    """Roughly, the calibration slope that overfitting leaves in a fit to a `share` of the rows.

    It is van Houwelingen and Le Cessie's heuristic, times a factor for the inflation of estimates
    near separation. `python -m benchmarks.optimism` compares it with the truth.
    """
    if is_tuned(model):
        return 1.0
    size, signal = n_slopes(model) / share, likelihood_ratio(model)
    if model.settings.weights is not None and model.penalty is None:
        signal = float(np.fmin(signal, wald_test(model, model.is_slope).statistic))
    deviance = 2 * (model.statistics.log_arrangements - model.statistics.loglik)
    return max(1 - size / max(signal, 1e-9), 0) * max(1 - 1.5 * size / max(deviance, 1e-9), 0)


def performance_worries(
    model: Model | None,
    views: Views,
    estimates: Mapping[str, Estimate],
    difference: str | None,
    share: float = 1.0,
) -> Iterator[str]:
    """`difference` is one of `DIFFERENCES`, or None if the rows were held out at random."""
    auc, slope = estimates[views.leading_metric], estimates["calibration_slope"]
    what = views.judged
    stated = f"(calibration slope {slope.value:.2f}, where 1 is ideal)"
    if auc.lower <= 0.5:
        name = "AUC" if views.leading_metric == "auc" else "concordance"
        yield (
            f"The {name} is {format_cell(auc, '.2f')}, so these data do not show that the model "
            "does better than chance."
        )
    elif slope.value < GOOD_SLOPES[0]:
        cause = "." if model is None else _cause(model, share, slope, difference)
        yield f"The {what} are too extreme {stated}{cause}"
    elif slope.value > GOOD_SLOPES[1] and slope.lower > 1:
        yield f"The {what} are too cautious {stated}."
    if auc.value > 0.999:
        yield (
            "The predictions are all but perfect. Check that no predictor is derived from the "
            "outcome or recorded after it."
        )


def _cause(model: Model, share: float, slope: Estimate, difference: str | None) -> str:
    if kind_name(model) == "absorbed":
        return (
            ". A fixed effect rests on its own group's rows alone. Random effects, as in "
            "(1 | group), are shrunk, and usually predict better."
        )
    expected = overfitting_slope(model, share)
    is_lower = slope.upper < expected
    if difference is None or (expected < SLIGHT_OVERFITTING and not is_lower):
        remedy = "Fewer predictors" if model.groups else "A stronger penalty or fewer predictors"
        return f", which is the usual mark of overfitting. {remedy} should help."
    what, remedy = DIFFERENCES[difference]
    if expected < SLIGHT_OVERFITTING:
        return (
            f". Overfitting accounts for a slope of about {expected:.2f}, and the rest suggests "
            f"that {what}. {remedy}"
        )
    start = f". A model of this size and strength should have a slope of about {expected:.2f}"
    if is_lower:
        return f"{start}, so it seems that {what}. {remedy}"
    return f"{start}. Either {what}, or this is chance: the interval reaches {slope.upper:.2f}."


def drift(predictions: Predictions, estimates: Mapping[str, Estimate]) -> Iterator[str]:
    shift = estimates.get("calibration_in_the_large")
    if shift is not None and shift.lower * shift.upper > 0 and abs(shift.value) > 0.1:
        direction = "low" if shift.value > 0 else "high"
        yield f"The risks are too {direction} for these data: they were {_rates(predictions)}."


def worst_fold(predictions: Predictions, column: str, names: Sequence[str]) -> Iterator[str]:
    """The site or period whose mean risk is furthest off, if chance does not explain it."""
    folds = predictions.folds
    assert folds is not None
    if not predictions.views.has_risks:
        return
    binary = predictions.by_view[predictions.views.weights.argmax()]
    cases, risks = binary.cases, binary.risks

    def by_fold(values: Array) -> Array:
        return np.bincount(folds, cases.mass * values)

    excess, information = by_fold(cases.labels - risks), by_fold(risks * (1 - risks))
    # A variance of 1 more keeps a single event from counting where next to none was expected.
    z = np.abs(excess) / np.sqrt(1 + by_fold(cases.weights * risks * (1 - risks)))
    z *= np.abs(excess) > _LEAST_SHIFT * information
    if n_off := np.count_nonzero(z > _LEAST_Z):
        worst = predictions.take(np.flatnonzero(folds == z.argmax()))
        yield (
            f"The mean risk is clearly off in {n_off} of the {len(names)} held-out sites or "
            f"periods. For {column} = {names[z.argmax()]}, the risks were {_rates(worst)}."
        )


def _rates(predictions: Predictions) -> str:
    view = int(predictions.views.weights.argmax())
    binary, name = predictions.by_view[view], predictions.views.names[view]
    event = "had the event" if predictions.is_binary else f"were {name}"
    predicted, observed = map(binary.cases.mean, (binary.risks, binary.cases.labels))
    return f"{predicted:.1%} on average, whereas {observed:.1%} {event}"


def weighted_up(negative_rate: float) -> str:
    return (
        f"The non-events were down-sampled, so each counts {1 / negative_rate:.4g} times, and the "
        "figures are the population's."
    )
