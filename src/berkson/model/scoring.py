"""Probabilities for new rows: one result a row, in order, or the reason why there is none."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.contrasts import contrast
from berkson.inference.tails import check_level
from berkson.model import grouped, unseen
from berkson.model.conflicts import CONFLICT, conflicting_rows
from berkson.model.fitted import Fitted
from berkson.model.linear import CELLS_AT_ONCE, limit_of, linear_scores, times
from berkson.model.ordinal_scoring import Distribution, Question, declared, with_empty_classes
from berkson.tables.groups import GroupColumns, chunks_with_groups
from berkson.tables.opening import is_dask_frame, open_source
from berkson.tables.reading.columns import TypedTable
from berkson.tables.reading.source import Source
from berkson.tables.recipe.design import Values
from berkson.tables.recipe.variables import values_of

NO_PREDICTOR = "every predictor is missing"
CLASSES = Question()


class Scores(NamedTuple):
    """The numbers are NaN for a row that has no score."""

    scores: Array  # (K, rows) linear predictors, with the offset
    probability: Array  # (rows,) of the event, (rows, classes), or a `Question`'s answer
    lower: Array | None
    upper: Array | None
    reasons: Array  # (rows,) text; empty where there is a score
    notes: Mapping[str, Array]  # something that was filled in, and a mask of its rows
    distribution: Distribution | None = None  # of an ordinal outcome
    groups: GroupColumns | None = None  # the labels that were read

    def remarks(self) -> Array:
        """(rows,) text: the reason for a row with no score, and the notes on one that has one."""
        texts = self.reasons.copy()
        for note, rows in self.notes.items():
            noted = rows & (self.reasons == "")
            texts[noted] = [f"{text}; {note}" if text else note for text in texts[noted].tolist()]
        return texts


def predict(
    model: Fitted,
    data: Any,
    interval: float | None = None,
    reasons: bool = False,
    question: Question = CLASSES,
) -> Any:
    import pandas as pd

    if is_dask_frame(data):
        if grouped.scores_rows_together(model, question):
            raise InputError(
                "A set may span the partitions of a Dask frame, so its shares need the rows in "
                "memory. Call compute() first, or ask for statistic='score'."
            )
        each = partial(predict, model, interval=interval, reasons=reasons, question=question)
        from dask.dataframe.dispatch import make_meta

        return data.map_partitions(each, meta=each(make_meta(data)))
    source = open_source(data)
    result = score(model, source, interval, question)
    for notice in source.notices:
        warnings.warn(notice, stacklevel=3)
    numbers = [result.probability]
    if result.lower is not None and result.upper is not None:
        numbers += [result.lower, result.upper]
    if result.probability.ndim == 1:
        names, suffixes = list[Any]([question.name]), [""]
    else:
        outcome = declared(model.outcome)
        names, suffixes = list(outcome.values), [f":{c}" for c in outcome.classes]
        numbers = [with_empty_classes(model.outcome, table) for table in numbers]
    if question.share is not None:
        frame = pd.DataFrame({question.name: _as_classes(model, numbers[0])}, source.index)
    elif result.probability.ndim == 1 and interval is None and not reasons:
        return pd.Series(result.probability, source.index, name=question.name, copy=False)
    else:
        names += [
            end + suffix for end in ("lower", "upper")[: len(numbers) - 1] for suffix in suffixes
        ]
        frame = pd.DataFrame(np.column_stack(numbers), source.index, names, copy=False)
    if reasons:
        frame.insert(len(names), "reason", result.remarks(), allow_duplicates=True)
    return frame[question.name] if question.share is not None and not reasons else frame


def _as_classes(model: Fitted, codes: Array) -> Any:
    import pandas as pd

    codes = np.nan_to_num(codes, nan=-1).astype(np.intp)
    if model.outcome.values_are == "numbers":
        return np.array([*model.classes, np.nan])[codes]
    return pd.Categorical.from_codes(codes, pd.Index(model.classes), ordered=True)


def score(
    model: Fitted, data: Any, interval: float | None = None, question: Question = CLASSES
) -> Scores:
    ((_, scores),) = scored_chunks(model, open_source(data), interval, question, whole=True)
    return scores


def scored_chunks(
    model: Fitted,
    source: Source,
    interval: float | None,
    question: Question,
    keep: Sequence[str] = (),
    whole: bool = False,
) -> Iterator[tuple[TypedTable, Scores]]:
    """The rows in order, a few at a time unless a row's result depends on others."""
    names = grouped.columns_to_score(model, source, question, interval is not None)
    kinds, are_sets = model.recipe.scoring_kinds(), grouped.scores_rows_together(model, question)
    for table, groups in chunks_with_groups(
        source, kinds, names, keep, whole or are_sets, are_sets
    ):
        yield table, score_table(model, table, interval, question, groups)._replace(groups=groups)


def score_table(
    model: Fitted,
    table: TypedTable,
    interval: float | None = None,
    question: Question = CLASSES,
    groups: GroupColumns | None = None,
) -> Scores:
    """Score a table that was read with the recipe's `scoring_kinds`."""
    level = None if interval is None else _interval_level(model, interval)
    question.check(model, table.n_rows, level is not None)
    model, X, values, scores, offsets, texts, notes = linear_part(model, table)
    with np.errstate(all="ignore"):  # unusable rows ride along as NaN
        if model.groups is not None:
            limits = scores if model.is_within_groups else _at_the_limit(model, X, scores, offsets)
            found = grouped.score(model, X, limits[0], values, groups or {}, question, level)
            for reason, rows in found.reasons.items():
                texts[rows & (texts == "")] = reason
            return Scores(
                found.scores[None], found.risks, *found.limits, texts, notes | found.notes
            )
        if model.outcome.ordered:
            distribution = Distribution(model, X, scores[0], offsets)
            answer, lower, upper = (*distribution.answer(question, level), None, None)[:3]
            assert answer is not None
            return Scores(scores, answer, lower, upper, texts, notes, distribution)
        limits = _at_the_limit(model, X, scores, offsets)
        probability = _by_row(model.family.risks(limits))
        lower, upper = (
            (None, None) if level is None else map(_by_row, _limits(model, X, limits, level))
        )
    return Scores(scores, probability, lower, upper, texts, notes)


class LinearPart(NamedTuple):
    model: Fitted  # with a level for the unseen ones, if the table has any
    X: Any
    values: Values  # with gaps filled in
    scores: Array  # (K, rows), with the offset and no groups' effects; NaN where there is none
    offsets: Array | None
    reasons: Array
    notes: dict[str, Array]


def linear_part(model: Fitted, table: TypedTable) -> LinearPart:
    names = [name for name in unseen.averageable(model) if table[name].problems]
    if names:
        model = unseen.with_average_levels(model, unseen.averageable(model))
        table = unseen.pool_unseen(model.design, names, table)
    X, values, reasons, imputed, new_cells = _encode(model, table)
    codes = {name: values_of(column) for name, column in table.columns.items()}
    notes = unseen.notes(model.design, codes, new_cells)
    for name, gaps in imputed.items():
        notes[f"{name}: missing, {model.design.variables[name].gap_note}"] = gaps
    for reason, rows in undetermined_rows(model, X, imputed).items():
        reasons = dict.fromkeys(np.flatnonzero(rows).tolist(), reason) | reasons
    with np.errstate(all="ignore"):  # unusable rows ride along as NaN
        offset = model.recipe.roles.offset
        offsets = None if offset is None else values_of(table[offset])
        scores = linear_scores(X, model.scoring_coef[:, : model.n_columns])
        if offsets is not None:
            scores += offsets
        if not np.isfinite(scores).all():
            for row in np.flatnonzero(~np.isfinite(scores).all(axis=0)).tolist():
                reasons.setdefault(row, "the values are too large to score")
        texts = np.full(table.n_rows, "", dtype=object)
        if reasons:
            texts[list(reasons)] = list(reasons.values())
            scores[:, list(reasons)] = np.nan
    return LinearPart(model, X, values, scores, offsets, texts, notes)


def undetermined_rows(model: Fitted, X: Any, imputed: Mapping[str, Array]) -> dict[str, Array]:
    """By reason, masks of the rows that have numbers but no risk. `imputed` masks filled gaps."""
    found, space, design = {}, model.null_space, model.design
    if model.refuses_blank_rows and imputed and len(imputed) == len(design.variables):
        found[NO_PREDICTOR] = np.all(list(imputed.values()), axis=0)
    if model.is_within_groups:  # the groups are part of each relation, so their kind judges
        return found
    with np.errstate(all="ignore"):
        if (conflicting := conflicting_rows(model, X)).any():
            found[CONFLICT] = conflicting
    if space is None:
        return found
    broken = np.full(X.shape[0], -1)
    step, relations = max(16 * CELLS_AT_ONCE // len(space.means), 1), space.relations.T.copy()
    with np.errstate(all="ignore"):
        for start in range(0, len(broken), step):
            # No row's tolerance is less than this, so only a few need writing out.
            gaps = np.abs(times(X[start : start + step], relations))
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
    if model.derivation:
        raise InputError(
            "Coefficients that were given, recalibrated or shrunk have no standard errors, so "
            "their probabilities have no intervals. Leave interval out."
        )
    if model.covariance_root is None:
        kind = "bounded" if model.settings.is_bounded else "penalised"
        raise InputError(
            f"A {kind} model has no standard errors, so its probabilities have no intervals. "
            "validate() shows how stable they are."
        )
    return check_level(0.95 if interval is True else interval, "interval")


def _encode(
    model: Fitted, table: TypedTable
) -> tuple[Any, Values, dict[int, str], dict[str, Array], dict[str, Array]]:
    """The matrix, the values, what is wrong with some rows, the filled gaps and unseen cells."""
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
        return design.sparse_matrix(table.sparse), values, reasons, imputed, {}
    X, unusable, new_cells = design.encoded(values, table.n_rows)
    for feature in design.features if unusable else ():
        problem = "unseen level" if feature.levels else "no finite value"
        for row in np.flatnonzero(unusable.get(feature.label, ())).tolist():
            reasons.setdefault(row, f"{feature.label}: {problem}")
    return X, values, reasons, imputed, new_cells


def _at_the_limit(model: Fitted, X: Any, scores: Array, offsets: Array | None) -> Array:
    """The scores as the infinite coefficients of a maximum-likelihood fit leave them."""
    if model.method != "ml" or model.separation is None:
        return scores
    direction, finite_part = model.separation.direction, model.separation.finite_part
    if finite_part is not None:  # scoring_coef's large multiple of the direction costs digits
        exact = linear_scores(X, finite_part) + (0.0 if offsets is None else offsets)
        scores = np.where(np.isnan(scores), np.nan, exact)
    moves = model.family.relative(linear_scores(X, direction))
    return limit_of(scores, moves, direction[:, 0])


def _limits(model: Fitted, X: Any, scores: Array, level: float) -> Array:
    """(2, K, rows): Wald limits for each probability. There are none at an infinite score."""
    estimates = model.inference.reduced  # rows that are not estimable have no score already
    limits = np.empty((2, *scores.shape))
    step = max(CELLS_AT_ONCE // model.estimates.size, 1)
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
            return times(self.X, matrix)
        parts = np.array([times(self.X, part) for part in np.split(matrix, len(self.weights))])
        return np.concatenate(np.einsum("kji,jir->kir", self.weights, parts))
