"""`berkson.pool`: one model from fits to several imputed tables, by Rubin's rules."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from berkson.errors import InputError
from berkson.inference.records import MOST_JOINT_THRESHOLDS
from berkson.inference.rubin import pooled_root
from berkson.model import wording
from berkson.model.fitted import Fitted
from berkson.model.grouped.pooled import pooled_groups, with_variances
from berkson.model.training import require_unpenalised
from berkson.tables.wording import listing

M = TypeVar("M", bound=Fitted)


def pool(models: Iterable[M]) -> M:
    """Combine fits of one formula to tables that were imputed elsewhere, by Rubin's rules.

    Raises:
        InputError: The fits differ in their coding, settings or rows, or one is separated.
    """
    fits = list(models) if isinstance(models, Iterable) else [models]
    if len(fits) < 2 or not all(isinstance(fit, Fitted) for fit in fits):
        raise InputError("pool takes a list of two or more models, one for each imputed table.")
    first = fits[0]
    for number, fit in enumerate(fits, 1):
        check_poolable(fit, number)
        for what, own in _coding(fit).items():
            if own != _coding(first)[what]:
                raise InputError(f"Fit {number} differs from fit 1 in {what}")
        if fit.rows.imputed or fit.pooling is not None:
            raise InputError(f"Fit {number} filled gaps of its own. Pool fits to complete tables.")
    return combined(fits)


def check_poolable(fit: Fitted, number: int) -> None:
    require_unpenalised(fit, "Rubin's rules")
    if not fit.has_joint_covariance:
        raise InputError(
            f"Pooling takes at most {MOST_JOINT_THRESHOLDS + 1} ordered classes, and "
            f"{fit.outcome.label!r} has {fit.outcome.n_classes:,}. Round the outcome."
        )
    if (fit.separation or fit.method == "firth") and fit.settings.method != "firth":
        columns = wording.separating_columns(fit.design, fit.separation) if fit.separation else []
        cause = listing(columns) or "the terms together"
        remedy = "Pass method='firth' to fit every table by Firth's method, or merge"
        has_firth = fit.family.has_firth and fit.groups is None
        raise InputError(
            f"Imputed table {number} is separated by {cause}, so it has no finite estimate to "
            f"pool. {remedy if has_firth else 'Merge'} rare levels or drop the term."
        )


def combined(fits: Sequence[M]) -> M:
    """The pooled model of fits that share one coding."""
    first = fits[0]
    for number, fit in enumerate(fits, 1):
        if differing := sorted(fit.aliased.keys() ^ first.aliased.keys()):
            raise InputError(
                f"Only one of imputed tables 1 and {number} can estimate {listing(differing)}, as "
                "when a cell is empty but for imputed rows. Merge rare levels or drop the term."
            )
    values, roots = zip(*map(with_variances, fits), strict=True)
    complete_df = max(min(first.df_resid, first.error_df, first.inference.max_rank), 0)
    root, pooling = pooled_root(np.array(values), roots, complete_df)
    root, of_variances = np.split(root, [first.estimates.size])
    loglik = float(np.mean([fit.statistics.loglik for fit in fits]))  # only to plan a validation
    # One table's variance may be on the boundary while the pooled one is not.
    notices = [n for n in first.notices if not first.groups or all(n in f.notices for f in fits)]
    return replace(
        first,
        estimates=np.mean([fit.estimates for fit in fits], axis=0),
        scoring_coef=np.mean([fit.scoring_coef for fit in fits], axis=0),
        covariance=first.covariance and replace(first.covariance, root=root),
        pooling=pooling,
        groups=first.groups and pooled_groups([f.groups for f in fits if f.groups], of_variances),
        profile=None,
        population=None,  # each table's is of its own scores and imputed values
        statistics=replace(first.statistics, loglik=loglik, penalised_loglik=None),
        notices=tuple(dict.fromkeys([*notices, *_separated(fits)])),
    )


def _separated(fits: Sequence[Fitted]) -> list[str]:
    numbers = [str(n) for n, fit in enumerate(fits, 1) if fit.separation is not None]
    text = f"{len(numbers)} of {len(fits)} imputed tables are separated ({', '.join(numbers)})."
    return [f"{text} All were fitted by Firth's method."] if numbers else []


def _coding(fit: Fitted) -> dict[str, Any]:
    """What must agree, by the end of the sentence that says so."""
    design, outcome = fit.design, fit.outcome
    return {
        "its formula or other arguments. Fit every table with the same ones.": fit.settings,
        "its outcome's classes or event. Give positive, baseline or ordered.": (
            outcome.classes,
            outcome.baseline,
            outcome.ordered,
        ),
        "its columns or levels. Give every factor the same levels in every table.": (
            design.column_names,
            [variable.levels for variable in design.predictors],
        ),
        "the knots or scaling that it learnt. Fix them in the formula, as in rcs(x, [1, 2, 5]).": (
            design.features
        ),
        "its number of rows. Every table must hold the same ones.": (fit.rows.n_used, fit.nobs),
        "its groups. Every table must hold the same ones, in one order.": [
            (factor.n_groups, factor.effects and factor.effects.names.labels)
            for factor in (fit.groups.factors if fit.groups else ())
        ],
    }
