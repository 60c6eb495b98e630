"""The sections of a report on one exposure's effect, led by the estimate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from berkson.assess.subgroups import groups_of
from berkson.errors import InputError
from berkson.manuscript.description import describe
from berkson.manuscript.effects import table
from berkson.manuscript.notes import FIRTH_MARK, WALD_MARK
from berkson.manuscript.sheet import INDENT, Labels
from berkson.model import wording
from berkson.model.model import Model
from berkson.plot.contrasts import contrast
from berkson.plot.effects import MOST_CLASSES, forest_quantity
from berkson.present.cells import brief, format_cell
from berkson.present.records import Column, Estimate, Notice, Table
from berkson.report_page import about_data, opening
from berkson.report_page.layout import Figure, Highlights, Part, Picture, Section, shortened
from berkson.tables.formula.expression import columns_in
from berkson.tables.reading.source import Source
from berkson.tables.sample import Sample

MOST_HIGHLIGHTS = 9
MOST_GROUPS = 6  # of the exposure, in Table 1


def sections(
    model: Model, source: Source, sample: Sample, exposure: str, by: str | Sequence[str] | None
) -> list[Section]:
    design, words = model.design, Labels(None, source)
    effects = replace(table(model, source, crude=True, only=[exposure]), key="effects")
    joint = (names for names in design.term_variables.values() if exposure in names)
    partners = [n for n in dict.fromkeys(n for names in joint for n in names) if n != exposure]
    strata = [name for name in partners if design.variables[name].kind != "number"]
    risks = _risk_parts(model, source, exposure, strata if by is None else by, words)
    others = [words.of(name) for name in design.variables if name != exposure]
    listed = ", ".join(others) if len(others) <= 12 else f"{len(others):,} other variables"
    lead = (
        f"The association of {words.of(exposure)} with {words.of(model.outcome.label)}, "
        f"{f'adjusted for {listed}' if others else 'with no adjustment'}. "
        f"{wording.subject_sentence(model)} {wording.rows_sentence(model)} {model.scale.sentence}"
    )
    caution = (
        "It is the effect of the exposure only if the adjustment removes all confounding, and "
        "includes nothing that the exposure itself affects. The data cannot show that."
    )
    summary: list[Part] = [lead.strip(), *_highlights(model, effects, risks), caution]
    summary += map(Notice, opening.notices(model, sample, ()))
    estimate: list[Part] = [shortened(effects), *_curve(model, exposure, strata)]
    people: list[Part] = [about_data.rows_table(sample), _table_one(sample, exposure, words)]
    return [
        Section("summary", "Summary", summary),
        Section("estimate", "Crude and adjusted", estimate),
        Section("risks", "Standardised risks", risks),
        Section("data", "Participants", people),
    ]


def _highlights(model: Model, effects: Table, risks: Sequence[Part]) -> list[Highlights]:
    """The tables' own text, so that the page gives each estimate one interval."""
    blocks: list[list[Sequence[str]]] = []  # a heading, and the levels indented below it
    for row in effects.rows[: -2 if model.positive is not None else -1]:
        if not row[0].startswith(INDENT):
            blocks.append([])
        blocks[-1].append(row)
    found, adjusted = [], ", adjusted," * (len(model.design.variables) > 1)
    for first, *levels in blocks:
        reference = next((row[0].strip() for row in levels if "Reference" in row), "")
        for row in [row for row in levels if "Reference" not in row] or [first]:
            name = first[0] + f": {row[0].strip()} vs {reference}" * bool(levels)
            for column, cell in zip(effects.columns, row, strict=True):
                if column.label.startswith("Adjusted"):
                    measure = column.label.removeprefix("Adjusted: ").removesuffix(" (95% CI)")
                    found.append(
                        (f"{measure}{adjusted} for {name}", cell.rstrip(WALD_MARK + FIRTH_MARK))
                    )
    overall = next((part for part in risks if isinstance(part, Table)), None)
    if overall is not None and len(overall.rows) == 2:
        (against, *_), (value, _, *cells) = overall.rows
        for column, cell in zip(overall.columns[2:], cells, strict=True):
            name = f"{column.label}, standardised, for {value} vs {against.rpartition(' = ')[2]}"
            found.append((name, format_cell(cell, column.format) or "Not estimable"))
    values = [
        (name, value, f"95% CI {limits.replace(')', '')}" if limits else "")
        for name, cell in found
        for value, _, limits in [cell.partition(" (")]
    ]
    return [Highlights(values)] if len(values) <= MOST_HIGHLIGHTS else []


def _curve(model: Model, exposure: str, strata: list[str]) -> list[Figure]:
    """Only for a number that bends: one ratio tells all of a straight line."""
    variables = model.design.variables
    n_curves = len(model.estimates) * np.prod([len(variables[n].levels) or 2 for n in strata])
    is_straight = [
        f.label for f in model.design.features if exposure in columns_in(f.expression)
    ] == [exposure]
    if variables[exposure].kind != "number" or is_straight or n_curves > MOST_CLASSES:
        return []
    caption = (
        f"The adjusted {forest_quantity(model.scale)} along {exposure}, against its median, with "
        "a pointwise Wald band."
    )
    draw = partial(contrast, model, exposure, None, None, strata, None)
    return [Figure([Picture(draw, (5.6, 3.6), caption)])]


def _risk_parts(
    model: Model, source: Source, exposure: str, by: str | Sequence[str], words: Labels
) -> list[Part]:
    try:
        frames = [model.adjusted_risks(source, exposure)]
    except InputError as error:
        return [f"This model gives none. {error}"]
    frames += [model.adjusted_risks(source, exposure, by=by)] if by else []
    columns = [
        Column("value", "If all had", "text"),
        Column("risk", "Risk", ".1%"),
        Column("difference", "Risk difference (points)", ".1f"),
        Column("ratio", "Risk ratio", ".2f"),
    ]
    if frames[0]["risk"].max() < 0.02:
        columns[1:3] = replace(columns[1], format=".3%"), replace(columns[2], format=".3f")
    parts: list[Part] = [
        f"Each risk is the mean that the model predicts had every row had that value of "
        f"{words.of(exposure)}, with its other variables as they were. If rows were sampled by "
        "their outcome, as in a case-control study, these risks do not apply to any population."
    ]
    titles = {"risks": "Standardised risks", "subgroup_risks": "Within subgroups"}
    for (key, title), frame in zip(titles.items(), frames, strict=False):
        reasons = filter(None, dict.fromkeys(frame.get("reason", ())))
        notes = [f"{frame.attrs['note']} In brackets: 95% intervals by the delta method.", *reasons]
        rows = list(_risk_rows(frame, words, model.positive is None))
        parts.append(shortened(Table(key, title, columns, rows, notes)))
    return parts


def _risk_rows(frame: pd.DataFrame, words: Labels, has_classes: bool) -> Iterator[Sequence[Any]]:
    reference = frame.index.get_level_values(-1)[0]
    for key, row in frame.iterrows():
        values: Any = key if isinstance(key, tuple) else (key,)
        *within, own = (
            f"{words.of(str(name))} = {value if isinstance(value, str) else brief(value)}"
            for name, value in zip(frame.index.names, values, strict=True)
        )
        risk, difference, ratio = (
            Estimate(*(factor * row[kind + end] for end in ("", "_lower", "_upper")))
            for kind, factor in (("risk", 1), ("difference", 100), ("ratio", 1))
        )
        compared = ["Reference"] * 2 if values[-1] == reference else [difference, ratio]
        outcome = f"; risk of {within.pop(0).partition(' = ')[2]}" if has_classes else ""
        yield own + f", where {' and '.join(within)}" * bool(within) + outcome, risk, *compared


def _table_one(sample: Sample, exposure: str, words: Labels) -> Table:
    """Of the rows that the fit used, before any gap was filled."""
    variables = sample.design.variables
    shown = [name for name in variables if name != exposure][: about_data.MOST_VARIABLES]
    frame = pd.DataFrame(index=range(len(sample.y)))
    for name in shown:
        values, levels = sample.observed[name], variables[name].levels
        frame[name] = pd.Categorical.from_codes(values, list(levels)) if levels else values
    codes, names = groups_of(sample.observed[exposure], variables[exposure].levels)
    sizes = np.bincount(codes)
    largest = np.argsort(-sizes, kind="stable")[:MOST_GROUPS]
    kept = np.isin(codes, largest[sizes[largest] >= about_data.FEWEST_TO_DESCRIBE])
    if not variables[exposure].levels:  # bands, as in "age > 30"
        names = [
            f"{exposure} {name}" if name[0] in "(>\N{LESS-THAN OR EQUAL TO}" else name
            for name in names
        ]
    frame[exposure] = pd.Categorical.from_codes(codes, list(names))
    roles = sample.recipe.roles.columns
    weights = " x ".join(roles[role] for role in ("counts", "weights", "trials") if role in roles)
    if weights:
        frame[weights := f"the rows' {weights}"] = sample.case_weights
    labels = {name: words.of(name) for name in variables}
    sheet = describe(
        frame[kept] if kept.any() else frame,
        exposure if kept.any() else None,
        weights or None,
        labels,
    )
    notes = list(sheet.notes)
    if sample.account.n_used < len(sample.y):
        notes.append("The rows that were left out for their groups are included here.")
    if kept.any() and not kept.all():
        notes.append(f"This table leaves out {(~kept).sum():,} rows at rare values of {exposure}.")
    return shortened(replace(sheet, key="characteristics", notes=notes))
