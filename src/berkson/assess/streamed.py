"""A model's predictions for rows that are streamed. Only scores and outcomes come together."""

from collections.abc import Sequence

import numpy as np

from berkson.assess.assessment import Scored
from berkson.assess.cases import Cases, Predictions
from berkson.assess.scorer import Scorer
from berkson.assess.subgroups import Groups, groups_of
from berkson.assess.views import MOST_UNMERGED, Views
from berkson.engine.arrays import Array
from berkson.engine.storage.shards import Shards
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
    scorer = Scorer(model)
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
    marks, account, predictions, rows = _each(samples, scorer)
    require_rows(account)
    groups = {name: _groups(model, source, name, rows) for name in by}
    return Scored(predictions, groups, marks, account, source.notices, rows)


def _each(
    samples: Shards[Sample], scorer: Scorer
) -> tuple[Fingerprint, RowAccount, Predictions, Array]:
    """The predictions, and where in the table the rows in use are."""
    marks, accounts, pieces, rows = zip(*samples.map(_predicted, scorer), strict=True)
    read = np.cumsum([0, *(account.n_read for account in accounts)])
    used = np.cumsum([0, *map(len, rows)])

    def joined(name: str) -> Array:
        return np.concatenate([getattr(piece.cases, name) for piece in pieces])

    cases = Cases(
        np.concatenate([piece.cases.rows + n for piece, n in zip(pieces, used, strict=False)]),
        joined("labels"),
        joined("counts"),
        joined("weights"),
        None if pieces[0].cases.clusters is None else joined("clusters"),
        None if pieces[0].cases.ranks is None else joined("ranks"),
    )
    scores = np.hstack([piece.scores for piece in pieces])
    predictions = Predictions(cases, scores, views=scorer.views)
    in_table = np.concatenate([own + n for own, n in zip(rows, read, strict=False)])
    return sum(marks[1:], marks[0]), sum(accounts[1:], accounts[0]), predictions, in_table


def _predicted(
    sample: Sample, scorer: Scorer
) -> tuple[Fingerprint, RowAccount, Predictions, Array]:
    predictions, account = scorer.predictions(sample)
    return sample.recipe.fingerprint, account, predictions, sample.rows


def _pooled(sample: Sample, scorer: Scorer) -> Several:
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


def _groups(model: Model, source: Source, name: str, rows: Array) -> Groups:
    variable = model.design.variables.get(name)
    kind = source.read([name])[name].kind if variable is None else variable.as_kind()
    values = source.tables({name: kind}).map(lambda table: values_of(table[name]))
    return groups_of(np.concatenate(values)[rows], kind.levels or ())
