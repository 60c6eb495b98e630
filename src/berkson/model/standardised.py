"""Marginal standardisation (g-computation): risks averaged over a population, then compared."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from scipy.special import expit, logit

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.tails import check_level
from berkson.model.contrasts import compared_values, explained_frame, listed_names
from berkson.model.fitted import Fitted
from berkson.model.imputation.multiple import completed_fits
from berkson.model.marginal import Averager, averaged, judged, require_averages, with_null_space
from berkson.tables.domain import outside_domain
from berkson.tables.encoding import usable_matrix
from berkson.tables.formula.expression import Column
from berkson.tables.formula.syntax import Written
from berkson.tables.opening import open_source
from berkson.tables.reading.columns import Factor, Numbers
from berkson.tables.reading.source import Source
from berkson.tables.reading.values import AMOUNT
from berkson.tables.recipe.variables import values_of
from berkson.tables.rows import ChosenRows, require_rows
from berkson.tables.sample import Sample, roles_in, training_sample, whole_if_it_can_be

MOST_SUBGROUPS = 1000
_ROLES = ("counts", "weights", "trials", "offset")
_GAP = "(missing)"


def adjusted_risks(
    model: Fitted,
    data: Any,
    name: str,
    values: Any,
    against: Any,
    by: str | Sequence[str] | None,
    level: float,
) -> pd.DataFrame:
    require_averages(model, "Adjusted risks")
    check_level(level)
    against, others = compared_values(model.design.variable(name), values, against)
    values, names = [against, *others], listed_names(by)
    ask = partial(Averager.risks, name=name, values=values)
    by_table, sizes = [], dict[tuple[Any, ...], list[float]]()
    for source, sample, coef in _populations(model, data, name, None if name in names else against):
        sums = []
        for key, rows in _subgroups(source, sample, names):
            sizes.setdefault(key, []).append(_size(rows))
            sums.append([risk.sums for risk in averaged(model, rows, coef, ask)])
        by_table.append(sums)
    if any(len(own) != len(by_table) for own in sizes.values()):
        raise InputError("Some subgroup of by is empty in an imputed table. Merge rare values.")

    # (tables, classes, subgroups, values, 1 + parameters): each average, then its gradient
    risks: Array = np.moveaxis(np.array(by_table), 3, 1)
    with np.errstate(all="ignore"):
        logs = np.concatenate([np.log(risks[..., :1]), risks[..., 1:] / risks[..., :1]], axis=-1)
        kinds = [risks, *(each - each[..., :1, :] for each in (risks, logs))]
        flat = (each.reshape(len(risks), -1, risks.shape[-1]) for each in kinds)
        judge = partial(judged, with_null_space(model, data), level=level)
        (risk, reasons), *comparisons = map(judge, flat)
        # Limits on the logit scale stay between 0 and 1.
        margins = (risk.limits - risk.value) / (risk.value * (1 - risk.value))
        lower, upper = expit(logit(risk.value) + margins)
    columns = {"risk": risk.value, "risk_se": risk.se, "risk_lower": lower, "risk_upper": upper}
    firsts = [row - row % len(values) for row in range(len(reasons))]  # those of `against`
    is_blank = np.isnan(risk.value + risk.value[firsts])
    for kind, (found, why) in zip(("difference", "ratio"), comparisons, strict=True):
        numbers = np.array([found.value, found.se, *found.limits, found.p])
        if model.has_errors:
            numbers[:4, firsts] = 0.0
        numbers[:, is_blank] = np.nan
        if kind == "ratio":
            numbers[[0, 2, 3]] = np.exp(numbers[[0, 2, 3]])
        ends = ("", "_se", "_lower", "_upper", "_p")
        columns |= {kind + end: row for end, row in zip(ends, numbers, strict=True)}
        reasons = [reasons[i] or reasons[j] or why[i] * (i != j) for i, j in enumerate(firsts)]

    classes = [()] if model.positive is not None else [(each,) for each in model.classes]
    keys = [(own, key, value) for own in classes for key in sizes for value in values]
    columns["n"] = np.array([whole_if_it_can_be(fmean(sizes[key])) for _, key, _ in keys])
    index = pd.MultiIndex.from_tuples(
        [(*own, *key, value) for own, key, value in keys],
        names=["class"] * len(classes[0])
        + [f"observed {n}" if n == name else n for n in names]
        + [name],
    )
    frame = explained_frame(
        columns, index if index.nlevels > 1 else index.get_level_values(0), reasons
    )
    weights = [c for role, c in sample.recipe.roles.columns.items() if role in _ROLES[:3]]
    weights += ["negative_rate"] * bool(sample.recipe.roles.negative_rate)
    account = sample.account
    frame.attrs["note"] = (
        f"The risks are averaged over {account.n_used:,} of the {account.n_read:,} rows given"
        f"{', weighted by ' * bool(weights)}{' and '.join(weights)}. The intervals allow for error "
        "in the coefficients, and treat those rows as fixed."
    )
    return frame


def _size(sample: Sample) -> float:
    """The observations, with each trial as one."""
    if sample.trials is None:
        return sample.nobs
    return float(sample.trials.sum() if sample.counts is None else sample.trials @ sample.counts)


def _populations(
    model: Fitted, data: Any, name: str, value: Any
) -> Iterator[tuple[Source, Sample, Array]]:
    """The rows to average over and their coefficients: once, or for each imputed table."""
    if model.pooling is not None and isinstance(data, list | tuple):
        for table, each in zip(data, completed_fits(model, data), strict=True):
            yield open_source(table), *each
        return
    source = open_source(data)
    sample = _population(model, source, name, value)
    # The training table stands for the rows that the fit used, as it completed them.
    rows, is_completed = model.rows, bool(model.pooling and model.rows.imputed)
    differs = is_completed or sample.account.n_used != rows.n_used
    differs |= model.recipe.roles.negative_rate is not None
    if differs and sample.account.n_read == rows.n_read:
        try:
            sample = training_sample(model.recipe, source)
        except InputError:  # another population, of the same size
            pass
        else:
            if is_completed:
                yield from ((source, *each) for each in completed_fits(model, source))
                return
    yield source, sample, model.scoring_coef


def _population(model: Fitted, source: Source, name: str, value: Any) -> Sample:
    """The rows that can be scored. They need no outcome, nor `name` if a `value` fills it."""
    design, roles = model.design, roles_in(source, model.recipe)
    trials = roles.trials if roles.trials and source.has(roles.trials) else None
    missing = "drop" if model.pooling else roles.missing
    roles = msgspec.structs.replace(roles, trials=trials, cluster=None, outer=(), missing=missing)
    kinds = dict.fromkeys(roles.columns.values(), AMOUNT) | design.kinds
    is_read = value is None or name in roles.columns.values()
    table = source.read_as({n: kind for n, kind in kinds.items() if is_read or n != name})
    if not is_read:
        variable = design.variables[name]
        filler: Any = variable.encode(value).repeat(table.n_rows)
        table.columns[name] = (Factor if variable.levels else Numbers)(filler, kinds[name])
    outside = outside_domain(source, roles.domain)
    chosen = ChosenRows(
        table, roles, list(design.variables), Written(name, Column(name)), None, outside
    )
    X, observed = usable_matrix(chosen, design, is_training=False)
    require_rows(account := chosen.account())
    amounts: dict[str, Any] = {role: chosen.role(role) for role in _ROLES}
    return Sample(
        msgspec.structs.replace(model.recipe, roles=roles),
        X,
        np.zeros(account.n_used, np.intp),
        **amounts,
        clusters=None,
        rows=np.flatnonzero(chosen.keep),
        account=account,
        notices=(),
        observed=observed,
    )


def _subgroups(
    source: Source, sample: Sample, names: list[str]
) -> Iterator[tuple[tuple[Any, ...], Sample]]:
    """Each combination of these columns' values, and its rows. A gap is a value of its own."""
    if not names:
        yield (), sample
        return
    columns, labels = [], []
    for name in names:
        if name in sample.values:
            values, levels = sample.values[name], sample.design.variables[name].levels
        else:
            column = source.read([name])[name]
            values, levels = values_of(column)[sample.rows], column.kind.levels or ()
        distinct, codes = np.unique(values, return_inverse=True)
        columns.append(codes)
        labels.append([(*levels, _GAP)[v] if levels else _number(v) for v in distinct.tolist()])
    subgroups = pd.Series(columns[0]).groupby(columns)
    if subgroups.ngroups > MOST_SUBGROUPS:
        raise InputError(
            f"by makes {subgroups.ngroups:,} subgroups, and the limit is {MOST_SUBGROUPS:,}. "
            "Add a column of bands, and pass its name."
        )
    for _, rows in sorted(subgroups.indices.items()):
        key = tuple(own[codes[rows[0]]] for own, codes in zip(labels, columns, strict=True))
        yield key, sample.take(rows)


def _number(value: float) -> Any:
    return _GAP if np.isnan(value) else whole_if_it_can_be(value)
