"""A sample whose rows stay in pieces."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from berkson.engine.dataset import Dataset
from berkson.engine.matrix.coded import CodedMatrix
from berkson.engine.matrix.layout import readable
from berkson.engine.storage.shards import Shards
from berkson.engine.storage.stored import Slab, StoredDataset
from berkson.engine.storage.sums import Several
from berkson.tables.encoding import Chosen, Totals, encode
from berkson.tables.learning.census import learn_design, learn_outcome, take_census
from berkson.tables.learning.request import read_for_fit
from berkson.tables.reading.columns import Numbers
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.recipe.recipe import Recipe, Roles, RowAccount
from berkson.tables.sample import Sample, assemble, kinds_needed, whole_if_it_can_be, worries
from berkson.tables.streaming.source import StreamedSource

_STORED = ("counts", "trials", "clusters")


@dataclass(frozen=True)
class StreamedSample:
    """What a fit reads of a `Sample`. In place of each vector stands the name it is stored by."""

    recipe: Recipe
    account: RowAccount
    notices: tuple[str, ...]
    nobs: int | float
    n_trials: float
    n_clusters: int | None
    counts: str | None
    trials: str | None
    clusters: str | None
    slabs: Shards[Slab]
    memory: int

    @property
    def design(self) -> Design:
        return self.recipe.design

    @property
    def outcome(self) -> Outcome:
        return self.recipe.outcome

    def dataset(self) -> Dataset:
        return StoredDataset(self.slabs, self.outcome.n_classes, self.design.intercept, self.memory)


def stream_sample(
    formula: str, source: StreamedSource, roles: Roles, positive: object, baseline: object
) -> StreamedSample:
    """Learn a recipe from all the pieces, then apply it to each and store the result."""
    parsed, digest, _ = read_for_fit(formula, source, roles)
    kinds = {name: column.kind for name, column in digest.columns.items()}
    if roles.cluster not in parsed.predictors:
        kinds.pop(roles.cluster or "", None)
    booleans = [name for name, c in digest.columns.items() if isinstance(c, Numbers) and c.boolean]
    choose = partial(Chosen, roles=roles, predictors=parsed.predictors, outcome=parsed.outcome)
    pieces = source.tables(kinds, booleans, roles.cluster).apply(partial(choose, is_whole=False))
    census = take_census(pieces, parsed.predictors)
    outcome = learn_outcome(parsed, digest, roles, census, positive, baseline)
    design = learn_design(parsed, digest, pieces, census, roles.missing == "impute")

    samples, n_clusters = apply_recipe(design, outcome, roles, source, is_training=True)
    stored = samples.apply(_stored).kept()
    marks, nobs, n_trials, fractional = stored.map_sum(lambda pair: Several(pair[1]))
    recipe = Recipe(design, outcome, roles, marks)
    given = roles.counts, roles.trials, roles.cluster
    counts, trials, clusters = (
        column and name for name, column in zip(_STORED, given, strict=True)
    )
    return StreamedSample(
        recipe,
        census.account,
        (*digest.notices, *worries(recipe, bool(fractional))),
        whole_if_it_can_be(nobs),
        n_trials,
        n_clusters,
        counts,
        trials,
        clusters,
        stored.apply(lambda pair: pair[0]),
        source.memory,
    )


def apply_recipe(
    design: Design, outcome: Outcome, roles: Roles, source: StreamedSource, is_training: bool
) -> tuple[Shards[Sample], int | None]:
    """A sample for each piece, weighted and clustered as in the whole; and the clusters' count."""
    tables = source.tables(kinds_needed(design, outcome, roles), (), roles.cluster)
    encoded = tables.apply(partial(encode, design, outcome, roles), is_training, False)
    totals = n_clusters = None
    if roles.weights is not None or roles.cluster is not None:
        totals = encoded.map_sum(Totals)
        n_clusters = None if totals.clusters is None else len(totals.clusters.result()[0])
    return encoded.apply(partial(assemble, design, outcome), None, totals), n_clusters


def _stored(sample: Sample) -> tuple[Slab, tuple[object, ...]]:
    """The rows in their most compact form, and their part of the sums that describe the sample."""
    y = (
        sample.y
        if sample.trials is not None
        else sample.y.astype(np.min_scalar_type(-sample.outcome.n_classes))
    )
    vectors = {name: getattr(sample, name) for name in _STORED if getattr(sample, name) is not None}
    assert isinstance(sample.X, CodedMatrix)
    slab = Slab(readable(sample.X), y, sample.case_weights, sample.offset, vectors)
    return slab, (
        sample.recipe.fingerprint,
        sample.nobs,
        sample.n_trials,
        int(sample.has_fractional_counts),
    )
