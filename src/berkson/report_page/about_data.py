"""The rows that were used, and their characteristics by outcome or by exposure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from berkson.assess.assessment import cases_of
from berkson.assess.cases import Cases
from berkson.assess.subgroups import groups_of
from berkson.assess.views import ONE_VIEW, Views
from berkson.engine.arrays import Array
from berkson.manuscript.description import Characteristic, tabulate
from berkson.manuscript.sheet import INDENT, Labels, make_sheet
from berkson.present.records import Heading, Table
from berkson.report_page.layout import Section, shortened
from berkson.tables.recipe.variables import Variable
from berkson.tables.sample import Sample

MOST_VARIABLES = 40
MOST_LEVELS = 12
MOST_GROUPS = 6
FEWEST_TO_DESCRIBE = 5  # the quartiles of fewer would be individuals' own values


def by_outcome(sample: Sample, views: Views, leading: Sequence[str], words: Labels) -> Section:
    cases, outcome, parts = cases_of(sample, views), sample.outcome, [rows_table(sample)]
    is_clear = outcome.values_are == "text" or views.is_merged
    heads = [name if is_clear else f"{outcome.label} = {name}" for name in views.classes]
    heads = heads if len(heads) <= MOST_GROUPS else []
    if sample.design.variables:
        names = list(dict.fromkeys([*leading, *sample.design.variables]))
        table = _characteristics(sample, cases, names, outcome.label, cases.labels, heads, words)
        parts.append(table)
    return Section("data", "Data", parts)


def by_exposure(sample: Sample, exposure: str, words: Labels) -> Section:
    cases, levels = cases_of(sample, ONE_VIEW), sample.design.variables[exposure].levels
    codes, values = groups_of(sample.observed[exposure], levels)
    sign = " " if "\N{LESS-THAN OR EQUAL TO}" in values[0] and not levels else " = "
    heads = [words.level(exposure, value) for value in values]
    heads = [text if text[:1].isalpha() else exposure + sign + text for text in heads]
    names = [name for name in sample.design.variables if name != exposure]
    table = _characteristics(sample, cases, names, exposure, codes[cases.rows], heads, words)
    return Section("data", "Participants", [rows_table(sample), shortened(table)])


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
        notes.append(f"Only the {MOST_VARIABLES} commonest reasons, and columns, are listed.")
    columns = [Heading("step", "", "text"), Heading("rows", "", "count")]
    return Table("rows", "Rows used and left out", columns, rows, [*notes, *sample.notices])


def _characteristics(
    sample: Sample,
    cases: Cases,
    names: Sequence[str],
    by: str,
    codes: Array,
    heads: Sequence[str],
    words: Labels,
) -> Table:
    """Table 1 of the first `names`, before any gap was filled. `codes` index the `heads`."""
    sizes = np.bincount(codes, cases.counts)[: len(heads)]
    largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
    largest = largest[sizes[largest] >= FEWEST_TO_DESCRIBE]
    groups = {heads[code]: codes == code for code in largest} if len(largest) > 1 else {}
    counts = cases.counts * (np.isin(codes, largest) if groups else 1)
    shown = set(names[:MOST_VARIABLES])
    columns = {
        name: _with_few_levels(variable, sample.observed[name][cases.rows], cases.mass)
        for name, variable in sample.design.variables.items()
        if name in shown
    }
    weighted_by = "the sampling weights" if np.ptp(cases.weights) else None
    grid, notes = tabulate(
        columns, groups, len(groups), words, counts, cases.mass, weighted_by, 1, FEWEST_TO_DESCRIBE
    )
    if weighted_by:
        del grid[2]  # their sum says nothing, as the fit rescaled them
    if len(shown) < len(names):
        notes.append(f"The table shows {len(shown)} of the {len(names):,} predictors.")
    if sample.account.n_used < len(sample.y):
        notes.append("The rows that were left out for their groups are included here.")
    if lost := (cases.counts - counts).sum():
        notes.append(f"This table leaves out {lost:,.0f} observations at rare values of {by}.")
    title = "Characteristics" + f" by {words.of(by)}" * bool(groups)
    return replace(make_sheet(title, grid, notes, None), key="characteristics")


def _with_few_levels(variable: Variable, values: Array, mass: Array) -> Characteristic:
    """The commonest levels that occur, and one for all the others."""
    if not variable.levels:
        return Characteristic(values, (), variable.unit)
    sizes = np.bincount(values + 1, mass)[1:]
    kept = np.sort(np.argsort(-sizes, kind="stable")[: min(MOST_LEVELS, np.count_nonzero(sizes))])
    codes = np.where(np.isin(values, kept), np.searchsorted(kept, values), len(kept))
    others = np.count_nonzero(sizes) - len(kept)
    names = [variable.levels[code] for code in kept] + [f"({others:,} more)"] * bool(others)
    return Characteristic(np.where(values < 0, -1, codes), names)
