"""Whether one model's groups are a special case of another's, as `compare` needs."""

from typing import Any

from berkson.errors import InputError
from berkson.model.fitted import Fitted
from berkson.model.grouped.refits import Refits


def added_variances(small: Fitted, large: Fitted) -> int:
    """How many variances only the larger model has. Refuses groups that are not nested."""
    if small.is_within_groups or large.is_within_groups:
        if _within(small) != _within(large):
            raise InputError(
                "The models differ in their strata or absorbed factors, so their likelihoods are "
                "not comparable. Give both the same ones, and test a factor as a term with C()."
            )
        return 0
    inner, outer = _covariances(small), _covariances(large)
    if not inner <= outer:
        raise InputError(
            "The models are not nested: the larger lacks a random effect or a correlation of the "
            "smaller. Compare their aic instead."
        )
    return sum(len(effects) == 1 for _, effects in outer - inner)


def comparable_logliks(small: Fitted, large: Fitted, data: Any) -> tuple[float, float]:
    """If only one integral is Laplace's approximation, its error would count as evidence."""
    points = [model.groups.points for model in (small, large) if model.groups]
    if len(points) == 2 and points.count(1) == 1:
        return _by_laplace(small, data), _by_laplace(large, data)
    return small.loglik, large.loglik


def _by_laplace(model: Fitted, data: Any) -> float:
    assert model.groups is not None
    if model.groups.laplace_loglik is not None:
        return model.groups.laplace_loglik
    purpose = "Tests between a fit by quadrature and one by Laplace's approximation"
    return Refits(model, data, purpose, points=1).top.loglik + model.statistics.log_arrangements


def _within(model: Fitted) -> tuple[object, set[frozenset[str]]]:
    grouping = model.recipe.grouping
    return grouping and grouping.kind, {frozenset(term.columns) for term in model.group_terms}


def _covariances(model: Fitted) -> set[tuple[frozenset[str], frozenset[str]]]:
    """For each free variance or correlation, its factor and its one or two effects."""
    return {
        (frozenset(term.columns), frozenset((first, second)))
        for term in model.group_terms
        for names in [term.effect_names(model.design)]
        for first in names
        for second in (names if term.correlated else [first])
    }
