"""How a descent went: its cost by epoch, and its path over the cost's contours."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.engine.families.binary import logit_terms
from berkson.engine.families.links import sigmoid
from berkson.engine.penalty import SlopePenalty
from berkson.errors import InputError
from berkson.plot import style

if TYPE_CHECKING:
    from berkson.engine.solvers.descent.problem import Iterate

MOST_ROWS = 2000  # for the contours, which take a pass over the rows at every point
GRID = 41
BATCH_RATE, BATCH_STEPS = 2.0, 300
SAMPLE_STEPS = 1500


def cost_history(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    optimal_cost: float | None = None,
    gap: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The cost after each epoch of a fitted `GradientDescentClassifier`, or of several by name.

    The optimum is drawn if it is given, or if the training rows are. With `gap`, the cost is drawn
    as its excess over the optimum.
    """
    models = model if isinstance(model, Mapping) else {"Gradient descent": model}
    if not all(hasattr(each, "history_") for each in models.values()):
        raise InputError("The model has no history. Give a fitted GradientDescentClassifier.")
    if optimal_cost is None and X is not None:
        optimal_cost = next(iter(models.values())).distance_from_optimum(X, y).optimal_cost
    if optimal_cost is not None and np.isnan(optimal_cost):
        optimal_cost = None
    if gap and optimal_cost is None:
        raise InputError("gap=True needs the optimum: give X and y, or optimal_cost.")

    ax = style.axes(ax)
    for index, (name, each) in enumerate(models.items()):
        costs = each.history_.cost
        if gap:
            costs = np.maximum(costs - optimal_cost, 1e-16)
        ax.plot(each.history_.epoch, costs, label=style.plain(name), **style.line_style(index))
    low, high = ax.dataLim.intervaly
    if optimal_cost is not None and not gap:
        label = f"Least possible cost: {round(optimal_cost, 9):.4g}"
        ax.axhline(optimal_cost, color=style.BLACK, linestyle=":", label=label)
    if gap or (high > 30 * low and low > 0 and (optimal_cost or low) > 1e-3 * low):
        ax.set_yscale("log")
    if ax.get_yscale() == "log" and not gap and high < 300 * low:
        style.ratio_ticks(ax.yaxis, high / low)
    if ax.dataLim.x1 > 200:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    else:
        ax.locator_params(axis="x", integer=True)
    ax.set_xlim(left=0)
    ylabel = "Cost above the optimum" if gap else "Cost"
    return style.finish(ax, "Cost by iteration", "Iteration (epoch)", ylabel, True)


def descent_paths(
    X: Any,
    y: Any,
    model: Any = None,
    *,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Batch descent, per-sample descent and Newton's method, on two columns and two classes.

    The descents take fixed steps on standardised columns. A contour is the cost of two weights with
    the best intercept for them. A fitted `GradientDescentClassifier` adds its own path, and sets
    the start, the penalty and whether there is an intercept.
    """
    from berkson.estimators import inputs, outcomes
    from berkson.estimators.distance import measure_distance

    names = feature_names or list(getattr(X, "columns", ["feature 1", "feature 2"]))
    X = inputs.check_X(X)
    classes, y = outcomes.check_y(y, X.shape[0])
    if X.shape[1] != 2 or len(classes) != 2:
        raise InputError(
            f"The paths need two columns and two classes, not {X.shape[1]} and {len(classes)}."
        )
    inputs.check_finite(X)
    rows = np.random.default_rng(0).permutation(len(y))[:MOST_ROWS]
    share = len(rows) / len(y)
    X, y = np.asarray(X[rows] @ np.eye(2)), y[rows]

    penalty, intercept, start = SlopePenalty(), True, np.zeros((1, 3))
    if model is not None:
        penalty = SlopePenalty(model.l1_ratio, 1 - model.l1_ratio) * (share / model.C)
        intercept = model.fit_intercept
        start = np.column_stack([model.history_.intercept[0], model.history_.coef[0]])
    data = make_dataset(X, y, intercept=intercept)
    best = measure_distance(data, penalty, start)
    if best.coef is None:
        raise InputError("The data are separated, so the paths have no end. Use a finite C.")

    ax = style.axes(ax)
    paths = _textbook_paths(data, penalty, start)
    if model is not None:
        label = f"This fit, {model.n_iter_:,} epochs"
        paths = {label: (model.history_.coef[:, 0], style.PURPLE, "-.", "", 1.2)} | paths
    for label, (path, colour, dashes, marker, width) in paths.items():
        ax.plot(*path.T, dashes, color=colour, marker=marker, ms=4, linewidth=width, label=label)
    ax.plot(*start[0, 1:], "o", color=style.BLACK, markerfacecolor="white", label="Start")
    ax.plot(*best.coef[0], "*", color=style.BLACK, markersize=11, label="Optimum")
    ax.margins(0.12)
    _contours(ax, X, y, penalty, intercept, best.optimal_cost)
    title = "Paths to the optimum" + (f", on {MOST_ROWS:,} of the rows" if share < 1 else "")
    xlabel, ylabel = (f"Weight of {style.plain(name)}" for name in names)
    return style.finish(ax, title, xlabel, ylabel, legend=True)


def _textbook_paths(
    data: Dataset, penalty: SlopePenalty, start: Array
) -> dict[str, tuple[Any, ...]]:
    """Each method's weights, step by step, and its colour, dashes, marker and line width."""
    from berkson.engine.solvers.descent.full_batch import fixed_steps
    from berkson.engine.solvers.descent.problem import DescentProblem, Moments
    from berkson.engine.solvers.descent.stochastic import Sweeper

    problem = DescentProblem(data, penalty, Moments.of(data), standardize=True)
    # The intercept starts by giving the average row even odds, as the contours roughly assume.
    first, scales = problem.at(start * [0, 1, 1]), problem.step_scales(curvature=0.25)

    def weights(points: Iterable["Iterate"]) -> Array:
        return np.array([point.coef[0, 1:] for point in (first, *points)])

    batch = weights(islice(fixed_steps(first, BATCH_RATE * scales), BATCH_STEPS))
    # The noise grows as the rate's square root: keep it small beside the way to go.
    rate = np.clip(0.02 * (batch[-1] - batch[0]) ** 2 @ problem.mean_squares[1:], 0.01, 0.3)
    sweeper, noisy = Sweeper(problem, 1, None), [first]
    for rows in np.random.default_rng(0).choice(data.n_rows, (SAMPLE_STEPS // 3, 3)):
        noisy.append(sweeper.textbook(noisy[-1], rate * scales, rows))
    paths = {
        f"Per-sample, {SAMPLE_STEPS:,} steps": (weights(noisy), style.ORANGE, "-", "", 0.8),
        f"Batch, {BATCH_STEPS} steps": (batch, style.BLUE, "-", ".", 1.2),
    }
    if penalty.is_smooth:
        newton = weights(_newton_steps(first))
        paths[f"Newton, {len(newton) - 1} steps"] = (newton, style.GREEN, "--", "s", 1.2)
    return paths


def _newton_steps(point: "Iterate") -> Iterator["Iterate"]:
    """The plain method, halving a step that raises the cost. The exact solvers take shortcuts."""
    problem, data = point.problem, point.problem.data
    design = np.column_stack([np.full(data.n_rows, float(data.intercept)), data.X - problem.shift])
    units = np.sqrt(problem.step_scales(curvature=1.0))
    design *= units
    while True:
        errors = np.abs(point.residuals[0])
        hessian = (design.T * errors * (1 - errors)) @ design / data.n_rows
        hessian += np.diag(problem.l2 * units**2 + 1e-10)
        step = units * np.linalg.solve(hessian, units * point.gradient[0])
        if step @ point.gradient[0] < 1e-6:
            return
        while not (trial := problem.at(point.coef - step)).is_below(point.cost):
            step /= 2
        point = trial
        yield point


def _contours(
    ax: Axes, X: Array, y: Array, penalty: SlopePenalty, intercept: bool, least: float
) -> None:
    across, up = np.linspace(*ax.get_xlim(), GRID), np.linspace(*ax.get_ylim(), GRID)
    X = X - X.mean(axis=0) * intercept
    costs = np.empty((GRID, GRID))
    for row, second in enumerate(up):
        weights = np.column_stack([across, np.full(GRID, second)])
        scores = weights @ X.T
        for _ in range(8 * intercept):  # Newton's method on each intercept, with short steps
            chances = sigmoid(scores)
            curvature = np.sum(chances * (1 - chances), axis=1) + 1e-12
            scores -= np.clip(np.sum(chances - y, axis=1) / curvature, -2, 2)[:, None]
        costs[row] = logit_terms(scores, y, np)[0].sum(axis=1)
        costs[row] += [penalty.value(pair) for pair in weights]
    costs /= len(y)
    levels = least + (costs.max() - least) * np.linspace(0.04, 1, 14) ** 2
    lines = ax.contour(across, up, costs, levels, colors="#b0b0b0", linewidths=0.7, zorder=0)
    ax.clabel(lines, levels[1::2], fontsize="x-small", fmt="%.3g", colors=style.GREY)
