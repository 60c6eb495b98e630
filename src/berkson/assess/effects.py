"""Partial effects: the risk along one variable, with the others held at typical values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from berkson.assess.views import CutViews, views_of
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model.model import Model
from berkson.model.ordinal_scoring import Question
from berkson.model.scoring import score

CURVE_POINTS = 50


def has_risk_intervals(model: Model) -> bool:
    if model.groups is not None and model.outcome.ordered:
        return False
    return model.has_errors and (model.has_joint_covariance or model.settings.cov == "model")


def partial_risks(model: Model, name: str) -> tuple[Sequence[Any], Array, Array, Array]:
    """Values of one variable, then the risks there and their 95% limits, each (views, values)."""
    if model.is_within_groups:
        raise InputError(
            "A model with strata or absorbed factors has no risk apart from a group, so it has no "
            "partial effects on the risk. Use plot.forest, or fit random effects: (1 | group)."
        )
    if not model.nobs:
        raise InputError(
            "A published model knows no typical values to hold the other variables at. "
            "Recalibrate it on data first, or use predict."
        )
    variable, groups = model.design.variable(name), "average" if model.groups else None
    values: Sequence[Any] = variable.levels or [0, 1]
    if variable.kind == "number" and variable.quantiles is not None:
        values = np.linspace(variable.quantiles[0], variable.quantiles[-1], CURVE_POINTS).tolist()
    offset = {} if model.settings.offset is None else {model.settings.offset: 0.0}
    held = offset | {other.name: other.typical for other in model.design.predictors}
    grid = {other: [value] * len(values) for other, value in held.items()} | {name: list(values)}
    views, questions = views_of(model), [Question(groups=groups)]
    if isinstance(views, CutViews):
        classes = model.classes
        questions = [Question(above=classes[cut], groups=groups) for cut in views.cuts]
    level = 0.95 if has_risk_intervals(model) else None
    answers = [score(_with_others_consistent(model, name), grid, level, each) for each in questions]
    risks = np.vstack([each.probability.T for each in answers])
    lower, upper = (
        np.vstack([getattr(each, end).T for each in answers]) if level else risks * np.nan
        for end in ("lower", "upper")
    )
    return values, risks, lower, upper


def _with_others_consistent(model: Model, name: str) -> Model:
    """Medians need not add up as their columns do, so a redundant number follows from the rest.

    It has no coefficient, so that only takes dropping its relation, unless `name` is in it too.
    """
    space, design = model.null_space, model.design
    if space is None:
        return model
    uses = Counter(each for names in design.term_variables.values() for each in names)
    moved, free = np.zeros((2, 1 + design.n_columns), dtype=bool)
    for term, span in design.term_columns.items():
        moved[1:][span] = name in design.term_variables[term]
        free[1:][span] = uses[term] == 1 and not design.variables[term].levels
    kept = ~free[space.columns] | (space.members & moved).any(axis=1)
    space = replace(
        space,
        columns=space.columns[kept],
        relations=space.relations[kept],
        tolerances=space.tolerances[kept],
    )
    return replace(model, null_space=space)
