"""Discrimination: how well scores put events above non-events. A tie counts one half."""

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


def concordant_pairs(
    scores: Array, ranks: Array, mass: Array, groups: Array | None = None
) -> tuple[Array, Array]:
    """For each of (fits, cases): the mass that it is rightly ranked against, and compared with.

    Two cases are compared if their outcomes differ and they are in one group. Their ranks then
    first differ in one binary digit, so each digit is an AUC within the ranks that agree above it.
    """
    n_cases, ranks = len(ranks), np.unique(ranks, return_inverse=True)[1]
    ranking, places = Ranking(scores, ranks), np.empty(scores.shape)
    places.put(ranking.order, ranking.below(np.ones(scores.shape))[0])
    right, compared = np.zeros((2, scores.size))
    n_digits = int(ranks.max(initial=0)).bit_length()
    keys = ranks if groups is None else groups << n_digits | ranks
    for digit in range(n_digits):
        sets = keys >> (digit + 1)
        ranking = Ranking(sets * n_cases + places, keys >> digit & 1)
        sizes = np.unique(sets, return_counts=True)[1]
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
    right, compared = concordant_pairs(scores, ranks, mass, groups)
    return ratio(np.vecdot(right, mass), np.vecdot(compared, mass))


def concordance_influence(scores: Array, ranks: Array, mass: Array) -> Array:
    """Each case's influence on Harrell's C, which gives the infinitesimal jackknife's variance."""
    (right,), (compared,) = concordant_pairs(scores[None], ranks, mass)
    pairs = compared @ mass
    return ratio(2 * (right - compared * ratio(right @ mass, pairs)), pairs)


def concordance_within_folds(predictions: Predictions) -> float:
    """The AUC or Harrell's C of pairs that one refit scored, unless no fold holds two classes.

    A fold with more events is scored by a refit with fewer, so pairs from different folds would
    pull it below the truth.
    """
    cases, scores = predictions.cases, predictions.scores[:1]
    ranks = cases.labels if cases.ranks is None else cases.ranks
    (within,) = concordance(scores, ranks, cases.mass, predictions.folds)
    return float(concordance(scores, ranks, cases.mass)[0] if np.isnan(within) else within)


def auc_influence(predictions: Predictions) -> Array:
    """Each case's influence on the AUC. For independent individuals its variance is DeLong's."""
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


def operating_points(predictions: Predictions) -> tuple[Array, Array]:
    """The mass of events, and of non-events, that is flagged as the threshold falls from 1 to 0."""
    ranking = Ranking(predictions.scores, predictions.cases.labels)
    events, others = ranking.split(predictions.cases.mass)
    found, false = (np.append(m.sum() - ranking.below(m)[0], 0)[::-1] for m in (events, others))
    moved = np.diff(found + false, prepend=-1) > 0
    return found[moved], false[moved]
