"""A complex survey's design: its description, and its strata, units and domain in a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Literal

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.variance.linearised import Stratified
from berkson.tables.domain import constant_columns
from berkson.tables.groups import Groups, groups_of, read_groups
from berkson.tables.reading.columns import Numbers
from berkson.tables.reading.options import QUANTITY
from berkson.tables.reading.source import Source

_SCALES = (
    "With R replicates it is 1 / R for balanced half-samples, 1 / (R (1 - rho)^2) for Fay's, "
    "(R - 1) / R for the jackknife, 4 / R for successive differences and 1 / (R - 1) for the "
    "bootstrap. The survey's documentation says which."
)


@dataclass(frozen=True, repr=False)
class Survey:
    """How a sample was drawn, for `berkson.fit(survey=...)`. Pass the whole table, not a subset.

    Args:
        weights: The column of sampling weights, or None if they are equal.
        strata: The column that names the strata.
        psu: The column that names each primary sampling unit within its stratum. By default
            every row is one.
        fpc: A column with the stratum's number of units in the population, or the share sampled.
        domain: The subpopulation: a column of 0 and 1, or a condition such as "age >= 20".
        replicates: Columns of replicate weights, each complete, in place of strata and units.
        scale: What the replicates' squared deviations are multiplied by: one number, or one each.
        lonely: For a stratum with one unit: "fail", "certainty" (it adds no variance), or
            "adjust" (it is compared with the mean of the whole sample).
        mse: Measure the replicates from the full sample's estimate, not from their own mean.
    """

    weights: str | None
    strata: str | None = None
    psu: str | None = None
    fpc: str | None = None
    domain: str | None = None
    replicates: tuple[str, ...] = ()
    scale: float | tuple[float, ...] | None = None
    lonely: Literal["fail", "certainty", "adjust"] = "fail"
    mse: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.replicates, str):
            raise InputError("replicates must be a list of the columns of replicate weights.")
        names = () if self.replicates is None else tuple(self.replicates)
        object.__setattr__(self, "replicates", names)
        for name in (self.weights, self.strata, self.psu, self.fpc, self.domain, *names):
            if not isinstance(name, str | None):
                raise InputError(
                    f"A Survey takes the names of columns, not a {type(name).__name__}. Add the "
                    "values to the table as a column, and pass its name."
                )
        if self.lonely not in ("fail", "certainty", "adjust"):
            raise InputError(f"lonely is {self.lonely!r}. Choose from fail, certainty, adjust.")
        if names:
            self._check_replicates()
        elif self.scale is not None or self.mse:
            raise InputError("scale and mse are for replicate weights. Give replicates too.")

    def __repr__(self) -> str:
        values = ((field, getattr(self, field.name)) for field in fields(self))
        given = (f"{field.name}={value!r}" for field, value in values if value != field.default)
        return f"Survey({', '.join(given)})"

    def reserved(self, source: Source) -> tuple[str, ...]:
        """The columns that are predictors only if the formula names them."""
        indicator = self.domain if self.domain and source.has(self.domain) else None
        fixed = () if self.domain is None or indicator else constant_columns(source, self.domain)
        named = self.strata, self.fpc, indicator, *fixed, *self.replicates
        return tuple(name for name in named if name is not None)

    def _check_replicates(self) -> None:
        count = len(self.replicates)
        if self.strata or self.psu or self.fpc:
            raise InputError("Replicate weights stand in for strata, psu and fpc. Drop those.")
        if len(set(self.replicates)) < max(count, 2) or self.weights is None:
            raise InputError("Replicates need two or more different columns, and the weights.")
        if self.scale is None:
            raise InputError(f"Replicate weights need a scale. {_SCALES}")
        scales = np.atleast_1d(np.asarray(self.scale, dtype=object)).tolist()
        if len(scales) not in (1, count) or not all(
            isinstance(each, Real) and 0 < float(each) < math.inf for each in scales
        ):
            raise InputError(f"scale must be one positive number, or {count} of them. {_SCALES}")
        numbers = tuple(map(float, scales))
        object.__setattr__(self, "scale", numbers[0] if len(numbers) == 1 else numbers)


def read_design(survey: Survey, source: Source, rows: Array) -> tuple[Stratified, Array]:
    """The design of the whole table, and the unit of each of the `rows` that are fitted."""
    labels, _ = read_groups(source, [name for name in (survey.strata, survey.psu) if name])
    table = source.load([])
    for name, column in labels.items():
        if column.missing.any():
            raise InputError(
                f"Column {name!r}, {table.place(int(column.missing.argmax()))}: the value is "
                "missing, and every row needs its place in the design. Fill it, or remove rows "
                "that were never sampled."
            )
    units = np.arange(table.n_rows) if survey.psu is None else groups_of([*labels.values()]).codes
    strata = None if survey.strata is None else groups_of([labels[survey.strata]])
    by_row = np.zeros(table.n_rows, np.intp) if strata is None else strata.codes
    of_units = np.empty(units.max() + 1, np.intp)
    of_units[units] = by_row
    sizes = np.bincount(of_units)
    fractions = np.zeros(len(sizes))
    if survey.fpc is not None:
        fractions = _fractions(survey.fpc, source, by_row, sizes)
    present, codes = np.unique(units[rows], return_inverse=True)
    design = Stratified(of_units[present], sizes, fractions, survey.lonely == "adjust")
    if len(design.lonely) and (survey.lonely == "fail" or strata is None):
        raise InputError(_lonely_message(strata, design.lonely))
    return design, codes


def replicate_weights(survey: Survey, source: Source, rows: Array) -> Array:
    """(1 + replicates, rows): the full sample's weights first."""
    assert survey.weights is not None
    return _amounts([survey.weights, *survey.replicates], source, rows)


def _amounts(names: Sequence[str], source: Source, rows: Array) -> Array:
    table, found = source.read(dict.fromkeys(names, QUANTITY)), []
    for name in names:
        if not isinstance(column := table[name], Numbers):
            raise InputError(f"Column {name!r} holds categories, but it must hold numbers.")
        if len(bad := rows[~(column.values[rows] >= 0)]):
            raise InputError(
                f"Column {name!r}, {table.place(int(bad[0]))}: the value is missing or negative, "
                "but it must be a number, zero or more."
            )
        found.append(column.values[rows])
    return np.array(found)


def _fractions(name: str, source: Source, strata: Array, sizes: Array) -> Array:
    """The share of each stratum's units that was sampled."""
    (values,) = _amounts([name], source, np.arange(len(strata)))
    given = values[np.unique(strata, return_index=True)[1]]
    are_counts = bool((given > 1).any())
    for bad, fault in (
        (~np.isclose(values, given[strata], atol=0), "differs from the first in its stratum"),
        ((given < sizes)[strata] & are_counts, "is less than the number of units sampled there"),
    ):
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                f"Column {name!r}, {source.load([]).place(row)}: {values[row]:g} {fault}. Give "
                "each stratum's number of primary units in the population, or the share sampled."
            )
    return np.asarray(sizes / given if are_counts else given)


def _lonely_message(strata: Groups | None, lonely: Array) -> str:
    if strata is None:
        return "The survey has one primary sampling unit, so it has no variance. Check psu."
    others = f" (and so do {len(lonely) - 1:,} more)" if len(lonely) > 1 else ""
    return (
        f"Stratum {strata.names.labels[0][lonely[0]]!r} has one primary sampling unit{others}, so "
        "its variance cannot be measured. If the table is a subset, pass all the rows and a "
        "domain. Otherwise merge it with a similar stratum, or give lonely='certainty' if the "
        "unit was sure to be chosen, or lonely='adjust' for centring it on the overall mean."
    )
