"""Refitting a conditional, fixed-effect or mixed model to resamples."""

from dataclasses import replace
from typing import Any

import numpy as np

from berkson.assess.absent import average_levels
from berkson.assess.assessment import cases_of
from berkson.assess.cases import Predictions
from berkson.assess.groups import constant_sets, grouped_scores, kind_name
from berkson.assess.refitting import FEWEST_CELLS_FOR_THREADS, Refits, failure_cause
from berkson.assess.views import views_of
from berkson.engine.arrays import Array
from berkson.errors import ConvergenceError, InputError
from berkson.model.fitted import Fitted
from berkson.model.group_results import FactorResults, GroupEffects, GroupResults
from berkson.model.grouped.kinds import kind_of
from berkson.tables.groups import GroupNames, Groups, is_nested
from berkson.tables.sample import Sample

# A refit's cost, in ordinary ones of the same size.
_WITHIN_COST, _RANDOM_EFFECT_COST = 4, 12


class GroupRefitter:
    """Resamples the groups of the term `factor` whole or, if that is None, the rows.

    A mixed model's resampled groups, and those nested in them, are scored as new ones, by the
    model itself as by its refits. Any other group has its own effect if the refit saw it.
    """

    batch_size = 1

    def __init__(self, model: Fitted, sample: Sample, factor: int | None):
        assert model.groups is not None
        self.model, self.sample, self.views = model, sample, views_of(model, sample)
        self.factor, self.kind = factor, kind_name(model)
        codes, units = [each.codes for each in sample.groups], sample.clusters
        if factor is not None:
            units = codes[factor] if units is None else units
        elif units is not None and any(is_nested(each, units) for each in codes):
            units = None  # a cluster that was held out would take its groups' effects with it
        is_mixed = self.kind == "mixed"
        self.is_new = [is_mixed and units is not None and is_nested(each, units) for each in codes]
        points = model.groups.points if model.groups.points > 1 else model.settings.quadrature
        cheapest = "model" if sample.weights is None else "HC0"
        self._settings = replace(model.settings, cov=cheapest, cluster=None, quadrature=points)
        self._start: Any = None
        scorer = model
        lacks_effects = self.kind != "conditional" and not model.groups.factors[0].effects
        if is_mixed or lacks_effects:
            found = kind_of(model).maximise(sample, self._settings)
            self._start = found if is_mixed and model.design.is_stateless else None
            scorer = self._scorer(sample, found) if lacks_effects else model
        scores = grouped_scores(scorer, sample, self.views, self._as_seen(slice(None))).scores
        is_judged = ~np.isnan(scores[0])
        if self.kind == "conditional":
            is_judged &= ~np.any(list(constant_sets(sample).values()), axis=0)
        cases = cases_of(sample, self.views)
        cases = replace(
            cases,
            clusters=None if units is None else units[cases.rows],
            counts_copy_clusters=self.kind == "conditional" and sample.clusters is None,
        )
        self.cases = cases.take(np.flatnonzero(is_judged[cases.rows]))
        if not len(self.cases):
            raise InputError(
                "The data are separated, so the model predicts no row and cannot be validated. "
                "Drop the separating term, or merge its levels."
            )
        self.own = Predictions(self.cases, scores[:, self.cases.rows], views=self.views)
        self.gains_from_threads = len(sample.y) * model.n_columns > FEWEST_CELLS_FOR_THREADS

    @property
    def relative_cost(self) -> float:
        if self.kind != "mixed":
            return _WITHIN_COST * len(self.sample.groups)
        design = self.model.design
        return _RANDOM_EFFECT_COST * sum(
            len(t.effect_names(design)) for t in self.model.group_terms
        )

    def refit(self, counts: Array, whole: bool = False) -> Refits:
        """`counts` is (resamples, cases). A refit may give NaN unless `whole` is set."""
        succeeded, scores, failures = [], [], []
        for resample, own in enumerate(counts):
            try:
                found = self._refit_alone(own)
                if whole and np.isnan(found).any():
                    raise InputError("The resample does not determine every row's prediction.")
            except (InputError, ConvergenceError) as error:
                failures.append(failure_cause(error))
                continue
            succeeded.append(resample)
            scores.append(found)
        shape = len(scores), len(self.views.names), len(self.cases)
        stacked = np.reshape(scores, shape).swapaxes(0, 1)
        return Refits(np.array(succeeded, dtype=np.intp), stacked, [], failures, 0)

    def _refit_alone(self, counts: Array) -> Array:
        cases, n_rows = self.cases, len(self.sample.y)
        individuals = np.bincount(cases.rows, counts, n_rows)
        rows, y = np.flatnonzero(individuals), self.sample.y
        frequencies: Array = individuals
        if self.sample.trials is not None:
            events = np.bincount(cases.rows, counts * cases.labels, n_rows)
            y = events / np.maximum(individuals, 1e-300)
            frequencies = individuals / np.maximum(self.sample.trials, 1)
        elif len(np.unique(y[rows])) < self.model.outcome.n_classes:
            raise InputError("The resample lacks a class of the outcome.")
        sample = self.sample.relearnt(frequencies)
        drawn = self._drawn(replace(sample, y=y), rows, individuals)
        found: Any = kind_of(self.model).maximise(drawn, self._settings, self._start)
        refit = self._scorer(drawn, found)
        shifts: Array | float = 0.0
        if self.kind == "mixed":
            if found.separation is not None and self.model.separation is None:
                raise InputError("The resample is separated.")
            shifts = average_levels(sample.X, refit.scoring_coef, rows)
        scored = grouped_scores(refit, sample, self.views, self._as_seen(rows), None, shifts)
        return scored.scores[:, cases.rows]

    def _drawn(self, sample: Sample, rows: Array, individuals: Array) -> Sample:
        """A group of a mixed model that was drawn twice becomes two: a count would enlarge it."""
        sizes, copy = individuals[rows], np.zeros(len(rows), np.int64)
        if any(self.is_new):
            once = np.bincount(self.cases.rows, self.cases.counts, len(individuals))
            copies = np.rint(sizes / once[rows]).astype(np.intp)
            rows = np.repeat(rows, copies)
            sizes, copy = (
                once[rows],
                np.arange(len(rows)) - np.repeat(copies.cumsum() - copies, copies),
            )
        groups = []
        for each, is_new in zip(sample.groups, self.is_new, strict=True):
            codes, names = each.codes[rows], each.names
            if is_new:
                distinct, codes = np.unique(copy * len(names) + codes, return_inverse=True)
                names = GroupNames(([""] * len(distinct),))
            groups.append(Groups(codes, names))
        has_trials = sample.trials is not None
        return replace(
            sample,
            X=sample.X[rows],
            y=sample.y[rows],
            counts=None if has_trials or (sizes == 1).all() else sizes,
            trials=sizes if has_trials else None,
            weights=None if sample.weights is None else sample.weights[rows],
            offset=None if sample.offset is None else sample.offset[rows],
            clusters=None,
            rows=sample.rows[rows],
            observed={name: values[rows] for name, values in sample.observed.items()},
            groups=tuple(groups),
        )

    def _scorer(self, drawn: Sample, found: Any) -> Fitted:
        """Enough of a model to score rows. A mixed model's whole record would cost another fit."""
        if self.kind != "mixed":
            return kind_of(self.model).record(drawn, self._settings, found)
        factors = tuple(
            FactorResults(
                term.n_groups,
                random=term,
                effects=None if is_new else GroupEffects(groups.names, term.modes),
            )
            for term, groups, is_new in zip(found.terms, drawn.groups, self.is_new, strict=True)
        )
        coef, results = found.scoring_coef[None], GroupResults(factors)
        return replace(self.model, recipe=drawn.recipe, scoring_coef=coef, groups=results)

    def _as_seen(self, rows: Array | slice) -> list[Groups]:
        """Every row's groups, with no name for those that a fit to `rows` must treat as new."""
        if self.kind == "conditional":
            return list(self.sample.groups)
        found = []
        for each, is_new in zip(self.sample.groups, self.is_new, strict=True):
            is_seen = np.zeros(len(each.names), dtype=bool)
            is_seen[each.codes[rows]] = not is_new
            found.append(Groups(np.where(is_seen[each.codes], each.codes, -1), each.names))
        return found

    @property
    def target(self) -> str:
        """What the corrected figures are for, as in "in new groups of clinic"."""
        names = [term.name for term in self.model.group_terms]
        if self.kind == "conditional":
            return f"within new sets of {names[0]}"
        known = dict.fromkeys(n for n, new in zip(names, self.is_new, strict=True) if not new)
        seen = f"known groups of {' and '.join(known)}"
        if self.factor is None:
            return f"on new rows of {seen}"
        return f"in new groups of {names[self.factor]}" + f" and {seen}" * bool(known)

    @property
    def explanation(self) -> str:
        if self.kind == "conditional":
            return f"Sets were resampled whole, and the figures are for comparisons {self.target}."
        start = f"The figures are for predictions {self.target}."
        if self.kind == "absorbed":
            return f"{start} A fixed-effect model cannot score a new group, so rows were held out."
        if self.factor is None:
            return f"{start} Rows were held out, and scored with their groups' effects."
        return (
            f"{start} Those groups were resampled whole, and every figure, the apparent ones too, "
            "is of the risk averaged over them. For new rows of known groups, pass groups='known'"
            " (--groups)."
        )
