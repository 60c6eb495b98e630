"""Cross-validation along paths of penalties, for the estimator and for models from tables."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.curve import Rule, Tuning, summarise
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.families.binary import logit_terms
from berkson.engine.folds import Fold, training_data
from berkson.engine.grid import tuning_range
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.solution import Status
from berkson.engine.solvers import lockstep
from berkson.engine.solvers.choice import MAX_ITER, TOLERANCE
from berkson.engine.solvers.path import solve_path
from berkson.engine.threads import parallel_map, thread_budget
from berkson.errors import InputError
from berkson.progress import track

# Given a fold, the function from coefficients (fits, K, 1 + columns) to their held-out losses.
Judge = Callable[[Fold], Callable[[Array], Array]]
Tick = Callable[[int], None]  # any thread calls it with the number of fits just finished

_WORTH_THREADS = 2e5  # nanoseconds a pass; quicker fits spend their time holding the GIL
_STILL_FALLING = 1e-3  # relative fall in loss over a grid's last decade that earns it another
_MOST_EXTRA_DECADES = 3


@dataclass(frozen=True)
class Trials:
    """Every fit of a cross-validation. Arrays are (folds, recipes, strengths, ...)."""

    strengths: Array  # strongest first
    losses: Array
    iterations: Array
    converged: Array
    coef: Array  # of objects: whatever `CrossValidation.keep` made of each fit's coefficients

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
        """Try a grid derived from the data, and weaker penalties while they keep gaining."""
        ranges = [tuning_range(self.data, recipe) for recipe in self.recipes]
        top, bottom = max(top for top, _ in ranges), min(bottom for _, bottom in ranges)
        # The held-out loss turns more sharply where columns enter one by one.
        per_decade = 8 if any(recipe.l1_ratio for recipe in self.recipes) else 4
        size = max(round(np.log10(top / bottom) * per_decade), per_decade) + 1
        trials = self.run(top * 10.0 ** (-np.arange(size) / per_decade))
        for _ in range(_MOST_EXTRA_DECADES):
            curve = self.best_curve(trials)[1]
            gain = curve.mean[-1 - per_decade] - curve.mean[-1]
            if curve.best < len(curve.mean) - 1 or gain < _STILL_FALLING * abs(curve.mean[-1]):
                break
            trials += self.run(trials.strengths[-per_decade:] / 10)
        return trials

    def run(self, strengths: Array) -> Trials:
        """Fit and judge each recipe on each fold at `strengths`, which come strongest first."""
        data, shape = self.data, (len(self.folds), len(self.recipes), len(strengths))
        trials = Trials(strengths, *(np.empty(shape, kind) for kind in (float, "i4", bool, object)))
        quick = data.n_rows * data.n_scores * (data.cost.sweep + 20) < _WORTH_THREADS
        with _progress(trials.losses.size) as tick, thread_budget(1 if quick else None):
            apart = []
            for index, recipe in enumerate(self.recipes):
                if strengths.all() and (solver := self._lockstep(recipe)):
                    self._fit_together(trials, index, solver, tick)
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
            at = fold, recipe, step
            trials.losses[at] = loss(solution.coef[None])[0]
            trials.iterations[at] = solution.iterations
            trials.converged[at] = solution.status is Status.CONVERGED
            trials.coef[at] = self.keep(solution.coef)
            tick(1)

    def _fit_together(
        self, trials: Trials, recipe: int, solver: lockstep.Lockstep, tick: Tick
    ) -> None:
        path = []
        for step, fits in enumerate(solver.path(trials.strengths)):
            trials.iterations[:, recipe, step] = fits.iterations
            trials.converged[:, recipe, step] = fits.converged
            path.append(self.data.to_original(fits.coef))
            tick(len(self.folds))
        by_fold = np.stack(path, axis=1)[:, :, None]
        trials.losses[:, recipe] = parallel_map(
            lambda k: self.judge(self.folds[k])(by_fold[k]), range(len(self.folds))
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


def log_loss_judge(data: Dataset, weights: Array | None) -> Judge:
    """Judges by the mean log loss, with `weights` for the rows of `data`."""

    def judge(fold: Fold) -> Callable[[Array], Array]:
        test = data.take(fold.test, fold.test_weights(weights))
        return lambda coefs: test.map_sum(_losses, test.to_centred(coefs)) / test.total_weight

    return judge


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
