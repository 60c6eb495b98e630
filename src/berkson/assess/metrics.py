"""The measures of performance, for many fits at once, and their standard errors."""

from typing import NamedTuple

import numpy as np

from berkson.assess.calibration import calibration_lines, line_influence
from berkson.assess.cases import Z_95, Predictions, log_odds_against_rest, wilson_interval
from berkson.assess.ranking import Ranking, auc_influence, auc_within_folds
from berkson.engine.arrays import Array
from berkson.engine.families import Softmax
from berkson.engine.families.binary import logit_terms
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
_FEWEST_WRONG = 10  # as a proportion needs 10 failures for a normal interval
_FEWEST_PAIRS = 50  # from here on the interval is DeLong's as R gives it, whatever the AUC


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
        losses, residuals = logit_terms(scores[0], labels.astype(float), np)
        return {"brier": residuals**2, "log_loss": losses}
    observed = labels == np.arange(len(scores))[:, None, None]
    log_risks = Softmax(len(scores)).log_probabilities(scores)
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
        if key.startswith("auc") and np.isfinite(points).all():
            label = key.partition(":")[2]
            classes = [predictions.by_class[int(label)]] if label else predictions.by_class
            points[1:] = _auc_interval(value, errors[key], classes)
        estimates[key] = Estimate(*np.clip(points, metric.lowest, metric.highest).tolist())
    return estimates


def _auc_interval(auc: float, error: float, classes: list[Predictions]) -> Array:
    """DeLong's interval for the mean AUC of `classes`, or nearer Wilson's in a small sample.

    DeLong's error rests on the few wrong rankings, and is least where the AUC is most overstated.
    """
    cases, auc = classes[0].cases, min(max(auc, 0.0), 1.0)
    sizes = np.array([np.bincount(each.cases.labels, cases.counts, 2) for each in classes])
    sizes = sizes[sizes.all(axis=1)]
    disjoint_pairs = min(sizes.min(), cases.n_clusters or np.inf)
    wrong = disjoint_pairs * min(auc, 1 - auc)
    if wrong < 1e-9:  # no spread is seen, so the widest possible is assumed
        return np.array(wilson_interval(round(auc), disjoint_pairs))
    # As many trials as DeLong's error implies, but no more than a chance ranking's error would.
    margin = error * cases.critical_value
    by_chance = np.mean((sizes.sum(axis=1) + 1) / (3 * sizes.prod(axis=1)))
    trials = 1 / max(by_chance, (margin / Z_95) ** 2 / (auc * (1 - auc)))
    trust = min(max(wrong / _FEWEST_WRONG, disjoint_pairs / _FEWEST_PAIRS), 1.0)
    wilson = np.array(wilson_interval(auc, trials))
    limits: Array = trust * np.array([auc - margin, auc + margin]) + (1 - trust) * wilson
    return limits
