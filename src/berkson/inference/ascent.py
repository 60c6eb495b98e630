"""Maxima and profiles of a `Likelihood`, by BFGS on many small problems at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from berkson.engine.arrays import Array, even_runs
from berkson.engine.solvers.line_search import is_sufficient, shortened
from berkson.engine.threads import parallel_map, stop_if_cancelled, thread_budget
from berkson.errors import ConvergenceError
from berkson.inference.basis import inverse_root
from berkson.inference.likelihood import Likelihood, Points
from berkson.progress import track

MAX_STEPS = 1000
MAX_SECANT_STEPS = 30  # by then a search that may use Hessians would have been cheaper
NO_CHANCE = 800.0  # a fall in the log-likelihood whose p-value is 0 in float64
WORTH_THREADS = 2e8  # multiplications in one step of all the searches; below, the GIL rules

_dot = np.vecdot


class HigherPeak(Exception):
    """A search rose above the maximum that it set out from, as Firth's penalty allows."""

    def __init__(self, theta: Array) -> None:
        self.theta = theta


def check_below(top: Points, points: Points) -> None:
    higher = points.value > top.value[0] + 1e-6 + 1e-12 * abs(top.value[0])
    if np.count_nonzero(higher):
        raise HigherPeak(points.theta[np.argmax(higher)])


class _Searches:
    """A batch of BFGS ascents with Armijo's rule. Each array has a row for each that is left."""

    def __init__(self, at: Callable[[Array], Points], start: Points, inverse: Array) -> None:
        self._at, count = at, len(inverse)
        self.theta, self.value, self.gradient = (
            part.repeat(count // len(part), axis=0)
            for part in (start.theta, start.value, start.gradient)
        )
        self.inverse, self.length, self.number = inverse, np.ones(count), np.arange(count)

    def keep(self, going: Array) -> None:
        for name in ("theta", "value", "gradient", "inverse", "length", "number"):
            setattr(self, name, getattr(self, name).take(going, axis=0))

    def advance(
        self, step: Array, tilt: Array | float = 0.0, afresh: Array | None = None
    ) -> Points:
        """Try each step, judged by the value less `tilt` times its length.

        Searches marked `afresh` go on from the trial's own inverse information, if it has one.
        """
        stop_if_cancelled()
        length = self.length
        trial = self._at(self.theta + length[:, None] * step)
        slope = _dot(self.gradient, step) - tilt
        rise = trial.value - self.value - tilt * length
        unmeasurable = _is_unmeasurable(rise, length * slope, self.value)
        if np.count_nonzero(unmeasurable):
            slope_after = _dot(trial.gradient, step) - tilt
            rise = np.where(unmeasurable, length * (slope + slope_after) / 2, rise)
        taken = is_sufficient(-rise, length, -slope, 0.0)
        theta, value, gradient = trial.theta, trial.value, trial.gradient
        self.length = np.ones(len(taken))
        if np.count_nonzero(taken) < len(taken):
            with np.errstate(divide="ignore", invalid="ignore"):
                self.length = np.where(taken, 1.0, shortened(-rise, length, -slope))
            theta = np.where(taken[:, None], theta, self.theta)
            gradient = np.where(taken[:, None], gradient, self.gradient)
            value = np.where(taken, value, self.value)
        if afresh is None or trial.inverse is None:
            _update(self.inverse, theta - self.theta, self.gradient - gradient)
        elif np.count_nonzero(afresh := afresh & taken) == len(taken):
            self.inverse = trial.inverse
        else:
            _update(self.inverse, theta - self.theta, self.gradient - gradient)
            np.copyto(self.inverse, trial.inverse, where=afresh[:, None, None])
        self.theta, self.value, self.gradient = theta, value, gradient
        return trial


def climb(
    likelihood: Likelihood, point: Points, free: Array | None = None, within: float = 1e-8
) -> tuple[Points, int]:
    """Fisher scoring to `within` that many standard errors of a maximum, and the steps it took.

    If `free` is given, steps are combinations of its columns, which are orthonormal.
    """

    def slopes(point: Points) -> Array:
        return np.asarray(point.gradient[0] if free is None else point.gradient[0].dot(free))

    def scoring(point: Points) -> Array:
        if free is None and point.inverse is not None and math.isfinite(point.value[0]):
            return np.array(point.inverse[0])
        information = likelihood.information_at(point)[0]
        root = inverse_root(information if free is None else free.T.dot(information).dot(free))
        return np.asarray(root.dot(root.T))

    # Scoring follows a fast-changing curvature, but ends slowly unless it is Newton's method.
    # BFGS learns the difference. It also spares a search in a few directions the whole information.
    is_newton = likelihood.basis.data.family.information_is_hessian and not likelihood.firth
    near = 0.0 if is_newton and free is None else 0.1
    gradient, inverse, length = slopes(point), scoring(point), 1.0
    for steps in range(MAX_STEPS):
        step = inverse.dot(gradient)
        decrement = step.dot(gradient)
        if decrement < within**2:
            return point, steps
        stop_if_cancelled()
        moved, value = length * step, point.value[0]
        trial = likelihood.at(point.theta + (moved if free is None else free.dot(moved)))
        rise, after = trial.value[0] - value, slopes(trial)
        if _is_unmeasurable(rise, length * decrement, value):
            rise = moved.dot(gradient + after) / 2
        if not is_sufficient(-rise, length, -decrement, 0.0):
            with np.errstate(divide="ignore", invalid="ignore"):
                length = shortened(-rise, length, -decrement)
            continue
        if decrement > near:
            inverse = scoring(trial)
        else:
            _update(inverse, moved, gradient - after)
        point, gradient, length = trial, after, 1.0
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
    sides = np.array(kinds).repeat(len(functions))
    functions = np.concatenate([functions] * len(kinds))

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
    results = np.full(len(theta), np.nan)
    searches = _Searches(likelihood.at, likelihood.at(theta), first.copy())
    for _ in range(MAX_SECANT_STEPS):
        gradient, fall = searches.gradient, top.value - searches.value
        step = _apply(searches.inverse, gradient)
        decrement = _dot(step, gradient)
        # One wild step can shrink an updated inverse, so the first must agree.
        done = np.maximum(decrement, _dot(gradient, _apply(first, gradient))) < 1e-11 + 1e-13 * fall
        # So steep a slope, as from a far-out row, would let rounding loosen the constraints.
        sound = np.isfinite(fall) & (np.sum((gradient @ root) ** 2, axis=1) < 1e3 * (1 + fall))
        results[searches.number[done & sound]] = (fall - decrement / 2)[done & sound]
        going = np.flatnonzero(~done & sound)
        if not len(going):
            break
        if len(going) < len(done):
            searches.keep(going)
            first, step = first[going], step[going]
        trial = searches.advance(step)
        if likelihood.firth:
            check_below(top, trial)
    return results


def _follow(
    likelihood: Likelihood, top: Points, inverse: Array, functions: Array, sides: Array, drop: float
) -> Array:
    """Move each function toward its limit (side -1 or 1) or toward 0 (side 0).

    As in Venzon and Moolgavkar's method, one step moves the function and the other parameters
    together, to where a quadratic model says that the profile meets its goal.
    """
    results = np.full(len(sides), np.nan)
    searches = _Searches(likelihood.at, top, inverse[None].repeat(len(sides), axis=0))
    for _ in range(MAX_STEPS):
        gradient, fall = searches.gradient, top.value - searches.value
        free_step, pull = _apply(searches.inverse, gradient), _apply(searches.inverse, functions)
        position, drift = _dot(functions, searches.theta), _dot(functions, free_step)
        variance, decrement = _dot(functions, pull), _dot(gradient, free_step)
        gain = 0.5 * (decrement - drift * drift / variance)  # from the other parameters alone
        reach = np.sqrt(variance * np.maximum(2.0 * (drop - fall) + decrement, 0.0))
        is_test, is_near = sides == 0, gain < 0.5
        move = np.where(is_test, -position, drift + sides * reach)
        distance = np.abs(gain) + move * move / variance  # in squared standard errors
        done, is_long = distance < 1e-8, distance > 0.01  # the model supplies the rest
        done |= is_test & is_near & (fall > NO_CHANCE)
        if n_done := np.count_nonzero(done):
            found = np.where(is_test, fall - gain, position + move)
            results[searches.number[done]] = found[done]
            if n_done == len(done):
                break
        # The model is trusted only near the profile, and only for so many standard errors.
        longest = np.where(is_near, 20.0 * np.sqrt(variance), 0.0)
        move = np.minimum(np.maximum(move, -longest), longest)
        multiplier = (drift - move) / variance
        step, tilt = free_step - multiplier[:, None] * pull, multiplier * move
        if n_done:
            searches.keep(going := (~done).nonzero()[0])
            functions, sides, step, tilt = functions[going], sides[going], step[going], tilt[going]
            is_long = is_long[going]
        # The step is Newton's for the Lagrangian, which therefore judges it.
        # After a long step the information, already inverted, is a better guide than BFGS.
        trial = searches.advance(step, tilt, is_long if likelihood.is_tall else None)
        if likelihood.firth:
            check_below(top, trial)
    return results


def _is_unmeasurable(rise: Any, promised: Any, value: Any) -> Any:
    """A rise too small to tell from the value's rounding error must be measured by the slopes."""
    return abs(rise) + promised < 1e-6 + 1e-13 * abs(value)


def _update(inverse: Array, moved: Array, change: Array) -> None:
    """BFGS in place, singly or in a batch. A step along which it was not concave is ignored."""
    # Transposed, a batch runs along the last axis, and a single search's factors stay scalars.
    curvature, image = _dot(moved, change), _apply(inverse, change)
    weight = (curvature > 0) / (abs(curvature) + 1e-300)
    half = (moved.T * (0.5 + 0.5 * weight * _dot(change, image)) - image.T) * weight
    inverse += (product := moved[..., None] * half.T[..., None, :]) + product.mT


def _apply(matrices: Array, vectors: Array) -> Array:
    result: Array = _dot(matrices, vectors[..., None, :])
    return result
