"""Maxima and profiles of a `Likelihood`, by quasi-Newton steps on many problems at once."""

from collections.abc import Callable

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.block import even_runs
from berkson.engine.threads import parallel_map, stop_if_cancelled, thread_budget
from berkson.errors import ConvergenceError
from berkson.inference.basis import inverse_root
from berkson.inference.likelihood import Likelihood, Points
from berkson.inference.steering import Steering
from berkson.progress import track

MAX_STEPS = 1000
MAX_SECANT_STEPS = 30  # by then a search that may use Hessians would have been cheaper
NO_CHANCE = 800.0  # a fall in the log-likelihood whose p-value is 0 in float64
WORTH_THREADS = 2e8  # multiplications in one step of all the searches; below, the GIL rules


class Ascent:
    """A climb from `point`. If `free` is given, steps are combinations of its columns."""

    def __init__(
        self,
        likelihood: Likelihood,
        point: Points,
        free: Array | None = None,
        steering: Steering | None = None,
        steps: int = 0,
    ) -> None:
        self._likelihood, self._free, self._steering = likelihood, free, steering
        self._point, self._inverse, self.steps = point, self._scoring_matrix(point), steps

    def climb(self, within: float = 1e-8) -> Points:
        """Go on until the maximum is `within` that many standard errors."""
        likelihood, free, length = self._likelihood, self._free, np.ones(1)
        near = 0.1 if self._steering is None else 0.01
        while self.steps < MAX_STEPS:
            point, slope = self._point, self._slope(self._point)
            step = _apply(self._inverse, slope)
            decrement = _dot(step, slope)
            if decrement[0] < within**2:
                return point
            moved = length * step
            trial = likelihood.at(point.theta + (moved if free is None else moved @ free.T))
            rise, after = trial.value - point.value, self._slope(trial)
            accepted, length = _judge(rise, decrement, _dot(step, after), length, point.value)
            self.steps += 1
            if accepted[0]:
                # Fisher scoring follows a fast-changing curvature, but leaves out that of Firth's
                # penalty and so ends slowly. Secant updates learn the difference. They also spare
                # a search in a few directions the whole information.
                if decrement[0] > near or not (likelihood.firth or free is not None):
                    self._inverse = self._scoring_matrix(trial)
                else:
                    _update(self._inverse, moved, slope - after)
                self._point = trial
        raise ConvergenceError(
            f"The likelihood did not reach its maximum in {MAX_STEPS} steps. "
            "Remove nearly redundant terms, or pass penalty='ridge'."
        )

    def _slope(self, point: Points) -> Array:
        return point.gradient if self._free is None else point.gradient @ self._free

    def _scoring_matrix(self, point: Points) -> Array:
        if self._steering is not None:
            return self._steering.inverse(point)
        information, free = self._likelihood.information_at(point), self._free
        return np.linalg.inv(information if free is None else free.T @ information @ free)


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

    return _in_batches(likelihood, follow, len(sides), "Profile intervals").reshape(len(kinds), -1)


def constrained_falls(likelihood: Likelihood, top: Points, constraints: list[Array]) -> Array:
    """How far the maximum falls when the rows of each matrix are held to give 0.

    The searches start from the curvature at `top`, and give NaN where that is a poor guide.
    """
    root = inverse_root(likelihood.information_at(top)[0])
    covariance, whitened = root @ root.T, np.linalg.solve(root, top.theta[0])

    def search(batch: slice) -> Array:
        held = [np.linalg.qr((rows @ root).T)[0] for rows in constraints[batch]]
        starts = np.array([root @ (whitened - axes @ (whitened @ axes)) for axes in held])
        inverses = np.array([covariance - (root @ axes) @ (root @ axes).T for axes in held])
        return _settle(likelihood, top, root, starts, inverses)

    return _in_batches(likelihood, search, len(constraints), "Likelihood-ratio tests")


def _in_batches(
    likelihood: Likelihood, search: Callable[[slice], Array], n_searches: int, name: str
) -> Array:
    found = [np.zeros(0)]
    with thread_budget() as threads:
        shares = threads if n_searches * likelihood.cost > WORTH_THREADS else 1
        batches = even_runs(n_searches, shares * -(-n_searches // (shares * likelihood.batch_size)))
        batches = [batch for batch in batches if batch.stop > batch.start]
        for first in track(range(0, len(batches), shares), name):
            found += parallel_map(search, batches[first : first + shares])
    return np.concatenate(found)


def _settle(likelihood: Likelihood, top: Points, root: Array, theta: Array, first: Array) -> Array:
    """Climb from each `theta` within the range of `first`, its part of root @ root.T."""
    start, results = likelihood.at(theta), np.full(len(theta), np.nan)
    fall, gradient, inverse = top.value - start.value, start.gradient, first.copy()
    pending: Array = np.arange(len(theta))
    length: Array = np.ones(len(theta))
    for _ in range(MAX_SECANT_STEPS):
        stop_if_cancelled()
        step = _apply(inverse, gradient)
        decrement = _dot(step, gradient)
        # One wild step can shrink an updated inverse, so the first must agree.
        done = np.maximum(decrement, _dot(gradient, _apply(first, gradient))) < 1e-11 + 1e-13 * fall
        # So steep a slope, as from a far-out row, would let rounding loosen the constraints.
        sound = np.isfinite(fall) & (np.sum((gradient @ root) ** 2, axis=1) < 1e3 * (1 + fall))
        done &= sound
        results[pending[done]] = (fall - decrement / 2)[done]
        going = np.flatnonzero(~done & sound)
        if not len(going):
            break
        if len(going) < len(done):
            state = pending, theta, gradient, fall, length, inverse, first, step
            pending, theta, gradient, fall, length, inverse, first, step = (
                part.take(going, axis=0) for part in state
            )
        trial = likelihood.at(theta + length[:, None] * step)
        rise, slope_after = trial.value - top.value + fall, _dot(step, trial.gradient)
        accepted, length = _judge(rise, _dot(step, gradient), slope_after, length, trial.value)
        theta, gradient = _advance(inverse, theta, gradient, trial, accepted)
        fall = np.where(accepted, top.value - trial.value, fall)
    return results


def _follow(
    likelihood: Likelihood, top: Points, inverse: Array, functions: Array, sides: Array, drop: float
) -> Array:
    """Move each function toward its limit (side -1 or 1) or toward 0 (side 0).

    One step moves the function and the other parameters together, to where a quadratic model says
    that the profile meets its goal.
    """
    count = len(sides)
    results = np.full(count, np.nan)
    pending: Array = np.arange(count)
    theta, gradient = np.tile(top.theta, (count, 1)), np.tile(top.gradient, (count, 1))
    fall: Array = np.zeros(count)
    length: Array = np.ones(count)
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
        # The model is trusted only near the profile, and only for so many standard errors.
        longest = np.where(gain < 0.5, 20 * np.sqrt(variance), 0.0)
        move = np.minimum(np.maximum(move, -longest), longest)
        tilt = (drift - move) / variance
        step = free_step - tilt[:, None] * pull
        if n_done := np.count_nonzero(done):
            results[pending[done]] = np.where(sides == 0, fall - gain, position + move)[done]
            if n_done == len(done):
                break
            going = np.flatnonzero(~done)
            state = pending, functions, sides, theta, gradient, fall, length, inverse
            pending, functions, sides, theta, gradient, fall, length, inverse = (
                part.take(going, axis=0) for part in state
            )
            tilt, move, step = tilt[going], move[going], step[going]
        # The step is Newton's for the likelihood minus tilt * function, which therefore judges it.
        trial = likelihood.at(theta + length[:, None] * step)
        trial_fall = top.value - trial.value
        rise = fall - trial_fall - tilt * move * length
        slope, slope_after = (_dot(at, step) - tilt * move for at in (gradient, trial.gradient))
        accepted, length = _judge(rise, slope, slope_after, length, trial.value)
        theta, gradient = _advance(inverse, theta, gradient, trial, accepted)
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


def _advance(
    inverse: Array, theta: Array, gradient: Array, trial: Points, accepted: Array
) -> tuple[Array, Array]:
    """The parameters and gradients once the `accepted` trials are taken. `inverse` is updated."""
    reached, slope = trial.theta, trial.gradient
    if not accepted.all():
        reached = np.where(accepted[:, None], reached, theta)
        slope = np.where(accepted[:, None], slope, gradient)
    _update(inverse, reached - theta, gradient - slope)
    return reached, slope


def _update(inverse: Array, moved: Array, change: Array) -> None:
    """BFGS, in place. A step along which the function was not concave changes nothing."""
    curvature = _dot(moved, change)
    weight = 1 / np.where(curvature > 0, curvature, np.inf)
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
