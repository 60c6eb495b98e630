"""A learnt design: it turns variables into the engine's matrix, row by row, learning nothing."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.coded import CodedMatrix, CodedTerm
from berkson.engine.threads import fill_rows
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.definitions import definitions_in, text_of
from berkson.tables.formula.expression import (
    RAW,
    Call,
    Column,
    Operands,
    basis_names,
    columns_in,
    evaluate,
    level_number,
    nodes,
    positions_in,
    sorted_numbers,
)
from berkson.tables.formula.terms import quote_name
from berkson.tables.reading.columns import Factor, Kind
from berkson.tables.recipe.products import Coding, Product, Run
from berkson.tables.recipe.variables import Variable, gaps_in
from berkson.tables.record import Record
from berkson.tables.wording import did_you_mean

Values = Mapping[str, Array]  # by variable: float64 numbers, or codes into its levels


class Feature(Record, frozen=True):
    """Something that terms multiply together. It is categorical if it has a reference level.

    A categorical column takes its levels from its variable; a computed factor lists its own.
    """

    label: str
    expression: Column | Call
    reference: str | None = None
    levels: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()  # the expression's value at each level, unless that is its name

    @property
    def level_numbers(self) -> tuple[float | None, ...]:
        return self.numbers or tuple(map(level_number, self.levels))

    @property
    def is_indicator(self) -> bool:
        return isinstance(self.expression, Call) and self.expression.function == "missing"


class Term(Record, frozen=True):
    """A term of the formula. It has several products only when lower terms are left out."""

    label: str
    products: tuple[Product, ...]

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(label for part in self.products for label in part.features))


class _ColumnNames(Sequence[str]):
    """A wide design's names, each made when it is asked for."""

    def __init__(self, design: "Design") -> None:
        self._design = design

    def __len__(self) -> int:
        return self._design.n_columns

    def __getitem__(self, index: Any) -> Any:
        names = self._design.names_of(np.atleast_1d(range(len(self))[index]))
        return names if isinstance(index, slice) else names[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._design.names_of(np.arange(len(self))))


class Design(Record, frozen=True, dict=True, gc=True):
    """The predictors, and how they become columns."""

    intercept: bool
    imputes: bool
    predictors: tuple[Variable, ...]
    features: tuple[Feature, ...]
    terms: tuple[Term, ...]
    sparse_columns: int = 0  # a LIBSVM file's x1, x2, ... used as they are, in place of terms
    sparse_from_zero: bool = False  # they start at x0

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.predictors}

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """How to read each predictor."""
        return {variable.name: variable.as_kind() for variable in self.predictors}

    @cached_property
    def _features(self) -> dict[str, Feature]:
        return {feature.label: feature for feature in self.features}

    def levels_of(self, feature: Feature) -> tuple[str, ...]:
        if isinstance(feature.expression, Column) and feature.reference is not None:
            return self.variables[feature.expression.name].levels
        return feature.levels

    @cached_property
    def runs(self) -> list[Run]:
        """The products of all the terms, in the order of their columns."""
        runs, width = [], 0
        for term in self.terms:
            for part in term.products:
                runs.append(self.run(term.label, part, width))
                width = runs[-1].stop
        grids = [run for run in runs if len(run.factors) > 1 and not run.part.cells]
        if sum(run.stop - run.start for run in grids) > limits.GRID_COLUMNS:
            widest = max(grids, key=lambda run: run.stop - run.start).term
            groups = ":".join(map(quote_name, self.term_variables[widest]))
            raise InputError(
                f"Too many columns in the design: {width:,}, and the limit is "
                f"{limits.GRID_COLUMNS:,} for crosses such as {widest}. Pass penalty='ridge' "
                "(--penalty), under which only the combinations that occur get a column. Or absorb "
                f"it, as in y ~ x | {groups}, or write (1 | {groups}) for random effects."
            )
        limits.refuse_past(limits.COLUMNS, width, "columns in the design", "Use fewer terms.")
        return runs

    @cached_property
    def _codings(self) -> dict[tuple[str, bool], Coding]:
        """Each factor with and without its reference level, shared by all its terms."""
        codings = {}
        for feature in (feature for feature in self.features if feature.reference is not None):
            label, levels = feature.label, self.levels_of(feature)
            codings[label, True] = Coding.of(label, levels, -1)
            codings[label, False] = Coding.of(label, levels, levels.index(feature.reference))
        return codings

    def run(self, term: str, part: Product, start: int = 0) -> Run:
        factors, bases = [], {}
        for label in part.features:
            feature = self._features[label]
            if feature.reference is None:
                bases[label] = basis_names(feature.expression)
            else:
                factors.append(self._codings[label, label in part.all_levels])
        return Run(term, part, start, tuple(factors), tuple(bases), tuple(bases.values()))

    @cached_property
    def term_columns(self) -> dict[str, range]:
        if self.sparse_columns:
            return {name: range(j, j + 1) for j, name in enumerate(self.column_names)}
        widths = dict.fromkeys((term.label for term in self.terms), 0)
        for run in self.runs:
            widths[run.term] += run.n_codes * run.n_numbers
        edges = pairwise(accumulate(widths.values(), initial=0))
        return dict(zip(widths, starmap(range, edges), strict=True))

    @cached_property
    def n_columns(self) -> int:
        return self.sparse_columns or (self.runs[-1].stop if self.runs else 0)

    @cached_property
    def n_numeric_columns(self) -> int:
        """How many float64 vectors the matrix holds."""
        return sum(run.n_numbers for run in self.runs if run.numbers)

    @cached_property
    def column_names(self) -> Sequence[str]:
        if self.sparse_columns:
            return tuple(f"x{index}" for index in self._sparse_indices)
        if self.is_wide:
            return _ColumnNames(self)
        return tuple(name for run in self.runs for name in run.names())

    @property
    def is_wide(self) -> bool:
        """Whether the columns are too many to name them all unasked."""
        return not self.sparse_columns and self.n_columns > limits.NAMED_COLUMNS

    def names_of(self, columns: Array) -> list[str]:
        """The names of these columns, which are in ascending order."""
        if not self.is_wide:
            return [self.column_names[column] for column in columns.tolist()]
        return [name for run, own in self.by_run(columns) for name in run.names(own)]

    def by_run(self, columns: Array) -> Iterator[tuple[Run, Array]]:
        """The runs that hold these ascending columns, each with its own, counted from its first."""
        edges = columns.searchsorted([0, *(run.stop for run in self.runs)]).tolist()
        for run, (first, last) in zip(self.runs, pairwise(edges), strict=True):
            if first < last:
                yield run, columns[first:last] - run.start

    @cached_property
    def term_variables(self) -> dict[str, tuple[str, ...]]:
        if self.sparse_columns:
            return {name: (name,) for name in self.column_names}
        used = {feature.label: columns_in(feature.expression) for feature in self.features}
        return {
            term.label: tuple(dict.fromkeys(name for f in term.features for name in used[f]))
            for term in self.terms
        }

    @cached_property
    def droppable_terms(self) -> tuple[str, ...]:
        """The terms that no interaction contains."""
        parts = {term.label: set(term.features) for term in self.terms}
        larger = [features for features in parts.values() if len(features) > 1]
        return tuple(
            label
            for label, columns in self.term_columns.items()
            if columns and not any(parts[label] < features for features in larger)
        )

    @cached_property
    def is_stateless(self) -> bool:
        """Whether other rows would teach the same matrix, apart from levels that they lack."""
        return not any(v.imputed or v.is_pooled for v in self.predictors) and not any(
            isinstance(node, Call) and node.learnt
            for feature in self.features
            for node in nodes(feature.expression)
        )

    def filled(self, values: Values) -> Values:
        """`values`, with gaps filled if the design imputes, but for those that indicators mark."""
        if not self.imputes:
            return values
        return {name: self.variables[name].fill(own, gaps_in(own)) for name, own in values.items()}

    def operands(self, values: Values, fill: bool = True) -> Operands:
        """Transforms learn with no `fill` in the gaps that indicators mark."""
        found: dict[str, Array | Factor] = {}
        for v in (self.variables[name] for name in values if name in self.variables):
            own = values[v.name]
            found[v.name] = Factor(own, Kind(v.levels)) if v.levels else own
            if fill and v.has_indicator:
                found |= {v.name: v.unmarked(own), RAW + v.name: own}
        return found

    def matrix(self, values: Values, n_rows: int) -> tuple[CodedMatrix, dict[str, Array]]:
        """The matrix, and for each computed feature that has any, a mask of its unusable rows."""
        return self.encoded(values, n_rows)[:2]

    def encoded(
        self, values: Values, n_rows: int
    ) -> tuple[CodedMatrix, dict[str, Array], dict[str, Array]]:
        """Likewise, and by term a mask of the rows whose combination of levels was never seen."""
        evaluated, unusable = self.evaluated(values)
        unseen: dict[str, Array] = {}
        runs = [run for run in self.runs if run.n_codes or run.part.cells]
        dtype = np.result_type(np.float64, *{column.dtype for column in evaluated.values()})
        numeric = np.empty((sum(run.n_numbers for run in runs if not run.factors), n_rows), dtype)
        numeric_columns: list[int] = []
        coded, later = [], dict[int, Any]()
        for run in runs:
            codes, is_new = run.codes(evaluated) if run.factors else (None, None)
            if is_new is not None and is_new.any():
                unseen[run.term] = is_new | unseen.get(run.term, False)
            for k, column in enumerate(run.numeric_columns(evaluated)):
                position = run.start + k * run.n_codes
                if codes is None:
                    if len(run.numbers) > 1:  # so that only one product is held at a time
                        numeric[len(numeric_columns)] = column
                    else:
                        later[len(numeric_columns)] = column
                    numeric_columns.append(position)
                elif run.n_codes:
                    coded.append(CodedTerm(position, run.n_codes, codes, column))
        fill_rows(numeric, later)
        X = CodedMatrix(numeric.T, np.array(numeric_columns, np.intp), tuple(coded))
        return X, unusable, unseen

    def evaluated(self, values: Values) -> tuple[dict[str, Array], dict[str, Array]]:
        evaluated, unusable = {}, {}
        operands = None
        for feature in self.features:
            if isinstance(feature.expression, Column):
                name = feature.expression.name
                evaluated[feature.label] = self.variables[name].unmarked(values[name])
                continue
            operands = operands or self.operands(values)
            with np.errstate(all="ignore"):
                result = evaluate(feature.expression, operands)
            if feature.reference is None:
                bad = ~np.isfinite(np.atleast_2d(result)).all(axis=0)
            else:
                known = sorted_numbers(feature.numbers or feature.levels)
                result = positions_in(known, result.real)
                bad = result < 0
            evaluated[feature.label] = result
            if bad.any():
                unusable[feature.label] = bad
        return evaluated, unusable

    @property
    def _sparse_indices(self) -> range:
        first = 0 if self.sparse_from_zero else 1
        return range(first, first + self.sparse_columns)

    def sparse_matrix(self, sparse: Any) -> Any:
        """A LIBSVM file is as wide as its highest index. Features new to the model are ignored."""
        if sparse is None:
            raise InputError("This model was fitted to a LIBSVM file, and needs data in that form.")
        if not self.sparse_from_zero and not sparse.indices.all():
            raise InputError(
                "This LIBSVM file numbers its features from 0, but the model's were numbered from "
                "1. Write both files in the same way."
            )
        sparse = sparse[:, self._sparse_indices.start : self._sparse_indices.stop]
        shape = sparse.shape[0], self.sparse_columns
        return type(sparse)((sparse.data, sparse.indices, sparse.indptr), shape=shape)

    def variable(self, name: str) -> Variable:
        if name not in self.variables:
            advice = did_you_mean(name, list(self.variables), "Its variables")
            raise InputError(f"The model does not use {name!r}. {advice}")
        return self.variables[name]

    def matrix_at(self, settings: Mapping[str, Any]) -> CodedMatrix:
        """Rows with these values, and every other variable typical."""
        values = {name: self.variable(name).encode(value) for name, value in settings.items()}
        n_rows = max(map(len, values.values()), default=1)
        for name, variable in self.variables.items():
            value = values[name] if name in values else variable.encode(variable.typical)
            values[name] = np.resize(value, n_rows)
        return self.matrix_or_nan(values, n_rows)

    def matrix_or_nan(self, values: Values, n_rows: int) -> CodedMatrix:
        """The matrix of invented rows. One that is impossible, such as log(-1), holds NaN."""
        matrix, unusable = self.matrix(values, n_rows)
        # Codes cannot hold NaN, and -1 would pass for the reference level.
        factors = [bad for label, bad in unusable.items() if self._features[label].levels]
        if not factors:
            return matrix
        dense = matrix.toarray()
        dense[np.any(factors, axis=0)] = np.nan
        return CodedMatrix(dense, np.arange(self.n_columns))

    def definitions(self) -> list[str]:
        """What a reader needs, beside the coefficients, to work out a score by hand."""
        lines = [line for f in self.features for line in definitions_in(f.label, f.expression)]
        for v in self.predictors if self.imputes else ():
            mark = ", and marked by its indicator or a band of its own" * v.has_indicator
            lines.append(f"A missing {v.name} is replaced by {text_of(v.filler)}{mark}.")
        return lines
