"""Cross-validation along paths of penalties, for the estimator and for models from tables."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product
from operator import add

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.curve import STILL_FALLING, Rule, Tuning, next_step, summarise
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.families.binary import logit_terms
from berkson.engine.folds import Fold, training_data
from berkson.engine.grid import TuningRange, tuning_range
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers import lockstep
from berkson.engine.solvers.choice import MAX_ITER, TOLERANCE, solve
from berkson.engine.solvers.path import solve_path
from berkson.engine.threads import parallel_map, thread_budget
from berkson.errors import InputError
from berkson.progress import track

Loss = Callable[[Array], Array]  # from coefficients (fits, K, 1 + columns) to held-out losses
Judge = Callable[[Fold], Loss]
Tick = Callable[[int], None]  # any thread calls it with the number of fits just finished

_WORTH_THREADS = 2e5  # nanoseconds a pass; quicker fits spend their time holding the GIL
_WHOLE_GRID = 100_000  # cells, up to which the whole curve costs little
_KEPT_CELLS = 1 << 24  # of held-out rows, whose copies may last from one strength to the next
_USUAL_STEPS = 12  # of a walk, for the progress bar
_MOST_EXTRA_DECADES = 3


@dataclass(frozen=True)
class Trials:
    """Every fit of a cross-validation. Arrays are (folds, recipes, strengths, ...)."""

    strengths: Array  # strongest first
    losses: Array
    iterations: Array
    converged: Array
    coef: Array  # of objects: whatever `CrossValidation.keep` made of each fit's coefficients

    @classmethod
    def empty(cls, strengths: Array, n_folds: int, n_recipes: int) -> "Trials":
        shape = n_folds, n_recipes, len(strengths)
        return cls(strengths, *(np.empty(shape, kind) for kind in (float, "i4", bool, object)))

    def __add__(self, weaker: "Trials") -> "Trials":
        both = zip(vars(self).values(), vars(weaker).values(), strict=True)
        return Trials(*(np.concatenate(pair, axis=2 * (pair[0].ndim > 1)) for pair in both))

    def convergence_notice(self) -> str | None:
        if self.converged.all():
            return None
        return (
            f"{np.sum(~self.converged)} of the {self.converged.size} fits in the cross-validation "
            "failed to converge or met separated data, so the choice of penalty may be poor."
        )


@dataclass(frozen=True)
class PenaltySearch:
    data: Dataset
    recipes: Sequence[PenaltyRecipe]
    folds: Sequence[Fold]
    fold_weights: Array
    judge: Judge
    rule: Rule = "min"
    keep: Callable[[Array], object] = lambda coef: None
    tol: float = TOLERANCE
    max_iter: int = MAX_ITER

    def search(self) -> Trials:
        """Try strengths derived from the data."""
        is_large = self.data.n_rows * self.data.n_columns > _WHOLE_GRID
        # Other scores, such as the accuracy, have plateaus and many dips.
        has_one_curve = len(self.recipes) == 1 and isinstance(self.judge, LogLoss)
        few_folds = len(self.folds) <= lockstep.MOST_FOLDS  # a walk keeps them all at hand
        return self.walk() if is_large and has_one_curve and few_folds else self.sweep()

    def sweep(self) -> Trials:
        """Try the whole grid, and weaker penalties while they keep gaining."""
        grid, _ = self._grid()
        trials, per_decade = self.run(grid), self._per_decade
        for _ in range(_MOST_EXTRA_DECADES):
            curve = self.best_curve(trials)[1]
            gain = curve.mean[-1 - per_decade] - curve.mean[-1]
            if curve.best < len(curve.mean) - 1 or gain < STILL_FALLING * abs(curve.mean[-1]):
                break
            trials += self.run(trials.strengths[-per_decade:] / 10)
        return trials

    def walk(self) -> Trials:
        """Bracket the best strength on the grid in long strides, and then bisect.

        There must be one recipe.
        """
        grid, span = self._grid()
        last, extra = len(grid) - 1, _MOST_EXTRA_DECADES * self._per_decade
        grid = grid[0] * 10.0 ** (-np.arange(len(grid) + extra) / self._per_decade)
        first, all_felt = (min(int(np.sum(grid > at)), last) for at in (span.guess, span.all_felt))
        tried: dict[int, Trials] = {}
        step: int | None = first
        with _progress(len(self.folds) * _USUAL_STEPS) as tick, self._threads():
            fit = self._fitter(tick)
            while step is not None:
                tried[step] = fit(grid[step])
                steps = sorted(tried)
                trials = reduce(add, (tried[step] for step in steps))
                step = next_step(steps, self.best_curve(trials)[1], all_felt, last, last + extra)
        return trials

    @property
    def _per_decade(self) -> int:
        """The held-out loss turns more sharply where columns enter one by one."""
        return 8 if any(recipe.l1_ratio for recipe in self.recipes) else 4

    def _grid(self) -> tuple[Array, TuningRange]:
        """Strengths that cover every recipe's range, and the first recipe's."""
        ranges = [tuning_range(self.data, recipe) for recipe in self.recipes]
        top, bottom = max(span.top for span in ranges), min(span.bottom for span in ranges)
        size = max(round(np.log10(top / bottom) * self._per_decade), self._per_decade) + 1
        return top * 10.0 ** (-np.arange(size) / self._per_decade), ranges[0]

    def _threads(self) -> AbstractContextManager[int]:
        data = self.data
        quick = data.n_rows * data.n_scores * (data.cost.sweep + 20) < _WORTH_THREADS
        return thread_budget(1 if quick else None)

    def _fitter(self, tick: Tick) -> Callable[[float], Trials]:
        """Fits the first recipe at any strength, starting from the strengths before."""
        data, solver = self.data, self._lockstep(self.recipes[0])
        paths = [] if solver else parallel_map(lambda fold: _FoldPath(self, fold), self.folds)
        held_out = sum(len(fold.test) for fold in self.folds)
        has_room = held_out <= data.n_rows / 4 or held_out * data.cost.sweep <= _KEPT_CELLS

        @lru_cache(None if has_room else 0)
        def loss_of(k: int) -> Loss:
            return self.judge(self.folds[k])

        def fit(strength: float) -> Trials:
            trials = Trials.empty(np.array([strength]), len(self.folds), 1)
            if solver:
                self._fit_together(trials, 0, solver, tick, loss_of)
                return trials

            def fit_fold(k: int) -> None:
                self._record(trials, (k, 0, 0), paths[k].at(strength), loss_of(k))
                tick(1)

            parallel_map(fit_fold, range(len(paths)))
            return trials

        return fit

    def run(self, strengths: Array) -> Trials:
        """Fit and judge each recipe on each fold at `strengths`, which come strongest first."""
        trials = Trials.empty(strengths, len(self.folds), len(self.recipes))
        with _progress(trials.losses.size) as tick, self._threads():
            apart = []
            for index, recipe in enumerate(self.recipes):
                if strengths.all() and (solver := self._lockstep(recipe)):
                    self._fit_together(
                        trials, index, solver, tick, lambda k: self.judge(self.folds[k])
                    )
                else:
                    apart.append(index)
            tasks = product(range(len(self.folds)), apart)
            parallel_map(lambda task: self._fit_apart(trials, *task, tick), tasks)
        return trials

    def _fit_apart(self, trials: Trials, fold: int, recipe: int, tick: Tick) -> None:
        train = training_data(self.data, self.folds[fold].training_weights(self.data))
        unit, loss = self.recipes[recipe].unit(train), self.judge(self.folds[fold])
        path = solve_path(train, unit, trials.strengths, self.tol, self.max_iter)
        for step, solution in enumerate(path):
            self._record(trials, (fold, recipe, step), solution, loss)
            tick(1)

    def _record(self, trials: Trials, at: tuple[int, ...], solution: Solution, loss: Loss) -> None:
        trials.losses[at] = loss(solution.coef[None])[0]
        trials.iterations[at] = solution.iterations
        trials.converged[at] = solution.status is Status.CONVERGED
        trials.coef[at] = self.keep(solution.coef)

    def _fit_together(
        self,
        trials: Trials,
        recipe: int,
        solver: lockstep.Lockstep,
        tick: Tick,
        loss_of: Callable[[int], Loss],
    ) -> None:
        path = []
        for step, fits in enumerate(solver.path(trials.strengths)):
            trials.iterations[:, recipe, step] = fits.iterations
            trials.converged[:, recipe, step] = fits.converged
            path.append(self.data.to_original(fits.coef))
            tick(len(self.folds))
        by_fold = np.stack(path, axis=1)[:, :, None]
        trials.losses[:, recipe] = parallel_map(
            lambda k: loss_of(k)(by_fold[k]), range(len(self.folds))
        )
        for fold, step in np.ndindex(by_fold.shape[:2]):
            trials.coef[fold, recipe, step] = self.keep(by_fold[fold, step])

    def _lockstep(self, recipe: PenaltyRecipe) -> lockstep.Lockstep | None:
        """The solver that fits all the folds at once, where it applies."""
        data = self.data
        few = len(self.folds) <= lockstep.MOST_FOLDS
        if not (few and np.all(recipe.factors) and lockstep.suits(data)):
            return None
        weights = np.array([fold.training_weights(data) for fold in self.folds])
        whole = 1.0 if data.weights is None else data.weights
        shared_out = np.allclose(weights.sum(axis=0), (len(weights) - 1) * whole, 1e-12, 0)
        if not (shared_out and np.all(weights <= whole)):
            return None
        units = [
            recipe.unit(training_data(data, own) if recipe.standardize else data.reweighted(own))
            for own in weights
        ]
        return lockstep.Lockstep(data, weights, units, self.tol, self.max_iter)

    def best_curve(self, trials: Trials) -> tuple[int, Tuning]:
        """The position and curve of the recipe that reaches the least loss."""
        # Some scores, such as the AUC, do not exist on a fold that holds one class.
        scored = np.isfinite(trials.losses).all(axis=(1, 2))
        if not scored.any():
            raise InputError(
                "No fold has a finite score. Use fewer folds, so that each holds every class, "
                "or score by log loss."
            )
        curves = [
            summarise(trials.strengths, losses, self.fold_weights[scored], self.rule)
            for losses in trials.losses[scored].swapaxes(0, 1)
        ]
        return min(enumerate(curves), key=lambda pair: (min(pair[1].mean), pair[1].best))


class _FoldPath:
    """One fold's fits, at strengths that come in any order."""

    def __init__(self, plan: PenaltySearch, fold: Fold) -> None:
        self._train = training_data(plan.data, fold.training_weights(plan.data))
        self._unit, self._limits = plan.recipes[0].unit(self._train), (plan.tol, plan.max_iter)
        self._fitted: dict[float, Array] = {}  # by log(strength)

    def at(self, strength: float) -> Solution:
        here, fitted = math.log(strength), self._fitted
        above = min((at for at in fitted if at > here), default=None)
        below = max((at for at in fitted if at < here), default=None)
        near = [fitted[at] for at in (above, below) if at is not None]
        start = np.mean(near, axis=0) if near else None
        solution = solve(self._train, self._unit * strength, start, None, *self._limits)
        fitted[here] = solution.coef
        return solution


@dataclass(frozen=True)
class LogLoss:
    """A `Judge` by the mean log loss, with `weights` for the rows of `data`."""

    data: Dataset
    weights: Array | None

    def __call__(self, fold: Fold) -> Loss:
        test = self.data.take(fold.test, fold.test_weights(self.weights))
        return lambda coefs: test.map_sum(_losses, test.to_centred(coefs)) / test.total_weight


def _losses(chunk: Chunk, coefs: Array) -> Array:
    if chunk.family.is_logit and len(coefs) * len(chunk.y) < 1 << 18:
        losses = logit_terms(chunk.scores(coefs[:, 0]), chunk.y, np)[0]
        return np.asarray(losses @ chunk.row_weights())
    terms = (chunk.family.terms(chunk.scores(coef), chunk.y) for coef in coefs)
    return np.array([losses @ chunk.row_weights() for losses, _ in terms])


@contextmanager
def _progress(n_fits: int) -> Iterator[Tick]:
    lock = threading.Lock()
    steps = (step for step in track(range(n_fits), "Cross-validating"))

    def tick(finished: int) -> None:
        with lock:
            for _ in range(finished):
                next(steps, None)

    tick(1)  # starts the clock
    try:
        yield tick
    finally:
        steps.close()
