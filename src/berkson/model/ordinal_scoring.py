"""What an ordinal model predicts. Only the table of classes has a size of rows by thresholds."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from msgspec.structs import replace

from berkson.engine.arrays import Array
from berkson.engine.families import Cumulative
from berkson.engine.families.cumulative import OPEN
from berkson.engine.families.links import sigmoid
from berkson.errors import InputError
from berkson.inference.contrasts import contrast
from berkson.model.fitted import Fitted
from berkson.model.linear import CELLS_AT_ONCE, limit_of, linear_scores, times
from berkson.tables.reading.columns import exact_label
from berkson.tables.recipe.outcome import Outcome, find_class
from berkson.tables.wording import listing

MOST_CELLS = 20_000_000  # of a table of classes, if they are many
_NODES = 20  # Chebyshev points for each unit of the linear predictor: exact to rounding
_INSTEAD = (
    "Ask for the probability above a value (above=, or --above), or for the mean, the median or a "
    "quantile (statistic=, or --statistic)."
)


@dataclass(frozen=True)
class Question:
    """What to predict in place of each class's probability."""

    above: Any = None
    statistic: str | float | None = None
    groups: str | None = None  # of a mixed model: "average" or "typical"

    def __bool__(self) -> bool:
        return self.above is not None or self.statistic is not None

    @property
    def share(self) -> float | None:
        """The probability at or below the quantile, if one is asked for."""
        if self.statistic in (None, "mean", "score"):
            return None
        if self.statistic == "median":
            return 0.5
        if isinstance(self.statistic, Real) and 0 < float(self.statistic) < 1:
            return float(self.statistic)
        raise InputError(
            f"statistic is {self.statistic!r}. Give 'mean', 'median', or a quantile's share "
            "between 0 and 1, such as 0.9."
        )

    @property
    def name(self) -> str:
        named = self.statistic if isinstance(self.statistic, str) else "quantile"
        return "probability" if self.statistic is None else named

    def check(self, model: Fitted, n_rows: int, has_interval: bool) -> None:
        outcome = model.outcome
        if self.statistic == "score" and self.above is None:
            if model.is_within_groups:
                return
            raise InputError("statistic='score' is for models with strata or absorbed factors.")
        if self and not outcome.ordered:
            raise InputError("above and statistic are for ordinal models. Fit with ordered.")
        if self.statistic is not None and (self.above is not None or has_interval):
            raise InputError("statistic goes with neither above nor an interval. Drop one.")
        if self.statistic is not None and self.share is None and outcome.values_are == "text":
            raise InputError(f"{outcome.label!r} is text, which has no mean. Ask for the median.")
        if model.has_joint_covariance:
            return
        if has_interval and model.settings.cov != "model":
            raise InputError(
                f"With {outcome.n_classes:,} classes, the thresholds have no robust errors, so "
                "probabilities have no intervals. Round the outcome to about 100 values or fewer."
            )
        if not self and (has_interval or n_rows * outcome.n_classes > MOST_CELLS):
            excess = "an interval for each" if has_interval else f"a table of {n_rows:,} rows"
            raise InputError(
                f"{outcome.label!r} has {outcome.n_classes:,} classes, too many for {excess}. "
                f"{_INSTEAD}"
            )


def declared(outcome: Outcome) -> Outcome:
    """With the classes that no row had among the others."""
    return replace(outcome, classes=outcome.declared) if outcome.declared else outcome


def with_empty_classes(outcome: Outcome, table: Array) -> Array:
    """A (rows, classes) table, with zeros for the classes that no row had."""
    if not outcome.empty:
        return table
    whole = np.repeat(0.0 * np.fmax.reduce(table, axis=1)[:, None], len(outcome.declared), axis=1)
    whole[:, np.isin(outcome.declared, outcome.classes)] = table
    return whole


def threshold_above(outcome: Outcome, value: Any) -> int:
    """The threshold that parts the classes up to `value` from the rest."""
    order, count = declared(outcome).classes, 0
    if (name := find_class(exact_label(value), order)) is not None:
        count = int(np.isin(order[: order.index(name) + 1], outcome.classes).sum())
    elif outcome.values_are == "numbers" and np.all(np.diff(outcome.values) > 0):
        try:
            count = int(np.searchsorted(outcome.values, float(value), side="right"))
        except (TypeError, ValueError):
            raise InputError(f"above is {value!r}. Give one number.") from None
    if not 0 < count < outcome.n_classes:
        choices = f"one of {listing(outcome.classes[:-1])}"
        if outcome.n_classes > 10 and outcome.values_are == "numbers":
            choices = f"a value from {outcome.classes[0]} to just short of {outcome.classes[-1]}"
        raise InputError(
            f"above is {value!r}, which does not divide the training rows' {outcome.label!r}. "
            f"Give {choices}."
        )
    return count - 1


class Distribution:
    """Each row's distribution over the classes. `linear` is x b with the offset, or NaN."""

    def __init__(self, model: Fitted, X: Any, linear: Array, offsets: Array | None) -> None:
        self._model, self._X, self._width = model, X, model.n_columns
        self._family = Cumulative(model.outcome.n_classes, model.family.link)
        self._every = np.arange(self._family.n_thresholds)[:, None]
        coef, self._moves = model.scoring_coef, None
        if (separation := model.separation) is not None:
            assert separation.finite_part is not None
            coef, direction = separation.finite_part, separation.direction
            exact = linear_scores(X, coef[:, : self._width])[0]
            linear = np.where(np.isnan(linear), np.nan, exact + (0 if offsets is None else offsets))
            self._moves = linear_scores(X, direction[:, : self._width])[0]
            self._direction = direction[0, self._width :]
        self._linear, self._thresholds = linear, coef[0, self._width :]

    def scores(self, thresholds: Array | int, rows: slice = slice(None)) -> Array:
        """threshold - x b, infinite where separation leaves it so. Codes broadcast with rows."""
        scores: Array = self._thresholds[thresholds] - self._linear[rows]
        if self._moves is None:
            return scores
        moves = self._direction[thresholds] - self._moves[rows]
        return limit_of(scores, moves, self._direction)

    def answer(self, question: Question, level: float | None) -> Array:
        """(1, rows, ...), followed by the lower and the upper limits if there is a `level`."""
        if question.above is not None:
            return self.above(threshold_above(self._model.outcome, question.above), level)
        if question.statistic is None:
            return self.classes(level)
        return (self.mean() if question.share is None else self.quantile(question.share))[None]

    def above(self, threshold: int, level: float | None = None) -> Array:
        """The interval is Wald's on the link's scale, as in a binary model."""
        values = self.scores(threshold)
        found = np.repeat(values[None], 1 if level is None else 3, axis=0)
        for rows in self._runs(self._width) if level else ():
            weights = np.array([1.0, 0.0])[:, None, None]
            jacobian = _Jacobian(self._X[rows], np.array([threshold]), weights)
            found[1:, rows] = self._limits(values[rows], jacobian, level)[::-1]
        return self._family.link.probability(found, -1.0)

    def classes(self, level: float | None = None) -> Array:
        """The intervals are Wald's on each class's log odds, as in ordinal::clm."""
        count = self._family.n_classes
        found = np.empty((1 if level is None else 3, len(self._linear), count))
        for rows in self._runs(count * (count + self._width if level else 1)):
            scores = np.clip(self.scores(self._every, rows), -OPEN, OPEN)
            end = np.full_like(scores[:1], OPEN)
            loss, residuals, _, _ = self._family.interval(
                np.array([np.vstack([scores, end]), np.vstack([-end, scores])])
            )
            chances, rest = np.exp(-loss), -np.expm1(-loss)
            found[0, rows] = chances.T
            if level:
                log_odds = np.where(loss < 1e50, -loss - np.log(rest), -np.inf)
                jacobian = _Jacobian(self._X[rows], np.arange(count), -residuals / rest)
                found[1:, rows] = sigmoid(self._limits(log_odds, jacobian, level)).mT
        return found

    def quantile(self, share: float) -> Array:
        """The code of the first class that brings the probability to `share`, by bisection."""
        last, target = len(self._thresholds), self._family.link.quantile(_log_odds(share))
        low, high = np.zeros(len(self._linear), np.intp), np.full(len(self._linear), last)
        for _ in range(last.bit_length()):
            middle = (low + high) // 2
            reached = (middle == last) | (self.scores(np.minimum(middle, last - 1)) >= target)
            low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
        return np.where(np.isnan(self._linear), np.nan, high)

    def mean(self) -> Array:
        values = np.array(self._model.outcome.values, dtype=np.float64)

        def mean_at(scores: Array) -> Array:
            chances = np.ascontiguousarray(self._family.link.probability(scores, -1.0).T)
            result: Array = values[0] + (chances * np.diff(values)).sum(axis=1)
            return result

        means = np.full(len(self._linear), np.nan)
        if self._moves is not None or len(values) <= _NODES:
            for rows in self._runs(len(values)):
                means[rows] = mean_at(self.scores(self._every, rows))
            return means
        # The mean is smooth in x b, so each unit of that needs the thresholds only a few times.
        cells, nodes = np.floor(self._linear) + 0.5, np.polynomial.chebyshev.chebpts1(_NODES) / 2
        for centre in np.unique(cells[~np.isnan(cells)]).tolist():
            at_nodes, inside = mean_at(self._thresholds[:, None] - centre - nodes), cells == centre
            curve = np.polynomial.Chebyshev.fit(nodes, at_nodes, _NODES - 1, (-0.5, 0.5))
            means[inside] = curve(self._linear[inside] - centre)
        return means

    def _limits(self, values: Array, jacobian: "_Jacobian", level: Any) -> Array:
        found = contrast(self._model.inference.reduced, values.ravel(), jacobian, level)
        return found.limits.reshape(2, *values.shape)

    def _runs(self, cells_in_a_row: int) -> list[slice]:
        step = max(CELLS_AT_ONCE // cells_in_a_row, 1)
        return [slice(start, start + step) for start in range(0, len(self._linear), step)]


def _log_odds(share: float) -> Array:
    return np.array([np.log(share / (1 - share))])


@dataclass(frozen=True)
class _Jacobian:
    """Of functions of some classes' upper and lower scores, class by class."""

    X: Any
    classes: Array
    weights: Array  # (2, classes, rows): the derivatives in those scores

    def __matmul__(self, matrix: Array, /) -> Array:
        columns, thresholds = np.split(matrix, [1 + self.X.shape[1]])
        linear, (upper, lower) = times(self.X, columns), self.weights[..., None]
        # The open ends have no weight, so any threshold may stand for them.
        product = upper * (thresholds.take(self.classes, 0, mode="clip")[:, None] - linear)
        product += lower * (thresholds.take(self.classes - 1, 0, mode="clip")[:, None] - linear)
        return np.concatenate(product)
