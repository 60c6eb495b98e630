"""Pictures of a penalty's effect: coefficients and held-out loss along its strength."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from berkson.engine.curve import Tuning
from berkson.errors import InputError
from berkson.plot import style

_MOST_NAMED = 8
_MOST_DRAWN = 500


def coefficient_path(path: Any, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Each coefficient of a `logistic_path` against lambda. The largest on average are named.

    A standardised path is drawn per standard deviation, so that its columns can be compared.
    """
    n_scores = path.intercept[0].size
    n_columns = path.sparse_coef.shape[1] // n_scores
    names = path.feature_names if names is None else names
    if names is not None and len(names) != n_columns:
        raise InputError(
            f"names has {len(names)} entries; give one for each of {n_columns} columns."
        )
    ax = style.axes(ax)
    order = np.argsort(-path.lambdas)
    scale = np.tile(np.ones(n_columns) if path.scale is None else path.scale, n_scores)
    sizes = abs(path.sparse_coef).sum(axis=0) * scale
    drawn = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_DRAWN)]
    lambdas, curves = (
        path.lambdas[order],
        path.sparse_coef[:, drawn].toarray()[order] * scale[drawn],
    )

    ax.axhline(0, color=style.BLACK, linewidth=0.6)
    ax.plot(lambdas, curves[:, _MOST_NAMED:], color=style.GREY, linewidth=0.6, alpha=0.45)
    for rank, index in enumerate(drawn[:_MOST_NAMED]):
        code, column = divmod(index, n_columns)
        name = f"column {column}" if names is None else list(names)[column]
        label = style.plain(name if n_scores == 1 else f"{path.classes[code]}: {name}", 32)
        marker = "o" if len(lambdas) == 1 else None
        ax.plot(lambdas, curves[:, rank], label=label, marker=marker, **style.line_style(rank))
    _strength_axis(ax, lambdas, inverted=True)

    total = np.count_nonzero(sizes)
    shown = f" (the largest {len(drawn)} of {total:,})" if total > len(drawn) else ""
    return style.finish(
        ax,
        f"Coefficient path{shown}",
        "lambda (the penalty weakens to the right)",
        f"Coefficient, per {'unit' if path.scale is None else 'standard deviation'} of its column",
        legend=len(drawn) > 0,
    )


def cross_validation(fitted: Any, ax: Axes | None = None) -> Axes:
    """The held-out loss against the penalty, for a tuned model or a `LogisticRegressionCV`."""
    is_estimator = hasattr(fitted, "tuning_")
    tuning = (
        fitted.tuning_
        if is_estimator
        else getattr(getattr(fitted, "penalty", None), "tuning", None)
    )
    if not isinstance(tuning, Tuning):
        raise InputError(
            "This model was not cross-validated. Pass one from fit(..., penalty='lasso'), or a "
            "fitted LogisticRegressionCV."
        )
    ax = style.axes(ax)
    x, mean, error = map(np.array, (tuning.strengths, tuning.mean, tuning.standard_error))
    symbol, measure = "lambda", "log loss"
    if is_estimator:
        x, symbol = np.sort(fitted.Cs_), "C"
        if fitted.scoring not in (None, "neg_log_loss"):
            mean, measure = -mean, fitted.scoring if isinstance(fitted.scoring, str) else "score"

    ax.fill_between(
        x, mean - error, mean + error, label="± 1 standard error", **style.band(style.BLUE)
    )
    ax.plot(x, mean, color=style.BLUE, marker="o", markersize=3)
    marks = (
        ("min", "Best", tuning.best, style.ORANGE, "--"),
        ("1se", "Within 1 standard error", tuning.within_one_error, style.GREEN, ":"),
    )
    for rule, name, index, colour, dashes in marks:
        used = " (chosen)" if rule == tuning.rule else ""
        label = f"{name}: {symbol} = {x[index]:.3g}{used}"
        ax.axvline(x[index], color=colour, linestyle=dashes, label=label)
    _strength_axis(ax, x, inverted=not is_estimator)
    return style.finish(
        ax,
        f"Cross-validation on {tuning.n_folds} held-out folds",
        f"{symbol} (the penalty weakens to the right)",
        f"Held-out {measure}",
        legend=True,
    )


def _strength_axis(ax: Axes, values: Any, inverted: bool) -> None:
    """A log axis, made linear near 0 if that is among the values."""
    if values.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=values[values > 0].min(initial=1.0))
    ax.xaxis.set_inverted(inverted)
