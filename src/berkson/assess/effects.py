"""Each predictor's effect, on a scale that lets a reader compare one with another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from berkson.assess.views import CutViews, views_of
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model import estimates
from berkson.model.labels import typical_stratum
from berkson.model.linear import linear_scores
from berkson.model.model import Model
from berkson.model.ordinal_scoring import Question
from berkson.model.scoring import score
from berkson.present.cells import brief
from berkson.present.records import Estimate
from berkson.tables.recipe.variables import Variable

_MOST_LEVELS, _LEADING_LEVELS = 1_000, 100
CURVE_POINTS = 50


class Effect(NamedTuple):
    variable: str
    compared: tuple[str, ...]  # a value and the one that it is set against; none if per unit
    outcome: str | None  # the class, if the model is multinomial
    change: Estimate  # in the linear predictor
    stratum: str = ""  # as in " (where race = white)", if the variable interacts

    @property
    def strength(self) -> float:
        """The change's size: at the end of its interval nearest to 0, if it has one."""
        value, lower, upper = self.change
        if np.isnan(value):
            return -np.inf
        return abs(value) if np.isnan(lower + upper) else max(lower, -upper)


def effects_of(model: Model) -> list[Effect]:
    """Where variables interact, the others are at their median or commonest level."""
    design, found = model.design, estimates.coefficients(model, None, 0.95)
    pairs = [(v.name, *pair) for v in design.predictors for pair in _comparisons(model, v)]
    labels: list[tuple[str, tuple[str, ...]]] = [
        (name, _texts(high, low)) for name, low, high in pairs
    ]
    changes = list(estimates.odds_ratios_between(found, pairs))
    for position, (name, _, _) in enumerate(pairs):
        quantiles = design.variables[name].quantiles
        if quantiles and not len(changes[position].columns):  # a step outside the quartiles
            ends = quantiles[0], quantiles[-1]
            labels[position] = name, _texts(ends[1], ends[0])
            changes[position] = next(estimates.odds_ratios_between(found, [(name, *ends)]))
    for column in np.flatnonzero(model.scoring_coef[:, 1 : 1 + design.sparse_columns].any(axis=0)):
        labels.append((design.column_names[int(column)], ()))
        logs = np.where(model.is_estimable, found.values[[0, 4, 5]], np.nan)[:, :, 1 + column].T
        changes.append(
            estimates.Change(np.array([1 + column]), model.scale.ratios(logs.T).T, "", logs)
        )
    return [
        Effect(
            *label,
            model.outcome.classes[k] if len(model.estimates) > 1 else None,
            Estimate(*change.logs[k].tolist()),
            typical_stratum(design, label[0]),
        )
        for k in np.flatnonzero(model.reported.any(axis=1)).tolist()
        for label, change in zip(labels, changes, strict=True)
        # A column that the lasso dropped has no effect to show.
        if change.logs is not None
        and (model.penalty is None or model.scoring_coef[k, change.columns].any())
    ]


def _leading_levels(model: Model, variable: Variable) -> Sequence[str]:
    """All the levels, or of very many those that are furthest from the reference."""
    if len(variable.levels) <= _MOST_LEVELS or model.has_errors:
        return variable.levels
    codes, design = np.arange(len(variable.levels)), model.design
    values = {v.name: np.resize(v.encode(v.typical), len(codes)) for v in design.predictors}
    X = design.matrix(values | {variable.name: codes}, len(codes))[0]
    scores = linear_scores(X, model.scoring_coef[:, : model.n_columns])
    sizes = np.abs(scores - scores[:, [variable.levels.index(variable.reference)]]).max(axis=0)
    return [variable.levels[code] for code in np.sort(np.argsort(-sizes)[:_LEADING_LEVELS])]


def _comparisons(model: Model, variable: Variable) -> Iterator[tuple[Any, Any]]:
    if variable.quantiles is None:
        levels = _leading_levels(model, variable)
        yield from ((variable.reference, x) for x in levels if x != variable.reference)
    elif variable.kind == "binary":
        yield 0.0, 1.0
    else:
        low, first, median, third, high = variable.quantiles
        # A variable that is mostly one value has no interquartile range.
        yield (
            (first, third) if first < third else (low, high) if low < high else (median, median + 1)
        )


def _texts(high: Any, low: Any) -> tuple[str, str]:
    if isinstance(high, str):
        return high, low
    # Close values, such as years or times, need more digits to differ.
    return (
        (brief(high), brief(low)) if brief(high) != brief(low) else (f"{high:.10g}", f"{low:.10g}")
    )


def strongest(effects: Sequence[Effect], most: int) -> list[Effect]:
    """At most `most` effects, in the model's order. One large factor cannot crowd out the rest."""
    taken: Counter[str] = Counter()
    is_extra = {}
    for position in sorted(range(len(effects)), key=lambda each: -effects[each].strength):
        taken[effects[position].variable] += 1
        is_extra[position] = taken[effects[position].variable] > most / 6
    return [
        effects[position] for position in sorted(sorted(is_extra, key=is_extra.__getitem__)[:most])
    ]


def leading_variables(effects: Sequence[Effect]) -> list[str]:
    """The variables that have an effect, the strongest first."""
    ranked = sorted(effects, key=lambda effect: -effect.strength)
    return list(dict.fromkeys(effect.variable for effect in ranked))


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
