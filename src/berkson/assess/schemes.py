"""The two resampling schemes. Each seeds its tasks apart, so threads do not change the result."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from berkson.assess.cases import Predictions
from berkson.assess.metrics import known_mean, measure
from berkson.assess.plan import Plan
from berkson.assess.refitting import Refitted, Refitting
from berkson.assess.resampling import draw_bootstrap, draw_folds
from berkson.assess.splits import Holdout
from berkson.assess.stability import Stability, watched_cases
from berkson.engine.arrays import Array
from berkson.engine.threads import parallel_map, thread_budget
from berkson.errors import InputError
from berkson.progress import track

Task = TypeVar("Task")
Result = TypeVar("Result")

PROGRESS_STEPS = 10
WORRYING_FAILURES = 0.05
LEAST_VARIANCE = 0.2  # of the median refit's; one that is all but constant has no slope


@dataclass(frozen=True)
class Tally:
    """What became of the refits of one scheme."""

    attempted: int
    failures: Counter[str]  # by cause
    rescued: int  # see Refitted

    @property
    def failed(self) -> int:
        return self.failures.total()

    @property
    def is_worrying(self) -> bool:
        return self.failed > WORRYING_FAILURES * self.attempted


@dataclass(frozen=True)
class Bootstrap:
    optimism: dict[str, float]  # empty unless the plan corrects by the bootstrap
    stability: Stability
    selected: Array  # (refits, columns), if penalised
    tally: Tally


@dataclass(frozen=True)
class CrossValidation:
    held_out: Predictions  # of all the repeats, each with its share of the counts
    tally: Tally
    unscored: float  # the share of held-out cases to which their refit gave no risk


def bootstrap(refitter: Refitting, plan: Plan, random: np.random.Generator) -> Bootstrap:
    """Harrell's optimism: a refit's performance on its resample, less that on the original data."""
    cases = refitter.cases
    watched = watched_cases(cases, random)

    def run(task: tuple[range, np.random.Generator]) -> tuple[Refitted, dict[str, Array]]:
        batch, own_random = task
        counts = draw_bootstrap(cases, len(batch), own_random)
        refits = refitter.refit(counts, plan.method == "bootstrap")
        optimism = {}
        if plan.method == "bootstrap" and len(refits.succeeded):
            own_mass = counts[refits.succeeded] * cases.weights
            own, original = measure(refitter.views, refits.scores, cases, own_mass, cases.mass)
            optimism = {key: own[key] - original[key] for key in own}
        kept = refits.scores[:, : max(0, plan.stability - batch.start), watched]
        return replace(refits, scores=kept), optimism

    batches = _batches(plan.resamples, refitter.batch_size)
    tasks = list(zip(batches, random.spawn(len(batches)), strict=True))
    results = _run_all(run, tasks, "Bootstrap")
    refits = [each for each, _ in results]
    tally = _tally(refits, plan.resamples)
    measured = [optimism for _, optimism in results if optimism]
    return Bootstrap(
        {
            key: float(known_mean(np.concatenate([each[key] for each in measured])))
            for key in (measured[0] if measured else ())
        },
        Stability(refitter.own.take(watched), np.concatenate([r.scores for r in refits], axis=1)),
        np.array([columns for each in refits for columns in each.selected]),
        tally,
    )


def cross_validate(
    refitter: Refitting, plan: Plan, random: np.random.Generator, split: Holdout | None
) -> CrossValidation:
    """Over the folds of `split`, or else repeatedly over random ones."""
    cases, views = refitter.cases, refitter.views
    if split is None:
        draws = [draw_folds(cases, plan.folds, each) for each in random.spawn(plan.repeats)]
        folds = np.concatenate(draws)

    unscored: list[float] = []

    def run(batch: range) -> tuple[Refitted, Array, Array, Array, Array]:
        if split is None:
            trained, tested = cases.counts - folds[batch], folds[batch]
        else:
            trained, tested = split.counts(cases, batch)
        refits = refitter.refit(trained)
        tested = tested[refits.succeeded]
        unscored.append(float(np.sum(tested, where=np.isnan(refits.scores[0]))))
        fits, positions = np.nonzero(tested * ~np.isnan(refits.scores[0]))
        variances = np.full((len(views.names), len(batch)), np.nan)
        variances[:, refits.succeeded] = _variances(views.log_odds(refits.scores), cases.mass)
        held_out = replace(refits, scores=refits.scores[:, fits, positions])
        fold_of = batch.start + refits.succeeded[fits]
        return held_out, fold_of, positions, tested[fits, positions], variances

    n_folds = plan.folds * plan.repeats
    results = _run_all(run, _batches(n_folds, refitter.batch_size), "Cross-validation")
    refits, *parts = zip(*results, strict=True)
    tally = _tally(refits, n_folds)
    fold_of, positions, counts, variances = map(np.hstack, parts)
    if not len(positions):
        raise InputError(
            "No held-out row could be scored. A fixed-effect model has no risk for a group that "
            "is new, or whose other rows have one outcome. Fit random effects, as in (1 | group)."
        )
    lost = math.fsum(unscored)
    share = lost / (lost + counts.sum())
    # A row that only some repeats can score is no likelier than that to be met with a risk.
    counts /= (
        plan.repeats
        if lost
        else np.bincount(positions, counts)[positions] / cases.counts[positions]
    )
    scores = np.concatenate([each.scores for each in refits], axis=1)
    weights = _fold_weights(variances) if split is None else None
    return CrossValidation(
        Predictions(cases.take(positions, counts), scores, fold_of, views, weights), tally, share
    )


def _variances(log_odds: Array, mass: Array) -> Array:
    shares = mass / mass.sum()
    if np.isnan(log_odds).any():
        known = np.moveaxis(log_odds, -1, 0)
        return known_mean(
            (known - known_mean(known, shares[:, None, None])) ** 2, shares[:, None, None]
        )
    variances: Array = (log_odds - (log_odds @ shares)[..., None]) ** 2 @ shares
    return variances


def _fold_weights(variances: Array) -> Array:
    """Weights that make a pooled calibration slope the mean of the refits' own slopes.

    A refit would otherwise count by the variance of its log odds, which is greatest when the rows
    that disagree with it were held out. In a small sample that put the slope 0.1 too low.
    """
    typical = np.nanmedian(variances, axis=1, keepdims=True) + 1e-12
    weights: Array = 1 / np.fmax(variances / typical, LEAST_VARIANCE)
    return weights


def _batches(total: int, size: int) -> list[range]:
    return [range(start, min(start + size, total)) for start in range(0, total, size)]


def _run_all(run: Callable[[Task], Result], tasks: Sequence[Task], name: str) -> list[Result]:
    with thread_budget() as threads:
        size = threads * max(1, len(tasks) // (threads * PROGRESS_STEPS))
        waves = [tasks[start : start + size] for start in range(0, len(tasks), size)]
        return [result for wave in track(waves, name) for result in parallel_map(run, wave)]


def _tally(refits: Sequence[Refitted], attempted: int) -> Tally:
    failures = Counter(cause for each in refits for cause in each.failures)
    if failures.total() == attempted:
        raise InputError(
            f"The model could not be refitted to any resample ({failures.most_common(1)[0][0]}). "
            "It needs more rows of each class, fewer predictors, or a penalty."
        )
    return Tally(attempted, failures, sum(each.rescued for each in refits))
