"""A sample whose rows stay in pieces."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from berkson.engine.dataset import Dataset
from berkson.engine.families import Family
from berkson.engine.matrix.coded import CodedMatrix
from berkson.engine.matrix.layout import readable
from berkson.engine.storage.shards import Shards
from berkson.engine.storage.stored import StoredChunk, StoredDataset
from berkson.engine.storage.sums import Several
from berkson.tables.learning.learner import worries
from berkson.tables.learning.outcome import Choices, Order
from berkson.tables.learning.row_sample import RowSample
from berkson.tables.reading.columns import Kind
from berkson.tables.reading.source import Source
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.recipe import HasRecipe, Recipe, Roles, RowAccount
from berkson.tables.sample import Sample, training_pieces, whole_if_it_can_be

_BYTES_PER_ENTRY = 200  # of the allowance, for each entry of a chunk that is being worked on
_STORED = ("counts", "weights", "trials", "clusters")


@dataclass(frozen=True)
class StreamedSample(HasRecipe):
    """What a fit reads of a `Sample`. In place of each vector stands the name it is stored by."""

    recipe: Recipe
    account: RowAccount
    notices: tuple[str, ...]
    nobs: int | float
    n_trials: float
    n_clusters: int | None
    counts: str | None
    weights: str | None
    trials: str | None
    clusters: str | None
    shards: Shards[StoredChunk]
    memory: int
    row_sample: RowSample

    def dataset(self, family: Family) -> Dataset:
        return StoredDataset(self.shards, family, self.design.intercept, self.memory)


def stream_sample(
    formula: str,
    source: Source,
    roles: Roles,
    positive: object,
    baseline: object,
    ordered: Order = False,
    unpenalised: bool | None = None,
) -> StreamedSample:
    """Learn a recipe from all the pieces, then apply it to each and store the result."""
    choices = Choices(positive, baseline, ordered)
    pieces = training_pieces(formula, source, roles, choices, unpenalised)
    stored = pieces.samples.apply(_stored).kept()
    sums = stored.map_sum(lambda pair: Several(pair[1]))
    marks, rows, account, nobs, n_trials, fractional = sums
    rows.kinds = {name: pieces.kinds[name] for name in rows.kinds}
    recipe = msgspec.structs.replace(pieces.recipe, fingerprint=marks)
    given = zip(_STORED, (roles.counts, roles.weights, roles.trials, roles.cluster), strict=True)
    counts, weights, trials, clusters = (column and name for name, column in given)
    return StreamedSample(
        recipe,
        account,
        (*pieces.notices, *worries(recipe, bool(fractional))),
        whole_if_it_can_be(nobs),
        n_trials,
        pieces.n_clusters,
        counts,
        weights,
        trials,
        clusters,
        _in_long_chunks(stored.apply(lambda pair: pair[0]), recipe.design, account, source.memory),
        source.memory,
        rows,
    )


def _in_long_chunks(
    chunks: Shards[StoredChunk], design: Design, account: RowAccount, memory: int
) -> Shards[StoredChunk]:
    """In every pass a chunk works on vectors as long as a row, which only as many rows repay."""
    if not design.is_wide:
        return chunks
    n_entries = sum(run.n_numbers for run in design.runs)
    n_rows = min(design.n_columns, memory // (_BYTES_PER_ENTRY * n_entries))
    size = n_rows * len(chunks) // account.n_used
    return chunks.joined(_stacked, size).kept() if size > 1 else chunks


def _stacked(chunks: list[StoredChunk]) -> StoredChunk:
    def stack(vectors: Iterable[Any]) -> Any:
        first, *others = vectors
        return None if first is None else np.concatenate([first, *others])

    matrices = [chunk.X for chunk in chunks]
    if isinstance(X := matrices[0], CodedMatrix):
        terms = tuple(
            replace(own[0], codes=stack(t.codes for t in own), values=stack(t.values for t in own))
            for own in zip(*(each.terms for each in matrices), strict=True)
        )
        X = CodedMatrix(stack(each.numeric for each in matrices), X.numeric_columns, terms)
    else:
        X = stack(matrices)
    y, weights, offset = map(stack, zip(*((c.y, c.weights, c.offset) for c in chunks), strict=True))
    vectors = {name: stack(c.vectors[name] for c in chunks) for name in chunks[0].vectors}
    return StoredChunk(X, y, weights, offset, vectors)


def _stored(sample: Sample) -> tuple[StoredChunk, tuple[object, ...]]:
    """The rows in their most compact form, and their part of the sums that describe the sample."""
    y = sample.y
    if sample.trials is None:
        y = y.astype(np.min_scalar_type(-sample.outcome.n_classes))
    vectors = {name: getattr(sample, name) for name in _STORED if getattr(sample, name) is not None}
    chunk = StoredChunk(readable(sample.X), y, sample.case_weights, sample.offset, vectors)
    sizes = sample.account, sample.nobs, sample.n_trials, int(sample.has_fractional_counts)
    assert sample.row_sample is not None
    # Without the kinds, or every pass would load all the levels again.
    rows = replace(sample.row_sample, kinds=dict.fromkeys(sample.row_sample.kinds, Kind()))
    return chunk, (sample.recipe.fingerprint, rows, *sizes)
