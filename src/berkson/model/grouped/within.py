"""What conditional and fixed-effect models share: both compare rows only within groups."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.estimability import NullSpace
from berkson.inference.variance import VARIANCES
from berkson.model.fitted import Fitted
from berkson.model.group_results import FactorResults, GroupEffects, GroupResults
from berkson.model.grouped.protocol import Description, GroupScores
from berkson.model.linear import linear_scores
from berkson.model.settings import Settings
from berkson.present.records import Heading, Table
from berkson.tables.formula.terms import quote_name

if TYPE_CHECKING:
    from berkson.engine.dataset import Dataset
    from berkson.inference.grouped.within import GroupedFit
    from berkson.tables.sample import Sample

UNMOVED = 1e-6  # by the null direction, whose columns each span about 1
UNDETERMINED = "not estimable, as the training data do not determine it"


def record(sample: "Sample", settings: Settings, found: "GroupedFit", noun: str) -> Fitted:
    """`noun` is what a group is called."""
    from berkson.model.statistics import aliased_columns, record_of, statistics_of, units_of

    units = units_of(sample)
    covariance = found.covariance(VARIANCES[settings.cov], units)
    n_used = int(found.used.sum())
    kept = replace(sample, counts=found.used * (1.0 if sample.counts is None else sample.counts))
    data = (sample if n_used == len(sample.y) else kept).dataset(settings.family(sample.outcome))
    statistics = statistics_of(
        sample, data, found.loglik, found.n_parameters, found.iterations, None, found.null_loglik
    )
    n_clusters = sample.n_clusters and (found.units(units).n_clusters or sample.n_clusters)
    factors = [FactorResults(n_groups) for n_groups in found.n_groups]
    left_out, notices = dict(sample.account.left_out), []
    for lost in found.left_out:
        name = sample.group_terms[lost.factor].name
        left_out[f"{noun}s of {name} with {lost.reason}"] = lost.n_rows
        key = "n_without_events" if lost.reason == "no events" else "n_with_only_events"
        counts: dict[str, Any] = {key: lost.n_groups}
        factors[lost.factor] = replace(factors[lost.factor], **counts)
        notices.append(
            f"The fit left out {_some(lost.n_groups, noun)} of {name!r} with {lost.reason} "
            f"({_some(lost.n_rows, 'row')}): where the outcome never varies, nothing is compared."
        )
    for k, (values, nulls) in enumerate(zip(found.effects, found.null_effects, strict=True)):
        own = GroupEffects(sample.groups[k].names, values[:, None], None, nulls[:, None])
        factors[k] = replace(factors[k], effects=own)
    estimates, names = found.estimates.copy(), ("Intercept", *sample.design.column_names)
    estimates[0, 0] = 0.0
    space = _null_space(data, found)
    aliased = dict.fromkeys((names[column] for column in found.aliased), tuple[str, ...]())
    return record_of(
        sample,
        settings,
        space,
        rows=msgspec.structs.replace(sample.account, n_used=n_used, left_out=left_out),
        estimates=estimates,
        scoring_coef=found.finite_part,
        covariance=covariance,
        statistics=replace(statistics, nobs=kept.nobs, n_clusters=n_clusters),
        aliased=aliased | aliased_columns(sample.design, space),
        separation=found.separation,
        notices=tuple(notices),
        groups=GroupResults(
            tuple(factors), null_coef=found.null_coef if found.null_coef.any() else None
        ),
    )


def _null_space(data: "Dataset", found: "GroupedFit") -> NullSpace | None:
    """For contrasts between rows of one group, in which the groups' part of a relation cancels."""
    by_column = {int(np.flatnonzero(row)[-1]): row for row in found.relations}
    if not (columns := [column for column in found.aliased if column in by_column]):
        return None
    relations = np.array([-by_column[column] / by_column[column][column] for column in columns])
    spreads = np.r_[1.0, data.moments()[1]]
    scales = np.where(spreads > 0, spreads, 1.0)
    tolerances = 1e-7 * np.abs(relations) @ scales
    return NullSpace(np.array(columns), relations, tolerances, np.zeros(len(scales)), scales)


def null_scores(model: Fitted, X: Any) -> Array:
    assert model.groups is not None
    coef = model.groups.null_coef
    return np.zeros(X.shape[0]) if coef is None else linear_scores(X, coef[None])[0]


def blanked(scores: Array, risks: Array, reasons: dict[str, Array]) -> GroupScores:
    lost = np.any(list(reasons.values()), axis=0)
    return GroupScores(
        np.where(lost, np.nan, scores), np.where(lost, np.nan, risks), reasons=reasons
    )


def describe(model: Fitted, method: str, title: str) -> Description:
    assert model.groups is not None and model.recipe.grouping is not None
    columns = [
        Heading("group", "Factor", "text"),
        Heading("n_groups", "Used", "count"),
        Heading("n_without_events", "No events", "count"),
        Heading("n_with_only_events", "Only events", "count"),
    ]
    rows = [
        (term.name, each.n_groups, each.n_without_events, each.n_with_only_events)
        for term, each in zip(model.group_terms, model.groups.factors, strict=True)
    ]
    table = Table("groups", title, columns, rows)
    content = {"kind": model.recipe.grouping.kind, "factors": table.records()}
    return Description(method, [table], {"groups": content})


def small_group_bias(name: str, size: float, columns: tuple[str, ...] = ()) -> str:
    """Neyman and Scott's incidental parameter problem."""
    sets = ", ".join(map(quote_name, columns or (name,)))
    return (
        f"The groups of {name!r} are small, typically {size:.2g} observations, so an effect for "
        "each biases the other estimates away from 0; with pairs, it doubles them. The "
        f"conditional logit has no such bias: write strata({sets}) in its place."
    )


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
