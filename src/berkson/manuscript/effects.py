"""`berkson.table`: crude and adjusted effects, or several models', side by side."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from msgspec import structs

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.manuscript import notes as wording
from berkson.manuscript.lines import Line, lines_of
from berkson.manuscript.panels import Key, Panel, lay_out, level_counts
from berkson.manuscript.sheet import (
    MOST_ROWS,
    Labels,
    Sheet,
    check_digits,
    fixed,
    make_sheet,
)
from berkson.model.estimates import changes, coefficients, compared_classes, odds_ratio_label
from berkson.model.fitted import Fitted
from berkson.model.fitting import fit_sample
from berkson.model.imputation.multiple import completed_fits
from berkson.model.imputation.pooling import combined
from berkson.model.labels import feature_name
from berkson.model.wording import is_flat
from berkson.present.cells import decimals, format_cell
from berkson.tables.formula.expression import columns_in
from berkson.tables.opening import open_source
from berkson.tables.reading.source import Source
from berkson.tables.sample import training_sample
from berkson.tables.wording import did_you_mean

LARGEST_RATIO = 1000


def table(
    models: Fitted | Sequence[Fitted] | Mapping[str, Fitted],
    data: Any = None,
    crude: bool = False,
    labels: Mapping[str, str] | None = None,
    digits: int = 2,
    *,
    only: Sequence[str] | None = None,
    per: Mapping[str, float] | None = None,
    level: float = 0.95,
    intervals: str | None = None,
) -> Sheet:
    """Each predictor's effect in one or more models, as a table for a manuscript.

    Args:
        models: A model, a list of them, or a dict by heading.
        data: The training data, for its labels, each level's events, and profile intervals.
        crude: Add each predictor's unadjusted effect, on the rows that the model used.
        labels: Words for a column or a "column=level", in place of the file's.
        digits: Decimal places of the ratios.
        only: The variables to show, such as the exposure. The rest are still adjusted for.
        per: The unit of a number's effect, as in {"age": 10}.
        level: Of the intervals.
        intervals: "wald" or "profile"; the p-values come from the same method.
    """
    check_digits(digits)
    named = _named(models, crude)
    source = None if data is None else open_source(first_table(named.values(), data))
    if crude and source is None:
        raise InputError("Crude effects need the rows, and a model keeps none. Pass the data.")
    if crude and all(model.derivation for model in named.values()):
        raise InputError(
            "A published, recalibrated or shrunk model has no fit of its own to repeat, so it has "
            "no crude effects. Drop crude, or pass a fitted model beside it."
        )
    words, per = Labels(labels, source), _checked_units(per)
    designs = [model.design for model in named.values()]
    variables = list(dict.fromkeys(name for design in designs for name in design.variables))
    words.tell_apart([*variables, *(feature_name(f) for each in designs for f in each.features)])
    for name in [only] if isinstance(only, str) else only or ():
        if name not in variables:
            advice = did_you_mean(str(name), variables, "The predictors are")
            raise InputError(f"only names {name!r}, which no model has. {advice}")
    listed = {name: list(lines_of(model.design, words, per, only)) for name, model in named.items()}
    _check_lines(listed, per)
    if any(not own for own in listed.values()):
        raise InputError(f"A model has none of {only!r} among its predictors. Correct only.")
    lines = [line for own in listed.values() for line in own]
    default = "profile" if source is not None and _can_profile(named.values(), lines) else "wald"

    def panel(name: str, fits: Sequence[tuple[Fitted, list[Line]]], own: Panel) -> Panel:
        cells, notes, heads = dict[Key, list[str]](), list[str](), list[str]()
        for fit, lines in fits:
            heads, found, said = _cells(fit, lines, source, level, intervals, default, digits)
            cells, notes = cells | found, notes + said
        return own._replace(name=name, heads=heads, cells=cells, notes=notes)

    panels: list[Panel] = []
    crudes: list[Panel] = []
    for name, model in named.items():
        is_own = source is not None and not model.derivation
        sample = training_sample(model.recipe, source) if is_own else None
        blank = Panel(name, model, sample, [], {}, [])
        if crude and source is not None and is_own:
            twin = next((each for each in crudes if _is_alike(each.model, model)), None)
            known = twin.cells if twin else {}
            new = [line for line in listed[name] if line[:2] not in known]
            found = panel("Crude", list(_crude_fits(model, data, source, new)), blank)
            if twin:
                twin.cells.update(found.cells)
                twin.notes.extend(found.notes)
            else:
                crudes.append(found)
                panels.append(found)
        panels.append(panel(name, [(model, listed[name])], blank))

    fits = [model for model in named.values() if model.nobs]  # a published model has no rows
    same_rows = all(_same_rows(fits[0], each) for each in fits)
    notes = wording.outcome_notes(named, words, same_rows)
    if crude:
        notes.append(
            wording.CRUDE + wording.CRUDE_STRATA * any(", where " in n.heading for n in lines)
        )
    notes += [wording.CURVES] * any(line.is_point for line in lines)
    notes += wording.method_notes(named, level) + [note for each in panels for note in each.notes]
    weighted = any(model.settings.weights for model in named.values())
    notes += ["Counts are not weighted."] * (weighted and source is not None)
    notes += [wording.FIRST_TABLE] * (first_table(named.values(), data) is not data)
    counts = level_counts(panels, listed) if same_rows else {}
    return make_sheet(wording.title(named, words), lay_out(panels, lines, counts), notes, source)


def first_table(models: Iterable[Fitted], data: Any) -> Any:
    """`data`, unless it is the list of tables behind `pool`. The first holds the model's rows."""
    is_listed = isinstance(data, list | tuple) and len(data) > 0
    return data[0] if is_listed and any(m.pooling and not m.rows.imputed for m in models) else data


def _named(models: Any, crude: bool) -> dict[str, Fitted]:
    if not isinstance(models, Mapping):
        models = list(models) if isinstance(models, list | tuple) else [models]
        alone = "Adjusted" if crude else ""
        models = {f"Model {k}" if models[1:] else alone: m for k, m in enumerate(models, 1)}
    if not models or not all(isinstance(model, Fitted) for model in models.values()):
        raise InputError("table takes what berkson.fit returns: one model, a list or a dict.")
    if any(not model.design.terms or model.design.sparse_columns for model in models.values()):
        raise InputError("A table needs models with named predictors. See model.coefficients().")
    return {str(name): model for name, model in models.items()}


def _checked_units(per: object) -> Mapping[str, float]:
    if not isinstance(per, Mapping | None) or not all(
        isinstance(step, Real) and 0 < float(step) < math.inf for step in (per or {}).values()
    ):
        raise InputError(f"per is {per!r}. Give steps above 0 by name, as in {{'age': 10}}.")
    return per or {}


def _check_lines(listed: Mapping[str, list[Line]], per: Mapping[str, float]) -> None:
    if max(map(len, listed.values())) > MOST_ROWS:
        raise InputError(f"A table has {MOST_ROWS:,} lines at most. See model.odds_ratios().")
    numbers = [line.name for lines in listed.values() for line in lines if not line.text]
    for name in set(per).difference(numbers):
        advice = did_you_mean(str(name), numbers, "Those that are") if numbers else "Drop it."
        raise InputError(f"per names {name!r}, which is not a straight-line term. {advice}")


def _can_profile(models: Iterable[Fitted], lines: list[Line]) -> bool:
    """Every line, and quickly, so that the whole table has one method."""
    moves = (np.count_nonzero(line.difference) for line in lines if line.difference is not None)
    return all(count <= 1 for count in moves) and all(
        model.tests_by_likelihood and model.groups is None for model in models
    )


def _same_rows(first: Fitted, second: Fitted) -> bool:
    return first.recipe.fingerprint.difference(second.recipe.fingerprint) is None


def _is_alike(first: Fitted, second: Fitted) -> bool:
    """Whether two models have the same crude fits, as far as they share predictors."""
    shared = set(first.design.variables) & set(second.design.variables)
    coding = [
        {f for f in model.design.features if shared.intersection(columns_in(f.expression))}
        for model in (first, second)
    ]
    return (
        _same_rows(first, second)
        and replace(first.settings, formula=second.formula) == second.settings
        and first.recipe.grouping == second.recipe.grouping
        and coding[0] == coding[1]
    )


def _crude_fits(
    model: Fitted, data: Any, source: Source, lines: list[Line]
) -> Iterator[tuple[Fitted, list[Line]]]:
    """The model with each predictor's terms alone. It keeps all its variables, and so its rows."""
    tables = source if first_table([model], data) is data else data
    samples = [sample for sample, _ in completed_fits(model, tables)]
    settings, full = replace(model.settings, penalty=None), model.design
    for labels in dict.fromkeys(line.terms for line in lines):
        terms = tuple(term for term in full.terms if term.label in labels)
        design = structs.replace(full, terms=terms, intercept=True)
        columns = [column for label in labels for column in full.term_columns[label]]
        fits = []
        for sample in samples:
            X, _ = design.matrix(sample.values, len(sample.y))
            alone = replace(sample, recipe=structs.replace(sample.recipe, design=design), X=X)
            fits.append(fit_sample(alone, settings, source))
        own = [
            line if line.difference is None else line._replace(difference=line.difference[columns])
            for line in lines
            if line.terms == labels
        ]
        yield combined(fits) if model.pooling else fits[0], own


def _cells(
    model: Fitted,
    lines: list[Line],
    source: Source | None,
    level: float,
    method: str | None,
    default: str,
    digits: int,
) -> tuple[list[str], dict[Key, list[str]], list[str]]:
    """A fit's headings, its cells for each line, and what they need said."""
    is_stored = model.profile is not None and level == 0.95
    if method is None:
        # Wald's intervals fail on the separated data that bring Firth's estimate.
        needs_profile = model.method == "firth" and (is_stored or source is not None)
        method = None if needs_profile else default
    method = method if model.has_errors else None
    found = coefficients(model, None if is_stored else source, level, method, tests=True)
    classes, width, heads = compared_classes(model), 1 + model.has_errors, []
    for k in classes:
        against = f"{model.classes[k]} vs {model.classes[model.outcome.baseline]}: "
        heads += [against * (len(model.estimates) > 1) + odds_ratio_label(found), "p"][:width]
    cells = {line[:2]: ["Reference", ""][:width] * len(classes) for line in lines}
    moving = {
        line[:2]: np.r_[0.0, line.difference] for line in lines if line.difference is not None
    }
    notes = wording.interval_notes(found) if width > 1 else []
    firth = wording.FIRTH_MARK * (model.method == "firth")
    for key, change in zip(moving, changes(found, np.array([*moving.values()])), strict=True):
        cells[key] = []
        for k in classes:
            logs = change.logs[k].copy()
            if len(model.estimates) > 1 and model.baseline is None:  # a penalty has no baseline
                logs[0] -= change.logs[model.outcome.baseline, 0]
            if (
                np.isnan(logs[0])
                or is_flat(model, logs)
                or (np.isinf(logs[0]) and not found.profiled)
            ):
                cells[key] += ["Not estimable", ""][:width]
                notes.append(f"Not estimable: {change.reason or wording.SEPARATED}")
                continue
            is_wald = found.profiled and len(change.columns) > 1
            notes += [wording.WALD] * is_wald + [change.reason]
            notes += [wording.INFINITE] * bool(np.isinf(logs[0]))
            text = _effect_text(model, logs, digits) + firth + wording.WALD_MARK * is_wald
            cells[key] += [text, format_cell(change.tests[k, 1], "p")][:width]
    return heads, cells, notes


def _effect_text(model: Fitted, logs: Array, digits: int) -> str:
    value, lower, upper = model.scale.ratios(logs) if model.scale.ratio else logs
    if not model.scale.ratio or value >= 0.5 * 10**-digits:  # a smaller one is shown as "<0.01"
        digits = decimals((value, lower, upper), digits)

    def text(value: float) -> str:
        if model.scale.ratio and 0 < value < 0.5 * 10**-digits:
            return f"<{fixed(10**-digits, digits)}"
        if model.scale.ratio and LARGEST_RATIO < value < math.inf:
            return f">{LARGEST_RATIO}"
        return "0" if model.scale.ratio and not value else fixed(value, digits)

    has_limits = not np.isnan([lower, upper]).any()
    return f"{text(value)} ({text(lower)} to {text(upper)})" if has_limits else text(value)
