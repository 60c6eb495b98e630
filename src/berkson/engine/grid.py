"""Grids of penalty strengths that follow from the data, whatever its size and units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.faint_directions import faint_directions
from berkson.engine.penalty import SlopePenalty
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.solvers.choice import NotFinite
from berkson.engine.solvers.path import largest_strength

_WIDEST_UNITS = 1e12  # the largest ratio between two columns' scales that a grid allows for


def strength_range(data: Dataset, unit: SlopePenalty) -> tuple[float, float]:
    """From a multiple of `unit` that leaves no model, to one that is usually weak enough."""
    # With more columns than rows the classes separate, and weak penalties are slow and useless.
    depth = 1e-2 if _is_wide(data) else 1e-4
    if np.any(unit.l1):
        top = largest_strength(data, unit)
        return (top, top * depth) if top > 0 else (1.0, depth)
    felt = _ratios(_null_curvature(data), unit.l2)
    if not len(felt):
        return 1.0, depth
    # Ridge shrinks a direction of curvature c by c / (c + strength), and no c exceeds their sum.
    return 10 * float(felt.sum()), depth * float(np.median(felt))


@dataclass(frozen=True)
class TuningRange:
    """Strengths, from strong to weak."""

    top: float
    guess: float  # usually somewhat stronger than the best
    all_felt: float  # above this, a rising loss may fall again as a fainter column comes in
    bottom: float


def tuning_range(data: Dataset, recipe: PenaltyRecipe) -> TuningRange:
    """`strength_range`, extended to columns in small units and to faint directions that predict."""
    unit = recipe.unit(data)
    top, bottom = strength_range(data, unit)
    if recipe.scales is not None and not recipe.l1_ratio:
        # Among rare indicators the median curvature is tiny, and fits far below it are slow.
        bottom = strength_range(data, replace(recipe, scales=None).unit(data))[1]
    curvature, guesses, all_felt = _null_curvature(data), [], top
    measured = 1.0 if recipe.scales is None else np.isnan(recipe.scales)
    # For each part of the penalty: what it acts against, and multiples of that which are usually
    # too strong and weak enough. The best ridge depends on the effects, not on the number of rows.
    for sizes, penalty, floor, strong, weak in (
        # The root of a column's curvature is the size of the gradient that noise alone gives it.
        (np.sqrt(curvature), unit.l1, top / _WIDEST_UNITS, 10, 1),
        (curvature, unit.l2, top / _WIDEST_UNITS**2, 1000 / _row_count(data), 0.01),
    ):
        if len(felt := _ratios(sizes, penalty)):
            faint = np.median(felt) if _is_wide(data) else 0.1 * felt.min()
            bottom = min(bottom, max(float(faint), floor))
            guesses.append(strong * float(felt.max()))
            all_felt = min(all_felt, weak * _ratios(sizes * measured, penalty).min(initial=np.inf))
    for entry, fitted in _faint_strengths(data, unit):
        all_felt = min(all_felt, entry / 10)
        if entry < 3 * bottom:
            bottom = min(bottom, fitted)
    return TuningRange(top, min(guesses, default=top), all_felt, bottom)


def _faint_strengths(data: Dataset, unit: SlopePenalty) -> Iterator[tuple[float, float]]:
    """For each faint direction, the strengths at which it enters and is all but fully fitted."""
    for slopes, squares, z in zip(*faint_directions(data), strict=True):
        curvature = _row_curvature(data) * float(squares)
        if l1 := float(np.sum(unit.l1 * np.abs(slopes))):
            yield z * curvature**0.5 / l1, 0.1 * curvature**0.5 / l1
        if l2 := float(np.sum(unit.l2 * slopes**2)):
            yield curvature / l2, 0.1 * curvature / l2 / z**2


def _row_count(data: Dataset) -> float:
    n_rows = data.n_rows if data.weights is None else np.count_nonzero(data.weights)
    return float(max(n_rows, data.total_weight))


def _is_wide(data: Dataset) -> bool:
    return _row_count(data) < data.n_columns - 1


def _ratios(of_loss: Array, of_penalty: float | Array) -> Array:
    """For the columns that have both."""
    of_penalty = np.broadcast_to(of_penalty, of_loss.shape)
    both = (of_loss > 0) & (of_penalty > 0)
    ratios: Array = of_loss[both] / of_penalty[both]
    return ratios


def _null_curvature(data: Dataset) -> Array:
    """The loss's second derivative in each slope, at the model that has none."""
    mean, spread = data.moments()
    if not np.isfinite(mean).all():
        raise NotFinite("X holds a missing, infinite or overflowing value. Mend or drop its row.")
    squares = spread**2 if data.intercept else spread**2 + mean**2
    curvature: Array = data.total_weight * _row_curvature(data) * squares
    return curvature


def _row_curvature(data: Dataset) -> float:
    shares = data.class_weights / data.total_weight
    per_row = np.mean(shares * (1 - shares))
    if (family := data.family).n_scores == 1 and not family.is_logit and shares.all():
        coef, classes = family.start(shares, 1), np.arange(len(shares))
        scores = family.scores(np.full((1, len(shares)), coef[0, 0]), coef, classes)
        per_row = family.curvature(scores, classes, shares).diagonal.sum()
    return float(per_row)
