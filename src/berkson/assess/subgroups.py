"""Performance within groups of rows, such as each sex or each quarter of the ages."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from berkson.assess.calibration import SMALLEST_GROUP
from berkson.assess.cases import Predictions
from berkson.assess.metrics import describe, point_values, standard_errors, with_interval
from berkson.engine.arrays import Array
from berkson.present.records import Column, Table
from berkson.tables.reading.columns import Factor, Numbers
from berkson.tables.reading.source import Source

MOST_GROUPS = 20
MOST_NUMBERS_AS_LEVELS = 10

Groups = tuple[Array, Sequence[str]]  # a code for each row of the sample, and the codes' names


def read_groups(source: Source, by: str | Sequence[str] | None, rows: Array) -> dict[str, Groups]:
    """The groups that the columns `by` make of the table's `rows`."""
    names = [source.resolve(name) for name in ([by] if isinstance(by, str) else by or ())]
    return {name: _groups_of(source.read([name])[name], rows) for name in names}


def _groups_of(column: Numbers | Factor, rows: Array) -> Groups:
    if isinstance(column, Numbers):
        values = column.values[rows]
        known = values[~np.isnan(values)]
        if len(np.unique(known)) > MOST_NUMBERS_AS_LEVELS:
            cuts = np.unique(np.quantile(known, [0.25, 0.5, 0.75], method="lower"))
            names = [
                f"\N{LESS-THAN OR EQUAL TO} {cuts[0]:.10g}",
                *(f"({low:.10g}, {high:.10g}]" for low, high in pairwise(cuts)),
                f"> {cuts[-1]:.10g}",
            ]
            return _with_missing(np.searchsorted(cuts, values), names, np.isnan(values))
        column = column.as_factor()
    return _with_missing(column.codes[rows], column.levels, column.codes[rows] < 0)


def _with_missing(codes: Array, names: Sequence[str], missing: Array) -> Groups:
    return np.where(missing, len(names), codes), [*names, "(missing)"]


def subgroup_table(
    predictions: Predictions, groups: Mapping[str, Groups], notes: Sequence[str] = ()
) -> Table:
    if predictions.is_binary:
        rates = [Column("observed", "Observed", ".1%"), Column("predicted", "Predicted", ".1%")]
        last = Column("calibration_slope", "Calibration slope", ".2f")
    else:
        rates, last = [], Column("log_loss", "Log loss", ".3f")
    auc = Column("auc", describe("auc", predictions.is_binary).label, ".3f")
    rows = []
    for variable, (codes, names) in groups.items():
        for name, group in _split(predictions, codes, names):
            cases, values = group.cases, point_values(group)
            error = standard_errors(group, values)["auc"]
            rows.append(
                (
                    f"{variable}: {name}",
                    cases.counts.sum().round(6),
                    *([cases.mean(cases.labels), cases.mean(group.risks)] if rates else []),
                    with_interval(values["auc"], error, describe("auc", group.is_binary)),
                    values[last.key],
                )
            )
    columns = [Column("group", "Group", "text"), Column("n", "n", "count"), *rates, auc, last]
    pooled = (
        f"Groups of fewer than {SMALLEST_GROUP}, and those past the largest {MOST_GROUPS}, are "
        "pooled as “(others)”, or left out if still too few."
    )
    return Table("subgroups", "Performance by subgroup", columns, rows, [*notes, pooled])


def _split(
    predictions: Predictions, codes: Array, names: Sequence[str]
) -> Iterator[tuple[str, Predictions]]:
    codes = codes[predictions.cases.rows]
    sizes = np.bincount(codes, predictions.cases.counts).round(6)
    largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
    shown = largest[sizes[largest] >= SMALLEST_GROUP]
    for code in shown:
        yield names[code], predictions.take(np.flatnonzero(codes == code))
    if sizes.sum() - sizes[shown].sum() >= SMALLEST_GROUP:
        yield "(others)", predictions.take(np.flatnonzero(~np.isin(codes, shown)))
