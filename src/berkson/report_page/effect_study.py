"""The sections of a report on one exposure's effect, led by the estimate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from berkson.errors import InputError
from berkson.manuscript.effects import table
from berkson.manuscript.notes import FIRTH_MARK, WALD_MARK
from berkson.manuscript.sheet import INDENT, Labels
from berkson.model import wording
from berkson.model.error_wording import errors_sentence
from berkson.model.labels import partners
from berkson.model.model import Model
from berkson.plot.contrasts import contrast
from berkson.plot.effects import MOST_CLASSES, forest_quantity
from berkson.present.cells import brief, format_cell
from berkson.present.records import Estimate, Heading, Notice, Table
from berkson.report_page import about_data, opening
from berkson.report_page.layout import Figure, Highlights, Part, Picture, Section, shortened
from berkson.tables.formula.expression import columns_in
from berkson.tables.sample import Sample

MOST_HIGHLIGHTS = 9


def sections(
    model: Model,
    data: Any,
    sample: Sample,
    exposure: str,
    by: Any,
    words: Labels,
    labels: Mapping[str, str] | None,
) -> list[Section]:
    design = model.design
    effects = replace(table(model, data, crude=True, labels=labels, only=[exposure]), key="effects")
    strata = [
        name for name in partners(design, exposure) if design.variables[name].kind != "number"
    ]
    risks = _risk_parts(model, data, exposure, strata if by is None else by, words)
    others = [words.of(name) for name in design.variables if name != exposure]
    listed = ", ".join(others) if len(others) <= 12 else f"{len(others):,} other variables"
    lead = (
        f"This page estimates the association of {words.of(exposure)} with "
        f"{words.of(model.outcome.label)}, {f'adjusted for {listed}' if others else 'unadjusted'}. "
        f"{wording.subject_sentence(model)} {wording.rows_sentence(model)} {model.scale.sentence}"
    )
    if model.settings.cov != "model":
        lead = f"{lead.strip()} {errors_sentence(model)}"
    caution = (
        "This is the exposure's effect only if the adjustment removes all confounding, and "
        "includes nothing that the exposure itself affects. The data cannot show that."
    )
    summary: list[Part] = [lead.strip(), *_highlights(model, effects, risks), caution]
    summary += map(Notice, opening.notices(model, sample, ()))
    estimate: list[Part] = [shortened(effects), *_curve(model, exposure, strata)]
    return [
        Section("summary", "Summary", summary),
        Section("estimate", "Crude and adjusted", estimate),
        Section("risks", "Standardised risks", risks),
        about_data.by_exposure(sample, exposure, words),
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
        f"The curve is the adjusted {forest_quantity(model.scale)} for each value of {exposure} "
        "against its median. The band holds Wald's 95% interval at each value."
    )
    draw = partial(contrast, model, exposure, None, None, strata, None)
    return [Figure([Picture(draw, (5.6, 3.6), caption)])]


def _risk_parts(
    model: Model, data: Any, exposure: str, by: str | Sequence[str], words: Labels
) -> list[Part]:
    try:
        frames = [model.adjusted_risks(data, exposure)]
    except InputError as error:
        return [f"This model gives no standardised risks. {error}"]
    frames += [model.adjusted_risks(data, exposure, by=by)] if by else []
    columns = [
        Heading("value", "If all had", "text"),
        Heading("risk", "Risk", ".1%"),
        Heading("difference", "Risk difference (points)", ".1f"),
        Heading("ratio", "Risk ratio", ".2f"),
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
        notes = [
            frame.attrs["note"],
            "The brackets hold 95% intervals, by the delta method.",
            *reasons,
        ]
        rows = list(_risk_rows(frame, words, model.positive is None))
        parts.append(shortened(Table(key, title, columns, rows, notes)))
    return parts


def _risk_rows(frame: pd.DataFrame, words: Labels, has_classes: bool) -> Iterator[Sequence[Any]]:
    reference = frame.index.get_level_values(-1)[0]
    for key, row in frame.iterrows():
        values: Any = key if isinstance(key, tuple) else (key,)
        *within, own = (
            f"{words.of(str(name))} = "
            + words.level(str(name), value if isinstance(value, str) else brief(value))
            for name, value in zip(frame.index.names, values, strict=True)
        )
        risk, difference, ratio = (
            Estimate(*(factor * row[kind + end] for end in ("", "_lower", "_upper")))
            for kind, factor in (("risk", 1), ("difference", 100), ("ratio", 1))
        )
        compared = ["Reference"] * 2 if values[-1] == reference else [difference, ratio]
        outcome = f"; risk of {within.pop(0).partition(' = ')[2]}" if has_classes else ""
        yield own + f", where {' and '.join(within)}" * bool(within) + outcome, risk, *compared
