"""Fits with an L1 penalty or bounds: screen the columns, fit a few strengths, verify every column.

No solution leaves here until the gradient of every column outside the working set has been
computed at it and found within that column's threshold.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from berkson.engine.arrays import Array, namespace
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.loss import binary_terms
from berkson.engine.objective import Objective, Point
from berkson.engine.penalty import Terms
from berkson.engine.solution import Outcome
from berkson.engine.solvers import coordinates
from berkson.engine.solvers.active_set import SLACK
from berkson.engine.solvers.driver import Finish, Goal, StepRule, minimise
from berkson.engine.solvers.extrapolation import Extrapolator

_FIRST_STRETCH, _LONGEST_STRETCH = 10, 25  # strengths to a working set, verified together
_STRETCH_ENTRIES = 1 << 22
_CANDIDATE = 0.45  # of its threshold: a column whose gradient is below this is unlikely to enter
_FEWEST_CANDIDATES = 200

ChooseRule = Callable[[Objective, int], StepRule]


@dataclass(frozen=True)
class Fit:
    coef: Array  # centred, for all the columns
    finish: Finish
    method: str
    passes: int


def fit_strengths(
    data: Dataset,
    unit: Terms,
    strengths: Sequence[float],
    start: Point,
    goal: Goal,
    choose_rule: ChooseRule,
) -> Iterator[Fit]:
    """The optimum for `unit` times each strength. `start` holds the loss's gradient."""
    coef, gradient, history = start.coef, start.gradient, Extrapolator()
    longest = min(_LONGEST_STRETCH, _STRETCH_ENTRIES // (data.n_scores * data.n_columns) + 1)
    if data.cost.is_sparse:
        longest = 1  # several sparse products are no cheaper together than apart
    working: _WorkingSet | None = None
    tried: Array | bool = False  # columns that were no help to the strength in hand
    done = iterations = passes = 0
    length = _FIRST_STRETCH
    latest = strengths[0]  # the strength that `gradient` belongs to
    while done < len(strengths):
        stretch = strengths[done : done + min(length, longest)]
        length *= 2  # unless a column turns out to be missing
        keep = (unit.l1 == 0) | (coef != 0).any(axis=0) | tried
        ratio = np.where(keep, np.inf, unit.pull_from_zero(gradient).max(axis=0) / unit.l1 / latest)
        # The strong rule says which columns may enter in the stretch.
        likely = np.clip(2 * stretch[-1] / max(latest, 1e-300) - 1, _CANDIDATE, 1.0)
        complete, kept = True, int(np.count_nonzero(keep))
        if working is None or not working.holds(ratio > likely):
            working = None  # frees its columns before the next are copied
            columns, complete = _screen(data, ratio, kept, alone=len(strengths) == 1)
            working = _WorkingSet(data, unit, columns, choose_rule)
        # While violators are still being left out, accuracy would be wasted.
        wanted = goal if complete else Goal(max(goal.tol, 1e-3), goal.max_iter)
        wanted = replace(wanted, max_iter=goal.max_iter - iterations)
        trials = list(
            working.fit(stretch if complete else stretch[:1], coef, history, wanted, kept)
        )
        gradients = working.gradients([trial.finish.point.coef for trial in trials])
        for latest, trial, gradient in zip(stretch, trials, gradients, strict=False):
            coef, finish = trial.coef, trial.finish
            iterations, passes = iterations + finish.iterations, passes + trial.passes + 1
            optimal_so_far = finish.outcome in (Outcome.CONVERGED, Outcome.SEPARATED)
            if optimal_so_far and (not complete or working.misses_columns(gradient, latest)):
                if not finish.iterations:  # the next set must be larger, or this could repeat
                    tried = tried | np.isin(np.arange(data.n_columns), working.columns)
                length = _FIRST_STRETCH // 2
                break
            history.add(latest, coef)
            finish = Finish(finish.point, finish.outcome, iterations, finish.gap)
            yield Fit(coef, finish, trial.method, passes)
            done, iterations, passes, tried = done + 1, 0, 0, False


def _screen(data: Dataset, ratio: Array, kept: int, alone: bool) -> tuple[Array, bool]:
    """The columns to work on, and whether they include all that violate their threshold."""
    columns = np.flatnonzero(ratio > _CANDIDATE)
    least = max(_FEWEST_CANDIDATES, len(ratio) // (30 if data.cost.is_sparse else 100))
    if len(columns) <= (room := kept + max(least, 3 * kept)):
        return columns, True
    if alone and coordinates.suits(data):
        # Coordinate descent screens at each step, which costs less than a second set would.
        return np.flatnonzero(ratio > _CANDIDATE / 4), True
    ranked = columns[np.argpartition(-ratio[columns], room)]
    return np.sort(ranked[:room]), bool(ratio[ranked[room]] <= 1 + SLACK)


class _WorkingSet:
    def __init__(self, data: Dataset, unit: Terms, columns: Array, choose_rule: ChooseRule) -> None:
        self._unit, self._choose_rule = unit, choose_rule
        self._is_whole = len(columns) > 0.6 * data.n_columns or data.n_columns <= 32
        self.columns = np.arange(data.n_columns) if self._is_whole else columns
        self._data = data if self._is_whole else data.columns(columns)
        self._terms = unit.columns(self.columns)
        self._objective = Objective(self._data, self._terms.l2)
        self._outside_scale = 1 / unit.l1
        self._outside_scale[self.columns] = 0.0
        self._rule: StepRule | None = None
        self._point: Point | None = None

    def holds(self, wanted: Array) -> bool:
        return bool(np.count_nonzero(wanted[self.columns]) == np.count_nonzero(wanted))

    def fit(
        self, strengths: Sequence[float], coef: Array, past: Extrapolator, goal: Goal, support: int
    ) -> Iterator[Fit]:
        objective = self._objective
        rule = self._choose_rule(objective, support)
        rule = self._rule = self._rule if self._rule and type(self._rule) is type(rule) else rule
        goal = replace(goal, polish=goal.polish and rule.polishes)
        history = past.columns(self.columns)
        for strength in strengths:
            objective.penalise(terms := self._terms * strength)
            rule.new_penalty()
            passes, before = objective.passes, self._point
            guess = history.guess(strength) if history else coef[:, self.columns]
            guess = np.asfortranarray(np.minimum(np.maximum(guess, terms.lower), terms.upper))
            point = objective.evaluate(guess, before)
            if before is not None:
                rule.observe(before, point, 1.0)
            finish = minimise(objective, rule, point, goal)
            self._point = finish.point
            history.add(strength, finish.point.coef)
            coef = np.zeros(coef.shape, order="F")
            coef.T[self.columns] = finish.point.coef.T
            yield Fit(coef, finish, rule.name, objective.passes - passes)

    def gradients(self, coefs: list[Array]) -> list[Array]:
        """The loss's gradient in all the columns, at each of `coefs`."""
        if self._is_whole:
            return [np.zeros(coefs[0].shape)] * len(coefs)  # no column is left to verify or screen
        return np.split(self._data.map_sum(_whole_gradients, coefs), len(coefs))

    def misses_columns(self, gradient: Array, strength: float) -> bool:
        """Whether any column outside the set should have a coefficient."""
        ratio, limit = gradient * self._outside_scale, strength * (1 + SLACK)
        if -limit <= ratio.min() and ratio.max() <= limit:
            return False
        return bool(self._unit.pull_from_zero(ratio).max() > limit)


def _whole_gradients(chunk: Chunk, coefs: list[Array]) -> Array:
    assert chunk.whole is not None
    y, weights, _ = chunk.placed()
    xp = namespace(y)
    if len(coefs) > 1 and len(coefs[0]) == 1 and xp is np:  # one pass gives every fit's scores
        residuals = binary_terms(chunk.scores(np.concatenate(coefs)), y, np)[1]
        return chunk.whole.transposed_times(residuals if weights is None else residuals * weights)
    return chunk.whole.transposed_times(xp.concat([chunk.residuals(coef) for coef in coefs]))
