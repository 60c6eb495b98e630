"""The measures of performance, for many fits at once, and their standard errors."""

import numpy as np

from berkson.assess.calibration import calibration_lines, line_influence
from berkson.assess.cases import Z_95, Cases, Predictions, wilson_interval
from berkson.assess.glossary import BINARY
from berkson.assess.ranking import (
    Ranking,
    auc_influence,
    concordance,
    concordance_influence,
    concordance_within_folds,
)
from berkson.assess.sets import Sets
from berkson.assess.views import ONE_VIEW, Views
from berkson.engine.arrays import Array
from berkson.present.records import Estimate

Measures = dict[str, Array]  # by metric, and by `view_key` for each view; a value for each fit


_FEWEST_WRONG = 10  # as a proportion needs 10 failures for a normal interval
_FEWEST_PAIRS = 50  # from here on the interval is DeLong's as R gives it, whatever the AUC


def view_key(metric: str, view: int) -> str:
    return f"{metric}:{view}"


def measure(
    views: Views, scores: Array, cases: Cases, *masses: Array, in_lines: Array | None = None
) -> list[Measures]:
    """Measure (views, fits, cases) scores under each of `masses`: (cases,) or (fits, cases).

    `in_lines` (views, cases) multiplies the masses in the calibration lines.
    """
    factors = [None] * len(scores) if in_lines is None else in_lines
    if views.kind == "binary":
        return _measure_binary(scores[0], cases.labels, masses, factors[0], views)
    if views.kind == "conditional":
        return Sets(views, cases).measure(scores[0], masses)
    results: list[Measures] = [{} for _ in masses]
    pairs = zip(views.log_odds(scores), views.events(cases.labels), strict=True)
    for view, (log_odds, events) in enumerate(pairs):
        of_view = _measure_binary(log_odds, events, masses, factors[view])
        for result, measures in zip(results, of_view, strict=True):
            result |= {view_key(metric, view): value for metric, value in measures.items()}
    losses = views.losses(scores, cases.labels)
    for result, mass in zip(results, masses, strict=True):
        result |= _means(losses, mass)
        if cases.ranks is not None:  # every cut's log odds rank the cases alike
            result["concordance"] = concordance(scores[0], cases.ranks, mass)
        result |= _means_over_views(views, result)
    return results


def _means_over_views(views: Views, found: dict[str, Array]) -> dict[str, Array]:
    """The metrics that are not `found` yet, from those of each view."""
    numbers, weights = range(len(views.names)), views.weights[:, None]
    return {
        metric: known_mean(np.array([found[view_key(metric, k)] for k in numbers]), weights)
        for metric in views.metrics
        if metric not in found
    }


def _measure_binary(
    scores: Array,
    labels: Array,
    masses: tuple[Array, ...],
    in_lines: Array | None,
    views: Views = ONE_VIEW,
) -> list[Measures]:
    ranking, losses = Ranking(scores, labels), views.losses(scores[None], labels)
    names = [metric for metric in BINARY if metric not in losses]
    results = []
    for mass in masses:
        values = ranking.areas(mass) + calibration_lines(
            scores, labels, mass if in_lines is None else mass * in_lines
        )
        results.append(dict(zip(names, values, strict=True)) | _means(losses, mass))
    return results


def _means(losses: dict[str, Array], mass: Array) -> Measures:
    return {name: np.vecdot(values, mass) / mass.sum(axis=-1) for name, values in losses.items()}


def known_mean(values: Array, weights: Array | float = 1.0) -> Array:
    """The mean, over the first axis, of the values that are not NaN; quietly NaN if all are."""
    shares = weights * ~np.isnan(values)
    total = np.sum(shares, axis=0)
    mean: Array = np.nansum(values * shares, axis=0) / np.where(total > 0, total, np.nan)
    return mean


def point_values(predictions: Predictions) -> dict[str, float]:
    cases, views = predictions.cases, predictions.views
    if views.kind == "conditional":
        (measures,) = Sets(views, cases, predictions.folds).measure(
            predictions.scores, [cases.mass]
        )
        return {key: float(each[0]) for key, each in measures.items()}
    weights = predictions.fold_weights
    in_lines = (
        views.in_lines(predictions.scores) if weights is None else weights[:, predictions.folds]
    )
    (measures,) = measure(views, predictions.scores[:, None], cases, cases.mass, in_lines=in_lines)
    values = {key: float(each[0]) for key, each in measures.items()}
    if predictions.folds is not None:
        aucs = [concordance_within_folds(each) for each in predictions.by_view]
        values["auc"] = float(known_mean(np.array(aucs), views.weights))
        if not predictions.is_binary:
            values |= {view_key("auc", view): auc for view, auc in enumerate(aucs)}
        if cases.ranks is not None:
            values["concordance"] = concordance_within_folds(predictions)
    return values


def standard_errors(predictions: Predictions, values: dict[str, float]) -> dict[str, float]:
    """Sandwich errors for the `values` of fixed predictions. Average precision gets NaN."""
    found = influences(predictions, values)
    return {
        key: predictions.cases.variance(found[key]) ** 0.5 if key in found else np.nan
        for key in values
    }


def influences(predictions: Predictions, values: dict[str, float]) -> dict[str, Array]:
    """Each case's influence on the metrics that have a standard error."""
    cases, views = predictions.cases, predictions.views
    if views.kind == "conditional":
        sets = Sets(views, cases, predictions.folds)
        return sets.influences(predictions.scores[0], cases.mass, values)
    found = {
        name: (losses[0] - values[name]) / cases.mass.sum()
        for name, losses in views.losses(predictions.scores[:, None], cases.labels).items()
    }
    if predictions.is_binary:
        scores = predictions.scores[0]
        columns = np.stack([np.ones(len(cases)), scores])
        shifted = scores + values["calibration_in_the_large"]
        fitted = values["calibration_intercept"] + values["calibration_slope"] * scores
        intercept, slope = line_influence(predictions, columns, fitted)
        return found | {
            "auc": auc_influence(predictions),
            "calibration_in_the_large": line_influence(predictions, columns[:1], shifted)[0],
            "calibration_intercept": intercept,
            "calibration_slope": slope,
        }
    for view, binary in enumerate(predictions.by_view):
        own = {metric: values[view_key(metric, view)] for metric in BINARY}
        found |= {view_key(key, view): each for key, each in influences(binary, own).items()}
    if cases.ranks is not None:
        found["concordance"] = concordance_influence(predictions)
    return found | _means_over_views(views, found)


def with_intervals(
    values: dict[str, float], errors: dict[str, float], predictions: Predictions
) -> dict[str, Estimate]:
    """Each value with its 95% Wald interval, within the range that its metric can take."""
    steps = np.array([-1, 1]) * predictions.cases.critical_value
    estimates = {}
    for key, value in values.items():
        name, _, view = key.partition(":")
        metric = (BINARY if view else predictions.views.metrics)[name]
        points = [value, *(value + steps * errors[key])]
        if name == "auc" and np.isfinite(points).all():
            meant = [predictions.by_view[int(view)]] if view else predictions.by_view
            points[1:] = _auc_interval(value, errors[key], meant)
        estimates[key] = Estimate(*np.clip(points, metric.lowest, metric.highest).tolist())
    return estimates


def _auc_interval(auc: float, error: float, views: list[Predictions]) -> Array:
    """DeLong's interval for the mean AUC of `views`, or nearer Wilson's in a small sample.

    DeLong's error rests on the few wrong rankings, and is least where the AUC is most overstated.
    """
    cases, auc = views[0].cases, min(max(auc, 0.0), 1.0)
    sizes = np.array([np.bincount(each.cases.labels, cases.counts, 2) for each in views])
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
