"""The two resampling schemes. Each seeds its tasks apart, so threads do not change the result."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from berkson.assess.cases import Predictions
from berkson.assess.metrics import known_mean, measure
from berkson.assess.plan import Plan
from berkson.assess.refitting import Refits, Refitter
from berkson.assess.resampling import draw_bootstrap, draw_folds
from berkson.assess.stability import Stability, watched_cases
from berkson.engine.arrays import Array
from berkson.engine.threads import parallel_map, thread_budget
from berkson.errors import InputError
from berkson.progress import track

Task = TypeVar("Task")
Result = TypeVar("Result")

PROGRESS_STEPS = 10


@dataclass(frozen=True)
class Tally:
    """What became of the refits of one scheme."""

    attempted: int
    failures: Counter[str]  # by cause
    rescued: int  # see Refits

    @property
    def failed(self) -> int:
        return self.failures.total()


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


def bootstrap(
    refitter: Refitter, apparent: Predictions, plan: Plan, random: np.random.Generator
) -> Bootstrap:
    """Harrell's optimism: a refit's performance on its resample, less that on the original data."""
    cases = refitter.cases
    watched = watched_cases(cases, random)

    def run(task: tuple[range, np.random.Generator]) -> tuple[Refits, dict[str, Array]]:
        batch, own_random = task
        counts = draw_bootstrap(cases, len(batch), own_random)
        refits = refitter.refit(counts)
        optimism = {}
        if plan.method == "bootstrap" and len(refits.succeeded):
            own_mass = counts[refits.succeeded] * cases.weights
            own, original = measure(apparent.views, refits.scores, cases, own_mass, cases.mass)
            optimism = {key: own[key] - original[key] for key in own}
        kept = refits.scores[:, : max(0, plan.stability - batch.start), watched]
        return replace(refits, scores=kept), optimism

    batches = _batches(plan.resamples, refitter.batch_size)
    results = _run_all(
        run, list(zip(batches, random.spawn(len(batches)), strict=True)), "Bootstrap"
    )
    refits = [each for each, _ in results]
    tally = _tally(refits, plan.resamples)
    measured = [optimism for _, optimism in results if optimism]
    return Bootstrap(
        {
            key: float(known_mean(np.concatenate([each[key] for each in measured])))
            for key in (measured[0] if measured else ())
        },
        Stability(apparent.take(watched), np.concatenate([r.scores for r in refits], axis=1)),
        np.array([columns for each in refits for columns in each.selected]),
        tally,
    )


def cross_validate(refitter: Refitter, plan: Plan, random: np.random.Generator) -> CrossValidation:
    cases = refitter.cases
    folds = np.concatenate(
        [draw_folds(cases, plan.folds, each) for each in random.spawn(plan.repeats)]
    )

    def run(batch: range) -> tuple[Refits, Array, Array]:
        refits = refitter.refit(cases.counts - folds[batch])
        fold_numbers = np.array(batch)[refits.succeeded]
        fits, positions = np.nonzero(folds[fold_numbers])
        held_out = replace(refits, scores=refits.scores[:, fits, positions])
        return held_out, fold_numbers[fits], positions

    batches = _batches(len(folds), refitter.batch_size)
    refits, fold_parts, position_parts = zip(
        *_run_all(run, batches, "Cross-validation"), strict=True
    )
    tally = _tally(refits, len(folds))
    fold_of, positions = np.concatenate(fold_parts), np.concatenate(position_parts)
    counts = folds[fold_of, positions]
    counts *= cases.counts[positions] / np.bincount(positions, counts)[positions]
    scores = np.concatenate([each.scores for each in refits], axis=1)
    held_out = Predictions(cases.take(positions, counts), scores, fold_of, refitter.views)
    return CrossValidation(held_out, tally)


def _batches(total: int, size: int) -> list[range]:
    return [range(start, min(start + size, total)) for start in range(0, total, size)]


def _run_all(run: Callable[[Task], Result], tasks: Sequence[Task], name: str) -> list[Result]:
    with thread_budget() as threads:
        size = threads * max(1, len(tasks) // (threads * PROGRESS_STEPS))
        waves = [tasks[start : start + size] for start in range(0, len(tasks), size)]
        return [result for wave in track(waves, name) for result in parallel_map(run, wave)]


def _tally(refits: Sequence[Refits], attempted: int) -> Tally:
    failures = Counter(cause for each in refits for cause in each.failures)
    if failures.total() == attempted:
        raise InputError(
            f"The model could not be refitted to any resample ({failures.most_common(1)[0][0]}). "
            "It needs more rows of each class, fewer predictors, or a penalty."
        )
    return Tally(attempted, failures, sum(each.rescued for each in refits))
