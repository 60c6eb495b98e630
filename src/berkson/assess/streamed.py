"""A model's predictions for rows that are streamed. Only scores and outcomes come together."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from berkson.assess.assessment import Scored
from berkson.assess.cases import Cases, Predictions
from berkson.assess.scorer import SampleScorer
from berkson.assess.subgroups import Subgroups, groups_of
from berkson.assess.views import MOST_UNMERGED, Views
from berkson.engine.arrays import Array
from berkson.engine.storage.sums import ByKey, Several
from berkson.model.model import Model
from berkson.tables.reading.source import Source
from berkson.tables.recipe.fingerprint import Fingerprint
from berkson.tables.recipe.recipe import RowAccount
from berkson.tables.recipe.variables import values_of
from berkson.tables.rows import require_rows
from berkson.tables.sample import Sample, kinds_needed, roles_in

_BYTES_PER_SCORE = 400  # at the peak of working out the measures and their errors
_FEWEST_SCORES = 500_000  # are kept one by one, however little memory is allowed
_STEP = 2.0**-14  # between pools, in arcsinh(log odds), which bounds their number
_OUTCOMES = 2 * MOST_UNMERGED + 1  # the classes, and the gaps around them

_POOLED = (
    "There are too many rows to keep each one's score, so rows of one class whose log odds agree "
    "to about four digits were pooled. That leaves the measures right to the digits shown."
)


def score_stream(model: Model, source: Source, by: Sequence[str]) -> Scored:
    design, outcome, roles = model.design, model.outcome, roles_in(source, model.recipe)
    if design.sparse_columns:
        source.require_in_memory("A model of a LIBSVM file")
    names = [*kinds_needed(design, outcome, roles), *roles.columns.values(), *roles.outer, *by]
    n_rows = source.load([source.resolve(name) for name in names]).n_rows
    scorer = SampleScorer(model)
    views = scorer.views
    room = source.memory // _BYTES_PER_SCORE // len(views.names)
    room = max(room, _FEWEST_SCORES // len(model.scoring_coef))
    obstacles = {
        "more than two unordered classes": views.kind == "multinomial",
        f"more than {MOST_UNMERGED} ordered classes": views.is_merged,
        "sampling weights": roles.weights,
        "clusters": roles.cluster,
        "subgroups": by,
    }
    for what in filter(obstacles.__getitem__, obstacles) if n_rows > room else ():
        source.require_in_memory(f"Evaluating over {room:,} rows with {what}")

    samples = scorer.pieces(source).samples
    if n_rows > room:
        marks, account, pooled = samples.map_sum(_pooled, scorer)
        require_rows(account)
        return Scored(_pools(pooled, views), {}, marks, account, [*source.notices, _POOLED])
    all_marks, accounts, pieces, places = zip(*samples.map(_predicted, scorer), strict=True)
    marks, account = reduce(add, all_marks), reduce(add, accounts)
    require_rows(account)
    rows = _end_to_end(places, [each.n_read for each in accounts])
    groups = {name: _groups(model, source, name, rows) for name in by}
    predictions = _joined(pieces, [*map(len, places)], views)
    return Scored(predictions, groups, marks, account, source.notices, rows)


def _end_to_end(positions: Sequence[Array], sizes: Sequence[int]) -> Array:
    """Positions within pieces of these sizes, as positions within the whole."""
    starts = np.cumsum(sizes) - sizes
    return np.concatenate([own + start for own, start in zip(positions, starts, strict=True)])


def _joined(pieces: Sequence[Predictions], sizes: Sequence[int], views: Views) -> Predictions:
    def joined(name: str) -> Any:
        parts = [getattr(piece.cases, name) for piece in pieces]
        return None if parts[0] is None else np.concatenate(parts)

    rows = _end_to_end([piece.cases.rows for piece in pieces], sizes)
    cases = Cases(rows, *map(joined, ("labels", "counts", "weights", "clusters", "ranks")))
    return Predictions(cases, np.hstack([piece.scores for piece in pieces]), views=views)


def _predicted(
    sample: Sample, scorer: SampleScorer
) -> tuple[Fingerprint, RowAccount, Predictions, Array]:
    predictions, account = scorer.predictions(sample)
    return sample.recipe.fingerprint, account, predictions, sample.rows


def _pooled(sample: Sample, scorer: SampleScorer) -> Several:
    marks, account, predictions, _ = _predicted(sample, scorer)
    cases, scores = predictions.cases, predictions.scores
    steps = np.round(np.arcsinh(scores[0]) / _STEP)
    # Summed as distances from the pool's centre, equal scores stay equal, and so tied.
    sums = np.column_stack([cases.counts, *(cases.counts * (scores - np.sinh(steps * _STEP)))])
    keys = _OUTCOMES * steps + np.floor(cases.order) + np.ceil(cases.order) + 1
    return Several([marks, account, ByKey(keys.astype(np.int64), sums)])


def _pools(pooled: ByKey, views: Views) -> Predictions:
    keys, sums = pooled.result()
    scores = np.sinh(keys // _OUTCOMES * _STEP) + sums[:, 1:].T / sums[:, 0]
    cases = Cases.of_rows((keys % _OUTCOMES - 1) / 2, sums[:, 0], views=views)
    return Predictions(cases, scores, views=views)


def _groups(model: Model, source: Source, name: str, rows: Array) -> Subgroups:
    variable = model.design.variables.get(name)
    kind = source.read([name])[name].kind if variable is None else variable.as_kind()
    values = source.tables({name: kind}).map(lambda table: values_of(table[name]))
    return groups_of(np.concatenate(values)[rows], kind.levels or ())
