"""Probabilities for new rows: one result a row, in order, or the reason why there is none."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from berkson.engine import loss
from berkson.engine.arrays import Array
from berkson.engine.matrix.coded import CodedMatrix
from berkson.errors import InputError
from berkson.inference.tails import critical_value
from berkson.model.fitted import Fitted
from berkson.tables.opening import is_dask_frame, open_source
from berkson.tables.reading.columns import Table
from berkson.tables.recipe.variables import values_of

# The separating direction moves separated rows by 1 or more, and others by rounding error.
_UNMOVED = 1e-6
_CELLS_AT_ONCE = 2**16  # of the rows x parameters array behind intervals; it stays in cache


class Scores(NamedTuple):
    """All but `reasons` are NaN for a row that has no score."""

    scores: Array  # (K, rows) log odds, with the offset
    probability: Array  # (rows,) of the event, or (rows, classes)
    lower: Array | None
    upper: Array | None
    reasons: Array  # (rows,) text; empty where there is a score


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
        frame.insert(len(names), "reason", result.reasons, allow_duplicates=True)
    return frame


def score(model: Fitted, data: Any, interval: float | None = None) -> Scores:
    return score_table(model, open_source(data).read_as(model.recipe.scoring_kinds()), interval)


def score_table(model: Fitted, table: Table, interval: float | None = None) -> Scores:
    """Score a table that was read with the recipe's `scoring_kinds`."""
    width = None if interval is None else _interval_width(model, interval)
    X, reasons = _encode(model, table)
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
        probability = loss.sigmoid(limits[0]) if len(limits) == 1 else _softmax(limits).T
        if width is None:
            return Scores(scores, probability, None, None, texts)
        log_odds, errors = _log_odds_and_errors(model, X, limits)
        lower, upper = (loss.sigmoid(log_odds + sign * width * errors) for sign in (-1, 1))
    return Scores(scores, probability, lower, upper, texts)


def _interval_width(model: Fitted, interval: Any) -> float:
    if model.covariance_root is None:
        raise InputError(
            "A penalised model has no standard errors, so its probabilities have no intervals. "
            "validate() shows how stable they are."
        )
    return critical_value(0.95 if interval is True else interval, "interval")


def _encode(model: Fitted, table: Table) -> tuple[Any, dict[int, str]]:
    """The matrix of every row, and by position what is wrong with those that cannot be scored."""
    design = model.design
    reasons: dict[int, str] = {}
    values = {name: values_of(column) for name, column in table.columns.items()}
    for name in table.incomplete(list(values)):
        column = table[name]
        gaps = column.missing
        problems = column.problems
        if design.imputes and name in design.variables and name != model.recipe.roles.offset:
            values[name] = design.variables[name].fill(values[name], gaps)
        else:
            problems = dict.fromkeys(np.flatnonzero(gaps).tolist(), "missing") | problems
        for row, problem in problems.items():
            earlier = f"{reasons[row]}; " if row in reasons else ""
            reasons[row] = f"{earlier}{name}: {problem}"
    if design.sparse_columns:
        return design.sparse_matrix(table.sparse), reasons
    X, unusable = design.matrix(values, table.n_rows)
    for feature in design.features if unusable else ():
        problem = "unseen level" if feature.levels else "no finite value"
        for row in np.flatnonzero(unusable.get(feature.label, ())).tolist():
            reasons.setdefault(row, f"{feature.label}: {problem}")
    return X, reasons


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


def _softmax(scores: Array) -> Array:
    relative = np.exp(scores - scores.max(axis=0))
    return np.asarray(relative / sum(relative))  # class by class, for the same reason as above


def _at_the_limit(model: Fitted, X: Any, scores: Array, offsets: Array | None) -> Array:
    """The scores as the infinite coefficients of a maximum-likelihood fit leave them."""
    if model.method != "ml" or model.separation is None:
        return scores
    direction, finite_part = model.separation.direction, model.separation.finite_part
    if finite_part is not None:  # scoring_coef's large multiple of the direction costs digits
        exact = linear_scores(X, finite_part) + (0.0 if offsets is None else offsets)
        scores = np.where(np.isnan(scores), np.nan, exact)
    moves = linear_scores(X, direction)
    rounding = _UNMOVED + 1e-14 * np.abs(direction[:, 0]).max()  # a timestamp's is in the intercept
    if len(moves) > 1:
        moves -= moves.max(axis=0)
    return np.asarray(scores + np.where(np.abs(moves) > rounding, moves * np.inf, 0.0))


def _log_odds_and_errors(model: Fitted, X: Any, scores: Array) -> tuple[Array, Array]:
    """Each class against the rest, by the delta method. There is no error at an infinite limit."""
    assert model.covariance_root is not None
    n_scores, n_rows = scores.shape
    roots = np.split(np.ascontiguousarray(model.covariance_root), n_scores)
    log_odds, errors = scores.copy(), np.empty_like(scores)
    step = max(_CELLS_AT_ONCE // max(n_scores * roots[0].shape[1], 1), 1)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        spreads = np.array([_spread(X[rows], root) for root in roots])  # (K, rows, r)
        for k, spread in enumerate(spreads):
            if n_scores > 1:
                others = np.where(np.arange(n_scores)[:, None] == k, -np.inf, scores[:, rows])
                log_odds[k, rows] -= np.logaddexp.reduce(others)
                spread = spread - np.einsum("ki,kir->ir", _softmax(others), spreads)
            errors[k, rows] = np.sqrt(np.einsum("ir,ir->i", spread, spread))
    errors[~np.isfinite(log_odds)] = np.nan
    return (log_odds[0], errors[0]) if n_scores == 1 else (log_odds.T, errors.T)


def _spread(X: Any, root: Array) -> Array:
    """(rows, r): each row times a root of the covariance."""
    if not isinstance(X, CodedMatrix):
        return np.asarray(X @ root[1:] + root[0])
    spread: Array = X.numeric @ root[1 + X.numeric_columns] + root[0]
    for term in X.terms:
        effects = root.take(1 + term.first_column + term.codes, axis=0)
        effects[term.codes < 0] = 0.0
        spread += effects if term.values is None else effects * term.values[:, None]
    return spread
