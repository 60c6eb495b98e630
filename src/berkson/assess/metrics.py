"""The measures of performance, for many fits at once, and their standard errors."""

from typing import NamedTuple

import numpy as np

from berkson.assess.calibration import calibration_lines, line_influence
from berkson.assess.cases import Predictions, log_odds_against_rest, wilson_interval
from berkson.assess.ranking import Ranking, auc_influence, auc_within_folds
from berkson.engine import loss
from berkson.engine.arrays import Array
from berkson.present.records import Estimate

Measures = dict[str, Array]  # by metric, and by `class_key` for each class; a value for each fit


class Metric(NamedTuple):
    label: str
    lowest: float = -np.inf
    highest: float = np.inf


BINARY = {
    "auc": Metric("AUC", 0, 1),
    "average_precision": Metric("Average precision", 0, 1),
    "brier": Metric("Brier score", 0, 1),
    "log_loss": Metric("Log loss", 0),
    "calibration_in_the_large": Metric("Calibration in the large"),
    "calibration_intercept": Metric("Calibration intercept"),
    "calibration_slope": Metric("Calibration slope"),
}
MULTINOMIAL = {
    "auc": Metric("Mean AUC", 0, 1),
    "accuracy": Metric("Accuracy", 0, 1),
    "brier": Metric("Brier score", 0, 2),
    "log_loss": Metric("Log loss", 0),
    "calibration_intercept": Metric("Mean calibration intercept"),
    "calibration_slope": Metric("Mean calibration slope"),
}
MEANS_OVER_CLASSES = ("auc", "calibration_intercept", "calibration_slope")


def class_key(metric: str, label: int) -> str:
    return f"{metric}:{label}"


def describe(key: str, is_binary: bool) -> Metric:
    metric, _, label = key.partition(":")
    return (BINARY if is_binary or label else MULTINOMIAL)[metric]


def measure(scores: Array, labels: Array, *masses: Array) -> list[Measures]:
    """Measure (K, fits, cases) scores under each of `masses`: (cases,) or (fits, cases)."""
    if len(scores) == 1:
        return _measure_binary(scores[0], labels, masses)
    results: list[Measures] = [{} for _ in masses]
    classes = range(len(scores))
    for label, log_odds in enumerate(log_odds_against_rest(scores)):
        of_class = _measure_binary(log_odds, labels == label, masses)
        for result, measures in zip(results, of_class, strict=True):
            result |= {class_key(metric, label): value for metric, value in measures.items()}
    losses = _case_losses(scores, labels)
    for result, mass in zip(results, masses, strict=True):
        result |= _means(losses, mass)
        for metric in MEANS_OVER_CLASSES:
            result[metric] = known_mean(np.array([result[class_key(metric, k)] for k in classes]))
    return results


def _measure_binary(scores: Array, labels: Array, masses: tuple[Array, ...]) -> list[Measures]:
    ranking, losses = Ranking(scores, labels), _case_losses(scores[None], labels)
    names = [metric for metric in BINARY if metric not in losses]
    return [
        dict(zip(names, ranking.areas(mass) + calibration_lines(scores, labels, mass), strict=True))
        | _means(losses, mass)
        for mass in masses
    ]


def _case_losses(scores: Array, labels: Array) -> dict[str, Array]:
    """The metrics that are plain means, case by case, from (K, fits, cases) scores."""
    if len(scores) == 1:
        losses, residuals = loss.binary_terms(scores[0], labels.astype(float), np)
        return {"brier": residuals**2, "log_loss": losses}
    observed = labels == np.arange(len(scores))[:, None, None]
    log_risks = loss.log_probabilities(scores)
    return {
        "accuracy": (scores.argmax(axis=0) == labels).astype(float),
        "brier": np.sum((np.exp(log_risks) - observed) ** 2, axis=0),
        "log_loss": -np.sum(log_risks * observed, axis=0),
    }


def _means(losses: dict[str, Array], mass: Array) -> Measures:
    return {name: np.vecdot(values, mass) / mass.sum(axis=-1) for name, values in losses.items()}


def known_mean(values: Array, weights: Array | float = 1.0) -> Array:
    """The mean, over the first axis, of the values that are not NaN; quietly NaN if all are."""
    shares = weights * ~np.isnan(values)
    total = np.sum(shares, axis=0)
    mean: Array = np.nansum(values * shares, axis=0) / np.where(total > 0, total, np.nan)
    return mean


def point_values(predictions: Predictions) -> dict[str, float]:
    cases = predictions.cases
    (measures,) = measure(predictions.scores[:, None], cases.labels, cases.mass)
    values = {key: float(each[0]) for key, each in measures.items()}
    if predictions.folds is not None:
        aucs = [auc_within_folds(each) for each in predictions.by_class]
        values["auc"] = float(known_mean(np.array(aucs)))
        if not predictions.is_binary:
            values |= {class_key("auc", label): auc for label, auc in enumerate(aucs)}
    return values


def standard_errors(predictions: Predictions, values: dict[str, float]) -> dict[str, float]:
    """Sandwich errors for the `values` of fixed predictions. Average precision gets NaN."""
    influences = _influences(predictions, values)
    return {
        key: predictions.cases.variance(influences[key]) ** 0.5 if key in influences else np.nan
        for key in values
    }


def _influences(predictions: Predictions, values: dict[str, float]) -> dict[str, Array]:
    cases = predictions.cases
    influences = {
        name: (losses[0] - values[name]) / cases.mass.sum()
        for name, losses in _case_losses(predictions.scores[:, None], cases.labels).items()
    }
    if predictions.is_binary:
        scores = predictions.scores[0]
        columns = np.stack([np.ones(len(cases)), scores])
        shifted = scores + values["calibration_in_the_large"]
        fitted = values["calibration_intercept"] + values["calibration_slope"] * scores
        intercept, slope = line_influence(predictions, columns, fitted)
        return influences | {
            "auc": auc_influence(predictions),
            "calibration_in_the_large": line_influence(predictions, columns[:1], shifted)[0],
            "calibration_intercept": intercept,
            "calibration_slope": slope,
        }
    classes = range(len(predictions.scores))
    for label in classes:
        own = {metric: values[class_key(metric, label)] for metric in BINARY}
        of_class = _influences(predictions.by_class[label], own)
        influences |= {class_key(metric, label): each for metric, each in of_class.items()}
    for metric in MEANS_OVER_CLASSES:
        influences[metric] = known_mean(
            np.array([influences[class_key(metric, label)] for label in classes])
        )
    return influences


def with_intervals(
    values: dict[str, float], errors: dict[str, float], predictions: Predictions
) -> dict[str, Estimate]:
    """Each value with its 95% Wald interval, within the range that its metric can take."""
    steps = np.array([-1, 1]) * predictions.cases.critical_value
    estimates = {}
    for key, value in values.items():
        metric = describe(key, predictions.is_binary)
        points = [value, *(value + steps * errors[key])]
        if key.startswith("auc") and errors[key] < 1e-12 and abs(value - 0.5) > 0.499:
            # A perfect ranking has no spread, but is only as sure as its disjoint pairs make it.
            points[1:] = wilson_interval(round(value), _disjoint_pairs(key, predictions))
        estimates[key] = Estimate(*np.clip(points, metric.lowest, metric.highest).tolist())
    return estimates


def _disjoint_pairs(key: str, predictions: Predictions) -> float:
    """How many pairs of an event and a non-event an AUC has that share no individual or cluster."""
    label = key.partition(":")[2]
    cases = (predictions.by_class[int(label)] if label else predictions).cases
    sizes = np.bincount(cases.labels, cases.counts)
    return float(min(sizes[sizes > 0].min(), cases.n_clusters or np.inf))
