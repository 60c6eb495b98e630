"""Coefficients and odds ratios, with their errors and intervals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.inference.coefficient_tests import coefficient_falls
from berkson.inference.contrasts import NOT_FINITE, Selection, contrast
from berkson.inference.hypotheses import profile_table
from berkson.inference.tails import check_level, two_sided_p
from berkson.model.fitted import Fitted
from berkson.model.grouped.refits import Refits
from berkson.model.labels import typical_stratum
from berkson.model.training import is_infinite, require_likelihood, require_unpenalised, revisit
from berkson.present.records import Column, Estimate, Labelled, Table
from berkson.tables import limits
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
    return pd.DataFrame(values, pd.Index(terms, columns.dtype, name="term"), columns, copy=False)


def labels(fields: tuple[str, ...]) -> Any:
    return _labels(fields).view()  # a view has a name of its own


@cache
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


def iqr_table(model: Fitted, found: Coefficients) -> Table:
    """Each continuous variable's upper quartile against its lower, through all of its terms."""
    design, ratio, key, rows = model.design, model.scale.ratio, model.scale.key, []
    in_terms = {name for names in design.term_variables.values() for name in names}
    quartiles = {
        name: (variable.quantiles[1], variable.quantiles[3])
        for name, variable in design.variables.items()
        if variable.kind == "number" and variable.quantiles is not None and name in in_terms
    }
    quartiles = {name: pair for name, pair in quartiles.items() if pair[0] < pair[1]}
    moves = list(odds_ratios_between(found, [(name, *pair) for name, pair in quartiles.items()]))
    for k in np.flatnonzero(model.reported.any(axis=1)).tolist():
        for (name, pair), change in zip(quartiles.items(), moves, strict=True):
            shown = change.ratios if ratio else change.logs
            key_name = qualified(model, k, name)
            label = Labelled(key_name, key_name + typical_stratum(design, name))
            rows.append((label, *pair, Estimate(*shown[k].tolist())))
    columns_shown = [
        Column("variable", "Variable", "text"),
        Column("q1", "From"),
        Column("q3", "To"),
        Column(key, odds_ratio_label(found)),
    ]
    title = f"{ratio.capitalize()}s" if ratio else f"Changes in the {model.scale.score}"
    title += " per interquartile range"
    reasons = zip(quartiles, (change.reason for change in moves), strict=True)
    notes = reason_notes(reasons)
    return Table(f"iqr_{key}s", title, columns_shown, rows, notes)


def reason_notes(reasons: Iterable[tuple[str, str]]) -> list[str]:
    """A note for each reason why some of a table's named rows have blanks."""
    names = defaultdict(list)
    for name, reason in reasons:
        names[reason].append(name)
    return [f"Left blank for {listing(own)}. {reason}" for reason, own in names.items() if reason]


def qualified(model: Fitted, k: int, name: str) -> str:
    return name if len(model.estimates) == 1 else f"{model.outcome.classes[k]}:{name}"


def odds_ratio_label(found: Coefficients) -> str:
    """The heading of the link's ratios or, if it has none, of changes in the score."""
    return with_level(found, (found.model.scale.ratio or "change").capitalize())


def with_level(found: Coefficients, heading: str) -> str:
    return f"{heading} ({100 * found.level:g}% CI)" if found.model.has_errors else heading


class Change(NamedTuple):
    """What moving one variable between two values does, with the others typical."""

    columns: Array  # those that move, among the 1 + p
    ratios: Array  # (K, 3): the link's ratio and its limits
    reason: str  # for any that are NaN
    logs: Array  # (K, 3): the change in the linear predictor, and its limits
    tests: Array = np.empty((0, 3))  # (K, 3): its standard error, p-value and degrees of freedom


def odds_ratios_between(found: Coefficients, pairs: list[tuple[str, Any, Any]]) -> Iterator[Change]:
    """For each variable and two of its values."""
    design = found.model.design
    for first in range(0, len(pairs), 200):  # so that a wide design is never square
        batch = pairs[first : first + 200]
        settings = {name: [design.variables[name].typical] * 2 * len(batch) for name, _, _ in batch}
        for position, (name, low, high) in enumerate(batch):
            settings[name][2 * position : 2 * position + 2] = low, high
        coded = design.matrix_at(settings)
        if design.n_columns > limits.PARAMETERS and not found.model.has_errors:
            yield from _sparse_changes(found.model, coded.tocoo().tocsr())
            continue
        X = coded.toarray()
        yield from changes(found, np.column_stack([np.zeros(len(batch)), X[1::2] - X[::2]]))


def _sparse_changes(model: Fitted, X: Any) -> Iterator[Change]:
    """From each even row of a CSR matrix to the next, for a model that has no errors."""
    for difference in (X[[row + 1]] - X[[row]] for row in range(0, X.shape[0], 2)):
        columns = 1 + difference.indices
        logs = np.outer(model.scoring_coef[:, columns] @ difference.data, [1, np.nan, np.nan])
        yield Change(columns, model.scale.ratios(logs.T).T, "", logs, logs * np.nan)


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
        yield Change(columns, model.scale.ratios(logs.T).T, reason, logs, test)
