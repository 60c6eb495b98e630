"""The model itself: its effects, its diagnostics and its equation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from berkson.assess.effects import has_risk_intervals, partial_risks
from berkson.assess.groups import kind_name
from berkson.model import grouped, wording
from berkson.model.comparisons import term_tests
from berkson.model.effects import Effect, strongest
from berkson.model.model import Model
from berkson.model.proportional import MOST_CLASSES, nominal_tests
from berkson.model.training import is_infinite
from berkson.plot import effects as plots
from berkson.plot.paths import cross_validation
from berkson.present.records import Document, Heading, Table
from berkson.report_page import about_groups
from berkson.report_page.layout import Figure, Listing, Part, Picture, Section, shortened
from berkson.tables.sample import Sample

DISTRIBUTIONS = {
    "logit": "1 / (1 + exp(\N{MINUS SIGN}{}))",
    "probit": "\N{GREEK CAPITAL LETTER PHI}({}), the standard normal distribution function",
    "cloglog": "1 \N{MINUS SIGN} exp(\N{MINUS SIGN}exp({}))",
}
MOST_THRESHOLDS = 200
MOST_EQUATION_LINES, LARGEST_LINES = 10_000, 100  # past the first, only the second are shown
MOST_PANELS = 9
MOST_PANEL_LEVELS = 12
PANEL = (2.9, 2.3)
# Rows times parameters squared. Beyond these the extra fits would be most of the report's time.
SMALL_ENOUGH_FOR_RATIO_TESTS = 1e7
SMALL_ENOUGH_FOR_SLOPE_TESTS = 5e7
SMALL_ENOUGH_FOR_INFLUENCE = 1e10


def effects_section(
    model: Model, summary: Document, effects: Sequence[Effect], leading: Sequence[str]
) -> Section:
    parts: list[Part] = [wording.method_sentence(model, grouped.describe(model, 0.95).method)]
    if effects:
        parts.append(_forest(model, effects))
    if coefficients := summary.tables.get("coefficients"):
        notes = [note for note in (_baseline_note(model).strip(), *coefficients.notes) if note]
        parts.append(shortened(replace(coefficients, notes=notes)))
    if "thresholds" in summary.tables:
        parts.append(shortened(summary.tables["thresholds"]))
    variables = model.design.variables
    drawable = [
        n for n in leading if n in variables and len(variables[n].levels) <= MOST_PANEL_LEVELS
    ]
    if drawable and not model.is_within_groups:
        parts.append(_partial_effects(model, drawable[:MOST_PANELS]))
    return Section("effects", "Effects of the predictors", parts)


def _baseline_note(model: Model) -> str:
    if len(model.estimates) == 1:
        return ""
    if model.baseline is None:
        return " The class is in brackets. None is a baseline: to compare two, divide their ratios."
    return f" The class in brackets is compared with “{model.baseline}”."


def _forest(model: Model, effects: Sequence[Effect]) -> Figure:
    shown = strongest(effects, plots.MOST_ROWS)
    caption = (
        f"Each point is a predictor's {plots.forest_quantity(model.scale)}. A level is compared "
        "with the reference level, and a number's upper quartile with its lower, or values further "
        "out if those are equal."
    )
    caption += _baseline_note(model)
    if model.scale.sentence:
        caption += f" {model.scale.sentence}"
    if any(len(names) > 1 for names in model.design.term_variables.values()):
        caption += " An effect that depends on other predictors is given at the values named."
    if model.groups is not None:
        same = "in one group" if model.is_within_groups else "whose groups have the same effects"
        caption += f" Each compares rows {same}."
    if model.settings.is_bounded:
        caption += " The effects are bounded, and have no valid intervals."
    elif model.penalty is not None:
        caption += " The penalty shrinks the effects, and they have no valid intervals."
    if len(shown) < len(effects):
        caption += f" These are the strongest {len(shown)} of {len(effects):,}."
    draw = partial(plots.draw_forest, shown, model.scale)
    return Figure([Picture(draw, plots.forest_size(shown, model.scale), caption)])


def _partial_effects(model: Model, names: Sequence[str]) -> Figure:
    ordered = [name for name in model.design.variables if name in names]
    peaks = [np.nanmax(np.array(partial_risks(model, name)[1:]), initial=1e-6) for name in ordered]

    def draw(name: str, ax: Axes) -> None:
        plots.partial_effect(model, name, ax).set_ylim(0, min(1.02, 1.05 * max(peaks)))

    caption = (
        "Each panel shows the risk along one predictor, with the others at their median or "
        "commonest level. A number runs over the middle 95% of its values."
    )
    if model.outcome.ordered:
        caption += " Each line is the risk of an outcome above one cut."
    if model.groups is not None:
        caption += " The risk is averaged over groups."
    if has_risk_intervals(model):
        caption += " Bands and bars are 95% intervals."
    if model.settings.offset is not None:
        caption += " The offset is 0."
    if len(ordered) < (total := len(model.design.variables)):
        caption += f" Of {total:,} predictors, these are the {len(ordered)} strongest that fit."
    return Figure([Picture(partial(draw, name), PANEL, name) for name in ordered], caption)


def diagnostics_section(model: Model, summary: Document, data: Any, sample: Sample) -> Section:
    """`data` is the training data, or None if the report is on other data."""
    fit = summary.tables.get("fit")
    parts: list[Part] = [replace(fit, title="Fit to the training data")] if fit else []
    if model.penalty is not None and model.penalty.tuning is not None:
        caption = "The penalty's strength was chosen by its loss on held-out rows."
        parts.append(Figure([Picture(partial(cross_validation, model), (5.6, 3.8), caption)]))
    if model.penalty is None and not is_infinite(model) and model.design.n_columns:
        work = len(sample.y) * (model.statistics.n_parameters - model.family.n_thresholds) ** 2
        small = work <= SMALL_ENOUGH_FOR_RATIO_TESTS
        parts.append(shortened(term_tests(model, data if small else None, None)))
        if model.pooling or model.groups:  # the checks below are of one table of independent rows
            data = None
        n_thresholds = model.family.n_thresholds
        can_test = data is not None and 1 < n_thresholds < MOST_CLASSES
        if can_test and work * n_thresholds <= SMALL_ENOUGH_FOR_SLOPE_TESTS:
            parts.append(shortened(nominal_tests(model, data)))
        parts.append(_inflation_table(model))
        if data is not None and work <= SMALL_ENOUGH_FOR_INFLUENCE and not model.outcome.ordered:
            parts.append(_influence_table(model, data, sample))
    parts = [part for part in parts if not isinstance(part, Table) or part.rows]
    return Section("diagnostics", "Diagnostics", parts)


def _inflation_table(model: Model) -> Table:
    worst = model.vif().nlargest(10, "gvif_adjusted")
    rows = [(row.Index, row.df, row.gvif_adjusted**2) for row in worst.itertuples()]
    columns = [
        Heading("term", "Term", "text"),
        Heading("df", "df", "count"),
        Heading("vif", "VIF", ",.2f"),
    ]
    note = (
        "These are the largest variance inflation factors (VIF), per degree of freedom. Above 5, a "
        "term overlaps so much with others that its own coefficient is poorly determined."
    )
    return Table("inflation", "Collinearity", columns, rows if len(rows) > 1 else [], [note])


def _influence_table(model: Model, data: Any, sample: Sample) -> Table:
    frame = model.diagnostics(data)
    copies = np.ones(len(frame)) if sample.counts is None else sample.counts
    checks = {
        "Deviance residual beyond ±3": frame["deviance_residual"].abs() > 3,
        "Leverage over 3 times the mean": frame["leverage"]
        > 3 * np.average(frame["leverage"], weights=copies),
        "Cook's distance over 0.5": frame["cooks_distance"] > 0.5,
    }
    rows = [(name, copies @ hits, copies @ hits / copies.sum()) for name, hits in checks.items()]
    columns = [
        Heading("check", "Check", "text"),
        Heading("n", "Observations", "count"),
        Heading("share", "Share", ".1%"),
    ]
    note = "No row is listed here; model.diagnostics(data) gives the values for each."
    return Table("influence", "Unusual observations", columns, rows, [note])


def equation_section(model: Model) -> Section:
    outcome, thresholds = model.outcome, []
    if outcome.ordered:
        formula = DISTRIBUTIONS[model.settings.link].format("z")
        link = (
            f"The probability that {outcome.label} is at most a class is {formula}. "
            "Here z is that class's threshold minus the score."
        )
        thresholds = [Listing(_threshold_lines(model))]
        if outcome.n_classes > MOST_THRESHOLDS + 1:
            link += " Those at the percentiles are listed, and the model's file has them all."
    elif kind_name(model) == "conditional":
        link = (
            f"Were a set to have one row with {outcome.label} = {outcome.positive}, the chance "
            "that it is a given row is exp(its score) over the sum of the set's exp(score). There "
            "is no intercept, and no probability apart from a set."
        )
    elif outcome.n_classes > 2:
        link = "The probability of a class is exp(its score) over the sum of all the exp(score)."
    else:
        is_count = outcome.reason == "successes"
        event = "a success" if is_count else f"{outcome.label} = {outcome.positive}"
        formula = DISTRIBUTIONS[model.settings.link].format("score")
        link = f"The probability of {event} is {formula}."
    if any(feature.reference is not None for feature in model.design.features):
        link += " A column such as group[T.b] is 1 where group is b, and otherwise 0."
    if any(len(term.features) > 1 for term in model.design.terms):
        link += " A colon multiplies two columns."
    if not model.scoring_coef[model.reported & model.is_slope].all():
        link += " Columns with a coefficient of 0 are left out."
    if model.method == "firth" and model.design.intercept:
        link += " The intercept was refitted (FLIC), so it differs from Firth's in the table."
    if is_infinite(model):
        link += (
            " The data are separated: this is the finite part, for the rows that they determine."
            if model.is_within_groups
            else " Very large coefficients stand in for the infinite ones."
        )
    scores = [Listing(list(_score_lines(model, k))) for k in range(len(model.scoring_coef))]
    definitions = [Listing(lines)] if (lines := model.design.definitions()) else []
    parts = [link, *scores, *thresholds, *definitions, *about_groups.equation_parts(model)]
    return Section("equation", "The full equation", parts)


def _threshold_lines(model: Model) -> list[str]:
    values, classes = model.scoring_coef[0, model.n_columns :], model.outcome.classes
    shown = np.arange(len(values))
    if len(values) > MOST_THRESHOLDS:
        totals = np.cumsum(model.statistics.class_totals)
        shown = np.unique(np.searchsorted(totals[:-2] / totals[-1], np.arange(1, 100) / 100))
    return [f"threshold of {classes[k]} = {values[k]:z.12g}" for k in shown]


def _score_lines(model: Model, k: int) -> Iterator[str]:
    intercept, slopes = model.scoring_coef[k, 0], model.scoring_coef[k, 1 : model.n_columns]
    name = "score" if len(model.estimates) == 1 else f"score of {model.outcome.classes[k]}"
    # Twelve digits survive the cancellation between an intercept and columns such as year^2.
    yield f"{name} = {0 if kind_name(model) == 'conditional' else intercept:z.12g}"
    shown = used = np.flatnonzero(slopes)
    if len(used) > MOST_EQUATION_LINES:
        shown = np.sort(used[np.argsort(-np.abs(slopes[used]))[:LARGEST_LINES]])
    for column, slope in zip(model.design.names_of(shown), slopes[shown].tolist(), strict=True):
        yield f"  {'-' if slope < 0 else '+'} {abs(slope):.12g} * {column}"
    if len(shown) < len(used):
        yield f"  + ... {len(used) - len(shown):,} smaller coefficients, which the saved model has"
    if model.settings.offset is not None:
        yield f"  + {model.settings.offset}"
    yield from about_groups.score_lines(model)
