"""Conditional, fixed-effect and mixed models, behind the calls that other models share.

To add a kind, write a module that is a `GroupedKind`, and list it in kinds.py and combinations.py.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model import wording
from berkson.model.combinations import refuse_unsupported
from berkson.model.fitted import Fitted
from berkson.model.grouped.kinds import kind_of
from berkson.model.grouped.protocol import Description, GroupScores, RowsToScore
from berkson.model.grouped.within import small_group_bias
from berkson.model.ordinal_scoring import Question
from berkson.model.settings import Settings
from berkson.tables.groups import GroupColumns, groups_of
from berkson.tables.reading.source import Source
from berkson.tables.recipe.design import Values

if TYPE_CHECKING:
    from berkson.tables.sample import Sample

_MANY_LEVELS, _TINY_LEVEL = 20, 10


def fit_grouped(sample: "Sample", settings: Settings) -> Fitted:
    grouping, kind = sample.recipe.grouping, kind_of(sample)
    refuse_unsupported(settings, grouping.kind if grouping else None, sample.outcome)
    model = kind.record(sample, settings, kind.maximise(sample, settings))
    return replace(model, notices=(*wording.notices(model), *model.notices, *sample.notices))


def tiny_levels(model: Fitted) -> list[str]:
    """For an ordinary model: the factors that look like matched sets."""
    from berkson.tables.learning.slips import plain_factors

    if model.penalty is not None or model.positive is None:
        return []
    size = sum(model.statistics.class_totals)
    return [
        small_group_bias(name, size / n_levels)
        for name, n_levels in plain_factors(model.design).items()
        if n_levels >= _MANY_LEVELS
        and size < _TINY_LEVEL * n_levels
        and len(model.design.terms) > 1
    ]


def columns_to_score(
    model: Fitted, source: Source, question: Question, has_interval: bool
) -> list[str]:
    grouping = model.recipe.grouping
    if question.groups is not None and (grouping is None or model.is_within_groups):
        raise InputError(
            f"groups={question.groups!r} is for mixed models, since no other says how groups "
            "vary. Drop it, or fit with a random term such as (1 | group)."
        )
    if grouping is None or not kind_of(model).needs_groups(model, question, has_interval):
        return []
    for name in grouping.columns:
        if not model.is_within_groups and not source.has(name):
            raise InputError(
                f"The data have no column {name!r}, which names the groups. Add it, or pass "
                "groups='average' (--groups) for the risk averaged over groups, or 'typical'."
            )
    return grouping.columns


def scores_rows_together(model: Fitted, question: Question) -> bool:
    return model.recipe.is_conditional and not question


def score(
    model: Fitted,
    X: Any,
    scores: Array,
    values: Values,
    columns: GroupColumns,
    question: Question,
    level: float | None,
) -> GroupScores:
    terms = model.group_terms if columns else ()
    groups = [groups_of([columns[name] for name in term.columns]) for term in terms]
    return kind_of(model).score(model, RowsToScore(X, scores, values, groups), question, level)


def describe(model: Fitted, level: float) -> Description:
    return Description() if model.groups is None else kind_of(model).describe(model, level)


def null_model_keeps_groups(model: Fitted) -> bool:
    return model.groups is None or model.recipe.is_conditional
