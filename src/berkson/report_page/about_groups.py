"""A grouped model's groups: how they vary, and their part in its equation."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes

from berkson.assess.groups import kind_name
from berkson.model.model import Model
from berkson.plot.groups import caterpillar
from berkson.present.records import Document
from berkson.report_page.layout import Figure, Listing, Part, Picture, Section

MOST_PICTURES = 6
_SIZE = (4.3, 3.6)
_READING = {
    "conditional": "Each set has its own baseline, which cancels and is not estimated.",
    "absorbed": "Each group has its own effect, estimated from its rows alone.",
    "mixed": (
        "The groups' effects are taken to be normal, and their standard deviation (SD) says how "
        "much the groups differ."
    ),
}


def section(model: Model, summary: Document) -> Section:
    if model.groups is None:
        return Section("groups", "Groups", [])
    reading = _READING[str(kind_name(model))]
    if model.is_within_groups:
        reading += " Those with no events, or only events, say nothing and are left out."
    elif not any(term.terms for term in model.group_terms):
        reading += " The intraclass correlation (ICC) is a factor's share of the latent variance."
    parts: list[Part] = [reading]
    keys = ("groups", "variances", "correlations")
    parts += [summary.tables[key] for key in keys if key in summary.tables]

    def draw(group: str, term: str, ax: Axes) -> None:
        caterpillar(model, group, term, ax, names=False)  # a group may be a person

    pictures = [
        Picture(partial(draw, term.name, name), _SIZE, _caption(model, term.name, name))
        for term, factor in zip(model.group_terms, model.groups.factors, strict=True)
        for k, name in enumerate(term.effect_names(model.design))
        if factor.effects is not None and (factor.random is None or factor.random.sd[k])
    ][:MOST_PICTURES]
    parts += [Figure(pictures[k : k + 2]) for k in range(0, len(pictures), 2)]
    return Section("groups", "Groups", parts)


def _caption(model: Model, group: str, term: str) -> str:
    what = "effects" if term == "Intercept" else f"slopes in {term}"
    how = "They have no standard errors." if model.is_within_groups else "Each is shrunk toward 0."
    return f"The points are the {what} of the groups of {group}, in order of size. {how}"


def score_lines(model: Model) -> Iterator[str]:
    for term in model.group_terms if kind_name(model) != "conditional" else ():
        for name in term.effect_names(model.design):
            yield f"  + {_symbol(term.name, name)}" + f" * {name}" * (name != "Intercept")


def _symbol(group: str, name: str) -> str:
    return f"effect({group})" if name == "Intercept" else f"slope({group}, {name})"


def equation_parts(model: Model) -> list[Part]:
    """What the groups' symbols in the score stand for."""
    if model.groups is None or kind_name(model) == "conditional":
        return []
    known = "A known group's values are in model.group_effects(), and are not listed here."
    if model.is_within_groups:
        return [f"{known} A new group has none, and so no probability."]
    lines = []
    for term, factor in zip(model.group_terms, model.groups.factors, strict=True):
        own = factor.random
        assert own is not None
        symbols = [_symbol(term.name, name) for name in term.effect_names(model.design)]
        lines += [f"SD of {each} = {sd:.8g}" for each, sd in zip(symbols, own.sd, strict=True)]
        lines += [
            f"correlation of {symbols[i]} and {symbols[j]} = {own.correlation[j, i]:z.8g}"
            for i, j in combinations(range(len(symbols)), 2)
            if term.correlated and np.isfinite(own.correlation[j, i])
        ]
    new = (
        "For a new group, average the probability over normal values with mean 0 and the "
        "following spread. Values of 0 give a typical group's probability, which is not the same."
    )
    return [f"{known} {new}", Listing(lines)]
