"""What a model says about itself in words."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.records import Separation
from berkson.model.error_wording import error_notices, errors_sentence
from berkson.model.fitted import Fitted
from berkson.present.cells import count_text, format_cell
from berkson.tables.formula.bands import band_call, band_names
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.recipe import RowAccount
from berkson.tables.wording import listing

WORRYING_LOSS = 0.1  # of the rows, to gaps in the predictors
_WIDEST_INTERVAL = 100  # in log odds
MOST_CLASSES_NAMED = 20  # of an ordinal outcome

_WHY = {
    "larger": " (the larger number)",
    "rarer": " (the rarer class; choose another with positive=)",
}
_LIMITS = "The results are the limits that the estimates approach."
PLATEAU = (
    "The data are within rounding of being separated: some coefficients rest only on rows that "
    "are predicted with certainty. Their estimates mean nothing, and their errors are vast or, if "
    "robust, unreliable. The others hold. Drop those terms, or pass penalty='ridge'."
)


def event_sentence(model: Fitted) -> str:
    """What is modelled, and how to read the estimates."""
    return f"{subject_sentence(model)} {model.scale.sentence}".rstrip()


def subject_sentence(model: Fitted) -> str:
    outcome = model.outcome
    link = "" if model.scale.is_logit else f", with the {model.settings.link} link"
    if outcome.ordered:
        order = outcome.declared or outcome.classes
        shown = order if len(order) <= MOST_CLASSES_NAMED else (*order[:3], "...", *order[-2:])
        subject = f"the {len(order):,} ordered classes of {outcome.label} ({' < '.join(shown)})"
    elif outcome.reason == "successes":
        subject = f"the chance that a trial counts in {outcome.label}"
    elif outcome.positive is not None:
        why = _WHY.get(outcome.reason or "", "")
        subject = f"the probability that {outcome.label} = {outcome.positive}{why}"
    else:
        against = "" if model.baseline is None else f", each against {model.baseline}"
        subject = f"the {outcome.n_classes} classes of {outcome.label}{against}"
    return f"The model is for {subject}{link}."


def method_sentence(model: Fitted, how: str = "") -> str:
    """`how` replaces the sentence that names the likelihood."""
    if model.derivation:
        return " ".join([*model.derivation, "There are no standard errors for these coefficients."])
    settings, scale = model.settings, model.scale
    if model.penalty is not None:
        cause = "at or near a bound" if settings.is_bounded else "after a penalty"
        return (
            f"{model.penalty.describe()} Standard errors would be wrong {cause}, so there "
            "are none; the bootstrap (berkson.validate) shows how stable the model is."
        )
    name = f"{scale.firth} penalised" if model.method == "firth" else "maximum"
    parts = [how or f"The model was fitted by {name} likelihood."]
    if model.outcome.ordered or not scale.is_logit:
        parts.append(f"Standard errors use the {model.information} information.")
    if settings.weights is not None:
        parts.append(f"The sampling weights in {settings.weights} were rescaled to mean 1.")
    if settings.cov != "model":
        parts.append(errors_sentence(model))
    if settings.offset is not None:
        parts.append(f"The offset is {settings.offset}.")
    if model.method == "firth" and model.design.intercept:
        parts.append(
            f"{scale.firth} estimate pulls risks toward one half, so predictions use an intercept "
            "refitted by maximum likelihood (FLIC)."
        )
    return " ".join(parts)


def interval_sentence(model: Fitted, profiled: bool) -> str:
    if profiled:
        text = "Intervals are from the profile likelihood, and p-values from the likelihood ratio."
    else:
        text = "Intervals and p-values are Wald's."
    freedom = model.between_within
    if freedom is not None and len(df := np.unique(freedom.df[np.isfinite(freedom.df)])):
        counts = "at most " * bool(model.pooling) + " or ".join(f"{each:,.0f}" for each in df)
        text += (
            " The exceptions are terms that vary only between groups or have a random slope. They "
            f"use Wald's t on {counts} df (the between-within rule), and are widened since the "
            "groups' variance is underestimated."
        )
    return text


def is_flat(model: Fitted, logs: Array) -> bool:
    """Whether an estimate and its limits are among those that `PLATEAU` warns of."""
    return PLATEAU in model.notices and bool(logs[2] - logs[1] > _WIDEST_INTERVAL)


def rows_sentence(model: Fitted) -> str:
    rows, totals, settings = model.rows, model.statistics.class_totals, model.settings
    share = "all" if rows.n_used == rows.n_read else f"{rows.n_used:,} of"
    text = f"The fit used {share} {rows.n_read:,} rows"
    if settings.trials is not None or settings.counts is not None:
        unit = "observations" if settings.trials is None else "trials"
        text += f", which stand for {count_text(sum(totals))} {unit}"
    weighted = "weighted " if settings.weights is not None else ""
    if model.outcome.ordered and len(totals) > MOST_CLASSES_NAMED:
        text += f", with {len(totals):,} different outcomes."
    elif model.positive is not None:
        text += f", with {count_text(totals[1])} {weighted}events ({totals[1] / sum(totals):.1%})."
    else:
        sizes = zip(model.outcome.classes, totals, strict=True)
        text += (
            f", with {weighted}class sizes {', '.join(f'{count_text(t)} ({n})' for n, t in sizes)}."
        )
    if rows.left_out:
        text += f" It left out {rows.n_read - rows.n_used:,}: {_tally(rows.left_out)}."
    if rate := model.recipe.roles.negative_rate:
        text += (
            f" They keep {100 * rate:.4g}% of the non-events. The intercept and the risks are "
            f"the population's, where the event's share is "
            f"{100 * totals[1] / (totals[1] + totals[0] / rate):.3g}%."
        )
    return text + _about_gaps(model)


def left_out_sentence(rows: RowAccount) -> str:
    lost = rows.n_read - rows.n_used
    verb = "was" if lost == 1 else "were"
    reasons = dict(sorted(rows.left_out.items()))  # a stream meets them in another order
    return f"{lost:,} of {rows.n_read:,} rows {verb} left out: {_tally(reasons)}."


def _about_gaps(model: Fitted) -> str:
    rows, pooling = model.rows, model.pooling
    if pooling is not None:
        how = f" Fits to {pooling.imputations:,} imputed tables are pooled by Rubin's rules."
        imputed = f" Gaps were imputed by chained equations, with seed {model.settings.seed}"
        return f"{imputed}: {_tally(rows.imputed)}.{how}" if rows.imputed else how
    could_pool = model.has_errors and model.groups is None
    if rows.imputed and model.settings.missing == "indicator":
        text = f" Gaps have an indicator or a level of their own: {_tally(rows.imputed)}."
        text += " That suits prediction, and may bias the effects."
        return text + " To estimate effects, use missing='multiple'." * could_pool
    if rows.imputed:
        text = f" Gaps were filled with the median or commonest level: {_tally(rows.imputed)}."
        if model.has_errors:
            text += " The errors treat those values as known, so they are too small."
        return text + " missing='multiple' allows for the gaps." * could_pool
    others = dict(rows.left_out)
    gaps = sum(others.pop(f"missing {name}", 0) for name in model.design.variables)
    lost = min(gaps, rows.n_read - rows.n_used - max(others.values(), default=0))
    if could_pool and lost > WORRYING_LOSS * rows.n_in_domain:
        return " Dropping so many rows may bias the results; missing='multiple' keeps them."
    return ""


def result_in_words(statistic: float, df: int, p: float) -> str:
    shown = format_cell(p, "p")
    relation = shown.replace("<", "< ") if shown.startswith("<") else f"= {shown}"
    return f"a chi-squared of {statistic:,.2f} on {df:,} df, p {relation}"


def notices(model: Fitted) -> list[str]:
    """What the reader must know about the estimates, separation first."""
    found = [] if model.separation is None else [_separation(model)]
    for name, sources in list(model.aliased.items())[:10]:
        found.append(f"{name!r} is aliased and has no coefficient: it {_repeats(model, sources)}.")
    if len(model.aliased) > 10:
        found.append(f"{len(model.aliased) - 10:,} more columns are aliased: see model.aliased.")
    if model.null_space is not None and (any(model.aliased.values()) or not model.is_within_groups):
        found.append(
            "The data cannot tell an aliased column from those that it repeats, so risks, "
            "ratios and effects that depend on the difference are left blank. Dropping a "
            "redundant variable, or merging levels to fill an empty cell, restores them."
        )
    found += [*_empty_bands(model.design), *_stray_classes(model)]
    return [*found, *error_notices(model)]


def separating_columns(design: Design, separation: Separation) -> list[str]:
    """The columns to blame, or a term's label in place of more than three of its columns.

    Under complete separation no coefficient is finite, so only those of one sign are named: the
    data cannot be separated without them.
    """
    signs, names = separation.signs[:, 1 : 1 + design.n_columns], []
    blamed = (np.abs(signs) == 1 if separation.complete else signs != 0).any(axis=0)
    for term, columns in design.term_columns.items():
        own = [design.column_names[column] for column in columns if blamed[column]]
        names += own if len(own) <= 3 else [term]
    return names


def _separation(model: Fitted) -> str:
    separation = model.separation
    assert separation is not None
    names = separating_columns(model.design, separation)
    if separation.complete:
        spans = model.design.term_columns.items()
        terms = [term for term, columns in spans if separation.signs[:, 1:][:, columns].any()]
        cause = listing(names) if names else f"the terms together ({listing(terms, 5)})"
        helped = "with the other terms, " * (0 < len(names) < len(spans))
        text = f"The data are completely separated by {cause}: {helped}every row is predicted "
        text += "perfectly"
    else:
        what = (
            "predicted perfectly"
            if model.outcome.n_classes == 2
            else "certain not to be in some class"
        )
        rows = "1 row is" if separation.n_rows == 1 else f"{separation.n_rows:,} rows are"
        together = "the groups" if model.is_within_groups else "the terms"
        text = (
            f"The data are separated by {listing(names) or f'{together} together'}: {rows} {what}"
        )
    text += ", so maximum likelihood has no finite estimate. "
    if model.recipe.grouping is not None:
        return f"{text}{_LIMITS} For finite ones, drop the term or merge levels."
    if not model.family.has_firth:
        return f"{text}{_LIMITS} penalty='ridge' gives finite estimates."
    if model.method == "ml":
        text += f"{_LIMITS} method='firth' gives finite estimates."
    else:
        text += (
            "These are Firth's estimates."
            if model.scale.is_logit
            else "These estimates have Jeffreys's penalty."
        )
        if model.settings.cov != "model":
            text += " Robust errors miss those terms' variance, so the model's own is added."
    if separation.complete:
        text += " For prediction, penalty='ridge' usually does better."
    return text


def _empty_bands(design: Design) -> list[str]:
    banded = ((f, call) for f in design.features if f.numbers and (call := band_call(f.expression)))
    return [
        f"No row used is in the band {listing(empty)} of {feature.label}, so it has no "
        "coefficient, and a new row there gets no score. Drop a point to merge it with the next."
        for feature, call in banded
        if (empty := [name for name in band_names(call) if name not in feature.levels])
    ]


def _stray_classes(model: Fitted) -> list[str]:
    """One mistyped outcome, or a row of totals, turns a binary model into a multinomial one."""
    outcome, totals = model.outcome, model.statistics.class_totals
    rare = [name for name, total in zip(outcome.classes, totals, strict=True) if total <= 2]
    if model.family.n_scores == 1 or not rare or max(totals) < 10:
        return []
    return [
        f"The outcome {outcome.label!r} is {listing(rare)} in only a row or two, and each value is "
        "modelled as a class. If that is a slip or a row of totals, correct it or give --na."
    ]


def _repeats(model: Fitted, sources: tuple[str, ...]) -> str:
    if model.is_within_groups:
        groups = [term.name for term in model.group_terms]
        if not sources and len(groups) == 1:
            return f"never varies within a group of {groups[0]!r}, so it is not estimable"
        return f"follows from {listing([*groups, *sources])}, so it is not estimable"
    if not sources:
        return "is 0 in every row used"
    if sources == ("Intercept",):
        return "is constant, and so duplicates the intercept"
    return f"duplicates {'' if len(sources) == 1 else 'a combination of '}{listing(sources)}"


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
