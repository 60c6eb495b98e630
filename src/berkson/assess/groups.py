"""A grouped model's predictions in the form that is measured, and the groups that vary."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from berkson.assess.views import CutViews, SetViews, Views
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model.fitted import Fitted
from berkson.model.grouped.kinds import kind_of
from berkson.model.grouped.protocol import RowsToScore
from berkson.model.linear import linear_scores
from berkson.model.ordinal_scoring import Question
from berkson.tables.groups import Groups, is_nested
from berkson.tables.reading.source import Source
from berkson.tables.recipe.recipe import HasRecipe, Recipe
from berkson.tables.sample import Sample

FEWEST_GROUPS = 5  # to stand for a population of groups
_SUREST = 1e-15  # the nearest that a risk comes to 0 or 1, so that its log odds are finite


class GroupedScores(NamedTuple):
    scores: Array  # (views, rows); NaN where there is a reason
    reasons: dict[str, Array]  # masks of rows, as are the notes
    notes: dict[str, Array]


def kind_name(subject: HasRecipe) -> str | None:
    """One of "conditional", "absorbed" and "mixed", or None for an ordinary model."""
    return None if subject.recipe.grouping is None else subject.recipe.grouping.kind


def recipe_for(model: Fitted, source: Source) -> Recipe:
    """A mixed model can be judged on data that name no groups."""
    grouping = model.recipe.grouping
    if grouping is None or model.is_within_groups or all(map(source.has, grouping.columns)):
        return model.recipe
    return msgspec.structs.replace(model.recipe, grouping=None)


def grouped_scores(
    model: Fitted,
    sample: Sample,
    views: Views,
    groups: Sequence[Groups],
    which: str | None = None,
    shifts: Array | float = 0.0,
) -> GroupedScores:
    """By the rules of `predict`, whose `groups` is `which`. `shifts` add to the linear score."""
    linear = linear_scores(sample.X, model.scoring_coef[:, : model.n_columns]) + shifts
    linear = linear[0] if sample.offset is None else linear[0] + sample.offset
    rows = RowsToScore(sample.X, linear, sample.values, groups)
    with np.errstate(all="ignore"):
        found = kind_of(model).score(model, rows, Question(groups=which), None)
        if isinstance(views, SetViews):
            top = np.full(len(groups[0].names), -np.inf)
            np.fmax.at(top, views.sets, found.scores)
            scores = found.scores - top[views.sets]
            scores -= np.log(np.bincount(views.sets, np.exp(scores)))[views.sets]
            return GroupedScores(scores[None], found.reasons, {})
    risks = found.risks[None]
    if isinstance(views, CutViews):
        risks = np.cumsum(found.risks.T[::-1], axis=0)[::-1][views.cuts + 1]
    risks = np.clip(risks, _SUREST, 1 - _SUREST)
    return GroupedScores(np.log(risks) - np.log1p(-risks), found.reasons, found.notes)


def constant_sets(sample: Sample) -> dict[str, Array]:
    """By reason, masks of the rows of sets in which nothing can be compared."""
    sets, name = sample.groups[0].codes, sample.group_terms[0].name
    share = (np.bincount(sets, sample.y) / np.bincount(sets))[sets]
    return {
        f"sets of {name} with no events": share == 0,
        f"sets of {name} with only events": share == 1,
    }


def leading_factor(sample: Sample) -> int | None:
    """The term whose groups are the independent units: of the outermost, that with the most."""
    sizes = {k: len(each.names) for k, each in enumerate(sample.groups)}
    sizes = {k: size for k, size in sizes.items() if size >= FEWEST_GROUPS}
    codes = [each.codes for each in sample.groups]
    outermost = (
        k
        for k in sizes
        if not any(sizes[j] < sizes[k] and is_nested(codes[k], codes[j]) for j in sizes)
    )
    return max(outermost, key=sizes.__getitem__, default=None)


def factor_to_resample(sample: Sample, groups: str | None) -> int | None:
    """The term whose groups `validate` treats as new, or None for new rows of known groups."""
    kind, names = kind_name(sample), [term.name for term in sample.group_terms]
    if groups is None:
        return {"conditional": 0, "absorbed": None}.get(str(kind), leading_factor(sample))
    if kind is None:
        raise InputError("groups is for a model with groups. Drop it, or give site or a cluster.")
    if groups not in ("new", "known", *names):
        choices = ", ".join(map(repr, dict.fromkeys(["new", "known", *names])))
        raise InputError(f"groups is {groups!r}. Choose from: {choices}.")
    if kind == "conditional" and groups == "known":
        raise InputError("A conditional model learns nothing about its sets. Drop groups.")
    if kind == "absorbed" and groups != "known":
        raise InputError(
            "A fixed-effect model cannot score a new group. Drop groups to validate it on new rows "
            "of known groups, or fit random effects, as in (1 | group)."
        )
    if groups == "new":
        return leading_factor(sample) or 0
    return None if groups == "known" else names.index(groups)


def independent_units(sample: Sample) -> Array | None:
    """What a measure's variance keeps together: the clusters, the sets, or a factor's groups."""
    if sample.clusters is not None or kind_name(sample) in (None, "absorbed"):
        return sample.clusters
    if kind_name(sample) == "conditional":
        return sample.groups[0].codes
    factor = leading_factor(sample)
    return None if factor is None else sample.groups[factor].codes
