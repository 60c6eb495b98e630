"""Scoring a sample for `evaluate` by the rules of `predict`, with an account of what was done."""

from collections import Counter
from functools import partial

import numpy as np

from berkson.assess.cases import Predictions
from berkson.assess.refitting import own_predictions
from berkson.assess.views import views_of
from berkson.model import unseen
from berkson.model.model import Model
from berkson.model.scoring import undetermined_rows
from berkson.tables.reading.source import Source
from berkson.tables.recipe.recipe import RowAccount
from berkson.tables.recipe.variables import gaps_in
from berkson.tables.sample import Pieces, Sample, new_pieces


class Scorer:
    def __init__(self, model: Model) -> None:
        self.views = views_of(model)
        self._averaged = unseen.averageable(model)
        self._model = unseen.with_average_levels(model, self._averaged)

    def pieces(self, source: Source) -> Pieces:
        pool = partial(unseen.pool_unseen, self._model.design, self._averaged)
        return new_pieces(self._model.recipe, source, pool if self._averaged else None)

    def predictions(self, sample: Sample) -> tuple[Predictions, RowAccount]:
        """For the rows that have a risk. The account's `imputed` is by what was done to them."""
        gaps = {name: gaps_in(sample.observed[name]) for name in sample.account.imputed}
        lost = undetermined_rows(self._model, sample.X, gaps)
        kept = ~np.any([np.zeros(len(sample.y), dtype=bool), *lost.values()], axis=0)
        predictions = own_predictions(self._model, sample, self.views)
        if not kept.all():
            predictions = predictions.take(np.flatnonzero(kept[predictions.cases.rows]))
        filled = {f"{name!r} was missing and imputed": rows for name, rows in gaps.items()}
        for name in self._averaged:
            is_average = sample.observed[name] == len(sample.design.variables[name].levels) - 1
            filled[f"{name!r} had an unseen level, scored as an average one,"] = is_average
        account = RowAccount(
            sample.account.n_read,
            int(kept.sum()),
            sample.account.left_out
            | +Counter({why: int(rows.sum()) for why, rows in lost.items()}),
            dict(+Counter({what: int((rows & kept).sum()) for what, rows in filled.items()})),
        )
        return predictions, account
