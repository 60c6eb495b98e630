"""Performance within groups of rows, such as each sex or each quarter of the ages."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from berkson.assess.calibration import SMALLEST_GROUP
from berkson.assess.cases import Predictions
from berkson.assess.metrics import point_values, standard_errors, with_intervals
from berkson.engine.arrays import Array
from berkson.present.records import Heading, Table
from berkson.tables.reading.columns import label
from berkson.tables.reading.source import Source
from berkson.tables.recipe.variables import gaps_in, values_of
from berkson.tables.sample import Sample

MOST_GROUPS = 20
MOST_NUMBERS_AS_LEVELS = 10
_NO_SLOPE = "A slope is left blank where the risks may rank a group no better than chance."

Subgroups = tuple[Array, Sequence[str]]  # a code for each row of the sample, and the codes' names


def read_groups(
    source: Source, by: str | Sequence[str] | None, sample: Sample
) -> dict[str, Subgroups]:
    """The groups that the columns `by` make of the sample's rows."""
    groups: dict[str, Subgroups] = {}
    for given in [by] if isinstance(by, str) else by or ():
        if given in sample.observed:  # a predictor, read as the model reads it
            values, levels = sample.observed[given], sample.design.variables[given].levels
        else:
            name = source.resolve(given)
            column = source.read([name])[name]
            values, levels = values_of(column)[sample.rows], column.kind.levels or ()
        groups[given] = groups_of(values, levels)
    return groups


def groups_of(values: Array, levels: Sequence[str]) -> Subgroups:
    codes, names = (values, levels) if levels else _bands(values)
    return np.where(gaps_in(values), len(names), codes), [*names, "(missing)"]


def _bands(values: Array) -> Subgroups:
    """Each distinct number if there are few, and otherwise the quarters."""
    known = values[~np.isnan(values)]
    cuts = np.unique(known)
    if len(cuts) <= MOST_NUMBERS_AS_LEVELS:
        return np.searchsorted(cuts, values), [label(value) for value in cuts.tolist()]
    cuts = np.unique(np.quantile(known, [0.25, 0.5, 0.75], method="lower"))
    middle = (f"({low:.10g}, {high:.10g}]" for low, high in pairwise(cuts))
    names = [f"\N{LESS-THAN OR EQUAL TO} {cuts[0]:.10g}", *middle, f"> {cuts[-1]:.10g}"]
    return np.searchsorted(cuts, values), names


def subgroup_table(
    predictions: Predictions,
    groups: Mapping[str, Subgroups],
    notes: Sequence[str] = (),
    key: str = "subgroups",
    title: str = "Performance by subgroup",
    most: int = MOST_GROUPS,
) -> Table:
    if predictions.is_binary:
        rates = [Heading("observed", "Observed", ".1%"), Heading("predicted", "Predicted", ".1%")]
        last = Heading("calibration_slope", "Calibration slope", ".2f")
    else:
        rates, last = [], Heading("log_loss", "Log loss", ".3f")
    ranking = predictions.views.leading_metric
    auc = Heading(ranking, predictions.views.metrics[ranking].label, ".3f")
    rows, blanks, is_pooled = [], [], False
    for variable, (codes, names) in groups.items():
        shown, has_others = _split(predictions, codes, names, most)
        is_pooled |= has_others
        for name, group in shown:
            cases, values = group.cases, point_values(group)
            estimates = with_intervals(values, standard_errors(group, values), group)
            # Such risks differ mostly by refit, and a refit moves away from the rows it held out.
            if rates and _spans_folds(group) and not estimates[ranking].lower > 0.5:
                values[last.key], blanks = np.nan, [_NO_SLOPE]
            rows.append(
                (
                    f"{variable}: {name}",
                    cases.counts.sum().round(6),
                    *([cases.mean(cases.labels), cases.mean(group.risks)] if rates else []),
                    estimates[ranking],
                    values[last.key],
                )
            )
    columns = [Heading("group", "Group", "text"), Heading("n", "n", "count"), *rates, auc, last]
    are_many = any(len(names) > most for _, names in groups.values())
    pooled = (
        f"A group of fewer than {SMALLEST_GROUP} observations is too small to judge alone, and its "
        "figures could reveal individuals. Such groups"
        + f", and any beyond the {most} largest," * are_many
        + " are pooled as “(others)”, or left out if together they are still too few."
    )
    return Table(key, title, columns, rows, [*notes, *[pooled] * is_pooled, *blanks])


def _spans_folds(group: Predictions) -> bool:
    return group.folds is not None and bool(np.ptp(group.folds) > 0)


def _split(
    predictions: Predictions, codes: Array, names: Sequence[str], most: int
) -> tuple[list[tuple[str, Predictions]], bool]:
    """The groups to show, and whether any were pooled or left out."""
    codes = codes[predictions.cases.rows]
    sizes = np.bincount(codes, predictions.cases.counts).round(6)
    largest = np.sort(np.argsort(-sizes, kind="stable")[:most])
    shown = largest[sizes[largest] >= SMALLEST_GROUP]
    members = [(names[code], np.flatnonzero(codes == code)) for code in shown]
    if (n_others := np.delete(sizes, shown).sum()) >= SMALLEST_GROUP:
        members.append(("(others)", np.flatnonzero(~np.isin(codes, shown))))
    return [(name, predictions.take(rows)) for name, rows in members], bool(n_others)
