"""What each predictor does to the linear predictor and to the risk."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from berkson.assess.effects import partial_risks
from berkson.assess.views import views_of
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model.effects import Effect, effects_of, strongest
from berkson.model.model import Model
from berkson.model.scale import Scale
from berkson.plot import style
from berkson.present.cells import brief, decimals, format_cell

MOST_ROWS = 30
MOST_CLASSES = 7
MOST_CUTS = 5
WIDEST_RATIO = 1e3  # an interval that goes further ends in an arrow


def forest(model: Model, ax: Axes | None = None, *, most: int = MOST_ROWS) -> Axes:
    """Effects: a number's upper quartile against its lower, a level against the reference.

    They are odds or hazard ratios, or under the probit link changes in the score. A model with
    more than `most` of them shows the strongest.
    """
    effects = strongest(effects_of(model), most)
    return draw_forest(effects, model.scale, style.axes(ax, forest_size(effects, model.scale)))


def forest_quantity(scale: Scale) -> str:
    return scale.ratio or f"change in the {scale.score}"


def forest_size(effects: Sequence[Effect], scale: Scale) -> tuple[float, float]:
    sizes = zip(effects, _sizes(effects, scale), strict=True)
    texts = [_forest_label(effect) + _size_text(size) for effect, size in sizes]
    return 2.8 + 0.066 * max([25, *map(cell_len, texts)]), 0.8 + 0.23 * max(len(effects), 2)


def _sizes(effects: Sequence[Effect], scale: Scale) -> Array:
    """(effects, 3): each value as it is shown, with its limits."""
    changes = np.reshape([effect.change for effect in effects], (-1, 3))
    return scale.ratios(changes.T).T if scale.ratio else changes


def draw_forest(effects: Sequence[Effect], scale: Scale, ax: Axes) -> Axes:
    sizes = _sizes(effects, scale)
    low, high = (_ratio_axis if scale.ratio else _change_axis)(ax, sizes[np.isfinite(sizes)])
    rows, (middle, left, right) = np.arange(len(effects)), np.clip(sizes, low, high).T
    ax.set(xlim=(low, high), ylim=(max(len(effects), 1) - 0.4, -0.6))
    ax.axvline(1 if scale.ratio else 0, color=style.GREY, linewidth=0.8, linestyle="--")
    ax.grid(axis="y", color="#eeeeee", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.hlines(rows, left, right, color=style.BLUE, linewidth=1.2)
    inside = middle == sizes[:, 0]
    ax.plot(middle[inside], rows[inside], "s", color=style.BLUE, markersize=5)
    for edge, beyond, arrow in ((low, sizes < low, "<"), (high, sizes > high, ">")):
        if len(cut := rows[beyond.any(axis=1)]):
            ax.plot([edge] * len(cut), cut, arrow, color=style.BLUE, markersize=4, clip_on=False)

    ax.set_yticks(rows, [_forest_label(effect) for effect in effects])
    numbers = ax.secondary_yaxis("right")
    numbers.set_ticks(rows, [_size_text(size) for size in sizes])
    for side in (ax, numbers):
        side.tick_params(axis="y", length=0, labelsize=9, pad=7)
        side.spines[["left", "right"]].set_visible(False)
    interval = "" if np.isnan(sizes[:, 1:]).all() else " (95% interval)"
    return style.finish(ax, "", forest_quantity(scale).capitalize() + interval, "")


def _change_axis(ax: Axes, values: Array) -> tuple[float, float]:
    widest = np.log(WIDEST_RATIO)
    low, high = np.clip([values.min(initial=-0.1), values.max(initial=0.1)], -widest, widest)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return low - 0.04 * (high - low), high + 0.04 * (high - low)


def _ratio_axis(ax: Axes, values: Array) -> tuple[float, float]:
    low = max(values[values > 0].min(initial=0.8), 1 / WIDEST_RATIO) / 1.1
    high = min(values.max(initial=1.25), WIDEST_RATIO) * 1.1
    ax.set_xscale("log")
    style.ratio_ticks(ax.xaxis, high / low)
    return low, high


def _forest_label(effect: Effect) -> str:
    within = "" if effect.outcome is None else f"[{_inline(effect.outcome, 14)}] "
    variable, values, _ = effect.move
    texts = [value if isinstance(value, str) else brief(value) for value in values[::-1]]
    if len(set(texts)) == 1:  # close values, such as years or times, need more digits to differ
        texts = [f"{value:.10g}" for value in values[::-1]]
    compared = " vs ".join(_inline(text, 18) for text in texts) or "per unit"
    return f"{within}{_inline(variable, 28)}: {compared}{_inline(effect.move.stratum, 64)}"


def _inline(name: str, width: int) -> str:
    """Hebrew or Arabic would otherwise pull the number after it to its other side."""
    return style.plain(name, width) + ("" if name.isascii() else "\N{LEFT-TO-RIGHT MARK}")


def _size_text(size: Array) -> str:
    if np.isnan(size[0]):
        return "not estimable"
    digits = f".{decimals(size, 2)}f"
    formats = (digits if 0.1 <= x < 100 else ",.0f" if 100 <= x < 1e5 else ".2g" for x in abs(size))
    value, lower, upper = map(format_cell, size.tolist(), formats)
    return f"{value} ({lower} to {upper})" if lower and upper else value


def partial_effect(model: Model, variable: str, ax: Axes | None = None) -> Axes:
    """The risk along one variable, with every other at its median or commonest level.

    An ordinal model has a line for the risk of exceeding each of a few cuts.
    """
    values, risks, lower, upper = partial_risks(model, variable)
    is_curve = model.design.variable(variable).kind == "number"
    ax = style.axes(ax)
    places = np.array(values, dtype=float) if is_curve else np.arange(len(values))
    shown = np.sort(np.argsort(-np.nansum(risks, axis=1), kind="stable")[:MOST_CLASSES])
    if model.outcome.ordered:
        shown = style.spread_evenly(len(risks), MOST_CUTS)
    names = views_of(model).names
    for index, row in enumerate(shown):
        look = style.line_style(index)
        label = style.plain(names[row], 11) if len(risks) > 1 else None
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
        look = {"columnspacing": 0.8, "handletextpad": 0.3, "handlelength": 1.5, "fontsize": 8}
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=3, frameon=False, **look)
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
