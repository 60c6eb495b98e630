"""A model's results, as one document for people and one dictionary for programs."""

import math
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.contrasts import NO_VARIANCE
from berkson.model import grouped, wording
from berkson.model.comparisons import ratio_test, term_tests, wald_test
from berkson.model.effects import iqr_table
from berkson.model.error_wording import errors_content, f_note
from berkson.model.estimates import (
    Coefficients,
    coefficients,
    odds_ratio_label,
    reason_notes,
    with_level,
)
from berkson.model.fitted import Fitted
from berkson.model.labels import Meaning, column_meanings, unit_text
from berkson.model.ordinal_scoring import declared
from berkson.present.cells import format_cell
from berkson.present.records import (
    Block,
    Document,
    Estimate,
    Heading,
    Labelled,
    Notice,
    Table,
    json_ready,
)

MOST_PENALISED_ROWS = 100
MOST_THRESHOLDS_SHOWN = 12
_ROW_COUNTS = ("n_read", "n_used", "left_out", "imputed")
_READABLE = (0.01, math.log(100))  # the sizes of log ratio that need no other unit
_NOT_ALONE = "A column that never changes without an aliased one has no effect of its own."


def summarise(model: Fitted, data: Any, level: float) -> Document:
    found = coefficients(model, data, level, tests=True)
    groups = grouped.describe(model, level)
    blocks: list[Block] = [
        wording.event_sentence(model),
        *map(Notice, model.notices),
        *([wording.rows_sentence(model)] if model.nobs else []),
        wording.method_sentence(model, groups.method),
        coefficient_table(found),
        threshold_table(found),
        *groups.tables,
    ]
    if model.reported[:, : model.n_columns].sum() <= MOST_PENALISED_ROWS or model.has_errors:
        blocks.append(iqr_table(found))
    if data is not None and model.has_errors:
        blocks.append(term_tests(model, data, None))
    blocks += _overall_test(model) if model.pooling else [fit_table(model)]
    return Document([block for block in blocks if not isinstance(block, Table) or block.rows])


def coefficient_table(found: Coefficients) -> Table:
    model = found.model
    if not model.has_errors:
        return _penalised_table(model)
    rows, reasons, is_estimable = list[tuple[Any, ...]](), [], model.is_estimable
    places, scale = np.argwhere(model.reported[:, : model.n_columns]).tolist(), model.scale
    terms, meanings = _terms(model)
    for name, meaning, (k, column) in zip(terms, meanings, places, strict=True):
        estimate, se, _, p = found.values[:4, k, column].tolist()
        shown: Any = estimate
        is_blank = column and not is_estimable[column]
        if math.isnan(estimate):
            aliased = column and model.design.column_names[column - 1] in model.aliased
            shown = Labelled(estimate, "aliased" if aliased else "either sign")
        elif math.isfinite(estimate) and math.isnan(se):
            reasons.append((name.label, NO_VARIANCE))
        elif is_blank:
            reasons.append((name.label, _NOT_ALONE))
        logs = found.values[[0, 4, 5], k, column]
        if is_blank or (scale.ratio and (not column or wording.is_flat(model, logs))):
            logs = logs * np.nan
        rows.append((name, shown, se, p, _effect(model, logs, meaning)))
        if model.pooling:
            rows[-1] += (float(found.of_pooling["fmi"][k, column]),)
    columns = [
        Heading("term", "Term", "text"),
        Heading("estimate", "Estimate"),
        Heading("se", "SE"),
        Heading("p", "p", "p"),
        Heading(scale.key, odds_ratio_label(found)),
        *[Heading("fmi", "FMI", ".3f")] * bool(model.pooling),
    ]
    notes = [*_reading_notes(model, meanings), *_coefficient_notes(found), *reason_notes(reasons)]
    return Table("coefficients", "Coefficients", columns, rows, notes)


def _terms(
    model: Fitted, chosen: Array | slice = slice(None)
) -> tuple[list[Labelled], list[Meaning]]:
    """Each coefficient's name, for programs and for people, and what its column means."""
    rows, places = (each[chosen] for each in np.nonzero(model.reported[:, : model.n_columns]))
    columns = np.unique(places[places > 0])
    described = model.design.names_of(columns - 1), column_meanings(model.design, columns - 1)
    by_column = dict(zip(columns.tolist(), zip(*described, strict=True), strict=True))
    terms, meanings = [], []
    for k, column in zip(rows.tolist(), places.tolist(), strict=True):
        name, meaning = by_column.get(column, ("Intercept", Meaning("Intercept")))
        own = [model.outcome.classes[k]] * (len(model.estimates) > 1)
        label = "".join(f"[{each}] " for each in own) + meaning.label
        terms.append(Labelled(":".join([*own, name]), label))
        meanings.append(meaning)
    return terms, meanings


def _effect(model: Fitted, logs: Array, meaning: Meaning) -> Estimate | Labelled:
    """A coefficient's ratio. People read it for another unit, or not at all, where one misleads."""
    if model.scale.ratio is None:
        return Estimate(*logs.tolist())
    ratio = Estimate(*model.scale.ratios(logs).tolist())
    if not meaning.has_ratio:
        return Labelled(ratio, "")
    if meaning.unit == 1 or not np.isfinite(logs[0]) or _READABLE[0] < abs(logs[0]) < _READABLE[1]:
        return ratio
    rescaled = Estimate(*model.scale.ratios(logs * meaning.unit).tolist())
    return Labelled(ratio, f"{format_cell(rescaled)} per {unit_text(meaning.unit)}")


def _reading_notes(model: Fitted, meanings: list[Meaning]) -> list[str]:
    ratio, notes = model.scale.ratio, []
    if ratio and not all(meaning.has_ratio for meaning in meanings):
        notes.append(
            f"A column that never changes alone, as in a spline or polynomial, has no {ratio} "
            "of its own. model.contrast compares any two values."
        )
    if ratio and any(meaning.is_interaction and meaning.has_ratio for meaning in meanings):
        notes.append(f"A term marked x is an interaction, and its figure is a ratio of {ratio}s.")
    return notes


def threshold_table(found: Coefficients) -> Table:
    """An ordinal model's cut points: of very many, those at each tenth of the rows."""
    model = found.model
    count = model.family.n_thresholds
    names = model.names if count else []
    shown = np.arange(count)
    notes = [
        f"A threshold, minus the sum of each coefficient times its column, is the "
        f"{model.scale.score} of {model.outcome.label} being in the lower class or below."
    ]
    if count > MOST_THRESHOLDS_SHOWN:
        shares = np.cumsum(model.statistics.class_totals) / sum(model.statistics.class_totals)
        shown = np.unique(np.searchsorted(shares, np.arange(1, 10) / 10).clip(max=count - 1))
        notes.append(f"These are {len(shown)} of {count:,}, at the deciles; model.coef has all.")
    if found.profiled:
        notes.append("The thresholds' intervals are Wald's.")
    if model.has_errors and not model.has_joint_covariance and model.settings.cov != "model":
        notes.append("With so many thresholds, they are given no robust errors.")
    values = found.values[:, 0, model.n_columns + shown].T.tolist()
    rows = [
        (names[k - count], Estimate(estimate, lower, upper), se)[: 2 + model.has_errors]
        for k, (estimate, se, _, _, lower, upper) in zip(shown.tolist(), values, strict=True)
    ]
    columns = [
        Heading("threshold", "Between", "text"),
        Heading("estimate", with_level(found, "Cut point")),
        Heading("se", "SE"),
    ]
    return Table("thresholds", "Thresholds", columns[: 2 + model.has_errors], rows, notes)


def fit_table(model: Fitted) -> Table:
    r2 = model.pseudo_r2
    weighted = model.settings.weights is not None
    rows = [
        ("loglik", "Weighted log-likelihood" if weighted else "Log-likelihood", model.loglik),
        ("penalised_loglik", "Penalised log-likelihood", model.statistics.penalised_loglik),
        ("deviance", "Deviance", model.deviance),
        ("null_deviance", "Null deviance", model.null_deviance),
        ("dispersion", "Pearson's dispersion", model.statistics.dispersion),
        ("aic", "AIC", model.aic),
        ("bic", "BIC", model.bic),
        ("mcfadden_r2", "McFadden's R2", r2["mcfadden"]),
        ("nagelkerke_r2", "Nagelkerke's R2", r2["nagelkerke"]),
    ]
    shown = [
        (Labelled(key, label), Labelled(value, format_cell(value, ",.3f")))
        for key, label, value in rows
        if value is not None and not math.isnan(value)
    ]
    columns = [Heading("statistic", "", "text"), Heading("value", "")]
    return Table("fit", "Fit", columns, shown, _overall_test(model))


def as_dict(model: Fitted, data: Any, level: float) -> dict[str, Any]:
    names = model.names
    found = coefficients(model, data, level)
    by_name = [
        dict(zip(names, row.tolist(), strict=True)) for row in found.values[:, model.reported]
    ]
    separation = model.separation and {
        "complete": model.separation.complete,
        "rows": model.separation.n_rows,
        "terms": wording.separating_columns(model.design, model.separation),
    }
    content: dict[str, Any] = {
        "positive": model.positive,
        "classes": model.classes,
        "baseline": model.baseline,
        "order": declared(model.outcome).values if model.outcome.ordered else None,
        "thresholds": names[len(names) - model.family.n_thresholds :],
        "link": model.settings.link,
        "ratio": model.scale.ratio and {"name": model.scale.ratio, "sign": model.scale.sign},
        "information": model.information if model.has_errors else None,
        "formula": model.formula,
        "method": model.method,
        "nobs": model.nobs,
        "rows": {key: getattr(model.rows, key) for key in _ROW_COUNTS},
        **dict(zip(("coef", "se", "z", "p", "lower", "upper"), by_name, strict=True)),
        **{
            key: dict(zip(names, values[model.reported].tolist(), strict=True))
            for key, values in found.of_pooling.items()
        },
        **({"imputations": model.pooling.imputations} if model.pooling else {}),
        "level": level,
        "intervals": ("profile" if found.profiled else "wald") if model.has_errors else None,
        "cov": model.settings.cov if model.has_errors else None,
        **({"derivation": model.derivation} if model.derivation else {}),
        **errors_content(model),
        "strength": model.penalty and model.penalty.strength,
        "loglik": model.loglik,
        "null_loglik": model.null_loglik,
        "deviance": model.deviance,
        "null_deviance": model.null_deviance,
        "df_resid": model.df_resid if model.has_errors else None,
        "aic": model.aic,
        "bic": model.bic,
        "pseudo_r2": model.pseudo_r2,
        "aliased": model.aliased,
        "separation": separation,
        "notices": model.notices,
        **grouped.describe(model, level).content,
    }
    if data is not None and model.has_errors:
        content["term_tests"] = term_tests(model, data, None).records()
    return {key: json_ready(value) for key, value in content.items()}


def _penalised_table(model: Fitted) -> Table:
    reported, scale = model.reported[:, : model.n_columns], model.scale
    values, slope = model.estimates[:, : model.n_columns][reported], np.nonzero(reported)[1] > 0
    kept = np.flatnonzero((values != 0) | ~slope | model.settings.is_bounded)
    notes = []
    if zeros := len(values) - len(kept):
        notes.append(f"{zeros:,} of {slope.sum():,} coefficients are 0, and are not shown.")
    if len(kept) > MOST_PENALISED_ROWS:
        notes.append(f"Of {len(kept):,}, the largest are shown; model.coef has them all.")
        largest = np.argpartition(-np.abs(values[kept]), MOST_PENALISED_ROWS)
        kept = np.sort(kept[largest[:MOST_PENALISED_ROWS]])
    terms, meanings = _terms(model, kept)
    notes[:0] = _reading_notes(model, meanings)
    width = 3 if scale.ratio else 2
    logs, rows = np.where(slope, values, np.nan), []
    for i, term, meaning in zip(kept.tolist(), terms, meanings, strict=True):
        cell = _effect(model, logs[i] * np.array([1, np.nan, np.nan]), meaning)
        plain: Any = cell.value  # with no limits, which a penalty lacks
        shown = Labelled(plain.value, cell.label) if isinstance(cell, Labelled) else plain
        rows.append((term, float(values[i]), shown)[:width])
    columns = [
        Heading("term", "Term", "text"),
        Heading("estimate", "Estimate"),
        Heading(scale.key, (scale.ratio or "").capitalize()),
    ]
    return Table("coefficients", "Coefficients", columns[:width], rows, notes)


def _coefficient_notes(found: Coefficients) -> list[str]:
    model = found.model
    if model.pooling:
        return ["FMI is the fraction of missing information: the share of precision lost to gaps."]
    if model.method != "firth":
        return [wording.interval_sentence(model, found.profiled)]
    notes = []
    if found.profiled:
        notes.append("Intervals and p-values are from the profile penalised likelihood.")
        if np.isnan(found.values[3:, model.reported & np.isfinite(model.estimates)]).any():
            notes.append(
                "Blanks are where a profile did not converge, or passed over a higher peak than "
                "the estimate's. With so many terms for these data, a penalty is the safer fit."
            )
    elif model.settings.cov == "model":
        notes.append("Intervals and p-values are Wald's. summary(data) gives better ones, slowly.")
    if model.design.intercept:
        intercepts = ", ".join(map(format_cell, model.scoring_coef[model.reported[:, 0], 0]))
        notes.append(f"For predictions, the intercept is {intercepts}.")
    return notes


def _overall_test(model: Fitted) -> list[str]:
    if not model.has_errors or model.method == "firth":
        return []
    name, found = "Wald", wald_test(model, model.is_slope)
    # The null model of absorbed or random effects lacks those too.
    if model.tests_by_likelihood and grouped.null_model_keeps_groups(model):
        name = "likelihood-ratio"
        found = ratio_test(max(2 * (model.loglik - model.null_loglik), 0.0), found.df)
    if found.reason:
        return [f"There is no test of all terms. {found.reason}"] if found.df else []
    result = wording.result_in_words(*found[:3]) + f_note(found)
    return [f"The {name} test of all the terms together gives {result}."]
