"""Refitting a conditional, fixed-effect or mixed model to resamples."""

from dataclasses import replace
from typing import Any

import numpy as np

from berkson.assess.absent import average_levels
from berkson.assess.assessment import cases_of
from berkson.assess.cases import Predictions
from berkson.assess.groups import constant_sets, grouped_scores, kind_name
from berkson.assess.refitting import FEWEST_CELLS_FOR_THREADS, Refitting
from berkson.assess.views import views_of
from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.model.fitted import Fitted
from berkson.model.group_results import FactorResults, GroupEffects, GroupResults
from berkson.model.grouped.kinds import kind_of
from berkson.model.model import Model
from berkson.tables.groups import GroupNames, Groups, is_nested
from berkson.tables.sample import Sample

# A refit's cost, in ordinary ones of the same size.
_WITHIN_COST, _RANDOM_EFFECT_COST = 4, 12


class GroupRefitter(Refitting):
    """Resamples the groups of the term `factor` whole or, if that is None, the rows.

    A mixed model's resampled groups, and those nested in them, are scored as new ones, by the
    model itself as by its refits. Any other group has its own effect if the refit saw it.
    """

    def __init__(self, model: Model, sample: Sample, factor: int | None):
        assert model.groups is not None
        self.model, self.sample, self.views = model, sample, views_of(model, sample)
        self.kind = kind_name(model)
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
        scorer: Fitted = model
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
        cases = replace(cases, clusters=None if units is None else units[cases.rows])
        self.cases = cases.take(np.flatnonzero(is_judged[cases.rows]))
        if not len(self.cases):
            raise InputError(
                "The data are separated, so the model predicts no row and cannot be validated. "
                "Drop the separating term, or merge its levels."
            )
        self.own = Predictions(self.cases, scores[:, self.cases.rows], views=self.views)
        self.gains_from_threads = len(sample.y) * model.n_columns > FEWEST_CELLS_FOR_THREADS
        self.relative_cost = _WITHIN_COST * len(sample.groups)
        if is_mixed:
            n_effects = sum(len(term.effect_names(model.design)) for term in model.group_terms)
            self.relative_cost = _RANDOM_EFFECT_COST * n_effects
        self.has_known_groups = factor is None
        self.target, self.explanation = self._in_words(factor)

    def _refit_alone(self, counts: Array) -> tuple[Array, Fitted]:
        sample, individuals = self._relearnt(counts)
        rows = np.flatnonzero(individuals)
        if sample.trials is None and len(np.unique(sample.y[rows])) < self.model.outcome.n_classes:
            raise InputError("The resample lacks a class of the outcome.")
        drawn = self._drawn(sample, rows, individuals)
        found: Any = kind_of(self.model).maximise(drawn, self._settings, self._start)
        refit = self._scorer(drawn, found)
        shifts: Array | float = 0.0
        if self.kind == "mixed":
            if found.separation is not None and self.model.separation is None:
                raise InputError("The resample is separated.")
            shifts = average_levels(sample.X, refit.scoring_coef, rows)
        scored = grouped_scores(refit, sample, self.views, self._as_seen(rows), None, shifts)
        return scored.scores[:, self.cases.rows], refit

    def _drawn(self, sample: Sample, rows: Array, individuals: Array) -> Sample:
        """A group of a mixed model that was drawn twice becomes two: a count would enlarge it."""
        sizes, copy = individuals[rows], np.zeros(len(rows), np.int64)
        if any(self.is_new):
            once = np.bincount(self.cases.rows, self.cases.counts, len(individuals))
            copies = np.rint(sizes / once[rows]).astype(np.intp)
            rows = np.repeat(rows, copies)
            sizes = once[rows]
            copy = np.arange(len(rows)) - np.repeat(copies.cumsum() - copies, copies)
        groups = []
        for each, is_new in zip(sample.groups, self.is_new, strict=True):
            codes, names = each.codes[rows], each.names
            if is_new:
                distinct, codes = np.unique(copy * len(names) + codes, return_inverse=True)
                names = GroupNames(([""] * len(distinct),))
            groups.append(Groups(codes, names))
        trials = None if sample.trials is None else sizes
        counts = sizes if trials is None and (sizes != 1).any() else None
        return sample.take(rows, counts=counts, trials=trials, clusters=None, groups=tuple(groups))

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

    def _in_words(self, factor: int | None) -> tuple[str, str]:
        """The `target` and the `explanation`."""
        names = [term.name for term in self.model.group_terms]
        if self.kind == "conditional":
            target = f"within new sets of {names[0]}"
            return (
                target,
                f"Sets were resampled whole, and the figures are for comparisons {target}.",
            )
        known = dict.fromkeys(n for n, new in zip(names, self.is_new, strict=True) if not new)
        seen = f"known groups of {' and '.join(known)}"
        target = f"on new rows of {seen}"
        how = "Rows were held out, and scored with their groups' effects."
        if self.kind == "absorbed":
            how = "A fixed-effect model cannot score a new group, so rows were held out."
        elif factor is not None:
            target = f"in new groups of {names[factor]}" + f" and {seen}" * bool(known)
            how = (
                "Those groups were resampled whole. All the figures, including the apparent ones, "
                "judge the risk averaged over groups. For new rows of known groups, pass "
                "groups='known' (--groups)."
            )
        return target, f"The figures are for predictions {target}. {how}"
