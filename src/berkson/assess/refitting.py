"""The whole fitting procedure, run again on resamples of the training data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from berkson.assess.absent import absent_level_shifts
from berkson.assess.assessment import cases_of
from berkson.assess.cases import Cases, Predictions
from berkson.assess.views import Views, views_of
from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.engine.families import Cumulative
from berkson.engine.solvers.batch import SharedDesign, solve_batch
from berkson.errors import ConvergenceError, InputError
from berkson.inference.maximum import Maximum
from berkson.model.bounds import SeparatedWithinBounds
from berkson.model.estimation import Estimation, estimate
from berkson.model.fitted import Fitted
from berkson.model.imputation.multiple import estimate_resample
from berkson.model.linear import linear_scores
from berkson.model.model import Model
from berkson.model.penalised import Penalty
from berkson.model.settings import Settings
from berkson.model.training import is_infinite
from berkson.tables.sample import Sample

BATCH_CELLS = 2**15  # fits x cases: a batch's arrays then stay in the processor's cache
MOST_PRODUCTS = 2**23  # cases x columns x columns, which the batch solver holds
MOST_SLOW_REFITS = 20  # in one task, so that a progress bar moves
# Smaller fits mostly hold Python's lock, and two threads took 20-50% longer than one.
FEWEST_CELLS_FOR_THREADS = 200_000
FEWEST_ROWS_TO_GROUP = 50
PRIOR_SD = 2.5  # of a standardised coefficient, under the ridge that stands in for Firth's method


def own_predictions(model: Model, sample: Sample, views: Views) -> Predictions:
    cases = cases_of(sample, views)
    linear = _linear(sample, model.scoring_coef)[:, cases.rows]
    return Predictions(cases, views.scores(linear, model.scoring_coef), views=views)


def is_tuned(model: Model) -> bool:
    return model.penalty is not None and model.penalty.tuning is not None


def selected_columns(coef: Array, sample: Sample) -> Array:
    selected: Array = np.any(coef[:, 1 : 1 + sample.design.n_columns] != 0, axis=0)
    return selected


def _linear(sample: Sample, coef: Array) -> Array:
    scores = linear_scores(sample.X, coef[:, : 1 + sample.design.n_columns])
    offset = sample.down_sampled(None).offset  # the population's scores are judged
    return scores if offset is None else scores + offset


@dataclass(frozen=True)
class Refitted:
    succeeded: Array  # positions among the resamples asked for
    scores: Array  # (views, successes, cases)
    selected: list[Array]  # for each penalised success, the columns that it kept
    failures: list[str]  # the cause of each of the others
    rescued: int  # fitted by Firth's method or, if ordinal and separated, with a weak ridge


class Refitting(ABC):
    """Refits a model to resamples, and scores every case with each refit."""

    model: Model
    sample: Sample
    views: Views
    cases: Cases
    own: Predictions  # the model's, for those cases
    gains_from_threads: bool
    batch_size = 1
    relative_cost = 1.0  # of a refit, in ordinary ones of the same size
    has_known_groups = False  # rows are resampled, and scored with their groups' effects
    target = "on new data"  # what the corrected figures are for
    explanation = ""  # of what is resampled
    _batch: "_Batch | None" = None

    def refit(self, counts: Array, whole: bool = False) -> Refitted:
        """`counts` is (resamples, cases). A refit may give NaN unless `whole` is set."""
        if self._batch is None:
            scores = np.full((len(self.views.names), *counts.shape), np.nan)
        else:
            scores = self._batch.scores(counts * self.cases.weights)[None]
        is_done, selected, failures, rescued = ~np.isnan(scores[0, :, 0]), [], [], 0
        for resample in np.flatnonzero(~is_done):
            try:
                scores[:, resample], found = self._refit_alone(counts[resample])
                if whole and np.isnan(scores[:, resample]).any():
                    raise InputError("The resample does not determine every row's prediction.")
            except (InputError, ConvergenceError) as error:
                failures.append(str(error).split(". ")[0].rstrip("."))
                continue
            is_done[resample] = True
            rescued += found.method == "firth" or found.method == "ridge" != self.model.method
            if self.model.penalty is not None:
                selected.append(selected_columns(found.scoring_coef, self.sample))
        scores = scores[:, is_done] if failures else scores
        return Refitted(np.flatnonzero(is_done), scores, selected, failures, rescued)

    @abstractmethod
    def _refit_alone(self, counts: Array) -> tuple[Array, Estimation | Fitted]:
        """The (views, cases) scores of a fit to one resample, and that fit."""

    def _relearnt(self, counts: Array) -> tuple[Sample, Array]:
        """All the rows with a resample's design and outcomes, and its individuals in each."""
        cases, sample = self.cases, self.sample
        individuals = np.bincount(cases.rows, counts, len(sample.y))
        sample = sample.relearnt(individuals)
        if sample.trials is None:
            return sample, individuals
        events = np.bincount(cases.rows, counts * cases.labels, len(sample.y))
        return replace(sample, y=events / np.maximum(individuals, 1e-300)), individuals


class Refitter(Refitting):
    """For a model without groups."""

    def __init__(self, model: Model, sample: Sample):
        self.model, self.sample, self.views = model, sample, views_of(model)
        self.own = own = own_predictions(model, sample, self.views)
        self.cases = own.cases
        self.explanation = "" if self.cases.clusters is None else "Clusters were resampled whole."
        self._batch = _Batch(model, sample, own) if _Batch.suits(model, own) else None
        can_resume = model.design.is_stateless and not is_infinite(model)
        self._start = model.scoring_coef if can_resume else None
        # Even refits that are solved one by one are measured together.
        self.batch_size = max(1, BATCH_CELLS // own.scores.size)
        if self._batch is None:
            self.batch_size = min(self.batch_size, 1 if is_tuned(model) else MOST_SLOW_REFITS)
        cells = own.scores.size * (1 + model.design.n_columns)
        self.gains_from_threads = self._batch is not None or cells > FEWEST_CELLS_FOR_THREADS

    def _refit_alone(self, counts: Array) -> tuple[Array, Estimation]:
        cases = self.cases
        present = np.bincount(cases.labels, counts, len(self.views.classes)) > 0
        if present.sum() < (2 if self.model.outcome.ordered else len(present)):
            raise InputError("The resample lacks a class of the outcome.")
        sample, individuals = self._relearnt(counts)
        rows = np.flatnonzero(individuals)
        weights = np.bincount(cases.rows, counts * cases.weights)[rows]
        if self.sample.recipe.roles.negative_rate:  # the fit corrects by an offset instead
            weights = individuals[rows]
        if self.sample.weights is not None:
            weights *= counts.sum() / weights.sum()  # to mean 1, as in the first fit
        y, offset = sample.y[rows], None if sample.offset is None else sample.offset[rows]
        family, start, totals = self.model.family, self._start, None
        if self.model.outcome.ordered:  # the thresholds lie between the classes that it has
            totals = np.bincount(y, weights, family.n_classes)
            classes, y = np.unique(y, return_inverse=True)
            family, width = Cumulative(len(classes), family.link), 1 + sample.design.n_columns
            start = None if start is None else start[:, np.r_[:width, width + classes[:-1]]]
        settings, groups = self.model.settings, self._tuning_groups(counts, rows)

        def fit(data: Dataset) -> Estimation:
            # The limit calls some outcomes impossible, and dropping the resample would flatter.
            ridge = Penalty(0.0, strength=1 / (PRIOR_SD**2 * weights.sum()))
            try:
                found = estimate(sample, settings, data, groups, start)
            except SeparatedWithinBounds:
                bounds = settings.penalty or ridge
                ridge = replace(ridge, lower=bounds.lower, upper=bounds.upper)
                return estimate(sample, replace(settings, penalty=ridge), data)
            if family.has_firth or not (isinstance(found.details, Maximum) and found.details.cone):
                return found
            return estimate(sample, Settings(settings.formula, penalty=ridge), data)

        if self.model.pooling is None:
            intercept = sample.design.intercept or self.model.outcome.ordered
            found = fit(make_dataset(sample.X[rows], y, family, weights, offset, intercept))
        else:
            own = replace(sample, counts=individuals)
            if sample.trials is not None:  # a row's trials share one imputed value
                own = replace(sample, trials=individuals, counts=np.sign(individuals))
            found = estimate_resample(own, family, settings.seed, fit)
        linear = _linear(sample, found.scoring_coef) + absent_level_shifts(sample, rows, found)
        return self.views.scores(linear[:, cases.rows], found.scoring_coef, totals), found

    def _tuning_groups(self, counts: Array, rows: Array) -> Array | None:
        """What the folds that tune a penalty must keep together."""
        if self.sample.clusters is not None:
            return np.unique(self.sample.clusters[rows], return_inverse=True)[1]
        # The copies of a resampled individual cannot be told from the rest of its row's count.
        has_copies = (counts > self.cases.counts).any()
        return np.arange(len(rows)) if has_copies and len(rows) >= FEWEST_ROWS_TO_GROUP else None


class _Batch:
    """Maximum likelihood for many resamples at once, where nothing else is learnt from the rows."""

    @staticmethod
    def suits(model: Model, own: Predictions) -> bool:
        is_plain = model.method == "ml" and model.separation is None and model.design.is_stateless
        is_small = len(own.cases) * (1 + model.design.n_columns) ** 2 <= MOST_PRODUCTS
        is_plain &= model.recipe.roles.negative_rate is None
        return model.family.is_logit and is_plain and is_small

    def __init__(self, model: Model, sample: Sample, own: Predictions):
        rows, intercept = own.cases.rows, model.design.intercept
        X = sample.X[rows].toarray()
        columns = np.column_stack([np.ones(len(X)), X - intercept * X.mean(axis=0)])
        # Only the scores matter, so any basis will do, and an orthonormal one is the safest.
        basis = np.linalg.qr(columns[:, (model.reported & np.isfinite(model.estimates))[0]])[0]
        self._design, self._y = SharedDesign(basis), own.cases.labels.astype(float)
        self._offset = None if sample.offset is None else sample.offset[rows]
        self._start = (own.scores[0] - (0 if self._offset is None else self._offset)) @ basis

    def scores(self, weights: Array) -> Array:
        """(resamples, cases), NaN for a resample that needs the general procedure."""
        offset = None if self._offset is None else np.broadcast_to(self._offset, weights.shape)
        coef = solve_batch(self._design, self._y, weights, self._start, offset)
        return self._design.times(coef) if offset is None else self._design.times(coef) + offset
