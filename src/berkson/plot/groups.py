"""How a model's groups differ."""

import numpy as np
from matplotlib.axes import Axes

from berkson.errors import InputError
from berkson.model.model import Model
from berkson.plot import style
from berkson.tables.wording import listing

MOST_NAMED = 40
MOST_DRAWN = 200


def caterpillar(
    model: Model,
    group: str | None = None,
    term: str | None = None,
    ax: Axes | None = None,
    *,
    names: bool = True,
) -> Axes:
    """The effects of a factor's groups in order of size, with 95% intervals if they are random.

    `term` is by default the factor's first. Up to 40 groups are named, unless `names` is false.
    Of over 200, that many are drawn, at evenly spaced ranks from the lowest to the highest.
    """
    frame = model.group_effects(group)
    terms = list(frame["term"].unique())
    if term is not None and term not in terms:
        raise InputError(f"term is {term!r}. Choose from {listing(terms)}.")
    term, factor = term or terms[0], style.plain(":".join(map(str, frame.index.names)), 28)
    frame = frame[(frame["term"] == term) & np.isfinite(frame["effect"])]
    total, is_random = len(frame), "se" in frame
    ranks = style.spread_evenly(total, MOST_DRAWN)
    frame = frame.sort_values("effect", kind="stable").iloc[ranks]
    effects, is_named = frame["effect"].to_numpy(), names and total <= MOST_NAMED
    ax = style.axes(ax, (5.6, 1.4 + 0.19 * max(total, 6)) if is_named else style.SIZE)
    size = float(np.clip(30 / np.sqrt(len(ranks) + 1), 2, 5))
    if is_random:
        ax.hlines(ranks + 1, frame["lower"], frame["upper"], color=style.SKY, linewidth=size / 3.5)
    elif total:  # only differences between fixed effects have a meaning
        effects = effects - np.median(effects)
    ax.plot(effects, ranks + 1, "o", color=style.BLUE, markersize=size)
    ax.axvline(0, color=style.GREY, linewidth=0.8, linestyle="--", zorder=1)
    ylabel = f"Rank among {total:,} groups" + f" ({len(ranks)} drawn)" * (len(ranks) < total)
    if is_named:
        labels = (":".join(map(str, x)) if isinstance(x, tuple) else x for x in frame.index)
        ax.set_yticks(ranks + 1, [style.plain(label, 24) for label in labels], size="small")
        ax.set_ylim(0.3, total + 0.7)
        ylabel = ""
    else:
        ax.locator_params(axis="y", integer=True)
    what = "Effect" if term == "Intercept" else f"Change in the slope of {style.plain(term, 24)}"
    scale = f" on the {model.scale.score}" * (term == "Intercept")
    detail = " (95% interval)" if is_random else ", less the median's"
    return style.finish(ax, f"Groups of {factor}", what + scale + detail, ylabel)
