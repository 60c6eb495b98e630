"""The maximum of a mixed model's likelihood: BFGS, then Newton's method on the true Hessian."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from berkson.engine.arrays import Array
from berkson.engine.solvers.line_search import is_sufficient, shortened
from berkson.engine.threads import parallel_map
from berkson.errors import ConvergenceError
from berkson.inference.basis import inverse_root
from berkson.inference.grouped.mixed_likelihood import Laplace, Quadrature
from berkson.inference.grouped.mixed_rows import GroupedRows

POINTS = (5, 9, 15, 25, 41, 65, 101, 161, 255)  # tried in turn
_LARGEST_SD = 200.0  # in units of the score
_DIFFERENCE = 2e-4  # standard errors, for differences of the gradient
_TRUSTED = 1e-3  # the share of the information, in any direction, that may be an estimate
_FLAT = 1e-3  # curvature along an axis, which should be near 1, that differences cannot tell from 0


@dataclass(frozen=True, eq=False)
class MixedPoint:
    parameters: Array
    points: int
    parts: list[Laplace]
    value: float
    gradient: Array

    @property
    def largest_sd(self) -> float:
        return float(np.abs(self.parameters[-len(self.parts[0].rows.entries) :]).max())

    def moved(self, step: Array, points: int | None = None) -> "MixedPoint":
        # A long step is not the last, so its modes may be rough.
        tolerance = min(max(1e-2 * np.abs(step).max() ** 3, 1e-9), 1e-4)
        starts = [(part.rows, part) for part in self.parts]
        return evaluate(starts, self.parameters + step, points or self.points, tolerance)


def evaluate(
    starts: list[tuple[GroupedRows, Laplace]] | list[tuple[GroupedRows, None]],
    parameters: Array,
    points: int,
    tolerance: float = 1e-4,
) -> MixedPoint:
    def integrated(start: tuple[GroupedRows, Laplace | None]) -> Laplace:
        with np.errstate(over="ignore", under="ignore"):
            if points == 1:
                return Laplace(start[0], parameters, start[1], tolerance)
            return Quadrature(start[0], parameters, start[1], tolerance, points)

    parts = parallel_map(integrated, starts)
    gradient = np.sum([part.gradient for part in parts], axis=0)
    return MixedPoint(parameters, points, parts, sum(part.value for part in parts), gradient)


class Search:
    """Finds `top` and a `root` of its covariance, adding quadrature points if `adaptive`.

    Unless `errors` are wanted, the root is only good enough to steer by.
    """

    def __init__(self, start: MixedPoint, adaptive: bool, errors: bool = True) -> None:
        self._errors = errors
        self.top, self.iterations, self.settled = start, 0, not adaptive
        self._adaptive, self._width = adaptive, len(start.parts[0].rows.design)
        steering = np.sum(parallel_map(Laplace.average_information, start.parts), axis=0)
        steering += np.diag(1e-9 * steering.diagonal() + 0.1)
        self.root, self._rescalings = inverse_root(steering), 0
        for _ in range(30):
            while not self.settled and self.top.points < POINTS[-1]:
                self._descend(roughly=True)
                self._add_points()
            self._descend()
            if adaptive and not self.settled and self.top.largest_sd > _LARGEST_SD / 10:
                break  # only the quadrature's error is holding the variance back
            if self._finish():
                return
        raise _unbounded()

    def _descend(self, roughly: bool = False) -> None:
        """BFGS, in the product form that updates a root of the inverse Hessian."""
        for _ in range(20 + len(self.root) - self._width):
            before, whitened = self.top, self.top.gradient @ self.root
            step = -self.root @ whitened
            near = roughly and np.abs(step).max() < 0.01 * min(before.largest_sd, 1.0)
            if near or self._is_negligible(step) or not self._advance(step):
                return
            step = self.top.parameters - before.parameters
            change = self.top.gradient - before.gradient
            if (curvature := step @ change) > 0:
                along = -whitened / np.linalg.norm(whitened)
                self.root += np.outer(step, along / curvature**0.5 - change @ self.root / curvature)

    def _is_negligible(self, step: Array, slack: float = 1.0) -> bool:
        """Whether the Hessian here is the maximum's to four digits, so that one step finishes."""
        squared_errors = -step @ self.top.gradient / slack**2
        short = np.abs(step).max() < slack * 5e-5 * min(4 * self.top.largest_sd, 1.0)
        return bool(squared_errors < 1e-9 or (squared_errors < 1e-3 and short))

    def _advance(self, step: Array) -> bool:
        """Armijo's backtracking, from a step that no more than doubles the parameters."""
        top, slope = self.top, float(step @ self.top.gradient)
        length = min(1.0, max(np.abs(top.parameters).max(), 0.5) / np.abs(step).max())
        for _ in range(12):
            try:
                trial = top.moved(length * step)
            except FloatingPointError:
                length /= 10
                continue
            if is_sufficient(rise := trial.value - top.value, length, slope, top.value):
                self.top, self.iterations = trial, self.iterations + 1
                if trial.largest_sd > _LARGEST_SD:
                    raise _unbounded()
                return True
            length = float(shortened(rise, length, slope))
        self.top = top.moved(0 * step)  # rough modes may have misled the search
        return False

    def _add_points(self) -> None:
        coarse = self.top
        self.top = coarse.moved(0 * coarse.parameters, POINTS[POINTS.index(coarse.points) + 1])
        change = self.top.gradient - coarse.gradient
        # The finer rule, which is kept, is nearer still: within a thousandth of a standard error.
        self.settled = bool(
            np.linalg.norm(change @ self.root) < 3e-3
            and abs(self.top.value - coarse.value) < 1e-4 + 1e-7 * coarse.value
        )

    def _finish(self) -> bool:
        """Take Newton's step, or leave a saddle. True if that has reached the maximum."""
        axes, hessian = self._hessian()
        sizes, turn = np.linalg.eigh(hessian)
        self.root = axes @ turn / np.sqrt(np.maximum(np.abs(sizes), _FLAT))
        gradient = self.top.gradient
        step = -self.root @ (gradient @ self.root)
        if sizes[0] < -_FLAT:  # a variance of 0 is stationary even where it should grow
            away, before = self.root[:, 0] * -np.copysign(1, self.root[:, 0] @ gradient), self.top
            if self._advance(step + 0.3 * away) and self.top.value < before.value - 1e-8:
                return False
            self.top = before
        # Where no step gains anything that can be measured, this is the top too.
        if not self._is_negligible(step, 3) and (self._advance(step) or -step @ gradient > 1e-5):
            return False
        if np.abs(np.log10(np.abs(sizes) + 1e-9)).max() > 2 and self._rescalings < 3:
            self._rescalings += 1  # the axes were far from a standard error long
            return False
        last = self.top.moved(step)
        if last.value <= self.top.value + 1e-7:
            self.top = last
        return True

    def _hessian(self) -> tuple[Array, Array]:
        """Axes about a standard error long, and the Hessian along them.

        The coefficients' block is written out. The rest comes from differences of the gradient.
        """
        top, width = self.top, self._width
        with np.errstate(over="ignore", under="ignore"):
            parts = parallel_map(lambda part: part.coefficient_information(), top.parts)
        lower = np.asarray(np.linalg.qr(self.root[::-1].T, mode="r")).T
        axes = lower[::-1, ::-1].copy()  # upper triangular
        reach = np.linalg.norm(axes[width:, width:], axis=0) / max(top.largest_sd, 1.0)
        axes[:, width:] /= np.maximum(reach, 1.0)
        block, estimated = np.sum(parts, axis=0)
        own = axes[:width, :width]
        shares, turn = np.linalg.eigh(own.T @ estimated @ own)
        own[:] = own @ turn
        hessian = block_diag(own.T @ block @ own, np.eye(len(reach)))
        # Louis's identity holds only as far as the quadrature is exact.
        inexact = top.points > 1 and not (self._adaptive and self.settled)
        unknown = np.r_[((shares > _TRUSTED) | inexact) & self._errors, np.ones(len(reach), bool)]
        for i in np.flatnonzero(unknown):
            change = top.moved(_DIFFERENCE * axes[:, i]).gradient - top.gradient
            hessian[i] = hessian[:, i] = change @ axes / _DIFFERENCE
        return axes, hessian


def _unbounded() -> ConvergenceError:
    return ConvergenceError(
        "The mixed model's likelihood has no maximum in reach: the groups and the predictors "
        "together foretell nearly every outcome, so a variance keeps growing. Drop a random term, "
        "or a predictor that separates the outcomes within groups."
    )
