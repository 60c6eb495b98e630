"""y ~ x + (1 + x | clinic): normal random effects, by maximum likelihood."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from berkson.errors import ConvergenceError, InputError
from berkson.inference.grouped.between_within import BetweenWithin, between_within
from berkson.inference.grouped.mixed_records import MixedFit, RandomTerm, SeparatedError
from berkson.inference.variance.protocol import Covariance
from berkson.model.fitted import Fitted
from berkson.model.group_results import FactorResults, GroupEffects, GroupResults
from berkson.model.grouped import mixed_scoring, variances
from berkson.model.grouped.protocol import Held
from berkson.model.settings import Settings
from berkson.model.wording import separating_columns
from berkson.tables.groups import Groups, is_nested
from berkson.tables.wording import listing

if TYPE_CHECKING:
    from berkson.tables.sample import Sample

_FEW_FOR_LAPLACE = 5  # observations in a group
_FEW_GROUPS = 10
_ROWS_TO_FIT_TWICE = 20_000  # up to which a second, one-point fit takes milliseconds

needs_groups = mixed_scoring.needs_groups
score = mixed_scoring.score
describe = variances.describe


def maximise(
    sample: "Sample", settings: Settings, start: Any = None, held: Held | None = None
) -> MixedFit:
    from berkson.inference.grouped.mixed import fit_mixed

    data, effects = sample.dataset(settings.family(sample.outcome)), _random_terms(sample)
    try:
        return fit_mixed(data, effects, settings.quadrature, start=start, held=held)
    except SeparatedError as error:
        names = separating_columns(sample.design, error.separation)
        raise InputError(
            f"The data are separated by {listing(names) or 'the terms together'}, so the mixed "
            "model has no finite estimate. Drop the term or merge its levels, or fit with "
            "cluster= in place of the random terms."
        ) from None


def _random_terms(sample: "Sample") -> list[RandomTerm]:
    terms = []
    for term, groups in zip(sample.group_terms, sample.groups, strict=True):
        columns = mixed_scoring.columns_of(term, sample.design, sample.values, len(sample.y))
        terms.append(
            RandomTerm(groups.codes, len(groups.names), columns, term.correlated, term.name)
        )
    return terms


def record(sample: "Sample", settings: Settings, found: Any) -> Fitted:
    from berkson.inference.maximum import find_maximum
    from berkson.inference.relations import null_space_of
    from berkson.model.statistics import record_of, statistics_of

    data = sample.dataset(settings.family(sample.outcome))
    statistics = statistics_of(sample, data, found.loglik, found.n_parameters, found.iterations)
    has_basis = found.aliased.any() and np.isfinite(found.coef[int(not data.intercept) :]).any()
    space = null_space_of(find_maximum(data, "ml").basis) if has_basis else None
    laplace = statistics.loglik if found.points == 1 else None
    if laplace is None and len(sample.y) <= _ROWS_TO_FIT_TWICE:
        # So that `compare` needs no data to test it against a model that has only that method.
        with suppress(ConvergenceError):
            one_point = maximise(sample, replace(settings, quadrature=1), found)
            laplace = one_point.loglik + statistics.log_arrangements
    factors = tuple(
        FactorResults(
            term.n_groups,
            random=replace(term, modes=term.modes[:0], mode_errors=term.mode_errors[:0]),
            effects=GroupEffects(groups.names, term.modes, term.mode_errors),
        )
        for term, groups in zip(found.terms, sample.groups, strict=True)
    )
    ordinary = found.ordinary_loglik + statistics.log_arrangements
    model = record_of(
        sample,
        settings,
        space,
        estimates=found.coef[None],
        scoring_coef=found.scoring_coef[None],
        covariance=Covariance(found.covariance_root, freedom=_freedom(sample, found)),
        statistics=statistics,
        separation=found.separation,
        groups=GroupResults(factors, found.points, ordinary, laplace),
    )
    return replace(model, notices=tuple(dict.fromkeys(_notices(model, found, sample.groups))))


def _freedom(sample: "Sample", found: MixedFit) -> BetweenWithin:
    effects = [
        (term.codes, column, own.n_groups)
        for term, own in zip(_random_terms(sample), found.terms, strict=True)
        for column in ([np.ones(len(sample.y))] if term.columns is None else term.columns.T)
    ]
    is_fitted = ~found.aliased[: 1 + sample.design.n_columns]
    is_fitted[0] = sample.design.intercept or sample.outcome.ordered
    return between_within(sample.X, effects, is_fitted, len(found.coef) - len(is_fitted))


def _notices(model: Fitted, found: MixedFit, groups: Sequence[Groups]) -> list[str]:
    notices = []
    for term, own in zip(model.group_terms, found.terms, strict=True):
        names = term.effect_names(model.design)
        notices += [
            f"The variance of {names[k]!r} between groups of {term.name!r} is estimated as 0, on "
            "the boundary: they differ no more than chance explains. The fit is valid."
            for k in np.flatnonzero(own.at_zero).tolist()
        ]
        if own.singular and not own.at_zero.any():
            notices.append(
                f"The random effects of {term.name!r} are perfectly correlated, on the boundary: "
                "the data support fewer of them. The fit is valid; || or fewer slopes is simpler."
            )
        if found.points == 1 and own.rows_per_group < _FEW_FOR_LAPLACE and own.sd.any():
            notices.append(
                f"Groups of {term.name!r} average {own.rows_per_group:.2g} observations, and in "
                "such small groups Laplace's approximation is biased, usually toward too small a "
                "variance. A single random effect is integrated exactly, with quadrature='auto'."
            )
        if own.n_groups < _FEW_GROUPS:
            notices.append(
                f"With only {own.n_groups} groups of {term.name!r}, their variance is poorly "
                "known, and intervals of terms that differ only between them are only rough."
            )
    for (i, first), (j, second) in combinations(enumerate(model.group_terms), 2):
        shared = {*first.effect_names(model.design)} & {*second.effect_names(model.design)}
        if shared and _are_alike(groups[i], groups[j]):
            notices.append(
                f"{first.name!r} and {second.name!r} form the same groups, so only the sum of "
                "their variances is estimated, and its split is arbitrary. Drop one of the terms."
            )
    if not found.settled:
        notices.append(
            f"The quadrature had not settled at {found.points} points, as the variance is very "
            "large, so the estimates are approximate."
        )
    return notices


def _are_alike(one: Groups, other: Groups) -> bool:
    return len(one.names) == len(other.names) and is_nested(one.codes, other.codes)
