"""A mixed model's variances and correlations, and what follows from them."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from berkson.errors import InputError
from berkson.inference.grouped.mixed_records import TermFit
from berkson.inference.tails import chi_squared_p
from berkson.model.fitted import Fitted
from berkson.model.grouped.protocol import Description
from berkson.model.wording import result_in_words
from berkson.present.records import Estimate, Heading, Table
from berkson.tables.recipe.grouping import GroupTerm

# Of the distribution whose F is the link's.
_LATENT_VARIANCE = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}
_MEDIAN_GAP = math.sqrt(2) * 0.6744897501960817  # between two standard normal draws


def boundary_p(statistic: float, df: int) -> float:
    """Self and Liang's even mixture of chi-squares on df and df - 1.

    It is asymptotically exact for one added variance, and conservative for several.
    """
    if statistic < 1e-8:
        return 1.0
    return (chi_squared_p(statistic, df) + (chi_squared_p(statistic, df - 1) if df > 1 else 0)) / 2


def frame(model: Fitted) -> Any:
    import pandas as pd

    if model.groups is None or model.is_within_groups:
        raise InputError("Only a mixed model has variances. Add a term such as (1 | group).")
    table = pd.DataFrame(_effects(model, 0.95)).set_index(["group", "term"])
    for pair in _correlations(model, 0.95):
        table.loc[(pair["group"], pair["term"]), f"corr_{pair['with']}"] = pair["correlation"]
    return table


def describe(model: Fitted, level: float) -> Description:
    assert model.groups is not None and model.groups.ordinary_loglik is not None
    points, effects = model.groups.points, _effects(model, level)
    correlations, structure = list(_correlations(model, level)), _structure(model)
    how = f"adaptive Gauss-Hermite quadrature with {points} points"
    method = "Laplace's approximation" if points == 1 else how
    statistic = max(2 * (model.loglik - model.groups.ordinary_loglik), 0.0)
    df = len(effects) + len(correlations)
    p = boundary_p(statistic, df)
    notes = [f"The factor {name} is {relation}." for name, relation in structure.items()]
    notes.append("Coefficients compare rows whose groups have the same effects.")
    if model.pooling is None:
        notes.append(
            "To test whether the groups differ at all, the likelihood ratio (allowing for the "
            f"boundary) gives {result_in_words(statistic, df, p)}."
        )
    interval = f"({100 * level:g}% CI)"
    names = [Heading("group", "Group", "text"), Heading("term", "Term", "text")]
    columns = [*names, Heading("n_groups", "Groups", "count"), Heading("sd", f"SD {interval}")]
    extras = [Heading("icc", "ICC"), Heading(_median_key(model), f"Median {model.scale.ratio}")]
    extras = [c for c in extras if any(not math.isnan(e.get(c.key, math.nan)) for e in effects)]
    if any(column.key == "icc" for column in extras):
        notes.append("The ICC is the share of the latent variance that lies between groups.")
    if any(math.isinf(each["upper"]) for each in effects):
        notes.append(
            "An upper limit of inf means that the variance's standard error is too large for "
            "Wald's interval to have an end. Too few groups inform that SD to say how large it is."
        )
    rows = [
        (
            *(each[key] for key in ("group", "term", "n_groups")),
            Estimate(each["sd"], each["lower"], each["upper"]),
            *(each[column.key] for column in extras),
        )
        for each in effects
    ]
    tables = [
        Table("variances", "Random effects", [*columns, *extras], rows, notes),
        Table(
            "correlations",
            "Correlations of random effects",
            [*names, Heading("with", "With", "text"), Heading("value", f"Correlation {interval}")],
            [(*row[:3], Estimate(*row[3:])) for row in (tuple(c.values()) for c in correlations)],
        ),
    ]
    content = {
        "kind": "mixed",
        "method": "laplace" if points == 1 else "quadrature",
        "points": points,
        "factors": [
            {"group": name, "n_groups": n_groups, "structure": structure.get(name)}
            for name, n_groups in {t.name: own.n_groups for t, own in _terms(model)}.items()
        ],
        "variances": effects,
        "correlations": correlations,
        "test": {"statistic": statistic, "df": df, "p": p} if model.pooling is None else None,
    }
    return Description(
        f"The model was fitted by maximum likelihood, using {method}.", tables, {"groups": content}
    )


def _terms(model: Fitted) -> list[tuple[GroupTerm, TermFit]]:
    assert model.groups is not None
    both = zip(model.group_terms, model.groups.factors, strict=True)
    return [(term, factor.random) for term, factor in both if factor.random is not None]


def _median_key(model: Fitted) -> str:
    return f"median_{model.scale.key}"


def _effects(model: Fitted, level: float) -> list[dict[str, Any]]:
    """A random slope makes the variance between groups differ by row, so that neither the
    intraclass correlation (on the latent scale) nor the median odds ratio is one number.
    """
    terms, records = _terms(model), []
    sloped = {frozenset(term.columns) for term, _ in terms if term.terms}
    total = sum(own.sd[0] ** 2 for _, own in terms)
    total += math.nan if sloped else _LATENT_VARIANCE.get(model.settings.link, math.nan)
    for term, own in terms:
        names, limits = term.effect_names(model.design), own.sd_interval(level).tolist()
        for name, sd, (lower, upper) in zip(names, own.sd.tolist(), limits, strict=True):
            record = {"group": term.name, "term": name, "sd": sd, "lower": lower, "upper": upper}
            record |= {"variance": sd**2, "n_groups": own.n_groups, "icc": float(sd**2 / total)}
            if model.scale.ratio:
                gap = math.nan if frozenset(term.columns) in sloped else _MEDIAN_GAP * sd
                record[_median_key(model)] = float(np.exp(np.minimum(gap, 700.0)))
            records.append(record)
    return records


def _correlations(model: Fitted, level: float) -> Iterator[dict[str, Any]]:
    for term, own in _terms(model):
        names, limits = term.effect_names(model.design), own.correlation_interval(level)
        for i, j in combinations(range(len(names)), 2) if term.correlated else ():
            lower, upper = limits[j, i].tolist()
            pair = {"group": term.name, "term": names[j], "with": names[i]}
            yield pair | {
                "correlation": float(own.correlation[j, i]),
                "lower": lower,
                "upper": upper,
            }


def _structure(model: Fitted) -> dict[str, str]:
    """How each factor stands to the others, as the rows showed."""
    terms = _terms(model)
    outer = {term.name: {terms[k][0].name for k in own.nested_in} for term, own in terms}
    found = {}
    for position, (name, parents) in enumerate(outer.items()):
        crossed = [o for o in list(outer)[:position] if o not in parents and name not in outer[o]]
        relations = (("nested in", sorted(parents)), ("crossed with", crossed))
        if parts := [f"{how} {' and '.join(names)}" for how, names in relations if names]:
            found[name] = ", and ".join(parts)
    return found
