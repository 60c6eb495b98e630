"""Row diagnostics and variance inflation, as data frames."""

from typing import Any

import numpy as np
import pandas as pd

from berkson.errors import InputError
from berkson.inference.collinearity import variance_inflation
from berkson.inference.leverage import DIAGNOSTICS, row_diagnostics
from berkson.model.estimates import labels
from berkson.model.fitted import Fitted
from berkson.model.training import require_finite, require_ungrouped, require_unpenalised, revisit


def row_table(model: Fitted, data: Any) -> Any:
    purpose = "Leverage and Cook's distance"
    require_ungrouped(model, purpose)
    if model.outcome.ordered:
        raise InputError(
            f"{purpose} are not defined for an ordinal model. Take them from a binary model of "
            "the outcome above one class, and check this one with proportional_odds_test."
        )
    require_finite(model, purpose)
    sample, maximum = revisit(model, data, purpose)
    values = row_diagnostics(maximum, sample.counts)
    return pd.DataFrame(values.T, sample.index, labels(DIAGNOSTICS), copy=False)


def inflation_table(model: Fitted) -> Any:
    purpose = "Variance inflation factors"
    require_unpenalised(model, purpose)
    require_finite(model, purpose)
    assert model.covariance_root is not None
    slopes = model.reported & np.isfinite(model.estimates) & model.is_slope
    root = model.covariance_root[slopes.ravel()]
    if len(root) > min(root.shape[1], model.inference.max_rank):
        raise InputError(
            f"{purpose} do not exist here, as the robust covariance is singular. Take them from a "
            "fit with the model's own errors."
        )
    column_of = np.nonzero(slopes)[1] - 1
    groups = {
        term: np.flatnonzero((column_of >= span.start) & (column_of < span.stop))
        for term, span in model.design.term_columns.items()
    }
    groups = {term: group for term, group in groups.items() if len(group)}
    gvif = np.array(variance_inflation(root, list(groups.values())))
    df = np.array([len(group) for group in groups.values()], dtype=int)
    columns = {"gvif": gvif, "df": df, "gvif_adjusted": gvif ** (0.5 / df)}
    return pd.DataFrame(columns, pd.Index(list(groups), name="term"))
