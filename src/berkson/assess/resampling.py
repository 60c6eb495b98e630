"""Drawing resamples. Each is a count of individuals for every case.

Counts and trials are resampled as the individuals they stand for, and a cluster stays whole.
"""

import numpy as np

from berkson.assess.cases import Cases
from berkson.engine.arrays import Array
from berkson.engine.folds import deal

MOST_DRAWS_PER_UNIT = 20  # beyond it a multinomial draw is cheaper than drawing each individual


def n_independent(cases: Cases) -> int:
    """How many clusters, or else individuals, there are to draw from."""
    return int(_units(cases)[1].sum())


def draw_bootstrap(cases: Cases, n_resamples: int, random: np.random.Generator) -> Array:
    """(resamples, cases) counts, drawn with replacement."""
    unit_of, copies = _units(cases)
    total = int(copies.sum())
    if total > MOST_DRAWS_PER_UNIT * len(copies):
        drawn = random.multinomial(total, copies / total, size=n_resamples)
    else:
        picks = random.integers(total, size=(n_resamples, total))
        if total > len(copies):
            picks = np.repeat(np.arange(len(copies)), copies)[picks]
        picks += np.arange(n_resamples)[:, None] * len(copies)
        drawn = np.bincount(picks.ravel(), minlength=n_resamples * len(copies))
        drawn = drawn.reshape(n_resamples, len(copies))
    return _as_case_counts(cases, drawn, unit_of, copies)


def draw_folds(cases: Cases, n_folds: int, random: np.random.Generator) -> Array:
    """(folds, cases) counts that add up to the cases', with each class spread evenly."""
    unit_of, copies = _units(cases)
    strata = np.bincount(unit_of, cases.mass * cases.labels) / np.bincount(unit_of, cases.mass)
    if copies.max() == 1:  # one shuffle, which is ten times quicker than a draw for each fold
        order = random.permutation(len(copies))
        order = order[np.argsort(strata.round(6)[order], kind="stable")]
        dealt = np.zeros((n_folds, len(copies)), dtype=bool)
        dealt[np.arange(len(order)) % n_folds, order] = True
    else:
        dealt = np.array(list(deal(copies, strata.round(6), n_folds, random)))
    return _as_case_counts(cases, dealt, unit_of, copies)


def _units(cases: Cases) -> tuple[Array, Array]:
    """The unit of each case, and how many copies of each unit the data hold."""
    are_whole = np.array_equal(cases.counts, cases.counts.round())
    if cases.clusters is None and are_whole:
        return np.arange(len(cases)), cases.counts.astype(np.int64)
    # A fraction of an individual cannot be drawn, so then a row is drawn whole, like a cluster.
    groups = cases.rows if cases.clusters is None else cases.clusters
    _, firsts, unit_of = np.unique(groups, return_index=True, return_inverse=True)
    if cases.counts_copy_clusters and are_whole:
        return unit_of, cases.counts[firsts].astype(np.int64)
    return unit_of, np.ones(len(firsts), dtype=np.int64)


def _as_case_counts(cases: Cases, drawn: Array, unit_of: Array, copies: Array) -> Array:
    counts: Array = drawn.take(unit_of, axis=1) * (cases.counts / copies[unit_of])
    return counts
