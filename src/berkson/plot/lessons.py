"""Pictures of the model itself: its curve and its loss."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from berkson.data import BREAST_CANCER
from berkson.engine.arrays import Array
from berkson.engine.families.binary import LOGIT, logit_terms
from berkson.errors import InputError
from berkson.plot import style

_MARGIN_STEP = 1e-3  # merging rows this close moves a curve by under 1e-5, far less than a pixel


def sigmoid(ax: Axes | None = None) -> Axes:
    """The curve that turns a score into a probability."""
    ax = style.axes(ax)
    scores = np.linspace(-8, 8, 401)
    ax.plot(scores, LOGIT.risks(scores), color=style.BLUE, label=r"$p = 1\,/\,(1 + e^{-z})$")
    ax.plot([-8, 0, 0], [0.5, 0.5, 0], ":", color=style.GREY, label="Threshold: p = 0.5 at z = 0")
    ax.margins(x=0)
    return style.finish(ax, "The sigmoid", "Score z", "Probability of class 1", "upper left")


def log_loss(ax: Axes | None = None) -> Axes:
    """What a prediction costs, for a row of each class."""
    ax = style.axes(ax)
    scores = np.linspace(-5, 5, 401)
    losses = -LOGIT.log_probabilities(scores[None])
    for index, label in enumerate([r"y = 0: $-\log(1 - p)$", r"y = 1: $-\log\,p$"]):
        ax.plot(LOGIT.risks(scores), losses[index], label=label, **style.line_style(index))
    ax.set(xlim=(0, 1), ylim=(0, 5))
    title, xlabel = "Confident mistakes cost the most", "Predicted probability p of class 1"
    return style.finish(ax, title, xlabel, "Log loss", "upper center")


def convexity(
    x: ArrayLike | None = None, y: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Squared error and log loss of p = sigmoid(w * x) as w varies, with x standardised.

    `x` is one column and `y` two classes; by default, tumours' mean radius and their diagnosis.
    """
    if x is None and y is None:
        cells = np.loadtxt(BREAST_CANCER, str, delimiter=",", skiprows=1, usecols=(0, -1))
        x, y = cells.T
    column = np.asarray(x, dtype=np.float64).ravel()
    classes, outcome = np.unique(np.asarray(y), return_inverse=True)
    if len(classes) != 2 or column.shape != outcome.shape or not 0 < column.std() < np.inf:
        raise InputError("Give x, one column of varying numbers, and y, two classes for its rows.")
    margins, shares = _merged((2 * outcome - 1) * (column - column.mean()) / column.std())

    weights = np.linspace(-8, 8, 161)
    log_losses, squared_errors = np.empty((2, len(weights)))
    for position, weight in enumerate(weights):
        losses, residuals = logit_terms(weight * margins, 1.0, np)
        log_losses[position], squared_errors[position] = shares @ losses, shares @ residuals**2

    ax = style.axes(ax)
    ax.plot(weights, log_losses, label="Log loss: convex", **style.line_style(0))
    ax.plot(weights, squared_errors, label="Squared error: not convex", **style.line_style(1))
    ends = [0 if squared_errors[0] > squared_errors[-1] else -1, len(weights) // 2]
    chord = "A chord below the curve"
    ax.plot(weights[ends], squared_errors[ends], "o:", color=style.GREY, label=chord, clip_on=False)
    ax.set(xlim=(-8, 8), ylim=(0, 2))
    return style.finish(ax, "Only the log loss is convex", "Weight w", "Mean cost", legend=True)


def _merged(margins: Array) -> tuple[Array, Array]:
    """The mean margin in each narrow bin that has rows, and its share of them."""
    bins = ((margins - margins.min()) / _MARGIN_STEP).astype(np.intp)
    counts = np.bincount(bins)
    used = counts > 0
    return np.bincount(bins, margins)[used] / counts[used], counts[used] / len(margins)
