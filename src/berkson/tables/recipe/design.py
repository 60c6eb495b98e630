"""A learnt design: it turns variables into the engine's matrix, row by row, learning nothing."""

from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from itertools import accumulate, pairwise, product, starmap
from typing import Any, NamedTuple

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.coded import CodedMatrix, CodedTerm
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
from berkson.tables.reading.columns import Factor, Kind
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


class Product(Record, frozen=True):
    """Adjacent columns: every product of one column from each feature.

    Factors leave out their reference level, except those in `all_levels`. Factors vary fastest
    (the first fastest of all), so that a row fills one column of each run.
    """

    features: tuple[str, ...]
    all_levels: tuple[str, ...] = ()


class Term(Record, frozen=True):
    """A term of the formula. It has several products only when lower terms are left out."""

    label: str
    products: tuple[Product, ...]

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(label for part in self.products for label in part.features))


class _Coding(NamedTuple):
    label: str
    columns: Array  # by level: its column, or -1; the last entry serves the code -1
    width: int


class _Run(msgspec.Struct, gc=False):
    """A `Product`, worked out."""

    term: str
    part: Product
    factors: tuple[_Coding, ...]
    numbers: tuple[str, ...]
    n_codes: int  # the product of the factors' widths
    n_numbers: int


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
    def _runs(self) -> list[_Run]:
        runs = [self._run(term.label, part) for term in self.terms for part in term.products]
        width = sum(run.n_codes * run.n_numbers for run in runs)
        limits.refuse_past(
            limits.COLUMNS, width, "columns in the design", "Use fewer interactions."
        )
        return runs

    @cached_property
    def _codings(self) -> dict[tuple[str, bool], _Coding]:
        """Each factor with and without its reference level, shared by all its terms."""
        codings = {}
        for feature in (feature for feature in self.features if feature.reference is not None):
            levels = self.levels_of(feature)
            full = np.array([*range(len(levels)), -1], dtype=np.int32)
            reduced = np.insert(np.delete(full, -2), levels.index(feature.reference), -1)
            codings[feature.label, True] = _Coding(feature.label, full, len(levels))
            codings[feature.label, False] = _Coding(feature.label, reduced, len(levels) - 1)
        return codings

    def _run(self, term: str, part: Product) -> _Run:
        factors, numbers, n_codes, n_numbers = [], [], 1, 1
        for label in part.features:
            feature = self._features[label]
            if feature.reference is None:
                numbers.append(label)
                n_numbers *= len(basis_names(feature.expression) or [0])
                continue
            factors.append(self._codings[label, label in part.all_levels])
            n_codes *= factors[-1].width
        return _Run(term, part, tuple(factors), tuple(numbers), n_codes, n_numbers)

    @cached_property
    def term_columns(self) -> dict[str, range]:
        if self.sparse_columns:
            return {name: range(j, j + 1) for j, name in enumerate(self.column_names)}
        widths = dict.fromkeys((term.label for term in self.terms), 0)
        for run in self._runs:
            widths[run.term] += run.n_codes * run.n_numbers
        edges = pairwise(accumulate(widths.values(), initial=0))
        return dict(zip(widths, starmap(range, edges), strict=True))

    @cached_property
    def n_columns(self) -> int:
        return self.sparse_columns or sum(run.n_codes * run.n_numbers for run in self._runs)

    @cached_property
    def n_numeric_columns(self) -> int:
        """How many float64 vectors the matrix holds."""
        return sum(run.n_numbers for run in self._runs if run.numbers)

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        if self.sparse_columns:
            return tuple(f"x{index}" for index in self._sparse_indices)
        return tuple(name for run in self._runs for name in self._names(run))

    def _names(self, run: _Run) -> list[str]:
        part = run.part
        names: dict[str, list[str]] = {}
        for label, columns, _ in run.factors:
            mark = "" if label in part.all_levels else "T."
            coded = zip(self.levels_of(self._features[label]), columns, strict=False)
            names[label] = [f"{label}[{mark}{level}]" for level, column in coded if column >= 0]
        for label in run.numbers:
            basis = basis_names(self._features[label].expression)
            names[label] = [f"{label}[{k}]" for k in basis] if basis else [label]
        if len(names) == 1:
            return names[part.features[0]]
        choices = product(*reversed(names.values()))
        by_label = (dict(zip(reversed(names), chosen, strict=True)) for chosen in choices)
        return [":".join(chosen[label] for label in part.features) for chosen in by_label]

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
        return not any(variable.imputed for variable in self.predictors) and not any(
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
                found |= {v.name: np.where(np.isnan(own), v.typical, own), RAW + v.name: own}
        return found

    def matrix(self, values: Values, n_rows: int) -> tuple[CodedMatrix, dict[str, Array]]:
        """The matrix, and for each computed feature that has any, a mask of its unusable rows."""
        evaluated, unusable = self._evaluate(values)
        runs = [run for run in self._runs if run.n_codes]
        dtype = np.result_type(np.float64, *{column.dtype for column in evaluated.values()})
        numeric = np.empty((sum(run.n_numbers for run in runs if not run.factors), n_rows), dtype)
        numeric_columns: list[int] = []
        coded = []
        position = 0
        for run in runs:
            codes = _joint_codes(run.factors, evaluated) if run.factors else None
            for column in _products([evaluated[label] for label in run.numbers]):
                if codes is None:
                    numeric[len(numeric_columns)] = column
                    numeric_columns.append(position)
                else:
                    coded.append(CodedTerm(position, run.n_codes, codes, column))
                position += run.n_codes
        return CodedMatrix(numeric.T, np.array(numeric_columns, np.intp), tuple(coded)), unusable

    def _evaluate(self, values: Values) -> tuple[dict[str, Array], dict[str, Array]]:
        evaluated, unusable = {}, {}
        operands = None
        for feature in self.features:
            if isinstance(feature.expression, Column):
                own = values[name := feature.expression.name]
                if self.variables[name].has_indicator:
                    own = np.where(np.isnan(own), self.variables[name].typical, own)
                evaluated[feature.label] = own
                continue
            operands = operands or self.operands(values)
            with np.errstate(all="ignore"):
                result = evaluate(feature.expression, operands)
            if feature.reference is None:
                bad = ~np.isfinite(np.atleast_2d(result)).all(axis=0)
            else:
                result = positions_in(
                    sorted_numbers(feature.numbers or feature.levels), result.real
                )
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
        filled = self.predictors if self.imputes else ()
        return lines + [f"A missing {v.name} is replaced by {text_of(v.filler)}." for v in filled]


def _joint_codes(factors: tuple[_Coding, ...], evaluated: Mapping[str, Array]) -> Array:
    joint, stride = factors[0].columns.take(evaluated[factors[0].label]), factors[0].width
    for label, columns, width in factors[1:]:
        codes = columns.take(evaluated[label])
        joint = np.where((joint < 0) | (codes < 0), -1, joint + stride * codes)
        stride *= width
    return joint


def _products(numbers: list[Array]) -> Iterable[Array | None]:
    """Every product of one column from each feature, the first varying fastest."""
    if not numbers or (len(numbers) == 1 and numbers[0].ndim == 1):
        return numbers or [None]
    return map(_product, product(*map(np.atleast_2d, reversed(numbers))))


@np.errstate(all="ignore")
def _product(columns: tuple[Array, ...]) -> Array:
    return reduce(np.multiply, columns)
