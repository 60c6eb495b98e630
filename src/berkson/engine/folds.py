"""Which rows each fold of a cross-validation trains on, and which it holds out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset, make_dataset
from berkson.engine.families import Binary, Cumulative
from berkson.errors import InputError

_SMALL = 1 << 19  # cells; copying so few costs less than carrying held-out rows through every pass
_SAME_ROW = 1e-11  # signatures closer than this differ only by rounding
_BYTES_PER_ROW = 250  # at the peak of dealing
_FEWEST_DEALT = 1_000_000
_MOST_ORDERED = 50  # classes; more would add little to a slope's precision
_ENOUGH_EVENTS = 4000  # held out; more would lower the chosen loss by about 1 part in 10,000
_MOST_DRAWN = 10**9  # NumPy's limit for drawing without replacement


@dataclass(frozen=True)
class Fold:
    test: Array  # row numbers
    train: Array | None = None  # row numbers, which may repeat; None for all that is not held out
    share: Array | None = None  # how much of each test row's weight is held out; None for all

    def training_weights(self, data: Dataset) -> Array:
        if self.train is None:
            times = np.ones(data.n_rows)
            times[self.test] -= 1.0 if self.share is None else self.share
        else:
            times = np.bincount(self.train, minlength=data.n_rows).astype(np.float64)
        return times if data.weights is None else times * data.weights

    def test_weights(self, weights: Array | None) -> Array:
        share = np.ones(len(self.test)) if self.share is None else self.share
        return share if weights is None else share * weights[self.test]


def training_data(data: Dataset, weights: Array) -> Dataset:
    """Held-out rows keep their zero `weights`, unless a copy without them is the cheaper to fit."""
    rows = np.flatnonzero(weights)
    if data.n_rows * data.n_columns > _SMALL and 2 * len(rows) > data.n_rows:
        return data.reweighted(weights)
    plain = data.weights is None and bool((weights[rows] == 1).all())
    return data.take(rows, None if plain else weights[rows])


def check_room_for_folds(data: Dataset) -> None:
    """Folds are dealt in one place, from a few numbers for every row."""
    room = None if data.memory is None else max(_FEWEST_DEALT, data.memory // _BYTES_PER_ROW)
    if room is not None and data.n_rows > room:
        raise InputError(
            f"Cross-validation cannot stream more than {room:,} rows in the memory allowed, and "
            f"there are {data.n_rows:,}. Give the penalty's strength, or allow more memory."
        )


def train_on_every_class(data: Dataset, folds: Sequence[Fold]) -> tuple[list[Fold], list[int]]:
    """Move into training the rows of any class that a fold would otherwise never see.

    Its risk would be 0 and its held-out loss infinite. Also returns the classes concerned.
    """
    mended, rare = [], set()
    for fold in folds:
        weights = fold.training_weights(data)
        unseen = np.flatnonzero(
            (data.reweighted(weights).class_weights <= 0) & (data.class_weights > 0)
        )
        if len(unseen):
            rare.update(unseen.tolist())
            moved = _holds(data, unseen)
            stay = ~moved[fold.test]
            fold = Fold(
                fold.test[stay],
                None if fold.train is None else np.append(fold.train, np.flatnonzero(moved)),
                None if fold.share is None else fold.share[stay],
            )
        if fold.test_weights(data.weights).any():
            mended.append(fold)
    if not mended:
        raise InputError(
            "No fold can be scored, since each holds out whole classes: there are too few rows or "
            "groups of each class, or the folds follow the classes. Give the penalty's strength, "
            "or use stratified folds."
        )
    return mended, sorted(rare)


def rare_notice(labels: Sequence[object]) -> str | None:
    if not labels:
        return None
    return (
        f"Class {', '.join(map(repr, labels))} has too few rows or groups to be both learnt and "
        "held out. Folds that lacked it were trained on its rows and scored without them."
    )


def _holds(data: Dataset, classes: Array) -> Array:
    if not isinstance(data.family, Binary):
        return np.isin(data.y, classes)
    result: Array = (data.y[:, None] != 1 - classes).any(axis=1)  # y may be a proportion
    return result


def one_outcome_a_row(data: Dataset) -> Dataset:
    """Successes out of trials as a row of successes and a row of failures."""
    if data.weights is None or not np.any(data.y % 1):
        return data
    y = np.repeat([0.0, 1.0], data.n_rows)
    weights = np.concatenate([data.weights * (1 - data.y), data.weights * data.y]).round(6)
    twice = data.take(np.tile(np.arange(data.n_rows), 2))
    return make_dataset(twice.X, y, data.family, weights, twice.offset, data.intercept)


def with_common_classes(data: Dataset, least: float) -> tuple[Dataset, Array]:
    """Merge an ordinal outcome's neighbouring classes until each has a weight of `least`.

    The slopes mean the same, and every fold can learn every threshold. Also returns each class's
    new code.
    """
    totals = data.class_weights
    if len(totals) > _MOST_ORDERED:
        least = max(least, data.total_weight / _MOST_ORDERED)
    if not data.family.n_thresholds or totals.min() >= least:
        return data, np.arange(len(totals))
    labels, code, filled = np.zeros(len(totals), np.int32), 0, 0.0
    for k, total in enumerate(totals.tolist()):
        labels[k], filled = code, filled + total
        if filled >= least:
            code, filled = code + 1, 0.0
    if code >= 2:
        labels = np.minimum(labels, code - 1)  # what is left over joins the last
    else:
        middle = np.abs(np.cumsum(totals)[:-1] - data.total_weight / 2).argmin()
        labels = (np.arange(len(totals)) > middle).astype(np.int32)
    return data.relabelled(labels, Cumulative(int(labels[-1]) + 1, data.family.link)), labels


def folds_worth_fitting(data: Dataset, n_folds: int, groups: Array | None, counted: bool) -> int:
    """How many of `n_folds` hold out enough events, and enough groups, to choose one number by.

    Events are the rows outside the commonest class.
    """
    events = float(data.total_weight - data.class_weights.max())
    if events and data.weights is not None and not (counted and not np.any(data.weights % 1)):
        own = data.weights * (np.round(data.y) != data.class_weights.argmax())
        events = float(own.sum() ** 2 / (own @ own or 1.0))  # Kish's effective number
    if groups is not None and events > _ENOUGH_EVENTS:
        events = min(events, len(np.unique(groups)))
    return min(max(2, math.ceil(n_folds * _ENOUGH_EVENTS / max(events, 1.0))), n_folds)


def deal_folds(
    data: Dataset,
    n_folds: int,
    seed: int,
    groups: Array | None = None,
    counted: bool = False,
    first: int | None = None,
) -> list[Fold]:
    """Random folds, stratified by outcome, that do not depend on the order of the rows.

    A group stays in one fold. With `counted`, whole weights stand for repeated rows, and give
    the folds that those rows would. Only the `first` folds are dealt, if that is given.
    """
    random = np.random.default_rng(seed)
    weights = np.ones(data.n_rows) if data.weights is None else data.weights
    counted = counted and not np.any(weights % 1)
    copies = weights if counted else (weights > 0).astype(np.float64)
    signature = _signatures(data, random) + (0.0 if counted else np.log(weights + 1 - copies))
    classes = np.round(data.y).astype(np.intp)
    if groups is None:
        unit = _identical_rows(classes, signature)
        sizes = np.bincount(unit, copies)
    else:
        unit = np.unique(groups, return_inverse=True)[1]
        unit = np.argsort(np.argsort(np.bincount(unit, signature * copies), kind="stable"))[unit]
        sizes = np.minimum(np.bincount(unit, weights > 0), 1)
    rarity = np.argsort(np.argsort(data.class_weights, kind="stable"))
    strata = np.full(len(sizes), len(rarity) - 1)  # a group goes with the rarest class in it
    np.minimum.at(strata, unit[weights > 0], rarity[classes[weights > 0]])

    folds = []
    hands = deal(sizes.astype(np.int64), strata, min(n_folds, int(sizes.sum())), random)
    for dealt in islice(hands, first):
        test = np.flatnonzero((dealt[unit] > 0) & (weights > 0))
        fold = Fold(test, share=dealt[unit[test]] / sizes[unit[test]])
        folds.append(replace(fold, share=None) if sizes.max() == 1 else fold)
    return folds


def _signatures(data: Dataset, random: np.random.Generator) -> Array:
    """A random projection of each standardised row, which tells rows apart by content alone."""
    mean, spread = data.moments()
    slopes = random.normal(size=len(mean)) / np.where(spread > 0, spread, np.inf)
    coef = np.append((data.shift - mean) @ slopes, slopes)[None, :]

    def project(chunk: Chunk) -> Array:
        offset = 0.0 if chunk.offset is None else chunk.offset
        return np.asarray(chunk.block.times(coef)[0] + offset + np.pi * chunk.y)

    return np.concatenate(data.map(project))


def _identical_rows(classes: Array, signature: Array) -> Array:
    order = np.argsort(signature)
    narrow = classes.astype(np.min_scalar_type(classes.max()))  # which NumPy sorts by radix
    order = order[np.argsort(narrow[order], kind="stable")]
    new = (np.diff(signature[order]) > _SAME_ROW) | (np.diff(classes[order]) != 0)
    unit = np.empty(len(order), np.intp)
    unit[order] = np.append(0, np.cumsum(new))
    return unit


def deal(sizes: Array, strata: Array, n_folds: int, random: np.random.Generator) -> Iterator[Array]:
    """For each fold, how many of each unit's `sizes` members it gets: stratified k-fold."""
    left, order = sizes.copy(), np.flatnonzero(sizes)
    order = order[np.argsort(strata[order], kind="stable")]
    members = np.split(order, 1 + np.flatnonzero(np.diff(strata[order])))
    ends = np.cumsum([0, *(sizes[units].sum() for units in members)])
    for fold in range(n_folds):
        dealt = np.zeros_like(sizes)
        # As cards go round a table, one stratum after another.
        quotas = np.diff((ends + n_folds - 1 - fold) // n_folds)
        for units, quota in zip(members, quotas, strict=True):
            if ends[-1] >= _MOST_DRAWN:
                dealt[units] = random.binomial(left[units], 1 / (n_folds - fold))
            elif quota:
                dealt[units] = random.multivariate_hypergeometric(left[units], quota)
        left -= dealt
        yield dealt
