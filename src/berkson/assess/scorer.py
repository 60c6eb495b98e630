"""Scoring a sample for `evaluate` by the rules of `predict`, with an account of what was done."""

from collections import Counter
from functools import partial

import numpy as np

from berkson.assess.assessment import cases_of
from berkson.assess.cases import Predictions
from berkson.assess.groups import constant_sets, grouped_scores, recipe_for
from berkson.assess.refitting import own_predictions
from berkson.assess.views import views_of
from berkson.engine.arrays import Array
from berkson.model import unseen
from berkson.model.grouped.conditional import require_whole_sets
from berkson.model.model import Model
from berkson.model.scoring import undetermined_rows
from berkson.tables.reading.source import Source
from berkson.tables.recipe.recipe import RowAccount
from berkson.tables.recipe.variables import gaps_in
from berkson.tables.sample import Pieces, Sample, new_pieces


class SampleScorer:
    def __init__(self, model: Model, groups: str | None = None) -> None:
        self.views, self._groups = views_of(model), groups
        self.notices: list[str] = []  # on the groups of the last sample
        self._averaged = unseen.averageable(model)
        self._model = unseen.with_average_levels(model, self._averaged)

    def pieces(self, source: Source) -> Pieces:
        pool = partial(unseen.pool_unseen, self._model.design, self._averaged)
        return new_pieces(recipe_for(self._model, source), source, pool if self._averaged else None)

    def predictions(self, sample: Sample) -> tuple[Predictions, RowAccount]:
        """For the rows that have a risk. The account's `imputed` is by what was done to them."""
        gaps = {name: gaps_in(sample.observed[name]) for name in sample.account.imputed}
        lost = undetermined_rows(self._model, sample.X, gaps)
        notes: dict[str, Array] = {}
        if self._model.groups is None:
            predictions = own_predictions(self._model, sample, self.views)
        else:
            predictions, reasons, notes = self._with_groups(sample)
            for reason, rows in reasons.items():
                lost[reason] = rows & ~np.any([np.zeros_like(rows), *lost.values()], axis=0)
        notes |= _level_notes(sample)
        kept = ~np.any([np.zeros(len(sample.y), dtype=bool), *lost.values()], axis=0)
        if not kept.all():
            predictions = predictions.take(np.flatnonzero(kept[predictions.cases.rows]))
        done = {v.name: "scored as such" for v in sample.design.predictors if v.missing_as}
        filled = {f"{n!r} was missing and {done.get(n, 'imputed')}": gaps[n] for n in gaps}
        for name in self._averaged:
            is_average = sample.observed[name] == len(sample.design.variables[name].levels) - 1
            filled[f"{name!r} had an unseen level, scored as an average one,"] = is_average
        self.notices = [
            f"Of the {kept.sum():,} rows used, {n:,} have the note “{note}”."
            for note, rows in notes.items()
            if (n := (rows & kept).sum())
        ]
        account = RowAccount(
            sample.account.n_read,
            int(kept.sum()),
            sample.account.left_out
            | +Counter({why: int(rows.sum()) for why, rows in lost.items()}),
            dict(+Counter({what: int((rows & kept).sum()) for what, rows in filled.items()})),
        )
        return predictions, account

    def _with_groups(
        self, sample: Sample
    ) -> tuple[Predictions, dict[str, Array], dict[str, Array]]:
        views = views_of(self._model, sample)
        groups = () if self._groups else sample.groups
        scores, reasons, notes = grouped_scores(self._model, sample, views, groups, self._groups)
        if not views.has_risks:
            require_whole_sets(sample)
            reasons = constant_sets(sample) | reasons
        cases = cases_of(sample, views)
        return Predictions(cases, scores[:, cases.rows], views=views), reasons, notes


def _level_notes(sample: Sample) -> dict[str, Array]:
    """On pooled levels and unseen combinations. Average levels are counted among the filled."""
    design = sample.design
    has_cells = any(run.part.cells for run in design.runs)
    new_cells = design.encoded(sample.values, len(sample.y))[2] if has_cells else {}
    notes = unseen.notes(design, sample.observed, new_cells)
    return {note: rows for note, rows in notes.items() if not note.endswith(unseen.AVERAGED)}
