"""Coefficients and odds ratios, with their errors and intervals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.contrasts import NOT_FINITE, Selection, contrast
from berkson.inference.hypotheses import coefficient_falls, profile_table
from berkson.inference.tails import check_level, two_sided_p
from berkson.model.fitted import Fitted
from berkson.model.grouped.refits import Refits
from berkson.model.training import is_infinite, require_likelihood, require_unpenalised, revisit
from berkson.tables.wording import listing

FIELDS = ("estimate", "se", "z", "p", "lower", "upper")


@dataclass(frozen=True, eq=False)
class Coefficients:
    model: Fitted
    values: Array  # (fields, K, 1 + p)
    level: float
    profiled: bool

    def to_frame(self, fields: tuple[str, ...] | None = None) -> Any:
        named = dict(zip(FIELDS, self.values, strict=True)) | self.of_pooling
        values = np.array([named[field] for field in fields or named])
        return frame_by_term(
            values[:, self.model.reported].T, self.model.names, fields or (*named,)
        )

    @cached_property
    def of_pooling(self) -> dict[str, Array]:
        """(K, 1 + p) degrees of freedom and fractions of missing information, if it is pooled."""
        if (rubin := self.model.rubin) is None:
            return {}
        fmi = rubin.missing_information(Selection(), self.model.settings.survey is not None)
        found = {"df": rubin.of(Selection()), "fmi": fmi}
        se = self.values[1]
        return {
            name: np.where(se > 0, own.reshape(se.shape), np.nan) for name, own in found.items()
        }

    @cached_property
    def odds_ratios(self) -> Array:
        """(3, K, 1 + p) with the limits; NaN for a column that the data never move alone.

        They are the model's `scale.ratio`, and NaN for thresholds and if the link has none.
        """
        model = self.model
        exists = model.is_estimable & (np.arange(self.values.shape[2]) < model.n_columns)
        return np.where(exists, model.scale.ratios(self.values[[0, 4, 5]]), np.nan)


def frame_by_term(values: Array, terms: list[str], fields: tuple[str, ...]) -> Any:
    """On a small model, pandas takes longer to infer the labels' type than the numbers took."""
    import pandas as pd

    columns = labels(fields)
    index = labels(tuple(terms)) if 0 < len(terms) < 100 else pd.Index(terms, columns.dtype)
    index.name = "term"
    return pd.DataFrame(values, index, columns, copy=False)


def labels(fields: tuple[str, ...]) -> Any:
    return _labels(fields).view()  # a view has a name of its own


@lru_cache(32)
def _labels(fields: tuple[str, ...]) -> Any:
    import pandas as pd

    return pd.Index(fields)


def coefficients(
    model: Fitted, data: Any, level: float, method: str | None = None, tests: bool = False
) -> Coefficients:
    """With `tests`, a profile interval comes with the likelihood-ratio p-value that it inverts."""
    if method not in (None, "wald", "profile"):
        raise InputError(f"method is {method!r}. Choose 'wald' or 'profile'.")
    wald = model.wald(check_level(level))
    values = np.stack([wald.value, wald.se, wald.statistic, wald.p, *wald.limits])
    values = values.reshape(len(FIELDS), *model.estimates.shape)
    if method is None:
        possible = model.tests_by_likelihood and model.penalty is None
        profiled = possible and (data is not None or model.profile is not None)
    else:
        require_unpenalised(model, "Confidence intervals")
        profiled = method == "profile"
    if profiled:
        require_likelihood(model, "Profile intervals", "method='wald'")
        purpose = f"{100 * level:g}% profile intervals"
        if model.profile is not None and level == 0.95 and data is None:
            table = model.profile
        elif model.groups is not None:
            refits = Refits(model, data, purpose)
            table = refits.profile_table(level)
            for j in np.flatnonzero(~np.isnan(table[0, 0])).tolist() if tests else ():
                table[2, 0, j] = _ratio_p(refits.top.loglik - refits.holding({j: 0.0}).loglik)
            if method is None and model.between_within is not None:
                # A profile is as narrow as the normal interval is, between few groups.
                by_t = np.isfinite(model.between_within.df) & np.isfinite(model.estimates)
                table = np.where(by_t, values[[4, 5, 3]], table)
        else:
            maximum = revisit(model, data, purpose)[1]
            table = profile_table(maximum, level)
            if tests and model.method != "firth":
                table[2] = _ratio_p(coefficient_falls(maximum))
        values[4:, :, : model.n_columns] = table[:2, :, : model.n_columns]  # not thresholds'
        if tests or model.method == "firth":
            values[3] = table[2]
    return Coefficients(model, values, level, profiled)


def _ratio_p(falls: Any) -> Array:
    return two_sided_p(np.sqrt(2 * np.maximum(falls, 0.0)))


def covariance(model: Fitted) -> Any:
    import pandas as pd

    require_unpenalised(model, "A covariance matrix")
    assert model.covariance_root is not None
    finite = np.isfinite(model.errors).reshape(-1, 1)
    kept = model.reported if model.has_joint_covariance else model.is_slope
    root = np.where(finite, model.covariance_root, np.nan)[kept.ravel()]
    return pd.DataFrame(root @ root.T, model.names[: len(root)], model.names[: len(root)])


def odds_ratios(model: Fitted, data: Any, level: float) -> Any:
    model.scale.require_ratios()
    kept = model.reported & (np.arange(model.estimates.shape[1]) < model.n_columns)
    values = coefficients(model, data, level).odds_ratios[:, kept].T
    return frame_by_term(values, model.names[: len(values)], (model.scale.key, "lower", "upper"))


def reason_notes(reasons: Iterable[tuple[str, str]]) -> list[str]:
    """A note for each reason why some of a table's named rows have blanks."""
    names = defaultdict(list)
    for name, reason in reasons:
        names[reason].append(name)
    return [f"There are blanks for {listing(own)}. {why}" for why, own in names.items() if why]


def compared_classes(model: Fitted) -> list[int]:
    """The rows of coefficients that are set against the baseline class."""
    count = len(model.estimates)
    return [k for k in range(count) if count == 1 or k != model.outcome.baseline]


def odds_ratio_label(found: Coefficients) -> str:
    """The heading of the link's ratios or, if it has none, of changes in the score."""
    return with_level(found, (found.model.scale.ratio or "change").capitalize())


def with_level(found: Coefficients, heading: str) -> str:
    return f"{heading} ({100 * found.level:g}% CI)" if found.model.has_errors else heading


class Change(NamedTuple):
    """What moving from one row of the design to another does."""

    columns: Array  # those that move, among the 1 + p
    reason: str  # for any that are NaN
    logs: Array  # (K, 3): the change in the linear predictor, and its limits
    tests: Array = np.empty((0, 3))  # (K, 3): its standard error, p-value and degrees of freedom


def changes(found: Coefficients, differences: Array) -> Iterator[Change]:
    """For each of these (count, 1 + p) differences between two rows of the design."""
    model, estimates = found.model, found.model.inference
    by_class = [
        contrast(estimates.of_class(k, len(coef)), differences @ coef, differences, found.level)
        for k, coef in enumerate(model.scoring_coef[:, : model.n_columns])
    ]
    wald = np.array([[each.value, *each.limits] for each in by_class]).transpose(2, 0, 1)
    tests = np.array([np.broadcast_arrays(c.se, c.p, c.df) for c in by_class]).transpose(2, 0, 1)
    reasons = np.array([each.reasons for each in by_class]).T
    infinite = np.zeros(model.estimates.shape, dtype=bool)
    if is_infinite(model) and model.separation is not None:
        infinite = model.separation.signs != 0
    for difference, logs, test, own in zip(differences, wald, tests, reasons.tolist(), strict=True):
        columns, reason = np.flatnonzero(difference), max(own, key=len)
        if not len(columns):
            logs[:], reason = np.nan, "No column changes between these values."
        elif np.isnan(difference).any():
            reason = "The formula has no result at these values."
        elif len(columns) == 1 and not np.isnan(logs[:, 0]).any():  # it may have profile limits
            size = difference[columns[0]]
            logs = size * found.values[[0, 4, 5] if size > 0 else [0, 5, 4], :, columns[0]].T
            test[:, :2] = found.values[[1, 3], :, columns[0]].T * [abs(size), 1]
        elif (unbounded := infinite[:, columns].any(axis=1)).any():
            logs[unbounded], test[unbounded], reason = np.nan, np.nan, reason or NOT_FINITE
        yield Change(columns, reason, logs, test)
