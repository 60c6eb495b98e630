"""A mixed model's risks: in a known group, in one with an effect of 0, or averaged over groups."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.contrasts import contrast
from berkson.inference.grouped.mixed_records import average_risk
from berkson.model.fitted import Fitted
from berkson.model.grouped.effects import rows_among
from berkson.model.grouped.protocol import GroupScores, RowsToScore
from berkson.model.linear import times
from berkson.model.ordinal_scoring import Question, threshold_above
from berkson.tables.recipe.design import Design, Values
from berkson.tables.recipe.grouping import GroupTerm

# The averaging grid is as fine as the largest sd needs, so a wild slope must not set it.
LARGEST_SD = 200.0


def columns_of(term: GroupTerm, design: Design, values: Values, n_rows: int) -> Array | None:
    """(rows, k): what a term's effects multiply, or None if it is an intercept alone."""
    if not term.terms:
        return None
    slopes = term.design(design).matrix(values, n_rows)[0].toarray()
    return np.column_stack([np.ones(n_rows), slopes]) if term.intercept else slopes


def needs_groups(model: Fitted, question: Question, has_interval: bool) -> bool:
    assert model.groups is not None
    if question.groups not in (None, "average", "typical"):
        raise InputError(f"groups is {question.groups!r}. Choose 'average' or 'typical'.")
    is_own = question.groups is None and all(each.effects for each in model.groups.factors)
    if has_interval and model.outcome.ordered:
        raise InputError("An ordinal mixed model's probabilities have no intervals. Drop it.")
    if has_interval and is_own:
        raise InputError(
            "A known group's own risk has no confidence interval, since its effect is predicted. "
            "Pass groups='average' or 'typical' (--groups), or see group_effects()."
        )
    return is_own


def score(model: Fitted, rows: RowsToScore, question: Question, level: float | None) -> GroupScores:
    assert model.groups is not None and model.covariance_root is not None
    scores, n_rows, notes = rows.scores.copy(), len(rows.scores), {}
    variances, variance_root = np.zeros(n_rows), 0.0
    terms = [] if question.groups == "typical" else model.group_terms
    for k, (term, factor) in enumerate(zip(terms, model.groups.factors, strict=False)):
        assert factor.random is not None
        columns = columns_of(term, model.design, rows.values, n_rows)
        columns = np.ones((n_rows, 1)) if columns is None else columns
        is_new = np.ones(n_rows, dtype=bool)
        if rows.groups and factor.effects is not None:
            positions = rows_among(factor.effects, rows.groups[k])
            is_new, is_missing = positions < 0, rows.groups[k].codes < 0
            scores += np.where(
                is_new, 0.0, (columns * factor.effects.values[positions]).sum(axis=1)
            )
            notes[f"{term.name}: new group, so the risk is averaged over groups"] = (
                is_new & ~is_missing
            )
            notes[f"{term.name}: missing, so the risk is averaged over groups"] = is_missing
        elif question.groups is None:
            notes["the model keeps no groups' effects, so the risk is averaged over groups"] = (
                is_new
            )
        variances += is_new * factor.random.row_variances(columns)
        if level is not None:
            variance_root += np.einsum(
                "ij,ik,jkr->ir", columns, columns, factor.random.variance_root
            )
    too_large = ~(variances <= LARGEST_SD**2)
    scores[too_large], variances[too_large] = np.nan, 0.0
    reasons = {"the values are too large to score": too_large}
    if model.outcome.ordered:
        answer = _ordinal(model, scores, variances, question)
        return GroupScores(scores, answer, reasons=reasons, notes=notes)
    if level is None:
        return GroupScores(scores, _risks(model, scores, variances), reasons=reasons, notes=notes)
    # The delta method on the link's scale, with the joint covariance of slopes and variances.
    link = model.family.link
    risks, by_score, by_variance = average_risk(link, scores, variances)
    root = by_score[:, None] * times(rows.X, model.covariance_root)
    root += by_variance[:, None] * variance_root
    centre = link.quantile(np.log(risks) - np.log1p(-risks))
    # A risk takes the degrees of freedom of a contrast that involves every coefficient.
    every = contrast(model.inference.reduced, np.zeros(1), np.ones((1, model.n_columns)), level)
    reach = every.reach * np.linalg.norm(root, axis=1) / link.density(centre)[0]
    limits = link.probability(centre - reach), link.probability(centre + reach)
    return GroupScores(scores, risks, limits, reasons, notes)


def _risks(model: Fitted, scores: Array, variances: Array) -> Array:
    risks = model.family.link.probability(scores)
    if (spread := variances > 0).any():
        risks[spread] = average_risk(model.family.link, scores[spread], variances[spread])[0]
    return risks


def _ordinal(model: Fitted, scores: Array, variances: Array, question: Question) -> Array:
    thresholds = model.scoring_coef[0, model.n_columns :]
    below = np.column_stack([_risks(model, each - scores, variances) for each in thresholds])
    if question.above is not None:
        return np.asarray(1 - below[:, threshold_above(model.outcome, question.above)])
    if question.share is not None:
        return np.where(np.isnan(scores), np.nan, (below < question.share).sum(axis=1))
    classes = np.diff(below, axis=1, prepend=0.0, append=1.0)
    return classes if question.statistic is None else classes @ np.array(model.classes, float)
