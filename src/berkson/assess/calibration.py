"""Calibration: whether predicted risks match the observed rates."""

from typing import NamedTuple

import numpy as np

from berkson.assess.cases import Z_95, Predictions, ratio, wilson_interval
from berkson.engine.arrays import Array
from berkson.engine.dataset import make_dataset
from berkson.engine.families.links import sigmoid
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.batch import LineDesigns, SharedDesign, solve_batch
from berkson.engine.solvers.choice import solve
from berkson.present.records import Estimate

CURVE_POINTS = 60
SMALLEST_GROUP = 10  # individuals behind a plotted point, so that none can be picked out


def calibration_lines(scores: Array, labels: Array, mass: Array) -> tuple[Array, Array, Array]:
    """Logistic regressions of the outcome on (fits, cases) scores.

    Returns the intercept with the slope held at 1, then the intercept and slope fitted together.
    Each is NaN where it has no finite estimate.
    """
    y, mass = labels.astype(float), np.broadcast_to(mass, scores.shape)
    decrement = 1e-12 if len(scores) == 1 else 1e-5  # averages over resamples need fewer digits
    ones = SharedDesign(np.ones((len(y), 1)))
    shift = solve_batch(ones, y, mass, np.zeros(1), scores, decrement)
    line = solve_batch(LineDesigns(scores), y, mass, np.array([0.0, 1.0]), None, decrement)
    for fit in np.flatnonzero(np.isnan(shift[:, 0])):
        shift[fit] = _solve_alone(np.empty((len(y), 0)), y, mass[fit], scores[fit])
    for fit in np.flatnonzero(np.isnan(line[:, 0])):
        line[fit] = _solve_alone(scores[fit][:, None], y, mass[fit], None)
    return shift[:, 0], line[:, 0], line[:, 1]


def _solve_alone(X: Array, y: Array, mass: Array, offset: Array | None) -> Array | float:
    if not (mass @ y > 0 and mass @ (1 - y) > 0):
        return np.nan
    solution = solve(make_dataset(X, y, weights=mass, offset=offset), SlopePenalty(), exact=True)
    found = solution.status is Status.CONVERGED and not solution.aliased.any()
    return solution.coef[0] if found else np.nan


def line_influence(predictions: Predictions, columns: Array, fitted_scores: Array) -> Array:
    """Each case's influence on the coefficients of a calibration line's (q, cases) `columns`."""
    if np.isnan(fitted_scores).any():
        return np.full(columns.shape, np.nan)
    cases, risks = predictions.cases, sigmoid(fitted_scores)
    if (in_lines := predictions.views.in_lines(predictions.scores)) is not None:
        columns = columns * in_lines
    information = (columns * (cases.mass * risks * (1 - risks))) @ columns.T
    influence: Array = np.linalg.pinv(information) @ (columns * (cases.labels - risks))
    return influence


class Rates(NamedTuple):
    """Observed event rates with 95% intervals, along the predicted risk."""

    predicted: Array
    observed: Array
    lower: Array
    upper: Array


def grouped_rates(predictions: Predictions, n_groups: int = 10) -> Rates:
    """The observed rate in groups of about equal size, from the lowest risk to the highest."""
    n_groups = int(np.clip(predictions.cases.counts.sum() // SMALLEST_GROUP, 1, n_groups))
    edges = predictions.cases.quantiles(predictions.risks, np.arange(1, n_groups) / n_groups)
    mass, predicted, observed = _totals(predictions, np.searchsorted(edges, predictions.risks))
    size = mass / _design_effect(predictions)
    return Rates(predicted, observed, *wilson_interval(observed, size))


def smooth_rates(predictions: Predictions) -> Rates:
    """A local linear smooth of the outcome on the risk, with tricube weights as in loess."""
    cases, risks = predictions.cases, predictions.risks
    low, high = cases.quantiles(risks, [0.005, 0.995])
    # Narrow bins stand in for the cases, so that the cost of smoothing does not grow with them.
    edges = np.union1d(cases.quantiles(risks, np.linspace(0, 1, 200)), np.linspace(low, high, 200))
    mass, predicted, observed = _totals(predictions, np.searchsorted(edges, predictions.risks))
    grid = np.linspace(low, high, CURVE_POINTS)
    rarer_class = np.bincount(cases.labels, cases.counts, minlength=2).min()
    span = np.clip(1.7 * (1 + rarer_class) ** -0.2, 0.1, 0.75)
    gaps = predicted - grid[:, None]
    reach = np.quantile(np.abs(gaps), span, axis=1, weights=mass, method="inverted_cdf")
    # Risks often pile up at both ends. The limits keep a window from spanning or missing them.
    reach = np.clip(reach, max(0.1, span / 2) * (high - low), 0.6 * (high - low)) + 1e-12
    shares = _local_linear(gaps, mass, reach)
    smooth = np.clip(shares @ observed, 0, 1)
    return Rates(grid, smooth, *_band(predictions, shares, mass, smooth))


def _band(
    predictions: Predictions, shares: Array, mass: Array, rates: Array
) -> tuple[Array, Array]:
    """Pointwise 95% limits of a smooth, at its effective sample sizes."""
    return wilson_interval(rates, 1 / (shares**2 @ (1 / mass)) / _design_effect(predictions))


def _local_linear(gaps: Array, mass: Array, reach: Array) -> Array:
    """Each bin's share in the smooth at each point, from the (points, bins) distances."""
    kernel = mass * (np.clip(1 - np.abs(gaps / reach[:, None]) ** 3, 0, None) ** 3 + 1e-12)
    kernel /= kernel.sum(axis=1, keepdims=True)
    centre = np.vecdot(kernel, gaps)[:, None]
    spread = np.vecdot(kernel, (gaps - centre) ** 2)[:, None] + (1e-3 * reach[:, None]) ** 2
    shares: Array = kernel * (1 - centre * (gaps - centre) / spread)
    return shares


def integrated_calibration_index(predictions: Predictions) -> Estimate:
    """The mean distance from a risk to a lowess of the outcome (span 2/3): Harrell's Eavg.

    By the triangle inequality, its error is at most the lowess's own mean error. So the margin is
    the mean half-width of the lowess's band, which holds near 0, where a bootstrap's fails.
    """
    steps = np.round(np.arcsinh(np.clip(predictions.scores[0], -40, 40)) * 256).astype(np.intp)
    mass, predicted, observed = _totals(predictions, steps - steps.min())
    grid = predicted[np.unique(np.linspace(0, len(mass) - 1, 150).astype(np.intp))]
    gaps = predicted - grid[:, None]
    reach = np.quantile(np.abs(gaps), 2 / 3, axis=1, weights=mass, method="inverted_cdf")
    shares = _local_linear(gaps, mass, reach + 1e-12)
    lower, upper = _band(predictions, shares, mass, np.clip(shares @ observed, 0, 1))
    smooth, widths = (np.interp(predicted, grid, y) for y in (shares @ observed, upper - lower))
    index = float(np.average(np.abs(smooth - predicted), weights=mass))
    margin = float(np.average(widths, weights=mass)) / 2 * predictions.cases.critical_value / Z_95
    return Estimate(index, float(np.maximum(index - margin, 0)), index + margin)


def observed_over_expected(predictions: Predictions) -> tuple[Estimate, float]:
    """The events over the sum of the risks, with an interval from its log; and its error."""
    cases = predictions.cases
    observed, expected = cases.mass @ cases.labels, cases.mass @ predictions.risks
    if not (observed and expected):
        return Estimate(float(ratio(observed, expected)), np.nan, np.nan), np.nan
    error = cases.variance(cases.labels / observed - predictions.risks / expected) ** 0.5
    points = observed / expected * np.exp(np.array([0, -1, 1]) * error * cases.critical_value)
    return Estimate(*points.tolist()), float(points[0] * error)


def _totals(predictions: Predictions, bins: Array) -> tuple[Array, Array, Array]:
    """The mass, mean risk and event rate of each bin that holds a case."""
    cases = predictions.cases
    mass, risks, events = (
        np.bincount(bins, cases.mass * values) for values in (1, predictions.risks, cases.labels)
    )
    held = mass > 0
    return mass[held], risks[held] / mass[held], np.minimum(events[held] / mass[held], 1)


def _design_effect(predictions: Predictions) -> float:
    """How much sampling weights and clusters inflate the variance of an observed rate."""
    cases = predictions.cases
    residuals = cases.labels - predictions.risks
    residuals = residuals - cases.mean(residuals)
    independent = float(cases.mass @ residuals**2)
    effect = cases.variance(residuals) / independent if independent else 1.0
    return max(1.0, effect)
