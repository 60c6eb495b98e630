"""y ~ x + strata(set): conditional logistic regression."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model.fitted import Fitted
from berkson.model.grouped import within
from berkson.model.grouped.protocol import Description, GroupScores, Held, RowsToScore
from berkson.model.ordinal_scoring import Question
from berkson.model.settings import Settings

if TYPE_CHECKING:
    from berkson.inference.grouped.within import GroupedFit
    from berkson.tables.sample import Sample


def maximise(
    sample: "Sample", settings: Settings, start: Any = None, held: Held | None = None
) -> "GroupedFit":
    from berkson.inference.grouped.conditional import fit_conditional

    if start is None:
        require_whole_sets(sample)
    data = sample.dataset(settings.family(sample.outcome))
    return fit_conditional(data, sample.groups[0].codes, start, held)


def require_whole_sets(sample: "Sample") -> None:
    """A set is one observation, so it has one count, one weight and one cluster."""
    sets, roles = sample.groups[0], sample.recipe.roles
    columns = {"counts": roles.counts, "weights": roles.weights, "clusters": roles.cluster}
    for role, column in columns.items():
        if (values := getattr(sample, role)) is None:
            continue
        one = np.empty(len(sets.names))
        one[sets.codes] = values
        if len(odd := np.flatnonzero(one[sets.codes] != values)):
            labels = ", ".join(each[sets.codes[odd[0]]] for each in sets.names.labels)
            repeat = ", and repeat any row that stands for several" * (role != "clusters")
            raise InputError(
                f"The {role} in {column!r} vary within the set {labels!r} of "
                f"{sample.group_terms[0].name!r}. With strata() they apply to whole sets: give "
                f"a set's rows one value{repeat}."
            )


def record(sample: "Sample", settings: Settings, found: Any) -> Fitted:
    return within.record(sample, settings, found, "set")


def needs_groups(model: Fitted, question: Question, has_interval: bool) -> bool:
    if has_interval:
        raise InputError(
            "A conditional model estimates no baseline, so it has no risks to give intervals for. "
            "Drop the interval for each row's share of its set, or see odds_ratios()."
        )
    return not question


def score(model: Fitted, rows: RowsToScore, question: Question, level: float | None) -> GroupScores:
    if question:
        if model.separation is not None:
            raise InputError("These data are separated, so the scores have no finite estimate.")
        return GroupScores(rows.scores, rows.scores)
    name, sets = model.group_terms[0].name, rows.groups[0].codes
    usable = np.isfinite(rows.scores) & (sets >= 0)
    shares, moves = np.full(len(sets), np.nan), within.null_scores(model, rows.X)
    shares[usable] = shares_of_sets(rows.scores[usable], sets[usable])
    one = np.zeros(len(rows.groups[0].names) + 1)
    one[sets[usable]] = moves[usable]
    moved = usable & (np.abs(moves - one[sets]) > within.UNMOVED)
    reasons = {f"{name}: missing": sets < 0, within.UNDETERMINED: np.isin(sets, sets[moved])}
    notes = {"a share among the rows of its set that have a score": np.isin(sets, sets[~usable])}
    return replace(within.blanked(rows.scores, shares, reasons), notes=notes)


def shares_of_sets(scores: Array, sets: Array) -> Array:
    """Each row's chance of being the case, were its set to have one."""
    top = np.full(sets.max(initial=0) + 1, -np.inf)
    np.maximum.at(top, sets, scores)
    odds = np.exp(scores - top[sets])
    shares: Array = odds / np.bincount(sets, odds)[sets]
    return shares


def describe(model: Fitted, level: float) -> Description:
    name = model.group_terms[0].name
    method = f"The model was fitted by the exact conditional likelihood, within the sets of {name}."
    if model.settings.counts is not None:
        method += f" Each set stands for as many as {model.settings.counts} says."
    return within.describe(model, method, "Sets")
