"""What each predictor does to the odds and to the risk."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from rich.cells import cell_len

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.plot import style
from berkson.present.cells import format_cell
from berkson.present.records import Estimate

if TYPE_CHECKING:
    from berkson.assess.effects import Effect
    from berkson.model.model import Model

MOST_ROWS = 30
MOST_CLASSES = 7
WIDEST_RATIO = 1e3  # an interval that goes further ends in an arrow


def forest(model: "Model", ax: Axes | None = None, *, most: int = MOST_ROWS) -> Axes:
    """Odds ratios: a number's upper quartile against its lower, a level against the reference.

    A model with more than `most` of them shows the strongest.
    """
    from berkson.assess.effects import effects_of, strongest

    effects = strongest(effects_of(model), most)
    return draw_forest(effects, style.axes(ax, forest_size(effects)))


def forest_size(effects: Sequence["Effect"]) -> tuple[float, float]:
    texts = [_forest_label(effect) + _ratio_text(effect.odds_ratio) for effect in effects]
    return 2.8 + 0.066 * max([25, *map(cell_len, texts)]), 0.8 + 0.23 * max(len(effects), 2)


def draw_forest(effects: Sequence["Effect"], ax: Axes) -> Axes:
    ratios = np.reshape([effect.odds_ratio for effect in effects], (-1, 3))
    drawable = ratios[np.isfinite(ratios) & (ratios > 0)]
    low = max(drawable.min(initial=0.8), 1 / WIDEST_RATIO) / 1.1
    high = min(drawable.max(initial=1.25), WIDEST_RATIO) * 1.1
    rows, (middle, left, right) = np.arange(len(effects)), np.clip(ratios, low, high).T
    ax.set(xscale="log", xlim=(low, high), ylim=(max(len(effects), 1) - 0.4, -0.6))
    ax.axvline(1, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.grid(axis="y", color="#eeeeee", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.hlines(rows, left, right, color=style.BLUE, linewidth=1.2)
    inside = middle == ratios[:, 0]
    ax.plot(middle[inside], rows[inside], "s", color=style.BLUE, markersize=5)
    for edge, beyond, arrow in ((low, ratios < low, "<"), (high, ratios > high, ">")):
        if len(cut := rows[beyond.any(axis=1)]):
            ax.plot([edge] * len(cut), cut, arrow, color=style.BLUE, markersize=4, clip_on=False)

    ax.set_yticks(rows, [_forest_label(effect) for effect in effects])
    numbers = ax.secondary_yaxis("right")
    numbers.set_ticks(rows, [_ratio_text(effect.odds_ratio) for effect in effects])
    for side in (ax, numbers):
        side.tick_params(axis="y", length=0, labelsize=9, pad=7)
        side.spines[["left", "right"]].set_visible(False)
    steps = (1, 2, 5) if high / low < 100 else (1, 3) if high / low < 1000 else (1,)
    ax.xaxis.set_major_locator(
        MaxNLocator(4) if high / low < 5 else LogLocator(subs=steps, numticks=5)
    )
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")
    has_intervals = not np.isnan(ratios[:, 1:]).all()
    return style.finish(ax, "", "Odds ratio" + " (95% interval)" * has_intervals, "")


def _forest_label(effect: "Effect") -> str:
    within = "" if effect.outcome is None else f"[{_inline(effect.outcome, 14)}] "
    compared = " vs ".join(_inline(value, 18) for value in effect.compared) or "per unit"
    return f"{within}{_inline(effect.variable, 28)}: {compared}"


def _inline(name: str, width: int) -> str:
    """Hebrew or Arabic would otherwise pull the number after it to its other side."""
    return style.plain(name, width) + ("" if name.isascii() else "\N{LEFT-TO-RIGHT MARK}")


def _ratio_text(ratio: Estimate) -> str:
    if np.isnan(ratio.value):
        return "not estimable"
    formats = (".2f" if 0.1 <= x < 100 else ",.0f" if 100 <= x < 1e5 else ".2g" for x in ratio)
    value, lower, upper = map(format_cell, ratio, formats)
    return f"{value} ({lower} to {upper})" if lower and upper else value


def partial_effect(model: "Model", variable: str, ax: Axes | None = None) -> Axes:
    """The risk along one variable, with every other at its median or commonest level."""
    from berkson.assess.effects import partial_risks

    values, risks, lower, upper = partial_risks(model, variable)
    is_curve = model.design.variable(variable).kind == "number"
    ax = style.axes(ax)
    places = np.array(values, dtype=float) if is_curve else np.arange(len(values))
    shown = np.sort(np.argsort(-np.nansum(risks, axis=1), kind="stable")[:MOST_CLASSES])
    for index, row in enumerate(shown):
        look = style.line_style(index)
        label = style.plain(model.outcome.classes[row], 10) if len(risks) > 1 else None
        if is_curve:
            ax.plot(places, risks[row], label=label, **look)
            ax.fill_between(places, lower[row], upper[row], **style.band(look["color"]))
        else:
            beside = places + (index - (len(shown) - 1) / 2) * 0.4 / len(shown)
            ax.vlines(beside, lower[row], upper[row], color=look["color"], linewidth=1.2)
            ax.plot(
                beside, risks[row], style.MARKERS[index], color=look["color"], label=label, ms=5
            )
    if is_curve:
        ax.xaxis.set_major_locator(MaxNLocator(4))
    else:
        _label_levels(ax, places, values)
    if len(gaps := places[np.isnan(risks[0])]):
        ax.update_datalim(np.column_stack([gaps, 0 * gaps]))
        ax.autoscale_view(scaley=False)
        _mark_gaps(ax, gaps, is_curve)
    ax.set_ylim(bottom=0)
    if len(risks) > 1:
        tight: dict[str, Any] = {"columnspacing": 0.8, "handletextpad": 0.3, "handlelength": 1.5}
        ax.legend(
            loc="lower center",
            bbox_to_anchor=(0.5, 0.98),
            ncols=3,
            frameon=False,
            fontsize=8,
            **tight,
        )
    return style.finish(ax, "", style.plain(variable, 28), "Predicted risk")


def _mark_gaps(ax: Axes, gaps: Array, is_curve: bool) -> None:
    """Say so where there is no risk to draw: once for a curve, and at each such level."""
    for place in [gaps[len(gaps) // 2]] if is_curve else gaps:
        ax.annotate(
            "not estimable",
            (place, 0.5),
            xycoords=("data", "axes fraction"),
            ha="center",
            va="center",
            rotation=0 if is_curve else 90,
            color=style.GREY,
            fontsize=8,
        )


def _label_levels(ax: Axes, places: Array, levels: Sequence[object]) -> None:
    labels = [style.plain(level, 14) for level in levels]
    ax.set_xlim(-0.5, len(places) - 0.5)
    if len(labels) > MOST_ROWS:
        raise InputError(f"{len(labels):,} levels are too many to draw. Use plot.forest instead.")
    if max(map(len, labels)) * len(labels) > 24:
        ax.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor", size="small")
    else:
        ax.set_xticks(places, labels, size="small" if len(labels) > 8 else "medium")
