"""A table as the engine needs it: matrix, outcome and weights, on the same rows."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.coded import CodedMatrix
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.design import Design, Values
from berkson.tables.expression import columns_in
from berkson.tables.learning import fill_gaps, learn_design, relearn_design
from berkson.tables.outcome import (
    Outcome,
    learn_outcome,
    outcome_column,
    readings,
    successes_outcome,
)
from berkson.tables.reading.columns import Column, Factor, Kind, Table
from berkson.tables.reading.source import open_source
from berkson.tables.recipe import Recipe, Roles, RowAccount, fingerprint
from berkson.tables.request import read_for_fit
from berkson.tables.rows import Selection
from berkson.tables.variables import values_of

if TYPE_CHECKING:
    from berkson.engine.dataset import Dataset

_STEP = 1e-100  # for complex-step derivatives, which lose nothing to a small step


@dataclass(frozen=True)
class Sample:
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

    @property
    def design(self) -> Design:
        return self.recipe.design

    @property
    def outcome(self) -> Outcome:
        return self.recipe.outcome

    @property
    def index(self) -> Any:
        return self.rows if self.table_index is None else self.table_index[self.rows]

    @property
    def nobs(self) -> int | float:
        total = len(self.y) if self.counts is None else float(self.counts.sum())
        return int(total) if total == int(total) else total

    @cached_property
    def values(self) -> Values:
        return fill_gaps(self.design, self.observed)

    @cached_property
    def case_weights(self) -> Array | None:
        return _product(self.counts, self.weights, self.trials)

    def dataset(self) -> "Dataset":
        from berkson.engine.dataset import make_dataset

        return make_dataset(
            self.X,
            self.y,
            n_classes=self.outcome.n_classes,
            weights=self.case_weights,
            offset=self.offset,
            intercept=self.design.intercept,
        )

    def relearnt(self, frequencies: Array) -> "Sample":
        """All the rows, under the design that a resample with these multiplicities would teach."""
        if self.design.is_stateless:
            return self
        design = relearn_design(self.design, self.observed, np.asarray(frequencies, np.float64))
        X, unusable = design.matrix(fill_gaps(design, self.observed), len(self.y))
        if unusable:
            raise InputError(f"{next(iter(unusable))} has no finite value in part of a resample.")
        return replace(self, recipe=msgspec.structs.replace(self.recipe, design=design), X=X)

    def with_value(self, name: str, value: Any) -> CodedMatrix:
        """The matrix had every row had this value, or these values, of one variable."""
        column = np.resize(self.design.variable(name).encode(value), len(self.y))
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


def make_sample(
    formula: str,
    data: Any,
    roles: Roles = Roles(),  # noqa: B008 (frozen)
    positive: object = None,
    baseline: object = None,
) -> Sample:
    """Learn a recipe from `data`, and apply it."""
    source = open_source(data)
    parsed, table, indices = read_for_fit(formula, source, roles)
    written = parsed.outcome
    sources = {name: table[name] for name in columns_in(written.expression)}
    column = outcome_column(written.label, written.expression, sources)
    selection, numbers = _select(table, roles, parsed.predictors, sources, written.label, column)
    rows = selection.rows()
    counts = numbers["counts"][rows] if "counts" in numbers else None

    if roles.trials is None:
        learnt = learn_outcome(written, readings(sources), column, rows, counts, positive, baseline)
        outcome, y = learnt
    elif positive is not None or baseline is not None:
        raise InputError("With trials the event is a success, so leave out positive and baseline.")
    else:
        outcome = successes_outcome(written, readings(sources))
        y = _shares(selection, written.label, column, numbers["trials"])[rows]
        if not y.any() or (y == 1).all():
            first, result = (
                table.place(int(selection.keep.argmax())),
                ("failure", "success")[y[0] > 0],
            )
            raise InputError(
                f"The outcome {written.label!r} has one class: every trial from {first} on is a "
                f"{result}. A model needs both successes and failures."
            )
    if roles.offset is not None and outcome.n_classes > 2:
        raise InputError(f"An offset needs two classes, and {written.label!r} has more.")

    design, observed = learn_design(parsed, table.columns, rows, counts, roles.missing == "impute")
    if indices:
        design = msgspec.structs.replace(
            design, sparse_columns=len(indices), sparse_from_zero=0 in indices
        )
    if not design.intercept and not design.n_columns:
        raise InputError("The formula has neither a predictor nor an intercept.")
    X, unusable = _matrix(design, observed, table, rows, len(y))
    for label, bad in unusable.items():
        first = table.place(int(np.flatnonzero(selection.keep)[bad.argmax()]))
        raise InputError(
            f"{label} has no finite value in {first} ({bad.sum():,} in all). Correct the data "
            "or change the formula: log1p(x), for instance, allows zeros."
        )
    sample = _assemble(design, outcome, roles, X, y, observed, selection, numbers, source.index)
    return replace(sample, notices=(*table.notices, *_notices(sample)))


def new_sample(recipe: Recipe, data: Any) -> Sample:
    """Apply a recipe to other data. Rows that cannot be scored are left out and counted."""
    source = open_source(data)
    given = recipe.roles.columns
    absent = [
        r for r in ("counts", "weights", "cluster") if r in given and not source.has(given[r])
    ]
    missing = "impute" if recipe.design.imputes else "drop"
    roles = msgspec.structs.replace(recipe.roles, missing=missing, **dict.fromkeys(absent))
    design, outcome = recipe.design, recipe.outcome

    kinds = {name: Kind() for role, name in roles.columns.items() if role != "cluster"}
    table = source.read_as(kinds | recipe.scoring_kinds() | outcome.kinds())
    if roles.cluster is not None and roles.cluster not in table.columns:
        table.columns |= source.read([roles.cluster], categorical=[roles.cluster]).columns
    sources = {reading.name: table[reading.name] for reading in outcome.columns}
    column = outcome_column(outcome.label, outcome.expression, sources)
    selection, numbers = _select(
        table, roles, list(design.variables), sources, outcome.label, column
    )
    if roles.trials is None:
        y = outcome.codes(column)
        selection.drop(f"unseen class of {outcome.label}", (y < 0) & ~column.missing)
    else:
        y = _shares(selection, outcome.label, column, numbers["trials"])

    rows = selection.rows()
    observed = {name: values_of(table[name])[rows] for name in design.variables}
    X, unusable = _matrix(design, observed, table, rows, len(y[rows]))
    if unusable:
        positions = np.flatnonzero(selection.keep)
        for label, bad in unusable.items():
            selection.drop(f"no value of {label}", np.isin(np.arange(len(y)), positions[bad]))
        usable = selection.keep[positions]
        X, observed = X[usable], {name: values[usable] for name, values in observed.items()}
    y = y[selection.rows()]
    return _assemble(design, outcome, roles, X, y, observed, selection, numbers, source.index)


def training_sample(recipe: Recipe, data: Any) -> Sample:
    """The rows that the recipe was learnt from, in any order."""
    source = open_source(data)
    for name in recipe.roles.columns.values():
        source.resolve(name)  # none is optional here
    sample = new_sample(recipe, source)
    found = sample.recipe.fingerprint
    if not recipe.fingerprint.matches(found):
        difference = recipe.fingerprint.difference(found) or "its values differ"
        raise InputError(
            f"This is not the data that the model was fitted to: {difference}. "
            "Give the training data here; evaluate() is for new data."
        )
    return replace(sample, recipe=recipe)


def _select(
    table: Table,
    roles: Roles,
    predictors: list[str],
    sources: dict[str, Column],
    label: str,
    outcome: Column,
) -> tuple[Selection, dict[str, Array]]:
    selection = Selection(table)
    # A gap in counts or weights is an error, which `weigh` raises.
    others = [name for name in (roles.trials, roles.offset, roles.cluster) if name is not None]
    needed = {name: table[name] for name in [*sources, *predictors, *others]}
    selection.drop_incomplete(needed, roles.missing, set(predictors).difference(others))
    if all(outcome is not column for column in sources.values()):
        values = values_of(outcome)
        selection.refuse(label, values, outcome.missing, "the outcome must be a finite number")
    return selection, selection.weigh(roles)


def _shares(selection: Selection, label: str, successes: Column, trials: Array) -> Array:
    values = (
        selection.numbers(label, "successes") if isinstance(successes, Factor) else successes.values
    )
    bad = (values < 0) | (values > trials) | (values % 1 != 0)
    selection.refuse(label, values, bad, "successes must be a whole number from 0 to the trials")
    return np.asarray(values / np.where(trials > 0, trials, 1))


def _matrix(
    design: Design, observed: Values, table: Table, rows: Array | slice, n_rows: int
) -> tuple[Any, dict[str, Array]]:
    if design.sparse_columns:
        X = design.sparse_matrix(table.sparse)
        return X if isinstance(rows, slice) else X[rows], {}
    derived = n_rows * (design.n_numeric_columns - len(design.predictors))
    limits.refuse_past(limits.DERIVED_CELLS, derived, "numbers in the design", "Use fewer terms.")
    return design.matrix(fill_gaps(design, observed), n_rows)


def _assemble(
    design: Design,
    outcome: Outcome,
    roles: Roles,
    X: Any,
    y: Array,
    observed: Values,
    selection: Selection,
    numbers: dict[str, Array],
    index: Any,
) -> Sample:
    rows = selection.rows()
    counts, weights, trials, offset = (
        numbers[role][rows] if role in numbers else None
        for role in ("counts", "weights", "trials", "offset")
    )
    if weights is not None:
        weights = weights / weights.max()  # so that their sum cannot overflow
        weights /= np.average(weights, weights=counts)
    others = [] if offset is None else [offset]
    clusters = None
    if roles.cluster is not None:
        labels = values_of(selection.table[roles.cluster])[rows]
        _, clusters, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        others.append(np.bincount(clusters, y + 1.0)[clusters] / np.sqrt(sizes[clusters]))
    if design.sparse_columns:
        others.append(X @ np.sin(np.arange(1.0, design.sparse_columns + 1)))
    values = fill_gaps(design, observed)
    marks = fingerprint(design, values, y, _product(counts, weights, trials), others)
    return Sample(
        Recipe(design, outcome, roles, marks),
        X,
        y,
        counts=counts,
        weights=weights,
        trials=trials,
        offset=offset,
        clusters=clusters,
        rows=np.flatnonzero(selection.keep),
        account=selection.account(),
        notices=tuple(selection.table.notices),
        observed=observed,
        table_index=index,
    )


def _product(*factors: Array | None) -> Array | None:
    given = [factor for factor in factors if factor is not None]
    return reduce(np.multiply, given) if given else None


def _notices(sample: Sample) -> list[str]:
    outcome, notices = sample.outcome, []
    if outcome.pooled:
        notices.append(
            f"The outcome {outcome.label!r} has {len(outcome.pooled) + 1} classes, and "
            f"{outcome.positive!r} is modelled against all the others together. "
            "Leave out positive for a model of every class."
        )
    if sample.counts is not None and (sample.counts % 1).any():
        notices.append(
            f"The counts in {sample.recipe.roles.counts!r} are not all whole numbers. If they are "
            "sampling weights, give them as weights, or the standard errors will be wrong."
        )
    for name, variable in sample.design.variables.items():
        if len(variable.levels) == 1:
            notices.append(
                f"Column {name!r} is {variable.levels[0]!r} in every row used, so it has no effect."
            )
    return notices
