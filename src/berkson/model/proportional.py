"""Tests of proportional odds: whether each term has the same slopes at every threshold."""

import math
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.threads import thread_budget
from berkson.errors import InputError
from berkson.inference.contrasts import NOT_ESTIMABLE, JointTest
from berkson.inference.nominal import Nominal
from berkson.model.comparisons import RESULT, Tests, ratio_test
from berkson.model.estimates import reason_notes
from berkson.model.fitted import Fitted
from berkson.model.training import require_unpenalised
from berkson.present.records import Heading
from berkson.progress import track
from berkson.tables.recipe.design import Design, Term
from berkson.tables.sample import training_sample

MOST_CLASSES = 30
_MOST_PARAMETERS = 2000
_ROWS_PER_DF = 5
_MERGE = "Merge neighbouring classes, and test that model."
_CROSSED = (
    "The thresholds cross when each has its own slopes, as they do where a level lacks a class, "
    "so there is no likelihood ratio and this is the score test."
)


def nominal_tests(model: Fitted, data: Any) -> Tests:
    require_unpenalised(model, "Tests")
    if not model.outcome.ordered:
        raise InputError("A test of proportional odds needs an ordinal model. Fit with ordered.")
    if model.pooling is not None:
        raise InputError(
            "A test of proportional odds needs a likelihood, which pooling loses. Test the fit "
            "with missing='drop'."
        )
    design = model.design
    with thread_budget(), np.errstate(all="ignore"):
        rows = training_sample(model.recipe, data).dataset(model.family)
        results = {
            term.label: _test(model, rows, _freed(design, term))
            for term in track(design.terms, "Testing proportional odds")
        }
    cells, blanks, scored = [], [], []
    for term, found in results.items():
        test = "" if math.isnan(found.p) else "score" if found.reason else "likelihood-ratio"
        cells.append((term, found.df, found.statistic, found.p, test))
        blanks += [(term, found.reason)] * (not test)
        scored += [_CROSSED] * (test == "score")
    notes = [
        "A small p says that the term's effect differs between thresholds. The multinomial "
        "model, fitted with no order, does not assume that it is the same.",
        *reason_notes(blanks),
        *scored[:1],
    ]
    columns = [Heading("term", "Term", "text"), *RESULT, Heading("test", "Test", "text")]
    title = f"Tests of {'proportional odds' if model.scale.is_logit else 'equal slopes'}"
    reasons = [found.reason for found in results.values()]
    return Tests("proportional_odds_test", title, columns, cells, notes, reasons)


def _freed(design: Design, term: Term) -> Array:
    """Its columns, and those of the terms without which its reference levels would matter."""
    factors = {feature.label for feature in design.features if feature.reference is not None}
    mask, own = np.zeros(1 + len(design.column_names), dtype=bool), set(term.features)
    for other in design.terms:
        if own - factors <= set(other.features) <= own:
            mask[1:][design.term_columns[other.label]] = True
    return mask


def _test(model: Fitted, rows: Dataset, freed: Array) -> JointTest:
    n_classes = model.outcome.n_classes
    df = (n_classes - 2) * int(freed.sum())
    if n_classes == 2:
        reason = "Two classes have one threshold, so there is nothing to compare."
    elif not model.settings.has_likelihood:
        reason = "The test would ignore the sampling weights or clusters."
    elif model.separation is not None:
        reason = "The data are separated, so the model has no finite estimate to test."
    elif n_classes > MOST_CLASSES:
        reason = f"The test takes at most {MOST_CLASSES} classes, not {n_classes:,}. {_MERGE}"
    elif df + rows.n_columns > _MOST_PARAMETERS or df * _ROWS_PER_DF > model.nobs:
        reason = f"Slopes for each threshold would be too many for these data. {_MERGE}"
    elif not (alternative := Nominal.of(rows, freed)).df:
        df, reason = 0, NOT_ESTIMABLE
    else:
        score, ratio = alternative.departure(model.scoring_coef)
        if math.isnan(ratio):
            return ratio_test(score, alternative.df)._replace(reason=_CROSSED)
        return ratio_test(ratio, alternative.df)
    return JointTest(math.nan, df, math.nan, reason)
