"""Maxima and profiles of a `Likelihood`, by quasi-Newton steps on many problems at once."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.block import runs
from berkson.engine.threads import parallel_map, stop_if_cancelled, thread_budget
from berkson.errors import ConvergenceError
from berkson.inference.likelihood import Likelihood, Points
from berkson.inference.steering import Steering
from berkson.progress import track

MAX_STEPS = 1000
NO_CHANCE = 800.0  # a fall in the log-likelihood whose p-value is 0 in float64
WORTH_THREADS = 2e8  # multiplications in one step of all the searches; below, the GIL rules


def maximise(
    likelihood: Likelihood,
    point: Points,
    free: Array | None = None,
    within: float = 1e-8,
    steering: Steering | None = None,
) -> tuple[Points, int]:
    """The maximum from `point`, `within` that many standard errors, and the steps taken.

    If `free` is given, steps are combinations of its columns.
    """

    def slope(point: Points) -> Array:
        return point.gradient if free is None else point.gradient @ free

    def scoring_matrix(point: Points) -> Array:
        if steering is not None:
            return steering.inverse(point)
        information = likelihood.information_at(point)
        return np.linalg.inv(information if free is None else free.T @ information @ free)

    inverse, near = scoring_matrix(point), 0.1 if steering is None else 0.01
    length = np.ones(1)
    for steps in range(MAX_STEPS):
        step = _apply(inverse, slope(point))
        decrement = _dot(step, slope(point))
        if decrement[0] < within**2:
            return point, steps
        moved = length * step
        trial = likelihood.at(point.theta + (moved if free is None else moved @ free.T))
        rise, slope_after = trial.value - point.value, _dot(step, slope(trial))
        accepted, length = _judge(rise, decrement, slope_after, length, point.value)
        if accepted[0]:
            # Fisher scoring follows a fast-changing curvature, but leaves out that of Firth's
            # penalty and so ends slowly. Secant updates learn the difference. They also spare a
            # search in a few directions the whole information.
            if decrement[0] > near or not (likelihood.firth or free is not None):
                inverse = scoring_matrix(trial)
            else:
                _update(inverse, moved, slope(point) - slope(trial))
            point = trial
    raise ConvergenceError(
        f"The likelihood did not reach its maximum in {MAX_STEPS} steps. "
        "Remove nearly redundant terms, or pass penalty='ridge'."
    )


def profile(
    likelihood: Likelihood, top: Points, functions: Array, drop: float, tests: bool
) -> Array:
    """Profile each linear function of the parameters, from their maximum at `top`.

    The result's rows are the lower and upper values at which the profile has fallen by `drop`
    and, with `tests`, how far it has fallen at 0. A search that does not converge gives NaN.
    """
    inverse = likelihood.inverse_curvature(top)
    kinds = [-1.0, 1.0, 0.0] if tests else [-1.0, 1.0]
    sides = np.repeat(kinds, len(functions))
    functions = np.tile(functions, (len(kinds), 1))

    def follow(batch: slice) -> Array:
        return _follow(likelihood, top, inverse, functions[batch], sides[batch], drop)

    found = []
    with thread_budget() as threads:
        shares = threads if len(sides) * likelihood.cost > WORTH_THREADS else 1
        count = shares * -(-len(sides) // (shares * likelihood.batch_size))
        batches = runs(len(sides), -(-len(sides) // max(count, 1))) if len(sides) else []
        for first in track(range(0, len(batches), shares), "Profile intervals"):
            found += parallel_map(follow, batches[first : first + shares])
    return np.concatenate([np.zeros(0), *found]).reshape(len(kinds), -1)


def _follow(
    likelihood: Likelihood, top: Points, inverse: Array, functions: Array, sides: Array, drop: float
) -> Array:
    """Move each function toward its limit (side -1 or 1) or toward 0 (side 0).

    As in Venzon and Moolgavkar (1988), one step moves the function and the other parameters
    together, to where a quadratic model says that the profile meets its goal.
    """
    count = len(sides)
    results = np.full(count, np.nan)
    pending = np.arange(count)
    theta, gradient = np.tile(top.theta, (count, 1)), np.tile(top.gradient, (count, 1))
    fall, length = np.zeros(count), np.ones(count)
    inverse = np.tile(inverse, (count, 1, 1))
    for _ in range(MAX_STEPS):
        stop_if_cancelled()
        free_step, pull = _apply(inverse, gradient), _apply(inverse, functions)
        position, drift = _dot(functions, theta), _dot(functions, free_step)
        variance, decrement = _dot(functions, pull), _dot(gradient, free_step)
        gain = (decrement - drift**2 / variance) / 2  # from the other parameters alone
        reach = np.sqrt(variance * np.maximum(2 * (drop - fall) + decrement, 0.0))
        move = np.where(sides == 0, -position, drift + sides * reach)
        done = np.abs(gain) + move**2 / variance < 1e-8  # the model supplies the rest
        done |= (sides == 0) & (gain < 0.5) & (fall > NO_CHANCE)
        results[pending[done]] = np.where(sides == 0, fall - gain, position + move)[done]
        # The model is trusted only near the profile, and only for so many standard errors.
        longest = np.where(gain < 0.5, 20 * np.sqrt(variance), 0.0)
        move = np.clip(move, -longest, longest)
        tilt = (drift - move) / variance
        step = free_step - tilt[:, None] * pull
        if done.any():
            if done.all():
                break
            state = pending, functions, sides, theta, gradient, fall, length, inverse
            pending, functions, sides, theta, gradient, fall, length, inverse = (
                part[~done] for part in state
            )
            tilt, move, step = tilt[~done], move[~done], step[~done]
        # The step is Newton's for the likelihood minus tilt * function, which therefore judges it.
        trial = likelihood.at(theta + length[:, None] * step)
        trial_fall = top.value - trial.value
        rise = fall - trial_fall - tilt * move * length
        slope, slope_after = (_dot(at, step) - tilt * move for at in (gradient, trial.gradient))
        accepted, length = _judge(rise, slope, slope_after, length, trial.value)
        moved = np.where(accepted[:, None], trial.theta - theta, 0.0)
        change = np.where(accepted[:, None], gradient - trial.gradient, 0.0)
        _update(inverse, moved, change)
        theta, gradient = theta + moved, gradient - change
        fall = np.where(accepted, trial_fall, fall)
    return results


def _judge(
    rise: Array, slope: Array, slope_after: Array, length: Array, scale: Array
) -> tuple[Array, Array]:
    """Which trial steps to take, by Armijo's rule, and the lengths of the next trials."""
    # A rise too small to tell from the value's rounding error is measured by the slopes instead.
    unmeasurable = np.abs(rise) + length * slope < 1e-6 + 1e-13 * np.abs(scale)
    rise = np.where(unmeasurable, length * (slope + slope_after) / 2, rise)
    accepted = rise >= 1e-4 * length * slope
    if accepted.all():
        return accepted, np.ones(len(accepted))
    with np.errstate(divide="ignore", invalid="ignore"):
        parabola = slope * length / (2 * (slope * length - rise))
    return accepted, np.where(accepted, 1.0, length * np.fmin(np.fmax(parabola, 0.1), 0.5))


def _update(inverse: Array, moved: Array, change: Array) -> None:
    """BFGS, in place. A step along which the function was not concave changes nothing."""
    curvature = _dot(moved, change)
    weight = np.divide(1.0, curvature, out=np.zeros_like(curvature), where=curvature > 0)
    image = _apply(inverse, change)
    half = ((1 + weight * _dot(change, image))[:, None] * moved / 2 - image) * weight[:, None]
    pair = np.array([moved, half])
    inverse += pair.transpose(1, 2, 0) @ pair[::-1].swapaxes(0, 1)


def _apply(matrices: Array, vectors: Array) -> Array:
    result: Array = (matrices @ vectors[:, :, None])[:, :, 0]
    return result


def _dot(first: Array, second: Array) -> Array:
    result: Array = np.vecdot(first, second)
    return result
