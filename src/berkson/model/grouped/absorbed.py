"""y ~ x | firm + year: fixed effects, absorbed."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from berkson.errors import InputError
from berkson.model.fitted import Fitted
from berkson.model.grouped import within
from berkson.model.grouped.effects import rows_among
from berkson.model.grouped.protocol import Description, GroupScores, Held, RowsToScore
from berkson.model.ordinal_scoring import Question
from berkson.model.settings import Settings

if TYPE_CHECKING:
    from berkson.inference.grouped.within import GroupedFit
    from berkson.tables.sample import Sample

_SMALL_GROUP = 20  # observations; the slopes' bias is a little over 1 / size


def maximise(
    sample: "Sample", settings: Settings, start: Any = None, held: Held | None = None
) -> "GroupedFit":
    from berkson.inference.grouped.absorbed import fit_absorbed

    factors = [groups.codes for groups in sample.groups]
    return fit_absorbed(sample.dataset(settings.family(sample.outcome)), factors, start, held)


def record(sample: "Sample", settings: Settings, found: Any) -> Fitted:
    model = within.record(sample, settings, found, "group")
    notices = list(model.notices)
    size = found.typical_size * sum(model.statistics.class_totals) / model.rows.n_used
    if round(size) < _SMALL_GROUP and model.names:
        finest = sample.group_terms[int(np.argmax(found.n_groups))]
        notices.append(within.small_group_bias(finest.name, size, finest.columns))
    if not found.n_absorbed_is_exact:
        notices.append(
            "With so many levels in three or more factors, the number of parameters is an upper "
            "bound, and so are AIC and BIC."
        )
    return replace(model, notices=tuple(notices))


def needs_groups(model: Fitted, question: Question, has_interval: bool) -> bool:
    assert model.groups is not None
    if has_interval:
        raise InputError(
            "Absorbed effects have no standard errors, and an interval for a risk would be too "
            "narrow without them. Drop the interval, or write the factors as terms with C()."
        )
    if any(factor.effects is None for factor in model.groups.factors):
        raise InputError(
            "This model was saved without its groups' effects, and has no risks without them. "
            "Fit it again, and save it with group_effects=True."
        )
    return True


def score(model: Fitted, rows: RowsToScore, question: Question, level: float | None) -> GroupScores:
    assert model.groups is not None
    scores, moves, reasons = rows.scores.copy(), within.null_scores(model, rows.X), {}
    for term, factor, groups in zip(
        model.group_terms, model.groups.factors, rows.groups, strict=True
    ):
        assert factor.effects is not None
        positions = rows_among(factor.effects, groups)
        effects = factor.effects.values[positions, 0]
        reasons[f"{term.name}: missing"] = groups.codes < 0
        reasons[f"{term.name}: unseen group, whose effect is unknown"] = positions < 0
        for what, limit in (("no events", -np.inf), ("only events", np.inf)):
            reason = f"{term.name}: its group had {what} in the fit, and has no finite effect"
            reasons[reason] = effects == limit
        scores += effects
        if factor.effects.null_values is not None:
            moves += factor.effects.null_values[positions, 0]
    reasons[within.UNDETERMINED] = np.isnan(scores) | ~(np.abs(moves) < within.UNMOVED)
    risks = scores if question else model.family.link.probability(scores)
    return within.blanked(scores, risks, reasons)


def describe(model: Fitted, level: float) -> Description:
    names = " and ".join(term.name for term in model.group_terms)
    how = f"absorbing a fixed effect for each group of {names}"
    method = f"The model was fitted by maximum likelihood, {how}."
    return within.describe(model, method, "Absorbed groups")
