"""A model's predictions as binary questions, the only form in which they are measured.

    Model         A view is the chance      Scores, on the first axis
    binary        of the event              its log odds, whatever the link
    multinomial   of one class              the softmax's, one for each class
    ordinal       of exceeding one cut      the log odds of exceeding each cut
    conditional   of being the set's case   the log of the row's share of its set

An ordinal outcome with many classes is merged into bands between a few cuts, so that nothing here
is rows by thresholds.
"""

from itertools import pairwise

import numpy as np

from berkson.assess.glossary import BINARY, CONDITIONAL, MULTINOMIAL, ORDINAL
from berkson.engine.arrays import Array
from berkson.engine.families import LINKS, LOGIT, Cumulative, Softmax
from berkson.engine.families.binary import logit_terms
from berkson.engine.families.cumulative import OPEN
from berkson.engine.families.links import Link, sigmoid
from berkson.model.fitted import Fitted
from berkson.tables.sample import Sample

MOST_UNMERGED = 11  # classes, as in a scale from 0 to 10
MOST_BANDS = 10
FEWEST_IN_A_BAND = 10


class Views:
    """The one view of a binary model, and what the other models must supply."""

    kind, metrics = "binary", BINARY
    is_merged = False
    has_risks = True  # if not, rows are only compared within sets, which are then the clusters
    predicted, judged = "a predicted risk", "risks"  # in messages
    pair = "one case with the event and one without"  # what the leading metric ranks
    highlights = "auc", "calibration_slope", "brier"
    notes: tuple[str, ...] = ()  # on the table of metrics

    def __init__(self, classes: tuple[str, ...] = ("0", "1"), link: Link = LINKS["logit"]):
        self.link = link
        self.classes = classes  # by a case's label
        self.names = classes[1:]  # of the views
        self.weights = np.ones(1)  # theirs in a mean

    @property
    def leading_metric(self) -> str:
        return self.highlights[0]

    def scores(self, linear: Array, coef: Array, totals: Array | None = None) -> Array:
        """From a linear predictor. `totals` are those of the classes, if it is a refit's."""
        return self.link.log_odds(linear)

    def labels(self, y: Array) -> Array:
        return np.asarray(y).astype(np.intp)

    def events(self, labels: Array) -> Array:
        """(views, cases)"""
        return labels[None]

    def log_odds(self, scores: Array) -> Array:
        return scores

    def risks(self, scores: Array) -> Array:
        return np.asarray(sigmoid(scores))

    def in_lines(self, scores: Array) -> Array | None:
        """Which cases have a place in the calibration lines, unless all do."""
        return None

    def log_probabilities(self, scores: Array) -> Array:
        """Of each of `classes`."""
        return LOGIT.log_probabilities(scores)

    def losses(self, scores: Array, labels: Array) -> dict[str, Array]:
        """The metrics that are plain means, case by case, from (scores, fits, cases)."""
        losses, residuals = logit_terms(scores[0], labels.astype(float), np)
        return {"brier": residuals**2, "log_loss": losses}


ONE_VIEW = Views()


class ClassViews(Views):
    kind, metrics = "multinomial", MULTINOMIAL
    pair, highlights = "one case in a class and one outside it", ("auc", "accuracy", "brier")

    def __init__(self, classes: tuple[str, ...]):
        super().__init__(classes)
        self.names, self.weights = classes, np.ones(len(classes))

    def events(self, labels: Array) -> Array:
        events: Array = labels == np.arange(len(self.classes))[:, None]
        return events

    def log_odds(self, scores: Array) -> Array:
        log_risks = self.log_probabilities(scores)
        log_odds: Array = log_risks - np.log(np.maximum(-np.expm1(log_risks), 1e-300))
        return log_odds

    def log_probabilities(self, scores: Array) -> Array:
        return Softmax(len(scores)).log_probabilities(scores)

    def losses(self, scores: Array, labels: Array) -> dict[str, Array]:
        observed, log_risks = self.events(labels)[:, None], self.log_probabilities(scores)
        return {
            "accuracy": (scores.argmax(axis=0) == labels).astype(float),
            "brier": np.sum((np.exp(log_risks) - observed) ** 2, axis=0),
            "log_loss": -np.sum(log_risks * observed, axis=0),
        }


class CutViews(Views):
    """`cuts` holds the class just below each cut. With two classes this is a binary view."""

    def __init__(self, classes: tuple[str, ...], link: Link, totals: Array):
        self.cuts, self._n_thresholds = _cuts(totals), len(classes) - 1
        self.is_merged = len(self.cuts) < len(classes) - 1
        edges = [classes[cut] for cut in self.cuts]
        inner = (f"({low}, {high}]" for low, high in pairwise(edges))
        bands = (f"\N{LESS-THAN OR EQUAL TO} {edges[0]}", *inner, f"> {edges[-1]}")
        super().__init__(bands if self.is_merged else classes, link)
        self.names = tuple(f"> {edge}" for edge in edges)
        # A cut that few rows pass says little, and its calibration line can be wild.
        below = np.cumsum(totals)[self.cuts] / totals.sum()
        self.weights = below * (1 - below)
        if len(classes) == 2:
            return
        self.kind, self.metrics, self.pair = "ordinal", ORDINAL, "two cases with different outcomes"
        self.highlights = "concordance", "calibration_slope", "ranked_probability_score"
        note = (
            "Each cut splits the classes into lower and higher ones. The means are over the cuts, "
            "and one that splits the rows more evenly counts for more."
        )
        merged = (
            " The concordance uses every value of the outcome, and the other metrics use "
            f"{len(self.classes)} bands of it."
        )
        self.notes = (note + merged * self.is_merged,)

    def scores(self, linear: Array, coef: Array, totals: Array | None = None) -> Array:
        n_thresholds = np.count_nonzero(totals) - 1 if totals is not None else self._n_thresholds
        thresholds = coef[0, -n_thresholds:]
        at_cuts = thresholds[self.cuts] if totals is None else self._refitted(thresholds, totals)
        return -self.link.log_odds(at_cuts[:, None] - linear)

    def _refitted(self, thresholds: Array, totals: Array) -> Array:
        """The cuts' thresholds, from those between the classes that a resample has.

        A band that it lacks altogether gets the room of half an observation. With none, one
        held-out row would make the log loss infinite.
        """

        def without_predictors(totals: Array) -> Array:
            return np.asarray(Cumulative(len(totals), self.link).start(totals, 0)[0])

        nearest = np.clip(np.cumsum(totals > 0)[self.cuts] - 1, 0, len(thresholds) - 1)
        bands = np.add.reduceat(totals, np.append(0, self.cuts + 1))
        if bands.all():
            return np.asarray(thresholds[nearest])
        filled = np.where(bands > 0, bands, 0.5 * min(1.0, totals[totals > 0].min()))
        shifts = without_predictors(filled) - without_predictors(totals[totals > 0])[nearest]
        return np.sort(thresholds[nearest] + shifts)

    def labels(self, y: Array) -> Array:
        labels: Array = np.searchsorted(self.cuts, y)
        return labels

    def events(self, labels: Array) -> Array:
        events: Array = labels > np.arange(len(self.cuts))[:, None]
        return events

    def log_probabilities(self, scores: Array) -> Array:
        return Cumulative(len(self.classes), LINKS["logit"]).log_probabilities(-scores)

    def losses(self, scores: Array, labels: Array) -> dict[str, Array]:
        if self.kind == "binary":
            return super().losses(scores, labels)
        errors = sigmoid(scores) - self.events(labels)[:, None]
        end = np.full_like(scores[:1], OPEN)
        limits = np.concatenate([-end, np.clip(-scores, -OPEN, OPEN), end])
        own = np.take_along_axis(limits, np.array([labels + 1, labels])[:, None], axis=0)
        return {
            "ranked_probability_score": np.mean(errors**2, axis=0),
            "log_loss": Cumulative(len(self.classes), LINKS["logit"]).interval(own).loss,
        }


class SetViews(Views):
    """`sets` holds the set of each row of the sample. The measures are in sets.py."""

    kind, metrics, has_risks = "conditional", CONDITIONAL, False
    pair = "a case and a control from one set"
    highlights = "concordance", "calibration_slope", "log_loss"
    predicted, judged = "a row's share of its set", "odds ratios"
    notes = ("Rows are compared only within their set, since the model estimates no risks.",)

    def __init__(self, classes: tuple[str, ...], sets: Array):
        super().__init__(classes)
        self.sets = sets

    def log_odds(self, scores: Array) -> Array:
        log_odds: Array = scores - np.log(np.maximum(-np.expm1(scores), 1e-300))
        return log_odds


def views_of(model: Fitted, sample: Sample | None = None) -> Views:
    outcome, link = model.outcome, model.family.link
    if sample is not None and model.recipe.is_conditional:
        return SetViews(outcome.classes, sample.groups[0].codes)
    if outcome.ordered:
        return CutViews(outcome.classes, link, np.array(model.statistics.class_totals))
    return Views(outcome.classes, link) if outcome.n_classes == 2 else ClassViews(outcome.classes)


def _cuts(totals: Array) -> Array:
    """Every cut of a few classes, and otherwise those nearest the deciles."""
    if len(totals) <= MOST_UNMERGED:
        return np.arange(len(totals) - 1)
    n_bands = int(np.clip(totals.sum() // FEWEST_IN_A_BAND, 3, MOST_BANDS))
    for _ in range(3):  # so that a heap on one value, such as 0, does not take every cut
        totals = np.minimum(totals, totals.sum() / n_bands)
    shares = np.cumsum(totals[:-1]) / totals.sum()
    return np.unique([np.abs(shares - band / n_bands).argmin() for band in range(1, n_bands)])
