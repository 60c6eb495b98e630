"""Pictures of the result of `validate` or `evaluate`. None shows an individual.

A comparison gets a curve for each model.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from berkson.assess.assessment import Assessment
from berkson.assess.calibration import grouped_rates, smooth_rates
from berkson.assess.cases import Predictions
from berkson.assess.decisions import net_benefit
from berkson.assess.metrics import view_key
from berkson.assess.ranking import operating_points
from berkson.assess.sets import Sets
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.plot import style
from berkson.present.cells import format_cell

MOST_CLASSES = 10
MOST_ORDERED = 5  # classes or cuts; their neighbours would look alike
CURVE_POINTS = 300
GUIDE: dict[str, Any] = {"color": style.GREY, "linewidth": 0.8, "linestyle": "--", "zorder": 1}


def roc(result: Assessment, ax: Axes | None = None) -> Axes:
    """The ROC curve, with the user's thresholds marked; or a curve for each class or cut."""
    ax = _axes(result, ax)
    ax.plot([0, 1], [0, 1], **GUIDE)
    name = _metric_name(result, "AUC")
    for predictions, look in _curves(result, "auc", name):
        found, false = operating_points(predictions)
        if found[-1] and false[-1]:
            ax.plot(*_thinned(false / false[-1], found / found[-1]), **look)
    marked = [each.tables["thresholds"] for each in _models(result).values() if each.thresholds]
    for row in (row for table in marked for row in table.records()):
        point = 1 - row["specificity"], row["sensitivity"]
        ax.plot(*point, "o", color=style.RED)
        ax.annotate(f"{row['threshold']:.3g}", point, (6, -12), textcoords="offset points")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return _finish(
        result, ax, "ROC curve", "1 \N{MINUS SIGN} specificity", "Sensitivity", name, "lower right"
    )


def precision_recall(result: Assessment, ax: Axes | None = None) -> Axes:
    """The share of flagged cases that are events, against the share of events that are flagged."""
    ax = _axes(result, ax)
    name = _metric_name(result, "Average precision")
    for predictions, look in _curves(result, "average_precision", name):
        found, false = (mass[1:] for mass in operating_points(predictions))
        if found[-1]:
            x, y = _thinned(found / found[-1], found / (found + false))
            ax.plot(np.append(0, x), np.append(y[0], y), drawstyle="steps-pre", **look)
    if result.predictions.is_binary:
        cases = result.predictions.cases
        ax.axhline(cases.mean(cases.labels), label="Event rate", **GUIDE)
    ax.set(xlim=(-0.02, 1.02), ylim=(0, min(1.02, 1.3 * ax.get_ylim()[1])))
    labels = "Recall (sensitivity)", "Precision (positive predictive value)"
    return _finish(result, ax, "Precision-recall", *labels, name)


def calibration(result: Assessment, ax: Axes | None = None) -> Axes:
    """Observed rates against predicted risks: a smooth curve, and ten groups with 95% intervals."""
    ax = _axes(result, ax, takes_shares=has_calibration_curve(result))
    is_single = len(result.predictions.views.names) == len(_models(result)) == 1
    ax.plot([0, 1], [0, 1], label="Ideal" if is_single else None, **GUIDE)
    top, name = 0.0, _metric_name(result, "Calibration slope")
    for predictions, look in _curves(result, "calibration_slope", name):
        curve = smooth_rates(predictions)
        if is_single:
            look["label"] = "Smooth, with 95% band"
        ax.plot(curve.predicted, curve.observed, **look)
        top = max(top, curve.predicted.max(), curve.observed.max())
        if is_single:
            ax.fill_between(curve.predicted, curve.lower, curve.upper, **style.band(style.BLUE))
            groups = grouped_rates(predictions)
            bars = groups.observed - groups.lower, groups.upper - groups.observed
            dots: dict[str, Any] = {"fmt": "o", "color": style.BLACK, "ms": 3.5, "elinewidth": 0.8}
            ax.errorbar(groups.predicted, groups.observed, bars, label="Groups by risk", **dots)
            top = max(top, groups.upper.max())
    limits = np.array([-0.02, 1.02]) * min(1, 1.1 * top + 1e-9)
    ax.set(xlim=limits, ylim=limits)
    xlabel = f"Predicted {_quantity(result)}"
    return _finish(result, ax, "Calibration", xlabel, "Observed rate", name, "upper left")


def has_calibration_curve(result: Assessment) -> bool:
    """A row's share of its set is its chance of being the case only if the set has just one."""
    if not isinstance(result, Assessment) or result.predictions.views.has_risks:
        return True
    predictions = result.predictions
    sets = Sets(predictions.views, predictions.cases, predictions.folds)
    whole = np.add.reduceat(np.exp(predictions.scores[0, sets.order]), sets.starts)
    return bool(len(sets.order) and (sets.events == 1).all() and np.allclose(whole, 1))


def _quantity(result: Assessment) -> str:
    return "risk" if result.predictions.views.has_risks else "share of the set"


def decision_curve(result: Assessment, ax: Axes | None = None) -> Axes:
    """The net benefit of acting on the model, against acting on everyone or on no one."""
    ax = _axes(result, ax)
    predictions = result.predictions
    if not predictions.is_binary:
        raise InputError("A decision curve needs an outcome of two classes.")
    rate = predictions.cases.mean(predictions.cases.labels)
    thresholds = np.linspace(0, min(0.99, _highest_risk(result)), 101)[1:]
    for index, (name, each) in enumerate(_models(result).items()):
        by_model, by_all = net_benefit(each.predictions, thresholds)
        label = f"Act on {style.plain(name, 24) or 'the model'}"
        ax.plot(thresholds, by_model, label=label, **style.line_style(index))
    colour = style.BLACK if index else style.ORANGE
    ax.plot(thresholds, by_all, color=colour, linestyle="-.", linewidth=1, label="Act on everyone")
    ax.axhline(0, label="Act on no one", **GUIDE)
    _mark_thresholds(result, ax)
    ax.set(xlim=(0, thresholds[-1]), ylim=np.array([-0.15, 1.1]) * (rate or 1))
    return _finish(result, ax, "Decision curve", "Threshold risk", "Net benefit")


def risk_distribution(result: Assessment, ax: Axes | None = None) -> Axes:
    """Predicted risks by observed class.

    If multinomial, the risk is that of the observed class; if ordinal, of exceeding the middle cut.
    """
    if len(_models(result)) > 1:
        raise InputError("This plot shows one model. Pass one of the comparison's evaluations.")
    ax = _axes(result, ax)
    predictions, cases = result.predictions, result.predictions.cases
    if predictions.is_binary:
        risks, top, xlabel = predictions.risks, _highest_risk(result), "Predicted risk"
    elif predictions.views.kind == "ordinal":
        middle = int(predictions.views.weights.argmax())
        risks, top = predictions.by_view[middle].risks, 1.0
        xlabel = f"Predicted risk of {style.plain(predictions.views.names[middle], 24)}"
    else:
        chances = predictions.views.log_probabilities(predictions.scores)
        risks = np.exp(chances[cases.labels, np.arange(len(cases))])
        top, xlabel = 1.0, "Probability given to the observed class"
    edges = np.linspace(0, top, 21)
    for index, label in enumerate(_shown_classes(result)):
        mass = cases.mass * (cases.labels == label)
        shares = np.histogram(np.minimum(risks, top), edges, weights=100 * mass / mass.sum())[0]
        look = style.line_style(index)
        name = f"Observed: {style.plain(result.classes[label], 16)}"
        ax.stairs(shares, edges, label=name, linewidth=1.4, **look)
        if predictions.is_binary:
            ax.stairs(shares, edges, fill=True, **style.band(look["color"]))
    _mark_thresholds(result, ax)
    if predictions.is_binary:
        ax.set_ylim(0, 1.25 * ax.get_ylim()[1])  # room for the legend
    return _finish(result, ax, "Risks by outcome", xlabel, "Share of the class (%)")


def stability(result: Assessment, ax: Axes | None = None) -> Axes:
    """The risks that refits to bootstrap resamples give, against the model's own."""
    ax = _axes(result, ax, takes_shares=True)
    if result.stability is None:
        raise InputError("Stability needs refits: pass the result of berkson.validate.")
    spread = result.stability.spread()
    ends = spread.risk[[0, -1]]
    ax.fill_between(spread.risk, *spread.outer, label="95% of refits", **style.band(style.BLUE))
    inner: dict[str, Any] = style.band(style.BLUE) | {"alpha": 0.45}
    ax.fill_between(spread.risk, *spread.inner, label="50% of refits", **inner)
    on_top: dict[str, Any] = GUIDE | {"color": style.BLACK, "zorder": 2}
    ax.plot(ends, ends, label="No change", **on_top)
    title = f"Stability: {result.stability.refitted.shape[1]:,} bootstrap refits"
    what = _quantity(result).capitalize()
    return style.finish(ax, title, f"{what} from the model", f"{what} from a refit", "upper left")


def legend_height(result: Assessment) -> float:
    """The inches that a list of the classes takes below the axes."""
    if len(result.predictions.views.names) == 1:
        return 0.0
    most = MOST_ORDERED if result.predictions.views.kind == "ordinal" else MOST_CLASSES
    return 0.35 + 0.18 * math.ceil(min(len(result.classes), most) / 2)


def _models(result: Assessment) -> Mapping[str, Assessment]:
    return getattr(result, "evaluations", {"": result})


def _axes(result: Assessment, ax: Axes | None, takes_shares: bool = False) -> Axes:
    if not isinstance(result, Assessment):
        raise InputError("This plot takes the result of berkson.validate or berkson.evaluate.")
    if not (result.predictions.views.has_risks or takes_shares):
        raise InputError(
            "A conditional model estimates no risks, so this plot has no meaning for it. Use "
            "plot.forest, or plot.calibration if every set has one case."
        )
    if len(_models(result)) > 1 and not result.predictions.is_binary:
        raise InputError(
            "With more than two classes, each model has several curves. Plot one at a time, from "
            "the comparison's evaluations."
        )
    ax = style.axes(ax, (4.8, 4.6 + legend_height(result)))
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])  # a rare event's risks make long labels
    return ax


def _finish(
    result: Assessment,
    ax: Axes,
    title: str,
    xlabel: str,
    ylabel: str,
    heading: str | None = None,
    corner: str = "best",
) -> Axes:
    title = f"{title}: {result.basis.partition(' (')[0]}"
    if len(result.classes) > MOST_CLASSES and result.predictions.views.kind == "multinomial":
        title += f"\nThe {MOST_CLASSES} largest classes"
    has_labels = bool(ax.get_legend_handles_labels()[1])
    if len(result.predictions.views.names) == 1 or not has_labels:
        return style.finish(ax, title, xlabel, ylabel, has_labels and corner)
    # A curve for each class leaves no corner free.
    ax.legend(
        title=heading,
        title_fontsize="small",
        fontsize="small",
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.6,
        ncols=2,
        frameon=False,
    )
    return style.finish(ax, title, xlabel, ylabel)


def _shown_classes(result: Assessment) -> Array:
    sizes = np.bincount(result.predictions.cases.labels, result.predictions.cases.mass)
    if result.predictions.views.kind == "ordinal":
        present = np.flatnonzero(sizes)
        return present[style.spread_evenly(len(present), MOST_ORDERED)]
    largest = np.argsort(-sizes, kind="stable")[:MOST_CLASSES]
    return np.sort(largest[sizes[largest] > 0])


def _curves(
    result: Assessment, metric: str, name: str
) -> Iterator[tuple[Predictions, dict[str, Any]]]:
    """For each curve: its predictions, and its line's style with a label that gives `metric`."""

    def look(index: int, start: str, key: str, of: "Assessment" = result) -> dict[str, Any]:
        value = format_cell(of.estimates[key].value, ".3f") or "not estimable"
        return style.line_style(index) | {"label": f"{start}: {value}"}

    if len(result.predictions.views.names) == 1:
        for index, (model, each) in enumerate(_models(result).items()):
            start = f"{name} of {style.plain(model, 24)}" if model else name
            yield each.predictions.by_view[0], look(index, start, metric, each)
        return
    views = result.predictions.views
    cuts = style.spread_evenly(len(views.names), MOST_ORDERED)
    for index, view in enumerate(cuts if views.kind == "ordinal" else _shown_classes(result)):
        start = style.plain(views.names[view], 16)
        yield result.predictions.by_view[view], look(index, start, view_key(metric, view))


def _metric_name(result: Assessment, name: str) -> str:
    """A validation's figure is that of its table, and only near the curve's own."""
    return name if result.stability is None else f"{name}, corrected"


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """A few hundred of a curve's points, evenly spread along it."""
    along = np.cumsum(np.abs(np.diff(x, prepend=x[0])) + np.abs(np.diff(y, prepend=y[0])))
    kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], CURVE_POINTS)))
    return x[kept], y[kept]


def _highest_risk(result: Assessment) -> float:
    """Where an axis of risks should end, so that those of a rare event still fill it."""
    cases = result.predictions.cases
    high = max(cases.quantiles(m.predictions.risks, [0.999])[0] for m in _models(result).values())
    return float(np.clip(1.1 * max([high, *result.thresholds]), 1e-6, 1))


def _mark_thresholds(result: Assessment, ax: Axes) -> None:
    for index, threshold in enumerate(result.thresholds):
        label = None if index else "Threshold"
        ax.axvline(threshold, color=style.RED, linewidth=0.8, linestyle=":", label=label)
