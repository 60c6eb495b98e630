"""The odds ratio along one variable, against a reference value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from berkson.errors import InputError
from berkson.model.model import Model
from berkson.plot import style
from berkson.plot.effects import MOST_CLASSES, forest_quantity
from berkson.present.cells import brief

CURVE_POINTS = 200
WIDEST_BAND = 10  # times beyond the curves; the rest of a band runs off the axes


def contrast(
    model: Model,
    variable: str,
    values: Any = None,
    against: float | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`Model.contrast` along a number, with a pointwise 95% band and a curve for each stratum.

    By default `values` span the middle 95% of the training data, and are set against the median.
    """
    own, scale = model.design.variable(variable), model.scale
    if own.kind != "number":
        raise InputError(f"{variable!r} has levels, so it has no curve. Use plot.forest instead.")
    if values is None:
        if own.quantiles is None or own.quantiles[0] == own.quantiles[-1]:
            raise InputError(f"The model knows no range of {variable!r}. Give values.")
        values = np.linspace(own.quantiles[0], own.quantiles[-1], CURVE_POINTS)
    table = model.contrast(variable, values, against, by, at)
    reference, strata = table["against"].iloc[0], list(range(table.index.nlevels - 1))
    curves = list(table.groupby(table.index.droplevel(-1), sort=False)) if strata else [("", table)]
    if len(curves) > MOST_CLASSES:
        raise InputError(f"{len(curves):,} curves are too many to draw. Choose a few with at.")
    ax, null = style.axes(ax), 1.0 if scale.ratio else 0.0
    columns = [scale.key if scale.ratio else "estimate", "lower", "upper"]
    has_band = table["lower"].notna().any()
    for position, (stratum, rows) in enumerate(curves):
        points = np.column_stack([rows.index.get_level_values(-1), rows[columns]])
        if points[:, 0].min() < reference < points[:, 0].max():
            points = np.vstack([points, [reference, null, null, null]])
        x, middle, lower, upper = points[np.argsort(points[:, 0])].T
        named = zip(table.index.names[:-1], np.ravel(np.array(stratum, object)), strict=False)
        label = ", ".join(f"{name} = {v if isinstance(v, str) else brief(v)}" for name, v in named)
        look = style.line_style(position)
        ax.plot(x, middle, label=style.plain(label), **look)
        ax.fill_between(x, lower, upper, **style.band(look["color"]))
    ax.axhline(null, color=style.GREY, linewidth=0.8, zorder=0)
    ax.plot(reference, null, "o", color=style.BLACK, markersize=4)
    if scale.ratio:
        ratios = np.append(table[scale.key].dropna(), 1.0).clip(1e-6, 1e6)
        ax.set_yscale("log")
        low, high = ax.get_ylim()
        low, high = max(low, ratios.min() / WIDEST_BAND), min(high, ratios.max() * WIDEST_BAND)
        ax.set_ylim(low, high)
        style.ratio_ticks(ax.yaxis, high / low)
    title = f"At {table['at'].iloc[0]}" if "at" in table else ""
    ylabel = forest_quantity(scale).capitalize() + " (95% band)" * bool(has_band)
    xlabel = f"{style.plain(variable)}, against {brief(reference)}"
    return style.finish(ax, style.plain(title), xlabel, ylabel, bool(strata))
