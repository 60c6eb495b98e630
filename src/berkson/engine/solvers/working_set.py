"""Fits with an L1 penalty or bounds: screen the columns, fit a few strengths, verify every column.

No solution leaves here until the gradient of every column outside the working set has been
computed or bounded at it, and found within that column's threshold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.linalg.blas import idamax

from berkson.engine.arrays import Array, namespace
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.objective import Objective, Point
from berkson.engine.penalty import PenaltyArrays
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers import coordinates, safe_screening
from berkson.engine.solvers.driver import StepRule, minimise
from berkson.engine.solvers.extrapolation import Extrapolator
from berkson.engine.solvers.pivoting import SLACK
from berkson.engine.solvers.proximal import ProximalNewton
from berkson.engine.solvers.rules import proximal_rule
from berkson.engine.solvers.starts import null_model
from berkson.engine.solvers.stopping import Finish, Goal
from berkson.engine.tiers import COORDINATES

_FIRST_STRETCH, _LONGEST_STRETCH = 10, 25  # strengths to a working set, verified together
_STRETCH_ENTRIES = 1 << 22
_CANDIDATE = 0.45  # of its threshold: a column whose gradient is below this is unlikely to enter
_FEWEST_CANDIDATES = 200
_DEAR_PASS = 2e5  # nanoseconds, from which a pass costs more than a predictor
_PASSES_SAVED = 60  # by coordinate descent at each strength, at the least


@dataclass(frozen=True)
class _Fit:
    coef: Array  # centred, for all the columns
    finish: Finish
    method: str
    passes: int


class ProximalProblem:
    """Keeps its solution and working set from one fit to the next. `guess` is centred."""

    def __init__(
        self, data: Dataset, unit: PenaltyArrays, aliased: Array, guess: Array | None
    ) -> None:
        self._data, self._unit, self._aliased = data, unit, aliased
        self._free = (unit.l1 + unit.l2 == 0) & np.isinf(unit.lower[0]) & np.isinf(unit.upper[0])
        self._free[0] = data.intercept
        held = np.tile(aliased, (data.n_scores, 1))
        held[:, 0] = not data.intercept
        baseline = np.argmax(data.class_weights)  # of several classes, until the fit is done
        if data.n_scores > 1:
            held[baseline, self._free] = True
        unit.lower[held] = unit.upper[held] = 0.0
        for coef in [null_model(data)] if guess is None else [guess, null_model(data)]:
            if data.n_scores > 1:
                coef[:, self._free] -= coef[baseline, self._free]
            self.coef = np.asfortranarray(np.clip(coef, unit.lower, unit.upper))
            point = Objective(data, np.zeros(data.n_columns)).first_point(self.coef)
            if 1e-12 < point.loss / data.total_weight < 2 * np.log(data.family.n_classes):
                break  # else the rows are certain, rightly or wrongly, and lack curvature
        # The loss's, with the strength and the coefficients that it belongs to.
        self._gradient = point.gradient
        self._latest: float | None = None
        self._anchor: Array | None = self.coef
        self._suits_coordinates = coordinates.suits(data, self._gradient)
        self._by_coordinates = False
        self._history, self._working = Extrapolator(), cast("_WorkingSet | None", None)

    def pin(self, columns: Array, values: Array) -> None:
        """Hold some unpenalised `columns` at new `values`."""
        self._unit.lower[:, columns] = self._unit.upper[:, columns] = values
        self._history = Extrapolator()
        if self._working is not None:
            self._working.terms = self._unit.columns(self._working.columns)

    def gradient(self, columns: Array) -> Array:
        """The loss's at the last solution, in some unpenalised `columns`."""
        assert self._working is not None and self._working.point is not None
        return self._working.point.gradient[:, np.searchsorted(self._working.columns, columns)]

    def fit(self, strengths: Sequence[float], goal: Goal) -> Iterator[Solution]:
        """The optimum for the unit penalty times each strength, none of which is 0."""
        data = self._data
        longest = min(_LONGEST_STRETCH, _STRETCH_ENTRIES // (data.n_scores * data.n_columns) + 1)
        if data.cost.is_sparse:
            longest = 1  # several sparse products are no cheaper together than apart
        tried: Array | bool = False  # columns that were no help to the strength in hand
        done = iterations = passes = 0
        length = _FIRST_STRETCH
        while done < len(strengths):
            stretch = strengths[done : done + min(length, longest)]
            length *= 2  # unless a column turns out to be missing
            keep = (self._unit.l1 == 0) | (self.coef != 0).any(axis=0) | tried
            if self._suits_coordinates and not self._by_coordinates:
                saving = _PASSES_SAVED * data.n_rows * data.cost.sweep * data.n_scores
                if COORDINATES.repay(saving * (len(strengths) - done) ** 0.5):
                    self._by_coordinates, self._working = True, None
            working = None  # so that its columns can be freed before the next are copied
            working, complete = self._working_set(stretch, keep, alone=len(strengths) == 1)
            # While violators are still being left out, accuracy would be wasted.
            wanted = goal if complete else Goal(max(goal.tol, 1e-3), goal.max_iter)
            wanted = replace(wanted, max_iter=goal.max_iter - iterations)
            stretch, support = stretch if complete else stretch[:1], int(np.count_nonzero(keep))
            trials = list(working.fit(stretch, self.coef, self._history, wanted, support))
            if self._suits_coordinates and not self._by_coordinates:
                COORDINATES.forgo(working.pass_cost * sum(trial.passes for trial in trials))
            gradients = self._gradients(working, trials, stretch)
            for strength, trial, gradient in zip(stretch, trials, gradients, strict=True):
                self.coef, finish = trial.coef, trial.finish
                if gradient is not None:
                    self._gradient, self._latest = gradient, strength
                    self._anchor = None if working.is_whole else trial.coef
                iterations += finish.iterations
                passes += trial.passes + (not working.is_whole)
                optimal_so_far = finish.status in (Status.CONVERGED, Status.SEPARATED)
                if optimal_so_far and (not complete or working.misses_columns(gradient, strength)):
                    if not finish.iterations:  # the next set must be larger, or this could repeat
                        tried = tried | np.isin(np.arange(data.n_columns), working.columns)
                    length = _FIRST_STRETCH // 2
                    break
                self._history.add(strength, self.coef)
                finish = Finish(finish.point, finish.status, iterations, finish.gap)
                yield finish.solution(data, self._balanced(), trial.method, passes, self._aliased)
                done, iterations, passes, tried = done + 1, 0, 0, False

    def _gradients(
        self, working: "_WorkingSet", trials: list[_Fit], stretch: Sequence[float]
    ) -> Sequence[Array | None]:
        """The loss's in all the columns, or None where a bound shows that none is missed."""
        coefs = [trial.finish.point.coef for trial in trials]
        is_run = len(coefs) > 3 and self._anchor is self.coef
        if working.is_whole or not is_run or self._lengths is None:
            return working.gradients(coefs)
        (last,), run = working.gradients(coefs[-1:]), [self.coef[:, working.columns], *coefs]
        residuals = np.hstack(working.data.map(safe_screening.logit_residuals, run))
        strengths = np.array([self._latest or stretch[0], *stretch])
        bounds = np.concatenate([self._gradient, last]), self._lengths, working.outside_scale
        doubtful = safe_screening.may_miss(self._data, residuals, strengths, *bounds)[1:-1]
        rest = working.gradients(coefs[doubtful.argmax() :]) if doubtful.any() else [last]
        return [*[None] * (len(coefs) - len(rest)), *rest]

    @cached_property
    def _lengths(self) -> Array | None:
        return safe_screening.column_lengths(self._data)

    def _working_set(
        self, stretch: Sequence[float], keep: Array, alone: bool
    ) -> tuple["_WorkingSet", bool]:
        """One for the next strengths, and whether it has every violator of a threshold."""
        unit, latest = self._unit, stretch[0] if self._latest is None else self._latest
        ratio = np.where(keep, np.inf, unit.pull_from_zero(self._gradient).max(axis=0) / unit.l1)
        ratio /= latest
        # The strong rule says which columns may enter in the stretch.
        likely = np.clip(2 * stretch[-1] / latest - 1, _CANDIDATE, 1.0)
        if self._working is not None and self._working.holds(ratio > likely):
            return self._working, True
        self._working, kept = None, int(np.count_nonzero(keep))
        columns, complete = _screen(self._data, ratio, kept, alone and self._by_coordinates)
        self._working = _WorkingSet(self._data, unit, columns, self._suits_coordinates)
        return self._working, complete

    def _balanced(self) -> Array:
        """The coefficients, with each free column's summing to zero over the classes."""
        if len(self.coef) == 1:
            return self.coef
        coef = np.array(self.coef)
        coef[:, self._free] -= coef[:, self._free].mean(axis=0)
        coef[:, 0] -= self._data.to_original(coef)[:, 0].mean()
        return coef


def _screen(data: Dataset, ratio: Array, kept: int, at_once: bool) -> tuple[Array, bool]:
    """The columns to work on, and whether they include all that violate their threshold."""
    columns = np.flatnonzero(ratio > _CANDIDATE)
    least = max(_FEWEST_CANDIDATES, len(ratio) // (30 if data.cost.is_sparse else 100))
    if len(columns) <= (room := kept + max(least, 3 * kept)):
        return columns, True
    if at_once:
        # Coordinate descent screens at each step, which costs less than a second set would.
        return np.flatnonzero(ratio > _CANDIDATE / 4), True
    ranked = columns[np.argpartition(-ratio[columns], room)]
    return np.sort(ranked[:room]), bool(ratio[ranked[room]] <= 1 + SLACK)


class _WorkingSet:
    def __init__(
        self, data: Dataset, unit: PenaltyArrays, columns: Array, suits_coordinates: bool
    ) -> None:
        self._unit, self._suits_coordinates = unit, suits_coordinates
        self.is_whole = len(columns) > 0.6 * data.n_columns or data.n_columns <= 32
        self.columns = np.arange(data.n_columns) if self.is_whole else columns
        self.data = data if self.is_whole else data.columns(columns)
        self.terms = unit.columns(self.columns)
        self._objective = Objective(self.data, self.terms.l2)
        self.pass_cost = self._objective.pass_cost
        self.outside_scale = 1 / unit.l1
        self.outside_scale[self.columns] = 0.0
        self._rule: StepRule | None = None
        self.point: Point | None = None
        self._strength = 0.0  # the point's

    def holds(self, wanted: Array) -> bool:
        return bool(np.count_nonzero(wanted[self.columns]) == np.count_nonzero(wanted))

    def fit(
        self, strengths: Sequence[float], coef: Array, past: Extrapolator, goal: Goal, support: int
    ) -> Iterator[_Fit]:
        objective = self._objective
        by_coordinates = self._suits_coordinates and COORDINATES.repay()
        rule = proximal_rule(objective, support, self._suits_coordinates)
        waits = self._suits_coordinates and self.data.cost.is_sparse and not by_coordinates
        if waits and rule.guesses_gap:
            rule = coordinates.UntilCompiled(objective, rule)
        rule = self._rule = self._rule if self._rule and type(self._rule) is type(rule) else rule
        goal = replace(goal, polish=goal.polish and rule.polishes)
        history = past.columns(self.columns)
        predicts = self.pass_cost > _DEAR_PASS and not goal.may_separate
        for strength in strengths:
            objective.penalise(self.terms * strength)
            rule.new_penalty()
            passes, before, point = objective.passes, self.point, None
            goes_on = predicts and strength < self._strength
            if goes_on and before and isinstance(rule, ProximalNewton):
                guess = rule.predicted(before, self._strength, strength)
                point = None if guess is None else self._at(guess)
            if point is None or (before and not point.value <= before.value):
                point = self._at(history.guess(strength) if history else coef[:, self.columns])
            if before is not None:
                rule.observe(before, point, 1.0)
            finish = minimise(objective, rule, point, goal)
            self.point, self._strength = finish.point, strength
            history.add(strength, finish.point.coef)
            coef = np.zeros(coef.shape, order="F")
            coef.T[self.columns] = finish.point.coef.T
            yield _Fit(coef, finish, rule.name, objective.passes - passes)

    def _at(self, guess: Array) -> Point:
        guess = np.minimum(np.maximum(guess, self.terms.lower), self.terms.upper)
        return self._objective.evaluate(np.asfortranarray(guess), self.point)

    def gradients(self, coefs: list[Array]) -> list[Array]:
        """The loss's gradient in all the columns, at each of `coefs`."""
        if self.is_whole:
            return [np.zeros(coefs[0].shape)] * len(coefs)  # no column is left to verify or screen
        stacked = self.data.map_sum(_whole_gradients, coefs)
        return list(stacked.reshape(len(coefs), len(coefs[0]), -1))

    def misses_columns(self, gradient: Array | None, strength: float) -> bool:
        """Whether any column outside the set should have a coefficient."""
        if gradient is None:
            return False
        ratio, limit = gradient * self.outside_scale, strength * (1 + SLACK)
        if abs(ratio.flat[idamax(ratio.ravel())]) <= limit:
            return False
        return bool(self._unit.pull_from_zero(ratio).max() > limit)


def _whole_gradients(chunk: Chunk, coefs: list[Array]) -> Array:
    assert chunk.whole is not None
    xp = namespace(chunk.placed().y)
    if len(coefs) > 1 and chunk.family.is_logit and xp is np:
        return chunk.whole.transposed_times(safe_screening.logit_residuals(chunk, coefs))
    return chunk.whole.transposed_times(xp.concat([chunk.residuals(coef) for coef in coefs]))
