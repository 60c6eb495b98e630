"""The rows that were used, and the predictors by outcome."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from berkson.assess.assessment import cases_of
from berkson.assess.cases import Cases
from berkson.assess.views import Views
from berkson.engine.arrays import Array
from berkson.engine.storage.quantiles import quantiles
from berkson.present.cells import brief, format_cell
from berkson.present.records import Column, Labelled, Table
from berkson.report_page.layout import Part, Section
from berkson.tables.recipe.variables import Variable, gaps_in
from berkson.tables.sample import Sample

MOST_VARIABLES = 40
MOST_LEVELS = 12
MOST_CLASSES = 5
FEWEST_TO_DESCRIBE = 5  # the quartiles of fewer would be individuals' own values
INDENT = "\N{EM SPACE}"


def section(sample: Sample, views: Views, leading: Sequence[str]) -> Section:
    parts: list[Part] = [rows_table(sample)]
    if sample.design.variables:
        parts.append(_predictor_table(sample, views, leading))
    return Section("data", "Data", parts)


def rows_table(sample: Sample) -> Table:
    account = sample.account
    reasons = sorted(account.left_out.items(), key=lambda pair: -pair[1])
    filled = sorted(account.imputed.items(), key=lambda pair: -pair[1])
    done = "missing" if any(v.missing_as for v in sample.design.predictors) else "imputed"
    rows = [
        ("Read", account.n_read),
        ("Left out", account.n_read - account.n_used),
        *((f"{INDENT}{reason}", n) for reason, n in reasons[:MOST_VARIABLES]),
        ("Used", account.n_used),
        *((f"{INDENT}with {name} {done}", n) for name, n in filled[:MOST_VARIABLES]),
    ]
    notes = ["A row may be left out for several reasons."] * (len(reasons) > 1)
    if max(len(reasons), len(filled)) > MOST_VARIABLES:
        notes.append(f"Only the {MOST_VARIABLES} commonest entries of a kind are listed.")
    columns = [Column("step", "", "text"), Column("rows", "", "count")]
    return Table("rows", "Rows used and left out", columns, rows, [*notes, *sample.notices])


def _predictor_table(sample: Sample, views: Views, leading: Sequence[str]) -> Table:
    cases, outcome, variables = cases_of(sample, views), sample.outcome, sample.design.variables
    notes = ["Median (quartiles) for numbers, and count (share of the column) for categories."]
    groups = {"all": ("All", cases)}
    if len(views.classes) <= MOST_CLASSES:
        for label, name in enumerate(views.classes):
            is_clear = outcome.values_are == "text" or views.is_merged
            heading = name if is_clear else f"{outcome.label} = {name}"
            groups[f"class:{name}"] = heading, cases.take(np.flatnonzero(cases.labels == label))
    else:
        notes.append(f"With {outcome.n_classes:,} classes, only their total is shown.")
    shown = set(list(dict.fromkeys([*leading, *variables]))[:MOST_VARIABLES])
    if len(shown) < len(variables):
        notes.append(
            f"The {len(shown)} of {len(variables):,} predictors with the strongest effects."
        )
    if sample.account.n_used < len(sample.y):
        notes.append("The rows that were left out for their groups are included here.")
    if sample.weights is not None:
        notes.append("Counts are of observations; shares and quartiles use the sampling weights.")
    members = [group for _, group in groups.values()]
    rows: list[Sequence[Any]] = [("Observations", *(group.counts.sum() for group in members))]
    for name in filter(shown.__contains__, variables):
        rows += _variable_rows(variables[name], sample.observed[name], members)
    columns = [Column(key, label, "count") for key, (label, _) in groups.items()]
    columns.insert(0, Column("predictor", "Predictor", "text"))
    title = f"Predictors by {outcome.label}" if len(groups) > 1 else "Predictors"
    return Table("predictors", title, columns, rows, notes)


def _variable_rows(
    variable: Variable, values: Array, groups: Sequence[Cases]
) -> Iterator[Sequence[Any]]:
    gaps = gaps_in(values)
    if variable.kind == "number":
        yield variable.name, *(_quartiles(group, values) for group in groups)
    elif variable.kind == "binary":
        yield variable.name, *(_share(group, values == 1) for group in groups)
    else:
        yield variable.name, *[None] * len(groups)
        known = groups[0].take(np.flatnonzero(~gaps[groups[0].rows]))
        sizes = np.bincount(values[known.rows], known.mass, len(variable.levels))
        commonest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_LEVELS])
        for code in (code for code in commonest if variable.levels[code] != variable.missing_as):
            yield INDENT + variable.levels[code], *(_share(g, values == code) for g in groups)
        if others := len(variable.levels) - len(commonest):
            rest = ~gaps & ~np.isin(values, commonest)
            yield f"{INDENT}({others:,} more)", *(_share(group, rest) for group in groups)
    if gaps.any():
        yield f"{INDENT}(missing)", *(_share(group, gaps) for group in groups)


def _quartiles(group: Cases, values: Array) -> Labelled | None:
    known = group.take(np.flatnonzero(~np.isnan(values[group.rows])))
    if known.counts.sum() < FEWEST_TO_DESCRIBE:
        return None
    points = quantiles(values[known.rows], (0.5, 0.25, 0.75), known.mass).tolist()
    median, first, third = map(brief, points)
    return Labelled(points[0], f"{median} ({first} to {third})")


def _share(group: Cases, hits: Array) -> Labelled | None:
    if not len(group):
        return None
    count = float(group.counts @ hits[group.rows])
    return Labelled(count, f"{format_cell(count, 'count')} ({group.mean(hits[group.rows]):.0%})")
