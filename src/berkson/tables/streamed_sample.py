"""A sample whose rows stay in pieces."""

from dataclasses import dataclass

import numpy as np

from berkson.engine.dataset import Dataset
from berkson.engine.families import Family
from berkson.engine.matrix.layout import readable
from berkson.engine.storage.shards import Shards
from berkson.engine.storage.stored import StoredChunk, StoredDataset
from berkson.engine.storage.sums import Several
from berkson.tables.learning.outcome import Choices, Order
from berkson.tables.learning.row_sample import RowSample
from berkson.tables.reading.source import Source
from berkson.tables.recipe.recipe import HasRecipe, Recipe, Roles, RowAccount
from berkson.tables.sample import (
    Sample,
    training_pieces,
    whole_if_it_can_be,
    worries,
)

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
    recipe = Recipe(pieces.design, pieces.outcome, roles, marks)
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
        stored.apply(lambda pair: pair[0]),
        source.memory,
        rows,
    )


def _stored(sample: Sample) -> tuple[StoredChunk, tuple[object, ...]]:
    """The rows in their most compact form, and their part of the sums that describe the sample."""
    y = sample.y
    if sample.trials is None:
        y = y.astype(np.min_scalar_type(-sample.outcome.n_classes))
    vectors = {name: getattr(sample, name) for name in _STORED if getattr(sample, name) is not None}
    chunk = StoredChunk(readable(sample.X), y, sample.case_weights, sample.offset, vectors)
    sizes = sample.account, sample.nobs, sample.n_trials, int(sample.has_fractional_counts)
    return chunk, (sample.recipe.fingerprint, sample.row_sample, *sizes)
