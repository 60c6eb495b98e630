"""Probabilities for new rows: one result a row, in order, or the reason why there is none."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.coded import CodedMatrix
from berkson.errors import InputError
from berkson.inference.contrasts import contrast
from berkson.inference.tails import check_level
from berkson.model import unseen
from berkson.model.fitted import Fitted
from berkson.tables.formula.definitions import text_of
from berkson.tables.opening import is_dask_frame, open_source
from berkson.tables.reading.columns import Table
from berkson.tables.recipe.variables import values_of

# The separating direction moves separated rows by 1 or more, and others by rounding error.
_UNMOVED = 1e-6
_CELLS_AT_ONCE = 2**16  # of the rows x parameters array behind intervals; it stays in cache

NO_PREDICTOR = "every predictor is missing"


class Scores(NamedTuple):
    """The numbers are NaN for a row that has no score."""

    scores: Array  # (K, rows) log odds, with the offset
    probability: Array  # (rows,) of the event, or (rows, classes)
    lower: Array | None
    upper: Array | None
    reasons: Array  # (rows,) text; empty where there is a score
    notes: Mapping[str, Array]  # something that was filled in, and a mask of its rows

    def remarks(self) -> Array:
        """(rows,) text: the reason for a row with no score, and the notes on one that has one."""
        texts = self.reasons.copy()
        for note, rows in self.notes.items():
            noted = rows & (self.reasons == "")
            texts[noted] = [f"{text}; {note}" if text else note for text in texts[noted].tolist()]
        return texts


def predict(model: Fitted, data: Any, interval: float | None = None, reasons: bool = False) -> Any:
    import pandas as pd

    if is_dask_frame(data):
        each = partial(predict, model, interval=interval, reasons=reasons)
        return data.map_partitions(each, meta=each(data._meta))
    source = open_source(data)
    result = score(model, source, interval)
    for notice in source.notices:
        warnings.warn(notice, stacklevel=3)
    if result.probability.ndim == 1 and interval is None and not reasons:
        return pd.Series(result.probability, source.index, name="probability", copy=False)
    if result.probability.ndim == 1:
        names, suffixes = list[Any](["probability"]), [""]
    else:
        names, suffixes = list(model.outcome.values), [f":{c}" for c in model.outcome.classes]
    numbers = [result.probability]
    if result.lower is not None and result.upper is not None:
        names += [limit + suffix for limit in ("lower", "upper") for suffix in suffixes]
        numbers += [result.lower, result.upper]
    frame = pd.DataFrame(np.column_stack(numbers), source.index, names, copy=False)
    if reasons:
        frame.insert(len(names), "reason", result.remarks(), allow_duplicates=True)
    return frame


def score(model: Fitted, data: Any, interval: float | None = None) -> Scores:
    return score_table(model, open_source(data).read_as(model.recipe.scoring_kinds()), interval)


def score_table(model: Fitted, table: Table, interval: float | None = None) -> Scores:
    """Score a table that was read with the recipe's `scoring_kinds`."""
    level = None if interval is None else _interval_level(model, interval)
    names = [name for name in unseen.averageable(model) if table[name].problems]
    notes = {}
    if names:
        model = unseen.with_average_levels(model, names)
        table = unseen.pool_unseen(model.design, names, table)
    for name in names:
        is_average = values_of(table[name]) == len(model.design.variables[name].levels) - 1
        notes[f"{name}: unseen level, scored as an average one"] = is_average
    X, reasons, imputed = _encode(model, table)
    for name, gaps in imputed.items():
        notes[f"{name}: missing, filled with {text_of(model.design.variables[name].typical)}"] = (
            gaps
        )
    for reason, rows in undetermined_rows(model, X, imputed).items():
        reasons = dict.fromkeys(np.flatnonzero(rows).tolist(), reason) | reasons
    with np.errstate(all="ignore"):  # unusable rows ride along as NaN
        offset = model.recipe.roles.offset
        offsets = None if offset is None else values_of(table[offset])
        scores = linear_scores(X, model.scoring_coef)
        if offsets is not None:
            scores += offsets
        if not np.isfinite(scores).all():
            for row in np.flatnonzero(~np.isfinite(scores).all(axis=0)).tolist():
                reasons.setdefault(row, "the values are too large to score")
        texts = np.full(table.n_rows, "", dtype=object)
        if reasons:
            texts[list(reasons)] = list(reasons.values())
            scores[:, list(reasons)] = np.nan
        limits = _at_the_limit(model, X, scores, offsets)
        probability = _by_row(model.family.risks(limits))
        lower, upper = (
            (None, None) if level is None else map(_by_row, _limits(model, X, limits, level))
        )
    return Scores(scores, probability, lower, upper, texts, notes)


def undetermined_rows(model: Fitted, X: Any, imputed: Mapping[str, Array]) -> dict[str, Array]:
    """By reason, masks of the rows that have numbers but no risk. `imputed` masks filled gaps."""
    found, space, design = {}, model.null_space, model.design
    if model.refuses_blank_rows and imputed and len(imputed) == len(design.variables):
        found[NO_PREDICTOR] = np.all(list(imputed.values()), axis=0)
    if space is None:
        return found
    broken = np.full(X.shape[0], -1)
    step, relations = max(16 * _CELLS_AT_ONCE // len(space.means), 1), space.relations.T.copy()
    with np.errstate(all="ignore"):
        for start in range(0, len(broken), step):
            # No row's tolerance is less than this, so only a few need writing out.
            gaps = np.abs(_times(X[start : start + step], relations))
            if len(rows := start + np.flatnonzero((gaps > space.tolerances).any(axis=1))):
                dense = np.column_stack([np.ones(len(rows)), X[rows].toarray()])
                violations = space.violations(dense[:, None])
                broken[rows] = np.where(violations.any(axis=1), violations.argmax(axis=1), -1)
    for blank in found.values():
        broken[blank] = -1
    for relation in np.unique(broken[broken >= 0]).tolist():
        members = space.members[relation, 1:]
        terms = (term for term, span in design.term_columns.items() if members[span].any())
        names = ", ".join(dict.fromkeys(n for term in terms for n in design.term_variables[term]))
        reason = f"{names}: not estimable, as the training data have no such row"
        found[reason] = found.get(reason, False) | (broken == relation)
    return found


def _by_row(values: Array) -> Array:
    return values[0] if len(values) == 1 else values.T


def _interval_level(model: Fitted, interval: Any) -> float:
    if model.covariance_root is None:
        raise InputError(
            "A penalised model has no standard errors, so its probabilities have no intervals. "
            "validate() shows how stable they are."
        )
    return check_level(0.95 if interval is True else interval, "interval")


def _encode(model: Fitted, table: Table) -> tuple[Any, dict[int, str], dict[str, Array]]:
    """The matrix of every row, what is wrong with some by position, and the filled gaps."""
    design = model.design
    reasons: dict[int, str] = {}
    imputed = {}
    values = {name: values_of(column) for name, column in table.columns.items()}
    for name in table.incomplete(list(values)):
        column = table[name]
        gaps = column.missing
        problems = column.problems
        if design.imputes and name in design.variables and name != model.recipe.roles.offset:
            values[name] = design.variables[name].fill(values[name], gaps)
            imputed[name] = gaps
        else:
            problems = dict.fromkeys(np.flatnonzero(gaps).tolist(), "missing") | problems
        for row, problem in problems.items():
            earlier = f"{reasons[row]}; " if row in reasons else ""
            reasons[row] = f"{earlier}{name}: {problem}"
    if design.sparse_columns:
        return design.sparse_matrix(table.sparse), reasons, imputed
    X, unusable = design.matrix(values, table.n_rows)
    for feature in design.features if unusable else ():
        problem = "unseen level" if feature.levels else "no finite value"
        for row in np.flatnonzero(unusable.get(feature.label, ())).tolist():
            reasons.setdefault(row, f"{feature.label}: {problem}")
    return X, reasons, imputed


def linear_scores(X: Any, coef: Array) -> Array:
    """(K, rows). Added column by column: BLAS would round a row differently in a batch."""
    if not isinstance(X, CodedMatrix):
        return np.array((X @ coef[:, 1:].T).T + coef[:, :1], order="C")
    scores = np.repeat(coef[:, :1], len(X.numeric), axis=1)
    slopes = coef[:, 1:]
    if len(X.numeric) < 200 and X.numeric.size * len(coef) < 2**21:  # the same sum in fewer calls
        parts = slopes[:, X.numeric_columns].T[:, :, None] * X.numeric.T[:, None]
        scores = np.concatenate([scores[None], parts]).cumsum(axis=0)[-1]
    else:
        for column, position in zip(X.numeric.T, X.numeric_columns, strict=True):
            scores += slopes[:, position, None] * column
    for term in X.terms:
        padded = np.zeros((len(slopes), term.n_columns + 1))  # the code -1 finds the last 0
        padded[:, :-1] = slopes[:, term.first_column : term.first_column + term.n_columns]
        effects = padded.take(term.codes, axis=1)
        scores += effects if term.values is None else effects * term.values
    return scores


def _at_the_limit(model: Fitted, X: Any, scores: Array, offsets: Array | None) -> Array:
    """The scores as the infinite coefficients of a maximum-likelihood fit leave them."""
    if model.method != "ml" or model.separation is None:
        return scores
    direction, finite_part = model.separation.direction, model.separation.finite_part
    if finite_part is not None:  # scoring_coef's large multiple of the direction costs digits
        exact = linear_scores(X, finite_part) + (0.0 if offsets is None else offsets)
        scores = np.where(np.isnan(scores), np.nan, exact)
    moves = model.family.relative(linear_scores(X, direction))
    rounding = _UNMOVED + 1e-14 * np.abs(direction[:, 0]).max()  # a timestamp's is in the intercept
    return np.asarray(scores + np.where(np.abs(moves) > rounding, moves * np.inf, 0.0))


def _limits(model: Fitted, X: Any, scores: Array, level: float) -> Array:
    """(2, K, rows): Wald limits for each probability. There are none at an infinite score."""
    estimates = model.inference.reduced  # rows that are not estimable have no score already
    limits = np.empty((2, *scores.shape))
    step = max(_CELLS_AT_ONCE // model.estimates.size, 1)
    for start in range(0, scores.shape[1], step):
        rows = slice(start, start + step)
        values, weights = model.family.linearised(scores[:, rows])
        found = contrast(estimates, values.ravel(), _RowJacobian(X[rows], weights), level)
        limits[:, :, rows] = found.limits.reshape(2, *values.shape)
    return model.family.link.probability(limits)


@dataclass(frozen=True)
class _RowJacobian:
    """Of K functions of each row's scores, class by class. Factors stay as codes."""

    X: Any
    weights: Array | None  # (K, K, rows): their derivatives in the scores; None for the scores

    def __matmul__(self, matrix: Array, /) -> Array:
        if self.weights is None:
            return _times(self.X, matrix)
        parts = np.array([_times(self.X, part) for part in np.split(matrix, len(self.weights))])
        return np.concatenate(np.einsum("kji,jir->kir", self.weights, parts))


def _times(X: Any, matrix: Array) -> Array:
    """(rows, r): each row, with its intercept, times a (1 + p, r) matrix."""
    if not isinstance(X, CodedMatrix):
        return np.asarray(X @ matrix[1:] + matrix[0])
    product: Array = X.numeric @ matrix[1 + X.numeric_columns] + matrix[0]
    for term in X.terms:
        effects = matrix.take(1 + term.first_column + term.codes, axis=0)
        effects[term.codes < 0] = 0.0
        product += effects if term.values is None else effects * term.values[:, None]
    return product
