"""Discrimination: how well scores put events above non-events. A tie counts one half."""

from collections.abc import Iterator

import numpy as np

from berkson.assess.cases import Predictions, ratio
from berkson.engine.arrays import Array

# Identical rows can get scores that differ by rounding, depending on where BLAS meets them.
TIE = 1e-12


class Ranking:
    """The order of (fits, cases) scores, found once and used for any weighting of the cases."""

    def __init__(self, scores: Array, labels: Array):
        order = np.argsort(scores, axis=-1)
        self.order = order + np.arange(len(scores))[:, None] * scores.shape[1]  # flat positions
        self.is_event = labels.astype(float)[order]
        distinct = np.diff(scores.take(self.order), axis=-1, prepend=-np.inf).ravel() > TIE
        self._ties: tuple[Array, Array] | None = None
        if not distinct.all():
            starts, run = np.flatnonzero(distinct), np.cumsum(distinct) - 1
            self._ties = starts[run], np.append(starts[1:], len(run))[run] - 1

    def split(self, mass: Array) -> tuple[Array, Array]:
        """The mass of events and of non-events, from the lowest score to the highest."""
        ordered = np.broadcast_to(mass, self.order.shape).take(self.order)
        events = ordered * self.is_event
        return events, ordered - events

    def below(self, ordered: Array) -> tuple[Array, Array]:
        """The mass that scores less than each case, and the mass that scores no more."""
        through = np.cumsum(ordered, axis=-1)
        under = through - ordered
        if self._ties is None:
            return under, through
        first, last = self._ties
        return under.take(first).reshape(under.shape), through.take(last).reshape(under.shape)

    def areas(self, mass: Array) -> tuple[Array, Array]:
        """The area under the ROC curve, and the average precision, of each fit."""
        events, others = self.split(mass)
        others_under, others_through = self.below(others)
        events_under, events_through = self.below(events)
        n_events, n_others = events_through[:, -1:], others_through[:, -1:]
        auc = ratio(
            np.vecdot(events, others_under + others_through), 2 * (n_events * n_others)[:, 0]
        )
        found = n_events - events_under
        precision = found / np.maximum(found + (n_others - others_under), 1e-300)
        return auc, ratio(np.vecdot(events, precision), n_events[:, 0])


def _digits(scores: Array, ranks: Array, groups: Array | None) -> Iterator[tuple[Ranking, Array]]:
    """All pairs in one group with different outcomes, as a binary ranking for each binary digit.

    Two ranks first differ in one digit, so each digit compares cases within the sets that agree
    above it. Yields the cases ranked by set and then by score, and the sets' sizes.
    """
    if ranks.dtype.kind == "f":
        ranks = np.unique(ranks, return_inverse=True)[1]
    ranking, places = Ranking(scores, ranks), np.empty(scores.shape)
    places.put(ranking.order, ranking.below(np.ones(scores.shape))[0])
    n_digits = int(ranks.max(initial=0)).bit_length()
    keys = ranks if groups is None else groups << n_digits | ranks
    for digit in range(n_digits):
        sizes = np.bincount(sets := keys >> (digit + 1))
        yield Ranking(sets * len(ranks) + places, keys >> digit & 1), sizes[sizes > 0]


def concordant_pairs(
    scores: Array, ranks: Array, mass: Array, groups: Array | None = None
) -> tuple[Array, Array]:
    """For each of (fits, cases): the mass that it is rightly ranked against, and compared with."""
    right, compared = np.zeros((2, scores.size))
    for ranking, sizes in _digits(scores, ranks, groups):
        ends = np.repeat(np.cumsum(sizes), sizes)
        starts = ends - np.repeat(sizes, sizes)
        for rivals, is_higher in zip(ranking.split(mass), (False, True), strict=True):
            running = np.pad(np.cumsum(rivals, axis=1), ((0, 0), (1, 0)))
            low, high = running[:, starts], running[:, ends]
            own, counts = np.add(*ranking.below(rivals)) / 2, ranking.is_event == is_higher
            right[ranking.order] += (own - low if is_higher else high - own) * counts
            compared[ranking.order] += (high - low) * counts
    return right.reshape(scores.shape), compared.reshape(scores.shape)


def concordance(scores: Array, ranks: Array, mass: Array, groups: Array | None = None) -> Array:
    """Harrell's C of each fit: the share of pairs with different outcomes that it puts in order."""
    right, compared = np.zeros((2, len(scores)))
    for ranking, sizes in _digits(scores, ranks, groups):
        higher, lower = ranking.split(mass)
        above, below = (np.add.reduceat(m, np.cumsum(sizes) - sizes, 1) for m in (higher, lower))
        in_earlier_sets = np.vecdot(above, np.cumsum(below, axis=1) - below)
        right += np.vecdot(higher, np.add(*ranking.below(lower))) / 2 - in_earlier_sets
        compared += np.vecdot(above, below)
    return ratio(right, compared)


def concordance_influence(predictions: Predictions) -> Array:
    """Each case's influence on Harrell's C, which gives the infinitesimal jackknife's variance."""
    cases = predictions.cases
    groups = predictions.folds if predictions.folds_are_clusters else None
    (right,), (compared,) = concordant_pairs(
        predictions.scores[:1], cases.order, cases.mass, groups
    )
    pairs = compared @ cases.mass
    units = 2 if groups is None else 1  # that a pair belongs to
    return ratio(units * (right - compared * ratio(right @ cases.mass, pairs)), pairs)


def concordance_within_folds(predictions: Predictions) -> float:
    """The AUC or Harrell's C of pairs that one refit scored, unless no fold holds two classes.

    A fold with more events is scored by a refit with fewer, so pairs from different folds would
    pull it below the truth.
    """
    cases, scores, folds = predictions.cases, predictions.scores[:1], predictions.folds
    assert folds is not None

    def among(ranks: Array, groups: Array, wider: Array | None = None) -> float:
        (within,) = concordance(scores, ranks, cases.mass, groups)
        if cases.clusters is not None and predictions.fold_weights is not None:
            within = np.nan_to_num(_across_clusters(predictions, ranks, groups, wider), nan=within)
        return float(
            concordance(scores, ranks, cases.mass, wider)[0] if np.isnan(within) else within
        )

    if not (predictions.views.is_merged and predictions.fold_weights is not None):
        return among(cases.order, folds)
    # Folds that are stratified by band hold too few of the hard pairs, those within one band.
    across, every = (_unequal_pairs(ranks, cases.mass) for ranks in (cases.labels, cases.order))
    close = among(cases.order, folds * len(predictions.views.classes) + cases.labels, cases.labels)
    share = float(ratio(across, every))
    return share * among(cases.labels, folds) + (1 - share) * float(np.nan_to_num(close, nan=0.5))


def _across_clusters(
    predictions: Predictions, ranks: Array, folds: Array, wider: Array | None
) -> float:
    """The concordance within random folds, with pairs from one cluster at their true share.

    A fold of a few clusters holds far too many of those, and no difference between clusters
    blurs them. All pairs are within `wider` groups, if they are given.
    """
    cases = predictions.cases
    clusters = np.asarray(cases.clusters, np.int64)

    def pairs(groups: Array | None, by_cluster: bool) -> Array:
        groups = np.zeros(len(cases), np.int64) if groups is None else groups
        if by_cluster:
            groups = np.unique(clusters * (groups.max() + 1) + groups, return_inverse=True)[1]
        found = concordant_pairs(predictions.scores[:1], ranks, cases.mass, groups)
        return np.asarray(np.vstack(found) @ cases.mass)

    close, every = pairs(folds, True), pairs(folds, False)
    if every[1] - close[1] <= 1e-9 * every[1]:
        return np.nan
    share = ratio(pairs(wider, True)[1], pairs(wider, False)[1])
    return float(share * np.nan_to_num(ratio(*close)) + (1 - share) * ratio(*(every - close)))


def _unequal_pairs(ranks: Array, mass: Array) -> float:
    totals = np.bincount(np.unique(ranks, return_inverse=True)[1], mass)
    return float(totals.sum() ** 2 - totals @ totals)


def auc_influence(predictions: Predictions) -> Array:
    """Each case's influence on the AUC. For independent individuals its variance is DeLong's."""
    if (
        predictions.folds_are_clusters
        and np.isfinite(within := concordance_influence(predictions)).all()
    ):
        return within
    cases = predictions.cases
    ranking = Ranking(predictions.scores, cases.labels)
    events, others = ranking.split(cases.mass)
    beaten = ratio(np.add(*ranking.below(others)), 2 * others.sum())
    beating = 1 - ratio(np.add(*ranking.below(events)), 2 * events.sum())
    placements = np.empty(len(cases))
    placements[ranking.order] = np.where(ranking.is_event, beaten, beating)
    auc = ratio(np.sum(events * beaten), events.sum())
    sizes = np.bincount(cases.labels, cases.counts, minlength=2)
    scales = ratio(np.sqrt(ratio(sizes, sizes - 1)), np.array([others.sum(), events.sum()]))
    influence: Array = (placements - auc) * scales[cases.labels]
    return influence


def kolmogorov_smirnov(predictions: Predictions) -> float:
    """The widest gap between the distributions of the events' scores and the others'."""
    found, false = operating_points(predictions)
    return float(np.abs(ratio(found, found[-1]) - ratio(false, false[-1])).max())


def operating_points(predictions: Predictions) -> tuple[Array, Array]:
    """The mass of events, and of non-events, that is flagged as the threshold falls from 1 to 0."""
    ranking = Ranking(predictions.scores, predictions.cases.labels)
    events, others = ranking.split(predictions.cases.mass)
    found, false = (np.append(m.sum() - ranking.below(m)[0], 0)[::-1] for m in (events, others))
    moved = np.diff(found + false, prepend=-1) > 0
    return found[moved], false[moved]
