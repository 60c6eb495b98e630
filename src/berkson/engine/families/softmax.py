"""Three or more unordered classes: the multinomial logit, with a score for each class.

Passes and predictions keep to the array API standard, since a GPU's per-row vectors stay there.
"""

from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array, namespace, runs
from berkson.engine.caching import cached_property
from berkson.engine.draw import draw
from berkson.engine.families.family import Curvature, Family, identity

_NEGLIGIBLE_ROW = 0.005  # of the mean curvature; a rare column's rows matter even then
# A class is left out of a group if its curvature there is this small for each row, on the scale of
# the mean row's. At ten times as much, distant rows' leverage made the steps overshoot.
_NEGLIGIBLE_CLASS = 5e-5
_CERTAIN_ROW = 1e-12  # of the mean curvature
_GROUP_ROWS = 400
_RUN_SCORES = 65_536  # they stay in cache


class RivalGroup(NamedTuple):
    """Rows that favour one class, with the few classes that rival it."""

    rows: Array
    classes: Array
    probability: Array  # (classes, rows)
    weights: Array

    def times(self, change: Array) -> Array:
        change -= np.sum(self.probability * change, axis=0)
        change *= self.probability
        change *= self.weights
        return change


class SoftmaxCurvature(Curvature):
    """diag(w p) - w p p' for each row.

    All the probabilities can be larger than X, so `of_class` and the groups work from the scores.
    """

    def __init__(
        self, scores: Array, weights: Array | None, lifts: tuple[Array, Array] | None = None
    ) -> None:
        """`lifts` has a class for each row, and an amount to add to that score."""
        self._scores, self._weights, self._lifts = scores, weights, lifts

    @cached_property
    def probability(self) -> Array:  # type: ignore[override]
        return _softmax(self._lifted(slice(None)))

    @cached_property
    def weighted_probability(self) -> Array:  # type: ignore[override]
        return self._weighted(self.probability)

    @cached_property
    def diagonal(self) -> Array:  # type: ignore[override]
        result: Array = self.weighted_probability * (1.0 - self.probability)
        return result

    def of_class(self, k: int) -> Array:
        if namespace(self._scores) is np and self._scores.size > _RUN_SCORES:
            logs = self._scores[k] - self._summary.top
            if self._lifts is not None:
                logs += self._lifts[1] * (self._lifts[0] == k)
            probability = np.exp(logs) * self._summary.highest
        else:
            probability = self.probability[k, :]
        result: Array = self._weighted(probability) * (1.0 - probability)
        return result

    def between(self, first: int | Array, second: int | Array) -> Array:
        """Minus the derivative across two different classes, which is never negative."""
        result: Array = self.weighted_probability[first, :] * self.probability[second, :]
        return result

    def times(self, change: Array, rows: slice) -> Array:
        result: Array = change - namespace(change).sum(self.probability[:, rows] * change, axis=0)
        result *= self.weighted_probability[:, rows]
        return result

    @cached_property
    def rough_groups(self) -> list[RivalGroup]:
        """An estimate in float32, from all the rows that matter and a sample of the rest."""
        return self._groups(_NEGLIGIBLE_ROW, _NEGLIGIBLE_CLASS, np.float32)

    @cached_property
    def groups_in_doubt(self) -> list[RivalGroup]:
        """All but the rows that are certain; none unless those are many."""
        traces = self._summary.traces
        if np.mean(traces > _CERTAIN_ROW * traces.mean()) > 0.75:
            return []
        return self._groups(_CERTAIN_ROW, _CERTAIN_ROW, np.float64)

    def _groups(self, least_row: float, least_class: float, dtype: type) -> list[RivalGroup]:
        favoured, top, highest, traces, masses = self._summary
        least = least_class * masses * len(masses) / len(traces)
        rows, sampling_weights = draw(traces, least_row * float(traces.mean()))
        weights = sampling_weights / traces[rows] * self._weighted(np.ones(len(traces)))[rows]
        order, groups = np.argsort(favoured[rows], kind="stable"), []
        for members in np.split(order, np.flatnonzero(np.diff(favoured[rows[order]])) + 1):
            for run in np.array_split(members, 1 + len(members) // _GROUP_ROWS):
                own = rows[run]
                probability = np.exp(self._lifted(own) - top[own]) * highest[own]
                rivals = probability @ weights[run] > least * len(run)
                rivals[favoured[own]] = True
                kept = probability[rivals].sum(axis=0)
                shares: Array = np.divide(probability[rivals], kept, dtype=dtype)
                heavy: Array = (kept * weights[run]).astype(dtype)
                groups.append(RivalGroup(own, np.flatnonzero(rivals), shares, heavy))
        return groups

    @cached_property
    def _summary(self) -> "_Summary":
        n_classes, n_rows = self._scores.shape
        favoured, masses = np.empty(n_rows, np.intp), np.zeros(n_classes)
        top, highest, traces = np.empty((3, n_rows))
        weights = self._weighted(np.ones(n_rows))
        for run in runs(n_rows, _RUN_SCORES // n_classes):
            scores = self._lifted(run)
            favoured[run], top[run] = scores.argmax(axis=0), scores.max(axis=0)
            probability = np.exp(scores - top[run])
            highest[run] = 1 / probability.sum(axis=0)
            probability *= highest[run]
            probability *= 1.0 - probability
            traces[run] = probability.sum(axis=0) * weights[run]
            masses += probability @ weights[run]
        return _Summary(favoured, top, highest, traces, masses)

    def _lifted(self, rows: Array | slice) -> Array:
        scores = self._scores[:, rows] if isinstance(rows, slice) else self._scores.take(rows, 1)
        if self._lifts is not None:
            scores = scores.copy()
            scores[self._lifts[0][rows], np.arange(scores.shape[1])] += self._lifts[1][rows]
        return scores

    def _weighted(self, values: Array) -> Array:
        return values if self._weights is None else values * self._weights


class _Summary(NamedTuple):
    favoured: Array  # each row's likeliest class,
    top: Array  # its score
    highest: Array  # and its probability
    traces: Array  # the curvature's diagonal, summed for each row
    masses: Array  # and for each class


class Softmax(Family):
    name = "multinomial"

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_scores = n_classes

    def terms(self, scores: Array, y: Array) -> tuple[Array, Array]:
        if scores.ndim > 2:
            flat = self.terms(scores.reshape(len(scores), -1), np.tile(y, scores.shape[1]))
            return flat[0].reshape(scores.shape[1:]), flat[1].reshape(scores.shape)
        xp, n_rows = namespace(scores), scores.shape[1]
        observed = xp.astype(y, xp.int64) * n_rows + xp.arange(n_rows, device=y.device)
        relative = xp.reshape(self.relative(scores), (-1,))
        own = xp.take(relative, observed)
        others = _replaced(xp.exp(relative), observed, 0.0)
        rest = xp.sum(xp.reshape(others, scores.shape), axis=0)
        excess = rest + xp.expm1(own)  # the softmax's denominator minus 1
        residuals = xp.reshape(_replaced(others, observed, -rest), scores.shape)
        residuals *= 1.0 / (1.0 + excess)
        return xp.log1p(excess) - own, residuals

    def curvature(self, scores: Array, y: Array, weights: Array | None) -> Curvature:
        return SoftmaxCurvature(scores, weights)

    def tempered_curvature(self, scores: Array, y: Array, weights: Array | None) -> Curvature:
        lags = scores.max(axis=0) - scores[y, np.arange(len(y))]
        return SoftmaxCurvature(scores, weights, (y, lags - np.log1p(lags)))

    def information(self, scores: Array, y: Array, free: Array) -> Array:
        probability = self.probabilities(scores)[free]
        return _covariance(probability)

    def information_slope(
        self, scores: Array, information: Array, forms: Array, free: Array
    ) -> Array:
        # V (diag Q - 2 Q p) / 2, for the information V and the forms Q
        probability = self.probabilities(scores)[free]
        inner = np.einsum("kk...->k...", forms) / 2 - np.sum(forms * probability, axis=1)
        result: Array = np.sum(information * inner, axis=1)
        return result

    def start(self, totals: Array, n_columns: int) -> Array:
        coef, logs = np.zeros((self.n_scores, n_columns), order="F"), np.log(totals)
        coef[:, 0] = logs - logs.mean()
        return coef

    def relative(self, scores: Array) -> Array:
        result: Array = scores - namespace(scores).max(scores, axis=0)
        return result

    def margins(self, scores: Array, y: Array) -> Array:
        own = np.take_along_axis(scores, y.reshape((1,) * (scores.ndim - 1) + (-1,)), axis=0)
        result: Array = own - scores
        return result

    def has_margins(self, y: Array) -> Array:
        result: Array = np.arange(self.n_classes)[:, None] != y
        return result

    def rival_probabilities(self, scores: Array, y: Array) -> Array:
        return self.probabilities(scores)

    def probabilities(self, scores: Array) -> Array:
        return _softmax(scores)

    def log_probabilities(self, scores: Array) -> Array:
        xp, relative = namespace(scores), self.relative(scores)
        # Leaving the top class's 1 out of the sum keeps its log-probability exact when tiny.
        top = xp.asarray(relative == 0, dtype=scores.dtype)
        others = xp.sum(xp.exp(relative) - top, axis=0) + (xp.sum(top, axis=0) - 1)
        result: Array = relative - xp.log1p(others)
        return result

    def risks(self, scores: Array) -> Array:
        relative = np.exp(self.relative(scores))
        return np.asarray(relative / sum(relative))  # NumPy's own sum rounds differently in a batch

    def risk_jacobian(self, scores: Array) -> tuple[Array, Array]:
        risks = self.risks(scores)
        return risks, _covariance(risks)

    def risk_slopes(self, scores: Array, rates: Array) -> tuple[Array, Array]:
        risks, jacobian = self.risk_jacobian(scores)
        relative = rates - np.sum(risks * rates, axis=0)
        slopes = risks * relative
        return slopes, jacobian * relative[:, None] - risks[:, None] * slopes

    def linearised(self, scores: Array) -> tuple[Array, Array | None]:
        """Each class's log odds against the rest."""
        own = identity(len(scores), scores.ndim - 1)
        others = np.where(own, -np.inf, scores[:, None])  # (class, left out, rows)
        return scores - np.logaddexp.reduce(others), (own - self.risks(others)).swapaxes(0, 1)


def _softmax(scores: Array) -> Array:
    xp = namespace(scores)
    logs = scores - xp.max(scores, axis=0)
    shares: Array = np.exp(logs, out=logs) if xp is np else xp.exp(logs)
    shares /= xp.sum(shares, axis=0)
    return shares


def _covariance(probability: Array) -> Array:
    result: Array = probability[:, None] * (
        identity(len(probability), probability.ndim - 1) - probability
    )
    return result


def _replaced(flat: Array, observed: Array, new: Array | float) -> Array:
    """A flattened (K, rows) array with `new` at one `observed` position for each row."""
    xp = namespace(flat)
    if xp is np:
        flat[observed] = new
        return flat
    # The standard has no assignment by index.
    shape = -1, observed.shape[0]
    hit = xp.reshape(xp.arange(flat.shape[0], device=flat.device), shape) == observed
    result: Array = xp.reshape(xp.where(hit, new, xp.reshape(flat, shape)), (-1,))
    return result
