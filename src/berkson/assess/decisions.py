"""What follows from acting on predictions. A risk at or above the threshold is flagged."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from berkson.assess.calibration import SMALLEST_GROUP
from berkson.assess.cases import Cases, Predictions, ratio, wilson_interval
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.present.records import Estimate, Heading, Labelled, Table

ROUND_THRESHOLDS = (1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4)
ROUND_THRESHOLDS_HIGH = (0.5, 0.7, 0.9, 0.95, 0.99, 0.999)
MOST_THRESHOLDS = 8


def chosen_thresholds(
    threshold: float | Sequence[float] | None, costs: tuple[float, float] | None
) -> tuple[float, ...]:
    """The user's thresholds, or the one that `costs` (false positive, false negative) imply."""
    if costs is not None:
        if threshold is not None:
            raise InputError("Give a threshold or costs, not both: the costs imply a threshold.")
        if np.shape(costs) != (2,) or not all(_is_between(cost, 0, np.inf) for cost in costs):
            raise InputError(
                f"costs is {costs!r}. Give two positive numbers: the cost of a false positive, "
                "then the cost of a false negative."
            )
        return (costs[0] / (costs[0] + costs[1]),)
    values = [] if threshold is None else np.ravel(threshold).tolist()
    for value in values:
        if not _is_between(value, 0, 1):
            raise InputError(f"threshold is {value!r}. Give a risk between 0 and 1, such as 0.2.")
    return tuple(sorted(set(values)))


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high


def round_thresholds(predictions: Predictions) -> list[float]:
    """A few round risks within the range of the predictions, those nearest the event rate."""
    rate = predictions.cases.mean(predictions.cases.labels)
    # Each leaves enough individuals on both sides for the predictive values to mean something.
    few = min(SMALLEST_GROUP / predictions.cases.counts.sum(), 0.5)
    low, high = predictions.cases.quantiles(
        predictions.risks, [max(0.01, few), min(0.999, 1 - few)]
    )
    ladder = np.array(ROUND_THRESHOLDS + ROUND_THRESHOLDS_HIGH)
    distance = np.abs(np.arange(len(ladder)) - np.argmin(np.abs(ladder - rate)))
    useful = ((low < ladder) & (ladder <= high)) | (distance == 0)
    return sorted(ladder[useful][np.argsort(distance[useful], kind="stable")[:MOST_THRESHOLDS]])


def proportion(cases: Cases, hits: Array, among: Array) -> Estimate:
    """The share of `among` that are `hits`, with Wilson's interval at the effective sample size."""
    total = cases.mass @ among
    if total == 0:
        return Estimate(np.nan, np.nan, np.nan)
    share = min(1.0, float(cases.mass @ (hits & among) / total))
    size = total**2 / (cases.mass * cases.weights @ among)
    variance = cases.variance(among * (hits - share) / total)
    if 0 < share < 1 and variance > 0:
        by_design = share * (1 - share) / variance
        size = by_design if cases.clusters is None else min(size, by_design)
    lower, upper = wilson_interval(share, size)
    return Estimate(share, float(lower), float(upper))


def net_benefit(predictions: Predictions, thresholds: Array) -> tuple[Array, Array]:
    """The net benefit of using the model, and of flagging everyone, at ascending thresholds.

    It is true positives less false positives times the threshold's odds.
    """
    return _net_benefit(*_banded(predictions, thresholds), thresholds)


def _banded(predictions: Predictions, thresholds: Array) -> tuple[Cases, Array]:
    """The cases, and how many of the ascending thresholds each has reached.

    Independent cases of one class and band are merged, keeping their mass and their variance.
    """
    cases = predictions.cases
    passed = np.searchsorted(thresholds, predictions.risks, side="right")
    if cases.clusters is not None:
        return cases, passed
    cell_of = 2 * passed + cases.labels
    mass, squares = (
        np.bincount(cell_of, each) for each in (cases.mass, cases.mass * cases.weights)
    )
    cells = np.flatnonzero(mass)
    weights = squares[cells] / mass[cells]
    return Cases(cells, cells % 2, mass[cells] / weights, weights), cells // 2


def _net_benefit(cases: Cases, passed: Array, thresholds: Array) -> tuple[Array, Array]:
    shares = cases.mass / cases.mass.sum()
    found, false = (
        np.cumsum(np.bincount(passed, shares * (cases.labels == label), len(thresholds) + 1)[::-1])
        for label in (1, 0)
    )
    odds = thresholds / (1 - thresholds)
    return found[-2::-1] - false[-2::-1] * odds, found[-1] - false[-1] * odds


def threshold_table(
    predictions: Predictions, thresholds: Sequence[float], notes: Sequence[str] = ()
) -> Table:
    cases, passed = _banded(predictions, np.array(thresholds))
    benefits, is_event = _net_benefit(cases, passed, np.array(thresholds))[0], cases.labels == 1
    rows = []
    for earlier, (threshold, benefit) in enumerate(zip(thresholds, benefits, strict=True)):
        flagged = passed > earlier
        rows.append(
            (
                Labelled(float(threshold), f"{threshold:.3g}"),
                cases.mean(flagged),
                proportion(cases, flagged, is_event),
                proportion(cases, ~flagged, ~is_event),
                proportion(cases, is_event, flagged),
                proportion(cases, ~is_event, ~flagged),
                benefit,
            )
        )
    columns = [
        Heading("threshold", "Threshold"),
        Heading("flagged", "Flagged", ".1%"),
        Heading("sensitivity", "Sensitivity", ".3f"),
        Heading("specificity", "Specificity", ".3f"),
        Heading("ppv", "PPV", cases.number_format),
        Heading("npv", "NPV", cases.number_format),
        Heading("net_benefit", "Net benefit", cases.number_format),
    ]
    key = (
        "A risk at or above the threshold is flagged. PPV and NPV are the positive and negative "
        "predictive values. The brackets hold 95% Wilson intervals. Net benefit is the share of "
        "true positives, less that of false positives times the threshold's odds."
    )
    return Table("thresholds", "Decisions at a threshold", columns, rows, [*notes, key])


def confusion_table(predictions: Predictions, notes: Sequence[str] = ()) -> Table:
    """Observed classes in rows, against the most probable class in columns."""
    cases, classes = predictions.cases, predictions.views.classes
    size = len(classes)
    cells = cases.labels * size + predictions.views.log_probabilities(predictions.scores).argmax(
        axis=0
    )
    matrix = np.bincount(cells, cases.mass, size * size).reshape(size, size)
    recalls = ratio(matrix.diagonal(), matrix.sum(axis=1))
    columns = [
        Heading("observed", "Observed", "text"),
        *(Heading(f"predicted:{name}", name, ",.0f") for name in classes),
        Heading("recall", "Correct", ".1%"),
    ]
    rows = [(name, *matrix[label], recalls[label]) for label, name in enumerate(classes)]
    return Table("confusion", "Observed class by most probable class", columns, rows, notes)
