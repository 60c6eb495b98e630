"""A table as the engine needs it: matrix, outcome and weights, on the same rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.engine.families import Family
from berkson.engine.matrix.coded import CodedMatrix
from berkson.engine.storage.shards import Shards, Whole
from berkson.errors import InputError
from berkson.tables.domain import domain_columns, outside_domain
from berkson.tables.encoding import Encoded, Totals, encode
from berkson.tables.formula.terms import outline
from berkson.tables.groups import Groups, groups_of, read_groups
from berkson.tables.learning.design import relearn_design
from berkson.tables.learning.learner import learn, worries
from berkson.tables.learning.outcome import Choices, Order
from berkson.tables.learning.rare_levels import pooled_again
from berkson.tables.learning.request import read_for_fit
from berkson.tables.learning.row_sample import RowSample, row_sample
from berkson.tables.opening import open_source
from berkson.tables.reading.columns import Kind, TypedTable
from berkson.tables.reading.source import Source
from berkson.tables.reading.values import AMOUNT
from berkson.tables.recipe.design import Design, Values
from berkson.tables.recipe.fingerprint import fingerprint
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.recipe.recipe import HasRecipe, Recipe, Roles, RowAccount
from berkson.tables.rows import ChosenRows, require_rows

_BY_ROW = ("X", "y", "counts", "weights", "trials", "offset", "clusters", "rows")
_STEP = 1e-100  # for complex-step derivatives, which lose nothing to a small step


@dataclass(frozen=True)
class Sample(HasRecipe):
    """The rows that a model is fitted to or judged on."""

    recipe: Recipe
    X: Any  # CodedMatrix, or CSR for a LIBSVM file
    y: Array  # class codes, or the share of successes among the trials
    counts: Array | None
    weights: Array | None  # sampling weights, with mean 1
    trials: Array | None
    offset: Array | None
    clusters: Array | None  # codes from 0, with none skipped
    rows: Array  # positions in the table
    account: RowAccount
    notices: tuple[str, ...]
    observed: Values  # the variables before imputation
    table_index: Any = None
    groups: tuple[Groups, ...] = ()  # for each of the recipe's group terms
    row_sample: RowSample | None = None  # of the training table, with the rows left out

    @property
    def index(self) -> Any:
        return self.rows if self.table_index is None else self.table_index[self.rows]

    @property
    def nobs(self) -> int | float:
        return len(self.y) if self.counts is None else whole_if_it_can_be(self.counts.sum())

    @property
    def n_trials(self) -> float:
        return float(len(self.y) if self.trials is None else self.trials.sum())

    @property
    def n_clusters(self) -> int | None:
        return None if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def has_fractional_counts(self) -> bool:
        return self.counts is not None and bool((self.counts % 1).any())

    @cached_property
    def values(self) -> Values:
        return self.design.filled(self.observed)

    @cached_property
    def case_weights(self) -> Array | None:
        return _product(self.counts, self.weights, self.trials)

    def dataset(self, family: Family) -> Dataset:
        return make_dataset(
            self.X,
            self.y,
            family,
            weights=self.case_weights,
            offset=self.offset,
            intercept=self.design.intercept,
        )

    def take(self, rows: Array, **changes: Any) -> "Sample":
        """Some rows, which may repeat. `changes` replace fields, and must cover any `groups`."""
        own = {name: getattr(self, name) for name in _BY_ROW if name not in changes}
        taken = {name: values[rows] for name, values in own.items() if values is not None}
        taken["observed"] = {name: values[rows] for name, values in self.observed.items()}
        return replace(self, **taken | changes)

    def down_sampled(self, rate: float | None) -> "Sample":
        """The same rows, known to keep this share of the non-events, which raises their odds."""
        before = self.recipe.roles.negative_rate
        if rate == before:
            return self
        offset = np.zeros(len(self.y)) if self.offset is None else self.offset
        roles = msgspec.structs.replace(self.recipe.roles, negative_rate=rate)
        recipe = msgspec.structs.replace(self.recipe, roles=roles)
        return replace(self, recipe=recipe, offset=offset + np.log((before or 1) / (rate or 1)))

    def in_population(self) -> "Sample":
        """For averages: each down-sampled non-event stands for those that were dropped."""
        if (rate := self.recipe.roles.negative_rate) is None:
            return self
        return replace(self.down_sampled(None), weights=self.y + (1 - self.y) / rate)

    def relearnt(self, individuals: Array) -> "Sample":
        """All the rows, under the design that a resample with so many of each would teach."""
        if self.design.is_stateless:
            return self
        design = msgspec.structs.replace(self.design, imputes=self.recipe.roles.fills_gaps)
        observed = pooled_again(design, self.observed, individuals)
        design = relearn_design(design, observed, np.asarray(individuals, np.float64))
        design = msgspec.structs.replace(design, imputes=self.design.imputes)
        X, unusable = design.matrix(design.filled(observed), len(self.y))
        if unusable:
            raise InputError(f"{next(iter(unusable))} has no finite value in part of a resample.")
        recipe = msgspec.structs.replace(self.recipe, design=design)
        return replace(self, recipe=recipe, X=X, observed=observed)

    def with_value(self, name: str, value: Any) -> CodedMatrix:
        """The matrix had every row had this value, or these values, of one variable."""
        column = np.full(len(self.y), self.design.variable(name).encode(value))
        return self.design.matrix_or_nan({**self.values, name: column}, len(self.y))

    def derivative(self, name: str) -> CodedMatrix:
        """The slope of every cell of the matrix in one numeric variable."""
        if self.design.variable(name).levels:
            raise InputError(f"{name!r} is a factor, so it has differences but no slope.")
        nudged = {**self.values, name: self.values[name] + 1j * _STEP}
        X = self.design.matrix(nudged, len(self.y))[0]
        flat = np.zeros(len(self.y))
        terms = tuple(
            replace(term, values=flat if term.values is None else term.values.imag / _STEP)
            for term in X.terms
        )
        return CodedMatrix(X.numeric.imag / _STEP, X.numeric_columns, terms)


class Pieces(NamedTuple):
    """A sample for each piece of the data, weighted and clustered as in the whole."""

    samples: Shards[Sample]
    recipe: Recipe  # each sample has its own fingerprint
    n_clusters: int | None
    notices: Sequence[str] = ()  # from reading the table
    kinds: Mapping[str, Kind] = {}  # as the training columns were read

    def only(self) -> Sample:
        assert isinstance(self.samples, Whole)
        sample: Sample = self.samples.item
        require_rows(sample.account)
        return sample


def make_sample(
    formula: str,
    data: Any,
    roles: Roles = Roles(),  # noqa: B008 (frozen)
    positive: object = None,
    baseline: object = None,
    ordered: Order = False,
    unpenalised: bool | None = None,
) -> Sample:
    """Learn a recipe from `data`, and apply it. `unpenalised` is None if it is not for `fit`."""
    choices = Choices(positive, baseline, ordered)
    pieces = training_pieces(formula, open_source(data), roles, choices, unpenalised)
    sample = pieces.only()
    notices = worries(sample.recipe, sample.has_fractional_counts)
    return replace(sample, notices=(*pieces.notices, *notices))


def training_pieces(
    text: str, source: Source, roles: Roles, choices: Choices, unpenalised: bool | None
) -> Pieces:
    """Learn from sums over the pieces of the data, of which a table in memory has one."""
    is_ranked = choices.is_ordinal and not choices.listed
    penalised = unpenalised is False
    formula, table = read_for_fit(text, source, roles, choices.listed, is_ranked, penalised)
    choices.check(formula.outcome, table, roles)
    if choices.is_ordinal:  # the thresholds are an intercept, so a factor needs its reference level
        formula = replace(formula, intercept=True)
    labels_only = None if roles.cluster in formula.predictors else roles.cluster
    tables = source.pieces_of(table, labels_only)
    groups, remarks = read_groups(source, outline(text).group_columns)
    outside = outside_domain(source, roles.domain)
    pieces = tables.apply(ChosenRows, roles, formula.predictors, formula.outcome, groups, outside)
    in_memory = not source.is_streamed
    recipe, notices = learn(formula, table, pieces, roles, choices, unpenalised, in_memory)
    return _encoded(pieces, recipe, source.index, is_training=True)._replace(
        notices=[*table.notices, *remarks, *notices],
        kinds={name: column.kind for name, column in table.columns.items()},
    )


def new_sample(recipe: Recipe, data: Any) -> Sample:
    """Apply a recipe to other data. Rows that cannot be scored are left out and counted."""
    source = open_source(data)
    if source.is_streamed:
        source.require_in_memory()
    return new_pieces(recipe, source).only()


def new_pieces(
    recipe: Recipe, source: Source, prepare: Callable[[TypedTable], TypedTable] | None = None
) -> Pieces:
    design, outcome, roles = recipe.design, recipe.outcome, roles_in(source, recipe)
    kinds = kinds_needed(design, outcome, roles)
    if outer := [name for name in roles.outer if name not in kinds]:
        kinds |= {name: column.kind for name, column in source.read(outer, outer).columns.items()}
    tables = source.tables(kinds, roles.cluster)
    tables = tables if prepare is None else tables.apply(prepare)
    groups, _ = read_groups(source, recipe.grouping.columns if recipe.grouping else ())
    outside = outside_domain(source, roles.domain)
    pieces = tables.apply(ChosenRows, roles, list(design.variables), outcome, groups, outside)
    recipe = msgspec.structs.replace(recipe, roles=roles)
    return _encoded(pieces, recipe, source.index, is_training=False)


def roles_in(source: Source, recipe: Recipe) -> Roles:
    """The recipe's roles for other data, which need not have counts, weights or clusters."""
    given = recipe.roles.columns
    absent = [
        r for r in ("counts", "weights", "cluster") if r in given and not source.has(given[r])
    ]
    missing = "impute" if recipe.design.imputes else "drop"
    unset = dict.fromkeys([*absent, "negative_rate"])
    roles = msgspec.structs.replace(recipe.roles, missing=missing, **unset)
    if roles.cluster is None or not all(map(source.has, roles.outer)):
        roles = msgspec.structs.replace(roles, cluster=None, outer=())
    if not all(map(source.has, domain_columns(source, roles.domain))):
        roles = msgspec.structs.replace(roles, domain=None)
    return roles


def kinds_needed(design: Design, outcome: Outcome, roles: Roles) -> dict[str, Kind]:
    """How to read every column but the one that names the clusters."""
    return dict.fromkeys(roles.amounts, AMOUNT) | design.kinds | outcome.kinds()


def training_sample(recipe: Recipe, data: Any) -> Sample:
    """The rows that the recipe was learnt from, in any order."""
    source = open_source(data)
    for name in (*recipe.roles.columns.values(), *recipe.roles.outer):
        source.resolve(name)  # none is optional here
    sample = new_sample(recipe, source)
    found = sample.recipe.fingerprint
    if not recipe.fingerprint.matches(found):
        difference = recipe.fingerprint.difference(found) or "its values differ"
        raise InputError(
            f"This is not the data that the model was fitted to: {difference}. "
            "Give the training data here; evaluate() is for new data."
        )
    return replace(sample.down_sampled(recipe.roles.negative_rate), recipe=recipe)


def _encoded(pieces: Shards[ChosenRows], recipe: Recipe, index: Any, is_training: bool) -> Pieces:
    encoded = pieces.apply(encode, recipe, is_training)
    totals = n_clusters = None
    if recipe.roles.weights is not None or recipe.roles.cluster is not None:
        totals = encoded.map_sum(Totals)
        n_clusters = None if totals.clusters is None else len(totals.clusters.result()[0])
    return Pieces(encoded.apply(_sample, recipe, totals, index, is_training), recipe, n_clusters)


def _sample(
    encoded: Encoded, recipe: Recipe, totals: Totals | None, index: Any, is_training: bool
) -> Sample:
    design, grouping = recipe.design, recipe.grouping
    chosen, X, y, observed = encoded.chosen, encoded.X, encoded.y, encoded.observed
    counts, weights, trials, offset = map(chosen.role, ("counts", "weights", "trials", "offset"))
    others = [] if offset is None else [offset]
    clusters = None
    if totals is not None:
        weights = None if weights is None else weights / totals.mean_weight
        if (names := chosen.role("cluster")) is not None:
            clusters, cluster_marks = totals.in_clusters(names)
            others.append(cluster_marks)
    factors = [term.columns for term in grouping.terms] if grouping else []
    groups = {f: groups_of([chosen.groups[c] for c in f], chosen.rows) for f in set(factors)}
    others += [groups[factor].marks(y) for factor in factors]
    if design.sparse_columns:
        others.append(X @ np.sin(np.arange(1.0, design.sparse_columns + 1)))
    values = design.filled(observed)
    marks = fingerprint(design, values, y, _product(counts, weights, trials), others)
    if rate := chosen.roles.negative_rate:
        offset = (np.zeros(len(y)) if offset is None else offset) - np.log(rate)
    return Sample(
        msgspec.structs.replace(recipe, fingerprint=marks),
        X,
        y,
        counts=counts,
        weights=weights,
        trials=trials,
        offset=offset,
        clusters=clusters,
        rows=np.flatnonzero(chosen.keep),
        account=chosen.account(),
        notices=tuple(chosen.table.notices),
        observed=observed,
        table_index=index,
        groups=tuple(groups[factor] for factor in factors),
        row_sample=row_sample(chosen, recipe) if is_training else None,
    )


def _product(*factors: Array | None) -> Array | None:
    given = [factor for factor in factors if factor is not None]
    return reduce(np.multiply, given) if given else None


def whole_if_it_can_be(total: float) -> int | float:
    return int(total) if total == int(total) else float(total)
