"""What a model says of its standard errors: where they come from, and when to doubt them."""

import math
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.contrasts import JointTest
from berkson.inference.tails import chi_squared_p
from berkson.model.fitted import Fitted
from berkson.tables.reading.source import Source
from berkson.tables.wording import listing

FEW_CLUSTERS = 50  # for the sandwich without a correction
FEW_DF = 4  # below this, Satterthwaite's approximation is itself unreliable (Tipton, 2015)
_OVERDISPERSED = 1.1
_STRATUM = re.compile("strat(a|um)|stra?$", re.IGNORECASE)


def errors_sentence(model: Fitted) -> str:
    settings, count = model.settings, model.statistics.n_clusters
    if settings.survey is not None:
        return _survey_sentence(model)
    text = f"The standard errors are robust ({settings.cov})"
    if count is not None:
        names = " and ".join(settings.cluster_columns)
        text = f"The standard errors allow for {count:,} clusters of {names}"
        text += " (CR2)" * (settings.cov == "CR2")
    tests = ", and the t and F tests use Satterthwaite's degrees of freedom"
    return text + tests * (settings.cov == "CR2") + "."


def _survey_sentence(model: Fitted) -> str:
    survey, counts = model.settings.survey, model.survey_counts
    assert survey is not None and counts is not None
    if survey.replicates:
        text = f"The standard errors come from {len(survey.replicates):,} replicate weights."
        rule = "the replicates' rank, minus 1"
    else:
        strata = f" in {counts.n_strata:,} strata of {survey.strata}" if survey.strata else ""
        text = f"The standard errors are linearised over {counts.n_units:,} primary units{strata}"
        text += ", with a finite-population correction." if survey.fpc else "."
        rule = "units minus strata"
    if counts.n_lonely:
        how = (
            "add no variance" if survey.lonely == "certainty" else "are centred on the mean of all"
        )
        text += f" Units that are alone in a stratum ({counts.n_lonely:,}) {how}."
    if survey.domain is not None:
        text += f" The domain is {survey.domain}; the other rows stay in the design."
    return (
        f"{text} Intervals and tests use t and F on {model.error_df:,.0f} df. That is the "
        f"design's {counts.df:,} ({rule}), minus one for each column other than the intercept."
    )


def f_note(test: JointTest) -> str:
    note = f" (from an F test with {test.error_df:,.4g} denominator df)"
    return "" if math.isinf(test.error_df) else note


def errors_content(model: Fitted) -> dict[str, Any]:
    """For the JSON summary: what only some kinds of fit have."""
    content: dict[str, Any] = {}
    if np.isfinite(df := _coefficients_df(model)).any():
        content["df"] = dict(zip(model.names, df.tolist(), strict=True))
    if model.survey_counts is not None:
        content["survey"] = asdict(model.survey_counts)
    if model.statistics.dispersion is not None:
        content["dispersion"] = model.statistics.dispersion
    return content


def _coefficients_df(model: Fitted) -> Array:
    return np.asarray(
        np.broadcast_to(model.wald().df, model.estimates.size)[model.reported.ravel()]
    )


def error_notices(model: Fitted) -> Iterator[str]:
    statistics, cov = model.statistics, model.settings.cov
    if model.penalty is not None:
        return
    if cov == "cluster" and (statistics.n_clusters or 0) < FEW_CLUSTERS:
        yield (
            f"With only {statistics.n_clusters} clusters, the standard errors are likely to be "
            "too small. Leave out cov for errors that allow for that."
        )
    if model.satterthwaite is not None:
        yield from _few_units(model)
    if model.error_df == 0:
        yield (
            "The survey's design has no degrees of freedom left for so many columns, so there are "
            "no intervals or tests. Use fewer terms, or a wider domain."
        )
    dispersion, df = model.dispersion, round(model.df_resid)
    if cov == "model" and dispersion > _OVERDISPERSED and chi_squared_p(dispersion * df, df) < 0.05:
        yield (
            f"The data are overdispersed: rows vary {dispersion:.1f} times as much as "
            "independent trials would (Pearson's dispersion), so the standard errors should be "
            f"about {dispersion**0.5:.1f} times as large. Pass cov='CR2', or cluster= if rows "
            "are related, or add a random term such as (1 | group)."
        )


def _few_units(model: Fitted) -> Iterator[str]:
    df = _coefficients_df(model)
    names, count = np.array(model.names, dtype=object), model.statistics.n_clusters
    known = np.isfinite(model.estimates[model.reported])
    unit = "row" if count is None else "cluster"
    if len(alone := names[known & np.isnan(df)]):
        yield (
            f"A single {unit} determines much of {listing(list(alone))}, so no error can be given. "
            f"It takes several {unit}s on each side of a comparison."
        )
    if (few := known & (df < FEW_DF)).any():
        cause = (
            "Too few rows carry the weight"
            if count is None
            else f"The {count:,} clusters are too few, or too unequal,"
        )
        yield (
            f"{cause} to say much about {listing(list(names[few]))}: with as few as "
            f"{df[few].min():.1f} degrees of freedom, intervals are wide and only rough."
        )


def renumbered_units(model: Fitted, source: Source) -> Iterator[str]:
    """Public survey files number their units afresh in each stratum, mostly 1 and 2."""
    from berkson.tables.groups import groups_of, read_groups

    named, count = model.settings.cluster_columns, model.statistics.n_clusters
    if len(named) != 1 or (count or 0) >= FEW_CLUSTERS or source.is_streamed or source.sparse:
        return
    for name in filter(_STRATUM.search, source.names):
        strata, units = (
            read_groups(source, [name])[0][name],
            read_groups(source, named)[0][named[0]],
        )
        n_pairs = len(groups_of([strata, units]).names)
        if len(strata.levels) > 1 and n_pairs >= 2 * max(len(units.levels), len(strata.levels) - 1):
            yield (
                f"The same values of {named[0]!r} recur in the strata of {name!r}. If units are "
                f"numbered afresh in each, there are {n_pairs:,} and not {count}, and these errors "
                f"are wrong: pass survey=Survey(weights, strata={name!r}, psu={named[0]!r}), or "
                "both columns as the cluster."
            )
